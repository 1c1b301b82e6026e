"""The viseme network: dilated convolutions from a log-mel spectrogram to sound class probabilities."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from torch import Tensor, nn
from torch.nn import functional

from ...audio.memoization import memoize_audio_analysis
from ...errors import CospeechError
from ...speech import SAMPLE_RATE
from ...types import Array
from ..checkpoints import read_weights
from ..pack import BUNDLED_PACKS_DIRECTORY
from .sounds import SOUND_CLASSES, SOUND_RATE_HZ

BUNDLED_WEIGHTS_PATH = BUNDLED_PACKS_DIRECTORY / "face" / "visemes.safetensors"
MEL_BAND_COUNT = 48
MEL_STEPS_PER_SOUND = 2
MEL_RATE_HZ = MEL_STEPS_PER_SOUND * SOUND_RATE_HZ

_HOP_SAMPLES, _WINDOW_SAMPLES, _FFT_SIZE = SAMPLE_RATE // MEL_RATE_HZ, 400, 512
_WIDTH, _DILATIONS = 96, (1, 2, 4, 1, 2, 4)
_CHUNK_STEPS = 30 * MEL_RATE_HZ
_CONTEXT_STEPS = MEL_STEPS_PER_SOUND * (sum(_DILATIONS) + 2)
"""Covers the receptive field on each side of a chunk."""
_LEVEL_WINDOW_STEPS = 3 * MEL_RATE_HZ
_MIN_RELATIVE_LEVEL = 0.01
"""The normalization amplifies a quiet passage by at most 20 dB more than the recording's loud passages."""


@cache
def _build_mel_filter_bank() -> Tensor:
    """Return frequency bins x `MEL_BAND_COUNT` triangular filters from 60 to 7600 Hz."""
    edges = np.linspace(np.log1p(60 / 700), np.log1p(7600 / 700), MEL_BAND_COUNT + 2)
    mels = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    return torch.tensor((1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0])).clip(0), dtype=torch.float32)


def compute_mel_power(samples: Array) -> Array:
    """Return steps x `MEL_BAND_COUNT`. Step `i` is centred on time `i / MEL_RATE_HZ`."""
    power = torch.empty(len(samples) // _HOP_SAMPLES + 1, MEL_BAND_COUNT)
    window = torch.hann_window(_WINDOW_SAMPLES)
    for index, output in enumerate(power.split(_CHUNK_STEPS)):
        start = index * _CHUNK_STEPS * _HOP_SAMPLES - _WINDOW_SAMPLES // 2
        sample_count = (len(output) - 1) * _HOP_SAMPLES + _WINDOW_SAMPLES
        chunk = torch.tensor(samples[max(start, 0) : start + sample_count], dtype=torch.float32)
        frames = functional.pad(chunk, (max(-start, 0), _WINDOW_SAMPLES)).unfold(0, _WINDOW_SAMPLES, _HOP_SAMPLES)
        spectrum = torch.fft.rfft(frames[: len(output)] * window, _FFT_SIZE)
        output[:] = (spectrum.real.square() + spectrum.imag.square()) @ _build_mel_filter_bank()
    return power.numpy()


def normalize_mel_power(power: Array) -> Array:
    """Divide by the local peak level, so that the gain has no effect and a quiet line resembles a loud one."""
    total = uniform_filter1d(power.sum(1, dtype=float), 5).clip(0)
    speech_level = max(float(np.quantile(total[total >= min(total.mean() / 4, total.max())], 0.8)), 1e-12)
    level = maximum_filter1d(total, _LEVEL_WINDOW_STEPS).clip(_MIN_RELATIVE_LEVEL * speech_level)
    return power / np.exp(uniform_filter1d(np.log(level), MEL_RATE_HZ))[:, None].astype(np.float32)


class VisemeNetwork(nn.Module):
    """Classifies each step from the 0.3 s of audio on either side of it."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv1d(MEL_BAND_COUNT, _WIDTH, 5, MEL_STEPS_PER_SOUND, 2)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(_WIDTH), nn.ReLU(), nn.Conv1d(_WIDTH, _WIDTH, 3, 1, dilation, dilation))
            for dilation in _DILATIONS
        )
        self.head = nn.Sequential(nn.BatchNorm1d(_WIDTH), nn.ReLU(), nn.Conv1d(_WIDTH, len(SOUND_CLASSES), 1))

    def forward(self, power: Tensor) -> Tensor:
        """Convert B x T x `MEL_BAND_COUNT` normalized power to B x `SOUND_CLASSES` x ceil(T / 2) logits."""
        hidden = self.stem((power.mT + 1e-7).log() / 4 + 2.5)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden)

    @torch.inference_mode()
    def predict_speech_sound_probabilities(self, power: Array) -> Array:
        """Convert a recording's normalized power to steps x `SOUND_CLASSES` at `SOUND_RATE_HZ`, in chunks."""
        padded = torch.from_numpy(np.pad(power, ((_CONTEXT_STEPS, _CONTEXT_STEPS), (0, 0))))
        margin = _CONTEXT_STEPS // MEL_STEPS_PER_SOUND
        probabilities = torch.empty(-(-len(power) // MEL_STEPS_PER_SOUND), len(SOUND_CLASSES))
        for index, output in enumerate(probabilities.split(_CHUNK_STEPS // MEL_STEPS_PER_SOUND)):
            logits = self(padded[None, index * _CHUNK_STEPS : (index + 1) * _CHUNK_STEPS + 2 * _CONTEXT_STEPS])
            output[:] = logits[0, :, margin:-margin].T.softmax(1)
        return probabilities.numpy()


@cache
def load_viseme_network(path: Path = BUNDLED_WEIGHTS_PATH) -> VisemeNetwork:
    """Load onto the CPU, where a minute of speech takes too little time to need a GPU."""
    network = VisemeNetwork()
    try:
        network.load_state_dict(read_weights(path, network))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise CospeechError(f"Cannot load the viseme network from {path}: {error}. Install cospeech again.") from error
    return network.eval()


def classify_speech_sounds(samples: Array) -> Array:
    """Return the bundled network's steps x `SOUND_CLASSES` probabilities for a recording."""

    def run_viseme_network() -> Array:
        return load_viseme_network().predict_speech_sound_probabilities(normalize_mel_power(compute_mel_power(samples)))

    return memoize_audio_analysis("sounds", samples, run_viseme_network)
