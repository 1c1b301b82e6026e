"""The alignment state of one recording: word times estimated from cues and voice activity, then force-aligned."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ..audio.silero import measure_speech_duration_s
from ..speech import SAMPLE_RATE, Cue, Speech, Tag, Word
from ..text.language import detect_language
from ..text.words import TagSpan, group_words_into_cues, parse_spoken_text
from ..types import Array, Progress
from .aligner import MAX_CLIP_DURATION_S, WordAligner
from .transcription import match_transcript_words_to_script, transcribe_recordings
from .verification import find_unspoken_words, has_poorly_aligned_word_run
from .viseme_alignment import AlignedPassage, Confidence, align_script_to_visemes
from .voice_activity import STEP_RATE_HZ, compute_audio_levels_db, detect_voice_activity, estimate_word_times

_MARGIN_S = 1.0
"""Audio added on both sides of a window, because subtitle times are often off by this much."""
_MAX_WINDOW_S, _MAX_WINDOW_BYTES = 20, 380
_CONTEXT_WORDS = 5
_MAX_SHIFT_S = 2.0
"""A segment that is aligned farther than this outside its interval counts as unrecognised."""
_MAX_WORD_DURATION_S = 1.5
_PASSAGE_MARGIN_S = 0.5


class ScriptSegment(NamedTuple):
    """The words with indices in `range(first, stop)`, and their approximate interval."""

    first: int
    stop: int
    start_s: float
    end_s: float

    @property
    def exceeds_clip_limit(self) -> bool:
        """Whether the segment and its margins are longer than a clip that the aligner accepts."""
        return self.end_s - self.start_s > MAX_CLIP_DURATION_S - 2 * _MARGIN_S


class AlignmentWindow(NamedTuple):
    """Segments that are aligned in one clip. `range(first, stop)` includes context words on both sides."""

    segments: list[ScriptSegment]
    first: int
    stop: int
    start_s: float
    end_s: float


class ScriptAlignment:
    """The words of one recording and their current times."""

    def __init__(self, samples: Array, cues: Sequence[Cue], language: str | None = None) -> None:
        """`cues` must be unformatted and have one speaker each. With `language` None, the words determine it."""
        self._language = language
        self.samples, self.duration_s = samples, len(samples) / SAMPLE_RATE
        self.texts: list[str] = []
        self.segments: list[ScriptSegment] = []
        """The word ranges whose cues have no word times."""
        self._aligned_segments: set[ScriptSegment] = set()
        """The segments whose word times are final."""
        self._unchecked_segments: set[ScriptSegment] = set()
        """The segments of a script that may have unspoken words."""
        self.notes: list[str] = []
        self._cue_spans: list[tuple[Cue, range, list[TagSpan]]] = []
        self.times = np.zeros((0, 2))
        """Words x (start_s, end_s). NaN for a word that is not spoken."""
        self._unrecognised_count = 0
        overlapping_cues = [cue for cue in cues if self._get_cue_end_s(cue) > max(cue.start_s or 0, 0) or cue.words]
        if outside_count := len(cues) - len(overlapping_cues):
            self.notes.append(f"{outside_count} of {len(cues)} subtitles lie outside the audio and were left out.")
        self.append_words_of_subtitle_cues(overlapping_cues)

    @cached_property
    def _is_voiced(self) -> Array:
        return detect_voice_activity(compute_audio_levels_db(self.samples))

    def append_words_of_subtitle_cues(self, cues: Sequence[Cue]) -> None:
        """Append the words of `cues` in time order, and estimate the missing word times from voice activity."""
        ordered = sorted(cues, key=lambda cue: (cue.start_s is not None, cue.start_s))
        self.times = np.vstack([self.times, *map(self._append_subtitle_cue_words, ordered)])
        self.times[(self.times[:, 0] >= self.duration_s) | (self.times[:, 1] < 0)] = np.nan
        self._estimate_segment_word_times(self.segments)

    @property
    def has_tags(self) -> bool:
        """Whether any cue has a gesture tag."""
        return any(tag_spans for _, _, tag_spans in self._cue_spans)

    @property
    def pending_segments(self) -> list[ScriptSegment]:
        """The segments whose word times are not final."""
        return [segment for segment in self.segments if segment not in self._aligned_segments]

    def _get_cue_end_s(self, cue: Cue) -> float:
        return self.duration_s if cue.end_s is None else min(cue.end_s, self.duration_s)

    def _append_subtitle_cue_words(self, cue: Cue) -> Array:
        """Return the cue's own word times as words x 2, or NaN if it has none."""
        texts, tag_spans, notes = parse_spoken_text(cue.text)
        if cue.words:
            tag_spans = [
                _remap_gesture_tag_word_indices(tag_span, texts, [word.text for word in cue.words])
                for tag_span in tag_spans
            ]
            texts = [word.text for word in cue.words]
        first, stop = len(self.texts), len(self.texts) + len(texts)
        self.texts += texts
        self.notes += notes
        self._cue_spans.append((cue, range(first, stop), tag_spans))
        if texts and not cue.words:
            segment = ScriptSegment(first, stop, max(cue.start_s or 0, 0), self._get_cue_end_s(cue))
            if self.segments and self.segments[-1][1:] == (first, segment.start_s, segment.end_s):
                segment = segment._replace(first=self.segments.pop().first)
            self.segments.append(segment)
        return np.array([(word.start_s, word.end_s) for word in cue.words] or np.full((len(texts), 2), np.nan))

    def _estimate_segment_word_times(self, segments: list[ScriptSegment]) -> None:
        for first, stop, start_s, end_s in segments:
            self.times[first:stop] = estimate_word_times(self.texts[first:stop], start_s, end_s, self._is_voiced)

    def locate_script_passages_with_visemes(self, progress: Progress) -> None:
        """Split untimed or long segments into passages, as far as the viseme aligner can follow them."""
        is_untimed = all(cue.start_s is None for cue, word_range, _ in self._cue_spans if word_range)
        self.segments = [
            part
            for segment in self.segments
            for part in (
                self._split_segment_into_passages(segment, progress)
                if is_untimed or segment.exceeds_clip_limit
                else [segment]
            )
        ]

    def _split_segment_into_passages(self, segment: ScriptSegment, progress: Progress) -> Iterator[ScriptSegment]:
        first, stop, start_s, end_s = segment
        clip = self.get_audio_samples_in_interval(start_s, end_s)
        passages = align_script_to_visemes(clip, self.texts[first:stop], self._language, progress)
        if sum(len(passage.word_times) for passage in passages) < stop - first:
            passages = passages[:-1]  # A transcription of the remainder must have some spoken words to match.
        for passage in passages:
            yield from self._apply_passage_word_times(passage, first, segment)
            first += len(passage.word_times)
        if first < stop:
            remainder = ScriptSegment(first, stop, start_s + passages[-1].end_s if passages else start_s, end_s)
            self._estimate_segment_word_times([remainder])
            self._unchecked_segments.add(remainder)
            yield remainder

    def _apply_passage_word_times(
        self, passage: AlignedPassage, first: int, segment: ScriptSegment
    ) -> Iterator[ScriptSegment]:
        """Yield a part of `segment` for each run of spoken words in `passage`, whose first word has index `first`."""
        stop = first + len(passage.word_times)
        self.times[first:stop] = np.add(passage.word_times, segment.start_s)
        for is_spoken, run in groupby(np.isfinite(self.times[first:stop, 0]).tolist()):
            stop = first + len(list(run))
            if is_spoken:
                start_s = max(self.times[first, 0] - _PASSAGE_MARGIN_S, segment.start_s)
                end_s = min(self.times[stop - 1, 1] + _PASSAGE_MARGIN_S, segment.end_s)
                yield (part := ScriptSegment(first, stop, start_s, end_s))
                if passage.may_have_unspoken_words:
                    self._unchecked_segments.add(part)
                elif passage.confidence == Confidence.CONFIRMED:
                    self._aligned_segments.add(part)
            first = stop

    def split_long_transcript_segments(self, aligner: WordAligner) -> None:
        """Split the segments that are too long for the aligner at the words that a transcription recognises."""
        parts = [
            part
            for segment in self.segments
            for part in (
                self._split_segment_at_recognized_words(segment, aligner) if segment.exceeds_clip_limit else [segment]
            )
        ]
        self.segments = [part for part in parts if not part.exceeds_clip_limit]
        self._unrecognised_count += sum(part.stop - part.first for part in parts if part.exceeds_clip_limit)

    def list_unchecked_alignment_windows(self) -> list[AlignmentWindow]:
        """Return a window for each segment that fits in one and may have unspoken words."""
        return [
            self._build_forced_alignment_window([segment])
            for segment in self.segments
            if segment in self._unchecked_segments and not segment.exceeds_clip_limit
        ]

    def omit_unspoken_script_passages(self, window: AlignmentWindow, rows: Array, aligner: WordAligner) -> None:
        """Check one of `list_unchecked_alignment_windows`, which Whisper aligned as `rows`."""
        voiced_totals_s = np.append(0, self._is_voiced.cumsum()) / STEP_RATE_HZ
        steps = np.nan_to_num((rows[:, :2] + window.start_s) * STEP_RATE_HZ).astype(int).clip(0, len(self._is_voiced))
        if not has_poorly_aligned_word_run(
            self.texts[window.first : window.stop], rows, np.diff(voiced_totals_s[steps])[:, 0]
        ):
            return
        (segment,) = window.segments
        parts = self._split_segment_at_recognized_words(segment, aligner)
        if np.isnan(self.times[segment.first : segment.stop]).any():
            index = self.segments.index(segment)
            self.segments[index : index + 1] = parts

    def _split_segment_at_recognized_words(self, segment: ScriptSegment, aligner: WordAligner) -> list[ScriptSegment]:
        """Return parts that start at recognised words. Unspoken words are in no part, and their times become NaN."""
        first, stop, start_s, end_s = segment
        clip, texts = self.get_audio_samples_in_interval(start_s, end_s), self.texts[first:stop]
        (transcript,) = transcribe_recordings([clip], aligner)
        anchors = match_transcript_words_to_script(texts, transcript)
        if not anchors:
            return [segment]

        def measure_speech_duration_in_gap_s(gap_start_s: float, gap_end_s: float) -> float:
            return measure_speech_duration_s(
                self.get_audio_samples_in_interval(start_s + gap_start_s, min(start_s + gap_end_s, end_s))
            )

        is_unspoken = find_unspoken_words(texts, transcript, anchors, measure_speech_duration_in_gap_s)
        self.times[first:stop][is_unspoken] = np.nan
        boundaries = [(first + index, start_s + transcript[heard_index].start_s) for index, heard_index in anchors]
        parts: list[ScriptSegment] = []
        for part_index, ((part_first, part_start_s), (part_stop, part_end_s)) in enumerate(
            pairwise([(first, start_s), *boundaries, (stop, end_s)])
        ):
            unspoken = (part_first + np.flatnonzero(is_unspoken[part_first - first : part_stop - first])).tolist()
            # The head follows an anchor, and the tail precedes one. Each interval is limited by its word count,
            # because the remainder is silence, music or other speech.
            head_stop = tail_first = part_stop if part_index else part_first
            if unspoken:
                head_stop, tail_first = unspoken[0], unspoken[-1] + 1
            if head_stop > part_first:
                head_end_s = min(part_end_s, part_start_s + (head_stop - part_first + 1) * _MAX_WORD_DURATION_S)
                parts.append(ScriptSegment(part_first, head_stop, part_start_s, head_end_s))
            if part_stop > tail_first:
                tail_start_s = max(part_start_s, part_end_s - (part_stop - tail_first) * _MAX_WORD_DURATION_S)
                parts.append(ScriptSegment(tail_first, part_stop, tail_start_s, part_end_s))
        self._estimate_segment_word_times(parts)
        return parts

    def get_audio_samples_in_interval(self, start_s: float, end_s: float) -> Array:
        """Return a view of the samples in the interval."""
        return self.samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]

    def iter_forced_alignment_windows(self) -> Iterator[AlignmentWindow]:
        """Yield groups of consecutive pending segments, limited in duration and text length."""
        group: list[ScriptSegment] = []
        for segment in (segment for segment in self.pending_segments if not segment.exceeds_clip_limit):
            if group and (
                max(segment.end_s, *(other.end_s for other in group)) - group[0].start_s > _MAX_WINDOW_S
                or not group[0].start_s <= segment.start_s <= group[-1].end_s + 3 * _MARGIN_S
                or segment.first != group[-1].stop
                or len("".join(self.texts[group[0].first : segment.stop]).encode()) > _MAX_WINDOW_BYTES
            ):
                yield self._build_forced_alignment_window(group)
                group = []
            group.append(segment)
        if group:
            yield self._build_forced_alignment_window(group)

    def _build_forced_alignment_window(self, segments: list[ScriptSegment]) -> AlignmentWindow:
        first, stop = segments[0].first, segments[-1].stop
        start_s = max(segments[0].start_s - _MARGIN_S, 0)
        end_s = min(max(segment.end_s for segment in segments) + _MARGIN_S, self.duration_s)
        while first > max(segments[0].first - _CONTEXT_WORDS, 0) and self.times[first - 1].mean() > start_s:
            first -= 1
        while stop < min(segments[-1].stop + _CONTEXT_WORDS, len(self.texts)) and self.times[stop].mean() < end_s:
            stop += 1
        return AlignmentWindow(segments, first, stop, start_s, end_s)

    def apply_aligned_word_times(self, window: AlignmentWindow, rows: Array, is_recognised: bool) -> None:
        """Apply an aligner's `rows` to the recognised segments. The others keep their estimated times."""
        self._aligned_segments.update(window.segments)
        for first, stop, start_s, end_s in window.segments:
            times = rows[first - window.first : stop - window.first, :2] + window.start_s
            if is_recognised and times.min() > start_s - _MAX_SHIFT_S and times.max() < end_s + _MAX_SHIFT_S:
                self.times[first:stop] = times
            else:
                self._unrecognised_count += stop - first

    def _build_timed_script_words(self) -> list[Word | None]:
        """Return None for unspoken words. Small overlaps between windows are resolved to keep the word order."""
        times = self.times.copy()
        estimated_indices = np.array(
            [index for segment in self.segments for index in range(segment.first, segment.stop)], int
        )
        for previous, current in pairwise(estimated_indices):
            if times[previous, 0] - _MARGIN_S / 2 < times[current, 0] < times[previous, 1]:
                times[current, 0] = times[previous, 1] = max(times[current, 0], times[previous, 0] + 0.01)
                times[current, 1] = max(times[current, 1], times[current, 0] + 0.01)
        times[estimated_indices] = times[estimated_indices].round(3).clip(0, self.duration_s)
        rows = zip(self.texts, times.tolist(), strict=True)
        return [Word(text, *time) if np.isfinite(time[0]) else None for text, time in rows]

    def build_timed_subtitle_cues(self) -> tuple[Cue, ...]:
        """Return subtitle-length cues with word times, in time order."""
        words = self._build_timed_script_words()
        cue_groups = [
            group_words_into_cues([word for index in word_range if (word := words[index])], cue.speaker)
            for cue, word_range, _ in self._cue_spans
        ]
        return tuple(sorted((cue for group in cue_groups for cue in group), key=lambda cue: cue.words[0].start_s))

    def build_speech_for_speaker(self, speaker: str = "") -> Speech:
        """Return the words and tags of `speaker` (case-insensitive), or of all speakers if it is empty."""
        words, notes = self._build_timed_script_words(), list(self.notes)
        speaker_words: list[Word] = []
        tags: list[Tag] = []
        for cue, word_range, tag_spans in self._cue_spans:
            if not speaker or cue.speaker.casefold() == speaker.casefold():
                cue_words = words[word_range.start : word_range.stop]
                speaker_words += filter(None, cue_words)
                next_words = words[word_range.stop : word_range.stop + 1]
                tags += [
                    tag
                    for tag_span in tag_spans
                    if (tag := self._build_timed_gesture_tag(tag_span, cue_words, cue, next_words))
                ]
        if missing_count := words.count(None):
            notes.append(f"{missing_count} of {len(words)} words are not in the audio and were left out.")
        if self._unrecognised_count > min(max(_CONTEXT_WORDS, 0.05 * len(words)), len(words) / 2):
            notes.append(
                f"{self._unrecognised_count} of {len(words)} words were not recognised in the audio, so their times "
                "are estimates. Check that the text and its times belong to this recording."
            )
        speaker_words.sort(key=lambda word: word.start_s)
        language = self._language or detect_language([word.text for word in speaker_words])
        return Speech(self.samples, tuple(speaker_words), tuple(tags), tuple(dict.fromkeys(notes)), language)

    def _build_timed_gesture_tag(
        self, tag_span: TagSpan, words: list[Word | None], cue: Cue, next_words: list[Word | None]
    ) -> Tag | None:
        """A tag in a cue without words spans the cue's interval or, in an untimed script, the next word."""
        if not words and (cue.start_s is not None or not next_words):
            return Tag(tag_span.name, cue.start_s or 0, self._get_cue_end_s(cue), tag_span.target)
        covered = [word for word in (words or next_words)[tag_span.first : tag_span.last + 1] if word]
        return Tag(tag_span.name, covered[0].start_s, covered[-1].end_s, tag_span.target) if covered else None


def _remap_gesture_tag_word_indices(tag_span: TagSpan, written_words: list[str], timed_words: list[str]) -> TagSpan:
    """Map word indices through letter offsets, because the timed words may be segmented differently."""
    written_starts = np.cumsum([0, *map(len, written_words)])
    timed_ends = np.cumsum([len(word) for word in timed_words])
    letter_offsets = [
        written_starts[tag_span.first],
        max(written_starts[min(tag_span.last + 1, len(written_words))] - 1, 0),
    ]
    first, last = np.searchsorted(timed_ends, letter_offsets, "right").clip(max=len(timed_words) - 1).tolist()
    return tag_span._replace(first=first, last=last)
