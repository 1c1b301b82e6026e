"""Flattens a character's takes and its other animation into one action for each data-block, for export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from bpy.types import Action, FCurve, NlaStrip, Object, Scene

from ...core.errors import CospeechError
from ...core.types import Array
from .. import compat, properties
from ..rig.armature import split_pose_bone_data_path
from ..rig.channels import read_property_value
from ..task_runner import SteppedTask, TaskStep, sample_callback_on_scene_frames
from . import bake_edits, editing, keyframes, nla, tracks, user_keys
from .stacks import Stack, get_nla_strip_frame_offset, list_character_nla_stacks


@dataclass(frozen=True, eq=False)
class _BakePlan:
    """The baked action of one data-block, and its channels that depend on several layers and must be sampled."""

    stack: Stack
    action: Action
    sampled_paths: list[str]
    frames: list[float]
    """Frames that the samples must span."""
    is_truncated: bool
    """A sampled channel never ends, as in a cycle, so the user's tracks must play outside the keys."""


def bake_takes_to_action(armature: Object, scene: Scene) -> SteppedTask[Action]:
    """Return the armature's new active action. Its sources stay in the take list and in the NLA.

    Each mesh whose shape keys a take animates gets a baked action too. Raises CospeechError if no take is playing.
    """
    editing.rebuild_take_nla_tracks(armature, scene)
    if not properties.list_playing_takes(armature):
        raise CospeechError(f"'{armature.name}' plays no take, so there is nothing to bake.")
    plans: list[_BakePlan] = []
    try:
        plans.extend(
            _copy_unblended_fcurves(stack)
            for stack in list_character_nla_stacks(armature)
            if stack.list_playing_take_layers()
        )
        yield TaskStep("Baking", 0.0)
        yield from _bake_blended_channels_per_frame(scene, plans)
        _replace_takes_with_baked_actions(armature, scene, plans)
    finally:
        for plan in plans:
            keyframes.remove_action_if_unused(plan.action)
    return plans[0].action


def _copy_unblended_fcurves(stack: Stack) -> _BakePlan:
    """Copy the F-curves that alone determine their channel, so that these keep their sparse keys and their cycles."""
    animation, layers = stack.animation, stack.list_playing_take_layers()
    strips = stack.list_strips_on_user_nla_tracks()
    has_tracks = any(track.strips and not track.mute for track in stack.tracks)
    active_fcurves = [*compat.get_fcurves(animation.action, compat.get_action_slot(animation))]
    is_active_exact = not has_tracks or (
        (animation.action_influence, animation.action_extrapolation) == (1, "HOLD")
        and animation.action_blend_type in ("REPLACE", "COMBINE")
    )
    sources: list[tuple[Sequence[FCurve], bool]] = [(active_fcurves, is_active_exact)]
    sources += [(nla.list_nla_strip_fcurves(strip), _strip_evaluates_as_active_action(strip)) for strip in strips]
    if has_tracks:
        sources += [
            (compat.get_fcurves(layer.action)[:], False) for layer in layers if layer.action != animation.action
        ]
        sources += [(compat.get_fcurves(stack.data.base_pose_action)[:], False)]
    path_sources: dict[str, dict[int, bool]] = {}
    for source_index, (fcurves, is_exact) in enumerate(sources):
        for fcurve in fcurves:
            if fcurve.data_path not in keyframes.SLIDER_PATHS:
                path_sources.setdefault(fcurve.data_path, {})[source_index] = is_exact
    copied_paths = {path for path, by_source in path_sources.items() if [*by_source.values()] == [True]}
    action = compat.create_action(f"{stack.owner.name} Baked", stack.owner)
    for fcurve in (fcurve for fcurves, _ in sources for fcurve in fcurves if fcurve.data_path in copied_paths):
        keyframes.copy_fcurve(fcurve, action, stack.owner)
    sampled_paths = [
        path for path in path_sources if path not in copied_paths and _is_numeric_property_path(stack, path)
    ]
    frames = [frame for layer in layers for frame in layer.action.curve_frame_range]
    frames += animation.action.curve_frame_range[:] if animation.action else ()
    frames += [frame for strip in strips for frame in _get_strip_keyed_frame_range(strip)]
    extrapolated_paths = {
        fcurve.data_path for fcurves, _ in sources for fcurve in fcurves if keyframes.is_fcurve_extrapolated(fcurve)
    }
    is_truncated = not extrapolated_paths.isdisjoint(sampled_paths)
    for fcurve in compat.get_fcurves(action) if is_truncated else ():
        # Blender treats an action as endless unless each curve's last modifier is Limits. This one limits nothing.
        if fcurve.modifiers:
            fcurve.modifiers.new("LIMITS")
    return _BakePlan(stack, action, sampled_paths, frames, is_truncated)


