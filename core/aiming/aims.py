"""What a rig must aim at, and when. The solver reads this, so it depends only on numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..direction import Staging
from ..gestures import AIMING_TAGS
from ..skeleton import FPS, normalize_vectors
from ..speech import Tag
from ..types import Array

PointingFinger = Literal["index", "thumb"]


@dataclass(frozen=True, eq=False)
class Aim:
    """An interval of motion frames in which a part of the body is directed at a target of the `Staging`."""

    target: str
    frames: Array
    """Consecutive motion frames."""
    weights: Array
    """For each of `frames`, from 0 to 1. The weights of one part's aims sum to at most 1."""


@dataclass(frozen=True, eq=False)
class GazeAim(Aim):
    """An aim of the head."""

    head_directions: Array
    """Frames x 3: where the target must be in the head's frame. The eyes were animated for this direction."""


@dataclass(frozen=True, eq=False)
class FingerAim(Aim):
    """An aim of one finger. It is exact from the first to the last of `hold_frames`."""

    side: int
    finger: PointingFinger
    hold_frames: tuple[int, int]


@dataclass(frozen=True, eq=False)
class AimPlan:
    """All aims of one motion."""

    staging: Staging
    gazes: tuple[GazeAim, ...] = ()
    fingers: tuple[FingerAim, ...] = ()


def select_aiming_tags_in_take(tags: Sequence[Tag], duration_s: float) -> list[Tag]:
    """Return, in time order, the aiming tags that start during the take, after the look that is active at its start."""
    tags = sorted((tag for tag in tags if tag.name in AIMING_TAGS), key=lambda tag: tag.start_s)
    earlier_looks = [tag for tag in tags if tag.name == "look" and tag.start_s < 0]
    # A request that is both in the text and on the timeline is performed once.
    unique_tags = {
        (tag.name, tag.target, round(tag.start_s * FPS)): tag for tag in tags if 0 <= tag.start_s <= duration_s
    }
    return [*earlier_looks[-1:], *unique_tags.values()]


def compute_ray_aiming_directions(origins: Array, directions: Array, targets: Array) -> tuple[Array, Array]:
    """Return two unit vectors. A rotation of the first to the second makes the rays pass through `targets`.

    All arguments are frames x 3, relative to the pivot of the rotation.
    """
    along = (origins * directions).sum(-1, keepdims=True)
    offsets = origins - along * directions
    squared_distances = np.square(targets).sum(-1, keepdims=True) - np.square(offsets).sum(-1, keepdims=True)
    # A target that is closer to the pivot than the ray's origin is treated as lying at that origin.
    distances = np.maximum(np.sqrt(squared_distances.clip(0)), along)
    return normalize_vectors(offsets + distances * directions), normalize_vectors(targets)


def compute_ease_weights(values: Array, start: float, end: float) -> Array:
    """Return a raised-cosine ramp from 0 at `start` to 1 at `end`. `end` may be less than `start`."""
    return np.sin(np.pi / 2 * ((values - start) / (end - start)).clip(0, 1)) ** 2
