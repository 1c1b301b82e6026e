"""Turns the eyes, the head and the chest to targets, and adds nods and head shakes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..lower_body import compute_heading_rad, rotate_about_z
from ..skeleton import (
    FACE_VECTORS,
    FPS,
    JOINT_INDEX,
    NEUTRAL_POSITIONS,
    VECTOR_INDEX,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
)
from ..speech import Tag
from ..types import Array
from .addressees import list_addressee_frame_ranges
from .aims import GazeAim, compute_ease_weights
from .hips_space import (
    OUTWARD_SIGNS,
    HipsSpace,
    convert_matrices_to_yaw_pitch_roll,
    convert_yaw_pitch_roll_to_matrices,
)
from .planning import ARM_YAW_RANGE_RAD, MAX_CHEST_YAW_RAD, GazeShift, KeyedParts

_HEAD_VECTORS = [VECTOR_INDEX["nose"], *FACE_VECTORS]
_CHEST_VECTORS = [VECTOR_INDEX[name] for name in ("neck", "shoulder.L", "shoulder.R")]
_EYE_LEVEL = NEUTRAL_POSITIONS[JOINT_INDEX["eye.L"]] * (0, 0, 1)

_MAX_NECK_YAW_RAD, _MAX_PITCH_RAD, _MAX_GLANCE_YAW_RAD = np.radians([78, 82, 40])
_MAX_EYELESS_NECK_YAW_RAD = ARM_YAW_RANGE_RAD[1]
"""Without eyes to add the rest, the head turns as far as an index finger points."""
_CHEST_YAW_CURVE_RAD = np.radians([[0, 30, 90, 138], [0, 8, 36, 60]])
"""The chest's yaw as a function of the head's."""
_CHEST_PITCH_FRACTION = 0.25
_MAX_YAW_SPEED_RAD_S = math.radians(260)
_SIDE_SWITCH_MARGIN_RAD = math.radians(20)
"""A target that passes behind the character must be this far on the other side before the head changes sides."""
_STEADY_DEVIATION_RAD, _RELAXED_DEVIATION_RAD, _CHEST_DEVIATION_RAD = np.radians([1.5, 7, 4])
"""How much of the model's own motion remains. The head relaxes during a long look if the eyes can compensate."""
_RELAXATION_INTERVAL_S = (1.5, 2.5)
_MAX_GAZE_ERROR_RAD, _EYE_RANGE_RAD = np.radians([4, 24])
_MIN_TRANSIT_S, _TRANSIT_S_PER_RAD, _MAX_TRANSIT_S = 0.3, 0.23, 0.85
_EYE_LEAD_S, _SACCADE_S, _CHEST_LAG_S, _HANDOVER_S = 0.1, 0.1, 0.1, 0.2

_HEAD_GESTURE_KEYS = {
    "nod": (1, [(-0.3, 0), (-0.13, -4), (0.13, 14), (0.33, 0), (0.53, 8), (0.87, 0)]),
    "shake": (0, [(-0.2, 0), (0.07, 13), (0.33, -15), (0.6, 11), (0.87, -6), (1.13, 0)]),
}
"""The axis, yaw or pitch, and the extremes as (seconds from the start of the word, degrees)."""
_HEAD_GESTURE_CHEST_FRACTION = 0.12


