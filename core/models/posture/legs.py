"""Leg poses: the parameters from which pelvis and knees follow, with exact bone lengths, for given feet.

The height and the roll of the pelvis follow from the extension of the two legs. A blend of leg poses therefore never
straightens a knee further than one of them does.
"""

import numpy as np

from ...lower_body import (
    ANKLES,
    HIP_WIDTH_M,
    HIPS,
    KNEES,
    SHIN_LENGTH_M,
    SPINE_OFFSET,
    THIGH_LENGTH_M,
    TOES,
    compute_heading_rad,
    compute_pelvis_heading_rad,
    rotate_about_z,
)
from ...skeleton import build_orthonormal_frame, normalize_vectors
from ...types import Array
from .steps import FOOT_HEIGHT, FOOT_YAW, NEUTRAL_FEET, compute_toe_positions, convert_positions_to_foot_poses

OFFSET, YAW = slice(0, 2), 2
"""The pelvis's horizontal offset from the midpoint of the ankles, and its heading relative to that of the stance."""
EXTENSIONS = slice(3, 5)
"""For each side, the distance from the hip to the ankle if the foot were lowered to the floor."""
KNEE_HEADINGS = slice(5, 7)
"""For each side, the direction in which the knee bends, relative to the foot's."""
_ANKLE_HEIGHT_M = NEUTRAL_FEET[0, FOOT_HEIGHT]
_HIP_OFFSETS_M = np.array([0.5, -0.5]) * HIP_WIDTH_M
_MIN_FLEXION_RAD, _MAX_KNEE_HEADING_RAD = np.radians(1), np.radians(70)
_STANCE_DEAD_ZONE_RAD = np.radians(22)


def convert_knee_angle_to_leg_reach(flexion_rad: Array | float) -> Array:
    """Return the distance from hip to ankle, by the law of cosines."""
    return np.sqrt(THIGH_LENGTH_M**2 + SHIN_LENGTH_M**2 + 2 * THIGH_LENGTH_M * SHIN_LENGTH_M * np.cos(flexion_rad))


def compute_stance_heading_rad(feet: Array) -> Array:
    """Return the direction in which the body faces. A turned-out foot does not change it, but a pinned turn does."""
    heading = np.angle(np.exp(1j * feet[..., FOOT_YAW]).sum(-1))
    return heading - heading.clip(-_STANCE_DEAD_ZONE_RAD, _STANCE_DEAD_ZONE_RAD)


def convert_positions_to_leg_poses(positions: Array) -> Array:
    """Convert frames x 9 x 3 to frames x 7: the inverse of `solve_leg_joint_positions`."""
    feet = convert_positions_to_foot_poses(positions)
    hips, knees, ankles = (positions[:, joints] for joints in (HIPS, KNEES, ANKLES))
    axes = normalize_vectors(ankles - hips)
    bends = knees - hips - axes * ((knees - hips) * axes).sum(-1, keepdims=True)
    bends += 1e-4 * (positions[:, TOES] - ankles)  # A straight knee points where the foot does.
    knee_headings = _wrap_angles(compute_heading_rad(bends) - feet[..., FOOT_YAW])
    return np.column_stack(
        [
            (hips - ankles).mean(1)[:, :2],
            _wrap_angles(compute_pelvis_heading_rad(positions) - compute_stance_heading_rad(feet)),
            np.linalg.norm(hips - ankles * (1, 1, 0) - (0, 0, _ANKLE_HEIGHT_M), axis=-1),
            np.where(np.abs(knee_headings) < _MAX_KNEE_HEADING_RAD, knee_headings, 0),
        ]
    )


