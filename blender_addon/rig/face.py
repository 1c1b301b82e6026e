"""An armature's face mapping: the detected systems with the user's assignments applied."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

from bpy.types import Object

from ...retarget.face.bones import BoneLink, FaceBones
from ...retarget.face.face_rig import FaceRig, FaceTarget, PropertyTarget
from ...retarget.face.mapping import (
    FaceSystem,
    apply_face_channel_assignments,
    build_face_rig,
    choose_face_shape_keys_or_bones,
)
from ...retarget.rig import BoneMap, Rig
from ...retarget.solver.geometry import RestPoseGeometry
from .. import compat
from .armature import read_rest_rig_from_armature
from .face_assignments import read_face_channel_assignments
from .face_drivers import create_shape_key_driver_resolver
from .face_shapes import (
    list_meshes_with_unnamed_shape_keys,
    list_shape_keys_and_driver_props,
    measure_shape_key_skin_displacement,
)
from .mapping import get_bone_map

_AIM_CONSTRAINTS = ("DAMPED_TRACK", "TRACK_TO", "IK")
_COPY_CONSTRAINTS = ("COPY_ROTATION", "COPY_TRANSFORMS")
_MIN_JAW_TRAVEL = 0.05
"""In units of the distance between the eyes: an open-mouth shape that moves the chin less needs the jaw bone."""


class FaceMapping(NamedTuple):
    """The system of each region, with the status that the panel shows."""

    systems: dict[str, FaceSystem]
    assigned_channels: frozenset[str]
    stale_channels: frozenset[str]
    """Channels whose assigned shape keys or bones no longer exist. They use the automatic mapping."""


_systems_cache: dict[int, tuple[Hashable, dict[str, FaceSystem]]] = {}
"""By `session_uid`: the character's signature and the systems that were detected for it."""


def read_face_rig(armature: Object, rig: Rig, bone_map: BoneMap) -> FaceRig | None:
    """Return what to key on the face of `armature`, or None if it has none. The character does not change."""
    shapes = list_shape_keys_and_driver_props(armature)
    systems, (assignments, _) = (
        _detect_face_shape_and_bone_systems(armature, rig, bone_map, shapes),
        read_face_channel_assignments(armature, shapes),
    )
    if not any(shape.is_driven for shape in shapes):
        return build_face_rig(systems, assignments, lambda shape: shape)
    with create_shape_key_driver_resolver(armature) as resolver:
        return build_face_rig(systems, assignments, resolver.find_control_driving_shape_key)


def list_face_setup_warnings(armature: Object, face_rig: FaceRig | None) -> list[str]:
    """Return what the user must do for the face of `armature` to be keyed as they expect."""
    notes: list[str] = []
    if not face_rig and list_meshes_with_unnamed_shape_keys(armature):
        notes.append(f"The shape keys of '{armature.name}' have no names. To key its face, see Bone Mapping > Face.")
    if read_face_channel_assignments(armature, list_shape_keys_and_driver_props(armature))[1]:
        notes.append(f"An assigned shape key or bone of '{armature.name}' is missing. Check Bone Mapping > Face.")
    return notes


def get_cached_face_channel_mapping(armature: Object) -> FaceMapping:
    """Return the mapping for display. It is cached and writes no data, so `draw` may call it.

    Raises CospeechError if the bone mapping is incomplete or the assignments have a newer format.
    """
    bone_map, shapes = get_bone_map(armature), list_shape_keys_and_driver_props(armature)
    signature = (repr(bone_map), tuple(compat.get_rest_bones(armature).keys()), tuple(shapes))
    entry = _systems_cache.get(armature.session_uid)
    if entry is None or entry[0] != signature:
        systems = _detect_face_shape_and_bone_systems(armature, read_rest_rig_from_armature(armature), bone_map, shapes)
        entry = _systems_cache[armature.session_uid] = signature, systems
    assignments, stale_channels = read_face_channel_assignments(armature, shapes)
    return FaceMapping(apply_face_channel_assignments(entry[1], assignments), frozenset(assignments), stale_channels)


def _detect_face_shape_and_bone_systems(
    armature: Object, rig: Rig, bone_map: BoneMap, shapes: Sequence[PropertyTarget]
) -> dict[str, FaceSystem]:
    geometry = RestPoseGeometry(rig, bone_map)
    bones = FaceBones(geometry, _read_bone_rotation_constraints(armature))
    skinned_bones = {rig.names[index] for index in set(rig.skin_bones.tolist())}
    skinned_bones |= {child.parent_bone for child in armature.children if child.parent_bone in geometry.bone_indices}
    skinned_bones |= {ancestor for bone in skinned_bones for ancestor in geometry.list_ancestor_bones(bone)}

    def do_shape_keys_move_jaw(targets: Sequence[FaceTarget]) -> bool:
        open_shapes = [target for target in targets if isinstance(target, PropertyTarget)]
        travel = measure_shape_key_skin_displacement(armature, open_shapes, bones.roles["jaw"])
        return travel > _MIN_JAW_TRAVEL * bones.eye_distance * geometry.arm_length

    return choose_face_shape_keys_or_bones(shapes, bones, skinned_bones, do_shape_keys_move_jaw)


def _read_bone_rotation_constraints(armature: Object) -> dict[str, BoneLink]:
    """Return the last constraint of each bone that overrides its rotation with the help of another bone."""
    links: dict[str, BoneLink] = {}
    pose_bones = compat.get_pose_bones(armature)
    for bone in pose_bones:
        for constraint in cast("Sequence[Any]", bone.constraints):
            is_aim = constraint.type in _AIM_CONSTRAINTS
            is_copy = constraint.type in _COPY_CONSTRAINTS and constraint.mix_mode == "REPLACE"
            is_active = not constraint.mute and constraint.influence > 0.99
            is_internal = getattr(constraint, "target", None) == armature
            if (is_aim or is_copy) and is_active and is_internal and constraint.subtarget in pose_bones:
                links[bone.name] = BoneLink("aim" if is_aim else "copy", constraint.subtarget)
    return links
