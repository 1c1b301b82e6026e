"""Atomic file writes, and the error for a full disk."""

import errno
import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from .errors import CospeechError

_DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT)
_DISK_FULL_TEXTS = (*map(os.strerror, _DISK_FULL_CODES), "not enough space on the disk")
"""Blender, safetensors and FFmpeg report the cause only as text. The last text is that of Windows."""


class DiskFullError(CospeechError, OSError):
    """A user-facing error, which code that tolerates a failed write can still catch as OSError."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename or 'a file'}: the disk is full. Free some space and try again."


@contextmanager
def translate_disk_full_error(path: str | Path = "") -> Generator[None]:
    """Replace any exception that a full disk caused with DiskFullError, naming `path` or else the exception's file."""
    try:
        yield
    except Exception as error:
        if getattr(error, "errno", None) in _DISK_FULL_CODES or any(text in str(error) for text in _DISK_FULL_TEXTS):
            filename = str(path) or getattr(error, "filename", None) or ""
            raise DiskFullError(errno.ENOSPC, os.strerror(errno.ENOSPC), filename) from error
        raise


@contextmanager
def write_atomically(path: str | Path) -> Generator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    Missing parent directories are created. The file gets the default permissions, whatever its writer sets. Raises
    DiskFullError if the disk is full.
    """
    path = Path(path)
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    with translate_disk_full_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.touch()
            default_mode = temporary_path.stat().st_mode
            temporary_path.unlink()
            yield temporary_path
            # safetensors creates owner-only files, but other users must be able to read a pack.
            if temporary_path.stat().st_mode != default_mode:
                temporary_path.chmod(default_mode)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
            Path(f"{temporary_path}@").unlink(missing_ok=True)  # Blender's own temporary file
