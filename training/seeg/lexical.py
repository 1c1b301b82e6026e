"""A final training stage for SEEG's lexical layers alone, on text without motion.

Idioms and negated gesture words are about one word in thousands, so end-to-end training barely learns them. This stage
adds the input that marks negated words. It regresses each word's embedding to the centroid of its meaning, or of no
meaning, which the rest of the network already maps to motion.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.audio.features import FEATURE_SIZE
from ...core.conditioning.conditions import Conditions
from ...core.conditioning.tracks import PackedConditions
from ...core.errors import CospeechError
from ...core.gestures import MEANINGS
from ...core.models.loading import load_model
from ...core.models.seeg.generation import SeegModel
from ...core.models.seeg.words import CONTEXT_WORDS, Vocabulary, WordTracks
from ...core.skeleton import FPS
from ...core.speech import Word
from ...core.text.normalization import normalize_word
from ..job import TrainingJob
from ..loop import Metrics
from ..text_corpus.lexicon import (
    PHRASES,
    build_augmented_script_lines,
    label_transcript_gesture_meanings,
    label_words_with_gesture_meanings,
)
from ..text_corpus.lines import ScriptLine, read_labelled_script_lines
from ..text_corpus.negations import insert_negation_phrases
from .task import save_generator_weights_and_manifest

_FRAMES_PER_WORD = 3
_PHRASE_CONTEXT_COUNT, _WORD_CONTEXT_COUNT = 4, 30
_LEXICON_WORDS = {word for phrase in PHRASES for word in phrase}


@dataclass(frozen=True)
class _LexicalTrainingConfig:
    batch: int
    most_recordings: int
    negated_lines: int


def _build_text_only_model_conditions(line: ScriptLine) -> Conditions:
    boundaries_s = (np.arange(len(line.words) + 1) * _FRAMES_PER_WORD / FPS).tolist()
    words = tuple(map(Word, line.words, boundaries_s, boundaries_s[1:]))
    return Conditions.from_recording(np.zeros((len(words) * _FRAMES_PER_WORD, FEATURE_SIZE)), words, np.ones(1))


def _encode_script_words_and_labels(
    lines: Sequence[ScriptLine], vocabulary: Vocabulary, device: torch.device
) -> tuple[WordTracks, Tensor]:
    """Return tracks of words x `_FRAMES_PER_WORD`, and each word's label."""
    conditions = list(map(_build_text_only_model_conditions, lines))
    packed = PackedConditions(conditions, device)
    rows = packed.edges[:, 0].nonzero().view(-1, _FRAMES_PER_WORD)
    labels = [1 + MEANINGS.index(meaning) if meaning else 0 for line in lines for meaning in line.meanings]
    return vocabulary.encode_words_to_frame_tracks(conditions, packed).gather_word_track_rows(rows), torch.tensor(
        labels, device=device
    )


def _insert_lexicon_phrases_in_sentences(
    sentences: Sequence[ScriptLine], rng: np.random.Generator
) -> Iterator[ScriptLine]:
    """Insert each word, phrase and idiom of the lexicon into random sentences, respecting ^ and $ anchors.

    A word needs many contexts, or the network takes every context that it has not seen for an idiom.
    """
    for phrase in filter(None, PHRASES):  # a meaning without idioms adds an empty phrase
        context_count = _WORD_CONTEXT_COUNT if len(phrase) == 1 else _PHRASE_CONTEXT_COUNT
        for sentence in (sentences[index].words for index in rng.integers(len(sentences), size=context_count)):
            position = int(rng.integers(len(sentence) + 1))
            before = sentence[:position] if phrase[0] != "^" else ()
            after = sentence[position:] if phrase[-1] != "$" else ()
            words = (*before, *(word for word in phrase if word not in "^$"), *after)
            yield ScriptLine(words, tuple(label_words_with_gesture_meanings(words)))


