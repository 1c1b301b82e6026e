"""The on-disk cache of alignments and transcripts, keyed by content."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..files import write_atomically
from ..types import Array

CACHE_DIRECTORY_VARIABLE = "COSPEECH_CACHE"


def compute_cache_path(clip: Array, *parameters: object) -> Path:
    """Return the file for the result on `clip`. `parameters` must be JSON-serializable and include a revision."""
    digest = hashlib.sha256(json.dumps(parameters).encode())
    digest.update(np.ascontiguousarray(clip, np.float32).data)
    cache_directory = os.environ.get(CACHE_DIRECTORY_VARIABLE) or Path.home() / ".cache" / "cospeech"
    return Path(cache_directory, "words", digest.hexdigest())


def read_cached_result(path: Path) -> Any:
    """Return None if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())


def write_cached_result(path: Path, result: object) -> None:
    """Store `result` as JSON. A read-only or full disk only disables the cache."""
    with suppress(OSError), write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(result))
