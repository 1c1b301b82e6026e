"""Finds where a take's frames belong after its speech was edited, and which frames need new motion."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from statistics import median

import numpy as np

from ...core.text.normalization import remove_punctuation
from ...core.types import Array
from ..animation.annotations import PerformedGesture
from ..animation.draft import TimedWord
from ..animation.splicing import MovedRange
from ..sequencer.speech_records import MAX_END_GAP_S, SpeechRecord

_MAX_WORD_JITTER_S = 0.12
"""Two alignments of the same audio agree this well."""
_MAX_WORD_SHIFT_S = 0.5
"""A word that is aligned further from where it was counts as another word."""
_MIN_KEPT_S = 0.3
"""Fewer frames between two regenerated ranges cannot hold the pins of both, and are regenerated too."""

FrameRange = tuple[int, int]


@dataclass(frozen=True)
class Recut:
    """A take that had `old_frames` now has `frames`. The ascending `ranges` are those that keep their keys."""

    old_frames: FrameRange
    frames: FrameRange
    ranges: tuple[MovedRange, ...]

    @property
    def is_plain_move(self) -> bool:
        """Whether all keys move by one offset, which may be 0."""
        offset = self.frames[0] - self.old_frames[0]
        return self.ranges == ((*self.frames, offset),) and self.frames[1] - offset == self.old_frames[1]

    @property
    def has_new_frames(self) -> bool:
        """Whether any of `frames` lies outside `ranges`."""
        return sum(end + 1 - start for start, end, _ in self.ranges) <= self.frames[1] - self.frames[0]

    def list_frame_offsets(self, old_frame: float) -> list[int]:
        """Return how far `old_frame` has moved: no offset if its sound was removed, several if that was copied."""
        return [offset for start, end, offset in self.ranges if start <= old_frame + offset < end + 1]

    def find_source_offset(self, frame: float) -> int | None:
        """Return how far the keys on `frame` have moved, or None if the frame is new."""
        return next((offset for start, end, offset in self.ranges if start <= frame < end + 1), None)

    def list_discontinuities(self) -> list[FrameRange]:
        """Return the new frames and the joins between ranges, and the ends of the take that were trimmed."""
        if not self.ranges:
            return [self.frames]
        first, last = self.ranges[0], self.ranges[-1]
        gaps = [(before.end, after.start) for before, after in pairwise(self.ranges)]
        if (first.start, first.start - first.offset) != (self.frames[0], self.old_frames[0]):
            gaps.insert(0, (self.frames[0], first.start))
        if (last.end, last.end - last.offset) != (self.frames[1], self.old_frames[1]):
            gaps.append((last.end, self.frames[1]))
        return gaps


def match_frames_by_sound(old: SpeechRecord, new: SpeechRecord, old_frames: FrameRange) -> Recut:
    """Give each frame the keys that played with the same part of the same recording."""
    (old_start, old_end), (new_start, new_end), gap = old.frames, new.frames, math.ceil(MAX_END_GAP_S * old.fps)
    head, tail = old_frames[0] - old_start, old_frames[1] - old_end
    frames = np.arange(new_start + min(head, 0), new_end + max(tail, 0) + 1)
    sound_offsets = _compute_sound_offsets(old, new)
    offsets = sound_offsets[(frames - new_start).clip(0, len(sound_offsets) - 1)]
    offsets[(frames - offsets < old_frames[0]) | (frames - offsets > old_frames[1])] = np.nan
    # A take of only a part of the speech does not grow beyond that part.
    kept_frames = frames[~np.isnan(offsets)].tolist()
    start = new_start + head if head <= gap else min(kept_frames, default=new_start)
    end = new_end + tail if tail >= -gap else max(kept_frames, default=new_end)
    is_inside = (start <= frames) & (frames <= end)
    return Recut(old_frames, (start, end), _group_frames_by_offset(start, offsets[is_inside]))


def match_new_frames_by_words(
    recut: Recut, old_words: Sequence[TimedWord], new_words: Sequence[TimedWord], fps: float
) -> Recut:
    """Also keep the keys of removed words that are spoken, at the same pace, on new frames, as in a replaced file."""
    removed = [word for word in old_words if not recut.list_frame_offsets(_get_word_middle_frame(word))]
    added = [word for word in new_words if recut.find_source_offset(_get_word_middle_frame(word)) is None]
    old_texts, new_texts = ([remove_punctuation(word[0]) for word in words] for words in (removed, added))
    runs: list[list[tuple[TimedWord, float]]] = []
    for old_index, new_index, size in SequenceMatcher(None, old_texts, new_texts).get_matching_blocks():
        for before, after in zip(removed[old_index:][:size], added[new_index:][:size], strict=True):
            shift = _get_word_middle_frame(after) - _get_word_middle_frame(before)
            if not runs or abs(shift - runs[-1][0][1]) > _MAX_WORD_JITTER_S * fps:
                runs.append([])
            runs[-1].append((after, shift))
    frames = np.arange(recut.frames[0], recut.frames[1] + 1)
    offsets = np.full(len(frames), np.nan)
    previous_offset, previous_end = math.inf, 0.0
    for run in (run for run in runs if len(run) > 1):
        offset, start = round(median(shift for _, shift in run)), run[0][0][1]
        if abs(offset - previous_offset) <= 1:  # the run was interrupted by a badly aligned word, not by a cut
            offset, start = previous_offset, previous_end
        previous_offset, previous_end = offset, run[-1][0][2]
        first, last = max(start, recut.old_frames[0] + offset), min(previous_end, recut.old_frames[1] + offset)
        offsets[slice(*np.searchsorted(frames, (first, last)))] = offset
    for start, end, offset in recut.ranges:
        offsets[start - frames[0] : end + 1 - frames[0]] = offset
    return replace(recut, ranges=_group_frames_by_offset(recut.frames[0], offsets))


def list_changed_words(
    recut: Recut, moved_words: Sequence[TimedWord], new_words: Sequence[TimedWord], fps: float
) -> list[TimedWord]:
    """Return the words on kept frames that only one of the two lists has there."""
    changed: list[TimedWord] = []
    for words, others in ((moved_words, new_words), (new_words, moved_words)):
        frames_by_text: dict[str, list[float]] = defaultdict(list)
        for word in others:
            frames_by_text[remove_punctuation(word[0])].append(_get_word_middle_frame(word))
        for word in words:
            frame, other_frames = _get_word_middle_frame(word), frames_by_text[remove_punctuation(word[0])]
            is_matched = any(abs(frame - other) <= _MAX_WORD_SHIFT_S * fps for other in other_frames)
            if not is_matched and recut.find_source_offset(frame) is not None:
                changed.append(word)
    return changed


def list_changed_tags(
    old: SpeechRecord, new: SpeechRecord, gestures: Sequence[PerformedGesture], tags: Sequence[TimedWord]
) -> list[TimedWord]:
    """Return the new `tags` of the text that are not among `gestures`, and the gestures whose tag was removed."""
    old_counts, new_counts, radius = Counter(old.tag_names), Counter(new.tag_names), _MAX_WORD_SHIFT_S * new.fps
    added_names, removed_names = new_counts - old_counts, old_counts - new_counts
    performed = [(gesture.name.partition(" ")[0], gesture.frame, gesture.frame + 1.0) for gesture in gestures]

    def is_tag_unmatched(tag: TimedWord, others: Sequence[TimedWord]) -> bool:
        return not any(name == tag[0] and abs(start - tag[1]) <= radius for name, start, _ in others)

    return [tag for tag in tags if added_names and is_tag_unmatched(tag, performed)] + [
        gesture for gesture in performed if gesture[0] in removed_names and is_tag_unmatched(gesture, tags)
    ]


def merge_regenerated_ranges(ranges: Iterable[FrameRange], frames: FrameRange, fps: float) -> list[FrameRange]:
    """Clamp `ranges` to `frames`, and join them wherever too few frames would remain between them or at an end."""
    gap = math.ceil(_MIN_KEPT_S * fps)
    merged: list[FrameRange] = []
    for start, end in sorted(each for each in ranges if frames[0] < each[1] and each[0] < frames[1]):
        start, end = frames[0] if start < frames[0] + gap else start, frames[1] if end > frames[1] - gap else end
        if merged and start < merged[-1][1] + gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _get_word_middle_frame(word: TimedWord) -> float:
    return (word[1] + word[2]) / 2


def _label_frames_by_sound(record: SpeechRecord) -> Array:
    """Return, for each of `record.frames`, 0 for silence, 1 for only other voices, and 2 for the character's own."""
    start, end = record.frames
    labels = np.zeros(end - start, int)
    for piece in sorted(record.pieces, key=lambda piece: piece.is_own):
        labels[piece.start - start : piece.end - start] = 1 + piece.is_own
    return labels


