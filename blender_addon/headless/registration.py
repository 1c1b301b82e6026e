"""Registration of `blender --command cospeech`. The handler is passed in, because it belongs to a higher layer."""

import atexit
from collections.abc import Callable
from typing import Any

import bpy

_handles: list[Any] = []


def register_blender_cli_command(handler: Callable[[list[str]], int]) -> None:
    """Make Blender call `handler` with the command's arguments and exit with its result. Idempotent."""
    if _handles:
        return
    _handles.append(bpy.utils.register_cli_command("cospeech", handler))
    if not bpy.app.binary_path:  # Blender as a Python module does not unregister add-ons at exit.
        atexit.register(unregister_blender_cli_command)


def unregister_blender_cli_command() -> None:
    """Remove the command if it is registered."""
    atexit.unregister(unregister_blender_cli_command)
    while _handles:
        bpy.utils.unregister_cli_command(_handles.pop())
