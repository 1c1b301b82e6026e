"""Training batches for the speaker embedding.

Each reader has one microphone and one room, so without augmentation the network would identify those.
"""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.signal import resample_poly
from torch import Tensor

from ...core.models.face.network import MEL_BAND_COUNT, MEL_RATE_HZ, compute_mel_power, normalize_mel_power
from ...core.speech import SAMPLE_RATE
from ...core.types import Array
from ..face.augmentation import add_reverberation, synthesize_background_mel_power

_RESAMPLING_FACTORS, _RESAMPLING_DIVISOR = (33, 35, 37, 40, 43, 46, 49), 40
"""Resampling scales pitch and formants, so each factor turns a reader into another class."""
_CROP_STEPS = round(1.44 * MEL_RATE_HZ)
_MIN_CLASS_DURATION_S, _SEGMENT_DURATION_S = 45, 4
_BACKGROUND_COUNT = 100
_BANDS = np.arange(MEL_BAND_COUNT)
_EQUALIZER_BASIS = np.cos(np.pi * np.arange(1, 9)[:, None] * (_BANDS + 0.5) / MEL_BAND_COUNT)
_EQUALIZER_DEVIATIONS_DB = np.array([4.0, 2.5, 2.0, 1.5, 1.0, 1.0, 0.7, 0.7])


class SpeakerBatchSampler:
    """Draws crops of augmented speech with their classes. Readers with more speech are drawn somewhat more often."""

    def __init__(self, samples_by_speaker: Mapping[str, Array], rng: np.random.Generator) -> None:
        self._rng = rng
        versions = [(samples, factor) for samples in samples_by_speaker.values() for factor in _RESAMPLING_FACTORS]
        self._class_powers = [
            self._render_mel_power_in_random_rooms(resample_poly(samples, factor, _RESAMPLING_DIVISOR))
            for samples, factor in versions
        ]
        weights = np.array([len(samples) for samples, _ in versions]) ** 0.4
        self._class_probabilities = weights / weights.sum()
        self._backgrounds = np.concatenate([synthesize_background_mel_power(rng) for _ in range(_BACKGROUND_COUNT)])
        self.class_count = len(versions)

    def _render_mel_power_in_random_rooms(self, samples: Array) -> Array:
        """Repeat short speech to `_MIN_CLASS_DURATION_S`, and add reverberation to a random half of its segments."""
        rng = self._rng
        samples = np.resize(samples, max(len(samples), _MIN_CLASS_DURATION_S * SAMPLE_RATE))
        segments = [
            add_reverberation(segment, rng.uniform(0.1, 0.7), rng.uniform(0.15, 0.9), rng)
            if rng.random() < 0.5
            else segment
            for segment in np.array_split(samples, len(samples) // (_SEGMENT_DURATION_S * SAMPLE_RATE))
        ]
        return normalize_mel_power(compute_mel_power(np.concatenate(segments)))

    def _sample_random_crop(self, power: Array) -> Array:
        return power[self._rng.integers(len(power) - _CROP_STEPS) :][:_CROP_STEPS]

    def _sample_channel_gains(self, batch_size: int, band_limit_probability: float) -> Array:
        """Return B x 1 x bands: a smooth equalizer, at times with the pass band of a telephone."""
        rng, shape = self._rng, (batch_size, 1)
        gains_db = rng.normal(0, _EQUALIZER_DEVIATIONS_DB, (batch_size, len(_EQUALIZER_BASIS))) @ _EQUALIZER_BASIS
        stop_band_db = rng.uniform(3, 9, shape) * (rng.uniform(2, 7, shape) - _BANDS).clip(0)
        stop_band_db += rng.uniform(4, 20, shape) * (_BANDS - rng.uniform(31, 36, shape)).clip(0)
        gains_db -= stop_band_db * (rng.random(shape) < band_limit_probability)
        return (10 ** (gains_db[:, None] / 10)).astype(np.float32)

    def sample_speaker_training_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return B x T x `MEL_BAND_COUNT` normalized power, and B class indices."""
        rng, shape = self._rng, (batch_size, 1, 1)
        classes = rng.choice(self.class_count, batch_size, p=self._class_probabilities)
        speech = np.stack([self._sample_random_crop(self._class_powers[index]) for index in classes])
        background = np.stack([self._sample_random_crop(self._backgrounds) for _ in classes])
        background_gains = self._sample_channel_gains(batch_size, 0) * 10 ** rng.uniform(-5, -1.7, shape)
        power = (speech + background * background_gains.astype(np.float32)) * self._sample_channel_gains(
            batch_size, 0.3
        )
        levels = speech.mean((1, 2), keepdims=True) * 10 ** rng.uniform(-0.4, 0.3, shape)
        power *= levels / (power.mean((1, 2), keepdims=True) + 1e-12)
        return torch.from_numpy(power), torch.from_numpy(classes)
