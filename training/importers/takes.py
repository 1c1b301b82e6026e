"""The types that all importers produce: a discovered take, and its content once it is read."""

from collections.abc import Callable
from typing import NamedTuple

from ...core.speech import Cue
from ...core.types import Array

MIN_SOURCE_FPS, MAX_SOURCE_FPS = 5, 2000
_SPLIT_ALIASES = {
    "train": "train",
    "trn": "train",
    "val": "validation",
    "validation": "validation",
    "test": "test",
    "tst": "test",
}


class TakeContent(NamedTuple):
    """A take's motion at its source frame rate, its audio at `SAMPLE_RATE`, and its text."""

    vectors: Array
    """Frames x 42 x 3."""
    fps: float
    samples: Array
    cues: tuple[Cue, ...]
    joint_count: int = 43
    """The number of joints that the source recorded."""
    lower_body: Array | None = None
    """A `Recording.lower_body` on the frames of `vectors`, if the source has legs."""


class SourceTake(NamedTuple):
    """A take that has been discovered but not read."""

    name: str
    speaker: str
    read_content: Callable[[], TakeContent]
    """Raises `CospeechError` with the reason to drop the take."""
    split: str = ""
    """The split that the data set assigns, if any."""
    original: str = ""
    """The recording of which this is a part or a mirrored copy. Takes of one original stay in one split."""


def parse_dataset_split_name(*names: str) -> str:
    """Return the split denoted by the last of `names` that denotes one, such as `trn` or `lmdb_val`, else ""."""
    return next(filter(None, (_SPLIT_ALIASES.get(name.lower().removeprefix("lmdb_")) for name in reversed(names))), "")
