"""Moves a character's request markers and pins with their speech.

Each gets a `SoundAnchor` when it is added and when a take performs it. The anchor names a position in a recording,
not an offset, so no sequence of updates moves a marker twice. One that is not on its anchor's frame was moved by hand.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from bpy.types import Object, Scene, TimelineMarker

from ..properties import PinProperties, get_armature_addon_properties
from ..sequencer import markers, sound_anchors, speech_records
from ..sequencer.sound_anchors import MarkerAnchor, SoundAnchor
from ..sequencer.speech_records import SpeechRecord
from ..task_runner import SteppedTask
from .recuts import FrameRange, Recut

_ResultT = TypeVar("_ResultT")


@dataclass(frozen=True)
class SpeechEdit:
    """The change of one take's speech from `old_record` to `record`. `speaker` is the take's setting."""

    old_record: SpeechRecord
    record: SpeechRecord
    recut: Recut
    speaker: str

    def involves_anchor(self, anchor: SoundAnchor) -> bool:
        """Return False for an anchor in another take's recordings."""
        return anchor.has_recording_in(self.old_record) or anchor.has_recording_in(self.record)

    def list_anchor_frames(self, anchor: SoundAnchor) -> list[int]:
        """Return the frames on which the anchor's sound plays now or, in a replaced file, its words."""
        offsets = anchor.list_sound_offsets(self.record) or {
            lag + offset
            for lag in anchor.list_sound_offsets(self.old_record)
            for offset in self.recut.list_frame_offsets(anchor.sound_frame + lag)
        }
        return [anchor.frame + offset for offset in offsets]


@dataclass(frozen=True, eq=False)
class _TimedDirection:
    """A request marker or a pin."""

    source: TimelineMarker | PinProperties
    is_shared: bool = False
    """A marker without a character's name, which directs all characters."""

    @property
    def frames(self) -> tuple[int, ...]:
        """A marker's frame, or the first and the last frame of a pin."""
        source = self.source
        return (
            (source.frame,) if isinstance(source, TimelineMarker) else (source.frame, source.frame + source.hold_frames)
        )

    @property
    def marker_name(self) -> str:
        """Empty for a pin."""
        return self.source.name if isinstance(self.source, TimelineMarker) else ""

    def set_direction_frames(self, frames: Sequence[int]) -> None:
        self.source.frame = frames[0]
        if isinstance(self.source, PinProperties):
            self.source.hold_frames = frames[-1] - frames[0]

    def describe_direction_with_frame(self) -> str:
        name = f"marker '{self.marker_name}'" if self.marker_name else "pin"
        return f"The {name} on frame {self.source.frame}"


@dataclass(frozen=True, eq=False)
class _DirectionMove:
    direction: _TimedDirection
    frames: tuple[int, ...]
    problem: str = ""
    """Completes a sentence about `direction` for the user."""
    kept_anchor: SoundAnchor | None = None
    """Set if `direction` could not follow this anchor, so that a later update tries again."""


def anchor_directions_in_frame_range(
    armature: Object, scene: Scene, speaker: str, record: SpeechRecord, frames: FrameRange
) -> None:
    """Tie the character's markers and pins that start on `frames` to the sound that `record` has there."""
    directions = _list_character_directions(armature, scene, speaker)
    _store_direction_anchors(scene, [each for each in directions if frames[0] <= each.frames[0] <= frames[1]], record)


def anchor_added_direction(armature: Object, scene: Scene, source: TimelineMarker | PinProperties) -> None:
    """Tie a new marker or pin to the sound that plays there now. Without a take, the first take does this."""
    if (record := speech_records.build_current_speech_record(armature, scene)) and record.pieces:
        directions = _list_character_directions(armature, scene, get_armature_addon_properties(armature).speaker)
        _store_direction_anchors(scene, [each for each in directions if each.source == source], record)


