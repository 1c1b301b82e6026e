"""Links text strips to the recording that their times were measured on, so that the words follow its strips.

Times are seconds from frame 0 of the character's scene. The panel imports this module, so it imports no numpy.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import bpy

from .. import compat
from .sound import explain_silent_strip, find_sound_strips
from .strips import ResolvedStrip

if TYPE_CHECKING:
    from bpy.types import Scene

    from ...core.speech import Cue

_RECORDING_ID_PROPERTY = "cospeech_recording"
"""A custom property of a sound strip. Unlike a name, it survives renaming, splitting and duplicating."""
_MAX_NUDGE_S = 0.25
"""Text that is this close to its sound stays where the user put it."""


class RecordingSpan(NamedTuple):
    """The part of a recording that one strip plays."""

    recording_id: str
    file_name: str
    origin_s: float
    """The time at which the recording's first sample would play."""
    start_s: float
    end_s: float


@dataclass(frozen=True)
class SoundLink:
    """A recording and a text strip's start, as they were when the text strip was created."""

    recording_id: str
    file_name: str
    origin_s: float
    text_start_s: float

    def find_linked_sound_strip_spans(self, spans: list[RecordingSpan]) -> list[RecordingSpan]:
        """Return the spans of the linked strip and its pieces or, if it was deleted, those of the same file name."""
        linked_spans = [span for span in spans if span.recording_id == self.recording_id]
        return linked_spans or [span for span in spans if span.file_name == self.file_name]

    def find_linked_sound_time_shift_s(
        self, spans: list[RecordingSpan], original_time_s: float, hint_s: float = 0
    ) -> float | None:
        """Return how far the sound of `original_time_s` has moved, or None if it no longer plays.

        If it plays several times, the shift nearest to `hint_s` is returned.
        """
        shifts_s = [
            span.origin_s - self.origin_s
            for span in spans
            if span.start_s <= original_time_s + span.origin_s - self.origin_s < span.end_s
        ]
        return min(shifts_s, key=lambda shift_s: abs(shift_s - hint_s), default=None)


def list_sound_strip_time_spans(scene: Scene) -> list[RecordingSpan]:
    """Return one span per sound strip. A strip to which no text was linked has an empty `recording_id`."""
    return [convert_sound_strip_to_time_span(resolved) for resolved in find_sound_strips(scene, "")]


def assign_ids_to_audible_sound_strips(resolved_strips: Iterable[ResolvedStrip]) -> list[RecordingSpan]:
    """Give each audible strip an identifier if it has none, and return their spans."""
    audible_strips = [resolved for resolved in resolved_strips if not explain_silent_strip(resolved)]
    for resolved in audible_strips:
        if _RECORDING_ID_PROPERTY not in resolved.strip:
            resolved.strip[_RECORDING_ID_PROPERTY] = uuid.uuid4().hex
    return list(map(convert_sound_strip_to_time_span, audible_strips))


def convert_sound_strip_to_time_span(resolved: ResolvedStrip) -> RecordingSpan:
    """Return the part of its recording that a sound or movie strip plays."""
    strip, view = resolved.strip, resolved.view
    file_name = bpy.path.basename(getattr(getattr(strip, "sound", strip), "filepath", ""))
    origin_s = view.convert_container_to_scene_frame(
        compat.get_sequencer_strip_frame_bounds(strip)[2]
    ) / view.fps + getattr(strip, "sound_offset", 0.0)
    recording_id = str(strip.get(_RECORDING_ID_PROPERTY, ""))
    return RecordingSpan(recording_id, file_name, origin_s, view.frame_start / view.fps, view.frame_end / view.fps)


def link_text_interval_to_sound_strip(spans: Sequence[RecordingSpan], start_s: float, end_s: float) -> SoundLink | None:
    """Link a text strip's interval to the span that overlaps it most. Of equal spans, the shortest is the likeliest."""

    def compute_span_overlap_duration_s(span: RecordingSpan) -> float:
        return min(span.end_s, end_s) - max(span.start_s, start_s)

    span = max(spans, key=lambda span: (compute_span_overlap_duration_s(span), span.start_s - span.end_s), default=None)
    if span is None or compute_span_overlap_duration_s(span) <= 0:
        return None
    return SoundLink(span.recording_id, span.file_name, span.origin_s, start_s)


def retime_cue_to_linked_sound_strip(
    cue: Cue, text_start_s: float, link: SoundLink, all_spans: list[RecordingSpan]
) -> list[Cue]:
    """Return `cue` at the times at which its sound plays now. `text_start_s` is its strip's current start.

    If the recording was cut within the cue, each piece gets its own words. Words whose sound was removed are omitted.
    """
    from ...core.text.timestamps import shift_subtitle_cue_times
    from ...core.text.words import join_words

    spans = link.find_linked_sound_strip_spans(all_spans)
    if any(span.file_name != link.file_name for span in spans):
        cue = replace(cue, words=())  # The strip has another file now, so the words must be aligned again.
    if all(abs(span.origin_s - link.origin_s) < 1e-3 for span in spans):
        return [cue]
    text_shift_s = text_start_s - link.text_start_s

    def compute_cue_time_correction_s(start_s: float, end_s: float) -> float | None:
        sound_shift_s = link.find_linked_sound_time_shift_s(spans, (start_s + end_s) / 2 - text_shift_s, text_shift_s)
        if sound_shift_s is None:
            return None
        is_nudged = text_shift_s != 0 and abs(sound_shift_s - text_shift_s) < _MAX_NUDGE_S
        return 0.0 if is_nudged or abs(sound_shift_s) < 1e-3 else sound_shift_s - text_shift_s

    groups = [
        (correction_s, tuple(words))
        for correction_s, words in groupby(
            cue.words, lambda word: compute_cue_time_correction_s(word.start_s, word.end_s)
        )
    ]
    if len(groups) > 1:
        pieces = [
            (
                correction_s,
                replace(
                    cue,
                    text=join_words(word.text for word in words),
                    start_s=words[0].start_s,
                    end_s=words[-1].end_s,
                    words=words,
                ),
            )
            for correction_s, words in groups
        ]
    else:
        pieces = [(groups[0][0] if groups else compute_cue_time_correction_s(cue.start_s or 0, cue.end_s or 0), cue)]
    return [shift_subtitle_cue_times(piece, correction_s) for correction_s, piece in pieces if correction_s is not None]
