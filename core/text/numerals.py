"""Number words for small numerals, so that the models treat "2nd" as they treat "second"."""

import re

_CARDINALS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_ORDINALS = ("zeroth", "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_SMALL_NUMERAL = re.compile(
    r"[\"'(\[\u2018\u201c]*#?(?P<value>10|[0-9])(?P<ordinal>st|nd|rd|th)?(?P<punctuation>[^\w%\u00b0\u20ac\u00a3$]*)",
    re.IGNORECASE,
)


def spell_numeral(word: str) -> str:
    """Spell a cardinal or ordinal from 0 to 10, keeping the punctuation after it: `"#3,"` gives `"three,"`.

    Any other word is returned unchanged, including `"2,000"`, `"2.5"`, `"$2"` and `"2%"`.
    """
    match = _SMALL_NUMERAL.fullmatch(word.strip())
    if not match:
        return word
    return (_ORDINALS if match["ordinal"] else _CARDINALS)[int(match["value"])] + match["punctuation"]
