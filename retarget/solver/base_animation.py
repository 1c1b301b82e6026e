"""The user's own animation of a rig's trunk. A take's torso and head are added to it bone by bone, as in the NLA."""

import numpy as np

from ...core.direction import Staging
from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..math.euler import convert_quaternions_to_euler
from ..math.quaternions import (
    change_rotation_basis,
    convert_euler_to_quaternion,
    convert_matrix_to_quaternion,
    multiply_quaternions,
    remove_quaternion_sign_flips,
)
from .geometry import RestPoseGeometry
from .pose_sequence import PoseSequence


class BaseAnimation:
    """The `base_pose` of `staging` on one block, whose rows are the consecutive `motion_frames`."""

    def __init__(self, geometry: RestPoseGeometry, staging: Staging, motion_frames: Array) -> None:
        base_pose, rows = staging.base_pose, staging.select_sample_rows_around_frames(motion_frames)
        assert base_pose

        def interpolate_base_pose_track(samples: Array) -> Array:
            return np.stack([np.interp(motion_frames, staging.frames[rows], column) for column in samples.T], 1)

        matrices = dict(zip(base_pose.bones, base_pose.basis_matrices[rows].swapaxes(0, 1), strict=True))
        self._rotations = {
            bone: normalize_vectors(
                interpolate_base_pose_track(remove_quaternion_sign_flips(convert_matrix_to_quaternion(track)))
            )
            for bone, track in matrices.items()
        }
        """Local rotations, each in its own bone's axes."""
        carrier = geometry.hips_carrier
        locations = interpolate_base_pose_track(matrices[carrier][:, :3, 3])
        self._translation = locations @ geometry.get_bone_location_channel_axes(carrier).T / geometry.arm_length

    def build_poses_without_take(self, poses: PoseSequence) -> PoseSequence:
        """Return a copy of the take's `poses` in which the trunk has only the user's animation."""
        geometry, base = poses.geometry, poses.copy_pose_sequence()
        base.translations = {name: self._translation for name in poses.translations if name == geometry.hips_carrier}
        for name in poses.rotations.keys() & self._rotations.keys():
            if name != geometry.hips_carrier or name == geometry.bone_map.hips:  # A carrier keeps its rotation.
                base.rotations[name] = change_rotation_basis(self._rotations[name], geometry.get_bone_axes(name).T)
        return base

    def build_played_poses(self, poses: PoseSequence) -> PoseSequence:
        """Return a copy of the take's `poses` in which the torso and the head are added to the user's animation."""
        geometry, played = poses.geometry, poses.copy_pose_sequence()
        for name in poses.rotations.keys() & self._rotations.keys():
            if poses.parts[name] in ("torso", "head"):
                axes = geometry.get_bone_axes(name)
                take_rotation = change_rotation_basis(poses.rotations[name], axes)
                combined = _combine_nla_rotations(
                    self._rotations[name], take_rotation, geometry.get_rotation_mode(name)
                )
                played.rotations[name] = change_rotation_basis(combined, axes.T)
        return played


def _combine_nla_rotations(lower: Array, upper: Array, mode: str) -> Array:
    """The NLA's Combine mode multiplies quaternions and adds Euler angles. Both rotations are in the bone's axes."""
    if len(mode) != 3:
        return multiply_quaternions(lower, upper)
    angles = convert_quaternions_to_euler(lower, mode) + convert_quaternions_to_euler(upper, mode)
    return convert_euler_to_quaternion(angles, mode)
