"""Motion capture as joint rotations on any skeleton, and its conversion to the reference skeleton."""

from dataclasses import dataclass, field

import numpy as np

from ...core.skeleton import HAND_VECTORS, build_orthonormal_frame, compute_palm_rotation_matrices
from ...core.types import Array
from ...retarget.mapping.automatic import map_bones_to_humanoid_roles
from ...retarget.math.quaternions import IDENTITY, compute_rotation_angle, convert_quaternion_to_matrix
from ...retarget.rig import Rig
from ...retarget.solver.geometry import RELAXED_HANDS, RestPoseGeometry
from ...retarget.solver.inverse import convert_pose_matrices_to_directions
from ..posture.recordings import normalize_leg_scale_and_origin

_CHUNK_FRAMES = 2048
_MAX_MEAN_TRUNK_ANGLE_RAD = np.radians(50)
"""A trunk joint whose mean rotation exceeds this shows that the zero pose is not an upright pose."""


@dataclass(frozen=True, eq=False)
class MotionCapture:
    """A joint hierarchy and its animation. Parents precede their children."""

    names: tuple[str, ...]
    parents: list[int]
    offsets: Array
    """Joints x 3: each joint's position relative to its parent."""
    tips: Array
    """Joints x 3: the end of each bone relative to its joint."""
    rotations: Array
    """Frames x joints x 4: quaternions relative to the parent."""
    fps: float
    translations: dict[int, Array] = field(default_factory=dict[int, Array])
    """Frames x 3 relative to the parent, by joint index, for the joints whose position is animated."""

    def compute_world_transforms(self, rotations: Array) -> Array:
        """Run forward kinematics on ... x joints x 4. Returns ... x joints x 4 x 4, without root translation."""
        transforms = np.zeros((*rotations.shape[:-1], 4, 4))
        transforms[..., :3, :3] = convert_quaternion_to_matrix(rotations)
        transforms[..., :3, 3], transforms[..., 3, 3] = self.offsets, 1
        for joint, parent in enumerate(self.parents):
            if parent >= 0:
                transforms[..., joint, :, :] = transforms[..., parent, :, :] @ transforms[..., joint, :, :]
        return transforms

    def build_rig(self, rotations: Array) -> Rig:
        """Return a rig whose rest pose is `rotations` (joints x 4)."""
        rest_world = self.compute_world_transforms(rotations)
        tails = rest_world[:, :3, 3] + (rest_world[:, :3, :3] @ self.tips[..., None])[..., 0]
        return Rig(self.names, np.array(self.parents), rest_world, tails, np.ones(len(rest_world), bool))


def convert_mocap_to_pose_tracks(capture: MotionCapture) -> tuple[Array, Array | None]:
    """Return frames x 42 x 3 vectors and, if there are legs with feet, a `Recording.lower_body`, at `capture.fps`.

    Raises `CospeechError` if the skeleton is not a humanoid.
    """
    geometry = _estimate_mocap_rest_pose_geometry(capture)
    hips = geometry.bone_indices[geometry.bone_map.hips]
    hips_to_body = geometry.rig.rest[hips, :3, :3].T @ geometry.axes
    hips_rotations = capture.compute_world_transforms(_subsample_frames(capture.rotations))[:, hips, :3, :3]
    mean_up = (hips_rotations @ hips_to_body[:, 2]).mean(0)
    up_axis = np.sign(mean_up) * (np.abs(mean_up) == np.abs(mean_up).max())
    z_up_axes = build_orthonormal_frame(np.roll(up_axis, 1), np.cross(up_axis, np.roll(up_axis, 1)))
    has_feet = bool(geometry.bone_map.legs) and all(leg.foot for leg in geometry.bone_map.legs)
    chunks: list[Array] = []
    leg_chunks: list[Array] = []
    for start in range(0, len(capture.rotations), _CHUNK_FRAMES):
        frames = slice(start, start + _CHUNK_FRAMES)
        transforms = capture.compute_world_transforms(capture.rotations[frames])
        if has_feet:
            leg_chunks.append(_compute_leg_positions(capture, geometry, transforms, frames) @ z_up_axes)
        # Only the hips' heading is removed. A speaker can stand upright on a pelvis that tilts by 15 degrees or more,
        # and a character with level hips would otherwise lean by that angle.
        left = transforms[:, hips, :3, :3] @ hips_to_body[:, 0]
        transforms[:, hips, :3, :3] = build_orthonormal_frame(left, np.cross(up_axis, left)) @ hips_to_body.T
        chunks.append(_fill_zero_length_fingers(convert_pose_matrices_to_directions(geometry, transforms)))
    return np.concatenate(chunks), normalize_leg_scale_and_origin(np.concatenate(leg_chunks)) if has_feet else None


