"""Speech passages for the composer: cut from utterances, joined with pauses, and augmented to resemble real input."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from zlib import crc32

import numpy as np
from scipy.signal import fftconvolve, lfilter, resample_poly

from ...core.audio.decoding import read_audio
from ...core.audio.features import extract_speech_features
from ...core.errors import CospeechError
from ...core.speech import SAMPLE_RATE, Speech, Word
from ...core.types import Array
from ..text_corpus.lexicon import label_words_with_gesture_meanings

_SYNTHETIC_FRACTION = 0.2
"""The probability that a training passage uses a synthetic voice."""
_HELD_OUT_FRACTION = 0.03
"""The duration of each held-out split, relative to the training split."""


@dataclass(frozen=True, eq=False)
class LabelledUtterance:
    """Recorded or synthetic speech of one speaker, with a gesture meaning or None for each word."""

    speaker: str
    split: str
    speech: Speech
    meanings: tuple[str | None, ...]


@dataclass(frozen=True, eq=False)
class SpeechPassage:
    """The speech of one take, after augmentation and feature extraction."""

    speaker: str
    split: str
    features: Array
    words: tuple[Word, ...]
    meanings: tuple[str | None, ...]
    samples: Array | None
    """None in the training split, which stores no audio."""


def select_speaker_split(speaker: str) -> str:
    """Return "train", "validation" or "test", by a hash of the speaker's name."""
    return {0: "validation", 1: "test", 2: "test"}.get(crc32(speaker.encode()) % 10, "train")


def read_speech_library(directory: Path) -> list[LabelledUtterance]:
    """Read the files that have word times."""
    try:
        rows = json.loads((directory / "index.json").read_bytes())
    except (OSError, ValueError) as error:
        raise CospeechError(f"{directory} is not a speech library: cannot read its index.json ({error}).") from error
    utterances: list[LabelledUtterance] = []
    for row in (row for row in rows if row["has_word_timings"]):
        segments = json.loads((directory / row["transcript"]).read_bytes())["segments"]
        words = tuple(
            Word(word["word"].strip(), word["start"], word["end"]) for segment in segments for word in segment["words"]
        )
        split = select_speaker_split(row["speaker"])
        speech = Speech(read_audio(directory / row["file"]), words)
        meanings = tuple(label_words_with_gesture_meanings([word.text for word in words]))
        utterances.append(LabelledUtterance(row["speaker"], split, speech, meanings))
    return utterances


def sample_speech_passages(
    recorded: list[LabelledUtterance], synthetic: list[LabelledUtterance], hours: float, rng: np.random.Generator
) -> Iterator[SpeechPassage]:
    """Yield `hours` of training passages, then the held-out splits. Each of `synthetic` is one script line.

    A speaker's probability grows sublinearly with their total duration, so that no speaker dominates.
    """
    speaker_durations_s: Counter[str] = Counter()
    for utterance in recorded:
        speaker_durations_s[utterance.speaker] += round(utterance.speech.duration_s)
    for split in ("train", "validation", "test"):
        pool = [utterance for utterance in recorded if utterance.split == split]
        weights = np.array(
            [utterance.speech.duration_s / speaker_durations_s[utterance.speaker] ** 0.4 for utterance in pool]
        )
        remaining_s = 3600 * hours * (1 if split == "train" else _HELD_OUT_FRACTION)
        while pool and remaining_s > 0:
            duration_s = rng.uniform(*[(0.2, 2.6), (2.6, 9), (12, 40)][rng.choice(3, p=[0.45, 0.25, 0.3])])
            if synthetic and split == "train" and rng.random() < _SYNTHETIC_FRACTION:
                segments = _sample_synthetic_speech_lines(synthetic, duration_s, rng)
            else:
                segments = _sample_recorded_speech_excerpt(
                    pool[rng.choice(len(pool), p=weights / weights.sum())], duration_s, rng
                )
            speech = _augment_audio(_join_speech_with_random_pauses([segment.speech for segment in segments], rng), rng)
            meanings = tuple(meaning for segment in segments for meaning in segment.meanings)
            features = extract_speech_features(speech).numpy().astype(np.float16)
            samples = None if split == "train" else speech.samples
            yield SpeechPassage(segments[0].speaker, split, features, speech.words, meanings, samples)
            remaining_s -= speech.duration_s


def _sample_synthetic_speech_lines(
    synthetic: list[LabelledUtterance], duration_s: float, rng: np.random.Generator
) -> list[LabelledUtterance]:
    """Draw lines of one voice that total about `duration_s`."""
    candidates = [line for line in synthetic if line.speech.duration_s < max(duration_s, 1.5)] or synthetic
    lines = [candidates[rng.integers(len(candidates))]]
    same_voice = [line for line in synthetic if line.speaker == lines[0].speaker]
    while sum(line.speech.duration_s for line in lines) < duration_s - 2:
        lines.append(same_voice[rng.integers(len(same_voice))])
    return lines


