"""Parsers for transcripts with word times: speech recogniser JSON and Praat TextGrid."""

import json
import math
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ..speech import Cue, Word
from .markup import split_cues_by_speaker, strip_subtitle_formatting
from .subtitles import normalize_subtitle_cues
from .timestamps import estimate_spoken_text_duration_s
from .words import group_words_into_cues, join_words, parse_spoken_text

_WORD_TIER = re.compile(r"(?:^|[\W_]+)(?:words?|mots?|wort|palabras?|ort(?:-mau)?)(?:[\W_]+|$)", re.IGNORECASE)
_NON_SPEECH_TIER = re.compile(r"phon|syll|^seg|^mau$|^kan|tone|pitch|gloss|transl|note|comment", re.IGNORECASE)
_PAUSE_LABELS = ("sp", "sil", "spn", "<p:>", "#")

_Row = tuple[str, float | None, float | None]
"""A label with its start and end in seconds."""


def parse_json_transcript(text: str) -> tuple[Cue, ...]:
    """Parse the JSON of Whisper, WhisperX, whisper-timestamped, whisper.cpp, transformers or PocketSphinx."""
    document = json.loads(text)
    if isinstance(document, list):
        document = {"segments": document}
    if rows := document.get("words") or document.get("w"):
        if words := build_timed_words_from_entries(map(_parse_json_text_and_times, rows)):
            return tuple(group_words_into_cues(words))
        document.setdefault("segments", [{"words": rows}])
    segments = next((document[key] for key in ("segments", "chunks", "transcription") if key in document), None)
    if segments is None:
        if not isinstance(document.get("text"), str):
            raise ValueError("it has no 'segments', as a Whisper transcript does")
        return split_cues_by_speaker([Cue(str(document["text"]))])
    cues = [_parse_transcript_json_segment(segment) for segment in segments]
    return split_cues_by_speaker(cues) if any(cue.words for cue in cues) else normalize_subtitle_cues(cues)


def _parse_transcript_json_segment(segment: dict[str, Any]) -> Cue:
    text, start_s, end_s = _parse_json_text_and_times(segment)
    rows = [_parse_json_text_and_times(item) for item in segment.get("words") or ()]
    words = build_timed_words_from_entries(rows, start_s, end_s)
    if words and start_s is None:
        start_s, end_s = words[0].start_s, words[-1].end_s
    text = text or join_words(label.strip() for label, _, _ in rows)
    return Cue(text, start_s, end_s, str(segment.get("speaker") or ""), tuple(words))


def _parse_json_text_and_times(item: dict[str, Any]) -> _Row:
    text = str(item.get("word") or item.get("text") or "")
    times = item.get("timestamp") or (item.get("start"), item.get("end"))
    if "offsets" in item:
        times = (item["offsets"]["from"] / 1000, item["offsets"]["to"] / 1000)
    elif "b" in item:
        text, times = re.sub(r"\(\d\)$", "", item["t"]), (item["b"], item["b"] + item["d"])
    start_s, end_s = (None if time is None else float(time) for time in times)
    if not math.isfinite((start_s or 0) + (end_s or 0)):
        raise ValueError(f"the time of '{text[:30]}' is not a number")
    return text, start_s, end_s


def build_timed_words_from_entries(
    rows: Iterable[_Row], start_s: float | None = None, end_s: float | None = None
) -> list[Word]:
    """Drop pauses and sounds, and interpolate missing times. Return no words if none has a time.

    WhisperX has no times for numbers and symbols. `start_s` and `end_s` are the interval of the rows' segment.
    """
    spoken_rows = _drop_non_speech_transcript_rows(rows)
    groups = [list(group) for _, group in groupby(spoken_rows, lambda row: row[1] is None)]
    if all(row[1] is None for row in spoken_rows):
        return []
    words: list[Word] = []
    for group, next_group in zip(groups, [*groups[1:], None], strict=True):
        if group[0][1] is None:
            gap_start_s, gap_end_s = words[-1].end_s if words else start_s, next_group[0][1] if next_group else end_s
            # WhisperX may bound a segment by its timed words, which leaves no time for the others.
            if gap_start_s is not None and gap_end_s is not None and gap_start_s >= gap_end_s:
                gap_start_s, gap_end_s = gap_start_s if words else None, gap_end_s if next_group else None
            words += _interpolate_missing_word_times([text for text, _, _ in group], gap_start_s, gap_end_s)
        else:
            words += [Word(text, start or 0.0, max(end or 0.0, start or 0.0)) for text, start, end in group]
    return words


