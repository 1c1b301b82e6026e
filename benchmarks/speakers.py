"""Measure speaker detection on dialogues spliced from readers that the embedding was not trained on.

python -m benchmarks.speakers SPEECH_LIBRARY [--split validation] [--transcribe 12]
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cospeech.core.alignment.word_timing import align_subtitle_cues_to_audio
from cospeech.core.speakers.diarization import cluster_cues_by_step_embeddings
from cospeech.core.speakers.network import load_speaker_network
from cospeech.core.speakers.transcription import split_speech_into_short_segments, transcribe_dialogue
from cospeech.core.speech import SAMPLE_RATE, Cue, Speech
from cospeech.core.text.timestamps import shift_time_intervals
from cospeech.core.text.words import group_words_into_cues
from cospeech.core.types import Array
from cospeech.training.composer.passages import read_speech_library
from scipy import signal
from scipy.optimize import linear_sum_assignment

from .speech_checks import material

_MIN_TURN_S, _MAX_TURN_S, _MAX_GAP_S, _MAX_DIALOGUE_S = 1.0, 6.0, 0.5, 60.0
_TRIO_COUNT = 40


class Dialogue(NamedTuple):
    """Each turn is a cue with the published word times and the true speaker."""

    samples: Array
    turns: list[Cue]


def iterate_speech_turns(speech: Speech, rng: np.random.Generator) -> Iterator[Speech]:
    """Yield consecutive turns of 1 to 6 s at equal loudness, cut between words, so mostly within sentences."""
    words = list(speech.words)
    while words and words[-1].end_s - words[0].start_s >= _MIN_TURN_S:
        start_s, duration_s = words[0].start_s, rng.uniform(_MIN_TURN_S, _MAX_TURN_S)
        word_count = max(
            sum(word.end_s - start_s <= duration_s for word in words[:60]),
            1 + sum(word.end_s - start_s < _MIN_TURN_S for word in words[:60]),
        )
        turn_words, words = tuple(words[:word_count]), words[word_count:]
        samples = speech.samples[round(start_s * SAMPLE_RATE) : round(turn_words[-1].end_s * SAMPLE_RATE)]
        yield Speech(samples * np.float32(0.05 / samples.std()), shift_time_intervals(turn_words, -start_s))


def splice_dialogue(speeches: Sequence[Speech], rng: np.random.Generator) -> Dialogue:
    """Let the readers take turns, with gaps of 0 to 0.5 s, until one of them has no speech left."""
    chunks, turns, time_s = [], [], 0.0
    for index, reader_turns in cycle(enumerate([iterate_speech_turns(speech, rng) for speech in speeches])):
        if time_s > _MAX_DIALOGUE_S or not (turn := next(reader_turns, None)):
            break
        turns.append(Cue("", time_s, time_s + turn.duration_s, str(index), shift_time_intervals(turn.words, time_s)))
        chunks += [turn.samples, np.zeros(round(rng.uniform(0, _MAX_GAP_S) * SAMPLE_RATE), np.float32)]
        time_s = sum(map(len, chunks)) / SAMPLE_RATE
    return Dialogue(np.concatenate(chunks), turns)


def simulate_telephone_line(samples: Array, rng: np.random.Generator) -> Array:
    """Keep 300 to 3400 Hz, add noise 25 dB below the speech, and quantize to 8-bit mu-law at 8 kHz."""
    noisy = material.mix_background_into_audio(samples, material.synthesize_noise(len(samples), 0, rng), 25)
    band_pass = signal.butter(6, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")
    narrow = signal.resample_poly(signal.sosfilt(band_pass, noisy), 1, 2)
    codes = np.round(127 * np.log1p(255 * np.abs(narrow)) / np.log(256))
    return signal.resample_poly(np.sign(narrow) * (256 ** (codes / 127) - 1) / 255, 2, 1).astype(np.float32)


CONDITIONS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "Clean": lambda samples, _: samples,
    "Noise 15 dB below": lambda samples, rng: material.mix_background_into_audio(
        samples, material.synthesize_noise(len(samples), 1, rng), 15
    ),
    "Telephone": simulate_telephone_line,
    "Telephone in a reverberant room": material.simulate_telephone_in_room,
}


def assign_speakers_to_units(dialogue: Dialogue, embeddings: Array, cues: Sequence[Cue]) -> list[Cue]:
    """Return a cue for each word or line of `cues`, with its detected speaker."""
    speaker_count = len({turn.speaker for turn in dialogue.turns})
    labels = np.concatenate(cluster_cues_by_step_embeddings(embeddings, cues, speaker_count))
    units = [unit for cue in cues for unit in cue.words or [cue]]
    return [Cue("", unit.start_s, unit.end_s, str(label)) for unit, label in zip(units, labels, strict=True)]


def measure_correct_speech_s(dialogue: Dialogue, cues: Sequence[Cue]) -> tuple[float, float]:
    """Return the duration of the words that go to the right speaker, under the best naming, and that of all words.

    A true word gets the speaker of the nearest of `cues`, as in generation.
    """
    speaker_count = len({turn.speaker for turn in dialogue.turns})
    labels = np.unique([cue.speaker for cue in cues], return_inverse=True)[1]
    starts_s, ends_s = np.array([(cue.start_s, cue.end_s) for cue in cues]).T
    confusion_s = np.zeros((speaker_count, speaker_count))
    for turn in dialogue.turns:
        for word in turn.words:
            middle_s = (word.start_s + word.end_s) / 2
            nearest = np.maximum(starts_s - middle_s, middle_s - ends_s).argmin()
            confusion_s[int(turn.speaker), labels[nearest]] += word.end_s - word.start_s
    return confusion_s[linear_sum_assignment(-confusion_s)].sum(), confusion_s.sum()


def list_subtitle_cues(dialogue: Dialogue) -> list[Cue]:
    """Return lines of one speaker each, with neither names nor word times."""
    return [replace(cue, words=()) for turn in dialogue.turns for cue in group_words_into_cues(turn.words)]


def splice_dialogues_by_kind(library: Path, split: str) -> dict[str, list[Dialogue]]:
    """Return a dialogue for every pair of the split's readers, and for some trios."""
    sexes = {row["speaker"]: row["sex"] for row in json.loads((library / "index.json").read_bytes())}
    readers = {item.speaker: item.speech for item in read_speech_library(library) if item.split == split}
    rng, pairs, trios = np.random.default_rng(0), list(combinations(readers, 2)), list(combinations(readers, 3))
    groups = {
        "Same sex": [pair for pair in pairs if sexes[pair[0]] == sexes[pair[1]]],
        "Man and woman": [pair for pair in pairs if sexes[pair[0]] != sexes[pair[1]]],
        "Three speakers": [trios[index] for index in rng.permutation(len(trios))[:_TRIO_COUNT]],
    }
    return {
        kind: [splice_dialogue([readers[name] for name in names], rng) for names in group]
        for kind, group in groups.items()
    }


