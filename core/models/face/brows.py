"""Procedural brows, which move on stressed syllables and on questions."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d

from ...speech import Word
from ...types import Array
from .styles import FaceStyle
from .tracks import FACE_FPS, add_smooth_pulse_to_track, convert_seconds_to_face_frames, smooth_track_with_hann_window

_QUESTION_END = re.compile(r"[?\uff1f\u061f]\W*$")
_MIN_ACCENT_INTERVAL_S, _HEAD_SEARCH_S, _END_FADE_S = 1.3, 0.15, 0.2
_NOD_SPEED_RAD_S = np.radians(40)


def generate_eyebrow_motion(
    stresses: Array,
    head_frames: Array,
    words: Sequence[Word],
    energy: Array,
    style: FaceStyle,
    rng: np.random.Generator,
) -> Array:
    """Return frames x `BROW_CHANNELS`, at rest on the first and the last frame.

    `stresses` has the prominence of each of the character's stressed syllables on its frame, and 0 elsewhere.
    """
    frame_count = len(stresses)
    rise, frown = np.zeros((2, frame_count), np.float32)
    elevation = head_frames[:, 2, 1]
    nod_speed = smooth_track_with_hann_window(
        np.abs(np.diff(elevation, prepend=elevation[:1])) * FACE_FPS / _NOD_SPEED_RAD_S, 3
    )
    radius = convert_seconds_to_face_frames(_HEAD_SEARCH_S)
    scores = stresses * (1 + maximum_filter1d(nod_speed, 2 * radius + 1).clip(max=1.5)) * (1 + 0.3 * energy)
    candidates = _find_separated_peaks(scores, convert_seconds_to_face_frames(_MIN_ACCENT_INTERVAL_S))
    fraction = style.brow_accent_fraction * (1 + 0.5 * energy[candidates].sum() / max(len(candidates), 1))
    for frame in np.sort(candidates[np.argsort(-scores[candidates])[: round(fraction * len(candidates))]]):
        first = max(frame - radius, 0)
        peak = first + int(nod_speed[first : frame + radius // 2].argmax())
        height = style.brow_height * (1 + 0.4 * float(energy[frame])) * rng.uniform(0.65, 1.1)
        track = frown if rng.random() < style.frown_probability else rise
        add_smooth_pulse_to_track(
            track,
            peak,
            peak + convert_seconds_to_face_frames(rng.uniform(0.12, 0.45)),
            0.17,
            rng.uniform(0.3, 0.5),
            height,
        )
    question = np.zeros(frame_count, np.float32)
    for word in (word for word in words if _QUESTION_END.search(word.text)):
        start, stop = (
            convert_seconds_to_face_frames(min(word.start_s, word.end_s - 0.5)),
            convert_seconds_to_face_frames(word.end_s + 0.35),
        )
        add_smooth_pulse_to_track(question, start, stop, 0.25, 0.5)
    rise = np.maximum(rise, question * (0.25 + style.brow_height) * (1 + 0.3 * energy))
    frown *= 1 - question
    outer, asymmetry = rise * style.outer_brow_ratio, rng.uniform(-0.12, 0.12)
    weights = np.column_stack([rise, outer * (1 + asymmetry), outer * (1 - asymmetry), frown, frown])
    envelope, fade = np.zeros(frame_count), convert_seconds_to_face_frames(_END_FADE_S)
    add_smooth_pulse_to_track(envelope, fade, frame_count - fade, _END_FADE_S, _END_FADE_S)
    return weights.clip(0, 1) * envelope[:, None]


def _find_separated_peaks(scores: Array, min_distance: int) -> Array:
    """Return the highest local maxima that are `min_distance` apart. Importing scipy.signal would slow a cold start."""
    is_peak = np.pad((scores[1:-1] > scores[:-2]) & (scores[1:-1] >= scores[2:]), 1)
    peaks = np.flatnonzero(is_peak)
    for peak in peaks[np.argsort(scores[peaks])[::-1]].tolist():
        if is_peak[peak]:
            is_peak[max(peak - min_distance + 1, 0) : peak + min_distance] = False
            is_peak[peak] = True
    return np.flatnonzero(is_peak)
