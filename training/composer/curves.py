"""Piecewise-linear animation curves, and the frame rate at which the composer evaluates them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import PchipInterpolator

from ...core.skeleton import FPS
from ...core.types import Array

COMPOSER_FPS = 2 * FPS
"""The frame rate of the library's clips and of every track composed from them."""


@dataclass(frozen=True, eq=False)
class ChannelCurve:
    """Channel values at increasing times relative to a stroke's peak. Constant beyond both ends."""

    times_s: Array
    values: Array  # times x channels

    def evaluate_curve_at_times(self, times_s: Array) -> Array:
        """Return `len(times_s)` x channels by linear interpolation."""
        position = np.interp(times_s, self.times_s, np.arange(len(self.times_s)))
        lower = position.astype(int)
        weight = (position - lower)[:, None]
        return self.values[lower] * (1 - weight) + self.values[np.minimum(lower + 1, len(self.values) - 1)] * weight

    @classmethod
    def interpolate_keyframes_with_pchip(cls, times_s: Array, keys: Array) -> Self:
        """Sample a monotone cubic (PCHIP) through `keys`: it never overshoots a key, and has zero slope at the ends."""
        knots_s = np.concatenate([times_s[:1] - 1, times_s, times_s[-1:] + 1])
        dense_s = np.linspace(times_s[0], times_s[-1], round(np.ptp(times_s) * 2 * COMPOSER_FPS) + 1)
        return cls(dense_s, PchipInterpolator(knots_s, np.concatenate([keys[:1], keys, keys[-1:]]))(dense_s))


CurveInstance = tuple[float, ChannelCurve, Array | float]
"""The time of a peak in seconds, a curve that starts and ends at zero, and a gain."""


def sum_curves(instances: Sequence[CurveInstance], frame_count: int, channel_count: int) -> Array:
    """Return the superposition of `instances` as `frame_count` x `channel_count`, at `COMPOSER_FPS`."""
    times_s, total = np.arange(frame_count) / COMPOSER_FPS, np.zeros((frame_count, channel_count))
    for peak_s, curve, gain in instances:
        bounds_s = np.array([peak_s + curve.times_s[0], peak_s + curve.times_s[-1]])
        span = slice(*(bounds_s * COMPOSER_FPS + 1).clip(0).astype(int))
        total[span] += curve.evaluate_curve_at_times(times_s[span] - peak_s) * gain
    return total


def apply_smoothstep(fraction: Array) -> Array:
    """Ease `fraction`, clamped to 0..1, by the mean of the cubic and the quintic (minimum-jerk) smoothstep."""
    fraction = fraction.clip(0, 1)
    return (fraction**2 * (3 - 2 * fraction) + fraction**3 * (10 - 15 * fraction + 6 * fraction**2)) / 2
