"""Turn a directory of voice lines, or a CSV of jobs, into actions, FBX, glTF, BVH or motion files.

Finished and unchanged jobs are skipped, and a failed job does not stop the others. docs/batch.md lists the columns.
"""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ...batch.lines import FORMATS, MAX_PADDING_S, BatchLine, LineOutcome
from ...core.downloads import DownloadableModel
from ...core.errors import CospeechError
from ...core.types import Progress
from ..options import (
    add_cli_options_for_all_settings,
    add_download_argument,
    get_command_line_setting_overrides,
    make_bounded_number_argparse_type,
)
from ..progress import show_terminal_progress

if TYPE_CHECKING:
    from ...batch.tasks import BatchOptions

_PER_LINE_SETTINGS = ("text", "sound", "speaker")
"""These differ from job to job, so only a sheet sets them."""


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of `batch`, which both command lines have."""
    seconds = make_bounded_number_argparse_type(0, MAX_PADDING_S)
    add = parser.add_argument
    add("jobs", type=_parse_path, metavar="DIRECTORY|JOBS.csv")
    add("-o", "--output", type=_parse_path, metavar="DIRECTORY|FILE.blend", help="one file per line, or one .blend")
    add("--format", type=str.lower, choices=FORMATS, help="of each file (default: fbx with a character, else npz)")
    add("--blend", dest="character", type=_parse_path, metavar="FILE", help="the .blend that contains the character")
    add("--armature", default="", metavar="NAME", help="required if the file has several")
    add("--meshes", action="store_true", help="export the skinned meshes with each clip")
    add("--idle", default="", metavar="ACTION", help="start and end on its pose (default: standing, arms relaxed)")
    add("--idle-frame", type=int, metavar="N", help="the frame of that action or, without one, of the scene")
    add("--lead-in", type=seconds, metavar="S", help="seconds before the voice (default: 0.5 with a character)")
    add("--tail", type=seconds, metavar="S", help="seconds after the voice (default: 0.75 with a character)")
    add("--report", type=_parse_path, metavar="FILE.csv", help="default: report.csv next to the outputs")
    add("--dry-run", action="store_true", help="validate the jobs and list the outputs; write nothing")
    add("--overwrite", action="store_true", help="replace inputs and modified files, but never an edited action")
    add(
        "--regenerate", action="store_true", help="generate finished lines again, for example with newer bundled models"
    )
    add_download_argument(parser)
    add(
        "--shard",
        type=_parse_shard_index_and_count,
        default=(1, 1),
        metavar="I/N",
        help="run only shard I of N, counted from 1",
    )
    add("--ray", nargs="?", const="auto", metavar="ADDRESS", help="run on an existing Ray cluster")
    add("--ray-gpus", type=float, default=0, metavar="N", help="GPUs per Ray task, such as 1 or 0.25")
    add_cli_options_for_all_settings(parser, exclude=_PER_LINE_SETTINGS)


def _download_models_in_this_process(downloads: tuple[DownloadableModel, ...], progress: Progress) -> None:
    for download in downloads:
        download.download_missing_model_files(progress)


def run_command(
    arguments: Namespace,
    download_models: Callable[[tuple[DownloadableModel, ...], Progress], None] = _download_models_in_this_process,
) -> int:
    """Plan and run the batch. Returns 1 if any line failed."""
    from ...batch.cluster import RayCluster
    from ...batch.execution import run_batch
    from ...batch.planning import list_required_model_downloads, plan_batch_jobs
    from ...batch.tasks import BatchOptions

    defaults = BatchLine(
        blend=arguments.character,
        armature=arguments.armature,
        settings=get_command_line_setting_overrides(arguments),
        idle=arguments.idle,
        idle_frame=arguments.idle_frame,
        lead_in_s=arguments.lead_in,
        tail_s=arguments.tail,
        meshes=arguments.meshes,
    )
    plan = plan_batch_jobs(
        arguments.jobs,
        defaults,
        destination=arguments.output,
        output_format=arguments.format,
        report_path=arguments.report,
        shard=arguments.shard,
        overwrite=arguments.overwrite,
    )
    options = BatchOptions(arguments.overwrite, arguments.dry_run, arguments.download, arguments.regenerate)
    cluster = None if arguments.ray is None else RayCluster(arguments.ray, arguments.ray_gpus)
    with show_terminal_progress() as progress:
        if options.download and not options.dry_run:
            download_models(list_required_model_downloads(plan), progress)
        outcomes = run_batch(plan, options, _run_batch_task_with_bpy, cluster, progress)
    return int(any(outcome.status == "failed" for outcome in outcomes))


def _run_batch_task_with_bpy(
    lines: Sequence[BatchLine], options: BatchOptions, progress: Progress
) -> Iterator[LineOutcome]:
    """Import bpy only in the process that runs the task, which may be a Ray worker."""
    if not find_spec("bpy"):
        raise CospeechError("A .blend needs Blender. Run this with `blender -b`, or install cospeech[blender].")
    from ... import blender_addon
    from ...blender_addon.batch.runner import run_batch_task_in_blender

    blender_addon.register()
    return run_batch_task_in_blender(lines, options, progress)


def _parse_path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _parse_shard_index_and_count(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ArgumentTypeError(f"'{text}' is not I/N with 1 <= I <= N. Four machines use 1/4, 2/4, 3/4 and 4/4")
    return int(match[1]), int(match[2])
