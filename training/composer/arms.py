"""Arm animation for a gesture plan: each stroke blends in from the arm's current pose and holds until the next."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.conditioning.conditions import PERFORMER_TRAITS, SINGLE_GESTURE_MAX_S, Conditions, convert_time_to_frame
from ...core.gestures import TAGS
from ...core.skeleton import FPS
from ...core.types import Array
from .channels import (
    BEND,
    CURL,
    DEVIATION,
    EXTENSION,
    HAND,
    NEUTRAL_ARM,
    PALM,
    SPLAY,
    SWIVEL,
    TWIST,
    WRIST,
    convert_vectors_to_arm_channels,
)
from .curves import COMPOSER_FPS, ChannelCurve, apply_smoothstep, sum_curves
from .motifs import BeatMotif
from .planning import GestureEvent, find_true_runs, get_slider_value_at_time
from .repertoire import Repertoire, StrokeForm
from .styles import ComposerStyle

_BEAT_PULSE = ChannelCurve.interpolate_keyframes_with_pchip(
    np.array([-0.66, -0.22, 0.0, 0.26, 0.5]), np.array([[0.0], [0.8], [-0.4], [-0.12], [0.0]])
)
"""The height profile of a beat: a slow wind-up, a fast strike and a small rebound."""
_RELAXATION = ChannelCurve.interpolate_keyframes_with_pchip(np.array([0.2, 1.4]), np.array([[0.0], [1.0]]))
"""The weight of the relaxed pose during the hold after a stroke."""
_HAND_SHAPE_HOLD = ChannelCurve.interpolate_keyframes_with_pchip(
    np.array([-0.45, -0.15, 0.35, 0.65]), np.array([[0.0], [1], [1], [0]])
)
"""The weight with which a semantic stroke or a pin protects its hand shape."""
_REST_TIMEOUT_S = 2.0
"""A hand returns to rest if it has no stroke for this long."""
_PAUSE_HOLD_S = 1.2
"""If neither hand has a stroke, the retraction starts shallow, and is complete only in a pause this much longer."""
_RELAXED_HAND_OPENING_RAD = np.radians([8, 6, 1, 3])
"""How much straighter than the reference skeleton's the resting fingers are: most of all the index finger."""
_CONTACT_MEANINGS = ("me", "we", "small", "cycle")
"""Gestures positioned relative to the body or the other hand. Styles and sliders must not offset them."""


@dataclass(frozen=True, eq=False)
class ArmMove:
    """One stroke of one arm, with its peak at `time_s`."""

    time_s: float
    curve: ChannelCurve
    arrival_s: float = 0.0
    """The time, relative to the peak, from which the arm follows `curve` exactly."""
    hold_s: float = 0.0
    """The time, relative to the peak, before which the arm must not leave `curve`."""
    pulse: ChannelCurve | None = None
    """An additive layer on the blended track."""


_WeightedMoves = list[tuple[ArmMove, float]]
"""The moves of the leading and of the other arm, each with its blend weight against the rest pose."""


