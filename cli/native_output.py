"""Control over what Blender's C code prints, which `contextlib.redirect_stdout` cannot intercept.

Run as a script, this module is the filter process of `hide_egl_errors_from_stderr`, so it has no relative imports.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Generator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

_EGL_PROBE_ERROR = b"EGL Error (0x3009): EGL_BAD_MATCH"
"""Printed for each OpenGL version that Blender tries and the driver lacks, before it finds one that works."""
_SUCCESS_MARKER = b"\0success\n"


@contextmanager
def _redirect_file_descriptor(descriptor: int, target_descriptor: int) -> Generator[int]:
    """Point `descriptor` at `target_descriptor`, and yield a duplicate of the original."""
    sys.stdout.flush()
    sys.stderr.flush()
    original = os.dup(descriptor)
    os.dup2(target_descriptor, descriptor)
    try:
        yield original
    finally:
        sys.stdout.flush()
        os.dup2(original, descriptor)
        os.close(original)


@contextmanager
def discard_native_stdout() -> Generator[None]:
    """Discard Blender's log, which has three lines per rendered frame. Operator errors still raise RuntimeError."""
    with Path(os.devnull).open("wb") as null_device, _redirect_file_descriptor(1, null_device.fileno()):
        yield


@contextmanager
def hide_egl_errors_from_stderr() -> Generator[None]:
    """Withhold EGL's version probe errors from stderr, and print them only if the block fails. Other output passes.

    The filter is a separate process, so no message is lost if Blender aborts this one.
    """
    with subprocess.Popen([sys.executable, "-I", __file__], stdin=subprocess.PIPE, bufsize=0) as process:
        assert process.stdin
        with (
            _redirect_file_descriptor(2, process.stdin.fileno()) as original,
            os.fdopen(original, "w", buffering=1, errors="backslashreplace", closefd=False) as terminal,
            redirect_stderr(terminal),  # The progress line needs the terminal.
        ):
            yield
        process.stdin.write(_SUCCESS_MARKER)


def _forward_stdin_without_egl_errors() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # This process ends when its parent closes the pipe.
    withheld_lines: list[bytes] = []
    for line in sys.stdin.buffer:
        if line.startswith(_EGL_PROBE_ERROR):
            withheld_lines.append(line)
            continue
        if line.endswith(_SUCCESS_MARKER):
            withheld_lines.clear()
        sys.stderr.buffer.write(line.removesuffix(_SUCCESS_MARKER))
        sys.stderr.buffer.flush()
    sys.stderr.buffer.writelines(withheld_lines)


if __name__ == "__main__":
    _forward_stdin_without_egl_errors()
