"""Separates the user's own keys from a take's keys. Blender stores both in the active action.

A key on a channel that the take animates, within the take's range, is an edit and stays in the take. Every other key
moves to the *own keys* action before an operation changes the takes. That action plays in Combine mode on a track below
the takes. Afterwards its F-curves return to the active action, where the user can edit them, unless a take animates
their channel or the active take's influence would scale them.

Blender stores such a key as an offset to the lower tracks. Where those key the same channel, the offset gets a neutral
anchor on each of their keys, so that the new key leaves these as they were.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from bpy.types import Action, FCurve, NlaStrip

from ...core.types import Array
from .. import compat
from . import keyframes, ownership, tracks
from .blending import blend_values_in_nla_combine_mode, evaluate_fcurves, get_neutral_channel_values
from .keyframes import KeyframeArrays
from .ownership import Role
from .stacks import Layer, Stack, get_nla_strip_frame_offset

_OWN_KEYS_KEY = "cospeech_own_keys"
"""The custom property that marks the own keys action."""
_FORMER_OWN_KEYS_KEY = "cospeech_offsets"
"""Marks an action that held the own keys until no take played, and that still adds to the lower tracks."""
_TRACK_NAME = "Own Keys"


@dataclass(frozen=True, eq=False)
class KeySelection:
    """Keys of one data path that are to move to another layer."""

    path: str
    fcurves: Mapping[int, FCurve]
    """The source F-curves, by array index. The masks have the same indices."""
    user_masks: Mapping[int, Array]
    anchor_masks: Mapping[int, Array]
    """Keys that bound the effect of the user's keys. They are copied only along with those."""
    compute_offsets: Callable[[Array], Array]
    """Maps frames to the values that, combined onto the other layers, give the values that the user keyed."""


def find_user_keyframes_nla_strip(stack: Stack) -> NlaStrip | None:
    """Return the strip of the own keys action. Once the user retimes or mutes it, it is an ordinary strip."""
    strips = [
        strip for strip in stack.list_strips_on_user_nla_tracks() if strip.action and _OWN_KEYS_KEY in strip.action
    ]
    return next(
        (strip for strip in strips if get_nla_strip_frame_offset(strip) == 0 and strip.blend_type == "COMBINE"), None
    )


def get_user_keyframes_action_fcurves(stack: Stack) -> dict[str, dict[int, FCurve]]:
    """Return the F-curves of the own keys action by data path and array index."""
    strip = find_user_keyframes_nla_strip(stack)
    return keyframes.group_fcurves_by_path(strip and strip.action)


def ensure_user_keyframes_action(stack: Stack) -> Action:
    """Return the own keys action. If there is none, add one on a top track."""
    if (strip := find_user_keyframes_nla_strip(stack)) and strip.action:
        return strip.action
    action = compat.create_action(f"{stack.owner.name} Own Keys", stack.owner)
    action[_OWN_KEYS_KEY] = True
    tracks.add_top_nla_track_with_action(stack, _TRACK_NAME, action, "COMBINE")
    return action


def move_user_keyframes_track_to_top(stack: Stack) -> None:
    """Move the own keys above the user's other tracks."""
    if (strip := find_user_keyframes_nla_strip(stack)) and (action := strip.action):
        _remove_nla_strip(stack, strip)
        tracks.add_top_nla_track_with_action(stack, _TRACK_NAME, action, "COMBINE")


def measure_take_editable_frame_range(layer: Layer, fps: float) -> tuple[float, float]:
    """Return the open interval in which a key on a generated channel is an edit to the take."""
    (start, end), _, (ease_start, ease_end) = layer.measure_layer_keyframe_extent()
    margin = layer.get_ease_frame_count(fps)
    return min(start - margin, ease_start), max(end + margin, ease_end)


def select_user_owned_keyframes(layer: Layer, fps: float) -> dict[str, dict[int, Array]]:
    """Return, by data path and array index, the mask of the keys that are neither generated nor edits to the take."""
    kinds, (start, end) = layer.kinds, measure_take_editable_frame_range(layer, fps)

    def select_user_keyframes_of_fcurve(fcurve: FCurve) -> Array:
        frames, roles = ownership.read_keyframe_ownership_roles(fcurve)
        if fcurve.data_path not in kinds:
            return np.ones(len(frames), bool)
        return (roles == Role.USER) & ((frames <= start) | (frames >= end))

    masks = {
        path: {index: select_user_keyframes_of_fcurve(fcurve) for index, fcurve in fcurves.items()}
        for path, fcurves in keyframes.group_fcurves_by_path(layer.action).items()
    }
    return {path: by_index for path, by_index in masks.items() if any(mask.any() for mask in by_index.values())}


