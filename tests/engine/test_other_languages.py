import json
from pathlib import Path

import cospeech
import pytest
from cospeech.engine import pipeline
from cospeech.engine.jobs import Job, Voice

AUDIO_PATH = Path(cospeech.__file__).parent / "blender_addon" / "demo" / "demo_line.ogg"


@pytest.mark.parametrize("language", [None, "pt"])
def test_foreign_words_get_no_english_meanings_but_their_tags_are_performed(language):
    texts = ["Eu", "moro", "no", "Brasil", "e", "trabalho", "no", "centro."]
    words = [{"word": text, "start": 1 + index / 2, "end": 1.5 + index / 2} for index, text in enumerate(texts)]
    segment = {"start": 1, "end": 5, "text": " ".join(texts).replace("trabalho", "[shrug] trabalho"), "words": words}
    [result] = pipeline.run([Job(Voice(AUDIO_PATH, json.dumps([segment]), language=language))], "cpu")
    assert [word.text for word in result.checked_motion().words] == texts
    assert {gesture.name for gesture in result.checked_motion().gestures} == {"shrug"}
