"""Schedules the pointing strokes and gaze shifts of a take, and chooses the hand of each stroke."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..conditioning.conditions import expand_track_to_frames
from ..direction import Direction
from ..lower_body import compute_heading_rad
from ..skeleton import ARM_VECTORS, FPS
from ..speech import Tag
from ..types import Array
from .aims import PointingFinger, compute_ease_weights
from .hips_space import OUTWARD_SIGNS, HipsSpace

MIN_HOLD_S = 7 / FPS
MAX_CHEST_YAW_RAD = math.radians(60)
ARM_YAW_RANGE_RAD = (math.radians(-40), math.radians(88))
"""The bearings, relative to the chest and positive outwards, at which an index finger can point."""
_HOLD_S, _ADDRESS_HOLD_S = 12 / FPS, 8 / FPS
_PREPARATION_S, _MIN_PREPARATION_S = 9 / FPS, 4 / FPS
_MIN_STROKE_INTERVAL_S = MIN_HOLD_S + _MIN_PREPARATION_S
_MAX_CHAINED_STROKE_GAP_S, _MAX_CHAINED_GAZE_GAP_S = 1.1, 0.9
"""After a shorter gap, the hand or the gaze moves directly to its next target."""
_BEARING_FADE_ELEVATIONS_RAD = math.radians(90), math.radians(55)
_CENTRAL_BEARING_RAD = math.radians(12)
_MAX_ADDRESS_CROSSING_RAD, _MAX_ADDRESS_BEARING_RAD = math.radians(95), math.radians(80)
_HEAD_LEAD_S, _LOOK_DELAY_S, _MIN_LOOK_S = 0.13, 0.3, 0.35
_DELIBERATE_LOOK_LEAD_S = 1.0
"""A look that starts at most this long before a point keeps the gaze during that point."""


@dataclass(frozen=True)
class KeyedParts:
    """The parts of the character that the take can move."""

    arms: tuple[bool, bool] = (True, True)
    torso: bool = True
    head: bool = True
    eyes: bool = True


@dataclass(frozen=True)
class Stroke:
    """One point, which is on its target from `start_s` to `end_s`."""

    target: str
    start_s: float
    end_s: float
    side: int
    finger: PointingFinger
    bearing_rad: float
    is_address: bool
    """The gesture "you", which keeps the model's hand shape and a bent elbow."""
    preparation_s: float = _PREPARATION_S
    successor_start_s: float | None = None
    """The start of the same hand's next stroke, if there is no retraction before it."""


@dataclass(frozen=True)
class GazeShift:
    """An interval in which the head is on a target. `end_s` may be infinite."""

    target: str
    start_s: float
    end_s: float
    stroke: Stroke | None = None
    """The point that this shift leads. None for a look."""
    is_superseded: bool = False
    """The next shift has arrived by `end_s`, so the head does not return."""


def plan_pointing_strokes(
    tags: Sequence[Tag], space: HipsSpace, direction: Direction, parts: KeyedParts, latest_start_s: float
) -> tuple[list[Stroke], list[str]]:
    """Return strokes in time order for the `point` and `you` tags, which all have a target, and notes for the user."""
    strokes: list[Stroke] = []
    notes: list[str] = []
    handedness = expand_track_to_frames(direction.handedness, len(space.motion.vectors))
    last_indices: dict[int, int] = {}
    for tag in sorted(tags, key=lambda tag: tag.start_s):
        is_address = tag.name == "you"
        start_s = requested_s = math.floor(max(min(tag.start_s, latest_start_s), 0) * FPS + 0.25) / FPS
        if strokes:
            start_s = max(start_s, strokes[-1].start_s + _MIN_STROKE_INTERVAL_S)
        is_delayed = start_s > requested_s + 1e-6
        if not any(parts.arms) or (is_delayed and (is_address or start_s > latest_start_s)):
            reason = "it is too close to the previous point" if any(parts.arms) else "both arms are off under Keys"
            notes += [] if is_address else [f"{tag.describe_with_time()} was not performed: {reason}."]
            continue
        if is_delayed:
            notes.append(
                f"{tag.describe_with_time()} lands {start_s - requested_s:.1f} s late, after the previous point."
            )
        frames = space.list_frames_in_interval(start_s, start_s + MIN_HOLD_S)
        bearing_rad = _compute_pointing_bearing_rad(space.locate_target(tag.target, frames).mean(0))
        preferred_side = int(handedness[frames[0]] >= 0)
        if is_address:  # The model has raised a hand for this word.
            preferred_side = int(space.motion.vectors[frames][:, ARM_VECTORS, 2].sum((0, 2)).argmax())
        is_one_handed = abs(handedness[frames[0]]) == 1 and all(parts.arms)
        side = (
            preferred_side if is_one_handed else _choose_pointing_side(bearing_rad, preferred_side, parts, is_address)
        )
        end_s = max(start_s + (_ADDRESS_HOLD_S if is_address else _HOLD_S), tag.end_s)
        finger = _choose_pointing_finger(OUTWARD_SIGNS[side] * bearing_rad, parts)
        stroke = Stroke(tag.target, start_s, end_s, side, finger, bearing_rad, is_address)
        if (
            side in last_indices
            and start_s - (previous := strokes[last_indices[side]]).end_s < _MAX_CHAINED_STROKE_GAP_S
        ):
            stroke = replace(stroke, preparation_s=min(_PREPARATION_S, start_s - previous.start_s - MIN_HOLD_S))
            strokes[last_indices[side]] = replace(
                previous, end_s=start_s - stroke.preparation_s, successor_start_s=start_s
            )
        last_indices[side] = len(strokes)
        strokes.append(stroke)
    return strokes, notes


