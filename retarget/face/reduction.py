"""Key reduction for face channels: a monotone spline, so that a weight never overshoots a key or leaves its range."""

from collections.abc import Callable

import numpy as np

from ...core.types import Array
from ..keyframes.reduction import HermiteKeys
from ..math.signals import compute_central_difference_slopes, evaluate_hermite_spline

_CENTER_PREFERENCE = 0.4
"""Among similar errors, a segment is split near its centre, which keeps the iteration count logarithmic."""
_MAX_BATCH_ROWS = 30_000
_REMOVAL_STRIDE = 4
"""A key affects its neighbours' slopes, and thus two segments on each side. Keys this far apart are independent."""

_ErrorMeasure = Callable[[Array, Array], Array]
"""Maps the rows of the keys and the rows to test to the spline's error on each of the latter."""


def fit_monotone_spline_keyframes(samples: Array, max_errors: Array) -> list[HermiteKeys]:
    """Add keys to each curve until no channel deviates by more than its row's `max_errors`, shape (curves, frames).

    `samples` has shape (curves, frames, channels). Keys have the exact values of their rows. The first and the last row
    always have one.
    """
    batch_size = max(_MAX_BATCH_ROWS // samples.shape[1], 1)
    return [
        keys
        for start in range(0, len(samples), batch_size)
        for keys in _fit_concatenated_curves(
            samples[start : start + batch_size], max_errors[start : start + batch_size]
        )
    ]


def _fit_concatenated_curves(curves: Array, curve_errors: Array) -> list[HermiteKeys]:
    """Fit all curves as one, so that numpy's overhead per call is paid once per iteration."""
    frame_count = curves.shape[1]
    samples, max_errors = np.concatenate(curves), curve_errors.ravel()
    sample_slopes = np.concatenate([compute_central_difference_slopes(curve) for curve in curves])
    is_end = np.isin(np.arange(len(samples)) % frame_count, (0, frame_count - 1))
    is_required = is_end | (max_errors <= 0)

    def build_keys_on_rows(rows: Array) -> HermiteKeys:
        slopes = _limit_slopes_to_stay_monotone(rows, samples[rows], sample_slopes[rows])
        return HermiteKeys(rows, samples[rows], np.where(is_end[rows, None], 0, slopes))

    def measure_spline_errors(key_rows: Array, test_rows: Array) -> Array:
        return abs(evaluate_hermite_spline(*build_keys_on_rows(key_rows), test_rows) - samples[test_rows]).max(1)

    rows = _insert_keys_until_within_tolerance(is_required.copy(), max_errors, measure_spline_errors)
    keys = build_keys_on_rows(_remove_redundant_keys(rows, is_required, max_errors, measure_spline_errors))
    splits = np.flatnonzero(keys[0] % frame_count == 0)[1:]
    return list(map(HermiteKeys, *(np.split(field, splits) for field in (keys[0] % frame_count, *keys[1:]))))


def _remove_redundant_keys(rows: Array, is_required: Array, max_errors: Array, measure_errors: _ErrorMeasure) -> Array:
    """Return `rows` without the keys that later insertions made unnecessary."""
    for first in range(_REMOVAL_STRIDE):
        indices = np.arange(first, len(rows), _REMOVAL_STRIDE)
        indices = indices[~is_required[rows[indices]]]
        if indices.size:
            errors = measure_errors(np.delete(rows, indices), np.arange(len(max_errors)))
            violation_counts = np.cumsum((errors > max_errors) & ~is_required)
            before, after = (rows[(indices + offset).clip(0, len(rows) - 1)] for offset in (-2, 2))
            rows = np.delete(rows, indices[violation_counts[before] == violation_counts[after]])
    return rows


def _insert_keys_until_within_tolerance(is_key: Array, max_errors: Array, measure_errors: _ErrorMeasure) -> Array:
    """Add to the mask `is_key` in place, and return the rows of all keys."""
    pending_rows = np.flatnonzero(~is_key)
    while True:
        rows = np.flatnonzero(is_key)
        errors = measure_errors(rows, pending_rows)
        is_violation = errors > max_errors[pending_rows]
        if not is_violation.any():
            return rows
        violations = pending_rows[is_violation]
        segments = np.searchsorted(rows, violations) - 1
        fractions = (violations - rows[segments]) / np.diff(rows)[segments]
        scores = errors[is_violation] / max_errors[violations] * (1 + _CENTER_PREFERENCE * fractions * (1 - fractions))
        firsts = np.flatnonzero(np.diff(segments, prepend=-1))
        is_best = scores == np.maximum.reduceat(scores, firsts).repeat(np.diff(firsts, append=len(scores)))
        is_key[violations[is_best][np.diff(segments[is_best], prepend=-1) > 0]] = True
        # A new key changes the slopes at both ends of its segment, and thereby the adjacent segments.
        is_changed = np.zeros(len(rows) + 1, bool)
        is_changed[segments[firsts] + np.array([[-1], [0], [1]])] = True
        pending_rows = np.flatnonzero(is_changed[:-1].repeat(np.diff(rows, append=len(is_key))) & ~is_key)


def _limit_slopes_to_stay_monotone(rows: Array, values: Array, slopes: Array) -> Array:
    """Apply the Fritsch-Carlson condition: 0 at an extreme, else at most 3 times the smaller adjacent secant."""
    secants = np.pad(np.diff(values, axis=0) / np.diff(rows)[:, None], ((1, 1), (0, 0)))
    before, after = secants[:-1], secants[1:]
    limits = 3 * np.where(before * after > 0, np.minimum(abs(before), abs(after)), 0)
    return np.sign(after) * (np.sign(after) * slopes).clip(0, limits)
