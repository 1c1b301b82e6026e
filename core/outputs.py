"""The rule for every output: a file is replaced only if cospeech wrote it and nobody has changed it since.

Each output has a record in the hidden `.cospeech` directory next to it. The record's file name contains the digest of
the output, so a modified output has no record, and neither a crash nor concurrent writers can leave an incorrect one.
A record is empty, except that a batch stores its manifest in it.
"""

import hashlib
import re
from collections.abc import Collection, Generator, Iterable
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from .errors import CospeechError
from .files import translate_disk_full_error, write_atomically

RECORD_DIRECTORY_NAME = ".cospeech"
_DIGEST_LENGTH = 16
_RECORD_NAME = re.compile(rf"(?P<output_name>.*)\.[0-9a-f]{{{_DIGEST_LENGTH}}}\.json")


def hash_file(path: Path) -> str:
    """Return a digest of the file's content, or "" if it is unreadable. Cached until the file changes."""
    with suppress(OSError):
        return _hash_file_cached_by_stat(path, _get_file_stat_signature(path))
    return ""


def _get_file_stat_signature(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@lru_cache(maxsize=4096)
def _hash_file_cached_by_stat(path: Path, _version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def get_output_provenance_path(output: Path, content_path: Path | None = None) -> Path:
    """Return the path of the record of `output` with the content of `content_path`, by default its own content."""
    return output.parent / RECORD_DIRECTORY_NAME / f"{output.name}.{hash_file(content_path or output)}.json"


def list_output_provenance_paths(directory: Path, output_names: Collection[str]) -> list[Path]:
    """Return the records of all versions of the outputs called `output_names` in `directory`."""
    paths = (directory / RECORD_DIRECTORY_NAME).glob("*.json")
    return [
        path for path in paths if (match := _RECORD_NAME.fullmatch(path.name)) and match["output_name"] in output_names
    ]


def is_output_safe_to_overwrite(path: Path) -> bool:
    """Whether writing `path` loses nothing: it is absent, empty, or as cospeech wrote it."""
    return not path.is_file() or not path.stat().st_size or get_output_provenance_path(path).is_file()


def require_outputs_safe_to_overwrite(paths: Iterable[Path], overwrite: bool, remedy: str = "add --overwrite") -> None:
    """Raise CospeechError if one of `paths` is a directory or, without `overwrite`, is not replaceable."""
    for path in paths:
        if path.is_dir():
            raise CospeechError(f"{path} is a directory. Name a file to write.")
        if not overwrite and not is_output_safe_to_overwrite(path):
            raise CospeechError(
                f"{path} was changed after cospeech wrote it, or has no record from cospeech. "
                f"Choose another output, or {remedy} to replace it."
            )


@contextmanager
def write_output_with_overwrite_guard(
    path: Path, overwrite: bool, record: str = "", remedy: str = "add --overwrite"
) -> Generator[Path]:
    """Like `write_atomically`, with `require_outputs_safe_to_overwrite` before and after the block, and `record` as the
    record."""
    require_outputs_safe_to_overwrite([path], overwrite, remedy)
    with write_atomically(path) as temporary_path:
        yield temporary_path
        require_outputs_safe_to_overwrite([path], overwrite, remedy)
        record_path = get_output_provenance_path(path, temporary_path)
        with write_atomically(record_path) as temporary_record_path:
            temporary_record_path.write_text(record)
    _remove_outdated_provenance_files(path.parent, {path.name: record_path})


@contextmanager
def guard_directory_against_overwrite(directory: Path, patterns: Collection[str], overwrite: bool) -> Generator[None]:
    """For a block that writes the files matching the glob `patterns` directly in `directory`.

    Calls `require_outputs_safe_to_overwrite` before the block. Afterwards, even if the block fails, records the files
    that it wrote.
    """

    def read_output_file_stat_signatures() -> dict[Path, tuple[int, ...]]:
        paths = sorted(path for pattern in patterns for path in directory.glob(pattern) if path.is_file())
        return {path: _get_file_stat_signature(path) for path in paths}

    initial_versions = read_output_file_stat_signatures()
    require_outputs_safe_to_overwrite(initial_versions, overwrite)
    with translate_disk_full_error(directory):
        try:
            yield
        finally:
            written_paths = [
                path
                for path, version in read_output_file_stat_signatures().items()
                if initial_versions.get(path) != version
            ]
            record_paths = {path.name: get_output_provenance_path(path) for path in written_paths}
            for record_path in record_paths.values():
                record_path.parent.mkdir(exist_ok=True)
                record_path.touch()
            _remove_outdated_provenance_files(directory, record_paths)


def _remove_outdated_provenance_files(directory: Path, record_paths: dict[str, Path]) -> None:
    for path in set(list_output_provenance_paths(directory, record_paths)) - set(record_paths.values()):
        path.unlink(missing_ok=True)