def has_user_edited_keyframes(action: Action) -> bool:
    """Return whether the user has inserted or changed any key of a take's `action`."""
    return any(
        ownership.is_user_edited_keyframe_role(ownership.read_keyframe_ownership_roles(curve)[1]).any()
        for curve in compat.get_fcurves(action)
    )


def move_user_keyframes_out_of_takes(stack: Stack, fps: float, keep_in_active_action: bool = False) -> None:
    """Move the user's keys out of the playing takes. Each key keeps its evaluated value.

    With `keep_in_active_action`, F-curves that `move_user_fcurves_to_active_layer` would move back stay where they are.
    """
    layers, active_layer = stack.list_playing_take_layers(), stack.find_layer_of_active_action()
    generated_paths = {path for layer in layers for path in layer.kinds}
    for layer in (*layers, *filter(None, [stack.find_placeholder_layer()])):
        keyframes.convert_samples_to_keyframes(layer.action)
        if not (masks := select_user_owned_keyframes(layer, fps)):
            continue
        user_strip = stack.find_user_nla_strip_for_layer(layer)
        if user_strip and get_nla_strip_frame_offset(user_strip) != 0:
            continue  # the user has retimed the whole action, so its keys stay together
        # The keys of a take without influence, and those of its placeholder, keep their stored values.
        influence = (layer.take.influence if layer.data.underlay else 1.0) or 1.0
        own_paths, fcurves_by_path = (
            set(get_user_keyframes_action_fcurves(stack)),
            keyframes.group_fcurves_by_path(layer.action),
        )
        for path, user_masks in masks.items():
            if path not in generated_paths and path not in own_paths:
                if not (keep_in_active_action and layer == active_layer and influence == 1):
                    _move_fcurves_to_user_action(stack, layer.action, fcurves_by_path[path], influence)
            elif not (user_strip and path in layer.kinds):
                _move_user_keys_out_of_take_layer(stack, layer, fcurves_by_path[path], user_masks, influence, fps)


def insert_masked_keys_into_top_layer(
    stack: Stack, selection: KeySelection, layers: Sequence[Layer], hold_action: Action | None, fps: float
) -> None:
    """Insert each key as an edit into the topmost of `layers` that plays on its frame, or else into the own keys.

    `hold_action` holds the channel's value outside the takes as long as the own keys do not.
    """
    path, remaining = selection.path, dict(selection.user_masks)
    frames = {index: ownership.read_keyframe_ownership_roles(fcurve)[0] for index, fcurve in selection.fcurves.items()}
    for layer in reversed(layers):
        if path in layer.kinds and layer.take.influence and not stack.find_user_nla_strip_for_layer(layer):
            start, end = measure_take_editable_frame_range(layer, fps)
            masks = {index: mask & (frames[index] > start) & (frames[index] < end) for index, mask in remaining.items()}
            _merge_offset_keys_into_action(
                stack, selection, masks, layer.action, layer.action, 1 / layer.take.influence
            )
            remaining = {index: mask & ~masks[index] for index, mask in remaining.items()}
    if any(mask.any() for mask in remaining.values()):
        action = ensure_user_keyframes_action(stack)
        if path in keyframes.group_fcurves_by_path(action):
            _merge_offset_keys_into_action(stack, selection, remaining, action, action)
        else:
            masks = {index: mask | selection.anchor_masks[index] for index, mask in remaining.items()}
            _merge_offset_keys_into_action(stack, selection, masks, action, hold_action)


def move_user_fcurves_to_active_layer(stack: Stack, active_layer: Layer | None) -> None:
    """Move into `active_layer` the own F-curves that evaluate equally there, and fit or remove the own keys' track."""
    if not ((strip := find_user_keyframes_nla_strip(stack)) and (action := strip.action)):
        return
    if active_layer and active_layer.take.influence == 1:
        excluded_paths = {path for layer in stack.list_playing_take_layers() for path in layer.kinds}
        excluded_paths |= {fcurve.data_path for fcurve in compat.get_fcurves(active_layer.action)}
        for fcurve in list(compat.get_fcurves(action)):
            if fcurve.data_path not in excluded_paths:
                keyframes.copy_fcurve(fcurve, active_layer.action, stack.owner)
                compat.get_fcurves(action).remove(fcurve)
    if compat.get_fcurves(action):
        tracks.fit_strip_to_action(strip)
    else:
        _remove_nla_strip(stack, strip)
        keyframes.remove_action_if_unused(action)


