"""Reads the spoken text strips for speaker detection, and moves them to one channel per speaker."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, groupby, pairwise
from typing import TYPE_CHECKING, cast

from ...core.errors import CospeechError
from ...core.speech import Cue
from ...core.text.markup import split_cues_by_speaker
from ...core.text.timestamps import shift_subtitle_cue_times
from ...core.text.words import join_words, parse_spoken_text
from .. import compat
from . import strips, subtitles
from .sound_links import RecordingSpan, list_sound_strip_time_spans
from .speech_input import SpeechInput
from .strips import ResolvedStrip

if TYPE_CHECKING:
    from bpy.types import Scene, SequenceEditor, TextStrip

_STYLE_ATTRIBUTES = ("blend_type", "color", "font", "font_size", "location", "mute", "use_shadow", "wrap_width")

SpeakerIndices = Sequence[int]
"""One for each word of a cue that has words, or one for the whole cue."""


@dataclass(frozen=True)
class SpokenLine:
    """A text strip as plain data."""

    strip_name: str
    cue: Cue
    """In the voice's time, with the speaker of its channel. It has `words` only if the strip may be split."""
    label: str
    """The speaker that the strip's own text names, if any."""


def read_spoken_lines(scene: Scene, text: str, speech_input: SpeechInput) -> list[SpokenLine]:
    """Return the strips that the setting `text` selects and that lie on the voice's sound, in time order.

    Titles and translations are omitted. Raises CospeechError for text that cannot be moved between channels.
    """
    text_strips = list(strips.iterate_flattened_sequencer_strips(scene, "TEXT"))
    if text and text.casefold() != subtitles.NO_TEXT.casefold():
        text_strips = strips.filter_strips_by_name_or_channel(text_strips, text)
        if not text_strips:
            raise CospeechError(f"The text '{text}' is not on the timeline. Use Import Subtitles, and clear Text.")
    spans, lines_by_channel = list_sound_strip_time_spans(scene), dict[int, dict[str, SpokenLine]]()
    for resolved in sorted(text_strips, key=lambda resolved: resolved.view.frame_start):
        if line := _read_text_strip_as_spoken_line(resolved, spans, speech_input):
            lines_by_channel.setdefault(resolved.view.channel, {}).setdefault(line.strip_name, line)
    channels = [list(lines.values()) for lines in lines_by_channel.values()]
    classes = subtitles.classify_subtitle_channels([[line.cue for line in channel] for channel in channels])
    lines = [line for index, cues, is_spoken in classes if is_spoken and cues for line in channels[index]]
    return sorted(lines, key=lambda line: line.cue.start_s or 0)


def _read_text_strip_as_spoken_line(
    resolved: ResolvedStrip, spans: list[RecordingSpan], speech_input: SpeechInput
) -> SpokenLine | None:
    """If the strip's sound was cut, the line is its longest piece."""
    strip, clips = cast("TextStrip", resolved.strip), speech_input.voice.audio
    assert isinstance(clips, tuple)
    cues = [
        shift_subtitle_cue_times(cue, speech_input.frame_to_seconds(0))
        for cue in subtitles.read_text_strip_subtitle_cues(resolved, spans)
    ]
    cues = [cue for cue in cues if any(c.start_s < (cue.end_s or 0) and (cue.start_s or 0) < c.end_s for c in clips)]
    if not cues:
        return None
    if resolved.view.parent_names:
        raise CospeechError(
            f"The text strip '{strip.name}' is inside '{resolved.view.parent_names[0]}', which has only one channel. "
            "Move the text strips out of it first."
        )
    cue = max(cues, key=_compute_cue_duration_s)
    if cue.text != strip.text or not _is_unedited_transcript_strip(strip):
        cue = replace(cue, words=())
    turns = split_cues_by_speaker([replace(cue, speaker="")])
    label = turns[0].speaker if turns else ""
    if (label or cue.speaker) and not any(parse_spoken_text(turn.text).words for turn in turns):
        return None  # A tag such as a nod belongs to its speaker, whoever is heard.
    return SpokenLine(strip.name, cue, label)


def _compute_cue_duration_s(cue: Cue) -> float:
    return (cue.end_s or 0) - (cue.start_s or 0)


def _is_unedited_transcript_strip(strip: TextStrip) -> bool:
    with suppress(*subtitles.INVALID_RECORD_ERRORS):
        source = json.loads(strip[subtitles.RECORD_PROPERTY])["source"]
        is_transcript = source.startswith(subtitles.TRANSCRIPT_SOURCE_PREFIX)
        return is_transcript and subtitles.is_unedited_subtitle_strip(strip, {source})
    return False


def _iterate_speaker_turns(indices: SpeakerIndices) -> Iterator[tuple[int, slice]]:
    """Yield the speaker index and the word range of each run of equal `indices`."""
    for speaker_index, group in groupby(range(len(indices)), indices.__getitem__):
        word_indices = list(group)
        yield speaker_index, slice(word_indices[0], word_indices[-1] + 1)


