"""Conversion of recorded tracks to the models' frame rate."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d

from ..core.skeleton import FPS
from ..core.types import Array


def resample_track(track: Array, fps: float, frame_count: int) -> Array:
    """Resample the first axis from `fps` to `frame_count` frames at `FPS`."""
    if fps > 1.2 * FPS:
        # An anti-aliasing filter: capture jitter would otherwise alias to low frequencies.
        track = gaussian_filter1d(track, 0.3 * fps / FPS, axis=0, mode="nearest")
    source_frames = (np.arange(frame_count) * fps / FPS).clip(max=len(track) - 1)
    return make_interp_spline(np.arange(len(track)), track, k=1)(source_frames)
