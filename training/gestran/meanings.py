"""Training and evaluating GesTran's meaning head, which assigns a gesture to each word."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.gestures import MEANINGS
from ...core.models.gestran.meaning_head import MeaningHead
from ...core.models.gestran.text_encoder import TextEncoder
from ...core.skeleton import FPS
from ...core.text.normalization import normalize_word
from ..batches import BatchSampler
from ..loop import Metrics
from ..text_corpus.lexicon import HELD_OUT_WORDS
from ..text_corpus.lines import ScriptLine, read_labelled_script_lines

_MIN_OCCURRENCES, _MAX_GESTURE_RATE = 3, 0.05
"""A word is a non-gesture word if it occurs this often, and at most this fraction of its occurrences has a gesture."""
_RIDGE_PENALTY = 2.0
_CLASS_BALANCE_EXPONENT = 0.25
"""Inverse-frequency weighting of meanings: 0 is none, and 1 gives all the same total weight."""
_TARGET_SCORE = 0.35
"""The regression target of a word's gesture. With it, about 1% of neutral words exceed the default `doubt` of 0.1."""
_CHUNK_WORDS = 8192
_SUPPRESSION_RADIUS_FRAMES = 2 * FPS


def build_script_word_meaning_labels(lines: Sequence[ScriptLine], device: torch.device) -> Tensor:
    """Return, for each word of `lines`, 0 for no gesture or 1 + an index into `MEANINGS`."""
    labels = [1 + MEANINGS.index(meaning) if meaning else 0 for line in lines for meaning in line.meanings]
    return torch.tensor(labels, dtype=torch.long, device=device)


def extract_word_meaning_labels(batches: BatchSampler, center_rows: Tensor) -> Tensor:
    """Return the label of the word on each of `center_rows`, or -1 where it is unknown.

    A corpus marks the gestures that were performed. A word near a gesture, a tag or a pin may have had its own gesture
    suppressed, and under a tag the gesture comes from the animator and not from the word. Those labels are unknown.
    """
    is_tagged = batches.timeline.tags > 0
    is_occupied = (batches.meanings > 0) | is_tagged | (batches.timeline.pin_indices > 0)
    radius = _SUPPRESSION_RADIUS_FRAMES
    is_near_occupied = functional.max_pool1d(is_occupied.float()[None], 2 * radius + 1, 1, radius)[0] > 0
    is_unknown = is_tagged | (is_near_occupied & (batches.meanings == 0))
    return batches.meanings.long().masked_fill(is_unknown, -1)[center_rows]


def _assign_word_type_ids(texts: Sequence[Sequence[str]]) -> Tensor:
    normalized_words = np.array([normalize_word(word) for words in texts for word in words], str)
    return torch.from_numpy(np.unique(normalized_words, return_inverse=True)[1])


def impute_unknown_meaning_labels(texts: Sequence[Sequence[str]], labels: Tensor) -> Tensor:
    """Return a padding 0, then `labels` with each -1 replaced by the most frequent known label of the same word."""
    word_ids = _assign_word_type_ids(texts).to(labels.device)
    counts = labels.new_zeros(len(word_ids.unique()), 1 + len(MEANINGS))
    counts.index_put_((word_ids, labels.clamp(min=0)), (labels >= 0).long(), accumulate=True)
    return functional.pad(torch.where(labels < 0, counts.argmax(1)[word_ids], labels), (1, 0))


