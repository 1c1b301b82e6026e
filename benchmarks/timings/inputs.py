"""The speech that the speed benchmark uses."""

import json
import time
import wave
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from ...core.speech import SAMPLE_RATE, Speech, Word
from ...core.types import Array

_MAX_SOURCE_DURATION_S, _MAX_RECORDING_DURATION_S = 600, 60
_WORDS_PER_CUE = 9
_speech_counter = count()


@dataclass(frozen=True)
class SpeedWorkload:
    """The source speech from `write_concatenated_source_speech`, the sizes to measure, and a directory for temporary
    files."""

    source_path: Path
    durations_s: tuple[float, ...]
    batch_line_count: int
    work_directory: Path

    @property
    def interactive_durations_s(self) -> tuple[float, ...]:
        """The durations of up to ten minutes."""
        return tuple(duration_s for duration_s in self.durations_s if duration_s <= 600)

    def make_uncached_speech(self, duration_s: float) -> Speech:
        """Loop the source from a new offset and add new dither, so that no content-addressed cache matches it."""
        with np.load(self.source_path) as file:
            source_samples, texts, word_times_s = file["samples"], file["words"].tolist(), file["word_times"]
        period_s, rng = len(source_samples) / SAMPLE_RATE, np.random.default_rng()
        offset_s = word_times_s[next(_speech_counter) * 97 % len(word_times_s), 0]
        samples = np.resize(np.roll(source_samples, -round(offset_s * SAMPLE_RATE)), round(duration_s * SAMPLE_RATE))
        samples = (samples + rng.integers(-2, 3, len(samples), np.int16)).astype(np.float32)
        samples /= 2**15
        words = [
            Word(text, start_s, end_s)
            for loop in range(int(duration_s / period_s) + 2)
            for text, (start_s, end_s) in zip(texts, (word_times_s + loop * period_s - offset_s).tolist(), strict=True)
            if start_s >= 0 and end_s <= duration_s
        ]
        return Speech(samples, tuple(words))

    def write_audio_and_transcript_files(
        self, duration_s: float, text_suffix: str = ".srt", subdirectory: str = ""
    ) -> tuple[Path, Path]:
        """Write a new recording and its text. `.txt` has no times, `.srt` cue times, and `.json` word times."""
        speech = self.make_uncached_speech(duration_s)
        audio_path = self.work_directory / subdirectory / f"line {time.time_ns()}.wav"
        audio_path.parent.mkdir(exist_ok=True)
        with wave.open(str(audio_path), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((speech.samples * 2**15).astype("<i2").tobytes())
        cues = [speech.words[start : start + _WORDS_PER_CUE] for start in range(0, len(speech.words), _WORDS_PER_CUE)]
        text_path = audio_path.with_suffix(text_suffix)
        format_text = {".txt": _format_script, ".srt": _format_srt, ".json": _format_whisper_json}[text_suffix]
        text_path.write_text(format_text(cues), "utf-8")
        return audio_path, text_path


def _format_timestamp(time_s: float) -> str:
    return f"{time.strftime('%H:%M:%S', time.gmtime(time_s))},{int(time_s % 1 * 1000):03}"


def _format_script(cues: list[tuple[Word, ...]]) -> str:
    return " ".join(word.text for cue in cues for word in cue)


def _format_srt(cues: list[tuple[Word, ...]]) -> str:
    return "\n".join(
        f"{number}\n{_format_timestamp(cue[0].start_s)} --> {_format_timestamp(cue[-1].end_s)}\n"
        f"{' '.join(word.text for word in cue)}\n"
        for number, cue in enumerate(cues, 1)
    )


def _format_whisper_json(cues: list[tuple[Word, ...]]) -> str:
    segments = [
        {
            "text": " ".join(word.text for word in cue),
            "start": cue[0].start_s,
            "end": cue[-1].end_s,
            "words": [{"word": f" {word.text}", "start": word.start_s, "end": word.end_s} for word in cue],
        }
        for cue in cues
    ]
    return json.dumps({"segments": segments})


def write_concatenated_source_speech(recording_directory: Path, output_path: Path) -> None:
    """Concatenate up to a minute of each recording that has a Whisper JSON beside it, up to ten minutes in total."""
    from ...core.audio.decoding import read_audio
    from ...core.text.files import read_subtitle_cues_from_file

    segments: list[Array] = []
    words: list[Word] = []
    for audio_path in sorted(recording_directory.iterdir()):
        offset_s, text_path = sum(map(len, segments)) / SAMPLE_RATE, audio_path.with_suffix(".json")
        if offset_s < _MAX_SOURCE_DURATION_S and audio_path != text_path and text_path.is_file():
            segments.append(read_audio(audio_path)[: _MAX_RECORDING_DURATION_S * SAMPLE_RATE].copy())
            words += [
                Word(word.text, offset_s + word.start_s, offset_s + word.end_s)
                for cue in read_subtitle_cues_from_file(text_path)
                for word in cue.words
                if word.end_s < len(segments[-1]) / SAMPLE_RATE
            ]
    if not words:
        raise SystemExit(f"{recording_directory} holds no recording with word times in a .json of the same name.")
    samples = (np.concatenate(segments).clip(-1, 1) * 32_000).astype(np.int16)
    word_times_s = [(word.start_s, word.end_s) for word in words]
    np.savez(output_path, samples=samples, words=[word.text for word in words], word_times=word_times_s)
