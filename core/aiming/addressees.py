"""Whom a character attends to in a conversation, and that character's bearing. Depends only on numpy."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..direction import AddresseeChange, Pin, Staging
from ..lower_body import compute_heading_rad
from ..skeleton import FPS, compute_head_rotation_matrices
from ..types import Array
from .aims import compute_ease_weights

_ACTIVITY_WINDOW_FRAMES = 9
_MIN_ACTIVITY = 0.15
"""A fraction of a voice's typical level, averaged over `_ACTIVITY_WINDOW_FRAMES`."""
_MIN_TURN_FRAMES = 7
"""A shorter utterance, such as a cough, does not attract the listeners' attention."""
_REACTION_DELAY_S = 0.25
_TURN_DURATION_S = 0.7
_PIN_TURN_DURATION_S = 1.3


def plan_addressee_changes(
    activities: Array, partner_names: Sequence[str], own_addressee: str
) -> tuple[AddresseeChange, ...]:
    """Attend to the partner who speaks. `activities` is voices x frames: the character's own, then each partner's.

    The character itself speaks to `own_addressee` or, if that is empty, to the previous speaker.
    """
    window = np.ones(_ACTIVITY_WINDOW_FRAMES) / _ACTIVITY_WINDOW_FRAMES
    levels = np.array([np.convolve(activity, window)[len(window) // 2 :] for activity in activities])
    speakers = np.where(levels.max(0) > _MIN_ACTIVITY, levels.argmax(0), -1)
    boundaries = [0, *(1 + np.flatnonzero(np.diff(speakers))).tolist(), len(speakers)]
    changes: list[AddresseeChange] = []
    for start, stop in pairwise(boundaries):
        if speakers[start] >= 0 and stop - start >= _MIN_TURN_FRAMES:
            name = (own_addressee, *partner_names)[speakers[start]]
            if name and not (changes and changes[-1].target == name):
                changes.append(AddresseeChange(name, start / FPS + _REACTION_DELAY_S * bool(speakers[start])))
    return tuple(changes) or ((AddresseeChange(own_addressee, 0.0),) if own_addressee else ())


def list_addressee_frame_ranges(staging: Staging, frame_count: int) -> list[tuple[str, Array]]:
    """Return each addressee with its frames. The first applies from frame 0."""
    starts = [min(max(round(change.time_s * FPS), 0), frame_count) for change in staging.addressees[1:]]
    bounds = pairwise([0, *starts, frame_count])
    return [(change.target, np.arange(*bound)) for change, bound in zip(staging.addressees, bounds, strict=False)]


def compute_addressee_bearings_rad(staging: Staging, frame_count: int) -> Array:
    """Return `Direction.turn_rad`, which is limited to 90 degrees on either side, and eased between addressees."""
    bearings_rad = np.zeros(frame_count)
    for index, (name, frames) in enumerate(list_addressee_frame_ranges(staging, frame_count)):
        if len(frames):
            # Each addressee continues under the transition to the next one.
            frames = np.arange(frames[0], min(frames[-1] + 1 + round(_TURN_DURATION_S * FPS), frame_count))
            positions = staging.sample_target_positions(name, frames, is_gaze=True)
            positions[:, 1] = -abs(positions[:, 1].clip(max=0))
            weights = compute_ease_weights((frames - frames[0]) / FPS, 0, _TURN_DURATION_S) if index else 1
            bearings_rad[frames] += weights * (compute_heading_rad(positions) - bearings_rad[frames])
    return bearings_rad


def ease_bearings_to_pinned_headings(bearings_rad: Array, pins: Sequence[Pin]) -> Array:
    """Reduce the turn to the addressee around each pin whose head is turned less, since that pin overrides it.

    The pin's own correction is too brief for such an angle. The frames of `pins` must not be negative.
    """
    eased_rad, margin = bearings_rad.copy(), round(_PIN_TURN_DURATION_S * FPS)
    for pin in pins:
        last = pin.frame + pin.hold_frames
        frames = np.arange(max(pin.frame - margin, 0), min(last + margin + 1, len(bearings_rad)))
        heading_rad = compute_heading_rad(-compute_head_rotation_matrices(pin.vectors)[:, 1])
        full_rad = bearings_rad[frames]
        pinned_rad = np.clip(heading_rad, full_rad.clip(max=0), full_rad.clip(min=0))
        weights = compute_ease_weights(abs(frames - frames.clip(pin.frame, last)), margin, 0)
        reduced_rad = full_rad + weights * (pinned_rad - full_rad)
        eased_rad[frames] = np.where(abs(reduced_rad) < abs(eased_rad[frames]), reduced_rad, eased_rad[frames])
    return eased_rad