@dataclass(frozen=True, eq=False)
class ArmAnimator:
    """Animates both arms for one line of speech, in one style."""

    conditions: Conditions
    style: ComposerStyle
    motifs: list[BeatMotif]
    repertoire: Repertoire

    def get_performer_trait(self, name: str) -> float:
        """Return the component `name` of the line's performer vector."""
        return float(self.conditions.performer[PERFORMER_TRAITS.index(name)])

    @property
    def time_scale(self) -> float:
        """The factor on every movement's duration, from the style and the performer's tempo."""
        return self.style.time_scale * (1 - 0.07 * self.get_performer_trait("tempo"))

    def get_energy_adjusted_time_scale(self, time_s: float) -> float:
        """Return `time_scale`, shortened where the energy is high and lengthened where it is low."""
        return self.time_scale * (1 - 0.14 * get_slider_value_at_time(self.conditions, "energy", time_s))

    def get_gesture_variant_index_at_time(self, time_s: float) -> int:
        """Return the zero-based variant of the phrase at `time_s`, which indexes `motifs`."""
        return int(self.conditions.variants[convert_time_to_frame(time_s, self.conditions.frame_count)]) - 1

    def select_gesture_form_for_meaning(self, event: GestureEvent) -> StrokeForm:
        """Return the form of `event.meaning` that the phrase's variant selects."""
        forms = self.repertoire.strokes[event.meaning or ""]
        return forms[self.get_gesture_variant_index_at_time(event.time_s) % len(forms)]

    def select_leading_hand_side(self, time_s: float) -> int:
        """Return 0 (left) or 1 (right): from the handedness slider if it is set, else from performer and motif."""
        handedness = get_slider_value_at_time(self.conditions, "handedness", time_s)
        if abs(handedness) > 0.15:
            return int(handedness > 0)
        return int(
            (self.get_performer_trait("hand") > 0)
            != self.motifs[self.get_gesture_variant_index_at_time(time_s)].swaps_hands
        )

    def compute_arm_rest_pose(self) -> Array:
        """Return side x `ARM_SIZE`: the line's rest pose if it has one, else the style's."""
        if self.conditions.rest_pose is not None:
            return convert_vectors_to_arm_channels(self.conditions.rest_pose)
        arms = np.tile(NEUTRAL_ARM, (2, 1))
        arms[:, WRIST] = self.style.rest_position + self.get_performer_trait("rest") * np.array([-0.015, -0.04, 0.012])
        lead_side = int(self.get_performer_trait("hand") > 0)
        arms[lead_side, WRIST] += [-0.005, -0.025, 0.008]
        if self.get_performer_trait("rest") > 0:  # one performer in three rests the leading hand in front of the hip
            arms[lead_side, WRIST] += np.clip((-0.7 - arms[lead_side, 2]) / 0.25, 0, 1) * np.array([-0.06, -0.17, 0.07])
        arms[:, CURL] -= _RELAXED_HAND_OPENING_RAD
        elevation = np.clip((arms[:, 2] + 0.96) / 0.25, 0, 1)
        arms[:, SWIVEL] += 0.35 * elevation + self.style.swivel_offset_rad
        arms[:, TWIST] -= 0.3 * elevation
        for part in (CURL, BEND):
            arms[:, part] += 1.4 * max(self.style.curl_rad - 0.3, 0) ** 2 + 0.05 * self.get_performer_trait("rest")
        return arms

    def animate_arms(self, events: list[GestureEvent]) -> Array:
        """Return frames x side x `ARM_SIZE` at `COMPOSER_FPS`, for `events` in time order and the line's pins."""
        rest_pose = self.compute_arm_rest_pose()
        moves: list[list[ArmMove]] = [[], []]
        events = [event for event in events if event.uses_hands]
        phrase_start_s = 0.0
        for index, event in enumerate(events):
            previous_s = events[index - 1].time_s if index else -np.inf
            if not index or self.get_gesture_variant_index_at_time(
                previous_s
            ) != self.get_gesture_variant_index_at_time(event.time_s):
                phrase_start_s = event.time_s
            lead_side = self.select_leading_hand_side(event.time_s)
            weighted_moves = (
                self._build_semantic_gesture_arm_moves(event)
                if event.meaning
                else self._build_beat_gesture_arm_moves(
                    event, previous_s + 0.3 * bool(events[index - 1].meaning), phrase_start_s
                )
            )
            for side, (move, weight) in zip((lead_side, 1 - lead_side), weighted_moves, strict=True):
                if side != lead_side:
                    handedness = get_slider_value_at_time(self.conditions, "handedness", event.time_s)
                    weight *= np.clip(1.5 - 1.7 * abs(handedness), 0, 1)
                if weight > 0.05:
                    values = blend_arm_poses(rest_pose[side], move.curve.values, weight)
                    pulse = move.pulse and ChannelCurve(move.pulse.times_s, move.pulse.values * weight**2)
                    moves[side].append(replace(move, curve=ChannelCurve(move.curve.times_s, values), pulse=pulse))
        for frame, pose in zip(self.conditions.pin_frames, self.conditions.pin_vectors, strict=True):
            for side, arm in enumerate(convert_vectors_to_arm_channels(pose)):
                moves[side].append(ArmMove(frame / FPS, _make_constant_arm_pose_curve(arm), -0.1, 0.1))
        return np.stack([self._blend_arm_moves_into_track(moves[side], rest_pose[side], events) for side in (0, 1)], 1)

    def _offset_wrists_by_traits_and_sliders(self, arms: Array, time_s: float) -> Array:
        """Return `arms` with the wrists offset by the performer's traits and the energy and width sliders."""
        energy, width = (get_slider_value_at_time(self.conditions, name, time_s) for name in ("energy", "width"))
        arms = arms.copy()
        width_gain = 0.24 if width > 0 else 0.55 * (arms[..., 0] + 0.08)
        arms[..., 0] += 0.035 * self.get_performer_trait("spread") + width_gain * width
        arms[..., 1] -= 0.03 * energy
        arms[..., 2] += 0.04 * self.get_performer_trait("height") + 0.12 * energy
        return arms

    def _build_beat_gesture_arm_moves(
        self, event: GestureEvent, previous_s: float, phrase_start_s: float
    ) -> _WeightedMoves:
        motif = self.motifs[self.get_gesture_variant_index_at_time(event.time_s)]
        phrase_fraction = min((event.time_s - phrase_start_s) / 1.5, 1)
        pose = self._offset_wrists_by_traits_and_sliders(
            blend_arm_poses(motif.start_pose, motif.end_pose, phrase_fraction), event.time_s
        )
        interval_gain = np.clip((event.time_s - previous_s) / (0.7 * self.time_scale), 0.45, 1)
        energy = get_slider_value_at_time(self.conditions, "energy", event.time_s)
        size = (1 + 0.12 * self.get_performer_trait("size")) * (1 + 0.5 * energy)
        height = self.style.beat_height * size * interval_gain * (1.05 * event.strength - 0.05)
        wind_up = np.zeros_like(pose)
        wind_up[WRIST] = motif.wind_up_direction * height
        palm_up = -np.sin(pose[TWIST])
        wind_up[[TWIST, EXTENSION, DEVIATION]] = np.array([0.6 + 1.9 * max(palm_up, 0), -1.3 * palm_up, -0.8]) * height
        # The fingers flex in the wind-up, the little finger most, and extend and spread on the beat.
        wind_up[CURL] = wind_up[BEND] = np.array([1.0, 1.4, 1.8, 1.6]) * height
        wind_up[SPLAY] = np.array([-0.3, 0.0, 0.4, 0.2]) * height
        time_scale = self.get_energy_adjusted_time_scale(event.time_s)
        relaxed_offset = np.zeros_like(pose)
        relaxed_offset[WRIST] = np.array([-0.5 * pose[0], 0.1, -0.17]) * self.style.reach
        drift = self.conditions.drift[convert_time_to_frame(event.time_s, self.conditions.frame_count)]
        lead_move, other_move = (
            ArmMove(
                event.time_s + motif.other_lag_s * index,
                ChannelCurve(_RELAXATION.times_s * self.time_scale, arm_pose + _RELAXATION.values * relaxed_offset),
                arrival_s=0.02,
                pulse=ChannelCurve(
                    _BEAT_PULSE.times_s * time_scale, _BEAT_PULSE.values * wind_up * motif.other_gain**index
                ),
            )
            for index, arm_pose in enumerate(_randomize_beat_gesture_arm_poses(pose, motif, drift, self.style))
        )
        lead_weight = max(motif.lead_weight, event.priority)
        return [(lead_move, lead_weight), (other_move, lead_weight * motif.other_weight)]

    def _build_semantic_gesture_arm_moves(self, event: GestureEvent) -> _WeightedMoves:
        form, time_scale = self.select_gesture_form_for_meaning(event), self.time_scale**0.7
        home_pose = NEUTRAL_ARM.copy()
        home_pose[WRIST] = np.add(self.style.gesture_center, [-0.08, 0.08, -0.18])
        home_pose[SWIVEL], home_pose[TWIST] = 0.3, -0.3

        def build_scaled_gesture_arm_move(curve: ChannelCurve, delay_s: float, gain: float) -> ArmMove:
            arms = curve.values
            if event.meaning not in _CONTACT_MEANINGS:
                arms, pivot = arms.copy(), np.array([0.15, -0.55, -0.5])
                size = self.style.reach**0.55 * (1 + 0.04 * self.get_performer_trait("size"))
                arms[:, WRIST] = pivot + (arms[:, WRIST] - pivot) * size + 0.3 * (self.style.gesture_center - pivot)
                arms = (arms + self._offset_wrists_by_traits_and_sliders(arms, event.time_s)) / 2
                # The drift track varies the amplitude and position of each repetition.
                drift = np.tanh(
                    self.conditions.drift[convert_time_to_frame(event.time_s, self.conditions.frame_count), 8:11]
                )
                amplitude = gain * (0.8 if event.is_reduced else 1.0) + 0.1 * drift[0]
                offset = [0, 0.02 * drift[1], 0.05 * drift[2]]
                arms[:, WRIST] = blend_arm_poses(home_pose, arms, amplitude)[:, WRIST] + offset
            times_s = curve.times_s * time_scale * np.where(curve.times_s < 0, 0.9, 1)
            # After the stroke, the hand relaxes towards the home pose in front of the body.
            relaxed_arms = blend_arm_poses(arms[-1], home_pose, 0.75 * _RELAXATION.values)
            relaxed_times_s = times_s[-1] + 0.7 * time_scale * (_RELAXATION.times_s - 0.19)
            full_curve = ChannelCurve(np.concatenate([times_s, relaxed_times_s]), np.concatenate([arms, relaxed_arms]))
            return ArmMove(event.time_s + delay_s, full_curve, 0.1 * times_s[0], 0.55 * times_s[-1])

        lead_move = build_scaled_gesture_arm_move(form.lead_arm, 0.0, 1.0)
        if not form.other_arm:
            return [(lead_move, 1.0), (lead_move, 0.0)]
        return [(lead_move, 1.0), (build_scaled_gesture_arm_move(form.other_arm, 0.06, 0.9), 0.97)]

    def _blend_arm_moves_into_track(self, moves: list[ArmMove], rest_pose: Array, events: list[GestureEvent]) -> Array:
        """Blend one arm's `moves` into frames x `ARM_SIZE`, with retractions to `rest_pose` in the pauses."""
        duration_s = self.conditions.frame_count / FPS
        times_s = np.arange(self.conditions.frame_count * COMPOSER_FPS // FPS) / COMPOSER_FPS
        track = np.tile(rest_pose, (len(times_s), 1))
        moves = sorted(moves, key=lambda move: move.time_s)
        rest_tags_s = [start / FPS for start, _ in find_true_runs(self.conditions.tags == 1 + TAGS.index("rest"))]

        def blend_curve_into_arm_track(
            curve: ChannelCurve, peak_s: float, start_s: float, end_s: float, depth: float = 1.0
        ) -> None:
            span = slice(max(int(start_s * COMPOSER_FPS), 0), int((end_s + 3 * _REST_TIMEOUT_S) * COMPOSER_FPS))
            fraction = (times_s[span, None] - start_s).clip(0) / (end_s - start_s)
            weight = depth * apply_smoothstep(fraction**1.3)  # the speed peaks late, just before the stressed syllable
            track[span] = blend_arm_poses(track[span], curve.evaluate_curve_at_times(times_s[span] - peak_s), weight)

        def estimate_arm_travel_time_s(time_s: float, target: Array) -> float:
            current = track[min(max(int(time_s * COMPOSER_FPS), 0), len(track) - 1)]
            distance, twist = np.linalg.norm(current[WRIST] - target[WRIST]), abs(current[TWIST] - target[TWIST])
            return self.get_energy_adjusted_time_scale(time_s) * float(0.25 + 0.38 * distance**0.7 + 0.035 * twist)

        release_s = 0.0
        for move, next_move in zip(moves, [*moves[1:], None], strict=False):
            end_s = move.time_s + move.arrival_s
            start_s = end_s - estimate_arm_travel_time_s(
                end_s - 0.4, move.curve.evaluate_curve_at_times(np.array([move.arrival_s]))[0]
            )
            start_s = min(max(start_s, release_s), move.time_s - 0.33) if move.time_s > 0.2 else -1.0
            blend_curve_into_arm_track(move.curve, move.time_s, start_s, max(end_s, min(start_s + 0.45, move.time_s)))
            release_s = move.time_s + move.hold_s
            next_s = next_move.time_s if next_move else np.inf
            has_rest_tag = any(move.time_s < tag_s < next_s for tag_s in rest_tags_s)
            excess_s = next_s - release_s - _REST_TIMEOUT_S * self.time_scale
            if excess_s > 0 or has_rest_tag:
                is_pause = not any(move.time_s + 0.2 < event.time_s < next_s - 0.2 for event in events)
                depth = min(excess_s / _PAUSE_HOLD_S, 1) if is_pause and not has_rest_tag else 1
                start_s, retraction_s = (
                    release_s + 0.22 * self.time_scale,
                    1.5 * estimate_arm_travel_time_s(release_s, rest_pose),
                )
                # Align the retraction with the other hand's next stroke, so that it does not fall between two.
                if next_event := next((event for event in events if 0.4 < event.time_s - release_s < 1.2), None):
                    start_s = max(next_event.time_s - 0.1 - retraction_s / 2, release_s)
                if start_s + retraction_s > duration_s and (duration_s <= SINGLE_GESTURE_MAX_S or not move.hold_s):
                    start_s = min(start_s, max(duration_s - 0.95, move.time_s + 0.03))
                    retraction_s = max(duration_s - 0.18 - start_s, 0.55)
                blend_curve_into_arm_track(
                    _make_constant_arm_pose_curve(rest_pose), start_s, start_s, start_s + retraction_s, depth
                )
        pulses = [(move.time_s, move.pulse, 1.0) for move in moves if move.pulse]
        layer = sum_curves(pulses, *track.shape) * apply_smoothstep(times_s / 0.35)[:, None]
        # A neighbouring beat's wind-up must not bend the fingers of a count or a point.
        holds = [(move.time_s, _HAND_SHAPE_HOLD, 1.0) for move in moves if move.hold_s]
        layer[:, HAND] *= (1 - sum_curves(holds, len(track), 1)).clip(0)
        return track + layer


def _randomize_beat_gesture_arm_poses(pose: Array, motif: BeatMotif, drift: Array, style: ComposerStyle) -> Array:
    """Return `pose` for the leading and the other arm, offset so that no two beats coincide or mirror exactly."""
    poses, reach = np.tile(pose, (2, 1)), style.reach
    poses[:, WRIST] += np.tanh(drift[np.array([[8, 9, 10], [11, 7, 9]])] / 1.5) * [0.17, 0.08, 0.16] * reach
    for part in (PALM, HAND):
        poses[1, part] += 0.6 * (motif.other_pose[part] - poses[1, part])
    poses[:, TWIST] += 0.3 * np.tanh(drift[[7, 10]])
    poses[1, WRIST] += motif.other_offset * np.array([-0.12, 0.1, -0.22]) * reach
    poses[:, WRIST] = poses[:, WRIST].clip([-0.06, -0.82, -0.8], [0.6, -0.36, 0.1])
    poses[:, 2] -= 0.6 * (poses[:, 2] - style.gesture_center[2] - 0.15).clip(0)  # beats stay clear of the face
    length = np.linalg.norm(poses[:, WRIST], axis=1, keepdims=True)
    soft_limit = 0.78 + 0.4 * (-0.45 - poses[:, 2:3]).clip(0)  # beats keep the elbow bent
    poses[:, WRIST] *= np.minimum(1, (soft_limit + 0.2 * (length - soft_limit)) / length)
    return poses


def _make_constant_arm_pose_curve(arm: Array) -> ChannelCurve:
    return ChannelCurve(np.zeros(1), arm[None])


def blend_arm_poses(first: Array, second: Array, weight: Array | float) -> Array:
    """Interpolate arm channels, with the wrist on an arc about the shoulder, as joint rotations would move it."""
    arms = first + (second - first) * weight
    lengths = [np.linalg.norm(arm[..., WRIST], axis=-1, keepdims=True) for arm in (first, second, arms)]
    arms[..., WRIST] *= (0.75 * (lengths[0] + (lengths[1] - lengths[0]) * weight) / lengths[2]) + 0.25
    return arms
