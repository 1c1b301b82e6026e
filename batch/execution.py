"""Execution of a planned batch, with its console log and its report."""

from collections import Counter
from collections.abc import Iterator

from ..core.types import Progress, ignore_progress
from .cluster import RayCluster, run_batch_tasks_on_ray
from .lines import BatchLine, LineOutcome, group_batch_lines_into_tasks, make_failed_line_outcome
from .planning import BatchPlan
from .reports import require_replaceable_batch_report, write_batch_report
from .tasks import BatchOptions, BlenderBackend, run_batch_task


def run_batch(
    plan: BatchPlan,
    options: BatchOptions,
    blender_backend: BlenderBackend,
    cluster: RayCluster | None = None,
    progress: Progress = ignore_progress,
) -> list[LineOutcome]:
    """Print each line's outcome as it finishes. The report is written even if the run is interrupted."""
    require_replaceable_batch_report(plan.report_path, plan.lines, options.overwrite, options.dry_run)
    outcomes: list[LineOutcome] = []
    try:
        for outcome in _run_all_batch_tasks(plan.lines, options, blender_backend, cluster, progress):
            outcomes.append(outcome)
            progress("", 0)
            counter = f"[{len(outcomes)}/{len(plan.lines)}]"
            print(f"{counter} {outcome.status:8}{outcome.name}  {outcome.message}".rstrip(), flush=True)
    finally:
        finished = {(outcome.name, outcome.output) for outcome in outcomes}
        outcomes += [
            LineOutcome(line.name, "not run", str(line.output))
            for line in plan.lines
            if (line.name, str(line.output)) not in finished
        ]
        if not options.dry_run:
            rows = sorted(outcomes, key=lambda outcome: (outcome.name, outcome.output))
            write_batch_report(plan.report_path, rows, options.overwrite)
        status_counts = Counter(outcome.status for outcome in outcomes)
        summary = ", ".join(f"{count} {status}" for status, count in status_counts.items()) or "This shard has no lines"
        progress("", 0)
        print(summary, "(dry run)" if options.dry_run else f"(report: {plan.report_path})")
    return outcomes


def _run_all_batch_tasks(
    lines: list[BatchLine],
    options: BatchOptions,
    blender_backend: BlenderBackend,
    cluster: RayCluster | None,
    progress: Progress,
) -> Iterator[LineOutcome]:
    yield from (make_failed_line_outcome(line, line.error) for line in lines if line.error)
    tasks = list(group_batch_lines_into_tasks(line for line in lines if not line.error))
    if cluster and not options.dry_run:
        yield from run_batch_tasks_on_ray(tasks, options, blender_backend, cluster)
    else:
        for task in tasks:
            yield from run_batch_task(task, options, blender_backend, progress)
