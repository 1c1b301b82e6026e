"""Procedural gaze and blinks."""

import numpy as np

from ...face import GAZE_RANGE_RAD
from ...lower_body import compute_heading_rad
from ...types import Array
from .styles import FaceStyle
from .tracks import FACE_FPS, add_smooth_pulse_to_track, convert_seconds_to_face_frames, smooth_track_with_hann_window

_MIN_AVERSION_PHRASE_S, _MIN_EYE_CONTACT_S = 1.5, 1.5
_SOFT_LIMIT_FRACTION = 0.8
"""Beyond this fraction of `GAZE_RANGE_RAD`, the eyes approach their limit gradually and the gaze leaves its target."""
_BLINK_CLOSE_S, _BLINK_HOLD_FRAMES, _BLINK_OPEN_S = 0.07, 4, 0.17
_MIN_BLINK_INTERVAL_S = 0.6
_HEAD_TURN_SPEED_RAD_S = np.radians(35)
_FIXATION_POINTS_RAD = np.radians([[-1.3, 0.2], [1.3, 0.2], [0, -1.4]])
"""The addressee's eyes and mouth at a conversational distance."""


def plan_gaze_offsets(phrases: Array, frame_count: int, style: FaceStyle, rng: np.random.Generator) -> Array:
    """Return frames x (yaw, pitch) in radians from the gaze target, for phrases x (start, stop) of own speech.

    The gaze is averted at the start of some phrases and is back before their end. The offset is 0 at both ends.
    """
    offsets_rad = np.zeros((frame_count, 2), np.float32)
    fixation_rng, aversion_rng = rng.spawn(2)
    start, point_index = convert_seconds_to_face_frames(0.4), 0
    while (
        stop := start + convert_seconds_to_face_frames(0.35 + fixation_rng.gamma(2, 0.4))
    ) < frame_count - FACE_FPS // 4:
        point_index = (point_index + fixation_rng.integers(1, 3)) % len(_FIXATION_POINTS_RAD)
        offsets_rad[start:stop] = _FIXATION_POINTS_RAD[point_index] * fixation_rng.uniform(0.6, 1.2)
        start = stop
    earliest = convert_seconds_to_face_frames(0.15)
    for phrase_start, phrase_stop in phrases:
        start = max(phrase_start - convert_seconds_to_face_frames(0.1), earliest)
        is_eligible = start - phrase_start < FACE_FPS / 2 and phrase_stop - start > _MIN_AVERSION_PHRASE_S * FACE_FPS
        if is_eligible and aversion_rng.random() < style.aversion_probability:
            stop = start + min(
                convert_seconds_to_face_frames(aversion_rng.uniform(0.6, 1.5)), (phrase_stop - start) // 2
            )
            yaw_deg = aversion_rng.choice([-1, 1]) * aversion_rng.uniform(7, 14)
            offsets_rad[start:stop] += np.radians([yaw_deg, style.aversion_pitch_deg + aversion_rng.uniform(-5, 5)])
            earliest = stop + convert_seconds_to_face_frames(_MIN_EYE_CONTACT_S)
    return smooth_track_with_hann_window(offsets_rad, 1)


def compute_gaze_weights(head_frames: Array, gaze_directions: Array, offsets_rad: Array) -> Array:
    """Return frames x `GAZE_CHANNELS`, for the head's rotations and the directions to look in, both in the world."""
    local = np.einsum("fji,fj->fi", head_frames, gaze_directions)
    pitch_rad = np.arctan2(local[:, 2], np.hypot(local[:, 0], local[:, 1]))
    # The sine fades the yaw of a target behind the head, whose sign would otherwise flip from frame to frame.
    yaw_rad = compute_heading_rad(local)
    yaw_rad = np.where(np.abs(yaw_rad) > np.pi / 2, np.pi / 2 * np.sin(yaw_rad), yaw_rad)
    angles = (np.column_stack([yaw_rad, pitch_rad]) + offsets_rad) / GAZE_RANGE_RAD
    linear, margin = angles.clip(-_SOFT_LIMIT_FRACTION, _SOFT_LIMIT_FRACTION), 1 - _SOFT_LIMIT_FRACTION
    left, up = (linear + margin * np.tanh((angles - linear) / margin)).T
    return np.column_stack([-left, left, left, -left, up, up, -up, -up]).clip(0, 1)


def generate_blinks(
    head_frames: Array, phrases: Array, offsets_rad: Array, rates_per_minute: Array, rng: np.random.Generator
) -> Array:
    """Return the lids' closure for each frame. They are open on the first and the last frame.

    The take is divided into intervals with one expected blink each, which bounds the count in any minute. Within its
    interval, a blink is more probable at the end of a phrase, a head turn or a large saccade.
    """
    frame_count = len(head_frames)
    forward = head_frames[:, :, 1]
    head_speed_rad_s = np.linalg.norm(np.diff(forward, axis=0, prepend=forward[:1]), axis=1) * FACE_FPS
    hazard = 1 + 5 * (head_speed_rad_s / _HEAD_TURN_SPEED_RAD_S - 1).clip(0, 1)
    hazard[1:] += 25 * (np.linalg.norm(np.diff(offsets_rad, axis=0), axis=1) > np.radians(2))
    for _, stop in phrases:
        hazard[stop : stop + convert_seconds_to_face_frames(0.3)] += 14
    hazard[: convert_seconds_to_face_frames(0.2)] = hazard[-convert_seconds_to_face_frames(0.35) :] = 0
    phases = rng.random() + np.cumsum(rates_per_minute, dtype=float) / (60 * FACE_FPS)
    closure, earliest = np.zeros(frame_count, np.float32), 0
    for index in range(int(phases[-1]) + 1):
        start, stop = np.searchsorted(phases, [index, index + 1])
        # An interval that the take cuts off has a blink with a proportionally lower probability.
        coverage = min(phases[-1], index + 1) - max(phases[0], index)
        weights = hazard[max(start, earliest) : stop]
        if weights.any() and rng.random() < coverage:
            frame = max(start, earliest) + int(rng.choice(len(weights), p=weights / weights.sum()))
            add_smooth_pulse_to_track(
                closure, frame, frame + _BLINK_HOLD_FRAMES, _BLINK_CLOSE_S, _BLINK_OPEN_S * rng.uniform(0.8, 1.2)
            )
            earliest = frame + convert_seconds_to_face_frames(_MIN_BLINK_INTERVAL_S)
    return closure
