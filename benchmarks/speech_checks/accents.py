"""Count the notes that correct and wrong scripts get for English with a strong foreign accent.

python -m benchmarks.speech_checks.accents SPEECHOCEAN762_DIRECTORY [--split train]

The corpus is speechocean762 (Zhang et al., Interspeech 2021): sentences read by learners whose first language is
Mandarin. Each adult speaker's first sentence is used, and every third also gets a wrong script.
The threshold of the comparison with silence was chosen on the speakers of `--split train`.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from cospeech.core.alignment.word_timing import align_transcript_to_audio
from cospeech.core.audio.decoding import read_audio
from cospeech.core.downloads import ALIGNER_MODEL
from cospeech.core.speech import Cue

from .material import SpeechClip
from .scripts import COMMON_LINES

_MIN_AGE_YEARS = 18


def read_kaldi_table(path: Path) -> dict[str, str]:
    """Map each line's first field to the rest of the line."""
    return dict(line.split(maxsplit=1) for line in path.read_text().splitlines())


def load_adult_speaker_clips(corpus_directory: Path, split: str) -> list[SpeechClip]:
    """Return the first utterance of each adult speaker. The corpus's upper-case text is converted to sentence case."""
    ages, utterances, audio_paths, texts = (
        read_kaldi_table(corpus_directory / split / name) for name in ("spk2age", "spk2utt", "wav.scp", "text")
    )
    keys = [utterances[speaker].split()[0] for speaker, age in ages.items() if int(age) >= _MIN_AGE_YEARS]
    return [
        SpeechClip(
            read_audio(corpus_directory / audio_paths[key]), f"{texts[key].capitalize().replace(' i ', ' I ')}.", split
        )
        for key in keys
    ]


def main() -> None:
    """Print a Markdown table with one row for each kind of script."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("--split", choices=("train", "test"), default="test")
    arguments = parser.parse_args()
    ALIGNER_MODEL.require_downloaded_model_directory()
    clips = load_adult_speaker_clips(arguments.corpus_directory, arguments.split)
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for index, clip in enumerate(clips):
        scripts = {"Correct": clip.text}
        if index % 6 == 0:
            scripts["Another speaker's text"] = clips[index - 7].text
        elif index % 6 == 3:
            scripts["A common line"] = COMMON_LINES[index // 6 % len(COMMON_LINES)]
        for name, text in scripts.items():
            outcomes[name].append(bool(align_transcript_to_audio(clip.samples, [Cue(text)]).notes))
    print("| Script | Gets a note |\n|---|---|")
    for name, flags in outcomes.items():
        print(f"| {name} | {sum(flags)} of {len(flags)} |")


if __name__ == "__main__":
    main()
