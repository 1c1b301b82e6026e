"""Beat consistency (BC; GesTran, eq. 5), with the standard constants from DiffGesture's evaluation."""

from collections.abc import Sequence

import numpy as np

from ...core.skeleton import FPS, normalize_vectors
from ...core.speech import SAMPLE_RATE
from ...core.ted import TED_GESTURE_JOINT_COUNT, reduce_to_ted_gesture_skeleton
from ...core.types import Array

_SIGMA_S = 0.1
# For pairs of bone vectors, the mean absolute change of their angle in the TED data, in units of pi per frame.
_TED_GESTURE_ANGLE_CHANGES = {(3, 4): 0.0034540759, (4, 5): 0.0070434599, (6, 7): 0.0034936243, (7, 8): 0.0072050774}
_TED_EXPRESSIVE_ANGLE_CHANGES = {
    (0, 1): 0.0027804733, (0, 2): 0.0027615475, (1, 3): 0.0059535662, (3, 4): 0.0137647269,
    (5, 6): 0.0227482524, (6, 7): 0.0393073522, (8, 9): 0.0373355225, (9, 10): 0.0377578437,
    (11, 12): 0.0485558957, (12, 13): 0.0329145789, (14, 15): 0.0380022749, (15, 16): 0.0375700742,
    (17, 18): 0.0273384042, (18, 19): 0.0164088625, (17, 5): 0.0031665056, (5, 8): 0.0017252821,
    (8, 14): 0.0018696568, (14, 11): 0.0016072227, (2, 20): 0.0056813462, (20, 21): 0.0132876160,
    (22, 23): 0.0215166956, (23, 24): 0.0339366756, (25, 26): 0.0309429374, (26, 27): 0.0337891839,
    (28, 29): 0.0443232618, (29, 30): 0.0347066373, (31, 32): 0.0336989686, (32, 33): 0.0357316323,
    (34, 35): 0.0262834113, (35, 36): 0.0140718827, (34, 22): 0.0029828346, (22, 25): 0.0015706413,
    (25, 31): 0.0017107440, (31, 28): 0.0014634155, (0, 37): 0.0048734057, (37, 38): 0.0029981388,
    (37, 39): 0.0030240598, (38, 40): 0.0009890805, (39, 41): 0.0012279649, (4, 42): 0.0473246351,
    (21, 43): 0.0447229221,
}  # fmt: skip
_PALM_VECTOR_PAIRS = np.array([(11, 17), (28, 34)])
"""Their cross products are vectors 42 and 43."""


def detect_motion_beats(windows: Array, joint_count: int) -> Array:
    """Return a windows x frames mask of the local minima of joint angle speed, for windows x frames x 42 x 3."""
    if joint_count == TED_GESTURE_JOINT_COUNT:
        vectors, mean_changes, threshold = reduce_to_ted_gesture_skeleton(windows), _TED_GESTURE_ANGLE_CHANGES, 0.03
    else:
        palms = np.cross(windows[..., _PALM_VECTOR_PAIRS[:, 0], :], windows[..., _PALM_VECTOR_PAIRS[:, 1], :])
        vectors, mean_changes, threshold = np.concatenate([windows, palms], -2), _TED_EXPRESSIVE_ANGLE_CHANGES, 0.001
    angles = np.arccos(normalize_vectors(vectors)[..., list(mean_changes), :].prod(-2).sum(-1).clip(-1, 1)) / np.pi
    speed = (np.abs(np.diff(angles, axis=1)) / list(mean_changes.values())).mean(-1)  # starts at frame 1
    neighbor_differences = np.stack([speed[:, :-2], speed[:, 2:]]) - speed[:, 1:-1]
    is_minimum = (neighbor_differences.min(0) > 0) & (neighbor_differences.max(0) >= threshold)
    return np.pad(is_minimum, ((0, 0), (2, 1)))


def detect_audio_onsets(samples: Array) -> Array:
    """Return the onset times, in seconds, of one window's audio. This needs librosa, from the `train` extra."""
    from librosa.onset import onset_detect

    return onset_detect(y=samples, sr=SAMPLE_RATE, units="time")


def compute_audio_motion_beat_score(beat_masks: Array, onset_times_s: Sequence[Array]) -> float:
    """Return the mean Gaussian proximity, 0 to 1, of each onset to the nearest motion beat in its window.

    Windows without motion beats are ignored. The result is NaN if no window has both a beat and an onset.
    """
    distances_s = [
        np.abs(onsets_s[:, None] - np.flatnonzero(beat_mask) / FPS).min(1)
        for beat_mask, onsets_s in zip(beat_masks, onset_times_s, strict=True)
        if beat_mask.any() and len(onsets_s)
    ]
    return float(np.exp(-0.5 * (np.concatenate(distances_s) / _SIGMA_S) ** 2).mean()) if distances_s else np.nan
