"""The speaker embedding network: a time-delay network from a log-mel spectrogram to one vector per step.

The embedding of an interval is the normalized sum of its steps' vectors, so one pass serves intervals of any length.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ..errors import CospeechError
from ..models.checkpoints import read_weights
from ..models.face.network import MEL_BAND_COUNT, MEL_RATE_HZ, compute_mel_power, normalize_mel_power
from ..models.pack import BUNDLED_PACKS_DIRECTORY
from ..types import Array, Progress, ignore_progress

BUNDLED_WEIGHTS_PATH = BUNDLED_PACKS_DIRECTORY / "speakers" / "embedding.safetensors"
EMBEDDING_SIZE = 96
_STRIDE = 3
EMBEDDING_RATE_HZ = MEL_RATE_HZ / _STRIDE

_WIDTH, _HEAD_WIDTH, _DILATIONS = 160, 384, (1, 2, 1)
_CHUNK_STEPS = 2000
_CONTEXT_STEPS = sum(_DILATIONS) + 1
"""Covers the receptive field on each side of a chunk."""


def _create_preactivation_layer(input_width: int, output_width: int, kernel_size: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv1d(input_width, output_width, kernel_size, padding="same", dilation=dilation)
    return nn.Sequential(nn.BatchNorm1d(input_width), nn.ReLU(), convolution)


class SpeakerNetwork(nn.Module):
    """Maps each step to a vector, from the 0.15 s of audio on either side of it."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv1d(MEL_BAND_COUNT, _WIDTH, 5, _STRIDE, 2)
        self.blocks = nn.ModuleList(_create_preactivation_layer(_WIDTH, _WIDTH, 3, dilation) for dilation in _DILATIONS)
        self.head = nn.Sequential(
            _create_preactivation_layer(_WIDTH, _HEAD_WIDTH, 1),
            _create_preactivation_layer(_HEAD_WIDTH, EMBEDDING_SIZE, 1),
        )

    def forward(self, power: Tensor) -> Tensor:
        """Convert B x T x `MEL_BAND_COUNT` normalized power to B x `EMBEDDING_SIZE` x ceil(T / 3) vectors."""
        hidden = self.stem((power.mT + 1e-6).log() / 3 + 2.7)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden)

    @torch.inference_mode()
    def compute_step_embeddings(self, samples: Array, progress: Progress = ignore_progress) -> Array:
        """Return steps x `EMBEDDING_SIZE`. Step `i` is centred on time `i / EMBEDDING_RATE_HZ`."""
        power, margin = normalize_mel_power(compute_mel_power(samples)), _CONTEXT_STEPS * _STRIDE
        padded = torch.from_numpy(np.pad(power, ((margin, margin), (0, 0))))
        embeddings = torch.empty(-(-len(power) // _STRIDE), EMBEDDING_SIZE)
        for index, output in enumerate(embeddings.split(_CHUNK_STEPS)):
            progress("Comparing the voices", index * _CHUNK_STEPS / len(embeddings))
            chunk = padded[index * _CHUNK_STEPS * _STRIDE :][: _CHUNK_STEPS * _STRIDE + 2 * margin]
            output[:] = self(chunk[None])[0, :, _CONTEXT_STEPS:-_CONTEXT_STEPS].T
        return embeddings.numpy()


@cache
def load_speaker_network(path: Path = BUNDLED_WEIGHTS_PATH) -> SpeakerNetwork:
    """Load onto the CPU, where a minute of speech takes too little time to need a GPU."""
    network = SpeakerNetwork()
    try:
        network.load_state_dict(read_weights(path, network))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise CospeechError(f"Cannot load the speaker network from {path}: {error}. Install cospeech again.") from error
    return network.eval()
