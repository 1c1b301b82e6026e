"""Rule-based gesture labels for unlabelled text, and synonym augmentation for labelled text, from `lexicon.toml`."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from ...core.gestures import MEANINGS
from ...core.text.negation import find_negated_words
from ...core.text.normalization import normalize_word
from ...core.text.numerals import spell_numeral
from ..corpus import Recording
from .lines import ScriptLine, read_labelled_script_lines

_LEXICON = tomllib.loads(Path(__file__).with_name("lexicon.toml").read_text("utf-8"))
_AUGMENTATIONS_PER_LINE = 3
_WORD_WITHOUT_PUNCTUATION = re.compile(r"\w(?:.*\w)?")
_CLAUSE_END = re.compile(r"[,.;:!?…—]\W*$")

HELD_OUT_MEANINGS: dict[str, str] = {
    word: meaning for meaning in MEANINGS for word in _LEXICON[meaning].get("held_out", "").split()
}
HELD_OUT_WORDS = frozenset(HELD_OUT_MEANINGS)
"""Synonyms that test generalization. `label_words_with_gesture_meanings` does not label them, so they must be removed
from training text, or a network learns that they have no gesture."""


def _expand_lexicon_phrase_patterns(
    patterns: str, meaning: str | None
) -> Iterator[tuple[tuple[str, ...], tuple[str | None, ...]]]:
    """Yield the words and per-word meanings of every phrase that the comma-separated `patterns` match."""
    for pattern in patterns.split(","):
        slots = pattern.split()
        meanings = tuple(meaning if slot.startswith("*") or len(slots) == 1 else None for slot in slots)
        for words in product(*(slot.lstrip("*").split("|") for slot in slots)):
            yield words, meanings


_SYNONYMS = {
    (meaning, word): group
    for meaning in MEANINGS
    for group in map(str.split, _LEXICON[meaning].get("synonyms", ()))
    for word in group
}
PHRASES: dict[tuple[str, ...], tuple[str | None, ...]] = {
    **{(word,): (meaning,) for meaning, word in _SYNONYMS},
    **dict(
        item for meaning in MEANINGS for item in _expand_lexicon_phrase_patterns(_LEXICON[meaning]["phrases"], meaning)
    ),
    **dict(
        item
        for meaning in MEANINGS
        for item in _expand_lexicon_phrase_patterns(_LEXICON[meaning].get("idioms", ""), None)
    ),
}
"""The per-word meanings of every synonym, phrase and idiom. `^` and `$` denote the start and the end of a clause."""
_MAX_PHRASE_LENGTH = max(map(len, PHRASES))
_INTERROGATIVES = _LEXICON["question"]["interrogatives"].split()
_KEPT_UNDER_NEGATION = frozenset(_LEXICON["kept_under_negation"].split())


def label_words_with_gesture_meanings(words: Sequence[str]) -> list[str | None]:
    """Return a meaning or None for each word. Case is ignored, and punctuation is optional."""
    boundaries = [index + 1 for index, word in enumerate(words[:-1]) if _CLAUSE_END.search(word)]
    clauses = (words[start:stop] for start, stop in zip([0, *boundaries], [*boundaries, len(words)], strict=True))
    meanings = [meaning for clause in clauses if clause for meaning in _label_clause_word_meanings(clause)]
    return drop_gestures_of_negated_words(words, meanings)


def drop_gestures_of_negated_words(words: Sequence[str], meanings: Sequence[str | None]) -> list[str | None]:
    """Return `meanings`, with None for each negated word whose gesture would state the opposite of its sentence."""
    return [
        None if is_negated and meaning not in _KEPT_UNDER_NEGATION else meaning
        for meaning, is_negated in zip(meanings, find_negated_words(words), strict=True)
    ]


def label_transcript_gesture_meanings(recordings: Iterable[Recording]) -> list[ScriptLine]:
    """Label the words of each recording that has any. The gestures that it performs are ignored."""
    transcripts = (tuple(word.text for word in recording.conditions.words) for recording in recordings)
    return [ScriptLine(words, tuple(label_words_with_gesture_meanings(words))) for words in transcripts if words]


def _label_clause_word_meanings(clause: Sequence[str]) -> list[str | None]:
    """Each word gets its label from the longest phrase that contains it."""
    tokens = ("^", *(normalize_word(spell_numeral(word)) for word in clause), "$")
    meanings: list[str | None] = [None] * len(tokens)
    for length in range(1, _MAX_PHRASE_LENGTH + 1):
        for start in range(len(tokens) - length + 1):
            if phrase_meanings := PHRASES.get(tokens[start : start + length]):
                meanings[start : start + length] = phrase_meanings
    interrogative_index = next((index for index, token in enumerate(tokens[:3]) if token in _INTERROGATIVES), None)
    if interrogative_index and "?" in clause[-1]:
        meanings[interrogative_index] = "question"
    return meanings[1:-1]


def substitute_synonyms(line: ScriptLine, rng: np.random.Generator) -> ScriptLine:
    """Replace each labelled word that has synonyms with a random one, and correct a preceding "a" or "an"."""
    words = list(line.words)
    for index, meaning in enumerate(line.meanings):
        if meaning and (group := _SYNONYMS.get((meaning, normalize_word(words[index])))):
            synonym = group[rng.integers(len(group))]
            words[index] = _replace_word_keeping_punctuation(words[index], synonym)
            if index and words[index - 1].lower() in ("a", "an"):
                words[index - 1] = _replace_word_keeping_punctuation(
                    words[index - 1], "an" if synonym[0] in "aeiou" else "a"
                )
    return replace(line, words=tuple(words))


def build_augmented_script_lines() -> list[ScriptLine]:
    """Return the training lines and fixed synonym variants of each, for the tasks that train on text alone."""
    lines, rng = read_labelled_script_lines("train"), np.random.default_rng(0)
    return [*lines, *(substitute_synonyms(line, rng) for line in lines for _ in range(_AUGMENTATIONS_PER_LINE))]


def _replace_word_keeping_punctuation(word: str, replacement: str) -> str:
    """Keep the punctuation and the initial capital of `word`."""
    return _WORD_WITHOUT_PUNCTUATION.sub(
        lambda match: replacement.capitalize() if match[0][0].isupper() else replacement, word
    )
