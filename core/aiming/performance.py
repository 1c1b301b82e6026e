"""Performs the aiming tags of a take on a generated motion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ..conditioning.conditions import expand_track_to_frames
from ..direction import Direction, Pin, Staging, Track
from ..errors import CospeechError
from ..gestures import HEAD_TAGS
from ..lower_body import rotate_about_z
from ..models.generation import compute_chest_turn_rad
from ..models.holds import PIN_FADE_FRAMES, correct_vectors_to_pinned_poses, resolve_pin_frame_ranges
from ..models.pins import compute_pinned_pose_blend_weights
from ..motion import Motion
from ..skeleton import FINGERS, FPS, HAND_VECTORS
from ..speech import Tag
from ..types import Array
from .aims import Aim, AimPlan, FingerAim, select_aiming_tags_in_take
from .gaze import GazeAnimator
from .hips_space import HipsSpace
from .planning import MIN_HOLD_S, KeyedParts, Stroke, plan_gaze_shifts, plan_pointing_strokes
from .pointing import blend_stroke_into_vectors, swing_resting_arms_back

_RELEASE_MARGIN_S = 1.6
"""A tag inside a held pin releases the hold from this long before the tag until this long after it."""
_MAX_PINNED_FINGER_ERROR_RAD = np.radians(8)

_AimT = TypeVar("_AimT", bound=Aim)


@dataclass(frozen=True, eq=False)
class AimedMotion:
    """A motion with its aiming tags performed on the reference body, and what the face and the solver need of them."""

    motion: Motion
    plan: AimPlan | None = None
    gaze_directions: Array | None = None
    """Frames x 3 in the motion's world."""
    fixation: Track = 0.0
    """The weight with which the eyes are directed."""
    notes: tuple[str, ...] = ()


def perform_aiming_tags(
    motion: Motion, text_tags: Sequence[Tag], direction: Direction, parts: KeyedParts
) -> AimedMotion:
    """Layer the aiming tags of the text and of `direction` on `motion`, and aim each "you" at the addressee.

    Raises CospeechError if a tag names a target that `direction.staging` lacks.
    """
    staging, frame_count = direction.staging or Staging(), len(motion.vectors)
    all_tags = (*text_tags, *direction.tags)
    tags, notes = _select_performable_tags(all_tags, direction.staging, parts, motion.duration_s)
    if not tags and not staging.addressees:
        return AimedMotion(motion, AimPlan(staging) if staging.base_pose else None, notes=tuple(notes))

    space, locked_frames = HipsSpace(motion, staging), _list_locked_frames(direction.pins, tags, frame_count)
    # A pin on the last frame, as in a clip, takes over the end of the take.
    latest_start_s = (frame_count - 1 - PIN_FADE_FRAMES * int(frame_count - 1 in locked_frames)) / FPS - MIN_HOLD_S
    pointing_tags = [tag for tag in tags if tag.name == "point"] + _list_address_tags(motion, all_tags, staging)
    strokes, stroke_notes = plan_pointing_strokes(pointing_tags, space, direction, parts, latest_start_s)

    bearings_rad = expand_track_to_frames(direction.turn_rad, frame_count)
    animator = GazeAnimator(space, parts, bearings_rad)
    for shift in plan_gaze_shifts([tag for tag in tags if tag.name == "look"], strokes):
        animator.add_gaze_shift(shift)
    animator.add_head_gestures([tag for tag in tags if tag.name in ("nod", "shake")])
    aimed_vectors = animator.build_turned_pose_vectors()
    unturned_vectors = rotate_about_z(motion.vectors, -parts.torso * compute_chest_turn_rad(bearings_rad)[:, None])
    swing_resting_arms_back(aimed_vectors, unturned_vectors, direction.rest_pose)
    finger_aims = _blend_strokes_into_vectors(aimed_vectors, strokes, space)

    vectors = correct_vectors_to_pinned_poses(aimed_vectors, locked_frames, motion.vectors[locked_frames])
    pin_weights = compute_pinned_pose_blend_weights(locked_frames, frame_count, PIN_FADE_FRAMES)[1]
    freedom = 1 - pin_weights[0] - pin_weights[1]
    notes += stroke_notes
    notes += [
        f"The point at '{stroke.target}' at {stroke.start_s:.1f} s misses, because a pin is too close to it."
        for stroke, aim in zip(strokes, finger_aims, strict=True)
        if not stroke.is_address and _is_aim_deflected(aim, aimed_vectors, vectors)
    ]
    notes += [
        f"'{shift.target}' is beyond the range of the gaze at {max(shift.start_s, 0):.1f} s. Turn the character to it."
        for shift in animator.unreachable_shifts
    ]
    gestures = sorted((*motion.gestures, *(tag for tag in tags if tag.start_s >= 0)), key=lambda tag: tag.start_s)
    plan = AimPlan(
        staging, _scale_aim_weights(animator.build_gaze_aims(), freedom), _scale_aim_weights(finger_aims, freedom)
    )
    return AimedMotion(
        replace(motion, vectors=vectors.astype(np.float32), gestures=tuple(gestures)),
        plan,
        animator.compute_world_gaze_directions(),
        animator.fixation,
        tuple(notes),
    )


