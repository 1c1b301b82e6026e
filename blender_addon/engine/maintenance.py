"""Tasks that install, diagnose and remove the engine. The operators and the Blender command share them."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING

import bpy

from ...core.downloads import ALIGNER_MODEL, DownloadableModel
from ...core.errors import CospeechError
from ...core.models.registry import list_model_downloads
from .. import preferences
from ..task_runner import SteppedTask, TaskStep
from . import interpreter

if TYPE_CHECKING:
    from ...engine.diagnostics import DiagnosticResult

_ALL_DOWNLOADS = list_model_downloads()
_OFFLINE_MESSAGE = "Blender is offline. Allow online access in Preferences > System, or start it with --online-mode."


def set_up_engine(repair: bool = False) -> SteppedTask[None]:
    """Install the managed environment if it is needed, then download the aligner so that the first take can use it."""
    from . import client

    if not interpreter.find_external_python() and (repair or interpreter.get_managed_engine_venv().state != "ready"):
        source = interpreter.get_python_package_install_source()
        if not source.wheels_directory and not preferences.is_download_allowed():
            raise CospeechError(_OFFLINE_MESSAGE)
        client.stop_engine()
        with closing(interpreter.get_managed_engine_venv().install_engine_venv(source, repair)) as installation:
            for stage, progress_fraction in installation:
                yield TaskStep(stage, progress_fraction, is_waiting=True)
    if preferences.is_download_allowed():
        yield from download_missing_models((ALIGNER_MODEL,))


def download_missing_models(downloads: tuple[DownloadableModel, ...] = _ALL_DOWNLOADS) -> SteppedTask[None]:
    """Fetch those of `downloads` that the engine lacks. Raises CospeechError if any is missing while offline."""
    from ...engine.requests import DownloadRequest, MissingDownloadsRequest
    from .client import submit_and_await_engine_reply

    if missing_downloads := (yield from submit_and_await_engine_reply(MissingDownloadsRequest(downloads))):
        if not preferences.is_download_allowed():
            raise CospeechError(_OFFLINE_MESSAGE)
        yield from submit_and_await_engine_reply(DownloadRequest(missing_downloads))


def diagnose_engine() -> SteppedTask[tuple[DiagnosticResult, ...]]:
    """Run the engine's diagnostics. An engine that cannot start gives a fatal result instead of an exception."""
    from ...engine.diagnostics import DiagnosticResult, DiagnosticsRequest
    from .client import submit_and_await_engine_reply

    results = (DiagnosticResult("Blender", bpy.app.version_string),)
    try:
        results += (DiagnosticResult("Engine", str(interpreter.get_engine_python())),)
        if interpreter.find_external_python():
            library_remedy = "Install the libraries in that Python, as docs/install.md describes."
        else:
            library_remedy = "Press Repair."
        results += yield from submit_and_await_engine_reply(DiagnosticsRequest(library_remedy))
    except CospeechError as error:
        results += (DiagnosticResult("Engine", "not working", str(error), is_fatal=True),)
    return results


def remove_engine() -> SteppedTask[None]:
    """Stop the engine, then delete the managed environment with its downloads."""
    from . import client

    client.stop_engine()
    for stage, progress_fraction in interpreter.get_managed_engine_venv().remove_engine_venv():
        yield TaskStep(stage, progress_fraction)
