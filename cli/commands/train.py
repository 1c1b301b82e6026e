"""Train a model on a corpus, or add a style to a pack."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from ...core.errors import CospeechError
from ...core.models.pack import MANIFEST_FILENAME, Pack
from ...core.models.registry import list_training_task_module_names
from ...core.outputs import guard_directory_against_overwrite, require_outputs_safe_to_overwrite
from ..options import add_device_argument, add_overwrite_argument

TARGETS = (*list_training_task_module_names(), "posture", "face", "speakers", "fgd")
_OUTPUT_PATTERNS = {
    "seeg": ("generator.safetensors", "pack.json"),
    "lexical": ("generator.safetensors", "pack.json"),
    "gestran": ("translator.safetensors", "pack.json"),
    "posture": ("posture.safetensors", "posture.json"),
    "face": ("visemes.safetensors",),
    "speakers": ("embedding.safetensors",),
    **{target: (f"{target}.safetensors",) for target in ("prompter", "tokenizer", "fgd")},
}
"""The files that each target replaces. Any other target is assumed to replace `_PACK_PATTERNS`."""
_PACK_PATTERNS = ("*.safetensors", "*.json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `cospeech train`."""
    parser.add_argument(
        "target", nargs="?", choices=TARGETS, help="seeg needs a prompter first, and gestran a tokenizer"
    )
    parser.add_argument("corpus", type=Path, help="a directory written by `cospeech prepare` or `cospeech compose`")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PACK", help="the pack directory")
    parser.add_argument("--from", dest="base", metavar="PACK", help="add a style to a copy of this model or pack")
    parser.add_argument("--style", metavar="NAME", help="the name of the style that --from adds")
    parser.add_argument("--preset", default="bundled", help="bundled (the default), large or paper")
    parser.add_argument(
        "--set",
        type=parse_key_value_override,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override one setting",
    )
    parser.add_argument("--minutes", type=float, help="train for this long, instead of the preset's budget")
    parser.add_argument("--steps", type=int, help="train for this many steps, instead of the preset's budget")
    parser.add_argument(
        "--zero-shot", type=float, default=0.0, metavar="FRACTION", help="hold out the recordings with the rarest words"
    )
    add_device_argument(parser)
    add_overwrite_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Train one target, or learn a style with `--from` and `--style`."""
    is_specified = (arguments.target is not None, arguments.base is not None, arguments.style is not None)
    if is_specified not in ((True, False, False), (False, True, True)):
        raise CospeechError(f"Either name what to train ({', '.join(TARGETS)}), or give both --from and --style.")
    if arguments.target == "posture":
        from ...training.posture.build import build_posture_model_files

        with guard_directory_against_overwrite(arguments.output, _OUTPUT_PATTERNS["posture"], arguments.overwrite):
            clips = build_posture_model_files(arguments.corpus, arguments.output)
        print(f"Wrote {len(clips.frame_counts)} posture clips and their styles to {arguments.output}.")
        return
    if arguments.target == "face":
        from ...training.face.train import TrainingBudget, train_and_save_lip_sync_model

        if unknown_keys := dict(arguments.set).keys() - {"go_on"}:
            raise CospeechError(f"The only setting of 'face' is go_on, not {', '.join(sorted(unknown_keys))}.")
        warm_start = dict(arguments.set).get("go_on") is True
        with guard_directory_against_overwrite(
            arguments.output, _OUTPUT_PATTERNS["face"], arguments.overwrite or warm_start
        ):
            path = train_and_save_lip_sync_model(
                arguments.corpus, arguments.output, TrainingBudget(arguments.steps, arguments.minutes), warm_start
            )
        print(f"Wrote {path}.")
        return
    if arguments.target == "speakers":
        from ...training.speakers.train import train_and_save_speaker_model

        with guard_directory_against_overwrite(arguments.output, _OUTPUT_PATTERNS["speakers"], arguments.overwrite):
            path = train_and_save_speaker_model(arguments.corpus, arguments.output, arguments.steps)
        print(f"Wrote {path}.")
        return
    from ...training.train import learn_style, load_training_settings, train_named_model

    budget = {name: value for name in ("minutes", "steps") if (value := getattr(arguments, name)) is not None}
    overrides, corpus, output_directory = dict(arguments.set) | budget, arguments.corpus, arguments.output
    if arguments.target:
        target, settings = arguments.target, load_training_settings(arguments.target, arguments.preset, overrides)
        # These runs continue from the files in the directory, so replacing them is what the user asked for.
        is_resumed = (output_directory / "training" / f"{target}.checkpoint").exists()
        overwrite = arguments.overwrite or is_resumed or settings.get("go_on", False) or target == "lexical"
        with guard_directory_against_overwrite(
            output_directory, _OUTPUT_PATTERNS.get(target, _PACK_PATTERNS), overwrite
        ):
            train_named_model(
                target,
                corpus,
                output_directory,
                arguments.preset,
                overrides,
                arguments.device,
                zero_shot_fraction=arguments.zero_shot,
            )
        print(f"Wrote {output_directory}. The loss curves are in {output_directory / 'training'}.")
    else:
        base_directory = Pack.load_model_pack_manifest(arguments.base).directory
        if not (output_directory / MANIFEST_FILENAME).exists():  # `learn_style` never replaces another pack.
            copied_paths = (output_directory / path.name for path in base_directory.iterdir() if path.is_file())
            require_outputs_safe_to_overwrite(copied_paths, arguments.overwrite)
        learn_style(arguments.base, arguments.style, corpus, output_directory, overrides, arguments.device)
        print(
            f"Wrote {output_directory}. Generate with --model {output_directory} --style '{arguments.style.strip()}'."
        )


def parse_key_value_override(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. The value is read as TOML, or else as a plain string."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not KEY=VALUE")
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value
