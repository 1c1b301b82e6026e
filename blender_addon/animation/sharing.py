"""Gives a character its own copy of the actions and meshes that it shares with a duplicate, before they change."""

from typing import Any, cast

import bpy
from bpy.types import Action, Object

from ...core.errors import CospeechError
from .. import compat
from ..properties import get_armature_addon_properties
from . import keyframes, user_keys
from .stacks import TAKE_ID_KEY, Stack, get_editable_object_or_shape_keys, is_part_of_character, iterate_action_strips


def require_takes_not_from_library(armature: Object) -> None:
    """Raise CospeechError for a library override whose library has takes, since changes to those are not saved."""
    reference = armature.override_library.reference if armature.override_library else None
    if reference and get_armature_addon_properties(cast("Object", reference)).takes:
        raise CospeechError(
            f"'{armature.name}' has takes in its library file, which an override cannot change. "
            "Delete them there, or use Object > Relations > Make Local."
        )


def make_mesh_single_user(armature: Object, target: Object | None) -> list[str]:
    """Copy the mesh of `target`, and with it the shape keys, if another character uses it. Return a note if so."""
    if not (
        target and target.data and target.data.users > 1 and get_editable_object_or_shape_keys(armature, target, True)
    ):
        return []
    users = [obj for obj in bpy.data.objects if obj.data == target.data]
    own_users = [obj for obj in users if is_part_of_character(armature, obj)]
    if own_users == users:
        return []
    mesh = cast("Any", target.data).copy()
    for obj in own_users:
        obj.data = mesh
    return [f"'{target.name}' shared its mesh with another object. It now has a copy, so that only its face moves."]


def make_actions_single_user(stack: Stack) -> None:
    """Ensure that the actions which cospeech may change animate nothing but `stack.owner`."""
    _relink_takes_to_copied_actions(stack)
    layers, own_keys_strip = stack.list_take_animation_layers(), user_keys.find_user_keyframes_nla_strip(stack)
    references: list[tuple[object, str]] = [(layer.data, name) for layer in layers for name in ("action", "underlay")]
    references += [(stack.data, "base_pose_action"), *([(own_keys_strip, "action")] if own_keys_strip else [])]
    references += [(stack.animation, "action")] if stack.find_placeholder_layer() else []
    actions: set[Action] = {action for holder, name in references if (action := getattr(holder, name))}
    for action in actions:
        if not action.library and (remainder := compat.move_extra_slots_to_new_action(action)):
            for key in list(remainder.keys()):
                if key.startswith("cospeech"):
                    del remainder[key]
    users = bpy.data.user_map(subset=list(actions), value_types={"OBJECT", "KEY"})
    for action in actions:
        if action.library or users[action] - {stack.armature, stack.owner}:
            copy = keyframes.copy_action(action)
            replace_action_in_nla(stack, action, copy)
            for holder, name in references:
                if getattr(holder, name) == action:
                    setattr(holder, name, copy)


def replace_action_in_nla(stack: Stack, action: Action, replacement: Action) -> None:
    """Play `replacement` wherever the stack plays `action`."""
    if stack.active_action == action:
        compat.assign_action(stack.owner, replacement)
    for strip in (strip for track in stack.tracks for strip in iterate_action_strips(track)):
        if strip.action == action:
            strip.action = replacement
            compat.set_action_slot(strip)


def _relink_takes_to_copied_actions(stack: Stack) -> None:
    """If a copy of a playing take's action has replaced it, as Make Single User does, the copy is now the take."""
    strips = [strip for track in stack.tracks for strip in iterate_action_strips(track)]
    assigned_actions = [action for action in (stack.active_action, *(strip.action for strip in strips)) if action]
    for layer in stack.list_playing_take_layers():
        if layer.action not in assigned_actions and (take_id := layer.action.get(TAKE_ID_KEY)):
            copies = (action for action in assigned_actions if action.get(TAKE_ID_KEY) == take_id)
            layer.data.action = next(copies, layer.action)
