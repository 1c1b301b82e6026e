"""Whisper (Radford et al., 2022) for transcription, and for forced alignment from its decoder's cross-attention."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from ..errors import CospeechError
from ..speech import SAMPLE_RATE
from ..text.words import add_leading_space
from ..types import Array
from .voice_activity import HOP_SAMPLES
from .whisper_network import DecoderState, WhisperNetwork

_PROMPT_LENGTH = 4
"""The start, language, task and no-timestamps tokens."""
_MAX_TOKENS_PER_SECOND = 14
_LOOP_TOKENS = 24
"""Decoding stops when a sequence of this many tokens repeats."""


class CrossAttention(NamedTuple):
    """The result of teacher-forcing one text on one clip."""

    weights: Array
    """(Tokens + 1) x steps: the mean alignment-head weights for predicting each token and the end of the text."""
    word_indices: Array
    """Each token's word index. Words beyond the decoder's maximum length have no tokens."""
    log_probabilities: Array
    """Each token's log probability."""


class ClipTranscript(NamedTuple):
    """The decoded text of one clip, with its confidence scores."""

    text: str
    mean_log_probability: float
    no_speech_probability: float


@lru_cache(maxsize=1)
def load_whisper(directory: Path, device: torch.device) -> "Whisper":
    """Return the model in `directory`, caching the most recent one. Raise `CospeechError` for invalid files."""
    try:
        return Whisper(directory, device)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise CospeechError(
            f"The word aligner in {directory} is damaged ({error}). Delete it and download it again."
        ) from error


def _does_device_support_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()  # pyright: ignore[reportPrivateUsage]


class Whisper:
    """Whisper with variable-length encoder input. It runs in bfloat16 where the device supports that natively."""

    def __init__(self, directory: Path, device: torch.device) -> None:
        self.device = device
        dtype = torch.bfloat16 if _does_device_support_bfloat16(device) else torch.float32
        self._network = WhisperNetwork(directory, device, dtype)
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        config = json.loads((directory / "generation_config.json").read_bytes())
        self._alignment_heads: list[tuple[int, int]] = config["alignment_heads"]
        self._token_by_language: dict[str, int] = config["lang_to_id"]
        self._end_token, self._no_speech_token = config["eos_token_id"], config["no_timestamps_token_id"] - 1
        self._start_token = config["decoder_start_token_id"]
        self._task_tokens = [config["task_to_id"]["transcribe"], config["no_timestamps_token_id"]]

    @torch.inference_mode()
    def compute_cross_attention(
        self, clips: Sequence[Array], texts: Sequence[Sequence[str]], step_count: int, language: str | None
    ) -> list[CrossAttention]:
        """Teacher-force `texts` and return the cross-attention weights; pad `clips` to `step_count` encoder frames."""
        encodings = [
            self._tokenizer.encode_batch([add_leading_space(word) for word in text], add_special_tokens=False)
            for text in texts
        ]
        max_token_count = self._network.max_token_count - _PROMPT_LENGTH
        rows = [
            [(token, index) for index, encoding in enumerate(text) for token in encoding.ids][:max_token_count]
            for text in encodings
        ]
        tokens = np.full((len(rows), max(map(len, rows))), self._end_token)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = [token for token, _ in row]
        targets = torch.from_numpy(tokens).to(self.device)
        state, prompt, _ = self._start_decoding_clips(clips, step_count, language)
        hidden = self._network.decode_tokens(torch.cat([prompt, targets], 1), state)[:, _PROMPT_LENGTH - 2 : -1]
        weights = torch.stack(
            [state.cross_attention[layer][:, head, _PROMPT_LENGTH - 2 :] for layer, head in self._alignment_heads], 1
        )
        results: list[CrossAttention] = []
        for index, (clip, row) in enumerate(zip(clips, rows, strict=True)):
            heads = weights[index, :, : len(row) + 1, : len(clip) // HOP_SAMPLES + 1].float()
            heads = functional.normalize(heads, p=1, dim=-1).mean(0)
            logits = self._network.compute_token_logits(hidden[index])
            losses = functional.cross_entropy(logits, targets[index], reduction="none")
            word_indices = np.array([word_index for _, word_index in row])
            results.append(CrossAttention(heads.cpu().numpy(), word_indices, -losses[: len(row)].cpu().numpy()))
        return results

    @torch.inference_mode()
    def transcribe_audio_clips(
        self, clips: Sequence[Array], step_count: int, language: str | None
    ) -> list[ClipTranscript]:
        """Decode greedily. Non-speech tokens such as `[Music]` are allowed: suppressing them causes hallucinations."""
        state, input_tokens, no_speech_probability = self._start_decoding_clips(clips, step_count, language)
        is_finished = torch.zeros(len(clips), dtype=torch.bool, device=self.device)
        tokens: list[Tensor] = []
        log_probabilities: list[Tensor] = []
        max_token_count = 2 * _PROMPT_LENGTH + _MAX_TOKENS_PER_SECOND * max(map(len, clips)) / SAMPLE_RATE
        while len(tokens) < max_token_count and not is_finished.all():
            logits = self._network.compute_token_logits(self._network.decode_tokens(input_tokens, state)[:, -1])
            log_probability, token = logits[:, : self._end_token + 1].log_softmax(-1).max(-1)
            tokens.append(token.masked_fill(is_finished, self._end_token))
            log_probabilities.append(log_probability.masked_fill(is_finished, torch.nan))
            is_finished, input_tokens = is_finished | (token == self._end_token), tokens[-1][:, None]
            if len(tokens) >= 2 * _LOOP_TOKENS:
                ngrams = torch.stack(tokens[-2 * _LOOP_TOKENS :], 1).unfold(1, _LOOP_TOKENS, 1)
                is_finished |= (ngrams[:, :-1] == ngrams[:, -1:]).all(2).any(1)
        texts = self._tokenizer.decode_batch(torch.stack(tokens, 1).tolist())
        means = torch.stack(log_probabilities, 1).nanmean(1).tolist()
        return [ClipTranscript(*row) for row in zip(texts, means, no_speech_probability.tolist(), strict=True)]

    def _start_decoding_clips(
        self, clips: Sequence[Array], step_count: int, language: str | None
    ) -> tuple[DecoderState, Tensor, Tensor]:
        """Decode the start token. Return the state, the rest of the prompt and each clip's no-speech probability."""
        if language and f"<|{language}|>" not in self._token_by_language:
            raise CospeechError(f"There is no language '{language}'. Use a code such as en, fr or ja, or omit it.")
        padded = np.zeros((len(clips), step_count * HOP_SAMPLES), np.float32)
        for row, clip in zip(padded, clips, strict=True):
            row[: len(clip)] = clip * (0.5 / max(float(np.abs(clip).max()), 1e-9))
        state = self._network.encode_audio(torch.from_numpy(padded).to(self.device))
        # The second token is replaced by the language's.
        prompt = torch.tensor([[self._start_token, 0, *self._task_tokens]] * len(clips), device=self.device)
        logits = self._network.compute_token_logits(self._network.decode_tokens(prompt[:, :1], state)[:, 0])
        candidates = [self._token_by_language[f"<|{language}|>"]] if language else self._token_by_language.values()
        language_tokens = torch.tensor(list(candidates), device=self.device)
        prompt[:, 1] = language_tokens[logits[:, language_tokens].argmax(1)]
        return state, prompt[:, 1:], logits.softmax(-1)[:, self._no_speech_token]
