"""The feet. Each is either locked to the floor or lifted in a step."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...lower_body import ANKLES, FOOT_LENGTH_M, NEUTRAL_LOWER_BODY, TOES, compute_heading_rad, rotate_about_z
from ...skeleton import FPS
from ...types import Array
from .clips import PostureClips
from .pack import STYLE_RANGES, PostureStyle

FOOT_HEIGHT, FOOT_YAW, FOOT_PITCH = 2, 3, 4
"""A foot pose is the ankle's position, then the heading and the downward pitch of the line from it to the toe."""
TRANSFER_FRAMES = 14
"""The time in which the weight moves onto the supporting foot before a step, and back after it."""
_SWING_FRAMES, _LANDING_FRAMES = 9, 4
_STEP_FRAMES = TRANSFER_FRAMES + _SWING_FRAMES
_LIFT = np.array([0, 0, 0.04, 0, np.radians(7)])
_FULL_LIFT_DISTANCE_M, _MIN_LIFT_FRACTION = 0.14, 0.5
"""A shorter step is proportionally lower, as the recorded ones are."""
_SWING_LEAD_FRAMES = 3
"""A small step lifts off this long before its weight shift starts, and lands as the weight comes back."""
_MAX_STANCE_DELAY_FRAMES = 3 * FPS
_STANCE_SCALES = np.array([0.025, 0.06, np.inf, np.radians(10), np.inf])
"""The standard deviations of the Gaussian, about a foot's pose in the stance, that weights the recorded steps."""
_MIN_FOOT_GAP_M = 0.125
"""A step leaves this much between the ankles and between the toes, or as much as the stance if that is less."""
_MIN_STANCE_CHANGE_M = 0.035
_TOLERANCE_M = 0.004
"""Foot poses that differ by less, as after a round trip through a rig, need no step."""
_OUTWARD_SIGNS = (1, -1)


@dataclass(frozen=True, eq=False)
class _Step:
    side: int
    start: int
    """The last frame on which the foot has its old pose."""
    end: int
    """The first frame on which it has the pose `target`."""
    target: Array


def convert_positions_to_foot_poses(positions: Array) -> Array:
    """Convert ... x 9 x 3 positions to ... x side x 5 foot poses."""
    to_toes = positions[..., TOES, :] - positions[..., ANKLES, :]
    pitch = np.arctan2(-to_toes[..., 2], np.linalg.norm(to_toes[..., :2], axis=-1))
    return np.concatenate([positions[..., ANKLES, :], np.stack([compute_heading_rad(to_toes), pitch], -1)], -1)


def compute_toe_positions(feet: Array) -> Array:
    """Convert ... x 5 foot poses to ... x 3 positions."""
    yaw, pitch = feet[..., FOOT_YAW], feet[..., FOOT_PITCH]
    directions = np.stack([np.cos(pitch) * np.sin(yaw), -np.cos(pitch) * np.cos(yaw), -np.sin(pitch)], -1)
    return feet[..., :3] + FOOT_LENGTH_M * directions


NEUTRAL_FEET = convert_positions_to_foot_poses(NEUTRAL_LOWER_BODY)


def is_foot_airborne(feet: Array) -> Array:
    """Return whether both the ankle and the toe of each of ... x 5 foot poses are above their standing height."""
    ankle_lift = feet[..., FOOT_HEIGHT] - NEUTRAL_FEET[0, FOOT_HEIGHT]
    return np.minimum(ankle_lift, compute_toe_positions(feet)[..., 2] - NEUTRAL_LOWER_BODY[TOES[0], 2]) > _TOLERANCE_M


def _measure_foot_distance_m(first: Array, second: Array) -> Array:
    offsets = [first[..., :3] - second[..., :3], compute_toe_positions(first) - compute_toe_positions(second)]
    return np.linalg.norm(offsets, axis=-1).max(0)


def _measure_foot_gaps_m(poses: Array, other_foot: Array, side: int, heading_rad: float) -> Array:
    """Return the lesser of the sideways distances of the ankles and of the toes, for ... x 5 `poses` on `side`."""
    offsets = [poses[..., :3] - other_foot[:3], compute_toe_positions(poses) - compute_toe_positions(other_foot)]
    return (_OUTWARD_SIGNS[side] * rotate_about_z(np.array(offsets), -heading_rad)[..., 0]).min(0)


