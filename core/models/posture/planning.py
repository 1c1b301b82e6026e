"""When the weight shifts, and how far."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from ...skeleton import FPS
from ...speech import Word
from ...types import Array
from .clips import WINDOW_FRAMES
from .matching import Segment
from .pack import PostureStyle

_PHRASE_PUNCTUATION = tuple(".,;:!?…—。、，！？؟")  # noqa: RUF001
_SHIFT_LEAD_FRAMES = 6
"""A shift starts this long before its boundary, so that it is fastest as the next phrase begins."""
_SHIFT_SEGMENT_FRAMES = 30
_FULL_SIZE_TAKE_FRAMES = 6 * FPS
"""A shorter take has proportionally smaller shifts."""
_PARTIAL_SHIFT_PERIOD = 4
"""One shift in this many stops near the middle of the stance."""
_INTERVAL_SPREAD = 1.7
"""An interval is log-uniform within this factor of the style's. Recorded ones vary at least as much."""
_SILENT_ACTIVITY = 0.45
"""The pelvis's turning speed in a pause or while listening, relative to that during speech."""


def find_phrase_boundaries(voice_activity: Array, words: Sequence[Word]) -> Array:
    """Return the ascending frames at which a pause starts or a word with closing punctuation ends."""
    pauses = np.flatnonzero(np.diff((voice_activity > 0.5).astype(int)) < 0) + 1
    ends = [round(word.end_s * FPS) for word in words if word.text.rstrip("\"')”»").endswith(_PHRASE_PUNCTUATION)]
    return np.union1d(pauses, np.array(ends, int))


def _schedule_events_at_phrase_boundaries(
    boundaries: Array, intervals: Array, first_frame: float, min_gap: int, rng: np.random.Generator
) -> list[int]:
    """Return the frames of recurring events. `intervals` has the mean interval, in frames, at each frame of the take.

    An event moves to the nearest of `boundaries`, unless none is within most of an interval, as in a long silence.
    """
    frames: list[int] = []
    due_frame, earliest = first_frame, 0
    while due_frame < len(intervals):
        interval, index = intervals[int(due_frame)], int(np.searchsorted(boundaries, due_frame))
        nearby = [int(frame) for frame in boundaries[max(index - 1, 0) : index + 1] if frame >= earliest]
        nearest = min(nearby, key=lambda frame: abs(frame - due_frame), default=None)
        is_near = nearest is not None and abs(nearest - due_frame) < 0.75 * interval
        frames.append(nearest if nearest is not None and is_near else int(due_frame))
        earliest = frames[-1] + min_gap
        due_frame = max((due_frame + frames[-1]) / 2 + interval * _INTERVAL_SPREAD ** rng.uniform(-1, 1), earliest)
    return [frame for frame in frames if frame < len(intervals)]


def plan_weight_shifts(
    style: PostureStyle,
    boundaries: Array,
    energy: Array,
    pinned_sway: dict[int, float],
    rng: np.random.Generator,
) -> dict[int, float]:
    """Return `SWAY_X` after each shift, by ascending start frame. `pinned_sway` has it at the ends and the pins."""
    frame_count, scales = len(energy), _compute_sway_scales(energy)
    intervals = style.shift_interval_s * FPS * 1.4**-energy
    first_frame = min(0.3 * intervals[0], 0.15 * frame_count)
    starts = _schedule_events_at_phrase_boundaries(
        boundaries - _SHIFT_LEAD_FRAMES, intervals, first_frame, 2 * FPS, rng
    )
    if frame_count < _FULL_SIZE_TAKE_FRAMES:
        starts = [0]
    side, partial_index = rng.choice([-1, 1]), rng.integers(1, _PARTIAL_SHIFT_PERIOD)
    is_reserved = np.zeros(frame_count, bool)
    shifts: dict[int, float] = {}
    for frame, sway_m in pinned_sway.items():
        shifts[max(frame - _SHIFT_SEGMENT_FRAMES, 0)] = sway_m
        is_reserved[max(frame - 2 * _SHIFT_SEGMENT_FRAMES, 1) : frame] = True
    for index, start in enumerate(start for start in starts if not is_reserved[start]):
        is_partial = index % _PARTIAL_SHIFT_PERIOD == partial_index
        fraction = rng.uniform(0, 0.35) if is_partial else rng.uniform(0.75, 1.1)
        shifts[start] = float(side * fraction * style.shift_size_m * scales[start])
        side = side if is_partial and rng.random() < 0.5 else -side
    return dict(sorted(shifts.items()))


def _compute_sway_scales(energy: Array) -> Array:
    return (1 + 0.35 * energy) * min(len(energy) / _FULL_SIZE_TAKE_FRAMES, 1)


def divide_take_into_segments(
    style: PostureStyle, shifts: dict[int, float], energy: Array, speaking: Array, rng: np.random.Generator
) -> list[Segment]:
    """Return a segment for each of `shifts`, as `plan_weight_shifts` returns them, and segments for the holds."""
    activity = (_compute_sway_scales(energy) * (_SILENT_ACTIVITY + (1 - _SILENT_ACTIVITY) * speaking)).tolist()
    segments: list[Segment] = []
    for start, end in pairwise([*shifts, len(energy)]):
        hold_start = start + _SHIFT_SEGMENT_FRAMES if end - start >= _SHIFT_SEGMENT_FRAMES + FPS else start
        hold_count = -(-(end - hold_start) // (WINDOW_FRAMES - 1))
        cuts = sorted({start, *(hold_start + (end - hold_start) * cut // hold_count for cut in range(hold_count + 1))})
        for first, last in pairwise(cuts):
            speed_deg_s = style.turn_speed_deg_s * fmean(activity[first:last]) * rng.uniform(0.7, 1.3)
            segments.append(Segment(last - first, shifts[start], float(np.radians(speed_deg_s))))
    return segments
