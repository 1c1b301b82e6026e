"""Conditions as tensors with one row per frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import pose
from ..skeleton import FPS
from ..types import Array
from .conditions import NOD_ONLY_MAX_S, SINGLE_GESTURE_MAX_S, Conditions

MARGIN_FRAMES = 48
"""Silent padding on each side of a line in `PackedConditions`, so that no window spans two lines."""
EDGE_FEATURE_SIZE = 10
_EDGE_RAMP_FRAMES = 2 * FPS


class ConditionTracks(NamedTuple):
    """A batch of B windows of T frames."""

    features: Tensor  # B x T x FEATURE_SIZE
    edges: Tensor  # B x T x EDGE_FEATURE_SIZE: 1 inside the line, then the position in it
    sliders: Tensor  # B x T x SLIDERS
    drift: Tensor  # B x T x DRIFT_SIZE
    variants: Tensor  # B x T
    tags: Tensor  # B x T
    pins: Tensor  # B x T x (1 + CODE_SIZE): see `encode_pose_with_presence_flag`; zeros on frames without a pin
    style: Tensor  # B x styles
    performer: Tensor  # B x PERFORMER_TRAITS
    rest: Tensor  # B x (1 + CODE_SIZE), encoded like `pins`


def encode_pose_with_presence_flag(vectors: Array) -> Array:
    """Return ... x (1 + `CODE_SIZE`): a presence flag of 1, then the pose code minus the neutral code."""
    code = pose.encode_bone_vectors_to_pose_code(vectors) - pose.NEUTRAL_CODE
    return np.concatenate([np.ones((*code.shape[:-1], 1), np.float32), code], -1)


class PackedConditions:
    """Several lines concatenated on one device, from which windows are gathered. Line i begins at `start_rows[i]`."""

    def __init__(self, lines: Sequence[Conditions], device: torch.device | str) -> None:
        self.device = torch.device(device)
        self.frame_counts = np.array([line.frame_count for line in lines])
        padded_counts = self.frame_counts + 2 * MARGIN_FRAMES
        self.start_rows = np.cumsum(padded_counts) - self.frame_counts - MARGIN_FRAMES
        first_rows = self.start_rows - MARGIN_FRAMES
        self.row_bounds = self._move_to_device(np.stack([first_rows, first_rows + padded_counts - 1], 1))
        self.line_indices = self._move_to_device(np.repeat(np.arange(len(lines)), padded_counts))
        self.features = self.concatenate_tracks_with_margins([line.features.astype(np.float16) for line in lines])
        self.edges = self.concatenate_tracks_with_margins(
            [_build_speech_start_end_features(line.frame_count) for line in lines]
        )
        self.sliders = self.concatenate_tracks_with_margins(
            [line.sliders.astype(np.float16) for line in lines], edge_padding=True
        )
        self.drift = self.concatenate_tracks_with_margins(
            [line.drift.astype(np.float16) for line in lines], edge_padding=True
        )
        self.variants = self.concatenate_tracks_with_margins(
            [line.variants.astype(np.int8) for line in lines], edge_padding=True
        )
        self.tags = self.concatenate_tracks_with_margins([line.tags.astype(np.int8) for line in lines])
        pin_rows = np.concatenate([start + line.pin_frames for start, line in zip(self.start_rows, lines, strict=True)])
        pin_indices = np.zeros(len(self.line_indices), np.int32)
        pin_indices[pin_rows] = 1 + np.arange(len(pin_rows))
        self.pin_indices = self._move_to_device(pin_indices)
        no_pose = np.zeros(1 + pose.CODE_SIZE, np.float32)
        pins = [encode_pose_with_presence_flag(line.pin_vectors) for line in lines]
        self.pins = self._move_to_device(np.concatenate([no_pose[None], *pins]))
        self.style = self._move_to_device(np.array([line.style for line in lines], np.float32))
        self.performer = self._move_to_device(np.array([line.performer for line in lines], np.float32))
        rest_poses = [
            no_pose if line.rest_pose is None else encode_pose_with_presence_flag(line.rest_pose) for line in lines
        ]
        self.rest = self._move_to_device(np.array(rest_poses))

    @property
    def line_slices(self) -> list[slice]:
        """The rows of each line, without its margins."""
        return [slice(start, start + count) for start, count in zip(self.start_rows, self.frame_counts, strict=True)]

    def _move_to_device(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def concatenate_tracks_with_margins(self, tracks: Sequence[Array], edge_padding: bool = False) -> Tensor:
        """Concatenate one array per line. The margins are zero, or repeat the nearest frame with `edge_padding`."""
        widths = [(MARGIN_FRAMES, MARGIN_FRAMES)] + [(0, 0)] * (tracks[0].ndim - 1)
        padded = [np.pad(track, widths, "edge" if edge_padding else "constant") for track in tracks]
        return self._move_to_device(np.concatenate(padded))

    def get_packed_window_row_indices(self, first_rows: Tensor, length: int) -> Tensor:
        """Return B x `length` row indices from `first_rows` on, clamped to the line under each window's centre."""
        line_indices = self.line_indices[(first_rows + length // 2).clamp(0, len(self.line_indices) - 1)]
        return self.clamp_row_indices_to_utterance(
            line_indices, first_rows[:, None] + torch.arange(length, device=self.device)
        )

    def clamp_row_indices_to_utterance(self, line_indices: Tensor, rows: Tensor) -> Tensor:
        """Clamp B x T `rows` to the B lines `line_indices`, margins included."""
        return rows.clamp(self.row_bounds[line_indices, :1], self.row_bounds[line_indices, 1:])

    def gather_conditioning_windows(self, rows: Tensor) -> ConditionTracks:
        """Return the conditions at B x T `rows`. Each window must lie within one line and its margins."""
        line_indices = self.line_indices[rows[:, 0]]
        return ConditionTracks(
            features=self.features[rows].float(),
            edges=self.edges[rows].float(),
            sliders=self.sliders[rows].float(),
            drift=self.drift[rows].float(),
            variants=self.variants[rows].long(),
            tags=self.tags[rows].long(),
            pins=self.pins[self.pin_indices[rows]],
            style=self.style[line_indices],
            performer=self.performer[line_indices],
            rest=self.rest[line_indices],
        )


def _build_speech_start_end_features(frame_count: int) -> Array:
    """Encode the proximity to a line's start and end. A short line is one movement, so it also gets phase features."""
    frames, inside = np.arange(frame_count), np.ones(frame_count)
    start_ramp, last_second = (1 - frames / _EDGE_RAMP_FRAMES).clip(0), (1 - frames[::-1] / FPS).clip(0)
    is_nod = frame_count < NOD_ONLY_MAX_S * FPS
    is_single_gesture = not is_nod and frame_count <= SINGLE_GESTURE_MAX_S * FPS
    phases = [is_single_gesture * phase for phase in (inside, last_second, np.sin(np.pi * last_second))]
    phases += [is_nod * inside, *(is_nod * np.sin(np.pi * harmonic * frames / frame_count) for harmonic in (1, 2, 3))]
    return np.stack([inside, start_ramp, start_ramp[::-1], *phases], 1).astype(np.float16)
