import numpy as np
import pytest
from cospeech.core.audio.features import ACCENT, ACTIVE, FEATURE_RATE_HZ, PITCH, extract_speech_features
from cospeech.core.skeleton import FPS
from cospeech.core.speech import SAMPLE_RATE, Speech


def synthesize_syllables(times_s, duration_s, pitches_hz=None):
    sample_times_s = np.arange(round(duration_s * SAMPLE_RATE)) / SAMPLE_RATE
    samples = np.zeros(len(sample_times_s))
    for time_s, pitch in zip(times_s, pitches_hz or [140] * len(times_s), strict=True):
        samples += np.exp(-(((sample_times_s - time_s) / 0.07) ** 2)) * np.sin(2 * np.pi * pitch * sample_times_s)
    return samples.astype(np.float32)


def detect_accent_times_s(samples):
    return np.flatnonzero(extract_speech_features(Speech(samples)).numpy()[:, ACCENT]) / FEATURE_RATE_HZ


def test_accent_times_are_accurate_across_a_chunk_boundary():
    times_s = [0.5, 1.3, 59.2, 60.0, 60.7]
    assert detect_accent_times_s(synthesize_syllables(times_s, 62)) == pytest.approx(times_s, abs=1 / FEATURE_RATE_HZ)


@pytest.mark.parametrize("gain", [0.001, 30])
def test_features_are_invariant_to_gain(line, gain):
    original, scaled = (
        extract_speech_features(Speech(line.samples * factor)).numpy() for factor in (1, np.float32(gain))
    )
    assert np.abs(original - scaled).mean() < 1e-3


def test_room_tone_is_not_speech():
    samples = synthesize_syllables([0.5, 1.0, 5.0], 6) + np.random.default_rng(0).normal(
        0, 10 ** (-45 / 20), 6 * SAMPLE_RATE
    )
    assert not extract_speech_features(Speech(samples))[2 * FPS : 4 * FPS, ACTIVE].any()


def test_pitch_is_in_octaves_from_the_speaker_median():
    pitch = extract_speech_features(Speech(synthesize_syllables([1, 2, 3], 4, [200, 200, 283])))[:, PITCH]
    assert pitch[[FPS, 3 * FPS]].tolist() == pytest.approx([0, 0.5], abs=0.05)


@pytest.mark.parametrize("sample_count", [1, 800, SAMPLE_RATE])
def test_silence_yields_finite_features_and_no_accents(sample_count):
    features = extract_speech_features(Speech(np.zeros(sample_count, np.float32)))
    assert features.isfinite().all()
    assert not features[:, ACCENT].any()
