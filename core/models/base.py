"""The interface that every model implements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from ..conditioning.conditions import Conditions
from ..types import Array, Progress
from .pack import Pack


@dataclass(frozen=True, eq=False)
class ModelOutput:
    """A model's result for one line."""

    vectors: Array
    """Frames x 42 x 3."""
    meanings: Array
    """Frames x (1 + `MEANINGS`): the probability of each gesture on the frame's word. Column 0 is no gesture."""


class GestureModel(Protocol):
    """What `load_gesture_model_from_pack(pack, device)` returns in a model's `ModelSpec.loader_module`."""

    pack: Pack
    device: torch.device

    def generate_outputs(
        self, lines: Sequence[Conditions], seeds: Sequence[int], temperature: float | None, progress: Progress
    ) -> list[ModelOutput]:
        """Return one output per line, independent of the other lines. `temperature=None` uses the pack's default."""
        ...
