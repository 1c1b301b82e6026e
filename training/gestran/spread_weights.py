"""Loss weights that counter the translator's regression to the mean pose.

Free-running output drifts towards mid-height poses, and underrepresents both a resting hand and a wide or high one.
Weighting each step by where the wrists go next (reward-weighted regression) makes those continuations more likely.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from ...core import pose
from ...core.skeleton import ARM_VECTORS, FPS
from ...core.types import Array
from ..metrics.human_range import compute_wrist_offsets

_LOOKAHEAD_FRAMES = 2 * FPS
_VARIANCE_FLOOR = 0.03
"""In squared arm lengths. It keeps the weights near 1 where the hands barely move, as for a listener."""


def compute_spread_weights(codes: Array, meanings: Array, exponent: float) -> Array:
    """Return a weight for each of a recording's frames x `CODE_SIZE` `codes`.

    It is the wrists' upcoming squared distance from their mean position, raised to `exponent` and scaled to a mean of
    1. Around nonzero `meanings` it is 1, so that those gestures keep their form.
    """
    arms = codes[:, pose.ARM].astype(np.float32).reshape(-1, *ARM_VECTORS.shape, 3)
    wrists = compute_wrist_offsets(arms)
    squared_distances = np.square(wrists - wrists.mean(0)).sum((1, 2))
    upcoming = uniform_filter1d(squared_distances, _LOOKAHEAD_FRAMES, mode="nearest", origin=-(_LOOKAHEAD_FRAMES // 2))
    weights = (upcoming + _VARIANCE_FLOOR) ** exponent
    return np.where(maximum_filter1d(meanings > 0, FPS), 1, weights / weights.mean()).astype(np.float32)
