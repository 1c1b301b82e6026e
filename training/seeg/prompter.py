"""SEEG's Semantic Energized Module (SEM, section 3.3): the semantic prompter and the semantic prompt gallery."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core import pose
from ...core.errors import CospeechError
from ...core.gestures import CLASS_BY_MEANING, GESTURE_CLASSES, MEANINGS
from ...core.models.checkpoints import read_weights, write_weights
from ...core.models.seeg.network import WINDOW_FRAMES
from ..batches import BatchSampler
from ..job import TrainingJob
from ..loop import Metrics

PROMPTER_FILENAME = "prompter.safetensors"
_WIDTH = 64
_CLIP_FRAMES = 2 * WINDOW_FRAMES


class SemanticPrompter(nn.Module):
    """P of eq. 3: a gesture classifier made of a 4-layer GRU between two linear layers."""

    def __init__(self) -> None:
        super().__init__()
        self.neutral_code = nn.Buffer(torch.tensor(pose.NEUTRAL_CODE), persistent=False)
        self.input_projection = nn.Linear(pose.CODE_SIZE, _WIDTH)
        self.gru = nn.GRU(_WIDTH, _WIDTH, num_layers=4, batch_first=True)
        self.output_projection = nn.Linear(_WIDTH, len(GESTURE_CLASSES))

    def forward(self, codes: Tensor) -> Tensor:
        """Map B x T x `CODE_SIZE` to B logit vectors over the five `GESTURE_CLASSES`."""
        with torch.autocast(codes.device.type, enabled=False):
            states = self.gru(3 * self.input_projection(codes - self.neutral_code))[0]
            return self.output_projection(states.mean(1)) * 4

    @classmethod
    def load_pretrained_gesture_classifier(cls, directory: Path) -> Self:
        """Read `PROMPTER_FILENAME` onto the CPU, frozen. It stays in training mode for cuDNN's backward pass."""
        prompter = cls()
        prompter.load_state_dict(read_weights(directory / PROMPTER_FILENAME, prompter))
        return prompter.requires_grad_(False)


def collect_labelled_gesture_clips(batches: BatchSampler, clips_per_class: int) -> tuple[Tensor, Tensor]:
    """Return the gallery G: clips of `_CLIP_FRAMES` centred on the corpus's meaningful gestures, and their classes."""
    meanings = batches.meanings.long()
    class_indices = [list(GESTURE_CLASSES).index(CLASS_BY_MEANING[name]) for name in MEANINGS]
    class_by_label = torch.tensor([-1, *class_indices], device=meanings.device)
    classes = torch.where(meanings != meanings.roll(1), class_by_label[meanings], -1)
    rows_by_class = [(classes == index).nonzero()[:, 0] for index in range(len(GESTURE_CLASSES))]
    onset_rows = torch.cat([rows[torch.randperm(len(rows))[:clips_per_class]] for rows in rows_by_class])
    if not len(onset_rows):
        raise CospeechError("The corpus marks no meaningful gestures, so there is no gallery to train a prompter on.")
    clip_rows = batches.timeline.get_packed_window_row_indices(onset_rows + 2 - _CLIP_FRAMES // 2, _CLIP_FRAMES)
    return batches.codes[clip_rows].float(), classes[onset_rows]


def _crop_and_time_stretch_motion_clips(clips: Tensor, shift_frames: Tensor, time_scale: Tensor) -> Tensor:
    offsets = torch.arange(WINDOW_FRAMES, device=clips.device) - WINDOW_FRAMES / 2
    frames = _CLIP_FRAMES / 2 + shift_frames + time_scale * offsets
    floor_frames, clip_indices = frames.long(), torch.arange(len(clips), device=clips.device)[:, None]
    return clips[clip_indices, floor_frames].lerp(clips[clip_indices, floor_frames + 1], frames.frac()[..., None])


class PrompterTask:
    """The `TrainingTask` of the target `prompter`."""

    def __init__(self, job: TrainingJob) -> None:
        self.job, self.network = job, SemanticPrompter().to(job.device)
        self.training_gallery, self.validation_gallery = (
            collect_labelled_gesture_clips(
                BatchSampler(job.corpus.iter_corpus_recordings(split, job.settings["most_recordings"]), job.device),
                job.settings["per_class"],
            )
            for split in ("train", job.get_validation_split())
        )

    def get_modules_per_optimizer(self) -> list[list[tuple[nn.Module, float]]]:
        """One optimizer trains the whole prompter."""
        return [[(self.network, 1.0)]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield the cross-entropy on clips augmented by random cropping, resizing and CutMix."""
        batch_size, device = self.job.settings["batch"], self.job.device
        clips, classes = self.training_gallery
        indices = torch.randint(len(clips), (batch_size,), device=device)
        shift, scale, mix_start, mix_length = torch.rand(4, batch_size, 1, device=device)
        windows = _crop_and_time_stretch_motion_clips(clips[indices], 16 * shift - 8, 0.75 + 0.5 * scale)
        targets = functional.one_hot(classes[indices], len(GESTURE_CLASSES)).float()
        # CutMix: a range of frames comes from another clip, and the label is mixed in proportion.
        positions = torch.arange(WINDOW_FRAMES, device=device) / WINDOW_FRAMES
        mix_mask = (positions >= mix_start) & (positions < mix_start + mix_length - 0.6)
        windows = torch.where(mix_mask[..., None], windows.roll(1, 0), windows)
        targets = targets.lerp(targets.roll(1, 0), mix_mask.float().mean(1, keepdim=True))
        yield {"classes": functional.cross_entropy(self.network(windows), targets)}

    def compute_validation_metrics(self) -> Metrics:
        """Return the accuracy on the central window of each held-out clip."""
        clips, classes = self.validation_gallery
        windows = clips[:, (_CLIP_FRAMES - WINDOW_FRAMES) // 2 :][:, :WINDOW_FRAMES]
        return {"accuracy": (self.network(windows).argmax(1) == classes).float().mean().item()}

    def export_trained_weights(self) -> None:
        """Write `PROMPTER_FILENAME` only; the target `seeg` writes pack.json."""
        write_weights(self.network.state_dict(), self.job.output_directory / PROMPTER_FILENAME)


task = PrompterTask
