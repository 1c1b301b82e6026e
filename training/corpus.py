"""The corpus format: a directory with the index `corpus.json` and one .npz file per recording."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from ..core.conditioning.conditions import Conditions
from ..core.errors import CospeechError
from ..core.files import write_atomically
from ..core.formats import reject_newer_format_version
from ..core.speech import Word
from ..core.types import Array

CORPUS_FORMAT_VERSION = 2
"""Format 2 adds the optional array `lower_body` to a recording."""
_TRACK_DTYPES = {
    "features": np.float16,
    "variants": np.int8,
    "tags": np.int8,
    "sliders": np.float16,
    "drift": np.float16,
}
"""The per-frame fields of `Conditions`, which are also keys of the .npz files, and their stored types."""


@dataclass(frozen=True, eq=False)
class Recording:
    """One training example: the networks' inputs and the ground-truth motion, at `FPS`."""

    conditions: Conditions
    vectors: Array
    """Frames x 42 x 3."""
    meanings: Array
    """For each frame, 1 + the index in `gestures.MEANINGS` of the gesture on its word, or 0 for none."""
    samples: Array | None = None
    """The audio. It is stored only in the held-out splits, where the metrics need it."""
    lower_body: Array | None = None
    """Frames x `LOWER_BODY_JOINTS` x 3 in the world, in metres, scaled to the reference body's leg length."""


@dataclass(frozen=True)
class CorpusEntry:
    """One recording's row in the index. The field names are keys of `corpus.json`."""

    name: str
    """The stem of the .npz file."""
    split: str
    """train, validation or test."""
    speaker: str
    style: str
    frames: int


@dataclass(frozen=True, eq=False)
class Corpus:
    """A corpus's index. Recordings are read on demand."""

    directory: Path
    styles: dict[str, str]
    """Names and descriptions."""
    entries: list[CorpusEntry]
    credits: str = ""
    """The sources of the material, in Markdown, for model cards."""
    joint_count: int = 43
    """10 if the recordings had only the TED Gesture skeleton and were expanded."""

    @classmethod
    def load_corpus_index(cls, directory: str | Path) -> Self:
        """Raises `CospeechError` if `corpus.json` is missing, malformed or of a newer format."""
        try:
            index = json.loads((Path(directory) / "corpus.json").read_bytes())
            reject_newer_format_version(index["format"], CORPUS_FORMAT_VERSION, f"The corpus in {directory}")
            entries = [CorpusEntry(**entry) for entry in index["entries"]]
            return cls(Path(directory), index["styles"], entries, index["credits"], index["joints"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            reason = f"missing required key {error}" if isinstance(error, KeyError) else error
            raise CospeechError(
                f"{directory} is not a corpus (corpus.json: {reason}). "
                "Create one with `cospeech prepare` or `cospeech compose`."
            ) from error

    def save_corpus_index(self) -> None:
        """Call this after all recordings are written: the index is what marks the directory as a complete corpus."""
        index = {
            "format": CORPUS_FORMAT_VERSION,
            "styles": self.styles,
            "credits": self.credits,
            "joints": self.joint_count,
            "entries": [asdict(entry) for entry in self.entries],
        }
        with write_atomically(self.directory / "corpus.json") as temporary_path:
            temporary_path.write_text(json.dumps(index))

    def count_frames_in_corpus_split(self, split: str) -> int:
        """Return the total length of the recordings in `split`, at `FPS`."""
        return sum(entry.frames for entry in self.select_evenly_spaced_corpus_entries(split))

    def iter_corpus_recordings(self, split: str, max_count: int | None = None) -> Iterator[Recording]:
        """Lazily read the recordings that `select_evenly_spaced_corpus_entries` returns."""
        return map(self.read_corpus_recording, self.select_evenly_spaced_corpus_entries(split, max_count))

    def select_evenly_spaced_corpus_entries(self, split: str, max_count: int | None = None) -> list[CorpusEntry]:
        """Return at most `max_count` entries, evenly spaced over `split`. None or 0 returns all of them."""
        entries = [entry for entry in self.entries if entry.split == split]
        count = min(max_count or len(entries), len(entries))
        return [entries[index * len(entries) // count] for index in range(count)]

    def read_corpus_recording(self, entry: CorpusEntry) -> Recording:
        """Raises `CospeechError` if the entry's file is missing or malformed."""
        path = self.directory / f"{entry.name}.npz"
        try:
            return self._parse_recording_file(path, entry)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise CospeechError(f"{path} is missing or damaged ({error}). Copy or create the corpus again.") from error

    def _parse_recording_file(self, path: Path, entry: CorpusEntry) -> Recording:
        with np.load(path, allow_pickle=False) as file:
            words = zip(file["words"].tolist(), file["word_times"].tolist(), strict=True)
            vectors, pin_frames = file["vectors"], file["pin_frames"]
            conditions = Conditions(
                words=tuple(Word(text, *times_s) for text, times_s in words),
                style=np.array([name == entry.style for name in self.styles], np.float32),
                performer=file["performer"],
                pin_frames=pin_frames,
                pin_vectors=vectors[pin_frames].astype(np.float32),
                rest_pose=file.get("rest_pose"),
                **{name: file[name] for name in _TRACK_DTYPES},
            )
            samples = file["samples"].astype(np.float32) if "samples" in file else None
            return Recording(conditions, vectors, file["meanings"], samples, file.get("lower_body"))


def write_corpus_recording(directory: Path, name: str, recording: Recording) -> None:
    """Write `<name>.npz` atomically. The style is stored in the `CorpusEntry`, not in this file."""
    conditions = recording.conditions
    arrays: dict[str, Any] = {key: getattr(conditions, key).astype(dtype) for key, dtype in _TRACK_DTYPES.items()}
    arrays |= {
        "vectors": recording.vectors.astype(np.float16),
        "meanings": recording.meanings.astype(np.int8),
        "words": np.array([word.text for word in conditions.words], dtype=str),
        "word_times": np.array([(word.start_s, word.end_s) for word in conditions.words]).reshape(-1, 2),
        "performer": conditions.performer,
        "pin_frames": conditions.pin_frames,
    }
    if conditions.rest_pose is not None:
        arrays["rest_pose"] = conditions.rest_pose
    if recording.samples is not None:
        arrays["samples"] = recording.samples.astype(np.float16)
    if recording.lower_body is not None:
        arrays["lower_body"] = recording.lower_body.astype(np.float32)
    with write_atomically(directory / f"{name}.npz") as temporary_path:
        np.savez(temporary_path, **arrays)
