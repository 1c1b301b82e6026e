"""Decides which channels a take must leave alone because the user has posed, animated or driven them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np
from bpy.types import Key, Object, PoseBone

from ...core.types import Array
from ...engine.jobs import RigTarget
from ...retarget.curves import BoneCurve, Curves, PropertyCurve
from .. import compat
from ..properties import get_armature_addon_properties
from ..rig.armature import split_pose_bone_data_path
from ..rig.channels import read_property_value
from . import nla, ownership, user_keys
from .blending import get_neutral_channel_values
from .draft import find_object_animated_by_curve
from .ownership import Role
from .stacks import (
    BAKE_KEY,
    Stack,
    get_armature_nla_stack,
    get_editable_object_or_shape_keys,
    list_character_nla_stacks,
)

_EPSILON = 1e-3
_IMPORTED_POSE_TOLERANCE_RAD = np.radians(15)
"""A leg within this angle of its rest pose is unposed, as many rigs are imported slightly off it."""
_IMPORTED_POSE_TOLERANCE_LEG_LENGTHS = 0.06
_SPINE_POSE_TOLERANCE_RAD = np.radians(1)
_FACE_POSE_TOLERANCE_RAD = np.radians(2)
_FACE_POSE_TOLERANCE_BONE_LENGTHS = 0.05

_KeyValues = dict[str, dict[int, Array]]
"""The values of the user's keys, by data path and array index."""


def exclude_user_animated_lower_body(armature: Object, target: RigTarget) -> tuple[RigTarget, tuple[str, ...]]:
    """Remove the part "lower_body" from `target` if the user has posed or animated hips or legs, with a note.

    The placement of the object or of a root bone, a pose near the rest pose, and takes do not count.
    """
    parts = target.keying.parts
    if "lower_body" not in parts or not (bone := _find_user_posed_lower_body_bone(armature, target)):
        return target, ()
    keying = replace(target.keying, parts=tuple(part for part in parts if part != "lower_body"))
    note = f"The hips and legs of '{armature.name}' were left as they are, since '{bone}' is posed or animated."
    return replace(target, keying=keying), (note,)


def exclude_user_animated_face_curves(armature: Object, curves: Curves, fps: float) -> tuple[Curves, tuple[str, ...]]:
    """Remove the face curves whose channel the user has animated, driven or set, or that cannot be keyed."""
    stacks = {stack.owner: stack for stack in list_character_nla_stacks(armature)}
    key_values: dict[Object | Key, _KeyValues] = {}
    linked_names: list[str] = []

    def is_channel_untouched_by_user(owner: Object | Key, path: str, tolerance: float) -> bool:
        # A data-block that no take animates has no layers, so any stack data will do.
        stack = stacks.get(owner) or Stack(armature, owner, get_armature_addon_properties(armature))
        if owner not in key_values:
            key_values[owner] = _read_user_keyframe_values(stack, fps)
        drivers = owner.animation_data.drivers if owner.animation_data else ()
        return not (
            any(driver.data_path == path for driver in drivers)
            or _has_varying_keyframe_values(key_values[owner], path)
            or _measure_channel_offset_from_rest(stack, key_values[owner], path, owner in stacks) > tolerance
        )

    def is_bone_channel_untouched_by_user(curve: BoneCurve) -> bool:
        bone = compat.get_pose_bones(armature)[curve.bone]
        is_location = curve.attribute == "location"
        tolerance = _FACE_POSE_TOLERANCE_BONE_LENGTHS * bone.bone.length if is_location else _FACE_POSE_TOLERANCE_RAD
        return is_channel_untouched_by_user(armature, bone.path_from_id(curve.attribute), tolerance)

    def is_property_untouched_by_user(curve: PropertyCurve) -> bool:
        if not (owner := get_editable_object_or_shape_keys(armature, *find_object_animated_by_curve(armature, curve))):
            linked_names.append(curve.object_name)
        return bool(owner) and is_channel_untouched_by_user(owner, curve.data_path, _EPSILON)

    bone_curves = tuple(
        curve for curve in curves.curves if curve.part != "face" or is_bone_channel_untouched_by_user(curve)
    )
    property_curves = tuple(filter(is_property_untouched_by_user, curves.property_curves))
    notes = [
        f"The face of '{name}' was not keyed: it is linked, or not part of the character." for name in {*linked_names}
    ]
    excluded_count = len(curves.curves) - len(bone_curves) + len(curves.property_curves) - len(property_curves)
    if blocked_count := excluded_count - len(linked_names):
        notes.append(f"Face channels of '{armature.name}' that are set, animated or driven were left: {blocked_count}.")
    return replace(curves, curves=bone_curves, property_curves=property_curves), tuple(notes)


def is_any_bone_rotated_by_user(armature: Object, bone_names: Iterable[str]) -> bool:
    """Return whether the user has posed or animated the rotation of any of `bone_names`. Takes do not count."""
    stack, pose_bones = get_armature_nla_stack(armature), compat.get_pose_bones(armature)
    key_values = _read_user_keyframe_values(stack, compat.get_context_scene().render.fps)
    return any(
        _has_varying_keyframe_values(key_values, path)
        or _measure_channel_offset_from_rest(stack, key_values, path) > _SPINE_POSE_TOLERANCE_RAD
        for path in (pose_bones[name].path_from_id(_get_rotation_attribute(pose_bones[name])) for name in bone_names)
    )


