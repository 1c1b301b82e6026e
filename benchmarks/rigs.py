"""Retarget a motion onto every rig in a directory, and measure the evaluated deforming bones and meshes in Blender.

python benchmarks/rigs.py RIG_DIRECTORY MOTION.npz [--legs] [--ik] [--fps 24]
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import bpy
import numpy as np
from cospeech.blender_addon import compat
from cospeech.blender_addon.animation.keyframes import create_action_from_curves
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.blender_addon.rig.control_spaces import sample_rig_control_parent_spaces
from cospeech.blender_addon.rig.probes import detect_rig_ik_fk_controls
from cospeech.blender_addon.rig.skin import read_collection_attribute_array
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.core.motion import Motion
from cospeech.core.skeleton import ARM_VECTORS, build_orthonormal_frame, compute_palm_normals, normalize_vectors
from cospeech.core.types import Array
from cospeech.retarget.curves import Curves, KeyingOptions
from cospeech.retarget.keyframes.builder import make_curves
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.retarget.rig import BoneMap
from mathutils import Vector
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

IMPORT_OPERATORS = {
    ".fbx": "import_scene.fbx",
    ".glb": "import_scene.gltf",
    ".vrm": "import_scene.gltf",
    ".gltf": "import_scene.gltf",
    ".bvh": "import_anim.bvh",
    ".blend": "wm.open_mainfile",
}
_COLUMNS = (
    "Rig",
    "Solver error: upper arm / forearm / palm, degrees",
    "Error with the defaults: upper arm / forearm",
    "Hand in torso, % of frames: uncorrected / default",
    "Keys per second: arm / fingers",
    "Maximum wrist deviation, % of arm length",
    "CPU s, rig to keys",
)
_LEG_COLUMNS = (
    "Rig",
    "Legs",
    "Maximum drift of a planted foot, % of height",
    "Range of the pelvis, % of height",
    "Knee flexion, degrees",
    "Keys per second",
)
_MIN_TORSO_VERTEX_COUNT = 20


class ArmMeasurement(NamedTuple):
    """The evaluated arms in the hips' coordinate frame."""

    joints: Array
    """Frames x side x (shoulder, elbow, wrist) x 3, in arm lengths."""
    palms: Array
    """Frames x side x 3 palm normals. NaN if a hand has fewer than two fingers."""

    @property
    def directions(self) -> Array:
        """Frames x side x (upper arm, forearm) x 3 unit vectors."""
        return normalize_vectors(np.diff(self.joints, axis=2))


class LegMeasurement(NamedTuple):
    """The evaluated legs in world space, in body heights."""

    joints: Array
    """Frames x side x (hip, knee, ankle, a point on the ball of the foot) x 3."""
    knee_flexion_deg: Array
    """Frames x side. Negative if the knee points backwards."""

    @property
    def pelvis_range(self) -> float:
        """The diagonal of the bounding box of the pelvis's path."""
        return float(np.linalg.norm(np.ptp(self.joints[:, :, 0].mean(1), axis=0)))

    def compute_max_foot_drift(self, contacts: Array) -> float:
        """Return the largest distance between two positions of an ankle or a ball during one of the `contacts`."""
        return max(
            float(pdist(self.joints[start:end, side, joint]).max(initial=0))
            for side in range(2)
            for start, end in np.flatnonzero(np.diff(contacts[:, side], prepend=False, append=False)).reshape(-1, 2)
            for joint in (2, 3)
        )


