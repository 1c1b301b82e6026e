"""Euler angles that stay bounded and continuous, including near gimbal lock."""

import numpy as np

from ...core.types import Array
from .quaternions import remove_quaternion_sign_flips
from .signals import apply_smoothstep, smooth_with_hann_window

_SMOOTHING_RADIUS = 3
_WINDING_START_RAD, _WINDING_LIMIT_RAD = np.radians([50, 130])
_GIMBAL_LOCK_MAGNITUDE = 0.05
"""The magnitude at about 4 degrees from gimbal lock."""


def convert_quaternions_to_euler(quaternions: Array, order: str, initial_angles: Array | None = None) -> Array:
    """Convert (frames, 4) to (frames, 3): X, Y, Z in radians, continuous with `initial_angles`.

    A quaternion is treated as two complex numbers. Their phases are half the sum and half the difference of the outer
    angles, and their magnitudes give the middle angle. At gimbal lock one of them is zero.
    """
    i, j, k = map("XYZ".index, order)
    parity = 1 if (j - i) % 3 == 1 else -1
    w, x, y, z = remove_quaternion_sign_flips(quaternions)[:, [0, 1 + i, 1 + j, 1 + k]].T
    y = parity * y
    initial = np.zeros(3) if initial_angles is None else initial_angles
    half_sum, sum_magnitude = _convert_to_signed_polar(w - y + 1j * (x + z), (initial[i] + initial[k]) / 2)
    half_difference, difference_magnitude = _convert_to_signed_polar(
        w + y + 1j * (x - z), (initial[i] - initial[k]) / 2
    )
    middle = parity * np.unwrap(2 * np.arctan2(difference_magnitude, sum_magnitude) - np.pi / 2)
    middle -= 2 * np.pi * np.round((middle[0] - initial[j]) / (2 * np.pi))
    return np.stack([half_sum + half_difference, middle, half_sum - half_difference], 1)[:, np.argsort([i, j, k])]


def _convert_to_signed_polar(points: Array, initial_phase: float) -> tuple[Array, Array]:
    """Return the phases and the magnitudes, which may be negative, of a path of complex `points`.

    A path that circles gimbal lock would add pi to the phase on each pass, and the bone would spin when its keys are
    blended. Such a path is rerouted through the singularity at its closest approach, which causes a brief error.
    """
    unwrapped, magnitudes = np.unwrap(np.angle(points), period=np.pi), abs(points)
    half_turns = np.full(len(points), np.round((unwrapped[0] - initial_phase) / np.pi))
    search_start = 0
    while len(over_limit := np.flatnonzero(abs(unwrapped - np.pi * half_turns)[search_start:] > _WINDING_LIMIT_RAD)):
        end, phases = search_start + over_limit[0], unwrapped - np.pi * half_turns
        start = search_start + np.flatnonzero(abs(phases[search_start:end]) < _WINDING_START_RAD).max(initial=-1) + 1
        half_turns[start + np.argmin(magnitudes[start : end + 1]) :] += np.sign(phases[end])
        search_start = end + 1
    phases = unwrapped - np.pi * smooth_with_hann_window(half_turns, _SMOOTHING_RADIUS)
    lock_weights = apply_smoothstep(magnitudes, 2 * _GIMBAL_LOCK_MAGNITUDE, _GIMBAL_LOCK_MAGNITUDE)
    phases += (smooth_with_hann_window(phases, _SMOOTHING_RADIUS) - phases) * lock_weights
    return phases, np.real(points * np.exp(-1j * phases))
