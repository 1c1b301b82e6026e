"""Speech and Direction resolved into the arrays that condition a network, in training and in generation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from ..audio.features import ACCENT, ACTIVE
from ..direction import Direction, Track
from ..errors import CospeechError
from ..gestures import AIMING_TAGS, HEAD_TAGS, TAGS
from ..skeleton import BONES, FPS
from ..speech import Speech, Tag, Word
from ..types import Array

VARIANT_COUNT = 32
PERFORMER_TRAITS = ("rest", "hand", "size", "tempo", "height", "spread")
SLIDERS = ("energy", "width", "handedness", "speaking")
DRIFT_SIZE = 12
SINGLE_GESTURE_MAX_S = 3.0
"""A line of at most this duration gets one gesture, from rest to rest."""
NOD_ONLY_MAX_S = 1.3
"""A shorter line leaves no time for a hand to rise and return."""

_POINT_REST_MARGINS_S = (0.4, 0.6)
_PERFORMER_STREAM, _VARIANT_STREAM, _DRIFT_STREAM = range(3)


class StyleCatalog(Protocol):
    """The part of a model pack that maps style names to style weights."""

    @property
    def styles(self) -> Mapping[str, str]:
        """Names and descriptions, in the order of the style weights."""
        ...

    def get_style_index(self, style: str | None) -> int:
        """Raise `CospeechError` for an unknown name. `None` selects the default style."""
        ...


@dataclass(frozen=True, eq=False)
class Conditions:
    """All inputs of a model for one line of speech."""

    features: Array
    """Frames x `FEATURE_SIZE`."""
    words: tuple[Word, ...]
    style: Array
    """A weight for each style, summing to 1."""
    performer: Array
    """One value in -1..1 for each of `PERFORMER_TRAITS`; zeros when unknown."""
    variants: Array
    """For each frame, its phrase's variant in 1..`VARIANT_COUNT`; 0 when unknown."""
    tags: Array
    """For each frame, 1 + an index into `TAGS`; 0 on untagged frames."""
    sliders: Array
    """Frames x `SLIDERS`."""
    drift: Array
    """Frames x `DRIFT_SIZE` of low-frequency noise, which drives breathing and sway; zeros when unknown."""
    pin_frames: Array = field(default_factory=lambda: np.zeros(0, int))
    pin_vectors: Array = field(default_factory=lambda: np.zeros((0, len(BONES), 3)))
    rest_pose: Array | None = None

    @property
    def frame_count(self) -> int:
        """The line's length at `FPS`."""
        return len(self.features)

    @classmethod
    def from_recording(cls, features: Array, words: tuple[Word, ...], style: Array) -> Self:
        """Build the conditions of a real recording, for which only the speaker's `style` is known."""
        frame_count = len(features)
        return cls(
            features,
            words,
            style,
            performer=np.zeros(len(PERFORMER_TRAITS)),
            variants=np.zeros(frame_count, int),
            tags=np.zeros(frame_count, int),
            sliders=build_per_frame_slider_values(Direction(), frame_count),
            drift=np.zeros((frame_count, DRIFT_SIZE)),
        )

    @classmethod
    def from_direction(cls, speech: Speech, features: Array, direction: Direction, pack: StyleCatalog) -> Self:
        """Sample the seeded inputs, and drop out-of-range pins and the words during which the character listens."""
        frame_count = len(features)
        style = np.zeros(len(pack.styles))
        blend = float(np.clip(direction.blend, 0, 1)) if direction.blend_style else 0.0
        style[pack.get_style_index(direction.style)] += 1 - blend
        style[pack.get_style_index(direction.blend_style)] += blend
        pins = {
            pin.frame % frame_count: pin.vectors for pin in direction.pins if -frame_count <= pin.frame < frame_count
        }
        pin_frames = sorted(pins)
        performer_seed = direction.seed if direction.performer_seed is None else direction.performer_seed
        sliders = build_per_frame_slider_values(direction, frame_count)
        speaking = sliders[:, SLIDERS.index("speaking")]
        model_tags = _replace_aiming_tags((*speech.tags, *direction.tags), has_scene=bool(direction.staging))
        return cls(
            features,
            tuple(word for word in speech.words if speaking[convert_time_to_frame(word.start_s, frame_count)] > 0.5),
            style,
            performer=sample_performer_traits(_create_rng(performer_seed, _PERFORMER_STREAM)),
            variants=sample_per_frame_gesture_variants(features, _create_rng(direction.seed, _VARIANT_STREAM)),
            tags=build_per_frame_gesture_tags(model_tags, frame_count),
            sliders=sliders,
            drift=sample_slow_sinusoidal_noise(frame_count, _create_rng(direction.seed, _DRIFT_STREAM)),
            pin_frames=np.array(pin_frames, int),
            pin_vectors=np.array([pins[frame] for frame in pin_frames]).reshape(-1, len(BONES), 3),
            rest_pose=direction.rest_pose,
        )


