"""Converts sound strips to clips that the engine mixes. Times are seconds from frame 0 of the character's scene.

The panel imports this module, so numpy and the engine's types are imported on use.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

import bpy

from ...core.errors import CospeechError
from .. import compat
from . import strips
from .audio_streams import create_temporary_sequencer_scene, find_matching_audio_stream_index
from .retiming import MixdownQueue, mix_down_retimed_strip
from .strips import ResolvedStrip, get_strip_volume

if TYPE_CHECKING:
    from bpy.types import FCurve, MovieStrip, Scene, SoundStrip, Strip

    from ...core.types import Array
    from ...engine.jobs import AudioClip
    from ..task_runner import SteppedTask


def list_sound_channel_and_strip_names(scene: Scene) -> list[str]:
    """Return the valid values of the `sound` setting: channel names, then strip names."""
    resolved_strips = list(_iterate_audio_strips(scene))
    names = {name for resolved in resolved_strips for name in (*resolved.view.parent_names, resolved.strip.name)}
    return [*strips.list_sequencer_channel_names(resolved_strips), *sorted(names)]


def explain_missing_sound(scene: Scene, sound: str = "") -> str:
    """Return why no strip that `sound` selects is audible, or "".

    It stops at the first audible strip, so it is cheap enough to call while a panel draws.
    """
    reason = f"There is no sound strip or channel '{sound}'. Choose the character's speech again." if sound else ""
    for resolved in _iterate_audio_strips(scene):
        if (
            not sound
            or resolved.matches_strip_or_container_name(sound)
            or resolved.is_strip_on_sequencer_channel(sound)
        ):
            reason = explain_silent_strip(resolved)
            if not reason:
                return ""
    return reason or "The timeline has no sound strip. Press Add Recording, or add one in the Video Sequencer."


def find_sound_strips(scene: Scene, sound: str) -> list[ResolvedStrip]:
    """Return the strips that the `sound` setting selects, including muted ones. An empty setting selects all."""
    resolved_strips = _iterate_audio_strips(scene)
    return strips.filter_strips_by_name_or_channel(resolved_strips, sound) if sound else list(resolved_strips)


def require_sound_strips(scene: Scene, sound: str) -> list[ResolvedStrip]:
    """Like `find_sound_strips`, but raise CospeechError unless at least one strip is audible."""
    resolved_strips = find_sound_strips(scene, sound)
    if not resolved_strips:
        raise CospeechError(explain_missing_sound(scene, sound))
    if all(map(explain_silent_strip, resolved_strips)):
        raise CospeechError(explain_silent_strip(resolved_strips[0]))
    return resolved_strips


def add_sound_strip(scene: Scene, audio_path: Path, frame: int) -> SoundStrip:
    """Add a strip at `frame` on a channel above all others, and extend the scene's frame range to its end."""
    editor = scene.sequence_editor or scene.sequence_editor_create()
    channel_number = 1 + max((strip.channel for strip in compat.get_strips(editor)), default=0)
    try:
        strip = compat.get_strips(editor).new_sound(audio_path.stem, str(audio_path), channel_number, frame)
    except RuntimeError as error:
        raise CospeechError(f"Blender cannot read {audio_path} as sound.") from error
    channel = editor.channels[channel_number]
    channel.mute, channel.name = False, f"Channel {channel_number}"  # it may have been used for text strips
    scene.frame_end = max(scene.frame_end, round(compat.get_sequencer_strip_frame_bounds(strip)[1]))
    return cast("SoundStrip", strip)


def explain_silent_strip(resolved: ResolvedStrip) -> str:
    """Return why the strip is muted or has no volume, or "" if it is audible."""
    strip, view = resolved.strip, resolved.view
    if view.mute_reason:
        return view.mute_reason
    if not (view.gain and (get_strip_volume(strip) or _find_volume_fcurve(strip))):
        return f"The strip '{strip.name}' is silent: its volume is 0. Turn it up."
    return ""


def convert_sound_strip_groups_in_steps(*groups: list[ResolvedStrip]) -> SteppedTask[list[list[AudioClip]]]:
    """Convert each group to clips, mixing retimed strips in a second process. No strip is referenced after a yield."""
    with tempfile.TemporaryDirectory(prefix="cospeech-") as directory:
        queue = MixdownQueue(Path(directory))
        clip_groups = [convert_sound_strips_to_audio_clips(group, queue.enqueue_retimed_strip) for group in groups]
        mixdowns = yield from queue.mix_down_queued_strips()
    return [
        [replace(clip, source=mixdowns.get(clip.source, clip.source)) if mixdowns else clip for clip in clips]
        for clips in clip_groups
    ]