def _sample_recorded_speech_excerpt(
    utterance: LabelledUtterance, duration_s: float, rng: np.random.Generator
) -> list[LabelledUtterance]:
    """Draw about `duration_s` of consecutive words, split into segments at the speaker's pauses."""
    words = utterance.speech.words
    starts_s = np.array([word.start_s for word in words])
    first = int(rng.integers(max(np.searchsorted(starts_s, starts_s[-1] - duration_s), 1)))
    last = max(int(np.searchsorted(starts_s, starts_s[first] + duration_s - 0.2)), first + 1)
    pauses = (index for index in range(first + 1, last) if words[index].start_s - words[index - 1].end_s > 0.25)
    segments: list[LabelledUtterance] = []
    for start, stop in pairwise([first, *pauses, last]):
        start_s, end_s = max(words[start].start_s - 0.03, 0), words[stop - 1].end_s + 0.05
        samples = utterance.speech.samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]
        speech = Speech(samples, _scale_and_shift_word_times(words[start:stop], -start_s))
        segments.append(replace(utterance, speech=speech, meanings=utterance.meanings[start:stop]))
    return segments


def _scale_and_shift_word_times(words: tuple[Word, ...], shift_s: float, scale: float = 1.0) -> tuple[Word, ...]:
    return tuple(Word(word.text, word.start_s * scale + shift_s, word.end_s * scale + shift_s) for word in words)


def _join_speech_with_random_pauses(segments: list[Speech], rng: np.random.Generator) -> Speech:
    """Concatenate `segments` at random gains, with random pauses from nearly 0 to 6 s."""
    mean_gap_s = rng.choice([0.05, 0.3, 0.6])
    gaps_s = [rng.uniform(1, 6) if rng.random() < 0.1 else mean_gap_s * rng.uniform(0.3, 1.7) for _ in segments]
    gaps_s[0], tail_s = rng.exponential(0.25 if len(segments) == 1 else 0.6, 2)
    chunks: list[Array] = []
    words: tuple[Word, ...] = ()
    for segment, gap_s in zip(segments, gaps_s, strict=True):
        chunks.append(np.zeros(round(gap_s * SAMPLE_RATE), np.float32))
        words += _scale_and_shift_word_times(segment.words, sum(map(len, chunks)) / SAMPLE_RATE)
        chunks.append(segment.samples * np.float32(rng.uniform(0.8, 1.2)))
    return Speech(np.concatenate([*chunks, np.zeros(round(tail_s * SAMPLE_RATE), np.float32)]), words)


def _augment_audio(speech: Speech, rng: np.random.Generator) -> Speech:
    """Apply speed perturbation, spectral tilt and noise, and sometimes reverberation and background music."""
    upsampling_factor = int(rng.integers(16, 25))
    samples = lfilter([1, rng.uniform(-0.9, 0.6)], [1], resample_poly(speech.samples, upsampling_factor, 20))
    if rng.random() < 0.25:
        times_s = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
        impulse_response = rng.normal(size=len(times_s)) * np.exp(-times_s / rng.uniform(0.03, 0.1)) * 0.025
        samples = samples + fftconvolve(samples, impulse_response)[: len(samples)]
    rms = np.sqrt(np.mean(np.square(samples)))
    noise = lfilter([1], [1, -rng.uniform(0, 0.95)], rng.standard_normal(len(samples), np.float32))
    samples = samples + noise * (rms / np.std(noise) * 10 ** rng.uniform(-2.5, -0.8))
    if rng.random() < 0.2:
        samples = samples + synthesize_music(len(samples), rng) * rms * 10 ** rng.uniform(-1.1, -0.55)
    return Speech(samples.astype(np.float32), _scale_and_shift_word_times(speech.words, 0.0, upsampling_factor / 20))


def synthesize_music(sample_count: int, rng: np.random.Generator) -> Array:
    """Return a loop of decaying chords over a drum, at `SAMPLE_RATE` and an RMS of 1."""
    times_s = np.arange(round(rng.uniform(0.25, 0.9) * SAMPLE_RATE)) / SAMPLE_RATE
    decay_s, drum_gain = rng.uniform(0.15, 2), rng.uniform(0, 3)
    bars: list[Array] = []
    for _ in range(8):
        frequencies_hz = 110 * 2 ** (rng.choice([0, 3, 5, 7, 10, 12, 15, 17, 19, 24, 27], (4, 1)) / 12) * [1, 2, 3]
        chord = (np.sin(2 * np.pi * frequencies_hz[..., None] * times_s) / [[1], [2], [4]]).sum((0, 1))
        bars.append(chord * np.exp(-times_s / decay_s) + drum_gain * rng.normal(size=len(times_s)) * 1e-12**times_s)
    samples = np.resize(np.concatenate(bars), sample_count)
    return samples / samples.std()
