"""Training SEEG's generator on the loss of eq. 4: L_reg + L_adv + L_align."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from shutil import copyfile

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core import pose
from ...core.conditioning.tracks import ConditionTracks
from ...core.errors import CospeechError
from ...core.files import write_atomically
from ...core.models.checkpoints import read_weights, write_weights
from ...core.models.pack import BUNDLED_PACKS_DIRECTORY, Pack
from ...core.models.seeg.generation import GENERATOR_FILENAME, SeegModel
from ...core.models.seeg.network import (
    CONTEXT_FRAMES,
    HOP_FRAMES,
    SEED_FRAMES,
    STYLE_SIZE,
    SeegConfig,
    SeegGenerator,
    split_into_overlapping_windows,
)
from ...core.models.seeg.words import VOCABULARY_FILENAME, Vocabulary, WordTracks
from ...core.motion import Motion
from ...core.skeleton import ARM_VECTORS
from ...core.types import ignore_progress
from ..batches import BatchSampler
from ..job import TrainingJob
from ..loop import Metrics
from ..losses import compute_pose_losses, expand_body_part_loss_weights
from ..metrics.human_range import compute_wrist_statistics
from .prompter import PROMPTER_FILENAME, SemanticPrompter
from .vocabulary import distill_word_vectors_from_encoder

_PART_WEIGHTS = ((pose.TORSO, 0.7), (pose.ARM, 1.0), (pose.HEAD, 1.2), (pose.PALM, 0.5), (pose.FINGER, 0.7))
"""Each is the total over the part's channels."""
_VALIDATION_RECORDING_COUNT = 120
_DIVERSITY_INTERVAL_STEPS = 16


@dataclass(frozen=True)
class SeegTrainingConfig:
    """The field names are the setting keys that docs/training.md describes. Most are loss weights."""

    batch: int
    windows: int
    """Consecutive windows in each example, which share one pass through the encoders."""
    dropout: float
    huber_beta: float
    regression: float
    differences: float
    wrists: float
    fingers: float
    favoured: Sequence[str]
    """The meanings to oversample."""
    meaning: float
    kl: float
    diversity: float
    adversarial: float
    adversary_from: float
    """The progress fraction at which the adversarial loss starts."""
    alignment: float
    word_model: str
    word_size: int
    go_on: bool
    """Warm-start from the pack in the output directory."""
    freeze_lexical: bool = False
    """Keep the layers that the `lexical` stage trained, and run them without noise."""


