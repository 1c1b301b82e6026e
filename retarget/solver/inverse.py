"""Converts a rig's poses to motion vectors: the inverse of `pose_solver`."""

import numpy as np

from ...core.skeleton import (
    ARM_VECTORS,
    FACE_VECTORS,
    FINGERS,
    HAND_VECTORS,
    MIRROR_SCALE,
    NEUTRAL_POSE,
    VECTOR_INDEX,
    normalize_vectors,
)
from ...core.types import Array
from ..math.quaternions import (
    compute_delta_rotation,
    compute_shortest_arc_quaternion,
    convert_axes_to_quaternion,
    invert_quaternion,
    multiply_quaternions,
    rotate_vectors,
)
from ..math.vectors import X, compute_norms
from .geometry import RELAXED_HANDS, ArmGeometry, RestPoseGeometry
from .pose_solver import SHOULDER_VECTOR_INDICES

_FALLBACK_FINGERS = {
    "index": ("middle", "ring"),
    "middle": ("index", "ring"),
    "ring": ("middle", "pinky", "index"),
    "pinky": ("ring", "middle", "index"),
}
"""For a finger that the rig lacks, the fingers whose curl it copies, in order of preference."""


class _HipsSpacePoses:
    """Reads rotations and positions relative to the hips from armature-space matrices."""

    def __init__(self, geometry: RestPoseGeometry, matrices: Array) -> None:
        self.geometry, self._matrices = geometry, matrices
        self._to_hips = invert_quaternion(geometry.compute_rotation_from_rest(geometry.bone_map.hips, matrices))

    def compute_bone_rotation(self, bone: str) -> Array:
        return multiply_quaternions(self._to_hips, self.geometry.compute_rotation_from_rest(bone, self._matrices))

    def compute_deform_bone_rotation(self, bone: str) -> Array:
        return self.compute_bone_rotation(self.geometry.find_deform_bone_for_control(bone))

    def compute_joint_position(self, bone: str) -> Array:
        index = self.geometry.bone_indices[self.geometry.find_deform_bone_for_control(bone)]
        return rotate_vectors(self._to_hips, self.geometry.transform_to_body_space(self._matrices[:, index, :3, 3]))


def convert_pose_matrices_to_directions(geometry: RestPoseGeometry, poses: Array) -> Array:
    """Convert (frames, bones, 4, 4) armature-space matrices to (frames, 42, 3) unit vectors in the hips' frame."""
    posed = _HipsSpacePoses(geometry, poses)
    vectors = np.tile(NEUTRAL_POSE, (len(poses), 1, 1))
    for arm in geometry.arms:
        vectors[:, ARM_VECTORS[arm.side]] = _compute_arm_bone_directions(posed, arm)
        vectors[:, HAND_VECTORS[arm.side]] = _compute_finger_bone_directions(posed, arm)
    vectors = normalize_vectors(vectors @ geometry.scale_distortion)

    chest = posed.compute_bone_rotation(geometry.chest)
    vectors[:, VECTOR_INDEX["neck"]] = rotate_vectors(chest, NEUTRAL_POSE[VECTOR_INDEX["neck"]])
    for arm, index in zip(geometry.arms, SHOULDER_VECTOR_INDICES, strict=True):
        vectors[:, index] = rotate_vectors(_compute_clavicle_rotation(posed, arm, chest), NEUTRAL_POSE[index])
    head = posed.compute_bone_rotation(geometry.bone_map.head or (geometry.chest, *geometry.neck)[-1])
    face_indices = [VECTOR_INDEX["nose"], *FACE_VECTORS]
    vectors[:, face_indices] = rotate_vectors(head[:, None], NEUTRAL_POSE[face_indices])
    return vectors.astype(np.float32)


def _compute_arm_bone_directions(posed: _HipsSpacePoses, arm: ArmGeometry) -> Array:
    """Return the upper arm and forearm vectors, not normalized. Shape (frames, 2, 3)."""
    bones = arm.bones
    elbow = posed.compute_joint_position(bones.forearm)
    if bones.hand:
        forearm = posed.compute_joint_position(bones.hand) - elbow
    else:
        forearm = rotate_vectors(posed.compute_deform_bone_rotation(bones.forearm), arm.joints[2] - arm.joints[1])
    return np.stack([elbow - posed.compute_joint_position(bones.upper_arm), forearm], 1)


def _compute_finger_bone_directions(posed: _HipsSpacePoses, arm: ArmGeometry) -> Array:
    """Return shape (frames, finger, 3 vectors, 3). Fingers that are not mapped copy a neighbour or stay relaxed."""
    palm_frame = multiply_quaternions(_compute_hand_rotation(posed, arm), arm.palm_frame)
    hand = rotate_vectors(palm_frame[:, None, None], RELAXED_HANDS[arm.side])
    for finger in arm.fingers:
        for index, (bone, rest_direction) in enumerate(zip(finger.bones[:2], finger.directions, strict=False), 1):
            hand[:, finger.index, index:] = rotate_vectors(posed.compute_deform_bone_rotation(bone), rest_direction)[
                :, None
            ]
    mapped_fingers = arm.bones.fingers
    for name, fallbacks in _FALLBACK_FINGERS.items():
        if not mapped_fingers.get(name) and (fallback := next(filter(mapped_fingers.get, fallbacks), None)):
            hand[:, FINGERS.index(name), 1:] = hand[:, FINGERS.index(fallback), 1:]
    return hand


def _compute_hand_rotation(posed: _HipsSpacePoses, arm: ArmGeometry) -> Array:
    """Prefer the outermost knuckles, because in some rigs the hand's deform bone gets only part of the twist."""
    hand = arm.bones.hand
    knuckles = [finger.bones[0] for finger in arm.fingers if FINGERS[finger.index] != "thumb"]
    if hand and len(knuckles) > 1:
        directions, rest_directions = (
            [normalize_vectors(get_position(bone) - get_position(hand)) for bone in (knuckles[0], knuckles[-1])]
            for get_position in (posed.compute_joint_position, posed.geometry.get_bone_head)
        )
        if compute_norms(rest_directions[0] - rest_directions[1]) > 0.05:
            rest_frame, frame = (convert_axes_to_quaternion(a - b, a + b) for a, b in (rest_directions, directions))
            return compute_delta_rotation(rest_frame, frame)
    return posed.compute_deform_bone_rotation(hand or arm.bones.forearm)


def _compute_clavicle_rotation(posed: _HipsSpacePoses, arm: ArmGeometry, chest: Array) -> Array:
    rotation = posed.compute_bone_rotation(arm.bones.shoulder) if arm.bones.shoulder else chest
    if arm.clavicle_rotation[0] < 1:  # The rest pose is degenerate, so the clavicle's roll is meaningless.
        outward = X * MIRROR_SCALE**arm.side
        direction = rotate_vectors(compute_delta_rotation(arm.clavicle_rotation, rotation), outward)
        return multiply_quaternions(compute_shortest_arc_quaternion(rotate_vectors(chest, outward), direction), chest)
    return rotation
