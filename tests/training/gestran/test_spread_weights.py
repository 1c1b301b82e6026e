import numpy as np
import pytest
from cospeech.core import pose
from cospeech.training.gestran.spread_weights import compute_spread_weights

NO_MEANINGS = np.zeros(150, int)


@pytest.fixture
def codes():
    """The left arm points sideways on frames 90 to 99."""
    codes = np.tile(pose.NEUTRAL_CODE, (150, 1))
    codes[90:100, pose.ARM.start : pose.ARM.start + 6] = [1, 0, 0] * 2
    return codes


def test_frames_before_a_wide_pose_outweigh_the_frames_after_it(codes):
    weights = compute_spread_weights(codes, NO_MEANINGS, 2.0)
    assert weights[70:90].min() > 10 * weights[100:].max()
    assert weights.mean() == pytest.approx(1, abs=1e-5)


def test_meanings_and_a_zero_exponent_give_unit_weights(codes):
    meanings = NO_MEANINGS.copy()
    meanings[90:100] = 3
    assert (compute_spread_weights(codes, meanings, 2.0)[85:105] == 1).all()
    assert (compute_spread_weights(codes, NO_MEANINGS, 0.0) == 1).all()
