"""The shape keys and poses that the user assigned to visemes, stored as JSON in `Object.cospeech_face`."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, cast

from bpy.types import Object, PoseBone
from mathutils import Vector

from ...core.errors import CospeechError
from ...core.formats import reject_newer_format_version
from ...retarget.face.face_rig import BoneTarget, FaceTarget, PropertyTarget, TargetTable
from ...retarget.face.mapping import ASSIGNABLE_REGIONS
from .. import compat
from ..properties import require_editable_armature
from .face_shapes import list_shape_keys_and_driver_props

FORMAT_VERSION = 1

_MIN_ROTATION_RAD = 1e-4
_MIN_TRANSLATION = 1e-4
"""In lengths of the bone."""


class _StoredAssignment(TypedDict):
    """Both lists are empty for a channel that the user turned off."""

    shapes: list[str]
    """The names of shape keys or custom properties. Each applies to all meshes that have it."""
    bones: list[tuple[str, Any, tuple[float, float, float]]]
    """The fields of each `BoneTarget`."""


def assign_shape_keys_to_face_channel(armature: Object, channel: str, names: Sequence[str]) -> None:
    """Make the shape keys `names` play `channel`. Without names it moves nothing."""
    if missing_names := set(names) - {shape.name for shape in list_shape_keys_and_driver_props(armature)}:
        raise CospeechError(f"No mesh of '{armature.name}' has a shape key '{min(missing_names)}' that can be keyed.")
    _store_face_channel_assignment(armature, channel, _StoredAssignment(shapes=list(names), bones=[]))


def assign_bone_pose_to_face_channel(armature: Object, channel: str, bones: Iterable[PoseBone]) -> None:
    """Make the current locations and rotations of `bones` play `channel`. Raises CospeechError if all are at rest."""
    stored = _StoredAssignment(shapes=[], bones=[])
    for bone in bones:
        location, rotation, _ = bone.matrix_basis.decompose()
        rotation_vector = rotation.to_exponential_map()
        offsets: tuple[tuple[str, Vector, float], ...] = (
            ("location", location, _MIN_TRANSLATION * bone.bone.length),
            ("rotation", rotation_vector, _MIN_ROTATION_RAD),
        )
        stored["bones"] += [(bone.name, kind, (v.x, v.y, v.z)) for kind, v, minimum in offsets if v.length > minimum]
    if not stored["bones"]:
        raise CospeechError("Pose the face's bones and select them first. No selected bone is moved or rotated.")
    _store_face_channel_assignment(armature, channel, stored)


def clear_face_channel_assignment(armature: Object, channel: str) -> None:
    """Return `channel` to the automatic mapping."""
    _store_face_channel_assignment(armature, channel, None)


def read_face_channel_assignments(
    armature: Object, shapes: Sequence[PropertyTarget]
) -> tuple[TargetTable, frozenset[str]]:
    """Return the targets of each assigned channel, and the channels whose shape keys or bones no longer exist."""
    assignments: TargetTable = {}
    stale_channels: set[str] = set()
    for channel, stored in _load_stored_face_assignments(armature).items():
        targets: list[FaceTarget] = [shape for shape in shapes if shape.name in stored["shapes"]]
        bones = [
            (name, kind, offset) for name, kind, offset in stored["bones"] if name in compat.get_rest_bones(armature)
        ]
        if len(bones) < len(stored["bones"]) or set(stored["shapes"]) - {target.name for target in targets}:
            stale_channels.add(channel)
        else:
            assignments[channel] = (*targets, *(BoneTarget(name, kind, (x, y, z)) for name, kind, (x, y, z) in bones))
    return assignments, frozenset(stale_channels)


def _load_stored_face_assignments(armature: Object) -> dict[str, _StoredAssignment]:
    if not (text := cast("Any", armature).cospeech_face):
        return {}
    stored = json.loads(text)
    reject_newer_format_version(stored["format"], FORMAT_VERSION, f"The face mapping of '{armature.name}'")
    return stored["channels"]


def _store_face_channel_assignment(armature: Object, channel: str, assignment: _StoredAssignment | None) -> None:
    require_editable_armature(armature)
    if channel not in ASSIGNABLE_REGIONS:
        raise CospeechError(f"There is no face channel '{channel}'. The channels are: {', '.join(ASSIGNABLE_REGIONS)}.")
    channels = {name: stored for name, stored in _load_stored_face_assignments(armature).items() if name != channel}
    if assignment:
        channels[channel] = assignment
    text = json.dumps({"format": FORMAT_VERSION, "channels": channels}) if channels else ""
    cast("Any", armature).cospeech_face = text
