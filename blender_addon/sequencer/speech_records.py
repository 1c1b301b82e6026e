"""Records with a take which sound played on which frames, and its text, so that later edits to them can be found.

The panel compares the record with the timeline while it draws, so nothing here decodes audio or imports numpy.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import bpy

from ...core.settings import Settings
from .. import compat, properties
from . import strips
from .sound import explain_silent_strip, find_sound_strips
from .sound_links import convert_sound_strip_to_time_span
from .strips import ResolvedStrip

if TYPE_CHECKING:
    from bpy.types import Action, Object, Scene

MAX_END_GAP_S = 0.2
"""A take that ends this close to an end of its speech performs the speech up to that end."""

_RECORD_KEY = "cospeech_speech"
"""The custom property of a take's action that holds the fields of its `SpeechRecord` as JSON."""
_TAG_NAME_PATTERN = re.compile(r"\[\s*([a-z]+)", re.IGNORECASE)


class SoundPiece(NamedTuple):
    """A part of a recording that plays from scene frame `start` until just before `end`."""

    recording: str
    """Equal for strips that play the same samples at the same speed."""
    is_own: bool
    """False for another character's voice, to which this one listens."""
    origin: float
    """The frame on which the recording's first sample would play."""
    start: int
    end: int


@dataclass(frozen=True)
class SpeechRecord:
    """The speech of one take."""

    fps: float
    pieces: tuple[SoundPiece, ...]
    text_digest: str
    """Of the text and the speaker's name."""
    tag_names: tuple[str, ...]
    """The names of the tags in the text."""
    ignored_recordings: tuple[str, ...]
    """What was left out as music or noise."""
    unselected_names: tuple[str, ...]
    """Strips of the take's recordings that its `sound` setting did not select."""

    @property
    def frames(self) -> tuple[int, int]:
        """The first frame with sound, and the frame after the last."""
        return min(piece.start for piece in self.pieces), max(piece.end for piece in self.pieces)

    def shift_sound_pieces(self, offset: int) -> SpeechRecord:
        """Return a copy whose sound plays `offset` frames later."""
        pieces = (
            piece._replace(origin=round(piece.origin + offset, 2), start=piece.start + offset, end=piece.end + offset)
            for piece in self.pieces
        )
        return replace(self, pieces=tuple(pieces))

    def replace_sound_in_range(self, other: SpeechRecord, frames: tuple[int, int]) -> SpeechRecord:
        """Return a copy that has the sound of `other` on `frames`."""
        gap = MAX_END_GAP_S * self.fps
        start, end = (
            limit if abs(frame - limit) <= gap else frame for frame, limit in zip(frames, other.frames, strict=True)
        )
        pieces = [
            piece._replace(start=int(max(piece.start, first)), end=int(min(piece.end, last)))
            for record, first, last in ((self, -math.inf, start), (other, start, end), (self, end, math.inf))
            for piece in record.pieces
        ]
        return replace(self, pieces=_merge_contiguous_pieces(pieces))


def read_speech_record(action: Action) -> SpeechRecord | None:
    """Return the record of a take's action. An imported take has none, and neither has one of format 1."""
    if _RECORD_KEY not in action:
        return None
    values: dict[str, Any] = json.loads(action[_RECORD_KEY])
    values["pieces"] = [SoundPiece(*row) for row in values["pieces"]]
    for name in ("pieces", "tag_names", "ignored_recordings", "unselected_names"):
        values[name] = tuple(values[name])
    return SpeechRecord(**values)


def write_speech_record(action: Action, record: SpeechRecord) -> None:
    """Replace the record of a take's action."""
    action[_RECORD_KEY] = json.dumps(asdict(record))


def list_other_characters_sounds(armature: Object, scene: Scene, sound: str) -> list[str]:
    """Return the `sound` settings to which a character with the setting `sound` listens."""
    others = (other for other in properties.list_armatures_with_assigned_speech(scene) if other != armature and sound)
    return [name for other in others if (name := properties.get_armature_addon_properties(other).sound)]


def list_recordings_without_clips(scene: Scene, sound: str, clip_names: Collection[str]) -> list[str]:
    """Return the recordings that `sound` selects and of which no strip is among `clip_names`."""
    selected = _list_audible_strips(scene, sound)
    used = {_identify_strip_recording(each) for each in selected if each.strip.name in clip_names}
    return sorted(set(map(_identify_strip_recording, selected)) - used)


def build_speech_record(
    armature: Object, scene: Scene, settings: Settings, ignored_recordings: Collection[str]
) -> SpeechRecord:
    """Describe the speech that `settings` select on the timeline now."""
    own_strips = {resolved.strip for resolved in _list_audible_strips(scene, settings.sound)}
    other_strips = {
        resolved.strip
        for sound in list_other_characters_sounds(armature, scene, settings.sound)
        for resolved in _list_audible_strips(scene, sound)
    }
    heard_strips, pieces, unselected = own_strips | other_strips, list[SoundPiece](), dict[str, str]()
    for resolved in find_sound_strips(scene, ""):
        recording, view, is_own = _identify_strip_recording(resolved), resolved.view, resolved.strip in own_strips
        if not is_own:
            unselected[resolved.strip.name] = recording
        if resolved.strip in heard_strips and recording not in ignored_recordings:
            origin = round(convert_sound_strip_to_time_span(resolved).origin_s * view.fps, 2)
            pieces.append(SoundPiece(recording, is_own, origin, round(view.frame_start), round(view.frame_end)))
    text, own_recordings = _read_unparsed_text(scene, settings.text), {each.recording for each in pieces if each.is_own}
    return SpeechRecord(
        strips.get_scene_fps(scene),
        _merge_contiguous_pieces(pieces),
        hashlib.blake2b(f"{settings.speaker}:{text}".encode(errors="replace"), digest_size=8).hexdigest(),
        tuple(sorted(name.lower() for name in _TAG_NAME_PATTERN.findall(text))),
        tuple(ignored_recordings),
        tuple(name for name, recording in unselected.items() if recording in own_recordings),
    )


