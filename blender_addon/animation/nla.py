"""Stacks a character's takes on top of its existing animation in the NLA.

From the bottom up, each animated data-block has:

- the base pose, with the values of unkeyed channels, since the NLA resets every channel that it does not play;
- the user's tracks, the action that was active, and the own keys (see `user_keys`);
- an underlay for each take, which resets the channels that the take replaces to their default values;
- the takes in Combine mode, each of which fades out wherever a higher one plays, and may have a crossfade below it
  (see `easing`).

One editable action thus replaces the arms and adds to the torso and the head, and the lower tracks stay editable. A
take with nothing below it is standalone: it is the active action and has no tracks. The tracks that this module manages
are locked. Once the user unlocks one, it is treated as the user's.
"""

import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import cast, get_args

import bpy
import numpy as np
from bpy.types import Action, FCurve, NlaStrip, Object

from ...core.errors import CospeechError
from .. import compat
from ..properties import PLACEHOLDER_KEY, TakeProperties, get_armature_addon_properties
from ..rig import channels
from . import easing, keyframes, tracks, user_keys
from .blending import get_neutral_channel_values
from .keyframes import ChannelKeys, ChannelKind
from .stacks import (
    BAKE_KEY,
    Extent,
    Layer,
    Stack,
    get_armature_nla_stack,
    get_nla_strip_frame_offset,
    list_character_nla_stacks,
)

_TRANSIENT_KINDS: tuple[ChannelKind, ...] = ("switch", "face")
"""These have the user's values outside a take. The others may hold the take's first and last pose."""
_TEMPORARY_KEY = "cospeech_temporary"


def require_playable_nla(armature: Object) -> None:
    """Raise CospeechError if a soloed track or a disabled NLA would prevent a take from playing."""
    for stack in list_character_nla_stacks(armature):
        used_tracks = [track for track in stack.tracks if track.strips]
        if solo_track := next((track for track in used_tracks if track.is_solo), None):
            raise CospeechError(
                f"The NLA track '{solo_track.name}' is soloed, so a take would not play. Turn its star off."
            )
        if any(not track.mute for track in used_tracks) and not stack.animation.use_nla:
            raise CospeechError(
                f"The NLA of '{stack.owner.name}' is switched off, so a take cannot go on top. Switch it on."
            )


def list_user_nla_strips(armature: Object) -> list[NlaStrip]:
    """Return the unmuted action strips on the user's unmuted tracks, including that of the own keys."""
    return get_armature_nla_stack(armature).list_strips_on_user_nla_tracks()


def list_user_nla_fcurves(armature: Object) -> list[tuple[FCurve, NlaStrip]]:
    """Return the unmuted F-curves of `list_user_nla_strips`, each with its strip."""
    return [(fcurve, strip) for strip in list_user_nla_strips(armature) for fcurve in list_nla_strip_fcurves(strip)]


def list_nla_strip_fcurves(strip: NlaStrip) -> list[FCurve]:
    """Return the unmuted F-curves that `strip` plays."""
    return [fcurve for fcurve in compat.get_fcurves(strip.action, compat.get_action_slot(strip)) if not fcurve.mute]


def remove_take_nla_tracks(stack: Stack) -> None:
    """Unassign the takes and remove their tracks. A take that is on one of the user's tracks keeps its underlay."""
    placeholder = stack.find_placeholder_layer()
    if placeholder or stack.find_layer_of_active_action():
        stack.animation.action = None
        keyframes.remove_action_if_unused(placeholder and placeholder.action)
        tracks.set_active_action_blend_mode(stack.animation, "REPLACE")
    layers = stack.list_take_animation_layers()
    user_actions = [strip.action for strip in stack.list_strips_on_user_nla_tracks(include_muted=True)]
    retained = [stack.data.base_pose_action, *(layer.data.underlay for layer in layers if layer.action in user_actions)]
    for track in stack.list_addon_managed_nla_tracks():
        if not any(strip.action and strip.action in retained for strip in track.strips):
            stack.animation.nla_tracks.remove(track)
    for layer in layers:
        crossfade, layer.data.crossfade = layer.data.crossfade, None
        keyframes.remove_action_if_unused(crossfade)
        if layer.action not in user_actions:
            underlay, layer.data.underlay = layer.data.underlay, None
            keyframes.remove_action_if_unused(underlay)


