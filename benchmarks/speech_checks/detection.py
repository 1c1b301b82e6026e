"""Compare Silero VAD with a pitch and loudness heuristic at telling speech from music and noise.

python -m benchmarks.speech_checks.detection SPEECH_LIBRARY --music DIRECTORY... --effects DIRECTORY...
"""

import argparse
from pathlib import Path

import numpy as np
from cospeech.core.audio.decoding import read_audio
from cospeech.core.speech import SAMPLE_RATE
from cospeech.core.types import Array
from cospeech.engine.speech_detection import is_speech, sample_loud_audio_excerpts
from numpy.lib.stride_tricks import sliding_window_view

from . import material

_WINDOW_SAMPLES, _HOP_SAMPLES, _FFT_SIZE = 768, 320, 1024
_SPEECH_BAND = slice(200 * _FFT_SIZE // SAMPLE_RATE, 4000 * _FFT_SIZE // SAMPLE_RATE)
_PITCH_LAGS = slice(2 * SAMPLE_RATE // 500, 2 * SAMPLE_RATE // 65)
_MIN_HEURISTIC_SCORE = 0.02


def is_speech_by_heuristic(samples: Array) -> bool:
    """The baseline: the fraction of loud steps with a gliding pitch, times the median fraction of quiet steps."""
    excerpts = sample_loud_audio_excerpts(samples, SAMPLE_RATE + _WINDOW_SAMPLES, 60)
    frames = sliding_window_view(excerpts, _WINDOW_SAMPLES, 1)[:, ::_HOP_SAMPLES]
    spectra = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW_SAMPLES), _FFT_SIZE))[..., : _SPEECH_BAND.stop]
    spectra[..., : _SPEECH_BAND.start] = 0
    level = np.linalg.norm(spectra, axis=-1)  # excerpts x steps
    peak = np.percentile(level, 90, axis=1, keepdims=True)
    is_loud, is_quiet = level > 0.3 * peak, level < 0.25 * peak
    autocorrelation = np.fft.irfft(spectra, 2 * _FFT_SIZE)
    period = autocorrelation[..., _PITCH_LAGS].argmax(-1) + _PITCH_LAGS.start
    is_pitched = is_loud & (autocorrelation[..., _PITCH_LAGS].max(-1) > 0.25 * autocorrelation[..., 0])
    log_period_deltas = np.diff(np.log(period))
    before, after = log_period_deltas[:, :-1], log_period_deltas[:, 1:]
    change = np.abs(before + after)
    is_gliding = is_pitched[:, :-2] & is_pitched[:, 2:] & (before * after > 0) & (change > 0.012) & (change < 0.2)
    return is_gliding.sum() / max(is_loud.sum(), 1) * np.median(is_quiet.mean(1)) > _MIN_HEURISTIC_SCORE


def decode_audio_files_matching_pattern(directories: list[Path], pattern: str) -> list[Array]:
    """Decode the files that match `pattern`."""
    return [read_audio(path) for directory in directories for path in sorted(directory.rglob(pattern))]


def main() -> None:
    """Print a Markdown table of the correct classifications for each kind of sound."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="a speech library in the layout of docs/composer.md")
    parser.add_argument("--music", type=Path, nargs="+", required=True, help="directories with .ogg music")
    parser.add_argument("--effects", type=Path, nargs="+", required=True, help="directories with .wav sound effects")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    entries = material.list_reader_entries(arguments.library)[1::2]
    speech = [clip.samples for clip in material.load_speech_clips(arguments.library, entries)]
    music = decode_audio_files_matching_pattern(arguments.music, "*.ogg")
    noises = [material.synthesize_noise(5 * SAMPLE_RATE, exponent, rng) for exponent in np.linspace(0, 2, 9)]

    def mix_backgrounds_into_speech_clips(backgrounds: list[Array]) -> list[Array]:
        halves = [sound[len(sound) // 2 :] for sound in backgrounds]
        return [
            material.mix_background_into_audio(clip, halves[index % len(halves)], 5)
            for index, clip in enumerate(speech)
        ]

    datasets = {
        "Clean speech": (speech, True),
        "One second of speech": ([clip[SAMPLE_RATE // 2 :][:SAMPLE_RATE] for clip in speech], True),
        "Speech 5 dB above noise": (mix_backgrounds_into_speech_clips(noises), True),
        "Speech 5 dB above music": (mix_backgrounds_into_speech_clips(music), True),
        "Simulated whispering": ([material.simulate_whispering(clip, rng) for clip in speech], True),
        "Music": (music, False),
        "Sound effects": (decode_audio_files_matching_pattern(arguments.effects, "*.wav"), False),
        "Steady noise": (noises, False),
    }
    print("| Sound | Count | Heuristic correct | Silero VAD correct |\n" + "|---" * 4 + "|")
    for name, (sounds, expected) in datasets.items():
        counts = [sum(detect(sound) == expected for sound in sounds) for detect in (is_speech_by_heuristic, is_speech)]
        print(f"| {name} | {len(sounds)} | {counts[0]} | {counts[1]} |", flush=True)


if __name__ == "__main__":
    main()
