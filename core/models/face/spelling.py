"""Where the spelling of timed words predicts a contact of the lips."""

import re
import tomllib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...speech import Word

_NON_LETTER = re.compile(r"[^\w\u0300-\u036f\u3099\u309a]")
_ALPHABETIC_WORD = re.compile(r"[a-z\u00df-\u024f\u0300-\u04ff]+")
"""Latin, Greek and Cyrillic, for which `spellings.toml` lists every contact."""


@dataclass(frozen=True)
class SpelledWord:
    """The contacts of one sound class that a word's letters predict."""

    start_s: float
    end_s: float
    contact_times_s: tuple[float, ...]
    """Estimated from each letter's position in the word."""
    is_complete: bool
    """False if the word may have further contacts, as a numeral or a word with kanji may."""


def predict_lip_contacts_from_spelling(words: Sequence[Word], language: str, sound_name: str) -> list[SpelledWord]:
    """Return the contacts of `sound_name`, "PP" or "FF", in each of `words`. `language` is an ISO 639 code."""
    pattern, spelled_words = _load_lip_contact_pattern(language, sound_name), list[SpelledWord]()
    for word in words:
        letters = _NON_LETTER.sub("", unicodedata.normalize("NFD", word.text.lower()))
        fractions = (sum(match.span()) / 2 / len(letters) for match in pattern.finditer(letters))
        times_s = tuple(word.start_s + fraction * (word.end_s - word.start_s) for fraction in fractions)
        spelled_words.append(SpelledWord(word.start_s, word.end_s, times_s, bool(_ALPHABETIC_WORD.fullmatch(letters))))
    return spelled_words


@cache
def _load_lip_contact_pattern(language: str, sound_name: str) -> re.Pattern[str]:
    tables = tomllib.loads(Path(__file__).with_name("spellings.toml").read_text(encoding="utf-8"))
    return re.compile((tables["default"] | tables.get(language, {}))[sound_name])
