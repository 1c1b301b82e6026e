"""The scenes that the speed benchmark's Blender cases work on."""

import atexit
import os
from pathlib import Path
from typing import Any

from ... import register


def create_benchmark_scene(rig_name: str) -> Any:
    """Register the add-on, and start a scene with one active character. Returns the `bpy` module.

    `rig_name` is "mannequin", "rigify", or the path of a .blend, of which the largest armature is used.
    """
    import bpy

    from ...blender_addon.demo.mannequin import add_mannequin

    blender: Any = bpy
    atexit.register(os._exit, 0)  # after Rigify has run, Blender hangs at interpreter shutdown
    blender.ops.wm.read_homefile(use_empty=True)
    register()
    if rig_name == "rigify":
        blender.ops.preferences.addon_enable(module="rigify")
        blender.ops.object.armature_human_metarig_add()
        blender.ops.pose.rigify_generate()
    elif rig_name == "mannequin":
        add_mannequin(blender.context.scene.collection)
    else:
        blender.ops.wm.open_mainfile(filepath=str(Path(rig_name).absolute()), load_ui=False)
        armatures = [obj for obj in blender.context.view_layer.objects if obj.type == "ARMATURE"]
        blender.context.view_layer.objects.active = max(armatures, key=lambda armature: len(armature.data.bones))
    return blender


def replace_sequencer_strips(scene: Any, audio_path: Path, text_path: Path | None = None) -> Any:
    """Replace the timeline's strips with this line's, without involving the engine. Returns the sound strip."""
    from ...blender_addon.sequencer.sound import add_sound_strip
    from ...blender_addon.sequencer.subtitles import add_text_strips
    from ...core.text.files import read_subtitle_cues_from_file

    scene.sequence_editor_clear()
    scene.frame_start = scene.frame_end = 1
    strip = add_sound_strip(scene, audio_path, 1)
    if text_path:
        add_text_strips(scene, read_subtitle_cues_from_file(text_path), 1, text_path.name)
    return strip


def delete_all_takes(scene: Any) -> None:
    """Delete the takes of every armature, so that each measurement starts from the same state."""
    from ...blender_addon.animation.takes import delete_take

    for armature in [obj for obj in scene.objects if obj.type == "ARMATURE"]:
        while armature.cospeech.takes:
            delete_take(armature, scene, armature.cospeech.takes[-1])
