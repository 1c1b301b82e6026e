"""Finds which audio stream of a movie a sound plays. From Blender 5.2 that can be any, and Python cannot read it."""

from __future__ import annotations

import tempfile
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy

from .. import compat

if TYPE_CHECKING:
    from bpy.types import Scene, Sound

_MAX_STREAM_COUNT = 32
_EXCERPT_DURATION_S = 1.0


@contextmanager
def create_temporary_sequencer_scene(source: Path | bytes) -> Generator[tuple[Scene, str]]:
    """Yield an empty scene with a sequencer, and a path to `source`. Both are removed afterwards, with new sounds."""
    existing_sounds = set(bpy.data.sounds)
    with tempfile.TemporaryDirectory() as directory:
        if isinstance(source, bytes):
            (path := Path(directory, "packed")).write_bytes(source)
            source = path
        scene = bpy.data.scenes.new("Temporary")
        try:
            scene.sequence_editor_create()
            yield scene, str(source)
        finally:
            bpy.data.scenes.remove(scene)
            for sound in set(bpy.data.sounds) - existing_sounds:
                bpy.data.sounds.remove(sound)


def find_matching_audio_stream_index(sound: Sound, source: Path | bytes) -> int:
    """Return the index, among the audio streams of `source`, of the one whose samples equal those of `sound`."""
    if not compat.SOUNDS_SELECT_STREAMS or _is_single_stream_format(source):
        return 0
    with create_temporary_sequencer_scene(source) as (scene, path):
        strips: Any = compat.get_strips(scene.sequence_editor)
        candidates: list[Any] = []
        with suppress(RuntimeError):  # not a sound file, which the engine reports
            # The reader of WAV, FLAC and Ogg files ignores `stream`, so every index would play the only stream.
            if strips.new_sound("absent", path, _MAX_STREAM_COUNT + 2, 1, stream=_MAX_STREAM_COUNT).sound.samplerate:
                return 0
            for index in range(_MAX_STREAM_COUNT):
                strip = strips.new_sound("stream", path, index + 2, 1, stream=index)
                if not strip.sound.samplerate:  # past the last stream
                    break
                candidates.append(strip)
        if len(candidates) < 2:
            return 0
        strips.new_sound("played", path, 1, 1).sound = sound
        with bpy.context.temp_override(scene=scene, view_layer=scene.view_layers[0]):  # pyright: ignore[reportGeneralTypeIssues]
            depsgraph = bpy.context.evaluated_depsgraph_get()
        sounds: list[Any] = [sound, *(strip.sound for strip in candidates)]
        played, *streams = (each.evaluated_get(depsgraph).factory for each in sounds)
        return _match_audio_stream_by_samples(played, streams) if played else 0


def _is_single_stream_format(source: Path | bytes) -> bool:
    """Recognize WAV, FLAC and MP3 by their signature. Probing a packed sound would copy it to a file."""
    header = source[:12] if isinstance(source, bytes) else b""
    if isinstance(source, Path):
        with suppress(OSError), source.open("rb") as file:
            header = file.read(12)
    return header.startswith((b"fLaC", b"ID3")) or header[8:] == b"WAVE"


def _match_audio_stream_by_samples(played: Any, streams: list[Any]) -> int:
    """Compare excerpts of `aud.Sound` objects until one stream remains. Streams may share a silent or musical intro."""
    import numpy as np

    indices = [index for index, stream in enumerate(streams) if stream and stream.specs == played.specs]
    start_s, duration_s = 0.0, played.length / played.specs[0]
    while len(indices) > 1 and start_s < duration_s:
        interval_s = (start_s, start_s + _EXCERPT_DURATION_S)
        expected = played.limit(*interval_s).data()
        indices = [index for index in indices if np.array_equal(streams[index].limit(*interval_s).data(), expected)]
        start_s = 1.05 * start_s + _EXCERPT_DURATION_S  # Identical streams of an hour take about 100 comparisons.
    return indices[0] if indices else 0
