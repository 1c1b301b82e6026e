"""The lines of a batch: their discovery, output paths, validation, and division into shards and tasks."""

import os
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..core.errors import CospeechError

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".aif", ".aiff", ".wma", ".caf")
TEXT_SUFFIXES = (".textgrid", ".json", ".srt", ".vtt", ".ass", ".ssa", ".txt", ".lab")
"""In order of preference: formats with the most precise timing come first."""
MOTION_FORMATS = ("npz", "bvh")
FORMATS = ("fbx", "glb", "gltf", "blend", "mp4", *MOTION_FORMATS)
LINES_PER_CHUNK = 32
MAX_PADDING_S = 60.0

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class BatchLine:
    """One job of a batch: a clip if it has `audio`, else the shot on the timeline of its .blend.

    Its digest is stored in users' files, so add fields only at the end, with a default (see `hash_content`).
    """

    name: str = ""
    output: Path = Path()
    audio: Path | None = None
    text: Path | str = ""
    """A text or subtitle file, or the text itself."""
    blend: Path | None = None
    armature: str = ""
    seed: int | None = None
    """None derives the seed from `name`."""
    settings: dict[str, Any] = field(default_factory=dict[str, Any])
    """`Settings` values that override those of the armature."""
    idle: str = ""
    """The name of the action that contains the idle pose."""
    idle_frame: int | None = None
    lead_in_s: float | None = None
    tail_s: float | None = None
    meshes: bool = False
    error: str = ""
    """The reason why the line is invalid, else empty."""

    @property
    def format(self) -> str:
        """The output's suffix in lower case, without the dot."""
        return self.output.suffix.lower().removeprefix(".")

    def derive_take_seed(self, base_seed: int) -> int:
        """Return `seed` if set, else a hash of `name` offset by `base_seed`, independent of the order of lines."""
        return (zlib.crc32(self.name.encode(errors="replace")) + base_seed) % 2**31 if self.seed is None else self.seed


@dataclass(frozen=True)
class LineOutcome:
    """A row of the report. The field names are its column headings and are stored in manifests."""

    name: str
    status: Literal["made", "skipped", "kept", "failed", "to make", "not run"]
    output: str
    action: str = ""
    seed: int | None = None
    audio_offset_s: float | None = None
    """The time from the clip's first frame to the start of the audio."""
    frames: int | None = None
    fps: float | None = None
    message: str = ""


def make_failed_line_outcome(line: BatchLine, reason: object) -> LineOutcome:
    """Return a "failed" row with a one-line message, prefixed with the type of an unexpected exception."""
    is_unexpected = isinstance(reason, Exception) and not isinstance(reason, CospeechError)
    message = f"{type(reason).__name__}: {reason}" if is_unexpected else str(reason)
    return LineOutcome(line.name, "failed", str(line.output), message=" ".join(message.split()))


def list_visible_files(directory: Path) -> list[Path]:
    """Return the files and symbolic links under `directory`, sorted, without hidden ones. Links are not followed."""
    paths = (path for path in sorted(directory.rglob("[!.]*")) if path.is_symlink() or not path.is_dir())
    return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(directory).parts)]


def find_audio_lines_in_directory(directory: Path, defaults: BatchLine) -> Iterator[BatchLine]:
    """Yield a line for each visible audio file under `directory`, with the text file of the same name.

    A text file whose name differs in case is used unless it has the exact name of another audio file.
    """
    files = list_visible_files(directory)
    audio_paths = [path for path in files if path.suffix.lower() in AUDIO_SUFFIXES]
    audio_stems = {stem for audio in audio_paths for stem in (str(audio.with_suffix("")), str(audio))}
    texts_by_name: dict[tuple[str, str], Path] = {}
    for path in (path for path in files if path.suffix.lower() in TEXT_SUFFIXES):
        stem = str(path.with_suffix(""))
        texts_by_name[stem if stem in audio_stems else stem.lower(), path.suffix.lower()] = path
    for audio in audio_paths:
        stems = [str(audio.with_suffix("")), str(audio)]
        stems += [stem.lower() for stem in stems if stem.lower() not in audio_stems]
        keys = ((stem, suffix) for suffix in TEXT_SUFFIXES for stem in stems)
        text = next((texts_by_name[key] for key in keys if key in texts_by_name), "")
        name = "_".join(audio.relative_to(directory).with_suffix("").parts)
        yield replace(defaults, name=name, audio=audio, text=text)


def resolve_output_path(line: BatchLine, destination: Path, output_format: str | None) -> BatchLine:
    """Return `line` with its complete output path. `destination` is a directory, or a .blend for all lines."""
    line = replace(line, name=unicodedata.normalize("NFC", line.name))  # macOS decomposes accents in file names.
    is_action_library = destination.suffix.lower() == ".blend"
    if is_action_library and not line.output.name:
        return replace(line, output=destination)
    output = (destination.parent if is_action_library else destination) / line.output
    suffix = output_format or ("npz" if not line.blend else "fbx" if line.audio else "blend")
    if not line.output.name:
        output = output / f"{sanitize_file_name(line.name)}.{suffix}"
    elif not line.output.suffix:
        output = Path(f"{output}.{suffix}")
    return replace(line, output=Path(os.path.normpath(output)))


