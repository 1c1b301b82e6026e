"""Turn a directory of voice lines, or a CSV of jobs, into actions or exports for the character in the open file."""

from argparse import Namespace
from pathlib import Path

import bpy

from ...blender_addon.engine.maintenance import download_missing_models
from ...blender_addon.task_runner import run_task_to_completion
from ...core.downloads import DownloadableModel
from ...core.types import Progress
from ..commands import batch

add_arguments = batch.add_arguments


def run_command(arguments: Namespace) -> int:
    """Run `cospeech batch`, with the open file as the default of `--blend`."""
    if bpy.data.filepath and not arguments.character:
        arguments.character = Path(bpy.data.filepath)
    return batch.run_command(arguments, _download_models_in_engine_process)


def _download_models_in_engine_process(downloads: tuple[DownloadableModel, ...], progress: Progress) -> None:
    run_task_to_completion(download_missing_models(downloads), progress)