def _drop_non_speech_transcript_rows(rows: Iterable[_Row]) -> list[_Row]:
    spoken_rows: list[_Row] = []
    open_annotation = ""
    for label, start_s, end_s in rows:
        label, open_annotation = open_annotation + label, ""
        if re.search(r"[(\[][^)\]]{0,40}$", label):  # A sound description can span several rows.
            open_annotation = label
        elif label not in _PAUSE_LABELS and (
            text := join_words(parse_spoken_text(strip_subtitle_formatting(label)).words)
        ):
            spoken_rows.append((text, start_s, end_s))
        elif spoken_rows and re.fullmatch(r"\s*[.,!?;:\u3001\u3002]+", label):
            spoken_rows[-1] = (spoken_rows[-1][0] + label.strip(), *spoken_rows[-1][1:])
    return spoken_rows


def _interpolate_missing_word_times(texts: list[str], start_s: float | None, end_s: float | None) -> list[Word]:
    """Divide a gap equally among `texts`. A bound that is None is estimated."""
    duration_s = estimate_spoken_text_duration_s(" ".join(texts))
    if start_s is None:
        start_s = max((end_s or 0) - duration_s, 0)
    step_s = (duration_s if end_s is None else max(end_s - start_s, 0)) / len(texts)
    return [Word(text, start_s + index * step_s, start_s + (index + 1) * step_s) for index, text in enumerate(texts)]


def parse_textgrid(text: str) -> tuple[Cue, ...]:
    """Parse the word tiers or, if there are none, one utterance tier per speaker. Raise `ValueError` if invalid."""
    from praatio.utilities import errors, textgrid_io

    try:
        parsed_tiers: Any = textgrid_io.parseTextgridStr(text + "\n")["tiers"]
    except errors.PraatioException as error:
        raise ValueError(f"it is cut off, or is not a valid Praat TextGrid ({error})") from error
    tiers = [
        (tier["name"].strip('"'), [(label, float(start), float(end)) for start, end, label in tier["entries"]])
        for tier in parsed_tiers
        if tier["class"] == "IntervalTier" and tier["entries"]
    ]
    cues: list[Cue] = []
    for name, rows in tiers:
        if _WORD_TIER.search(name):
            # Only the first line of a label is the word; further lines are comments.
            words = build_timed_words_from_entries(
                (label.partition("\n")[0], start_s, end_s) for label, start_s, end_s in rows
            )
            cues += group_words_into_cues(words, _WORD_TIER.sub(" ", name).strip())
            cues += [Cue(*row) for row in rows if (parsed := parse_spoken_text(row[0])).tag_spans and not parsed.words]
    if cues:
        return tuple(sorted(cues, key=lambda cue: cue.start_s or 0))
    utterances = [(name, rows) for name, rows in tiers if not _NON_SPEECH_TIER.search(name)]
    if tiers and not utterances:
        raise ValueError(f"it has no tier of words or sentences, only '{', '.join(name for name, _ in tiers)}'")
    has_speaker_tiers = len(utterances) > 1
    return normalize_subtitle_cues(
        [
            Cue(*row, name * has_speaker_tiers)
            for name, rows in utterances
            for row in rows
            if row[0] not in _PAUSE_LABELS
        ]
    )
