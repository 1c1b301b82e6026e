"""Lists the shape keys and custom properties that can move a character's face."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import bpy
import numpy as np
from bpy.types import Key, Mesh, Object, ShapeKey
from bpy.utils import escape_identifier

from ...core.errors import CospeechError
from ...core.types import Array
from ...retarget.face.face_rig import PropertyTarget
from .. import compat
from .skin import read_collection_attribute_array

_UNNAMED_KEY = re.compile(r"target_(\d+)")
"""Blender's glTF importer names a morph target so if only the mesh's primitives have its name, as in VRM 0."""
_GLB_HEADER = struct.Struct("<4s8xI4x")
_MAX_PROPERTY_RANGE = 100
"""A custom property with a larger soft maximum has no limit set, and reaches its full effect at 1."""


def get_shape_keys(obj: Object) -> Key | None:
    """Return the relative shape keys of a mesh object, if it has any."""
    keys = cast("Mesh", obj.data).shape_keys if obj.type == "MESH" else None
    return keys if keys and keys.use_relative else None


def list_meshes_with_shape_keys(armature: Object) -> list[Object]:
    """Return the meshes with shape keys that `armature` deforms or carries: one object for each mesh."""
    objects: dict[Key, Object] = {}
    for obj in bpy.data.objects:
        if (keys := get_shape_keys(obj)) and obj.users_collection and _find_owning_armature(obj) == armature:
            objects.setdefault(keys, obj)
    return list(objects.values())


def list_shape_keys_and_driver_props(armature: Object) -> list[PropertyTarget]:
    """Return the shape keys of all meshes, then the armature's custom properties that a driver reads."""
    targets: list[PropertyTarget] = []
    for obj in list_meshes_with_shape_keys(armature):
        keys = get_shape_keys(obj)
        assert keys
        drivers = keys.animation_data.drivers if keys.animation_data else ()
        driven_paths = {fcurve.data_path for fcurve in drivers if not fcurve.mute}
        for key in keys.key_blocks[1:]:
            path = f'key_blocks["{escape_identifier(key.name)}"].value'
            if not key.mute and (keys.is_editable or path in driven_paths):
                targets.append(PropertyTarget(obj.name, path, key.name, is_driven=path in driven_paths))
    key_names = {target.name for target in targets}
    return targets + [target for target in _list_custom_props_read_by_drivers(armature) if target.name not in key_names]


def measure_shape_key_skin_displacement(
    armature: Object, shapes: Sequence[PropertyTarget], bones: Sequence[str]
) -> float:
    """Return the largest median distance, in armature space, by which a shape moves the skin of `bones`."""
    travels = [0.0]
    for shape in (shape for shape in shapes if shape.data_path.startswith("key_blocks")):
        obj = bpy.data.objects[shape.object_name]
        mesh, groups = cast("Mesh", obj.data), {group.index for group in obj.vertex_groups if group.name in bones}
        indices = [
            vertex.index
            for vertex in mesh.vertices
            if any(item.group in groups and item.weight > 0.5 for item in vertex.groups)
        ]
        if indices and mesh.shape_keys:
            matrix = np.array(armature.matrix_world.inverted_safe() @ obj.matrix_world)[:3, :3]
            offsets = _read_shape_key_vertex_offsets(mesh.shape_keys.key_blocks[shape.name])[indices] @ matrix.T
            travels.append(float(np.median(np.linalg.norm(offsets, axis=1))))
    return max(travels)


def list_meshes_with_unnamed_shape_keys(armature: Object) -> list[Object]:
    """Return the meshes whose shape keys lost their names on import."""
    return [
        obj
        for obj in list_meshes_with_shape_keys(armature)
        if (keys := get_shape_keys(obj)) and any(map(_UNNAMED_KEY.fullmatch, keys.key_blocks.keys()))
    ]


def restore_shape_key_names(armature: Object, path: Path) -> int:
    """Name the unnamed shape keys after the morph targets of the .vrm or .glb at `path`, and return their count.

    Raises CospeechError if the file is unreadable or has no names for any mesh.
    """
    file_meshes, renamed_count = _read_morph_target_names(path), 0
    for obj in list_meshes_with_unnamed_shape_keys(armature):
        keys = get_shape_keys(obj)
        assert keys and obj.data
        unnamed = [(key, int(match[1])) for key in keys.key_blocks if (match := _UNNAMED_KEY.fullmatch(key.name))]
        target_count = max(index for _, index in unnamed) + 1
        candidates = [(name, names) for name, names in file_meshes if len(names) == target_count]
        if len(candidates) > 1:
            candidates = [(name, names) for name, names in candidates if name == re.sub(r"\.\d+$", "", obj.data.name)]
        if candidates and keys.is_editable:
            for key, index in unnamed:
                key.name = candidates[0][1][index]
            renamed_count += len(unnamed)
    if not renamed_count:
        raise CospeechError(f"{path.name} has no morph target names that fit the meshes of '{armature.name}'.")
    return renamed_count


def _read_morph_target_names(path: Path) -> list[tuple[str, list[str]]]:
    """Return each mesh's name and the names of its morph targets."""
    try:
        with path.open("rb") as file:
            magic, json_size = _GLB_HEADER.unpack(file.read(_GLB_HEADER.size))
            if magic != b"glTF":
                raise ValueError("it lacks the glTF header")
            meshes = json.loads(file.read(json_size)).get("meshes", [])
        return [
            (mesh.get("name", ""), list(map(str, mesh["primitives"][0].get("extras", {}).get("targetNames", []))))
            for mesh in meshes
        ]
    except OSError as error:
        raise CospeechError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, AttributeError, TypeError, struct.error) as error:
        raise CospeechError(f"{path} is not a binary .vrm or .glb file: {error}.") from error


def _find_owning_armature(obj: Object) -> Object | None:
    """Return the armature that deforms or carries `obj`, or else that of its nearest ancestor."""
    if obj.type == "ARMATURE":
        return obj
    return obj.find_armature() or (obj.parent and _find_owning_armature(obj.parent))


def _read_shape_key_vertex_offsets(key: ShapeKey) -> Array:
    assert key.relative_key
    return read_collection_attribute_array(key.data, "co", 3) - read_collection_attribute_array(
        key.relative_key.data, "co", 3
    )


def _list_custom_props_read_by_drivers(armature: Object) -> list[PropertyTarget]:
    owners: list[Any] = [armature, armature.data, *map(get_shape_keys, list_meshes_with_shape_keys(armature))]
    read_paths = {
        target.data_path
        for owner in owners
        for fcurve in (owner.animation_data.drivers if owner.animation_data else ())
        for variable in fcurve.driver.variables
        for target in variable.targets
        if target.id == armature
    }
    driven_paths = {fcurve.data_path for fcurve in armature.animation_data.drivers} if armature.animation_data else ()
    targets: list[PropertyTarget] = []
    for owner in cast("list[Any]", [armature, *compat.get_pose_bones(armature)]) if read_paths else ():
        for name, value in owner.items():
            path = f'{"" if owner == armature else owner.path_from_id()}["{escape_identifier(name)}"]'
            if isinstance(value, float) and path in read_paths and path not in driven_paths:
                maximum = owner.id_properties_ui(name).as_dict()["soft_max"]
                targets.append(
                    PropertyTarget("", path, name, 0.0, maximum if 0 < maximum <= _MAX_PROPERTY_RANGE else 1)
                )
    return targets
