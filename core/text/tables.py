"""Transcripts as tables: Audacity labels, Whisper's and GENEA's TSV, and the CSV of spreadsheets and video editors."""

import csv
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from ..speech import Cue
from .markup import split_cues_by_speaker
from .subtitles import normalize_subtitle_cues
from .timestamps import CLOCK_TIME, fill_missing_cue_end_times, parse_timestamps_to_seconds
from .transcripts import build_timed_words_from_entries
from .words import group_words_into_cues

_DELIMITERS = "\t;,|"
_MAX_TITLE_ROWS = 10
_NUMBER = re.compile(r"(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?", re.IGNORECASE)
_TIME = re.compile(f"{CLOCK_TIME}|{_NUMBER.pattern}", re.IGNORECASE)
_TIME_SUFFIX = "(?:time(?:code|stamp)?|tc)?(?:in)?(?:ms|milliseconds|s|secs?|seconds)?"
_HEADING_PATTERNS = {
    "start": f"(?:start|begin|from|onset|tmin|(?:timecode|time|tc)?in|time(?:code|stamp)?){_TIME_SUFFIX}",
    "end": f"(?:end|stop|to|offset|tmax|(?:timecode|time|tc)?out){_TIME_SUFFIX}",
    "duration": f"(?:duration|length){_TIME_SUFFIX}",
    "text": "text|transcript(?:ion)?|dialog(?:ue)?|subtitles?|captions?|sentence|utterance|content|words?|label|line",
    "speaker": "(?:speaker|character|actor|role|voice)(?:name|id|label)?|name",
}
"""Matched against a heading's letters in lower case."""
_WEAK_HEADINGS = ("line", "label", "words", "name")
"""These lose to another heading of the same column kind, since they may be a number or an identifier."""
_MAX_MEAN_DURATION_S = 60

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class TableLayout:
    """The delimiter of a table, the last line before its data, and the index of each kind of column."""

    delimiter: str
    header_line: int
    columns: dict[str, int]
    headings: tuple[str, ...] = ()


def detect_transcript_table_layout(text: str, is_table_file: bool) -> TableLayout | None:
    """Find a header with a text and a time column, or else a first row of start, end and text.

    With `is_table_file`, the file's suffix says that it is a table, and a header needs no time column.
    """
    layouts: list[TableLayout] = []
    for delimiter in _DELIMITERS:
        with suppress(ValueError):
            rows = list(islice(_read_non_empty_table_rows(text, delimiter), _MAX_TITLE_ROWS))
            for index, (line_number, cells) in enumerate(rows):
                layout = _infer_table_layout_from_first_row(line_number, cells, delimiter, is_table_file)
                if layout and (is_table_file or _do_most_rows_have_start_times(layout, rows, index)):
                    if not layout.headings:  # An earlier row with a time is data, not a title.
                        first_line = next(number for number, row in rows if any(map(_TIME.fullmatch, row[:3])))
                        layout = replace(layout, header_line=first_line - 1)
                    layouts.append(layout)
                    break
    return min(layouts, key=lambda layout: (layout.header_line, -len(layout.columns)), default=None)


def _infer_table_layout_from_first_row(
    line_number: int, cells: list[str], delimiter: str, is_table_file: bool
) -> TableLayout | None:
    headings = tuple(re.sub(r"[\W\d_]", "", cell.casefold()) for cell in cells)
    columns = {
        kind: min(indices, key=lambda index: headings[index] in _WEAK_HEADINGS)
        for kind, pattern in _HEADING_PATTERNS.items()
        if (indices := [index for index, heading in enumerate(headings) if re.fullmatch(pattern, heading)])
    }
    if columns.keys() == {"start", "end"} and len(cells) == 3:
        columns = {"start": columns["start"], "end": columns["end"], "text": 3 - columns["start"] - columns["end"]}
    if "text" in columns and ("start" in columns or is_table_file):
        return TableLayout(delimiter, line_number, columns, headings)
    # In prose, "1, 2, 3, go" must not become a table.
    time_count = next((index for index, cell in enumerate(cells) if not _TIME.fullmatch(cell)), len(cells))
    has_table_syntax = (
        is_table_file or delimiter == "\t" or (time_count == 2 and any(map(_has_decimal_point_or_colon, cells[:2])))
    )
    if len(cells) < 3 or time_count < 2 or not has_table_syntax:
        return None
    start = int(time_count == 3 < len(cells) and bool(cells[3]))  # after a row number
    columns = {"start": start, "end": start + 1, "text": start + 2}
    if delimiter != "\t" and len(cells) > start + 3 and any(cells[start + 3 :]):
        return None
    return TableLayout(delimiter, line_number - 1, columns)


def _do_most_rows_have_start_times(layout: TableLayout, rows: list[_Row], first_index: int) -> bool:
    """Reject prose that resembles a table's first row: most rows from there on must have a start time."""
    data_rows = [cells for _, cells in rows[first_index + bool(layout.headings) :]]
    starts = ["".join(cells[layout.columns["start"] :][:1]) for cells in data_rows]
    time_count = sum(bool(_TIME.fullmatch(start)) for start in starts)
    return time_count > 0 and 2 * time_count >= len(data_rows) and (bool(layout.headings) or time_count > first_index)