def _compute_sound_offsets(old: SpeechRecord, new: SpeechRecord) -> Array:
    """Return, for each of `new.frames`, how far its sound has moved, or NaN if it is new."""
    (old_start, _), (new_start, _) = old.frames, new.frames
    old_labels, labels = _label_frames_by_sound(old), _label_frames_by_sound(new)
    offsets = np.full(len(labels), np.nan)
    added_frames: list[Array] = []
    for piece in new.pieces:
        frames = np.arange(piece.start, piece.end)
        frames = frames[labels[frames - new_start] == 1 + piece.is_own]
        sources = [source for source in old.pieces if source[:2] == piece[:2]]
        for source in sorted(sources, key=lambda source: abs(piece.origin - source.origin)):
            offset = round(piece.origin - source.origin)
            is_match = (source.start <= frames - offset) & (frames - offset < source.end)
            is_match[is_match] = old_labels[frames[is_match] - offset - old_start] == 1 + piece.is_own
            offsets[frames[is_match] - new_start], frames = offset, frames[~is_match]
        added_frames.append(frames)
    offsets[np.concatenate(added_frames) - new_start] = np.nan  # also where the new sound plays over the old
    # Each half of a silence stays with the sound next to it, as far as the new silence has frames for it.
    for before, last in np.flatnonzero(np.diff(labels == 0)).reshape(-1, 2).tolist():
        for edge, step in ((before, 1), (last + 1, -1)):
            if not np.isnan(offsets[edge]):
                old_edge = edge + new_start - int(offsets[edge]) - old_start
                old_count = int(np.argmax(np.append(old_labels[old_edge::step][1:], 1) > 0))
                count = (min(old_count, last - before) + (step > 0)) // 2
                offsets[edge + step * np.arange(count + 1)] = offsets[edge]
    return offsets


def _group_frames_by_offset(first_frame: int, offsets: Array) -> tuple[MovedRange, ...]:
    ranges: list[MovedRange] = []
    for offset, group in groupby(np.nan_to_num(offsets, nan=math.inf).tolist()):
        start, first_frame = first_frame, first_frame + len(list(group))
        if math.isfinite(offset):
            ranges.append(MovedRange(start, first_frame - 1, int(offset)))
    return tuple(ranges)
