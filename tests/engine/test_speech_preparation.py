import json
from pathlib import Path

import cospeech
import pytest
from cospeech.core.downloads import DownloadableModel
from cospeech.core.speech import Cue
from cospeech.core.types import ignore_progress
from cospeech.engine.jobs import AudioClip, Voice
from cospeech.engine.speech_preparation import prepare_speech

AUDIO_PATH = Path(cospeech.__file__).parent / "blender_addon" / "demo" / "demo_line.ogg"
CLIPS = (AudioClip("line", AUDIO_PATH, 0, 10, 0),)


@pytest.fixture(autouse=True)
def no_aligner(monkeypatch):
    monkeypatch.setattr(DownloadableModel, "find_local_directory", lambda _: None)


def prepare_voice(audio, cues):
    return prepare_speech([Voice(audio, cues)], "cpu", ignore_progress)[0].speech


@pytest.mark.parametrize("audio", [AUDIO_PATH, CLIPS], ids=["file", "timeline"])
def test_word_times_of_a_broadcast_timeline_are_shifted_to_the_audio(audio):
    speech = prepare_voice(audio, json.dumps({"words": [{"word": "Hello", "start": 3601, "end": 3602}]}))
    assert [(word.text, word.start_s) for word in speech.words] == [("Hello", 1)]
    assert "01:00:00" in speech.notes[0]


@pytest.mark.parametrize("audio", [AUDIO_PATH, CLIPS], ids=["file", "timeline"])
@pytest.mark.parametrize("cues", ["", "WEBVTT", (Cue("Too late.", 500, 502),), (Cue("[music]", 1, 2),)])
def test_text_that_is_given_but_not_used_is_reported(audio, cues):
    assert any("was not used" in note for note in prepare_voice(audio, cues).notes)


@pytest.mark.parametrize("cues", [(), (Cue("[rest]", 1, 2),)])
def test_no_text_or_only_tags_is_not_reported(cues):
    assert not any("was not used" in note for note in prepare_voice(CLIPS, cues).notes)
