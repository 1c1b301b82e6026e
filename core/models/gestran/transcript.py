"""GesTran's text input, aligned with the rows of `PackedConditions`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...conditioning.conditions import Conditions
from ...conditioning.tracks import PackedConditions
from ...skeleton import FPS
from .text_encoder import TextEncoder


class TextWindows(NamedTuple):
    """The words of B windows of T frames."""

    tokens: Tensor  # B x text_tokens: the language model's tokens up to the window's end
    meanings: Tensor  # B x T: 0 between words, 1 for a word with no gesture, or 2 + an index into `MEANINGS`
    punctuation: Tensor  # B x T: an index into `PUNCTUATION`
    timing: Tensor  # B x T x 3: a word onset flag, the onset's sub-frame offset, and the elapsed fraction of the word


class PackedTranscript:
    """Words are numbered from 1 across all lines. `word_numbers` holds the number spoken on each row, or 0."""

    def __init__(
        self, lines: Sequence[Conditions], packed: PackedConditions, text_encoder: TextEncoder, prompt_length: int
    ) -> None:
        self.prompt_length, self.bos_token = prompt_length, text_encoder.bos_token
        tokens, punctuation, center_rows = list[int](), [0], [0]
        row_count = len(packed.line_indices)
        word_numbers, token_ends = np.zeros((2, row_count), np.int64)
        timing = np.zeros((row_count, 3), np.float32)
        margin_rows = np.unique(packed.line_indices.cpu().numpy(), return_index=True)[1]
        for line, start_row, margin_row in zip(lines, packed.start_rows, margin_rows, strict=True):
            tokens += [self.bos_token] * prompt_length  # padding, so that no prompt includes the previous line
            token_ends[margin_row], first_frame = len(tokens), -1
            for word in line.words:
                # Every word gets its own frame; otherwise the next word would often overwrite a short one such as "I".
                first_frame = min(max(round(word.start_s * FPS), first_frame + 1), line.frame_count - 1)
                end_frame = min(max(round(word.end_s * FPS), first_frame + 1), line.frame_count)
                tokenized, row = text_encoder.tokenize_word(word.text), start_row + first_frame
                tokens += tokenized.punctuated_tokens
                token_ends[row] = len(tokens)
                word_numbers[row : start_row + end_frame] = len(punctuation)
                timing[row] = 1, min(max(word.start_s * FPS - first_frame, -1), 1), end_frame - first_frame
                punctuation.append(tokenized.punctuation)
                center_rows.append(row + (end_frame - first_frame - 1) // 2)
        rows = np.arange(row_count)
        onset_rows = np.maximum.accumulate(rows * (timing[:, 0] > 0))
        timing[:, 2] = ((rows - onset_rows) / timing[onset_rows, 2].clip(1)).clip(max=1) * (word_numbers > 0)
        arrays = (tokens, punctuation, center_rows, word_numbers, np.maximum.accumulate(token_ends), timing)
        self.tokens, self.punctuation, self.center_rows, self.word_numbers, self.token_ends, self.timing = (
            torch.from_numpy(np.asarray(values)).to(packed.device) for values in arrays
        )

    def gather_conditioning_windows(self, rows: Tensor, meanings: Tensor) -> TextWindows:
        """Gather B x T `rows`. `meanings` holds, for each word number, 0 or 1 + an index into `MEANINGS`."""
        words = self.word_numbers[rows]
        tokens = self.tokens[self.token_ends[rows[:, -1:]] + torch.arange(-self.prompt_length, 0, device=rows.device)]
        tokens[:, 0] = self.bos_token  # the language model's attention sink
        return TextWindows(tokens, (1 + meanings[words]) * (words > 0), self.punctuation[words], self.timing[rows])