def _get_rotation_attribute(bone: PoseBone) -> str:
    mode = bone.rotation_mode
    return f"rotation_{mode.lower()}" if mode in ("QUATERNION", "AXIS_ANGLE") else "rotation_euler"


def _find_user_posed_lower_body_bone(armature: Object, target: RigTarget) -> str:
    bone_map, controls, bones = target.bone_map, target.rig.controls, compat.get_rest_bones(armature)
    if not bone_map.legs:
        return ""
    stack = get_armature_nla_stack(armature)
    key_values = _read_user_keyframe_values(stack, compat.get_context_scene().render.fps)
    root_names = [bone.name for bone in bones[bone_map.hips].parent_recursive]
    names = [bone_map.hips, *(name for leg in bone_map.legs for name in leg.chain)]
    names += [name for ik in (controls.ik_legs if controls else ()) if ik for name in (ik.foot, ik.pole) if name]
    names += [bone.name for leg in bone_map.legs for bone in bones[leg.thigh].parent_recursive]
    thigh, shin = bones[bone_map.legs[0].thigh], bones[bone_map.legs[0].shin]
    location_tolerance = _IMPORTED_POSE_TOLERANCE_LEG_LENGTHS * 2 * (thigh.head_local - shin.head_local).length
    # An importer keys every bone. Keys on only some bones are deliberate, however small their offset.
    keyed_names = {split_pose_bone_data_path(path)[0] for path in key_values}
    is_imported = keyed_names >= {bone_map.hips, bone_map.left.upper_arm, bone_map.right.upper_arm}
    for name in dict.fromkeys([*names, *root_names]):
        bone = compat.get_pose_bones(armature)[name]
        rotation = _get_rotation_attribute(bone)
        for attribute, tolerance in (("location", location_tolerance), (rotation, _IMPORTED_POSE_TOLERANCE_RAD)):
            path = bone.path_from_id(attribute)
            tolerance = tolerance if is_imported or path not in key_values else tolerance / 30
            if _has_varying_keyframe_values(key_values, path) or (
                name not in root_names and _measure_channel_offset_from_rest(stack, key_values, path) > tolerance
            ):
                return name
    return ""


def _read_user_keyframe_values(stack: Stack, fps: float) -> _KeyValues:
    """Return the user's keys in the NLA and in the active action, without takes and the edits to them."""
    key_values: _KeyValues = {}

    def append_channel_keyframe_values(path: str, index: int, values: Array) -> None:
        if len(values):
            by_index = key_values.setdefault(path, {})
            by_index[index] = np.append(by_index.get(index, []), values)

    layers = stack.list_take_animation_layers()
    take_actions, active_action = [layer.action for layer in layers], stack.active_action
    strips = [
        strip
        for strip in stack.list_strips_on_user_nla_tracks()
        if stack.animation.use_nla and strip.action not in take_actions
    ]
    fcurves = [fcurve for strip in strips for fcurve in nla.list_nla_strip_fcurves(strip)]
    if active_action and active_action not in take_actions:
        fcurves += compat.get_fcurves(active_action, compat.get_action_slot(stack.animation))
    is_baked = bool(active_action and BAKE_KEY in active_action)
    for fcurve in (fcurve for fcurve in fcurves if not fcurve.mute):
        points, periods = ownership.read_keyframe_points_and_periods(fcurve)
        roles = ownership.decode_keyframe_ownership_roles(points[:, 1], periods)
        is_user_key = roles == Role.USER if is_baked else roles != Role.ANCHOR
        append_channel_keyframe_values(fcurve.data_path, fcurve.array_index, points[is_user_key, 1])
    for layer in (layer for layer in layers if layer.take.is_playing and _has_playing_animation(stack)):
        for path, masks in user_keys.select_user_owned_keyframes(layer, fps).items():
            for index, mask in masks.items():
                fcurve = compat.get_fcurves(layer.action).find(path, index=index)
                append_channel_keyframe_values(
                    path, index, ownership.read_keyframe_points_and_periods(fcurve)[0][mask, 1]
                )
    return key_values


def _has_playing_animation(stack: Stack) -> bool:
    """Return whether anything plays. If not, the current values are the user's pose, as for a batch's idle pose."""
    return bool(stack.active_action or (stack.tracks and stack.animation.use_nla))


def _has_varying_keyframe_values(key_values: _KeyValues, path: str) -> bool:
    return any(np.ptp(values) > _EPSILON for values in key_values.get(path, {}).values())


def _measure_channel_offset_from_rest(stack: Stack, key_values: _KeyValues, path: str, has_takes: bool = True) -> float:
    """Return the distance, or the angle in radians, of the user's value from rest. Infinite if `path` is missing."""
    try:
        current_value = read_property_value(cast("Object", stack.owner), path)
    except ValueError:
        return np.inf
    values = np.array(
        stack.read_saved_user_pose_values().get(path, current_value)
        if has_takes and _has_playing_animation(stack)
        else current_value,
        float,
        ndmin=1,
    )
    for index, keyed_values in key_values.get(path, {}).items():
        values[index] = keyed_values[0]
    if path.endswith("rotation_quaternion"):
        return 2 * float(np.arctan2(np.linalg.norm(values[1:]), abs(values[0])))
    if path.endswith("rotation_axis_angle"):
        return abs(values[0])
    rest_values = 0 if path.startswith("key_blocks") else get_neutral_channel_values(stack.owner, path)[: len(values)]
    return float(np.linalg.norm(values - rest_values))
