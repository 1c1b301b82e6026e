import numpy as np
import pytest

pytest.importorskip("torch")

from cospeech.core.speakers import network, transcription
from cospeech.core.speakers.diarization import assign_speakers_to_cues
from cospeech.core.speech import SAMPLE_RATE, Cue, Word

NOISE = np.random.default_rng(0).normal(0, 0.1, 3 * SAMPLE_RATE).astype(np.float32)


def test_embeddings_depend_on_neither_gain_nor_chunk_size(monkeypatch):
    expected = network.load_speaker_network().compute_step_embeddings(NOISE)
    monkeypatch.setattr(network, "_CHUNK_STEPS", 17)
    assert np.allclose(network.load_speaker_network().compute_step_embeddings(NOISE / 50), expected, atol=1e-2)


@pytest.mark.filterwarnings("error")
def test_empty_and_out_of_range_cues_get_a_speaker():
    words = (Word("a", 1.0, 1.0), Word("b", 1.0, 1.5))
    cues = [Cue("", -2, -1), Cue("", 0, 1), Cue("a b", 1, 1.5, words=words), Cue("", 8, 9)]
    assert [len(indices) for indices in assign_speakers_to_cues(NOISE, cues, 2)] == [1, 1, 2, 1]
    assert assign_speakers_to_cues(NOISE, [], 2) == ()


def test_turn_that_the_transcriber_omitted_is_transcribed_alone(monkeypatch):
    segments = tuple(Word("_", index + 0.1, index + 0.9) for index in range(3))
    monkeypatch.setattr(transcription, "split_speech_into_short_segments", lambda _: segments)
    monkeypatch.setattr(transcription, "assign_speakers_to_cues", lambda *_: ((0, 1, 0),))
    durations_s = []

    def transcribe_first_second_only(samples):
        durations_s.append(len(samples) / SAMPLE_RATE)
        return [Cue("Yes.", words=(Word("Yes.", 0.2, 0.8),))]

    cues = transcription.transcribe_dialogue(NOISE, 2, transcribe_first_second_only)
    assert [(cue.speaker[-1], cue.start_s) for cue in cues] == [("1", 0.2), ("2", 1.2), ("1", 2.2)]
    assert durations_s == [2, 1, 1]


def test_noise_has_no_speech_to_transcribe():
    assert transcription.transcribe_dialogue(NOISE, 2, lambda _: pytest.fail("noise was transcribed")) == ()
