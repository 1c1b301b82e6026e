"""Point at eight targets with every rig in a directory, and measure the evaluated finger, gaze and arms in Blender.

python benchmarks/aiming.py RIG_DIRECTORY [--look] [--moving] [--ik] [--sheets DIRECTORY]

Each rig keeps the pose and the animation with which it imports, and is turned and scaled.
"""

import argparse
import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import bpy
import cospeech
import numpy as np
from cospeech.benchmarks import look
from cospeech.benchmarks.rigs import (
    IMPORT_OPERATORS,
    compute_angles_deg,
    find_deforming_bone,
    load_rig_without_modifiers,
    measure_hand_torso_penetration,
)
from cospeech.blender_addon.demo.demo_scene import DEMO_AUDIO_PATH
from cospeech.blender_addon.generation.generate import generate_take
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.blender_addon.sequencer.sound import add_sound_strip
from cospeech.core.types import Array
from cospeech.retarget.face.bones import FaceBones
from cospeech.retarget.rig import BoneMap
from cospeech.retarget.solver.geometry import RestPoseGeometry
from cospeech.training.filmstrip import write_contact_sheet
from mathutils import Matrix, Vector

DIRECTIONS_DEG = ((0, 0), (45, 30), (90, -5), (-45, -35), (135, 10), (-90, 40), (10, 60), (-135, -10))
"""The bearing, positive to the left, and the elevation of each target."""
_FPS = 30
_MARKER_FRAMES = 30 + 60 * np.arange(len(DIRECTIONS_DEG))
_MEASURED_FRAME_COUNT = 13
"""0.4 s, both ends included."""
_LOOK_DELAY_FRAMES = 12
_DISTANCE_ARM_LENGTHS = 5
_COLUMNS = ("Rig", "Index finger", "Head", "Eyes", "Frames with a hand or an elbow in the torso, %")


class AimProbe:
    """Measures a character in the world from its deforming bones. Create it before the character is moved."""

    def __init__(self, armature: Any, bone_map: BoneMap) -> None:
        self._armature, arms = armature, (bone_map.left, bone_map.right)
        self._fingers = [[find_deforming_bone(armature, bone) for bone in arm.fingers.get("index", ())] for arm in arms]
        self._shoulders = [find_deforming_bone(armature, arm.upper_arm) for arm in arms]
        self.head = find_deforming_bone(armature, bone_map.head or bone_map.neck[-1])
        geometry = RestPoseGeometry(read_rest_rig_from_armature(armature, include_skin=False), bone_map)
        self.eyes = list(FaceBones(geometry, {}).roles.get("eye", ()))
        self._rest_forward, self._arm_length = Vector(-geometry.axes[:, 1]), geometry.arm_length

    @property
    def has_index_fingers(self) -> bool:
        """Whether each index finger has two joints, from which its direction is measured."""
        return min(map(len, self._fingers)) > 1

    def locate_point_from_shoulders(self, bearing_deg: float, elevation_deg: float) -> Vector:
        """Return the world position in that direction from between the shoulders, in the current pose."""
        left, right = map(self._read_bone_world_position, self._shoulders)
        up = Vector((0, 0, 1))
        forward = Matrix.Rotation(np.radians(bearing_deg), 3, "Z") @ (left - right).cross(up).normalized()
        direction = forward * np.cos(np.radians(elevation_deg)).item() + up * np.sin(np.radians(elevation_deg)).item()
        distance = _DISTANCE_ARM_LENGTHS * self._arm_length * self._armature.matrix_world.median_scale
        return (left + right) / 2 + distance * direction

    def measure_finger_error_deg(self, target: Vector) -> float:
        """Return the angle between the better index finger and the line from its knuckle to `target`."""
        joints = np.array([[self._read_bone_world_position(bones[i]) for i in (0, -1)] for bones in self._fingers])
        return float(compute_angles_deg(joints[:, 1] - joints[:, 0], np.array(target) - joints[:, 0]).min())

    def measure_gaze_error_deg(self, bones: list[str], target: Vector) -> float:
        """Return the angle from the mean forward direction of `bones` to `target`, seen from the eyes or the head."""
        armature = self._armature
        forwards = [
            (armature.matrix_world @ bone.matrix @ bone.bone.matrix_local.inverted()).to_3x3() @ self._rest_forward
            for bone in (armature.pose.bones[name] for name in bones)
        ]
        origin = np.mean([self._read_bone_world_position(name) for name in self.eyes or bones], 0)
        return float(compute_angles_deg(np.mean(forwards, 0), np.array(target) - origin))

    def _read_bone_world_position(self, name: str) -> Vector:
        return self._armature.matrix_world @ self._armature.pose.bones[name].head


def measure_arm_torso_penetration(armature: Any, bone_map: BoneMap, frames: Array) -> float:
    """Return `measure_hand_torso_penetration` with each elbow as one more joint of its hand."""
    left, right = (
        replace(arm, fingers={**arm.fingers, "elbow": (arm.forearm,)}) for arm in (bone_map.left, bone_map.right)
    )
    return measure_hand_torso_penetration(armature, replace(bone_map, left=left, right=right), frames)


