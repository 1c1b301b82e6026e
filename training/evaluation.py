"""Evaluation of a model on a corpus's held-out recordings: tables of the papers' metrics and of the human range."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from ..core.conditioning.conditions import Conditions
from ..core.direction import Direction, Pin
from ..core.errors import CospeechError
from ..core.models.base import GestureModel
from ..core.motion import Motion
from ..core.pose import encode_bone_vectors_to_pose_code
from ..core.skeleton import FPS
from ..core.speech import SAMPLE_RATE, Speech, Word
from ..core.types import Array, Progress, ignore_progress
from .corpus import Corpus, Recording
from .metrics.autoencoder import WINDOW_FRAMES, GestureAutoencoder
from .metrics.beats import compute_audio_motion_beat_score, detect_audio_onsets, detect_motion_beats
from .metrics.distribution import compute_frechet_distance, compute_mean_pairwise_l1_distance
from .metrics.human_range import HUMAN_RANGE, compute_wrist_statistics, correlate_hand_speed_with_loudness
from .metrics.semantics import (
    compute_gesture_class_accuracies,
    get_majority_word_class_per_window,
    select_most_confident_windows,
)
from .seeg.prompter import SemanticPrompter

MetricTable = dict[str, dict[str, float]]
"""Metric values by row and column. NaN marks a metric that has no data."""

_GROUND_TRUTH_ROW, _MODEL_ROW, _NO_TEXT_ROW = "True motion", "Model", "Model, no text"
_STRIDE_FRAMES, _SEED_FRAMES = 10, 4


class WindowFeatures(NamedTuple):
    """The per-window inputs of the metrics, for one source of motion."""

    latents: Array  # windows x latent size, which is 0 without an autoencoder
    beat_masks: Array  # windows x frames
    class_probabilities: Array  # windows x classes


class EvaluationReport(NamedTuple):
    """Metric tables by title, and a motion to inspect."""

    tables: dict[str, MetricTable]
    example: Motion
    """The model's output for the first recording."""


@dataclass(frozen=True)
class ModelEvaluator:
    """Compares a model's output, with and without text, to a corpus's ground truth."""

    model: GestureModel
    corpus: Corpus
    prompter: SemanticPrompter
    autoencoder: GestureAutoencoder | None = None
    """Without it, FGD and Diversity are NaN."""
    seed: int = 0
    windowed: bool = False
    """The papers' protocol: each window is generated separately, from its true first frames, in a random style."""

    def evaluate_model_on_corpus_split(
        self, split: str, max_recordings: int | None = None, progress: Progress = ignore_progress
    ) -> EvaluationReport:
        """Recordings too short for two windows are skipped. Raises `CospeechError` if none remains."""
        entries = self.corpus.select_evenly_spaced_corpus_entries(split, max_recordings)
        entries = [entry for entry in entries if entry.frames >= WINDOW_FRAMES + _STRIDE_FRAMES]
        if not entries:
            raise CospeechError(f"The corpus has no recording of 3 s or more in its {split} split. Choose another.")
        features: dict[str, list[WindowFeatures]] = {_GROUND_TRUTH_ROW: [], _MODEL_ROW: [], _NO_TEXT_ROW: []}
        statistics: dict[str, list[dict[str, float]]] = {row: [] for row in features}
        onsets_s: list[Array] = []
        classes: list[Array] = []
        for index, recording in enumerate(map(self.corpus.read_corpus_recording, entries)):
            progress("Evaluating", index / len(entries))
            starts = np.arange(0, len(recording.vectors) - WINDOW_FRAMES + 1, _STRIDE_FRAMES)
            window_frames = starts[:, None] + np.arange(WINDOW_FRAMES)
            for row, vectors, windows in self._iter_motions_for_metric_rows(
                recording, window_frames, self.seed + index
            ):
                features[row].append(self._extract_motion_window_features(windows))
                statistics[row].append(_compute_wrist_and_synchrony_stats(Motion(vectors), recording.samples))
            onsets_s += [_detect_audio_onsets_in_window(recording.samples, int(start)) for start in starts]
            classes.append(get_majority_word_class_per_window(recording.conditions.words, window_frames))
        all_features = {
            row: WindowFeatures(*map(np.concatenate, zip(*chunks, strict=True))) for row, chunks in features.items()
        }
        subsets = {
            "All": np.arange(len(onsets_s)),
            "Semantic subset": select_most_confident_windows(all_features[_GROUND_TRUTH_ROW].class_probabilities),
        }
        tables = {
            f"{title}, {len(indices)} windows": _build_published_metrics_table(
                all_features, onsets_s, np.concatenate(classes), indices
            )
            for title, indices in subsets.items()
        }
        tables[f"Human range, the median of {len(entries)} recordings"] = _build_human_range_comparison_table(
            statistics
        )
        first_recording = self.corpus.read_corpus_recording(entries[0])
        (vectors,) = self._generate_bone_vectors_with_model(
            [self._build_user_supplied_model_inputs(first_recording, self.seed, slice(0, None))]
        )
        return EvaluationReport(tables, Motion(vectors, words=first_recording.conditions.words))

    def _iter_motions_for_metric_rows(
        self, recording: Recording, window_frames: Array, seed: int
    ) -> Iterator[tuple[str, Array, Array]]:
        """Yield each table row's name, whole motion and windows."""
        ground_truth = recording.vectors.astype(np.float32)
        yield _GROUND_TRUTH_ROW, ground_truth, ground_truth[window_frames]
        window_spans = [slice(start, start + WINDOW_FRAMES) for start in window_frames[:, 0] if self.windowed]
        spans = [slice(0, None), *window_spans]
        with_text = [
            self._build_user_supplied_model_inputs(recording, seed + index, span) for index, span in enumerate(spans)
        ]
        without_text = [replace(conditions, words=()) for conditions in with_text]
        for row, batch in ((_MODEL_ROW, with_text), (_NO_TEXT_ROW, without_text)):
            vectors, *windows = self._generate_bone_vectors_with_model(batch)
            yield row, vectors, np.array(windows) if self.windowed else vectors[window_frames]

    def _build_user_supplied_model_inputs(self, recording: Recording, seed: int, span: slice) -> Conditions:
        """Return the inputs that a user would supply: they exclude the true performer, variants and tags."""
        recorded, model_styles = recording.conditions, list(self.model.pack.styles)
        style, pins = list(self.corpus.styles)[recorded.style.argmax()], ()
        if span.stop:  # a single window
            style = model_styles[np.random.default_rng(seed % 2**64).integers(len(model_styles))]
            pins = tuple(Pin(*pin) for pin in enumerate(recording.vectors[span][:_SEED_FRAMES].astype(np.float32)))
        features, start_s = recorded.features[span], span.start / FPS
        shifted_words = (Word(word.text, word.start_s - start_s, word.end_s - start_s) for word in recorded.words)
        words = tuple(word for word in shifted_words if word.end_s > 0 and word.start_s * FPS < len(features))
        direction = Direction(style if style in model_styles else None, seed=seed, pins=pins)
        conditions = Conditions.from_direction(Speech(np.zeros(0), words), features, direction, self.model.pack)
        return replace(conditions, sliders=recorded.sliders[span])

    def _generate_bone_vectors_with_model(self, batch: Sequence[Conditions]) -> list[Array]:
        outputs = self.model.generate_outputs(batch, [self.seed] * len(batch), None, ignore_progress)
        return [output.vectors for output in outputs]

    @torch.inference_mode()
    def _extract_motion_window_features(self, windows: Array) -> WindowFeatures:
        latents = np.zeros((len(windows), 0))
        if self.autoencoder:
            latents = (
                self.autoencoder.encode_motion_windows_to_latents(
                    self.autoencoder.convert_poses_to_autoencoder_inputs(windows)
                )
                .double()
                .numpy()
            )
        probabilities = self.prompter(torch.from_numpy(encode_bone_vectors_to_pose_code(windows))).softmax(1).numpy()
        return WindowFeatures(latents, detect_motion_beats(windows, self.corpus.joint_count), probabilities)


