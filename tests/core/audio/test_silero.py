import numpy as np
import pytest
from cospeech.core.audio import silero
from cospeech.core.speech import SAMPLE_RATE


def test_probabilities_equal_those_of_the_published_onnx_model(line):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = silero.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    session, samples = onnxruntime.InferenceSession(str(path)), line.samples[: 60 * silero.CHUNK_SAMPLES]
    padded, state = np.pad(samples * 0.5 / np.abs(samples).max(), (64, 0)), np.zeros((2, 1, 128), np.float32)
    expected = []
    for start in range(0, len(samples), silero.CHUNK_SAMPLES):
        inputs = {"input": padded[None, start : start + 576], "state": state, "sr": np.array(SAMPLE_RATE)}
        probability, state = session.run(None, inputs)
        expected.append(probability.item())
    assert silero.compute_speech_probabilities(samples[None])[0] == pytest.approx(expected, abs=1e-3)


def test_speech_duration_is_that_of_the_words_and_zero_for_noise(line):
    expected_s = sum(word.end_s - word.start_s for word in line.words)
    assert silero.measure_speech_duration_s(line.samples) == pytest.approx(expected_s, rel=0.25)
    assert silero.measure_speech_duration_s(np.random.default_rng(0).normal(size=3 * SAMPLE_RATE)) < 0.1
