"""Clock times, timecodes, and the offset of a broadcast timeline. Imports only the standard library."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ..speech import Cue, Tag, Word

CLOCK_TIME = r"\d{1,2}(?:[:;]\d\d){1,3}(?:[.,]\d+)?"
"""`1:02`, `00:01:02,5`, or a timecode such as `00:01:02:12` or `00;01;02;12`."""
_TIMECODE = re.compile(r"(\d+[:;]\d\d[:;]\d\d)[:;](\d\d)")
_FRAME_RATES = (25, 30, 50, 60, 100)
_HOUR_S = 3600
_MAX_PRE_ROLL_S = 150
"""Bars, slate and countdown precede a programme's first hour by up to this much."""
_ESTIMATED_WORD_DURATION_S = 0.4

_Timed = TypeVar("_Timed", Word, Tag)


def parse_timestamp(timestamp: str) -> float:
    """Convert `[[h:]m:]s[.fraction]` to seconds. A comma, or a third colon, may precede the fraction."""
    fields = re.split("[.,:;]", timestamp.lstrip("-"))
    fraction = fields.pop() if re.search("[.,]", timestamp) or len(fields) == 4 else "0"
    seconds = sum(int(part) * 60**power for power, part in enumerate(reversed(fields))) + float(f"0.{fraction}")
    return round(-seconds if timestamp.startswith("-") else seconds, 6)


def parse_timestamps_to_seconds(timestamps: Sequence[str]) -> dict[str, float]:
    """Map each of a file's `timestamps` to seconds.

    A timecode does not state its frame rate, so the lowest common rate that fits all frame numbers is used. The error
    is below a second, which alignment corrects.
    """
    timecodes = [match for timestamp in timestamps if (match := _TIMECODE.fullmatch(timestamp))]
    frame_rate = next(rate for rate in _FRAME_RATES if all(int(match[2]) < rate for match in timecodes))
    times_s = {timestamp: parse_timestamp(timestamp) for timestamp in timestamps}
    return times_s | {match[0]: parse_timestamp(match[1]) + int(match[2]) / frame_rate for match in timecodes}


def estimate_spoken_text_duration_s(text: str) -> float:
    """Return the time that `text` takes to say at a typical rate."""
    return _ESTIMATED_WORD_DURATION_S * len(text.split())


def fill_missing_cue_end_times(cues: Sequence[Cue]) -> list[Cue]:
    """End each timed cue that has no duration where the next cue starts, or else after its estimated duration."""
    filled_cues: list[Cue] = []
    for cue, next_start_s in zip(cues, [*(cue.start_s for cue in cues[1:]), None], strict=False):
        if cue.start_s is not None and cue.end_s in (None, cue.start_s):
            is_followed = next_start_s is not None and next_start_s > cue.start_s
            cue = replace(
                cue, end_s=next_start_s if is_followed else cue.start_s + estimate_spoken_text_duration_s(cue.text)
            )
        filled_cues.append(cue)
    return filled_cues


def shift_time_intervals(items: tuple[_Timed, ...], offset_s: float) -> tuple[_Timed, ...]:
    """Return `items`, `offset_s` seconds later."""
    return tuple(replace(item, start_s=item.start_s + offset_s, end_s=item.end_s + offset_s) for item in items)


def shift_subtitle_cue_times(cue: Cue, offset_s: float) -> Cue:
    """Return `cue` and its words `offset_s` seconds later. An untimed cue is unchanged."""
    start_s, end_s = (None if time_s is None else time_s + offset_s for time_s in (cue.start_s, cue.end_s))
    return replace(cue, start_s=start_s, end_s=end_s, words=shift_time_intervals(cue.words, offset_s))


def remove_broadcast_timecode_offset(
    cues: Sequence[Cue], start_s: float, end_s: float
) -> tuple[tuple[Cue, ...], list[str]]:
    """Subtract the whole hours at which a broadcast timeline starts, and return the cues with a note if it did.

    They are subtracted only if more cues then start between `start_s` and `end_s`, the audio's range in cue time.
    """
    starts_s = [cue.start_s for cue in cues if cue.start_s is not None]
    hour_count = max(int((min(starts_s, default=0) + _MAX_PRE_ROLL_S) // _HOUR_S), 0)
    offset_s = hour_count * _HOUR_S
    shifted_count = sum(start_s <= time_s - offset_s < end_s for time_s in starts_s)
    if shifted_count <= sum(start_s <= time_s < end_s for time_s in starts_s):
        return tuple(cues), []
    note = f"The subtitles' time {hour_count:02}:00:00 was taken as the start of the recording."
    return tuple(shift_subtitle_cue_times(cue, -offset_s) for cue in cues), [note]