def load_armature(path: Path) -> Any:
    """Import the file into an empty scene, and return the armature with the most bones."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    module_name, operator_name = IMPORT_OPERATORS[path.suffix].split(".")
    getattr(getattr(bpy.ops, module_name), operator_name)(filepath=str(path))
    armatures: list[Any] = [obj for obj in bpy.data.objects if obj.type == "ARMATURE"]
    return max(armatures, key=lambda armature: len(armature.pose.bones))


def load_rig_without_modifiers(path: Path) -> tuple[Any, BoneMap]:
    """Return the armature and its automatic mapping. Mesh modifiers are disabled to speed up evaluation."""
    armature = load_armature(path)
    meshes: list[Any] = [mesh for mesh in bpy.data.objects if mesh.type == "MESH"]
    for modifier in (modifier for mesh in meshes for modifier in mesh.modifiers):
        modifier.show_viewport = False
    return armature, map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature))


def retarget_motion_to_curves(armature: Any, bone_map: BoneMap, motion: Motion, keying: KeyingOptions) -> Curves:
    """Probe the rig and solve in this process, without the engine and without writing keys."""
    frame_range = keying.start_frame, keying.start_frame + motion.duration_s * keying.fps
    rig = run_task_to_completion(detect_rig_ik_fk_controls(armature, bone_map, keying.ik))
    rig = run_task_to_completion(sample_rig_control_parent_spaces(armature, rig, bone_map, frame_range, keying.fps))
    return make_curves(motion, rig, bone_map, keying)


def apply_motion_to_armature(armature: Any, bone_map: BoneMap, motion: Motion, keying: KeyingOptions) -> Curves:
    """Reset the armature to its rest pose, and assign the retargeted motion as its only animation."""
    if animation := armature.animation_data:
        animation.action, animation.use_nla = None, False
    for bone in armature.pose.bones:
        bone.matrix_basis.identity()
    curves = retarget_motion_to_curves(armature, bone_map, motion, keying)
    compat.assign_action(armature, create_action_from_curves(armature, curves, "Measured"))
    return curves


def find_deforming_bone(armature: Any, name: str) -> str:
    """Return `name` if that bone deforms, and otherwise the deforming bone with the nearest head and direction.

    A bone that is not a control and has no deforming bone at its position stands for itself.
    """
    bone = armature.data.bones[name]
    if bone.use_deform:
        return name
    probe_point = bone.head_local.lerp(bone.tail_local, 0.1)

    def compute_distance_to_candidate_bone(other: Any) -> float:
        direction = (other.tail_local - other.head_local).normalized()
        return (other.head_local + direction * 0.1 * bone.length - probe_point).length

    nearest = min(
        (other for other in armature.data.bones if other.use_deform),
        key=compute_distance_to_candidate_bone,
        default=bone,
    )
    return (
        nearest.name
        if armature.pose.bones[name].custom_shape or compute_distance_to_candidate_bone(nearest) < 0.05 * bone.length
        else name
    )


def measure_arm_joint_geometry(armature: Any, bone_map: BoneMap, frames: Array) -> ArmMeasurement:
    """Use only world-space joint positions. At rest the hips' frame is upright, with X along the shoulders."""
    arms = (bone_map.left, bone_map.right)
    fingers = ("index", "middle", "ring", "pinky")
    knuckles = [[arm.fingers[finger][0] for finger in fingers if finger in arm.fingers] for arm in arms]
    has_palms = min(map(len, knuckles)) > 1
    names = [
        [arm.upper_arm, arm.forearm, arm.hand, *([row[0], row[-1]] if has_palms else [])]
        for arm, row in zip(arms, knuckles, strict=True)
    ]
    names = [[find_deforming_bone(armature, name) for name in side] for side in names]
    hips, world_matrix = armature.pose.bones[bone_map.hips], armature.matrix_world
    left_shoulder, right_shoulder = (world_matrix @ armature.data.bones[side[0]].head_local for side in names)
    shoulder_axis = np.array(left_shoulder - right_shoulder)
    positions = []
    for frame in frames:
        _set_scene_frame(frame)
        to_rest_world = world_matrix @ hips.bone.matrix_local @ hips.matrix.inverted()
        positions.append([[to_rest_world @ armature.pose.bones[name].head for name in side] for side in names])
    joints = np.array(positions) @ build_orthonormal_frame(shoulder_axis, np.cross((0, 0, 1), shoulder_axis))
    joints /= np.linalg.norm(np.diff(joints[0, 0, :3], axis=0), axis=1).sum()
    if not has_palms:
        return ArmMeasurement(joints, np.full((len(frames), 2, 3), np.nan))
    first_knuckle, last_knuckle = (joints[:, :, column] - joints[:, :, 2] for column in (3, 4))
    palms = normalize_vectors(np.cross(last_knuckle, first_knuckle)) * np.array([[1], [-1]])
    return ArmMeasurement(joints[:, :, :3], palms)


