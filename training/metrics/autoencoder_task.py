"""The training task of the FGD autoencoder, on a corpus's ground-truth motion."""

from collections.abc import Iterator

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from ...core.errors import CospeechError
from ...core.files import write_atomically
from ..job import TrainingJob
from .autoencoder import AUTOENCODER_FILENAME, WINDOW_FRAMES, GestureAutoencoder

_MAX_VALIDATION_WINDOWS = 2000


class AutoencoderTask:
    """A `TrainingTask` that minimizes the L1 reconstruction error of poses and of their frame differences."""

    def __init__(self, job: TrainingJob) -> None:
        self.job, self.autoencoder = job, GestureAutoencoder(job.corpus.joint_count).to(job.device)
        self.network: nn.Module = self.autoencoder
        self.training_data = self._load_corpus_split_pose_frames("train")
        self.validation_data = self._load_corpus_split_pose_frames(job.get_validation_split())

    def _load_corpus_split_pose_frames(self, split: str) -> tuple[Tensor, Tensor]:
        """Return the concatenated frames x inputs, and the N x 1 indices at which a whole window starts."""
        recordings = self.job.corpus.iter_corpus_recordings(split, self.job.settings["most_recordings"])
        tracks = [
            self.autoencoder.convert_poses_to_autoencoder_inputs(recording.vectors.astype(np.float32)).half()
            for recording in recordings
        ]
        if not any(len(track) >= WINDOW_FRAMES for track in tracks):
            raise CospeechError(f"The corpus's {split} split has no recording of {WINDOW_FRAMES} frames or more.")
        start_mask = torch.cat([torch.arange(len(track)) <= len(track) - WINDOW_FRAMES for track in tracks])
        return torch.cat(tracks).to(self.job.device), start_mask.nonzero().to(self.job.device)

    def _compute_reconstruction_losses(self, frames: Tensor, starts: Tensor) -> dict[str, Tensor]:
        target = frames[starts + torch.arange(WINDOW_FRAMES, device=frames.device)].float()
        reconstruction = self.autoencoder(target).float()
        return {
            "pose": functional.l1_loss(reconstruction, target),
            "change": functional.l1_loss(reconstruction.diff(dim=1), target.diff(dim=1)),
        }

    def get_modules_per_optimizer(self) -> list[list[tuple[nn.Module, float]]]:
        """One optimizer trains the whole network."""
        return [[(self.network, 1.0)]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield the losses of uniformly sampled training windows."""
        frames, starts = self.training_data
        indices = torch.randint(len(starts), (self.job.settings["batch"],), device=frames.device)
        yield self._compute_reconstruction_losses(frames, starts[indices])

    def compute_validation_metrics(self) -> dict[str, float]:
        """Return the losses of evenly spaced held-out windows."""
        frames, starts = self.validation_data
        losses = self._compute_reconstruction_losses(frames, starts[:: 1 + len(starts) // _MAX_VALIDATION_WINDOWS])
        return {name: loss.item() for name, loss in losses.items()}

    def export_trained_weights(self) -> None:
        """Write `AUTOENCODER_FILENAME` in full precision."""
        with write_atomically(self.job.output_directory / AUTOENCODER_FILENAME) as temporary_path:
            save_file({name: weight.cpu() for name, weight in self.network.state_dict().items()}, temporary_path)


task = AutoencoderTask
