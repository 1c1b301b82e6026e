from itertools import combinations_with_replacement

import numpy as np
import pytest
from cospeech.core.alignment.viterbi import StateSequence, find_viterbi_path

STEP_COUNT = 7
STATES = StateSequence(np.array([0, 1, 2, 0, 1, 0]), np.array([1, 0, 0, 1, 0, 1], bool), 0.7, {3: 0, 5: 3}, 0.4)


def score_path(scores, starts, may_end_early):
    durations = np.diff(starts, append=STEP_COUNT)
    total = scores[STATES.score_rows.repeat(durations), np.arange(STEP_COUNT)].sum()
    total -= STATES.single_step_penalty * (durations[~STATES.is_optional] == 1).sum()
    state_count = np.flatnonzero(durations)[-1] + 1 if may_end_early else len(durations)
    for stop, source in STATES.skip_sources.items():
        is_missing = durations[source + 1 : min(stop, state_count)] == 0
        if is_missing.any():
            total -= STATES.skip_penalty if is_missing.all() and stop <= state_count else np.inf
    return total


@pytest.mark.parametrize("may_end_early", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_path_with_penalties_and_skips_matches_exhaustive_search(seed, may_end_early):
    scores = np.random.default_rng(seed).normal(size=(3, STEP_COUNT))
    paths = [(0, *cuts) for cuts in combinations_with_replacement(range(STEP_COUNT + 1), 5)]
    expected_score = max(score_path(scores, path, may_end_early) for path in paths)
    path = find_viterbi_path(scores, STATES, may_end_early)
    assert score_path(scores, path, may_end_early) == pytest.approx(expected_score)
