"""Keyframe reduction: fits a cubic Hermite spline with few knots, common to all channels, to dense samples."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...core.types import Array
from ..math.signals import (
    compute_central_difference_slopes,
    compute_hermite_basis,
    evaluate_hermite_spline,
    list_time_shifted_array_copies,
)
from ..math.vectors import compute_norms

_KEY_SPACINGS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 19, 23, 28, 35, 45, 60, 90, 150, 300])
"""The distances between keys that the search tries, in candidate rows."""
_PRINCIPAL_COMPONENT_COUNT = 8
_KEY_COST = 0.8
"""Relative to the fourth power of the error between two keys."""
_POSE_WINDOW_S = 0.25
_POSE_SPEED_RATIO = 1.5
"""At a key pose, the mean speed over `_POSE_WINDOW_S` is at least this multiple of the instantaneous speed."""
_MIN_STROKE_SIZE = 3.0
_FIT_ERROR_REDUCTION = 3.6
"""The approximate factor by which least-squares fitting lowers the error that `_select_optimal_keyframe_indices`
estimates."""
_GAUSS_SEIDEL_SWEEP_COUNT = 6


class HermiteKeys(NamedTuple):
    """Spline knots at `rows`. `values` and `slopes` have shape (keys, channels)."""

    rows: Array
    values: Array
    slopes: Array


def reduce_keyframes(
    samples: Array,
    weights: Array,
    compute_errors: Callable[[Array], Array],
    pose_rows: Array,
    pinned_rows: Array,
    stride: int,
    initial_slopes: Array | None,
) -> HermiteKeys:
    """Fit keys to `samples`, shape (frames, channels), until `compute_errors` of the spline is at most 1 on each frame.

    `weights` approximates the error per unit of each channel. `pose_rows` get keys, and the initial search for others
    uses every `stride`th row. `pinned_rows` and the first and last rows get keys with their exact values.
    `initial_slopes` fixes the slopes of the first key, to continue an earlier block.
    """
    frames, slopes = np.arange(len(samples)), compute_central_difference_slopes(samples)
    if initial_slopes is not None:
        slopes[0] = initial_slopes
    pinned_rows = np.union1d(pinned_rows, frames[[0, -1]])
    candidates = frames[::stride].copy()
    pose_indices = np.minimum((pose_rows / stride).round().astype(int), len(candidates) - 1)
    candidates[pose_indices] = pose_rows
    signal = _project_onto_principal_components(samples[::stride] * weights) / _FIT_ERROR_REDUCTION
    rows = np.union1d(candidates[_select_optimal_keyframe_indices(signal, pose_indices)], pinned_rows)
    while True:
        keys = fit_hermite_keys(rows, samples, slopes, pinned_rows, fix_initial_slope=initial_slopes is not None)
        errors = compute_errors(evaluate_hermite_spline(*keys, frames))
        if not (split_rows := find_worst_error_frame_per_segment(rows, errors)):
            return keys
        rows = np.union1d(rows, split_rows)


def find_worst_error_frame_per_segment(rows: Array, errors: Array) -> list[int]:
    """Return a row near the largest error of each segment between `rows` in which `errors` exceeds 1."""
    return [
        int(start + 1 + np.argmax(errors[start + 1 : end] * np.hanning(end - start + 1)[1:-1]))
        for start, end in pairwise(rows)
        if end - start > 1 and errors[start : end + 1].max() > 1
    ]


def find_extreme_and_hold_frames(path: Array, fps: float) -> Array:
    """Return the rows of extremes and of the ends of holds: where `path` is slow, but moves far just before or after.

    `path` is in units of its allowed error, so a looser tolerance ignores larger movements.
    """
    radius = max(round(_POSE_WINDOW_S * fps), 1)
    before, *_, after = list_time_shifted_array_copies(path, radius)
    displacement = np.maximum(compute_norms(before - path), compute_norms(after - path))
    scores = (displacement - _POSE_SPEED_RATIO * radius * compute_norms(compute_central_difference_slopes(path)))[:, 0]
    is_local_maximum = scores >= np.max(list_time_shifted_array_copies(scores, radius // 2 + 1), 0)
    return np.flatnonzero((scores > _MIN_STROKE_SIZE) & is_local_maximum)


def _project_onto_principal_components(signal: Array) -> Array:
    """Keep the components of `signal` with the most acceleration."""
    acceleration = np.diff(signal, 2, axis=0)
    components = np.linalg.eigh(acceleration.T @ acceleration)[1][:, -_PRINCIPAL_COMPONENT_COUNT:]
    return (signal @ components).astype(np.float32)


def _select_optimal_keyframe_indices(signal: Array, pose_rows: Array) -> Array:
    """Minimize the key count plus the interpolation error, by dynamic programming. `pose_rows` are favoured."""
    row_count, slopes = len(signal), compute_central_difference_slopes(signal)
    spans = _KEY_SPACINGS[max(row_count, 2) > _KEY_SPACINGS]
    costs = np.full((row_count, len(spans)), np.inf)  # by a segment's last row and its span
    for column, span in enumerate(spans):
        coefficients = (signal[:-span], slopes[:-span], signal[span:], slopes[span:])
        max_error = np.zeros(len(signal[span:]))
        for step in {round(span * fraction) for fraction in np.linspace(0, 1, 3 + int(np.log2(span)))} - {0, span}:
            basis = compute_hermite_basis(step / span, span)
            spline = sum(float(weight) * coefficient for weight, coefficient in zip(basis, coefficients, strict=True))
            max_error = np.maximum(max_error, compute_norms(spline - signal[step : row_count - span + step])[:, 0])
        costs[span:, column] = max_error**4 + 0.2 / span  # The second term breaks ties in favour of even spacing.
    costs += np.where(np.isin(np.arange(row_count), pose_rows), -100, _KEY_COST)[:, None]
    best_totals, best_columns = np.zeros(row_count + spans[-1]), np.zeros(row_count, int)
    previous_rows = np.arange(row_count)[:, None] - spans
    for row in range(1, row_count):
        totals = best_totals[previous_rows[row]] + costs[row]
        best_columns[row] = column = totals.argmin()
        best_totals[row] = totals[column]
    rows = [row_count - 1]
    while rows[-1]:
        rows.append(rows[-1] - int(spans[best_columns[rows[-1]]]))
    return np.array(rows[::-1])


def fit_hermite_keys(
    rows: Array, samples: Array, sample_slopes: Array, pinned_rows: Array, fix_initial_slope: bool
) -> HermiteKeys:
    """Refine the sampled values and slopes at `rows` by least squares.

    The normal equations are block tridiagonal, and are solved approximately by red-black Gauss-Seidel sweeps.
    """
    keys = np.stack([samples[rows], sample_slopes[rows]], 1)  # (keys, value or slope, channels)
    if len(rows) == 1:
        return HermiteKeys(rows, keys[:, 0], keys[:, 1])
    spans = np.diff(rows)
    segments = np.repeat(np.arange(len(spans)), spans)
    frames = np.arange(len(segments))
    basis = np.stack(compute_hermite_basis((frames - rows[segments]) / spans[segments], spans[segments]), 1)
    gram = np.add.reduceat(basis[:, :, None] * basis[:, None, :], rows[:-1])
    residuals = samples[:-1] - evaluate_hermite_spline(rows, keys[:, 0], keys[:, 1], frames)
    projections = np.add.reduceat(basis[:, :, None] * residuals[:, None, :], rows[:-1])
    diagonal, right_hand_side = np.zeros((len(rows), 2, 2)) + 0.05 * np.eye(2), np.zeros_like(keys)
    diagonal[:-1] += gram[:, :2, :2]
    diagonal[1:] += gram[:, 2:, 2:]
    right_hand_side[:-1] += projections[:, :2]
    right_hand_side[1:] += projections[:, 2:]
    diagonal[np.isin(rows, pinned_rows), 0, 0] = 1e12
    diagonal[0, 1, 1] += 1e12 if fix_initial_slope else 0
    inverse_diagonal, off_diagonal, correction = np.linalg.inv(diagonal), gram[:, :2, 2:], np.zeros_like(keys)
    for sweep in range(_GAUSS_SEIDEL_SWEEP_COUNT):
        remainder = right_hand_side.copy()
        remainder[:-1] -= off_diagonal @ correction[1:]
        remainder[1:] -= off_diagonal.swapaxes(1, 2) @ correction[:-1]
        correction[sweep % 2 :: 2] = inverse_diagonal[sweep % 2 :: 2] @ remainder[sweep % 2 :: 2]
    return HermiteKeys(rows, *(keys + correction).swapaxes(0, 1))