def sanitize_file_name(name: str) -> str:
    """Return a single path component that is valid and not hidden or reserved on any operating system."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", name).encode(errors="replace")[:180].decode(errors="ignore")
    return f"_{name}" if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d|)(\..*)?", name) else name


def validate_batch_lines(lines: Sequence[BatchLine], overwrite: bool) -> list[BatchLine]:
    """Set `error` on invalid lines, and on all lines that would overwrite each other or an input."""
    lines_by_output = group_batch_lines_by_key(
        (line for line in lines if not line.error), lambda line: canonicalize_path(line.output)
    )
    inputs = {canonicalize_path(line.blend) for line in lines if line.blend and not overwrite}
    conflicts = {output: _find_output_path_conflicts(group) for output, group in lines_by_output.items()}

    def find_invalid_or_overwriting_line_error(line: BatchLine) -> str:
        if canonicalize_path(line.output) in inputs:
            return f"{line.output} is an input. Choose another output, or add --overwrite."
        return _find_batch_line_error(line) or conflicts[canonicalize_path(line.output)].get(line.name, "")

    return [replace(line, error=line.error or find_invalid_or_overwriting_line_error(line)) for line in lines]


def _find_batch_line_error(line: BatchLine) -> str:
    if line.format not in FORMATS:
        return f"Cannot write '{line.output.name}'. Choose one of: {', '.join(FORMATS)}."
    if not line.blend and line.format not in MOTION_FORMATS:
        return f"A .{line.format} file needs a character. Name its .blend with --blend or in a 'blend' column."
    if not line.blend and (line.idle or line.idle_frame is not None):
        return "An idle pose needs a character. Name its .blend with --blend or in a 'blend' column."
    if line.format == ("mp4" if line.audio else "npz"):
        return f"A .{line.format} file is made only from {'a shot, with no' if line.audio else 'a line with'} audio."
    files = [path for path in (line.audio, line.text, line.blend) if isinstance(path, Path)]
    missing_files = [path for path in files if not os.path.isfile(path)]  # noqa: PTH113 (pathlib raises on long names)
    return next((f"There is no file {path}." for path in missing_files), "")


def _find_output_path_conflicts(lines: list[BatchLine]) -> dict[str, str]:
    """Return error messages by line name for `lines` that have the same output."""
    output, lines_by_name = lines[0].output, group_batch_lines_by_key(lines, lambda line: line.name)
    if len(lines) > 1 and (lines[0].format != "blend" or len({line.blend for line in lines}) > 1):
        return dict.fromkeys(
            lines_by_name, f"{len(lines)} lines would write {output}. Give each its own name or output."
        )
    return {
        name: f"Several lines for {output.name} are called '{name}'. Give each its own name."
        for name, group in lines_by_name.items()
        if len(group) > 1
    }


def select_batch_lines_for_shard(lines: Sequence[BatchLine], index: int, count: int, library: Path) -> list[BatchLine]:
    """Return shard `index` (from 1) of `count`. Each shard writes its own copy of `library`, so no file is shared."""

    def get_line_sharding_key(line: BatchLine) -> tuple[str, str]:
        return line.output.as_posix(), line.name if line.output == library else ""

    shard_keys = set(sorted({get_line_sharding_key(line) for line in lines})[index - 1 :: count])
    shard_library = add_shard_suffix_to_path(library, index, count)
    shard_lines = (line for line in lines if get_line_sharding_key(line) in shard_keys)
    return [replace(line, output=shard_library) if line.output == library else line for line in shard_lines]


def add_shard_suffix_to_path(path: Path, index: int, count: int) -> Path:
    """Turn `report.csv` into `report.2-of-8.csv`. With one shard, `path` is unchanged."""
    return path.with_name(f"{path.stem}.{index}-of-{count}{path.suffix}") if count > 1 else path


def group_batch_lines_into_tasks(lines: Iterable[BatchLine]) -> Iterator[list[BatchLine]]:
    """Yield the lines that use one opened file: those of one output .blend, of one shot, or a chunk of clips."""

    def get_line_task_grouping_key(line: BatchLine) -> tuple[Path | None, Path | None, str | None]:
        if line.format == "blend" or not line.audio:
            return line.blend, line.output, None
        return line.blend, None, line.settings.get("device")

    groups = group_batch_lines_by_key(
        sorted(lines, key=lambda line: (line.name, line.output)), get_line_task_grouping_key
    )
    for (_, common_output, _), group in groups.items():
        yield from [group] if common_output else split_into_chunks(group)


def split_into_chunks(items: Sequence[T]) -> Iterator[list[T]]:
    """Yield consecutive slices of at most `LINES_PER_CHUNK` items."""
    return (list(items[start : start + LINES_PER_CHUNK]) for start in range(0, len(items), LINES_PER_CHUNK))


def group_batch_lines_by_key(lines: Iterable[BatchLine], key: Callable[[BatchLine], T]) -> dict[T, list[BatchLine]]:
    """Group `lines`, preserving the order of the groups and within each group."""
    groups: dict[T, list[BatchLine]] = defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    return dict(groups)


def canonicalize_path(path: Path) -> str:
    """Return a key that is equal for all paths to one file, including on case-insensitive file systems."""
    return os.path.realpath(path).casefold()
