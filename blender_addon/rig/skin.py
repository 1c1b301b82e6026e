"""Samples the mesh surface that an armature deforms."""

from __future__ import annotations

from typing import Any, cast

import bpy
import numpy as np
from bpy.types import MaskModifier, Mesh, Object, bpy_prop_collection

from ...core.types import Array
from .. import compat

_SAMPLE_COUNT = 5000


def sample_skinned_mesh_vertices(armature: Object, bone_names: tuple[str, ...]) -> tuple[Array, Array]:
    """Return points at rest in armature space and, for each, the index in `bone_names` of its highest-weighted bone.

    The points are evenly spaced along the edges, since most of a low-poly surface is far from any vertex.
    """
    bone_indices = {name: index for index, name in enumerate(bone_names)}
    meshes = [
        (
            obj,
            _read_rest_vertices(obj, armature),
            read_collection_attribute_array(_get_mesh(obj).edges, "vertices", 2, np.int32),
        )
        for obj in _find_body_meshes(armature, bone_indices)
    ]
    cumulative_lengths = [
        np.linalg.norm(vertices[edges[:, 0]] - vertices[edges[:, 1]], axis=1).cumsum() for _, vertices, edges in meshes
    ]
    spacing = sum(lengths[-1] for lengths in cumulative_lengths if len(lengths)) / _SAMPLE_COUNT
    all_points: list[Array] = [np.zeros((0, 3))]
    all_bones: list[Array] = [np.zeros(0, int)]
    for (obj, vertices, edges), lengths in zip(meshes, cumulative_lengths, strict=True):
        if not lengths.any():
            continue
        distances = np.arange(spacing / 2, lengths[-1], spacing)
        edge_indices = np.searchsorted(lengths, distances)
        start_weights = (lengths[edge_indices] - distances) / np.diff(lengths, prepend=0)[edge_indices]
        starts, ends = edges[edge_indices].T
        bones = _find_highest_weight_bone_per_vertex(
            obj, armature, np.where(start_weights > 0.5, starts, ends), bone_indices
        )
        points = vertices[ends] + start_weights[:, None] * (vertices[starts] - vertices[ends])
        all_points.append(points[bones >= 0])
        all_bones.append(bones[bones >= 0])
    return np.concatenate(all_points), np.concatenate(all_bones)


def read_collection_attribute_array(
    collection: bpy_prop_collection[Any], attribute: str, width: int, dtype: type = np.float32
) -> Array:
    """Return `attribute`, which has `width` components, of every item as an items x `width` array."""
    values = np.empty(len(collection) * width, dtype)
    collection.foreach_get(attribute, values)
    return values.reshape(-1, width)


def _get_mesh(obj: Object) -> Mesh:
    return cast("Mesh", obj.data)


def _find_body_meshes(armature: Object, bone_indices: dict[str, int]) -> list[Object]:
    """Return the skinned meshes. Meshes parented to bones are props, unless no mesh is skinned."""
    meshes = [obj for obj in bpy.data.objects if obj.type == "MESH" and not obj.hide_render]
    return [obj for obj in meshes if obj.find_armature() == armature and obj.users_collection] or [
        obj
        for obj in meshes
        if obj.parent == armature and obj.parent_type == "BONE" and obj.parent_bone in bone_indices
    ]


def _read_rest_vertices(obj: Object, armature: Object) -> Array:
    """Return vertices in armature space with shape keys applied, since character generators shape bodies with them."""
    mesh = _get_mesh(obj)
    vertices = read_collection_attribute_array(mesh.vertices, "co", 3)
    shape_keys = mesh.shape_keys
    for key in shape_keys.key_blocks[1:] if shape_keys and shape_keys.use_relative else ():
        if key.value and not key.mute:
            assert key.relative_key
            offsets = read_collection_attribute_array(key.data, "co", 3) - read_collection_attribute_array(
                key.relative_key.data, "co", 3
            )
            vertices += key.value * offsets
    matrix = armature.matrix_world.inverted_safe() @ obj.matrix_world
    if obj.find_armature() != armature:
        parent_bone = compat.get_pose_bones(armature)[obj.parent_bone]
        matrix = parent_bone.bone.matrix_local @ parent_bone.matrix.inverted_safe() @ matrix
    return vertices @ np.array(matrix.to_3x3(), float).T + np.array(matrix.translation, float)


def _find_highest_weight_bone_per_vertex(
    obj: Object, armature: Object, vertex_indices: Array, bone_indices: dict[str, int]
) -> Array:
    """Return each vertex's highest-weighted bone, or -1 if it has none or a Mask modifier hides it."""
    if obj.find_armature() != armature:
        return np.full(len(vertex_indices), bone_indices[obj.parent_bone])
    bone_by_group = {group.index: bone_indices[group.name] for group in obj.vertex_groups if group.name in bone_indices}
    masks = [
        (obj.vertex_groups[modifier.vertex_group].index, modifier.invert_vertex_group)
        for modifier in obj.modifiers
        if isinstance(modifier, MaskModifier) and modifier.show_render and modifier.vertex_group in obj.vertex_groups
    ]
    unique_indices, inverse = np.unique(vertex_indices, return_inverse=True)
    dominant_bones = np.full(len(unique_indices), -1)
    vertices = _get_mesh(obj).vertices
    for row, vertex_index in enumerate(unique_indices.tolist()):
        weights = {element.group: element.weight for element in vertices[vertex_index].groups}
        if all((weights.get(group, 0) > 0) != is_inverted for group, is_inverted in masks):
            candidates = [
                (weight, bone_by_group[group]) for group, weight in weights.items() if weight and group in bone_by_group
            ]
            dominant_bones[row] = max(candidates, default=(0, -1))[1]
    return dominant_bones[inverse]
