"""Execution of one batch task: find the outputs that are out of date and generate them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ..core.downloads import ALIGNER_MODEL
from ..core.errors import CospeechError
from ..core.models.pack import Pack
from ..core.motion import Motion
from ..core.outputs import is_output_safe_to_overwrite
from ..core.settings import Settings, build_gesture_controls_from_settings
from ..core.types import Progress, ignore_progress
from ..engine.bisection import run_jobs_isolating_failures
from ..engine.jobs import Job, JobResult, Voice
from ..engine.requests import GenerateRequest
from ..retarget.bvh import write_bvh
from .lines import BatchLine, LineOutcome, canonicalize_path, group_batch_lines_by_key, make_failed_line_outcome
from .output_manifests import (
    find_up_to_date_line_outcomes,
    hash_batch_line_inputs,
    list_user_model_pack_files,
    write_output_with_manifest,
)

ResultT = TypeVar("ResultT")

_REQUEST_ERROR_TYPES = (CospeechError, MemoryError, RuntimeError, ValueError)
"""Errors with which a single job can fail a whole request, for example by crashing the engine."""


@dataclass(frozen=True)
class BatchOptions:
    """The options that apply to all lines of a batch."""

    overwrite: bool = False
    """Replace files that no batch wrote or that were modified since. Edited actions are never replaced."""
    dry_run: bool = False
    download: bool = False
    regenerate: bool = False
    """Generate finished lines again. Modified files and edited actions stay protected."""

    def should_regenerate_finished_line(self, previous: LineOutcome) -> bool:
        """With `download`, an otherwise finished line is regenerated if its note says that the aligner was missing."""
        was_aligner_missing = ALIGNER_MODEL.download_instructions in previous.message
        return previous.status == "skipped" and (self.regenerate or (self.download and was_aligner_missing))


GenerateFunction = Callable[[GenerateRequest], tuple[JobResult, ...]]
"""Executes a request, in this process or in the engine."""

BlenderBackend = Callable[[Sequence[BatchLine], BatchOptions, Progress], Iterator[LineOutcome]]
"""Generates the out-of-date lines of a task that has a .blend. Ray requires it to be picklable."""


def run_batch_task(
    task: Sequence[BatchLine],
    options: BatchOptions,
    blender_backend: BlenderBackend,
    progress: Progress = ignore_progress,
) -> Iterator[LineOutcome]:
    """Yield exactly one outcome per line. An exception fails the lines that have no outcome yet."""
    pending_lines = {(line.name, str(line.output)): line for line in task}
    try:
        for outcome in _regenerate_outdated_outputs(task, options, blender_backend, progress):
            del pending_lines[outcome.name, outcome.output]
            yield outcome
    except Exception as error:
        yield from (make_failed_line_outcome(line, error) for line in pending_lines.values())


def _regenerate_outdated_outputs(
    task: Sequence[BatchLine], options: BatchOptions, blender_backend: BlenderBackend, progress: Progress
) -> Iterator[LineOutcome]:
    outdated_lines: list[BatchLine] = []
    for lines in group_batch_lines_by_key(task, lambda line: canonicalize_path(line.output)).values():
        if (outcomes := _get_outcomes_if_output_is_kept(lines, options)) is None:
            outdated_lines += lines
        else:
            yield from outcomes
    if outdated_lines and outdated_lines[0].blend:
        yield from blender_backend(outdated_lines, options, progress)
    elif outdated_lines:
        yield from _generate_motion_files(outdated_lines, options, progress)


def _get_outcomes_if_output_is_kept(lines: list[BatchLine], options: BatchOptions) -> list[LineOutcome] | None:
    """Return the outcomes of `lines` if their common output must stay as it is, or None if it must be written."""
    output = lines[0].output
    if (outcomes := find_up_to_date_line_outcomes(lines)) and not any(
        map(options.should_regenerate_finished_line, outcomes)
    ):
        return outcomes
    # In an action library, the backend detects edits per action.
    is_action_library = lines[0].format == "blend" and all(line.audio for line in lines)
    if is_action_library or options.overwrite or is_output_safe_to_overwrite(output):
        return None
    message = "The file was changed after it was made, or no batch made it. --overwrite replaces it."
    return [LineOutcome(line.name, "kept", str(output), message=message) for line in lines]


def _generate_motion_files(lines: list[BatchLine], options: BatchOptions, progress: Progress) -> Iterator[LineOutcome]:
    def prepare_job(line: BatchLine) -> Job:
        settings = Settings(**line.settings)
        return build_generation_job_for_line(line, settings, settings.model, line.lead_in_s or 0.0, line.tail_s or 0.0)

    def write_result(line: BatchLine, job: Job, result: JobResult) -> LineOutcome:
        motion = result.checked_motion()
        outcome = make_successful_line_outcome(line, job, result, len(motion.vectors), motion.fps)
        outcomes = {hash_batch_line_inputs(line): outcome}
        with write_output_with_manifest(
            line.output, outcomes, list_user_model_pack_files(job.model), options.overwrite
        ) as path:
            (Motion.save if line.format == "npz" else write_bvh)(motion, path)
        return outcome

    execute_request: GenerateFunction | None = (
        None if options.dry_run else lambda request: request.execute_request(progress)
    )
    yield from generate_motion_for_batch_lines(lines, prepare_job, execute_request, write_result)


def build_generation_job_for_line(
    line: BatchLine, settings: Settings, model: str, lead_in_s: float, tail_s: float
) -> Job:
    """Unless the line has its own seed, `settings.seed` selects the performer and the line's name selects the take."""
    assert line.audio
    Pack.load_model_pack_manifest(model).get_style_index(
        settings.style
    )  # Lets a dry run report an unknown model or style.
    direction = replace(
        build_gesture_controls_from_settings(settings),
        seed=line.derive_take_seed(settings.seed),
        performer_seed=settings.seed if line.seed is None else None,
    )
    return Job(Voice(line.audio, line.text or (), settings.speaker), model, direction, None, lead_in_s, tail_s)


