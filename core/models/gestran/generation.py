"""GesTran inference for audio of any length: chains of overlapping phrases, decoded in batches and crossfaded."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...conditioning.conditions import SINGLE_GESTURE_MAX_S, Conditions
from ...conditioning.tracks import ConditionTracks, PackedConditions
from ...gestures import MEANINGS, TAGS
from ...pose import CODE_SIZE, PoseDecoder
from ...skeleton import FPS
from ...types import Progress
from ..base import ModelOutput
from ..pack import Pack
from .audio_adapter import CONTEXT_STEPS
from .body_parts import PART_COUNT, TRUNK_PART
from .sampler import NOT_FORCED, PhraseInputs, TokenSampler
from .smoothing import complete_final_retraction, remove_decoder_stride_ripple, restore_finger_flexion
from .text_encoder import TextEncoder
from .tokenizer import GestureTokenizer
from .transcript import PackedTranscript, TextWindows
from .translator import GestureTranslator, TranslatorConfig
from .weights import build_speech_to_gesture_translator, load_gesture_translator_weights, load_motion_tokenizer

_BURN_IN_STEPS = 8
"""A phrase's first steps only give it a history, and are discarded."""
_CROSSFADE_STEPS = 6
_PIN_RADIUS_STEPS = 4
"""How far `TranslatorConfig.pin_temperature` extends from a pin or a line's end."""
_BATCH_SIZES = {"cpu": 64, "cuda": 256}
_GRAPH_BATCH_SIZES = (16, 64, _BATCH_SIZES["cuda"])
_TOKEN_NOISE_STREAM = 3
"""Streams 0 to 2 of a seed are used by `Conditions.from_direction`."""


class _Phrase(NamedTuple):
    line_index: int
    first_step: int
    """The first step after the burn-in, counted from the line's start."""


