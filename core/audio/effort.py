"""Vocal effort, from a murmur to a shout, estimated from the speech features."""

import numpy as np

from ..skeleton import FPS
from ..types import Array
from .features import ACTIVE, VOICING, convert_features_to_band_power

_LOW_BANDS, _HIGH_BANDS = slice(1, 3), slice(3, 6)
"""250 to 700 Hz and 700 to 2500 Hz. Effort flattens the spectrum, and a telephone passes both ranges."""
_NEUTRAL_BALANCE_DB = -10.5
"""The high bands' power relative to the low bands', in read speech."""
_FULL_EFFORT_DB = 14.0
_DEAD_ZONE = 0.2
"""Microphones and voices differ by this much at equal effort."""
_WINDOW = np.hanning(4 * FPS + 1)


def estimate_vocal_effort(features: Array) -> Array:
    """Return a value from -1 (murmur) to 1 (shout) for each row of `features`, and 0 for ordinary speech and silence.

    It sums the spectral balance and the level relative to the rest of the recording, so the gain has no effect.
    """
    weights = features[:, VOICING] * features[:, ACTIVE]
    if not weights.any():
        return np.zeros(len(features))
    power = convert_features_to_band_power(features)
    level_db = 10 * np.log10(power.sum(1))
    balance_db = 10 * np.log10(power[:, _HIGH_BANDS].sum(1) / power[:, _LOW_BANDS].sum(1))
    excess_db = level_db - np.average(level_db, weights=weights) + balance_db - _NEUTRAL_BALANCE_DB
    effort = (
        _smooth_vocal_effort_track(excess_db * weights) / (_smooth_vocal_effort_track(weights) + 0.5) / _FULL_EFFORT_DB
    )
    return (effort - effort.clip(-_DEAD_ZONE, _DEAD_ZONE)).clip(-1, 1)


def _smooth_vocal_effort_track(track: Array) -> Array:
    return np.convolve(track, _WINDOW)[len(_WINDOW) // 2 :][: len(track)]
