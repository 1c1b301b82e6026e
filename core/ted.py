"""Conversions from the axes of the two TED data sets and from the 10-joint TED Gesture skeleton.

TED Gesture's nine vectors are the spine, neck to nose, nose to the top of the head, and the shoulder, upper arm and
forearm of the left and then the right side. Expanding them to the 42 reference vectors and reducing them is lossless.
"""

import numpy as np

from .skeleton import (
    ARM_VECTORS,
    FACE_VECTORS,
    HAND_VECTORS,
    NEUTRAL_POSE,
    VECTOR_INDEX,
    build_orthonormal_frame,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
    normalize_vectors,
)
from .types import Array

TED_GESTURE_JOINT_COUNT = 10
TED_GESTURE_BONES = np.array([(0, 1), (1, 2), (2, 3), (1, 4), (4, 5), (5, 6), (1, 7), (7, 8), (8, 9)])
TED_GESTURE_MEAN = np.array([
    [0.0154009, -0.9690125, -0.0884354], [-0.0022264, -0.8655276, 0.4342174], [-0.0035145, -0.8755367, -0.4121039],
    [-0.9236511, 0.3061306, -0.0012415], [-0.5155854, 0.8129665, 0.0871897], [0.2348464, 0.1846561, 0.8091402],
    [0.9271948, 0.2960011, -0.013189], [0.5233978, 0.8092403, 0.0725451], [-0.2037076, 0.1924306, 0.8196916],
])  # fmt: skip
"""The published mean vectors, in TED Gesture's axes. They are subtracted from the FGD autoencoder's input."""

# Each matrix maps row vectors from a data set's axes to the reference axes.
_GESTURE_AXES = np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]], np.float32)
_EXPRESSIVE_AXES = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float32)

_NOSE, _CROWN = 1, 2
# Indices of the seven vectors that both skeletons have.
_TED_BODY_VECTORS = [0, 3, 4, 5, 6, 7, 8]
_REFERENCE_BODY_VECTORS = [
    VECTOR_INDEX["neck"],
    VECTOR_INDEX["shoulder.L"],
    *ARM_VECTORS[0],
    VECTOR_INDEX["shoulder.R"],
    *ARM_VECTORS[1],
]


def _compute_shortest_rotation(start: Array, end: Array) -> Array:
    """Return the ... x 3 x 3 rotation from unit vector `start` to `end`, as two Householder reflections."""
    start, halfway = np.broadcast_to(start, end.shape), normalize_vectors(start + end)
    first, second = (np.eye(3) - 2 * normal[..., :, None] * normal[..., None, :] for normal in (start, halfway))
    return second @ first


def _rotate_vectors(rotations: Array, vectors: Array) -> Array:
    return (rotations @ vectors[..., None])[..., 0]


# The data set's mean head is taken to look ahead. Its nose joint is closer to the neck axis than the reference nose.
_MEAN_NOSE, _MEAN_CROWN = normalize_vectors(TED_GESTURE_MEAN[[_NOSE, _CROWN]] @ _GESTURE_AXES * [0, 1, 1])
_TED_TO_REFERENCE_NOSE = _compute_shortest_rotation(_MEAN_NOSE, NEUTRAL_POSE[VECTOR_INDEX["nose"]])
_MEAN_HEAD = build_orthonormal_frame(np.array([1.0, 0, 0]), _MEAN_CROWN)


def expand_ted_pose_to_full_skeleton(ted_vectors: Array) -> Array:
    """Convert ... x 9 x 3 vectors to ... x 42 x 3, both in the reference axes.

    The hands are relaxed, and the head rotation is derived from the nose and crown vectors.
    """
    ted_vectors = normalize_vectors(ted_vectors)
    vectors = np.zeros((*ted_vectors.shape[:-2], *NEUTRAL_POSE.shape), np.float32)
    vectors[..., _REFERENCE_BODY_VECTORS, :] = ted_vectors[..., _TED_BODY_VECTORS, :]
    chest = compute_chest_rotation_matrices(vectors)
    nose, crown = ted_vectors[..., _NOSE, :], ted_vectors[..., _CROWN, :]
    vectors[..., VECTOR_INDEX["nose"], :] = _rotate_vectors(
        chest @ _TED_TO_REFERENCE_NOSE @ chest.swapaxes(-1, -2), nose
    )
    # The chest's X axis regularizes the head's yaw, which is undefined where nose and crown are collinear.
    head = build_orthonormal_frame(np.cross(crown, nose) + 0.1 * chest[..., 0], crown) @ _MEAN_HEAD.T
    vectors[..., FACE_VECTORS, :] = NEUTRAL_POSE[FACE_VECTORS] @ head.swapaxes(-1, -2)
    for arm, hand in zip(ARM_VECTORS, HAND_VECTORS, strict=True):
        frame = chest
        for bone in arm:
            frame = _compute_shortest_rotation(frame @ NEUTRAL_POSE[bone], vectors[..., bone, :]) @ frame
        vectors[..., hand.ravel(), :] = NEUTRAL_POSE[hand.ravel()] @ frame.swapaxes(-1, -2)
    return vectors


def reduce_to_ted_gesture_skeleton(vectors: Array) -> Array:
    """Convert ... x 42 x 3 vectors to ... x 9 x 3, both in the reference axes."""
    ted_vectors = np.zeros((*vectors.shape[:-2], len(TED_GESTURE_BONES), 3), np.float32)
    ted_vectors[..., _TED_BODY_VECTORS, :] = vectors[..., _REFERENCE_BODY_VECTORS, :]
    chest = compute_chest_rotation_matrices(vectors)
    ted_vectors[..., _NOSE, :] = _rotate_vectors(
        chest @ _TED_TO_REFERENCE_NOSE.T @ chest.swapaxes(-1, -2), vectors[..., VECTOR_INDEX["nose"], :]
    )
    ted_vectors[..., _CROWN, :] = compute_head_rotation_matrices(vectors) @ _MEAN_CROWN
    return ted_vectors


def convert_pose_from_ted_gesture_format(vectors: Array) -> Array:
    """Convert ... x 9 x 3 vectors in TED Gesture's axes to ... x 42 x 3 in the reference axes."""
    return expand_ted_pose_to_full_skeleton(vectors @ _GESTURE_AXES)


def convert_pose_to_ted_gesture_format(vectors: Array) -> Array:
    """Convert ... x 42 x 3 vectors in the reference axes to ... x 9 x 3 in TED Gesture's axes."""
    return reduce_to_ted_gesture_skeleton(vectors) @ _GESTURE_AXES.T


def convert_from_ted_expressive_axes(vectors: Array) -> Array:
    """Convert ... x 3 vectors in TED Expressive's axes to unit vectors in the reference axes."""
    return normalize_vectors(vectors @ _EXPRESSIVE_AXES)
