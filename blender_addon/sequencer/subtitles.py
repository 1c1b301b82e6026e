"""Converts between text strips and cues. Times are seconds from frame 0 of the character's scene.

The panel imports this module, so numpy and `core.speech` are imported on use.
"""

from __future__ import annotations

import json
import re
import textwrap
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple, cast

import bpy

from ...core.errors import CospeechError
from .. import compat
from . import strips
from .sound_links import (
    RecordingSpan,
    SoundLink,
    link_text_interval_to_sound_strip,
    list_sound_strip_time_spans,
    retime_cue_to_linked_sound_strip,
)
from .strips import ResolvedStrip, TimelineView

if TYPE_CHECKING:
    from bpy.types import Scene, SequenceEditor, Strip, TextStrip

    from ...core.speech import Cue, Word

NO_TEXT = "None"
"""The value of the `text` setting that ignores all text, so that the audio is transcribed."""
TRANSCRIPT_SOURCE_PREFIX = "transcript of "
"""Starts the `source` of transcribed strips, by which the next transcription finds and replaces them."""
DETECTED_SPEAKER_PATTERN = re.compile(r"Speaker \d+")
"""The names that speaker detection gives to voices."""

RECORD_PROPERTY = "cospeech_text_1"
"""The custom property on each strip that `add_text_strips` creates. It is a JSON object with these keys:

- `source`: the path of the file, or the name of the transcript, that the strip came from.
- `first`: its first frame when it was created.
- `state`: its [text, frame count, fps] when it was created. The word times are valid only while this matches.
- `speaker`: the speaker that its source gave it. Older records lack this key.
- `words`: [text, start_s, end_s] for each word, relative to the strip's start.
- `sound`: the fields of a `SoundLink`, if the times were measured on a sound strip.
"""
INVALID_RECORD_ERRORS = (ValueError, TypeError, KeyError)
_MAX_TEXT_BYTES = 511
"""The capacity of a text strip before Blender 5."""
_TAGS_ONLY_PATTERN = re.compile(r"(\s*\[[^\]]*\])+\s*")
_MAX_OVERLAP_FRACTION = 0.5


class _ImportedLine(NamedTuple):
    """A strip's current and original speakers, and its original frames, moved with their sound."""

    speaker: str
    source_speaker: str
    frame_start: float
    frame_end: float

    def compute_middle_frame(self) -> float:
        return (self.frame_start + self.frame_end) / 2

    def contains_frame(self, frame: float) -> bool:
        return self.frame_start <= frame <= self.frame_end


def list_transcript_source_choices(scene: Scene) -> list[str]:
    """Return suggestions for the `text` setting: channels with text strips, text blocks, and `NO_TEXT`."""
    return [
        *strips.list_sequencer_channel_names(strips.iterate_flattened_sequencer_strips(scene, "TEXT")),
        *bpy.data.texts.keys(),
        NO_TEXT,
    ]


def list_speaker_names(scene: Scene) -> list[str]:
    """Return the speakers of all text strips, sorted."""
    channels = _read_subtitle_cues_by_channel(list(strips.iterate_flattened_sequencer_strips(scene, "TEXT")), [])
    return sorted({cue.speaker for cue in merge_subtitle_cues_of_channels(channels) if cue.speaker})


def read_transcript_source(scene: Scene, text: str) -> list[list[Cue]] | str | Path:
    """Resolve the `text` setting to the cues of each channel, a text block's contents, or a file's path.

    An empty setting selects all text strips. Raises CospeechError if `text` matches nothing.
    """
    if text.casefold() == NO_TEXT.casefold():
        return []
    text_strips = list(strips.iterate_flattened_sequencer_strips(scene, "TEXT"))
    if not text:
        return _read_subtitle_cues_by_channel(text_strips, list_sound_strip_time_spans(scene))
    if selected_strips := strips.filter_strips_by_name_or_channel(text_strips, text):
        return _read_subtitle_cues_by_channel(selected_strips, list_sound_strip_time_spans(scene))
    if text in bpy.data.texts:
        return bpy.data.texts[text].as_string()
    path = Path(bpy.path.abspath(text)).absolute()
    with suppress(OSError, ValueError):
        if path.is_file():
            return path
    raise CospeechError(f"There is no text channel, text block or file '{text}'. Choose the character's text again.")


