"""The pose parameterization of the composer, in which any blend of two natural poses is a natural pose.

An *arm* is a row of `ARM_SIZE` channels in the chest's frame. A right arm is stored mirrored, so every stroke applies
to either side. A *trunk* is two rotation vectors: the chest in the hips' frame, and the head in the chest's frame.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ...core import skeleton
from ...core.skeleton import (
    ARM_VECTORS,
    FACE_VECTORS,
    HAND_VECTORS,
    MIRROR_SCALE,
    NEUTRAL_POSE,
    VECTOR_INDEX,
    build_orthonormal_frame,
    normalize_vectors,
)
from ...core.types import Array

WRIST = slice(0, 3)
"""Position relative to the shoulder, in arm lengths: outwards, backwards, up."""
SWIVEL = 3
"""Rotation of the elbow about the shoulder-wrist axis, in radians. Positive lifts it outwards."""
PALM = slice(4, 7)
TWIST, EXTENSION, DEVIATION = 4, 5, 6
"""Euler angles of the palm. Positive is palm down, hand bent back, and hand towards the little finger."""
CURL, BEND, SPLAY = slice(7, 11), slice(11, 15), slice(15, 19)
"""For the four fingers in skeleton order: flexion at the knuckle, at the middle joint, and abduction to the thumb."""
THUMB = slice(19, 25)
"""Directions of the thumb's two bones in the palm's frame."""
HAND = slice(7, 25)
SHOULDER = slice(25, 27)
"""Offset of the neutral shoulder vector: backwards and up."""
ARM_SIZE = SHOULDER.stop

CHEST, HEAD = slice(0, 3), slice(3, 6)
"""Positive is bowing forwards, leaning to the left, and turning to the left."""
TRUNK_SIZE = HEAD.stop
TRUNK_MIRROR = np.array([1.0, -1.0, -1.0] * 2)

_UPPER_ARM_LENGTH, _FOREARM_LENGTH = skeleton.BONE_LENGTHS_M[ARM_VECTORS[0]] / skeleton.ARM_LENGTH_M
_REFERENCE_REACH = normalize_vectors(np.array([0.0, -1.0, -1.0]))
_REFERENCE_ELBOW = normalize_vectors(np.array([0.0, 1.0, -1.0]))
_FINGER_ROOTS = NEUTRAL_POSE[HAND_VECTORS[0, :, 0]] @ skeleton.compute_palm_rotation_matrices(NEUTRAL_POSE)[0]
_NEUTRAL_CLAVICLE = NEUTRAL_POSE[VECTOR_INDEX["shoulder.L"]]


class BodyChannels(NamedTuple):
    """An upper-body motion in the composer's channels."""

    arms: Array  # frames x side x ARM_SIZE
    trunk: Array  # frames x TRUNK_SIZE


def _compute_dot_product(first: Array, second: Array) -> Array:
    return (first * second).sum(-1, keepdims=True)


def _compute_elbow_swivel_axes(reach: Array) -> tuple[Array, Array]:
    """Return the elbow directions at a swivel of 0 and of 90 degrees. Singular only for a hand up behind the back."""
    elbow = _REFERENCE_ELBOW - (reach + _REFERENCE_REACH) * _compute_dot_product(reach, _REFERENCE_ELBOW) / (
        1 + _compute_dot_product(reach, _REFERENCE_REACH)
    )
    return elbow, np.cross(reach, elbow)


def _solve_two_bone_ik(arms: Array) -> tuple[Array, Array]:
    """Return the upper arms' directions and the forearms' frames, whose X axis points to the inside of the elbow."""
    reach = normalize_vectors(arms[..., WRIST])
    length = np.linalg.norm(arms[..., WRIST], axis=-1, keepdims=True)
    # A soft limit below full extension keeps the elbow from locking.
    length = np.where(length < 0.95, length, 0.95 + 0.045 * np.tanh((length - 0.95) / 0.045)).clip(0.25)
    axial_distance = (length**2 + _UPPER_ARM_LENGTH**2 - _FOREARM_LENGTH**2) / (2 * length)
    cosine_axis, sine_axis = _compute_elbow_swivel_axes(reach)
    pole = cosine_axis * np.cos(arms[..., SWIVEL, None]) + sine_axis * np.sin(arms[..., SWIVEL, None])
    elbow = reach * axial_distance + pole * np.sqrt(_UPPER_ARM_LENGTH**2 - axial_distance**2)
    forearm = normalize_vectors(reach * length - elbow)
    return elbow / _UPPER_ARM_LENGTH, build_orthonormal_frame(np.cross(forearm, np.cross(pole, reach)) * -1, forearm)


def compute_palm_angles(arms: Array, palms: Array) -> Array:
    """Return the `PALM` channels that give `arms` the palm frames `palms` (... x 3 x 3)."""
    local_frames = _solve_two_bone_ik(arms)[1].swapaxes(-1, -2) @ palms
    return Rotation.from_matrix(local_frames.reshape(-1, 3, 3)).as_euler("YXZ").reshape(*arms.shape[:-1], 3)


