"""GesTran's zero-shot split (section 4.1), in which the rarest words occur only in the test set."""

from collections import defaultdict
from dataclasses import replace

from ..core.errors import CospeechError
from ..core.text.normalization import normalize_word
from .corpus import Corpus


def hold_out_rare_words_as_test_split(corpus: Corpus, fraction: float) -> Corpus:
    """Move every recording of each word to the test split, rarest word first, until `fraction` of them are there.

    The corpus's other validation and test recordings are removed, so they stay out of training and remain usable for
    evaluation. Raises `CospeechError` if no recording or every recording would be held out.
    """
    indices_by_word: dict[str, set[int]] = defaultdict(set)
    for index, entry in enumerate(corpus.entries):
        for word in corpus.read_corpus_recording(entry).conditions.words:
            indices_by_word[normalize_word(word.text)].add(index)
    test_indices: set[int] = set()
    for indices in sorted(indices_by_word.values(), key=len):
        if len(test_indices) < fraction * len(corpus.entries):
            test_indices |= indices
    if not 0 < len(test_indices) < len(corpus.entries):
        raise CospeechError(
            "A zero-shot split needs a fraction between 0 and 1, and many recordings with words: "
            f"{fraction=} holds out {len(test_indices)} of {len(corpus.entries)} recordings."
        )
    entries = [
        replace(entry, split="test") if index in test_indices else entry
        for index, entry in enumerate(corpus.entries)
        if index in test_indices or entry.split == "train"
    ]
    return replace(corpus, entries=entries)
