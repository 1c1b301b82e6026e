"""Zero-phase smoothing and cubic interpolation along the first axis."""

import numpy as np

from ...core.types import Array


def apply_smoothstep(values: Array, start: float, end: float) -> Array:
    """Map `values` smoothly from 0 at `start` to 1 at `end`. `end` may be less than `start`."""
    fraction = ((values - start) / (end - start)).clip(0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def list_time_shifted_array_copies(values: Array, radius: int) -> list[Array]:
    """Return `values` shifted by each offset from `-radius` to `radius` rows, with edge padding."""
    padded = values[np.arange(-radius, len(values) + radius).clip(0, len(values) - 1)]
    return [padded[offset : offset + len(values)] for offset in range(2 * radius + 1)]


def smooth_with_hann_window(values: Array, radius: int) -> Array:
    """Return the weighted moving average over `2 * radius + 1` rows, with edge padding."""
    weights = np.hanning(2 * radius + 3)[1:-1]
    return np.tensordot(weights / weights.sum(), list_time_shifted_array_copies(values, radius), 1)


def compute_central_difference_slopes(values: Array) -> Array:
    """Return the change per row, by central differences. A single row has slope zero."""
    return np.gradient(values, axis=0) if len(values) > 1 else np.zeros_like(values)


def compute_hermite_basis(fraction: Array, span: Array | float) -> tuple[Array, Array, Array, Array]:
    """Return the weights of the start value, start slope, end value and end slope at `fraction` of a segment."""
    remainder = 1 - fraction
    eased = fraction * fraction * (3 - 2 * fraction)
    return 1 - eased, span * fraction * remainder * remainder, eased, -span * fraction * fraction * remainder


def evaluate_hermite_spline(knots: Array, values: Array, slopes: Array, times: Array) -> Array:
    """Sample the cubic spline at `times`, with constant extrapolation.

    The result equals Blender's evaluation of Bezier keys whose handles span a third of each segment.
    """
    if len(knots) == 1:
        return values[np.zeros(len(times), int)]
    segment = (np.searchsorted(knots, times, "right") - 1).clip(0, len(knots) - 2)
    span = np.diff(knots)[segment, None]
    a, b, c, d = compute_hermite_basis(((times - knots[segment])[:, None] / span).clip(0, 1), span)
    return a * values[segment] + b * slopes[segment] + c * values[segment + 1] + d * slopes[segment + 1]
