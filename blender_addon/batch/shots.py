"""Opening a .blend, finding its character and writing outputs, without a user interface."""

from pathlib import Path

import bpy
from bpy.types import Object

from ...core.errors import CospeechError
from .. import compat, properties
from . import export
from .render import render_video

OUTPUT_SUFFIXES = (".blend", ".mp4", *export.EXPORTERS)
"""In writing order: each format may leave the scene unsuitable for the formats before it."""


def open_blend_file(path: Path) -> None:
    """Open `path`. Its scripts run only in a Blender executable whose preferences enable automatic execution."""
    preferences = bpy.context.preferences
    use_scripts = bool(bpy.app.binary_path and preferences and preferences.filepaths.use_scripts_auto_execute)
    try:
        bpy.ops.wm.open_mainfile(filepath=str(path), load_ui=False, use_scripts=use_scripts)
    except RuntimeError as error:
        raise CospeechError(f"Cannot open {path}: {_get_operator_error_message(error)}") from error


def find_armature(name: str) -> Object:
    """Return the armature called `name`. Without a name: the only one, the only one with a mesh, or the active one."""
    scene = compat.get_context_scene()
    armatures = [obj for obj in scene.objects if obj.type == "ARMATURE"]
    if not armatures:
        raise CospeechError(f"There is no armature in the scene '{scene.name}' of {bpy.data.filepath}.")
    if name:
        candidate_lists = [[obj for obj in armatures if fold(obj.name) == fold(name)] for fold in (str, str.casefold)]
    else:
        skinned = [obj for obj in armatures if export.find_skinned_meshes(obj)]
        active = properties.get_active_armature(bpy.context)
        candidate_lists = [armatures, skinned, [obj for obj in skinned or armatures if obj == active]]
    for candidates in candidate_lists:
        if len(candidates) == 1:
            return candidates[0]
    cause = f"There is no armature called '{name}'" if name else "There are several armatures"
    raise CospeechError(f"{cause}. Name one of these with --armature: {', '.join(obj.name for obj in armatures)}.")


def save_render_or_export_open_scene(armature: Object | None, path: Path, name: str, subtitles: bool = False) -> None:
    """Write the open scene as a .blend or a video, or export `armature` with an animation called `name`."""
    if path.suffix.lower() == ".blend":
        save_blend_copy(path)
    elif path.suffix.lower() == ".mp4":
        render_video(compat.get_context_scene(), path, subtitles=subtitles)
    else:
        assert armature
        export.export_animation(armature, path, name, meshes=True)


def save_blend_copy(path: Path) -> None:
    """Save to `path` without changing which file is open."""
    try:
        bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True)
    except RuntimeError as error:
        cause = _get_operator_error_message(error).replace(
            "Failed to write blendfile", "writing failed. The disk may be full."
        )
        raise CospeechError(f"Cannot save in {path.parent}: {cause}") from error


def _get_operator_error_message(error: RuntimeError) -> str:
    return str(error).strip().removeprefix("Error: ")