def _read_subtitle_cues_by_channel(text_strips: list[ResolvedStrip], spans: list[RecordingSpan]) -> list[list[Cue]]:
    """Return each channel's cues in time order. Muted strips are omitted, unless all in their channel are muted.

    A channel's own mute flag is ignored, because subtitle channels are muted to keep them out of the render. A strip
    that is linked to one of `spans` is read at the time at which its sound plays.
    """
    strips_by_channel: dict[int, list[ResolvedStrip]] = {}
    for resolved in sorted(text_strips, key=lambda resolved: resolved.view.frame_start):
        strips_by_channel.setdefault(resolved.view.channel, []).append(resolved)
    channels: list[list[Cue]] = []
    for channel_strips in strips_by_channel.values():
        unmuted_strips = [resolved for resolved in channel_strips if not resolved.strip.mute]
        if cues := [
            cue
            for resolved in unmuted_strips or channel_strips
            for cue in read_text_strip_subtitle_cues(resolved, spans)
        ]:
            channels.append(sorted(cues, key=lambda cue: cue.start_s or 0))
    return channels


def read_text_strip_subtitle_cues(resolved: ResolvedStrip, spans: list[RecordingSpan]) -> list[Cue]:
    """Return the strip's cue or, if its linked sound was cut, one cue for each piece that still plays."""
    cue, view = _convert_text_strip_to_subtitle_cue(resolved), resolved.view
    with suppress(*INVALID_RECORD_ERRORS):
        link = SoundLink(**json.loads(resolved.strip[RECORD_PROPERTY])["sound"])
        return retime_cue_to_linked_sound_strip(
            cue,
            view.convert_container_to_scene_frame(compat.get_sequencer_strip_frame_bounds(resolved.strip)[0])
            / view.fps,
            link,
            spans,
        )
    return [cue]


def merge_subtitle_cues_of_channels(channels: list[list[Cue]]) -> tuple[Cue, ...]:
    """Return the spoken cues of all channels in time order. Of titles and translations, only the tags are kept."""
    cues = (
        cue
        for _, channel_cues, is_spoken in classify_subtitle_channels(channels)
        for cue in channel_cues
        if is_spoken or _TAGS_ONLY_PATTERN.fullmatch(cue.text)
    )
    return tuple(sorted(cues, key=lambda cue: cue.start_s or 0))


def classify_subtitle_channels(channels: list[list[Cue]]) -> Iterator[tuple[int, list[Cue], bool]]:
    """Yield each channel's index, its cues with one speaker each, and whether it is spoken.

    A channel that mostly overlaps channels with more text is titles or a translation. That does not apply if every cue
    has a speaker. The channels that are named after speakers count as one text.
    """
    from ...core.text.markup import split_cues_by_speaker

    names = [channel[0].speaker for channel in channels]
    split_channels = [split_cues_by_speaker([replace(cue, speaker="") for cue in channel]) for channel in channels]
    labels = {cue.speaker.casefold() for cues in split_channels for cue in cues if cue.speaker}
    lengths = [sum(len(cue.text) for cue in channel) for channel in channels]
    named_length = sum(compress(lengths, names))
    spoken_cues: list[Cue] = []
    for index in sorted(range(len(channels)), key=lambda i: (-named_length if names[i] else -lengths[i], -lengths[i])):
        name, cues = names[index], split_channels[index]
        if labels and (name.casefold() in labels or DETECTED_SPEAKER_PATTERN.fullmatch(name)):
            # On a speaker's channel, a label does not carry over to the next strip.
            cues = split_cues_by_speaker([replace(c, text=f"<v {name}>{c.text}", speaker="") for c in channels[index]])
        cues = [replace(cue, speaker=cue.speaker or name) for cue in cues]
        is_dialogue = all(cue.speaker for cue in (*cues, *spoken_cues))
        is_spoken = is_dialogue or _compute_cue_time_overlap_fraction(cues, spoken_cues) <= _MAX_OVERLAP_FRACTION
        spoken_cues += cues if is_spoken else ()
        yield index, cues, is_spoken


def _compute_cue_time_overlap_fraction(cues: list[Cue], other_cues: list[Cue]) -> float:
    """Return the total time in which `cues` overlap `other_cues`, divided by the total duration of `cues`."""
    import numpy as np

    if not (cues and other_cues):
        return 0.0
    spans, other_spans = (np.array([(cue.start_s, cue.end_s) for cue in group]) for group in (cues, other_cues))
    overlaps_s = np.minimum(spans[:, 1:], other_spans[:, 1]) - np.maximum(spans[:, :1], other_spans[:, 0])
    return float(overlaps_s.clip(0).sum() / np.diff(spans).sum())


def _convert_text_strip_to_subtitle_cue(resolved: ResolvedStrip) -> Cue:
    from ...core.speech import Cue, Word

    strip, view = cast("TextStrip", resolved.strip), resolved.view
    start_frame, end_frame, _ = compat.get_sequencer_strip_frame_bounds(strip)
    words: tuple[Word, ...] = ()
    with suppress(*INVALID_RECORD_ERRORS):
        record = json.loads(strip[RECORD_PROPERTY])
        if record["state"] == [strip.text, end_frame - start_frame, view.fps]:
            offset_s = view.convert_container_to_scene_frame(start_frame) / view.fps
            words = tuple(
                Word(str(text), offset_s + start_s, offset_s + end_s) for text, start_s, end_s in record["words"]
            )
    speaker = _parse_speaker_from_channel_name(view.channel_name)
    return Cue(strip.text, view.frame_start / view.fps, view.frame_end / view.fps, speaker, words)


