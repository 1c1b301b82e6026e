"""What a take's action records besides its keys: its speech, its gestures, and the user's changes to those gestures.

All frames are scene frames.
"""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bpy.types import Action

from ..sequencer import markers, speech_records
from . import draft

_OVERRIDES_KEY = "cospeech_gesture_overrides"
_FRAMES_KEY = "cospeech_frames"
"""The take's first and last frame when the annotations were last in step with its keys."""


class PerformedGesture(NamedTuple):
    """A gesture of a take. `word` is empty for one in a pause."""

    name: str
    word: str
    frame: int


class GestureOverride(NamedTuple):
    """A gesture that the user chose for some frames of one take. It applies whenever those are regenerated."""

    name: str
    """One of `gestures.TAGS`. `rest` removes a gesture."""
    start: float
    end: float


def read_performed_gestures(action: Action) -> list[PerformedGesture]:
    """Return the gestures that a take's action performs, in time order."""
    labels = sorted(markers.read_gesture_markers_from_action(action), key=lambda label: label[1])
    return [
        PerformedGesture(name, word.removesuffix('"'), frame)
        for label, frame in labels
        for name, _, word in [label.partition(' "')]
    ]


def read_gesture_overrides(action: Action) -> list[GestureOverride]:
    """Return the gestures that the user chose in a take's action."""
    return [GestureOverride(*row) for row in json.loads(action.get(_OVERRIDES_KEY, "[]"))]


def write_gesture_overrides(action: Action, overrides: Sequence[GestureOverride]) -> None:
    """Replace the gesture overrides of a take's action."""
    action[_OVERRIDES_KEY] = json.dumps(overrides)


def store_annotated_frame_range(action: Action, frames: tuple[int, int]) -> None:
    """Record that the annotations belong to keys that span `frames`."""
    action[_FRAMES_KEY] = frames


def move_annotations_with_keys(action: Action, frames: tuple[int, int]) -> None:
    """Follow the keys, which now span `frames`, if all were moved together. Duplicates may share `action`."""
    old_start, old_end = old_frames = tuple(action.get(_FRAMES_KEY, ())) or frames
    if (offset := frames[0] - old_start) == frames[1] - old_end != 0:
        move_take_annotations(action, lambda _frame: [offset])
        if record := speech_records.read_speech_record(action):
            speech_records.write_speech_record(action, record.shift_sound_pieces(offset))
    if action.is_editable and (old_frames != frames or _FRAMES_KEY not in action):
        store_annotated_frame_range(action, frames)


def move_labelled_intervals(
    intervals: Sequence[draft.TimedWord], list_frame_offsets: Callable[[float], Sequence[int]]
) -> list[draft.TimedWord]:
    """Return, in time order, each interval moved by each of the offsets for its middle frame."""
    moved = [
        (label, start + offset, end + offset)
        for label, start, end in intervals
        for offset in list_frame_offsets((start + end) / 2)
    ]
    return sorted(moved, key=lambda interval: interval[1])


def move_take_annotations(action: Action, list_frame_offsets: Callable[[float], Sequence[int]]) -> None:
    """Move each word and gesture by each of the offsets for its frame. One that has no offset is removed."""
    words = move_labelled_intervals(draft.read_timed_words_from_action(action), list_frame_offsets)
    draft.write_timed_words_to_action(action, words)
    overrides = move_labelled_intervals(read_gesture_overrides(action), list_frame_offsets)
    write_gesture_overrides(action, [GestureOverride(*row) for row in overrides])
    gestures = markers.read_gesture_markers_from_action(action)
    markers.write_gesture_markers_to_action(
        action, [(label, frame + offset) for label, frame in gestures for offset in list_frame_offsets(frame)]
    )


def replace_annotations_in_frame_range(action: Action, patch: Action, frames: tuple[int, int]) -> None:
    """Replace the sound, the words and the gestures in `frames`, and all overrides, with those of `patch`."""
    start, end = frames
    words = [word for word in draft.read_timed_words_from_action(action) if not start <= word[1] <= end]
    words += [word for word in draft.read_timed_words_from_action(patch) if start <= word[1] <= end]
    draft.write_timed_words_to_action(action, words)
    gestures = [each for each in markers.read_gesture_markers_from_action(action) if not start <= each[1] <= end]
    gestures += [each for each in markers.read_gesture_markers_from_action(patch) if start <= each[1] <= end]
    markers.write_gesture_markers_to_action(action, gestures)
    write_gesture_overrides(action, read_gesture_overrides(patch))
    record, patch_record = map(speech_records.read_speech_record, (action, patch))
    if record and patch_record:
        speech_records.write_speech_record(action, record.replace_sound_in_range(patch_record, frames))