def mute_nla_strips_of_stopped_takes(stack: Stack) -> None:
    """Make each take that the user has pushed down play only if its `is_playing` is set."""
    for layer in stack.list_take_animation_layers():
        for strip in (strip for track in stack.tracks for strip in track.strips):
            if strip.action and strip.action in (layer.action, layer.data.underlay):
                strip.mute = not layer.take.is_playing


def build_nla_tracks_for_takes(stack: Stack, active_take: TakeProperties | None, fps: float) -> None:
    """After `remove_take_nla_tracks`, play the takes whose `is_playing` is set, with `active_take` as the active
    action."""
    mute_nla_strips_of_stopped_takes(stack)
    playing_layers = stack.list_playing_take_layers()
    layers = [layer for layer in playing_layers if not stack.find_user_nla_strip_for_layer(layer)]
    active_layer = next((layer for layer in layers if layer.take == active_take), None)
    user_pose = _record_or_restore_user_pose(stack, playing_layers)
    user_keys.anchor_offsets_at_lower_keyframes(stack, active_layer)
    user_keys.move_user_fcurves_to_active_layer(stack, active_layer)
    if not playing_layers:
        remove_base_pose_nla_track(stack)
        user_keys.convert_user_keys_to_plain_action(stack)
        if not stack.active_action:
            tracks.restore_pushed_down_user_action(stack)
        return
    if active_layer and stack.active_action:
        _write_base_pose_action(stack, {})  # first, since a track cannot be added below another
        tracks.push_down_user_action(stack)
    posed_paths = {path for path, value in user_pose.items() if not _is_default_channel_value(stack, path, value)}
    is_standalone = (
        playing_layers == [active_layer]
        and playing_layers[0].take.influence == 1
        and not (posed_paths or stack.list_strips_on_user_nla_tracks())
        and "switch" not in playing_layers[0].kinds.values()
    )
    eased_kinds = _TRANSIENT_KINDS if is_standalone else get_args(ChannelKind)
    extents = [easing.update_ease_keyframes(stack.owner, layer, eased_kinds, fps) for layer in layers]
    if is_standalone:
        remove_base_pose_nla_track(stack)
    else:
        stack.animation.use_nla = True
        held_paths = _select_pose_holding_data_paths(stack, playing_layers, posed_paths)
        _write_base_pose_action(stack, _compute_base_pose_keys(stack, user_pose, held_paths))
        _add_nla_tracks_for_layers(stack, layers, extents, active_layer, held_paths, fps)
        _align_reset_strips_to_user_strips(stack, playing_layers)
    if active_layer and not active_layer.take.influence:
        placeholder = compat.create_action(f"{stack.owner.name} Keys", stack.owner)
        placeholder[PLACEHOLDER_KEY] = True
        compat.assign_action(stack.owner, placeholder)
        tracks.set_active_action_blend_mode(stack.animation, "COMBINE")
    elif active_layer:
        compat.assign_action(stack.owner, active_layer.action)
        blend_type = "REPLACE" if is_standalone else "COMBINE"
        tracks.set_active_action_blend_mode(stack.animation, blend_type, active_layer.take.influence)


def remove_base_pose_nla_track(stack: Stack) -> None:
    """Remove the bottom track and its action."""
    action, stack.data.base_pose_action = stack.data.base_pose_action, None
    for track in stack.tracks:
        if action and [strip.action for strip in track.strips] == [action]:
            stack.animation.nla_tracks.remove(track)
    keyframes.remove_action_if_unused(action)


