"""Training batches of degraded speech. Speed and reverberation are applied once, and the rest to each batch."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.signal import fftconvolve, lfilter, resample_poly
from torch import Tensor

from ...core.models.face.network import (
    MEL_BAND_COUNT,
    MEL_RATE_HZ,
    MEL_STEPS_PER_SOUND,
    compute_mel_power,
    normalize_mel_power,
)
from ...core.models.face.sounds import SOUND_INDEX
from ...core.speech import SAMPLE_RATE
from ...core.types import Array
from ..composer.passages import synthesize_music
from .teacher import AlignedClip

_CROP_STEPS = 2 * MEL_RATE_HZ
_BACKGROUND_COUNT, _BACKGROUND_S = 150, 3
_BANDS = np.arange(MEL_BAND_COUNT)


def add_reverberation(samples: Array, decay_s: float, wet_gain: float, rng: np.random.Generator) -> Array:
    """Add a diffuse tail that falls by 60 dB in `decay_s`, with `wet_gain` times the amplitude of the direct sound."""
    times_s = np.arange(round(decay_s * SAMPLE_RATE)) / SAMPLE_RATE
    response = rng.normal(size=len(times_s)) * 1e-3 ** (times_s / decay_s) * (times_s > 0.005)
    response *= wet_gain / np.linalg.norm(response)
    return samples + fftconvolve(samples, response.astype(np.float32))[: len(samples)]


def _synthesize_melody(sample_count: int, rng: np.random.Generator) -> Array:
    """Return sustained notes with vibrato and a random timbre, which resemble vowels more than decaying chords do."""
    times_s = np.arange(sample_count) / SAMPLE_RATE
    notes = rng.integers(0, 20, 64)[(times_s / rng.uniform(0.15, 1.2)).astype(int) % 64]
    pitch_hz = rng.uniform(80, 350) * 2 ** (notes / 12) * (1 + rng.uniform(0, 0.015) * np.sin(35 * times_s))
    phase, harmonics = 2 * np.pi * np.cumsum(pitch_hz) / SAMPLE_RATE, np.arange(1, 8)
    return (rng.random(7) / harmonics ** rng.uniform(0, 2)) @ np.sin(harmonics[:, None] * phase)


def synthesize_background_mel_power(rng: np.random.Generator) -> Array:
    """Return the mel power of music, a melody, impacts or coloured noise, with a mean total of 1."""
    sample_count = _BACKGROUND_S * SAMPLE_RATE
    samples = np.asarray(lfilter([1], [1, -rng.uniform(0, 0.98)], rng.normal(size=sample_count)))
    kind = rng.choice(["music", "melody", "impacts", "noise"], p=[0.25, 0.2, 0.15, 0.4])
    if kind == "music":
        samples = synthesize_music(sample_count, rng)
    elif kind == "melody":
        samples = _synthesize_melody(sample_count, rng)
    elif kind == "impacts":
        decay, onsets = 1 - 10 ** rng.uniform(-3.3, -2), rng.random(sample_count) < 2 / SAMPLE_RATE
        samples *= 0.02 + np.asarray(lfilter([1], [1, -decay], onsets))
    power = compute_mel_power(samples)
    return power / power.sum(1).mean()


class BatchSampler:
    """Draws crops of augmented speech. A speaker's probability grows with the square root of their duration."""

    def __init__(self, clips_by_speaker: Mapping[str, Sequence[AlignedClip]], rng: np.random.Generator) -> None:
        self._rng = rng
        self._speakers = [self._render_augmented_mel_clips(clips) for clips in clips_by_speaker.values() if clips]
        weights = np.sqrt([sum(clip.duration_s for clip in clips) for clips in clips_by_speaker.values() if clips])
        self._speaker_probabilities = weights / weights.sum()
        self._backgrounds = np.concatenate([synthesize_background_mel_power(rng) for _ in range(_BACKGROUND_COUNT)])

    def _render_augmented_mel_clips(self, clips: Sequence[AlignedClip]) -> tuple[Array, Array]:
        """Return the concatenated mel power and sound classes of several versions of each clip."""
        rng = self._rng
        powers: list[Array] = [np.zeros((_CROP_STEPS // 4, MEL_BAND_COUNT), np.float32)]
        sounds: list[Array] = [np.full(_CROP_STEPS // 4, SOUND_INDEX["sil"])]
        for clip in list(clips) * int(np.clip(100 // len(clips), 2, 8)):
            upsampling_factor = int(rng.integers(16, 24))
            samples = resample_poly(clip.samples, upsampling_factor, 20)
            if rng.random() < 0.3:
                samples = add_reverberation(samples, rng.uniform(0.15, 0.9), rng.uniform(0.15, 0.9), rng)
            powers.append(normalize_mel_power(compute_mel_power(samples)))
            sounds.append(
                clip.get_sound_classes_at_times(np.arange(len(powers[-1])) / MEL_RATE_HZ * 20 / upsampling_factor)
            )
        return np.concatenate(powers), np.concatenate(sounds)

    def _sample_random_crop_indices(self, step_count: int) -> Array:
        return (self._rng.integers(step_count) + np.arange(_CROP_STEPS)) % step_count

    def _sample_random_equalizer_gains(self) -> Array:
        """Return a smooth random gain for each band, at times with the pass band of a telephone or a radio."""
        rng = self._rng
        gains_db = np.interp(_BANDS, np.linspace(0, MEL_BAND_COUNT, 6), rng.normal(0, 4, 6))
        gains_db += rng.uniform(-5, 8) * np.linspace(-1, 1, MEL_BAND_COUNT)
        if rng.random() < 0.2:
            gains_db -= 6 * (rng.uniform(0, 6) - _BANDS).clip(0) + 10 * (_BANDS - rng.uniform(31, 42)).clip(0)
        return 10 ** (gains_db / 10)

    def _sample_augmented_training_example(self) -> tuple[Array, Array]:
        rng = self._rng
        power, sounds = self._speakers[rng.choice(len(self._speakers), p=self._speaker_probabilities)]
        steps = self._sample_random_crop_indices(len(power))
        power, sounds = power[steps], sounds[steps[::MEL_STEPS_PER_SOUND]]
        # Shifting the bands imitates another vocal tract length.
        positions = (_BANDS + rng.uniform(-1.2, 1.2) * np.minimum(_BANDS / 12, 1)).clip(0, MEL_BAND_COUNT - 1)
        power = power @ (1 - np.abs(_BANDS[:, None] - positions)).clip(0).astype(np.float32)
        background = (
            self._backgrounds[self._sample_random_crop_indices(len(self._backgrounds))]
            * self._sample_random_equalizer_gains()
        )
        if rng.random() < 0.05:  # In a long pause, the normalization raises the background to the level of speech.
            power, sounds = background * 10 ** rng.uniform(-3, -0.3), np.full_like(sounds, SOUND_INDEX["sil"])
        elif rng.random() < 0.6:
            power = power + background * 10 ** rng.uniform(-4.5, -1.3)
        return power * self._sample_random_equalizer_gains() * 10 ** rng.uniform(-0.8, 0.3), sounds

    def sample_viseme_training_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return B x T x `MEL_BAND_COUNT` normalized power, and B x T / 2 sound classes."""
        powers, sounds = zip(*(self._sample_augmented_training_example() for _ in range(batch_size)), strict=True)
        return torch.tensor(np.stack(powers), dtype=torch.float32), torch.tensor(np.stack(sounds))
