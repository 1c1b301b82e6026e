"""The gesture plan: the time and meaning of each stroke, as a deterministic function of the networks' inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import find_objects, label

from ...core.audio import features
from ...core.conditioning.conditions import (
    NOD_ONLY_MAX_S,
    SINGLE_GESTURE_MAX_S,
    SLIDERS,
    Conditions,
    convert_time_to_frame,
)
from ...core.gestures import MEANINGS, TAGS
from ...core.skeleton import FPS
from ...core.types import Array
from .styles import ComposerStyle

_MIN_PREPARATION_S = 0.5
"""The minimum time from the rest pose to a stroke's peak."""
_MIN_RETRACTION_S = 0.76
"""The minimum time from a stroke's peak to the end of a line that ends at rest."""
_BEAT_LEAD_S = 0.02
"""The time by which a beat precedes its accent."""
_MIN_STROKE_GAP_S = 0.76
"""The minimum time between two semantic strokes."""
_MIN_REPEAT_GAP_S = 2.0
"""The minimum time between two strokes with the same meaning, unless they are tagged."""
_MAX_HELD_PAUSE_S = 2.6
"""A beat within this time of earlier speech continues its gesture unit, so the hands are still raised."""
_ACCENT_SEARCH_RADIUS_S = 0.35
_PRONOUN_PRIORITY, _FUNCTION_WORD_PRIORITY, _CONTENT_WORD_PRIORITY, _TAG_PRIORITY = 1, 2, 3, 4
_MEANING_PRIORITIES: dict[str, int] = {
    **dict.fromkeys(("me", "you", "we", "question"), _PRONOUN_PRIORITY),
    **dict.fromkeys(("here", "there", "contrast", "no", "everyone"), _FUNCTION_WORD_PRIORITY),
}
_SINGLE_NOD_STRENGTH = 1.8
"""The strength of a nod that is the only gesture of its line."""


@dataclass(frozen=True)
class GestureEvent:
    """One planned stroke: a semantic gesture if it has a `meaning`, else a beat."""

    time_s: float
    """The time of the stroke's peak."""
    strength: float
    meaning: str | None = None
    priority: int = 0
    """Of two strokes that are too close, the one with the higher priority is kept."""
    word_frames: tuple[int, int] = (0, 0)
    """The half-open frame range of the word or tag that has the meaning."""
    uses_hands: bool = True
    """If False, only the head moves."""

    @property
    def is_reduced(self) -> bool:
        """Whether the stroke has a reduced amplitude, as on frequent function words such as "not" and "there"."""
        return self.priority == _FUNCTION_WORD_PRIORITY


def get_slider_value_at_time(conditions: Conditions, name: str, time_s: float) -> float:
    """`time_s` is clamped to the line."""
    return float(conditions.sliders[convert_time_to_frame(time_s, conditions.frame_count), SLIDERS.index(name)])


def get_stressed_syllable_accents(conditions: Conditions) -> tuple[Array, Array]:
    """Return the times in seconds and the strengths of the stressed syllables."""
    track = conditions.features[:, features.ACCENT].ravel().astype(float)
    indices = np.flatnonzero(track)
    return indices / features.FEATURE_RATE_HZ, track[indices]


def find_true_runs(mask: Array) -> list[tuple[int, int]]:
    """Return the half-open index range of each run of True in the one-dimensional `mask`."""
    return [(span.start, span.stop) for (span,) in find_objects(label(mask)[0])]  # pyright: ignore[reportIndexIssue]


def plan_gestures(conditions: Conditions, meanings: Sequence[str | None], style: ComposerStyle) -> list[GestureEvent]:
    """Return the line's strokes in time order. `meanings` has one item for each of `conditions.words`."""
    duration_s, frame_count = conditions.frame_count / FPS, conditions.frame_count
    rest_mask = conditions.tags == 1 + TAGS.index("rest")
    pins_s = conditions.pin_frames / FPS

    def is_gesture_allowed_at_time(event: GestureEvent) -> bool:
        """A `[rest]` tag or a pin nearby blocks every stroke except a tagged one."""
        span = slice(
            convert_time_to_frame(event.time_s - 0.2, frame_count),
            convert_time_to_frame(event.time_s + 0.5, frame_count) + 1,
        )
        is_blocked = rest_mask[span].any() or (np.abs(pins_s - event.time_s) < 0.6).any()
        return event.priority == _TAG_PRIORITY or not is_blocked

    candidates = _plan_semantic_gesture_strokes(conditions, meanings)
    strokes = _drop_gestures_too_close_in_time([event for event in candidates if is_gesture_allowed_at_time(event)])
    beats = [
        replace(beat, uses_hands=is_gesture_allowed_at_time(beat)) for beat in _plan_beat_gestures(conditions, style)
    ]
    if duration_s <= SINGLE_GESTURE_MAX_S:
        return _plan_gesture_for_short_utterance(strokes, beats, duration_s)
    strokes = [replace(stroke, time_s=max(stroke.time_s, _MIN_PREPARATION_S)) for stroke in strokes]
    beats = [
        replace(
            beat,
            uses_hands=beat.uses_hands
            and _has_recent_speech(conditions, beat.time_s)
            and _MIN_PREPARATION_S < beat.time_s < duration_s - 0.8,
        )
        for beat in beats
        if not any(-0.5 < beat.time_s - stroke.time_s < 0.6 for stroke in strokes)
    ]
    return sorted(strokes + beats, key=lambda event: event.time_s)


