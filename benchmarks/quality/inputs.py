"""The timed speech of the quality checks, and functions that cut and mix it. No training corpus has these voices."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from cospeech.core.files import write_atomically
from cospeech.core.speech import SAMPLE_RATE, Speech, Word
from cospeech.core.types import Array
from cospeech.training.text_corpus.lines import SCRIPT_SPLITS, ScriptLine, read_labelled_script_lines
from numpy.lib.stride_tricks import sliding_window_view

_RECORDING_PATHS = {
    "address": ("cases/speech/bush_columbia.wma", "cases/speech/bush_columbia.srt"),
    "chat": ("paired/2_scott_0_1_1.wav", "paired/2_scott_0_1_1.TextGrid"),
    "French": ("cases/speech/french_joanis.m4a", "cases/speech/french_joanis.txt"),
    "Chinese": ("paired/1_fufu_0_7_7.wav", None),
    "radio": ("cases/speech/apollo11_radio.mp3", "cases/speech/apollo11_radio.whisper.json"),
    "oratory": ("cases/speech/jfk_inaugural.flac", "cases/speech/jfk_inaugural.txt"),
    "novel": ("cases/speech/austen_librivox.wav", "cases/speech/austen_librivox.txt"),
    "film": ("cases/speech/his_girl_friday.mp4", "cases/speech/his_girl_friday.vtt"),
    "Spanish": ("cases/speech/spanish_mls.opus", "cases/speech/spanish_mls.txt"),
    "Japanese": ("cases/speech/japanese_commonvoice.mp3", "cases/speech/japanese_commonvoice.txt"),
}
LONG_RECORDINGS = ("address", "chat", "French", "Chinese")
"""Continuous speech of 30 s or more."""
ENGLISH_RECORDINGS = ("address", "chat", "oratory", "novel", "film")
_WORD_BASE_DURATION_S, _LETTER_DURATION_S = 0.08, 0.05


@dataclass(frozen=True)
class QualityInputs:
    """Real recordings by name, and the held-out script splits on excerpts of those recordings."""

    recordings: dict[str, Speech]
    scripts: dict[str, list[tuple[ScriptLine, Speech]]]


def write_aligned_speech_cache(data_directory: Path, cache_path: Path) -> None:
    """Align the recordings. This needs PyAV and the downloaded aligner."""
    from cospeech.core.alignment.word_timing import align_transcript_to_audio
    from cospeech.core.audio.decoding import read_audio
    from cospeech.core.downloads import ALIGNER_MODEL
    from cospeech.core.text.files import read_subtitle_cues_from_file

    ALIGNER_MODEL.require_downloaded_model_directory()
    recordings: dict[str, Speech] = {}
    for name, (audio_path, text_path) in _RECORDING_PATHS.items():
        cues = read_subtitle_cues_from_file(data_directory / text_path) if text_path else ()
        recordings[name] = align_transcript_to_audio(read_audio(data_directory / audio_path), cues)
    index = [(name, [astuple(word) for word in speech.words]) for name, speech in recordings.items()]
    with write_atomically(cache_path) as temporary_path:
        arrays = (speech.samples.astype(np.float16) for speech in recordings.values())
        np.savez(temporary_path, *arrays, index=json.dumps(index))


def load_speech_cache(cache_path: Path) -> QualityInputs:
    """Read the file that `write_aligned_speech_cache` wrote."""
    with np.load(cache_path, allow_pickle=False) as file:
        recordings = {
            name: Speech(file[f"arr_{index}"].astype(np.float32), tuple(Word(*word) for word in words))
            for index, (name, words) in enumerate(json.loads(file["index"].item()))
        }
    carrier = concatenate_speech(*(normalize_loudness(recordings[name]) for name in ENGLISH_RECORDINGS))
    scripts = {
        split: [(line, fit_script_line_to_recorded_words(line, carrier)) for line in read_labelled_script_lines(split)]
        for split in SCRIPT_SPLITS[1:]
    }
    return QualityInputs(recordings, scripts)


def fit_script_line_to_recorded_words(line: ScriptLine, carrier: Speech) -> Speech:
    """Return the excerpt of `carrier` whose word durations best fit `line`, with the words of `line` as its text."""
    expected_s = _WORD_BASE_DURATION_S + _LETTER_DURATION_S * np.array([len(word) for word in line.words])
    times_s = sliding_window_view(np.array([(word.start_s, word.end_s) for word in carrier.words]), len(expected_s), 0)
    starts_s, ends_s = times_s.swapaxes(0, 1)
    pauses_s = starts_s[:, 1:] - ends_s[:, :-1]
    first = int((np.square(ends_s - starts_s - expected_s).sum(1) + np.square(pauses_s).sum(1)).argmin())
    words = tuple(map(Word, line.words, starts_s[first].tolist(), ends_s[first].tolist()))
    return slice_speech_to_time_range(Speech(carrier.samples, words), starts_s[first].min(), ends_s[first].max())


def _shift_word_times(words: Sequence[Word], offset_s: float) -> tuple[Word, ...]:
    return tuple(Word(word.text, word.start_s + offset_s, word.end_s + offset_s) for word in words)


def slice_speech_to_time_range(speech: Speech, start_s: float, end_s: float) -> Speech:
    """Keep the samples of a time range, and the words that lie entirely inside it."""
    words = [word for word in speech.words if start_s <= word.start_s and word.end_s <= end_s]
    samples = speech.samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]
    return Speech(samples, _shift_word_times(words, -start_s))


def concatenate_speech(*speeches: Speech) -> Speech:
    """Join the samples, and offset the word times to match."""
    offsets_s = np.cumsum([0, *(speech.duration_s for speech in speeches[:-1])]).tolist()
    words = [
        word
        for speech, offset_s in zip(speeches, offsets_s, strict=True)
        for word in _shift_word_times(speech.words, offset_s)
    ]
    return Speech(np.concatenate([speech.samples for speech in speeches]), tuple(words))


def synthesize_room_tone(duration_s: float, level_db: float = -45) -> Speech:
    """Return white noise with a fixed seed and no words."""
    noise = np.random.default_rng(0).standard_normal(round(duration_s * SAMPLE_RATE), np.float32)
    return Speech(noise * 10 ** (level_db / 20))


def insert_pause_into_speech(speech: Speech, duration_s: float) -> tuple[Speech, float]:
    """Put room tone in the longest word gap near the middle of the first 25 s. Also returns the pause's start."""
    pairs = [pair for pair in pairwise(speech.words) if 8 < pair[0].end_s < 17]
    before, after = max(pairs, key=lambda pair: pair[1].start_s - pair[0].end_s)
    head, tail = (
        slice_speech_to_time_range(speech, 0, before.end_s),
        slice_speech_to_time_range(speech, after.start_s, 25),
    )
    return concatenate_speech(head, synthesize_room_tone(duration_s), tail), before.end_s


