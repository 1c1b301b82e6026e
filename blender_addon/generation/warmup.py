"""Warms the engine up while the user edits the settings, and records which downloads it lacks."""

from contextlib import suppress
from dataclasses import dataclass

import bpy
from bpy.types import Object

from ...core.downloads import ALIGNER_MODEL, DownloadableModel
from ...core.errors import CospeechError
from ...core.models.registry import list_model_downloads
from ...core.settings import Settings
from .. import compat, properties, status, task_runner
from ..engine import packs
from ..sequencer.sound import require_sound_strips
from ..task_runner import SteppedTask

_TIMER_INTERVAL_S = 0.2
_MAX_PREALIGNED_DURATION_S = 120
"""Longer speech is not aligned in advance: if the user then chose other speech, that request would have to wait."""


@dataclass
class _WarmupState:
    task: SteppedTask[None] | None = None
    inputs: tuple[object, ...] = ()
    """The settings for which `task` was scheduled."""
    missing_downloads: tuple[DownloadableModel, ...] = ()


_state = _WarmupState()


def schedule_engine_warmup(armature: Object | None) -> None:
    """Start a warm-up on a timer if the relevant settings have changed. Safe to call while a panel draws."""
    settings = properties.get_armature_addon_properties(armature) if armature else Settings()
    arguments = (settings.model, settings.device, settings.sound, settings.text, settings.speaker)
    if (inputs := (*arguments, bool(armature))) != _state.inputs:
        _state.inputs, _state.task = inputs, preload_model_and_align_speech(*arguments)
        if not bpy.app.timers.is_registered(_run_next_engine_warmup_step):
            bpy.app.timers.register(_run_next_engine_warmup_step, first_interval=_TIMER_INTERVAL_S, persistent=True)


def force_next_engine_warmup() -> None:
    """Make the next `schedule_engine_warmup` start a warm-up even if the settings are unchanged."""
    _state.inputs = ()


def cancel_engine_warmup() -> None:
    """Remove the timer and discard the running warm-up, if any."""
    if bpy.app.timers.is_registered(_run_next_engine_warmup_step):
        bpy.app.timers.unregister(_run_next_engine_warmup_step)
    _state.task = None
    force_next_engine_warmup()


def list_missing_model_downloads(model: str) -> list[DownloadableModel]:
    """Return the downloads that `model` uses and the last warm-up did not find. An unknown model uses the aligner."""
    with suppress(CospeechError):
        return [
            download
            for download in _state.missing_downloads
            if download in packs.open_model_pack_manifest(model).downloads
        ]
    return [download for download in _state.missing_downloads if download == ALIGNER_MODEL]


def preload_model_and_align_speech(model: str, device: str, sound: str, text: str, speaker: str) -> SteppedTask[None]:
    """Find the missing downloads, load `model`, and align the speech. Stops early once another task is active."""
    from ...engine.requests import MissingDownloadsRequest
    from ..engine import client
    from ..sequencer.speech_input import read_speech_from_sequencer_strips

    _state.missing_downloads = yield from client.submit_and_await_engine_reply(
        MissingDownloadsRequest(list_model_downloads())
    )
    status.redraw_sidebars()
    if task_runner.get_active_task_step():
        return
    client.warm_up_engine(packs.resolve_model_pack_name_or_path(model), device)
    scene = compat.get_context_scene()
    views = [resolved.view for resolved in require_sound_strips(scene, sound)]
    frame_count = max(view.frame_end for view in views) - min(view.frame_start for view in views)
    if frame_count > _MAX_PREALIGNED_DURATION_S * views[0].fps:
        return
    speech_input = yield from read_speech_from_sequencer_strips(scene, sound, text, speaker)
    if not task_runner.get_active_task_step():
        client.warm_up_engine(packs.resolve_model_pack_name_or_path(model), device, speech_input.voice)


def _run_next_engine_warmup_step() -> float | None:
    if _state.task:
        with suppress(StopIteration, CospeechError):  # generating reports the same error
            next(_state.task)
            return _TIMER_INTERVAL_S
    return None