@contextmanager
def temporarily_solo_take(armature: Object, take: TakeProperties | None) -> Generator[None]:
    """Temporarily play on the armature only `take` or, if it is None, everything except the takes."""
    stack, animation = get_armature_nla_stack(armature), armature.animation_data
    if not (animation and get_armature_addon_properties(armature).takes):
        yield
        return
    used_nla, was_tweaking = animation.use_nla, animation.use_tweak_mode
    if was_tweaking:
        animation.use_tweak_mode = False
    action, slot = animation.action, compat.get_action_slot(animation)
    managed_tracks = [track for track in stack.list_addon_managed_nla_tracks() if not track.mute]
    try:
        for track in managed_tracks:
            track.mute = True
        if layer := stack.find_animation_layer_of_take(take):
            animation.use_nla = False
            compat.assign_action(armature, _get_action_shifted_to_scene_time(stack, layer))
        else:
            if active_layer := stack.find_layer_of_active_action():
                compat.assign_action(armature, _copy_user_fcurves(stack, active_layer))
            elif action and BAKE_KEY in action:
                animation.action = None
            for path, value in stack.read_saved_user_pose_values().items():
                channels.set_property_by_path(armature, path, value)
        yield
    finally:
        for track in managed_tracks:
            track.mute = False
        animation.use_nla = used_nla
        compat.assign_action(armature, action, slot)
        if was_tweaking:
            animation.use_tweak_mode = True
        remove_temporary_actions()


def remove_temporary_actions() -> None:
    """Delete the unused actions of `temporarily_solo_take`. A copy of the armature may have outlived that context."""
    for action in [action for action in bpy.data.actions if _TEMPORARY_KEY in action]:
        keyframes.remove_action_if_unused(action)


def _get_action_shifted_to_scene_time(stack: Stack, layer: Layer) -> Action:
    if not ((strip := stack.find_user_nla_strip_for_layer(layer)) and (offset := get_nla_strip_frame_offset(strip))):
        return layer.action
    action = keyframes.copy_action(layer.action)
    action[_TEMPORARY_KEY] = True
    keyframes.shift_action_keyframes(action, offset)
    return action


def _copy_user_fcurves(stack: Stack, layer: Layer) -> Action | None:
    if not (fcurves := [curve for curve in compat.get_fcurves(layer.action) if curve.data_path not in layer.kinds]):
        return None
    action = compat.create_action("Temporary", stack.owner)
    action[_TEMPORARY_KEY] = True
    for fcurve in fcurves:
        keyframes.copy_fcurve(fcurve, action, stack.owner)
    return action


def _is_default_channel_value(stack: Stack, path: str, value: channels.PropertyValue) -> bool:
    values = np.abs(value) if path.endswith("quaternion") else value
    defaults = get_neutral_channel_values(stack.owner, path)[: np.size(value)]
    return np.allclose(values, defaults, atol=2e-3)


def _record_or_restore_user_pose(stack: Stack, playing_layers: Sequence[Layer]) -> dict[str, channels.PropertyValue]:
    """Record a channel's value when the first take animates it, and restore it when none does. Return the record."""
    user_pose, owner = stack.read_saved_user_pose_values(), cast("Object", stack.owner)
    animated_paths = {path for layer in playing_layers for path in layer.kinds}
    for path in animated_paths ^ user_pose.keys():
        if path not in animated_paths:
            channels.set_property_by_path(owner, path, user_pose.pop(path))
        else:
            with suppress(ValueError):  # the bone or the shape key was deleted
                user_pose[path] = channels.read_property_value(owner, path)
    stack.data.user_pose_json = json.dumps(user_pose, sort_keys=True) if user_pose else ""
    return user_pose


