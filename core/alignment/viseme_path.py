"""The best path of a text's sounds through the viseme network's probabilities, and scores of how well it fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from ..models.face.sounds import SOUND_CLASSES, SOUND_INDEX, SOUND_RATE_HZ
from ..text.words import is_sentence_end
from ..types import Array
from .pronunciation import ANY_VOWEL, SoundSet, look_up_pronunciation
from .viterbi import StateSequence, find_viterbi_path

_PROBABILITY_FLOOR = 2e-3
_SINGLE_STEP_PENALTY, _SKIP_PENALTY = 4.0, 8.0
_OUTER_SPEECH_PENALTY, _INNER_SPEECH_PENALTY = 1.2, 3.0
"""The cost of a step of speech that is not in the text, relative to the most probable sound: around and inside it."""
_INNER_PAUSE_ROW, _OUTER_PAUSE_ROW, _FIRST_SOUND_ROW = range(3)
_MIN_SKIPPABLE_SOUND_COUNT = 5
_POOR_LOG_PROBABILITY = -2.5


@dataclass(frozen=True, eq=False)
class VisemePath:
    """The states are the sounds of the words, with an optional pause before and after each word."""

    word_times: Array
    """Words x (start_s, end_s). NaN for a word that the path omits."""
    sound_log_probabilities: Array
    """The mean log probability of each sound on the path, over its steps."""
    sound_steps: Array
    """The first step of each of those sounds."""
    step_deficits: Array
    """For each step, the log probability of the most probable class less the score of the path's state."""
    is_sound_step: Array

    def truncate_at_step(self, step: int) -> "VisemePath":
        """Return the path before `step`, which must lie between two words."""
        count = np.searchsorted(self.sound_steps, step)
        times = np.where(self.word_times[:, :1] * SOUND_RATE_HZ < step - 0.5, self.word_times, np.nan)
        sounds = self.sound_log_probabilities[:count], self.sound_steps[:count]
        return VisemePath(times, *sounds, self.step_deficits[:step], self.is_sound_step[:step])

    @property
    def deficit_per_sound_step(self) -> float:
        """It is high if the audio has other sounds than the text, also outside the text's interval."""
        return float(self.step_deficits.sum() / max(self.is_sound_step.sum(), 1))

    @property
    def worst_run_deficit(self) -> float:
        """The largest sum by which consecutive sounds fall short of `_POOR_LOG_PROBABILITY`."""
        totals = np.append(0, (_POOR_LOG_PROBABILITY - self.sound_log_probabilities).cumsum())
        return float((totals - np.minimum.accumulate(totals)).max())


def find_viseme_path(
    probabilities: Array, words: Sequence[str], may_skip_sentences: bool = False, may_end_early: bool = False
) -> VisemePath:
    """Align `words` to `probabilities` (steps x `SOUND_CLASSES`). If they do not fit, the path ends early."""
    pronunciations = [look_up_pronunciation(word).sounds for word in words]
    sound_sets = list(dict.fromkeys(sound for sounds in pronunciations for sound in sounds))
    row_by_sound = {sound: row for row, sound in enumerate(sound_sets, _FIRST_SOUND_ROW)}
    word_rows = [row for sounds in pronunciations for row in (*map(row_by_sound.get, sounds), _INNER_PAUSE_ROW)]
    rows = np.array([_OUTER_PAUSE_ROW, *word_rows[:-1], _OUTER_PAUSE_ROW])
    is_pause, step_count = rows < _FIRST_SOUND_ROW, len(probabilities)
    pause_states = np.flatnonzero(is_pause)
    best_scores = np.log(probabilities.max(1))
    scores = _compute_state_scores(probabilities, best_scores, sound_sets)
    skip_sources = _list_sentence_skips(words, pause_states.tolist()) if may_skip_sentences else {}
    states = StateSequence(rows, is_pause, _SINGLE_STEP_PENALTY, skip_sources, _SKIP_PENALTY)
    starts = find_viterbi_path(scores, states, may_end_early or len(rows) - len(pause_states) > step_count)
    durations = np.diff(starts, append=step_count)
    step_scores = scores[rows.repeat(durations), np.arange(step_count)]
    state_totals = np.diff(np.append(0, step_scores.cumsum(dtype=float))[np.append(starts, step_count)])
    edges_s = _divide_repeated_sounds_evenly(starts, durations, rows) / SOUND_RATE_HZ
    word_times = np.stack([edges_s[pause_states[:-1] + 1], edges_s[pause_states[1:]]], 1)
    word_times[durations[pause_states[1:] - 1] == 0] = np.nan
    is_sound = ~is_pause & (durations > 0)
    sounds = state_totals[is_sound] / durations[is_sound], starts[is_sound]
    return VisemePath(word_times, *sounds, best_scores - step_scores, ~is_pause.repeat(durations))


def _compute_state_scores(probabilities: Array, best_scores: Array, sound_sets: list[SoundSet]) -> Array:
    """Return (two kinds of pause, then `sound_sets`) x steps."""
    masks = np.array([[name in sound_set for name in SOUND_CLASSES] for sound_set in sound_sets], np.float32)
    # A wide set would otherwise absorb the sounds next to it.
    sizes = masks.sum(1, keepdims=True)
    sound_scores = np.log(
        masks / np.where(sizes < len(ANY_VOWEL), 1, sizes**0.5) @ probabilities.T + _PROBABILITY_FLOOR
    )
    silence_scores = np.log(probabilities[:, SOUND_INDEX["sil"]] + _PROBABILITY_FLOOR)
    penalties = np.array([[_INNER_SPEECH_PENALTY], [_OUTER_SPEECH_PENALTY]], np.float32)
    return np.vstack([np.maximum(silence_scores, best_scores - penalties), sound_scores])


def _list_sentence_skips(words: Sequence[str], pause_states: list[int]) -> dict[int, int]:
    """Map the pause after each sentence to the pause before it. A very short sentence is too easily misheard."""
    boundaries = [0, *(index for index in range(1, len(words)) if is_sentence_end(words[index - 1])), len(words)]
    return {
        pause_states[stop]: pause_states[first]
        for first, stop in pairwise(boundaries)
        if pause_states[stop] - pause_states[first] - (stop - first) >= _MIN_SKIPPABLE_SOUND_COUNT
    }


def _divide_repeated_sounds_evenly(starts: Array, durations: Array, rows: Array) -> Array:
    """Return each state's start. The scores cannot place the boundary between equal sounds, as in "is so"."""
    visited_states = np.flatnonzero(durations)
    edges = np.append(starts[visited_states], durations.sum()).astype(float)
    first = 0
    for _, run in groupby(rows[visited_states].tolist()):
        if (count := len(list(run))) > 1:
            edges[first : first + count + 1] = np.linspace(edges[first], edges[first + count], count + 1)
        first += count
    return edges[np.searchsorted(visited_states, np.arange(len(starts)))]
