"""Forced alignment of English text with the face's viseme network, which is much faster than Whisper.

Each result has a confidence. The caller gives the text to Whisper unless it is confirmed.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..audio.silero import measure_speech_duration_s
from ..models.face.sounds import SOUND_RATE_HZ
from ..speech import ENGLISH, SAMPLE_RATE
from ..types import Array, Progress
from .cache import compute_cache_path, read_cached_result, write_cached_result
from .pronunciation import look_up_pronunciation
from .viseme_path import VisemePath, find_viseme_path

_CACHE_REVISION = "visemes 2"
"""Part of every cache key. Change it when the results change."""
_MIN_DICTIONARY_FRACTION = 0.6
_WRONG_TEXT_LOG_PROBABILITY = -2.1
"""The highest mean log probability that the sounds of a long, wrong text reach."""
_CONFIRMED_MARGIN, _PLAUSIBLE_MARGIN = 3.0, 1.0
"""The required excess over that value, times the square root of the sound count: a short text may fit by chance."""
_MAX_CONFIRMED_DEFICIT, _MAX_PLAUSIBLE_DEFICIT = 0.6, 1.3
_MAX_RUN_DEFICIT = 9.0
_WINDOW_STEPS, _MAX_PASSAGE_STEPS, _CUT_SEARCH_STEPS = 22 * SOUND_RATE_HZ, 19 * SOUND_RATE_HZ, 5 * SOUND_RATE_HZ
_WINDOW_WORD_COUNT = 110
_MIN_SOUND_DURATION_S = 0.035
"""A sentence is unspoken only if the speech in its gap is shorter than this for each of its sounds."""
_SAMPLES_PER_STEP = SAMPLE_RATE // SOUND_RATE_HZ


class Confidence(IntEnum):
    """How well a text's sounds fit the audio."""

    REJECTED = 0
    PLAUSIBLE = 1
    """The text is spoken, but the audio is too unclear for accurate times."""
    CONFIRMED = 2


class AlignedPassage(NamedTuple):
    """Consecutive words of a text. The passages of one text are consecutive too."""

    word_times: list[list[float]]
    """(start_s, end_s) for each word. NaN for the words of a sentence that is not spoken."""
    confidence: int
    """A `Confidence`."""
    end_s: float
    """The time at which the next passage starts."""
    may_have_unspoken_words: bool = False


def align_clip_to_visemes(clip: Array, words: Sequence[str], language: str | None) -> AlignedPassage:
    """Align all of `words` in a `clip` of up to about 30 s, which may have other speech at both ends."""

    def compute_passages(probabilities: Array) -> list[AlignedPassage]:
        path = find_viseme_path(probabilities, words)
        confidence = Confidence.REJECTED if np.isnan(path.word_times).any() else _rate_path_confidence(path)
        return [AlignedPassage(path.word_times.tolist(), confidence, len(clip) / SAMPLE_RATE)]

    passages = _compute_cached_passages(clip, words, language, "clip", compute_passages)
    return passages[0] if passages else AlignedPassage([], Confidence.REJECTED, 0)


def align_script_to_visemes(
    samples: Array, words: Sequence[str], language: str | None, progress: Progress
) -> list[AlignedPassage]:
    """Follow a script of any length through `samples`. Return its passages up to the first that is rejected."""
    return _compute_cached_passages(
        samples,
        words,
        language,
        "script",
        lambda probabilities: list(_iter_script_passages(samples, probabilities, words, progress)),
    )


def compute_sound_probabilities(samples: Array) -> Array:
    """Return steps x `SOUND_CLASSES`. This imports torch."""
    from ..models.face.network import classify_speech_sounds

    return classify_speech_sounds(samples)


def _compute_cached_passages(
    samples: Array,
    words: Sequence[str],
    language: str | None,
    method: str,
    compute_passages: Callable[[Array], list[AlignedPassage]],
) -> list[AlignedPassage]:
    """Apply `compute_passages` to the sound probabilities. A text that is not English has no passages."""
    if (language or ENGLISH) != ENGLISH:
        return []
    cache_path = compute_cache_path(samples, _CACHE_REVISION, method, list(words))
    if (rows := read_cached_result(cache_path)) is not None:
        return [AlignedPassage(*row) for row in rows]
    known_count = sum(look_up_pronunciation(word).is_in_dictionary for word in words)
    is_english = known_count >= _MIN_DICTIONARY_FRACTION * len(words)
    passages = compute_passages(compute_sound_probabilities(samples)) if is_english else []
    write_cached_result(cache_path, passages)
    return passages


