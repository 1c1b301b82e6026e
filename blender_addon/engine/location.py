"""Chooses the managed engine's directory on Windows, where Blender cannot open a path longer than `MAX_PATH`."""

import hashlib
from pathlib import PurePath
from typing import TypeVar

_MAX_PATH_LENGTH = 259
_MAX_RELATIVE_PATH_LENGTH = 170
"""The longest path inside the engine's directory is 152 characters, in torch 2.16."""

_PathT = TypeVar("_PathT", bound=PurePath)


def select_windows_engine_directory(default_directory: _PathT, local_data_directory: _PathT) -> _PathT:
    """Return `default_directory` if the engine's files fit in it, or else a short directory that is unique to it."""
    if len(str(default_directory)) + _MAX_RELATIVE_PATH_LENGTH <= _MAX_PATH_LENGTH:
        return default_directory
    digest = hashlib.sha256(str(default_directory).casefold().encode(errors="replace")).hexdigest()
    return local_data_directory / "cospeech" / digest[:8]
