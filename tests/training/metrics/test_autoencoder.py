import os
from argparse import Namespace
from pickle import UnpicklingError

import numpy as np
import pytest
import torch
from cospeech.core import ted
from cospeech.core.errors import CospeechError
from cospeech.core.skeleton import ARM_VECTORS, NEUTRAL_POSE
from cospeech.training.metrics.autoencoder import WINDOW_FRAMES, GestureAutoencoder
from cospeech.training.metrics.legacy_checkpoint import read_legacy_state_dict

both_formats = pytest.mark.parametrize("is_zip", [False, True], ids=["legacy", "zip"])


class DirectoryCreator:
    """Unpickling this without restrictions calls `os.mkdir(path)`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def save_checkpoint(path, state_dict, arguments=None, is_zip=False):
    torch.save({"args": arguments, "gen_dict": state_dict}, path, _use_new_zipfile_serialization=is_zip)
    return path


def test_the_published_autoencoder_reconstructs_motion(shared):
    autoencoder = GestureAutoencoder.load_autoencoder_checkpoint(shared / "paired" / "trimodal_fgd_autoencoder.bin")
    vectors = np.tile(ted.convert_pose_from_ted_gesture_format(ted.TED_GESTURE_MEAN), (WINDOW_FRAMES, 1, 1))
    vectors[:, ARM_VECTORS] = NEUTRAL_POSE[ARM_VECTORS]
    inputs = autoencoder.convert_poses_to_autoencoder_inputs(vectors)[None]
    assert (autoencoder(inputs) - inputs).abs().mean() < 0.5 * inputs.abs().mean()


@both_formats
def test_weights_round_trip_through_a_torch_checkpoint(tmp_path, is_zip):
    expected = GestureAutoencoder(ted.TED_GESTURE_JOINT_COUNT).state_dict()
    path = save_checkpoint(tmp_path / "weights.bin", expected, Namespace(epochs=1), is_zip)
    torch.testing.assert_close(
        GestureAutoencoder.load_autoencoder_checkpoint(path).state_dict(), expected, rtol=0, atol=0
    )


def test_legacy_tensors_keep_their_offsets_strides_and_types(tmp_path):
    matrix = torch.arange(12.0).view(3, 4)
    expected = {"transposed": matrix.T, "slice": matrix[1:, 2:], "scalar": torch.tensor(7)}
    actual = read_legacy_state_dict(save_checkpoint(tmp_path / "weights.bin", expected), "gen_dict")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@both_formats
def test_a_checkpoint_with_an_arbitrary_global_is_rejected_without_calling_it(tmp_path, is_zip):
    state_dict = GestureAutoencoder(ted.TED_GESTURE_JOINT_COUNT).state_dict()
    path = save_checkpoint(tmp_path / "weights.bin", state_dict, DirectoryCreator(tmp_path / "marker"), is_zip)
    with pytest.raises(CospeechError, match="neither") as caught:
        GestureAutoencoder.load_autoencoder_checkpoint(path)
    assert isinstance(caught.value.__cause__, UnpicklingError)
    assert "mkdir" in str(caught.value.__cause__)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("length", [0, 10, 500, -4])
def test_a_truncated_legacy_checkpoint_is_rejected(tmp_path, length):
    path = save_checkpoint(tmp_path / "weights.bin", GestureAutoencoder(ted.TED_GESTURE_JOINT_COUNT).state_dict())
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(CospeechError, match="damaged"):
        GestureAutoencoder.load_autoencoder_checkpoint(path)
