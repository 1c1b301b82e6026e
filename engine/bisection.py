"""Failure isolation for jobs that are processed together."""

from collections.abc import Callable, Sequence

from .jobs import Job, JobResult


def run_jobs_isolating_failures(
    jobs: Sequence[Job],
    run_jobs: Callable[[Sequence[Job]], Sequence[JobResult]],
    error_types: tuple[type[Exception], ...],
) -> list[JobResult]:
    """Return one result per job, in order, bisecting `jobs` whenever `run_jobs` raises one of `error_types`.

    A job that fails on its own gets the message in `JobResult.error`. Other exceptions propagate.
    """
    try:
        return list(run_jobs(jobs))
    except error_types as error:
        if len(jobs) <= 1:
            return [JobResult(error=str(error) or repr(error)) for _ in jobs]
    # The retries run outside the handler, because the traceback keeps the failed attempt's arrays alive.
    middle = len(jobs) // 2
    halves = (jobs[:middle], jobs[middle:])
    return [result for half in halves for result in run_jobs_isolating_failures(half, run_jobs, error_types)]
