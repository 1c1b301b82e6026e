"""Compose a training corpus by aligning a library of gesture clips with speech."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...core.outputs import guard_directory_against_overwrite
from ..options import add_overwrite_argument
from .prepare import CORPUS_FILE_PATTERNS


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of `cospeech compose`."""
    parser.add_argument("motion", type=Path, help="a directory of clips with an index.json")
    parser.add_argument("speech", type=Path, help="a directory of utterances with an index.json")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the corpus directory")
    parser.add_argument("--hours", type=float, default=30, help="of distinct speech (default: %(default)s)")
    parser.add_argument("--takes", type=int, default=1, help="takes per passage (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--without", action="append", default=[], metavar="SOURCE", help="exclude a motion source")
    parser.add_argument("--no-synthetic", action="store_true", help="use no synthetic voices, and so no download")
    parser.add_argument("--workers", type=int, default=1, help="the number of processes")
    add_overwrite_argument(parser)


def run_command(arguments: Namespace) -> None:
    """Compose the corpus and print its size."""
    with guard_directory_against_overwrite(arguments.output, CORPUS_FILE_PATTERNS, arguments.overwrite):
        _synthesize_corpus_from_arguments(arguments)


def _synthesize_corpus_from_arguments(arguments: Namespace) -> None:
    import numpy as np

    from ...core.skeleton import FPS
    from ...training.composer.compose import build_procedural_gesture_composer, synthesize_gesture_training_corpus
    from ...training.composer.motion_library import read_motion_library_index
    from ...training.composer.passages import LabelledUtterance, read_speech_library, sample_speech_passages
    from ...training.text_corpus.voices import synthesize_speech_for_script_split

    clips = read_motion_library_index(arguments.motion, tuple(arguments.without))
    recorded_utterances = read_speech_library(arguments.speech)
    lines = [] if arguments.no_synthetic else synthesize_speech_for_script_split("train")
    synthetic_utterances = [LabelledUtterance(voice, "train", speech, line.meanings) for line, voice, speech in lines]
    source_directories = sorted({clip.path.parent for clip in clips} | {arguments.speech})
    corpus = synthesize_gesture_training_corpus(
        build_procedural_gesture_composer(clips),
        list(
            sample_speech_passages(
                recorded_utterances, synthetic_utterances, arguments.hours, np.random.default_rng(arguments.seed)
            )
        ),
        arguments.output,
        takes_per_passage=arguments.takes,
        seed=arguments.seed,
        credits="\n".join(
            path.read_text("utf-8") for directory in source_directories for path in sorted(directory.glob("CREDITS*"))
        ),
        worker_count=arguments.workers,
    )
    hours = sum(entry.frames for entry in corpus.entries) / FPS / 3600
    print(f"Composed {len(corpus.entries)} recordings, {hours:.1f} hours, in {arguments.output}")