def _replace_aiming_tags(tags: tuple[Tag, ...], has_scene: bool) -> tuple[Tag, ...]:
    """Return only `TAGS`. The hands rest under a point, which is added later. One without a target becomes `there`."""

    def convert_point_to_model_tag(tag: Tag) -> Tag:
        if not (has_scene and tag.target):
            return Tag("there", tag.start_s, tag.end_s)
        return Tag("rest", tag.start_s - _POINT_REST_MARGINS_S[0], tag.end_s + _POINT_REST_MARGINS_S[1])

    return tuple(
        convert_point_to_model_tag(tag) if tag.name == "point" else tag for tag in tags if tag.name not in HEAD_TAGS
    )


def _create_rng(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, stream])


def convert_time_to_frame(time_s: float, frame_count: int) -> int:
    """Return the nearest frame, clamped to 0..`frame_count` - 1."""
    return min(max(round(time_s * FPS), 0), frame_count - 1)


def expand_track_to_frames(track: Track, frame_count: int) -> Array:
    """Truncate a scalar or an array to `frame_count` values, or pad it with its last value."""
    values = np.atleast_1d(np.asarray(track, np.float32))[:frame_count]
    return np.pad(values, (0, frame_count - len(values)), mode="edge")


def build_per_frame_slider_values(direction: Direction, frame_count: int) -> Array:
    """Return frames x `SLIDERS`, clipped to -1..1."""
    return np.stack([expand_track_to_frames(getattr(direction, name), frame_count) for name in SLIDERS], 1).clip(-1, 1)


def build_per_frame_gesture_tags(tags: tuple[Tag, ...], frame_count: int) -> Array:
    """Return `Conditions.tags`. A tag covers at least three frames, and a gesture overrides an overlapping `rest`."""
    track = np.zeros(frame_count, int)
    for tag in sorted(tags, key=lambda tag: tag.name != "rest"):
        if tag.name not in TAGS:
            raise CospeechError(f"There is no gesture '{tag.name}'. Choose one of: {', '.join(TAGS + AIMING_TAGS)}.")
        if tag.end_s >= 0 and tag.start_s * FPS < frame_count:
            start = convert_time_to_frame(tag.start_s, frame_count)
            track[start : max(round(tag.end_s * FPS), start + 3)] = 1 + TAGS.index(tag.name)
    return track


def sample_performer_traits(rng: np.random.Generator) -> Array:
    """Return `Conditions.performer`. Three performers in four are right-handed."""
    rest, hand = rng.integers(-1, 2), rng.choice([-1, 1], p=[0.25, 0.75])
    return np.array([rest, hand, *rng.uniform(-1, 1, len(PERFORMER_TRAITS) - 2)])


def sample_per_frame_gesture_variants(features: Array, rng: np.random.Generator) -> Array:
    """Start a new variant after each pause and every two to four accents, midway between two accents."""
    accents = np.flatnonzero(features[:, ACCENT].any(1))
    cumulative_silence = np.cumsum(features[:, ACTIVE] < 0.5)
    track = np.zeros(len(features), int)
    unused_variants: list[int] = []
    start = remaining_accents = 0
    variant = int(rng.integers(VARIANT_COUNT))
    for index, accent in enumerate(accents):
        previous = accents[max(index - 1, 0)]
        if remaining_accents <= 0 or cumulative_silence[accent] - cumulative_silence[previous] >= 0.3 * FPS:
            boundary = (previous + accent + 1) // 2 if index else 0
            track[start:boundary], start = variant + 1, boundary
            # Sampling without replacement keeps the motion from visibly repeating.
            unused_variants = unused_variants or rng.permutation(VARIANT_COUNT).tolist()
            variant, remaining_accents = unused_variants.pop(), int(rng.integers(2, 5))
        remaining_accents -= 1
    track[start:] = variant + 1
    return track


def sample_slow_sinusoidal_noise(frame_count: int, rng: np.random.Generator) -> Array:
    """Return frames x `DRIFT_SIZE` sums of sinusoids with unit variance. Channel 0 has the frequency of breathing."""
    frequencies_hz = np.exp(rng.uniform(np.log(0.04), np.log(0.45), (DRIFT_SIZE, 6)))
    frequencies_hz[0] = rng.uniform(0.22, 0.28) + np.linspace(-0.02, 0.02, 6)
    amplitudes = frequencies_hz**-0.5
    amplitudes[0] = [1, 1, 8, 1, 1, 1]
    amplitudes *= np.sqrt(2 / np.square(amplitudes).sum(1, keepdims=True))
    phases = rng.random(frequencies_hz.shape)
    times_s, drift = np.arange(frame_count)[:, None] / FPS, np.zeros((frame_count, DRIFT_SIZE))
    for frequency_hz, phase, amplitude in zip(frequencies_hz.T, phases.T, amplitudes.T, strict=True):
        drift += np.sin(2 * np.pi * (times_s * frequency_hz + phase), dtype=np.float32) * amplitude
    return drift
