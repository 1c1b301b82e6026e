"""Compare a script with its recording: whether it is the right text, and which of its passages are not spoken.

Forced alignment places any text, so its log probabilities only select the cases that a transcription then decides.
"""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from ..speech import Word
from ..text.normalization import remove_punctuation
from ..text.words import is_sentence_end
from ..types import Array

_CERTAIN_LOG_PROBABILITY = -2.0
"""A text with a higher mean log probability per word needs no transcription."""
_PLAUSIBLE_LOG_PROBABILITY = -3.3
"""Correct text in noise reaches this value even if the transcription fails. So does a short, common sentence."""
_MIN_LOG_LIKELIHOOD_RATIO = 0.8
"""Per word, of the audio against silence. In accented English, wrong scripts reach 0.5 and most correct ones 1.5."""
_MAX_LETTER_ERROR_RATE = 0.45
_MIN_TRANSCRIPT_COVERAGE, _MAX_EXCERPT_ERROR_RATE = 0.6, 0.3
"""A text that is much shorter than the transcript resembles some part of it by chance, so it must match closely."""
_DOUBTFUL_RUN_WORDS, _DOUBTFUL_RUN_LOG_PROBABILITY = 3, -3.0
_MIN_LETTER_DURATION_S = 0.025
_CAPACITY_FACTOR = 2
"""A passage is unspoken if it has this many times the letters that fit between its neighbours, plus a margin."""
_SENTENCE_MARGIN_LETTERS, _PHRASE_MARGIN_LETTERS = 6, 15


def compute_mean_log_probability(rows: Array) -> float:
    """Average the aligner's `rows` that are not NaN. Without any, return minus infinity."""
    log_probabilities = rows[np.isfinite(rows[:, 2]), 2]
    return float(log_probabilities.mean()) if len(log_probabilities) else -np.inf


def does_alignment_prove_text_is_spoken(rows: Array) -> bool:
    """Return whether the aligner's `rows` alone show that the text is that of the clip."""
    return compute_mean_log_probability(rows) > _CERTAIN_LOG_PROBABILITY


def does_audio_raise_text_probability(rows: Array, silence_rows: Array) -> bool:
    """Return whether a text is clearly more probable in its clip, aligned as `rows`, than in silence.

    The ratio cancels the language model's prior, which is high for a common line and low for an unusual sentence.
    """
    return compute_mean_log_probability(rows) - compute_mean_log_probability(silence_rows) > _MIN_LOG_LIKELIHOOD_RATIO


def does_transcript_confirm_script(script: Sequence[str], rows: Array, transcript: Sequence[str]) -> bool:
    """Decide with the clip's `transcript` whether `script`, aligned as `rows`, is spoken in it."""
    script_letters, transcript_letters = _join_letters(script), _join_letters(transcript)
    error_rate = compute_substring_distance(script_letters, transcript_letters) / max(len(script_letters), 1)
    if len(script_letters) < _MIN_TRANSCRIPT_COVERAGE * len(transcript_letters):
        return error_rate <= _MAX_EXCERPT_ERROR_RATE
    return error_rate <= _MAX_LETTER_ERROR_RATE or compute_mean_log_probability(rows) > _PLAUSIBLE_LOG_PROBABILITY


def compute_substring_distance(pattern: str, text: str) -> int:
    """Return the least Levenshtein distance from `pattern` to a substring of `text` (Sellers, 1980)."""
    codes, offsets = np.array([ord(letter) for letter in text], int), np.arange(len(text) + 1)
    distances = np.zeros(len(text) + 1, int)
    for length, letter in enumerate(pattern, 1):
        distances = np.append(length, np.minimum(distances[1:] + 1, distances[:-1] + (codes != ord(letter))))
        distances = np.minimum.accumulate(distances - offsets) + offsets
    return int(distances.min())


def has_poorly_aligned_word_run(script: Sequence[str], rows: Array, voiced_durations_s: Array) -> bool:
    """Return whether consecutive words are improbable, or have too little voiced time to be spoken."""
    if np.isnan(rows).any():
        return True
    run_means = np.convolve(rows[:, 2], np.ones(_DOUBTFUL_RUN_WORDS) / _DOUBTFUL_RUN_WORDS)
    spare_durations_s = voiced_durations_s - _MIN_LETTER_DURATION_S * _count_letters(script)
    is_too_fast = spare_durations_s[1:] + spare_durations_s[:-1] < 0
    return bool(run_means.min() < _DOUBTFUL_RUN_LOG_PROBABILITY or is_too_fast.any())