def convert_user_keys_to_plain_action(stack: Stack) -> None:
    """Turn the own keys into an ordinary action, which `tracks.restore_pushed_down_user_action` then activates."""
    if (strip := find_user_keyframes_nla_strip(stack)) and (action := strip.action):
        del action[_OWN_KEYS_KEY]
        if stack.list_strips_on_user_nla_tracks() == [strip]:
            strip.blend_type = "REPLACE"
        else:
            action[_FORMER_OWN_KEYS_KEY] = True
        stack.data.user_action = action


def is_former_user_keys_action_active(stack: Stack) -> bool:
    """Return whether the active action came from `convert_user_keys_to_plain_action` and adds to lower tracks."""
    action = stack.active_action
    return bool(action and _FORMER_OWN_KEYS_KEY in action and stack.animation.action_blend_type == "COMBINE")


def anchor_offsets_at_lower_keyframes(stack: Stack, layer: Layer | None) -> None:
    """Add the missing anchors to the own keys, and to the user's F-curves in `layer` or in the former own keys."""
    strip = find_user_keyframes_nla_strip(stack)
    actions = [strip and strip.action, stack.active_action if is_former_user_keys_action_active(stack) else None]
    curves = [(action, fcurve) for action in actions if action for fcurve in compat.get_fcurves(action)]
    if layer:
        curves += [
            (layer.action, each) for each in compat.get_fcurves(layer.action) if each.data_path not in layer.kinds
        ]
    missing_frames = list_missing_anchor_frames(stack, [fcurve for _, fcurve in curves])
    for (action, fcurve), frames in zip(curves, missing_frames, strict=True):
        if len(frames):
            keys = {name: values[[0] * len(frames)] for name, values in keyframes.read_keyframes(fcurve).items()}
            value = get_neutral_channel_values(stack.owner, fcurve.data_path)[fcurve.array_index]
            value *= -1 if fcurve.data_path.endswith("quaternion") and keys["co"][0, 1] < 0 else 1
            for attribute, offset in zip(keyframes.POINT_ATTRIBUTES, (0, -1, 1), strict=True):
                keys[attribute] = np.column_stack([frames + offset, np.full(len(frames), value)])
            keys["handle_left_type"][:] = keys["handle_right_type"][:] = keyframes.AUTO_CLAMPED
            keys["period"][:] = ownership.encode_keyframe_ownership_stamps(Role.ANCHOR, value)
            keyframes.insert_keyframes(action, fcurve, keys)


def list_missing_anchor_frames(stack: Stack, fcurves: Sequence[FCurve]) -> list[Array]:
    """Return, for each F-curve of offsets, the frames on which only the user's earlier strips key its channel."""
    if not fcurves:
        return []
    upper_actions = [layer.action for layer in stack.list_take_animation_layers()]
    lower_curves = [
        (compat.get_fcurves(strip.action, compat.get_action_slot(strip)), strip, offset)
        for strip in stack.list_strips_on_user_nla_tracks()
        if strip.action and _OWN_KEYS_KEY not in strip.action and strip.action not in upper_actions
        if (offset := get_nla_strip_frame_offset(strip)) is not None
    ]

    def find_missing_anchor_frames(fcurve: FCurve) -> Array:
        key_frames, lower_frames = ownership.read_keyframe_ownership_roles(fcurve)[0], np.zeros(0, np.float32)
        for curves, strip, offset in lower_curves if len(key_frames) and not fcurve.modifiers else ():
            if curves and (lower := curves.find(fcurve.data_path, index=fcurve.array_index)) and not lower.mute:
                frames = ownership.read_keyframe_points_and_periods(lower)[0][:, 0] + offset
                lower_frames = np.append(
                    lower_frames, frames[(strip.frame_start <= frames) & (frames <= strip.frame_end)]
                )
        return np.setdiff1d(lower_frames, key_frames)

    return [find_missing_anchor_frames(fcurve) for fcurve in fcurves]


def has_keys_continuing_take_pose(fcurve: FCurve) -> bool:
    """Return whether an own F-curve continues a take's pose."""
    return bool((ownership.read_keyframe_ownership_roles(fcurve)[1] == Role.ANCHOR).any())


def _remove_nla_strip(stack: Stack, strip: NlaStrip) -> None:
    for track in stack.tracks:
        if track.strips[:] == [strip]:
            stack.animation.nla_tracks.remove(track)
        elif strip in track.strips[:]:
            track.strips.remove(strip)