def _parse_speaker_from_channel_name(channel_name: str) -> str:
    """Return the name without a suffix such as ".001", or "" for a default name such as "Channel 2"."""
    return re.sub(r"^Channel \d+$|\.\d{3}$", "", channel_name)


def add_text_strips(
    scene: Scene, cues: Sequence[Cue], frame_start: float, source: str, spans: Sequence[RecordingSpan] = ()
) -> str:
    """Add `cues` on one new channel per speaker, with time 0 at `frame_start`. Returns the receiving scene's name.

    Unedited strips from the same `source` are replaced. Edited ones are kept, and their cues are not added again.
    A cue keeps the speaker that its previous strip was moved to.
    `spans` are the sound strips that the times were measured on, which the text will follow.
    """
    timeline_scene, view = _ensure_subtitle_scene(scene)
    editor = timeline_scene.sequence_editor or timeline_scene.sequence_editor_create()
    editor_strips = compat.get_strips(editor)
    parts = sorted((part for cue in cues for part in _split_long_subtitle_cue(cue)), key=lambda cue: cue.start_s or 0)
    previous_sources = {source, *_find_old_paths_of_moved_subtitles(editor, parts, source)}
    current_spans = list_sound_strip_time_spans(scene)
    previous_lines: list[_ImportedLine] = []
    edited_lines: list[_ImportedLine] = []
    for strip in list(editor_strips):
        if line := _read_imported_line(editor, strip, previous_sources, current_spans):
            previous_lines.append(line)
            if is_unedited_subtitle_strip(strip, previous_sources):
                editor_strips.remove(strip)
            else:
                edited_lines.append(line)
    previous_lines.sort(key=_ImportedLine.compute_middle_frame)
    first_free_channel = 1 + max((strip.channel for strip in editor_strips), default=0)
    channel_by_speaker: dict[str, int] = {}
    end_frame_by_speaker: dict[str, int] = {}
    for cue in parts:
        start_frame, end_frame = (
            round((frame_start + (time_s or 0) * view.fps - view.frame_offset) / view.frame_scale)
            for time_s in (cue.start_s, cue.end_s)
        )
        middle_frame = (start_frame + end_frame) / 2
        source_speaker = cue.speaker
        cue = replace(cue, speaker=_find_reassigned_speaker(previous_lines, middle_frame, source_speaker))
        if any(line.speaker == cue.speaker and line.contains_frame(middle_frame) for line in edited_lines):
            continue
        if cue.speaker not in channel_by_speaker:
            channel_number = min(first_free_channel + len(channel_by_speaker), len(editor.channels) - 1)
            channel_by_speaker[cue.speaker] = channel_number
            editor.channels[channel_number].name = cue.speaker or f"Channel {channel_number}"
            editor.channels[channel_number].mute = timeline_scene == scene
        start_frame = max(start_frame, end_frame_by_speaker.get(cue.speaker, start_frame))
        end_frame = end_frame_by_speaker[cue.speaker] = max(end_frame, start_frame + 1)
        name = " ".join(cue.text.split()[:4])
        strip = compat.create_text_strip(editor, name, channel_by_speaker[cue.speaker], start_frame, end_frame)
        strip.text, strip.blend_type, strip.use_shadow = cue.text, "ALPHA_OVER", True
        strip.font_size, strip.wrap_width, strip.location = timeline_scene.render.resolution_y / 22, 0.9, (0.5, 0.1)
        offset_s = (view.convert_container_to_scene_frame(start_frame) - frame_start) / view.fps
        record: dict[str, object] = {
            "source": source,
            "speaker": source_speaker,
            "first": start_frame,
            "state": [strip.text, end_frame - start_frame, view.fps],
            "words": [(word.text, word.start_s - offset_s, word.end_s - offset_s) for word in cue.words],
        }
        start_s, end_s = (view.convert_container_to_scene_frame(frame) / view.fps for frame in (start_frame, end_frame))
        if link := link_text_interval_to_sound_strip(spans, start_s, end_s):
            record["sound"] = asdict(link)
        strip[RECORD_PROPERTY] = json.dumps(record)
    return timeline_scene.name


