"""Check the engine's library versions, its device and the model packs, and print a remedy for each problem."""

from argparse import ArgumentParser, Namespace

from ...blender_addon.engine import maintenance
from ...blender_addon.task_runner import run_task_to_completion
from ..options import add_download_argument


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of the Blender command `doctor`."""
    add_download_argument(parser)


def run_command(arguments: Namespace) -> int:
    """Print the diagnostics of the engine process. Returns 1 if a problem prevents generation."""
    if arguments.download:
        run_task_to_completion(maintenance.download_missing_models())
    results = run_task_to_completion(maintenance.diagnose_engine())
    print(*results, sep="\n")
    return int(any(result.is_fatal for result in results))