def _move_fcurves_to_user_action(stack: Stack, source: Action, fcurves: Mapping[int, FCurve], influence: float) -> None:
    """Move whole F-curves of one data path, with their modifiers, and apply `influence` to their values."""
    action = ensure_user_keyframes_action(stack)
    for index, fcurve in fcurves.items():
        copy = keyframes.copy_fcurve(fcurve, action, stack.owner)
        if influence != 1:
            keys = keyframes.read_keyframes(copy)
            defaults = get_neutral_channel_values(stack.owner, fcurve.data_path)
            for attribute in keyframes.POINT_ATTRIBUTES:
                values = evaluate_fcurves(fcurves, keys["co"][:, 0], defaults)
                values[:, index] = keys[attribute][:, 1]
                lower = np.broadcast_to(defaults, values.shape)
                keys[attribute][:, 1] = blend_values_in_nla_combine_mode(
                    fcurve.data_path, lower, values, defaults, influence
                )[:, index]
            keyframes.write_keyframes(copy, keys)
    for fcurve in fcurves.values():
        compat.get_fcurves(source).remove(fcurve)


def _move_user_keys_out_of_take_layer(
    stack: Stack, layer: Layer, fcurves: Mapping[int, FCurve], masks: Mapping[int, Array], influence: float, fps: float
) -> None:
    path = next(iter(fcurves.values())).data_path
    defaults = get_neutral_channel_values(stack.owner, path)

    def select_take_boundary_keyframes(fcurve: FCurve) -> Array:
        roles = ownership.read_keyframe_ownership_roles(fcurve)[1]
        anchors = roles == Role.EASE
        if not (layer.data.underlay or anchors.any()):  # a standalone take holds its first and last key
            indices = np.flatnonzero(ownership.is_generated_keyframe_role(roles))
            anchors[[*indices[:1], *indices[-1:]]] = True
        return anchors

    def compute_offsets(frames: Array) -> Array:
        values = evaluate_fcurves(fcurves, frames, defaults)
        return blend_values_in_nla_combine_mode(
            path, np.broadcast_to(defaults, values.shape), values, defaults, influence
        )

    anchor_masks = {index: select_take_boundary_keyframes(fcurve) for index, fcurve in fcurves.items()}
    other_layers = [other for other in stack.list_playing_take_layers() if other != layer]
    selection = KeySelection(path, fcurves, masks, anchor_masks, compute_offsets)
    insert_masked_keys_into_top_layer(stack, selection, other_layers, stack.data.base_pose_action, fps)
    for index, fcurve in fcurves.items():
        keyframes.remove_keyframes(layer.action, fcurve, masks[index])


def _merge_offset_keys_into_action(
    stack: Stack,
    selection: KeySelection,
    masks: Mapping[int, Array],
    action: Action,
    lower_action: Action | None,
    influence: float = 1.0,
) -> None:
    """Insert the keys of `masks` into `action`, each as its offset combined onto the value of `lower_action`."""
    defaults = get_neutral_channel_values(stack.owner, selection.path)
    lower_fcurves = keyframes.group_fcurves_by_path(lower_action).get(selection.path, {})
    evaluate_lower = partial(evaluate_fcurves, lower_fcurves, defaults=defaults)
    keys_by_index: dict[int, KeyframeArrays] = {}
    for index, mask in masks.items():
        if mask.any():
            keys = {name: values[mask] for name, values in keyframes.read_keyframes(selection.fcurves[index]).items()}
            frames = keys["co"][:, 0]
            offsets = selection.compute_offsets(frames)
            values = blend_values_in_nla_combine_mode(
                selection.path, evaluate_lower(frames), offsets, defaults, influence
            )[:, index]
            shifts = values - keys["co"][:, 1]
            for attribute in keyframes.POINT_ATTRIBUTES:
                keys[attribute][:, 1] += shifts
            roles = ownership.read_keyframe_ownership_roles(selection.fcurves[index])[1][mask]
            periods = np.where(roles == Role.USER, keys["period"], ownership.DEFAULT_PERIOD)
            anchor_stamps = ownership.encode_keyframe_ownership_stamps(Role.ANCHOR, keys["co"][:, 1])
            keys_by_index[index] = keys | {
                "period": np.where(selection.user_masks[index][mask], periods, anchor_stamps)
            }
    for index, keys in keys_by_index.items():  # only now, since `lower_action` may be `action`
        keyframes.insert_keyframes(action, selection.fcurves[index], keys)