def _add_animated_empty(scene: Any, name: str, location: Vector, frame: int, velocity: Vector) -> Any:
    """Return an empty that passes `location` on `frame` with `velocity`, in units per second."""
    empty: Any = bpy.data.objects.new(name, None)
    scene.collection.objects.link(empty)
    empty.location = location
    for axis in range(3) if velocity.length else ():
        driver = empty.driver_add("location", axis).driver
        driver.expression = f"{location[axis]} + {velocity[axis]} * (frame - {frame}) / {_FPS}"
    return empty


def _stage_character_and_targets(armature: Any, probe: AimProbe, tag: str, is_moving: bool) -> list[Any]:
    scene: Any = bpy.context.scene
    scene.render.fps, scene.render.fps_base, scene.frame_start = _FPS, 1, 0
    add_sound_strip(scene, DEMO_AUDIO_PATH, 0)
    speed = (
        is_moving * (probe.locate_point_from_shoulders(0, 0) - probe.locate_point_from_shoulders(180, 0)).length / 10
    )
    carrier = _add_animated_empty(scene, "Carrier", Vector((2, 1, 0)), 0, speed * Vector((0.6, -0.8, 0)))
    carrier.rotation_euler.z, carrier.scale = 0.65, (1.3, 1.3, 1.3)
    for root in [obj for obj in scene.objects if not obj.parent and obj != carrier]:
        root.parent = carrier
    targets: list[Any] = []
    for number, (frame, direction_deg) in enumerate(zip(_MARKER_FRAMES.tolist(), DIRECTIONS_DEG, strict=True)):
        scene.frame_set(frame)
        location = probe.locate_point_from_shoulders(*direction_deg)
        targets.append(
            _add_animated_empty(scene, f"Target {number}", location, frame, speed * Vector((0.9, -1.2, 0.5)))
        )
        scene.timeline_markers.new(f"[{tag} {targets[-1].name}]", frame=frame)
    return targets


def _measure_rig_aiming_errors(path: Path, arguments: argparse.Namespace) -> list[str]:
    """Return the cells of one table row. Each error is the maximum over all targets and all measured frames."""
    armature, bone_map = load_rig_without_modifiers(path)
    scene: Any = bpy.context.scene
    probe = AimProbe(armature, bone_map)
    targets = _stage_character_and_targets(armature, probe, "look" if arguments.look else "point", arguments.moving)
    print(*generate_take(armature, scene, text="None", ik=arguments.ik).notes, sep="\n")
    errors_deg: Array = np.full((len(targets), _MEASURED_FRAME_COUNT, 3), np.nan)
    for target, rows, start in zip(
        targets, errors_deg, _MARKER_FRAMES + arguments.look * _LOOK_DELAY_FRAMES, strict=True
    ):
        for frame, row in enumerate(rows, int(start)):
            scene.frame_set(frame)
            position = target.matrix_world.translation
            if probe.has_index_fingers and not arguments.look:
                row[0] = probe.measure_finger_error_deg(position)
            row[1] = probe.measure_gaze_error_deg([probe.head], position)
            if probe.eyes:
                row[2] = probe.measure_gaze_error_deg(probe.eyes, position)
    print(errors_deg.max(1).T.round(1))
    frames = (_MARKER_FRAMES[:, None] + np.arange(-12, 42, 6)).ravel()
    penetration = measure_arm_torso_penetration(armature, bone_map, frames)
    if arguments.sheets:
        _render_contact_sheet_of_holds(armature, bone_map, arguments.sheets / f"{path.stem}.png")
    values = (*errors_deg.max((0, 1)), 100 * penetration)
    return [path.name, *("-" if np.isnan(value) else f"{value:.1f}" for value in values)]


def _render_contact_sheet_of_holds(armature: Any, bone_map: BoneMap, path: Path) -> None:
    scene, frames = bpy.context.scene, (_MARKER_FRAMES + _LOOK_DELAY_FRAMES).tolist()
    look.set_up_camera(scene, armature, bone_map, np.radians(-15), 240, is_full_figure=True)
    look.apply_vertex_colors(scene, armature, bone_map)
    images = [look.render_frame(scene, frame) for frame in frames]
    write_contact_sheet(images, [frame / _FPS for frame in frames], (), path, len(frames))


def main() -> None:
    """Print a Markdown table with one row for each rig. Errors are in degrees."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig_directory", type=Path)
    parser.add_argument("--only", nargs="+", default=["*"], help="glob patterns for the rigs' file names")
    parser.add_argument("--look", action="store_true", help="use [look] markers instead of [point]")
    parser.add_argument("--moving", action="store_true", help="move the character and the targets")
    parser.add_argument("--ik", action="store_true")
    parser.add_argument("--sheets", type=Path, help="a directory for a contact sheet of each rig")
    arguments = parser.parse_args()
    cospeech.register()
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|", flush=True)
    for path in sorted(path for pattern in arguments.only for path in arguments.rig_directory.glob(pattern)):
        if path.suffix in IMPORT_OPERATORS:
            with redirect_stdout(sys.stderr):
                cells = _measure_rig_aiming_errors(path, arguments)
            print(f"| {' | '.join(cells)} |", flush=True)
    cospeech.unregister()


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang at interpreter shutdown
