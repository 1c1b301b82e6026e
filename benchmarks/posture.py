"""Measure the posture model on voices that it has never heard, and print the results as Markdown.

    python benchmarks/posture.py AUDIO...

Each audio file needs 60 s of speech. Its first 40 s and its first 60 s are both used.
"""

import argparse
from pathlib import Path

import numpy as np
from cospeech.core.audio.decoding import read_audio
from cospeech.core.direction import Direction
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.loading import load_model
from cospeech.core.speech import SAMPLE_RATE, Speech
from cospeech.training.posture.statistics import LOWER_BODY_RANGES, compute_lower_body_statistics


def main() -> None:
    """Print the extremes of the default style over all takes, then the mean of each style."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", type=Path, nargs="+")
    parser.add_argument("--model", default="seeg")
    parser.add_argument("--seeds", type=int, default=10, help="takes of each excerpt in the default style")
    arguments = parser.parse_args()
    model = load_model(arguments.model, "cpu")
    recordings = [read_audio(path) for path in arguments.audio]
    speeches = [Speech(samples[: seconds * SAMPLE_RATE]) for samples in recordings for seconds in (40, 60)]

    def measure_style_posture_statistics(style: str | None, seed_count: int) -> list[list[float]]:
        directions = [Direction(style, seed=seed) for seed in range(seed_count * len(speeches))]
        motions = generate_motions(model, speeches * seed_count, directions)
        return [list(compute_lower_body_statistics(motion.lower_body).values()) for motion in motions]

    def print_markdown_table_row(label: str, cells: list[str]) -> None:
        print(f"| {' | '.join([label, *cells])} |")

    print_markdown_table_row("", list(LOWER_BODY_RANGES))
    print("|---" * (1 + len(LOWER_BODY_RANGES)) + "|")
    print_markdown_table_row("Recorded range", [f"{low} to {high}" for low, high in LOWER_BODY_RANGES.values()])
    rows = measure_style_posture_statistics(None, arguments.seeds)
    print_markdown_table_row(
        f"Default, {len(rows)} takes", [f"{column.min():.2g} to {column.max():.2g}" for column in np.array(rows).T]
    )
    for style in list(model.pack.styles)[1:]:
        print_markdown_table_row(
            style, [f"{value:.2g}" for value in np.mean(measure_style_posture_statistics(style, 1), 0)]
        )


if __name__ == "__main__":
    main()
