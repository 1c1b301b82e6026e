"""Resolves strips to frames of a character's scene, through meta strips, nested scenes and edit scenes.

An edit scene is another scene that shows the character's scene in a scene strip.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import inf
from typing import TYPE_CHECKING, Literal, cast

import bpy

from .. import compat

if TYPE_CHECKING:  # the strip types have other names before Blender 4.4
    from bpy.types import MetaStrip, Scene, SceneStrip, SequenceEditor, Strip

StripType = Literal["SOUND", "MOVIE", "TEXT"]


def get_scene_fps(scene: Scene) -> float:
    """Return the exact frame rate, such as 29.97."""
    return scene.render.fps / scene.render.fps_base


@dataclass(frozen=True)
class TimelineView:
    """The transform from a strip container's frames to the character's scene, and what its strips inherit."""

    fps: float
    """The rate at which the frames of the character's scene play."""
    frame_offset: float = 0.0
    frame_scale: float = 1.0
    frame_start: float = -inf
    frame_end: float = inf
    """Exclusive. Strips are clipped to this range of scene frames."""
    channel: int = 0
    channel_name: str = ""
    """The channel of the outermost strip, which is the one that the user sees."""
    parent_names: tuple[str, ...] = ()
    mute_reason: str = ""
    """A message that explains why Blender plays nothing here, or an empty string."""
    gain: float = 1.0

    def convert_container_to_scene_frame(self, strip_frame: float) -> float:
        """Convert a frame of the container to a frame of the character's scene."""
        return strip_frame * self.frame_scale + self.frame_offset


@dataclass(frozen=True)
class ResolvedStrip:
    """A strip, with a view whose `frame_start` and `frame_end` are the scene frames on which it plays."""

    strip: Strip
    view: TimelineView

    def matches_strip_or_container_name(self, name: str) -> bool:
        """Return whether `name` is the strip's name, or that of a meta or scene strip that contains it."""
        return name in (self.strip.name, *self.view.parent_names)

    def is_strip_on_sequencer_channel(self, channel: str) -> bool:
        """Match `channel`, ignoring case, against the channel's name, "Channel N" and "N"."""
        names = (self.view.channel_name.casefold(), f"channel {self.view.channel}", str(self.view.channel))
        return channel.strip().casefold() in names


def iterate_flattened_sequencer_strips(scene: Scene, strip_type: StripType) -> Iterator[ResolvedStrip]:
    """Iterate lazily over the strips of `strip_type` in the first timeline that has any.

    The order is `scene` itself, its edit scenes, and then the workspace's sequencer scene.
    """
    for timeline_scene, views in _iterate_sequencer_timelines(scene):
        resolved_strips = chain.from_iterable(
            _flatten_sequencer_strips_of_scene(timeline_scene, view, strip_type, (scene,)) for view in views
        )
        if first_strip := next(resolved_strips, None):
            return chain([first_strip], resolved_strips)
    return iter(())


def find_scene_with_sequencer_strips(scene: Scene, strip_type: StripType) -> tuple[Scene, TimelineView]:
    """Return the scene that `iterate_flattened_sequencer_strips` reads and its first view.

    With no such strips, `scene`.
    """
    for timeline_scene, views in _iterate_sequencer_timelines(scene):
        if any(
            next(_flatten_sequencer_strips_of_scene(timeline_scene, view, strip_type, (scene,)), None) for view in views
        ):
            return timeline_scene, views[0]
    return scene, TimelineView(get_scene_fps(scene))


def filter_strips_by_name_or_channel(resolved_strips: Iterable[ResolvedStrip], name: str) -> list[ResolvedStrip]:
    """Return the strips called `name` or, if there are none, the strips on the channel `name`."""
    candidates = list(resolved_strips)
    named_strips = [resolved for resolved in candidates if resolved.matches_strip_or_container_name(name)]
    return named_strips or [resolved for resolved in candidates if resolved.is_strip_on_sequencer_channel(name)]


def list_sequencer_channel_names(resolved_strips: Iterable[ResolvedStrip]) -> list[str]:
    """Return the names of the strips' channels, ordered by channel number."""
    return [
        name
        for _, name in sorted({(resolved.view.channel, resolved.view.channel_name) for resolved in resolved_strips})
    ]