def _compute_pointing_bearing_rad(position: Array) -> float:
    """The bearing fades to zero towards the zenith and the nadir, which an arm reaches from the front."""
    elevation_rad = np.arctan2(abs(position[2]), np.linalg.norm(position[:2]))
    return float(compute_heading_rad(position) * compute_ease_weights(elevation_rad, *_BEARING_FADE_ELEVATIONS_RAD))


def _choose_pointing_side(bearing_rad: float, preferred_side: int, parts: KeyedParts, is_address: bool) -> int:
    """Return the only keyed arm, or else `preferred_side` for a central target and the nearer side for any other."""
    if not all(parts.arms):
        return parts.arms.index(True)
    is_central = abs(bearing_rad) < (_MAX_ADDRESS_CROSSING_RAD if is_address else _CENTRAL_BEARING_RAD)
    return preferred_side if is_central else int(bearing_rad < 0)


def _choose_pointing_finger(outward_bearing_rad: float, parts: KeyedParts) -> PointingFinger:
    chest_range_rad = MAX_CHEST_YAW_RAD if parts.torso else math.radians(20)
    is_reachable = ARM_YAW_RANGE_RAD[0] - chest_range_rad < outward_bearing_rad < ARM_YAW_RANGE_RAD[1] + chest_range_rad
    return "index" if is_reachable else "thumb"


def plan_gaze_shifts(look_tags: Sequence[Tag], strokes: Sequence[Stroke]) -> list[GazeShift]:
    """Return shifts in time order. Each look lasts until the next one, and a point interrupts it with a glance."""
    looks = sorted(look_tags, key=lambda tag: tag.start_s)
    shifts: list[GazeShift] = []
    for tag, next_tag in zip(looks, [*looks[1:], None], strict=False):
        if tag.target:
            start_s = tag.start_s + _LOOK_DELAY_S if tag.start_s > 0 else -1.0
            end_s = max(next_tag.start_s, start_s + _MIN_LOOK_S) if next_tag else math.inf
            shifts.append(GazeShift(tag.target, start_s, end_s))
    look_times_s = [tag.start_s for tag in looks if tag.target]
    for stroke in strokes:
        has_own_look = bisect_left(look_times_s, stroke.start_s - _DELIBERATE_LOOK_LEAD_S) < bisect_right(
            look_times_s, stroke.start_s
        )
        if not has_own_look and not (stroke.is_address and abs(stroke.bearing_rad) < _MAX_ADDRESS_BEARING_RAD):
            shifts.append(GazeShift(stroke.target, stroke.start_s - _HEAD_LEAD_S, stroke.end_s, stroke))
    shifts.sort(key=lambda shift: shift.start_s)
    start_times_s = np.array([shift.start_s for shift in shifts])
    for index, shift in enumerate(shifts):
        # The successor is the first shift that outlasts this one. Glances before it return to this shift's target.
        last = int(np.searchsorted(start_times_s, shift.end_s + _MAX_CHAINED_GAZE_GAP_S))
        if successor := next((other for other in shifts[index + 1 : last] if other.end_s >= shift.end_s), None):
            shifts[index] = replace(shift, end_s=successor.start_s + _HEAD_LEAD_S, is_superseded=True)
    return shifts
