"""The entry points of the composer: animate speech passages and write them as a training corpus."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from ...core.types import Progress, ignore_progress
from ..corpus import Corpus, CorpusEntry, write_corpus_recording
from ..text_corpus.lines import read_labelled_script_lines
from .motifs import sample_beat_gesture_motifs
from .motion_library import LibraryClip
from .passages import SpeechPassage
from .repertoire import Repertoire
from .styles import STYLES
from .takes import TakeComposer

_TAKES_PER_CHUNK = 100


def build_procedural_gesture_composer(clips: list[LibraryClip]) -> TakeComposer:
    """The motifs use fixed seeds, so a variant has the same meaning in every corpus composed from `clips`."""
    repertoire = Repertoire.build_gesture_repertoire_from_clips(clips)
    motifs_by_style = {
        name: sample_beat_gesture_motifs(style, repertoire, np.random.default_rng(index))
        for index, (name, style) in enumerate(STYLES.items())
    }
    held_out_lines = read_labelled_script_lines("test")
    lines_by_split = {
        "train": read_labelled_script_lines("train"),
        "validation": held_out_lines,
        "test": held_out_lines,
    }
    return TakeComposer(repertoire, motifs_by_style, lines_by_split)


def synthesize_gesture_training_corpus(
    composer: TakeComposer,
    passages: Sequence[SpeechPassage],
    output_directory: Path,
    *,
    takes_per_passage: int,
    seed: int,
    credits: str,
    worker_count: int = 1,
    progress: Progress = ignore_progress,
) -> Corpus:
    """Write `takes_per_passage` takes of each training passage and one take of each held-out passage.

    Each take is seeded by `seed` and its own index, so the result does not depend on `worker_count`.
    """
    repeated = (passage for passage in passages for _ in range(takes_per_passage if passage.split == "train" else 1))
    indexed = list(enumerate(repeated))
    chunks = [indexed[start : start + _TAKES_PER_CHUNK] for start in range(0, len(indexed), _TAKES_PER_CHUNK)]
    compose_chunk = partial(_synthesize_corpus_chunk, composer, output_directory, seed)
    entries: list[CorpusEntry] = []
    with ProcessPoolExecutor(worker_count, get_context("spawn")) as pool:
        for chunk_entries in (pool.map if worker_count > 1 else map)(compose_chunk, chunks):
            entries += chunk_entries
            progress("Composing", len(entries) / len(indexed))
    corpus = Corpus(output_directory, {name: style.description for name, style in STYLES.items()}, entries, credits)
    corpus.save_corpus_index()
    return corpus


def _synthesize_corpus_chunk(
    composer: TakeComposer, output_directory: Path, seed: int, chunk: list[tuple[int, SpeechPassage]]
) -> list[CorpusEntry]:
    entries: list[CorpusEntry] = []
    for index, passage in chunk:
        rng = np.random.default_rng([seed, index])
        style = list(STYLES)[rng.integers(len(STYLES) + 1) % len(STYLES)]  # the default style has twice the probability
        entry = CorpusEntry(f"{index:06}", passage.split, passage.speaker, style, len(passage.features))
        recording = composer.synthesize_random_gesture_take(passage, style, rng)
        write_corpus_recording(output_directory, entry.name, replace(recording, samples=passage.samples))
        entries.append(entry)
    return entries
