"""Ties a scene frame to the sound that plays on it, so that the frame can be found again after the sound is edited."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from bpy.types import Scene

from .speech_records import SoundPiece, SpeechRecord

_MARKER_ANCHORS_KEY = "cospeech_marker_anchors"
"""The custom property of a scene that lists its `MarkerAnchor`s as JSON. A marker cannot have properties of its own."""


class SoundAnchor(NamedTuple):
    """The sound that played on `frame` or, in a silence, nearest to it."""

    frame: int
    sound_frame: int
    """The nearest frame with sound."""
    origins: dict[str, float]
    """`SoundPiece.origin` by recording, for the pieces on `sound_frame`."""
    is_own_voice: bool
    """Only the character's own pieces count, although another character may play the same recording."""

    def has_recording_in(self, record: SpeechRecord) -> bool:
        """Return whether `record` plays any part of one of the anchor's recordings."""
        return any(piece.recording in self.origins for piece in record.pieces)

    def list_sound_offsets(self, record: SpeechRecord) -> set[int]:
        """Return how much later `record` plays the sound: nothing if it is gone, several if copies or tracks differ."""
        offsets_by_recording: dict[str, set[int]] = {}
        for piece in (piece for piece in record.pieces if piece.recording in self.origins):
            offset = round(piece.origin - self.origins[piece.recording])
            if piece.start <= self.sound_frame + offset < piece.end and (piece.is_own or not self.is_own_voice):
                offsets_by_recording.setdefault(piece.recording, set()).add(offset)
        # A sound that is still in place was only copied.
        return {offset for offsets in offsets_by_recording.values() for offset in ({0} if 0 in offsets else offsets)}


class MarkerAnchor(NamedTuple):
    """The anchor of the marker that had `name` and was on `anchor.frame`."""

    name: str
    anchor: SoundAnchor


def build_sound_anchor(record: SpeechRecord, frame: int, prefers_own_voice: bool) -> SoundAnchor:
    """With `prefers_own_voice`, other characters' sound counts only where the character's own is further away."""

    def find_nearest_frame_of_piece(piece: SoundPiece) -> int:
        return min(max(frame, piece.start), piece.end - 1)

    sound_frame = min(map(find_nearest_frame_of_piece, record.pieces), key=lambda other: abs(other - frame))
    pieces = [piece for piece in record.pieces if piece.start <= sound_frame < piece.end]
    own_pieces = [piece for piece in pieces if piece.is_own and prefers_own_voice]
    origins = {piece.recording: piece.origin for piece in own_pieces or pieces}
    return SoundAnchor(frame, sound_frame, origins, bool(own_pieces))


def serialize_sound_anchors(anchors: Sequence[SoundAnchor]) -> str:
    """Return JSON for `parse_sound_anchors`."""
    return json.dumps(anchors)


def parse_sound_anchors(text: str) -> list[SoundAnchor]:
    """Return no anchors for an empty `text`."""
    return [SoundAnchor(*row) for row in json.loads(text or "[]")]


def read_marker_anchors(scene: Scene) -> list[MarkerAnchor]:
    """Return the stored anchors, including those of markers that were moved or deleted since."""
    return [MarkerAnchor(name, SoundAnchor(*row)) for name, row in json.loads(scene.get(_MARKER_ANCHORS_KEY, "[]"))]


def write_marker_anchors(scene: Scene, entries: Sequence[MarkerAnchor]) -> None:
    """Replace the stored anchors. Those with a name that no marker has are dropped."""
    names = {marker.name for marker in scene.timeline_markers}
    if entries or _MARKER_ANCHORS_KEY in scene:
        scene[_MARKER_ANCHORS_KEY] = json.dumps([entry for entry in entries if entry.name in names])
