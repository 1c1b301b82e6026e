"""Execution of batch tasks on a Ray cluster. Each worker needs cospeech, and the files under the same paths."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import CospeechError
from .lines import BatchLine, LineOutcome, make_failed_line_outcome
from .tasks import BatchOptions, BlenderBackend, run_batch_task

MAX_RETRIES = 3
"""How often a task is restarted after its worker dies. A restarted task skips its finished outputs."""


@dataclass(frozen=True)
class RayCluster:
    """A running cluster. The address "auto" selects the one that this machine belongs to."""

    address: str
    gpus_per_task: float = 0


def run_batch_tasks_on_ray(
    tasks: Sequence[list[BatchLine]], options: BatchOptions, blender_backend: BlenderBackend, cluster: RayCluster
) -> Iterator[LineOutcome]:
    """Yield the outcomes of each task as it finishes. Raises CospeechError if the cluster is unreachable."""
    import ray
    from ray.exceptions import RayError

    # These addresses would start a cluster, and a new head node queries cloud metadata endpoints whatever its settings.
    if cluster.address in ("", "local"):
        raise CospeechError(
            f"--ray needs the address of a running cluster, or 'auto' on one of its machines; got '{cluster.address}'."
        )
    try:
        ray.init(cluster.address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise CospeechError(
            f"There is no Ray cluster at '{cluster.address}' ({error}). Start one with `ray start --head`."
        ) from error
    try:
        make_remote = ray.remote(num_gpus=cluster.gpus_per_task, max_retries=MAX_RETRIES, max_calls=0)
        remote_function: Any = make_remote(_run_batch_task_on_ray_worker)
        pending_tasks = {remote_function.remote(task, options, blender_backend): task for task in tasks}
        while pending_tasks:
            [reference], _ = ray.wait(list(pending_tasks))
            task = pending_tasks.pop(reference)
            try:
                yield from ray.get(reference)
            except RayError as error:
                yield from (make_failed_line_outcome(line, error) for line in task)
    finally:
        ray.shutdown()


def _run_batch_task_on_ray_worker(
    task: list[BatchLine], options: BatchOptions, blender_backend: BlenderBackend
) -> list[LineOutcome]:
    return list(run_batch_task(task, options, blender_backend))
