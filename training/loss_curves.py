"""Plots of a training run's history. This module needs matplotlib, from the `train` extra."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ..core.files import write_atomically

_COLUMN_COUNT = 4


def plot_loss_curves(history: Mapping[str, Sequence[tuple[int, float]]], path: Path) -> None:
    """Write an image with one subplot for each named series of (step, value) points."""
    row_count = math.ceil(len(history) / _COLUMN_COUNT)
    figure = Figure(figsize=(3 * _COLUMN_COUNT, 2 * row_count), dpi=70, layout="constrained")
    for index, (name, points) in enumerate(sorted(history.items()), 1):
        steps, values = zip(*points, strict=True)
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, index, title=name, xlabel="step")
        axes.plot(steps, values, marker="." if len(points) < 30 else None)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