class GazeAnimator:
    """Yaw, pitch and roll tracks in the hips' frame. Each shift is blended over the shifts before it."""

    def __init__(self, space: HipsSpace, parts: KeyedParts, addressee_bearings_rad: Array) -> None:
        self._space, self._parts = space, parts
        vectors = space.motion.vectors
        self._head, self._chest = (
            convert_matrices_to_yaw_pitch_roll(compute_matrices(vectors))
            for compute_matrices in (compute_head_rotation_matrices, compute_chest_rotation_matrices)
        )
        self._initial_chest = self._chest.copy()
        self._head_detail, self._chest_detail = (
            angles - gaussian_filter1d(angles, 0.6 * FPS, axis=0, mode="nearest")
            for angles in (self._head, self._chest)
        )
        self._eyes = self._compute_addressee_gaze_angles(addressee_bearings_rad)
        self._aims: list[tuple[str, Array, Array, Array]] = []
        """The target, frames, weights and gaze angles of each shift."""
        self.fixation = np.zeros(len(vectors))
        """For each frame, the weight with which the eyes are directed."""
        self.unreachable_shifts: list[GazeShift] = []

    def add_gaze_shift(self, shift: GazeShift) -> None:
        """Turn to the shift's target, with the eyes first and the chest last."""
        duration_s = self._space.motion.duration_s
        start_s, end_s = shift.start_s, min(shift.end_s, duration_s + 1)
        frames = self._space.list_frames_in_interval(start_s - 1, end_s + 1.2)
        times_s, angles = frames / FPS, self._compute_target_gaze_angles(shift.target, frames)
        is_glance = bool(shift.stroke and shift.stroke.finger == "thumb")
        head, chest = self._compute_head_and_chest_goals(shift, angles)

        def compute_transit_duration_s(time_s: float) -> float:
            row = int(np.searchsorted(times_s, time_s).clip(max=len(frames) - 1))
            distance_rad = float(np.linalg.norm(head[row] - self._head[frames[row], :2]))
            return min(_MIN_TRANSIT_S + _TRANSIT_S_PER_RAD * distance_rad, _MAX_TRANSIT_S)

        def compute_shift_weights(delay_s: float, rise_s: float, fall_s: float) -> Array:
            departure_s, release_s = start_s - transit_s + delay_s, end_s + delay_s * (not shift.is_superseded)
            rise = compute_ease_weights(times_s, departure_s, departure_s + rise_s)
            return (rise * compute_ease_weights(times_s, release_s + fall_s, release_s))[:, None]

        transit_s = compute_transit_duration_s(start_s)
        return_s = _HANDOVER_S if shift.is_superseded else 1.2 * compute_transit_duration_s(end_s)
        head_weights, chest_weights = (compute_shift_weights(lag_s, transit_s, return_s) for lag_s in (0, _CHEST_LAG_S))
        eye_weights = compute_shift_weights(-_EYE_LEAD_S, _SACCADE_S, _SACCADE_S)
        is_held = head_weights[:, 0] > 0.999
        max_error_rad = _EYE_RANGE_RAD if self._parts.eyes else _MAX_GAZE_ERROR_RAD
        errors_rad = np.hypot(*((angles - head) * np.column_stack([np.cos(angles[:, 1]), np.ones(len(frames))])).T)
        if not shift.stroke and is_held.any() and np.mean(errors_rad[is_held] > max_error_rad) > 0.5:
            self.unreachable_shifts.append(shift)

        relaxation = self._parts.eyes * compute_ease_weights(times_s - start_s, *_RELAXATION_INTERVAL_S)[:, None]
        deviation_rad = _STEADY_DEVIATION_RAD + relaxation * (_RELAXED_DEVIATION_RAD - _STEADY_DEVIATION_RAD)
        head += _soft_limit_vector_lengths(self._head_detail[frames, :2], deviation_rad)
        chest[:, :1] += _soft_limit_vector_lengths(self._chest_detail[frames, :1], _CHEST_DEVIATION_RAD)
        chest[:, 1] += self._initial_chest[frames, 1]
        self._head[frames, :2] += head_weights * (head - self._head[frames, :2])
        self._chest[frames, :2] += self._parts.torso * chest_weights * (chest - self._chest[frames, :2])
        self._eyes[frames] += eye_weights * ((1.3 * head if is_glance else angles) - self._eyes[frames])
        self.fixation[frames] = np.maximum(self.fixation[frames], eye_weights[:, 0])
        for _, earlier_frames, earlier_weights, _ in self._aims:
            if earlier_frames[-1] >= frames[0]:
                earlier_weights *= 1 - np.interp(earlier_frames, frames, head_weights[:, 0], 0, 0)
        if not is_glance:
            self._aims.append((shift.target, frames, head_weights[:, 0], angles))

    def add_head_gestures(self, tags: Sequence[Tag]) -> None:
        """Add a nod or a head shake for each tag, to whatever the head does."""
        for tag in tags:
            axis, keys = _HEAD_GESTURE_KEYS[tag.name]
            key_times_s, key_angles_deg = np.array(keys).T
            key_times_s += tag.start_s
            frames = self._space.list_frames_in_interval(key_times_s[0], key_times_s[-1])
            angles_rad = sum(
                math.radians(step_deg) * compute_ease_weights(frames / FPS, start_s, end_s)
                for step_deg, start_s, end_s in zip(np.diff(key_angles_deg), key_times_s, key_times_s[1:], strict=False)
            )
            self._head[frames, axis] += angles_rad
            self._chest[frames, axis] += _HEAD_GESTURE_CHEST_FRACTION * angles_rad

    def build_turned_pose_vectors(self) -> Array:
        """Return the motion's vectors with the new chest and head. The arms follow only the chest's yaw."""
        source = self._space.motion.vectors
        vectors = rotate_about_z(source, (self._chest - self._initial_chest)[:, :1])
        vectors[:, _CHEST_VECTORS] = source[:, _CHEST_VECTORS] @ _compute_row_vector_rotations(
            compute_chest_rotation_matrices(source), self._chest
        )
        vectors[:, _HEAD_VECTORS] = source[:, _HEAD_VECTORS] @ _compute_row_vector_rotations(
            compute_head_rotation_matrices(source), self._head
        )
        return vectors

    def compute_world_gaze_directions(self) -> Array:
        """Return frames x 3 unit vectors for the eyes."""
        return np.einsum(
            "fij,fj->fi", self._space.get_hips_world_rotations(), _convert_angles_to_directions(self._eyes)
        )

    def build_gaze_aims(self) -> list[GazeAim]:
        """Return an aim for each shift, with the target's direction in the head's final frame."""
        aims: list[GazeAim] = []
        for target, frames, weights, angles in self._aims:
            heads, directions = (
                convert_yaw_pitch_roll_to_matrices(self._head[frames]),
                _convert_angles_to_directions(angles),
            )
            aims.append(GazeAim(target, frames, weights, np.einsum("fji,fj->fi", heads, directions)))
        return aims

    def _compute_addressee_gaze_angles(self, bearings_rad: Array) -> Array:
        """Return frames x (yaw, pitch) to the staging's addressees or, without any, along `bearings_rad`."""
        world_directions = _convert_angles_to_directions(np.outer(bearings_rad, (1, 0)))
        directions = np.einsum("fji,fj->fi", self._space.get_hips_world_rotations(), world_directions)
        for name, frames in list_addressee_frame_ranges(self._space.staging, len(directions)):
            directions[frames] = self._space.locate_target(name, frames, is_gaze=True) - _EYE_LEVEL
        return _convert_directions_to_angles(directions)

    def _compute_target_gaze_angles(self, name: str, frames: Array) -> Array:
        """Return frames x (yaw, pitch). The yaw passes 180 degrees by up to `_SIDE_SWITCH_MARGIN_RAD`."""
        angles = _convert_directions_to_angles(self._space.locate_target(name, frames, is_gaze=True) - _EYE_LEVEL)
        yaws_rad = angles[:, 0]
        for row in np.flatnonzero(abs(yaws_rad[1:]) > np.pi - _SIDE_SWITCH_MARGIN_RAD) + 1:
            if yaws_rad[row] * yaws_rad[row - 1] < 0:
                yaws_rad[row] -= math.copysign(2 * np.pi, yaws_rad[row])
        return angles

    def _compute_head_and_chest_goals(self, shift: GazeShift, angles: Array) -> tuple[Array, Array]:
        """Return frames x (yaw, pitch) for each, within the range of the neck and the spine."""
        stroke, pitches_rad = shift.stroke, angles[:, 1].clip(-_MAX_PITCH_RAD, _MAX_PITCH_RAD)
        max_neck_yaw_rad = _MAX_NECK_YAW_RAD if self._parts.eyes else _MAX_EYELESS_NECK_YAW_RAD
        max_yaw_rad = max_neck_yaw_rad + self._parts.torso * MAX_CHEST_YAW_RAD
        # The bearing of a target near the zenith or the nadir is unstable, and does not matter.
        yaws_rad = angles[:, 0].clip(-max_yaw_rad, max_yaw_rad) * compute_ease_weights(
            abs(angles[:, 1]), np.pi / 2, _MAX_PITCH_RAD
        )
        if stroke and stroke.finger == "thumb":
            yaws_rad, pitches_rad = np.full(len(angles), OUTWARD_SIGNS[stroke.side] * _MAX_GLANCE_YAW_RAD), 0 * yaws_rad
        yaws_rad = _limit_angular_speed(yaws_rad)
        chest_yaws_rad = np.copysign(np.interp(abs(yaws_rad), *_CHEST_YAW_CURVE_RAD), yaws_rad)
        if stroke and stroke.finger == "index":  # The chest turns further for an arm that points across it.
            sign = OUTWARD_SIGNS[stroke.side]
            chest_yaws_rad = sign * np.minimum(sign * chest_yaws_rad, sign * yaws_rad - 0.7 * ARM_YAW_RANGE_RAD[0])
        chest_yaws_rad = chest_yaws_rad.clip(-MAX_CHEST_YAW_RAD, MAX_CHEST_YAW_RAD)
        return np.column_stack([yaws_rad, pitches_rad]), np.column_stack(
            [chest_yaws_rad, _CHEST_PITCH_FRACTION * pitches_rad]
        )


