import pytest
import torch
from cospeech.core import pose
from cospeech.core.models.gestran.smoothing import complete_final_retraction, restore_finger_flexion
from torch.nn import functional


@pytest.mark.parametrize("side", [0, 1])
def test_a_fingertip_that_passes_through_zero_curls_towards_the_palm_without_a_flip(side):
    neutral_code = torch.from_numpy(pose.NEUTRAL_CODE)
    start = pose.FINGER.start + 33 * side + 3
    tip, codes = slice(start, start + 3), neutral_code.repeat(6, 1)
    codes[:, tip] = torch.linspace(1, -1, 6)[:, None] * torch.tensor([0.0, 1, 0])
    directions = functional.normalize(restore_finger_flexion(codes)[:, tip], dim=-1)
    assert (directions[1:] * directions[:-1]).sum(-1).acos().rad2deg().max() < 60
    assert (directions[2:4, 2] * neutral_code[tip][2] > 0).all()


@pytest.mark.parametrize("frame_count", [1, 5, 44])
def test_the_final_retraction_moves_only_the_limbs_and_only_at_the_end(frame_count):
    codes = torch.rand(frame_count, pose.CODE_SIZE, generator=torch.Generator().manual_seed(0))
    retracted, unchanged_count = complete_final_retraction(codes), max(frame_count - 12, 1)
    assert torch.allclose(retracted[-1, pose.ARM], codes[0, pose.ARM], atol=1e-6)
    assert torch.equal(retracted[:unchanged_count], codes[:unchanged_count])
    assert torch.equal(retracted[:, pose.HEAD], codes[:, pose.HEAD])


def test_unit_finger_vectors_are_unchanged():
    codes = torch.from_numpy(pose.NEUTRAL_CODE)[None]
    assert torch.equal(restore_finger_flexion(codes), codes)
