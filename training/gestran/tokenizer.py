"""Training the gesture tokenizer with the reconstruction, embedding and commitment losses of eq. 1."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from accelerate.utils import broadcast
from torch import Tensor, nn
from torch.nn import functional

from ...core import pose
from ...core.errors import CospeechError
from ...core.models.gestran.tokenizer import GestureTokenizer, TokenizerConfig
from ...core.models.gestran.weights import TRANSLATOR_FILENAME, save_motion_tokenizer
from ...core.types import Array
from ..batches import BatchSampler
from ..job import TrainingJob
from ..loop import Metrics
from ..losses import WeightedPoseLoss, compute_bone_angle_errors_deg
from .library_windows import sample_augmented_library_windows

_MAX_EVALUATION_FRAMES = 50_000
_EVALUATION_CHUNK_STEPS = 256
_RESTART_UNTIL_FRACTION = 0.7
_RESTARTED_USAGE = 0.2
_USAGE_RATES = (0.05, 0.004)
"""The rate of the codebook's moving averages at the start and at the end of training."""


@dataclass(frozen=True)
class _TokenizerTrainingConfig:
    batch_size: int
    window_steps: int
    knee: float
    """The `beta` of the smooth L1 loss."""
    commitment: float
    """β of eq. 1."""
    unquantised: float
    """The fraction of windows that bypass the codebook, so that the decoder also handles latents between codes."""
    codebook_ema: bool
    """Whether each code is a moving average of its latents (van den Oord et al., appendix A.1), or has a gradient."""
    augmented: float
    """The fraction of windows that `_augment_poses` changes."""
    motion_library: str
    """A directory of recorded clips, or empty."""
    library_fraction: float
    """The fraction of windows that come from `motion_library`, if it is set."""


class TokenizerTrainingState(nn.Module):
    """What a checkpoint stores: the tokenizer, and a moving average of each code's usage (1 is uniform usage)."""

    def __init__(self, tokenizer: GestureTokenizer) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.code_usage = nn.Buffer(torch.zeros(tokenizer.group_codebooks.shape[:2]))


