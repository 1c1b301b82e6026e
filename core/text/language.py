"""Identify a text's language from its script and its stop words.

The text decides, not the audio: meanings are read from words, and a recogniser can mistake an accent for a language.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from ..speech import ENGLISH
from .normalization import normalize_word

UNDETERMINED_LANGUAGE = "und"
"""ISO 639's code, here for a text in a non-Latin script whose stop words identify no language."""
_SHORT_ENGLISH_WORDS = "a i ah am an as at be by do eh go he hi if in is it me my no of oh ok on or so to up us we"
"""The library's English list also has every country code, many of which are frequent words of other languages."""
_FOREIGN_WORDS_IN_ENGLISH_LIST = ("que", "con", "com", "non")
_LATIN_LETTER = re.compile(r"[a-z\u00c0-\u024f\u1e00-\u1eff]")
_MIN_FOREIGN_WORDS, _MIN_FOREIGN_FRACTION = 2, 0.12
_MIN_WORDS = 4
"""In a text of this many words that has no stop word unique to English, one foreign stop word is enough."""


@cache
def _load_stop_words() -> dict[str, frozenset[str]]:
    import stopwordsiso

    languages = sorted(stopwordsiso.langs() - {"br"})  # The Breton list has many English words.
    stop_words = {language: frozenset(stopwordsiso.stopwords(language)) for language in languages}
    english = {word for word in stop_words[ENGLISH] if len(word) > 2 and word not in _FOREIGN_WORDS_IN_ENGLISH_LIST}
    return stop_words | {ENGLISH: frozenset(english.union(_SHORT_ENGLISH_WORDS.split()))}


def detect_language(words: Sequence[str]) -> str:
    """Return an ISO 639 code. It is English unless the evidence for another language is clear."""
    counts = Counter(word for word in map(normalize_word, words) if word[:1].isalpha())
    stop_words = _load_stop_words()
    english = stop_words[ENGLISH].intersection(counts)
    best_language, best_margin = ENGLISH, 0
    for language, candidates in stop_words.items():
        # A word on both lists, such as "no", is evidence for neither language.
        foreign_words = candidates.intersection(counts) - english
        foreign_count = sum(counts[word] for word in foreign_words)
        margin = foreign_count - 2 * sum(counts[word] for word in english - candidates)
        is_frequent = foreign_count >= _MIN_FOREIGN_FRACTION * counts.total()
        has_evidence = len(foreign_words) >= _MIN_FOREIGN_WORDS or (english <= candidates and len(counts) >= _MIN_WORDS)
        if has_evidence and is_frequent and margin > best_margin:
            best_language, best_margin = language, margin
    latin_count = sum(count for word, count in counts.items() if _LATIN_LETTER.match(word))
    return UNDETERMINED_LANGUAGE if best_language == ENGLISH and latin_count < counts.total() / 2 else best_language