def measure_leg_joint_geometry(armature: Any, bone_map: BoneMap, frames: Array) -> LegMeasurement:
    """The body height is that of the head's joint above the ankles at rest, which underestimates it."""
    world_matrix, rest_bones = armature.matrix_world, armature.data.bones
    names = [[find_deforming_bone(armature, name) for name in leg.chain[:3]] for leg in bone_map.legs]
    rest = np.array([[world_matrix @ rest_bones[name].head_local for name in side] for side in names])
    height = np.linalg.norm(world_matrix @ rest_bones[bone_map.head].head_local - Vector(rest[:, 2].mean(0)))
    lateral = normalize_vectors(rest[0, 0] - rest[1, 0])
    # A bendy deform bone takes its roll from its handles, so a point beside its axis would not move with the skin.
    rest_balls = [
        world_matrix @ rest_bones[leg.toe].head_local
        if leg.toe and rest_bones[side[2]].bbone_segments > 1
        else Vector(ankle + 0.08 * height * np.cross(lateral, (0, 0, 1)))
        for leg, side, ankle in zip(bone_map.legs, names, rest[:, 2], strict=True)
    ]
    balls = [
        (world_matrix @ rest_bones[side[2]].matrix_local).inverted() @ ball
        for side, ball in zip(names, rest_balls, strict=True)
    ]
    positions = []
    for frame in frames:
        _set_scene_frame(frame)
        matrices = [[world_matrix @ armature.pose.bones[name].matrix for name in side] for side in names]
        positions.append(
            [
                [*(matrix.translation for matrix in side), side[2] @ ball]
                for side, ball in zip(matrices, balls, strict=True)
            ]
        )
    joints = np.array(positions, float) / height
    thighs, shins = np.moveaxis(np.diff(joints[:, :, :3], axis=2), 2, 0)
    hip_axes = joints[:, :1, 0] - joints[:, 1:, 0]
    return LegMeasurement(
        joints, compute_angles_deg(thighs, shins) * np.sign((np.cross(thighs, shins) * hip_axes).sum(-1))
    )


def sample_foot_contacts(motion: Motion, keying: KeyingOptions, frames: Array) -> Array:
    """Return frames x side: the contacts of the motion's nearest row."""
    assert motion.lower_body
    rows = ((frames - keying.start_frame) * motion.fps / keying.fps).round().astype(int)
    return motion.lower_body.foot_contacts[rows.clip(0, len(motion.vectors) - 1)]


def _set_scene_frame(frame: float) -> None:
    scene: Any = bpy.context.scene
    scene.frame_set(int(frame // 1), subframe=frame % 1)


def compute_angles_deg(first: Array, second: Array) -> Array:
    """Angles between 3D vectors along the last axis, which need not have unit length."""
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second), axis=-1), (first * second).sum(-1)))


def compute_arm_errors_deg(arms: ArmMeasurement, vectors: Array) -> tuple[float, float, float]:
    """Return the worse side's median error for the upper arm, the forearm and the palm."""
    upper_arm, forearm = np.median(compute_angles_deg(arms.directions, vectors[:, ARM_VECTORS]), 0).max(0)
    return upper_arm, forearm, np.median(compute_angles_deg(arms.palms, compute_palm_normals(vectors)), 0).max()


