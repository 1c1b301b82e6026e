"""The face's frame rate, and operations on its tracks."""

import numpy as np
from scipy.ndimage import convolve1d

from ...types import Array
from ..easing import apply_smoothstep

FACE_FPS = 60


def convert_seconds_to_face_frames(duration_s: float) -> int:
    """Return the nearest number of frames at `FACE_FPS`."""
    return round(duration_s * FACE_FPS)


def resample_track_to_face_fps(track: Array, rate_hz: float, frame_count: int, lead_s: float = 0.0) -> Array:
    """Resample steps x ... to `FACE_FPS` linearly, `lead_s` earlier. The last step is held."""
    positions = ((np.arange(frame_count) / FACE_FPS + lead_s) * rate_hz).clip(0, len(track) - 1)
    indices = positions.astype(int)
    fractions = (positions - indices).astype(np.float32).reshape(-1, *[1] * (track.ndim - 1))
    return track[indices] * (1 - fractions) + track[np.minimum(indices + 1, len(track) - 1)] * fractions


def find_true_run_ranges(mask: Array) -> Array:
    """Return runs x (start, stop) of the consecutive true values."""
    return np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0)).reshape(-1, 2)


def fill_short_gaps_in_mask(mask: Array, min_gap_s: float) -> Array:
    """Return a copy in which the gaps between runs that are shorter than `min_gap_s` are true."""
    filled = mask.copy()
    for start, stop in find_true_run_ranges(mask).ravel()[1:-1].reshape(-1, 2):
        filled[start:stop] = stop - start < min_gap_s * FACE_FPS
    return filled


def smooth_track_with_hann_window(track: Array, radius_frames: int) -> Array:
    """Filter along the first axis with a Hann window, whose finite support keeps zeros exact."""
    window = np.hanning(2 * radius_frames + 3)[1:-1]
    return convolve1d(track, window / window.sum(), axis=0, output=np.float32, mode="nearest")


def add_smooth_pulse_to_track(
    track: Array, start: int, stop: int, rise_s: float, fall_s: float, height: float = 1.0
) -> None:
    """Raise `track` in place to `height` on frames `start` to `stop` - 1, with smoothstep ramps outside them."""
    rise, fall = convert_seconds_to_face_frames(rise_s), convert_seconds_to_face_frames(fall_s)
    frames = np.arange(max(start - rise, 0), min(stop + fall, len(track)))
    ramp = np.minimum((frames - start + rise) / rise, (stop - 1 + fall - frames) / fall)
    track[frames] = np.maximum(track[frames], height * apply_smoothstep(ramp))
