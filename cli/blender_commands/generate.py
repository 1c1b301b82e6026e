"""Generate gestures for the open file, then save, export or render it."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import bpy

from ...blender_addon.batch.shots import OUTPUT_SUFFIXES
from ...blender_addon.headless.generate import ShotOptions, generate_takes_in_open_blend_file
from ...core.errors import CospeechError
from ..options import add_cli_options_for_all_settings, add_download_argument, get_command_line_setting_overrides
from ..progress import show_terminal_progress


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of the Blender command `generate`, which include every setting."""
    add = parser.add_argument
    add(
        "-o",
        "--output",
        "--export",
        "--video",
        type=_parse_output_path,
        action="append",
        default=[],
        metavar="FILE",
        help=f"{', '.join(OUTPUT_SUFFIXES)}; repeat the option for each file",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace the open file, or files changed since; without -o, save the open file",
    )
    add("--subtitles", action="store_true", help="show the text strips in the video")
    add("--armature", default="", metavar="NAME", help="required if the scene has several")
    add("--dialogue", action="store_true", help="every character that has its own speech or speaker set in the panel")
    add("--audio", type=Path, metavar="FILE", help="first add this voice to the timeline, at the scene's first frame")
    add("--frames", type=int, nargs=2, metavar=("START", "END"), help="regenerate only this range of the take")
    add("--update", action="store_true", help="make the take follow edits to its speech, instead of adding a take")
    add_download_argument(parser)
    add_cli_options_for_all_settings(parser)


def run_command(arguments: Namespace) -> None:
    """Convert the arguments to `ShotOptions` and process the open file."""
    if arguments.dialogue and (arguments.audio or arguments.frames):
        raise CospeechError("--dialogue generates each character's whole part, so it excludes --audio and --frames.")
    if arguments.update and (arguments.audio or arguments.frames):
        raise CospeechError("--update finds the changed frames on the timeline, so it excludes --audio and --frames.")
    settings = get_command_line_setting_overrides(arguments)
    for name in ("model", "text"):  # Command-line paths are relative to the working directory, not to the .blend.
        if settings.get(name) and Path(settings[name]).exists():
            settings[name] = str(Path(settings[name]).absolute())
    options = ShotOptions(
        outputs=tuple(arguments.output),
        overwrite=arguments.overwrite,
        subtitles=arguments.subtitles,
        armature=arguments.armature,
        dialogue=arguments.dialogue,
        audio=arguments.audio and arguments.audio.absolute(),
        frame_range=arguments.frames and tuple(arguments.frames),
        download=arguments.download,
        settings=settings,
        update=arguments.update,
    )
    with show_terminal_progress() as progress:
        generate_takes_in_open_blend_file(options, progress)


def _parse_output_path(text: str) -> Path:
    if Path(text).suffix.lower() not in OUTPUT_SUFFIXES:
        raise ArgumentTypeError(f"'{text}' must end in one of {', '.join(OUTPUT_SUFFIXES)}")
    return Path(bpy.path.abspath(text)).expanduser().absolute()