def format_accuracy_cell(durations_s: list[tuple[float, float]]) -> str:
    """Return the percentage of speech with the right speaker, and the count of dialogues in which it is below 80%."""
    correct_s, total_s = np.array(durations_s).T
    return f"{correct_s.sum() / total_s.sum():.1%} ({(correct_s < 0.8 * total_s).sum()} of {len(total_s)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--split", default="test", choices=("validation", "test"))
    parser.add_argument("--transcribe", type=int, default=0, metavar="N", help="transcribe N dialogues of each row")
    arguments, rng = parser.parse_args(), np.random.default_rng(1)
    dialogues_by_kind = splice_dialogues_by_kind(arguments.library, arguments.split)
    print("| Sound | Speakers | Subtitles | Audio only | Transcribed |\n" + "|---" * 5 + "|")
    for condition, degrade_audio in CONDITIONS.items():
        for kind, dialogues in dialogues_by_kind.items():
            columns: tuple[list[tuple[float, float]], ...] = ([], [], [])
            is_transcribed_row = condition in ("Clean", "Telephone") and kind != "Three speakers"
            transcribed_indices = rng.permutation(len(dialogues))[: arguments.transcribe * is_transcribed_row]
            for index, dialogue in enumerate(dialogues):
                samples = degrade_audio(dialogue.samples, rng)
                embeddings = load_speaker_network().compute_step_embeddings(samples)
                texts = list_subtitle_cues(dialogue), [Cue("", words=split_speech_into_short_segments(samples))]
                results = [assign_speakers_to_units(dialogue, embeddings, cues) for cues in texts]
                if index in transcribed_indices:
                    results.append(list(transcribe_dialogue(samples, 2, align_subtitle_cues_to_audio)))
                for column, cues in zip(columns, results, strict=False):
                    column.append(measure_correct_speech_s(dialogue, cues))
            cells = (format_accuracy_cell(column) if column else "" for column in columns)
            print(f"| {condition} | {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
