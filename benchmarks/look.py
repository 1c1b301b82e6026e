"""Render a motion on a skinned character as a contact sheet, with the words under the frames.

python benchmarks/look.py mannequin|RIG_FILE MOTION.npz... -o SHEET.png [--times 1 4:6:0.2] [--blind] [--full]
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import bpy
import numpy as np
from cospeech.benchmarks.rigs import apply_motion_to_armature, find_deforming_bone, load_armature
from cospeech.blender_addon.demo import stage
from cospeech.blender_addon.demo.mannequin import add_mannequin
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.core.motion import Motion
from cospeech.retarget.curves import KeyingOptions
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.retarget.rig import BoneMap
from cospeech.training.filmstrip import write_contact_sheet
from mathutils import Matrix, Vector
from PIL import Image

_DATA_NAME = "Contact Sheet"
_FOREARM_COLOR, _BODY_COLOR = (0.86, 0.62, 0.42, 1), (0.42, 0.16, 0.12, 1)


def set_up_camera(
    scene: Any, armature: Any, bone_map: BoneMap, azimuth_rad: float, width_px: int, is_full_figure: bool = False
) -> None:
    """Frame the range from hanging fingertips, or from the feet, to a raised hand, for any scale and heading."""
    left_shoulder, right_shoulder, elbow, wrist = (
        armature.matrix_world @ armature.data.bones[name].head_local
        for name in (bone_map.left.upper_arm, bone_map.right.upper_arm, bone_map.left.forearm, bone_map.left.hand)
    )
    arm_length, up = (elbow - left_shoulder).length + (wrist - elbow).length, Vector((0, 0, 1))
    forward = Matrix.Rotation(azimuth_rad, 3, "Z") @ (left_shoulder - right_shoulder).cross(up).normalized()
    target = (left_shoulder + right_shoulder) / 2 - 0.27 * arm_length * up
    distance, aspect_ratio = 6.2 * arm_length, 0.92
    if is_full_figure:
        rig = read_rest_rig_from_armature(armature)
        heights = (rig.skin_points if len(rig.skin_points) else rig.heads) @ rig.world[2, :3] + rig.world[2, 3]
        target.z, distance, aspect_ratio = (heights.min() + heights.max()) / 2, 2.75 * float(np.ptp(heights)), 1.4
    camera = bpy.data.cameras.new(_DATA_NAME)
    camera.lens, camera.clip_start, camera.clip_end = 85, arm_length / 10, arm_length * 100
    scene.camera = stage.create_object_aimed_at_target(camera, target + distance * (forward + 0.6 / 6.2 * up), target)
    scene.collection.objects.link(scene.camera)
    stage.enable_workbench_rendering(scene)
    scene.world = bpy.data.worlds.new(_DATA_NAME)
    scene.world.color = (0.03, 0.07, 0.09)
    render = scene.render
    render.resolution_x, render.resolution_y, render.resolution_percentage = (
        width_px,
        round(aspect_ratio * width_px),
        100,
    )
    render.use_sequencer = render.use_compositing = render.film_transparent = False
    render.use_simplify, render.simplify_subdivision_render = True, 0
    render.image_settings.file_format = "PNG"


def apply_vertex_colors(scene: Any, armature: Any, bone_map: BoneMap) -> None:
    """Color the forearms and hands light and the body dark, for contrast. Imported textures are often missing."""
    arms = (bone_map.left, bone_map.right)
    forearms = [armature.data.bones[find_deforming_bone(armature, arm.forearm)] for arm in arms]
    bone_names = {bone.name for forearm in forearms for bone in (forearm, *forearm.children_recursive)}
    for mesh in (obj for obj in scene.objects if obj.type == "MESH"):
        groups = {group.index for group in mesh.vertex_groups if group.name in bone_names}
        weights = [sum(item.weight for item in vertex.groups if item.group in groups) for vertex in mesh.data.vertices]
        colors = np.where(np.array(weights)[:, None] > 0.5, _FOREARM_COLOR, _BODY_COLOR)
        attributes = mesh.data.color_attributes
        attributes.new(_DATA_NAME, "FLOAT_COLOR", "POINT").data.foreach_set("color", colors.ravel())
        attributes.active_color = attributes[_DATA_NAME]
    scene.display.shading.color_type = "VERTEX"


def render_frame(scene: Any, frame: float) -> Image.Image:
    """Render the nearest whole frame as an RGB image."""
    scene.frame_set(round(frame))
    with TemporaryDirectory() as directory:
        scene.render.filepath = str(Path(directory, "frame.png"))
        bpy.ops.render.render(write_still=True)
        return Image.open(scene.render.filepath).convert("RGB")


def parse_time_or_time_range(text: str) -> list[float]:
    """Parse `SECONDS` or `START:END:STEP`."""
    values = [float(value) for value in text.split(":")]
    return np.arange(*values).tolist() if len(values) > 1 else values


def main() -> None:
    """Write one contact sheet for each motion file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig", help="'mannequin', or a .blend, .fbx, .glb or .vrm")
    parser.add_argument("motions", type=Path, nargs="+", help="with several, each is written to SHEET-NAME.png")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument(
        "--times", type=parse_time_or_time_range, nargs="+", help="seconds, or START:END:STEP (default: 24 frames)"
    )
    parser.add_argument("--blind", action="store_true", help="omit the words")
    parser.add_argument("--full", action="store_true", help="show the full figure")
    parser.add_argument("--turn", type=float, default=-20, help="the camera's azimuth in degrees; 0 is the front")
    parser.add_argument("--size", type=int, default=300, help="a frame's width in pixels")
    parser.add_argument("--columns", type=int, default=6)
    arguments = parser.parse_args()

    bpy.ops.wm.read_factory_settings(use_empty=True)
    is_mannequin = arguments.rig == "mannequin"
    armature = add_mannequin(bpy.context.collection) if is_mannequin else load_armature(Path(arguments.rig))
    scene, bone_map, keying = (
        bpy.context.scene,
        map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature)),
        KeyingOptions(fps=30, start_frame=0),
    )
    set_up_camera(scene, armature, bone_map, np.radians(arguments.turn), arguments.size, arguments.full)
    if not is_mannequin:
        apply_vertex_colors(scene, armature, bone_map)
    for motion_path in arguments.motions:
        motion = Motion.load(motion_path)
        apply_motion_to_armature(armature, bone_map, motion, keying)
        times_s = np.concatenate(arguments.times or [np.linspace(0, motion.duration_s, 24, endpoint=False)]).tolist()
        images = [render_frame(scene, time_s * keying.fps) for time_s in times_s]
        output_path = arguments.output
        if len(arguments.motions) > 1:
            output_path = output_path.with_stem(f"{output_path.stem}-{motion_path.stem}")
        write_contact_sheet(images, times_s, () if arguments.blind else motion.words, output_path, arguments.columns)


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang at interpreter shutdown
