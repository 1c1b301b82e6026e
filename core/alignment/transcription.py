"""Transcription of recordings of any length, and matching of a long script against the transcript."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from ..speech import Word
from ..text.normalization import remove_punctuation
from ..text.words import parse_spoken_text
from ..types import Array
from .aligner import WordAligner
from .viseme_alignment import Confidence, align_clip_to_visemes
from .voice_activity import (
    HOP_SAMPLES,
    STEP_RATE_HZ,
    compute_audio_levels_db,
    detect_voice_activity,
    find_quiet_audio_split_points,
)

_MIN_CLIP_S, _MAX_CLIP_S = 14, 24
_MIN_VOICED_S = 0.12
_UNCLOSED_BRACKET = re.compile(r"[(\[][^)\]]*$")
_MIN_LOOP_WORDS = 6
_CHUNK_LETTERS, _MAX_SEARCH_LETTERS = 300, 20_000


class _TranscribedClip(NamedTuple):
    recording_index: int
    start_s: float
    samples: Array
    words: list[str]


def transcribe_recordings(recordings: Sequence[Array], aligner: WordAligner) -> list[list[Word]]:
    """Return the timed words of each recording."""
    clips = _transcribe_voiced_clips(recordings, aligner)
    times: dict[int, Array] = {}
    for index, clip in enumerate(clips):
        aligner.progress("Timing the words", index / len(clips))
        passage = align_clip_to_visemes(clip.samples, clip.words, aligner.language)
        if passage.confidence == Confidence.CONFIRMED:
            times[index] = np.array(passage.word_times)
    unconfirmed = {index: clip for index, clip in enumerate(clips) if index not in times}
    alignments = aligner.align_words_to_audio_clips(
        [clip.samples for clip in unconfirmed.values()], [clip.words for clip in unconfirmed.values()]
    )
    times |= zip(unconfirmed, alignments, strict=True)
    words: list[list[Word]] = [[] for _ in recordings]
    for index, clip in enumerate(clips):
        rows = zip(clip.words, (times[index][:, :2] + clip.start_s).round(3).tolist(), strict=True)
        words[clip.recording_index] += [Word(text, *time) for text, time in rows if np.isfinite(time[0])]
    return words


def transcribe_recordings_without_times(recordings: Sequence[Array], aligner: WordAligner) -> list[list[str]]:
    """Return the words of each recording."""
    words: list[list[str]] = [[] for _ in recordings]
    for clip in _transcribe_voiced_clips(recordings, aligner):
        words[clip.recording_index] += clip.words
    return words


def _transcribe_voiced_clips(recordings: Sequence[Array], aligner: WordAligner) -> list[_TranscribedClip]:
    """Split each recording at its level minima, and return the clips that have words."""
    clips = [
        _TranscribedClip(index, start / STEP_RATE_HZ, samples[start * HOP_SAMPLES : stop * HOP_SAMPLES], [])
        for index, samples in enumerate(recordings)
        for start, stop in _find_voiced_spans(samples)
    ]
    return [
        clip._replace(words=words)
        for clip, text in zip(clips, aligner.transcribe_audio_clips([clip.samples for clip in clips]), strict=True)
        if (words := _remove_repeated_trailing_phrase(parse_spoken_text(_UNCLOSED_BRACKET.sub("", text)).words))
    ]


def _find_voiced_spans(samples: Array) -> list[tuple[int, int]]:
    levels = compute_audio_levels_db(samples)
    is_voiced, boundaries = (
        detect_voice_activity(levels),
        find_quiet_audio_split_points(levels, _MIN_CLIP_S, _MAX_CLIP_S),
    )
    return [
        (start, stop)
        for start, stop in pairwise(boundaries)
        if is_voiced[start:stop].sum() > _MIN_VOICED_S * STEP_RATE_HZ
    ]


def _remove_repeated_trailing_phrase(words: list[str]) -> list[str]:
    """Remove a trailing phrase that the decoder repeated until it was stopped. The last word may be truncated."""
    reversed_words = [remove_punctuation(word) for word in words[-2::-1]]
    for period in range(1, len(reversed_words)):
        repeat_count = sum(takewhile(bool, map(str.__eq__, reversed_words, reversed_words[period:])))
        if repeat_count >= max(period, _MIN_LOOP_WORDS):
            return words[: -(repeat_count + period + 1)]
    return words


def match_transcript_words_to_script(script: Sequence[str], transcript: Sequence[Word]) -> list[tuple[int, int]]:
    """Return (index into `script`, index into `transcript`) for the recognised words, in order.

    `script` and `transcript` may each contain passages that the other lacks.
    """
    script_letters, script_word_at = _concatenate_normalized_word_letters(script)
    transcript_letters, transcript_word_at = _concatenate_normalized_word_letters([word.text for word in transcript])
    anchor_words: list[tuple[int, int]] = []
    cursor, search_length = 0, 3 * _CHUNK_LETTERS
    for start in range(0, len(transcript_letters), _CHUNK_LETTERS):
        chunk = transcript_letters[start : start + _CHUNK_LETTERS]
        matches = _find_common_substrings(chunk, script_letters[cursor : cursor + search_length])
        if not matches and not start:  # The recording may begin far into the script.
            matches = _find_common_substrings(chunk, script_letters[:_MAX_SEARCH_LETTERS])
        pairs = [
            (cursor + script_offset + offset, start + transcript_offset + offset)
            for transcript_offset, script_offset, size in matches
            for offset in range(size)
        ]
        anchor_words += [
            (script_word_at[script_offset], transcript_word_at[transcript_offset])
            for script_offset, transcript_offset in pairs
            if script_offset in script_word_at and transcript_offset in transcript_word_at
        ]
        if pairs:
            cursor, search_length = pairs[-1][0] + 1, 3 * _CHUNK_LETTERS
        else:
            search_length = min(3 * search_length, _MAX_SEARCH_LETTERS)
    return anchor_words


def _concatenate_normalized_word_letters(words: Sequence[str]) -> tuple[str, dict[int, int]]:
    """Return the normalized letters and a map from each word's first offset to its index.

    Matching letters instead of words tolerates differences in word segmentation.
    """
    normalized_words = [remove_punctuation(word) for word in words]
    word_starts = np.cumsum([0, *map(len, normalized_words)])[:-1]
    return "".join(normalized_words), {int(start): index for index, start in enumerate(word_starts)}


def _find_common_substrings(transcript_letters: str, script_letters: str) -> list[tuple[int, int, int]]:
    """Return the common substrings as (transcript offset, script offset, size), or none if they cover too little.

    To exclude chance matches, a block must be long or lie near the diagonal of the longest block.
    """
    blocks = SequenceMatcher(None, transcript_letters, script_letters, autojunk=False).get_matching_blocks()
    longest = max(blocks, key=lambda block: block.size)
    reliable_blocks = [
        (transcript_offset, script_offset, size)
        for transcript_offset, script_offset, size in blocks
        if len(transcript_letters[transcript_offset : transcript_offset + size].encode())
        >= (5 if abs(script_offset - transcript_offset - longest.b + longest.a) < 30 else 16)
    ]
    return reliable_blocks if sum(size for _, _, size in reliable_blocks) > len(transcript_letters) / 4 else []
