"""The reconstruction loss on pose codes that all models train with, and the matching validation metric."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core import pose
from ..core.skeleton import ARM_LENGTH_M, ARM_VECTORS, BONE_LENGTHS_M, FACE_VECTORS, HAND_VECTORS
from ..core.types import Array

_PART_WEIGHTS = ((pose.TORSO, 2.0), (pose.ARM, 4.0), (pose.HEAD, 3.0), (pose.PALM, 2.0), (pose.FINGER, 0.8))
_WRIST_WEIGHT = 8.0
_DERIVATIVE_WEIGHTS = {"pose": 1.0, "velocity": 2.0, "acceleration": 1.5}
_REPORTED_PARTS = {"arms": ARM_VECTORS.ravel(), "hands": HAND_VECTORS.ravel(), "head": FACE_VECTORS}
WRIST_COLUMNS = slice(pose.CODE_SIZE, None)


def compute_pose_losses(error: Tensor, beta: float, derivative_scale: float = 1.0) -> list[Tensor]:
    """Return the unreduced smooth L1 losses of a B x T x C `error` and of its first and second differences in time.

    The loss is quadratic only below `beta`: an absolute error keeps holds still and strokes at their full size. The
    differences are multiplied by `derivative_scale` first. Each model applies its own channel weights.
    """

    def compute_smooth_l1(values: Tensor) -> Tensor:
        return functional.smooth_l1_loss(values, torch.zeros_like(values), reduction="none", beta=beta)

    pose_losses = compute_smooth_l1(error)
    velocity = derivative_scale * error.diff(dim=1)
    return [pose_losses, compute_smooth_l1(velocity), compute_smooth_l1(velocity.diff(dim=1))]


def expand_body_part_loss_weights(part_weights: Iterable[tuple[slice, float]]) -> Array:
    """Return `CODE_SIZE` channel weights from (part of the pose code, weight per channel) pairs."""
    weights = np.zeros(pose.CODE_SIZE)
    for part, weight in part_weights:
        weights[part] = weight
    return weights


def build_pose_loss_weight_matrix() -> Tensor:
    """Return the matrix that weights a pose code by body part and appends both wrist positions as `WRIST_COLUMNS`."""
    wrists = np.zeros((pose.CODE_SIZE, 6))
    length_fractions = BONE_LENGTHS_M[ARM_VECTORS[0], None] / ARM_LENGTH_M
    wrists[pose.ARM] = np.kron(np.eye(2), np.kron(length_fractions, np.eye(3)))
    return torch.tensor(
        np.concatenate([np.diag(expand_body_part_loss_weights(_PART_WEIGHTS)), _WRIST_WEIGHT * wrists], 1)
    ).float()


class WeightedPoseLoss(nn.Module):
    """The reconstruction loss of GesTran's eq. 1: `compute_pose_losses` after `build_pose_loss_weight_matrix`.

    `predicted` and `target` are B x T x `CODE_SIZE`, and `frame_weights` is B x T.
    """

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = beta
        self.weight_matrix = nn.Buffer(build_pose_loss_weight_matrix(), persistent=False)

    def forward(self, predicted: Tensor, target: Tensor, frame_weights: Tensor) -> dict[str, Tensor]:
        """Return the weighted pose, velocity and acceleration terms."""
        with torch.autocast(predicted.device.type, enabled=False):
            error = (predicted - target) @ self.weight_matrix
        losses, total_weight = compute_pose_losses(error, self.beta), frame_weights.sum().clamp(min=1)
        return {
            name: weight * (losses[order].mean(-1) * frame_weights[:, order:]).sum() / total_weight
            for order, (name, weight) in enumerate(_DERIVATIVE_WEIGHTS.items())
        }

    def compute_wrist_speed_loss(self, predicted: Tensor, target: Tensor, frame_weights: Tensor) -> Tensor:
        """Compare each wrist's RMS speed over a phrase. Without it, a stroke of uncertain timing is averaged away."""
        with torch.autocast(predicted.device.type, enabled=False):
            wrists = (torch.stack([predicted, target]) @ self.weight_matrix[:, WRIST_COLUMNS]).unflatten(-1, (2, 3))
        squared_speeds = (wrists[:, :, 2:] - wrists[:, :, :-2]).square().sum(-1) * frame_weights[:, 2:, None]
        predicted_speed, target_speed = (squared_speeds.mean(2) + 1e-3).sqrt()
        return 0.02 * (predicted_speed - target_speed).abs().mean()


def compute_bone_angle_errors_deg(predicted: Tensor, target: Tensor) -> dict[str, float]:
    """Return the mean angle in degrees between frames x 42 x 3 unit vectors, for the arms, the hands and the head."""
    angles_deg = (2 * ((predicted - target).norm(dim=-1) / 2).clamp(max=1).asin()).rad2deg().mean(0).cpu().numpy()
    return {f"{name}_deg": float(angles_deg[part].mean()) for name, part in _REPORTED_PARTS.items()}
