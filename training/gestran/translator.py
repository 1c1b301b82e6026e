"""Training the gesture translator on the cross-entropy of eq. 3, with corrupted histories against exposure bias."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.conditioning.tracks import ConditionTracks
from ...core.errors import CospeechError
from ...core.models.gestran.audio_adapter import CONTEXT_STEPS
from ...core.models.gestran.generation import GesTranModel
from ...core.models.gestran.token_heads import CopySources
from ...core.models.gestran.transcript import PackedTranscript, TextWindows
from ...core.models.gestran.translator import TranslatorConfig
from ...core.models.gestran.weights import (
    TOKENIZER_FILENAME,
    build_speech_to_gesture_translator,
    load_gesture_translator_weights,
    load_motion_tokenizer,
    load_speech_encoder_weights,
    save_gesture_translator_weights,
)
from ...core.models.pack import Pack
from ...core.motion import Motion
from ...core.types import ignore_progress
from ..batches import BatchSampler, TrainingBatch
from ..job import TrainingJob
from ..loop import Metrics
from ..losses import WeightedPoseLoss, compute_bone_angle_errors_deg
from ..metrics.human_range import compute_wrist_statistics
from ..text_corpus.lexicon import build_augmented_script_lines
from .meanings import (
    MeaningDataset,
    evaluate_word_meaning_classifier,
    extract_word_meaning_labels,
    impute_unknown_meaning_labels,
)
from .spread_weights import compute_spread_weights

_VALIDATION_RECORDING_COUNT = 96
_VALIDATION_PHRASE_COUNT = 64
_FREE_RUNNING_FRAMES = 1800


@dataclass(frozen=True)
class _TranslatorTrainingConfig:
    batch_size: int
    favoured: Sequence[str]
    """The meanings to oversample."""
    word_batch_size: int
    """0 leaves the meaning head as it was loaded."""
    lora_rate: float
    loss_decay: float
    """The factor on the token loss from one residual level of a body part to the next."""
    spread_exponent: float
    """The `exponent` of `compute_spread_weights`. 0 weights all steps equally."""
    pose_weight: float
    knee: float
    """The `beta` of the smooth L1 loss."""
    direction_dropout: float
    no_history: float
    """The fraction of phrases whose whole history is masked, so that the speech alone must predict the tokens."""
    own_history: float
    """Scheduled sampling. Each batch is used twice; this fraction of phrases then gets the first pass's samples."""
    history_noise: float
    history_lag: float
    """The fraction of phrases whose history trails the true motion, so that the speech must start each stroke."""
    scripts: bool
    go_on: bool
    """Warm-start from the pack in the output directory."""
    initial_pack: str
    """A GesTran pack with the same sizes and styles, whose audio adapter and meaning head are the initial weights."""


class _PhraseBatch(NamedTuple):
    """`tracks` and `text` include `CONTEXT_STEPS` on each side. The targets after them do not."""

    tracks: ConditionTracks
    text: TextWindows
    direction_poses: Tensor  # `CopySources.poses`
    poses: Tensor
    meanings: Tensor
    latents: Tensor
    tokens: Tensor
    end_mask: Tensor
    step_weights: Tensor  # B x S


