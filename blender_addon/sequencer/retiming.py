"""The audio of retimed strips. Only Blender's mixdown can decode it: the API lacks a retiming key's source time."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

import bpy

from ...core.errors import CospeechError
from ...core.files import translate_disk_full_error
from .. import compat
from ..blender_process import run_script_in_new_blender
from ..task_runner import SteppedTask, TaskStep
from . import mixdown_worker

if TYPE_CHECKING:  # the strip types have other names before Blender 4.4
    from bpy.types import Scene, SoundStrip

_MAX_BLOCKING_DURATION_S = 0.5
"""With pitch correction, a mixdown takes a fifth of the strip's duration."""


def mix_down_retimed_strip(strip: SoundStrip) -> bytes:
    """Return `strip` alone as a WAV file. This blocks the interface."""
    from ...core.speech import SAMPLE_RATE

    with _create_scene_playing_only_strip(strip) as scene, tempfile.TemporaryDirectory() as directory:
        try:
            mixdown_worker.mix_down_scene_to_wav(scene, path := Path(directory, "retimed.wav"), SAMPLE_RATE)
            return path.read_bytes()
        except (OSError, RuntimeError, TypeError) as error:
            raise _create_mixdown_error(strip.name, str(error)) from error


class MixdownQueue:
    """Mixes retimed strips in a second Blender process, through files in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._strip_names: dict[Path, str] = {}

    def enqueue_retimed_strip(self, strip: SoundStrip) -> Path | bytes:
        """Return a key of the result of `mix_down_queued_strips` or, for a very short strip, its WAV file."""
        with _create_scene_playing_only_strip(strip) as scene:
            duration_s = (scene.frame_end - scene.frame_start) * scene.render.fps_base / scene.render.fps
            if duration_s > _MAX_BLOCKING_DURATION_S:
                scene.name = uuid.uuid4().hex
                with translate_disk_full_error(path := self._directory / f"{scene.name}.blend"):
                    bpy.data.libraries.write(str(path), {scene}, path_remap="ABSOLUTE")
                self._strip_names[path] = strip.name
                return path
        return mix_down_retimed_strip(strip)

    def mix_down_queued_strips(self) -> SteppedTask[dict[Path | bytes, bytes]]:
        """Return the WAV file of each queued strip."""
        from ...core.speech import SAMPLE_RATE

        if not self._strip_names:
            return {}
        log_path, step = self._directory / "mixdown.log", TaskStep("Reading the retimed sound", 0.0, is_waiting=True)
        arguments = [str(SAMPLE_RATE), *self._strip_names]
        exit_code = yield from run_script_in_new_blender(Path(mixdown_worker.__file__), arguments, log_path, step)
        if exit_code:
            name = next(iter(self._strip_names.values()))
            error_lines = [line for line in log_path.read_text("utf-8", "replace").splitlines() if "Error" in line]
            raise _create_mixdown_error(name, error_lines[-1] if error_lines else f"exit code {exit_code}")
        return {path: path.with_suffix(".wav").read_bytes() for path in self._strip_names}


def _create_mixdown_error(strip_name: str, cause: str) -> CospeechError:
    return CospeechError(
        f"This Blender cannot play the retimed strip '{strip_name}' ({cause.strip()}). Reset its retiming."
    )


@contextmanager
def _create_scene_playing_only_strip(strip: SoundStrip) -> Generator[Scene]:
    """Yield a temporary copy of the strip's scene, without objects and with the strip's frame range."""
    scene = cast("Scene", strip.id_data).copy()
    try:
        collection = scene.collection
        for child in list(collection.children):
            collection.children.unlink(child)
        for obj in list(collection.objects):
            collection.objects.unlink(obj)
        scene.camera = None
        scene.timeline_markers.clear()
        for other_strip in compat.get_strips(scene.sequence_editor, include_nested=True):
            other_strip.mute = other_strip.type != "META" and other_strip.name != strip.name
        start_frame, end_frame, _ = compat.get_sequencer_strip_frame_bounds(strip)
        scene.frame_start, scene.frame_end = max(round(start_frame), 0), round(end_frame)
        scene.audio_volume = 1.0
        yield scene
    finally:
        bpy.data.scenes.remove(scene)
