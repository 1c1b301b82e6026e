"""Plays one clip, or nothing, on a character's armature, meshes and shape keys."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, cast

import numpy as np
from bpy.types import Action, FCurve, Key, Object

from .. import compat, properties
from ..animation import keyframes
from ..animation.stacks import list_character_nla_stacks
from ..rig.channels import read_property_value, set_property_by_path
from ..rig.face_shapes import get_shape_keys
from . import actions
from .export import find_skinned_meshes

if TYPE_CHECKING:  # This type does not exist before Blender 4.4.
    from bpy.types import ActionSlot

_RANGE_MARGIN = 0.02
"""How far a Bezier segment may overshoot its keys."""


def list_animatable_data_blocks(armature: Object) -> list[Object | Key]:
    """Return the data-blocks other than `armature` that a clip can animate: its meshes and their shape keys."""
    meshes = find_skinned_meshes(armature)
    owners = dict.fromkeys([*meshes, *filter(None, map(get_shape_keys, meshes))])
    return [owner for owner in owners if owner.is_editable]


def play_action_exclusively(owner: Object | Key, action: Action | None) -> None:
    """Assign `action` at full influence and disable the NLA. None stops all animation."""
    animation = compat.ensure_animation_data(owner)
    animation.use_tweak_mode = False
    compat.assign_action(owner, action)
    animation.use_nla, animation.action_influence, animation.action_blend_type = False, 1.0, "REPLACE"


def assign_clip_action(armature: Object, action: Action, owners: list[Object | Key]) -> None:
    """Make `action` the active action of the armature, and of those of `owners` that it has channels for."""
    for owner, owner_action, slot in _list_clip_action_channels_by_owner(armature, action, owners):
        if owner.animation_data and owner.animation_data.action:
            owner.animation_data.action.use_fake_user = True
        compat.assign_action(owner, owner_action, slot)


def reset_character_leftover_pose(armature: Object) -> set[str]:
    """Undo the pose that a take or a clip left when the file was saved. Returns the armature's restored data paths.

    Clips are unassigned from the meshes and shape keys, so the file must not be saved afterwards.
    """
    restored: set[tuple[Object | Key, str]] = set()
    owners = list_animatable_data_blocks(armature)
    active_action = armature.animation_data.action if armature.animation_data else None
    for action in sorted(
        actions.index_batch_actions_by_line_name().values(), key=lambda action: action != active_action
    ):
        for owner, owner_action, slot in _list_clip_action_channels_by_owner(armature, action, owners):
            fcurves_by_path: dict[str, list[FCurve]] = defaultdict(list)
            for fcurve in compat.get_fcurves(owner_action, slot):
                if (owner, fcurve.data_path) not in restored and len(fcurve.keyframe_points) > 2:
                    fcurves_by_path[fcurve.data_path].append(fcurve)
            restored |= {
                (owner, path)
                for path, fcurves in fcurves_by_path.items()
                if _set_property_to_first_keyframe(owner, fcurves)
            }
            if owner != armature and owner.animation_data and owner.animation_data.action == owner_action:
                owner.animation_data.action = None
    for stack in list_character_nla_stacks(armature):
        playing_paths = {path for layer in stack.list_playing_take_layers() for path in layer.kinds}
        for path, value in stack.read_saved_user_pose_values().items():
            if path in playing_paths:
                set_property_by_path(cast("Object", stack.owner), path, value)
                restored.add((stack.owner, path))
    return {path for owner, path in restored if owner == armature}


def stop_character_animation(armature: Object) -> None:
    """Freeze the armature in its current pose, such that neither takes nor the user's keys are seen as playing."""
    play_action_exclusively(armature, None)
    for track in compat.ensure_animation_data(armature).nla_tracks:
        track.mute = True
    character = properties.get_armature_addon_properties(armature)
    character.user_pose_json = ""
    for take in character.takes:
        take.is_playing = False


def _list_clip_action_channels_by_owner(
    armature: Object, action: Action, owners: list[Object | Key]
) -> list[tuple[Object | Key, Action, ActionSlot | None]]:
    channels = compat.list_action_slots_by_data_block(action)
    keys = {owner: (owner.id_type, owner.name) for owner in owners}
    return [(armature, action, None), *((owner, *channels[key]) for owner, key in keys.items() if key in channels)]


def _set_property_to_first_keyframe(owner: Object | Key, fcurves: list[FCurve]) -> bool:
    """Set a property to the first keys of its `fcurves`, unless its value is outside their range, and so the user's."""
    path = fcurves[0].data_path
    try:
        values = np.array(read_property_value(cast("Object", owner), path), float, ndmin=1)
    except ValueError:
        return False
    for fcurve in fcurves:
        keys = keyframes.read_keyframes(fcurve, ("co",))["co"][:, 1]
        if not keys.min() - _RANGE_MARGIN <= values[fcurve.array_index] <= keys.max() + _RANGE_MARGIN:
            return False
        values[fcurve.array_index] = keys[0]
    set_property_by_path(cast("Object", owner), path, values.tolist() if len(values) > 1 else values.item())
    return True
