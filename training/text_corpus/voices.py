"""Speech synthesis of script lines with Piper, whose phoneme durations give the word times."""

import hashlib
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from huggingface_hub import cached_assets_path, hf_hub_download

from ...core.errors import CospeechError
from ...core.files import write_atomically
from ...core.speech import SAMPLE_RATE, Speech, Word
from ...core.types import Array
from .lines import ScriptLine, read_labelled_script_lines

if TYPE_CHECKING:
    from piper import PiperVoice

TRAINING_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium")
TEST_VOICE = "en_GB-cori-high"
_VOICE_REPOSITORY = "rhasspy/piper-voices"
_SENTENCE_PAUSE_S = 0.3
_SILENT_PHONEMES = frozenset(" ,.;:!?^$")
_ONSET_SEARCH_S = 0.09
_AUDIBLE_AMPLITUDE = 0.02
_SHORT_LINE_MAX_WORDS = 3
_LONG_LINE_COUNT = 430
"""Together with all short lines, these give about 25 minutes of speech."""


def synthesize_speech_for_script_split(split: str) -> list[tuple[ScriptLine, str, Speech]]:
    """Return (line, voice, speech) for a fixed subset of "train", or for all of another split in `TEST_VOICE`."""
    lines = read_labelled_script_lines(split)
    if split != "train":
        return [(line, TEST_VOICE, synthesize_speech(line.words, TEST_VOICE)) for line in lines]
    # Order, voice and rate depend only on a line's own text, so editing a line keeps the others' cache entries valid.
    lines.sort(key=lambda line: _hash_text(line.text))
    short_lines = [line for line in lines if len(line.words) <= _SHORT_LINE_MAX_WORDS]
    long_lines = [line for line in lines if len(line.words) > _SHORT_LINE_MAX_WORDS][:_LONG_LINE_COUNT]
    utterances: list[tuple[ScriptLine, str, Speech]] = []
    for line in short_lines + long_lines:
        rng = np.random.default_rng(int(_hash_text(line.text), 16))
        voice = TRAINING_VOICES[rng.integers(len(TRAINING_VOICES))]
        utterances.append((line, voice, synthesize_speech(line.words, voice, round(rng.uniform(0.85, 1.2), 2))))
    return utterances


def synthesize_speech(words: Sequence[str], voice: str, rate: float = 1.0) -> Speech:
    """A `rate` above 1 is faster. Piper is nondeterministic, so the first result is cached on disk and reused."""
    path = cached_assets_path("cospeech", "voices") / f"{_hash_text(repr((tuple(words), voice, float(rate))))}.npz"
    if not path.exists():
        samples, times_s = _synthesize_with_piper(words, _load_piper_voice(voice), rate)
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, samples=samples.astype(np.float16), times_s=times_s)
    with np.load(path, allow_pickle=False) as file:
        timed_words = tuple(Word(word, *span_s) for word, span_s in zip(words, file["times_s"].tolist(), strict=True))
        return Speech(file["samples"].astype(np.float32), timed_words)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@cache
def _load_piper_voice(voice: str) -> "PiperVoice":
    if voice not in (*TRAINING_VOICES, TEST_VOICE):
        raise CospeechError(f"There is no voice '{voice}'. Choose one of: {', '.join(TRAINING_VOICES)}, {TEST_VOICE}.")
    try:
        import soxr  # noqa: F401  # pyright: ignore[reportUnusedImport]
        from piper import PiperVoice
    except ImportError as error:
        raise CospeechError(
            f"Speech synthesis needs Piper and soxr ({error}). Run: pip install 'piper-tts[alignment]' soxr"
        ) from error
    filename = f"{voice[:2]}/{voice.replace('-', '/')}/{voice}.onnx"
    model_path, config_path = (hf_hub_download(_VOICE_REPOSITORY, name) for name in (filename, f"{filename}.json"))
    return PiperVoice.load(model_path, config_path, include_alignments=True)


def _synthesize_with_piper(words: Sequence[str], voice: "PiperVoice", rate: float) -> tuple[Array, Array]:
    """Return the samples at `SAMPLE_RATE`, and words x 2 start and end times in seconds."""
    import soxr
    from piper import SynthesisConfig

    sample_rate = voice.config.sample_rate
    pause = np.zeros(round(_SENTENCE_PAUSE_S / rate * sample_rate), np.float32)
    config = SynthesisConfig(length_scale=1 / rate, volume=0.7)
    chunks: list[Array] = []
    phonemes: list[str] = []
    spans: list[tuple[int, int]] = []
    for sentence in voice.synthesize(" ".join(words), config, include_alignments=True):
        if sentence.phoneme_alignments is None:
            raise CospeechError("Piper returned no phoneme times. They need onnx: pip install 'piper-tts[alignment]'")
        position = sum(map(len, chunks))
        for alignment in sentence.phoneme_alignments:
            position += alignment.num_samples
            if alignment.phoneme not in _SILENT_PHONEMES:
                phonemes.append(alignment.phoneme)
                spans.append((position - alignment.num_samples, position))
        chunks += [sentence.audio_float_array, pause]
    word_phonemes = [
        [phoneme for sentence in voice.phonemize(word) for phoneme in sentence if phoneme not in _SILENT_PHONEMES]
        for word in words
    ]
    if not words or not all(word_phonemes):
        raise CospeechError(f"Expected one or more words, each of them pronounceable: {' '.join(words)!r}")
    samples = np.concatenate(chunks[:-1])
    first_phonemes = find_word_start_phoneme_indices(word_phonemes, phonemes)
    last_phonemes = np.append(first_phonemes[1:], len(phonemes)) - 1
    starts, ends = np.array(spans)[first_phonemes, 0], np.array(spans)[last_phonemes, 1]
    # Piper assigns a word's onset to the preceding space, and sometimes assigns a pause to the following word.
    starts = np.maximum(starts - round(_ONSET_SEARCH_S * sample_rate), np.append(0, ends[:-1]))
    starts += [np.argmax(abs(samples[start:end]) > _AUDIBLE_AMPLITUDE) for start, end in zip(starts, ends, strict=True)]
    return soxr.resample(samples, sample_rate, SAMPLE_RATE), np.stack([starts, ends], 1) / sample_rate


def find_word_start_phoneme_indices(word_phonemes: Sequence[Sequence[str]], line_phonemes: Sequence[str]) -> Array:
    """Return each word's first index in `line_phonemes`, by aligning them with the words' isolated pronunciations.

    The spaces in the line's phonemes are not word boundaries: eSpeak merges "in the" and splits "21".
    """
    concatenated = [phoneme for word in word_phonemes for phoneme in word]
    opcodes = SequenceMatcher(None, concatenated, line_phonemes, autojunk=False).get_opcodes()
    knots = np.array([(0, 0), *((end, line_end) for _, start, end, _, line_end in opcodes if end > start)])
    starts = np.interp(np.cumsum([0, *map(len, word_phonemes[:-1])]), *knots.T).round().astype(int)
    word_indices = np.arange(len(word_phonemes))  # this offset leaves every word at least one phoneme
    max_offset = len(line_phonemes) - len(word_phonemes)
    return np.maximum.accumulate(starts - word_indices).clip(max=max_offset) + word_indices
