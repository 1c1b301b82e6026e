"""Runs a script in a second Blender process, for work that would block the interface or modify the scene."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import bpy

from .task_runner import SteppedTask, TaskStep


def run_script_in_new_blender(
    script_path: Path, arguments: Sequence[str | Path], log_path: Path, waiting_step: TaskStep
) -> SteppedTask[int]:
    """Yield `waiting_step` until the process exits, and return its exit code. Closing the task kills it.

    `arguments` follow `--` in the script's `sys.argv`.
    """
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(
            [*_get_blender_script_command(), script_path, "--", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    try:
        while process.poll() is None:
            yield waiting_step
    finally:
        process.kill()
        process.wait()
    return process.returncode


def _get_blender_script_command() -> list[str]:
    """Return the command that runs a script in a new Blender, which is an executable or a Python module."""
    if bpy.app.binary_path:
        return [bpy.app.binary_path, "--background", "--factory-startup", "--python-exit-code", "1", "--python"]
    return [sys.executable, "-P"]
