"""SEEG's generator (Liang et al., CVPR 2022): the DEcoupled Mining module (DEM, section 3.2) and the gesture decoder.

The paper's encoders are GRUs over one window. These are dilated convolutions with a receptive field of `CONTEXT_FRAMES`
on each side, because a gesture starts before its word, and because a whole recording can then be encoded in one pass.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import pose
from ...audio.features import BANDS, RHYTHM
from ...conditioning.beats import BeatContextEncoder
from ...conditioning.direction_encoder import DirectionEncoder
from ...conditioning.tracks import ConditionTracks
from ...gestures import MEANINGS
from ..layers import GatedConvBlock
from .words import CONTEXT_WORDS, WORD_FEATURE_SIZE, WordTracks

WINDOW_FRAMES, SEED_FRAMES = 34, 4
HOP_FRAMES = WINDOW_FRAMES - SEED_FRAMES
_ENCODER_DILATIONS, _FUSION_DILATIONS = (1, 2, 4, 8, 2), (1, 3, 9, 9, 3, 1, 1)
CONTEXT_FRAMES = sum(_ENCODER_DILATIONS) + sum(_FUSION_DILATIONS)
STYLE_SIZE = 16
_TUNED_EMBEDDING_SIZE, _CONTEXT_WORD_SIZE, _LEXICAL_SIZE = 16, 48, 64


@dataclass(frozen=True)
class SeegConfig:
    """The `settings` of a SEEG pack. The paper's ablations turn off one of the two encoders."""

    width: int
    decoder_width: int
    beat_encoder: bool = True
    semantic_encoder: bool = True
    negation_and_digits: bool = False
    """Whether the word inputs mark negation and spell small numerals. The `lexical` training stage sets it."""


def _build_conv_stack(width: int, dilations: tuple[int, ...]) -> nn.Sequential:
    return nn.Sequential(
        *(GatedConvBlock(width, dilation, padding="valid", gate_first=False) for dilation in dilations)
    )


class SpeakerEmbedding(nn.Module):
    """x_i of eq. 2: a diagonal Gaussian over the style latent for each speaker."""

    def __init__(self, style_count: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.randn(style_count, STYLE_SIZE))
        self.log_variance = nn.Parameter(torch.full((style_count, STYLE_SIZE), -4.0))

    def forward(self, weights: Tensor, noise: Tensor) -> Tensor:
        """Sample B x `STYLE_SIZE` by reparameterization, from the Gaussians blended by B x styles `weights`."""
        return weights @ self.mean + noise * (weights @ self.log_variance / 2).exp()

    def compute_kl_divergence(self) -> Tensor:
        """Return the divergence from a standard normal, averaged over speakers and dimensions."""
        return (self.mean.square() + self.log_variance.exp() - self.log_variance - 1).mean() / 2


class BeatEncoder(nn.Module):
    """E_b of eq. 2. Its inputs are the volume flag A of eq. 1, the onset envelope O, stress, pitch and the speaker."""

    def __init__(self, width: int, style_count: int) -> None:
        super().__init__()
        self.rhythm_projection = nn.Linear(RHYTHM.stop, width)
        self.beat_context = BeatContextEncoder(style_count, width)
        self.blocks = _build_conv_stack(width, _ENCODER_DILATIONS)

    def forward(self, tracks: ConditionTracks, direction: Tensor) -> Tensor:
        """Return z_b, B x T x width, cropped by the receptive field at both ends."""
        return self.blocks(self.rhythm_projection(tracks.features[..., RHYTHM]) + self.beat_context(tracks) + direction)


