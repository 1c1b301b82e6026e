"""Classify audio clips as speech or as music and noise, for a timeline without a selected speech strip."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.audio.silero import SPEECH_THRESHOLD, compute_speech_probabilities
from ..core.speech import SAMPLE_RATE
from ..core.types import Array, Progress
from .jobs import AudioClip
from .mixing import compute_audio_source_cache_key, decode_full_audio_source_of_clip, group_audio_clips_by_source

_MIN_SPEECH_FRACTION = 0.1
"""Deliberately low: gestures on music are a lesser error than speech without gestures."""
_EXCERPT_SAMPLES, _MAX_EXCERPT_COUNT = 2 * SAMPLE_RATE, 24
_is_speech_by_source: dict[object, bool] = {}


def detect_which_clips_contain_speech(clips: Sequence[AudioClip], progress: Progress) -> tuple[bool, ...]:
    """Return for each clip whether its whole source is speech. Results are cached by source."""
    is_speech_by_clip: dict[AudioClip, bool] = {}
    for group in group_audio_clips_by_source(clips):
        progress("Finding the voice", len(is_speech_by_clip) / len(clips))
        key = compute_audio_source_cache_key(group[0].source), group[0].stream_index
        if key not in _is_speech_by_source:
            _is_speech_by_source[key] = is_speech(decode_full_audio_source_of_clip(group[0]))
        is_speech_by_clip |= dict.fromkeys(group, _is_speech_by_source[key])
    return tuple(is_speech_by_clip[clip] for clip in clips)


def is_speech(samples: Array) -> bool:
    """Return whether Silero VAD finds speech in enough of the loud parts. Its cost does not grow with the length."""
    probabilities = compute_speech_probabilities(
        sample_loud_audio_excerpts(samples, _EXCERPT_SAMPLES, _MAX_EXCERPT_COUNT)
    )
    # A clip that is shorter than an excerpt is padded, and the padding does not count.
    audible_fraction = min(len(samples) / _EXCERPT_SAMPLES, 1)
    return bool((probabilities > SPEECH_THRESHOLD).mean() > _MIN_SPEECH_FRACTION * audible_fraction)


def sample_loud_audio_excerpts(samples: Array, excerpt_length: int, max_count: int) -> Array:
    """Return excerpts x `excerpt_length`, evenly spaced over the loud parts."""
    if len(samples) < excerpt_length:
        samples = np.pad(samples, (0, excerpt_length - len(samples)))
    excerpts = sliding_window_view(samples, excerpt_length)[:: SAMPLE_RATE // 2]
    energy = np.einsum("ij,ij->i", excerpts, excerpts)
    loud_indices = np.flatnonzero(energy >= energy.max() / 100)
    return excerpts[loud_indices[np.unique(np.linspace(0, len(loud_indices) - 1, max_count).astype(int))]]
