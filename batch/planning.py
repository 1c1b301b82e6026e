"""Planning of a batch: read its jobs, resolve and validate their outputs, and select a shard."""

import mimetypes
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.downloads import DownloadableModel
from ..core.errors import CospeechError
from ..core.models.pack import Pack
from ..core.models.registry import MODELS, list_model_downloads
from ..core.outputs import list_output_provenance_paths
from ..core.settings import Settings
from .lines import (
    FORMATS,
    TEXT_SUFFIXES,
    BatchLine,
    add_shard_suffix_to_path,
    canonicalize_path,
    find_audio_lines_in_directory,
    list_visible_files,
    resolve_output_path,
    select_batch_lines_for_shard,
    validate_batch_lines,
)
from .sheets import read_batch_job_spreadsheet

_NO_AUDIO_ADVICE = "sound files. A movie needs a row in a job sheet"


@dataclass(frozen=True)
class BatchPlan:
    """The lines of one shard, with complete output paths. Invalid lines are included, with `error` set."""

    lines: list[BatchLine]
    report_path: Path


def plan_batch_jobs(
    jobs_path: Path,
    defaults: BatchLine,
    *,
    destination: Path | None = None,
    output_format: str | None = None,
    report_path: Path | None = None,
    shard: tuple[int, int] = (1, 1),
    overwrite: bool = False,
) -> BatchPlan:
    """Plan the jobs of a directory or a sheet. Raises CospeechError for problems that affect all lines.

    `destination` defaults to the sheet's directory, or to `gestures` in the input directory. `shard` is an index from
    1 and a count.
    """
    if (model := defaults.settings.get("model", "")) not in ("", *MODELS) and Path(model).is_dir():
        defaults = replace(defaults, settings=defaults.settings | {"model": str(Path(model).absolute())})
    if jobs_path.is_dir():
        lines = list(find_audio_lines_in_directory(jobs_path, defaults))
        destination = destination or jobs_path / "gestures"
    else:
        lines, notes = read_batch_job_spreadsheet(jobs_path, defaults)
        destination = destination or jobs_path.parent
        for note in notes:
            print(note)
    if not lines:
        raise CospeechError(f"{jobs_path} contains no {_NO_AUDIO_ADVICE if jobs_path.is_dir() else 'jobs'}.")

    is_action_library = destination.suffix.lower() == ".blend"
    if is_action_library and output_format not in (None, "blend"):
        raise CospeechError(f"--format {output_format} needs a directory as --output, not {destination.name}.")
    if not is_action_library and (destination.is_file() or destination.suffix.lower()[1:] in FORMATS):
        raise CospeechError(f"--output must be a directory or a .blend, not {destination.name}. See --format.")
    lines = validate_batch_lines([resolve_output_path(line, destination, output_format) for line in lines], overwrite)
    if jobs_path.is_dir():
        _print_files_unused_by_batch(jobs_path, lines, destination)
    lines = select_batch_lines_for_shard(lines, *shard, destination)

    default_report_path = destination.with_suffix(".report.csv") if is_action_library else destination / "report.csv"
    report_path = add_shard_suffix_to_path(report_path or default_report_path, *shard)
    inputs = {jobs_path, *(line.blend for line in lines if line.blend)}
    if canonicalize_path(report_path) in map(canonicalize_path, inputs):
        raise CospeechError(f"The report would overwrite {report_path}. Name another file with --report.")
    return BatchPlan(lines, report_path)


def _print_files_unused_by_batch(directory: Path, lines: list[BatchLine], destination: Path) -> None:
    """Name each file that is neither an input of a line nor a result of a batch."""
    used_paths = {path for line in lines for path in (line.audio, line.text, line.blend, line.output)}
    for path in list_visible_files(directory):
        is_in_destination = path.is_relative_to(destination) and not directory.is_relative_to(destination)
        if (
            path not in used_paths
            and not is_in_destination
            and not list_output_provenance_paths(path.parent, [path.name])
        ):
            is_text = path.suffix.lower() in TEXT_SUFFIXES
            reason = "it is the text of no sound file" if is_text else "it is not a sound file"
            if (mimetypes.guess_type(path)[0] or "").startswith("video/"):
                reason = "a movie needs a row in a job sheet"
            print(f"{path.relative_to(directory)} is not used: {reason}.")


def list_required_model_downloads(plan: BatchPlan) -> tuple[DownloadableModel, ...]:
    """Return the downloads that the lines need, or all downloads if only Blender knows the model of some line."""
    if any(line.blend and "model" not in line.settings for line in plan.lines):
        return list_model_downloads()
    packs = {line.settings.get("model", Settings.model) for line in plan.lines}
    try:
        return list_model_downloads(sorted(Pack.load_model_pack_manifest(pack).model for pack in packs))
    except CospeechError:  # The name may be that of a pack that was added in Blender.
        return list_model_downloads()