class GesTranModel:
    """GesTran as a `GestureModel`."""

    def __init__(
        self,
        pack: Pack,
        tokenizer: GestureTokenizer,
        translator: GestureTranslator,
        text_encoder: TextEncoder,
        use_cuda_graph: bool,
    ) -> None:
        self.pack, self.tokenizer, self.translator, self.text_encoder = pack, tokenizer, translator, text_encoder
        self.device, self.use_cuda_graph = translator.code_projections.device, use_cuda_graph
        self.pose_decoder = PoseDecoder().to(self.device)
        self.hop_steps = translator.config.phrase_steps - _BURN_IN_STEPS - _CROSSFADE_STEPS
        self._graph_samplers: dict[int, TokenSampler] = {}

    @torch.inference_mode()
    def generate_outputs(
        self, lines: Sequence[Conditions], seeds: Sequence[int], temperature: float | None, progress: Progress
    ) -> list[ModelOutput]:
        """Each seed drives the sampling of its line's tokens. `temperature=None` uses the pack's default."""
        if not lines:
            return []
        translator, config = self.translator, self.translator.config
        packed = PackedConditions(lines, self.device)
        transcript = PackedTranscript(lines, packed, self.text_encoder, config.text_tokens)
        encoding = self.text_encoder.encode_texts_with_language_model(
            [[word.text for word in line.words] for line in lines], progress
        )
        meanings = translator.meaning_head.predict_word_gesture_meanings(encoding)
        temperature = config.temperature if temperature is None else temperature
        phrases, crossfade = self._split_utterances_into_phrases(packed), self._build_crossfade_weights()
        lead_frames = (_BURN_IN_STEPS + CONTEXT_STEPS) * translator.stride
        total = torch.zeros(len(packed.line_indices), CODE_SIZE + 1 + len(MEANINGS), device=self.device)
        prefixes: dict[_Phrase, Tensor] = {}
        completed_count = 0
        for batch in self._batch_phrases_in_chain_order(phrases):
            first_rows = torch.tensor([packed.start_rows[index] + step * translator.stride for index, step in batch])
            rows = packed.get_packed_window_row_indices(
                first_rows.to(self.device) - lead_frames, translator.window_frames
            )
            tracks = packed.gather_conditioning_windows(rows)
            text = transcript.gather_conditioning_windows(rows, meanings)
            audio_states = self._compute_guided_audio_states(tracks, text)
            gesture_probabilities = translator.compute_gesture_class_logits(audio_states).softmax(-1)
            inputs = PhraseInputs(
                audio_states,
                text.tokens,
                translator.encode_rest_pose_and_nearest_pins(tracks, self.tokenizer),
                self._build_forced_tokens(tracks, [prefixes.pop(phrase, None) for phrase in batch]),
                self._draw_uniform_noise(batch, seeds),
                temperature * self._compute_temperature_factors(tracks),
            )
            sampler = self._get_token_sampler_for_batch_size(len(batch))
            for fraction in sampler.sample_motion_token_sequences(inputs):
                progress("Gesturing", (completed_count + fraction * len(batch)) / len(phrases))
            completed_count += len(batch)
            states, tokens = sampler.states[: len(batch)], sampler.tokens[: len(batch)]
            for (line_index, first_step), overlap in zip(batch, tokens[:, self.hop_steps :].clone(), strict=True):
                if self._get_index_in_chain(next_phrase := _Phrase(line_index, first_step + self.hop_steps)):
                    prefixes[next_phrase] = overlap
            poses = remove_decoder_stride_ripple(
                translator.decode_motion_tokens_to_poses(states, tokens, tracks.rest, self.tokenizer)
            )
            frames = torch.cat([poses, gesture_probabilities], -1)
            output_rows = rows[:, lead_frames : lead_frames + len(crossfade)]
            weighted = frames[:, -len(crossfade) :] * crossfade[:, None]
            total.index_add_(0, output_rows.flatten(), weighted.flatten(0, 1))
        # A frame's probabilities sum to 1, so their weighted sum is the frame's total crossfade weight.
        total /= total[:, CODE_SIZE:].sum(1, keepdim=True).clamp(min=1e-9)
        codes = total[:, :CODE_SIZE]
        if translator.has_body_parts:
            for line, line_rows in zip(lines, packed.line_slices, strict=True):
                if line.frame_count <= SINGLE_GESTURE_MAX_S * FPS and not len(line.pin_frames):
                    codes[line_rows] = complete_final_retraction(codes[line_rows])
            codes = restore_finger_flexion(codes)
        vectors = self.pose_decoder.decode_pose_codes_to_numpy_vectors(codes)
        probabilities = total[:, CODE_SIZE:].cpu().numpy()
        return [ModelOutput(vectors[rows], probabilities[rows]) for rows in packed.line_slices]

    def _split_utterances_into_phrases(self, packed: PackedConditions) -> list[_Phrase]:
        """Sort the phrases by length, so that a batch of short ones stops decoding early."""
        hop_steps = self.hop_steps
        step_counts = [math.ceil(frame_count / self.translator.stride) for frame_count in packed.frame_counts]
        phrases = [
            _Phrase(line_index, first_step)
            for line_index, step_count in enumerate(step_counts)
            for first_step in range(0, max(1, step_count - _CROSSFADE_STEPS // 2), hop_steps)
        ]
        return sorted(
            phrases,
            key=lambda phrase: min(step_counts[phrase.line_index] - phrase.first_step, hop_steps + _CROSSFADE_STEPS),
        )

    def _get_index_in_chain(self, phrase: _Phrase) -> int:
        return phrase.first_step // self.hop_steps % self.translator.config.chained_phrases

    def _batch_phrases_in_chain_order(self, phrases: Sequence[_Phrase]) -> Iterator[list[_Phrase]]:
        """Yield batches of every chain's first phrase, then of every chain's second phrase, and so on."""
        batch_size = _BATCH_SIZES[self.device.type]
        for index in range(self.translator.config.chained_phrases):
            selected = [phrase for phrase in phrases if self._get_index_in_chain(phrase) == index]
            yield from (selected[start : start + batch_size] for start in range(0, len(selected), batch_size))

    def _compute_guided_audio_states(self, tracks: ConditionTracks, text: TextWindows) -> Tensor:
        """Extrapolate the adapter's states away from those of the same speech without meanings or gesture tags.

        This is classifier-free guidance at the language model's input, so it needs no second decoding pass. Without
        it, the token history outweighs a word, and its stroke starts late or stays small.
        """
        audio_states, guidance = self.translator.audio_adapter(tracks, text), self.translator.config.guidance
        if not guidance:
            return audio_states
        rest_tags = tracks.tags * (tracks.tags == 1 + TAGS.index("rest"))
        unconditional_states = self.translator.audio_adapter(
            tracks._replace(tags=rest_tags), text._replace(meanings=text.meanings.clamp(max=1))
        )
        return unconditional_states.lerp(audio_states, 1 + guidance)

    def _build_forced_tokens(self, tracks: ConditionTracks, prefixes: Sequence[Tensor | None]) -> Tensor:
        """Force each phrase's prefix, where it overlaps the phrase before it, and the end token after its line."""
        end_mask = self.translator.compute_past_end_of_speech_mask(tracks)
        tokens = torch.full((*end_mask.shape, self.translator.group_count), NOT_FORCED, device=self.device)
        for phrase_tokens, prefix in zip(tokens, prefixes, strict=True):
            if prefix is not None:
                phrase_tokens[: len(prefix)] = prefix
        return tokens.masked_fill(end_mask[..., None], self.translator.end_token)

    def _compute_temperature_factors(self, tracks: ConditionTracks) -> Tensor:
        """Return B x S x groups. Where the pose is prescribed, sampling noise would only add error."""
        translator, margin = self.translator, CONTEXT_STEPS * self.translator.stride
        is_prescribed = tracks.pins[:, margin:-margin, 0] > 0
        is_prescribed |= tracks.edges[:, margin:-margin, 0] == 0  # outside the line, the pose is held
        steps = is_prescribed.unflatten(1, (-1, translator.stride)).any(-1).float()
        is_near = functional.max_pool1d(steps, 2 * _PIN_RADIUS_STEPS + 1, 1, _PIN_RADIUS_STEPS) > 0
        is_limb = torch.arange(translator.group_count, device=self.device) % PART_COUNT != TRUNK_PART
        is_reduced = is_near[..., None] & is_limb & translator.has_body_parts
        return torch.where(is_reduced, translator.config.pin_temperature, 1.0)

    def _build_crossfade_weights(self) -> Tensor:
        """Weight each frame after the burn-in. No weight is zero, so a line's ends need no second phrase."""
        stride = self.translator.stride
        frames = torch.arange((self.translator.config.phrase_steps - _BURN_IN_STEPS) * stride, device=self.device) + 0.5
        ramp = (torch.minimum(frames, frames.flip(0)) / (_CROSSFADE_STEPS * stride)).clamp(max=1)
        return torch.sin(ramp * math.pi / 2) ** 2

    def _draw_uniform_noise(self, phrases: Sequence[_Phrase], seeds: Sequence[int]) -> Tensor:
        """Draw on the CPU from the line's seed and the phrase's first step, independently of batch and device."""
        shape = (self.translator.config.phrase_steps, self.translator.group_count)
        noise = [
            np.random.default_rng([seeds[line_index] % 2**64, _TOKEN_NOISE_STREAM, step]).random(shape, np.float32)
            for line_index, step in phrases
        ]
        return torch.from_numpy(np.stack(noise)).to(self.device)

    def _get_token_sampler_for_batch_size(self, batch_size: int) -> TokenSampler:
        if not self.use_cuda_graph:
            return TokenSampler(self.translator, batch_size, use_cuda_graph=False)
        capacity = next(size for size in _GRAPH_BATCH_SIZES if size >= batch_size)
        if capacity not in self._graph_samplers:
            self._graph_samplers[capacity] = TokenSampler(self.translator, capacity, use_cuda_graph=True)
        return self._graph_samplers[capacity]


def load_gesture_model_from_pack(pack: Pack, device: torch.device) -> GesTranModel:
    """Load a GesTran pack without learned styles, with LoRA merged into the backbone."""
    tokenizer = load_motion_tokenizer(pack.directory, device)
    translator, text_encoder = build_speech_to_gesture_translator(
        TranslatorConfig(**pack.settings), tokenizer, len(pack.styles), device
    )
    load_gesture_translator_weights(translator, pack.directory)
    translator.merge_lora()
    translator.requires_grad_(False).eval()
    return GesTranModel(pack, tokenizer, translator, text_encoder, use_cuda_graph=device.type == "cuda")
