"""Detects the lips' contacts from the network's probabilities, with the words' spelling as a prior."""

from collections.abc import Sequence

import numpy as np

from ...types import Array
from .spelling import SpelledWord
from .tracks import FACE_FPS, add_smooth_pulse_to_track, fill_short_gaps_in_mask, find_true_run_ranges

_THRESHOLD_BY_SOUND = {"PP": 0.12, "FF": 0.3}
"""A missed contact is more visible than an extra one, so the thresholds are below one half."""
_UNSPELLED_THRESHOLD = 0.85
"""Applies where the spelling has no contact. Clear acoustic evidence thus still overrides a wrong text."""
_MIN_SPELLED_PROBABILITY = 0.002
"""Below this peak, a letter counts as silent."""
_PEAK_FRACTION, _PEAK_RADIUS_FRAMES = 0.5, 6
_TIME_DEVIATION_S, _TIME_DEVIATION_PER_WORD_S = 0.04, 0.08
"""The standard deviation of a predicted contact's time: a constant, plus a fraction of the word's duration."""
_SEARCH_DEVIATIONS = 2.5
_MIN_EVIDENCE = 3.0
"""The minimum sum of probability / threshold over a contact's frames."""
_MIN_CONTACT_FRAMES, _MAX_CONTACT_GAP_S, _RAMP_S = 4, 0.03, 0.05
"""Four frames span 50 ms, so a contact includes a frame at 24 fps."""


def compute_lip_contact_weights(
    probability: Array, sound_name: str, words: Sequence[SpelledWord], can_move: Array
) -> Array:
    """Return a track that is exactly 1 on each contact of `sound_name`, however uncertain the network is.

    The times of `words` are on the clock of the frames. The track is 0 on the frames where `can_move` is false.
    """
    evidence = probability / _compute_contact_thresholds(probability, _THRESHOLD_BY_SOUND[sound_name], words)
    track = np.zeros(len(probability), np.float32)
    for start, stop in find_true_run_ranges(fill_short_gaps_in_mask(evidence > 1, _MAX_CONTACT_GAP_S)).tolist():
        if evidence[start:stop].sum() > _MIN_EVIDENCE:
            # The end of the sound is its release, during which the lips are already opening.
            first = max(min(start, (start + stop - _MIN_CONTACT_FRAMES + 1) // 2), 0)
            stop = max(stop - 1, first + _MIN_CONTACT_FRAMES)
            # A contact that starts a phrase waits for the mouth to leave its rest.
            first += int(can_move[first : stop + _MIN_CONTACT_FRAMES].argmax())
            add_smooth_pulse_to_track(track, first, max(stop, first + _MIN_CONTACT_FRAMES - 1), _RAMP_S, _RAMP_S)
    return track * can_move


def _compute_contact_thresholds(probability: Array, default: float, words: Sequence[SpelledWord]) -> Array:
    """Return each frame's threshold: high within fully spelled words, and below the peak of each predicted contact."""
    thresholds = np.full(len(probability), default, np.float32)
    for word in (word for word in words if word.is_complete):
        thresholds[max(round(word.start_s * FACE_FPS), 0) : max(round(word.end_s * FACE_FPS), 0)] = _UNSPELLED_THRESHOLD
    for word in words:
        deviation = FACE_FPS * (_TIME_DEVIATION_S + _TIME_DEVIATION_PER_WORD_S * (word.end_s - word.start_s))
        earliest = 0
        for center in (time_s * FACE_FPS for time_s in word.contact_times_s):
            start = max(round(center - _SEARCH_DEVIATIONS * deviation), earliest)
            frames = np.arange(start, min(round(center + _SEARCH_DEVIATIONS * deviation), len(probability)))
            if not len(frames):
                continue
            peak = start + int((probability[frames] * np.exp(-0.5 * ((frames - center) / deviation) ** 2)).argmax())
            if probability[peak] > _MIN_SPELLED_PROBABILITY:
                nearby = thresholds[max(peak - _PEAK_RADIUS_FRAMES, 0) : peak + _PEAK_RADIUS_FRAMES + 1]
                np.minimum(nearby, _PEAK_FRACTION * probability[peak], out=nearby)
                earliest = peak + _PEAK_RADIUS_FRAMES
    return thresholds
