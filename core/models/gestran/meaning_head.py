"""The classifier that assigns a gesture to each word.

The translator receives the predicted class and not the word's embedding. It therefore cannot tie a gesture to the
training words, and a synonym that the classifier recognizes gets the same full gesture.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...gestures import MEANINGS
from .text_encoder import PUNCTUATION, TextEncoding

_BATCH_WORDS = 4096
_NEGATION_GAIN = 100
"""Lets an offset outweigh a confident logit within a short training run."""


class MeaningHead(nn.Module):
    """Two classifiers: which gesture a word takes in its literal sense, and whether it is literal in this sentence.

    A single classifier would confuse an unseen synonym with an idiom. The second also receives the next two words,
    and learns which gestures a negation cancels.
    """

    def __init__(self, hidden_size: int, token_count: int, score_margin: float, width: int = 64) -> None:
        super().__init__()
        self.score_margin = score_margin
        self.state_mean = nn.Buffer(torch.zeros(2, hidden_size))
        self.state_scale = nn.Buffer(torch.ones(2, hidden_size))
        # A ridge regression from `compute_word_features` to no gesture and each of `MEANINGS`.
        self.ridge_weights = nn.Buffer(torch.zeros(2 * hidden_size, 1 + len(MEANINGS)))
        # 1 for each single-token word that is frequent in training and has no gesture there. Such a word's hidden state
        # mostly reflects its context, which would cause false positives.
        self.non_gesture_tokens = nn.Buffer(torch.zeros(token_count))
        self.context_projection = nn.Linear(3 * hidden_size, width)
        self.punctuation_projection = nn.Linear(2 * len(PUNCTUATION), width)
        self.literal_classifier = nn.Sequential(nn.GELU(), nn.Linear(width, 1))
        self.negation_offsets: nn.Parameter | None = None

    def enable_word_negation_model_input(self) -> None:
        """Add, for each of `MEANINGS`, an offset to the literal-sense logit of negated words. New offsets are zero."""
        if self.negation_offsets is None:
            self.negation_offsets = nn.Parameter(self.ridge_weights.new_zeros(len(MEANINGS)))

    def fit_hidden_state_mean_and_scale(self, encoding: TextEncoding) -> None:
        """Estimate each dimension's mean and scale; a few of a language model's dimensions dominate the others."""
        if len(encoding.states) > 2:
            std, mean = torch.std_mean(encoding.states[1 :: 1 + len(encoding.states) // 50_000].float(), 0)
            self.state_mean.copy_(mean)
            self.state_scale.copy_(std + 0.1 * std.mean(-1, keepdim=True) + 1e-4)

    def _standardize_hidden_states(self, states: Tensor) -> Tensor:
        return (states - self.state_mean) / self.state_scale

    def compute_word_features(self, encoding: TextEncoding, rows: Tensor) -> Tensor:
        """Return N x (2 * hidden): each word's embedding and hidden state, standardized and scaled to unit length."""
        return functional.normalize(self._standardize_hidden_states(encoding.states[rows]), dim=-1).flatten(1)

    def forward(self, encoding: TextEncoding, rows: Tensor) -> Tensor:
        """Return the logit of the literal sense for each of `rows`."""
        next_rows = encoding.next_rows[rows]
        trigrams = torch.stack([rows, next_rows, encoding.next_rows[next_rows]], 1)
        states = self._standardize_hidden_states(encoding.states[trigrams]) * (trigrams > 0)[..., None, None]
        context = states[:, :, 1].flatten(1)
        if self.training:  # noise prevents memorizing the training sentences
            context = context + torch.randn_like(context)
        punctuation = encoding.punctuation[rows, :, None] == torch.arange(len(PUNCTUATION), device=rows.device)
        hidden = self.context_projection(context) + self.punctuation_projection(4.0 * punctuation.flatten(1))
        logits = self.literal_classifier(hidden)[:, 0]
        if self.negation_offsets is None:
            return logits
        meanings = (self.compute_word_features(encoding, rows) @ self.ridge_weights)[:, 1:].argmax(1)
        return logits + _NEGATION_GAIN * self.negation_offsets[meanings] * encoding.negation[rows]

    @torch.no_grad()
    def predict_word_gesture_meanings(self, encoding: TextEncoding) -> Tensor:
        """Return a padding 0, then for each input word 0 (no gesture) or 1 + an index into `MEANINGS`.

        The labels are hard because a blend of gestures is not a recognizable gesture.
        """
        labels: list[Tensor] = []
        for rows in torch.arange(len(encoding.states), device=encoding.rows.device).split(_BATCH_WORDS):
            scores = self.compute_word_features(encoding, rows) @ self.ridge_weights
            best_score, meaning = scores[:, 1:].max(1)
            exceeds_margin = best_score > scores[:, 0].clamp(min=0) + self.score_margin
            is_candidate = exceeds_margin & (self.non_gesture_tokens[encoding.tokens[rows]] == 0)
            labels.append((1 + meaning) * (is_candidate & (self(encoding, rows) > 0)))
        return functional.pad(torch.cat(labels)[encoding.rows], (1, 0))
