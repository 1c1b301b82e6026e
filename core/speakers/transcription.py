"""Transcribes a dialogue one speaker at a time. On the mixed recording, Whisper tends to omit one speaker's turns."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.signal import find_peaks

from ..alignment.voice_activity import (
    STEP_RATE_HZ,
    compute_audio_levels_db,
    detect_speech_pauses,
    detect_voice_activity,
)
from ..audio.silero import CHUNK_RATE_HZ, CHUNK_SAMPLES, compute_speech_probabilities
from ..speech import SAMPLE_RATE, Cue, Word
from ..text.words import group_words_into_cues
from ..types import Array, Progress, ignore_progress
from .diarization import assign_speakers_to_cues

_MIN_SPEECH_PROBABILITY = 0.3
_SPEECH_DILATION_CHUNKS = 7
_BLOCK_SAMPLES = 1000 * CHUNK_SAMPLES
_MIN_SEGMENT_S = 0.24
_MAX_OMITTED_FRACTION, _WORD_MARGIN_S = 0.25, 0.2
_UNKNOWN_WORD = "_"
"""The text of a segment. An empty one would stand for a whole line."""


def transcribe_dialogue(
    samples: Array,
    speaker_count: int,
    transcribe: Callable[[Array], Sequence[Cue]],
    progress: Progress = ignore_progress,
) -> tuple[Cue, ...]:
    """Return cues with word times in time order, of the speakers "Speaker 1" and so on.

    `transcribe` receives each speaker's concatenated turns, and returns cues with word times. A turn that is left
    with too few words is transcribed again alone.
    """
    segments = split_speech_into_short_segments(samples)
    if not segments:
        return ()
    labels = np.array(assign_speakers_to_cues(samples, [Cue("", words=segments)], speaker_count, progress)[0])
    # The turns cover the whole recording, so speech that the detector missed is still transcribed.
    changes = np.flatnonzero(np.diff(labels)) + 1
    middles_s = [(segments[index - 1].end_s + segments[index].start_s) / 2 for index in changes]
    boundaries = np.round(np.array([0, *middles_s, len(samples) / SAMPLE_RATE]) * SAMPLE_RATE).astype(int)
    turns, turn_labels = np.stack([boundaries[:-1], boundaries[1:]], 1), labels[np.insert(changes, 0, 0)]
    segment_middles_s = np.array([(segment.start_s + segment.end_s) / 2 for segment in segments])
    segment_middles_by_turn = np.split(segment_middles_s, changes)

    def transcribe_concatenated_turns(indices: Sequence[int]) -> list[list[Word]]:
        transcript = transcribe(np.concatenate([samples[start:stop] for start, stop in turns[indices]]))
        words = [word for cue in transcript for word in cue.words]
        return _distribute_words_over_turns(words, turns[indices] / SAMPLE_RATE)

    cues: list[Cue] = []
    for label in np.unique(turn_labels):
        indices = np.flatnonzero(turn_labels == label).tolist()
        for index, words in zip(indices, transcribe_concatenated_turns(indices), strict=True):
            count_omissions = partial(_count_times_without_words, segment_middles_by_turn[index])
            if count_omissions(words) > _MAX_OMITTED_FRACTION * len(segment_middles_by_turn[index]):
                words = min(words, *transcribe_concatenated_turns([index]), key=count_omissions)
            cues += group_words_into_cues(words, f"Speaker {label + 1}")
    return tuple(sorted(cues, key=lambda cue: cue.words[0].start_s))


def split_speech_into_short_segments(samples: Array) -> tuple[Word, ...]:
    """Return intervals of about a word's length, cut at pauses and level minima. Music and noise are omitted."""
    levels = compute_audio_levels_db(samples)
    probabilities = np.concatenate(
        [
            compute_speech_probabilities(samples[None, start : start + _BLOCK_SAMPLES])[0]
            for start in range(0, len(samples), _BLOCK_SAMPLES)
        ]
    )
    chunks = (np.arange(len(levels)) * CHUNK_RATE_HZ / STEP_RATE_HZ).astype(int).clip(max=len(probabilities) - 1)
    is_speech = maximum_filter1d(probabilities, _SPEECH_DILATION_CHUNKS)[chunks] > _MIN_SPEECH_PROBABILITY
    is_speech &= ~detect_speech_pauses(detect_voice_activity(levels))[: len(levels)]
    smoothed_levels, min_steps = gaussian_filter1d(levels, 1), round(_MIN_SEGMENT_S * STEP_RATE_HZ)
    segments: list[Word] = []
    for start, stop in np.flatnonzero(np.diff(is_speech, prepend=False, append=False)).reshape(-1, 2).tolist():
        minima = start + find_peaks(-smoothed_levels[start:stop], distance=min_steps)[0]
        cuts = [int(step) for step in minima if start + min_steps / 2 <= step <= stop - min_steps / 2]
        segments += [Word(_UNKNOWN_WORD, a / STEP_RATE_HZ, b / STEP_RATE_HZ) for a, b in pairwise([start, *cuts, stop])]
    return tuple(segments)


def _count_times_without_words(times_s: Array, words: Sequence[Word]) -> int:
    is_covered = np.zeros(len(times_s), bool)
    for word in words:
        is_covered[slice(*np.searchsorted(times_s, (word.start_s - _WORD_MARGIN_S, word.end_s + _WORD_MARGIN_S)))] = (
            True
        )
    return int((~is_covered).sum())


def _distribute_words_over_turns(words: Sequence[Word], turns_s: Array) -> list[list[Word]]:
    """Convert `words` from the time of the concatenated `turns_s` (turns x start, end) to the recording's time."""
    concatenated_ends_s = np.cumsum(turns_s[:, 1] - turns_s[:, 0])
    words_by_turn: list[list[Word]] = [[] for _ in turns_s]
    for word in words:
        index = int(np.searchsorted(concatenated_ends_s[:-1], (word.start_s + word.end_s) / 2))
        times_s = np.array([word.start_s, word.end_s]) + turns_s[index, 1] - concatenated_ends_s[index]
        words_by_turn[index].append(Word(word.text, *times_s.clip(*turns_s[index]).round(3).tolist()))
    return words_by_turn