def solve_leg_joint_positions(leg_poses: Array, feet: Array) -> Array:
    """Convert frames x 7 leg poses and frames x side x 5 foot poses to frames x 9 x 3 positions."""
    ankles = feet[..., :3]
    pelvis, hip_offsets = _compute_pelvis_xy_and_hip_offsets(leg_poses, feet)
    max_extension_m = convert_knee_angle_to_leg_reach(_MIN_FLEXION_RAD)
    hips = np.zeros_like(ankles)
    roll_cosines = np.ones(len(feet))
    for _ in range(3):  # The roll moves the hips horizontally, which changes their heights and so the roll.
        hips[..., :2] = pelvis + hip_offsets * roll_cosines[:, None, None]
        squared_spans = np.square(hips[..., :2] - ankles[..., :2]).sum(-1)
        heights = np.minimum(
            _ANKLE_HEIGHT_M + np.sqrt((leg_poses[:, EXTENSIONS] ** 2 - squared_spans).clip(0)),
            ankles[..., 2] + np.sqrt((max_extension_m**2 - squared_spans).clip(0)),
        )
        hips[..., 2] = np.minimum(heights, heights[:, ::-1] + HIP_WIDTH_M / 2)
        roll_cosines = np.sqrt(1 - np.square((hips[:, 0, 2] - hips[:, 1, 2]) / HIP_WIDTH_M))
    knees = _solve_two_bone_ik(hips, ankles, feet[..., FOOT_YAW] + leg_poses[:, KNEE_HEADINGS])
    legs = np.stack([hips, knees, ankles, compute_toe_positions(feet)], 2).reshape(len(feet), -1, 3)
    return np.concatenate([hips.mean(1, keepdims=True), legs], 1)


def compute_leg_reach_for_level_pelvis(leg_poses: Array, feet: Array) -> Array:
    """Return the `EXTENSIONS` that level the pelvis at the greatest height that the straighter knee's angle allows."""
    pelvis, hip_offsets = _compute_pelvis_xy_and_hip_offsets(leg_poses, feet)
    squared_spans = np.square(pelvis + hip_offsets - feet[..., :2]).sum(-1)
    squared_heights = (leg_poses[:, EXTENSIONS].max(1) ** 2 - squared_spans.max(1)).clip(0)
    return np.sqrt(squared_heights[:, None] + squared_spans)


def _compute_pelvis_xy_and_hip_offsets(leg_poses: Array, feet: Array) -> tuple[Array, Array]:
    """Return the horizontal position of the pelvis, frames x 1 x 2, and the hips' offsets, frames x side x 2."""
    pelvis = feet[..., :2].mean(1) + leg_poses[:, OFFSET]
    yaw = leg_poses[:, YAW] + compute_stance_heading_rad(feet)
    return pelvis[:, None], _HIP_OFFSETS_M[:, None] * np.stack([np.cos(yaw), np.sin(yaw)], -1)[:, None]


def compute_root_transforms(positions: Array) -> Array:
    """Return `LowerBodyMotion.root_transforms`. The hips have yaw and roll, and the spine carries all of the pitch."""
    hip_axes = positions[:, HIPS[0]] - positions[:, HIPS[1]]
    transforms = np.tile(np.eye(4), (len(positions), 1, 1))
    transforms[:, :3, :3] = build_orthonormal_frame(hip_axes, np.cross((0, 0, 1), hip_axes))
    transforms[:, :3, 3] = positions[:, 0] + transforms[:, :3, :3] @ SPINE_OFFSET
    return transforms


def _solve_two_bone_ik(hips: Array, ankles: Array, knee_headings_rad: Array) -> Array:
    distances = np.linalg.norm(ankles - hips, axis=-1, keepdims=True).clip(1e-6)
    axes = (ankles - hips) / distances
    along = (distances**2 + THIGH_LENGTH_M**2 - SHIN_LENGTH_M**2) / (2 * distances)
    hinges = rotate_about_z(np.broadcast_to([1.0, 0.0, 0.0], hips.shape), knee_headings_rad)
    across = np.sqrt((THIGH_LENGTH_M**2 - along**2).clip(0))
    return hips + along * axes + across * normalize_vectors(np.cross(axes, hinges))


def _wrap_angles(angles_rad: Array) -> Array:
    return (angles_rad + np.pi) % (2 * np.pi) - np.pi