def find_unspoken_words(
    script: Sequence[str],
    transcript: Sequence[Word],
    anchors: Sequence[tuple[int, int]],
    measure_speech_s: Callable[[float, float], float],
) -> Array:
    """Return a mask of the words in `script` for which there is too little speech between the adjacent `anchors`.

    `anchors` are pairs of indices into `script` and `transcript`. Whisper skips passages, so `measure_speech_s` must
    return the duration of speech between two times, the second of which may be infinite.
    """
    is_unspoken, letter_counts = np.zeros(len(script), bool), _count_letters(script)
    transcript_texts = [word.text for word in transcript]
    speech_duration_s = sum(word.end_s - word.start_s for word in transcript)
    letters_per_second = len(_join_letters(transcript_texts)) / max(speech_duration_s, 0.1)
    for (before, heard_before), (stop, heard_after) in pairwise([(-1, -1), *anchors, (len(script), len(transcript))]):
        first = before + 1
        heard_letters = _join_letters(transcript_texts[heard_before + 1 : heard_after])
        has_whole_sentence = len(_find_sentence_boundaries(script, first, stop)) > 1
        margin = _SENTENCE_MARGIN_LETTERS if has_whole_sentence else _PHRASE_MARGIN_LETTERS
        max_capacity = (letter_counts[first:stop].sum() - margin) / _CAPACITY_FACTOR
        if len(heard_letters) >= max_capacity:
            continue
        start_s = transcript[heard_before].end_s if first else 0.0
        end_s = transcript[heard_after].start_s if stop < len(script) else np.inf
        capacity = max(len(heard_letters), letters_per_second * measure_speech_s(start_s, end_s))
        if capacity < max_capacity:
            is_unspoken[slice(*_exclude_misheard_words(script, first, stop, heard_letters, capacity))] = True
    return is_unspoken


def _exclude_misheard_words(
    script: Sequence[str], first: int, stop: int, heard_letters: str, capacity: float
) -> tuple[int, int]:
    """Shrink the unmatched range `first` to `stop` by the words at its ends that take up `capacity` letters."""
    has_head, has_tail = first > 0, stop < len(script)
    sentence_starts = _find_sentence_boundaries(script, first, stop)
    # First complete the sentences of the adjacent anchors.
    max_letter_count = _CAPACITY_FACTOR * capacity + _SENTENCE_MARGIN_LETTERS
    if sentence_starts and (count := len(_join_letters(script[first : sentence_starts[0]]))) <= max_letter_count:
        first, capacity = sentence_starts[0], capacity - count
    if sentence_starts and (count := len(_join_letters(script[sentence_starts[-1] : stop]))) <= max_letter_count:
        stop, capacity = sentence_starts[-1], capacity - count
    if capacity < _PHRASE_MARGIN_LETTERS and first in sentence_starts and stop in sentence_starts:
        return first, stop
    letter_counts = _count_letters(script[first:stop])
    head_stop = first + int((letter_counts.cumsum() <= capacity).sum())
    tail_first = stop - int((letter_counts[::-1].cumsum() <= capacity).sum())
    head_similarity, tail_similarity = (
        SequenceMatcher(None, _join_letters(words), heard_letters).ratio()
        for words in (script[first:head_stop], script[tail_first:stop])
    )
    keeps_head = has_head and (not has_tail or head_similarity >= tail_similarity)
    return (head_stop, stop) if keeps_head else (first, tail_first)


def _find_sentence_boundaries(script: Sequence[str], first: int, stop: int) -> list[int]:
    """Return the indices from `first` to `stop`, inclusive, at which a sentence starts or the script ends."""
    return [
        index for index in range(first, stop + 1) if index in (0, len(script)) or is_sentence_end(script[index - 1])
    ]


def _join_letters(words: Sequence[str]) -> str:
    return "".join(map(remove_punctuation, words))


def _count_letters(words: Sequence[str]) -> Array:
    return np.array([len(remove_punctuation(word)) for word in words], int)
