"""Semantic-aware accuracy (SAA; SEEG, section 4): how often the prompter assigns a window the class of its words."""

from collections.abc import Sequence

import numpy as np

from ...core.gestures import CLASS_BY_MEANING, GESTURE_CLASSES
from ...core.skeleton import FPS
from ...core.speech import Word
from ...core.types import Array
from ..text_corpus.lexicon import label_words_with_gesture_meanings

NO_CLASS = -1


def get_majority_word_class_per_window(words: Sequence[Word], window_frames: Array) -> Array:
    """Return the majority class of the words in each row of `window_frames` (windows x frame indices), or `NO_CLASS`.

    In the paper, every word votes for the nearest of 25 gallery words. Here only the words in the lexicon vote.
    """
    meanings = label_words_with_gesture_meanings([word.text for word in words])
    one_hot = np.array(
        [[CLASS_BY_MEANING.get(meaning or "") == name for name in GESTURE_CLASSES] for meaning in meanings]
    )
    word_frames = np.array([word.start_s * FPS for word in words])
    votes = np.zeros((len(window_frames), len(GESTURE_CLASSES)))
    for index in np.flatnonzero(one_hot.any(-1)):
        window_mask = (window_frames[:, 0] <= word_frames[index]) & (word_frames[index] < window_frames[:, -1] + 1)
        # A small penalty breaks ties in favour of the word nearest to the window's centre.
        center_distances = np.abs(word_frames[index] - window_frames[window_mask].mean(1, keepdims=True))
        votes[window_mask] += (1 - 1e-3 * center_distances) * one_hot[index]
    return np.where(votes.any(1), votes.argmax(1), NO_CLASS)


def compute_gesture_class_accuracies(class_probabilities: Array, classes: Array) -> dict[str, float]:
    """Return percentages: `SAA` over all windows that have a class, and one per class. NaN for an empty group."""
    is_correct = class_probabilities.argmax(1) == classes
    masks = {"SAA": classes != NO_CLASS} | {name: classes == index for index, name in enumerate(GESTURE_CLASSES)}
    return {name: 100 * float(is_correct[mask].mean()) if mask.any() else np.nan for name, mask in masks.items()}


def select_most_confident_windows(ground_truth_probabilities: Array) -> Array:
    """Return the sorted indices of the half of the windows that the prompter classifies most confidently (SatTED)."""
    ranking = np.argsort(-ground_truth_probabilities.max(1), kind="stable")
    return np.sort(ranking[: (len(ranking) + 1) // 2])
