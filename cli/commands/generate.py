"""Generate gestures for a recording, as a motion file or as BVH."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from ...core.errors import CospeechError
from ...core.gestures import TAGS
from ...core.setting_parser import parse_number_in_range
from ...core.settings import Settings
from ..options import (
    add_cli_option_for_setting,
    add_device_argument,
    add_download_argument,
    add_model_argument,
    add_overwrite_argument,
    make_bounded_number_argparse_type,
)
from ..progress import show_terminal_progress

_DIRECTION_SETTINGS = (
    "style",
    "blend_style",
    "blend",
    "seed",
    "energy",
    "width",
    "handedness",
    "temperature",
    "lower_body",
)
"""The fields that `Settings` and `Direction` have in common."""
_OPTION_OVERRIDES: dict[str, dict[str, Any]] = {
    "seed": {"type": int},  # The range in `Settings` is that of a Blender property, which does not apply here.
    "temperature": {"help": "GesTran's sampling temperature, from 0 (greedy) to 2 (default: the model's own)"},
}
_TAG_NAMES = (*TAGS, "nod", "shake")
_MAX_TAG_TIME_S = 1e6


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of `cospeech generate`. Those that are settings derive from `Settings`."""
    parser.add_argument("audio", type=Path, metavar="AUDIO", help="any sound or video file")
    parser.add_argument(
        "-o", "--output", type=_parse_output_path, required=True, metavar="OUT", help="a .npz or a .bvh file"
    )
    parser.add_argument("--text", metavar="FILE", help="subtitles, a script, or the words (default: transcribe)")
    add_cli_option_for_setting(parser, "speaker", default=Settings.speaker)
    parser.add_argument("--language", metavar="CODE", help="such as en (default: detect)")
    add_model_argument(parser)
    add_device_argument(parser)
    add_download_argument(parser)
    add_overwrite_argument(parser)

    group = parser.add_argument_group("direction")
    for name in _DIRECTION_SETTINGS:
        add_cli_option_for_setting(group, name, **_OPTION_OVERRIDES.get(name, {}))
    group.add_argument("--performer-seed", type=int, metavar="N", help="keep this seed's posture, hand, size and tempo")
    group.add_argument(
        "--turn",
        type=make_bounded_number_argparse_type(-180, 180),
        default=0.0,
        metavar="DEGREES",
        help="the listener's bearing; the character's left is positive",
    )
    group.add_argument(
        "--tag",
        type=_parse_gesture_tag_argument,
        action="append",
        default=[],
        metavar="NAME@START[-END]",
        help=f"a gesture at a time in seconds, such as shrug@2.5 or rest@4-9: {', '.join(_TAG_NAMES)}",
    )


def run_command(arguments: Namespace) -> None:
    """Run the pipeline in this process and write the motion. Notes go to stderr."""
    from ...core.direction import Direction
    from ...core.outputs import write_output_with_overwrite_guard
    from ...core.speech import Tag
    from ...core.text.files import read_cues_from_path_or_text
    from ...engine.jobs import Job, Voice

    if arguments.output.is_dir():
        raise CospeechError(f"--output {arguments.output} is a directory. Name a file to write.")
    cues = read_cues_from_path_or_text(arguments.text)
    voice = Voice(arguments.audio, cues, arguments.speaker, language=arguments.language)
    direction = Direction(
        **{name: value for name in _DIRECTION_SETTINGS if (value := getattr(arguments, name)) is not None},
        performer_seed=arguments.performer_seed,
        turn_rad=math.radians(arguments.turn),
        tags=tuple(Tag(*tag) for tag in arguments.tag),
    )
    with show_terminal_progress() as progress:
        progress("Loading", 0)
        from ...engine import pipeline

        if arguments.download:
            pipeline.download_speech_models(arguments.model, progress)
        [result] = pipeline.run([Job(voice, arguments.model, direction)], arguments.device, progress)
    motion = result.checked_motion()
    with write_output_with_overwrite_guard(arguments.output, arguments.overwrite) as temporary_path:
        if arguments.output.suffix.lower() == ".bvh":
            from ...retarget.bvh import write_bvh

            write_bvh(motion, temporary_path)
        else:
            motion.save(temporary_path)
    for note in result.notes:
        print(note, file=sys.stderr)
    print(f"Wrote {arguments.output}: {motion.duration_s:.1f} s, {len(motion.words)} words.")


def _parse_output_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".npz", ".bvh"):
        raise ArgumentTypeError(f"'{text}' must end in .npz or .bvh")
    return Path(text)


def _parse_gesture_tag_argument(text: str) -> tuple[str, float, float]:
    """Parse NAME@START[-END] into a gesture name and its start and end in seconds."""
    name, _, times = text.partition("@")
    start, _, end = times.partition("-")
    if name.lower() not in _TAG_NAMES:
        raise ArgumentTypeError(f"there is no gesture '{name}'; choose one of: {', '.join(_TAG_NAMES)}")
    try:
        start_s = parse_number_in_range(start, 0, _MAX_TAG_TIME_S)
        return name.lower(), start_s, parse_number_in_range(end or start, start_s, _MAX_TAG_TIME_S)
    except ValueError as error:
        raise ArgumentTypeError(f"'{text}' needs a time in seconds, as in {name}@2.5 or {name}@4-9: {error}") from error
