"""The Viterbi search of both aligners, over a left-to-right sequence of states."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..types import Array


@dataclass(frozen=True, eq=False)
class StateSequence:
    """The states of a left-to-right model. The first state is always optional."""

    score_rows: Array
    """The row of the score matrix that each state uses."""
    is_optional: Array
    """Whether each state may last zero steps."""
    single_step_penalty: float = 0
    """The cost of a required state that lasts exactly one step."""
    skip_sources: Mapping[int, int] = field(default_factory=dict[int, int])
    """Maps a state to an earlier one from which it may be entered directly, for `skip_penalty`."""
    skip_penalty: float = 0


def find_viterbi_path(scores: Array, states: StateSequence, may_end_early: bool = False) -> Array:
    """Return each state's first step on the path with the highest sum of `scores` (rows x steps).

    A state that the path omits starts with the next state. With `may_end_early` the path may end in any state.
    """
    row_totals = np.pad(scores.astype(float).cumsum(1), ((0, 0), (1, 0)))
    totals = [row_totals[row] for row in states.score_rows.tolist()]
    step_count, is_optional, penalty = scores.shape[1], states.is_optional.tolist(), states.single_step_penalty
    # `entries[state, step]` is the best total before `step`, less the state's own running total at that step.
    best_totals, entries, final_totals = totals[0], np.zeros((len(totals), step_count + 1)), [totals[0][-1]]
    source_totals, is_skipping = dict.fromkeys(states.skip_sources.values(), best_totals), dict[int, Array]()
    for state in range(1, len(totals)):
        if state in states.skip_sources:
            skip_totals = source_totals[states.skip_sources[state]] - states.skip_penalty
            is_skipping[state], best_totals = skip_totals > best_totals, np.maximum(skip_totals, best_totals)
        entry = np.subtract(best_totals, totals[state], out=entries[state])
        best_totals = np.maximum.accumulate(entry)
        if not is_optional[state]:
            best_totals[2:] = np.maximum(best_totals[:-2], entry[1:-1] - penalty)
            best_totals[:2] = -np.inf, entry[0] - penalty
        best_totals += totals[state]
        final_totals.append(best_totals[-1])
        if state in source_totals:
            source_totals[state] = best_totals
    starts, end = np.full(len(totals), step_count), step_count
    state = int(np.argmax(final_totals)) if may_end_early else len(totals) - 1
    while state:
        if not is_optional[state]:
            entries[state, end - 1] -= penalty
        end = int(entries[state, : end + is_optional[state]].argmax())
        previous = states.skip_sources[state] if state in is_skipping and is_skipping[state][end] else state - 1
        starts[previous + 1 : state + 1], state = end, previous
    starts[0] = 0
    return starts
