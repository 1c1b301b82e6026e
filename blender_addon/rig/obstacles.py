"""Describes the settings of a rig that can keep keys from taking effect."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import cast

import bpy
from bpy.types import ID, Key, KinematicConstraint, Object, ShapeKey

from ...retarget.curves import PropertyCurve
from .. import compat
from .armature import split_pose_bone_data_path
from .constraints import list_active_constraints, list_ik_chain_bones


def describe_bone_drivers_and_constraints(
    armature: Object, bone_names: Sequence[str], include_locks: bool = True
) -> Iterator[str]:
    """Yield a phrase for each driver, active constraint and rotation lock that acts on one of `bone_names`."""
    pose_bones = compat.get_pose_bones(armature)
    driven_bones = {
        bone
        for bone, suffix in map(split_pose_bone_data_path, _list_driver_data_paths(armature))
        if suffix.startswith((".rotation", ".location"))
    }
    for name in bone_names:
        bone = pose_bones[name]
        if name in driven_bones:
            yield f"a driver on '{name}'"
        for constraint in list_active_constraints(bone):
            target = getattr(constraint, "target", None)
            suffix = f", which targets '{target.name}'" if target and target != armature else ""
            yield f"the constraint '{constraint.name}' on '{name}'{suffix}"
        if include_locks and (axes := list(compress("XYZ", cast("Sequence[bool]", bone.lock_rotation)))):
            yield f"the rotation lock ({', '.join(axes)}) on '{name}'"
    for bone in pose_bones:
        for constraint in list_active_constraints(bone):
            if isinstance(constraint, KinematicConstraint) and any(
                member.name in bone_names for member in list_ik_chain_bones(bone, constraint)
            ):
                yield f"the constraint '{constraint.name}' on '{bone.name}'"


def explain_why_property_ignores_keys(armature: Object, curve: PropertyCurve) -> str | None:
    """Return a phrase for what keeps the shape key or custom property of `curve` from showing its keys."""
    owner = bpy.data.objects.get(curve.object_name) if curve.object_name else armature
    if not owner:
        return None
    if not curve.data_path.startswith("key_blocks"):
        is_driven = curve.data_path in _list_driver_data_paths(owner)
        return f"a driver on {curve.data_path} of '{owner.name}'" if is_driven else None
    shape_keys: Key | None = getattr(owner.data, "shape_keys", None)
    if not shape_keys:
        return None
    key = cast("ShapeKey", shape_keys.path_resolve(curve.data_path.rpartition(".")[0]))
    if owner.show_only_shape_key:
        return f"Shape Key Lock on '{owner.name}'"
    if curve.data_path in _list_driver_data_paths(shape_keys):
        return f"a driver on the shape key '{key.name}' of '{owner.name}'"
    return f"the muted shape key '{key.name}' of '{owner.name}'" if key.mute else None


def _list_driver_data_paths(owner: ID) -> list[str]:
    animation = getattr(owner, "animation_data", None)
    return [fcurve.data_path for fcurve in animation.drivers if not fcurve.mute] if animation else []
