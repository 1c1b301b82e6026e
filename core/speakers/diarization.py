"""Assigns the lines of one recording, or their words, to speakers by their voices."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..speech import Cue, Word
from ..text.words import is_sentence_end
from ..types import Array, Progress, ignore_progress
from .clustering import cluster_embedding_sequence
from .network import EMBEDDING_RATE_HZ, load_speaker_network

_MAX_WEIGHT_S = 4.0
"""A voice varies from line to line, so the weight of a long line approaches this limit."""
_SWITCH_COST, _PAUSE_SWITCH_COST = 0.09, 0.02
"""For a change of speaker between adjacent words, and after a long pause or the end of a sentence."""
_PAUSE_TIME_CONSTANT_S = 0.15


def assign_speakers_to_cues(
    samples: Array, cues: Sequence[Cue], speaker_count: int, progress: Progress = ignore_progress
) -> tuple[tuple[int, ...], ...]:
    """Return speaker indices, in the order in which they first speak: one for each word of a cue that has `words`,
    and one for the whole of any other cue. `cues` must have times, and be in time order."""
    return cluster_cues_by_step_embeddings(
        load_speaker_network().compute_step_embeddings(samples, progress), cues, speaker_count
    )


def cluster_cues_by_step_embeddings(
    step_embeddings: Array, cues: Sequence[Cue], speaker_count: int
) -> tuple[tuple[int, ...], ...]:
    """Like `assign_speakers_to_cues`, for the output of `SpeakerNetwork.compute_step_embeddings`."""
    groups = [cue.words or (Word("", cue.start_s or 0, cue.end_s or 0),) for cue in cues]
    units = [unit for group in groups for unit in group]
    if not units:
        return ()
    times_s = np.array([(unit.start_s, unit.end_s) for unit in units])
    starts, stops = np.ceil(times_s * EMBEDDING_RATE_HZ).astype(int).clip(0, len(step_embeddings)).T
    sums = np.stack([step_embeddings[start:stop].sum(0) for start, stop in zip(starts, stops, strict=True)])
    # The network gives short vectors to steps that say little about the voice, so a norm measures the evidence.
    norms = np.linalg.norm(sums, axis=1) + 1e-9
    evidence_s = norms * (max((stops - starts).sum(), 1) / EMBEDDING_RATE_HZ / norms.sum())
    labels = cluster_embedding_sequence(
        sums / norms[:, None],
        evidence_s / (1 + evidence_s / _MAX_WEIGHT_S),
        np.array([_compute_speaker_switch_cost(*pair) for pair in pairwise(units)]),
        speaker_count,
    )
    boundaries = np.cumsum([len(group) for group in groups])[:-1]
    return tuple(tuple(group.tolist()) for group in np.split(labels, boundaries))


def _compute_speaker_switch_cost(unit: Word, next_unit: Word) -> float:
    """A unit without text is a whole line, and either speaker is equally likely to have the next one."""
    if not (unit.text and next_unit.text):
        return 0.0
    pause_s = np.inf if is_sentence_end(unit.text) else max(next_unit.start_s - unit.end_s, 0)
    return _PAUSE_SWITCH_COST + (_SWITCH_COST - _PAUSE_SWITCH_COST) * float(np.exp(-pause_s / _PAUSE_TIME_CONSTANT_S))
