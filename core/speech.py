"""The speech input of a model: audio samples, timed words and gesture tags."""

from dataclasses import dataclass

from .skeleton import FPS
from .types import Array

SAMPLE_RATE = 16_000
MAX_AUDIO_DURATION_S = 4 * 3600
ENGLISH = "en"
"""The language whose words the gesture models know."""


@dataclass(frozen=True)
class Word:
    """A spoken word as written, with its case and its trailing punctuation."""

    text: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Tag:
    """A gesture from `gestures.TAGS` or `AIMING_TAGS` on the word or interval between `start_s` and `end_s`."""

    name: str
    start_s: float
    end_s: float
    target: str = ""
    """For `gestures.TARGETED_TAGS`: the name of an object, or `OBJECT/BONE`."""

    def describe_with_time(self) -> str:
        """Return text such as `[point Lamp] at 2.5 s`, for messages."""
        return f"[{f'{self.name} {self.target}'.strip()}] at {self.start_s:.1f} s"


@dataclass(frozen=True)
class Cue:
    """The text of one subtitle, one text strip or a whole script. Without times it spans the audio.

    `text` may contain markup, speaker labels and tags such as `[shrug]`. `words` has the source file's word times.
    """

    text: str
    start_s: float | None = None
    end_s: float | None = None
    speaker: str = ""
    words: tuple[Word, ...] = ()


@dataclass(frozen=True, eq=False)
class Speech:
    """Mono float32 samples at `SAMPLE_RATE`, their words in time order, and the tags from the text."""

    samples: Array
    words: tuple[Word, ...] = ()
    tags: tuple[Tag, ...] = ()
    notes: tuple[str, ...] = ()
    """Warnings for the user about the text and its word times."""
    language: str = ENGLISH
    """The ISO 639 code of the words' language."""

    @property
    def duration_s(self) -> float:
        """The sample count divided by `SAMPLE_RATE`."""
        return len(self.samples) / SAMPLE_RATE

    @property
    def frame_count(self) -> int:
        """The number of motion frames at `FPS`, at least 2."""
        return max(2, round(self.duration_s * FPS))