def _limit_angular_speed(angles_rad: Array) -> Array:
    """Replace each jump, as when a target passes behind the character, by a turn. Slower motion is unchanged."""
    max_step_rad, limited = _MAX_YAW_SPEED_RAD_S / FPS, angles_rad.copy()
    if (abs(np.diff(angles_rad)) <= max_step_rad).all():
        return limited
    for row in range(1, len(limited)):
        limited[row] = min(max(limited[row], limited[row - 1] - max_step_rad), limited[row - 1] + max_step_rad)
    return gaussian_filter1d(limited, 1, mode="nearest")


def _soft_limit_vector_lengths(vectors: Array, max_length: Array | float) -> Array:
    return vectors / np.hypot(1, np.linalg.norm(vectors, axis=1, keepdims=True) / max_length)


def _compute_row_vector_rotations(old_matrices: Array, new_angles_rad: Array) -> Array:
    return old_matrices @ convert_yaw_pitch_roll_to_matrices(new_angles_rad).swapaxes(1, 2)


def _convert_directions_to_angles(directions: Array) -> Array:
    pitches_rad = np.arctan2(-directions[:, 2], np.linalg.norm(directions[:, :2], axis=1))
    return np.column_stack([compute_heading_rad(directions), pitches_rad])


def _convert_angles_to_directions(angles_rad: Array) -> Array:
    yaws, pitches = angles_rad.T
    return np.column_stack([np.sin(yaws) * np.cos(pitches), -np.cos(yaws) * np.cos(pitches), -np.sin(pitches)])