def convert_sound_strips_to_audio_clips(
    resolved_strips: list[ResolvedStrip], mix_down: Callable[[SoundStrip], Path | bytes] = mix_down_retimed_strip
) -> list[AudioClip]:
    """Return one clip per strip, with no reference to Blender data. Raises CospeechError for a missing file."""
    from ...engine.jobs import AudioClip

    streams: dict[object, tuple[Path | bytes, int | None]] = {}  # so that a sound is copied and probed only once
    clips: list[AudioClip] = []
    for resolved in resolved_strips:
        strip, view = resolved.strip, resolved.view
        sound_strip = None if strip.type == "MOVIE" else cast("SoundStrip", strip)
        source_key = sound_strip.sound if sound_strip else strip
        if source_key not in streams:
            source = _read_strip_audio_path_or_bytes(strip)
            streams[source_key] = (
                source,
                find_matching_audio_stream_index(sound_strip.sound, source)
                if sound_strip and sound_strip.sound
                else None,
            )
        source, stream_index = streams[source_key]
        start_frame, _, origin_frame = compat.get_sequencer_strip_frame_bounds(strip)
        if sound_strip and _is_sound_strip_retimed(sound_strip, source):
            source, stream_index, volume = mix_down(sound_strip), None, view.gain
            origin_s = view.convert_container_to_scene_frame(max(start_frame, 0)) / view.fps
        else:
            volume = _sample_strip_volume_per_frame(resolved)
            origin_s = view.convert_container_to_scene_frame(origin_frame) / view.fps + getattr(
                strip, "sound_offset", 0.0
            )
        start_s, end_s = view.frame_start / view.fps, view.frame_end / view.fps
        clips.append(AudioClip(strip.name, source, start_s, end_s, origin_s, volume, sound_strip is None, stream_index))
    return clips


def _iterate_audio_strips(scene: Scene) -> Iterator[ResolvedStrip]:
    """Iterate over the sound strips or, if there are none, over the movie strips."""
    sound_strips = strips.iterate_flattened_sequencer_strips(scene, "SOUND")
    if first_strip := next(sound_strips, None):
        return chain([first_strip], sound_strips)
    return strips.iterate_flattened_sequencer_strips(scene, "MOVIE")


def _get_owner_scene(strip: Strip) -> Scene:
    return cast("Scene", strip.id_data)


def _read_strip_audio_path_or_bytes(strip: Strip) -> Path | bytes:
    """Return the absolute path of a sound or movie strip's file, or the contents of a packed sound."""
    if strip.type == "MOVIE":
        filepath = bpy.path.abspath(cast("MovieStrip", strip).filepath, library=_get_owner_scene(strip).library)
    elif not (sound := cast("SoundStrip", strip).sound):
        raise CospeechError(f"The strip '{strip.name}' has no sound data. Add the recording again.")
    elif sound.packed_file:
        return sound.packed_file.data
    else:
        filepath = bpy.path.abspath(sound.filepath, library=sound.library)
    path = Path(bpy.path.native_pathsep(filepath)).absolute()
    if not path.is_file():
        raise CospeechError(
            f"The sound file of '{strip.name}' is missing: {path}. Use File > External Data > Find Missing Files."
        )
    return path


def _find_volume_fcurve(strip: Strip) -> FCurve | None:
    animation = _get_owner_scene(strip).animation_data
    if not (animation and animation.action):
        return None
    data_path = strip.path_from_id("volume")
    fcurves = compat.get_fcurves(animation.action, compat.get_action_slot(animation))
    return next((fcurve for fcurve in fcurves if fcurve.data_path == data_path), None)


def _sample_strip_volume_per_frame(resolved: ResolvedStrip) -> float | Array:
    """Return a constant volume or, if it is animated, about one sample per frame from the strip's start to its end."""
    import numpy as np

    strip, view = resolved.strip, resolved.view
    fcurve = _find_volume_fcurve(strip) if strip.type == "SOUND" else None
    if not fcurve or fcurve.mute:
        return view.gain * get_strip_volume(strip)
    scene_frames = np.linspace(view.frame_start, view.frame_end, math.ceil(view.frame_end - view.frame_start) + 1)
    strip_frames = (scene_frames - view.frame_offset) / view.frame_scale
    return view.gain * np.array([fcurve.evaluate(frame) for frame in strip_frames.tolist()]).clip(0)


def _is_sound_strip_retimed(strip: SoundStrip, source: Path | bytes) -> bool:
    if hasattr(strip, "retiming_keys"):
        return len(strip.retiming_keys) > 0
    # Older versions of Blender do not expose a sound strip's retiming keys, so compare its length with a new strip's.
    frame_count = strip.frame_duration + strip.animation_offset_start + strip.animation_offset_end
    render = _get_owner_scene(strip).render
    with create_temporary_sequencer_scene(source) as (probe_scene, path):
        probe_scene.render.fps, probe_scene.render.fps_base = render.fps, render.fps_base
        try:
            reference_strip = compat.get_strips(probe_scene.sequence_editor).new_sound("reference", path, 1, 1)
        except RuntimeError:  # not a sound file, which the engine reports
            return False
        return abs(reference_strip.frame_duration - frame_count) > 1 or strip.show_retiming_keys
