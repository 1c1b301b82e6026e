"""Measure a model on a corpus: FGD, BC, Diversity, SAA and the human range, with a filmstrip."""

import argparse
from pathlib import Path

from ..options import add_device_argument, add_model_argument, add_overwrite_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `cospeech evaluate`."""
    parser.add_argument("corpus", type=Path, help="a directory written by `cospeech prepare` or `cospeech compose`")
    add_model_argument(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("evaluation"),
        metavar="DIRECTORY",
        help="receives metrics.md and filmstrip.png",
    )
    parser.add_argument("--split", choices=("validation", "test", "train"), help="validation, or else test, by default")
    parser.add_argument("--recordings", type=int, default=100, metavar="N", help="use at most N (100); 0 for all")
    parser.add_argument(
        "--autoencoder",
        type=Path,
        metavar="FILE",
        help="Trimodal's checkpoint, or ours; by default the one in the corpus directory",
    )
    parser.add_argument("--prompter", default="seeg", metavar="PACK", help="the pack whose prompter scores SAA")
    parser.add_argument(
        "--windows", action="store_true", help="generate each window alone from its true first frames, as the papers do"
    )
    parser.add_argument("--zero-shot", type=float, metavar="FRACTION", help="use what `train --zero-shot` held out")
    parser.add_argument("--seed", type=int, default=0)
    add_device_argument(parser)
    add_overwrite_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Write metrics.md and filmstrip.png, and print the metrics."""
    import numpy as np

    from ...core.errors import CospeechError
    from ...core.models.loading import load_model
    from ...core.models.pack import Pack
    from ...core.outputs import require_outputs_safe_to_overwrite, write_output_with_overwrite_guard
    from ...training.corpus import Corpus
    from ...training.evaluation import ModelEvaluator, format_markdown_tables
    from ...training.filmstrip import filmstrip
    from ...training.metrics import autoencoder
    from ...training.seeg import prompter
    from ...training.zero_shot import hold_out_rare_words_as_test_split
    from ..progress import show_terminal_progress

    metrics_path, filmstrip_path = arguments.output / "metrics.md", arguments.output / "filmstrip.png"
    require_outputs_safe_to_overwrite([metrics_path, filmstrip_path], arguments.overwrite)
    corpus, prompter_directory = (
        Corpus.load_corpus_index(arguments.corpus),
        Pack.load_model_pack_manifest(arguments.prompter).directory,
    )
    corpus = hold_out_rare_words_as_test_split(corpus, arguments.zero_shot) if arguments.zero_shot else corpus
    if not (prompter_directory / prompter.PROMPTER_FILENAME).exists():
        raise CospeechError(f"{prompter_directory} contains no prompter. Name a SEEG pack, or omit --prompter.")
    autoencoder_path = arguments.autoencoder or corpus.directory / autoencoder.AUTOENCODER_FILENAME
    feature_extractor = (
        autoencoder.GestureAutoencoder.load_autoencoder_checkpoint(autoencoder_path)
        if arguments.autoencoder or autoencoder_path.exists()
        else None
    )
    model = load_model(arguments.model, arguments.device)
    evaluator = ModelEvaluator(
        model,
        corpus,
        prompter.SemanticPrompter.load_pretrained_gesture_classifier(prompter_directory),
        feature_extractor,
        arguments.seed,
        arguments.windows,
    )
    split = arguments.split or (
        "validation" if any(entry.split == "validation" for entry in corpus.entries) else "test"
    )
    with show_terminal_progress() as progress:
        tables, example = evaluator.evaluate_model_on_corpus_split(split, max(arguments.recordings, 0), progress)
    text = format_markdown_tables(tables)
    if not feature_extractor:
        train_command = f"cospeech train fgd {corpus.directory} -o {corpus.directory}"
        text += f"\nFGD and Diversity need --autoencoder, or `{train_command}`.\n"
    with write_output_with_overwrite_guard(metrics_path, arguments.overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    with write_output_with_overwrite_guard(filmstrip_path, arguments.overwrite) as temporary_path:
        filmstrip(example, temporary_path, np.arange(0, min(example.duration_s, 12), 0.4).tolist())
    print(f"{text}\nWrote metrics.md and filmstrip.png in {arguments.output}.")