def _select_pose_holding_data_paths(stack: Stack, layers: Sequence[Layer], posed_paths: set[str]) -> set[str]:
    """Return the paths that hold a take's first and last pose, as in a standalone take, instead of a T-pose.

    That is the whole body if the user has neither posed nor animated anything, and otherwise arms that they have not.
    """
    kinds = {path: kind for layer in layers for path, kind in layer.kinds.items()}
    if "switch" in kinds.values():
        return set()
    own_keys_strip = user_keys.find_user_keyframes_nla_strip(stack)
    user_strips = [strip for strip in stack.list_strips_on_user_nla_tracks() if strip != own_keys_strip]
    if not (posed_paths or user_strips):
        own_fcurves = user_keys.get_user_keyframes_action_fcurves(stack)
        keyed_paths = {
            path
            for path, curves in own_fcurves.items()
            if not any(map(user_keys.has_keys_continuing_take_pose, curves.values()))
        }
        return {path for path, kind in kinds.items() if kind not in _TRANSIENT_KINDS} - keyed_paths
    arm_paths = {path for path, kind in kinds.items() if kind == "replaces"}
    keyed_paths = {fcurve.data_path for strip in user_strips for fcurve in list_nla_strip_fcurves(strip)}
    return arm_paths if arm_paths.isdisjoint(posed_paths | keyed_paths) else set()


def _compute_base_pose_keys(
    stack: Stack, user_pose: Mapping[str, channels.PropertyValue], held_paths: set[str]
) -> ChannelKeys:
    """The oldest playing take provides the held poses, so that adding another take does not change them."""
    keys: ChannelKeys = {
        (path, index): [(0, float(value))]
        for path, values in user_pose.items()
        for index, value in enumerate(np.atleast_1d(values))
    }
    remaining_paths = set(held_paths)
    for layer in stack.list_take_animation_layers():
        if layer.take.is_playing and not remaining_paths.isdisjoint(layer.kinds):
            frames = sorted(set(layer.measure_layer_keyframe_extent().hold_frames))
            for fcurve in layer.list_generated_fcurves():
                if fcurve.data_path in remaining_paths and not fcurve.mute:
                    keys[fcurve.data_path, fcurve.array_index] = [(frame, fcurve.evaluate(frame)) for frame in frames]
            remaining_paths -= layer.kinds.keys()
    for strip in stack.list_strips_on_user_nla_tracks():
        for fcurve in list_nla_strip_fcurves(strip):
            keys.pop((fcurve.data_path, fcurve.array_index), None)
    return keys


def _write_base_pose_action(stack: Stack, keys: ChannelKeys) -> None:
    action = stack.data.base_pose_action or compat.create_action(f"{stack.owner.name} Pose", stack.owner)
    stack.data.base_pose_action = action
    keyframes.replace_action_fcurves(action, keys)
    if strips := [strip for track in stack.tracks for strip in track.strips if strip.action == action]:
        tracks.fit_strip_to_action(strips[0])
    else:
        tracks.add_locked_nla_track_strip(stack, "Pose", action, "REPLACE")


