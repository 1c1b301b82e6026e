"""Wrist motion statistics with the ranges of three recorded speakers, and the synchrony of hands and voice."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from ...core.motion import Motion
from ...core.skeleton import ARM_LENGTH_M, ARM_VECTORS, BONE_LENGTHS_M, FPS, MIRROR_SCALE
from ...core.speech import SAMPLE_RATE
from ...core.types import Array

HUMAN_RANGE = {
    "speed": (0.4, 1.3),
    "fast": (1.5, 4.0),
    "top": (0.0, 9.0),
    "spread": (0.28, 0.6),
    "strokes": (35.0, 100.0),
    "roughness": (0.0, 260.0),
    "holds": (0.08, 0.55),
    "asymmetry": (0.15, 0.8),
    "variety": (1.7, 6.0),
}
"""The lower and upper bound of each statistic. docs/metrics.md defines them."""
_HAND_LEAD_FRAMES = np.arange(-1, 5)
"""The lags, as the hands' lead over the voice, over which the correlation is maximized."""


class Synchrony(NamedTuple):
    """The correlation of hand speed with loudness, and its significance."""

    correlation: float
    percentile_rank: float
    """The fraction of circular shifts of 2 s or more with a lower correlation. NaN if the take is too short for any."""


def compute_wrist_trajectories(motion: Motion) -> Array:
    """Return frames x side x 3 at `FPS`: each wrist's position relative to its shoulder, in arm lengths."""
    frames = np.arange(0, len(motion.vectors) - 0.5, motion.fps / FPS).round().astype(int)
    return compute_wrist_offsets(motion.vectors[:, ARM_VECTORS][frames])


def compute_wrist_offsets(arm_vectors: Array) -> Array:
    """Sum frames x side x bone x 3 `arm_vectors` to frames x side x 3, in arm lengths."""
    return np.einsum("fsbx,sb->fsx", arm_vectors, BONE_LENGTHS_M[ARM_VECTORS] / ARM_LENGTH_M)


def compute_derivative_norms(track: Array, order: int = 1) -> Array:
    """Return the norm of the velocity (`order` 1), acceleration (2) or jerk (3) of a track at `FPS`, per second."""
    return np.linalg.norm(np.diff(track, order, axis=0), axis=-1) * FPS**order


def compute_wrist_statistics(motion: Motion) -> dict[str, float]:
    """Return a value for each key of `HUMAN_RANGE`."""
    wrists = compute_wrist_trajectories(motion)
    speed = compute_derivative_norms(wrists)
    stroke_frames, _ = find_peaks(speed.max(1), height=0.6, prominence=0.4, distance=4)
    covariance = np.cov(wrists.reshape(-1, 6), rowvar=False)
    statistics = {
        "speed": speed.mean(),
        "fast": np.quantile(speed, 0.95),
        "top": speed.max(),
        "spread": np.linalg.norm(wrists.std(0), axis=-1).mean(),
        "strokes": len(stroke_frames) / (len(speed) / FPS / 60),
        "roughness": compute_derivative_norms(wrists, 3).mean() / max(speed.mean(), 1e-9),
        "holds": np.mean(speed < 0.2),
        "asymmetry": np.linalg.norm(wrists[:, 0] * MIRROR_SCALE - wrists[:, 1], axis=-1).mean(),
        "variety": covariance.trace() ** 2 / max(np.square(covariance).sum(), 1e-18),
    }
    return {name: float(value) for name, value in statistics.items()}


def compute_excess_over_human_range(name: str, value: float) -> float:
    """Return the distance of `value` outside `HUMAN_RANGE[name]` as a fraction of the violated bound, or 0 inside."""
    lower_bound, upper_bound = HUMAN_RANGE[name]
    return 1 - value / lower_bound if value < lower_bound else max(value / upper_bound - 1, 0.0)


def correlate_hand_speed_with_loudness(motion: Motion, samples: Array) -> Synchrony:
    """Correlate the faster hand's speed with the loudness of `samples`, both band-passed to the syllable rate."""
    frame_starts = np.arange(0, len(samples), SAMPLE_RATE / FPS).astype(int)
    loudness = np.sqrt(np.add.reduceat(np.square(samples), frame_starts), dtype=float)
    speed = compute_derivative_norms(compute_wrist_trajectories(motion)).max(1)
    frame_count = min(len(speed), len(loudness))
    speed_spectrum, loudness_spectrum = (
        np.fft.rfft(_band_pass_to_syllable_rate(track[:frame_count])) for track in (speed, loudness)
    )
    cross_correlation = np.fft.irfft(loudness_spectrum * speed_spectrum.conj(), frame_count)  # circular
    shifts = np.array([0, *range(2 * FPS, frame_count - 2 * FPS, 4)])
    aligned, *shifted = cross_correlation[(shifts[:, None] + _HAND_LEAD_FRAMES) % frame_count].max(1)
    return Synchrony(float(aligned), float(np.mean(np.less(shifted, aligned))) if shifted else np.nan)


def _band_pass_to_syllable_rate(track: Array) -> Array:
    """Apply a difference of Gaussians, and normalize to zero mean and unit norm."""
    band = gaussian_filter1d(track, 0.75) - gaussian_filter1d(track, 6)
    band -= band.mean()
    return band / max(float(np.linalg.norm(band)), 1e-12)
