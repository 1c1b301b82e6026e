"""Blender's mixdown of a scene. As the script of a second process, it takes `-- SAMPLE_RATE BLEND_PATH...`."""

import os
import sys
from pathlib import Path

import bpy
from bpy.types import Scene


def mix_down_scene_to_wav(scene: Scene, path: Path, sample_rate: int) -> None:
    """Write the scene's frame range as 16-bit mono. Raises RuntimeError or TypeError if Blender has no audio."""
    with bpy.context.temp_override(scene=scene, view_layer=scene.view_layers[0]):  # pyright: ignore[reportGeneralTypeIssues]
        bpy.ops.sound.mixdown(
            filepath=str(path),
            container="WAV",
            codec="PCM",
            format="S16",
            channels="MONO",
            mixrate=sample_rate,
            accuracy=128,
        )


def _mix_down_scene_of_blend_file(blend_path: Path, sample_rate: int) -> None:
    """The scene has the name of the file, and the result has its path with the suffix .wav."""
    bpy.ops.wm.open_mainfile(filepath=str(blend_path), load_ui=False, use_scripts=False)
    mix_down_scene_to_wav(bpy.data.scenes[blend_path.stem], blend_path.with_suffix(".wav"), sample_rate)


if __name__ == "__main__":
    sample_rate_text, *blend_paths = sys.argv[sys.argv.index("--") + 1 :]
    for argument in blend_paths:
        _mix_down_scene_of_blend_file(Path(argument), int(sample_rate_text))
    os._exit(0)  # bpy can hang at a normal exit
