"""The training task for a learned style's pose adapter.

The model's gestures are not frame-aligned with the speaker's, so a regression between them would collapse to the mean.
The adapter instead matches the speaker's *distribution* of poses and speeds, with a penalty on the size of its change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ...core import pose
from ...core.models.base import GestureModel
from ...core.models.styles import LearnedStyle, PoseAdapter, compute_style_adapter_inputs
from ...core.skeleton import FPS
from ...core.types import Progress
from ..corpus import Recording
from ..job import TrainingJob
from ..loop import Metrics
from ..losses import WRIST_COLUMNS, build_pose_loss_weight_matrix
from .distance import compute_motion_style_distance
from .search import generate_motion_samples_in_style, search_style_closest_to_speaker

_WINDOW_FRAME_COUNT = 6
_RANDOM_PROJECTION_COUNT = 96


@dataclass(frozen=True)
class _StyleTrainingConfig:
    """The field names are keys of `presets/style.toml`."""

    batch_size: int
    generated_minutes: float
    movement: float
    """The weight of the loss on speed and jerk."""
    restraint: float
    """The weight of the penalty on the variance of the adapter's residuals."""


class StyleTask:
    """A `TrainingTask` that fits `style` to `recordings`. The constructor runs the style search; `model` is frozen."""

    def __init__(
        self, job: TrainingJob, model: GestureModel, recordings: Sequence[Recording], progress: Progress
    ) -> None:
        self._config = job.build_dataclass_from_settings(_StyleTrainingConfig)
        self.style = LearnedStyle(search_style_closest_to_speaker(model, recordings, progress), PoseAdapter())
        self.network: nn.Module = self.style.adapter
        self._target_vectors = np.concatenate([recording.vectors for recording in recordings])
        self._target_codes = torch.from_numpy(pose.encode_bone_vectors_to_pose_code(self._target_vectors))
        self._target_starts = _compute_valid_window_start_indices([len(recording.vectors) for recording in recordings])
        frame_count = min(round(self._config.generated_minutes * 60 * FPS), 8 * len(self._target_vectors))
        outputs = generate_motion_samples_in_style(model, self.style.conditioning, recordings, frame_count, progress)
        takes = [torch.stack(compute_style_adapter_inputs(output, None), 1) for output in outputs]
        self._inputs = torch.cat(takes)  # (frames, 3 adapter inputs, code size)
        self._input_starts = _compute_valid_window_start_indices([len(take) for take in takes])
        self.style.adapter.mean_code.copy_(self._inputs[:, 0].mean(0))
        self._pose_weights = build_pose_loss_weight_matrix()
        if job.corpus.joint_count == 10:  # The corpus has no hand data, so the model's hands are not adapted.
            self._pose_weights[pose.PALM.start :] = 0

    def get_modules_per_optimizer(self) -> Sequence[Sequence[tuple[nn.Module, float]]]:
        """Use one optimizer for the adapter, at the base learning rate."""
        return [[(self.network, 1.0)]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield the sliced Wasserstein distance of poses, the distance of their dynamics, and the regularizer."""
        codes, high_pass_codes, residual_weights = self._sample_random_motion_windows(
            self._inputs, self._input_starts
        ).unbind(2)
        residuals = residual_weights * self.style.adapter(codes, high_pass_codes)
        adapted = _normalize_pose_codes(codes + residuals) @ self._pose_weights
        target = self._sample_random_motion_windows(self._target_codes, self._target_starts) @ self._pose_weights
        feature_count = adapted.shape[-1]
        projections = torch.randn(feature_count, _RANDOM_PROJECTION_COUNT) / feature_count**0.5
        projections = torch.cat([projections, torch.eye(feature_count)[:, WRIST_COLUMNS] / 4], 1)
        pose_loss = _compute_wasserstein_distance(adapted[:, 0] @ projections, target[:, 0] @ projections)
        dynamics_loss = _compute_wasserstein_distance(
            _compute_speed_and_jerk_features(adapted), _compute_speed_and_jerk_features(target)
        )
        yield {
            "poses": pose_loss,
            "movement": self._config.movement * dynamics_loss,
            "restraint": self._config.restraint * (residuals - residuals.mean((0, 1))).square().mean(),
        }

    def compute_validation_metrics(self) -> Metrics:
        """Return the `StyleDistance` between the adapted samples and the training recordings."""
        codes, high_pass_codes, residual_weights = self._inputs.unbind(1)
        vectors = pose.PoseDecoder()(codes + residual_weights * self.style.adapter(codes, high_pass_codes))
        return compute_motion_style_distance(vectors.numpy(), self._target_vectors)._asdict()

    def export_trained_weights(self) -> None:
        """Do nothing: `learn_style` writes the style with the rest of its pack, after training has finished."""

    def _sample_random_motion_windows(self, frames: Tensor, starts: Tensor) -> Tensor:
        batch_starts = starts[torch.randint(len(starts), (self._config.batch_size, 1))]
        return frames[batch_starts + torch.arange(_WINDOW_FRAME_COUNT)]


def _compute_valid_window_start_indices(take_lengths: Sequence[int]) -> Tensor:
    """Return the indices, in the concatenated takes, at which a window fits inside one take."""
    takes = torch.arange(sum(take_lengths)).split(list(take_lengths))
    return torch.cat([take[: 1 - _WINDOW_FRAME_COUNT] for take in takes])


def _normalize_pose_codes(codes: Tensor) -> Tensor:
    return nn.functional.normalize(codes.unflatten(-1, (-1, 3)), dim=-1).flatten(-2)


def _compute_speed_and_jerk_features(windows: Tensor) -> Tensor:
    """Return columns for each wrist's speed and jerk, and for the RMS speed of the torso, head, palms and fingers."""
    wrists, velocities = windows[..., WRIST_COLUMNS].unflatten(-1, (2, 3)), windows.diff(dim=1)
    part_speeds = [
        velocities[..., part].square().mean(-1, keepdim=True).add(1e-8).sqrt()
        for part in (pose.TORSO, pose.HEAD, pose.PALM, pose.FINGER)
    ]
    wrist_speeds, wrist_jerks = (wrists.diff(order, 1).norm(dim=-1) for order in (1, 3))
    return torch.cat([wrist_speeds[:, :3], wrist_jerks, *(speeds[:, :3] for speeds in part_speeds)], -1).flatten(0, 1)


def _compute_wasserstein_distance(samples: Tensor, target_samples: Tensor) -> Tensor:
    """Return the mean over columns of the one-dimensional Wasserstein-1 distance. The row counts must be equal."""
    return (samples.sort(0).values - target_samples.sort(0).values).abs().mean()