def measure_hand_torso_penetration(armature: Any, bone_map: BoneMap, frames: Array) -> float:
    """Return the fraction of `frames` in which a wrist, a finger joint or a mitten's center is inside the torso.

    The torso is the convex hulls of three overlapping bands of the vertices whose largest weight is on the hips or
    the spine. The result is NaN without a torso mesh.
    """
    spine = [find_deforming_bone(armature, name) for name in bone_map.spine]
    torso_bones = {find_deforming_bone(armature, bone_map.hips), *spine}
    torso_bones |= {bone.name for name in spine for bone in armature.data.bones[name].parent_recursive}
    hands = [
        [find_deforming_bone(armature, name) for name in (arm.hand, *sum(arm.fingers.values(), ())) if name]
        for arm in (bone_map.left, bone_map.right)
    ]
    torso_vertices = {
        mesh: _select_vertices_by_bone(mesh, torso_bones)
        for mesh in bpy.data.objects
        if mesh.find_armature() == armature and mesh.type == "MESH"
    }
    if sum(map(len, torso_vertices.values())) < _MIN_TORSO_VERTEX_COUNT or not len(
        read_rest_rig_from_armature(armature).skin_points
    ):
        return np.nan
    for modifier in (modifier for mesh in torso_vertices for modifier in mesh.modifiers):
        modifier.show_viewport = modifier.type == "ARMATURE"
    penetration_count = 0
    for frame in frames:
        _set_scene_frame(frame)
        skin = np.concatenate([_read_world_vertices(mesh)[indices] for mesh, indices in torso_vertices.items()])
        posed_hands = [[armature.pose.bones[name] for name in hand] for hand in hands]
        local_points = [bone.head for hand in posed_hands for bone in hand]
        local_points += [hand[0].center for hand in posed_hands if len(hand) == 1]
        points = np.array([armature.matrix_world @ point for point in local_points])
        hulls = (ConvexHull(band, qhull_options="QJ").equations for band in _split_vertices_into_height_bands(skin))
        penetration_count += any((points @ planes[:, :3].T + planes[:, 3] < 0).all(1).any() for planes in hulls)
    return penetration_count / len(frames)


