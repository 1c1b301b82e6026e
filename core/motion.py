"""Gesture motion on the reference skeleton, and its `.npz` file format."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from .errors import CospeechError
from .face import FaceMotion
from .files import write_atomically
from .formats import reject_newer_format_version
from .lower_body import LOWER_BODY_JOINTS, LowerBodyMotion
from .skeleton import BONES, FPS, JOINTS, convert_bone_vectors_to_joints, normalize_vectors
from .speech import Tag, Word
from .types import Array

MOTION_FORMAT_VERSION = 2
"""Format 2 adds the optional keys of the lower body and the face."""


@dataclass(frozen=True, eq=False)
class Motion:
    """Bone directions over time. Frame 0 is the start of the audio."""

    vectors: Array
    """Frames x 42 x 3 unit vectors."""
    fps: float = FPS
    words: tuple[Word, ...] = ()
    gestures: tuple[Tag, ...] = ()
    """The semantic gestures that the model reports, each with the times of its word."""
    lower_body: LowerBodyMotion | None = None
    face: FaceMotion | None = None

    @property
    def positions(self) -> Array:
        """Frames x 43 x 3 joint positions in metres, with the spine joint at the origin."""
        return convert_bone_vectors_to_joints(self.vectors)

    @property
    def duration_s(self) -> float:
        """The frame count divided by `fps`."""
        return len(self.vectors) / self.fps

    def save(self, path: str | Path) -> None:
        """Write a motion file atomically."""
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(
                file,
                format=MOTION_FORMAT_VERSION,
                fps=self.fps,
                joints=np.array(JOINTS),
                vectors=self.vectors.astype(np.float32),
                positions=self.positions.astype(np.float32),
                words=np.array([word.text for word in self.words], dtype=str),
                word_times=np.array([(word.start_s, word.end_s) for word in self.words]).reshape(-1, 2),
                gestures=np.array([tag.name for tag in self.gestures], dtype=str),
                gesture_times=np.array([(tag.start_s, tag.end_s) for tag in self.gestures]).reshape(-1, 2),
                **self._collect_optional_npz_arrays(),
            )

    def _collect_optional_npz_arrays(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        if self.lower_body:
            arrays["root_transforms"] = self.lower_body.root_transforms.astype(np.float32)
            arrays["lower_body_joints"] = np.array(LOWER_BODY_JOINTS)
            arrays["lower_body_positions"] = self.lower_body.positions.astype(np.float32)
            arrays["foot_contacts"] = self.lower_body.foot_contacts.astype(bool)
        if self.face:
            arrays["face_fps"] = self.face.fps
            arrays["face_channels"] = np.array(self.face.channels, dtype=str)
            arrays["face_values"] = self.face.values.astype(np.float32)
        return arrays

    @classmethod
    def load(cls, path: str | Path) -> "Motion":
        """Read a motion file. Raise `CospeechError` if it is unreadable, invalid or of a newer format."""
        try:
            with np.load(path, allow_pickle=False) as file:
                reject_newer_format_version(file["format"].item(), MOTION_FORMAT_VERSION, path)
                vectors, fps = file["vectors"].astype(np.float32), float(file["fps"])
                words = tuple(
                    Word(*row) for row in _read_labelled_intervals_from_npz(file.get("words"), file.get("word_times"))
                )
                gestures = tuple(
                    Tag(*row)
                    for row in _read_labelled_intervals_from_npz(file.get("gestures"), file.get("gesture_times"))
                )
                lower_body, face = (
                    _read_lower_body_motion_from_npz(file, len(vectors), path),
                    _read_face_motion_from_npz(file, path),
                )
        except OSError as error:
            raise CospeechError(f"Cannot read {path}: {error.strerror}.") from error
        except KeyError as error:
            raise CospeechError(f"{path} is not a cospeech motion file, or it is damaged: {error.args[0]}.") from error
        except (ValueError, TypeError, EOFError, BadZipFile, ZlibError) as error:
            # The cause is not quoted: numpy's text for a non-archive advises loading it unsafely.
            raise CospeechError(f"{path} is not a cospeech motion file, or it is damaged.") from error
        if vectors.shape[1:] != (len(BONES), 3) or not len(vectors):
            raise CospeechError(f"{path} needs vectors of shape frames x {len(BONES)} x 3, but has {vectors.shape}.")
        if not 0 < fps < np.inf:
            raise CospeechError(f"{path} needs a finite, positive fps, but has fps={fps:g}.")
        if not np.isfinite(vectors).all() or not vectors.any(axis=-1).all():
            raise CospeechError(f"{path} contains vectors that are zero, infinite or not numbers.")
        return cls(normalize_vectors(vectors), fps, words, gestures, lower_body, face)


def _read_npz_array_with_shape(file: Mapping[str, Array], key: str, shape: tuple[int, ...], path: str | Path) -> Array:
    values = file[key].astype(np.float32)
    if values.shape != shape:
        raise CospeechError(f"{path} needs {key} of shape {shape}, but has {values.shape}.")
    if not np.isfinite(values).all():
        raise CospeechError(f"{path} contains {key} that are infinite or not numbers.")
    return values


def _read_lower_body_motion_from_npz(
    file: Mapping[str, Array], frame_count: int, path: str | Path
) -> LowerBodyMotion | None:
    if "lower_body_positions" not in file:
        return None
    return LowerBodyMotion(
        _read_npz_array_with_shape(file, "root_transforms", (frame_count, 4, 4), path),
        _read_npz_array_with_shape(file, "lower_body_positions", (frame_count, len(LOWER_BODY_JOINTS), 3), path),
        _read_npz_array_with_shape(file, "foot_contacts", (frame_count, 2), path).astype(bool),
    )


def _read_face_motion_from_npz(file: Mapping[str, Array], path: str | Path) -> FaceMotion | None:
    if "face_values" not in file:
        return None
    fps, channels = float(file["face_fps"]), tuple(map(str, file["face_channels"]))
    if not 0 < fps < np.inf:
        raise CospeechError(f"{path} needs a finite, positive face_fps, but has face_fps={fps:g}.")
    shape = (max(len(file["face_values"]), 1), len(channels))
    return FaceMotion(fps, channels, _read_npz_array_with_shape(file, "face_values", shape, path).clip(0, 1))


def _read_labelled_intervals_from_npz(labels: Array | None, times: Array | None) -> list[tuple[str, float, float]]:
    """Return (label, start_s, end_s) rows, or none if the file lacks either array."""
    if labels is None or times is None:
        return []
    return [(str(label), float(start_s), float(end_s)) for label, (start_s, end_s) in zip(labels, times, strict=True)]
