"""The scope of English negation, from cue phrases and clause boundaries, in the manner of NegEx.

The scope is an input of trained models, which learn the gestures that it cancels. A scope that is too long costs a
gesture, and one that is too short performs the opposite of the sentence, so ambiguous cases stay in scope.
"""

import re
import tomllib
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from .normalization import normalize_word, split_trailing_punctuation

_TABLES = tomllib.loads(Path(__file__).with_name("negation.toml").read_text("utf-8"))
_CONTRACTION = re.compile(r"\w+n't|cannot|(?:do|does|did|is|are|was|were|has|have|had|ca|wo|ai|[cw]ould|should)nt")
_NEGATIVE_PREFIX = re.compile(r"(?:not|non|never)-")
_SENTENCE_END, _CLAUSE_END = re.compile(r"[.!?;:]"), re.compile(r"[.!?;:,\u2026\u2013\u2014]|--")
_MAX_SCOPE_WORDS, _MAX_PARENTHESIS_WORDS, _MAX_LIST_WORDS, _MAX_FRONTED_WORDS = 16, 7, 4, 4


def _expand_negation_phrase_patterns(table_name: str) -> set[tuple[str, ...]]:
    patterns = (pattern.split() for pattern in _TABLES[table_name].split(","))
    return {phrase for slots in patterns for phrase in product(*(slot.split("|") for slot in slots))}


_CUES, _PSEUDO_CUES, _TERMINATORS, _POSTPOSED_CUES = map(
    _expand_negation_phrase_patterns, ("cues", "pseudo_cues", "terminators", "postposed_cues")
)
_SUBJECTS, _AUXILIARIES, _BRIDGE_WORDS = (
    frozenset(_TABLES[name].split()) for name in ("subjects", "auxiliaries", "bridge_words")
)
_MAX_PHRASE_WORDS = max(map(len, _CUES | _PSEUDO_CUES | _TERMINATORS | _POSTPOSED_CUES))


def find_negated_words(words: Sequence[str]) -> list[bool]:
    """Return, for each word, whether it is in the scope of a negation. Case is ignored, and punctuation is optional."""
    text = _TokenizedText(words)
    is_negated = [bool(_NEGATIVE_PREFIX.match(token)) for token in text.tokens]
    index = 0
    while index < len(words):
        if pseudo_cue_length := text.get_longest_matching_phrase_length(_PSEUDO_CUES, index):
            index += pseudo_cue_length
            continue
        cue_length = text.get_longest_matching_phrase_length(_CUES, index)
        if cue_length and not text.is_negative_question(index):
            for negated_index in text.find_negation_scope_word_indices(index + cue_length):
                is_negated[negated_index] = True
        for negated_index in text.find_negated_words_before_cue(index):
            is_negated[negated_index] = True
        index += cue_length or 1
    return is_negated


class _TokenizedText:
    """Normalized words, in which every negative contraction is "n't", and the punctuation after each."""

    def __init__(self, words: Sequence[str]) -> None:
        self.tokens = ["n't" if _CONTRACTION.fullmatch(token) else token for token in map(normalize_word, words)]
        suffixes = [split_trailing_punctuation(word)[1].replace("...", "\u2026") for word in words]
        self.ends_sentence = [bool(_SENTENCE_END.search(suffix)) for suffix in suffixes]
        self.ends_clause = [bool(_CLAUSE_END.search(suffix)) for suffix in suffixes]
        if words:
            self.ends_sentence[-1] = self.ends_clause[-1] = True

    def get_longest_matching_phrase_length(self, phrases: set[tuple[str, ...]], start: int) -> int:
        """Return the length of the longest of `phrases` at index `start` that is within one clause, or else 0."""
        length = 0
        for stop in range(start + 1, min(start + _MAX_PHRASE_WORDS, len(self.tokens)) + 1):
            if tuple(self.tokens[start:stop]) in phrases:
                length = stop - start
            if self.ends_clause[stop - 1]:
                break
        return length

    def is_negative_question(self, index: int) -> bool:
        """Whether the cue at `index` opens a clause such as "Isn't it huge?", which affirms its predicate."""
        opens_clause = index == 0 or self.ends_clause[index - 1]
        is_inverted = (
            self.tokens[index] == "n't" and not self.ends_clause[index] and self.tokens[index + 1] in _SUBJECTS
        )
        return opens_clause and is_inverted

    def find_negation_scope_word_indices(self, start: int) -> range:
        """Return the indices that are negated by a cue that ends before index `start`."""
        index = start
        while index < start + _MAX_SCOPE_WORDS and not self.ends_sentence[index - 1]:
            if self.ends_clause[index - 1]:
                resume_index = self._skip_parenthetical_words(index) or self._skip_to_end_of_word_enumeration(index)
                if not resume_index:
                    break
                index = resume_index
            if self._does_word_end_negation_scope(index):
                break
            index += 1
        return range(start, index)

    def find_negated_words_before_cue(self, index: int) -> range:
        """Return the indices of a fronted predicate, if `index` starts the cue of a clause such as "Big it is not"."""
        length = self.get_longest_matching_phrase_length(_POSTPOSED_CUES, index)
        if length and self.ends_clause[index + length - 1]:
            for start in range(index - 1, max(index - _MAX_FRONTED_WORDS, 0) - 1, -1):
                if start == 0 or self.ends_clause[start - 1]:
                    return range(start, index)
        return range(0)

    def _does_word_end_negation_scope(self, index: int) -> bool:
        joins_last_word = self.tokens[index] == "and" and not self.ends_clause[index] and self.ends_clause[index + 1]
        is_complement = self.tokens[index] in _SUBJECTS and self.tokens[index - 1] in _BRIDGE_WORDS
        is_comparison = self.tokens[index - 1 : index + 1] == ["as", "though"]
        return bool(self.get_longest_matching_phrase_length(_TERMINATORS, index)) and not (
            joins_last_word or is_complement or is_comparison
        )

    def _skip_parenthetical_words(self, start: int) -> int:
        """Return the index after the parenthesis of "is not, in my view, big" or the pause of "is not... big", or 0."""
        if self.tokens[start - 1] not in _AUXILIARIES or self.tokens[start] == "but":
            return 0
        for index in range(start, start + _MAX_PARENTHESIS_WORDS):
            if self.ends_sentence[index]:
                return start if index - start < 2 and self.tokens[start] not in _SUBJECTS else 0
            if self.ends_clause[index]:
                return 0 if self.tokens[index + 1] in _SUBJECTS else index + 1
        return 0

    def _skip_to_end_of_word_enumeration(self, start: int) -> int:
        """Return the index of the "or" that closes a list such as "not long, wide or tall", or else 0."""
        for index in range(start, start + _MAX_LIST_WORDS):
            if self.tokens[index] in ("or", "nor"):
                return index
            if (
                self.ends_sentence[index]
                or self.tokens[index] in _SUBJECTS
                or self._does_word_end_negation_scope(index)
            ):
                break
        return 0
