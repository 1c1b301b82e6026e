"""Animate a mannequin speaking a line, and write an editable .blend and an .mp4 with sound."""

from argparse import ArgumentParser, Namespace
from itertools import count
from pathlib import Path
from typing import Any, cast

from ...core.errors import CospeechError
from ...core.settings import Settings
from ..native_output import discard_native_stdout, hide_egl_errors_from_stderr
from ..options import add_cli_option_for_setting, add_model_argument
from ..progress import show_terminal_progress

_RESOLUTION = (800, 600)


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of `cospeech demo`."""
    parser.add_argument("-o", "--output", type=Path, default=Path("demo"), metavar="DIRECTORY", help="default: demo")
    add_model_argument(parser)
    add_cli_option_for_setting(parser, "style", default=Settings.style)
    add_cli_option_for_setting(parser, "seed", default=Settings.seed)
    parser.add_argument("--no-video", action="store_true", help="write only the .blend, which takes seconds")


def run_command(arguments: Namespace) -> None:
    """Build the demo scene with the add-on's own operators, save it and render it."""
    import bpy

    from ... import blender_addon
    from ...blender_addon.batch.render import render_video
    from ...blender_addon.compat import get_context_scene
    from ...blender_addon.demo.stage import enable_workbench_rendering

    blend_path = _find_unused_blend_path(arguments.output.expanduser().absolute())
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    scene = get_context_scene()
    scene.render.resolution_x, scene.render.resolution_y = _RESOLUTION
    operators: Any = bpy.ops.cospeech  # pyright: ignore[reportAttributeAccessIssue]
    blender_addon.register()
    try:
        print("Generating gestures...", flush=True)
        with discard_native_stdout():
            operators.add_demo_character()
            operators.generate(model=arguments.model, style=arguments.style, seed=arguments.seed)
            _set_up_viewports()
            blend_path.parent.mkdir(parents=True, exist_ok=True)
            bpy.ops.wm.save_as_mainfile(filepath=str(blend_path), compress=True)
        print(f"Wrote {blend_path}", flush=True)
        if not arguments.no_video:
            print("Rendering the video, which takes a minute or two without a GPU...", flush=True)
            enable_workbench_rendering(scene)
            with discard_native_stdout(), hide_egl_errors_from_stderr(), show_terminal_progress() as progress:
                video_path = render_video(scene, blend_path.with_suffix(".mp4"), subtitles=True, progress=progress)
            print(f"Wrote {video_path}")
    except RuntimeError as error:  # Blender raises an operator's error report as a RuntimeError.
        raise CospeechError(str(error).removeprefix("Error: ").strip()) from error
    finally:
        blender_addon.unregister()  # bpy can hang at exit if classes are still registered.


def _set_up_viewports() -> None:
    """Make every 3D view look through the camera, and open the sidebar of the workspace that the file opens in."""
    import bpy

    for screen in bpy.data.screens:
        for area in (area for area in screen.areas if area.type == "VIEW_3D"):
            space = cast(bpy.types.SpaceView3D, area.spaces[0])
            assert space.region_3d
            space.region_3d.view_perspective, space.region_3d.view_camera_zoom = "CAMERA", 0
            # On a screen without a window this leaks, and Blender reports "Not freed memory blocks" at exit.
            if screen == bpy.context.screen:
                space.show_region_ui = True


def _find_unused_blend_path(directory: Path) -> Path:
    """An earlier demo is never overwritten, because the user may have edited it."""
    paths = (directory / f"demo{f'-{number}' if number > 1 else ''}.blend" for number in count(1))
    return next(path for path in paths if not path.exists() and not path.with_suffix(".mp4").exists())
