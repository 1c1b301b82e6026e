"""The data-blocks that a character's takes animate: its armature, and its meshes and their shape keys.

Each has a `Stack`, with one `Layer` for every take that animates it. Ranges are measured from the keys on each call.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from bpy.types import Action, AnimData, FCurve, Key, NlaStrip, NlaTrack, Object

from ...core.settings import Settings
from .. import compat
from ..properties import (
    PLACEHOLDER_KEY,
    LayerProperties,
    StackProperties,
    TakeProperties,
    get_armature_addon_properties,
    list_playing_takes,
)
from ..rig.channels import PropertyValue
from . import ownership
from .keyframes import ChannelKind
from .ownership import Role

TAKE_ID_KEY = "cospeech_take"
"""The custom property that identifies a take's action and every copy of it."""
BAKE_KEY = "cospeech_takes"
"""The custom property of a baked action: as JSON, a digest of each data path that no take animated."""
TRACK_PREFIX = "Gestures: "


class Extent(NamedTuple):
    """The frames of a layer's keys, in its action's time. Without ease keys, all three ranges are equal."""

    frames: tuple[float, float]
    """The first and the last generated key."""
    hold_frames: tuple[float, float]
    """The range in which the layer has its full influence."""
    ease_frames: tuple[float, float]


@dataclass
class _PlaceholderData:
    """The layer data of a placeholder action. It has no generated channels, so all of its keys are the user's."""

    action: Action | None
    underlay: Action | None
    crossfade: Action | None = None
    channels: str = "{}"


@dataclass(frozen=True)
class Layer:
    """The keys of one take on one data-block."""

    take: TakeProperties
    data: TakeProperties | LayerProperties | _PlaceholderData

    @property
    def action(self) -> Action:
        assert self.data.action
        return self.data.action

    @property
    def kinds(self) -> dict[str, ChannelKind]:
        """The kind of each generated data path."""
        return _parse_channel_kinds_json(self.data.channels)

    def list_generated_fcurves(self) -> list[FCurve]:
        """Return the F-curves of the generated data paths that have keys."""
        kinds = self.kinds
        return [
            curve for curve in compat.get_fcurves(self.action) if curve.data_path in kinds and curve.keyframe_points
        ]

    def get_ease_frame_count(self, fps: float) -> int:
        """Return the take's Ease setting in frames."""
        return max(round(_parse_ease_duration_s(self.take.settings) * fps), 1)

    def measure_layer_keyframe_extent(self) -> Extent:
        """Measure the keys as they are now. If no generated key remains, use the take's last known frames."""
        keys = [ownership.read_keyframe_points_and_periods(fcurve) for fcurve in self.list_generated_fcurves()]
        points = np.concatenate([np.zeros((0, 2), np.float32), *(points for points, _ in keys)])
        periods = np.concatenate([np.zeros(0, np.float32), *(periods for _, periods in keys)])
        roles = ownership.decode_keyframe_ownership_roles(points[:, 1], periods)
        frames = points[ownership.is_generated_keyframe_role(roles), 0]
        frames = frames if len(frames) else np.array(self.take.frames)
        hold_frames = np.append(frames, points[roles == Role.HOLD, 0])
        ease_frames = np.append(hold_frames, points[roles == Role.EASE, 0])
        return Extent(*((float(each.min()), float(each.max())) for each in (frames, hold_frames, ease_frames)))


