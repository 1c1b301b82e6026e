"""Poses an arm and its hand for a point: preparation, stroke, hold and retraction."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..skeleton import (
    ARM_VECTORS,
    BONE_LENGTHS_M,
    FINGERS,
    FPS,
    HAND_VECTORS,
    JOINT_INDEX,
    SIDES,
    VECTOR_INDEX,
    build_orthonormal_frame,
    compute_chest_rotation_matrices,
    compute_palm_rotation_matrices,
    convert_bone_vectors_to_joints,
    normalize_vectors,
)
from ..types import Array
from .aims import FingerAim, PointingFinger, compute_ease_weights, compute_ray_aiming_directions
from .hips_space import OUTWARD_SIGNS, HipsSpace
from .planning import Stroke

_INDEX, _THUMB = FINGERS.index("index"), FINGERS.index("thumb")
_UPPER_ARM_LENGTH_M, _FOREARM_LENGTH_M = BONE_LENGTHS_M[ARM_VECTORS[0]]
_FINGERTIP_CLEARANCE_M = 0.22
"""From the wrist to the closest target at which the hand can point."""

_POINT_FLEXION_RAD, _ADDRESS_FLEXION_RAD, _MAX_FLEXION_RAD = np.radians([38, 65, 115])
_OVERSHOOT_RAD, _SAG_RAD = np.radians([12, 6])
"""The elbow extends further at the stroke's apex, and flexes slowly during the hold."""
_PRONATION_RAD = np.radians(35)
_CLAVICLE_LIFT = 0.3
"""The rise of the shoulder's unit vector per unit rise of the upper arm above 30 degrees below the horizontal."""
_HANGING_WRIST_DROPS_M, _RESTING_WRIST_DISTANCES_M = (0.3, 0.46), (0.2, 0.08)
"""Over these ranges, a hand changes from following the chest to resting."""
_RESTING_HAND_INERTIA = 0.75
_SETTLE_S, _RETRACTION_S, _HANDOVER_S = 0.33, 0.75, 0.2

# For the left side, in the chest's frame.
_CENTRAL_DIRECTION = normalize_vectors(np.array([0.5, -1.0, 0.0]))
"""The middle of the arm's range. Other directions are swings from it, which have no singularity within that range."""
_CENTRAL_ELBOW_DIRECTION = normalize_vectors(np.array([0.4, 0.2, -1.0]))
_THUMB_POINT_ARM = normalize_vectors(np.array([[0.36, -0.66, -0.62], [0.08, -0.12, 1.0]]))
_THUMB_POINT_OVERSHOOT = np.array([[0.0, -0.3, 0.9], [0.0, 1.3, 0.0]])
"""The change of `_THUMB_POINT_ARM` per radian of overshoot."""

# The first and the second bone of each of `FINGERS`, in the left palm's frame.
_CURLED_FINGER = [[0.0, 0.3, -0.95], [0.0, -0.9, -0.42]]
_HAND_SHAPES: dict[PointingFinger, Array] = {
    "index": normalize_vectors(
        np.array([[[0.06, 1.0, -0.14]] * 2, *[_CURLED_FINGER] * 3, [[0.12, 0.72, -0.68], [-0.4, 0.72, -0.56]]])
    ),
    "thumb": normalize_vectors(np.array([*[_CURLED_FINGER] * 4, [[0.92, 0.38, 0.0]] * 2])),
}


class _ArmPose(NamedTuple):
    """One arm on consecutive frames, in the hips' frame."""

    upper_arm: Array
    forearm: Array
    palm: Rotation
    fingers: Array
    """Frames x finger x 3 vectors x 3, in the palm's frame."""

    def rotate_arm_rigidly(self, rotation: Rotation) -> "_ArmPose":
        return _ArmPose(
            rotation.apply(self.upper_arm), rotation.apply(self.forearm), rotation * self.palm, self.fingers
        )


