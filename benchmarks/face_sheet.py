"""Render a motion's face in close-up as a filmstrip, with the words under the frames.

python benchmarks/face_sheet.py MOTION.npz mannequin|RIG_FILE... -o SHEET.png [--times 1.5 4:5:0.083] [--blind]
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import bpy
import cospeech
import numpy as np
from cospeech.benchmarks.look import parse_time_or_time_range, render_frame
from cospeech.benchmarks.rigs import load_armature
from cospeech.blender_addon.demo import stage
from cospeech.blender_addon.demo.mannequin import add_mannequin
from cospeech.blender_addon.rig import face_shapes
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.blender_addon.rig.mapping import get_bone_map
from cospeech.core.motion import Motion
from cospeech.retarget.solver.geometry import RestPoseGeometry
from cospeech.training.filmstrip import write_contact_sheet
from mathutils import Vector

SCENE_FPS = 24
_BODY_PARTS = ("right_arm", "left_arm", "fingers", "torso", "head", "lower_body")


def load_character_armature_from_file(source: str) -> Any:
    """Open `source` in an empty scene with the add-on enabled, and return its armature, at rest and active."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    armature: Any = add_mannequin(bpy.context.collection) if source == "mannequin" else load_armature(Path(source))
    cospeech.register()
    if face_shapes.list_meshes_with_unnamed_shape_keys(armature):
        face_shapes.restore_shape_key_names(armature, Path(source))
    if animation := armature.animation_data:
        animation.action = None
    for bone in armature.pose.bones:
        bone.matrix_basis.identity()
    bpy.context.view_layer.objects.active = armature
    bpy.context.scene.render.fps, bpy.context.scene.render.fps_base, bpy.context.scene.frame_start = SCENE_FPS, 1, 0
    return armature


def import_face_only_take(armature: Any, path: Path) -> None:
    """Add the face of the motion file at `path` as a take of the active `armature`. Its body stays at rest."""
    for part in _BODY_PARTS:
        setattr(armature.cospeech, part, False)
    bpy.ops.cospeech.import_motion(filepath=str(path))


def set_up_face_close_up_camera(scene: Any, armature: Any, azimuth_rad: float, width_px: int) -> None:
    """Frame the skin above the head joint, for any scale and heading of the character."""
    rig = read_rest_rig_from_armature(armature)
    geometry = RestPoseGeometry(rig, get_bone_map(armature))
    head, points = geometry.get_bone_head(geometry.bone_map.head), geometry.transform_to_body_space(rig.skin_points)
    height, width = points[:, 2].max() - head[2], np.ptp(points[points[:, 2] > head[2], 0])
    target = head + np.array([0, -0.55, 0.15]) * height
    location = target + 8 * max(height, 0.8 * width) * np.array([np.sin(azimuth_rad), -np.cos(azimuth_rad), 0])
    location, target = (
        armature.matrix_world @ Vector(geometry.origin + geometry.arm_length * geometry.axes @ point)
        for point in (location, target)
    )
    camera, distance = bpy.data.cameras.new("Close-Up"), (location - target).length
    camera.lens, camera.clip_start, camera.clip_end = 230, distance / 2, distance * 2
    scene.camera = stage.create_object_aimed_at_target(camera, location, target)
    scene.collection.objects.link(scene.camera)
    stage.enable_workbench_rendering(scene)
    shading = scene.display.shading
    if any(image.packed_file for image in bpy.data.images):
        shading.color_type = "TEXTURE"
    elif "Mannequin Head" not in scene.objects:  # Textures are missing. Occlusion shows the inside of the mouth.
        shading.color_type, shading.single_color = "SINGLE", (0.8, 0.6, 0.5)
        shading.show_cavity, shading.cavity_type, shading.cavity_ridge_factor = True, "WORLD", 0
        shading.cavity_valley_factor, scene.display.matcap_ssao_distance = 2, distance / 50
        shading.show_specular_highlight = False
    scene.view_settings.exposure = 0.4
    render = scene.render
    render.resolution_x, render.resolution_y, render.resolution_percentage = width_px, width_px, 100
    render.use_sequencer = render.use_compositing = render.film_transparent = False
    render.image_settings.file_format = "PNG"


def main() -> None:
    """Write one sheet. With several characters, each gets its own rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("motion", type=Path)
    parser.add_argument("rigs", nargs="+", help="'mannequin', or a .blend, .fbx, .glb or .vrm")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument(
        "--times", type=parse_time_or_time_range, nargs="+", help="seconds, or START:END:STEP (default: 24 frames)"
    )
    parser.add_argument("--blind", action="store_true", help="omit the words")
    parser.add_argument("--turn", type=float, default=-15, help="the camera's azimuth in degrees; 0 is the front")
    parser.add_argument("--size", type=int, default=200, help="a frame's width in pixels")
    parser.add_argument("--columns", type=int, default=8)
    arguments = parser.parse_args()

    motion = Motion.load(arguments.motion)
    times_s = np.concatenate(arguments.times or [motion.duration_s / 3 + np.arange(24) * 2 / SCENE_FPS]).tolist()
    images = []
    for source in arguments.rigs:
        armature = load_character_armature_from_file(source)
        set_up_face_close_up_camera(bpy.context.scene, armature, np.radians(arguments.turn), arguments.size)
        import_face_only_take(armature, arguments.motion)
        images += [render_frame(bpy.context.scene, time_s * SCENE_FPS) for time_s in times_s]
    words = () if arguments.blind else motion.words
    write_contact_sheet(images, times_s * len(arguments.rigs), words, arguments.output, arguments.columns)


if __name__ == "__main__":
    main()
    cospeech.unregister()
    sys.stdout.flush()
    os._exit(0)  # bpy can hang at interpreter shutdown
