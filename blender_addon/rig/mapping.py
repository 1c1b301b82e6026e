"""An armature's bone mapping: the automatic mapping with the user's corrections applied.

Only the corrections are stored, as JSON in `Object.cospeech_bones`, so the other roles follow when bones are renamed,
added or deleted.
"""

import json
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

import bpy
import numpy as np
from bpy.types import Object

from ...core.errors import CospeechError
from ...core.formats import reject_newer_format_version
from ...core.types import Array
from ...retarget.mapping import presets
from ...retarget.mapping.automatic import map_bones_to_humanoid_roles
from ...retarget.mapping.roles import (
    REQUIRED_ROLES,
    ROLES,
    RoleTable,
    convert_bone_map_to_roles,
    convert_roles_to_bone_map,
    format_bone_role_for_display,
    get_max_bone_count_for_role,
)
from ...retarget.rig import BoneMap
from .. import compat
from ..properties import require_editable_armature
from .armature import read_rest_rig_from_armature
from .constraints import read_copy_rotation_source_bones
from .skin import read_collection_attribute_array

FORMAT_VERSION = 2
"""Format 2 adds the roles of the legs."""


class ArmatureMapping(NamedTuple):
    """The bones of each role, with the status that the mapping panel shows."""

    roles: RoleTable
    uncertain_roles: frozenset[str] = frozenset()
    corrected_roles: frozenset[str] = frozenset()
    error_message: str = ""
    """Why the automatic mapping failed. Empty if it succeeded."""


class _StoredBone(TypedDict):
    """A bone in the stored JSON. Blender does not notify add-ons of a rename, so its position identifies it too."""

    name: str
    place: list[float]
    """The head and the tail in armature space."""
    rank: int
    """The index among the bones that have this position."""
    of: int
    """The number of bones that have this position."""


_automatic_mapping_cache: dict[int, tuple[Hashable, ArmatureMapping]] = {}
"""By `session_uid`: the armature's signature and the mapping that was computed for it."""


def get_bone_map(armature: Object) -> BoneMap:
    """Return the mapping for the solver. Raises CospeechError if it is incomplete."""
    mapping = get_armature_bone_role_mapping(armature)
    if mapping.error_message and not mapping.corrected_roles:
        raise CospeechError(mapping.error_message)
    return convert_roles_to_bone_map(mapping.roles, mapping.uncertain_roles)


def get_armature_bone_role_mapping(armature: Object) -> ArmatureMapping:
    """Return the mapping, even if incomplete. It is cached and writes no data, so `draw` may call it."""
    automatic = _get_automatic_bone_mapping(armature)
    corrections, stale_roles = _read_bone_mapping_corrections(armature)
    roles = _exclude_bones_from_roles(automatic.roles, corrections)
    emptied_roles = {role for role in roles if automatic.roles[role] and not roles[role]}
    uncertain_roles = (automatic.uncertain_roles | stale_roles | emptied_roles) - corrections.keys()
    roles |= corrections
    uncertain_roles |= {role for role in REQUIRED_ROLES if not roles[role]}
    return ArmatureMapping(roles, frozenset(uncertain_roles), frozenset(corrections), automatic.error_message)


def assign_bones_to_roles(armature: Object, changes: RoleTable) -> None:
    """Store `changes` as corrections, and remove their bones from any other role.

    Raises CospeechError for an unknown role, an unknown bone or too many bones.
    """
    for role, names in changes.items():
        if role not in ROLES:
            raise CospeechError(f"There is no role '{role}'. The roles are: {', '.join(ROLES)}.")
        if len(names) > (max_count := get_max_bone_count_for_role(role)):
            raise CospeechError(
                f"The {format_bone_role_for_display(role)} takes at most {max_count} bones, not {len(names)}."
            )
        if missing_names := [name for name in names if name not in compat.get_rest_bones(armature)]:
            raise CospeechError(f"'{armature.name}' has no bone '{missing_names[0]}'.")
    corrections, _ = _read_bone_mapping_corrections(armature)
    _store_bone_mapping_corrections(armature, _exclude_bones_from_roles(corrections, changes) | changes)


def swap_left_right_bone_mapping(armature: Object) -> None:
    """Exchange the bones of every left and right role, as corrections."""
    roles = get_armature_bone_role_mapping(armature).roles
    parts = [role.removeprefix("left.") for role in ROLES if role.startswith("left.")]
    side_pairs = (("left", "right"), ("right", "left"))
    changes = {f"{side}.{part}": roles[f"{opposite}.{part}"] for part in parts for side, opposite in side_pairs}
    assign_bones_to_roles(armature, changes)


def reset_mapping(armature: Object) -> None:
    """Discard all corrections and the cached automatic mapping."""
    _automatic_mapping_cache.pop(armature.session_uid, None)
    _store_bone_mapping_corrections(armature, {})


