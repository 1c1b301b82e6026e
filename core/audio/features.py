"""Acoustic input features of the networks: rhythm, pitch and band energies, one row per motion frame.

Features are normalized by the recording's speech level and noise floor, so they are nearly invariant to gain, room
tone and quiet music. Rhythm features have `STEPS_PER_FRAME` values per frame, so a stroke can fall between frames.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..skeleton import FPS
from ..speech import SAMPLE_RATE, Speech
from ..types import Array
from .memoization import memoize_audio_analysis

STEPS_PER_FRAME = 4
FEATURE_RATE_HZ = FPS * STEPS_PER_FRAME

# Columns of a feature row.
VOLUME, ONSET, LOUDNESS, ACCENT = (slice(index * STEPS_PER_FRAME, (index + 1) * STEPS_PER_FRAME) for index in range(4))
PITCH, VOICING, ACTIVE = 16, 17, 18
BANDS = slice(19, 27)
RHYTHM = slice(0, BANDS.start)
FEATURE_SIZE = BANDS.stop

_WINDOW_SAMPLES = 1024
_CHUNK_S = 60
_CHUNK_STEPS = _CHUNK_S * FEATURE_RATE_HZ
_BAND_EDGES_HZ = (80, 250, 450, 700, 1050, 1600, 2500, 4000, 7000)
_VOICE_BAND_COUNT = 7
_PITCH_LAGS = slice(SAMPLE_RATE // 420, SAMPLE_RATE // 65)
"""Autocorrelation lags in samples, for pitches from 420 Hz down to 65 Hz."""
_MIN_ACCENT_INTERVAL_S = 0.3
_POWER_FLOOR, _BAND_OFFSET, _BAND_SCALE = 1e-3, 6.9, 5
"""A band's feature is (log(power + floor) + offset) / scale."""


def extract_speech_features(speech: Speech, device: torch.device | str = "cpu") -> Tensor:
    """Return `speech.frame_count` x `FEATURE_SIZE` features on `device`."""
    if torch.device(device).type != "cpu":
        return _compute_speech_features(speech, device)
    return torch.from_numpy(
        memoize_audio_analysis("features", speech.samples, lambda: _compute_speech_features(speech, device).numpy())
    )


def _compute_speech_features(speech: Speech, device: torch.device | str) -> Tensor:
    power, pitch_hz, periodicity = _analyze_power_and_pitch(speech, device)
    amplitude = power[:, :_VOICE_BAND_COUNT].sum(1).sqrt()
    noise_floor = _compute_quantile(amplitude, 0.05)
    speech_level = _compute_quantile(amplitude[amplitude >= amplitude.mean() / 2], 0.9).clamp(min=1e-6)
    above_floor = (amplitude - 1.5 * noise_floor).clamp(min=0)
    # The level drifts, and edits join different microphones, so loudness is normalized by the local peak level.
    local_peak = _apply_max_filter(_apply_gaussian_filter(above_floor, 0.035), 0.9)
    local_level = _apply_gaussian_filter(local_peak, 0.5).clamp(min=0.4 * speech_level)
    loudness = (above_floor / local_level).clamp(max=1.5)
    active = (_apply_max_filter(_apply_gaussian_filter(loudness, 0.03), 0.1) > 0.22).float()

    volume = (amplitude >= amplitude.mean()).float() * active  # SEEG, eq. 1, with the mean of the whole recording
    log_power = torch.log(power / speech_level**2 + _POWER_FLOOR)
    onset = torch.diff(log_power, dim=0, prepend=log_power[:1]).clamp(min=0).mean(1) * active  # spectral flux
    envelope = _apply_gaussian_filter(loudness, 0.035)
    accent = envelope * ((envelope >= _apply_max_filter(envelope, _MIN_ACCENT_INTERVAL_S)) & (envelope > 0.3))

    is_voiced = (periodicity > 0.5) & (loudness[::STEPS_PER_FRAME] > 0.2)
    octaves = torch.log2(pitch_hz)
    pitch = (octaves - _compute_quantile(octaves[is_voiced], 0.5)).clamp(-0.7, 0.7) * is_voiced
    frame_features = torch.stack([pitch, is_voiced.float(), active[::STEPS_PER_FRAME]], 1)
    rhythm = [track.reshape(-1, STEPS_PER_FRAME) for track in (volume, onset, loudness, accent)]
    bands = (log_power[::STEPS_PER_FRAME] + _BAND_OFFSET) / _BAND_SCALE * active[::STEPS_PER_FRAME, None]
    return torch.cat([*rhythm, frame_features, bands], 1)