def _has_decimal_point_or_colon(time: str) -> bool:
    return "." in time or ":" in time


def _read_non_empty_table_rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Yield each non-empty row with its last line's number. In tab-separated text, a row is always one line."""
    if delimiter == "\t":
        for line_number, line in enumerate(text.split("\n"), 1):
            if any(cells := [cell.strip(' "') for cell in line.split("\t")]):
                yield line_number, cells
        return
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not valid CSV ({error})") from error


def parse_transcript_table_to_cues(text: str, layout: TableLayout) -> tuple[Cue, ...]:
    """Return one cue per row or, if the rows are single words, cues with word times."""
    records = [
        (line_number, _select_row_cells_by_column_kind(line_number, cells, layout))
        for line_number, cells in _read_non_empty_table_rows(text, layout.delimiter)
        # Audacity writes a label's frequency range on a second row that starts with a backslash.
        if line_number > layout.header_line and cells[0] != "\\" and not cells[0].startswith("# ")
    ]
    if "start" not in layout.columns:
        return split_cues_by_speaker([Cue(row["text"], speaker=row.get("speaker", "")) for _, row in records])
    cues = _build_timed_cues(
        [(line_number, row) for line_number, row in records if row["text"] or row["start"]], layout
    )
    has_durations = any(cue.end_s not in (None, cue.start_s) for cue in cues)
    if (
        not has_durations
        or sum(" " in cue.text for cue in cues) > len(cues) / 4
        or _do_rows_hold_unspaced_sentences(cues)
    ):
        return normalize_subtitle_cues(fill_missing_cue_end_times(cues))
    word_cues = [
        word_cue
        for speaker in dict.fromkeys(cue.speaker for cue in cues)
        for word_cue in group_words_into_cues(
            build_timed_words_from_entries(
                (cue.text, cue.start_s, cue.end_s) for cue in cues if cue.speaker == speaker
            ),
            speaker,
        )
    ]
    return tuple(sorted(word_cues, key=lambda cue: cue.start_s or 0))


def _do_rows_hold_unspaced_sentences(cues: list[Cue]) -> bool:
    """Detect sentences in a script that is written without spaces."""
    return sum(len(cue.text.encode()) > 24 for cue in cues) > len(cues) / 4


def _select_row_cells_by_column_kind(line_number: int, cells: list[str], layout: TableLayout) -> dict[str, str]:
    column_count = len(layout.headings) or max(layout.columns.values()) + 1
    if layout.delimiter != "\t" and any(cells[column_count:]):
        if layout.columns["text"] != column_count - 1:
            raise ValueError(f"line {line_number} has {len(cells)} columns, but the table has {column_count}")
        # The last column's text contains the delimiter, and has no quotation marks.
        cells = [*cells[: column_count - 1], f"{layout.delimiter} ".join(cells[column_count - 1 :])]
    return {kind: cells[index] if index < len(cells) else "" for kind, index in layout.columns.items()}


def _build_timed_cues(records: list[tuple[int, dict[str, str]]], layout: TableLayout) -> list[Cue]:
    time_kinds = [kind for kind in ("start", "end", "duration") if kind in layout.columns]
    for line_number, row in records:
        for kind in time_kinds:
            if (row[kind] or kind == "start") and not _TIME.fullmatch(row[kind]):
                raise ValueError(f"line {line_number} has '{row[kind][:30]}' as its {kind} time")
    values = {row[kind] for _, row in records for kind in time_kinds if row[kind]}
    numbers = {value: float(value.replace(",", ".")) for value in values if _NUMBER.fullmatch(value)}
    times = parse_timestamps_to_seconds(list(values - numbers.keys())) | numbers
    cues: list[Cue] = []
    for line_number, row in records:
        start = times[row["start"]]
        end = times.get(row.get("end", ""), start + times.get(row.get("duration", ""), 0))
        if not start <= end < math.inf:
            raise ValueError(f"line {line_number} has an end time before its start time, or out of range")
        cues.append(Cue(row["text"], start, end, row.get("speaker", "")))
    if len(numbers) == len(values) and _has_millisecond_times(cues, layout):
        return [replace(cue, start_s=(cue.start_s or 0) / 1000, end_s=(cue.end_s or 0) / 1000) for cue in cues]
    return cues


def _has_millisecond_times(cues: list[Cue], layout: TableLayout) -> bool:
    """Use the heading's unit. Without one, integers are milliseconds if rows would otherwise average over a minute."""
    if layout.headings and layout.headings[layout.columns["start"]].endswith(("ms", "milliseconds")):
        return True
    spans = [(cue.start_s or 0, cue.end_s or 0) for cue in cues]
    total_duration = sum(end - start for start, end in spans) or (spans[-1][0] - spans[0][0] if spans else 0)
    has_integer_times = all(start % 1 == end % 1 == 0 for start, end in spans)
    return has_integer_times and total_duration > _MAX_MEAN_DURATION_S * len(spans)