class SemanticEncoder(nn.Module):
    """E_s of eq. 2. Its inputs are the word vectors x_w, the audio x_a and the speaker.

    The pretrained vectors are frozen, so that words absent from training stay close to their synonyms. A few trainable
    dimensions, under heavy dropout, separate the antonyms that such vectors put close together.
    """

    def __init__(self, width: int, word_vectors: Tensor) -> None:
        super().__init__()
        self.word_vectors = nn.Buffer(word_vectors, persistent=False)
        self.tuned_embedding = nn.Embedding(len(word_vectors), _TUNED_EMBEDDING_SIZE, padding_idx=0)
        self.tuned_embedding.weight.detach().zero_()
        word_size = word_vectors.shape[1] + _TUNED_EMBEDDING_SIZE
        self.context_projection = nn.Linear(word_size, _CONTEXT_WORD_SIZE)
        self.lexical_mlp = nn.Sequential(
            nn.Linear(word_size + (2 * CONTEXT_WORDS + 1) * _CONTEXT_WORD_SIZE + WORD_FEATURE_SIZE, 2 * width),
            nn.GELU(),
            nn.Dropout(0.15),
            nn.Linear(2 * width, _LEXICAL_SIZE),
        )
        self.input_projection = nn.Linear(_LEXICAL_SIZE + WORD_FEATURE_SIZE + BANDS.stop - BANDS.start, width)
        self.blocks = _build_conv_stack(width, _ENCODER_DILATIONS)
        self.negation_projection: nn.Linear | None = None

    def enable_word_negation_model_input(self) -> nn.Linear:
        """Return the layer that adds `WordTracks.negation` to the lexical MLP. A new one is zero, so has no effect."""
        if self.negation_projection is None:
            first_weight = self.lexical_mlp.get_parameter("0.weight")
            self.negation_projection = nn.Linear(1, len(first_weight), bias=False, device=first_weight.device)
            nn.init.zeros_(self.negation_projection.weight)
        return self.negation_projection

    def get_lexical_layers(self) -> nn.ModuleList:
        """Return the layers that `embed_words` runs."""
        layers = (self.tuned_embedding, self.context_projection, self.lexical_mlp, self.negation_projection)
        return nn.ModuleList(layer for layer in layers if layer is not None)

    def embed_words(self, words: WordTracks) -> Tensor:
        """Return the B x T x `_LEXICAL_SIZE` embedding of each frame's word in its context; zeros between words."""
        frozen, tuned = self.word_vectors[words.ids], 8 * self.tuned_embedding(words.ids)
        if self.lexical_mlp.training:
            frozen = frozen + 0.55 * torch.randn_like(frozen[:, :1]) * (words.ids > 0)[..., None]
            tuned = tuned * (torch.rand_like(tuned[:, :1, :, :1]) < 0.5)
        embeddings = torch.cat([frozen, tuned], -1)
        parts = [
            embeddings[:, :, CONTEXT_WORDS],
            functional.gelu(self.context_projection(embeddings)).flatten(2),
            words.features,
        ]
        input_layer, *later_layers = self.lexical_mlp
        hidden = input_layer(torch.cat(parts, -1))
        if self.negation_projection is not None:
            hidden = hidden + 16 * self.negation_projection(words.negation)
        for layer in later_layers:
            hidden = layer(hidden)
        return hidden * words.features[..., :1]

    def forward(self, tracks: ConditionTracks, words: WordTracks, lexical: Tensor, direction: Tensor) -> Tensor:
        """Return z_s, shaped like z_b. `lexical` is the result of `embed_words`."""
        audio = tracks.features[..., BANDS]
        if self.training:  # without this dropout, gestures become tied to voices instead of words
            audio = audio * (torch.rand_like(audio[:, :1, :1]) < 0.5)
        return self.blocks(self.input_projection(torch.cat([lexical, 2 * words.features, audio], -1)) + direction)


