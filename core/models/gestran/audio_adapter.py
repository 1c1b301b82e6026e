"""The adapter (section 3.2) that turns audio, word timing and Direction into one input state per step."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...audio.features import FEATURE_SIZE
from ...conditioning.beats import BeatContextEncoder
from ...conditioning.direction_encoder import DirectionEncoder
from ...conditioning.tracks import ConditionTracks
from ...gestures import MEANINGS
from ..layers import GatedConvBlock
from .text_encoder import PUNCTUATION
from .transcript import TextWindows

STYLE_SIZE = 16
CONTEXT_STEPS = 8
"""The audio adapter's context on each side of a phrase."""


def build_gated_conv_stack(width: int, dilations: Sequence[int]) -> nn.Sequential:
    """Return one length-preserving residual block for each of `dilations`."""
    return nn.Sequential(*(GatedConvBlock(width, dilation, padding="same", gate_first=True) for dilation in dilations))


class AudioAdapter(nn.Module):
    """Encodes audio, word timing and Direction. It is not causal, because a stroke starts before its word."""

    def __init__(
        self, width: int, dilations: Sequence[int], stride: int, style_count: int, variant_inputs: bool
    ) -> None:
        super().__init__()
        self.variant_inputs = variant_inputs
        self.style_embedding = nn.Linear(style_count, STYLE_SIZE, bias=False)
        nn.init.normal_(self.style_embedding.weight, std=0.5)
        self.direction_encoder = DirectionEncoder(STYLE_SIZE, width)
        self.audio_projection = nn.Linear(FEATURE_SIZE + 3, width)
        self.beat_context = BeatContextEncoder(style_count, width)
        self.meaning_embedding = nn.Embedding(2 + len(MEANINGS), width)
        self.punctuation_embedding = nn.Embedding(len(PUNCTUATION), width)
        nn.init.zeros_(self.meaning_embedding.weight)
        nn.init.zeros_(self.punctuation_embedding.weight)
        self.downsample = nn.Linear(stride * width, width)
        self.blocks = build_gated_conv_stack(width, dilations)
        self.norm = nn.LayerNorm(width)

    def forward(self, tracks: ConditionTracks, text: TextWindows) -> Tensor:
        """Return B x S x width, cropped by `CONTEXT_STEPS` at each end."""
        if not self.variant_inputs:
            tracks = tracks._replace(variants=torch.zeros_like(tracks.variants), drift=torch.zeros_like(tracks.drift))
        audio = self.audio_projection(torch.cat([tracks.features, text.timing], -1)) + self.beat_context(tracks)
        words = 8 * self.meaning_embedding(text.meanings) + 3 * self.punctuation_embedding(text.punctuation)
        frames = audio + words + self.direction_encoder(tracks, self.style_embedding(tracks.style))
        steps = self.downsample(frames.reshape(len(frames), -1, self.downsample.in_features))
        return self.norm(self.blocks(steps.float())[:, CONTEXT_STEPS:-CONTEXT_STEPS])
