"""The 43-joint TED Expressive skeleton on a human-sized reference body.

Z is up, the character faces -Y and its left is +X. A pose is 42 unit vectors in the hips' frame. Vector `i` runs from
`BONES[i][0]` to `BONES[i][1]`, and `VECTOR_INDEX` maps the name of its end joint to `i`: `VECTOR_INDEX["elbow.L"]`
is the left upper arm. Coordinate frames are rotation matrices with their axes as columns.
"""

import numpy as np

from .types import Array

FPS = 15
SIDES = ("L", "R")
FINGERS = ("index", "middle", "pinky", "ring", "thumb")
MIRROR_SCALE = np.array([-1.0, 1.0, 1.0])

JOINTS = (
    *("spine", "neck"),
    *(f"{joint}.{side}" for joint in ("shoulder", "elbow", "wrist") for side in SIDES),
    *(f"{finger}{number}.{side}" for side in SIDES for finger in FINGERS for number in (1, 2, 3)),
    *("nose", "eye.R", "eye.L", "ear.R", "ear.L"),
)


def _list_arm_bones(side: str) -> list[tuple[str, str]]:
    bones = [("shoulder", "elbow"), ("elbow", "wrist")]
    for finger in FINGERS:
        bones += [("wrist", f"{finger}1"), (f"{finger}1", f"{finger}2"), (f"{finger}2", f"{finger}3")]
    return [(f"{parent}.{side}", f"{child}.{side}") for parent, child in bones]


_NAMED_BONES = (
    *(("spine", "neck"), ("neck", "shoulder.L"), ("neck", "shoulder.R")),
    *_list_arm_bones("L"),
    *_list_arm_bones("R"),
    *(("neck", "nose"), ("nose", "eye.R"), ("nose", "eye.L"), ("eye.R", "ear.R"), ("eye.L", "ear.L")),
)
JOINT_INDEX = {name: index for index, name in enumerate(JOINTS)}
VECTOR_INDEX = {child: index for index, (_, child) in enumerate(_NAMED_BONES)}
BONES = np.array([(JOINT_INDEX[parent], JOINT_INDEX[child]) for parent, child in _NAMED_BONES])

ARM_VECTORS = np.array([[VECTOR_INDEX[f"elbow.{side}"], VECTOR_INDEX[f"wrist.{side}"]] for side in SIDES])
"""Vector indices: side x (upper arm, forearm)."""
HAND_VECTORS = np.array(
    [[[VECTOR_INDEX[f"{finger}{n}.{side}"] for n in (1, 2, 3)] for finger in FINGERS] for side in SIDES]
)
"""Vector indices: side x finger x (wrist to knuckle, first bone, second bone)."""
FACE_VECTORS = np.array([VECTOR_INDEX[name] for name in ("eye.R", "eye.L", "ear.R", "ear.L")])
"""Indices of the vectors that are rigid with the head."""

# A relaxed left hand in its palm frame: finger x joint x 3, in metres from the wrist.
_RELAXED_HAND = np.array([
    [[0.034, 0.091, 0.000], [0.036, 0.128, -0.012], [0.035, 0.147, -0.026]],
    [[0.011, 0.095, 0.005], [0.012, 0.134, -0.011], [0.013, 0.154, -0.029]],
    [[-0.031, 0.083, 0.000], [-0.030, 0.110, -0.015], [-0.027, 0.121, -0.029]],
    [[-0.011, 0.091, 0.004], [-0.010, 0.126, -0.013], [-0.008, 0.143, -0.032]],
    [[0.028, 0.022, -0.012], [0.045, 0.053, -0.028], [0.051, 0.083, -0.036]],
])  # fmt: skip
_LEFT_HALF_POSITIONS = {
    "spine": (0.0, 0.0, 0.0),
    "neck": (0.0, 0.0, 0.30),
    "shoulder.L": (0.18, 0.01, 0.23),
    "elbow.L": (0.215, 0.025, -0.057),
    "wrist.L": (0.24, -0.04, -0.308),
    "nose": (0.0, -0.115, 0.425),
    "eye.L": (0.032, -0.085, 0.46),
    "ear.L": (0.075, 0.0, 0.445),
}