def _split_vertices_into_height_bands(vertices: Array) -> Iterator[Array]:
    """Yield the lower, middle and upper half of the vertices."""
    vertices = vertices[np.argsort(vertices[:, 2])]
    return (vertices[len(vertices) * quarter // 4 : len(vertices) * (quarter + 2) // 4] for quarter in range(3))


def _select_vertices_by_bone(mesh: Any, bone_names: set[str]) -> list[int]:
    """Return the indices of the unmasked vertices whose largest bone weight is on one of `bone_names`."""
    bones = mesh.find_armature().data.bones
    bone_by_group = {group.index: group.name for group in mesh.vertex_groups if group.name in bones}
    mask_groups = {
        mesh.vertex_groups[modifier.vertex_group].index
        for modifier in mesh.modifiers
        if modifier.type == "MASK" and not modifier.invert_vertex_group
    }

    def find_highest_weight_bone_of_vertex(vertex: Any) -> str:
        weights = ((item.weight, bone_by_group[item.group]) for item in vertex.groups if item.group in bone_by_group)
        return max(weights, default=(0, ""))[1]

    return [
        vertex.index
        for vertex in mesh.data.vertices
        if find_highest_weight_bone_of_vertex(vertex) in bone_names
        and mask_groups <= {item.group for item in vertex.groups}
    ]


def _read_world_vertices(mesh: Any) -> Array:
    matrix = np.array(mesh.matrix_world)
    vertices = mesh.evaluated_get(bpy.context.evaluated_depsgraph_get()).data.vertices
    return read_collection_attribute_array(vertices, "co", 3) @ matrix[:3, :3].T + matrix[:3, 3]


def _compute_keys_per_second(curves: Curves, fps: float, *parts: str) -> float:
    max_key_count = max((len(curve.frames) for curve in curves.curves if curve.part in parts), default=np.nan)
    return max_key_count * fps / (curves.frame_end - curves.frame_start)


def _measure_leg_retargeting_metrics(path: Path, motion: Motion, keying: KeyingOptions) -> list[str]:
    """Return the cells of one table row, in the order of `_LEG_COLUMNS`."""
    armature, bone_map = load_rig_without_modifiers(path)
    curves = apply_motion_to_armature(armature, bone_map, motion, keying)
    frames = np.arange(curves.frame_start, curves.frame_end + 1)
    legs = measure_leg_joint_geometry(armature, bone_map, frames)
    is_fk = any(curve.bone == bone_map.legs[0].thigh for curve in curves.curves)
    return [
        path.name,
        "FK" if is_fk else "IK",
        f"{100 * legs.compute_max_foot_drift(sample_foot_contacts(motion, keying, frames)):.2f}",
        f"{100 * legs.pelvis_range:.1f}",
        f"{legs.knee_flexion_deg.min():.0f} to {legs.knee_flexion_deg.max():.0f}",
        f"{_compute_keys_per_second(curves, keying.fps, 'lower_body'):.2f}",
    ]


def _measure_rig_retargeting_metrics(path: Path, motion: Motion, keying: KeyingOptions) -> list[str]:
    """Return the cells of one table row, in the order of `_COLUMNS`."""
    armature, bone_map = load_rig_without_modifiers(path)
    motion_frames = np.arange(0, len(motion.vectors), 3)
    sample_frames = keying.start_frame + motion_frames * keying.fps / motion.fps
    expected_vectors = motion.vectors[motion_frames]

    apply_motion_to_armature(armature, bone_map, motion, replace(keying, tolerance=0, collisions=False))
    solver_errors = compute_arm_errors_deg(
        measure_arm_joint_geometry(armature, bone_map, sample_frames), expected_vectors
    )
    uncorrected_penetration = measure_hand_torso_penetration(armature, bone_map, sample_frames)

    curves = apply_motion_to_armature(armature, bone_map, motion, replace(keying, tolerance=0))
    frames = np.arange(curves.frame_start, curves.frame_end + 1)
    dense_joints = measure_arm_joint_geometry(armature, bone_map, frames).joints

    start_s = time.process_time()
    curves = apply_motion_to_armature(armature, bone_map, motion, keying)
    cpu_time_s = time.process_time() - start_s
    deviations = np.linalg.norm(measure_arm_joint_geometry(armature, bone_map, frames).joints - dense_joints, axis=-1)
    default_errors = compute_arm_errors_deg(
        measure_arm_joint_geometry(armature, bone_map, sample_frames), expected_vectors
    )
    penetration = measure_hand_torso_penetration(armature, bone_map, frames[::2])
    key_rates = [
        _compute_keys_per_second(curves, keying.fps, *parts) for parts in (("left_arm", "right_arm"), ("fingers",))
    ]
    groups = (solver_errors, default_errors[:2], (100 * uncorrected_penetration, 100 * penetration), key_rates)
    return [
        path.name,
        *(" / ".join("-" if np.isnan(value) else f"{value:.1f}" for value in group) for group in groups),
        f"{100 * deviations[:, :, 2].max():.2f}",
        f"{cpu_time_s:.2f}",
    ]


def main() -> None:
    """Print a Markdown table with one row for each rig."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig_directory", type=Path)
    parser.add_argument("motion", type=Path)
    parser.add_argument("--only", default="*", help="a glob pattern for the rigs' file names")
    parser.add_argument("--legs", action="store_true", help="measure the hips and legs instead of the arms")
    parser.add_argument("--ik", action="store_true")
    parser.add_argument("--fps", type=float, default=24)
    arguments = parser.parse_args()
    motion, keying = Motion.load(arguments.motion), KeyingOptions(arguments.fps, ik=arguments.ik)
    columns, measure_row = (
        (_LEG_COLUMNS, _measure_leg_retargeting_metrics)
        if arguments.legs
        else (_COLUMNS, _measure_rig_retargeting_metrics)
    )
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for path in sorted(arguments.rig_directory.glob(arguments.only)):
        if path.suffix in IMPORT_OPERATORS:
            with redirect_stdout(sys.stderr):
                cells = measure_row(path, motion, keying)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang at interpreter shutdown