def convert_features_to_band_power(features: Array) -> Array:
    """Return frames x bands: the power that `features` encode, relative to the speech level. It is positive."""
    power = np.exp(_BAND_SCALE * features[:, BANDS].astype(float) - _BAND_OFFSET) - _POWER_FLOOR
    return power.clip(_POWER_FLOOR / 1000)


def _analyze_power_and_pitch(speech: Speech, device: torch.device | str) -> tuple[Tensor, Tensor, Tensor]:
    """Return band power (steps x bands), pitch in Hz (frames) and the normalized autocorrelation peak (frames)."""
    step_starts = torch.arange(speech.frame_count * STEPS_PER_FRAME, device=device) * SAMPLE_RATE // FEATURE_RATE_HZ
    power_window = torch.hann_window(_WINDOW_SAMPLES // 2, device=device)
    pitch_window = torch.hann_window(_WINDOW_SAMPLES, device=device)
    edges_hz = torch.tensor(_BAND_EDGES_HZ, device=device)
    frequencies_hz = torch.fft.rfftfreq(_WINDOW_SAMPLES // 2, 1 / SAMPLE_RATE, device=device)[:, None]
    filter_bank = ((frequencies_hz >= edges_hz[:-1]) & (frequencies_hz < edges_hz[1:])).float()
    # The outputs are preallocated: small results allocated between the large temporaries would fragment the heap.
    power = torch.empty(len(step_starts), filter_bank.shape[1], device=device)
    periodicity, lag = torch.empty(2, speech.frame_count, device=device)
    step_chunks = (track.split(_CHUNK_STEPS) for track in (step_starts, power))
    frame_chunks = (track.split(_CHUNK_S * FPS) for track in (periodicity, lag))
    chunks = zip(*step_chunks, *frame_chunks, strict=True)
    for index, (chunk_starts, chunk_power, chunk_periodicity, chunk_lag) in enumerate(chunks):
        start = index * _CHUNK_S * SAMPLE_RATE - _WINDOW_SAMPLES // 2
        sample_count = len(chunk_starts) * SAMPLE_RATE // FEATURE_RATE_HZ + _WINDOW_SAMPLES
        samples = torch.tensor(speech.samples[max(start, 0) : start + sample_count], dtype=torch.float32, device=device)
        samples = functional.pad(samples, (max(-start, 0), sample_count))
        windows = samples.unfold(0, _WINDOW_SAMPLES, 1)[chunk_starts - chunk_starts[0]]
        central_halves = windows[:, _WINDOW_SAMPLES // 4 : -_WINDOW_SAMPLES // 4]
        chunk_power[:] = _compute_power_spectrum(central_halves * power_window) @ filter_bank
        autocorrelation = torch.fft.irfft(_compute_power_spectrum(windows[::STEPS_PER_FRAME] * pitch_window))
        normalized = autocorrelation[:, _PITCH_LAGS] / autocorrelation[:, :1].clamp(min=1e-20)
        chunk_periodicity[:], chunk_lag[:] = normalized.max(1)
    return power / _WINDOW_SAMPLES**2, SAMPLE_RATE / (lag + _PITCH_LAGS.start), periodicity


def _compute_power_spectrum(windows: Tensor) -> Tensor:
    spectrum = torch.fft.rfft(windows)
    return spectrum.real.square() + spectrum.imag.square()


def _compute_quantile(values: Tensor, quantile: float) -> Tensor:
    """Return the quantile without interpolation, or 0 if `values` is empty."""
    return values.kthvalue(1 + int(quantile * (len(values) - 1))).values if len(values) else values.new_zeros(())


def _apply_max_filter(values: Tensor, radius_s: float) -> Tensor:
    radius = round(radius_s * FEATURE_RATE_HZ)
    return functional.max_pool1d(values[None], 2 * radius + 1, 1, radius)[0]


def _apply_gaussian_filter(values: Tensor, sigma_s: float) -> Tensor:
    radius = round(3 * sigma_s * FEATURE_RATE_HZ)
    offsets = torch.arange(-radius, radius + 1, device=values.device)
    kernel = torch.exp(-0.5 * (offsets / (sigma_s * FEATURE_RATE_HZ)) ** 2)
    padded = functional.pad(values[None], (radius, radius), mode="replicate")[0]
    windows, filtered = padded.unfold(0, len(kernel), 1), torch.empty_like(values)
    # `torch.mv` copies the unfolded windows, so chunks bound the memory.
    for window_chunk, output_chunk in zip(windows.split(_CHUNK_STEPS), filtered.split(_CHUNK_STEPS), strict=True):
        torch.mv(window_chunk, kernel / kernel.sum(), out=output_chunk)
    return filtered
