"""Energy-based voice activity detection. Arrays have one value per step of `HOP_SAMPLES` samples."""

import numpy as np

from ..speech import SAMPLE_RATE
from ..types import Array

STEP_RATE_HZ = 50
"""The frame rate of Whisper's encoder."""
HOP_SAMPLES = SAMPLE_RATE // STEP_RATE_HZ
_SILENCE_DB = -100.0
_CHUNK_STEPS = 60 * STEP_RATE_HZ


def compute_audio_levels_db(samples: Array) -> Array:
    """Return the power of each complete step in dBFS, followed by one silent step."""
    steps = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)
    power = [steps[start : start + _CHUNK_STEPS].var(1) for start in range(0, len(steps), _CHUNK_STEPS)]
    return 10 * np.log10(np.concatenate([*power, [0.0]]) + 10 ** (_SILENCE_DB / 10))


def detect_voice_activity(levels: Array) -> Array:
    """Return a mask of the steps clearly above the noise floor. It is all false for steady noise and silence."""
    nonsilent_levels = levels[levels > _SILENCE_DB + 1]
    if not len(nonsilent_levels):
        return np.zeros(len(levels), bool)
    floor_db, peak_db = np.quantile(levels, 0.05), np.quantile(nonsilent_levels, 0.95)
    return levels > max(floor_db + max(0.25 * (peak_db - floor_db), 4), peak_db - 35)


def detect_speech_pauses(is_voiced: Array) -> Array:
    """Return a mask of the inactive intervals that are longer than a stop consonant's closure (80 ms)."""
    return _dilate_mask(~_dilate_mask(is_voiced))


def _dilate_mask(mask: Array) -> Array:
    return np.convolve(mask, np.ones(5))[2:-2] > 0


def estimate_word_times(words: list[str], start_s: float, end_s: float, is_voiced: Array) -> Array:
    """Return words x (start_s, end_s), dividing the interval's voiced time in proportion to word length."""
    edges_s = np.linspace(start_s, end_s, max(round((end_s - start_s) * STEP_RATE_HZ), 1) + 1)
    steps = ((edges_s[:-1] + edges_s[1:]) / 2 * STEP_RATE_HZ).astype(int).clip(0, len(is_voiced) - 1)
    speech_steps = (
        np.flatnonzero(is_voiced[steps]) if is_voiced[steps].sum() > 2 * len(words) else np.arange(len(steps))
    )
    cumulative_lengths = np.cumsum([0, *(len(word.encode()) + 2 for word in words)])
    boundaries = cumulative_lengths * len(speech_steps) // max(cumulative_lengths[-1], 1)
    first_steps, last_steps = boundaries[:-1], np.maximum(boundaries[1:] - 1, boundaries[:-1])
    return np.stack([edges_s[speech_steps[first_steps]], edges_s[speech_steps[last_steps] + 1]], 1)


def find_quiet_audio_split_points(levels: Array, min_duration_s: float, max_duration_s: float) -> list[int]:
    """Return step indices, including 0 and `len(levels)`, that split a recording at its level minima."""
    min_steps, max_steps = int(min_duration_s * STEP_RATE_HZ), int(max_duration_s * STEP_RATE_HZ)
    smoothed_levels = np.convolve(levels, np.ones(STEP_RATE_HZ // 3))[STEP_RATE_HZ // 6 :]
    boundaries = [0]
    while len(levels) - boundaries[-1] > max_steps:
        search_stop = min(boundaries[-1] + max_steps, len(levels) - 3 * STEP_RATE_HZ)
        search_start = boundaries[-1] + min_steps
        boundaries.append(search_start + int(smoothed_levels[search_start:search_stop].argmin()))
    return [*boundaries, len(levels)]
