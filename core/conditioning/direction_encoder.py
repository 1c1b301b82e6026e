"""The embedding of a Direction: style, performer, sliders, variants, tags and pins."""

import torch
from torch import Tensor, nn

from .. import pose
from ..gestures import TAGS
from .conditions import DRIFT_SIZE, PERFORMER_TRAITS, SLIDERS, VARIANT_COUNT
from .tracks import EDGE_FEATURE_SIZE, ConditionTracks


class DirectionEncoder(nn.Module):
    """Sums per-take and per-frame embeddings. Each model computes its own style latent of `style_size`."""

    def __init__(self, style_size: int, width: int) -> None:
        super().__init__()
        self.variant_embedding = nn.Embedding(1 + VARIANT_COUNT, width, padding_idx=0)
        self.tag_embedding = nn.Embedding(1 + len(TAGS), width, padding_idx=0)
        self.take_projection = nn.Linear(style_size + len(PERFORMER_TRAITS) + 1 + pose.CODE_SIZE, width)
        self.frame_projection = nn.Linear(EDGE_FEATURE_SIZE + len(SLIDERS) + DRIFT_SIZE + 1 + pose.CODE_SIZE, width)
        self.residual_mlp = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        # With zero initialization, an input that the corpus lacks (real recordings have no variants) has no effect.
        for weight in (
            self.variant_embedding.weight,
            self.tag_embedding.weight,
            self.take_projection.weight[:, style_size:],
            self.frame_projection.weight,
        ):
            weight.detach().zero_()

    def forward(self, tracks: ConditionTracks, style: Tensor) -> Tensor:
        """Return B x T x width, given the B x `style_size` latent `style`."""
        take = self.take_projection(torch.cat([style, tracks.performer, tracks.rest], -1))
        frame = self.frame_projection(torch.cat([tracks.edges, tracks.sliders, tracks.drift, tracks.pins], -1))
        summed = 2 * (take[:, None] + frame)
        summed = summed + 6 * (self.variant_embedding(tracks.variants) + self.tag_embedding(tracks.tags))
        return summed + self.residual_mlp(summed)
