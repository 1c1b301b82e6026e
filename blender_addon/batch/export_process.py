"""Export of a character from the open scene by a second Blender process, because exporting modifies the scene."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import bpy
from bpy.types import Object

from ...core.errors import CospeechError
from ...core.files import translate_disk_full_error
from ...core.outputs import write_output_with_overwrite_guard
from .. import compat
from ..blender_process import run_script_in_new_blender
from ..task_runner import SteppedTask, TaskStep
from . import export, shots

_WORKER_PATH = Path(__file__).with_name("export_worker.py")
_SCENE_FILENAME = "scene.blend"
_ERROR_PREFIX = "cospeech: "


def export_character_in_steps(armature: Object, path: Path, overwrite: bool) -> SteppedTask[None]:
    """Export the armature, its meshes and its evaluated animation over the scene's frame range to `path`."""
    if path.suffix.lower() not in export.EXPORTERS:
        raise CospeechError(f"Cannot export '{path.name}'. Its name must end in one of {', '.join(export.EXPORTERS)}.")
    library_name = armature.library.name if armature.library else ""
    with (
        write_output_with_overwrite_guard(
            path, overwrite, remedy="turn on Overwrite (overwrite=True, or --overwrite)"
        ) as temporary_path,
        TemporaryDirectory(prefix="cospeech-") as directory,
    ):
        scene_path, log_path = Path(directory, _SCENE_FILENAME), Path(directory, "export.log")
        with translate_disk_full_error(scene_path):
            shots.save_blend_copy(scene_path)
        scene_name, trusts_scripts = compat.get_context_scene().name, "1" if _are_python_drivers_allowed() else ""
        arguments = [scene_path, scene_name, armature.name, library_name, temporary_path, path.stem, trusts_scripts]
        step = TaskStep(f"Exporting {path.name}", 0.5, is_waiting=True, is_background=True)
        if exit_code := (yield from run_script_in_new_blender(_WORKER_PATH, arguments, log_path, step)):
            lines = log_path.read_text("utf-8", "replace").strip().splitlines()
            causes = [line.removeprefix(_ERROR_PREFIX) for line in lines if line.startswith(_ERROR_PREFIX)]
            cause = (causes or [f"Blender exited with code {exit_code}."])[-1]
            raise CospeechError(f"Cannot export {path.name}: {cause}")


def export_character_from_saved_blend(arguments: Sequence[str]) -> int:
    """The second process: open the copy of the scene and export from it. Returns the exit code."""
    scene_path, scene_name, armature_name, library_name, path, animation_name, trusts_scripts = arguments
    try:
        bpy.ops.wm.open_mainfile(filepath=scene_path, load_ui=False, use_scripts=bool(trusts_scripts))
        bpy.data.window_managers[0].windows[0].scene = bpy.data.scenes[scene_name]
        [armature] = (
            obj
            for obj in bpy.data.objects
            if (obj.name, obj.library.name if obj.library else "") == (armature_name, library_name)
        )
        export.export_animation(armature, Path(path), animation_name, meshes=True)
    except Exception as error:
        print(f"{_ERROR_PREFIX}{' '.join(str(error).split())}", flush=True)
        return 1
    return 0


def _are_python_drivers_allowed() -> bool:
    """Whether drivers may run Python: only if that is enabled, and Blender has not blocked it for the open file."""
    preferences = bpy.context.preferences
    return bool(preferences and preferences.filepaths.use_scripts_auto_execute) and not bpy.app.autoexec_fail
