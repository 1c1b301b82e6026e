from pathlib import Path

import cospeech
import pytest
from cospeech.core.audio.decoding import read_audio
from cospeech.core.speech import Speech
from cospeech.core.text.files import read_subtitle_cues_from_file


@pytest.fixture(scope="session")
def line():
    """Return the demo's line of dialogue as `Speech`: 22 s, with word times and one long pause."""
    path = Path(cospeech.__file__).parent / "blender_addon" / "demo" / "demo_line.ogg"
    return Speech(
        read_audio(path),
        tuple(word for cue in read_subtitle_cues_from_file(path.with_suffix(".json")) for word in cue.words),
    )
