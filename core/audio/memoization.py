"""Keeps the latest analyses of audio in memory: the body, the face, the aligner and another take all need them."""

import hashlib
from collections.abc import Callable

import numpy as np

from ..types import Array

_MAX_ENTRY_COUNT = 8
_MAX_TOTAL_BYTES = 2**26
_results: dict[tuple[str, bytes], Array] = {}


def memoize_audio_analysis(name: str, samples: Array, compute_analysis: Callable[[], Array]) -> Array:
    """Return a copy of the result of `compute_analysis`, from an LRU cache keyed by `name` and the content."""
    key = name, hashlib.sha256(np.ascontiguousarray(samples, np.float32).data).digest()
    result = _results[key] = _results.pop(key) if key in _results else compute_analysis()
    while len(_results) > _MAX_ENTRY_COUNT or sum(each.nbytes for each in _results.values()) > _MAX_TOTAL_BYTES:
        del _results[next(iter(_results))]
    return result.copy()