class LexicalTask:
    """The `TrainingTask` of the target `lexical`. It updates the SEEG pack in the job's output directory."""

    def __init__(self, job: TrainingJob) -> None:
        self.job, self.config = job, job.build_dataclass_from_settings(_LexicalTrainingConfig)
        model = load_model(job.output_directory, job.device.type)
        if not isinstance(model, SeegModel) or not model.generator.semantic_encoder:
            raise CospeechError(
                f"{job.output_directory} must hold a SEEG with a semantic encoder and no learned styles."
            )
        settings = model.pack.settings | {"negation_and_digits": True}
        self.pack = replace(model.pack, directory=job.output_directory, settings=settings)
        self.generator = deepcopy(model.generator)
        self.vocabulary = Vocabulary.load_word_vectors(job.output_directory, spells_numerals=True)
        assert self.generator.semantic_encoder
        self.encoder = encoder = self.generator.semantic_encoder
        encoder.enable_word_negation_model_input()
        self.network: nn.Module = encoder.get_lexical_layers()
        scripts = build_augmented_script_lines()
        negated_lines = insert_negation_phrases(scripts, self.config.negated_lines)
        recordings = job.corpus.iter_corpus_recordings("train", self.config.most_recordings)
        lines = [
            *scripts,
            *negated_lines,
            *_insert_lexicon_phrases_in_sentences(scripts, np.random.default_rng(0)),
            *label_transcript_gesture_meanings(recordings),
        ]
        self.words, self.labels = _encode_script_words_and_labels(lines, self.vocabulary, job.device)
        script_word_count = sum(len(line.words) for line in scripts)
        labelled_word_count = script_word_count + sum(len(line.words) for line in negated_lines)
        self.cumulative_weights = self._compute_word_sampling_weights(lines, labelled_word_count).cumsum(0)
        with torch.no_grad():
            embeddings = encoder.embed_words(WordTracks(*(track[:script_word_count] for track in self.words)))
        one_hot = functional.one_hot(self.labels[:script_word_count], 1 + len(MEANINGS)).float()
        one_hot *= 1 - self.words.negation[:script_word_count, 0]
        self.centroids = torch.einsum("wm,wfc->mfc", one_hot / one_hot.sum(0), embeddings)

    def _compute_word_sampling_weights(self, lines: Sequence[ScriptLine], script_word_count: int) -> Tensor:
        """Favour rare words, rare meanings and idioms. The first `script_word_count` words come from the scripts."""
        ids, labels = self.words.ids[:, 0, CONTEXT_WORDS], self.labels
        is_negated = self.words.negation[:, 0, 0] > 0
        pair_ids = (2 * ids + is_negated) * (1 + len(MEANINGS)) + labels
        _, pairs, counts = pair_ids.unique(return_inverse=True, return_counts=True)
        # The lexicon labels the other words, and would give every synonym that it does not list a false negative.
        is_in_lexicon = torch.tensor(
            [normalize_word(word) in _LEXICON_WORDS for line in lines for word in line.words], device=labels.device
        )
        is_trap = [index in dict(line.traps) for line in lines for index in range(len(line.words))]
        is_gesture_word = torch.isin(ids, ids[(labels > 0) | torch.tensor(is_trap, device=labels.device)])
        is_reliable = is_in_lexicon | ~is_gesture_word & torch.isin(ids, ids[:script_word_count])
        is_reliable[:script_word_count] = True
        weights = counts[pairs].double() ** -0.5 * is_reliable
        weights *= labels.bincount(weights)[labels] ** -0.6
        is_idiomatic = is_gesture_word & (labels == 0)
        return weights * (1 + torch.where(is_negated, 3, 10) * is_idiomatic)

    def get_modules_per_optimizer(self) -> Sequence[Sequence[tuple[nn.Module, float]]]:
        """One optimizer trains the four lexical layers."""
        return [[(self.network, 1.0)]]

    def compute_training_batch_losses(self, progress_fraction: float) -> Iterator[dict[str, Tensor]]:
        """Yield the mean distance of sampled words' embeddings from their centroids."""
        uniform = torch.rand(self.config.batch, dtype=torch.float64, device=self.job.device)
        indices = torch.searchsorted(self.cumulative_weights, uniform * self.cumulative_weights[-1])
        embeddings = self.encoder.train().embed_words(WordTracks(*(track[indices] for track in self.words)))
        yield {"codes": (embeddings - self.centroids[self.labels[indices]]).norm(dim=-1).mean()}

    def compute_validation_metrics(self) -> Metrics:
        """Classify the words of the held-out scripts by their nearest centroid."""
        metrics: Metrics = {}
        for split in ("test", "synonyms", "unseen", "idioms"):
            lines = read_labelled_script_lines(split)
            words, labels = _encode_script_words_and_labels(lines, self.vocabulary, self.job.device)
            embeddings = self.encoder.eval().embed_words(words)
            predicted = torch.cdist(embeddings.flatten(1), self.centroids.flatten(1)).argmin(1)
            if split == "idioms":
                is_idiom = [index in dict(line.traps) for line in lines for index in range(len(line.words))]
                metrics["idiom_false_positive_rate"] = (predicted[torch.tensor(is_idiom)] > 0).float().mean().item()
            else:
                metrics[f"{split}_recall"] = (predicted == labels)[labels > 0].float().mean().item()
            if split == "unseen":
                metrics["false_positive_rate"] = (predicted > 0)[labels == 0].float().mean().item()
        return metrics

    def export_trained_weights(self) -> None:
        """Overwrite the pack's generator."""
        save_generator_weights_and_manifest(self.generator, self.pack)


task = LexicalTask