class MeaningDataset:
    """The words of the corpus's `texts`, then those of the `scripts`.

    `labels` has one value for each word of `texts`: 0 for no gesture, 1 + an index into `MEANINGS`, or -1 for unknown.
    """

    def __init__(
        self, text_encoder: TextEncoder, texts: Sequence[Sequence[str]], labels: Tensor, scripts: Sequence[ScriptLine]
    ) -> None:
        texts = [*texts, *(line.words for line in scripts)]
        self.encoding = text_encoder.encode_texts_with_language_model(texts)
        self.labels = torch.cat([labels, build_script_word_meaning_labels(scripts, labels.device)])
        self.script_word_count = len(self.labels) - len(labels)
        self.word_ids = _assign_word_type_ids(texts).to(labels.device)
        labelled_counts, gesture_counts = (
            self.word_ids.bincount(mask.double())[self.word_ids] for mask in (self.labels >= 0, self.labels > 0)
        )
        self.is_gesture_word = (gesture_counts > _MAX_GESTURE_RATE * labelled_counts) | (self.labels > 0)
        # "I" and "you" are half of all labelled words, and rare words generalize better to unseen ones.
        weights = labelled_counts.clamp(min=1) ** -0.5 * (self.labels >= 0) * (1 + 3 * self.is_gesture_word)
        self.cumulative_weights = weights.cumsum(0)

    @torch.no_grad()
    def fit_ridge_classifier(self, head: MeaningHead) -> None:
        """Solve for `head.ridge_weights` in closed form; gradient descent would memorize the training words.

        Each word and label is one example, with its features averaged over its sentences. The score of no gesture is
        fixed at zero: a fitted one is high for most unseen words, and would reject their correct gesture.

        Transcripts leave synonyms outside the lexicon unlabelled, so only words of the scripts are used.
        """
        is_reliable = torch.isin(self.word_ids, self.word_ids[-self.script_word_count :])
        is_literal = self.labels >= self.is_gesture_word.long()  # excludes unknown labels and idioms
        indices = (is_reliable & is_literal).nonzero()[:, 0]
        labels, (feature_count, class_count) = self.labels[indices], head.ridge_weights.shape
        pair_ids, pairs = (self.word_ids[indices] * class_count + labels).unique(return_inverse=True)
        sums = head.ridge_weights.new_zeros(len(pair_ids), feature_count)
        for chunk_indices, chunk_pairs in zip(indices.split(_CHUNK_WORDS), pairs.split(_CHUNK_WORDS), strict=True):
            sums.index_add_(
                0, chunk_pairs, head.compute_word_features(self.encoding, self.encoding.rows[chunk_indices])
            )
        features = functional.normalize(sums.unflatten(1, (2, -1)), dim=-1).flatten(1)
        pair_labels = pair_ids % class_count
        weights = pair_labels.bincount()[pair_labels, None] ** -_CLASS_BALANCE_EXPONENT
        weighted = features * weights / weights.mean()
        targets = _TARGET_SCORE * functional.one_hot(pair_labels, class_count) * (pair_labels > 0)[:, None]
        gram = weighted.T @ features + _RIDGE_PENALTY * torch.eye(feature_count, device=indices.device)
        head.ridge_weights.copy_(torch.linalg.solve(gram, weighted.T @ targets))
        tokens = self.encoding.tokens[self.encoding.rows[indices]]
        occurrences, gesture_counts = (
            tokens.bincount(mask.double(), len(head.non_gesture_tokens)) for mask in (tokens > 0, labels > 0)
        )
        head.non_gesture_tokens.copy_(
            (occurrences >= _MIN_OCCURRENCES) & (gesture_counts <= _MAX_GESTURE_RATE * occurrences)
        )

    def compute_idiom_classifier_loss(self, head: MeaningHead, batch_size: int) -> Tensor:
        """Return the binary cross-entropy of the literal-sense classifier on a weighted sample of words."""
        uniform = torch.rand(batch_size, dtype=torch.float64, device=self.labels.device)
        indices = torch.searchsorted(self.cumulative_weights, uniform * self.cumulative_weights[-1])
        labels = self.labels[indices]
        logits = head(self.encoding, self.encoding.rows[indices])
        # A gesture on an idiom is worse than a missed gesture.
        weights = self.is_gesture_word[indices] * (1.0 + (labels == 0))
        return functional.binary_cross_entropy_with_logits(logits, (labels > 0).float(), weights)


def evaluate_word_meaning_classifier(head: MeaningHead, text_encoder: TextEncoder) -> Metrics:
    """Return recall and false positive rates on the held-out scripts, separately for unseen synonyms and for idioms."""
    lines = [line for split in ("test", "synonyms", "idioms") for line in read_labelled_script_lines(split)]
    predicted = (
        head.predict_word_gesture_meanings(
            text_encoder.encode_texts_with_language_model([line.words for line in lines])
        )[1:]
        .cpu()
        .numpy()
    )
    labels = build_script_word_meaning_labels(lines, torch.device("cpu")).numpy()
    is_unseen = np.array([normalize_word(word) in HELD_OUT_WORDS for line in lines for word in line.words], bool)
    is_idiom = np.array([index in dict(line.traps) for line in lines for index in range(len(line.words))], bool)
    outcomes = {
        "meaning_recall": (predicted == labels)[(labels > 0) & ~is_unseen],
        "false_positive_rate": (predicted > 0)[(labels == 0) & ~is_idiom],
        "synonyms_recall": (predicted == labels)[(labels > 0) & is_unseen],
        "idiom_false_positive_rate": (predicted > 0)[is_idiom],
    }
    return {name: float(values.mean()) for name, values in outcomes.items() if len(values)}
