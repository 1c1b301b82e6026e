"""The CSV report of a batch."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, fields, replace
from pathlib import Path

from ..core.outputs import (
    is_output_safe_to_overwrite,
    require_outputs_safe_to_overwrite,
    write_output_with_overwrite_guard,
)
from .lines import BatchLine, LineOutcome, group_batch_lines_by_key
from .output_manifests import find_legacy_output_manifest

_REMEDY = "name another file with --report, or add --overwrite"


def require_replaceable_batch_report(path: Path, lines: Sequence[BatchLine], overwrite: bool, dry_run: bool) -> None:
    """Raise CospeechError unless the report may be replaced. An unmodified report of format 1 gets its record."""
    if is_output_safe_to_overwrite(path) or not _is_unmodified_legacy_report(path, lines):
        require_outputs_safe_to_overwrite([path], overwrite, _REMEDY)
    elif not dry_run:
        with write_output_with_overwrite_guard(path, overwrite=True) as temporary_path:
            temporary_path.write_bytes(path.read_bytes())


def write_batch_report(path: Path, outcomes: Iterable[LineOutcome], overwrite: bool = False) -> None:
    """Write one row per outcome, atomically."""
    with write_output_with_overwrite_guard(path, overwrite, remedy=_REMEDY) as temporary_path:
        temporary_path.write_bytes(_format_batch_report_csv(outcomes))


def _is_unmodified_legacy_report(path: Path, lines: Sequence[BatchLine]) -> bool:
    """Format 1 had no record of the report, but the report of finished lines can be rebuilt from their manifests."""
    manifests = map(find_legacy_output_manifest, group_batch_lines_by_key(lines, lambda line: line.output))
    outcomes = {
        (outcome.name, Path(outcome.output).name): outcome
        for manifest in manifests
        if manifest
        for outcome in manifest.outcomes
    }
    with suppress(KeyError, TypeError, ValueError, csv.Error):
        content = path.read_bytes()
        rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        rebuilt = [
            replace(outcomes[row["name"], Path(row["output"]).name], status=row["status"], output=row["output"])
            for row in rows
        ]
        return all(
            outcome.status in ("made", "skipped") for outcome in rebuilt
        ) and content == _format_batch_report_csv(rebuilt)
    return False


def _format_batch_report_csv(outcomes: Iterable[LineOutcome]) -> bytes:
    """Excel needs the byte order mark to detect UTF-8."""
    text = io.StringIO(newline="")
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(LineOutcome))
    writer.writerows(map(_escape_spreadsheet_formula, astuple(outcome)) for outcome in outcomes)
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _escape_spreadsheet_formula(value: object) -> object:
    """Prevent formula injection, including in spreadsheet programs that split rows at semicolons or tabs."""
    return re.sub(r"(^|[;\t\r\n])(?=\s*[=+\-@])", r"\1'", value) if isinstance(value, str) else value
