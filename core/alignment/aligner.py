"""Forced alignment and transcription of clips of up to 30 s, with an on-disk cache keyed by content.

Whisper is loaded only on a cache miss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..speech import SAMPLE_RATE
from ..types import Array, Progress
from .cache import compute_cache_path, read_cached_result, write_cached_result
from .viterbi import StateSequence, find_viterbi_path
from .voice_activity import STEP_RATE_HZ, compute_audio_levels_db, detect_speech_pauses, detect_voice_activity

if TYPE_CHECKING:
    from .whisper import CrossAttention, Whisper

MAX_CLIP_DURATION_S = 30

_CACHE_REVISION = 1
"""Part of every cache key. Increment it when the results change."""
_ATTENTION_LAG_STEPS = 4
"""The delay from a word's onset until whisper-tiny's cross-attention moves to it."""
_ATTENTION_FLOOR = 1e-3
_VOICED_PAUSE_PROBABILITY = 5e-3
"""The emission probability of a pause state at a step that is not a detected pause."""
_GPU_BATCH_SIZE = 16


@dataclass(frozen=True)
class WordAligner:
    """A cached interface to Whisper. With `language` None, the language is detected for each clip."""

    model_directory: Path
    device: str
    language: str | None
    progress: Progress

    def load_model(self) -> "Whisper":
        """Return the model, loading it on first use. This imports torch."""
        from ..models.loading import select_torch_device
        from .whisper import load_whisper

        return load_whisper(self.model_directory, select_torch_device(self.device))

    def align_words_to_audio_clips(self, clips: Sequence[Array], texts: Sequence[Sequence[str]]) -> list[Array]:
        """Return words x (start_s, end_s, log probability) for each clip. Words that do not fit in it are NaN."""

        def compute_batch(batch: list[int], step_count: int) -> list[Any]:
            batch_clips, batch_texts = [clips[index] for index in batch], [texts[index] for index in batch]
            attentions = self.load_model().compute_cross_attention(batch_clips, batch_texts, step_count, self.language)
            rows = zip(attentions, batch_clips, batch_texts, strict=True)
            return [
                _compute_aligned_word_intervals(attention, clip, len(text)).tolist() for attention, clip, text in rows
            ]

        results = self._compute_cached_results_per_clip(
            "Timing the words", clips, texts, compute_batch, lambda duration_s: duration_s + 2
        )
        return [np.array(rows, float) for rows in results]

    def transcribe_audio_clips(self, clips: Sequence[Array]) -> list[str]:
        """Return each clip's text. It is empty if Whisper's confidence that the clip is speech is low."""

        def compute_batch(batch: list[int], step_count: int) -> list[Any]:
            batch_clips = [clips[index] for index in batch]
            transcripts = self.load_model().transcribe_audio_clips(batch_clips, step_count, self.language)
            return [
                text if mean_log_probability > -1.2 + no_speech_probability else ""
                for text, mean_log_probability, no_speech_probability in transcripts
            ]

        # Short padding suffices for alignment, but degrades transcription and end-of-text prediction.
        texts = [None] * len(clips)
        return self._compute_cached_results_per_clip(
            "Transcribing", clips, texts, compute_batch, lambda duration_s: 15 if duration_s < 4 else 30
        )

    def _compute_cached_results_per_clip(
        self,
        stage: str,
        clips: Sequence[Array],
        texts: Sequence[Sequence[str] | None],
        compute_batch: Callable[[list[int], int], list[Any]],
        get_padded_duration_s: Callable[[int], int],
    ) -> list[Any]:
        """Return one JSON-serializable result per clip. Cache misses are computed in batches of equal padded length."""

        def count_padded_encoder_steps(index: int) -> int:
            return STEP_RATE_HZ * min(get_padded_duration_s(len(clips[index]) // SAMPLE_RATE), MAX_CLIP_DURATION_S)

        cache_paths = [
            compute_cache_path(clip, _CACHE_REVISION, self.language, text)
            for clip, text in zip(clips, texts, strict=True)
        ]
        results = [read_cached_result(path) for path in cache_paths]
        uncached_indices = sorted(
            (index for index, result in enumerate(results) if result is None), key=count_padded_encoder_steps
        )
        for step_count, group in groupby(uncached_indices, count_padded_encoder_steps):
            indices = list(group)
            while indices:
                self.progress(stage, 1 - results.count(None) / len(results))
                # On a CPU, batch size 1 is as fast and makes each result independent of the other clips.
                batch_size = _GPU_BATCH_SIZE if self.load_model().device.type == "cuda" else 1
                batch, indices = indices[:batch_size], indices[batch_size:]
                for index, result in zip(batch, compute_batch(batch, step_count), strict=True):
                    results[index] = result
                    write_cached_result(cache_paths[index], result)
        return results


def _compute_aligned_word_intervals(attention: "CrossAttention", clip: Array, word_count: int) -> Array:
    """Assign each step monotonically to a token or to a pause between words, and return the rows of
    `align_words_to_audio_clips`."""
    weights, word_indices, log_probabilities = attention
    rows = np.full((word_count, 3), np.nan)
    step_count = weights.shape[1]
    if len(word_indices) >= step_count:
        return rows
    lagged_steps = np.minimum(np.arange(step_count) + _ATTENTION_LAG_STEPS, step_count - 1)
    scores = np.log(weights[:, lagged_steps] + _ATTENTION_FLOOR)
    is_pause = detect_speech_pauses(detect_voice_activity(compute_audio_levels_db(clip)))
    pause_scores = np.where(is_pause, 0, np.log(_VOICED_PAUSE_PROBABILITY))
    # The states are the tokens, an optional pause before each word, and an optional end of text.
    first_tokens = np.flatnonzero(np.diff(word_indices, prepend=-1))
    token_scores = np.vstack([scores[:-1], np.maximum(scores[-1], pause_scores)])
    state_scores = np.insert(token_scores, first_tokens, pause_scores, axis=0)
    is_optional = np.insert(np.arange(len(scores)) == len(word_indices), first_tokens, True)
    states = StateSequence(np.arange(len(state_scores)), is_optional)
    state_starts_s = find_viterbi_path(state_scores, states) / STEP_RATE_HZ
    pause_states = np.flatnonzero(is_optional)
    starts_s, ends_s = state_starts_s[pause_states[:-1] + 1], state_starts_s[pause_states[1:]]
    token_counts = np.diff(first_tokens, append=len(word_indices))
    word_log_probabilities = np.add.reduceat(log_probabilities, first_tokens) / token_counts
    rows[word_indices[first_tokens]] = np.stack([starts_s, ends_s, word_log_probabilities], 1)
    return rows
