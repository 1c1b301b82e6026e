"""Parsers for SRT, WebVTT and ASS. Like media players, they accept common deviations from the specifications."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..speech import Cue, Word
from .markup import split_cues_by_speaker, strip_subtitle_formatting
from .timestamps import estimate_spoken_text_duration_s, parse_timestamp
from .words import parse_spoken_text

_TIMESTAMP = r"-?(?:\d+:){1,2}\d+(?:[.,:]\d+)?"
TIMING_LINE = re.compile(
    rf"^[^\S\n]*(?:\d+[^\S\n]+)?\[?({_TIMESTAMP})"
    rf"(?:[^\S\n]*[-\u2013\u2014][- ]*>[^\S\n]*|,(?=\d+:))({_TIMESTAMP})(.*)$",
    re.MULTILINE,
)
_INLINE_TIMESTAMP = re.compile(rf"<({_TIMESTAMP})>")
_CUE_SETTING = re.compile(r"\S+:\S+|^\]")
_SUBSTATION_FIELDS = ["layer", "start", "end", "style", "name", "marginl", "marginr", "marginv", "effect", "text"]
_MAX_WORD_DURATION_S = 1.0


def parse_srt_or_vtt(text: str) -> list[Cue]:
    """Return cues with their markup, in file order. Raise `ValueError` for a malformed timing line.

    The formats differ only in parts that are ignored here. pysubs2 is not used because it parses a NOTE block as
    speech and drops timestamps without a fraction, such as `00:01:39`.
    """
    for line_number, line in enumerate(text.split("\n"), 1):
        if re.match(r"\s*\d\S*\s*-->", line) and not TIMING_LINE.match(line):
            raise ValueError(f"line {line_number} should be like 00:01:02,500 --> 00:01:04,000, but is '{line[:60]}'")
    parts = TIMING_LINE.split(text)[1:]
    cues: list[Cue] = []
    for index in range(0, len(parts), 4):
        start, end, settings, body = parts[index : index + 4]
        body = re.sub(r"\n[^\S\n]*\n(?:NOTE|STYLE|REGION)\b(?:.|\n(?=.))*", "", body)
        if index + 4 < len(parts):  # Remove the next cue's number or identifier.
            body = re.sub(r"\n(?:\n.+|[^\S\n]*\d+[^\S\n]*)\n\Z|\n{3,}\d+\n\n\Z", "", body)
        cues.append(Cue(_CUE_SETTING.sub("", settings) + body, parse_timestamp(start), parse_timestamp(end)))
    return cues


def parse_substation(text: str) -> list[Cue]:
    """Parse ASS and SSA. pysubs2 parses only the override tags, because it ignores the Format line of [Events]."""
    from pysubs2 import SSAEvent

    cues: list[Cue] = []
    field_names, is_in_events = _SUBSTATION_FIELDS, False
    for line_number, line in enumerate(map(str.strip, text.split("\n")), 1):
        kind, _, values = line.partition(":")
        if line.startswith("["):
            is_in_events = line.casefold() == "[events]"
        elif is_in_events and kind.casefold() == "format":
            field_names = [name.strip().casefold() for name in values.split(",")]
        elif kind.casefold() == "dialogue":
            fields = dict(zip(field_names, map(str.strip, values.split(",", len(field_names) - 1)), strict=False))
            times = [fields.get(name, "") for name in ("start", "end")]
            if "text" not in fields or not all(re.fullmatch(_TIMESTAMP, time) for time in times):
                raise ValueError(f"line {line_number} does not match the Format line ({', '.join(field_names)})")
            if (event := SSAEvent(text=fields["text"])).is_text:
                speaker = fields.get("name") or fields.get("actor", "")
                cues.append(Cue(event.plaintext, parse_timestamp(times[0]), parse_timestamp(times[1]), speaker))
    return cues


def parse_legacy_subtitles(text: str) -> list[Cue]:
    """Parse SAMI and MicroDVD. Raise `ValueError` if the format is not recognised."""
    import pysubs2

    try:
        with warnings.catch_warnings(action="ignore"):  # The warnings concern margins and colours.
            events = pysubs2.SSAFile.from_string(text)
    except (pysubs2.exceptions.Pysubs2Error, SyntaxError) as error:
        raise ValueError(f"it is not valid SAMI, or MicroDVD with a frame rate ({error})") from error
    return [
        Cue(line.plaintext, line.start / 1000, line.end / 1000, line.name.strip()) for line in events if line.is_text
    ]


def normalize_subtitle_cues(cues: Sequence[Cue]) -> tuple[Cue, ...]:
    """Return unformatted, deduplicated cues in time order, with word times if the captions provide them."""
    if any(cue.start_s is None for cue in cues):
        return split_cues_by_speaker(cues)
    visible_cues = [
        _repair_invalid_cue_end_time(cue)
        for cue in cues
        if cue.start_s != cue.end_s and strip_subtitle_formatting(cue.text)
    ]
    unique_cues = _remove_rolling_caption_repeats(sorted(dict.fromkeys(visible_cues), key=lambda cue: cue.start_s or 0))
    cues = split_cues_by_speaker([_apply_inline_word_timestamps(cue) for cue in unique_cues])
    word_cues = [_add_word_time_to_one_word_cue(cue) for cue in cues]
    return tuple(word_cues) if sum(bool(cue.words) for cue in word_cues) >= max(3, 0.7 * len(cues)) else cues


def _add_word_time_to_one_word_cue(cue: Cue) -> Cue:
    words, start_s, end_s = parse_spoken_text(cue.text).words, cue.start_s or 0, cue.end_s or 0
    is_word = len(words) == 1 and end_s - start_s < _MAX_WORD_DURATION_S
    return replace(cue, words=(Word(words[0], start_s, end_s),)) if is_word else cue


def _repair_invalid_cue_end_time(cue: Cue) -> Cue:
    """Estimate the end of a cue that ends before it starts, so that its words are kept."""
    start_s = cue.start_s or 0
    return (
        cue if (cue.end_s or 0) > start_s else replace(cue, end_s=start_s + estimate_spoken_text_duration_s(cue.text))
    )


def _remove_rolling_caption_repeats(cues: list[Cue]) -> list[Cue]:
    """Remove the text that rolling captions (the previous line) and highlighted captions (the whole cue) repeat.

    Speakers also repeat themselves, so a repeat is removed only if repeats are frequent in the file, or if only the
    formatting changes.
    """
    repeat_lengths = [_count_repeated_caption_characters(*pair) for pair in pairwise(cues)]
    adds_text = [
        0 < repeat_length < len(strip_subtitle_formatting(cue.text))
        for repeat_length, cue in zip(repeat_lengths, cues[1:], strict=True)
    ]
    is_rolling = any(adds_text) and sum(map(bool, repeat_lengths)) >= max(0.4 * len(repeat_lengths), 2)
    result = cues[:1]
    for repeat_length, (previous, cue) in zip(repeat_lengths, pairwise(cues), strict=True):
        text = strip_subtitle_formatting(cue.text)
        is_restyled = (
            text == strip_subtitle_formatting(previous.text)
            and cue.text.strip() != previous.text.strip()
            and " " in text
        )
        if repeat_length == len(text) and (is_rolling or (is_restyled and "<v" not in cue.text)):
            result[-1] = replace(result[-1], end_s=max(cue.end_s or 0, result[-1].end_s or 0))
        elif repeat_length and is_rolling:
            result.append(
                replace(
                    cue,
                    text=text[repeat_length:]
                    + "".join(timestamp[0] for timestamp in _INLINE_TIMESTAMP.finditer(cue.text)),
                )
            )
        else:
            result.append(cue)
    return result


def _count_repeated_caption_characters(previous: Cue, cue: Cue) -> int:
    """Return the length of the prefix of `cue` that repeats the last lines of an adjacent `previous` cue."""
    if (cue.start_s or 0) - (previous.end_s or 0) > 0.25 or cue.speaker != previous.speaker:
        return 0
    lines, text = (
        strip_subtitle_formatting(previous.text).split("\n"),
        strip_subtitle_formatting(cue.text).replace("\n", " "),
    )
    suffixes = (" ".join(lines[first:]) for first in range(len(lines)))
    return next((len(suffix) for suffix in suffixes if f"{text} ".startswith(f"{suffix} ")), 0)


def _apply_inline_word_timestamps(cue: Cue) -> Cue:
    """Set word times from automatic captions, which have a timestamp before each word except the first."""
    starts, texts = (
        [parse_timestamp(timestamp) for timestamp in _INLINE_TIMESTAMP.findall(cue.text)],
        parse_spoken_text(strip_subtitle_formatting(cue.text)).words,
    )
    if not starts or len(texts) - len(starts) not in (0, 1):
        return cue
    starts = [cue.start_s or 0, *starts][-len(texts) :]
    ends = [*starts[1:], max(cue.end_s or 0, starts[-1])]
    rows = zip(texts, starts, ends, strict=True)
    return replace(
        cue, words=tuple(Word(text, start, min(end, start + _MAX_WORD_DURATION_S)) for text, start, end in rows)
    )
