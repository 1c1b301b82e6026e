"""Articulation: from the network's sound probabilities to viseme and ARKit weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import convolve1d

from ...face import ARKIT_MOUTH_CHANNELS, convert_visemes_to_arkit
from ...speech import ENGLISH, Word
from ...types import Array
from .contacts import compute_lip_contact_weights
from .sounds import SOUND_CLASSES, SOUND_INDEX, SOUND_RATE_HZ
from .spelling import predict_lip_contacts_from_spelling
from .tracks import (
    fill_short_gaps_in_mask,
    find_true_run_ranges,
    resample_track_to_face_fps,
    smooth_track_with_hann_window,
)

MOUTH_LEAD_S = 0.03
"""The mouth takes a shape this long before its sound."""

_SILENCE = SOUND_INDEX["sil"]
_VOWELS = [SOUND_INDEX[name] for name in ("aa", "E", "I", "O", "uh")]
"""The sounds whose opening varies with stress and effort."""
_ROUNDED = [SOUND_INDEX[name] for name in ("O", "U")]
_DOMINANCE_BY_SOUND = {"sil": 0.0, "PP": 0.05, "DD": 0.55, "kk": 0.45, "nn": 0.5, "SS": 1.3, "CH": 1.5, "U": 1.5}
_DOMINANCE = np.array([_DOMINANCE_BY_SOUND.get(name, 1.0) for name in SOUND_CLASSES], np.float32)
"""After Cohen and Massaro (1993): a tongue consonant constrains the lips little, so its neighbours show through."""
_ANTICIPATION_KERNEL = np.concatenate([np.linspace(0.02, 0.16, 8), np.zeros(9)])
"""Spreads lip rounding over the preceding 8 frames."""
_CENTRAL_VOWEL_OPENING = 0.6
_MIN_RELATIVE_WEIGHT = 0.2
"""A viseme below this fraction of the frame's strongest is dropped: it would be invisible, and would cost keys."""
_MAX_SILENCE_PROBABILITY = 0.4
_MIN_REST_FRAMES, _ONSET_DELAY_FRAMES, _FADE_RADIUS_FRAMES = 21, 3, 1
"""After a pause of `_MIN_REST_FRAMES`, the delay cancels the lead and the fade, so the mouth opens with the sound."""
_MIN_SPEECH_FRAMES, _MIN_PAUSE_S = 4, 0.15
_MAX_JAW_LAG = 0.12


def generate_lip_sync_weights(
    probabilities: Array, opening: Array, speaking: Array, words: Sequence[Word] = (), language: str = ENGLISH
) -> tuple[Array, Array]:
    """Return frames x `VISEME_CHANNELS` and frames x `ARKIT_MOUTH_CHANNELS`.

    `probabilities` is steps x `SOUND_CLASSES`. For each frame, `opening` scales the vowels and `speaking` everything.
    The spelling of `words`, if there are any, guides the lips' contacts.
    """
    sounds = resample_track_to_face_fps(probabilities, SOUND_RATE_HZ, len(opening), MOUTH_LEAD_S)
    is_speech = _detect_active_speech_frames(sounds[:, _SILENCE])
    is_resting = _find_resting_mouth_frames(is_speech)
    activity = smooth_track_with_hann_window(is_speech & ~is_resting, _FADE_RADIUS_FRAMES)
    shapes = _blend_viseme_weights(sounds, opening) * activity[:, None]
    visemes, contacts = shapes.copy(), dict[str, Array]()
    words = [replace(word, start_s=word.start_s - MOUTH_LEAD_S, end_s=word.end_s - MOUTH_LEAD_S) for word in words]
    for name in ("FF", "PP"):
        contacts[name] = compute_lip_contact_weights(
            sounds[:, SOUND_INDEX[name]], name, predict_lip_contacts_from_spelling(words, language, name), ~is_resting
        )
        visemes *= 1 - contacts[name][:, None]
        visemes[:, SOUND_INDEX[name]] += contacts[name]
    arkit = convert_visemes_to_arkit(visemes)
    _coarticulate_lip_closures(arkit, convert_visemes_to_arkit(shapes), contacts["PP"])
    visemes *= speaking[:, None]
    visemes[:, _SILENCE] = 1 - visemes.sum(1)
    return visemes.clip(0, 1), (arkit * speaking[:, None]).clip(0, 1)


def _detect_active_speech_frames(silence_probability: Array) -> Array:
    """Drop isolated clicks, and keep the mouth active through the short gaps within a phrase."""
    is_speech = silence_probability < _MAX_SILENCE_PROBABILITY
    for start, stop in find_true_run_ranges(is_speech):
        is_speech[start:stop] = stop - start >= _MIN_SPEECH_FRAMES
    return fill_short_gaps_in_mask(is_speech, _MIN_PAUSE_S)


def _find_resting_mouth_frames(is_speech: Array) -> Array:
    """Return a mask of the long pauses, and of the silence at both ends of the take."""
    is_resting = np.zeros_like(is_speech)
    for start, stop in find_true_run_ranges(~is_speech):
        if stop - start >= _MIN_REST_FRAMES or start == 0 or stop == len(is_speech):
            is_resting[start : stop + _ONSET_DELAY_FRAMES] = True
    return is_resting


def _blend_viseme_weights(sounds: Array, opening: Array) -> Array:
    """Return frames x `VISEME_CHANNELS` without the lips' contacts. Rows sum to at most 1, and silence is 0."""
    weights = np.square(sounds)
    weights *= _DOMINANCE / weights.sum(1, keepdims=True)
    weights[:, _ROUNDED] += convolve1d(weights[:, _ROUNDED], _ANTICIPATION_KERNEL, axis=0, mode="constant")
    weights = smooth_track_with_hann_window(weights, 3)
    weights = (weights - _MIN_RELATIVE_WEIGHT * weights.max(1, keepdims=True)).clip(0)
    weights /= weights.sum(1, keepdims=True) + 0.01
    weights[:, _VOWELS] *= opening[:, None]
    weights[:, SOUND_INDEX["aa"]] += _CENTRAL_VOWEL_OPENING * weights[:, SOUND_INDEX["uh"]]
    visemes = weights[:, : SOUND_INDEX["uh"]]
    return visemes / np.maximum(visemes.sum(1, keepdims=True), 1)


def _coarticulate_lip_closures(arkit: Array, surrounding: Array, closure: Array) -> None:
    """Edit `arkit` in place: closed lips keep the rounding of `surrounding`, and the slower jaw stays slightly open."""
    jaw, close, pucker = map(ARKIT_MOUTH_CHANNELS.index, ("jawOpen", "mouthClose", "mouthPucker"))
    arkit[:, pucker] += 0.7 * closure * surrounding[:, pucker]
    arkit[:, close] = closure * (smooth_track_with_hann_window(arkit[:, jaw], 4) - arkit[:, jaw]).clip(0, _MAX_JAW_LAG)
    arkit[:, jaw] += arkit[:, close]
