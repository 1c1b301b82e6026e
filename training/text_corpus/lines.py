"""The scripts in `texts/`, with one utterance per line. Their gestures are model-labelled.

`{big:enormous}` labels the word on which a gesture peaks. `{!no:no} doubt` labels a trap (a hard negative): a word that
has that gesture in its literal sense, but has none in this context.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...core.errors import CospeechError
from ...core.gestures import MEANINGS

SCRIPT_SPLITS = (
    *("train", "test", "synonyms", "unseen", "idioms", "negated", "affirmative"),
    *("final_synonyms", "final_idioms", "final_pronouns"),
)
"""Only the lines of the first are used in training. The others are plain sentences, two sets with held-out synonyms,
idioms, and negated sentences with their positive forms. Most of the idioms also occur in the lexicon, which training
does use. No setting is tuned on the `final` splits."""
_TEXT_DIRECTORY = Path(__file__).with_name("texts")
_LABEL_MARKUP = re.compile(r"\{(?P<trap>!?)(?P<meaning>\w+):(?P<word>[^{}]+)\}")


@dataclass(frozen=True)
class ScriptLine:
    """One utterance, with a gesture meaning or None for each word."""

    words: tuple[str, ...]
    """With their original case and punctuation."""
    meanings: tuple[str | None, ...]
    traps: tuple[tuple[int, str], ...] = ()
    """For each trap, the word's index and the meaning of its literal sense."""

    @property
    def text(self) -> str:
        """The line without markup."""
        return " ".join(self.words)

    @classmethod
    def parse_gesture_meaning_markup(cls, markup: str) -> Self:
        """Raises `CospeechError` for an unknown meaning or a malformed label."""
        labels = [_LABEL_MARKUP.search(token) for token in markup.split()]
        words = tuple(_LABEL_MARKUP.sub(r"\g<word>", token) for token in markup.split())
        if any(label and label["meaning"] not in MEANINGS for label in labels) or set("{}") & set("".join(words)):
            raise CospeechError(f"Write each label as {{meaning:word}} with one of {', '.join(MEANINGS)}: {markup}")
        return cls(
            words,
            tuple(label["meaning"] if label and not label["trap"] else None for label in labels),
            tuple((index, label["meaning"]) for index, label in enumerate(labels) if label and label["trap"]),
        )


def read_labelled_script_lines(split: str) -> list[ScriptLine]:
    """Parse `texts/<split>*.txt` in file name order, skipping blank lines and `#` comments."""
    if split not in SCRIPT_SPLITS:
        raise CospeechError(f"There is no script split '{split}'. Choose one of: {', '.join(SCRIPT_SPLITS)}.")
    paths = sorted(_TEXT_DIRECTORY.glob(f"{split}*.txt"))
    rows = (row for path in paths for row in path.read_text("utf-8").splitlines())
    return [ScriptLine.parse_gesture_meaning_markup(row) for row in rows if row.strip() and not row.startswith("#")]
