"""Phone times from PocketSphinx's forced alignment, as the viseme network's targets."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import punctuation

import numpy as np
from huggingface_hub import cached_assets_path

from ...core.errors import CospeechError
from ...core.files import write_atomically
from ...core.models.face.sounds import SOUND_INDEX, SOUNDS_BY_PHONE
from ...core.speech import SAMPLE_RATE, Speech, Word
from ...core.types import Array

_DIPHTHONG_NUCLEUS_FRACTION = 0.65
_DECODER_STEP_S, _DECODER_OFFSET_S = 0.01, 0.008
"""PocketSphinx stamps a 25.6 ms window with its start, so the boundary between two windows is 8 ms later."""
_MIN_CLIP_S, _MIN_PAUSE_S, _MAX_MARGIN_S = 4.0, 0.15, 0.75


@dataclass(frozen=True, eq=False)
class AlignedClip:
    """A few seconds of speech, divided into consecutive intervals with one sound class each."""

    samples: Array
    starts_s: Array
    """The first is 0, and each interval ends where the next starts."""
    sounds: Array
    """Indices into `SOUND_CLASSES`."""
    offset_s: float = 0.0
    """The clip's start in its recording."""

    @property
    def duration_s(self) -> float:
        """The sample count divided by `SAMPLE_RATE`."""
        return len(self.samples) / SAMPLE_RATE

    def get_sound_classes_at_times(self, times_s: Array) -> Array:
        """Return the sound class at each of `times_s`."""
        return self.sounds[(np.searchsorted(self.starts_s, times_s, "right") - 1).clip(0)]


def convert_phones_to_sound_classes(phones: Sequence[tuple[str, float, float]]) -> tuple[Array, Array]:
    """Convert (ARPAbet phone, start_s, end_s) rows to `AlignedClip.starts_s` and `AlignedClip.sounds`.

    A diphthong becomes two intervals, and "h" joins the following sound, whose mouth shape it has.
    """
    intervals = [(0.0, "sil")]
    for (previous, previous_start_s, _), (phone, start_s, end_s) in pairwise([("SIL", 0.0, 0.0), *phones]):
        if phone != "HH":
            nucleus, *glides = SOUNDS_BY_PHONE.get(phone, ["sil"])
            intervals.append((previous_start_s if previous == "HH" else start_s, nucleus))
            intervals += [(start_s + _DIPHTHONG_NUCLEUS_FRACTION * (end_s - start_s), glide) for glide in glides]
    intervals.append((phones[-1][2], "sil"))
    return np.array([start_s for start_s, _ in intervals]), np.array([SOUND_INDEX[name] for _, name in intervals])


class PhoneAligner:
    """Aligns English words, and words with a given ARPAbet pronunciation, near their known times."""

    def __init__(self, pronunciations: Mapping[str, str]) -> None:
        try:
            from pocketsphinx import Decoder
        except ImportError as error:
            raise CospeechError(
                f"Phone alignment needs PocketSphinx ({error}). Run: pip install pocketsphinx"
            ) from error
        self._decoder = Decoder(samprate=SAMPLE_RATE, lm=None, bestpath=False, loglevel="FATAL")
        for word, phones in pronunciations.items():
            self._decoder.add_word(word, phones, False)

    def split_speech_and_align_phones(self, speech: Speech) -> Iterator[AlignedClip]:
        """Cut `speech` at pauses and align each clip. Omit words outside the dictionary, and clips that fail."""
        words = [Word("", -np.inf, 0), *speech.words, Word("", speech.duration_s, np.inf)]
        spellings = [word.text.lower().strip(punctuation) for word in words]
        is_known = [bool(spelling and self._decoder.lookup_word(spelling)) for spelling in spellings]
        first = 1
        for index in range(1, len(words) - 1):
            if not is_known[index]:
                first = index + 1
                continue
            pause_s = words[index + 1].start_s - words[index].end_s
            is_long = words[index].end_s - words[first].start_s >= _MIN_CLIP_S
            if not is_known[index + 1] or (is_long and pause_s >= _MIN_PAUSE_S):
                start_s = max(words[first - 1].end_s, words[first].start_s - _MAX_MARGIN_S)
                end_s = words[index].end_s + min(pause_s, _MAX_MARGIN_S)
                samples = speech.samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]
                if phones := self._load_or_align_phones(samples, " ".join(spellings[first : index + 1])):
                    yield AlignedClip(samples, *convert_phones_to_sound_classes(phones), start_s)
                first = index + 1

    def _load_or_align_phones(self, samples: Array, text: str) -> list[tuple[str, float, float]]:
        """Cache each result on disk, so that a second run of training or of the benchmark aligns nothing."""
        digest = hashlib.sha256(samples.tobytes() + text.encode()).hexdigest()[:24]
        path = cached_assets_path("cospeech", "phones") / f"{digest}.json"
        if not path.exists():
            phones = self._align_phones(samples, text)
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(phones), "utf-8")
        return json.loads(path.read_bytes())

    def _align_phones(self, samples: Array, text: str) -> list[tuple[str, float, float]]:
        """The first pass selects pronunciations and pauses, and the second finds the phones."""
        # Dither, because the acoustic model has never seen digital silence.
        dither = np.random.default_rng(0).normal(0, 2, len(samples))
        pcm = (samples / max(np.abs(samples).max(), 1e-6) * 20_000 + dither).astype(np.int16).tobytes()
        try:
            self._decoder.set_align_text(text)
            self._run_speech_decoder_on_pcm(pcm)
            self._decoder.set_alignment()
            self._run_speech_decoder_on_pcm(pcm)
        except RuntimeError:  # No path through the words fits the audio.
            return []
        return [
            (phone.name, *(_DECODER_OFFSET_S + _DECODER_STEP_S * np.array([phone.start, phone.start + phone.duration])))
            for word in self._decoder.get_alignment()
            for phone in word
        ]

    def _run_speech_decoder_on_pcm(self, pcm: bytes) -> None:
        self._decoder.start_utt()
        self._decoder.process_raw(pcm, full_utt=True)
        self._decoder.end_utt()
