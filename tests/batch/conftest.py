import csv
import wave

import numpy as np
import pytest
from cospeech.cli.main import main
from cospeech.core.audio.decoding import read_audio
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY


@pytest.fixture
def create_voice_lines(tmp_path):
    """Return a function that writes `count` excerpts of the demo's voice, with transcripts, to a directory."""
    samples = read_audio(BUNDLED_PACKS_DIRECTORY.parent / "blender_addon/demo/demo_line.ogg")

    def write_voice_lines(count):
        directory = tmp_path / "voice lines é"
        directory.mkdir()
        for index in range(count):
            with wave.open(str(directory / f"line{index}.wav"), "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes((samples[16000 + index * 2000 :][:24000] * 32767).astype(np.int16).tobytes())
            (directory / f"line{index}.json").write_text(
                '{"segments": [{"start": 0.2, "end": 1.2, "text": "No, never.", "words": ['
                '{"word": "No,", "start": 0.2, "end": 0.6}, {"word": "never.", "start": 0.7, "end": 1.2}]}]}'
            )
        return directory

    return write_voice_lines


@pytest.fixture
def run_batch():
    return lambda *arguments: main(["batch", *map(str, arguments)])


@pytest.fixture
def read_report():
    def read_rows(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return {row["name"]: row for row in csv.DictReader(file)}

    return read_rows
