"""Reads an armature object's rest pose and evaluated poses as arrays."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, cast

import bpy
import numpy as np
from bpy.types import Object, bpy_prop_collection
from bpy.utils import unescape_identifier

from ...core.motion import Motion
from ...core.skeleton import FPS, NEUTRAL_POSE
from ...core.types import Array
from ...retarget.rig import BoneMap, Rig
from ...retarget.solver.geometry import RestPoseGeometry
from ...retarget.solver.inverse import convert_pose_matrices_to_directions
from ...retarget.solver.inverse_lower_body import build_lower_body_motion, extract_lower_body_from_rig_poses
from .. import compat
from .constraints import read_copy_rotation_source_bones, read_rotation_limits
from .skin import read_collection_attribute_array, sample_skinned_mesh_vertices

_BONE_PATH = re.compile(r'pose\.bones\["((?:[^"\\]|\\.)*)"\](.*)')
_POSE_BATCH_SIZE = 256


def read_rest_rig_from_armature(armature: Object, include_skin: bool = True) -> Rig:
    """Return the bones at rest and, with `include_skin`, a sample of the mesh that they deform. Changes nothing."""
    bones = compat.get_rest_bones(armature)
    names = tuple(bones.keys())
    bone_indices = {name: index for index, name in enumerate(names)}
    pose_bones_by_name = dict(compat.get_pose_bones(armature).items())
    pose_bones = [pose_bones_by_name[name] for name in names]
    drivers = armature.animation_data.drivers if armature.animation_data else ()
    driver_paths = [split_pose_bone_data_path(driver.data_path) for driver in drivers]
    driven_bones = {bone for bone, suffix in driver_paths if suffix.startswith(".rotation")}
    skin_points, skin_bones = (
        sample_skinned_mesh_vertices(armature, names) if include_skin else (np.zeros((0, 3)), np.zeros(0, int))
    )
    return Rig(
        names=names,
        parents=np.array([bone_indices[bone.parent.name] if bone.parent else -1 for bone in bones], int),
        rest=_read_row_major_matrices(bones, "matrix_local"),
        tails=read_collection_attribute_array(bones, "tail_local", 3).astype(float),
        deforms=read_collection_attribute_array(bones, "use_deform", 1, bool)[:, 0],
        world=np.array(armature.matrix_world, float),
        skin_points=skin_points,
        skin_bones=skin_bones,
        rotation_modes=tuple(bone.rotation_mode for bone in pose_bones),
        rotation_locks=tuple(
            (bone.name, axis)
            for bone in pose_bones
            for axis, is_locked in enumerate(cast("Sequence[bool]", bone.lock_rotation)[:])
            if is_locked
        ),
        hinged_bones=tuple(bone.name for bone in bones if not bone.use_inherit_rotation),
        parent_space_bones=tuple(bone.name for bone in bones if not bone.use_local_location),
        constrained_bones=tuple(
            bone.name
            for bone in pose_bones
            if bone.name in driven_bones or any(constraint.type != "LIMIT_ROTATION" for constraint in bone.constraints)
        ),
        displaced_bones=tuple(bone.name for bone in pose_bones if bone.location.length > 1e-3 * bone.length),
        fixed_location_bones=tuple(
            bone.name for bone in pose_bones if bone.bone.use_connect or any(cast("Sequence[bool]", bone.lock_location))
        ),
        rotation_limits=tuple(read_rotation_limits(armature)),
        rotation_sources=read_copy_rotation_source_bones(armature),
    )


def read_posed_bone_direction_vectors(
    armature: Object, bone_map: BoneMap, frames: Iterable[float] | None = None
) -> Array:
    """Return the evaluated pose on each scene frame as frames x 42 x 3 vectors in the hips' coordinate frame.

    Without `frames`, return the current pose as one frame. The scene's current frame is restored.
    """
    return read_armature_poses_as_motion(armature, bone_map, frames).vectors


def read_armature_poses_as_motion(armature: Object, bone_map: BoneMap, frames: Iterable[float] | None = None) -> Motion:
    """As `read_posed_bone_direction_vectors`, with the lower body if the rig has legs.

    Foot contacts assume `frames` at `FPS`.
    """
    scene, rig = compat.get_context_scene(), read_rest_rig_from_armature(armature, include_skin=False)
    pose_bone_indices, geometry = get_pose_bone_indices(armature, rig), RestPoseGeometry(rig, bone_map)

    def evaluate_pose(frame: float | None) -> Array:
        if frame is not None:
            scene.frame_set(int(frame // 1), subframe=frame % 1)
        return read_pose_matrices(armature.evaluated_get(bpy.context.evaluated_depsgraph_get()), pose_bone_indices)

    original_frame = scene.frame_current + scene.frame_subframe
    remaining_frames: Iterator[float | None] = iter([None] if frames is None else frames)
    vectors: list[Array] = [np.zeros((0, *NEUTRAL_POSE.shape), np.float32)]
    lower_bodies: list[tuple[Array, Array]] = []
    try:
        while len(poses := np.array([evaluate_pose(frame) for frame in islice(remaining_frames, _POSE_BATCH_SIZE)])):
            vectors.append(convert_pose_matrices_to_directions(geometry, poses))
            lower_bodies += filter(None, [extract_lower_body_from_rig_poses(geometry, poses)])
    finally:
        if frames is not None:
            evaluate_pose(original_frame)
    if not lower_bodies:
        return Motion(np.concatenate(vectors))
    root_transforms, positions = (np.concatenate(arrays) for arrays in zip(*lower_bodies, strict=True))
    return Motion(np.concatenate(vectors), lower_body=build_lower_body_motion(root_transforms, positions, FPS))


def split_pose_bone_data_path(data_path: str) -> tuple[str, str]:
    """Return the name of the pose bone in `data_path` and the suffix after it. Both are empty for other paths."""
    match = _BONE_PATH.fullmatch(data_path)
    return (unescape_identifier(match[1]), match[2]) if match else ("", "")


def get_pose_bone_indices(armature: Object, rig: Rig) -> Array:
    """Return the index of each of `rig.names` among the pose bones, which Blender may list in another order."""
    indices = {name: index for index, name in enumerate(compat.get_pose_bones(armature).keys())}
    return np.array([indices[name] for name in rig.names])


def read_pose_matrices(armature: Object, pose_bone_indices: Array) -> Array:
    """Return bones x 4 x 4 matrices in armature space, in the order of `pose_bone_indices`."""
    return _read_row_major_matrices(compat.get_pose_bones(armature), "matrix")[pose_bone_indices]


def _read_row_major_matrices(bones: bpy_prop_collection[Any], attribute: str) -> Array:
    """Transpose from Blender's column-major storage."""
    return read_collection_attribute_array(bones, attribute, 16).reshape(-1, 4, 4).transpose(0, 2, 1).astype(float)
