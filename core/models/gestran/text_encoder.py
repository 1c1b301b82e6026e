"""Contextual word embeddings from the frozen language model, without LoRA."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from ...text.negation import find_negated_words
from ...text.normalization import split_trailing_punctuation
from ...text.numerals import spell_numeral
from ...types import Progress, ignore_progress
from .backbone import compute_backbone_hidden_states

PUNCTUATION = ("", ",", ".", "?", "!")
"""The classes of punctuation after a word that affect gesture. Changing them requires retraining."""
_PUNCTUATION_TABLE = str.maketrans(";:—…。、，؟？！", ",,,..,,??!")  # noqa: RUF001
_MAX_SENTENCE_WORDS = 32
_MAX_WORD_TOKENS = 8
_BATCH_TOKENS = 4096


class TokenizedWord(NamedTuple):
    """One word in the language model's vocabulary."""

    tokens: tuple[int, ...]
    punctuation: int
    """An index into `PUNCTUATION`."""
    punctuated_tokens: tuple[int, ...]
    """`tokens`, then the punctuation's token."""
    is_negated: bool = False


class TextEncoding(NamedTuple):
    """The embeddings of N words. A repeated sentence is stored once. Row 0 is padding."""

    states: Tensor  # N x 2 x hidden: the word's input embedding, and its hidden state in the sentence
    next_rows: Tensor  # N: the row of the next word in the same sentence, or 0
    punctuation: Tensor  # N x 2: after the word, and at the end of its sentence
    tokens: Tensor  # N: the word's token if it has exactly one, or else 0
    negation: Tensor  # N: 1 if the word is in the scope of a negation, or else 0
    rows: Tensor  # for each input word, its row


class TextEncoder:
    """Encodes each sentence separately with `backbone` and the tokenizer in `directory`."""

    def __init__(self, directory: Path, backbone: Any, negation_and_digits: bool) -> None:
        self.backbone, self.negation_and_digits = backbone, negation_and_digits
        self.bos_token: int = backbone.config.bos_token_id or 0
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self.tokenize_word = cache(self._tokenize_word)

    def _tokenize_word(self, word: str) -> TokenizedWord:
        """Tokenize in lower case, so that subtitles in capitals are encoded like any others."""
        word = spell_numeral(word) if self.negation_and_digits else word
        letters, suffix = split_trailing_punctuation(word.lower())
        suffix = suffix.translate(_PUNCTUATION_TABLE)
        punctuation = max(index for index, mark in enumerate(PUNCTUATION) if mark in suffix)
        tokens, punctuation_tokens = (
            tuple(self._tokenizer.encode(text, add_special_tokens=False).ids[:_MAX_WORD_TOKENS])
            for text in (" " + re.sub(r"^i\b", "I", letters or "-"), PUNCTUATION[punctuation])
        )
        return TokenizedWord(tokens, punctuation, tokens + punctuation_tokens)

    def _split_words_into_sentences(self, words: Sequence[str]) -> Iterator[tuple[TokenizedWord, ...]]:
        sentence: list[TokenizedWord] = []
        negation = find_negated_words(words) if self.negation_and_digits else [False] * len(words)
        for word_count, (word, is_negated) in enumerate(zip(words, negation, strict=True), 1):
            sentence.append(self.tokenize_word(word)._replace(is_negated=is_negated))
            has_final_punctuation = sentence[-1].punctuation >= PUNCTUATION.index(".")
            if has_final_punctuation or len(sentence) == _MAX_SENTENCE_WORDS or word_count == len(words):
                yield tuple(sentence)
                sentence = []

    @torch.no_grad()
    def encode_texts_with_language_model(
        self, texts: Sequence[Sequence[str]], progress: Progress = ignore_progress
    ) -> TextEncoding:
        """Encode the distinct sentences of `texts`, each a sequence of words, in batches of similar length."""
        input_sentences = [sentence for words in texts for sentence in self._split_words_into_sentences(words)]
        lengths = {sentence: 1 + sum(len(word.punctuated_tokens) for word in sentence) for sentence in input_sentences}
        sentences = sorted(lengths, key=lengths.__getitem__, reverse=True)
        end_rows = 1 + np.cumsum([len(sentence) for sentence in sentences], dtype=int)
        first_rows = {sentence: int(end) - len(sentence) for sentence, end in zip(sentences, end_rows, strict=True)}
        punctuation = [
            (0, 0),
            *((word.punctuation, sentence[-1].punctuation) for sentence in sentences for word in sentence),
        ]
        tokens = [0, *(word.tokens[0] if len(word.tokens) == 1 else 0 for sentence in sentences for word in sentence)]
        negation = [0, *(word.is_negated for sentence in sentences for word in sentence)]
        row_count, device = len(tokens), self.backbone.device
        next_rows = np.arange(1, row_count + 1)
        next_rows[[0, *(end_rows - 1)]] = 0
        states = torch.zeros(row_count, 2, self.backbone.config.hidden_size, dtype=torch.float16, device=device)
        while sentences:
            progress("Reading the words", first_rows[sentences[0]] / row_count)
            max_length = lengths[sentences[0]]
            candidates = sentences[: 1 + _BATCH_TOKENS // max_length]
            batch_size = sum(lengths[sentence] > 0.7 * max_length for sentence in candidates)
            batch, sentences = sentences[:batch_size], sentences[batch_size:]
            batch_states = self._compute_word_hidden_states(batch, max_length)
            states[first_rows[batch[0]] :][: len(batch_states)] = batch_states
        rows = [first_rows[sentence] + index for sentence in input_sentences for index in range(len(sentence))]
        indices = (next_rows, punctuation, tokens, negation, rows)
        return TextEncoding(states, *(torch.tensor(values, dtype=torch.long, device=device) for values in indices))

    def _compute_word_hidden_states(self, sentences: Sequence[tuple[TokenizedWord, ...]], length: int) -> Tensor:
        """Return words x 2 x hidden: the mean embedding of each word's tokens, and its last token's hidden state."""
        tokens = np.full((len(sentences), length), self.bos_token)
        spans: list[tuple[int, int, int]] = []
        for row, sentence in enumerate(sentences):
            position = 1
            for word in sentence:
                tokens[row, position : position + len(word.punctuated_tokens)] = word.punctuated_tokens
                spans.append((row, position - 1, position - 1 + len(word.tokens)))
                position += len(word.punctuated_tokens)
        rows, preceding, last = torch.tensor(spans, device=self.backbone.device).T
        embeddings = self.backbone.get_input_embeddings()(torch.from_numpy(tokens).to(rows.device))
        cumulative = embeddings.float().cumsum(1)
        means = (cumulative[rows, last] - cumulative[rows, preceding]) / (last - preceding).clamp(min=1)[:, None]
        return torch.stack([means, compute_backbone_hidden_states(self.backbone, embeddings)[rows, last]], 1)