def make_successful_line_outcome(
    line: BatchLine, job: Job, result: JobResult, frame_count: int, fps: float
) -> LineOutcome:
    """Return the "made" row of the report, with the result's notes as its message."""
    seed, offset_s, notes = job.direction.seed, round(job.lead_in_s, 6), " ".join(result.notes)
    return LineOutcome(line.name, "made", str(line.output), "", seed, offset_s, frame_count, round(fps, 3), notes)


def generate_motion_for_batch_lines(
    lines: Sequence[BatchLine],
    prepare_job: Callable[[BatchLine], Job | LineOutcome],
    execute_request: GenerateFunction | None,
    write_result: Callable[[BatchLine, Job, JobResult], LineOutcome],
) -> Iterator[LineOutcome]:
    """Generate `lines` in one request and yield an outcome for each. A failure affects only its own line.

    `prepare_job` returns an outcome for a line that needs no job. Without `execute_request`, this is a dry run.
    """
    jobs: dict[BatchLine, Job] = {}
    for line in lines:
        prepared = call_or_return_failed_outcome(line, prepare_job)
        if isinstance(prepared, LineOutcome):
            yield prepared
        elif execute_request:
            jobs[line] = prepared
        else:
            yield LineOutcome(line.name, "to make", str(line.output), seed=prepared.direction.seed)
    if not execute_request or not jobs:
        return
    device = next(iter(jobs)).settings.get("device", "auto")
    results = run_jobs_isolating_failures(
        list(jobs.values()),
        lambda subset: execute_request(GenerateRequest(tuple(subset), device)),
        _REQUEST_ERROR_TYPES,
    )
    for (line, job), result in zip(jobs.items(), results, strict=True):
        if result.error:
            yield make_failed_line_outcome(line, result.error)
        else:
            yield call_or_return_failed_outcome(line, write_result, job, result)


def call_or_return_failed_outcome(
    line: BatchLine, function: Callable[..., ResultT], *arguments: object
) -> ResultT | LineOutcome:
    """Return `function(line, *arguments)`, or a "failed" outcome for any exception, so that other lines continue."""
    try:
        return function(line, *arguments)
    except Exception as error:
        return make_failed_line_outcome(line, error)
