"""The feature extractor of FGD and Diversity (Yoon et al., 2020), with trained or published weights."""

from argparse import Namespace
from pathlib import Path
from pickle import UnpicklingError
from typing import Self
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ...core.errors import CospeechError
from ...core.skeleton import NEUTRAL_POSE
from ...core.ted import TED_GESTURE_JOINT_COUNT, TED_GESTURE_MEAN, convert_pose_to_ted_gesture_format
from ...core.types import Array
from .legacy_checkpoint import read_legacy_state_dict

AUTOENCODER_FILENAME = "fgd.safetensors"
WINDOW_FRAMES = 34
_TRIMODAL_STATE_KEY = "gen_dict"


def _add_norm_and_activation(layer: nn.Conv1d | nn.ConvTranspose1d) -> list[nn.Module]:
    return [layer, nn.BatchNorm1d(layer.out_channels), nn.LeakyReLU(0.2)]


class GestureAutoencoder(nn.Module):
    """A convolutional autoencoder of B x `WINDOW_FRAMES` x 3 (`joint_count` - 1) windows.

    The linear layers have no activation, because the published ones were trained with a leaky ReLU of slope 1.
    """

    def __init__(self, joint_count: int) -> None:
        super().__init__()
        self.joint_count = joint_count
        is_ted_gesture = joint_count == TED_GESTURE_JOINT_COUNT
        input_size, latent_size = 3 * (joint_count - 1), 32 if is_ted_gesture else 128
        self.encoder = nn.Sequential(
            *_add_norm_and_activation(nn.Conv1d(input_size, 32, 3)),
            *_add_norm_and_activation(nn.Conv1d(32, 64, 3)),
            *_add_norm_and_activation(nn.Conv1d(64, 64, 4, 2)),
            *(nn.Conv1d(64, 32, 3), nn.Flatten()),
            *(nn.Linear(384, 256), nn.BatchNorm1d(256), nn.Linear(256, 128), nn.BatchNorm1d(128)),
            nn.Linear(128, latent_size),
            nn.Linear(latent_size, latent_size) if is_ted_gesture else nn.Identity(),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(latent_size, 64), nn.BatchNorm1d(64)),
            *(nn.Linear(64, 4 * WINDOW_FRAMES), nn.Unflatten(1, (4, WINDOW_FRAMES))),
            *_add_norm_and_activation(nn.ConvTranspose1d(4, 32, 3)),
            *_add_norm_and_activation(nn.ConvTranspose1d(32, 32, 3)),
            *(nn.Conv1d(32, 32, 3), nn.Conv1d(32, input_size, 3)),
        )

    def convert_poses_to_autoencoder_inputs(self, vectors: Array) -> Tensor:
        """Convert ... x 42 x 3 to flattened offsets from the mean pose of this network's skeleton."""
        if self.joint_count == TED_GESTURE_JOINT_COUNT:
            offsets = convert_pose_to_ted_gesture_format(vectors) - TED_GESTURE_MEAN
        else:
            offsets = vectors - NEUTRAL_POSE
        return torch.from_numpy(offsets).float().flatten(-2)

    def encode_motion_windows_to_latents(self, windows: Tensor) -> Tensor:
        """Return B x latent size."""
        return self.encoder(windows.mT)

    def forward(self, windows: Tensor) -> Tensor:
        """Return the reconstruction, in the shape of `windows`."""
        return self.decoder(self.encode_motion_windows_to_latents(windows)).mT

    @classmethod
    def load_autoencoder_checkpoint(cls, path: Path) -> Self:
        """Load the output of `cospeech train fgd` (the file or its directory), or Trimodal's checkpoint.

        No code from a pickle is run. The network is frozen and in evaluation mode.
        """
        path = path / AUTOENCODER_FILENAME if path.is_dir() else path
        try:
            if path.suffix == ".safetensors":
                weights = load_file(path)
                network = cls(weights["encoder.0.weight"].shape[1] // 3 + 1)
            else:
                network = cls(TED_GESTURE_JOINT_COUNT)
                # Trimodal's tensors have other names but the same order. Its variance head is unused.
                tensors = (tensor for name, tensor in _read_trimodal_state_dict(path).items() if "logvar" not in name)
                weights = dict(zip(network.state_dict(), tensors, strict=True))
            network.load_state_dict(weights)
        except OSError as error:
            raise CospeechError(
                f"Cannot read {path} ({error}). `cospeech train fgd` creates an autoencoder."
            ) from error
        except (UnpicklingError, SafetensorError, EOFError, RuntimeError, LookupError, TypeError, ValueError) as error:
            # The cause's text is omitted, because torch's message recommends loading the file unsafely.
            raise CospeechError(
                f"{path} is neither our FGD autoencoder nor Trimodal's, or it is damaged ({type(error).__name__})."
            ) from error
        return network.eval().requires_grad_(False)


def _read_trimodal_state_dict(path: Path) -> dict[str, Tensor]:
    """The published file has torch's legacy format. A copy saved by a newer torch is a zip archive."""
    if not is_zipfile(path):
        return read_legacy_state_dict(path, _TRIMODAL_STATE_KEY)
    with torch.serialization.safe_globals([Namespace]):
        return torch.load(path, "cpu", weights_only=True)[_TRIMODAL_STATE_KEY]