def blend_stroke_into_vectors(vectors: Array, stroke: Stroke, space: HipsSpace) -> FingerAim:
    """Change one arm of `vectors` in place. The forearm rises first and falls last, so the elbow bends in transit."""
    side, successor_start_s = stroke.side, stroke.successor_start_s
    release_s = stroke.end_s if successor_start_s is None else successor_start_s
    retraction_s = _RETRACTION_S if successor_start_s is None else _HANDOVER_S
    frames = space.list_frames_in_interval(stroke.start_s - stroke.preparation_s, release_s + retraction_s)
    times_s, source_vectors = frames / FPS, vectors[frames]

    def compute_phase_weights(rise: tuple[float, float], fall: tuple[float, float]) -> Array:
        """`rise` and `fall` are intervals, as fractions of the preparation and of the retraction."""
        rise_weights = compute_ease_weights(1 + (times_s - stroke.start_s) / stroke.preparation_s, *rise)
        return (rise_weights * (1 - compute_ease_weights((times_s - release_s) / retraction_s, *fall)))[:, None]

    mirror = np.array([OUTWARD_SIGNS[side], 1, 1])
    chest = Rotation.from_matrix(compute_chest_rotation_matrices(source_vectors))
    centre, elbow_direction = (chest.apply(axis * mirror) for axis in (_CENTRAL_DIRECTION, _CENTRAL_ELBOW_DIRECTION))
    palms = compute_palm_rotation_matrices(source_vectors)[:, side]
    source = _ArmPose(
        *source_vectors[:, ARM_VECTORS[side]].swapaxes(0, 1),
        palm=Rotation.from_matrix(palms),
        fingers=source_vectors[:, HAND_VECTORS[side]] @ palms[:, None],
    )
    shoulders = convert_bone_vectors_to_joints(source_vectors)[:, JOINT_INDEX[f"shoulder.{SIDES[side]}"]]
    targets = space.locate_target(stroke.target, frames) - shoulders
    overshoot_rad = _OVERSHOOT_RAD * compute_ease_weights(times_s - stroke.start_s, _SETTLE_S, 0)
    overshoot_rad -= _SAG_RAD * compute_ease_weights(times_s - stroke.start_s, 0, 2)
    fingers = _shape_hand_for_stroke(source.fingers, stroke)
    if stroke.finger == "index":
        goal = _build_index_point_pose(stroke, targets, centre, elbow_direction, fingers, overshoot_rad)
    else:
        arm = normalize_vectors(_THUMB_POINT_ARM + overshoot_rad[:, None, None] * _THUMB_POINT_OVERSHOOT) * mirror
        goal = _build_thumb_point_pose(chest.apply(arm[:, 0]), chest.apply(arm[:, 1]), targets, fingers)

    upper_arm_weights, hand_weights = (
        compute_phase_weights((0.25, 1), (0, 0.8)),
        compute_phase_weights((0, 1), (0.1, 1)),
    )
    forearm = _blend_directions(source.forearm, goal.forearm, compute_phase_weights((0, 0.85), (0.1, 1)), centre)
    neutral_palm = _compute_swing_rotations(centre, forearm) * Rotation.from_matrix(
        build_orthonormal_frame(chest.apply([0, 0, 1]), centre)
    )
    carried_palms = (_compute_swing_rotations(pose.forearm, forearm) * pose.palm for pose in (source, goal))
    palm = _blend_rotations_through_reference(*carried_palms, weights=hand_weights, reference=neutral_palm)
    finger_weights = compute_phase_weights((0.1, 0.8), (0.15, 0.9))[:, None, None]
    palm_normal = np.array([0, 0, -OUTWARD_SIGNS[side]])
    fingers[:, :, 1:] = _blend_directions(
        source.fingers[:, :, 1:], fingers[:, :, 1:], finger_weights, 0.3 * palm_normal
    )
    source_vectors[:, ARM_VECTORS[side, 0]] = _blend_directions(
        source.upper_arm, goal.upper_arm, upper_arm_weights, 0.3 * centre
    )
    source_vectors[:, ARM_VECTORS[side, 1]] = forearm
    source_vectors[:, HAND_VECTORS[side]] = fingers @ palm.as_matrix().swapaxes(1, 2)[:, None]
    lifts = _CLAVICLE_LIFT * upper_arm_weights * (goal.upper_arm[:, 2:] + 0.5).clip(0) * (0, 0, 1)
    if successor_start_s is not None:  # The next stroke replaces the arm, but adds to the clavicle.
        lifts *= compute_ease_weights(times_s, successor_start_s, stroke.end_s)[:, None]
    clavicle = VECTOR_INDEX[f"shoulder.{SIDES[side]}"]
    source_vectors[:, clavicle] = normalize_vectors(source_vectors[:, clavicle] + lifts)
    vectors[frames] = source_vectors
    hold_frames = round(stroke.start_s * FPS), min(int(stroke.end_s * FPS + 1e-6), int(frames[-1]))
    return FingerAim(stroke.target, frames, upper_arm_weights[:, 0], side, stroke.finger, hold_frames)


def swing_resting_arms_back(turned_vectors: Array, source_vectors: Array, rest_pose: Array | None) -> None:
    """Keep each hand that hangs or lies in `rest_pose` near its position before the chest turned. Changes in place."""
    frames = np.flatnonzero(abs(turned_vectors[:, ARM_VECTORS] - source_vectors[:, ARM_VECTORS]).max((1, 2, 3)) > 1e-5)
    if not len(frames):
        return
    vectors = turned_vectors[frames]
    turned, source = map(convert_bone_vectors_to_joints, (vectors, source_vectors[frames]))
    for side, suffix in enumerate(SIDES):
        shoulder, wrist = JOINT_INDEX[f"shoulder.{suffix}"], JOINT_INDEX[f"wrist.{suffix}"]
        weights = compute_ease_weights(source[:, shoulder, 2] - source[:, wrist, 2], *_HANGING_WRIST_DROPS_M)
        if rest_pose is not None:
            distances_m = np.linalg.norm(source[:, wrist] - convert_bone_vectors_to_joints(rest_pose)[wrist], axis=1)
            weights = np.maximum(weights, compute_ease_weights(distances_m, *_RESTING_WRIST_DISTANCES_M))
        reaches = turned[:, wrist] - turned[:, shoulder]
        offsets = _RESTING_HAND_INERTIA * weights[:, None] * (source[:, wrist] - turned[:, wrist])
        swings, indices = (
            _compute_swing_rotations(reaches, reaches + offsets),
            [*ARM_VECTORS[side], *HAND_VECTORS[side].ravel()],
        )
        vectors[:, indices] = vectors[:, indices] @ swings.as_matrix().swapaxes(1, 2)
    turned_vectors[frames] = vectors


