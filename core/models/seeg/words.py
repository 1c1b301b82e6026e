"""SEEG's text input x_w: for each frame, the spoken word, its neighbours, its punctuation and its negation."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...conditioning.conditions import Conditions
from ...conditioning.tracks import PackedConditions
from ...files import write_atomically
from ...skeleton import FPS
from ...text.negation import find_negated_words
from ...text.normalization import extract_first_word_token
from ...text.numerals import spell_numeral
from ...types import Array

VOCABULARY_FILENAME = "words.safetensors"
CONTEXT_WORDS = 3
"""Neighbouring words on each side, which distinguish "no" from "no doubt"."""
PADDING_ID, UNKNOWN_ID, SENTENCE_END_ID = 0, 1, 2
RESERVED_ID_COUNT = 3
WORD_FEATURE_SIZE = 5

_ENDING_PATTERNS = [re.compile(f"[{marks}]\\W*$") for marks in ("?\uff1f\u061f", ".!\u3002\uff01", ",;:\u3001\uff0c")]
"""The end of a question, of another sentence, and of a clause. Changing them requires retraining."""
_SENTENCE_PAUSE_S = 0.7


class WordTracks(NamedTuple):
    """Per-frame text inputs."""

    ids: Tensor  # ... x (2 * CONTEXT_WORDS + 1)
    features: Tensor  # ... x WORD_FEATURE_SIZE: is spoken; decay since onset; ends a question, a sentence, a clause
    negation: Tensor  # ... x 1: is in the scope of a negation

    def gather_word_track_rows(self, rows: Tensor) -> "WordTracks":
        """Index the tracks by `rows`, and convert them to the dtypes that the network takes."""
        return WordTracks(self.ids[rows].long(), self.features[rows].float(), self.negation[rows].float())


class Vocabulary:
    """Pretrained word vectors. Row `RESERVED_ID_COUNT + i` of `vectors` belongs to `words[i]`."""

    def __init__(self, words: Sequence[str], vectors: Tensor, spells_numerals: bool = False) -> None:
        self.ids = {word: RESERVED_ID_COUNT + index for index, word in enumerate(words)}
        self.vectors, self.spells_numerals = vectors, spells_numerals

    @classmethod
    def load_word_vectors(cls, directory: Path, spells_numerals: bool = False) -> Self:
        """Read `VOCABULARY_FILENAME`, which is the same in all pack formats."""
        tensors = load_file(directory / VOCABULARY_FILENAME)
        words = tensors["words"].numpy().tobytes().decode().split("\n")
        return cls(words, tensors["vectors"].float(), spells_numerals)

    def save_word_vectors(self, directory: Path) -> None:
        """Write the words as UTF-8 bytes and the vectors in half precision."""
        words = torch.tensor(list("\n".join(self.ids).encode()), dtype=torch.uint8)
        with write_atomically(directory / VOCABULARY_FILENAME) as temporary_path:
            save_file({"words": words, "vectors": self.vectors.half().contiguous()}, temporary_path)

    def encode_words_to_frame_tracks(self, lines: Sequence[Conditions], packed: PackedConditions) -> WordTracks:
        """Return tracks with one row for each row of `packed`, which must hold `lines`."""
        return WordTracks(
            *map(
                packed.concatenate_tracks_with_margins, zip(*map(self._build_per_frame_word_inputs, lines), strict=True)
            )
        )

    def _get_word_vocabulary_id(self, word: str) -> int:
        normalized = extract_first_word_token(spell_numeral(word) if self.spells_numerals else word)
        return self.ids.get(normalized) or self.ids.get(re.split("['-]", normalized)[0], UNKNOWN_ID)

    def _build_per_frame_word_inputs(self, line: Conditions) -> tuple[Array, Array, Array]:
        sequence, positions = [PADDING_ID] * CONTEXT_WORDS, list[int]()
        endings = [[bool(pattern.search(word.text)) for pattern in _ENDING_PATTERNS] for word in line.words]
        for index, word in enumerate(line.words):
            if index and (
                any(endings[index - 1][:2]) or word.start_s - line.words[index - 1].end_s > _SENTENCE_PAUSE_S
            ):
                sequence.append(SENTENCE_END_ID)
            positions.append(len(sequence))
            sequence.append(self._get_word_vocabulary_id(word.text))
        ids = np.zeros((line.frame_count, 2 * CONTEXT_WORDS + 1), np.int32)
        features = np.zeros((line.frame_count, WORD_FEATURE_SIZE), np.float16)
        negation = np.zeros((line.frame_count, 1), np.float16)
        if line.words:
            starts, ends = np.array([(word.start_s, word.end_s) for word in line.words]).T * FPS
            order = np.arange(len(starts))
            # Every word gets at least one frame, also where two words start within the same frame.
            first_frames = np.maximum.accumulate(starts.round().clip(0, line.frame_count - 1) - order) + order
            frames = np.arange(line.frame_count)
            word_indices = np.searchsorted(first_frames, frames, "right") - 1
            is_spoken = (word_indices >= 0) & (frames < np.maximum(ends.round(), first_frames + 1)[word_indices])
            word_indices = word_indices[is_spoken]
            padded = np.array(sequence + [PADDING_ID] * CONTEXT_WORDS)
            offsets = np.arange(-CONTEXT_WORDS, CONTEXT_WORDS + 1)
            ids[is_spoken] = padded[np.array(positions)[word_indices, None] + offsets]
            onset_decay = np.exp((starts[word_indices] - frames[is_spoken]).clip(None, 1) / 2)
            features[is_spoken] = np.column_stack(
                [np.ones(len(word_indices)), onset_decay, np.array(endings)[word_indices]]
            )
            negation[is_spoken, 0] = np.array(find_negated_words([word.text for word in line.words]))[word_indices]
        return ids, features, negation
