"""Manifests that store the inputs of each output of a batch, as the content of its record (see `core.outputs`).

A manifest is JSON: `format`, `lines` (outcomes by `hash_batch_line_inputs`) and `read` (digests of other inputs by
path).
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..core.formats import reject_newer_format_version
from ..core.models.pack import BUNDLED_PACKS_DIRECTORY, MANIFEST_FILENAME, Pack
from ..core.outputs import (
    get_output_provenance_path,
    hash_file,
    list_output_provenance_paths,
    write_output_with_overwrite_guard,
)
from ..engine.serialization import hash_content
from .format1 import hash_batch_line_in_legacy_format, is_bundled_pack_file
from .lines import BatchLine, LineOutcome

FORMAT_VERSION = 2


def normalize_batch_line_for_hashing(line: BatchLine) -> BatchLine:
    """Return `line` for hashing: without its output and device, and with file digests instead of input paths."""
    changes: dict[str, Any] = {
        name: hash_file(value) for name, value in vars(line).items() if isinstance(value, Path) and name != "output"
    }
    if line.blend == line.output:  # Writing the output changes this input, so only its path counts.
        del changes["blend"]
    settings = {name: value for name, value in line.settings.items() if name != "device"}
    return replace(line, output=Path(), settings=settings, **changes)


def hash_batch_line_inputs(line: BatchLine) -> str:
    """Return a digest of the line and the content of its files, independent of their paths and of the device."""
    return hash_content(normalize_batch_line_for_hashing(line))


def list_user_model_pack_files(model: str) -> list[Path]:
    """Return `pack.json` and the weights of a user's pack. A bundled pack has none: it counts by name only."""
    directory = Pack.load_model_pack_manifest(model).directory
    if directory.resolve().parent == BUNDLED_PACKS_DIRECTORY.resolve():
        return []
    return [directory / MANIFEST_FILENAME, *sorted(directory.glob("*.safetensors"))]


def read_output_manifest(output: Path, lines: Iterable[BatchLine] = ()) -> dict[str, Any] | None:
    """Return the recorded outcomes by `hash_batch_line_inputs`, or None if no batch wrote the current content of
    `output`.

    The result is empty if another input, such as a pack, has changed. From a manifest of format 1, only the outcomes
    of `lines` are returned. Raises CospeechError for a newer format.
    """
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads(get_output_provenance_path(output).read_bytes())
        reject_newer_format_version(manifest["format"], FORMAT_VERSION, output)
        return (
            {}
            if _has_manifest_input_file_changed(manifest)
            else _migrate_output_manifest_format(manifest, lines)["lines"]
        )
    return None


def _has_manifest_input_file_changed(manifest: dict[str, Any]) -> bool:
    for name, digest in manifest["read"].items():
        path = Path(name)
        is_bundled = manifest["format"] == 1 and is_bundled_pack_file(path, digest)
        # The directory of a user's packs changes with the versions of Blender and of the add-on.
        is_moved_pack = (path.name == MANIFEST_FILENAME or path.suffix == ".safetensors") and not path.parent.exists()
        if not is_bundled and not is_moved_pack and hash_file(path) != digest:
            return True
    return False


@dataclass(frozen=True)
class Format1Manifest:
    """The manifest that 0.1.0 left for an output, which may have been saved by the user since."""

    path: Path
    is_current: bool
    """Whether it describes the output's current content."""
    outcomes: tuple[LineOutcome, ...]
    line_digests: frozenset[str]
    """Empty if another input, such as a pack, has changed."""

    def records_unchanged_batch_line(self, line: BatchLine) -> bool:
        """Whether the output was made from `line`, with its files as they are now."""
        return hash_batch_line_in_legacy_format(normalize_batch_line_for_hashing(line)) in self.line_digests


def find_legacy_output_manifest(output: Path) -> Format1Manifest | None:
    """Return a format 1 manifest of any version of `output`, or None if there is none."""
    current_path = get_output_provenance_path(output)
    for path in (
        [current_path] if current_path.is_file() else list_output_provenance_paths(output.parent, [output.name])
    ):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (manifest := json.loads(path.read_bytes()))["format"] == 1:
                return Format1Manifest(
                    path,
                    path == current_path,
                    tuple(LineOutcome(**outcome) for outcome in manifest["lines"].values()),
                    frozenset(() if _has_manifest_input_file_changed(manifest) else manifest["lines"]),
                )
    return None


def _migrate_output_manifest_format(manifest: dict[str, Any], lines: Iterable[BatchLine]) -> dict[str, Any]:
    """Convert to the current format in memory. Format 2 changed the digests that identify the lines."""
    if manifest["format"] == 1:
        new_keys = {
            hash_batch_line_in_legacy_format(normalize_batch_line_for_hashing(line)): hash_batch_line_inputs(line)
            for line in lines
        }
        outcomes = {new_keys[key]: outcome for key, outcome in manifest["lines"].items() if key in new_keys}
        manifest = manifest | {"format": 2, "lines": outcomes}
    return manifest


def find_up_to_date_line_outcomes(lines: Sequence[BatchLine]) -> list[LineOutcome] | None:
    """Return "skipped" outcomes for the `lines` of one output, or None unless all are recorded and unchanged."""
    recorded = read_output_manifest(lines[0].output, lines) or {}
    outcomes: list[LineOutcome] = []
    for line in lines:
        if not recorded or (key := hash_batch_line_inputs(line)) not in recorded:
            return None
        outcomes.append(replace(LineOutcome(**recorded[key]), status="skipped", output=str(line.output)))
    return outcomes


def write_output_with_manifest(
    output: Path, outcomes: Mapping[str, LineOutcome], dependencies: Iterable[Path], overwrite: bool
) -> AbstractContextManager[Path]:
    """Like `write_output_with_overwrite_guard`, and record `outcomes`, keyed by `hash_batch_line_inputs`, and the other
    input files."""
    manifest = {
        "format": FORMAT_VERSION,
        "lines": {key: asdict(outcome) for key, outcome in outcomes.items()},
        "read": {str(path): hash_file(path) for path in dependencies},
    }
    return write_output_with_overwrite_guard(output, overwrite, json.dumps(manifest))
