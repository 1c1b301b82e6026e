"""The behaviour of eyes and brows in each style, from `packs/face/styles.toml`."""

import tomllib
from dataclasses import astuple, dataclass
from functools import cache

import numpy as np

from ...direction import Direction
from ..pack import BUNDLED_PACKS_DIRECTORY


@dataclass(frozen=True)
class FaceStyle:
    """The field names are keys of `styles.toml`."""

    blinks_per_minute: float
    aversion_probability: float
    """The probability of looking away at the start of a phrase."""
    aversion_pitch_deg: float
    """The mean elevation of an averted gaze."""
    brow_accent_fraction: float
    """The fraction of the strongest stresses, which are about two seconds apart, on which the brows move."""
    brow_height: float
    outer_brow_ratio: float
    """The outer brow's rise relative to the inner brow's. A low ratio looks worried."""
    frown_probability: float
    """The probability that an accent lowers the brows."""


@cache
def _read_face_styles() -> dict[str, FaceStyle]:
    tables = tomllib.loads((BUNDLED_PACKS_DIRECTORY / "face" / "styles.toml").read_text("utf-8"))
    return {name.casefold(): FaceStyle(**values) for name, values in tables.items()}


def blend_face_styles(direction: Direction) -> FaceStyle:
    """Blend the direction's styles. A name that the file lacks, such as a learned style's, selects its first style."""
    styles = _read_face_styles()
    default = next(iter(styles.values()))
    blend = float(np.clip(direction.blend, 0, 1)) if direction.blend_style else 0.0
    names = (direction.style, direction.blend_style)
    rows = [astuple(styles.get((name or "").strip().casefold(), default)) for name in names]
    return FaceStyle(*np.average(rows, 0, [1 - blend, blend]).tolist())
