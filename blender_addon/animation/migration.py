"""Brings stored takes up to date with renamed bones and shape keys, and with the current format."""

import json
from collections.abc import Mapping
from uuid import uuid4

import numpy as np
from bpy.types import ID, FCurve, Object

from .. import compat
from ..properties import get_armature_addon_properties
from . import keyframes, ownership
from .ownership import Role
from .stacks import BAKE_KEY, TAKE_ID_KEY, Layer, Stack, get_armature_nla_stack


def has_legacy_format_takes(armature: Object) -> bool:
    """Return whether any take's keys lack ownership stamps."""
    return any(take.action and TAKE_ID_KEY not in take.action for take in get_armature_addon_properties(armature).takes)


def migrate_legacy_format_takes(armature: Object) -> None:
    """Stamp the keys of format 1 takes, and keep one version of each F-curve that they inherited from each other."""
    stack = get_armature_nla_stack(armature)
    layers = [layer for layer in stack.list_take_animation_layers() if TAKE_ID_KEY not in layer.action]
    layers.sort(key=lambda layer: (layer.action == stack.active_action, layer.take.is_playing))
    baked_names = json.loads(stack.active_action.get(BAKE_KEY, "[]")) if stack.active_action else []
    current_fcurves: dict[tuple[str, int], FCurve] = {}
    for priority, layer in enumerate(layers):
        layer.take.priority, layer.take.is_baked = priority, layer.take.name in baked_names
    for layer in sorted(layers, key=lambda layer: layer.take.is_playing or layer.take.is_baked)[::-1]:
        _remove_duplicated_user_fcurves(layer, current_fcurves)
        for fcurve in layer.list_generated_fcurves():
            _mark_legacy_keyframe_ownership(layer, fcurve)
        layer.action[TAKE_ID_KEY] = uuid4().hex


def apply_data_path_renames_to_takes(stack: Stack) -> None:
    """Apply renames to every take. Blender applies them only to the actions that are playing."""
    if not (renamed_paths := _find_renamed_data_paths(stack)):
        return

    def rename_json_keys(text: str) -> str:
        return json.dumps({renamed_paths.get(path, path): value for path, value in json.loads(text or "{}").items()})

    stack.data.user_pose_json = rename_json_keys(stack.data.user_pose_json)
    for layer in stack.list_take_animation_layers():
        layer.data.channels = rename_json_keys(layer.data.channels)
        for fcurve in compat.get_fcurves(layer.action):
            fcurve.data_path = renamed_paths.get(fcurve.data_path, fcurve.data_path)


def _mark_legacy_keyframe_ownership(layer: Layer, fcurve: FCurve) -> None:
    """Format 1 added generated keys in bulk, which leaves `period` zero. Its ease keys and the user's were inserted."""
    keys = keyframes.read_keyframes(fcurve, ("co", "period", "interpolation"))
    ownership.mark_keyframe_ownership_role(fcurve, Role.GENERATED, keys["period"] == 0)
    is_ease_value = np.isin(np.abs(keys["co"][:, 1]), (0, 1))
    is_ease_key = (keys["period"] != 0) & (keys["interpolation"] == keyframes.SINE) & is_ease_value
    ownership.mark_keyframe_ownership_role(fcurve, Role.EASE, is_ease_key)
    for ease_index, next_index in ((0, 1), (-1, -2)) if len(is_ease_key) > 1 else ():
        if is_ease_key[ease_index]:
            fcurve.keyframe_points[ease_index].amplitude = keys["co"][next_index, 1]
    if layer.kinds[fcurve.data_path] == "switch":
        fcurve.mute = False  # format 1 muted a switch while the underlay held it


def _remove_duplicated_user_fcurves(layer: Layer, current_fcurves: dict[tuple[str, int], FCurve]) -> None:
    """Remove the user's F-curves that do not play here and that a more current take has. Back up any that differ."""
    stale_fcurves: list[FCurve] = []
    for fcurve in compat.get_fcurves(layer.action):
        if fcurve.data_path not in layer.kinds:
            is_slider = fcurve.data_path in keyframes.SLIDER_PATHS
            if current_fcurves.setdefault((fcurve.data_path, fcurve.array_index), fcurve) == fcurve:
                fcurve.mute = fcurve.mute and not is_slider  # format 1 muted the sliders of inactive takes
            elif is_slider or not (layer.take.is_playing or layer.take.is_baked):
                stale_fcurves.append(fcurve)
    if not all(_is_duplicate_fcurve(fcurve, current_fcurves) for fcurve in stale_fcurves):
        backup = layer.action.copy()
        backup.name, backup.use_fake_user = f"{layer.action.name} Backup", True
    for fcurve in stale_fcurves:
        compat.get_fcurves(layer.action).remove(fcurve)


def _is_duplicate_fcurve(fcurve: FCurve, current_fcurves: Mapping[tuple[str, int], FCurve]) -> bool:
    current = current_fcurves[fcurve.data_path, fcurve.array_index]
    return np.array_equal(
        ownership.read_keyframe_points_and_periods(fcurve)[0], ownership.read_keyframe_points_and_periods(current)[0]
    )


def _is_data_path_resolvable(owner: ID, path: str) -> bool:
    try:
        owner.path_resolve(path)
    except ValueError:
        return False
    return True


def _find_renamed_data_paths(stack: Stack) -> dict[str, str]:
    """Map old data paths to new ones by comparing each take's recorded channels with its generated F-curves."""
    renamed_paths: dict[str, str] = {}
    layers = stack.list_take_animation_layers()
    recorded_paths = {path for layer in layers for path in layer.kinds}
    stale_paths = {path for path in recorded_paths if not _is_data_path_resolvable(stack.owner, path)}
    for layer in layers if stale_paths else ():
        fcurves = keyframes.group_fcurves_by_path(layer.action)
        new_paths = [
            path
            for path, by_index in fcurves.items()
            if path not in layer.kinds
            and (
                ownership.read_keyframe_points_and_periods(next(iter(by_index.values())))[1] != ownership.DEFAULT_PERIOD
            ).any()
        ]
        for old_path in (path for path in layer.kinds if path in stale_paths and path not in fcurves):
            suffix = old_path.partition('"]')[2]
            if new_path := next((path for path in new_paths if path.partition('"]')[2] == suffix), None):
                renamed_paths[old_path] = new_path
                new_paths.remove(new_path)
    return renamed_paths