def convert_vectors_to_arm_channels(vectors: Array) -> Array:
    """Convert ... x 42 x 3 bone vectors in the chest's frame to ... x side x `ARM_SIZE`."""
    sides = np.stack([vectors, skeleton.mirror_pose(vectors)], -3)
    arms = np.zeros((*sides.shape[:-2], ARM_SIZE))
    upper_arm = sides[..., ARM_VECTORS[0, 0], :]
    arms[..., WRIST] = upper_arm * _UPPER_ARM_LENGTH + sides[..., ARM_VECTORS[0, 1], :] * _FOREARM_LENGTH
    cosine, sine = (
        _compute_dot_product(upper_arm, axis)
        for axis in _compute_elbow_swivel_axes(normalize_vectors(arms[..., WRIST]))
    )
    arms[..., SWIVEL] = np.arctan2(sine, cosine + 0.03)[..., 0]  # the bias stabilizes the angle on a straight arm
    palms = skeleton.compute_palm_rotation_matrices(sides)[..., 0, :, :]
    arms[..., PALM] = compute_palm_angles(arms, palms)
    fingers = (
        sides[..., HAND_VECTORS[0, :, 1:], :] @ palms[..., None, :, :]
    )  # ... x finger x bone x 3, in the palm's frame
    curls = (np.arctan2(np.negative(fingers[..., :4, :, 2]), fingers[..., :4, :, 1]) + 1.5) % (2 * np.pi) - 1.5
    arms[..., CURL], arms[..., BEND] = curls[..., 0], curls[..., 1] - curls[..., 0]
    arms[..., SPLAY] = np.arcsin(fingers[..., :4, 0, 0].clip(-1, 1))
    arms[..., THUMB] = fingers[..., 4, :, :].reshape(*arms.shape[:-1], 6)
    arms[..., SHOULDER] = (sides[..., VECTOR_INDEX["shoulder.L"], :] - _NEUTRAL_CLAVICLE)[..., 1:]
    return arms


def _compute_left_arm_vectors(arms: Array) -> Array:
    """Convert ... x `ARM_SIZE` to ... x 18 x 3: shoulder, upper arm, forearm, then the order of `HAND_VECTORS`."""
    batch_shape = arms.shape[:-1]
    upper_arm, forearm_frames = _solve_two_bone_ik(arms)
    wrist_rotations = Rotation.from_euler("YXZ", arms[..., PALM].reshape(-1, 3)).as_matrix()
    palms = forearm_frames @ wrist_rotations.reshape(*batch_shape, 3, 3)
    curls = np.stack([arms[..., CURL], arms[..., CURL] + arms[..., BEND].clip(0)], -1)
    splays = arms[..., SPLAY, None] * np.stack([np.ones_like(curls[..., 0]), np.cos(arms[..., BEND])], -1)
    fingers = np.zeros((*batch_shape, 5, 3, 3))
    fingers[..., 0, :] = _FINGER_ROOTS
    fingers[..., :4, 1:, :] = np.stack(
        [np.sin(splays), np.cos(splays) * np.cos(curls), -np.cos(splays) * np.sin(curls)], -1
    )
    fingers[..., 4, 1:, :] = normalize_vectors(arms[..., THUMB].reshape(*batch_shape, 2, 3))
    shoulder = np.broadcast_to(_NEUTRAL_CLAVICLE, (*batch_shape, 3)).copy()
    shoulder[..., 1:] += arms[..., SHOULDER]
    limb = np.stack([normalize_vectors(shoulder), upper_arm, forearm_frames[..., 1]], -2)
    return np.concatenate([limb, fingers.reshape(*batch_shape, 15, 3) @ palms.swapaxes(-1, -2)], -2)


def convert_channels_to_bone_vectors(body: BodyChannels) -> Array:
    """Return frames x 42 x 3 bone vectors in the hips' frame, as float32."""
    vectors = np.tile(NEUTRAL_POSE, (len(body.trunk), 1, 1))
    left_vectors = _compute_left_arm_vectors(body.arms)
    for side, (name, signs) in enumerate(zip(skeleton.SIDES, (np.ones(3), MIRROR_SCALE), strict=True)):
        vectors[:, [VECTOR_INDEX[f"shoulder.{name}"], *ARM_VECTORS[side], *HAND_VECTORS[side].ravel()]] = (
            left_vectors[:, side] * signs
        )
    chest, head = (Rotation.from_rotvec(body.trunk[:, part]).as_matrix().swapaxes(1, 2) for part in (CHEST, HEAD))
    face_indices = [VECTOR_INDEX["nose"], *FACE_VECTORS]
    vectors[:, face_indices] = vectors[:, face_indices] @ head
    return (vectors @ chest).astype(np.float32)


NEUTRAL_ARM = convert_vectors_to_arm_channels(NEUTRAL_POSE)[0]
