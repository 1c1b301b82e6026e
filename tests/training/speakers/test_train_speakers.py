import numpy as np
import pytest

pytest.importorskip("torch")

from cospeech.core.errors import CospeechError
from cospeech.core.speakers.network import load_speaker_network
from cospeech.core.speech import SAMPLE_RATE, Speech, Word
from cospeech.training.composer.passages import LabelledUtterance
from cospeech.training.speakers import augmentation, train


def synthesize_utterance(pitch_hz, split):
    times_s = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    samples = (times_s * pitch_hz % 1 - 0.5).astype(np.float32)
    return LabelledUtterance(str(pitch_hz), split, Speech(samples, (Word("ah", 0.5, 2.5),)), (None,))


def test_only_the_words_of_training_speakers_are_used():
    utterances = [synthesize_utterance(*pair) for pair in ((100, "train"), (150, "validation"), (200, "test"))]
    samples_by_speaker = train.collect_training_speech_by_speaker(utterances)
    assert list(samples_by_speaker) == ["100"]
    assert len(samples_by_speaker["100"]) / SAMPLE_RATE == pytest.approx(2, abs=0.2)


def test_training_writes_weights_that_load_and_needs_two_speakers(monkeypatch, tmp_path):
    utterances = [synthesize_utterance(100, "train")]
    monkeypatch.setattr(train, "read_speech_library", lambda _: utterances)
    monkeypatch.setattr(augmentation, "_MIN_CLASS_DURATION_S", 4)
    monkeypatch.setattr(augmentation, "_BACKGROUND_COUNT", 2)
    with pytest.raises(CospeechError, match="has 1 speakers"):
        train.train_and_save_speaker_model(tmp_path, tmp_path, 2)
    utterances.append(synthesize_utterance(220, "train"))
    network = load_speaker_network(train.train_and_save_speaker_model(tmp_path, tmp_path, 2))
    embeddings = network.compute_step_embeddings(utterances[0].speech.samples)
    assert np.isfinite(embeddings).all() and embeddings.any()
