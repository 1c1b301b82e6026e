"""Turn a directory of recordings into a training corpus.

It reads BVH on any skeleton and BEAT2's SMPL-X, each with the audio and any text of the same name, and the LMDBs of
TED Gesture and TED Expressive. Each speaker becomes a style.
"""

import argparse
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ...core.outputs import guard_directory_against_overwrite
from ..options import add_device_argument, add_overwrite_argument

CORPUS_FILE_PATTERNS = ("corpus.json", f"{'[0-9]' * 6}.npz")
_MAX_LISTED_ITEMS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `cospeech prepare`."""
    parser.add_argument("directory", type=Path, help="searched recursively")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="CORPUS", help="the corpus directory")
    parser.add_argument(
        "--split",
        choices=("recording", "speaker"),
        default="recording",
        help="hold out some of each speaker's recordings (the default), or whole speakers",
    )
    parser.add_argument("--speaker", default="", metavar="NAME", help="assign all recordings to this speaker")
    parser.add_argument("--no-transcribe", action="store_true", help="do not transcribe takes that have no text")
    add_device_argument(parser)
    add_overwrite_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Import the recordings and print a summary, including the dropped takes."""
    from tqdm import tqdm

    from ...core.skeleton import FPS
    from ...training.importers.prepare import import_recordings_into_corpus

    with (
        guard_directory_against_overwrite(
            arguments.output, (*CORPUS_FILE_PATTERNS, "report.json"), arguments.overwrite
        ),
        _stage_corpus_in_temp_directory(arguments.output) as staging_directory,
        tqdm(unit=" takes", disable=None, leave=False) as bar,
    ):
        corpus, report = import_recordings_into_corpus(
            arguments.directory,
            staging_directory,
            split_by=arguments.split,
            speaker=arguments.speaker,
            transcribe=not arguments.no_transcribe,
            device=arguments.device,
            on_take=lambda name: (bar.set_postfix_str(name, refresh=False), bar.update()),
        )
    for name, reason in report.dropped[:_MAX_LISTED_ITEMS]:
        print(f"Dropped {name}: {reason}")
    for note, count in report.notes.most_common(_MAX_LISTED_ITEMS):
        print(f"In {count} of the takes: {note}")
    for split in ("train", "validation", "test"):
        frame_counts = [entry.frames for entry in corpus.entries if entry.split == split]
        print(f"{split:<10} {len(frame_counts):>6} takes {sum(frame_counts) / FPS / 60:>8.1f} minutes")
    styles = list(corpus.styles)
    remainder = f" and {len(styles) - _MAX_LISTED_ITEMS} more" if len(styles) > _MAX_LISTED_ITEMS else ""
    print(f"Styles: {', '.join(styles[:_MAX_LISTED_ITEMS])}{remainder}")
    print(f"Wrote {arguments.output}. {len(report.dropped)} dropped; report.json there lists every take.")


@contextmanager
def _stage_corpus_in_temp_directory(output_directory: Path) -> Generator[Path]:
    """Yield a path for a new corpus, whose files replace those in `output_directory` if the block succeeds."""
    if not output_directory.is_dir():
        yield output_directory
        return
    with TemporaryDirectory(prefix=".corpus.", dir=output_directory) as staging_directory:
        yield (corpus_directory := Path(staging_directory, "corpus"))
        (output_directory / "corpus.json").unlink(missing_ok=True)  # The index marks a corpus as complete.
        for path in sorted(corpus_directory.iterdir(), key=lambda path: path.name == "corpus.json"):
            path.replace(output_directory / path.name)