def _rate_path_confidence(path: VisemePath) -> Confidence:
    if not (sound_count := len(path.sound_log_probabilities)):
        return Confidence.REJECTED
    margin = (path.sound_log_probabilities.mean() - _WRONG_TEXT_LOG_PROBABILITY) * sound_count**0.5
    if margin > _CONFIRMED_MARGIN and path.deficit_per_sound_step < _MAX_CONFIRMED_DEFICIT:
        return Confidence.CONFIRMED
    if margin > _PLAUSIBLE_MARGIN and path.deficit_per_sound_step < _MAX_PLAUSIBLE_DEFICIT:
        return Confidence.PLAUSIBLE
    return Confidence.REJECTED


def _iter_script_passages(
    samples: Array, probabilities: Array, words: Sequence[str], progress: Progress
) -> Iterator[AlignedPassage]:
    """Align a sliding window, and keep its words up to a pause that is well before the window's end."""
    first, start_step = 0, 0
    while first < len(words) and start_step < len(probabilities):
        progress("Timing the words", start_step / len(probabilities))
        window, texts = probabilities[start_step:][:_WINDOW_STEPS], words[first : first + _WINDOW_WORD_COUNT]
        has_last_word = first + len(texts) == len(words)
        is_final = start_step + len(window) == len(probabilities) and has_last_word
        path = find_viseme_path(window, texts, may_skip_sentences=True, may_end_early=not is_final)
        cut_step, word_count = len(window), len(texts)
        if not is_final:
            path = path.truncate_at_step(cut_step := _find_passage_cut_step(path, len(window)))
            word_count = int(np.flatnonzero(np.isfinite(path.word_times[:, 0])).max(initial=-1)) + 1
        start_s, end_s = start_step / SOUND_RATE_HZ, (start_step + cut_step) / SOUND_RATE_HZ
        if word_count:
            times, confidence = path.word_times[:word_count], _rate_path_confidence(path)
            clip = samples[start_step * _SAMPLES_PER_STEP :][: cut_step * _SAMPLES_PER_STEP]
            if confidence == Confidence.REJECTED or _is_any_omitted_sentence_audible(clip, texts, times):
                return
            yield AlignedPassage(
                (times + start_s).tolist(), confidence, end_s, path.worst_run_deficit > _MAX_RUN_DEFICIT
            )
        first, start_step = first + word_count, start_step + cut_step


def _find_passage_cut_step(path: VisemePath, step_count: int) -> int:
    """Return the middle of the longest pause after one of the last words that end by `_MAX_PASSAGE_STEPS`."""
    limit = min(step_count, _MAX_PASSAGE_STEPS)
    word_steps = path.word_times[np.isfinite(path.word_times[:, 0])] * SOUND_RATE_HZ
    pause_starts, pause_ends = np.append(0, word_steps[:, 1]), np.append(word_steps[:, 0], step_count).clip(max=limit)
    candidates = np.flatnonzero((pause_starts <= limit) & (pause_ends >= limit - _CUT_SEARCH_STEPS))
    if not len(candidates):
        return limit
    index = candidates[(pause_ends - pause_starts)[candidates].argmax()]
    start, end = float(pause_starts[index]), float(pause_ends[index])
    return max(round(max((start + end) / 2, end - SOUND_RATE_HZ / 2)), min(SOUND_RATE_HZ, limit))


def _is_any_omitted_sentence_audible(clip: Array, words: Sequence[str], times: Array) -> bool:
    """Check each gap with Silero VAD, because the viseme network takes a murmur or a whisper for silence."""
    for is_omitted, run in groupby(range(len(times)), lambda index: bool(np.isnan(times[index, 0]))):
        if is_omitted:
            indices = list(run)
            start = round(times[indices[0] - 1, 1] * SAMPLE_RATE) if indices[0] else 0
            stop = round(times[indices[-1] + 1, 0] * SAMPLE_RATE) if indices[-1] + 1 < len(times) else len(clip)
            sound_count = sum(len(look_up_pronunciation(words[index]).sounds) for index in indices)
            if measure_speech_duration_s(clip[start:stop]) > _MIN_SOUND_DURATION_S * sound_count:
                return True
    return False
