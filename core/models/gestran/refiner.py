"""An optional network that corrects the decoded poses from the translator's states. The bundled pack has none."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import pose
from .audio_adapter import build_gated_conv_stack


class PoseRefiner(nn.Module):
    """Predicts continuous offsets for the sampled codes, and the pose detail that a low-rate tokenizer loses.

    It receives the states, so with it the motion does not depend on the tokens alone.
    """

    def __init__(self, width: int, dilations: Sequence[int], axes_shape: tuple[int, int], stride: int) -> None:
        super().__init__()
        projection_size, latent_size = axes_shape
        self.smoothing_kernel = nn.Parameter(torch.tensor([0.05, 0.2, 0.5, 0.2, 0.05]))
        self.code_projection = nn.Linear(projection_size, width)
        self.blocks = build_gated_conv_stack(width, dilations)
        self.offset_projection = nn.Linear(width, latent_size)
        self.detail_upsample = nn.ConvTranspose1d(width, pose.CODE_SIZE + 2, 3 * stride, stride, stride)
        for weight in (*self.offset_projection.parameters(), *self.detail_upsample.parameters()):
            nn.init.zeros_(weight)
        self.side_masks = nn.Buffer(torch.tensor(pose.SIDE_MASKS), persistent=False)

    def forward(self, states: Tensor, projections: Tensor, axes: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
        """Return B x S x code_size latents, less the codebook's mean, and a B x T x `CODE_SIZE` pose residual."""
        smoothed = (functional.pad(projections, (0, 0, 2, 2)).unfold(1, 5, 1) * self.smoothing_kernel).sum(-1)
        states = self.blocks(states + self.code_projection(projections))
        detail, rest_gates = self.detail_upsample(states.mT).mT.float().split(pose.CODE_SIZE, -1)
        offset = axes[0].norm() * axes.shape[1] ** -0.5 * self.offset_projection(states).float()
        return smoothed @ axes + offset, 0.03 * detail + (0.1 * rest_gates @ self.side_masks) * rest[:, None, 1:]
