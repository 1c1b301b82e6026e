"""Makes pins exact, and turns a pin that lasts a range of frames into a moving hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from .. import pose
from ..direction import Pin
from ..skeleton import ARM_VECTORS, FACE_VECTORS, HAND_VECTORS, VECTOR_INDEX, normalize_vectors
from ..types import Array
from .pins import compute_pinned_pose_blend_weights, crossfade_track_to_pinned_values

PIN_FADE_FRAMES = 9
"""The correction at a pin fades out over this many frames on each side."""
_HOLD_PIN_INTERVAL_FRAMES = 8
_HOLD_FADE_FRAMES = 5
_DRIFT_RAMP_FRAMES = 6
_DRIFT_GROUPS = (
    (slice(None), np.radians([1.0, 0.5, 0.7])),
    ([*ARM_VECTORS[0], *HAND_VECTORS[0].ravel()], np.radians([1.3, 0.7, 1.0])),
    ([*ARM_VECTORS[1], *HAND_VECTORS[1].ravel()], np.radians([1.3, 0.7, 1.0])),
    ([VECTOR_INDEX["nose"], *FACE_VECTORS], np.radians([1.8, 1.2, 1.8])),
)
"""The vectors that drift together in a hold, and their largest rotation about each axis."""


def resolve_pin_frame_ranges(pins: Sequence[Pin], frame_count: int) -> Iterator[tuple[Pin, int, int]]:
    """Yield each pin that starts within the take, with its first and its last frame."""
    for pin in pins:
        if -frame_count <= pin.frame < frame_count:
            first = pin.frame % frame_count
            yield pin, first, min(first + max(pin.hold_frames, 0), frame_count - 1)


def expand_holds_to_single_frame_pins(pins: Sequence[Pin], frame_count: int) -> tuple[Pin, ...]:
    """Represent each hold by evenly spaced pins, on which the gesture and posture models can be conditioned."""
    held_pins = _map_held_frames_to_pins(pins, frame_count)
    expanded = (
        replace(pin, frame=frame, hold_frames=0)
        for frame, pin in held_pins.items()
        if not (frame % _HOLD_PIN_INTERVAL_FRAMES and held_pins.get(frame - 1) is pin is held_pins.get(frame + 1))
    )
    return (*expanded, *(pin for pin in pins if pin.hold_frames <= 0))


def apply_moving_holds(vectors: Array, pins: Sequence[Pin], drift: Array) -> Array:
    """Ease into and out of each hold. In it, the pose follows the slow noise of `Conditions.drift`."""
    held_pins = _map_held_frames_to_pins(pins, len(vectors))
    if not held_pins:
        return vectors
    frames = np.array(sorted(held_pins))
    held = np.array([held_pins[frame].vectors for frame in frames], float)
    is_start = np.array([held_pins.get(frame - 1) is not held_pins[frame] for frame in frames])
    edge_frames = frames[is_start | np.roll(is_start, -1)]
    edge_weights = compute_pinned_pose_blend_weights(edge_frames, len(vectors), _DRIFT_RAMP_FRAMES)[1]
    noise = np.tanh(drift[frames]) * (1 - edge_weights[0] - edge_weights[1])[frames, None]
    for number, (indices, amplitudes_rad) in enumerate(_DRIFT_GROUPS):
        held[:, indices] += np.cross(
            (noise[:, 3 * number : 3 * number + 3] * amplitudes_rad)[:, None], held[:, indices]
        )
    blended = crossfade_track_to_pinned_values(
        vectors.reshape(len(vectors), -1), frames, held.reshape(len(frames), -1), _HOLD_FADE_FRAMES
    )
    return normalize_vectors(blended.reshape(vectors.shape)).astype(vectors.dtype)


def _map_held_frames_to_pins(pins: Sequence[Pin], frame_count: int) -> dict[int, Pin]:
    """A hold yields to the pins and holds that start within or just after it, early enough to reach their poses."""
    ranges = sorted(resolve_pin_frame_ranges(pins, frame_count), key=lambda item: (item[0].hold_frames <= 0, item[1]))
    held_pins: dict[int, Pin] = {}
    for pin, first, last in ranges:
        for frame in range(first - _HOLD_FADE_FRAMES, last + _HOLD_FADE_FRAMES + 1):
            held_pins.pop(frame, None)
        if pin.hold_frames > 0:
            held_pins |= dict.fromkeys(range(first, last + 1), pin)
    return held_pins


def correct_vectors_to_pinned_poses(vectors: Array, pins: Array, pin_vectors: Array) -> Array:
    """Remove the error on each of the ascending frames `pins`, fading out within `PIN_FADE_FRAMES`."""
    if not len(pins):
        return vectors
    intervals, weights = compute_pinned_pose_blend_weights(pins, len(vectors), PIN_FADE_FRAMES)
    affected = np.flatnonzero(weights[0] + weights[1] > 1e-6)

    def interpolate_errors_between_pins(errors: Array) -> Array:
        padded = np.concatenate([errors[:1], errors, errors[-1:]]).reshape(len(pins) + 2, -1)
        return sum((weights[side][affected, None] * padded[intervals[affected] + side] for side in (0, 1)), np.zeros(1))

    # Correcting pose codes keeps the palms and the head rigid. A second correction, on vectors, adds what a code cannot
    # represent, such as the proportions of a hand.
    code_errors = pose.encode_bone_vectors_to_pose_code(pin_vectors) - pose.encode_bone_vectors_to_pose_code(
        vectors[pins]
    )
    codes = pose.encode_bone_vectors_to_pose_code(vectors[affected]) + interpolate_errors_between_pins(code_errors)
    vectors = vectors.copy()
    vectors[affected] = pose.PoseDecoder()(torch.from_numpy(codes)).numpy()
    vectors[affected] += interpolate_errors_between_pins(pin_vectors - vectors[pins]).reshape(len(affected), -1, 3)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
