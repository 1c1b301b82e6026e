"""Check that training learns real motion: overfit one take, or learn a style from the first 70% of a take.

python benchmarks/learning.py style CORPUS [--model seeg|gestran|PACK]
python benchmarks/learning.py reproduce CORPUS [--model seeg|gestran] [--minutes 3] [--set KEY=VALUE ...]
python benchmarks/learning.py tokenizer CORPUS [--model gestran|PACK]

CORPUS is the output of `cospeech prepare`.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from cospeech.cli.commands.train import parse_key_value_override
from cospeech.core.conditioning.conditions import Conditions
from cospeech.core.direction import Direction
from cospeech.core.models.gestran.weights import load_motion_tokenizer
from cospeech.core.models.loading import load_model, select_torch_device
from cospeech.core.models.pack import Pack
from cospeech.core.skeleton import FPS, normalize_vectors
from cospeech.core.speech import Speech, Word
from cospeech.core.types import ignore_progress
from cospeech.training.corpus import Corpus, CorpusEntry, Recording, write_corpus_recording
from cospeech.training.gestran.tokenizer import evaluate_motion_tokenizer
from cospeech.training.losses import compute_bone_angle_errors_deg
from cospeech.training.style.distance import compute_motion_style_distance
from cospeech.training.train import learn_style, train_named_model

_SEEDS = range(5)
_TRAINING_FRACTION = 0.7


def slice_recording_to_frame_range(recording: Recording, start_frame: int, end_frame: int) -> Recording:
    """Keep the frames before `end_frame`, with word times relative to `start_frame` and no direction."""
    words = tuple(
        Word(word.text, word.start_s - start_frame / FPS, word.end_s - start_frame / FPS)
        for word in recording.conditions.words
        if start_frame <= word.start_s * FPS < end_frame
    )
    frames = slice(start_frame, end_frame)
    conditions = Conditions.from_recording(recording.conditions.features[frames], words, np.ones(1))
    return Recording(conditions, recording.vectors[frames].astype(np.float32), recording.meanings[frames])


def write_single_take_corpus(recording: Recording, directory: Path) -> Path:
    """Write a corpus whose training split is `recording`, and return `directory`."""
    write_corpus_recording(directory, "take", recording)
    entry = CorpusEntry("take", "train", "Speaker", "Speaker", len(recording.vectors))
    Corpus(directory, {"Speaker": ""}, [entry]).save_corpus_index()
    return directory


def print_learned_style_distances(recording: Recording, work_directory: Path, model_name: str) -> None:
    """Learn a style from the start of the take, and print each style's distance from the held-out remainder."""
    split_frame, start_s = round(_TRAINING_FRACTION * len(recording.vectors)), time.process_time()
    training = slice_recording_to_frame_range(recording, 0, split_frame)
    held_out = slice_recording_to_frame_range(recording, split_frame, len(recording.vectors))
    corpus_directory = write_single_take_corpus(training, work_directory / "corpus")
    learn_style(model_name, "Learned", corpus_directory, work_directory / "pack")
    print(f"Learned in {time.process_time() - start_s:.0f} CPU s. Distances from the last 30%, {len(_SEEDS)} seeds:")
    model, speech = load_model(work_directory / "pack"), Speech(np.zeros(0), held_out.conditions.words)
    takes_by_style = {"(the first 70%)": [training.vectors]}
    for style in model.pack.styles:
        conditions = [
            Conditions.from_direction(speech, held_out.conditions.features, Direction(style, seed=seed), model.pack)
            for seed in _SEEDS
        ]
        outputs = model.generate_outputs(conditions, _SEEDS, None, ignore_progress)
        takes_by_style[style] = [output.vectors for output in outputs]
    for style, takes in takes_by_style.items():
        posture_deg, statistics_distance = np.mean(
            [compute_motion_style_distance(take, held_out.vectors) for take in takes], 0
        )
        print(f"  {style:16} posture {posture_deg:5.1f} degrees, statistics {statistics_distance:.3f}")


def print_single_take_overfit_errors(
    recording: Recording, work_directory: Path, model_name: str, minutes: float, overrides: dict[str, Any]
) -> None:
    """Train on one take, and print the errors on that take of the model and of the mean pose."""
    recording = slice_recording_to_frame_range(recording, 0, len(recording.vectors))
    corpus_directory = write_single_take_corpus(recording, work_directory / "corpus")
    pack_directory = work_directory / "pack"
    if model_name == "gestran":
        tokenizer_overrides = {name: overrides[name] for name in ("batch_size",) if name in overrides}
        tokenizer_overrides |= {"minutes": minutes / 3, "validations": 1}
        train_named_model("tokenizer", corpus_directory, pack_directory, overrides=tokenizer_overrides)
    overrides = overrides | {"minutes": minutes, "validations": 1}
    train_named_model(model_name, corpus_directory, pack_directory, overrides=overrides)
    [output] = load_model(pack_directory).generate_outputs([recording.conditions], [0], None, ignore_progress)
    mean_pose = normalize_vectors(recording.vectors.mean(0, keepdims=True))
    for name, vectors in (("generated", output.vectors), ("mean pose", mean_pose)):
        errors = compute_bone_angle_errors_deg(torch.from_numpy(vectors), torch.from_numpy(recording.vectors))
        print(f"  {name:16}", _format_metrics(errors))


def _format_metrics(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in metrics.items())


def main() -> None:
    """Run the selected check on each recording of the corpus."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=("style", "reproduce", "tokenizer"))
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="gestran")
    parser.add_argument("--speaker", help="use only this speaker's takes")
    parser.add_argument("--minutes", type=float, default=3.0)
    parser.add_argument("--set", type=parse_key_value_override, action="append", default=[])
    arguments = parser.parse_args()
    corpus = Corpus.load_corpus_index(arguments.corpus)
    for entry in (entry for entry in corpus.entries if arguments.speaker in (None, entry.speaker)):
        print(entry.speaker)
        recording = corpus.read_corpus_recording(entry)
        with TemporaryDirectory() as work_directory:
            if arguments.check == "style":
                print_learned_style_distances(recording, Path(work_directory), arguments.model)
            elif arguments.check == "reproduce":
                overrides = dict(arguments.set)
                print_single_take_overfit_errors(
                    recording, Path(work_directory), arguments.model, arguments.minutes, overrides
                )
            else:
                tokenizer = load_motion_tokenizer(
                    Pack.load_model_pack_manifest(arguments.model).directory, select_torch_device()
                )
                print(" ", _format_metrics(evaluate_motion_tokenizer(tokenizer, [recording.vectors])))


if __name__ == "__main__":
    main()