def normalize_vectors(vectors: Array) -> Array:
    """Scale to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def build_orthonormal_frame(x_hint: Array, y_axis: Array) -> Array:
    """Return the ... x 3 x 3 rotation with Y along `y_axis` and X closest to `x_hint` (Gram-Schmidt)."""
    y = normalize_vectors(y_axis)
    z = normalize_vectors(np.cross(x_hint, y))
    return np.stack([np.cross(y, z), y, z], axis=-1)


def _build_neutral_pose_joint_positions() -> Array:
    left = {name: np.array(position) for name, position in _LEFT_HALF_POSITIONS.items()}
    palm = build_orthonormal_frame(np.array([-0.2, -1.0, 0.0]), left["wrist.L"] - left["elbow.L"])
    for finger, joints in zip(FINGERS, _RELAXED_HAND @ palm.T + left["wrist.L"], strict=True):
        left |= {f"{finger}{number}.L": joint for number, joint in enumerate(joints, 1)}
    return np.array([left[name] if name in left else left[name.replace(".R", ".L")] * MIRROR_SCALE for name in JOINTS])


def convert_joints_to_bone_vectors(positions: Array) -> Array:
    """Convert ... x 43 x 3 joint positions to ... x 42 x 3 unit bone vectors."""
    return normalize_vectors(positions[..., BONES[:, 1], :] - positions[..., BONES[:, 0], :])


NEUTRAL_POSITIONS = _build_neutral_pose_joint_positions()
NEUTRAL_POSE = convert_joints_to_bone_vectors(NEUTRAL_POSITIONS)
"""Standing upright, looking ahead, arms hanging, hands relaxed. The reference for torso and head rotations."""
BONE_LENGTHS_M = np.linalg.norm(NEUTRAL_POSITIONS[BONES[:, 1]] - NEUTRAL_POSITIONS[BONES[:, 0]], axis=-1)
ARM_LENGTH_M = float(BONE_LENGTHS_M[ARM_VECTORS[0]].sum())
MIRRORED_VECTORS = np.array([VECTOR_INDEX[name.translate(str.maketrans("LR", "RL"))] for name in VECTOR_INDEX])
"""For each vector, the index of its counterpart on the other side."""


def convert_bone_vectors_to_joints(vectors: Array) -> Array:
    """Convert ... x 42 x 3 vectors to ... x 43 x 3 positions on the reference body, with `spine` at the origin."""
    positions = np.zeros((*vectors.shape[:-2], len(JOINTS), 3), vectors.dtype)
    for index, (parent, child) in enumerate(BONES):
        positions[..., child, :] = positions[..., parent, :] + vectors[..., index, :] * BONE_LENGTHS_M[index]
    return positions


def mirror_pose(vectors: Array) -> Array:
    """Reflect ... x 42 x 3 vectors in the YZ plane and swap the left and right sides."""
    return vectors[..., MIRRORED_VECTORS, :] * MIRROR_SCALE.astype(vectors.dtype)


def compute_chest_rotation_matrices(vectors: Array) -> Array:
    """Return ... x 3 x 3 rotations, the identity in `NEUTRAL_POSE`: X across the shoulders, Z closest to the spine."""
    shoulder_axis = vectors[..., VECTOR_INDEX["shoulder.L"], :] - vectors[..., VECTOR_INDEX["shoulder.R"], :]
    return build_orthonormal_frame(shoulder_axis, np.cross(vectors[..., VECTOR_INDEX["neck"], :], shoulder_axis))


def _compute_face_orientation_matrices(vectors: Array) -> Array:
    eye_r, eye_l, ear_r, ear_l = (vectors[..., index, :] for index in FACE_VECTORS)
    return build_orthonormal_frame(eye_l + ear_l - eye_r - ear_r, eye_l + ear_l + eye_r + ear_r)


def compute_head_rotation_matrices(vectors: Array) -> Array:
    """Return ... x 3 x 3 rotations, the identity in `NEUTRAL_POSE`."""
    return _compute_face_orientation_matrices(vectors) @ _compute_face_orientation_matrices(NEUTRAL_POSE).T


def compute_palm_rotation_matrices(vectors: Array) -> Array:
    """Return ... x side x 3 x 3 rotations: X towards the thumb, Y along the hand.

    Z points out of the back of the left hand and out of the palm of the right hand.
    """
    index, pinky = (vectors[..., HAND_VECTORS[:, FINGERS.index(finger), 0], :] for finger in ("index", "pinky"))
    return build_orthonormal_frame(index - pinky, index + pinky)


def compute_palm_normals(vectors: Array) -> Array:
    """Return ... x side x 3 unit vectors that point out of each palm."""
    return compute_palm_rotation_matrices(vectors)[..., 2] * np.array([[-1.0], [1.0]])
