"""Muon (Jordan et al., 2024) for hidden matrices and AdamW for the rest. It needs far fewer steps than AdamW alone."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.93
_MIN_MATRIX_DIMENSION = 48
_NEWTON_SCHULZ_ITERATIONS = 5


def find_large_hidden_weight_matrices(module: nn.Module) -> set[Tensor]:
    """Return the weights of the linear and convolution layers whose input and output widths are both large."""
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv1d))
    return {layer.weight for layer in layers if min(layer.weight.shape[:2]) >= _MIN_MATRIX_DIMENSION}


class Muon(torch.optim.AdamW):
    """Groups with `use_muon` get orthogonalized updates, scaled to AdamW's RMS so that one learning rate suits both.

    Unlike `torch.optim.Muon`, this batches matrices of equal shape, which is necessary for speed on a GPU.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Update the Muon groups and clear their gradients, so that AdamW updates only the other groups."""
        for group in (group for group in self.param_groups if group["use_muon"]):
            weights = [weight for weight in group["params"] if weight.grad is not None]
            weights.sort(key=lambda weight: weight.shape)
            for _, same_shape_weights in groupby(weights, key=lambda weight: weight.shape):
                self._apply_muon_update_to_matrices(list(same_shape_weights), group["lr"], group["weight_decay"])
        super().step()

    def _apply_muon_update_to_matrices(self, weights: list[Any], learning_rate: float, weight_decay: float) -> None:
        state = self.state[weights[0]]  # the first matrix stores the momentum of the whole batch
        gradients = torch.stack([weight.grad for weight in weights]).flatten(2).nan_to_num_(0, 0, 0)
        if not state:
            state |= {"step": gradients.new_zeros(()), "momentum": torch.zeros_like(gradients)}
        nesterov_gradients = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)
        updates = _orthogonalize_matrices(nesterov_gradients)
        updates = updates.float().view(-1, *weights[0].shape) * (0.2 * max(updates.shape[1:]) ** 0.5 * learning_rate)
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - learning_rate * weight_decay).sub_(update)
            weight.grad = None


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring every singular value of B x M x N close to 1 by the quintic Newton-Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if x.is_cuda:  # a CPU without native bfloat16 multiplies it some 20 times slower than float32
        x = x.bfloat16()
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if is_tall else x).contiguous()