def _ensure_subtitle_scene(scene: Scene) -> tuple[Scene, TimelineView]:
    """Return the scene for new text strips: the one that has the existing text or sound.

    If that is `scene` and this version of Blender would then render only the text, a new edit scene is created.
    """
    for strip_type in ("TEXT", "SOUND"):
        timeline_scene, view = strips.find_scene_with_sequencer_strips(scene, strip_type)
        if timeline_scene != scene:
            return timeline_scene, view
    view = TimelineView(strips.get_scene_fps(scene))
    if not compat.MUTED_STRIPS_BLANK_RENDER:
        return scene, view
    edit_scene = bpy.data.scenes.new(f"{scene.name} Subtitles")
    for name in ("fps", "fps_base", "resolution_x", "resolution_y"):
        setattr(edit_scene.render, name, getattr(scene.render, name))
    edit_scene.frame_start, edit_scene.frame_end = scene.frame_start, scene.frame_end
    compat.get_strips(edit_scene.sequence_editor_create()).new_scene(scene.name, scene, 1, scene.frame_start)
    return edit_scene, view


def _find_old_paths_of_moved_subtitles(editor: SequenceEditor, cues: Sequence[Cue], source: str) -> set[str]:
    """Return the stored sources with the file name of `source` whose strips all were created from lines of `cues`.

    That is the same file after its directory moved, or a record that has only the file's name.
    """
    lines = {(cue.speaker, cue.text) for cue in cues}
    is_same_file: dict[str, bool] = {}
    for strip in compat.get_strips(editor):
        with suppress(*INVALID_RECORD_ERRORS):
            record = json.loads(strip[RECORD_PROPERTY])
            if PurePath(record["source"]).name == PurePath(source).name and not _is_existing_absolute_path(
                record["source"]
            ):
                line = (_parse_speaker_from_channel_name(editor.channels[strip.channel].name), record["state"][0])
                is_same_file[record["source"]] = is_same_file.get(record["source"], True) and line in lines
    return {stored_source for stored_source, is_same in is_same_file.items() if is_same}


def _is_existing_absolute_path(stored_source: str) -> bool:
    return Path(stored_source).is_absolute() and Path(stored_source).exists()


def is_unedited_subtitle_strip(strip: Strip, sources: set[str]) -> bool:
    """Return whether `strip` came from one of `sources` and still has its original text and frames."""
    with suppress(*INVALID_RECORD_ERRORS):
        record = json.loads(strip[RECORD_PROPERTY])
        start_frame, end_frame, _ = compat.get_sequencer_strip_frame_bounds(strip)
        current_values = [start_frame, cast("TextStrip", strip).text, end_frame - start_frame]
        return record["source"] in sources and [record["first"], *record["state"][:2]] == current_values
    return False


def _read_imported_line(
    editor: SequenceEditor, strip: Strip, sources: set[str], spans: list[RecordingSpan]
) -> _ImportedLine | None:
    """Return None unless `strip` came from one of `sources`."""
    with suppress(*INVALID_RECORD_ERRORS):
        record = json.loads(strip[RECORD_PROPERTY])
        if record["source"] in sources:
            start_frame, (_, frame_count, fps) = record["first"], record["state"]
            if "sound" in record:
                link = SoundLink(**record["sound"])
                middle_s = link.text_start_s + frame_count / fps / 2
                start_frame += fps * (
                    link.find_linked_sound_time_shift_s(link.find_linked_sound_strip_spans(spans), middle_s) or 0
                )
            speaker = _parse_speaker_from_channel_name(editor.channels[strip.channel].name)
            return _ImportedLine(speaker, record.get("speaker", speaker), start_frame, start_frame + frame_count)
    return None


def _find_reassigned_speaker(lines: list[_ImportedLine], frame: float, source_speaker: str) -> str:
    """Return the current speaker of the line of `source_speaker` at `frame`. `lines` are sorted by middle frame."""
    index = bisect_left(lines, frame, key=_ImportedLine.compute_middle_frame)
    candidates = [
        line
        for line in lines[max(index - 2, 0) : index + 2]
        if line.contains_frame(frame) and source_speaker in ("", line.source_speaker)
    ]
    nearest_line = min(candidates, key=lambda line: abs(line.compute_middle_frame() - frame), default=None)
    return (nearest_line.speaker if nearest_line else "") or source_speaker


def _split_long_subtitle_cue(cue: Cue) -> Iterator[Cue]:
    """Yield `cue`, or parts that each fit in a text strip and divide its duration in proportion to their lengths."""
    if len(cue.text.encode()) <= _MAX_TEXT_BYTES:
        yield cue
        return
    parts = textwrap.wrap(cue.text, _MAX_TEXT_BYTES // 4)  # UTF-8 takes up to 4 bytes per character
    start_s = cue.start_s or 0
    character_duration_s = ((cue.end_s or 0) - start_s) / sum(map(len, parts))
    for part in parts:
        end_s = start_s + len(part) * character_duration_s
        yield replace(cue, text=part, start_s=start_s, end_s=end_s, words=())
        start_s = end_s
