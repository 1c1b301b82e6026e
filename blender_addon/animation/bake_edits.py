"""Finds what the user keyed into a baked action, and carries it over when the takes play again."""

import hashlib
import json
from collections.abc import Collection, Mapping

import numpy as np
from bpy.types import Action, FCurve

from ...core.types import Array
from .. import compat
from . import keyframes, nla, ownership, tracks, user_keys
from .blending import blend_values_in_nla_combine_mode, evaluate_fcurves, get_neutral_channel_values
from .ownership import Role
from .stacks import BAKE_KEY, Stack


def stamp_and_hash_baked_keyframes(action: Action, generated_paths: Collection[str]) -> None:
    """Stamp the keys of `generated_paths`, with their value in `amplitude`, and store a digest of each other path."""
    digests: dict[str, str] = {}
    for path, fcurves in keyframes.group_fcurves_by_path(action).items():
        if path not in generated_paths:
            digests[path] = _hash_fcurves(fcurves)
            continue
        for fcurve in fcurves.values():
            ownership.mark_keyframe_ownership_role(fcurve, Role.GENERATED)
            fcurve.keyframe_points.foreach_set(
                "amplitude", ownership.read_keyframe_points_and_periods(fcurve)[0][:, 1].copy()
            )
    action[BAKE_KEY] = json.dumps(digests)


def transfer_baked_action_edits_to_takes(stack: Stack, baked_action: Action, fps: float) -> None:
    """Apply the user's changes to `baked_action` to the stack, whose takes must be playing and hold no own keys."""
    record, layers = json.loads(baked_action[BAKE_KEY]), stack.list_playing_take_layers()
    generated_paths = {path for layer in layers for path in layer.kinds}
    is_format1 = isinstance(record, list)  # it has neither stamps nor digests
    changed_fcurves: dict[str, dict[int, FCurve]] = {}
    for path, fcurves in keyframes.group_fcurves_by_path(baked_action).items():
        if path in keyframes.SLIDER_PATHS:  # a bake omits them, so these keys add to the earlier ones
            action = user_keys.ensure_user_keyframes_action(stack)
            keyframes.insert_keyframes(action, fcurves[0], keyframes.read_keyframes(fcurves[0]))
        elif path in generated_paths:
            if not is_format1:
                _transfer_user_edited_keyframes(stack, path, fcurves, fps)
        elif is_format1 or record.get(path) != _hash_fcurves(fcurves):
            changed_fcurves[path] = fcurves
    _replace_user_fcurves_with_edited(stack, changed_fcurves)


def _hash_fcurves(fcurves: Mapping[int, FCurve]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for index, fcurve in sorted(fcurves.items()):
        digest.update(repr((index, fcurve.mute, fcurve.extrapolation, len(fcurve.modifiers))).encode())
        for values in keyframes.read_keyframes(fcurve, ("co", "interpolation")).values():
            digest.update(values.tobytes())
    return digest.hexdigest()


def _replace_user_fcurves_with_edited(stack: Stack, fcurves_by_path: Mapping[str, Mapping[int, FCurve]]) -> None:
    """Play these F-curves instead of the user's earlier ones, of which they are edited copies."""
    if strip := user_keys.find_user_keyframes_nla_strip(stack):
        for fcurve in list(compat.get_fcurves(strip.action)):
            if fcurve.data_path in fcurves_by_path:
                compat.get_fcurves(strip.action).remove(fcurve)
    keyed_paths = {
        fcurve.data_path
        for strip in stack.list_strips_on_user_nla_tracks()
        for fcurve in nla.list_nla_strip_fcurves(strip)
    }
    if overriding_paths := keyed_paths & fcurves_by_path.keys():
        action = compat.create_action(f"{stack.owner.name} Bake Edits", stack.owner)
        for path in sorted(overriding_paths):
            for fcurve in fcurves_by_path[path].values():
                keyframes.copy_fcurve(fcurve, action, stack.owner)
        tracks.add_top_nla_track_with_action(stack, "Bake Edits", action, "REPLACE")
        user_keys.move_user_keyframes_track_to_top(stack)
    for path in sorted(fcurves_by_path.keys() - overriding_paths):
        for fcurve in fcurves_by_path[path].values():
            keyframes.copy_fcurve(fcurve, user_keys.ensure_user_keyframes_action(stack), stack.owner)


def _transfer_user_edited_keyframes(stack: Stack, path: str, fcurves: Mapping[int, FCurve], fps: float) -> None:
    roles = {index: ownership.read_keyframe_ownership_roles(fcurve)[1] for index, fcurve in fcurves.items()}
    masks = {index: ownership.is_user_edited_keyframe_role(each) for index, each in roles.items()}
    if not any(mask.any() for mask in masks.values()):
        return
    defaults, layers = get_neutral_channel_values(stack.owner, path), stack.list_playing_take_layers()
    original_action = compat.create_action("Temporary", stack.owner)
    for index, fcurve in fcurves.items():
        keys = keyframes.read_keyframes(fcurve)
        keys["co"][:, 1] = keys["amplitude"]
        is_baked = ownership.is_generated_keyframe_role(roles[index])
        keyframes.insert_keyframes(original_action, fcurve, {name: values[is_baked] for name, values in keys.items()})
    original_fcurves = keyframes.group_fcurves_by_path(original_action).get(path, {})

    def compute_edit_offsets_from_original(frames: Array) -> Array:
        original, edited = (evaluate_fcurves(each, frames, defaults) for each in (original_fcurves, fcurves))
        inverse = blend_values_in_nla_combine_mode(
            path, np.broadcast_to(defaults, original.shape), original, defaults, -1
        )
        return blend_values_in_nla_combine_mode(path, inverse, edited, defaults)

    def select_keys_bounding_user_edits(mask: Array) -> Array:
        """Select the neighbours of the user's keys, and the first and the last key."""
        padded = np.pad(mask, 1, constant_values=True)
        return (padded[:-2] | padded[2:]) & ~mask

    anchor_masks = {index: select_keys_bounding_user_edits(mask) for index, mask in masks.items()}
    hold_action = stack.data.base_pose_action or layers[0].action  # a take without a base pose is standalone
    selection = user_keys.KeySelection(path, fcurves, masks, anchor_masks, compute_edit_offsets_from_original)
    user_keys.insert_masked_keys_into_top_layer(stack, selection, layers, hold_action, fps)
    keyframes.remove_action_if_unused(original_action)
