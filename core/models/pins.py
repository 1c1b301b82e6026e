"""Crossfading a track to given values at given frames."""

import numpy as np

from ..types import Array


def compute_pinned_pose_blend_weights(
    pin_frames: Array, frame_count: int, fade_frames: float
) -> tuple[Array, list[Array]]:
    """Return each frame's count of earlier pins, and the weights of its previous and of its next pin.

    `pin_frames` is ascending. A weight is 1 at its pin, and 0 from the neighbouring pin or `fade_frames` on.
    """
    frames = np.arange(frame_count)
    intervals = np.searchsorted(pin_frames, frames)
    bounds = np.concatenate([[-np.inf], pin_frames, [np.inf]])
    fades = np.minimum(bounds[intervals + 1] - bounds[intervals], fade_frames)
    distances = [np.abs(bounds[intervals + side] - frames) for side in (0, 1)]
    return intervals, [np.cos(np.pi / 2 * (distance / fades).clip(0, 1)) ** 2 for distance in distances]


def crossfade_track_to_pinned_values(track: Array, pin_frames: Array, pin_values: Array, fade_frames: float) -> Array:
    """Return a convex combination of `track` (frames x channels) and `pin_values` (pins x channels)."""
    if not len(pin_frames):
        return track
    intervals, (previous, following) = compute_pinned_pose_blend_weights(pin_frames, len(track), fade_frames)
    padded = np.concatenate([pin_values[:1], pin_values, pin_values[-1:]])
    to_previous, to_following = padded[intervals] - track, padded[intervals + 1] - track
    return track + previous[:, None] * to_previous + following[:, None] * to_following
