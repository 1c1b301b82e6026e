"""Short clips of read speech, and degraded versions of them."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cospeech.core.audio.decoding import read_audio
from cospeech.core.speech import SAMPLE_RATE
from cospeech.core.text.files import read_subtitle_cues_from_file
from cospeech.core.text.words import join_words
from cospeech.core.types import Array
from cospeech.training.composer.passages import select_speaker_split
from scipy import linalg, signal

_MIN_PAUSE_S = 0.1


class SpeechClip(NamedTuple):
    """One phrase of one reader."""

    samples: Array
    text: str
    subset: str


def list_reader_entries(library: Path) -> list[dict[str, Any]]:
    """Return one index entry with word times for each reader."""
    entries = json.loads((library / "index.json").read_bytes())
    return list({entry["speaker"]: entry for entry in entries if entry["has_word_timings"]}.values())


def is_held_out_reader(entry: dict[str, Any]) -> bool:
    """Return whether the reader is in the test split, which no bundled network was trained on."""
    return select_speaker_split(entry["speaker"]) == "test"


def load_speech_clips(library: Path, entries: list[dict[str, Any]], phrases: range = range(1)) -> list[SpeechClip]:
    """Return the phrases with the indices `phrases` from each reader. A phrase is about 2 to 8 s, cut at pauses."""
    return [
        clip
        for index, entry in enumerate(entries)
        for clip in islice(_iter_reader_phrases(library, entry, index), phrases.start, phrases.stop)
    ]


def _iter_reader_phrases(library: Path, entry: dict[str, Any], reader_index: int) -> Iterator[SpeechClip]:
    words = [word for cue in read_subtitle_cues_from_file(library / entry["transcript"]) for word in cue.words]
    samples, start, first, length_index = read_audio(library / entry["file"]), 0, 0, reader_index
    for stop in range(3, len(words) + 1):
        end_s = words[stop - 1].end_s
        is_long_enough = stop - first >= 3 and end_s - words[first].start_s > 1.5 + length_index % 5
        if is_long_enough and (stop == len(words) or words[stop].start_s - end_s > _MIN_PAUSE_S):
            end = round((end_s + _MIN_PAUSE_S) * SAMPLE_RATE)
            text = join_words(word.text for word in words[first:stop])
            yield SpeechClip(samples[start:end].copy(), text, entry["subset"])
            start, first, length_index = end, stop, length_index + 1


def synthesize_noise(sample_count: int, exponent: float, rng: np.random.Generator) -> Array:
    """Return noise whose power falls as frequency ** -`exponent`: 0 is white, 1 is pink, 2 is brown."""
    spectrum = np.fft.rfft(rng.normal(size=sample_count))
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE).clip(50)
    noise = np.fft.irfft(spectrum * frequencies_hz ** (-exponent / 2), sample_count)
    return (0.1 * noise / noise.std()).astype(np.float32)


def mix_background_into_audio(samples: Array, background: Array, snr_db: float) -> Array:
    """Mix in `background`, repeated to the length of `samples`."""
    background = np.resize(background, len(samples))
    return (samples + background * samples.std() / background.std() * 10 ** (-snr_db / 20)).astype(np.float32)


def simulate_telephone_in_room(samples: Array, rng: np.random.Generator) -> Array:
    """Add 0.5 s of reverberation, and keep only 300 to 3400 Hz."""
    response = rng.normal(size=SAMPLE_RATE // 2) * np.logspace(0, -3, SAMPLE_RATE // 2)
    reverberant = samples + 0.7 * signal.fftconvolve(samples, response / np.linalg.norm(response))[: len(samples)]
    band_pass = signal.butter(4, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")
    return signal.sosfilt(band_pass, reverberant).astype(np.float32)


def simulate_whispering(samples: Array, rng: np.random.Generator) -> Array:
    """Resynthesize by linear prediction with noise excitation, which keeps the formants and removes the pitch."""
    frame_length, order = 400, 16
    window, emphasized = np.hanning(frame_length), signal.lfilter([1, -0.97], 1, samples)
    whispered = np.zeros(len(samples), np.float32)
    for start in range(0, len(samples) - frame_length, frame_length // 2):
        frame = emphasized[start : start + frame_length] * window
        autocorrelation = np.correlate(frame, frame, "full")[frame_length - 1 :][: order + 1]
        autocorrelation[0] = autocorrelation[0] * 1.001 + 1e-12
        coefficients = linalg.solve_toeplitz(autocorrelation[:-1], autocorrelation[1:])
        excitation = rng.normal(size=frame_length)
        resynthesized = signal.lfilter([1], np.r_[1, -coefficients], excitation)
        whispered[start : start + frame_length] += window * resynthesized * frame.std() / resynthesized.std()
    return whispered
