"""Secondary motion layered on the arm animation: head, chest, breathing, sway and follow-through."""

from itertools import groupby

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import bilinear, lfilter

from ...core.audio import features
from ...core.conditioning.conditions import NOD_ONLY_MAX_S, SINGLE_GESTURE_MAX_S, SLIDERS, Conditions
from ...core.skeleton import FPS
from ...core.types import Array
from .arms import ArmAnimator
from .channels import (
    BEND,
    CHEST,
    CURL,
    DEVIATION,
    EXTENSION,
    HAND,
    HEAD,
    PALM,
    SHOULDER,
    SWIVEL,
    TRUNK_MIRROR,
    TRUNK_SIZE,
    TWIST,
    WRIST,
    BodyChannels,
    convert_channels_to_bone_vectors,
)
from .curves import COMPOSER_FPS, ChannelCurve, CurveInstance, apply_smoothstep, sum_curves
from .planning import GestureEvent, find_true_runs, get_slider_value_at_time

_BOW, _LEAN, _TURN = 0, 1, 2
_ACCENT_RAD = np.radians(8.5)
"""The depth of the nod on a stress of strength 1."""
_HEAD_LEAD_S = 0.2
"""The time by which the head reaches a new posture before the chest."""
_INHALATION = ChannelCurve.interpolate_keyframes_with_pchip(
    np.array([-0.55, -0.05, 1.8]), np.array([[0.0], [1.0], [0.0]])
)
"""The lung volume around the first sound of a phrase."""
_MIN_BREATH_PAUSE_S = 0.25
_BACKCHANNEL_NOD = ChannelCurve.interpolate_keyframes_with_pchip(
    np.array([-0.3, 0.0, 0.24, 0.48, 0.9]), np.radians(np.outer([0, 1, 0.1, 0.7, 0], [0.8, 0, 0, 7, 0, 0]))
)
_QUESTION_TILT = ChannelCurve.interpolate_keyframes_with_pchip(
    np.array([-0.7, -0.1, 0.4, 1.2]), np.radians(np.outer([0, 1, 1, 0], [1.5, 0, 0, -5, 6, 0]))
)
_PIN_WEIGHT = ChannelCurve.interpolate_keyframes_with_pchip(np.array([-0.9, 0.0, 0.9]), np.array([[0.0], [1.0], [0.0]]))