class Discriminator(nn.Module):
    """The discriminator of L_adv in eq. 4: three convolutions and a bidirectional GRU, on poses alone."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        input_sizes = (2 * pose.CODE_SIZE, width, width)
        layers = (layer for size in input_sizes for layer in (nn.Conv1d(size, width, 3), nn.LeakyReLU(0.2)))
        self.convolutions = nn.Sequential(*layers)
        self.gru = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.output_projection = nn.Linear(2 * width, 1)

    def forward(self, codes: Tensor) -> Tensor:
        """Map B x T x `CODE_SIZE` to B logits, positive for real motion."""
        with torch.autocast(codes.device.type, enabled=False):
            inputs = torch.cat([codes[:, 1:], 5 * codes.diff(dim=1)], -1)
            return self.output_projection(self.gru(self.convolutions(inputs.mT).mT)[0]).mean((1, 2))


class SeegTask:
    """The `TrainingTask` of the target `seeg`."""

    def __init__(self, job: TrainingJob) -> None:
        self.job, self.config = job, job.build_dataclass_from_settings(SeegTrainingConfig)
        model_config, directory = job.build_model_config_from_settings(SeegConfig), job.output_directory
        if not (model_config.beat_encoder or model_config.semantic_encoder):
            raise CospeechError(
                "SEEG needs at least one encoder, but beat_encoder and semantic_encoder are both false."
            )
        self.batches = BatchSampler(job.corpus.iter_corpus_recordings("train"), job.device, self.config.favoured)
        self.validation_recordings = list(
            job.corpus.iter_corpus_recordings(job.get_validation_split(), _VALIDATION_RECORDING_COUNT)
        )
        self.vocabulary = self._prepare_word_vector_vocabulary(model_config.negation_and_digits)
        self.words = self.vocabulary.encode_words_to_frame_tracks(self.batches.conditions, self.batches.timeline)
        self.prompter: SemanticPrompter | None = None
        if self.config.alignment:
            self._copy_bundled_file_if_missing(PROMPTER_FILENAME)
            self.prompter = SemanticPrompter.load_pretrained_gesture_classifier(directory).to(job.device)
        self.generator = SeegGenerator(model_config, len(job.corpus.styles), self.vocabulary.vectors)
        self.pack = Pack(directory, "seeg", job.corpus.styles, asdict(model_config))
        if self.config.go_on:
            job.require_compatible_warm_start_pack(self.pack)
            self.generator.load_state_dict(read_weights(directory / GENERATOR_FILENAME, self.generator))
        encoder = self.generator.semantic_encoder
        self.frozen_layers = encoder.get_lexical_layers() if encoder and self.config.freeze_lexical else nn.ModuleList()
        self.frozen_layers.requires_grad_(False)
        self.discriminator = Discriminator()
        self.network: nn.Module = nn.ModuleList([self.generator, self.discriminator]).to(job.device)
        channel_weights = expand_body_part_loss_weights(
            (part, total / (part.stop - part.start)) for part, total in _PART_WEIGHTS
        )
        self.channel_weights = torch.tensor(channel_weights, dtype=torch.float32, device=job.device)
        self.step_count = 0

    def _copy_bundled_file_if_missing(self, filename: str) -> None:
        if not (path := self.job.output_directory / filename).exists():
            with write_atomically(path) as temporary_path:
                copyfile(BUNDLED_PACKS_DIRECTORY / "seeg" / filename, temporary_path)

    def _prepare_word_vector_vocabulary(self, spells_numerals: bool) -> Vocabulary:
        if self.config.word_model:
            corpus_words = {word.text for line in self.batches.conditions for word in line.words}
            vocabulary = distill_word_vectors_from_encoder(self.config.word_model, self.config.word_size, corpus_words)
            vocabulary.save_word_vectors(self.job.output_directory)
        self._copy_bundled_file_if_missing(VOCABULARY_FILENAME)
        return Vocabulary.load_word_vectors(self.job.output_directory, spells_numerals)

    def get_modules_per_optimizer(self) -> list[list[tuple[nn.Module, float]]]:
        """The generator and the discriminator have one optimizer each."""
        return [[(self.generator, 1.0)], [(self.discriminator, 0.2)]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield the generator's terms of eq. 4, then the discriminator's loss once `adversary_from` is reached."""
        config, generator = self.config, self.generator
        self.frozen_layers.eval()
        frame_count = 2 * CONTEXT_FRAMES + SEED_FRAMES + config.windows * HOP_FRAMES
        batch = self.batches.sample_random_training_batch(config.batch, frame_count, config.dropout)
        words, output_frames = self.words.gather_word_track_rows(batch.rows), slice(CONTEXT_FRAMES, -CONTEXT_FRAMES)
        style_noise = torch.randn(config.batch, STYLE_SIZE, device=self.job.device)
        style = generator.speaker_embedding(batch.tracks.style, style_noise)
        states, logits = generator.encode_conditions_for_decoder(batch.tracks, words, style)
        target = split_into_overlapping_windows(batch.codes[:, output_frames])
        inside = split_into_overlapping_windows(batch.tracks.edges[:, output_frames, :1])
        rest = batch.tracks.rest.repeat_interleave(config.windows, 0)
        predicted = generator.decoder(
            split_into_overlapping_windows(states), self._drop_and_perturb_seed_poses(target), rest
        )
        predicted = target.lerp(predicted, inside)  # frames beyond a recording's ends contribute no loss

        terms = self._compute_regression_losses((predicted - target) / inside.mean().clamp(min=0.1) * 0.8)
        labels = batch.meanings[:, output_frames].flatten()
        terms["meaning"] = config.meaning * functional.cross_entropy(logits.flatten(0, 1), labels)
        terms["kl"] = config.kl * generator.speaker_embedding.compute_kl_divergence()
        # The recurrent prompter and discriminator are slow and their terms small, so they get a quarter of the batch.
        subset = slice(0, max(len(predicted) // 4, 2))
        if self.prompter:
            alignment_loss = _compute_gesture_class_match_loss(self.prompter, predicted[subset], target[subset])
            terms["alignment"] = config.alignment * alignment_loss
        self.step_count += 1
        if config.diversity and self.step_count % _DIVERSITY_INTERVAL_STEPS == 0:
            diversity = self._compute_style_diversity(batch.tracks, words, style, predicted, rest)
            terms["diversity"] = -config.diversity * _DIVERSITY_INTERVAL_STEPS * diversity
        is_adversarial = config.adversarial and progress_fraction >= config.adversary_from
        if is_adversarial:
            adversarial_loss = functional.softplus(-self.discriminator(predicted[subset])).mean()
            terms["adversarial"] = config.adversarial * adversarial_loss
        yield terms
        if is_adversarial:
            fake, real = self.discriminator(torch.cat([predicted[subset].detach(), target[subset]])).chunk(2)
            yield {"discriminator": (functional.softplus(fake) + functional.softplus(-real)).mean()}

    def _compute_regression_losses(self, error: Tensor) -> dict[str, Tensor]:
        """L_reg of eq. 4, with added terms on wrist positions, fingers, velocity and acceleration."""
        config = self.config
        wrist_errors = error[..., pose.ARM].unflatten(-1, (2, 2, 3)).mean(-2)
        pose_loss, velocity_loss, acceleration_loss = (
            (losses * self.channel_weights).sum(-1).mean()
            for losses in compute_pose_losses(error, config.huber_beta, derivative_scale=2)
        )
        return {
            "regression": config.regression * pose_loss + config.wrists * wrist_errors.norm(dim=-1).mean(),
            # An absolute error converges to the median hand shape, which would count two with one finger.
            "fingers": config.fingers * error[..., pose.FINGER].pow(4).mean(),
            "differences": config.differences * (velocity_loss + acceleration_loss),
        }

    def _drop_and_perturb_seed_poses(self, target: Tensor) -> Tensor:
        """Drop half of the seeds and perturb the rest like generated frames, or the decoder copies and drifts."""
        dropout_noise, strength = torch.rand(2, len(target), 1, 1, device=target.device)
        other_seeds = target.roll(len(target) // 2, 0)[:, :SEED_FRAMES]
        seeds = target[:, :SEED_FRAMES].lerp(other_seeds, 0.4 * strength**2)
        seeds = seeds + 0.05 * strength * torch.randn_like(seeds)
        return self.generator.decoder.encode_seed_poses_with_presence_flag(seeds) * (dropout_noise < 0.5)

    def _compute_style_diversity(
        self, tracks: ConditionTracks, words: WordTracks, style: Tensor, predicted: Tensor, rest: Tensor
    ) -> Tensor:
        """Return the change in motion when the style latents are shuffled, divided by the change in the latents."""
        shuffled_style = style.detach().roll(1, 0)
        with torch.no_grad():
            states = split_into_overlapping_windows(
                self.generator.encode_conditions_for_decoder(tracks, words, shuffled_style)[0]
            )
            no_seeds = predicted.new_zeros(len(predicted), SEED_FRAMES, rest.shape[1])
            shuffled = self.generator.decoder(states, no_seeds, rest)
        distances = functional.smooth_l1_loss(predicted, shuffled, reduction="none", beta=0.05)
        style_distances = (style.detach() - shuffled_style).abs().mean(1).clamp(min=0.5)
        return (distances.view(len(style), -1).mean(1) / style_distances).mean()

    def compute_validation_metrics(self) -> Metrics:
        """Compare free-running output, as users get it, with the held-out recordings."""
        recordings, device = self.validation_recordings, self.job.device
        model = SeegModel(self.pack, device, self.generator, self.vocabulary, pose.PoseDecoder().to(device))
        lines = [recording.conditions for recording in recordings]
        outputs = model.generate_outputs(lines, range(len(lines)), None, ignore_progress)
        predicted = np.concatenate([output.vectors for output in outputs])
        target = np.concatenate([recording.vectors for recording in recordings]).astype(np.float32)
        predicted_labels = np.concatenate([output.meanings.argmax(1) for output in outputs])
        labels = np.concatenate([recording.meanings for recording in recordings])
        arms_deg = float(np.degrees(np.arccos((predicted * target).sum(-1)[:, ARM_VECTORS].clip(-1, 1))).mean())
        predicted_statistics, target_statistics = (compute_wrist_statistics(Motion(v)) for v in (predicted, target))
        ratios = {
            f"{name}_ratio": predicted_statistics[name] / max(target_statistics[name], 1e-6)
            for name in ("speed", "spread", "roughness")
        }
        recall = float(((predicted_labels == labels) & (labels > 0)).sum() / max((labels > 0).sum(), 1))
        score = arms_deg * (1 + abs(1 - ratios["speed_ratio"]))
        return {"score": score, "arms_deg": arms_deg, "meaning_recall": recall} | ratios

    def export_trained_weights(self) -> None:
        """Write the generator and pack.json. The discriminator is stored only in checkpoints."""
        save_generator_weights_and_manifest(self.generator, self.pack)


def _compute_gesture_class_match_loss(prompter: SemanticPrompter, predicted: Tensor, target: Tensor) -> Tensor:
    """L_align of eq. 3: the smooth L1 distance between the prompter's class probabilities for the two motions."""
    predicted_classes, target_classes = prompter(torch.cat([predicted, target])).softmax(-1).chunk(2)
    return functional.smooth_l1_loss(predicted_classes, target_classes.detach())


def save_generator_weights_and_manifest(generator: SeegGenerator, pack: Pack) -> None:
    """Write the weights, then pack.json, so that it declares the format of the weights."""
    write_weights(generator.state_dict(), pack.directory / GENERATOR_FILENAME)
    pack.save_model_pack_manifest()


task = SeegTask