def _select_performable_tags(
    all_tags: Sequence[Tag], staging: Staging | None, parts: KeyedParts, duration_s: float
) -> tuple[list[Tag], list[str]]:
    """Return the aiming tags to perform, and a note for each of the others."""
    tags: list[Tag] = []
    notes: list[str] = []
    for tag in select_aiming_tags_in_take(all_tags, duration_s):
        if tag.name == "point" and not tag.target:
            notes.append(f"{tag.describe_with_time()} names no object, so [there] was performed. Write [point Lamp].")
        elif tag.target and not staging:
            outcome = "so [there] was performed" if tag.name == "point" else "so it was not performed"
            notes.append(f"{tag.describe_with_time()} needs a Blender scene, {outcome}.")
        elif tag.target and staging and tag.target not in staging.targets:
            raise CospeechError(
                f"{tag.describe_with_time()} names '{tag.target}', but the scene has no such object or bone "
                "other than the character itself."
            )
        elif tag.name != "point" and not parts.head:
            notes.append(f"{tag.describe_with_time()} was not performed: Head is off under Keys.")
        else:
            tags.append(tag)
    return tags, notes


def _list_address_tags(motion: Motion, requested_tags: Sequence[Tag], staging: Staging) -> list[Tag]:
    """Return each requested or reported "you" with its addressee as the target.

    A point close to it takes precedence. So does any other gesture that was requested on a reported one's word.
    """
    if not staging.addressees:
        return []
    change_times_s = np.array([change.time_s for change in staging.addressees[1:]])
    point_times_s = np.array([tag.start_s for tag in requested_tags if tag.name == "point"])
    overrides = [tag for tag in requested_tags if tag.name not in ("you", *HEAD_TAGS)]
    reported_tags = [
        tag
        for tag in motion.gestures
        if tag.name == "you" and not any(other.start_s < tag.end_s and tag.start_s < other.end_s for other in overrides)
    ]
    return [
        replace(tag, target=staging.addressees[int(np.searchsorted(change_times_s, tag.start_s, "right"))].target)
        for tag in (*requested_tags, *reported_tags)
        if tag.name == "you"
        and 0 <= tag.start_s <= motion.duration_s
        and not (abs(point_times_s - tag.start_s) < 2 * MIN_HOLD_S).any()
    ]


def _list_locked_frames(pins: Sequence[Pin], tags: Sequence[Tag], frame_count: int) -> Array:
    """Return the ascending frames on which the pins override the tags."""
    is_locked = np.zeros(frame_count, bool)
    ranges = [(first, last) for _, first, last in resolve_pin_frame_ranges(pins, frame_count)]
    for first, last in ranges:
        times_s = np.arange(first, last + 1) / FPS
        is_released = np.zeros(len(times_s), bool)
        for tag in (tag for tag in tags if times_s[0] < tag.start_s < times_s[-1]):
            end_s = np.inf if tag.name == "look" else tag.end_s + _RELEASE_MARGIN_S
            is_released |= (times_s > tag.start_s - _RELEASE_MARGIN_S) & (times_s < end_s)
        is_released[0] = False
        is_locked[first : last + 1] |= ~is_released
    return np.flatnonzero(is_locked)


def _blend_strokes_into_vectors(vectors: Array, strokes: Sequence[Stroke], space: HipsSpace) -> list[FingerAim]:
    """Blend each stroke over the earlier ones, whose weights it takes."""
    aims: list[FingerAim] = []
    latest_by_side: dict[int, FingerAim] = {}
    for stroke in strokes:
        aim = blend_stroke_into_vectors(vectors, stroke, space)
        if previous := latest_by_side.get(aim.side):
            previous.weights[:] *= 1 - np.interp(previous.frames, aim.frames, aim.weights, 0, 0)
        latest_by_side[aim.side] = aim
        aims.append(aim)
    return aims


def _is_aim_deflected(aim: FingerAim, aimed_vectors: Array, vectors: Array) -> bool:
    index, first = HAND_VECTORS[aim.side, FINGERS.index(aim.finger), 1], aim.hold_frames[0]
    rows = slice(first, first + round(MIN_HOLD_S * FPS))
    cosines = (aimed_vectors[rows, index] * vectors[rows, index]).sum(1)
    return bool(cosines.min() < np.cos(_MAX_PINNED_FINGER_ERROR_RAD))


def _scale_aim_weights(aims: Sequence[_AimT], factors: Array) -> tuple[_AimT, ...]:
    return tuple(replace(aim, weights=aim.weights * factors[aim.frames]) for aim in aims)