def _fill_zero_length_fingers(vectors: Array) -> Array:
    """Give the relaxed shape to fingers without a direction, such as CMU's thumb, whose only joint is at the wrist."""
    hands = vectors[:, HAND_VECTORS]
    relaxed = np.einsum("fsxy,sgby->fsgbx", compute_palm_rotation_matrices(vectors), RELAXED_HANDS)
    vectors[:, HAND_VECTORS] = np.where(hands.any(-1, keepdims=True), hands, relaxed)
    return vectors


def _compute_leg_positions(
    capture: MotionCapture, geometry: RestPoseGeometry, transforms: Array, frames: slice
) -> Array:
    """Return frames x `LOWER_BODY_JOINTS` x 3 in the file's space. A foot without a toe joint ends at its tip."""
    joints: list[Array] = []
    for leg in geometry.bone_map.legs:
        bones = [geometry.bone_indices[bone] for bone in leg.chain]
        joints += [transforms[:, bone, :3, 3] for bone in bones]
        if not leg.toe:
            joints.append(joints[-1] + transforms[:, bones[-1], :3, :3] @ capture.tips[bones[-1]])
    positions = np.stack([(joints[0] + joints[4]) / 2, *joints], 1)
    # The root motion can be on any ancestor of the legs, such as the hips below a static reference joint.
    joint = capture.parents[geometry.bone_indices[geometry.bone_map.legs[0].thigh]]
    while joint >= 0:
        parent = capture.parents[joint]
        if joint in capture.translations:
            shifts = capture.translations[joint][frames] - capture.offsets[joint]
            positions += shifts[:, None] @ (transforms[:, parent, :3, :3].swapaxes(1, 2) if parent >= 0 else np.eye(3))
        joint = parent
    return positions


def _estimate_mocap_rest_pose_geometry(capture: MotionCapture) -> RestPoseGeometry:
    """Use the zero pose as the rest pose or, if it only aligns the bones with an axis, the mean pose."""
    rotations = _subsample_frames(capture.rotations)
    mean_rotations = np.linalg.eigh(np.einsum("fji,fjk->jik", rotations, rotations))[1][..., -1]
    mean_rig = capture.build_rig(mean_rotations)
    bone_map = map_bones_to_humanoid_roles(mean_rig)
    trunk_bones = (*bone_map.spine, *bone_map.neck, bone_map.head, bone_map.left.shoulder, bone_map.right.shoulder)
    trunk_angles = compute_rotation_angle(mean_rotations[[mean_rig.names.index(bone) for bone in trunk_bones if bone]])
    if (trunk_angles < _MAX_MEAN_TRUNK_ANGLE_RAD).all():
        zero_rig = capture.build_rig(np.broadcast_to(IDENTITY, mean_rotations.shape))
        left, right = (zero_rig.heads[mean_rig.names.index(arm.upper_arm)] for arm in (bone_map.left, bone_map.right))
        if not np.allclose(left, right):
            return RestPoseGeometry(zero_rig, map_bones_to_humanoid_roles(zero_rig))
    return RestPoseGeometry(mean_rig, bone_map)


def _subsample_frames(rotations: Array) -> Array:
    return rotations[:: max(len(rotations) // 500, 1)]
