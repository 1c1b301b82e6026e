import numpy as np
import pytest
from cospeech.core.audio.effort import estimate_vocal_effort
from cospeech.core.audio.features import extract_speech_features
from cospeech.core.speech import SAMPLE_RATE, Speech
from scipy.signal import lfilter


def synthesize_syllables(pole, gain, duration_s=8):
    """Return a pulse train at 125 Hz in syllables, whose spectrum falls more steeply the nearer `pole` is to 1."""
    times_s = np.arange(duration_s * SAMPLE_RATE) / SAMPLE_RATE
    samples = lfilter([1], np.convolve([1, -pole], [1, -pole]), np.arange(len(times_s)) % 128 == 0)
    samples -= samples.mean()
    return (gain * samples / samples.std() * np.sin(4 * np.pi * times_s).clip(0)).astype(np.float32)


def measure_effort(samples):
    return estimate_vocal_effort(extract_speech_features(Speech(samples)).numpy())


def test_a_flat_spectrum_is_a_shout_and_a_steep_one_a_murmur():
    assert np.median(measure_effort(synthesize_syllables(0.6, 0.1))) > 0.3
    assert np.median(measure_effort(synthesize_syllables(0.99, 0.1))) < -0.1


def test_the_louder_passage_of_a_recording_has_more_effort():
    effort = measure_effort(np.concatenate([synthesize_syllables(0.85, gain) for gain in (0.04, 0.2)]))
    assert np.median(effort[150:]) - np.median(effort[:90]) > 0.4


def test_the_gain_of_the_whole_recording_has_no_effect():
    quiet, loud = (measure_effort(synthesize_syllables(0.6, gain)) for gain in (0.01, 0.3))
    assert quiet == pytest.approx(loud, abs=0.01)


def test_silence_has_no_effort():
    assert not measure_effort(np.zeros(SAMPLE_RATE, np.float32)).any()
