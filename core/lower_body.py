"""The reference body's pelvis and legs, and their motion. The world has `skeleton`'s axes; the floor is z = 0."""

from dataclasses import dataclass

import numpy as np

from .skeleton import MIRROR_SCALE, SIDES, normalize_vectors
from .types import Array

LOWER_BODY_JOINTS = ("pelvis", *(f"{joint}.{side}" for side in SIDES for joint in ("hip", "knee", "ankle", "toe")))
"""The pelvis is midway between the hip joints, and a toe is the ball of the foot."""
LEG_JOINTS = np.arange(1, len(LOWER_BODY_JOINTS)).reshape(len(SIDES), -1)
"""Joint indices: side x (hip, knee, ankle, toe)."""
HIPS, KNEES, ANKLES, TOES = LEG_JOINTS.T
"""Joint indices, each for the left and the right side."""

_LEFT_LEG = np.array([[0.09, 0.0, 0.92], [0.09, 0.0, 0.5], [0.09, 0.02, 0.08], [0.09, -0.11, 0.02]])
NEUTRAL_LOWER_BODY = np.concatenate([[[0.0, 0.0, _LEFT_LEG[0, 2]]], _LEFT_LEG, _LEFT_LEG * MIRROR_SCALE])
"""9 x 3, in metres: standing on the origin with straight legs."""
THIGH_LENGTH_M, SHIN_LENGTH_M, FOOT_LENGTH_M = map(float, np.linalg.norm(np.diff(_LEFT_LEG, axis=0), axis=1))
HIP_WIDTH_M = float(2 * _LEFT_LEG[0, 0])
LEG_LENGTH_M = THIGH_LENGTH_M + SHIN_LENGTH_M
"""From the hip to the ankle."""
SPINE_OFFSET = np.array([0.0, 0.0, 0.25])
"""From the pelvis to the `spine` joint, in the hips' frame."""


@dataclass(frozen=True, eq=False)
class LowerBodyMotion:
    """Pelvis and legs on the frames of a `Motion`, with the reference body's bone lengths."""

    root_transforms: Array
    """Frames x 4 x 4, from the space of `Motion.positions` to the world. The rotation is that of the hips."""
    positions: Array
    """Frames x `LOWER_BODY_JOINTS` x 3 in the world, in metres."""
    foot_contacts: Array
    """Frames x side, true while the foot is planted."""


def compute_knee_flexion_rad(positions: Array) -> Array:
    """Convert ... x 9 x 3 positions to ... x side angles between thigh and shin. A straight leg has 0."""
    thighs, shins = np.moveaxis(normalize_vectors(np.diff(positions[..., LEG_JOINTS[:, :3], :], axis=-2)), -2, 0)
    return np.arccos((thighs * shins).sum(-1).clip(-1, 1))


def compute_heading_rad(forward: Array) -> Array:
    """Return the angle about Z from -Y to each of ... x 3 vectors, positive to the character's left."""
    return np.arctan2(forward[..., 0], -forward[..., 1])


def compute_pelvis_heading_rad(positions: Array) -> Array:
    """Return the direction in which the hips of ... x 9 x 3 positions face, as `compute_heading_rad` does."""
    hip_axis = positions[..., HIPS[0], :] - positions[..., HIPS[1], :]
    return np.arctan2(hip_axis[..., 1], hip_axis[..., 0])


def rotate_about_z(vectors: Array, angles_rad: Array | float) -> Array:
    """Rotate ... x 2 or ... x 3 `vectors` by `angles_rad`, which broadcasts to their leading shape."""
    horizontal = (vectors[..., 0] + 1j * vectors[..., 1]) * np.exp(1j * angles_rad)
    return np.concatenate([np.stack([horizontal.real, horizontal.imag], -1), vectors[..., 2:]], -1)
