"""Regenerates the demo's audio and word times: `python -m cospeech.training.text_corpus.demo_line`."""

import json
from pathlib import Path

import av
import numpy as np

from ...core.speech import SAMPLE_RATE
from ...core.types import Array
from .voices import TEST_VOICE, synthesize_speech

_OUTPUT_STEM = Path(__file__).parents[2] / "blender_addon" / "demo" / "demo_line"
_SENTENCES = (
    (0.9, "Hello, and welcome!"),
    (0.4, "Until yesterday, I had no idea what to do with my hands."),
    (0.4, "First, you give me a voice."),
    (0.3, "Second, you press a tiny button."),
    (2.8, "And now, the whole world can see what I mean."),
    (0.4, "The difference is enormous!"),
    (0.4, "So, what shall we say next?"),
)
"""Each sentence with the silence before it, in seconds. No network is trained on these sentences or this voice."""
_TRAILING_SILENCE_S = 1.5


def write_demo_audio_and_transcript() -> None:
    """Overwrite the add-on's demo_line.ogg (Opus) and demo_line.json (Whisper's JSON format)."""
    chunks: list[Array] = []
    segments: list[dict[str, object]] = []
    for pause_s, text in _SENTENCES:
        chunks.append(np.zeros(round(pause_s * SAMPLE_RATE), np.float32))
        offset_s, speech = sum(map(len, chunks)) / SAMPLE_RATE, synthesize_speech(text.split(), TEST_VOICE, 1.1)
        words = [
            {
                "word": f" {word.text}",
                "start": round(offset_s + word.start_s, 3),
                "end": round(offset_s + word.end_s, 3),
            }
            for word in speech.words
        ]
        end_s = round(offset_s + speech.duration_s + 0.2, 3)
        segments.append({"text": text, "start": words[0]["start"], "end": end_s, "words": words})
        chunks.append(speech.samples)
    samples = np.pad(np.concatenate(chunks), (0, round(_TRAILING_SILENCE_S * SAMPLE_RATE)))
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    with av.open(str(_OUTPUT_STEM.with_suffix(".ogg")), "w") as container:
        stream = container.add_stream("libopus", 48_000, layout="mono", bit_rate=32_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    _OUTPUT_STEM.with_suffix(".json").write_text(json.dumps({"segments": segments}) + "\n")


if __name__ == "__main__":
    write_demo_audio_and_transcript()