class TokenizerTask:
    """The `TrainingTask` of the target `tokenizer`."""

    def __init__(self, job: TrainingJob) -> None:
        if (job.output_directory / TRANSLATOR_FILENAME).exists():
            raise CospeechError(
                f"The translator in {job.output_directory} depends on the existing tokenizer. "
                "Choose another output directory."
            )
        self.job, self.config = job, job.build_dataclass_from_settings(_TokenizerTrainingConfig)
        self.tokenizer = GestureTokenizer(job.build_dataclass_from_settings(TokenizerConfig))
        self.window_frames = self.config.window_steps * self.tokenizer.config.stride
        self.library_windows: Tensor | None = None
        if self.config.motion_library:
            directory, rng = Path(self.config.motion_library), np.random.default_rng(0)
            windows = sample_augmented_library_windows(directory, self.window_frames, rng)
            self.library_windows = torch.from_numpy(windows).to(job.device)
        self.batches = BatchSampler(job.corpus.iter_corpus_recordings("train"), job.device)
        self.validation_takes = [
            recording.vectors for recording in job.corpus.iter_corpus_recordings(job.get_validation_split())
        ]
        self.network = TokenizerTrainingState(self.tokenizer).to(job.device)
        self.pose_loss = WeightedPoseLoss(self.config.knee).to(job.device)

    def get_modules_per_optimizer(self) -> Sequence[Sequence[tuple[nn.Module, float]]]:
        """One optimizer, with a higher learning rate for the codebook."""
        return [[(module, 1.5 if module is self.tokenizer.codebook else 1.0) for module in self.tokenizer.children()]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield the terms of eq. 1, using the straight-through estimator, and restart unused codes."""
        config, tokenizer = self.config, self.tokenizer
        poses, frame_weights = self._sample_pose_windows()
        bypass_count = int(config.batch_size * config.unquantised)
        all_latents = tokenizer.encode_poses_to_latents(poses)
        latents = all_latents[bypass_count:]
        tokens = tokenizer.quantize_latents_to_motion_tokens(latents)
        embeddings = tokenizer.embed_tokens(tokens)
        partial_sums = embeddings.cumsum(-2)
        straight_through = latents + (partial_sums[..., -1, :] - latents).detach()
        reconstruction = tokenizer.decode_latents_to_pose_codes(
            torch.cat([all_latents[:bypass_count], straight_through])
        )
        terms = self.pose_loss(reconstruction, poses, frame_weights)
        # Each group's target is the residual of the groups before it, which receive no gradient from this term.
        residuals = (latents[..., None, :] - partial_sums + embeddings).detach() * tokenizer.group_masks
        if not config.codebook_ema:
            terms["embedding"] = functional.mse_loss(embeddings, residuals)
        terms["commitment"] = config.commitment * functional.mse_loss(latents, partial_sums[..., -1, :].detach())
        errors = (residuals - embeddings.detach()).flatten(0, 1)
        self._update_codebook_moving_averages(tokens.flatten(0, 1), errors, progress_fraction)
        if progress_fraction < _RESTART_UNTIL_FRACTION:
            self._reinitialize_unused_codebook_codes(residuals.flatten(0, 1), errors)
        self.tokenizer.group_codebooks.detach().copy_(cast(Tensor, broadcast(self.tokenizer.group_codebooks.detach())))
        yield terms

    def _sample_pose_windows(self) -> tuple[Tensor, Tensor]:
        """Return B x T x `CODE_SIZE` poses (augmented, then unchanged, then from the library) and B x T weights."""
        config = self.config
        batch = self.batches.sample_random_training_batch(config.batch_size, self.window_frames)
        poses, frame_weights = batch.codes, 0.1 + batch.tracks.edges[..., 0]
        augmented_count = int(config.batch_size * config.augmented)
        poses[:augmented_count] = _augment_poses(poses[:augmented_count])
        if self.library_windows is not None and (library_count := int(config.batch_size * config.library_fraction)):
            poses[-library_count:] = self.library_windows[torch.randint(len(self.library_windows), (library_count,))]
            frame_weights[-library_count:] = 1
        return poses, frame_weights

    @torch.no_grad()
    def _update_codebook_moving_averages(self, tokens: Tensor, errors: Tensor, progress_fraction: float) -> None:
        """Update `code_usage` from N x groups `tokens` and, with `codebook_ema`, the codes from their `errors`."""
        usage, codebooks = self.network.code_usage, self.tokenizer.group_codebooks
        rate = _USAGE_RATES[0] + (_USAGE_RATES[1] - _USAGE_RATES[0]) * progress_fraction
        token_weight = self.tokenizer.config.codes / len(tokens)
        counts = torch.zeros_like(usage).scatter_add_(1, tokens.T, torch.ones_like(tokens.T, dtype=torch.float))
        usage.lerp_(counts * token_weight, rate)
        if self.config.codebook_ema:
            errors = errors.transpose(0, 1)
            error_sums = torch.zeros_like(codebooks).scatter_add_(1, tokens.T[..., None].expand_as(errors), errors)
            codebooks += rate * token_weight * error_sums / usage.clamp(min=1e-6)[..., None]

    @torch.no_grad()
    def _reinitialize_unused_codebook_codes(self, residuals: Tensor, errors: Tensor) -> None:
        """Prevent codebook collapse: move each unused code to a residual, sampled by its squared quantization error."""
        usage, token_count = self.network.code_usage, len(errors)
        cumulative_errors = (errors.square().sum(-1).T + 1e-12).cumsum(1).contiguous()
        thresholds = torch.rand_like(usage) * cumulative_errors[:, -1:]
        indices = torch.searchsorted(cumulative_errors, thresholds).clamp(max=token_count - 1)
        replacements = residuals.transpose(0, 1).take_along_dim(indices[..., None], 1)
        is_unused = usage < 0.02
        codebooks = self.tokenizer.group_codebooks
        codebooks.copy_(torch.where(is_unused[..., None], replacements, codebooks))
        usage.masked_fill_(is_unused, _RESTARTED_USAGE)

    def compute_validation_metrics(self) -> Metrics:
        """Run `evaluate_motion_tokenizer` on the held-out recordings."""
        return evaluate_motion_tokenizer(self.tokenizer, self.validation_takes)

    def export_trained_weights(self) -> None:
        """Write the tokenizer's file only; the target `gestran` writes pack.json."""
        save_motion_tokenizer(self.tokenizer, self.job.output_directory)


def _augment_poses(poses: Tensor) -> Tensor:
    """Add random posture offsets and other windows' movement, so that the tokenizer generalizes to new speakers."""
    posture = 0.15 * torch.randn_like(poses[:, :1]) * torch.rand_like(poses[:, :1, :1])
    other = poses.roll(1, 0)
    return poses + posture + 0.5 * torch.randn_like(posture[..., :1]) * (other - other.mean(1, keepdim=True))


@torch.no_grad()
def evaluate_motion_tokenizer(tokenizer: GestureTokenizer, takes: Iterable[Array]) -> Metrics:
    """Return the reconstruction errors with and without quantization, and each group's code usage and perplexity."""
    config, device = tokenizer.config, tokenizer.group_codebooks.device
    chunk_frames = _EVALUATION_CHUNK_STEPS * config.stride
    chunks: list[Tensor] = []
    for take in takes:
        if sum(map(len, chunks)) < _MAX_EVALUATION_FRAMES:
            chunks += (
                torch.from_numpy(pose.encode_bone_vectors_to_pose_code(take[:_MAX_EVALUATION_FRAMES]))
                .to(device)
                .split(chunk_frames)
            )
    padded = torch.stack([torch.cat([chunk, chunk[-1:].expand(chunk_frames - len(chunk), -1)]) for chunk in chunks])
    lengths = torch.tensor([len(chunk) for chunk in chunks], device=device)
    is_valid = torch.arange(chunk_frames, device=device) < lengths[:, None]
    latents = tokenizer.encode_poses_to_latents(padded)
    tokens = tokenizer.quantize_latents_to_motion_tokens(latents)
    decoder = pose.PoseDecoder().to(device)
    target = decoder(padded[is_valid])
    metrics, unquantized_errors = (
        compute_bone_angle_errors_deg(decoder(tokenizer.decode_latents_to_pose_codes(values)[is_valid]), target)
        for values in (tokenizer.embed_tokens(tokens).sum(-2), latents)
    )
    metrics |= {f"unquantised_{name}": error for name, error in unquantized_errors.items()}
    for group, group_tokens in enumerate(tokens[is_valid[:, :: config.stride]].T, 1):
        frequencies = group_tokens.bincount(minlength=config.codes) / len(group_tokens)
        metrics[f"use_{group}"] = (frequencies > 0).float().mean().item()
        metrics[f"perplexity_{group}"] = torch.special.entr(frequencies).sum().exp().item()
    return metrics


task = TokenizerTask