@dataclass(frozen=True)
class Stack:
    """The animation of one data-block of the character `armature`."""

    armature: Object
    owner: Object | Key
    data: StackProperties

    @property
    def animation(self) -> AnimData:
        """The owner's animation data, which is created on first use."""
        return compat.ensure_animation_data(self.owner)

    @property
    def active_action(self) -> Action | None:
        return self.owner.animation_data.action if self.owner.animation_data else None

    @property
    def tracks(self) -> list[NlaTrack]:
        return list(self.owner.animation_data.nla_tracks) if self.owner.animation_data else []

    def list_take_animation_layers(self) -> list[Layer]:
        """Return the layers that still have their action, oldest first."""
        takes = get_armature_addon_properties(self.armature).takes
        if self.owner == self.armature:
            return [Layer(take, take) for take in takes if take.action]
        return [
            Layer(take, data)
            for take in takes
            for data in take.layers
            if data.action
            and get_editable_object_or_shape_keys(self.armature, data.target, data.is_shape_keys) == self.owner
        ]

    def list_playing_take_layers(self) -> list[Layer]:
        """Return the layers that play, from the bottom up."""
        layers = [layer for layer in self.list_take_animation_layers() if layer.take.is_playing]
        return sorted(layers, key=lambda layer: layer.take.priority)

    def find_animation_layer_of_take(self, take: TakeProperties | None) -> Layer | None:
        """Return the layer of `take`, if it animates this data-block."""
        return next((layer for layer in self.list_take_animation_layers() if layer.take == take), None)

    def find_layer_of_active_action(self) -> Layer | None:
        """Return the layer whose action is the active action."""
        action = self.active_action
        return next((layer for layer in self.list_take_animation_layers() if layer.action == action), None)

    def find_placeholder_layer(self) -> Layer | None:
        """Return the active action as a layer of the active take, if it is that take's placeholder."""
        action = self.active_action
        if not (action and PLACEHOLDER_KEY in action and (takes := list_playing_takes(self.armature))):
            return None
        return Layer(max(takes, key=lambda take: take.priority), _PlaceholderData(action, underlay=action))

    def list_addon_managed_nla_tracks(self) -> list[NlaTrack]:
        """Return the locked tracks of the base pose, the underlays and the takes, even if they were renamed."""
        locked_tracks = [track for track in self.tracks if track.lock]
        if all(track.name.startswith(TRACK_PREFIX) for track in locked_tracks):
            return locked_tracks
        layers = [layer for layer in self.list_take_animation_layers() if layer.data.underlay]
        derived_actions = [self.data.base_pose_action, *(layer.data.underlay for layer in layers)]
        derived_actions += [layer.data.crossfade for layer in layers]
        take_actions = [layer.action for layer in layers]

        def is_addon_managed_nla_strip(strip: NlaStrip) -> bool:
            is_take = strip.action in take_actions and get_nla_strip_frame_offset(strip) == 0
            return bool(strip.action) and (is_take or strip.action in derived_actions)

        return [
            track
            for track in locked_tracks
            if track.name.startswith(TRACK_PREFIX) or [*map(is_addon_managed_nla_strip, track.strips)] == [True]
        ]

    def list_strips_on_user_nla_tracks(self, include_muted: bool = False) -> list[NlaStrip]:
        """Return the action strips of the other tracks, from the bottom up. Meta strips are expanded."""
        managed_tracks = set(self.list_addon_managed_nla_tracks())
        tracks = [track for track in self.tracks if track not in managed_tracks and (include_muted or not track.mute)]
        return [strip for track in tracks for strip in iterate_action_strips(track, include_muted)]

    def find_user_nla_strip_for_layer(self, layer: Layer) -> NlaStrip | None:
        """Return the strip, if the user has pushed `layer` down onto a track of their own."""
        return next(
            (strip for strip in self.list_strips_on_user_nla_tracks(True) if strip.action == layer.action), None
        )

    def read_saved_user_pose_values(self) -> dict[str, PropertyValue]:
        """Return by data path the values that the takes' channels had before any take animated them."""
        return json.loads(self.data.user_pose_json or "{}")


def get_armature_nla_stack(armature: Object) -> Stack:
    """Return the stack of the armature object itself."""
    return Stack(armature, armature, get_armature_addon_properties(armature))


def list_character_nla_stacks(armature: Object) -> list[Stack]:
    """Return the armature's stack, then one for each other data-block that is still part of the character."""
    stacks = [get_armature_nla_stack(armature)]
    for data in get_armature_addon_properties(armature).targets:
        owner = get_editable_object_or_shape_keys(armature, data.target, data.is_shape_keys)
        if owner and all(stack.owner != owner for stack in stacks):
            stacks.append(Stack(armature, owner, data))
    return stacks


def is_part_of_character(armature: Object, obj: Object | None) -> bool:
    """Return whether `armature` deforms `obj` or is its ancestor."""
    return bool(obj) and (armature in (obj, obj.find_armature()) or is_part_of_character(armature, obj.parent))


def get_editable_object_or_shape_keys(
    armature: Object, target: Object | None, is_shape_keys: bool
) -> Object | Key | None:
    """Return `target` or its shape keys. None if they are linked, or belong to the original of a duplicate."""
    if not (target and is_part_of_character(armature, target)):
        return None
    owner = cast("Any", target.data).shape_keys if is_shape_keys else target
    return owner if owner and owner.is_editable else None


def iterate_action_strips(container: NlaTrack | NlaStrip, include_muted: bool = True) -> Iterator[NlaStrip]:
    """Yield the strips of `container` that have an action, also those inside meta strips."""
    for strip in container.strips:
        if include_muted or not strip.mute:
            yield from [strip] if strip.action else iterate_action_strips(strip, include_muted)


def get_nla_strip_frame_offset(strip: NlaStrip) -> float | None:
    """Return the scene frame minus the action frame, or None if the strip is scaled, repeated or reversed."""
    if strip.use_reverse or strip.use_animated_time or max(abs(strip.scale - 1), abs(strip.repeat - 1)) > 1e-4:
        return None
    return round(strip.frame_start - strip.action_frame_start, 3)


def convert_action_to_scene_frames(strip: NlaStrip | None, frames: tuple[float, float]) -> tuple[float, float]:
    """Return the range in which `strip` plays the action frames `frames`. Without a strip, return `frames`."""
    if not strip:
        return frames
    if (offset := get_nla_strip_frame_offset(strip)) is None:
        return strip.frame_start, strip.frame_end
    start, end = np.clip(np.add(frames, offset), strip.frame_start, strip.frame_end).tolist()
    return start, end


@lru_cache(maxsize=64)
def _parse_ease_duration_s(settings_json: str) -> float:
    return Settings.from_json(settings_json).ease_s


@lru_cache(maxsize=64)
def _parse_channel_kinds_json(text: str) -> dict[str, ChannelKind]:
    return json.loads(text)