def move_text_strips_to_speaker_channels(
    scene: Scene, lines: Sequence[SpokenLine], indices: Sequence[SpeakerIndices]
) -> list[str]:
    """Move the strips of `lines`, split where the speaker changes within one. Returns the speakers' names."""
    timeline_scene, _ = strips.find_scene_with_sequencer_strips(scene, "TEXT")
    editor, names = timeline_scene.sequence_editor, _choose_speaker_names(lines, indices)
    assert editor
    strips_by_name = {strip.name: cast("TextStrip", strip) for strip in compat.get_strips(editor)}
    if max(strip.channel for strip in strips_by_name.values()) + 2 * len(names) >= len(editor.channels):
        raise CospeechError(f"'{timeline_scene.name}' has too few free channels. Move its strips to lower channels.")
    assignments: list[tuple[TextStrip, str]] = []
    for line, line_indices in zip(lines, indices, strict=True):
        strip, turns = strips_by_name[line.strip_name], list(_iterate_speaker_turns(line_indices))
        pieces = _split_transcript_strip(editor, strip, [turn[1] for turn in turns]) if len(turns) > 1 else [strip]
        assignments += [(piece, line.label or names[turn[0]]) for piece, turn in zip(pieces, turns, strict=False)]
    _move_strips_to_named_channels(editor, assignments)
    return list(dict.fromkeys(name for _, name in assignments))


def _choose_speaker_names(lines: Sequence[SpokenLine], indices: Sequence[SpeakerIndices]) -> dict[int, str]:
    """Give each voice the name that most of its lines have, so that a cast survives another run, or else a number."""
    durations_s: Counter[tuple[int, str]] = Counter()
    has_channel_per_speaker = len({line.cue.speaker for line in lines}) > 1  # A single channel may be "Subtitles".
    for line, line_indices in zip(lines, indices, strict=True):
        if name := line.label or (line.cue.speaker if has_channel_per_speaker else ""):
            for index in line_indices:
                durations_s[index, name] += round(1000 * _compute_cue_duration_s(line.cue) / len(line_indices))
    names: dict[int, str] = {}
    for (index, name), _ in durations_s.most_common():
        if index not in names and name not in names.values():
            names[index] = name
    unused_names = (name for number in count(1) if (name := f"Speaker {number}") not in names.values())
    return {index: names.get(index) or next(unused_names) for index in sorted({i for row in indices for i in row})}


def _split_transcript_strip(editor: SequenceEditor, strip: TextStrip, word_ranges: list[slice]) -> list[TextStrip]:
    """Replace `strip` with one strip per range of its words, unless it has fewer frames than there are ranges."""
    record = json.loads(strip[subtitles.RECORD_PROPERTY])
    (_, frame_count, fps), words, channel = record["state"], record["words"], strip.channel
    frame_scale = fps / strips.get_scene_fps(cast("Scene", strip.id_data))
    offsets = [0]
    for word_range in word_ranges[1:]:
        offsets.append(max(round(words[word_range.start][1] * fps / frame_scale), offsets[-1] + 1))
    if offsets[-1] >= frame_count:
        return [strip]
    values = {name: getattr(strip, name) for name in _STYLE_ATTRIBUTES}
    values |= {name: tuple(values[name]) for name in ("color", "location")}
    compat.get_strips(editor).remove(strip)
    pieces: list[TextStrip] = []
    for word_range, (start, end) in zip(word_ranges, pairwise([*offsets, frame_count]), strict=True):
        text, offset_s = join_words(word[0] for word in words[word_range]), start * frame_scale / fps
        name, first_frame = " ".join(text.split()[:4]), record["first"] + start
        piece = compat.create_text_strip(editor, name, channel, first_frame, record["first"] + end)
        for attribute, value in (*values.items(), ("text", text)):
            setattr(piece, attribute, value)
        piece_record = record | {
            "first": first_frame,
            "state": [text, end - start, fps],
            "words": [(word, start_s - offset_s, end_s - offset_s) for word, start_s, end_s in words[word_range]],
        }
        if link := record.get("sound"):
            piece_record["sound"] = link | {"text_start_s": link["text_start_s"] + offset_s}
        piece[subtitles.RECORD_PROPERTY] = json.dumps(piece_record)
        pieces.append(piece)
    return pieces


def _move_strips_to_named_channels(editor: SequenceEditor, assignments: list[tuple[TextStrip, str]]) -> None:
    """Put the strips on channels above all other strips. A speaker whose strips overlap gets further channels."""
    rows_by_name: dict[str, list[list[TextStrip]]] = {}
    for strip, name in sorted(assignments, key=lambda item: compat.get_sequencer_strip_frame_bounds(item[0])):
        rows, start = rows_by_name.setdefault(name, []), compat.get_sequencer_strip_frame_bounds(strip)[0]
        if row := next((row for row in rows if compat.get_sequencer_strip_frame_bounds(row[-1])[1] <= start), None):
            row.append(strip)
        else:
            rows.append([strip])
    named_rows = [(name, row) for name, rows in rows_by_name.items() for row in rows]
    moved_names, old_channels = {strip.name for strip, _ in assignments}, {strip.channel for strip, _ in assignments}
    occupied_channels = {strip.channel for strip in compat.get_strips(editor) if strip.name not in moved_names}
    is_muted = any(editor.channels[number].mute for number in old_channels)
    for number in old_channels - occupied_channels:
        editor.channels[number].name, editor.channels[number].mute = f"Channel {number}", False
    first_channel = 1 + max(occupied_channels, default=0)
    # Blender displaces a strip that lands on another, so the rows go to unused channels before their own.
    for base_channel in (max(first_channel, 1 + max(old_channels)), first_channel):
        for number, (_, row) in enumerate(named_rows, base_channel):
            for strip in row:
                strip.channel = number
    for number, (name, _) in enumerate(named_rows, first_channel):
        editor.channels[number].name, editor.channels[number].mute = name, is_muted
