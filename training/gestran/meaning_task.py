"""A final training stage for GesTran's meaning head alone, on text without motion.

The translator receives only each word's class, so the head can be retrained without it. This stage adds the input
that marks negated words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor, nn

from ...core.errors import CospeechError
from ...core.models.gestran.translator import TranslatorConfig
from ...core.models.gestran.weights import (
    build_speech_to_gesture_translator,
    load_gesture_translator_weights,
    load_motion_tokenizer,
    save_word_meaning_classifier,
)
from ...core.models.pack import Pack
from ...core.models.styles import LEARNED_STYLE_COUNT_KEY
from ..job import TrainingJob
from ..loop import Metrics
from ..text_corpus.lexicon import build_augmented_script_lines, label_transcript_gesture_meanings
from ..text_corpus.negations import insert_negation_phrases
from .meanings import MeaningDataset, build_script_word_meaning_labels, evaluate_word_meaning_classifier


@dataclass(frozen=True)
class _MeaningTrainingConfig:
    word_batch_size: int
    most_recordings: int
    negated_lines: int


class MeaningTask:
    """The `TrainingTask` of the target `meanings`. It updates the GesTran pack in the job's output directory."""

    def __init__(self, job: TrainingJob) -> None:
        self.config, directory = job.build_dataclass_from_settings(_MeaningTrainingConfig), job.output_directory
        pack = Pack.load_model_pack_manifest(directory)
        if pack.model != "gestran" or pack.settings.get(LEARNED_STYLE_COUNT_KEY):
            raise CospeechError(f"{directory} must hold a GesTran with no learned styles.")
        model_config = TranslatorConfig(**pack.settings)
        tokenizer = load_motion_tokenizer(directory, job.device)
        translator, self.text_encoder = build_speech_to_gesture_translator(
            model_config, tokenizer, len(pack.styles), job.device
        )
        load_gesture_translator_weights(translator, directory)
        self.head = translator.meaning_head
        self.head.enable_word_negation_model_input()
        self.text_encoder.negation_and_digits = True
        self.pack = replace(pack, settings=asdict(replace(model_config, negation_and_digits=True)))
        self.network: nn.Module = self.head
        scripts = build_augmented_script_lines()
        scripts += insert_negation_phrases(scripts, self.config.negated_lines)
        transcripts = label_transcript_gesture_meanings(
            job.corpus.iter_corpus_recordings("train", self.config.most_recordings)
        )
        texts, labels = [line.words for line in transcripts], build_script_word_meaning_labels(transcripts, job.device)
        self.dataset = MeaningDataset(self.text_encoder, texts, labels, scripts)
        self.dataset.fit_ridge_classifier(self.head)

    def get_modules_per_optimizer(self) -> Sequence[Sequence[tuple[nn.Module, float]]]:
        """One optimizer trains the literal-sense classifier."""
        return [[(self.head, 1.0)]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield the loss of the literal-sense classifier."""
        yield {"idioms": self.dataset.compute_idiom_classifier_loss(self.head, self.config.word_batch_size)}

    @torch.no_grad()
    def compute_validation_metrics(self) -> Metrics:
        """Return the head's rates on the held-out scripts."""
        return evaluate_word_meaning_classifier(self.head, self.text_encoder)

    def export_trained_weights(self) -> None:
        """Write the head's own file, then pack.json. The translator's file is unchanged."""
        save_word_meaning_classifier(self.head, self.pack.directory)
        self.pack.save_model_pack_manifest()


task = MeaningTask