def _detect_audio_onsets_in_window(samples: Array | None, start_frame: int) -> Array:
    if samples is None:
        return np.zeros(0)
    return detect_audio_onsets(
        samples[start_frame * SAMPLE_RATE // FPS : (start_frame + WINDOW_FRAMES) * SAMPLE_RATE // FPS]
    )


def _build_published_metrics_table(
    features: dict[str, WindowFeatures], onsets_s: list[Array], classes: Array, indices: Array
) -> MetricTable:
    """Compute the papers' metrics on the windows at `indices`."""
    reference_latents = features[_GROUND_TRUTH_ROW].latents[indices]
    matched_onsets_s = [onsets_s[index] for index in indices]
    mismatched_onsets_s = [onsets_s[index] for index in np.roll(indices, len(indices) // 2)]
    table: MetricTable = {}
    for row, row_features in features.items():
        latents, beat_masks, probabilities = (values[indices] for values in row_features)
        has_latents = min(latents.shape) > 1
        table[row] = {
            "FGD": compute_frechet_distance(latents, reference_latents) if has_latents else np.nan,
            "Diversity": compute_mean_pairwise_l1_distance(latents) if has_latents else np.nan,
            "BC": compute_audio_motion_beat_score(beat_masks, matched_onsets_s),
            "BC, other audio": compute_audio_motion_beat_score(beat_masks, mismatched_onsets_s),
        } | compute_gesture_class_accuracies(probabilities, classes[indices])
    return table


def _compute_wrist_and_synchrony_stats(motion: Motion, samples: Array | None) -> dict[str, float]:
    synchrony = np.nan if samples is None else correlate_hand_speed_with_loudness(motion, samples).correlation
    return compute_wrist_statistics(motion) | {"synchrony": synchrony}


def _build_human_range_comparison_table(statistics: dict[str, list[dict[str, float]]]) -> MetricTable:
    """Return each row's medians over its takes, followed by the two bounds of `HUMAN_RANGE`."""
    table = {
        row: {name: float(np.median([take[name] for take in takes])) for name in takes[0]}
        for row, takes in statistics.items()
    }
    for index, row in enumerate(("Human, from", "Human, to")):
        table[row] = {name: bounds[index] for name, bounds in HUMAN_RANGE.items()}
    return table


def format_markdown_tables(tables: dict[str, MetricTable]) -> str:
    """Format each table under its title as a heading. A missing value or NaN is shown as a dash."""
    lines: list[str] = []
    for title, table in tables.items():
        columns = list(table[_GROUND_TRUTH_ROW])
        lines += [f"## {title}", "", f"| | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
        for row, metrics in table.items():
            values = (metrics.get(column, np.nan) for column in columns)
            cells = ("-" if np.isnan(value) else f"{value:.{3 if abs(value) < 10 else 1}f}" for value in values)
            lines.append(f"| {row} | {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)