def move_directions_with_speech(armature: Object, scene: Scene, edit: SpeechEdit) -> list[str]:
    """Move the character's markers and pins. Return notes for the user, with one for each that may be misplaced."""
    moves = list(_plan_direction_moves(armature, scene, edit))
    moved_count = sum(move.frames != move.direction.frames for move in moves)
    for move in moves:
        move.direction.set_direction_frames(move.frames)
    names = {move.direction.marker_name for move in moves}
    kept_entries = [MarkerAnchor(move.direction.marker_name, move.kept_anchor) for move in moves if move.kept_anchor]
    other_entries = [
        entry
        for entry in sound_anchors.read_marker_anchors(scene)
        if entry.name not in names or not edit.involves_anchor(entry.anchor)
    ]
    sound_anchors.write_marker_anchors(scene, other_entries)
    anchored = [move.direction for move in moves if not move.kept_anchor]
    _store_direction_anchors(scene, anchored, edit.record, [entry for entry in kept_entries if entry.name])
    notes = [f"{move.direction.describe_direction_with_frame()} {move.problem}." for move in moves if move.problem]
    pins = get_armature_addon_properties(armature).pins
    for index in range(len(pins)):  # a selection sort, since `move` is the only way to reorder
        pins.move(min(range(index, len(pins)), key=lambda other: pins[other].frame), index)
    return ([f"Markers and pins that moved with their speech: {moved_count}."] if moved_count else []) + notes


def run_steps_with_moved_directions(
    task: SteppedTask[_ResultT], armature: Object, scene: Scene, edit: SpeechEdit
) -> SteppedTask[_ResultT]:
    """Let `task` read the markers and pins on their new frames. They are restored before every yield."""
    with closing(task):
        while True:
            with _temporarily_move_directions(armature, scene, edit):
                try:
                    step = next(task)
                except StopIteration as stop:
                    return stop.value
            yield step


@contextmanager
def _temporarily_move_directions(armature: Object, scene: Scene, edit: SpeechEdit) -> Generator[None]:
    moves = [move for move in _plan_direction_moves(armature, scene, edit) if move.frames != move.direction.frames]
    old_frames = [move.direction.frames for move in moves]
    try:
        for move in moves:
            move.direction.set_direction_frames(move.frames)
        yield
    finally:
        for move, frames in zip(moves, old_frames, strict=True):
            move.direction.set_direction_frames(frames)


def _list_character_directions(armature: Object, scene: Scene, speaker: str) -> list[_TimedDirection]:
    requests = markers.list_request_markers_for_character(armature, scene, speaker)
    return [
        *(_TimedDirection(marker, is_shared) for marker, is_shared in requests),
        *map(_TimedDirection, get_armature_addon_properties(armature).pins),
    ]


def _store_direction_anchors(
    scene: Scene, directions: Sequence[_TimedDirection], record: SpeechRecord, kept_entries: Sequence[MarkerAnchor] = ()
) -> None:
    """Skip the `directions` outside the frames of `record`, where another take's speech may play."""
    entries, (start, end) = list(kept_entries), record.frames
    for direction in (each for each in directions if start <= each.frames[0] <= end):
        anchors = [
            sound_anchors.build_sound_anchor(record, frame, not direction.is_shared) for frame in direction.frames
        ]
        if isinstance(direction.source, PinProperties):
            direction.source.sound_anchors = sound_anchors.serialize_sound_anchors(anchors)
        else:
            entries.append(MarkerAnchor(direction.marker_name, anchors[0]))
    replaced = {(name, anchor.frame) for name, anchor in entries}
    others = [
        each for each in sound_anchors.read_marker_anchors(scene) if (each.name, each.anchor.frame) not in replaced
    ]
    sound_anchors.write_marker_anchors(scene, others + entries)


