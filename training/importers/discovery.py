"""Discovery of the takes under a directory: motion files, each with the audio and text files of the same stem."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...core.audio.decoding import read_audio
from ...core.errors import CospeechError
from ...core.text.files import read_subtitle_cues_from_file, read_text_file
from .bvh import read_bvh
from .capture import convert_mocap_to_pose_tracks
from .smplx import read_smplx
from .takes import SourceTake, TakeContent, parse_dataset_split_name
from .ted import iter_ted_dataset_recordings

# Each is in order of preference. BEAT stores labels and face weights in .txt and .json files beside its TextGrids.
_MOTION_SUFFIXES = (".bvh", ".npz")
_AUDIO_SUFFIXES = (
    ".wav", ".flac", ".aiff", ".aif", ".opus", ".ogg", ".mp3", ".m4a", ".wma", ".mp4", ".mov", ".mkv", ".webm",
)  # fmt: skip
_TEXT_SUFFIXES = (".textgrid", ".tsv", ".srt", ".vtt", ".ass", ".ssa", ".json", ".txt")
_TEXT_LIBRARIES = ("charset_normalizer", "praatio", "pysubs2")
_GENERIC_DIRECTORY_NAME = re.compile(
    r"bvh|npz|motions?|mocap|anim\w*|smplx\w*|clean|original|data|takes|recordings", re.IGNORECASE
)
_STEM_WITH_SPEAKER = re.compile(r"\d+_([A-Za-z]+)_\d+(?:_\d+_\d+|(?:_mirror)?_x_\d_\d)")
"""Captures the speaker in BEAT's 2_scott_0_1_1, and the style in ZeroEGGS's 001_Neutral_0_x_1_0."""
_AUGMENTATION_SUFFIX = re.compile(r"(_mirror(ed)?)?(_x_\d_\d)?$", re.IGNORECASE)


class TakeSource(NamedTuple):
    """A motion file or a TED database, with what is known about it before it is read."""

    takes: Iterable[SourceTake]
    split: str
    """The split that the data set assigns, if any."""
    has_audio: bool
    libraries: tuple[str, ...]
    """The modules that reading it imports."""


def discover_motion_dataset_sources(directory: Path) -> Iterator[TakeSource]:
    """Yield the sources in a deterministic order, without reading any motion or audio."""
    paths = list(_walk_importable_files(directory))
    paths_by_stem: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        paths_by_stem[path.stem.casefold()].append(path)
    groups_by_stem = {stem: _group_files_by_motion_directory(stem_paths) for stem, stem_paths in paths_by_stem.items()}
    published_splits = _read_beat2_dataset_splits(path for path in paths if path.name == "train_test_split.csv")
    for path in paths:
        if path.name == "data.mdb" and not path.parent.name.endswith("_cache"):
            yield TakeSource(
                iter_ted_dataset_recordings(path.parent),
                parse_dataset_split_name(path.parent.name),
                True,
                ("lmdb", "pyarrow"),
            )
        elif path.suffix.lower() in _MOTION_SUFFIXES:
            relative_path, groups = path.relative_to(directory).with_suffix(""), groups_by_stem[path.stem.casefold()]
            audio_path = _find_file_nearest_to_motion_file(path, groups, _AUDIO_SUFFIXES)
            text_path = _find_file_nearest_to_motion_file(path, groups, _TEXT_SUFFIXES)
            name = relative_path.as_posix()
            take = SourceTake(
                name,
                _infer_speaker_name_from_path(directory, relative_path),
                partial(_read_motion_audio_and_text_files, path, audio_path, text_path),
                published_splits.get(path.stem) or parse_dataset_split_name(*relative_path.parent.parts),
                _AUGMENTATION_SUFFIX.sub("", name),
            )
            libraries = ("av", *(_TEXT_LIBRARIES if text_path else ()))
            yield TakeSource([take], take.split, audio_path is not None, libraries)


def _walk_importable_files(directory: Path) -> Iterator[Path]:
    """Yield files in sorted order, skipping hidden files and the files of existing corpora."""
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        if "corpus.json" not in names:
            yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _find_file_nearest_to_motion_file(
    motion_path: Path, groups: dict[Path, list[Path]], suffixes: tuple[str, ...]
) -> Path | None:
    for directory in motion_path.parents:
        if candidates := [path for path in groups.get(directory, ()) if path.suffix.lower() in suffixes]:
            return min(candidates, key=lambda path: suffixes.index(path.suffix.lower()))
    return None


def _group_files_by_motion_directory(paths: list[Path]) -> dict[Path, list[Path]]:
    """Group files of one stem by their deepest ancestor that also contains a motion file of that stem.

    This keeps ann/01.wav from being paired with bob/01.bvh when ann/01.bvh exists.
    """
    ancestors = {directory for path in paths if path.suffix.lower() in _MOTION_SUFFIXES for directory in path.parents}
    groups: dict[Path, list[Path]] = defaultdict(list)
    for path in paths if ancestors else ():
        groups[next(directory for directory in path.parents if directory in ancestors)].append(path)
    return groups


def _infer_speaker_name_from_path(directory: Path, relative_path: Path) -> str:
    """Use the file's stem, else the first subdirectory, else `directory` or an ancestor, skipping generic names."""
    if match := _STEM_WITH_SPEAKER.fullmatch(relative_path.name):
        return match[1]
    candidates = (*relative_path.parent.parts, *reversed(directory.resolve().parts), "")
    return next(
        name
        for name in candidates
        if not _GENERIC_DIRECTORY_NAME.fullmatch(name) and not parse_dataset_split_name(name)
    )


def _read_beat2_dataset_splits(table_paths: Iterable[Path]) -> dict[str, str]:
    """Read BEAT2's table of ids and types. Its "additional" takes go to the training split."""
    rows = (row for path in table_paths for row in csv.reader(read_text_file(path).splitlines()))
    return {row[0]: parse_dataset_split_name(row[1]) or "train" for row in rows if len(row) > 1}


def _read_motion_audio_and_text_files(
    motion_path: Path, audio_path: Path | None, text_path: Path | None
) -> TakeContent:
    if audio_path is None:
        raise CospeechError(f"It has no audio of the same name, such as {motion_path.stem}.wav.")
    try:
        capture = (read_bvh if motion_path.suffix.lower() == ".bvh" else read_smplx)(motion_path)
    except OSError as error:
        raise CospeechError(f"Cannot read {motion_path}: {error.strerror}.") from error
    vectors, lower_body = convert_mocap_to_pose_tracks(capture)
    cues = read_subtitle_cues_from_file(text_path) if text_path else ()
    return TakeContent(vectors, capture.fps, read_audio(audio_path), cues, lower_body=lower_body)
