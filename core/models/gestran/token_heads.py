"""The heads that turn the language model's state at a step into that step's tokens, one group after another.

Each logit includes the negative squared distance between its code and a predicted latent. One example then also trains
the neighbours of its code, and a wrongly sampled code is close to the correct one.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import pose
from .body_parts import PART_COUNT, PART_MASKS, SEGMENT_MASKS

PROJECTION_SIZE = 64
"""The number of principal components of a whole-body codebook that the translator uses."""
_SOURCE_COUNT = 4
"""A latent mixes a free prediction, the extrapolated previous latent, the rest pose and the nearest pin."""
_BASE_PRECISION, _MAX_LOG_PRECISION = 8, 5

TokenSelector = Callable[[slice, Tensor], Tensor]
"""Maps a range of G groups and their ... x G x (codes + 1) logits to ... x G tokens: sampled, or the true ones."""


class CopySources(NamedTuple):
    """The latents that a head can copy from. None of them depends on the speech, except through sampled tokens."""

    history: Tensor  # B x S x 2 x (1 + latent): a presence flag and the latent, of the previous step and the one before
    poses: Tensor  # B x S x 2 x (1 + latent): the same of the animator's rest pose and of the nearest pin


class GestureTokenHead(nn.Module):
    """Predicts one group's token of a whole-body codebook, given the tokens of the earlier groups."""

    def __init__(self, width: int, code_count: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(width + PROJECTION_SIZE, width), nn.GELU(), nn.Linear(width, width // 2))
        self.logit_projection = nn.Linear(width // 2, code_count + 1)
        self.target_projection = nn.Linear(width + width // 2, PROJECTION_SIZE + 1)

    def forward(self, states: Tensor, partial_sum: Tensor, code_projections: Tensor) -> Tensor:
        """Return logits over the codes and the end token. `partial_sum` sums the earlier groups' projections."""
        hidden = self.mlp(torch.cat([states, partial_sum], -1))
        prediction = 0.3 * self.target_projection(torch.cat([states, hidden], -1))
        target, log_precision = prediction.split(PROJECTION_SIZE, -1)
        similarity = functional.linear(target - partial_sum, code_projections, -0.5 * code_projections.square().sum(1))
        return self.logit_projection(hidden) + log_precision.clamp(max=_MAX_LOG_PRECISION).exp() * similarity


class WholeBodyTokenHeads(nn.ModuleList):
    """One `GestureTokenHead` for each group. They copy nothing."""

    def forward(self, states: Tensor, sources: CopySources, code_projections: Tensor, select: TokenSelector) -> Tensor:
        """Return B x S x groups tokens. `code_projections` is groups x (codes + 1) x `PROJECTION_SIZE`."""
        partial_sum, tokens = states.new_zeros(*states.shape[:-1], PROJECTION_SIZE), list[Tensor]()
        for group, (head, projections) in enumerate(zip(self, code_projections, strict=True)):
            tokens.append(select(slice(group, group + 1), head(states, partial_sum, projections)[..., None, :]))
            partial_sum = partial_sum + projections[tokens[-1][..., 0]]
        return torch.cat(tokens, -1)


class LatentPredictor(nn.Module):
    """Predicts a step's latent, and a log precision for each of `group_count` groups.

    Like a pointer network, it mixes its own prediction with `CopySources`. It can thereby hold a hand still, and reach
    a pin or a rest pose that is unlike any in the training data.
    """

    def __init__(self, state_size: int, width: int, group_count: int) -> None:
        super().__init__()
        self.segment_masks = nn.Buffer(torch.from_numpy(SEGMENT_MASKS), persistent=False)
        self.mlp = nn.Sequential(
            nn.Linear(state_size + pose.CODE_SIZE, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        )
        self.output_sizes = [pose.CODE_SIZE, pose.CODE_SIZE, (_SOURCE_COUNT + 1) * len(SEGMENT_MASKS), group_count]
        self.output_projection = nn.Linear(width, sum(self.output_sizes))

    def forward(self, states: Tensor, partial_sum: Tensor, sources: CopySources) -> tuple[Tensor, Tensor, Tensor]:
        """Return the latent, the log precisions and the hidden state. `partial_sum` sums the codes chosen so far."""
        hidden = self.mlp(torch.cat([states, partial_sum], -1))
        free, offset, gates, log_precisions = self.output_projection(hidden).split(self.output_sizes, -1)
        gates = gates.unflatten(-1, (_SOURCE_COUNT + 1, -1))
        (previous, earlier), (rest, pin) = (values.unbind(-2) for values in sources)
        is_present = torch.cat([torch.ones_like(rest[..., :1]), previous[..., :1], rest[..., :1], pin[..., :1]], -1)
        weights = (2 * gates[..., 1:, :] - 1e4 * (1 - is_present[..., None])).softmax(-2)
        # The last weight extrapolates the previous step's velocity.
        weights = torch.cat([weights, weights[..., 1:2, :] * (0.5 + gates[..., :1, :])], -2) @ self.segment_masks
        velocity = (previous - earlier) * earlier[..., :1]
        candidates = torch.stack([free, *(values[..., 1:] for values in (previous, rest, pin, velocity))], -2)
        return (weights * candidates).sum(-2) + 0.05 * offset, log_precisions.clamp(max=_MAX_LOG_PRECISION), hidden


class BodyPartTokenHeads(nn.Module):
    """Predicts each body part's first token given those of the parts before it, then all residual tokens given these.

    A first token also has free logits, so its distribution can have several modes, such as "either hand".
    """

    def __init__(self, state_size: int, code_projections: Tensor) -> None:
        super().__init__()
        width, (group_count, logit_count, _) = 3 * state_size // 4, code_projections.shape
        self.part_masks = nn.Buffer(torch.from_numpy(PART_MASKS), persistent=False)
        self.squared_code_norms = nn.Buffer(code_projections.square().sum(-1), persistent=False)
        self.first_predictors = nn.ModuleList(LatentPredictor(state_size, width, 1) for _ in range(PART_COUNT))
        self.logit_projections = nn.ModuleList(nn.Linear(width, logit_count) for _ in range(PART_COUNT))
        self.residual_predictor = LatentPredictor(state_size, state_size, group_count - PART_COUNT)

    def forward(self, states: Tensor, sources: CopySources, code_projections: Tensor, select: TokenSelector) -> Tensor:
        """Return B x S x groups tokens. `code_projections` is groups x (codes + 1) x `CODE_SIZE`."""
        variances, biases = self.squared_code_norms.mean(-1) + 1e-6, -0.5 * self.squared_code_norms
        partial_sum, tokens = states.new_zeros(*states.shape[:-1], pose.CODE_SIZE), list[Tensor]()
        for part, codes in enumerate(code_projections[:PART_COUNT]):
            latent, log_precision, hidden = self.first_predictors[part](states, partial_sum, sources)
            logits = (
                _BASE_PRECISION * log_precision.exp() / variances[part] * functional.linear(latent, codes, biases[part])
            )
            logits = logits + self.logit_projections[part](hidden)
            tokens.append(select(slice(part, part + 1), logits[..., None, :]))
            partial_sum = partial_sum + codes[tokens[-1][..., 0]]
        latent, log_precisions, _ = self.residual_predictor(states, partial_sum, sources)
        residual = latent - partial_sum
        for level, log_precision in enumerate(log_precisions.split(PART_COUNT, -1), 1):
            part_count = log_precision.shape[-1]
            groups = slice(level * PART_COUNT, level * PART_COUNT + part_count)
            codes = code_projections[groups]
            # A large residual lowers the precision, as in Student's t, so that one bad prediction has a bounded loss.
            squared_norms = functional.linear(residual.detach().square(), self.part_masks[:part_count])
            precisions = _BASE_PRECISION * log_precision.exp() / (variances[groups] + squared_norms)
            similarities = functional.linear(residual, codes.flatten(0, 1), biases[groups].flatten())
            tokens.append(select(groups, precisions[..., None] * similarities.unflatten(-1, (part_count, -1))))
            residual = residual - codes[torch.arange(part_count, device=codes.device), tokens[-1]].sum(-2)
        return torch.cat(tokens, -1)