def _add_nla_tracks_for_layers(
    stack: Stack,
    layers: Sequence[Layer],
    extents: Sequence[Extent],
    active_layer: Layer | None,
    held_paths: set[str],
    fps: float,
) -> None:
    """Add the underlays and then the strips. The active layer is last, and gets a strip only without influence."""
    user_fcurves = {
        (fcurve.data_path, fcurve.array_index): fcurve
        for strip in stack.list_strips_on_user_nla_tracks()
        for fcurve in list_nla_strip_fcurves(strip)
    }
    reset_paths = [
        {path for path, kind in layer.kinds.items() if kind != "adds" or path in held_paths} for layer in layers
    ]
    fades = [easing.compute_crossfade_extent(extent, extents[:index], fps) for index, extent in enumerate(extents)]
    strip_influences: list[tracks.InfluenceKeys] = []
    for index, (layer, extent) in enumerate(zip(layers, extents, strict=True)):
        start, end = extent.ease_frames
        upper_indices = [
            upper
            for upper in range(index + 1, len(layers))
            if extents[upper].ease_frames[0] < end and start < extents[upper].ease_frames[1]
        ]
        uppers = {upper: (fades[upper], layers[upper].take.influence) for upper in upper_indices}
        strip_influences.append(
            easing.compute_strip_influence_keyframes(layer.take.influence, None, [*uppers.values()])
        )
        # A channel that the upper take lacks returns to the user's animation, not to its default value.
        partial_uppers = [uppers[upper] for upper in uppers if not reset_paths[index] <= reset_paths[upper]]
        underlay = layer.data.underlay = compat.create_action(f"{layer.action.name} Underlay", stack.owner)
        keyframes.replace_action_fcurves(
            underlay, _compute_channel_reset_keyframes(stack, layer, reset_paths[index], user_fcurves, start)
        )
        strip = tracks.add_locked_nla_track_strip(stack, f"{layer.take.name} Underlay", underlay, "REPLACE")
        _set_reset_strip_range_and_influence(
            strip, extent, easing.compute_strip_influence_keyframes(layer.take.influence, fades[index], partial_uppers)
        )
    for layer, extent, fade, influence_keys in zip(layers, extents, fades, strip_influences, strict=True):
        actions = {layer.take.name: layer.action} if layer != active_layer or not layer.take.influence else {}
        if fade != extent:
            crossfade = layer.data.crossfade = compat.create_action(f"{layer.action.name} Crossfade", stack.owner)
            keyframes.replace_action_fcurves(
                crossfade, easing.compute_crossfade_keyframes(stack.owner, layer, extent, fade)
            )
            actions = {f"{layer.take.name} Crossfade": crossfade} | actions
        for name, action in actions.items():
            strip = tracks.add_locked_nla_track_strip(stack, name, action, "COMBINE")
            tracks.set_nla_strip_influence_keys(strip, influence_keys)


def _compute_channel_reset_keyframes(
    stack: Stack, layer: Layer, paths: set[str], user_fcurves: Mapping[tuple[str, int], FCurve], frame: float
) -> ChannelKeys:
    keys: ChannelKeys = {}
    for fcurve in layer.list_generated_fcurves():
        path, index = channel = fcurve.data_path, fcurve.array_index
        if path in paths and not (fcurve.mute or (fcurve.group and fcurve.group.mute)):
            # The NLA blends quaternions by component, so the rest pose must have the sign of the lower track.
            is_negated = (
                path.endswith("quaternion") and channel in user_fcurves and user_fcurves[channel].evaluate(frame) < 0
            )
            keys[channel] = [(frame, get_neutral_channel_values(stack.owner, path)[index] * (-1 if is_negated else 1))]
    return keys


def _set_reset_strip_range_and_influence(strip: NlaStrip, extent: Extent, influence_keys: tracks.InfluenceKeys) -> None:
    strip.extrapolation, strip.use_sync_length = "NOTHING", False
    tracks.set_nla_strip_frame_range(strip, *extent.ease_frames)
    tracks.set_nla_strip_influence_keys(strip, influence_keys)


def _align_reset_strips_to_user_strips(stack: Stack, layers: Sequence[Layer]) -> None:
    """Move the underlay of each take that the user has pushed down to the frames on which that take now plays."""
    for layer in layers:
        if (user_strip := stack.find_user_nla_strip_for_layer(layer)) and (
            offset := get_nla_strip_frame_offset(user_strip)
        ) is not None:
            extent = Extent(*((start + offset, end + offset) for start, end in layer.measure_layer_keyframe_extent()))
            for strip in (strip for track in stack.list_addon_managed_nla_tracks() for strip in track.strips):
                if strip.action == layer.data.underlay:
                    _set_reset_strip_range_and_influence(
                        strip, extent, easing.compute_strip_influence_keyframes(layer.take.influence, extent, ())
                    )
