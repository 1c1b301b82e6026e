"""SEEG inference for lines of any length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...conditioning.conditions import Conditions
from ...conditioning.tracks import PackedConditions
from ...pose import CODE_SIZE, PoseDecoder
from ...types import Progress
from ..base import ModelOutput
from ..checkpoints import read_weights
from ..pack import Pack
from .network import (
    CONTEXT_FRAMES,
    HOP_FRAMES,
    SEED_FRAMES,
    STYLE_SIZE,
    WINDOW_FRAMES,
    SeegConfig,
    SeegGenerator,
    split_into_overlapping_windows,
)
from .words import Vocabulary, WordTracks

GENERATOR_FILENAME = "generator.safetensors"
_MAX_SEGMENT_WINDOWS = 64
"""Lines are split into segments of at most this many windows, which are batched."""
_BATCH_WINDOWS = {"cpu": 64, "cuda": 4096}


@dataclass(eq=False)
class SeegModel:
    """SEEG as a `GestureModel`."""

    pack: Pack
    device: torch.device
    generator: SeegGenerator
    vocabulary: Vocabulary
    pose_decoder: PoseDecoder

    @torch.inference_mode()
    def generate_outputs(
        self, lines: Sequence[Conditions], seeds: Sequence[int], temperature: float | None, progress: Progress
    ) -> list[ModelOutput]:
        """Each seed samples its line's style latent. `temperature` is ignored, since SEEG is a regression model."""
        packed = PackedConditions(lines, self.device)
        words = self.vocabulary.encode_words_to_frame_tracks(lines, packed)
        noise = np.array([np.random.default_rng(seed % 2**64).normal(size=STYLE_SIZE) for seed in seeds], np.float32)
        styles = self.generator.speaker_embedding(packed.style, torch.from_numpy(noise).to(self.device))
        segments_by_length = _group_speech_segments_by_length(packed.frame_counts.tolist())
        segment_count, completed_count = sum(map(len, segments_by_length.values())), 0
        start_rows = torch.from_numpy(packed.start_rows).to(self.device)
        codes = torch.zeros(len(packed.line_indices) + HOP_FRAMES, CODE_SIZE, device=self.device)
        meanings = torch.empty(len(codes), self.generator.meaning_head.out_features, device=self.device)
        for window_count, segments in segments_by_length.items():
            batch_size = max(_BATCH_WINDOWS[self.device.type] // (window_count + 1), 1)
            offsets = torch.arange(window_count * HOP_FRAMES, device=self.device)
            for index in range(0, len(segments), batch_size):
                progress("Gesturing", completed_count / segment_count)
                batch = np.array(segments[index : index + batch_size])
                line_indices, first_frames = torch.from_numpy(batch.T).to(self.device)
                rows = (start_rows[line_indices] + first_frames)[:, None] + offsets
                codes[rows], meanings[rows] = self._generate_poses_for_segments(
                    packed, words, styles[line_indices], line_indices, rows
                )
                completed_count += len(batch)
        vectors, probabilities = self.pose_decoder.decode_pose_codes_to_numpy_vectors(codes), meanings.cpu().numpy()
        return [ModelOutput(vectors[rows], probabilities[rows]) for rows in packed.line_slices]

    def _generate_poses_for_segments(
        self, packed: PackedConditions, words: WordTracks, styles: Tensor, line_indices: Tensor, output_rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return pose codes and meaning probabilities for `output_rows`. An extra leading window gives the seed."""
        frame_count, decoder = output_rows.shape[1], self.generator.decoder
        window_count = frame_count // HOP_FRAMES + 1
        offsets = torch.arange(
            -HOP_FRAMES - CONTEXT_FRAMES, frame_count + SEED_FRAMES + CONTEXT_FRAMES, device=self.device
        )
        rows = packed.clamp_row_indices_to_utterance(line_indices, output_rows[:, :1] + offsets)
        tracks = packed.gather_conditioning_windows(rows)
        states, logits = self.generator.encode_conditions_for_decoder(
            tracks, words.gather_word_track_rows(rows), styles
        )
        states, rest = split_into_overlapping_windows(states), tracks.rest.repeat_interleave(window_count, 0)
        # A window's last frames barely depend on its seed frames. A first pass without seeds therefore provides each
        # window's seed, and all windows are decoded in parallel.
        unseeded = decoder(states, states.new_zeros(len(states), SEED_FRAMES, rest.shape[1]), rest)
        seeds = decoder.encode_seed_poses_with_presence_flag(unseeded[:, HOP_FRAMES:]).unflatten(0, (-1, window_count))
        seeds = functional.pad(seeds[:, :-1], (0, 0, 0, 0, 1, 0)).flatten(0, 1)
        windows = decoder(states, seeds, rest).unflatten(0, (-1, window_count))  # B x windows x frames x CODE_SIZE
        crossfade = (torch.arange(1, SEED_FRAMES + 1, device=self.device) / (SEED_FRAMES + 1))[:, None]
        overlaps = windows[:, :-1, HOP_FRAMES:WINDOW_FRAMES].lerp(windows[:, 1:, :SEED_FRAMES], crossfade)
        codes = torch.cat([overlaps, windows[:, 1:, SEED_FRAMES:HOP_FRAMES]], 2).flatten(1, 2)
        return codes, logits[:, HOP_FRAMES:-SEED_FRAMES].softmax(-1)


def _group_speech_segments_by_length(frame_counts: Sequence[int]) -> dict[int, list[tuple[int, int]]]:
    """Map a length in windows to the line index and first frame of each segment that has it."""
    segments: dict[int, list[tuple[int, int]]] = {}
    for line_index, frame_count in enumerate(frame_counts):
        for first_frame in range(0, frame_count, _MAX_SEGMENT_WINDOWS * HOP_FRAMES):
            remaining_windows = -((first_frame - frame_count) // HOP_FRAMES)
            segments.setdefault(min(remaining_windows, _MAX_SEGMENT_WINDOWS), []).append((line_index, first_frame))
    return segments


def load_gesture_model_from_pack(pack: Pack, device: torch.device) -> SeegModel:
    """Load a SEEG pack without learned styles, in evaluation mode."""
    config = SeegConfig(**pack.settings)
    vocabulary = Vocabulary.load_word_vectors(pack.directory, spells_numerals=config.negation_and_digits)
    generator = SeegGenerator(config, len(pack.styles), vocabulary.vectors)
    generator.load_state_dict(read_weights(pack.directory / GENERATOR_FILENAME, generator))
    return SeegModel(pack, device, generator.to(device).eval(), vocabulary, PoseDecoder().to(device))
