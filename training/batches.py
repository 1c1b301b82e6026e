"""Random training windows, sampled from recordings that are resident on the training device."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor

from ..core.conditioning.conditions import Conditions
from ..core.conditioning.tracks import ConditionTracks, PackedConditions
from ..core.errors import CospeechError
from ..core.gestures import MEANINGS
from ..core.pose import NEUTRAL_CODE, encode_bone_vectors_to_pose_code
from ..core.skeleton import FPS
from ..core.types import Array
from .corpus import Recording


class TrainingBatch(NamedTuple):
    """B windows of T frames, with their inputs and targets."""

    rows: Tensor  # B x T: indices into the packed conditions
    tracks: ConditionTracks
    codes: Tensor  # B x T x CODE_SIZE: the ground-truth poses, edge-padded beyond a recording's ends
    meanings: Tensor  # B x T


class BatchSampler:
    """Packs recordings into device tensors, and samples windows from them with importance weights."""

    def __init__(
        self, recordings: Iterable[Recording], device: torch.device | str, favoured: Sequence[str] = ()
    ) -> None:
        """Frames with one of the `favoured` meanings get a much higher sampling weight, once per repetition."""
        self.conditions: list[Conditions] = []
        codes: list[Array] = []
        meaning_tracks: list[Array] = []
        for recording in recordings:
            self.conditions.append(recording.conditions)
            codes.append(encode_bone_vectors_to_pose_code(recording.vectors).astype(np.float16))
            meaning_tracks.append(recording.meanings)
        if not codes:
            raise CospeechError("The corpus has no recordings in this split.")
        if unknown_meanings := set(favoured) - set(MEANINGS):
            raise CospeechError(
                f"favoured: there is no gesture '{min(unknown_meanings)}'. Choose from: {', '.join(MEANINGS)}."
            )
        self.timeline = PackedConditions(self.conditions, device)
        self.codes = self.timeline.concatenate_tracks_with_margins(codes, edge_padding=True)
        self.meanings = self.timeline.concatenate_tracks_with_margins(meaning_tracks)
        self.neutral_code = torch.from_numpy(NEUTRAL_CODE).to(device)
        favoured_labels = [1 + MEANINGS.index(meaning) for meaning in favoured]
        weights = [_compute_frame_sampling_weights(track, favoured_labels) for track in meaning_tracks]
        self.cumulative_weights = self.timeline.concatenate_tracks_with_margins(weights).cumsum(0)

    def sample_random_training_batch(self, batch_size: int, window_frames: int, dropout: float = 0.0) -> TrainingBatch:
        """Sample windows centred on random frames. `dropout` is the probability of each conditioning dropout."""
        draws = torch.rand(batch_size, dtype=torch.float64, device=self.timeline.device) * self.cumulative_weights[-1]
        start_rows = torch.searchsorted(self.cumulative_weights, draws) - window_frames // 2
        batch = self.gather_unaugmented_window_batch(
            self.timeline.get_packed_window_row_indices(start_rows, window_frames)
        )
        return batch._replace(tracks=self._augment_model_input_conditions(batch, dropout)) if dropout else batch

    def gather_unaugmented_window_batch(self, rows: Tensor) -> TrainingBatch:
        """Return the windows at `rows` (B x T), without augmentation."""
        tracks = self.timeline.gather_conditioning_windows(rows)
        return TrainingBatch(rows, tracks, self.codes[rows].float(), self.meanings[rows].long())

    def _augment_model_input_conditions(self, batch: TrainingBatch, dropout: float) -> ConditionTracks:
        """Drop the performer and the variants, and pin random ground-truth poses as the ends of a retake do."""
        tracks, device = batch.tracks, self.timeline.device
        keep_performer, keep_variants, keep_pins = torch.rand(3, len(batch.rows), 1, device=device) >= dropout
        pin_mask = ~keep_pins & (torch.rand(batch.rows.shape, device=device) < 0.04)
        pins = torch.cat([torch.ones_like(batch.codes[..., :1]), batch.codes - self.neutral_code], -1)
        return tracks._replace(
            performer=tracks.performer * keep_performer,
            variants=tracks.variants * keep_variants,
            pins=torch.where(pin_mask[..., None], pins, tracks.pins),
        )


def _compute_frame_sampling_weights(meaning_track: Array, favoured_labels: list[int]) -> Array:
    """Return a weight for each frame of one recording.

    Semantic strokes are rare and important, so the frames around them count twice. Short lines follow separate rules
    and have few frames, so they get a larger bonus.
    """
    is_short = len(meaning_track) < 4 * FPS
    repetition_counts = (meaning_track[:, None] == np.array(favoured_labels, int)).sum(1)
    return 1.0 + maximum_filter1d(meaning_track > 0, FPS) + 4 * is_short + 80 * repetition_counts
