"""The posture model's files, `posture.json` and `posture.safetensors`.

The bundled ones are in `packs/posture`. A gesture pack can contain either: its styles are added to the bundled styles,
and its clips replace the bundled clips.
"""

import json
from collections.abc import Mapping
from dataclasses import MISSING, asdict, astuple, dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from ...errors import CospeechError
from ...files import write_atomically
from ...formats import reject_newer_format_version
from ..pack import BUNDLED_PACKS_DIRECTORY
from .clips import PostureClips
from .matching import MotionMatcher

POSTURE_FORMAT_VERSION = 1
BUNDLED_POSTURE_DIRECTORY = BUNDLED_PACKS_DIRECTORY / "posture"
STYLES_FILENAME, CLIPS_FILENAME = "posture.json", "posture.safetensors"


def _define_field_with_value_range(minimum: float, maximum: float, default: object = MISSING) -> Any:
    return field(default=default, metadata={"range": (minimum, maximum)})


@dataclass(frozen=True)
class PostureStyle:
    """How a speaker stands, on the reference body. The field names are keys of `posture.json`."""

    stance_width_m: float = _define_field_with_value_range(0.12, 0.4)
    """Between the ankles, from side to side."""
    stagger_m: float = _define_field_with_value_range(0, 0.2)
    """How far one foot is ahead of the other."""
    toe_out_deg: float = _define_field_with_value_range(-12, 28)
    """The angle between the feet."""
    knee_bend_deg: float = _define_field_with_value_range(6, 28)
    """The flexion of the supporting knee."""
    lean_m: float = _define_field_with_value_range(-0.02, 0.045)
    """How far the pelvis is ahead of its neutral position."""
    shift_size_m: float = _define_field_with_value_range(0, 0.12)
    """How far a full weight shift takes the pelvis from the middle of the stance."""
    shift_interval_s: float = _define_field_with_value_range(2.5, 20)
    turn_speed_deg_s: float = _define_field_with_value_range(0.5, 20)
    """The mean speed at which the pelvis turns during speech."""
    steps_per_minute: float = _define_field_with_value_range(0, 8)
    stance_variation: float = _define_field_with_value_range(0, 1, default=0.0)
    """How much performers differ in width, stagger and toe-out. With 1 they differ as much as the recorded ones."""
    stance_min_take_s: float = _define_field_with_value_range(7, 60, default=7.0)
    """A shorter take, or interval between pins, does not step into the stance and back."""

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in STYLE_RANGES.items():
            if not minimum - 1e-6 <= (value := getattr(self, name)) <= maximum + 1e-6:
                raise ValueError(f"{name}={value} is outside {minimum} to {maximum}")


STYLE_RANGES: dict[str, tuple[float, float]] = {item.name: item.metadata["range"] for item in fields(PostureStyle)}
"""The values of each field with which the reference body keeps its balance."""


@dataclass(frozen=True, eq=False)
class PosturePack:
    """The styles and the searchable clips that apply to one gesture pack."""

    styles: dict[str, PostureStyle]
    """By case-folded name. The first is the default."""
    matcher: MotionMatcher

    def blend_posture_styles(self, weights: Mapping[str, float]) -> PostureStyle:
        """Return the weighted mean of the named styles. An unknown name stands for the default style."""
        default = next(iter(self.styles.values()))
        weights = {name: weight for name, weight in weights.items() if weight}
        rows = [astuple(self.styles.get(name.casefold(), default)) for name in weights]
        return PostureStyle(*np.average(rows, 0, list(weights.values())).tolist())


def load_posture_clips_and_styles(directory: Path = BUNDLED_POSTURE_DIRECTORY) -> PosturePack:
    """Return the posture for the gesture pack in `directory`. Raise `CospeechError` if a file is unusable."""
    styles = [*read_posture_styles(BUNDLED_POSTURE_DIRECTORY).items(), *read_posture_styles(directory).items()]
    path = (directory if (directory / CLIPS_FILENAME).exists() else BUNDLED_POSTURE_DIRECTORY) / CLIPS_FILENAME
    try:
        matcher = _load_cached_motion_matcher(path, path.stat().st_mtime_ns)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise CospeechError(f"{path} is missing or damaged ({error}). Copy the pack again.") from error
    return PosturePack({name.casefold(): style for name, style in styles}, matcher)


@lru_cache(maxsize=3)
def _load_cached_motion_matcher(path: Path, _modified_ns: int) -> MotionMatcher:
    return MotionMatcher(PostureClips.load_posture_clips_file(path))


def read_posture_styles(directory: Path) -> dict[str, PostureStyle]:
    """Return the styles in `directory`'s own `posture.json`. Only the bundled directory must have one."""
    path = directory / STYLES_FILENAME
    if directory != BUNDLED_POSTURE_DIRECTORY and not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
        reject_newer_format_version(content["format"], POSTURE_FORMAT_VERSION, path)
        return {name: PostureStyle(**values) for name, values in content["styles"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"missing required key {error}" if isinstance(error, KeyError) else error
        raise CospeechError(f"Cannot use {path}: {reason}.") from error


def add_posture_styles(directory: Path, styles: Mapping[str, PostureStyle]) -> None:
    """Add `styles` to `directory`'s `posture.json` atomically, replacing those with the same names."""
    existing = read_posture_styles(directory) if (directory / STYLES_FILENAME).exists() else {}
    rows = {name: asdict(style) for name, style in {**existing, **styles}.items()}
    with write_atomically(directory / STYLES_FILENAME) as temporary_path:
        temporary_path.write_text(json.dumps({"format": POSTURE_FORMAT_VERSION, "styles": rows}, indent=2) + "\n")