def _strip_evaluates_as_active_action(strip: NlaStrip) -> bool:
    assert strip.action
    start, end = strip.action.curve_frame_range
    is_unbounded = any(map(keyframes.is_fcurve_extrapolated, nla.list_nla_strip_fcurves(strip)))
    return (
        (get_nla_strip_frame_offset(strip), strip.extrapolation, strip.blend_in, strip.blend_out) == (0, "HOLD", 0, 0)
        and strip.blend_type in ("REPLACE", "COMBINE")
        and not strip.use_animated_influence
        and strip.frame_start <= start
        and strip.frame_end >= (tracks.UNBOUNDED_FRAME_RANGE[1] if is_unbounded else end)
    )


def _get_strip_keyed_frame_range(strip: NlaStrip) -> Sequence[float]:
    assert strip.action
    if strip.frame_end >= tracks.UNBOUNDED_FRAME_RANGE[1]:
        return strip.action.curve_frame_range[:]
    return strip.frame_start - 1, strip.frame_end + 1  # a strip may stop playing outside its range


def _bake_blended_channels_per_frame(scene: Scene, plans: Sequence[_BakePlan]) -> SteppedTask[None]:
    """Key the evaluated value of each sampled channel on every frame, except inside runs of equal values."""
    properties_to_sample = [(plan, path) for plan in plans for path in plan.sampled_paths]
    if not properties_to_sample:
        return
    endpoints = [scene.frame_start, scene.frame_end, *(frame for plan in plans for frame in plan.frames)]
    frames = np.arange(math.floor(min(endpoints)), math.ceil(max(endpoints)) + 1)

    def read_animated_property_values() -> Array:
        values = [
            value for plan, path in properties_to_sample for value in _read_property_value_components(plan.stack, path)
        ]
        return np.array(values, np.float32)

    rows = yield from sample_callback_on_scene_frames(scene, frames.tolist(), read_animated_property_values, "Baking")
    channels = [
        (plan.action, path, index)
        for plan, path in properties_to_sample
        for index in range(len(_read_property_value_components(plan.stack, path)))
    ]
    for (action, path, index), values in zip(channels, np.array(rows).T, strict=True):
        is_changing = np.diff(values) != 0
        needs_key = np.append(True, is_changing) | np.append(is_changing, True)
        keys = {
            "co": np.stack([frames, values], 1)[needs_key],
            "interpolation": np.full(needs_key.sum(), keyframes.LINEAR),
        }
        keyframes.write_keyframes(compat.create_fcurve(action, path, index, split_pose_bone_data_path(path)[0]), keys)
        yield TaskStep("Baking", 1.0)


def _replace_takes_with_baked_actions(armature: Object, scene: Scene, plans: Sequence[_BakePlan]) -> None:
    """Stop the takes, and play the baked actions in Replace mode above the user's tracks."""
    editing.detach_takes_for_editing(armature, scene)
    for plan in plans:
        bake_edits.stamp_and_hash_baked_keyframes(
            plan.action, {path for each in plan.stack.list_playing_take_layers() for path in each.kinds}
        )
    for take in properties.get_armature_addon_properties(armature).takes:
        take.is_baked, take.is_playing = take.is_playing, False
    for plan in plans:
        stack = plan.stack
        nla.mute_nla_strips_of_stopped_takes(stack)
        if not plan.is_truncated:
            nla.remove_base_pose_nla_track(stack)
        user_keys.move_user_fcurves_to_active_layer(stack, None)
        if stack.active_action:
            tracks.push_down_user_action(stack)
        compat.assign_action(stack.owner, plan.action)
        tracks.set_active_action_blend_mode(stack.animation, "REPLACE", 1, "NOTHING" if plan.is_truncated else "HOLD")


def _read_property_value_components(stack: Stack, path: str) -> Sequence[float]:
    value = read_property_value(cast("Object", stack.owner), path)
    return (value,) if isinstance(value, int | float) else value


def _is_numeric_property_path(stack: Stack, path: str) -> bool:
    """Exclude missing bones, which imported actions often key, and enums, which the lower tracks keep playing."""
    try:
        return not isinstance(stack.owner.path_resolve(path), str)
    except ValueError:
        return False
