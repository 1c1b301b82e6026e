"""The gesture translator (section 3.2): a language model, tuned with LoRA, that continues speech with gesture tokens.

A phrase's sequence is its text, then one position for each gesture step. The input at that position is the sum of the
audio adapter's state and an embedding of the previous tokens. Its output state predicts the step's tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn import functional

from ...conditioning.tracks import ConditionTracks
from ...gestures import MEANINGS
from .audio_adapter import CONTEXT_STEPS, AudioAdapter
from .backbone import compute_backbone_hidden_states
from .body_parts import PART_COUNT
from .meaning_head import MeaningHead
from .refiner import PoseRefiner
from .token_heads import (
    PROJECTION_SIZE,
    BodyPartTokenHeads,
    CopySources,
    GestureTokenHead,
    TokenSelector,
    WholeBodyTokenHeads,
)
from .tokenizer import GestureTokenizer

HISTORY_STEPS = 2
"""The number of earlier steps whose tokens are part of a step's input."""
_TAIL_STEPS = 4
"""Steps of held pose between a line's last frame and the end token. They keep decoder edge effects out of the line."""


@dataclass(frozen=True)
class TranslatorConfig:
    """The `settings` of a GesTran pack. docs/training.md describes each."""

    backbone: str
    pretrained: bool
    layers: int
    reading_layers: int
    """The backbone layers that `TextEncoder` runs."""
    lora_rank: int
    lora_targets: Sequence[str]
    width: int
    adapter_dilations: Sequence[int]
    refiner_dilations: Sequence[int]
    """If empty, there is no refiner and the sampled tokens are decoded directly."""
    text_tokens: int
    phrase_steps: int
    temperature: float
    doubt: float
    """The margin by which a word's best gesture must outscore no gesture."""
    negation_and_digits: bool = False
    """Whether the word inputs mark negation and spell small numerals. The `meanings` training stage sets it."""
    skip_connection: bool = True
    """Whether the backbone's input is added to its output. Only `go_on` keeps this; other training turns it off."""
    variant_inputs: bool = True
    """Whether the composer's variants and drift are inputs. Only `go_on` keeps this; other training turns it off."""
    pin_temperature: float = 1.0
    """The factor on the temperature of the arms and hands around a pin or either end of a line."""
    guidance: float = 0.0
    """The scale of classifier-free guidance towards the gestures of words and tags. 0 disables it."""
    chained_phrases: int = 1
    """The number of consecutive phrases that continue each other's tokens. Separate chains are crossfaded."""