class GestureDecoder(nn.Module):
    """D of section 3.3: decodes a window of pose codes. It is the only part that receives the seed frames."""

    def __init__(self, width: int, gru_width: int) -> None:
        super().__init__()
        self.seed_projection = nn.Linear(1 + pose.CODE_SIZE, width)
        self.gru = nn.GRU(width, gru_width, batch_first=True, bidirectional=True)
        self.output_projection = nn.Linear(width + 2 * gru_width, pose.CODE_SIZE + 2)
        self.output_projection.weight.detach().mul_(0.1)
        self.neutral_code = nn.Buffer(torch.tensor(pose.NEUTRAL_CODE), persistent=False)
        self.side_masks = nn.Buffer(torch.tensor(pose.SIDE_MASKS), persistent=False)

    def forward(self, states: Tensor, seeds: Tensor, rest: Tensor) -> Tensor:
        """Return N x `WINDOW_FRAMES` x `CODE_SIZE`.

        `states` is N x `WINDOW_FRAMES` x width, `seeds` N x `SEED_FRAMES` x (1 + `CODE_SIZE`) and `rest` N x
        (1 + `CODE_SIZE`).
        """
        with torch.autocast(states.device.type, enabled=False):  # poses in bfloat16 jitter
            states = states.float()
            seeded = states + functional.pad(self.seed_projection(seeds), (0, 0, 0, HOP_FRAMES))
            output = self.output_projection(torch.cat([states, self.gru(seeded)[0]], -1))
            # Each arm has a gate to the user's rest pose, so that it can return there exactly.
            rest_gates = (1.2 * (3 * output[..., -2:]).sigmoid() - 0.1) @ self.side_masks
            return self.neutral_code + 0.5 * output[..., :-2] + rest_gates * rest[:, None, 1:]

    def encode_seed_poses_with_presence_flag(self, codes: Tensor) -> Tensor:
        """Subtract the neutral code and prepend a presence flag of 1. An all-zero seed means no seed."""
        return functional.pad(codes - self.neutral_code, (1, 0), value=1.0)


class SeegGenerator(nn.Module):
    """E_b and E_s of eq. 2, a convolutional fusion of z_b and z_s, the decoder D, and a gesture classifier."""

    def __init__(self, config: SeegConfig, style_count: int, word_vectors: Tensor) -> None:
        super().__init__()
        width = config.width
        self.speaker_embedding = SpeakerEmbedding(style_count)
        self.direction_encoder = DirectionEncoder(STYLE_SIZE, width)
        self.beat_encoder = BeatEncoder(width, style_count) if config.beat_encoder else None
        self.semantic_encoder = SemanticEncoder(width, word_vectors) if config.semantic_encoder else None
        if self.semantic_encoder and config.negation_and_digits:
            self.semantic_encoder.enable_word_negation_model_input()
        self.fusion = nn.Sequential(*_build_conv_stack(width, _FUSION_DILATIONS), nn.LayerNorm(width))
        self.meaning_head = nn.Linear(width + _LEXICAL_SIZE, 1 + len(MEANINGS))
        self.decoder = GestureDecoder(width, config.decoder_width)

    def encode_conditions_for_decoder(
        self, tracks: ConditionTracks, words: WordTracks, style: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the decoder's input states and the meaning logits, both cropped by `CONTEXT_FRAMES` at each end."""
        direction = self.direction_encoder(tracks, style)
        lexical = direction.new_zeros(*direction.shape[:2], _LEXICAL_SIZE)
        encodings: list[Tensor] = []
        if self.beat_encoder:
            encodings.append(self.beat_encoder(tracks, direction))
        if self.semantic_encoder:
            lexical = self.semantic_encoder.embed_words(words)
            encodings.append(self.semantic_encoder(tracks, words, lexical, direction))
        states = self.fusion(torch.stack(encodings).sum(0))
        return states, self.meaning_head(torch.cat([states, lexical[:, CONTEXT_FRAMES:-CONTEXT_FRAMES]], -1))


def split_into_overlapping_windows(frames: Tensor) -> Tensor:
    """Convert B x (`SEED_FRAMES` + n * `HOP_FRAMES`) x C to overlapping (B * n) x `WINDOW_FRAMES` x C."""
    return frames.unfold(1, WINDOW_FRAMES, HOP_FRAMES).transpose(2, 3).flatten(0, 1)
