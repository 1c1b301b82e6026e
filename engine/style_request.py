"""The request that learns a style from a character's own animation."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core.speech import SAMPLE_RATE
from ..core.types import Array, Progress
from .jobs import Voice


@dataclass(frozen=True, eq=False)
class LearnStyleRequest:
    """Write a copy of the pack `base_model`, with one additional style, to `output_directory`."""

    base_model: str
    style_name: str
    output_directory: Path
    voice: Voice
    vectors: Array
    """The animation as frames x 42 x 3 bone vectors at `skeleton.FPS`, starting at `start_s` in the voice."""
    start_s: float = 0.0
    device: str = "auto"
    overrides: dict[str, Any] | None = None
    """Training settings that replace those of the preset."""
    lower_body: Array | None = None
    """Frames x 9 x 3 world positions of `LOWER_BODY_JOINTS` on the reference body, if the character has legs."""

    def execute_request(self, progress: Progress) -> None:
        """Train on a temporary corpus that holds this one take."""
        from ..core.models.loading import select_torch_device
        from ..training.importers.writer import write_single_take_corpus
        from ..training.train import learn_style
        from .speech_preparation import prepare_speech

        speech = prepare_speech([self.voice], select_torch_device(self.device).type, progress)[0].speech
        words = tuple(
            replace(word, start_s=word.start_s - self.start_s, end_s=word.end_s - self.start_s)
            for word in speech.words
            if word.start_s >= self.start_s
        )
        speech = replace(speech, samples=speech.samples[round(self.start_s * SAMPLE_RATE) :], words=words)
        with tempfile.TemporaryDirectory() as corpus_directory:
            write_single_take_corpus(Path(corpus_directory), self.vectors, speech, self.style_name, self.lower_body)
            learn_style(
                self.base_model,
                self.style_name,
                Path(corpus_directory),
                self.output_directory,
                self.overrides,
                self.device,
                progress,
            )
