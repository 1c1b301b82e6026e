"""Terminal progress display. Blender's own Python runs some commands, so this uses only the standard library."""

import sys
from collections.abc import Generator
from contextlib import contextmanager

from ..core.types import Progress


@contextmanager
def show_terminal_progress() -> Generator[Progress]:
    """Yield a callback that updates one line on stderr, if it is a terminal. The stage "" and exiting clear it."""
    previous_text = ""

    def update_progress_line(stage: str, progress_fraction: float) -> None:
        nonlocal previous_text
        text = stage and f"{stage} {progress_fraction:.0%}"
        if text != previous_text and sys.stderr.isatty():
            print(text.ljust(len(previous_text)), end="\r", file=sys.stderr, flush=True)
            previous_text = text

    try:
        yield update_progress_line
    finally:
        update_progress_line("", 0)
