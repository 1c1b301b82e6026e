"""Render unlabelled full-figure filmstrips for a judge who has not seen `key.json`, which holds the answers.

python benchmarks/blind.py pack OTHER_PACK AUDIO... -o SHEETS     pairs: the model, and OTHER_PACK without legs
python benchmarks/blind.py recordings CORPUS AUDIO... -o SHEETS   pairs: the model, and the speaker in the name
python benchmarks/blind.py styles AUDIO... -o SHEETS              each style from the neck down, with the arms hidden
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import bpy
import cospeech
import numpy as np
from cospeech.benchmarks.look import render_frame, set_up_camera
from cospeech.benchmarks.rigs import apply_motion_to_armature
from cospeech.blender_addon.demo.mannequin import add_mannequin
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.core.models.pack import Pack
from cospeech.core.models.posture.legs import compute_root_transforms
from cospeech.core.motion import Motion
from cospeech.retarget.curves import KeyingOptions
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.retarget.solver.inverse_lower_body import build_lower_body_motion
from cospeech.training.corpus import Corpus
from cospeech.training.filmstrip import write_contact_sheet
from mathutils import Vector
from PIL import Image

_KEYING = KeyingOptions(fps=30, start_frame=0)
_STRIP_FRAME_COUNT = 9
_PAIR_STEP_S, _STYLE_STEP_S = 0.5, 1.2


class MannequinRenderer:
    """Plays motions on the mannequin, with a neutral face so that only the body is judged."""

    def __init__(self, hides_arms_and_head: bool) -> None:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self.armature, self.hides_arms_and_head = add_mannequin(bpy.context.collection), hides_arms_and_head
        self.bone_map = map_bones_to_humanoid_roles(read_rest_rig_from_armature(self.armature))
        set_up_camera(bpy.context.scene, self.armature, self.bone_map, np.radians(-15), 200, is_full_figure=True)
        self.camera_location = bpy.context.scene.camera.location.copy()

    def render_motion_strips(self, motion: Motion, strip_times_s: np.ndarray) -> list[list[Image.Image]]:
        """Return one image for each time of `strip_times_s`, which is strips x frames."""
        apply_motion_to_armature(self.armature, self.bone_map, replace(motion, face=None), _KEYING)
        if self.hides_arms_and_head:
            for name in (self.bone_map.left.upper_arm, self.bone_map.right.upper_arm, self.bone_map.head):
                self.armature.pose.bones[name].scale = (0, 0, 0)
        return [self._render_centered_strip(times_s * _KEYING.fps) for times_s in strip_times_s]

    def _render_centered_strip(self, frames: np.ndarray) -> list[Image.Image]:
        """Aim a static camera at the strip's mean position, so that a speaker's position does not identify the row."""
        scene, hips = bpy.context.scene, self.armature.pose.bones[self.bone_map.hips]
        offset = Vector()
        for frame in frames:
            scene.frame_set(round(frame))
            offset += (hips.head - hips.bone.head_local) / len(frames)
        scene.camera.location = self.camera_location + Vector((offset.x, offset.y, 0))
        return [render_frame(scene, frame) for frame in frames]


def space_strip_times(duration_s: float, strip_count: int, step_s: float) -> np.ndarray:
    """Return strips x frames, spread evenly over the take without regard to its content."""
    offsets_s = step_s * np.arange(_STRIP_FRAME_COUNT)
    return np.linspace(1, duration_s - offsets_s[-1] - 1, strip_count)[:, None] + offsets_s


def read_recorded_motion(corpus_directory: Path, name: str) -> Motion:
    """Return the corpus's first recording whose speaker occurs in `name`, with its legs if it has any."""
    corpus = Corpus.load_corpus_index(corpus_directory)
    recording = corpus.read_corpus_recording(next(entry for entry in corpus.entries if entry.speaker in name))
    motion = Motion(recording.vectors.astype(np.float32))
    if recording.lower_body is None:
        return motion
    positions = recording.lower_body.astype(float)
    return replace(
        motion, lower_body=build_lower_body_motion(compute_root_transforms(positions), positions, motion.fps)
    )


def write_pair_sheets(arguments: argparse.Namespace, rng: np.random.Generator) -> Iterator[tuple[str, str]]:
    """Write sheets with one take in each of two rows, and yield each file's name with the model's row."""
    renderer = MannequinRenderer(hides_arms_and_head=False)
    is_model_on_top = rng.permutation(len(arguments.audio) * arguments.strips) % 2 == 0
    for audio_index, audio_path in enumerate(arguments.audio):
        take = cospeech.generate(audio_path, model=arguments.model, seed=audio_index)
        if arguments.comparison == "pack":
            other = cospeech.generate(audio_path, model=arguments.other, seed=audio_index, lower_body=False)
        else:
            other = read_recorded_motion(arguments.other, audio_path.stem)
        strip_times_s = space_strip_times(min(take.duration_s, other.duration_s), arguments.strips, _PAIR_STEP_S)
        strips = [renderer.render_motion_strips(motion, strip_times_s) for motion in (take, other)]
        for index, (times_s, *rows) in enumerate(
            zip(strip_times_s, *strips, strict=True), audio_index * len(strips[0])
        ):
            top, bottom = rows if is_model_on_top[index] else rows[::-1]
            path = arguments.output / f"{index:02}.png"
            write_contact_sheet(top + bottom, [*times_s, *times_s], take.words, path, _STRIP_FRAME_COUNT)
            yield path.name, "top" if is_model_on_top[index] else "bottom"


def write_style_sheets(arguments: argparse.Namespace, rng: np.random.Generator) -> Iterator[tuple[str, str]]:
    """Write one sheet for each recording and style, and yield each file's name with its style."""
    renderer = MannequinRenderer(hides_arms_and_head=True)
    styles = list(Pack.load_model_pack_manifest(arguments.model).styles)
    for audio_index, audio_path in enumerate(arguments.audio):
        for index, style in enumerate(rng.permutation(styles).tolist()):
            take = cospeech.generate(audio_path, model=arguments.model, style=style, seed=audio_index)
            strip_times_s = space_strip_times(take.duration_s, 2, _STYLE_STEP_S)
            images = [image for row in renderer.render_motion_strips(take, strip_times_s) for image in row]
            path = arguments.output / f"{audio_index}-{index}.png"
            write_contact_sheet(images, strip_times_s.ravel().tolist(), (), path, _STRIP_FRAME_COUNT)
            yield path.name, style


def main() -> None:
    """Write the sheets and their key."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    subparsers = parser.add_subparsers(dest="comparison", required=True)
    for name in ("pack", "recordings", "styles"):
        subparser = subparsers.add_parser(name)
        if name != "styles":
            subparser.add_argument("other", type=Path)
            subparser.add_argument("--strips", type=int, default=10, help="pairs for each audio file")
        subparser.add_argument("audio", type=Path, nargs="+")
        subparser.add_argument("--model", default="seeg")
        subparser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    write_sheets = write_style_sheets if arguments.comparison == "styles" else write_pair_sheets
    key = dict(write_sheets(arguments, np.random.default_rng(0)))
    (arguments.output / "key.json").write_text(json.dumps(key, indent=2))


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # bpy can hang at interpreter shutdown