def _match_markers_to_anchors(
    directions: Sequence[_TimedDirection], entries: Sequence[MarkerAnchor], edit: SpeechEdit
) -> dict[_TimedDirection, SoundAnchor]:
    """Pair markers with anchors of their name. A marker that fits two anchors is omitted.

    A marker that has already followed its sound may be on the old frame of another with the same name. Anchors whose
    frames are vacant therefore claim their markers first.
    """
    unmatched: dict[tuple[str, int], list[_TimedDirection]] = {}
    for direction in directions:
        unmatched.setdefault((direction.marker_name, direction.frames[0]), []).append(direction)
    matches: dict[_TimedDirection, SoundAnchor] = {}
    remaining, match_count = list(entries), -1
    while match_count < len(matches):
        match_count = len(matches)
        for name, anchor in [entry for entry in remaining if not unmatched.get((entry.name, entry.anchor.frame))]:
            keys = ((name, frame) for frame in edit.list_anchor_frames(anchor))
            if followers := next(filter(None, map(unmatched.get, keys)), None):
                matches[followers.pop()] = anchor
                remaining.remove(MarkerAnchor(name, anchor))
    vacant_keys: set[tuple[str, int]] = set()
    for name, anchor in remaining:
        if candidates := unmatched.get((name, anchor.frame)):
            matches[candidates.pop()] = anchor
        else:
            vacant_keys.add((name, anchor.frame))
    return {
        direction: anchor
        for direction, anchor in matches.items()
        if anchor.frame == direction.frames[0] or (direction.marker_name, direction.frames[0]) not in vacant_keys
    }


def _plan_direction_moves(armature: Object, scene: Scene, edit: SpeechEdit) -> Iterator[_DirectionMove]:
    """Omit the directions whose anchors are in another take's recordings."""
    directions = _list_character_directions(armature, scene, edit.speaker)
    marker_anchors = _match_markers_to_anchors(directions, sound_anchors.read_marker_anchors(scene), edit)
    for direction in directions:
        if isinstance(direction.source, PinProperties):
            anchors = sound_anchors.parse_sound_anchors(direction.source.sound_anchors)
        else:
            anchors = [marker_anchors[direction]] if direction in marker_anchors else []
        if not anchors or anchors[0].frame != direction.frames[0]:
            yield _plan_move_of_hand_placed_direction(direction, anchors, edit)
        elif edit.involves_anchor(anchors[0]):
            yield _plan_move_of_anchored_direction(direction, anchors, edit, scene)


def _plan_move_of_hand_placed_direction(
    direction: _TimedDirection, anchors: Sequence[SoundAnchor], edit: SpeechEdit
) -> _DirectionMove:
    """It stays, because nothing records whether it was placed before or after the edit."""
    frame, (old_start, old_end) = direction.frames[0], edit.recut.old_frames
    has_followed = bool(anchors) and frame in edit.list_anchor_frames(anchors[0])
    is_ambiguous = not has_followed and old_start <= frame <= old_end and 0 not in edit.recut.list_frame_offsets(frame)
    problem = "was not moved: it was placed by hand after the last take. Check its word"
    return _DirectionMove(direction, direction.frames, problem if is_ambiguous else "")


def _plan_move_of_anchored_direction(
    direction: _TimedDirection, anchors: Sequence[SoundAnchor], edit: SpeechEdit, scene: Scene
) -> _DirectionMove:
    frames, starts = direction.frames, edit.list_anchor_frames(anchors[0])
    if len(starts) != 1:
        obstacle = "its sound now plays on several frames" if starts else "its speech was removed"
    else:
        obstacle = _explain_immovable_marker(direction, scene) if starts[0] != frames[0] else ""
    if obstacle:
        return _DirectionMove(direction, frames, f"was not moved: {obstacle}", anchors[0])
    shifted = tuple(frame + starts[0] - frames[0] for frame in frames)
    if frames[-1] == frames[0] or frames[-1] != anchors[-1].frame:  # no hold, or one whose length was set since
        return _DirectionMove(direction, shifted)
    ends = edit.list_anchor_frames(anchors[-1])
    if len(ends) == 1 and ends[0] >= starts[0]:
        return _DirectionMove(direction, (starts[0], ends[0]))
    return _DirectionMove(direction, shifted, "keeps its Hold, although the speech at its end was cut. Check it")


def _explain_immovable_marker(direction: _TimedDirection, scene: Scene) -> str:
    """Return an empty string for a pin, or for a marker that may move."""
    if not isinstance(direction.source, TimelineMarker):
        return ""
    if direction.source.camera:
        return "it also switches the camera"
    return "Lock Markers is on" if scene.tool_settings and scene.tool_settings.lock_markers else ""
