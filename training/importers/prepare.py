"""Conversion of a directory of recordings to a corpus, with one take in memory at a time."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from ...core.alignment.word_timing import align_transcript_to_audio
from ...core.errors import CospeechError
from ...core.speech import SAMPLE_RATE
from ..corpus import Corpus
from .discovery import TakeSource, discover_motion_dataset_sources
from .takes import MAX_SOURCE_FPS, MIN_SOURCE_FPS, SourceTake, TakeContent
from .writer import CorpusWriter, validate_take_motion_and_audio

_SPLIT_CYCLE = ("train", "train", "validation", "train", "train", "test", "train", "train", "train", "train")
"""The splits of ten consecutive recordings or speakers. Validation comes third so that small data sets have it."""


@dataclass
class ImportReport:
    """The outcome of an import. The field names are the keys of `report.json`."""

    kept: dict[str, str] = field(default_factory=dict[str, str])
    """The name of the source take of each corpus entry."""
    dropped: list[tuple[str, str]] = field(default_factory=list[tuple[str, str]])
    """The name of each rejected take, and the reason."""
    notes: Counter[str] = field(default_factory=Counter[str])
    """Warnings about imported takes, with the number of takes that each applies to."""


def import_recordings_into_corpus(
    input_directory: Path,
    output_directory: Path,
    *,
    split_by: str = "recording",
    speaker: str = "",
    transcribe: bool = True,
    device: str = "auto",
    on_take: Callable[[str], object] = str,
) -> tuple[Corpus, ImportReport]:
    """Import every usable take. `output_directory` must be new or empty, and is created atomically.

    `on_take` receives each take's name before it is read. Raises `CospeechError` if no take is usable.
    """
    if not input_directory.is_dir():
        raise CospeechError(
            f"{input_directory} is not a directory. Specify the directory that contains the recordings."
        )
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise CospeechError(f"{output_directory} already exists. Delete it, or choose another name.")
    sources = list(discover_motion_dataset_sources(input_directory))
    _require_importer_libraries(sources)
    if split_by != "speaker":
        _require_nonempty_training_split(input_directory, sources)
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    report, assigner, joint_counts = ImportReport(), _SplitAssigner(split_by), set[int]()
    with TemporaryDirectory(prefix=f".{output_directory.name}.", dir=output_directory.parent) as staging_directory:
        writer = CorpusWriter(Path(staging_directory, "corpus"))
        for take in (take for source in sources for take in source.takes):
            on_take(take.name)
            try:
                content = take.read_content()
                _validate_imported_take(content)
                speech = align_transcript_to_audio(content.samples, content.cues, transcribe=transcribe, device=device)
            except Exception as error:  # one failing take must not abort an import that can run for hours
                report.dropped.append((take.name, str(error) if isinstance(error, CospeechError) else repr(error)))
                continue
            take = take._replace(speaker=assigner.canonicalize_speaker_name(speaker or take.speaker))
            entry = writer.add_recording_to_corpus(
                content.vectors,
                speech,
                take.speaker,
                content.fps,
                assigner.assign_dataset_split(take),
                content.lower_body,
            )
            report.kept[entry.name] = take.name
            report.notes.update(speech.notes or ([] if speech.words else ["No words are known."]))
            joint_counts.add(content.joint_count)
        if not report.kept:
            raise CospeechError(_explain_why_nothing_was_imported(input_directory, report))
        credits = f"Recordings from the directory `{input_directory.resolve().name}`."
        corpus = writer.write_final_corpus_index(credits, max(joint_counts))
        (writer.directory / "report.json").write_text(json.dumps(vars(report), indent=1, ensure_ascii=False), "utf-8")
        if output_directory.exists():
            output_directory.rmdir()
        writer.directory.rename(output_directory)
    return replace(corpus, directory=output_directory), report


def _require_importer_libraries(sources: Sequence[TakeSource]) -> None:
    for library in sorted({library for source in sources for library in source.libraries}):
        try:
            import_module(library)
        except ImportError as error:
            raise CospeechError(
                f"Reading these recordings needs the package {library} ({error}). Run: pip install {library}"
            ) from error


def _require_nonempty_training_split(input_directory: Path, sources: Sequence[TakeSource]) -> None:
    """Only a data set's own split can leave nothing to train on, because `_SPLIT_CYCLE` starts with train."""
    splits = {source.split for source in sources if source.has_audio}
    if splits and not splits & {"", "train"}:
        raise CospeechError(
            f"No recording is left for training: all with audio in {input_directory} are in held-out splits "
            f"({', '.join(sorted(splits))}). Add the training split, or ignore the splits with --split speaker."
        )


def _validate_imported_take(content: TakeContent) -> None:
    if not MIN_SOURCE_FPS <= content.fps <= MAX_SOURCE_FPS:
        raise CospeechError(f"The frame rate is {content.fps:.1f} fps; expected {MIN_SOURCE_FPS} to {MAX_SOURCE_FPS}.")
    motion_s, audio_s = len(content.vectors) / content.fps, len(content.samples) / SAMPLE_RATE
    if abs(motion_s - audio_s) > 1 + 0.15 * max(motion_s, audio_s):
        raise CospeechError(
            f"The motion lasts {motion_s:.1f} s and the audio {audio_s:.1f} s, so they cannot be synchronized."
        )
    validate_take_motion_and_audio(content.vectors, content.fps, content.samples)


def _explain_why_nothing_was_imported(input_directory: Path, report: ImportReport) -> str:
    if not report.dropped:
        return f"{input_directory} contains no BVH files, SMPL-X .npz files or TED LMDBs."
    reasons = " ".join(f"{name}: {reason}" for name, reason in report.dropped[:3])
    return f"Nothing in {input_directory} can be used ({len(report.dropped)} dropped). {reasons}"


class _SplitAssigner:
    """Assigns splits in the order of discovery, following `_SPLIT_CYCLE`."""

    def __init__(self, split_by: str) -> None:
        self.splits_by_speaker = split_by == "speaker"
        self.group_splits: dict[str, str] = {}
        self.group_counts: Counter[str] = Counter()
        self.canonical_speakers: dict[str, str] = {}

    def canonicalize_speaker_name(self, speaker: str) -> str:
        """Return the first spelling seen. Style names are case-insensitive, so Ann and ann are one speaker."""
        return self.canonical_speakers.setdefault(speaker.casefold(), speaker or "Speaker")

    def assign_dataset_split(self, take: SourceTake) -> str:
        """A group (one speaker, or the takes of one original) stays in one split."""
        if take.split and not self.splits_by_speaker:
            return take.split
        group, stratum = (take.speaker, "") if self.splits_by_speaker else (take.original or take.name, take.speaker)
        if group not in self.group_splits:
            self.group_splits[group] = _SPLIT_CYCLE[self.group_counts[stratum] % len(_SPLIT_CYCLE)]
            self.group_counts[stratum] += 1
        return self.group_splits[group]
