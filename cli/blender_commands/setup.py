"""Set up the engine, as the panel's button does. Downloading needs Blender's --online-mode."""

from argparse import ArgumentParser, Namespace

from ...blender_addon.engine import maintenance
from ...blender_addon.task_runner import run_task_to_completion
from ..progress import show_terminal_progress


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of the Blender command `setup`."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--repair", action="store_true", help="download and install everything again")
    group.add_argument("--remove", action="store_true", help="delete the engine and its downloads")


def run_command(arguments: Namespace) -> None:
    """Install, repair or remove the engine's environment."""
    task = maintenance.remove_engine() if arguments.remove else maintenance.set_up_engine(arguments.repair)
    with show_terminal_progress() as progress:
        run_task_to_completion(task, progress)
    print("The engine is removed." if arguments.remove else "The engine is ready.")