class TranslatorTask:
    """The `TrainingTask` of the target `gestran`. The job's output directory must hold a tokenizer."""

    def __init__(self, job: TrainingJob) -> None:
        directory = job.output_directory
        if not (directory / TOKENIZER_FILENAME).is_file():
            raise CospeechError(f"{directory} has no tokenizer yet. Run `cospeech train tokenizer` into it first.")
        self.job, self.config = job, job.build_dataclass_from_settings(_TranslatorTrainingConfig)
        model_config = job.build_model_config_from_settings(TranslatorConfig)
        initial_pack = Pack.load_model_pack_manifest(self.config.initial_pack) if self.config.initial_pack else None
        if not self.config.go_on:
            if not (self.config.word_batch_size or initial_pack):
                raise CospeechError("word_batch_size=0 leaves the meaning head untrained. Set initial_pack or go_on.")
            has_negation = bool(initial_pack and initial_pack.settings.get("negation_and_digits"))
            model_config = replace(
                model_config, skip_connection=False, variant_inputs=False, negation_and_digits=has_negation
            )
        elif model_config.skip_connection:  # such a network regresses, so guidance would only exaggerate its gestures
            model_config = replace(model_config, guidance=0.0)
        self.pack = Pack(directory, "gestran", job.corpus.styles, asdict(model_config))
        self.tokenizer = load_motion_tokenizer(directory, job.device)
        self.translator, self.text_encoder = build_speech_to_gesture_translator(
            model_config, self.tokenizer, len(job.corpus.styles), job.device
        )
        if not self.translator.has_body_parts:
            self.translator.fit_codebook_pca_projections(self.tokenizer.group_codebooks)
        self.network: nn.Module = self.translator
        self.pose_loss = WeightedPoseLoss(self.config.knee).to(job.device)
        self.batches = BatchSampler(job.corpus.iter_corpus_recordings("train"), job.device, self.config.favoured)
        self.validation_recordings = list(
            job.corpus.iter_corpus_recordings(job.get_validation_split(), _VALIDATION_RECORDING_COUNT)
        )
        self.frame_weights = self._compute_frame_weights()
        self.transcript = self._build_packed_transcript(self.batches)
        labels = extract_word_meaning_labels(self.batches, self.transcript.center_rows[1:])
        texts = _list_word_texts(self.batches)
        self.word_meanings = impute_unknown_meaning_labels(texts, labels)
        self.meaning_dataset: MeaningDataset | None = None
        if self.config.word_batch_size:
            scripts = build_augmented_script_lines() if self.config.scripts else []
            self.meaning_dataset = MeaningDataset(self.text_encoder, texts, labels, scripts)
            self.translator.meaning_head.fit_hidden_state_mean_and_scale(self.meaning_dataset.encoding)
        if self.config.go_on:
            job.require_compatible_warm_start_pack(self.pack)
            load_gesture_translator_weights(self.translator, directory)
        elif initial_pack:
            load_speech_encoder_weights(self.translator, initial_pack.directory)
        if self.meaning_dataset:
            self.meaning_dataset.fit_ridge_classifier(self.translator.meaning_head)
        self.first_pass: tuple[_PhraseBatch, Tensor] | None = None

    def _compute_frame_weights(self) -> Tensor:
        timeline, exponent = self.batches.timeline, self.config.spread_exponent
        codes, meanings = self.batches.codes.cpu().numpy(), self.batches.meanings.cpu().numpy()
        weights = [compute_spread_weights(codes[rows], meanings[rows], exponent) for rows in timeline.line_slices]
        return timeline.concatenate_tracks_with_margins(weights, edge_padding=True)

    def _build_packed_transcript(self, batches: BatchSampler) -> PackedTranscript:
        prompt_length = self.translator.config.text_tokens
        return PackedTranscript(batches.conditions, batches.timeline, self.text_encoder, prompt_length)

    def get_modules_per_optimizer(self) -> Sequence[Sequence[tuple[nn.Module, float]]]:
        """One optimizer trains LoRA and the gesture layers, and another the meaning head."""
        backbone, meaning_head = self.translator.backbone, self.translator.meaning_head
        layers = [(module, 1.0) for module in self.translator.children() if module not in (backbone, meaning_head)]
        return [[(backbone, self.config.lora_rate), *layers], [(meaning_head, 0.5)]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield eq. 3 with the auxiliary gesture and pose losses, then the meaning head's loss."""
        config, translator = self.config, self.translator
        if self.first_pass is None:
            step_count = translator.config.phrase_steps + 2 * CONTEXT_STEPS
            batch = self.batches.sample_random_training_batch(
                config.batch_size, step_count * translator.stride, config.direction_dropout
            )
            phrases = self._build_tokenized_phrase_batch(
                batch, self.transcript.gather_conditioning_windows(batch.rows, self.word_meanings)
            )._replace(step_weights=_crop_context_margins(self.frame_weights[batch.rows[:, :: translator.stride]]))
            history = self._perturb_and_mask_token_history(phrases)
        else:
            phrases, sampled = self.first_pass
            uses_samples = _sample_random_per_phrase_mask(
                sampled, config.own_history
            ) | self._get_synthetic_motion_phrase_mask(phrases)
            history = torch.where(uses_samples, sampled, self._perturb_and_mask_token_history(phrases))
        audio_states = translator.audio_adapter(phrases.tracks, phrases.text)
        states = translator(audio_states, phrases.text.tokens, history)
        sources = self._build_copy_sources(history, phrases)
        terms = {"tokens": self._compute_motion_token_loss(states, sources, phrases)}
        gesture_logits = translator.compute_gesture_class_logits(audio_states)
        terms["gestures"] = functional.cross_entropy(gesture_logits.flatten(0, 1), phrases.meanings.flatten())
        if config.pose_weight or config.own_history:
            noise = torch.rand(history.shape, device=history.device)
            temperatures = noise[:, :1, :1].roll(1, 0)
            sampled = translator.sample_tokens_by_inverse_cdf(states, sources, temperatures, noise)
            sampled = sampled.masked_fill(phrases.end_mask[..., None], translator.end_token)
            self.first_pass = (phrases, sampled) if self.first_pass is None and config.own_history else None
            terms |= self._compute_decoded_pose_losses(states, sampled, phrases)
        yield terms
        if self.meaning_dataset and len(self.meaning_dataset.labels):
            yield {
                "idioms": self.meaning_dataset.compute_idiom_classifier_loss(
                    translator.meaning_head, config.word_batch_size
                )
            }

    def _build_copy_sources(self, history: Tensor, phrases: _PhraseBatch) -> CopySources:
        previous_tokens = self.translator.stack_previous_tokens(history)
        return CopySources(self.translator.embed_token_history(previous_tokens), phrases.direction_poses)

    def _compute_decoded_pose_losses(self, states: Tensor, tokens: Tensor, phrases: _PhraseBatch) -> dict[str, Tensor]:
        stride = self.translator.stride
        poses = self.translator.decode_motion_tokens_to_poses(states, tokens, phrases.tracks.rest, self.tokenizer)
        is_active = (~phrases.end_mask)[..., None].expand(-1, -1, stride).flatten(1)
        frame_weights = is_active * (0.1 + _crop_context_margins(phrases.tracks.edges, stride)[..., 0])
        losses = self.pose_loss(poses, phrases.poses, frame_weights)
        losses["wrist_speed"] = self.pose_loss.compute_wrist_speed_loss(poses, phrases.poses, frame_weights)
        return {name: self.config.pose_weight * loss for name, loss in losses.items()}

    @torch.no_grad()
    def _build_tokenized_phrase_batch(self, batch: TrainingBatch, text: TextWindows) -> _PhraseBatch:
        latents = _crop_context_margins(self.tokenizer.encode_poses_to_latents(batch.codes))
        end_mask = self.translator.compute_past_end_of_speech_mask(batch.tracks)
        tokens = self.tokenizer.quantize_latents_to_motion_tokens(latents).masked_fill(
            end_mask[..., None], self.translator.end_token
        )
        poses, meanings = (
            _crop_context_margins(track, self.translator.stride) for track in (batch.codes, batch.meanings)
        )
        direction_poses = self.translator.encode_rest_pose_and_nearest_pins(batch.tracks, self.tokenizer)
        step_weights = torch.ones_like(end_mask, dtype=torch.float32)
        return _PhraseBatch(
            batch.tracks, text, direction_poses, poses, meanings, latents, tokens, end_mask, step_weights
        )

    def _get_synthetic_motion_phrase_mask(self, phrases: _PhraseBatch) -> Tensor:
        """Return a B x 1 x 1 mask. Variants determine composed motion, so its true history would only teach copying."""
        is_determined = self.config.own_history > 0 and self.translator.config.variant_inputs
        return (phrases.tracks.variants[:, :1, None] > 0) & is_determined

    def _perturb_and_mask_token_history(self, phrases: _PhraseBatch) -> Tensor:
        """Return the true tokens, delayed, perturbed by other phrases' latents, and masked on some or all steps."""
        latents, config = phrases.latents, self.config
        padded = torch.cat([latents[:, :1], latents[:, :1], latents], 1)
        lag = torch.rand_like(latents[:, :1, :1]) * _sample_random_per_phrase_mask(latents, config.history_lag)
        latents = latents.lerp((padded[:, :-2] + padded[:, 1:-1]) / 2, lag)
        strength = config.history_noise * torch.rand_like(latents[:, :1, :1])
        phrase_noise = torch.randn_like(strength) * (latents.roll(1, 0) - latents.roll(2, 0))
        step_noise = torch.randn_like(latents[..., :1]) * (latents.roll(3, 0) - latents.roll((3, 3), (0, 1)))
        tokens = self.tokenizer.quantize_latents_to_motion_tokens(
            latents + strength * (0.5 * phrase_noise + step_noise)
        )
        is_masked = _sample_random_per_phrase_mask(tokens, config.no_history) | self._get_synthetic_motion_phrase_mask(
            phrases
        )
        is_masked = is_masked | (torch.rand_like(latents[..., :1]) < strength)
        tokens = tokens.masked_fill(is_masked, self.translator.mask_token)
        return tokens.masked_fill(phrases.end_mask[..., None], self.translator.end_token)

    def _compute_motion_token_loss(self, states: Tensor, sources: CopySources, phrases: _PhraseBatch) -> Tensor:
        """L_t of eq. 3. Of the end tokens that pad a phrase after its line, only the first is a target."""
        targets = phrases.tokens.masked_fill((phrases.end_mask.cumsum(1) > 1)[..., None], -1)
        losses: list[Tensor] = []

        def score_and_select_true_tokens(groups: slice, logits: Tensor) -> Tensor:
            token_losses = functional.cross_entropy(
                logits.flatten(0, 2), targets[..., groups].flatten(), ignore_index=-1, reduction="none"
            )
            losses.append(token_losses.view(logits.shape[:3]))
            return phrases.tokens[..., groups]

        self.translator.run_token_heads(states, sources, score_and_select_true_tokens)
        weights = phrases.step_weights[..., None] * self.config.loss_decay**self.translator.residual_levels
        return (torch.cat(losses, -1) * weights).sum() / ((targets >= 0) * weights).sum()

    def compute_validation_metrics(self) -> Metrics:
        """Return teacher-forced losses, free-running errors and, with `scripts`, the meaning head's rates."""
        metrics = self._compute_validation_losses() | self._evaluate_autoregressive_generation()
        if self.config.scripts and self.meaning_dataset:
            metrics |= evaluate_word_meaning_classifier(self.translator.meaning_head, self.text_encoder)
        return metrics

    def _compute_validation_losses(self) -> Metrics:
        """Return eq. 3 with the true history, and again with one input at a time shuffled between phrases."""
        translator, batches = self.translator, BatchSampler(self.validation_recordings, self.job.device)
        transcript = self._build_packed_transcript(batches)
        labels = extract_word_meaning_labels(batches, transcript.center_rows[1:])
        meanings = impute_unknown_meaning_labels(_list_word_texts(batches), labels)
        line_rows = batches.timeline.edges[:, 0].nonzero()[:, 0]
        batch_size, last_index = _VALIDATION_PHRASE_COUNT, len(line_rows) - 1
        indices = torch.linspace(0, last_index, batch_size, device=line_rows.device).long().clamp(max=last_index)
        first_rows = line_rows[indices] - translator.window_frames // 2
        batch = batches.gather_unaugmented_window_batch(
            batches.timeline.get_packed_window_row_indices(first_rows, translator.window_frames)
        )
        phrases = self._build_tokenized_phrase_batch(
            batch, transcript.gather_conditioning_windows(batch.rows, meanings)
        )

        sources = self._build_copy_sources(phrases.tokens, phrases)

        def compute_token_loss_for_inputs(tracks: ConditionTracks, text: TextWindows) -> float:
            states = translator(translator.audio_adapter(tracks, text), text.tokens, phrases.tokens)
            return self._compute_motion_token_loss(states, sources, phrases).item()

        tracks, text, shift = phrases.tracks, phrases.text, batch_size // 2
        return {
            "loss": compute_token_loss_for_inputs(tracks, text),
            "loss_shuffled_audio": compute_token_loss_for_inputs(
                tracks._replace(features=tracks.features.roll(shift, 0)), text
            ),
            "loss_shuffled_meanings": compute_token_loss_for_inputs(
                tracks, text._replace(meanings=text.meanings.roll(shift, 0))
            ),
            "loss_shuffled_prompt": compute_token_loss_for_inputs(
                tracks, text._replace(tokens=text.tokens.roll(shift, 0))
            ),
        }

    def _evaluate_autoregressive_generation(self) -> Metrics:
        """Generate as for a user, and compare the angles and the wrist statistics with the recordings'."""
        model = GesTranModel(self.pack, self.tokenizer, self.translator, self.text_encoder, use_cuda_graph=False)
        frame_limit = _FREE_RUNNING_FRAMES * (8 if self.job.device.type == "cuda" else 1)
        cumulative_frames = np.cumsum([len(recording.vectors) for recording in self.validation_recordings])
        recordings = self.validation_recordings[: 1 + int(np.searchsorted(cumulative_frames, frame_limit))]
        lines = [recording.conditions for recording in recordings]
        predicted = [
            output.vectors for output in model.generate_outputs(lines, range(len(lines)), None, ignore_progress)
        ]
        targets = [recording.vectors.astype(np.float32) for recording in recordings]
        metrics = compute_bone_angle_errors_deg(
            *(torch.from_numpy(np.concatenate(takes)) for takes in (predicted, targets))
        )
        statistics = [
            [compute_wrist_statistics(Motion(vectors)) for vectors in takes if len(vectors) > 4]
            for takes in (predicted, targets)
        ]
        for name in ("speed", "spread", "roughness", "holds"):
            predicted_total, target_total = (sum(take[name] for take in takes) for takes in statistics)
            metrics[f"{name}_ratio"] = predicted_total / max(target_total, 1e-9)
        return metrics

    def export_trained_weights(self) -> None:
        """Write the translator and pack.json."""
        save_gesture_translator_weights(self.translator, self.job.output_directory)
        self.pack.save_model_pack_manifest()


def _list_word_texts(batches: BatchSampler) -> list[list[str]]:
    return [[word.text for word in line.words] for line in batches.conditions]


def _crop_context_margins(track: Tensor, rows_per_step: int = 1) -> Tensor:
    return track[:, CONTEXT_STEPS * rows_per_step : -CONTEXT_STEPS * rows_per_step]


def _sample_random_per_phrase_mask(tokens: Tensor, probability: float) -> Tensor:
    return torch.rand(len(tokens), 1, 1, device=tokens.device) < probability


task = TranslatorTask
