"""Count the notes that correct, wrong and overlong scripts get.

python -m benchmarks.speech_checks.scripts SPEECH_LIBRARY [--recording AUDIO WORD_TIMES]

The test split is the first phrase of each reader that no bundled network was trained on, and ten phrases of
`--recording`. The tuning split is the first phrase of each other reader, and the held-out readers' later phrases.
Results are kept in the cache of word times, so a second run is fast.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from cospeech.core.alignment.word_timing import align_transcript_to_audio
from cospeech.core.downloads import ALIGNER_MODEL
from cospeech.core.speech import Cue
from cospeech.core.text.words import parse_spoken_text
from cospeech.core.types import Array

from . import material

COMMON_LINES = (
    "How are you doing today?",
    "I have no idea what that means.",
    "Wait for me!",
    "It was nice to meet you.",
    "No, not really.",
    "Can you tell me what time it is?",
    "Look over there.",
    "I think we should go home now.",
    "Please sit down.",
)
"""Whisper finds these probable whatever it hears, which makes them the hardest wrong scripts."""
_CONDITIONS = ("clean", "noise", "telephone", "babble")


def apply_audio_degradation_to_clip(clips: list[material.SpeechClip], index: int, condition: str) -> Array:
    """Return the samples of `clips[index]` under one of `_CONDITIONS`."""
    samples, rng = clips[index].samples, np.random.default_rng(index)
    if condition == "noise":
        return material.mix_background_into_audio(samples, material.synthesize_noise(len(samples), 1, rng), 5)
    if condition == "telephone":
        noise = material.synthesize_noise(len(samples), 0, rng)
        return material.mix_background_into_audio(material.simulate_telephone_in_room(samples, rng), noise, 12)
    if condition == "babble":
        others = [clips[index - offset].samples for offset in range(1, 6)]
        return material.mix_background_into_audio(
            samples, sum(np.resize(each / each.std(), len(samples)) for each in others), 7
        )
    return samples


def main() -> None:
    """Print a Markdown table with one row for each kind of script."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="a speech library in the layout of docs/composer.md")
    parser.add_argument("--split", choices=("tuning", "test"), default="test")
    parser.add_argument("--readers", type=int, default=100, help="how many of the split's readers to use")
    parser.add_argument("--recording", nargs=2, type=Path, metavar=("AUDIO", "WORD_TIMES"), help="more test speech")
    arguments = parser.parse_args()
    ALIGNER_MODEL.require_downloaded_model_directory()
    entries = material.list_reader_entries(arguments.library)
    held_out_entries = [entry for entry in entries if material.is_held_out_reader(entry)][: arguments.readers]
    if arguments.split == "test":
        clips = material.load_speech_clips(arguments.library, held_out_entries)
    else:
        other_entries = [entry for entry in entries if not material.is_held_out_reader(entry)][: arguments.readers]
        clips = material.load_speech_clips(arguments.library, other_entries)
        clips += material.load_speech_clips(arguments.library, held_out_entries, range(1, 6))
    if arguments.recording:
        entry = {"file": arguments.recording[0], "transcript": arguments.recording[1], "subset": ""}
        clips += material.load_speech_clips(Path(), [entry], range(10))
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for index, clip in enumerate(clips):
        condition, other_text = _CONDITIONS[index % len(_CONDITIONS)], clips[index - 7].text
        samples = apply_audio_degradation_to_clip(clips, index, condition)
        for name in _CONDITIONS:
            audio = apply_audio_degradation_to_clip(clips, index, name)
            outcomes[f"Correct, {name}: gets a note"].append(
                bool(align_transcript_to_audio(audio, [Cue(clip.text)]).notes)
            )
        for name, text in (("Another reader's text", other_text), ("A common line", COMMON_LINES[index % 9])):
            outcomes[f"{name}: gets a note"].append(bool(align_transcript_to_audio(samples, [Cue(text)]).notes))
        name, position = (("end", 1), ("start", 0))[index // len(_CONDITIONS) % 2]
        sentences = [f"{clip.text.rstrip('.')}."]
        sentences.insert(position, f"{other_text.rstrip('.')}.")
        words = align_transcript_to_audio(samples, [Cue(" ".join(sentences))]).words
        is_exact = [word.text for word in words] == parse_spoken_text(sentences[1 - position]).words
        outcomes[f"An unspoken sentence at the {name}: exactly it is omitted"].append(is_exact)
    print("| Script | Count |\n|---|---|")
    for name, flags in sorted(outcomes.items()):
        print(f"| {name} | {sum(flags)} of {len(flags)} |")


if __name__ == "__main__":
    main()