def sample_performer_stance(style: PostureStyle, clips: PostureClips, rng: np.random.Generator) -> Array:
    """Return side x 5 foot poses: the style's stance, varied by a recorded one. Only one foot is not neutral."""
    side = int(rng.integers(2))
    width_m, stagger_m, toe_out_rad = style.stance_variation * rng.choice(clips.stance_offsets)
    width_m = np.clip(style.stance_width_m + width_m, *STYLE_RANGES["stance_width_m"])
    toe_out_deg = np.clip(style.toe_out_deg + np.degrees(toe_out_rad), *STYLE_RANGES["toe_out_deg"])
    offset = (
        width_m - 2 * NEUTRAL_FEET[0, 0],
        -style.stagger_m + _OUTWARD_SIGNS[side] * stagger_m,
        np.radians(toe_out_deg),
    )
    feet = NEUTRAL_FEET.copy()
    feet[side] += _convert_step_offsets_to_pose_offsets(np.array([offset]), side)[0]
    return feet


def _convert_step_offsets_to_pose_offsets(step_offsets: Array, side: int) -> Array:
    """Convert rows like those of `PostureClips.step_offsets` to changes of the foot pose on `side`."""
    offsets = np.zeros((len(step_offsets), 5))
    offsets[:, [0, 1, FOOT_YAW]] = step_offsets * (_OUTWARD_SIGNS[side], 1, _OUTWARD_SIGNS[side])
    return offsets