def animate_upper_body_from_gestures(animator: ArmAnimator, events: list[GestureEvent]) -> Array:
    """Return the complete upper-body motion for `events`, as frames x 42 x 3 bone vectors at `FPS`."""
    conditions, style = animator.conditions, animator.style
    drift = _upsample_track_to_composer_fps(conditions.drift)
    arms = _add_hand_follow_through_lag(animator.animate_arms(events))
    trunk = gaussian_filter1d(_animate_nods(animator, events), 1.2, axis=0) + _animate_trunk_posture_per_phrase(
        animator, events
    )
    arm_offsets = arms - animator.compute_arm_rest_pose()
    idle_gain = 0.3 if conditions.rest_pose is not None else 1.0  # hands on a desk or on the hips do not swing
    trunk += _rotate_trunk_with_arm_motion(arm_offsets, style.trunk_gain)
    trunk += 0.7 * idle_gain**0.4 * drift[:, 1:7] @ animator.repertoire.sway_basis.T
    breath = _animate_breath(conditions) + 0.25 * drift[:, 0]
    trunk[:, [_BOW, HEAD.start + _BOW]] += np.radians(style.bow_deg) + np.outer(breath, [-0.03, 0.012])
    pins = [(frame / FPS, _PIN_WEIGHT, 1.0) for frame in conditions.pin_frames]
    trunk *= (1 - sum_curves(pins, len(trunk), 1)).clip(0)  # a pin's vectors include chest and head

    elevation = apply_smoothstep((arms[..., 2] + 0.95) / 0.4)
    arms[..., SHOULDER.stop - 1] += style.shoulder_lift + 0.05 * breath[:, None]
    arms[..., SHOULDER.stop - 1] += 0.07 * elevation + 0.22 * (arms[..., 2] + 0.6).clip(0)
    arms[..., SHOULDER.start] += 0.34 * (arms[..., 1] + 0.35).clip(None, 0) + 0.1 * (arms[..., 0] - 0.2).clip(0)
    if conditions.rest_pose is None:
        arms += _animate_arm_rest_pose_variation(animator) * (1 - elevation[..., None])
        # A hanging arm follows gravity rather than the chest's tilt.
        tilt = np.stack([trunk[:, CHEST], (trunk * TRUNK_MIRROR)[:, CHEST]], 1) * [1, 1, 0]
        arms[..., WRIST] -= 0.6 * np.cross(tilt, arms[..., WRIST]) * (1 - elevation[..., None])
    # An arm at rest follows a small fraction of the other arm's motion.
    opposite_offsets = gaussian_filter1d(arm_offsets[:, ::-1], 4.0, axis=0, mode="nearest")
    coupled_offsets = opposite_offsets * (1 - elevation[..., None]) * idle_gain**2
    arms[..., WRIST] += coupled_offsets[..., 2:3] * [0.0, -0.1, 0.03]
    arms[..., TWIST] += 0.15 * coupled_offsets[..., TWIST]
    noise = np.stack([drift[:, [7, 8, 9]], drift[:, [10, 11, 7]]], 1)
    arms[..., WRIST] += noise * (idle_gain * np.array([0.004, 0.009, 0.001]) + 0.016 * elevation[..., None])
    arms[..., TWIST] += 0.05 * idle_gain * noise[..., 0]
    for part in (CURL, BEND):
        arms[..., part] += noise[..., 2:] * [0.03, 0.04, 0.05, 0.045] + noise[..., 1:2] * [0.025, 0, -0.02, -0.01]
    return convert_channels_to_bone_vectors(BodyChannels(arms[:: COMPOSER_FPS // FPS], trunk[:: COMPOSER_FPS // FPS]))


def _upsample_track_to_composer_fps(track: Array) -> Array:
    """Resample frames x channels from `FPS` to `COMPOSER_FPS`."""
    times_s = np.arange(len(track) * COMPOSER_FPS // FPS) / COMPOSER_FPS
    return ChannelCurve(np.arange(len(track)) / FPS, track.astype(float)).evaluate_curve_at_times(times_s)


def _animate_breath(conditions: Conditions) -> Array:
    """Return the lung volume for each frame, from 0 to 1, with an inhalation before each phrase that is spoken."""
    inhalations = [
        (stop / FPS, _INHALATION, 1.0)
        for start, stop in find_true_runs(conditions.features[:, features.ACTIVE] < 0.5)
        if stop - start >= _MIN_BREATH_PAUSE_S * FPS
        and stop < conditions.frame_count - NOD_ONLY_MAX_S * FPS
        and get_slider_value_at_time(conditions, "speaking", stop / FPS) > 0.5
    ]
    return np.tanh(sum_curves(inhalations, conditions.frame_count * COMPOSER_FPS // FPS, 1)[:, 0])


def _animate_arm_rest_pose_variation(animator: ArmAnimator) -> Array:
    """Return frames x side x `ARM_SIZE`: each phrase's own variation of the rest pose. A short line has none."""
    variants = np.repeat(animator.conditions.variants - 1, COMPOSER_FPS // FPS)
    offsets = np.array([motif.rest_offsets for motif in animator.motifs])[variants]
    gain = 0.7 * (animator.conditions.frame_count / FPS > SINGLE_GESTURE_MAX_S)
    return gain * gaussian_filter1d(offsets, 0.35 * COMPOSER_FPS, axis=0, mode="nearest")


def _apply_damped_spring_filter(track: Array, frequency_hz: float, damping_ratio: float) -> Array:
    """Apply a second-order low-pass filter (a damped spring) along axis 0, starting at rest on the first frame."""
    omega = 2 * np.pi * frequency_hz
    coefficients = bilinear([omega**2], [1, 2 * damping_ratio * omega, omega**2], COMPOSER_FPS)
    return track[0] + lfilter(*coefficients, track - track[0], 0)


def _add_hand_follow_through_lag(arms: Array) -> Array:
    """Add overlapping action: the hand lags the forearm and bends against its velocity; the fingers lag the hand."""
    arms = gaussian_filter1d(arms, 0.8, axis=0, mode="nearest")
    arms[..., WRIST] = _apply_damped_spring_filter(arms[..., WRIST], 6.0, 0.6)
    velocity = np.tanh(np.gradient(arms[..., WRIST], axis=0) * COMPOSER_FPS / 2)
    outwards, upwards = velocity[..., 0], velocity[..., 2] - 0.3 * velocity[..., 1]
    cos, sin = np.cos(arms[..., TWIST] + arms[..., SWIVEL]), np.sin(arms[..., TWIST] + arms[..., SWIVEL])
    drag = outwards * cos + upwards * sin  # the velocity towards the back of the hand
    arms[..., EXTENSION] -= 0.42 * drag
    arms[..., DEVIATION] += 0.2 * (upwards * cos - outwards * sin)
    arms[..., CURL] += 0.14 * drag[..., None]
    arms[..., PALM] = _apply_damped_spring_filter(arms[..., PALM], 3.6, 0.6)
    arms[..., HAND] = _apply_damped_spring_filter(arms[..., HAND], 3.6, 0.8)
    return arms


def _rotate_trunk_with_arm_motion(arm_offsets: Array, trunk_gain: float) -> Array:
    """Return trunk channels in which the chest rotates with the arms, and the head counter-rotates to face forwards."""
    left, right = arm_offsets[:, 0], arm_offsets[:, 1]
    trunk = np.zeros((len(arm_offsets), TRUNK_SIZE))
    trunk[:, _TURN] = 0.2 * (left[:, 1] - right[:, 1]) + 0.16 * (left[:, 0] - right[:, 0])
    trunk[:, _LEAN] = 0.07 * (right[:, 2] - left[:, 2])
    trunk[:, _BOW] = -0.07 * (left[:, 1] + right[:, 1]) - 0.06 * (left[:, 2] + right[:, 2])
    trunk[:, HEAD] = -0.75 * trunk[:, CHEST]
    return gaussian_filter1d(trunk, 3.0, axis=0, mode="nearest") * trunk_gain**0.5


def _animate_nods(animator: ArmAnimator, events: list[GestureEvent]) -> Array:
    """Return the trunk channels driven by strokes, questions, listening and pitch."""
    conditions, trunk_gain = animator.conditions, animator.style.trunk_gain
    instances: list[CurveInstance] = []
    for event in events:
        if event.meaning:
            mirror = TRUNK_MIRROR if animator.select_leading_hand_side(event.time_s) else 1.0
            instances.append(
                (event.time_s, animator.select_gesture_form_for_meaning(event).trunk, mirror * trunk_gain**0.4)
            )
        if not event.meaning or not (event.uses_hands or event.meaning in ("yes", "no")):
            energy = 1 + 0.4 * get_slider_value_at_time(conditions, "energy", event.time_s)
            accent = animator.motifs[animator.get_gesture_variant_index_at_time(event.time_s)].trunk_accent
            depth_rad = _ACCENT_RAD * trunk_gain**0.7 * energy * min(event.strength**2, 1.8)
            instances.append((event.time_s + 0.06, accent, depth_rad))
    mirror = TRUNK_MIRROR if animator.get_performer_trait("hand") > 0 else 1.0
    question_words = (word for word in conditions.words if word.text.rstrip("\"'”").endswith("?"))
    instances += [(word.end_s - 0.2, _QUESTION_TILT, mirror) for word in question_words]
    # A listener nods in about two thirds of the speaker's pauses, selected by the variant.
    for start, stop in find_true_runs(conditions.features[:, features.ACTIVE] < 0.5):
        time_s = start / FPS
        is_listening = get_slider_value_at_time(conditions, "speaking", time_s) < 0.5
        if start and stop - start >= 2 and is_listening and animator.get_gesture_variant_index_at_time(time_s) % 3:
            instances.append((time_s + 0.2, _BACKCHANNEL_NOD, trunk_gain**0.5))
    trunk = sum_curves(instances, conditions.frame_count * COMPOSER_FPS // FPS, TRUNK_SIZE)
    speaking = conditions.sliders[:, SLIDERS.index("speaking")]
    pitch = gaussian_filter1d(
        _upsample_track_to_composer_fps((conditions.features[:, features.PITCH] * speaking)[:, None])[:, 0], 5.0
    )
    trunk[:, HEAD.start + _BOW] -= 0.2 * trunk_gain * pitch  # a higher pitch raises the chin
    if (duration_s := conditions.frame_count / FPS) < 2 * NOD_ONLY_MAX_S:
        times_s = np.arange(len(trunk)) / COMPOSER_FPS
        trunk *= apply_smoothstep(np.minimum(times_s, duration_s - 0.1 - times_s) / 0.2)[:, None]
    return trunk


def _animate_trunk_posture_per_phrase(animator: ArmAnimator, events: list[GestureEvent]) -> Array:
    """Return the trunk channels that step through each phrase's postures, head first, and fade out in a pause."""
    conditions = animator.conditions
    target = np.zeros((conditions.frame_count * COMPOSER_FPS // FPS, TRUNK_SIZE))
    if conditions.frame_count / FPS <= SINGLE_GESTURE_MAX_S:
        return target
    for variant_index, phrase in groupby(
        events, lambda event: animator.get_gesture_variant_index_at_time(event.time_s)
    ):
        first_posture, last_posture = animator.motifs[variant_index].trunk_postures
        times_s = [event.time_s for event in phrase]
        for time_s in times_s:
            posture = first_posture + (last_posture - first_posture) * min((time_s - times_s[0]) / 1.2, 1)
            posture = posture * (1 + 0.3 * get_slider_value_at_time(conditions, "energy", time_s))
            for part, lead_s in ((CHEST, 0.15), (HEAD, 0.15 + _HEAD_LEAD_S)):
                span = slice(max(int((time_s - lead_s) * COMPOSER_FPS), 0), int((time_s + 1.1) * COMPOSER_FPS))
                target[span, part] = posture[part]
    for part, sigma_s in ((CHEST, 0.26), (HEAD, 0.18)):
        sigma = sigma_s * COMPOSER_FPS * animator.time_scale
        target[:, part] = gaussian_filter1d(target[:, part], sigma, axis=0, mode="constant")
    return target
