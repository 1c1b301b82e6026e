"""Reads the words and the gestures that the overlay shows. All frames are scene frames."""

import math
from bisect import bisect_left, bisect_right
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from bpy.types import Object, Scene

from ...core.errors import CospeechError
from ...core.speech import Word
from ...core.text.markup import strip_subtitle_formatting
from ...core.text.words import is_sentence_end
from ..animation import annotations, draft, takes
from ..properties import get_armature_addon_properties
from ..sequencer import subtitles
from ..sequencer.strips import get_scene_fps

_MIN_PHRASE_PAUSE_S = 0.5
_MAX_PHRASE_WORD_COUNT = 12


class OverlayLabel(NamedTuple):
    """A word, a line or a gesture."""

    text: str
    frame_start: float
    frame_end: float
    is_performed: bool = True
    """False for text that no take performs yet."""


@dataclass(frozen=True)
class OverlayContent:
    """What one character says and does, in time order."""

    phrases: list[list[OverlayLabel]]
    gestures: list[OverlayLabel]

    def crop_content_to_frame_range(self, frame_start: float, frame_end: float) -> "OverlayContent":
        """Return the phrases and the gestures that can be visible in the range, by binary search."""
        phrase_indices = slice(
            bisect_left(self.phrases, frame_start, key=lambda phrase: phrase[-1].frame_end),
            bisect_right(self.phrases, frame_end, key=lambda phrase: phrase[0].frame_start),
        )
        first, last = (
            bisect_right(self.gestures, frame, key=lambda label: label.frame_start)
            for frame in (frame_start, frame_end)
        )
        return OverlayContent(self.phrases[phrase_indices], self.gestures[max(first - 1, 0) : last])

    def find_word_at_frame(self, frame: int) -> OverlayLabel | None:
        """Return the last word that includes `frame`. A word's first frame is its rounded start."""
        words = (word for phrase in reversed(self.phrases) for word in reversed(phrase))
        return next((word for word in words if round(word.frame_start) <= frame <= word.frame_end), None)


def read_overlay_content(armature: Object, scene: Scene) -> OverlayContent:
    """Return what the topmost playing take performs on each frame. Without takes, return the text strips' words."""
    words: list[OverlayLabel] = []
    gestures: list[OverlayLabel] = []
    playing_takes = takes.list_playing_or_baked_takes(armature)
    for take in playing_takes:
        assert take.action
        start, end = take.frames
        words, gestures = (
            [label for label in labels if not start <= label.frame_start <= end] for labels in (words, gestures)
        )
        words += [OverlayLabel(*word) for word in draft.read_timed_words_from_action(take.action)]
        gestures += [
            OverlayLabel(gesture.name, gesture.frame, gesture.frame)
            for gesture in annotations.read_performed_gestures(take.action)
        ]
    words = words if playing_takes else _read_words_of_text_strips(armature, scene)
    words, gestures = (sorted(labels, key=lambda label: label.frame_start) for labels in (words, gestures))
    return OverlayContent(_group_words_into_phrases(words, get_scene_fps(scene)), gestures)


def _read_words_of_text_strips(armature: Object, scene: Scene) -> list[OverlayLabel]:
    """Return the character's lines. One without word times is a single label."""
    character, fps = get_armature_addon_properties(armature), get_scene_fps(scene)
    with suppress(CospeechError):  # Generating reports a missing text.
        if isinstance(channels := subtitles.read_transcript_source(scene, character.text), list):
            return [
                OverlayLabel(word.text, word.start_s * fps, word.end_s * fps, is_performed=False)
                for cue in subtitles.merge_subtitle_cues_of_channels(channels)
                if character.speaker.strip().casefold() in ("", cue.speaker.casefold())
                for line in [" ".join(strip_subtitle_formatting(cue.text).split())]
                for word in cue.words or [Word(line, cue.start_s or 0, cue.end_s or 0)]
            ]
    return []


def _group_words_into_phrases(words: list[OverlayLabel], fps: float) -> list[list[OverlayLabel]]:
    phrases: list[list[OverlayLabel]] = []
    previous = OverlayLabel("", -math.inf, -math.inf)
    for word in words:
        is_after_pause = word.frame_start - previous.frame_end >= _MIN_PHRASE_PAUSE_S * fps
        if is_after_pause or is_sentence_end(previous.text) or len(phrases[-1]) == _MAX_PHRASE_WORD_COUNT:
            phrases.append([])
        phrases[-1].append(previous := word)
    return phrases
