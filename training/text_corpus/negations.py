"""Negation augmentation for the tasks that train on text alone."""

from collections.abc import Sequence

import numpy as np

from .lexicon import drop_gestures_of_negated_words, label_words_with_gesture_meanings
from .lines import ScriptLine

_PREDICATE_PHRASES = (
    *("not", "never", "no", "hardly", "scarcely", "not very", "not at all", "by no means", "far from", "anything but"),
    *("without", "no longer", "nowhere near", "neither", "isn't", "cannot", "not only", "not just", "no doubt"),
)
_CLAUSE_PHRASES = (
    *("I don't think", "Nobody said that", "It is not true that", "I doubt that", "She never claimed that"),
    *("No,", "No doubt", "It was not easy, but", "He didn't mind, because", "That is not so."),
)
"""Both lists end with phrases that contain a cue and negate nothing after them."""


def insert_negation_phrases(lines: Sequence[ScriptLine], count: int) -> list[ScriptLine]:
    """Return `count` fixed variants of `lines`, each with a phrase before the line or before a labelled word.

    The meaning of that word is drawn uniformly, since pronouns have half of all labels.
    """
    occurrences: dict[str, list[tuple[ScriptLine, int]]] = {}
    for line in lines:
        for index, meaning in enumerate(line.meanings):
            if meaning:
                occurrences.setdefault(meaning, []).append((line, index))
    rng, groups, variants = np.random.default_rng(0), list(occurrences.values()), list[ScriptLine]()
    for group in (groups[index] for index in rng.integers(len(groups), size=count)):
        line, word_index = group[rng.integers(len(group))]
        position, phrases = (word_index, _PREDICATE_PHRASES) if rng.random() < 0.6 else (0, _CLAUSE_PHRASES)
        phrase = phrases[rng.integers(len(phrases))].split()
        words = (*line.words[:position], *phrase, *line.words[position:])
        phrase_meanings = label_words_with_gesture_meanings(words)[position : position + len(phrase)]
        meanings = (*line.meanings[:position], *phrase_meanings, *line.meanings[position:])
        variants.append(ScriptLine(words, tuple(drop_gestures_of_negated_words(words, meanings))))
    return variants