class StepPlanner:
    """Plans the feet of one take. A foot moves while it is unloaded, just before the weight shifts onto it."""

    def __init__(
        self,
        style: PostureStyle,
        clips: PostureClips,
        stance: Array,
        shifts: dict[int, float],
        liveliness: Array,
        rng: np.random.Generator,
    ) -> None:
        """`shifts` is from `plan_weight_shifts`. `liveliness` scales the rate of steps at each frame."""
        self._clips, self._stance, self._rng = clips, stance, rng
        self._min_stance_frames = round(style.stance_min_take_s * FPS)
        self._shift_starts = np.array(list(shifts)) - _SWING_LEAD_FRAMES
        starts, sides = list[int](), list[int]()
        expected_counts, due_count = liveliness.cumsum() * style.steps_per_minute / 60 / FPS, rng.uniform(0.1, 1)
        for (_, old_sway_m), (frame, sway_m) in pairwise(shifts.items()):
            has_time = not starts or frame - starts[-1] >= 2 * _STEP_FRAMES
            if has_time and old_sway_m * sway_m < 0 and expected_counts[frame] > due_count:
                starts.append(frame - _SWING_LEAD_FRAMES)
                sides.append(int(sway_m < 0))
                due_count += rng.uniform(0.5, 1.5)
        self._optional_starts, self._optional_sides = np.array(starts, int), sides

    def generate_foot_poses_and_steps(self, pin_frames: Array, pin_feet: Array) -> tuple[Array, Array]:
        """Return frames x side x 5 foot poses, and frames x side flags that are true during a step.

        `pin_frames` is ascending and includes the first and the last frame. `pin_feet` is pins x side x 5.
        """
        feet = np.repeat(pin_feet[-1:], pin_frames[-1] + 1, 0)
        is_stepping = np.zeros(feet.shape[:2], bool)
        step_profile = self._clips.step_profile
        phases = np.linspace(0, 1, len(step_profile))
        for (first, last), (first_feet, last_feet) in zip(pairwise(pin_frames), pairwise(pin_feet), strict=True):
            poses, cursors = list(first_feet), [first, first]
            for step in self._plan_footsteps_between_pins(int(first), int(last), first_feet, last_feet):
                side, pose = step.side, poses[step.side]
                step_phases = np.linspace(0, 1, step.end - step.start + 1)
                progress, height = (np.interp(step_phases, phases, column)[:, None] for column in step_profile.T)
                # A foot that is pinned in the air is in the middle of a step, and needs only the rest of the lift.
                pinned_lift_m = max(pose[FOOT_HEIGHT], step.target[FOOT_HEIGHT]) - NEUTRAL_FEET[0, FOOT_HEIGHT]
                lift = _LIFT * np.clip(1 - pinned_lift_m / _LIFT[FOOT_HEIGHT], 0, 1)
                lift *= min((step.end - step.start) / _SWING_FRAMES, 1)
                lift *= np.clip(
                    _measure_foot_distance_m(pose, step.target) / _FULL_LIFT_DISTANCE_M, _MIN_LIFT_FRACTION, 1
                )
                feet[cursors[side] : step.start, side] = pose
                feet[step.start : step.end + 1, side] = pose + progress * (step.target - pose) + height * lift
                is_stepping[step.start + 1 : max(step.end, step.start + 2), side] = True
                poses[side], cursors[side] = step.target, step.end
            for side, cursor in enumerate(cursors):
                feet[cursor : last + 1, side] = np.linspace(poses[side], last_feet[side], last + 1 - cursor)
        return feet, is_stepping

    def _plan_footsteps_between_pins(self, first: int, last: int, first_feet: Array, last_feet: Array) -> list[_Step]:
        """Return, in time order, the steps between two neighbouring pins."""
        steps: list[_Step] = []
        feet, cursor = first_feet.copy(), first

        def append_footstep(side: int, start: int, end: int, target: Array) -> None:
            nonlocal cursor
            steps.append(_Step(side, start, end, target))
            feet[side], cursor = target, end

        must_land = is_foot_airborne(feet) & (_measure_foot_distance_m(feet, last_feet) > _TOLERANCE_M)
        for side in np.flatnonzero(must_land).tolist() if last - first > _STEP_FRAMES else ():
            landed = feet[side].copy()
            landed[[FOOT_HEIGHT, FOOT_PITCH]] = NEUTRAL_FEET[side, [FOOT_HEIGHT, FOOT_PITCH]]
            append_footstep(side, first, first + _LANDING_FRAMES, landed)

        if last - first >= self._min_stance_frames and not is_foot_airborne(feet).any():
            distances_m = _measure_foot_distance_m(self._stance, NEUTRAL_FEET)
            is_neutral = _measure_foot_distance_m(feet, NEUTRAL_FEET).max() < _MIN_STANCE_CHANGE_M
            if is_neutral and distances_m.max() >= _MIN_STANCE_CHANGE_M:
                side, earliest = int(distances_m.argmax()), cursor + TRANSFER_FRAMES + 2
                latest = min(earliest + _MAX_STANCE_DELAY_FRAMES, last - 5 * _STEP_FRAMES)
                shift_starts = self._shift_starts[slice(*np.searchsorted(self._shift_starts, [earliest, latest]))]
                start = int(shift_starts[0]) if len(shift_starts) else earliest
                append_footstep(side, start, start + _SWING_FRAMES, self._stance[side])
            stance = feet.copy()
            index_range = np.searchsorted(self._optional_starts, [cursor + 2 * _STEP_FRAMES, last - 5 * _STEP_FRAMES])
            for index in range(*index_range):
                start, side = int(self._optional_starts[index]), self._optional_sides[index]
                if (target := self._sample_recorded_step_target(feet, stance, side)) is not None:
                    append_footstep(side, start, start + _SWING_FRAMES, target)

        is_lifted_at_end = is_foot_airborne(last_feet)
        sides = np.flatnonzero(_measure_foot_distance_m(feet, last_feet) > _TOLERANCE_M).tolist()
        sides.sort(key=lambda side: bool(is_lifted_at_end[side]))
        if sides:
            tail = 0 if is_lifted_at_end[sides[-1]] else TRANSFER_FRAMES
            earliest, scale = cursor, min((last - cursor) / (len(sides) * _STEP_FRAMES + tail), 1)
            for index, side in enumerate(sides):
                end = max(last - round(scale * (tail + (len(sides) - 1 - index) * _STEP_FRAMES)), earliest + 1)
                append_footstep(side, max(end - max(round(scale * _SWING_FRAMES), 4), earliest), end, last_feet[side])
        return steps

    def _sample_recorded_step_target(self, feet: Array, stance: Array, side: int) -> Array | None:
        """Return the foot's pose after a recorded step, or None if every step would touch the other foot.

        Steps that end nearer to `stance` are more likely, so that the character does not wander.
        """
        heading_rad = float(np.angle(np.exp(1j * stance[:, FOOT_YAW]).sum()))
        offsets = _convert_step_offsets_to_pose_offsets(self._clips.step_offsets, side)
        targets = feet[side] + rotate_about_z(offsets, heading_rad)
        min_gap_m = min(float(_measure_foot_gaps_m(stance[side], stance[1 - side], side, heading_rad)), _MIN_FOOT_GAP_M)
        if not len(targets := targets[_measure_foot_gaps_m(targets, feet[1 - side], side, heading_rad) >= min_gap_m]):
            return None
        costs = np.square(rotate_about_z(targets - stance[side], -heading_rad) / _STANCE_SCALES).sum(1) / 2
        return targets[np.argmin(costs - self._rng.gumbel(size=len(costs)))]  # the Gumbel-max trick