class GestureTranslator(nn.Module):
    """The model that eq. 3 trains. Tokens are B x S x groups.

    The ids after the codes are `end_token` (the paper's </eog>), `start_token` (</sog>) and `mask_token`.
    """

    def __init__(self, config: TranslatorConfig, backbone: Any, tokenizer: GestureTokenizer, style_count: int) -> None:
        super().__init__()
        self.config, self.stride, self.group_count = config, tokenizer.config.stride, tokenizer.config.groups
        self.has_body_parts = has_parts = tokenizer.config.has_body_parts
        code_count, latent_size = tokenizer.config.codes, tokenizer.config.latent_size
        self.end_token, self.start_token, self.mask_token = range(code_count, code_count + 3)
        self.window_frames = (config.phrase_steps + 2 * CONTEXT_STEPS) * self.stride
        hidden_size, width = backbone.config.hidden_size, config.width
        # Latents by body part have more channels and more detail, so they get half of a state of twice the width.
        self.state_size, self.projection_size = (2 * width, latent_size) if has_parts else (width, PROJECTION_SIZE)
        self.input_gain = (12 if has_parts else 4) * float(backbone.get_input_embeddings().weight[:4096].float().std())
        lora = LoraConfig(r=config.lora_rank, lora_alpha=2 * config.lora_rank, target_modules=list(config.lora_targets))
        self.backbone: Any = backbone
        self.merge_lora = get_peft_model(backbone, lora).merge_and_unload  # both modify the backbone in place
        self.audio_adapter = AudioAdapter(
            width, config.adapter_dilations, self.stride, style_count, config.variant_inputs
        )
        self.special_embedding = nn.Embedding(4, width)
        self.history_projection = nn.Linear(self.projection_size * (HISTORY_STEPS if has_parts else 1), width)
        self.input_projection = nn.Linear(self.state_size, hidden_size)
        self.output_projection = nn.Sequential(nn.LayerNorm(hidden_size), nn.Linear(hidden_size, self.state_size))
        projections = torch.zeros(self.group_count, code_count + 3, self.projection_size)
        if has_parts:
            projections[:, :code_count] = tokenizer.group_codebooks.detach()
        self.token_heads = (
            BodyPartTokenHeads(self.state_size, projections[:, : self.start_token])
            if has_parts
            else WholeBodyTokenHeads(GestureTokenHead(width, code_count) for _ in range(self.group_count))
        )
        axes_shape = (self.projection_size, latent_size)
        dilations = config.refiner_dilations
        self.refiner = PoseRefiner(self.state_size, dilations, axes_shape, self.stride) if dilations else None
        self.meaning_head = MeaningHead(hidden_size, backbone.config.vocab_size, score_margin=config.doubt)
        if config.negation_and_digits:
            self.meaning_head.enable_word_negation_model_input()
        self.gesture_classifier = nn.Linear(width, self.stride * (1 + len(MEANINGS)))
        nn.init.normal_(self.special_embedding.weight, std=0.2)
        # Codebooks by body part are used as they are, so their buffers need not be stored.
        self.codebook_mean = nn.Buffer(torch.zeros(latent_size), persistent=not has_parts)
        self.principal_axes = nn.Buffer(torch.eye(*axes_shape) * has_parts, persistent=not has_parts)
        # Each code's coordinates along `principal_axes`; zeros for the three special tokens.
        self.code_projections = nn.Buffer(projections, persistent=not has_parts)
        levels = torch.arange(self.group_count) // PART_COUNT * has_parts
        self.residual_levels = nn.Buffer(levels, persistent=False)

    def fit_codebook_pca_projections(self, codebooks: Tensor) -> None:
        """Set the three buffers by principal component analysis of groups x codes x code_size `codebooks`."""
        codebooks = codebooks.detach().cpu().clone()
        mean = codebooks[0].mean(0)
        codebooks[0] -= mean
        codes = codebooks.flatten(0, 1)
        axes = torch.linalg.eigh(codes.T @ codes).eigenvectors.T.flip(0)[:PROJECTION_SIZE]
        scale = codebooks[0].square().sum(1).mean().sqrt() / 3
        self.codebook_mean.copy_(mean)
        self.principal_axes[: len(axes)] = axes * scale
        self.code_projections[:, : self.end_token, : len(axes)] = codebooks @ axes.T / scale

    def compute_past_end_of_speech_mask(self, tracks: ConditionTracks) -> Tensor:
        """Return B x S, true on the steps after the line's end, which hold the end token."""
        inside = tracks.edges[:, :: self.stride, 0]
        remaining_steps = functional.pad(inside.flip(1).cumsum(1).flip(1), (_TAIL_STEPS, 0))[:, :-_TAIL_STEPS]
        return remaining_steps[:, CONTEXT_STEPS:-CONTEXT_STEPS] == 0

    def compute_gesture_class_logits(self, audio_states: Tensor) -> Tensor:
        """Return B x T x (1 + `MEANINGS`) logits of the gesture performed. Of words close together, some get none."""
        return self.gesture_classifier(audio_states).reshape(len(audio_states), -1, 1 + len(MEANINGS)).float()

    def embed_tokens_via_pca_projections(self, tokens: Tensor) -> Tensor:
        """Return ... x `projection_size`: the sum of `code_projections` over the groups."""
        rows = tokens + self.code_projections.shape[1] * torch.arange(self.group_count, device=tokens.device)
        sums = functional.embedding_bag(rows.flatten(0, -2), self.code_projections.flatten(0, 1), mode="sum")
        return sums.unflatten(0, tokens.shape[:-1])

    def encode_rest_pose_and_nearest_pins(self, tracks: ConditionTracks, tokenizer: GestureTokenizer) -> Tensor:
        """Return `CopySources.poses`. It is zero for a whole-body codebook, whose heads copy nothing."""
        if not self.has_body_parts:
            step_count = tracks.pins.shape[1] // self.stride - 2 * CONTEXT_STEPS
            return tracks.rest.new_zeros(len(tracks.rest), step_count, 2, 1 + self.projection_size)
        frames = torch.arange(tracks.pins.shape[1], device=tracks.pins.device)
        nearest = ((frames[:, None] - frames).abs() + len(frames) * (1 - tracks.pins[:, None, :, 0])).argmin(-1)
        pins = tracks.pins.take_along_dim(nearest[..., None], 1)
        poses = torch.cat([tracks.rest[:, None].expand_as(pins), pins])
        latents = tokenizer.encode_poses_to_latents(tokenizer.neutral_code + poses[..., 1:])
        flagged = torch.cat([poses[:, :: self.stride, :1], latents], -1)[:, CONTEXT_STEPS:-CONTEXT_STEPS]
        return torch.stack(flagged.chunk(2), 2)

    def stack_previous_tokens(self, tokens: Tensor) -> Tensor:
        """Return B x S x `HISTORY_STEPS` x groups: for each step, the tokens of the steps before it, latest first."""
        padded = functional.pad(tokens, (0, 0, HISTORY_STEPS, 0), value=self.start_token)
        return torch.stack([padded[:, HISTORY_STEPS - lag : -lag] for lag in range(1, HISTORY_STEPS + 1)], 2)

    def embed_token_history(self, previous_tokens: Tensor) -> Tensor:
        """Return `CopySources.history` for the result of `stack_previous_tokens`."""
        is_present = previous_tokens[..., :1] < self.end_token
        return torch.cat([is_present, self.embed_tokens_via_pca_projections(previous_tokens)], -1)

    def build_backbone_inputs(self, audio_states: Tensor, previous_tokens: Tensor) -> Tensor:
        """Return B x S x `state_size` from the adapter's states and the result of `stack_previous_tokens`."""
        previous, earlier = self.embed_token_history(previous_tokens).unbind(2)
        special = self.special_embedding((previous_tokens[..., 0, 0] - self.end_token + 1).clamp(0))
        if not self.has_body_parts:
            return audio_states + self.history_projection(previous[..., 1:]) + special
        velocity = (previous - earlier) * previous[..., :1] * earlier[..., :1]
        history = self.history_projection(torch.cat([2 * previous[..., 1:], 5 * velocity[..., 1:]], -1))
        return torch.cat([audio_states, history + special], -1)

    def embed_backbone_inputs(self, inputs: Tensor) -> Tensor:
        """Project the result of `build_backbone_inputs` to the language model's embedding space."""
        return self.input_gain * self.input_projection(inputs).float()

    def project_backbone_outputs(self, hidden: Tensor, inputs: Tensor) -> Tensor:
        """Return the B x S x `state_size` states from which the heads predict, in float32."""
        states = self.output_projection(hidden).float()
        return inputs + states if self.config.skip_connection else states

    def forward(self, audio_states: Tensor, text_tokens: Tensor, history: Tensor) -> Tensor:
        """Return the states, teacher-forced: each step receives the tokens of `history` before it."""
        inputs = self.build_backbone_inputs(audio_states, self.stack_previous_tokens(history))
        text = self.backbone.get_input_embeddings()(text_tokens).float()
        hidden = compute_backbone_hidden_states(self.backbone, torch.cat([text, self.embed_backbone_inputs(inputs)], 1))
        return self.project_backbone_outputs(hidden[:, text.shape[1] :], inputs)

    def run_token_heads(self, states: Tensor, sources: CopySources, select: TokenSelector) -> Tensor:
        """Return the tokens that `select` chooses. Each group's logits are conditioned on the earlier choices."""
        with torch.autocast(states.device.type, enabled=False):
            return self.token_heads(states, sources, self.code_projections[:, : self.start_token], select)

    @torch.no_grad()
    def sample_tokens_by_inverse_cdf(
        self, states: Tensor, sources: CopySources, temperature: Tensor, noise: Tensor
    ) -> Tensor:
        """`temperature` broadcasts to the B x S x groups uniform `noise`. The end token is never sampled."""
        temperature = temperature.clamp(min=1e-3).expand_as(noise)

        def sample_group_tokens(groups: slice, logits: Tensor) -> Tensor:
            cdf = (logits[..., : self.end_token] / temperature[..., groups, None]).softmax(-1).cumsum(-1)
            return (cdf <= noise[..., groups, None] * cdf[..., -1:]).sum(-1).clamp(max=self.end_token - 1)

        return self.run_token_heads(states, sources, sample_group_tokens)

    def decode_motion_tokens_to_poses(
        self, states: Tensor, tokens: Tensor, rest: Tensor, tokenizer: GestureTokenizer
    ) -> Tensor:
        """Return B x T x `CODE_SIZE`, through the refiner if there is one."""
        is_active = tokens[..., :1] != self.end_token
        if self.refiner is None:
            latents = tokenizer.embed_tokens(tokens * is_active).sum(-2)
            return tokenizer.decode_latents_to_pose_codes(torch.where(is_active, latents, self.codebook_mean))
        latents, detail = self.refiner(
            states * is_active, self.embed_tokens_via_pca_projections(tokens), self.principal_axes, rest
        )
        return tokenizer.decode_latents_to_pose_codes(self.codebook_mean + latents) + detail
