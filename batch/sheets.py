"""Reading CSV job sheets as spreadsheet programs save them."""

import csv
import difflib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import CospeechError
from ..core.models.registry import MODELS
from ..core.setting_parser import SETTING_ALIASES, parse_number_in_range, parse_setting_value_from_text
from ..core.settings import SETTING_NAMES
from ..core.text.files import is_file_path, read_text_file
from .lines import MAX_PADDING_S, BatchLine

COLUMNS = (
    "name",
    "blend_file",
    "armature",
    "audio",
    "output",
    "idle",
    "idle_frame",
    "lead_in_s",
    "tail_s",
    *SETTING_NAMES,
)

_COLUMN_ALIASES = {
    "blend": "blend_file",
    "audio_file": "audio",
    "text_file": "text",
    "output_file": "output",
    "lead_in": "lead_in_s",
    "tail": "tail_s",
} | {alias: name for name, alias in SETTING_ALIASES.items()}
_SENTINEL_ROW = "end of sheet"
"""Appended as the last row. If it is missing after parsing, a quoted cell was never closed."""
_FORMULA_ERROR_PATTERN = re.compile(r"#(N/A|[A-Z/0]+[!?])")

_Row = tuple[int, list[str]]
"""A row's number, counted from 1, and its cells."""


def read_batch_job_spreadsheet(sheet: Path, defaults: BatchLine) -> tuple[list[BatchLine], list[str]]:
    """Return one line per row, and a note on each unused row or column. An invalid row gets `error` set."""
    if sheet.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise CospeechError(f"{sheet} is a workbook. Save it as CSV.")
    title_rows, ((_, headings), *rows) = _parse_delimited_sheet_rows(read_text_file(sheet), sheet)
    columns = [_normalize_column_heading(heading) for heading in headings]
    for heading, column in zip(headings, columns, strict=True):
        if column in COLUMNS and columns.count(column) > 1:
            raise CospeechError(f"{sheet} has two columns called '{heading}'. Remove one.")
        suggestions = difflib.get_close_matches(column, {*COLUMNS} - {*columns}, cutoff=0.8)
        if suggestions and column not in COLUMNS:
            raise CospeechError(
                f"{sheet} has a column '{heading}'. Call it '{suggestions[0]}', or something unlike it."
            )
    lines: list[BatchLine] = []
    notes = [_describe_unused_sheet_row(*row, "it is above the headings") for row in title_rows if any(row[1])]
    for row_number, cells in rows:
        cells_by_column = {
            column: cell for column, cell in zip(columns, cells, strict=False) if cell and column in COLUMNS
        }
        if not any(cells) or cells == headings:
            continue
        if (is_comment := cells[0].startswith("# ")) or not cells_by_column:
            reason = "it starts with '# ', so it is a comment" if is_comment else "all of its known columns are empty"
            notes.append(_describe_unused_sheet_row(row_number, cells, reason))
            continue
        try:
            if any(cells[len(columns) :]):
                raise ValueError("it has more cells than there are headings; put text with commas in quotes")
            lines.append(_parse_sheet_row_to_batch_line(cells_by_column, sheet.parent, defaults))
        except ValueError as error:
            name = cells_by_column.get("name") or f"row {row_number}"
            lines.append(replace(defaults, name=name, error=f"Row {row_number} of {sheet.name}: {error}."))
    if unused := [
        heading for heading, column in zip(headings, columns, strict=True) if heading and column not in COLUMNS
    ]:
        notes.append(f"Columns that are not used: {', '.join(unused)}")
    return lines, notes


def _describe_unused_sheet_row(row_number: int, cells: list[str], reason: str) -> str:
    return f"Row {row_number} ('{next(filter(None, cells))}') is not used: {reason}."


def _parse_delimited_sheet_rows(text: str, sheet: Path) -> tuple[list[_Row], list[_Row]]:
    """Return the rows above the headings, and the others. Picks the delimiter and row with the most known headings."""
    candidates: list[tuple[int, list[_Row], list[_Row]]] = []
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(f"{text}\n{_SENTINEL_ROW}", newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(row_number, [cell.strip() for cell in cells]) for row_number, cells in enumerate(reader, 1)]
        except csv.Error as error:
            raise CospeechError(f"{sheet} cannot be read at line {reader.line_num}: {error}.") from error
        for start, (_, cells) in enumerate(rows[:50]):
            if (known_columns := {*map(_normalize_column_heading, cells)} & {*COLUMNS}) & {"audio", "blend_file"}:
                candidates.append((len(known_columns), rows[:start], rows[start:]))
    if not candidates:
        raise CospeechError(f"{sheet} needs a row of headings with 'audio' or 'blend' among them.")
    _, title_rows, (*rows, (last_row_number, cells)) = max(candidates, key=lambda candidate: candidate[0])
    if cells != [_SENTINEL_ROW]:
        raise CospeechError(f"Row {last_row_number} of {sheet} opens a quotation mark and never closes it.")
    return title_rows, rows


def _normalize_column_heading(heading: str) -> str:
    name = re.sub(r"[\W_]+", "_", heading.lower()).strip("_")
    return _COLUMN_ALIASES.get(name, name)


def _parse_sheet_row_to_batch_line(cells: dict[str, str], directory: Path, defaults: BatchLine) -> BatchLine:
    values = dict(_parse_sheet_row_cells(cells, directory))
    audio, blend = values.get("audio"), values.pop("blend_file", None)
    if not audio and not blend:
        raise ValueError("it names neither audio nor a .blend")
    shot_name = "_".join(filter(None, [blend and blend.stem, values.get("armature")]))
    settings = {name: values.pop(name) for name in SETTING_NAMES if name in values and name not in ("seed", "text")}
    values = {"name": audio.stem if audio else shot_name, "blend": blend or defaults.blend} | values
    return replace(defaults, settings=defaults.settings | settings, **values)


def _parse_sheet_row_cells(cells: dict[str, str], directory: Path) -> Iterator[tuple[str, Any]]:
    for column, cell in cells.items():
        try:
            yield column, _parse_sheet_cell_value(column, cell, directory)
        except ValueError as error:
            raise ValueError(f"in the column '{column}', {error}") from error


def _parse_sheet_cell_value(column: str, cell: str, directory: Path) -> Any:
    path = Path(os.path.expanduser(cell.strip('"').replace("\\", "/")))  # noqa: PTH111
    if _FORMULA_ERROR_PATTERN.fullmatch(cell):
        raise ValueError(f"the spreadsheet's formula gave {cell}")
    is_text_file = column == "text" and (is_file_path(cell) or os.path.isfile(directory / path))  # noqa: PTH113
    if column in ("audio", "blend_file") or is_text_file:
        return directory / path
    if column == "model" and cell.lower() not in MODELS and os.path.isdir(directory / path):  # noqa: PTH112
        return str(directory / path)
    if column == "output":
        return path
    if column == "idle_frame":
        return parse_number_in_range(cell, -1e6, 1e6, integer=True)
    if column in ("lead_in_s", "tail_s"):
        return parse_number_in_range(cell, 0, MAX_PADDING_S)
    return parse_setting_value_from_text(column, cell) if column in SETTING_NAMES else cell