def _iterate_sequencer_timelines(scene: Scene) -> Iterator[tuple[Scene, list[TimelineView]]]:
    fps = get_scene_fps(scene)
    yield scene, [TimelineView(fps)]
    for edit_scene in bpy.data.scenes:
        if edit_scene != scene and (views := _build_scene_strip_time_mappings(edit_scene, scene)):
            yield edit_scene, views
    sequencer_scene = getattr(bpy.context.workspace, "sequencer_scene", None)
    if sequencer_scene and sequencer_scene != scene:
        frame_scale = fps / get_scene_fps(sequencer_scene)
        yield sequencer_scene, [TimelineView(fps, frame_offset=1 - frame_scale, frame_scale=frame_scale)]


def _build_scene_strip_time_mappings(edit_scene: Scene, scene: Scene) -> list[TimelineView]:
    """Return a view for each frame offset at which `edit_scene` shows `scene`.

    Blender plays a scene strip frame for frame, whatever the frame rate of the strip's scene.
    """
    all_strips = compat.get_strips(edit_scene.sequence_editor, include_nested=True)
    scene_strips = [cast("SceneStrip", strip) for strip in all_strips if strip.type == "SCENE"]
    views: dict[float, TimelineView] = {}
    for strip in scene_strips:
        if strip.scene == scene:
            start, end, origin = compat.get_sequencer_strip_frame_bounds(strip)
            offset = scene.frame_start - origin
            view = views.get(offset, TimelineView(get_scene_fps(edit_scene), offset, frame_start=inf, frame_end=-inf))
            views[offset] = replace(
                view, frame_start=min(view.frame_start, start + offset), frame_end=max(view.frame_end, end + offset)
            )
    if len(views) == 1 and all(strip.scene == scene for strip in scene_strips):
        # The edit shows only this scene, so a scene strip that is too short does not truncate the speech.
        return [replace(view, frame_start=-inf, frame_end=inf) for view in views.values()]
    return list(views.values())


def _flatten_sequencer_strips_of_scene(
    scene: Scene, view: TimelineView, strip_type: StripType, visited_scenes: tuple[Scene, ...]
) -> Iterator[ResolvedStrip]:
    if not scene.sequence_editor:
        return iter(())
    if not scene.use_audio:
        view = replace(view, mute_reason=f"Audio is off in the scene '{scene.name}'. Turn it on under Playback.")
    return _flatten_meta_and_scene_strips(scene.sequence_editor, view, strip_type, (*visited_scenes, scene))


def _flatten_meta_and_scene_strips(
    container: SequenceEditor | MetaStrip,
    container_view: TimelineView,
    strip_type: StripType,
    visited_scenes: tuple[Scene, ...],
) -> Iterator[ResolvedStrip]:
    """Recurse into meta and scene strips. `visited_scenes` stops scenes that contain each other."""
    for strip in compat.get_strips(container):
        if strip.type not in (strip_type, "META", "SCENE"):
            continue
        start, end, origin = compat.get_sequencer_strip_frame_bounds(strip)
        channel = container.channels[strip.channel]
        mute_reason = ""
        if strip.mute:
            mute_reason = f"The strip '{strip.name}' is muted. Unmute it."
        elif channel.mute:
            mute_reason = f"'{channel.name}', which holds '{strip.name}', is muted. Unmute it."
        view = replace(
            container_view,
            frame_start=max(container_view.frame_start, container_view.convert_container_to_scene_frame(start)),
            frame_end=min(container_view.frame_end, container_view.convert_container_to_scene_frame(end)),
            channel=container_view.channel or strip.channel,
            channel_name=container_view.channel_name or channel.name,
            mute_reason=container_view.mute_reason or mute_reason,
        )
        if view.frame_start >= view.frame_end:
            continue
        if strip.type == strip_type:
            yield ResolvedStrip(strip, view)
            continue
        view = replace(view, parent_names=(*view.parent_names, strip.name), gain=view.gain * get_strip_volume(strip))
        if strip.type == "META":
            yield from _flatten_meta_and_scene_strips(cast("MetaStrip", strip), view, strip_type, visited_scenes)
        elif (nested_scene := cast("SceneStrip", strip).scene) and nested_scene not in visited_scenes:
            view = replace(view, frame_offset=view.convert_container_to_scene_frame(origin - nested_scene.frame_start))
            yield from _flatten_sequencer_strips_of_scene(nested_scene, view, strip_type, visited_scenes)


def get_strip_volume(strip: Strip) -> float:
    """Return the strip's current volume, or 1 for a type of strip that has none."""
    return getattr(strip, "volume", 1.0)