def build_per_frame_gesture_meanings(events: list[GestureEvent], frame_count: int) -> Array:
    """Return `Recording.meanings`: 1 + the index in `MEANINGS` on the frames of each gestured word, else 0."""
    track = np.zeros(frame_count, int)
    for event in events:
        if event.meaning:
            track[slice(*event.word_frames)] = 1 + MEANINGS.index(event.meaning)
    return track


def _plan_semantic_gesture_strokes(conditions: Conditions, meanings: Sequence[str | None]) -> list[GestureEvent]:
    """Return a candidate stroke for each labelled word and each tag."""
    times_s, strengths = get_stressed_syllable_accents(conditions)

    def align_gesture_peak_to_word_accent(meaning: str, priority: int, start_s: float, end_s: float) -> GestureEvent:
        """Put the peak on the best accent in or beside the word or, if there is none, early in the word."""
        scores = strengths * (1 - np.square((times_s - start_s - 0.12) / _ACCENT_SEARCH_RADIUS_S))
        start_frame = convert_time_to_frame(start_s, conditions.frame_count)
        time_s = times_s[scores.argmax()] + 0.02 if (scores > 0).any() else start_s + 0.1
        return GestureEvent(time_s, 1.0, meaning, priority, (start_frame, max(round(end_s * FPS), start_frame + 1)))

    events = [
        align_gesture_peak_to_word_accent(
            meaning, _MEANING_PRIORITIES.get(meaning, _CONTENT_WORD_PRIORITY), word.start_s, word.end_s
        )
        for word, meaning in zip(conditions.words, meanings, strict=True)
        if meaning
    ]
    for meaning in MEANINGS:
        for start, stop in find_true_runs(conditions.tags == 1 + TAGS.index(meaning)):
            events.append(align_gesture_peak_to_word_accent(meaning, _TAG_PRIORITY, start / FPS, stop / FPS))
    return events


def _drop_gestures_too_close_in_time(events: list[GestureEvent]) -> list[GestureEvent]:
    """Apply greedy non-maximum suppression in time, ordered by descending priority and then by time."""
    selected: list[GestureEvent] = []
    for event in sorted(events, key=lambda event: (-event.priority, event.time_s)):
        repeat_gap_s = _MIN_STROKE_GAP_S if event.priority == _TAG_PRIORITY else _MIN_REPEAT_GAP_S
        if all(
            abs(event.time_s - other.time_s) > (repeat_gap_s if other.meaning == event.meaning else _MIN_STROKE_GAP_S)
            for other in selected
        ):
            selected.append(event)
    return selected


def _plan_beat_gestures(conditions: Conditions, style: ComposerStyle) -> list[GestureEvent]:
    """Return a beat for each accent that is the strongest within the style's minimum gap, while speaking."""
    times_s, strengths = get_stressed_syllable_accents(conditions)
    beats: list[GestureEvent] = []
    for time_s, strength in zip(times_s, strengths, strict=True):
        gap_s = style.min_beat_gap_s * (1 - 0.25 * get_slider_value_at_time(conditions, "energy", time_s))
        is_speaking = get_slider_value_at_time(conditions, "speaking", time_s) > 0.5
        if is_speaking and strength >= strengths[np.abs(times_s - time_s) < gap_s].max():
            beats.append(GestureEvent(time_s - _BEAT_LEAD_S, min(strength, 1.1)))
    return beats


def _has_recent_speech(conditions: Conditions, time_s: float) -> bool:
    """After a long pause, the hands must not leave the rest pose for a beat before the voice resumes."""
    start, stop = (max(round((time_s - offset_s) * FPS), 0) for offset_s in (_MAX_HELD_PAUSE_S, _MIN_PREPARATION_S))
    return bool((conditions.features[start:stop, features.ACTIVE] > 0.5).any())


def _plan_gesture_for_short_utterance(
    strokes: list[GestureEvent], beats: list[GestureEvent], duration_s: float
) -> list[GestureEvent]:
    """Return one gesture that starts and ends at rest or, below `NOD_ONLY_MAX_S`, one head movement."""
    if duration_s < NOD_ONLY_MAX_S:
        return [
            replace(event, time_s=0.42 * duration_s, strength=_SINGLE_NOD_STRENGTH, uses_hands=False)
            for event in (strokes or beats)[:1]
        ]
    selected = [stroke for stroke in strokes if stroke.priority == _TAG_PRIORITY] or strokes[:1]
    if not selected and beats:
        best_beat = max(beats, key=lambda beat: beat.strength - abs(beat.time_s - 0.42 * duration_s))
        # Priority 1 makes the hands move even in a head-only motif.
        selected = [replace(best_beat, strength=1.1 if best_beat.uses_hands else _SINGLE_NOD_STRENGTH, priority=1)]
    latest_s = duration_s - _MIN_RETRACTION_S
    selected = [replace(event, time_s=min(max(event.time_s, _MIN_PREPARATION_S), latest_s)) for event in selected]
    nods = [
        replace(beat, uses_hands=False)
        for beat in beats
        if all(abs(beat.time_s - event.time_s) > 0.6 for event in selected)
    ]
    return sorted(selected + nods, key=lambda event: event.time_s)