def _shape_hand_for_stroke(source_fingers: Array, stroke: Stroke) -> Array:
    fingers, shape = source_fingers.copy(), _HAND_SHAPES[stroke.finger] * (1, 1, OUTWARD_SIGNS[stroke.side])
    shaped = [_INDEX] if stroke.is_address and stroke.finger == "index" else list(range(len(FINGERS)))
    fingers[:, shaped, 1:] = shape[shaped]
    return fingers


def _build_index_point_pose(
    stroke: Stroke, targets: Array, centre: Array, central_elbow_direction: Array, fingers: Array, overshoot_rad: Array
) -> _ArmPose:
    """The forearm and the finger are in line, above a bent elbow. `targets` is relative to the shoulder."""
    forearm = normalize_vectors(targets)
    elbow_direction = _compute_swing_rotations(centre, forearm).apply(central_elbow_direction)
    elbow_direction = build_orthonormal_frame(elbow_direction, forearm)[..., 0]
    reach_m = np.linalg.norm(targets, axis=1) - _FINGERTIP_CLEARANCE_M - _FOREARM_LENGTH_M
    flexion_rad = np.maximum(
        (_ADDRESS_FLEXION_RAD if stroke.is_address else _POINT_FLEXION_RAD) - overshoot_rad,
        np.arccos((reach_m / _UPPER_ARM_LENGTH_M).clip(np.cos(_MAX_FLEXION_RAD), 1)),
    )[:, None]
    upper_arm = np.cos(flexion_rad) * forearm + np.sin(flexion_rad) * elbow_direction
    inward = OUTWARD_SIGNS[stroke.side] * np.cross(elbow_direction, forearm)
    pronation_rad = -_PRONATION_RAD if stroke.is_address else _PRONATION_RAD
    thumb_side = np.sin(pronation_rad) * inward - np.cos(pronation_rad) * elbow_direction
    palm = _orient_palm_along_finger(fingers[:, _INDEX, 1], forearm, np.array([1.0, 0, 0]), thumb_side)
    knuckles = (
        _UPPER_ARM_LENGTH_M * upper_arm
        + _FOREARM_LENGTH_M * forearm
        + BONE_LENGTHS_M[HAND_VECTORS[0, _INDEX, 0]] * palm.apply(fingers[:, _INDEX, 0])
    )
    correction = _compute_swing_rotations(*compute_ray_aiming_directions(knuckles, forearm, targets))
    return _ArmPose(upper_arm, forearm, palm, fingers).rotate_arm_rigidly(correction)


def _build_thumb_point_pose(upper_arm: Array, forearm: Array, targets: Array, fingers: Array) -> _ArmPose:
    """The fist is beside the shoulder. `targets` is relative to the shoulder."""
    directions = normalize_vectors(targets - _UPPER_ARM_LENGTH_M * upper_arm - _FOREARM_LENGTH_M * forearm)
    palm = _orient_palm_along_finger(fingers[:, _THUMB, 1], directions, np.array([0, 1.0, 0]), forearm)
    return _ArmPose(upper_arm, forearm, palm, fingers)


def _orient_palm_along_finger(finger: Array, direction: Array, palm_axis: Array, axis_hint: Array) -> Rotation:
    """Map `finger`, in the palm's frame, to `direction`, with `palm_axis` as close as possible to `axis_hint`."""
    local_frames = build_orthonormal_frame(palm_axis, finger)
    return Rotation.from_matrix(build_orthonormal_frame(axis_hint, direction) @ local_frames.swapaxes(1, 2))


def _compute_swing_rotations(start: Array, end: Array) -> Rotation:
    axes = np.cross(start, end)
    angles_rad = np.arctan2(np.linalg.norm(axes, axis=1), (start * end).sum(1))
    return Rotation.from_rotvec(normalize_vectors(axes) * angles_rad[:, None])


def _blend_directions(start: Array, end: Array, weights: Array, bias: Array) -> Array:
    """Follow a quadratic Bezier curve. The further apart its ends are, the more it bulges towards `bias`."""
    separation = (1 - (start * end).sum(-1, keepdims=True)) / 2
    control = normalize_vectors(start + end + 2 * separation * bias)
    return normalize_vectors((1 - weights) ** 2 * start + 2 * weights * (1 - weights) * control + weights**2 * end)


def _blend_rotations_through_reference(start: Rotation, end: Rotation, weights: Array, reference: Rotation) -> Rotation:
    """Interpolate relative to `reference`, so that a palm never turns through the back of its range."""
    start_vectors, end_vectors = ((reference.inv() * rotation).as_rotvec() for rotation in (start, end))
    return reference * Rotation.from_rotvec(start_vectors + weights * (end_vectors - start_vectors))