def save_armature_bone_mapping_preset(armature: Object, path: Path) -> None:
    """Write the whole mapping, including its automatic roles, to the preset file `path`."""
    presets.save_bone_mapping_preset(convert_bone_map_to_roles(get_bone_map(armature)), path)


def load_armature_bone_mapping_preset(armature: Object, path: Path) -> list[str]:
    """Replace the corrections with the preset `path`. Return the roles that stay automatic for lack of their bones.

    Raises CospeechError if the armature lacks the bones of a required role.
    """
    roles = presets.load_bone_mapping_preset(path)
    matched_roles = presets.match_preset_bones_to_armature(roles, compat.get_rest_bones(armature).keys())
    if unmatched_roles := [role for role in REQUIRED_ROLES if role in roles and role not in matched_roles]:
        bone = roles[unmatched_roles[0]][0]
        raise CospeechError(f"{path.name} is for another rig: '{armature.name}' has no bone '{bone}'.")
    _store_bone_mapping_corrections(armature, matched_roles)
    return [role for role in roles if role not in matched_roles]


def _exclude_bones_from_roles(roles: RoleTable, reassigned: RoleTable) -> RoleTable:
    excluded_names = {name for names in reassigned.values() for name in names}
    return {role: tuple(name for name in names if name not in excluded_names) for role, names in roles.items()}


def _get_automatic_bone_mapping(armature: Object) -> ArmatureMapping:
    bones = compat.get_rest_bones(armature)
    meshes = (obj for obj in bpy.data.objects if obj.type == "MESH" and obj.find_armature() == armature)
    signature = (
        tuple((bone.name, bone.parent and bone.parent.name, bone.use_deform) for bone in bones),
        tuple(len(bone.constraints) for bone in compat.get_pose_bones(armature)),
        read_copy_rotation_source_bones(armature),
        _read_bone_positions(armature).tobytes(),
        tuple((mesh.session_uid, len(mesh.vertex_groups)) for mesh in meshes),
    )
    entry = _automatic_mapping_cache.get(armature.session_uid)
    if entry is None or entry[0] != signature:
        try:
            bone_map = map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature))
            mapping = ArmatureMapping(convert_bone_map_to_roles(bone_map), frozenset(bone_map.uncertain_roles))
        except CospeechError as error:
            mapping = ArmatureMapping(dict.fromkeys(ROLES, ()), error_message=str(error))
        entry = _automatic_mapping_cache[armature.session_uid] = signature, mapping
    return entry[1]


def _read_bone_positions(armature: Object) -> Array:
    """Return bones x 6: the head and the tail at rest."""
    bones = compat.get_rest_bones(armature)
    return np.hstack(
        [read_collection_attribute_array(bones, attribute, 3) for attribute in ("head_local", "tail_local")]
    )


def _find_bones_at_position(positions: Array, position: Sequence[float]) -> list[int]:
    return np.flatnonzero(np.isclose(positions, position, atol=1e-5).all(1)).tolist()


def _store_bone_mapping_corrections(armature: Object, corrections: RoleTable) -> None:
    require_editable_armature(armature)
    positions = _read_bone_positions(armature)

    def serialize_bone(name: str) -> _StoredBone:
        index = compat.get_rest_bones(armature).find(name)
        coincident = _find_bones_at_position(positions, positions[index])
        return _StoredBone(name=name, place=positions[index].tolist(), rank=coincident.index(index), of=len(coincident))

    bones = {role: [serialize_bone(name) for name in names] for role, names in corrections.items()}
    cast("Any", armature).cospeech_bones = json.dumps({"format": FORMAT_VERSION, "bones": bones}) if bones else ""


def _read_bone_mapping_corrections(armature: Object) -> tuple[RoleTable, set[str]]:
    """Return the corrections that are still valid, and the roles whose corrected bones no longer exist."""
    if not (text := cast("Any", armature).cospeech_bones):
        return {}, set()
    stored = json.loads(text)
    reject_newer_format_version(stored["format"], FORMAT_VERSION, f"The bone mapping of '{armature.name}'")
    bones, positions = compat.get_rest_bones(armature), _read_bone_positions(armature)

    def resolve_stored_bone_to_current_name(bone: _StoredBone) -> str:
        if bone["name"] in bones:
            return bone["name"]
        coincident = _find_bones_at_position(positions, bone["place"])
        return bones[coincident[bone["rank"]]].name if len(coincident) == bone["of"] else ""

    roles = {
        role: tuple(map(resolve_stored_bone_to_current_name, stored_bones))
        for role, stored_bones in stored["bones"].items()
    }
    stale_roles = {role for role, names in roles.items() if not all(names)}
    return {role: names for role, names in roles.items() if role not in stale_roles}, stale_roles