def normalize_loudness(speech: Speech) -> Speech:
    """Scale the samples to a standard deviation of 0.05."""
    return replace(speech, samples=speech.samples * (0.05 / speech.samples.std()))


def mix_synthetic_music_into_speech(speech: Speech, snr_db: float) -> Speech:
    """Add plucked arpeggios and a drum at 112 beats per minute, which differ from the training augmentation."""
    rng, times_s = np.random.default_rng(0), np.arange(len(speech.samples)) / SAMPLE_RATE
    note_indices, note_times_s = np.divmod(times_s, 30 / 112)
    semitones = rng.choice([0, 3, 7, 10, 12, 15, 19], int(note_indices[-1]) + 1)[note_indices.astype(int)]
    frequencies_hz = 147 * 2 ** (semitones / 12)
    partials = [
        np.sin(2 * np.pi * harmonic * frequencies_hz * note_times_s) * np.exp(-3 * harmonic * note_times_s) / harmonic
        for harmonic in range(1, 6)
    ]
    drum = (note_indices % 2 == 0) * rng.normal(size=len(times_s)) * np.exp(-40 * note_times_s)
    music: Array = np.sum(partials, 0) + drum
    gain = speech.samples.std() / music.std() * 10 ** (-snr_db / 20)
    return replace(speech, samples=(speech.samples + gain * music).astype(np.float32))
