"""Word normalization for lookups and comparisons.

These functions define the text inputs of trained models, so a change to their results requires retraining.
"""

import re

_STEM_AND_PUNCTUATION = re.compile(r"\W*(\w(?:.*\w)?)(\W*)", re.DOTALL)
_TOKEN = re.compile(r"\w+(?:['-]\w+)*")


def split_trailing_punctuation(word: str) -> tuple[str, str]:
    """Return the text from the first to the last word character, and the punctuation after it.

    Apostrophes become ASCII. If `word` has no word character, the result is `("", word)`.
    """
    match = _STEM_AND_PUNCTUATION.fullmatch(_normalize_apostrophes(word))
    return (match[1], match[2]) if match else ("", word)


def normalize_word(word: str) -> str:
    """Return `word` in lower case without surrounding punctuation: `"U.S.A.,"` gives `"u.s.a"`."""
    return split_trailing_punctuation(word)[0].lower()


def extract_first_word_token(word: str) -> str:
    """Return the first case-folded run of word characters, apostrophes and hyphens: `"And/or"` gives `"and"`."""
    match = _TOKEN.search(_normalize_apostrophes(word).casefold())
    return match[0] if match else ""


def remove_punctuation(word: str) -> str:
    """Return only the word characters of `word`, case-folded: `"Don't!"` gives `"dont"`."""
    return re.sub(r"\W", "", word.casefold())


def _normalize_apostrophes(word: str) -> str:
    return word.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
