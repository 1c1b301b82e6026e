"""The request that tells when each character of a conversation speaks. Importing it needs only numpy."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..core.errors import CospeechError
from ..core.skeleton import FPS
from ..core.speech import Speech
from ..core.types import Array, Progress
from .jobs import Voice


@dataclass(frozen=True)
class VoiceActivityRequest:
    """Measure when each voice speaks: by its speaker's words if it has a `speaker`, else by its level."""

    voices: tuple[Voice, ...]
    device: str = "auto"

    def execute_request(self, progress: Progress) -> tuple[Array, ...]:
        """Return one track per voice, from 0 to 1 at `FPS`. It is empty if the voice is unreadable or has no lines."""
        return tuple(self._measure_voice_activity(voice, progress) for voice in self.voices)

    def _measure_voice_activity(self, voice: Voice, progress: Progress) -> Array:
        from . import pipeline, speech_preparation

        with suppress(CospeechError):  # The take of that voice's own character reports the error.
            speech = Speech(speech_preparation.load_non_silent_audio_samples(voice.audio))
            if not voice.speaker:
                envelope, _ = speech_preparation.compute_normalized_audio_envelope(speech.samples, speech.frame_count)
                return envelope.clip(max=1)
            activity = np.zeros(speech.frame_count)
            for word in pipeline.find_spoken_words_and_tags(voice, self.device, progress)[0]:
                activity[max(int(word.start_s * FPS), 0) : int(word.end_s * FPS) + 1] = 1
            return activity
        return np.zeros(0)
