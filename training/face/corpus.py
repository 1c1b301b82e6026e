"""The viseme network's aligned speech: recorded speakers, and synthetic voices that speak invented words."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...core.speech import Speech, Word
from ..composer.passages import read_speech_library
from ..text_corpus.voices import TRAINING_VOICES, synthesize_speech
from .teacher import AlignedClip, PhoneAligner

_MAX_SPEAKER_DURATION_S = {"train": 300, "validation": 120, "test": 120}
_INVENTED_LINE_COUNT = 100
_CONSONANTS = {
    "p": "P", "b": "B", "m": "M", "f": "F", "v": "V", "t": "T", "d": "D", "k": "K", "ɡ": "G", "s": "S", "z": "Z",  # noqa: RUF001
    "ʃ": "SH", "ʒ": "ZH", "tʃ": "CH", "n": "N", "l": "L", "ɾ": "D", "j": "Y", "w": "W", "θ": "TH", "ts": "T S",
}  # fmt: skip
_VOWELS = {"ɑ": "AA", "ɛ": "EH", "i": "IY", "ɔ": "AO", "u": "UW"}  # noqa: RUF001
"""IPA symbols, each with the nearest ARPAbet phones."""


def align_phones_in_recorded_speech(directory: Path, splits: tuple[str, ...]) -> dict[str, list[AlignedClip]]:
    """Return each speaker's clips. `splits` are the composer's, and a speaker's duration is capped."""
    aligner = PhoneAligner({})
    clips: dict[str, list[AlignedClip]] = {}
    durations_s: Counter[str] = Counter()
    for utterance in (utterance for utterance in read_speech_library(directory) if utterance.split in splits):
        for clip in aligner.split_speech_and_align_phones(utterance.speech):
            if durations_s[utterance.speaker] >= _MAX_SPEAKER_DURATION_S[utterance.split]:
                break
            clips.setdefault(utterance.speaker, []).append(clip)
            durations_s[utterance.speaker] += round(clip.duration_s)
    return clips


def align_phones_in_nonsense_speech() -> dict[str, list[AlignedClip]]:
    """Return each synthetic voice's clips of random syllables, which offset the sound sequences of English."""
    rng = np.random.default_rng(0)
    lines = [list(_generate_nonsense_words(rng)) for _ in range(_INVENTED_LINE_COUNT)]
    aligner = PhoneAligner({_make_dictionary_key_from_phones(phones): phones for line in lines for _, phones in line})
    clips: dict[str, list[AlignedClip]] = {voice: [] for voice in TRAINING_VOICES}
    for index, line in enumerate(lines):
        voice = TRAINING_VOICES[index % len(TRAINING_VOICES)]
        speech = synthesize_speech([f"[[{ipa}]]" for ipa, _ in line], voice, round(rng.uniform(0.9, 1.3), 2))
        words = [
            Word(_make_dictionary_key_from_phones(row[1]), word.start_s, word.end_s)
            for row, word in zip(line, speech.words, strict=True)
        ]
        clips[voice] += aligner.split_speech_and_align_phones(Speech(speech.samples, tuple(words)))
    return clips


def _make_dictionary_key_from_phones(phones: str) -> str:
    """Return a dictionary key that no English word has."""
    return "0" + phones.lower().replace(" ", "0")


def _generate_nonsense_words(rng: np.random.Generator) -> Iterator[tuple[str, str]]:
    """Yield one line's words as (IPA, ARPAbet), with one to three open syllables each."""
    for _ in range(7):
        syllables = [(rng.choice(list(_CONSONANTS)), rng.choice(list(_VOWELS))) for _ in range(rng.integers(1, 4))]
        stressed_index = rng.integers(len(syllables))
        yield (
            "".join(
                consonant + "\N{MODIFIER LETTER VERTICAL LINE}" * int(index == stressed_index) + vowel
                for index, (consonant, vowel) in enumerate(syllables)
            ),
            " ".join(f"{_CONSONANTS[consonant]} {_VOWELS[vowel]}" for consonant, vowel in syllables),
        )
