"""Each frame's position between two stressed syllables, which a network would otherwise need extra layers to derive."""

import torch
from torch import Tensor, nn

from ..audio.features import ACCENT, STEPS_PER_FRAME
from .conditions import DRIFT_SIZE, PERFORMER_TRAITS, VARIANT_COUNT
from .tracks import ConditionTracks

_MAX_DISTANCE_FRAMES = 20
"""An accent at this distance or further is ignored."""
_RBF_CENTERS = (0, 1.5, 3, 4.5, 6, 8, 11, 15, _MAX_DISTANCE_FRAMES)
"""In frames. Distances are expanded in Gaussian radial basis functions."""


class BeatContextEncoder(nn.Module):
    """Encodes the distance, the strength and the phrase variant of the previous and of the next accent."""

    def __init__(self, style_count: int, width: int) -> None:
        super().__init__()
        # A variant has a separate embedding for each style and each leading hand.
        self.variant_embedding = nn.Embedding(2 * (1 + VARIANT_COUNT), style_count * width // 2)
        self.variant_embedding.weight.detach().zero_()
        self.rbf_centers = nn.Buffer(torch.tensor(_RBF_CENTERS), persistent=False)
        self.timing_projection = nn.Linear(4 * len(_RBF_CENTERS), width)
        self.drift_projection = nn.Linear(DRIFT_SIZE, width // 2, bias=False)
        self.drift_projection.weight.detach().zero_()
        self.gate_projection = nn.Linear(4 * len(_RBF_CENTERS), 2 * (width // 2))
        self.output_projection = nn.Linear(2 * (width // 2), width, bias=False)

    def forward(self, tracks: ConditionTracks) -> Tensor:
        """Return B x T x width."""
        strengths, substeps = tracks.features[..., ACCENT].max(-1)
        frames = torch.arange(strengths.shape[1], device=strengths.device)
        previous_accents = torch.where(strengths > 0, frames, 0).cummax(1).values
        next_accents = torch.where(strengths > 0, frames, frames[-1]).flip(1).cummin(1).values.flip(1)
        is_right_handed = tracks.performer[:, PERFORMER_TRAITS.index("hand"), None] > 0
        style_tables = self.variant_embedding.weight.unflatten(1, (tracks.style.shape[1], -1))
        table = torch.einsum("bs,vsw->bvw", tracks.style, style_tables)
        phrases = _gather_rows(table, 2 * tracks.variants + is_right_handed) * (tracks.variants > 0)[..., None]
        phrases = 6 * phrases + self.drift_projection(tracks.drift)
        timings, contents = list[Tensor](), list[Tensor]()
        for accents in (previous_accents, next_accents):
            strength = strengths.gather(1, accents)
            distance = (accents + substeps.gather(1, accents) / STEPS_PER_FRAME - frames).abs()
            is_near = ((strength > 0) & (distance < _MAX_DISTANCE_FRAMES))[..., None]
            scaled_distance = (distance[..., None] - self.rbf_centers) / (1.2 + 0.15 * self.rbf_centers)
            activations = torch.exp(-(scaled_distance**2)) * is_near
            timings += [activations, activations * (3 * strength[..., None] - 2.4)]
            contents.append(_gather_rows(phrases, accents) * is_near)
        timing = torch.cat(timings, -1)
        return 3 * self.timing_projection(timing) + self.output_projection(
            torch.cat(contents, -1) * (1 + 3 * self.gate_projection(timing))
        )


def _gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[-1]))
