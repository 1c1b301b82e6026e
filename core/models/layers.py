"""Network layers that several models use."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional


class _UnpaddedConv(nn.Linear):
    """A dilated convolution with three taps over B x T x C, as one matrix product. T shrinks by 2 * `dilation`."""

    def __init__(self, input_size: int, output_size: int, dilation: int) -> None:
        super().__init__(3 * input_size, output_size)
        self.dilation = dilation

    def forward(self, input: Tensor) -> Tensor:
        step = self.dilation
        return super().forward(torch.cat([input[:, : -2 * step], input[:, step:-step], input[:, 2 * step :]], -1))


class _PaddedConv(nn.Conv1d):
    """A dilated, zero-padded convolution with three taps over B x T x C."""

    def __init__(self, input_size: int, output_size: int, dilation: int) -> None:
        super().__init__(input_size, output_size, 3, padding=dilation, dilation=dilation)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.mT).mT


class GatedConvBlock(nn.Module):
    """A pre-norm residual block: a dilated convolution with SwiGLU gating, then a linear projection.

    `gate_first` tells which half of the convolution's output is the gate. It and `padding` fix the layout of the saved
    weights.
    """

    def __init__(self, width: int, dilation: int, *, padding: Literal["same", "valid"], gate_first: bool) -> None:
        super().__init__()
        self.cropped_steps = dilation if padding == "valid" else 0
        self.gate_first = gate_first
        self.norm = nn.LayerNorm(width)
        self.convolution = (_UnpaddedConv if padding == "valid" else _PaddedConv)(width, 2 * width, dilation)
        self.output_projection = nn.Linear(width, width)

    def forward(self, states: Tensor) -> Tensor:
        """Map B x T x width to the same shape, or with "valid" padding to `dilation` fewer steps at each end."""
        halves = self.convolution(self.norm(states)).chunk(2, -1)
        gate, value = halves if self.gate_first else halves[::-1]
        residual = states[:, self.cropped_steps : -self.cropped_steps] if self.cropped_steps else states
        return residual + self.output_projection(functional.silu(gate) * value)