def find_sound_setting_for_pieces(scene: Scene, sound: str, record: SpeechRecord) -> str | None:
    """Return a `sound` setting that selects the take's strips after they were split, renamed or moved to a channel.

    Returns None if they share their channels with other sound, so that no setting selects just them.
    """
    selected = _list_audible_strips(scene, sound)
    if selected and not any(resolved.matches_strip_or_container_name(sound) for resolved in selected):
        return sound
    recordings, audible = {piece.recording for piece in record.pieces if piece.is_own}, _list_audible_strips(scene, "")
    selected_strips = {resolved.strip for resolved in selected}
    pieces = [
        resolved
        for resolved in audible
        if resolved.strip in selected_strips
        or (_identify_strip_recording(resolved) in recordings and resolved.strip.name not in record.unselected_names)
    ]
    if len(pieces) == len(selected):
        return sound
    candidates = (f"Channel {pieces[0].view.channel}", pieces[0].strip.name, "")
    return next((candidate for candidate in candidates if _list_audible_strips(scene, candidate) == pieces), None)


def read_settings_for_update(armature: Object, take: properties.TakeProperties) -> Settings:
    """Return the take's settings with the panel's `text` and `speaker`, which casting may have changed since."""
    character = properties.get_armature_addon_properties(armature)
    return replace(Settings.from_json(take.settings), text=character.text, speaker=character.speaker)


def build_current_speech_record(armature: Object, scene: Scene) -> SpeechRecord | None:
    """Describe the topmost take's speech as it is now. Return None if it has no record, or no setting selects it."""
    take = properties.get_topmost_take(armature)
    if not (take and take.action and (record := read_speech_record(take.action))):
        return None
    settings = read_settings_for_update(armature, take)
    if (sound := find_sound_setting_for_pieces(scene, settings.sound, record)) is None:
        return None
    return build_speech_record(armature, scene, replace(settings, sound=sound), record.ignored_recordings)


def is_take_out_of_date(armature: Object, scene: Scene) -> bool:
    """Return whether the sound or the text of the topmost take has changed since its keys were generated."""
    take = properties.get_topmost_take(armature)
    if not (take and take.action and (record := read_speech_record(take.action))):
        return False
    current = build_current_speech_record(armature, scene)
    return not current or (current.pieces, current.text_digest) != (record.pieces, record.text_digest)


def _list_audible_strips(scene: Scene, sound: str) -> list[ResolvedStrip]:
    return [resolved for resolved in find_sound_strips(scene, sound) if not explain_silent_strip(resolved)]


def _identify_strip_recording(resolved: ResolvedStrip) -> str:
    """Return the file's name and size, which survive splitting, packing and relocating, and any retiming keys."""
    source: Any = getattr(resolved.strip, "sound", None) or resolved.strip
    filepath, size = getattr(source, "filepath", ""), 0
    if packed_file := getattr(source, "packed_file", None):
        size = packed_file.size
    else:
        with suppress(OSError, ValueError):  # generating reports a missing file
            size = (
                Path(bpy.path.native_pathsep(bpy.path.abspath(filepath, library=source.id_data.library))).stat().st_size
            )
    origin = compat.get_sequencer_strip_frame_bounds(resolved.strip)[2]
    retiming = [key.timeline_frame - origin for key in getattr(resolved.strip, "retiming_keys", ())]
    return f"{bpy.path.basename(filepath)}:{size}:{retiming or ''}"


def _merge_contiguous_pieces(pieces: Iterable[SoundPiece]) -> tuple[SoundPiece, ...]:
    """Sort `pieces`, omit the empty ones, and join those that a split left in place."""
    merged: list[SoundPiece] = []
    for piece in sorted(piece for piece in pieces if piece.start < piece.end):
        if merged and merged[-1][:3] == piece[:3] and piece.start <= merged[-1].end:
            merged[-1] = piece._replace(start=merged[-1].start, end=max(piece.end, merged[-1].end))
        else:
            merged.append(piece)
    return tuple(merged)


def _read_unparsed_text(scene: Scene, text: str) -> str:
    """Return what the setting `text` selects, in a form that moving or splitting text strips does not change."""
    text_strips = list(strips.iterate_flattened_sequencer_strips(scene, "TEXT"))
    if selected := strips.filter_strips_by_name_or_channel(text_strips, text) if text else text_strips:
        lines = {f"{each.view.channel_name} {each.strip.mute} {getattr(each.strip, 'text', '')}" for each in selected}
        return "\n".join(sorted(lines))
    if text in bpy.data.texts:
        return bpy.data.texts[text].as_string()
    with suppress(OSError, ValueError):
        if (path := Path(bpy.path.abspath(text))).is_file():
            return path.read_text(encoding="latin-1")  # decodes any bytes, and keeps ASCII tags
    return ""
