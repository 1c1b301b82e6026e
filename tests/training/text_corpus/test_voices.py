import numpy as np
import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.speech import SAMPLE_RATE
from cospeech.training.text_corpus import voices


def test_word_starts_are_found_when_context_changes_the_phonemes():
    assert voices.find_word_start_phoneme_indices(["ɪn", "ðiː", "eɪ", "bɑks"], "ɪnðəɐbɑks").tolist() == [0, 2, 4, 5]  # noqa: RUF001


def test_word_times_cover_the_audio_and_the_result_is_cached(tmp_path, monkeypatch):
    pytest.importorskip("piper")
    monkeypatch.setattr(voices, "cached_assets_path", lambda *_: tmp_path)
    words = ["Stop!", "Look", "in", "the", "21", "boxes."]
    speech = voices.synthesize_speech(words, voices.TRAINING_VOICES[0])
    assert [word.text for word in speech.words] == words
    times_s = np.array([(word.start_s, word.end_s) for word in speech.words])
    assert (np.diff(times_s.ravel()) >= 0).all()
    assert times_s[1, 0] - times_s[0, 1] > 0.25
    assert np.diff(times_s[4]) > 2 * np.diff(times_s[3])
    energy_in_words = sum(
        np.square(speech.samples[start:end]).sum() for start, end in (times_s * SAMPLE_RATE).astype(int)
    )
    assert energy_in_words > 0.95 * np.square(speech.samples).sum()
    assert np.array_equal(voices.synthesize_speech(words, voices.TRAINING_VOICES[0]).samples, speech.samples)


def test_the_error_names_an_unknown_voice():
    with pytest.raises(CospeechError, match="no voice 'alto'"):
        voices.synthesize_speech(["Hello"], "alto")
