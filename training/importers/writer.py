"""Incremental writing of recorded takes to a corpus with one style per speaker."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.audio.features import extract_speech_features
from ...core.conditioning.conditions import Conditions
from ...core.errors import CospeechError
from ...core.skeleton import ARM_VECTORS, FPS, VECTOR_INDEX, normalize_vectors
from ...core.speech import SAMPLE_RATE, Speech
from ...core.types import Array
from ..corpus import Corpus, CorpusEntry, Recording, write_corpus_recording
from ..resampling import resample_track

MIN_TAKE_DURATION_S = 3.0
_MIN_PEAK_AMPLITUDE = 1e-4
_MIN_ARM_VECTOR_STD = 0.005
_MAX_SPINE_TILT_RAD = np.radians(45)


class CorpusWriter:
    """Writes each recording at once.

    The directory becomes a corpus when `write_final_corpus_index` writes the index.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.entries: list[CorpusEntry] = []

    def add_recording_to_corpus(
        self,
        vectors: Array,
        speech: Speech,
        speaker: str,
        fps: float = FPS,
        split: str = "train",
        lower_body: Array | None = None,
    ) -> CorpusEntry:
        """Motion and speech start together, and the longer is truncated. Both must pass
        `validate_take_motion_and_audio`.

        `lower_body` is a `Recording.lower_body` on the frames of `vectors`.
        """
        duration_s = min(len(vectors) / fps, speech.duration_s)
        words = tuple(
            replace(word, end_s=min(word.end_s, duration_s)) for word in speech.words if word.start_s < duration_s
        )
        speech = Speech(speech.samples[: round(duration_s * SAMPLE_RATE)], words)
        frame_count = speech.frame_count
        conditions = Conditions.from_recording(extract_speech_features(speech).numpy(), words, np.ones(1))
        samples = None if split == "train" else speech.samples
        meanings = np.zeros(frame_count)  # recorded takes have no meaning labels
        vectors = normalize_vectors(resample_track(vectors, fps, frame_count))
        lower_body = None if lower_body is None else resample_track(lower_body, fps, frame_count)
        recording = Recording(conditions, vectors, meanings, samples, lower_body)
        entry = CorpusEntry(f"{len(self.entries):06}", split, speaker, speaker, frame_count)
        write_corpus_recording(self.directory, entry.name, recording)
        self.entries.append(entry)
        return entry

    def write_final_corpus_index(self, credits: str = "", joint_count: int = 43) -> Corpus:
        """Write the index. The speaker with the most training frames is the first, and so the default, style."""
        frame_counts: Counter[str] = Counter()
        for entry in self.entries:
            if entry.split == "train":
                frame_counts[entry.speaker] += entry.frames
        if not frame_counts:
            raise CospeechError(f"No recording is left for training: all {len(self.entries)} are in held-out splits.")
        styles = {
            speaker: f"Learned from {frame_count / FPS / 60:.1f} minutes of motion"
            for speaker, frame_count in frame_counts.most_common()
        }
        # A held-out speaker has no trained style and is assigned one, as in the protocol of the TED papers.
        style_names = list(styles)
        entries = [
            entry if entry.style in styles else replace(entry, style=style_names[index % len(style_names)])
            for index, entry in enumerate(self.entries)
        ]
        corpus = Corpus(self.directory, styles, entries, credits, joint_count)
        corpus.save_corpus_index()
        return corpus


def write_single_take_corpus(
    directory: Path, vectors: Array, speech: Speech, style: str, lower_body: Array | None = None
) -> Corpus:
    """Validate one take, at `FPS`, and write it as a corpus from which to learn `style`."""
    validate_take_motion_and_audio(vectors, FPS, speech.samples)
    writer = CorpusWriter(directory)
    writer.add_recording_to_corpus(vectors, speech, style, lower_body=lower_body)
    return writer.write_final_corpus_index("The user's own animation.")


def validate_take_motion_and_audio(vectors: Array, fps: float, samples: Array) -> None:
    """Raise `CospeechError` if a take is too short, not finite, silent, motionless or not upright."""
    duration_s = min(len(vectors) / fps, len(samples) / SAMPLE_RATE)
    if duration_s < MIN_TAKE_DURATION_S:
        raise CospeechError(
            f"Motion and speech overlap for {duration_s:.1f} s. At least {MIN_TAKE_DURATION_S:.0f} s are needed."
        )
    if not np.isfinite(vectors).all() or not vectors.any(-1).all() or not np.isfinite(samples).all():
        raise CospeechError("Joints are missing in some frames, or the take contains values that are not finite.")
    if np.abs(samples).max() < _MIN_PEAK_AMPLITUDE:
        raise CospeechError("The audio is silent.")
    if vectors[:, ARM_VECTORS].std(0).max() < _MIN_ARM_VECTOR_STD:
        raise CospeechError("The arms do not move.")
    if np.median(vectors[:, VECTOR_INDEX["neck"], 2]) < np.cos(_MAX_SPINE_TILT_RAD):
        raise CospeechError("The speaker is not upright for most of the take.")
