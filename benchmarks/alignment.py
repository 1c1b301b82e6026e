"""Measure the aligner's word start errors against published timings, and its CPU time.

python benchmarks/alignment.py DATA_DIRECTORY

DATA_DIRECTORY holds `speech/`, a library in the layout of docs/composer.md, and recordings in `paired/` and `cases/`.
Only the library's test split is used, which the viseme network was not trained on.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from difflib import SequenceMatcher
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from cospeech.core.alignment import viseme_alignment
from cospeech.core.alignment.cache import CACHE_DIRECTORY_VARIABLE
from cospeech.core.alignment.word_timing import align_transcript_to_audio, warm_up_aligner
from cospeech.core.audio.decoding import read_audio
from cospeech.core.downloads import ALIGNER_MODEL, DownloadableModel
from cospeech.core.speech import SAMPLE_RATE, Cue, Speech, Word
from cospeech.core.text.files import read_subtitle_cues_from_file
from cospeech.core.text.words import group_words_into_cues, join_words
from cospeech.training.composer.passages import select_speaker_split

_MAX_DURATION_S = 45
_MAX_CUE_OFFSET_S = 0.4


def load_speech_with_true_word_times(audio_path: Path, text_path: Path) -> Speech:
    """Read a recording with its published word times, truncated at a word boundary near `_MAX_DURATION_S`."""
    all_words = [word for cue in read_subtitle_cues_from_file(text_path) for word in cue.words]
    words = [word for word in all_words if word.end_s < _MAX_DURATION_S]
    end_index = round(all_words[len(words)].start_s * SAMPLE_RATE) if len(words) < len(all_words) else None
    return Speech(read_audio(audio_path)[:end_index].copy(), tuple(words))


def simulate_jittered_subtitle_cues(reference: Speech) -> list[Cue]:
    """Group the words into cues, and offset each cue boundary randomly, as in real subtitles."""
    rng, subtitles = np.random.default_rng(0), list[Cue]()
    for cue in group_words_into_cues(reference.words):
        offsets_s = rng.uniform(-_MAX_CUE_OFFSET_S, _MAX_CUE_OFFSET_S, 2)
        subtitles.append(Cue(cue.text, *np.sort(np.add(offsets_s, (cue.words[0].start_s, cue.words[-1].end_s)))))
    return subtitles


def align_subtitles_with_whisper(reference: Speech) -> Speech:
    """Align as for unclear audio or another language."""
    with patch.object(viseme_alignment, "_MAX_CONFIRMED_DEFICIT", 0):
        return align_transcript_to_audio(reference.samples, simulate_jittered_subtitle_cues(reference))


def estimate_word_times_without_aligner(reference: Speech) -> Speech:
    """Run the fallback that applies to such audio when Whisper is not downloaded."""
    with patch.object(DownloadableModel, "find_local_directory", return_value=None):
        return align_subtitles_with_whisper(reference)


_METHODS: dict[str, Callable[[Speech], Speech]] = {
    "Subtitles": lambda speech: align_transcript_to_audio(speech.samples, simulate_jittered_subtitle_cues(speech)),
    "Plain text": lambda speech: align_transcript_to_audio(
        speech.samples, [Cue(join_words(word.text for word in speech.words))]
    ),
    "No text": lambda speech: align_transcript_to_audio(speech.samples),
    "Subtitles, Whisper only": align_subtitles_with_whisper,
    "Subtitles, no aligner": estimate_word_times_without_aligner,
}


def compute_word_start_errors_ms(actual: tuple[Word, ...], expected: tuple[Word, ...]) -> list[float]:
    """Return one absolute error for each word that the two sequences have in common."""
    actual_texts, expected_texts = (
        ["".join(filter(str.isalnum, word.text.lower())) for word in words] for words in (actual, expected)
    )
    blocks = SequenceMatcher(None, actual_texts, expected_texts, autojunk=False).get_matching_blocks()
    return [
        1000 * abs(actual[block.a + offset].start_s - expected[block.b + offset].start_s)
        for block in blocks
        for offset in range(block.size)
    ]


def load_alignment_test_recordings(data_directory: Path, speaker_count: int) -> dict[str, list[Speech]]:
    """Load one LibriSpeech recording for each reader, and three recordings from other sources."""
    library, cases = data_directory / "speech", data_directory / "cases/speech"
    entries = sorted(json.loads((library / "index.json").read_bytes()), key=lambda entry: entry["speaker"])
    entries = list({entry["speaker"]: entry for entry in entries if entry["has_word_timings"]}.values())
    entries = [entry for entry in entries if select_speaker_split(entry["speaker"]) == "test"]
    conversation = data_directory / "paired/2_scott_0_1_1"
    return {
        "LibriSpeech": [
            load_speech_with_true_word_times(library / entry["file"], library / entry["transcript"])
            for entry in entries[:speaker_count]
        ],
        "Others": [
            load_speech_with_true_word_times(cases / "austen_librivox.wav", cases / "austen_librivox.words.json"),
            load_speech_with_true_word_times(cases / "mary_short.wav", cases / "mary_short.TextGrid"),
            load_speech_with_true_word_times(conversation.with_suffix(".wav"), conversation.with_suffix(".TextGrid")),
        ],
    }


def main() -> None:
    """Print a Markdown table with one row for each dataset and kind of text."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory with speech/, cases/ and paired/")
    parser.add_argument("--speakers", type=int, default=30)
    arguments = parser.parse_args()
    datasets = load_alignment_test_recordings(arguments.data_directory, arguments.speakers)
    torch.set_num_threads(1)
    ALIGNER_MODEL.require_downloaded_model_directory()
    warm_up_aligner()
    viseme_alignment.compute_sound_probabilities(np.zeros(SAMPLE_RATE, np.float32))
    print("| Recordings | Text | Words found | Median error | 90th percentile | CPU s for 60 s |\n" + "|---" * 6 + "|")
    for dataset_name, references in datasets.items():
        word_count = sum(len(reference.words) for reference in references)
        duration_minutes = sum(reference.duration_s for reference in references) / 60
        for method_name, compute_word_times in _METHODS.items():
            with tempfile.TemporaryDirectory() as os.environ[CACHE_DIRECTORY_VARIABLE]:
                start_s = time.process_time()
                errors_ms = [
                    error_ms
                    for reference in references
                    for error_ms in compute_word_start_errors_ms(compute_word_times(reference).words, reference.words)
                ]
                cpu_s_per_minute = (time.process_time() - start_s) / duration_minutes
            median_ms, percentile_90_ms = np.percentile(errors_ms, [50, 90])
            print(
                f"| {dataset_name} | {method_name} | {len(errors_ms)} of {word_count} | {median_ms:.0f} ms "
                f"| {percentile_90_ms:.0f} ms | {cpu_s_per_minute:.2f} |"
            )


if __name__ == "__main__":
    main()
