"""Hips and legs, measured on Blender's evaluated bones."""

import json
from dataclasses import replace

import bpy
import numpy as np
import pytest
from cospeech.benchmarks.rigs import (
    apply_motion_to_armature,
    compute_angles_deg,
    load_armature,
    load_rig_without_modifiers,
    measure_leg_joint_geometry,
    sample_foot_contacts,
)
from cospeech.blender_addon import compat
from cospeech.blender_addon.animation.keyframes import create_action_from_curves
from cospeech.blender_addon.rig.armature import read_armature_poses_as_motion, read_rest_rig_from_armature
from cospeech.core.lower_body import LEG_JOINTS
from cospeech.core.motion import Motion
from cospeech.core.skeleton import FPS
from cospeech.retarget.bvh import write_bvh
from cospeech.retarget.curves import PARTS, KeyingOptions
from cospeech.retarget.keyframes import builder
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.retarget.reference_rig import build_reference_rig
from cospeech.tests.blender_addon.rig.synthetic_armatures import create_armature
from cospeech.tests.retarget.synthetic import (
    add_lower_body,
    combine_arm_vectors,
    insert_bone,
    make_gesture_motion,
    make_left_arm_vectors,
    make_random_rig,
    make_skinned_rig,
    transform_bone_subtree,
)

MOTION = add_lower_body(make_gesture_motion(seconds=6), step_times_s=(2,))
KEYING = KeyingOptions(24, 0, collisions=False)
ROWS = np.arange(0, len(MOTION.vectors), 5)
ROW_FRAMES = ROWS * KEYING.fps / FPS
SIDES = ("Left", "Right")


@pytest.fixture(autouse=True)
def reset_scene():
    bpy.ops.wm.read_factory_settings(use_empty=True)


def assert_feet_are_planted(armature, bone_map, motion=MOTION, keying=KEYING, frame_step=1.5):
    """Apply `motion`, check the legs on and between frames, and return the names of the lower body's keyed bones."""
    curves = apply_motion_to_armature(armature, bone_map, motion, keying)
    frames = np.arange(0, curves.frame_end, frame_step)
    legs, contacts = (
        measure_leg_joint_geometry(armature, bone_map, frames),
        sample_foot_contacts(motion, keying, frames),
    )
    leg_curves = [curve for curve in curves.curves if curve.part == "lower_body"]
    assert legs.compute_max_foot_drift(contacts) < 0.005
    assert legs.pelvis_range > 0.015
    assert legs.knee_flexion_deg.min() > 0
    assert max(len(curve.frames) for curve in leg_curves) <= 2 * motion.duration_s
    assert np.ptp(legs.joints[:, 0, 2], axis=0).max() > 0.01, "the left foot steps"
    assert np.ptp(legs.joints[:, :, 2, 2][contacts]) < 0.01, "both feet stay on the floor"
    return {curve.bone for curve in leg_curves}


def measure_world_error_deg(armature, bone_map, motion=MOTION):
    """Return the largest median error of a bone vector in the world."""
    actual, expected = (
        source.vectors[rows] @ source.lower_body.root_transforms[rows, :3, :3].swapaxes(1, 2)
        for source, rows in (
            (read_armature_poses_as_motion(armature, bone_map, ROW_FRAMES), slice(None)),
            (motion, ROWS),
        )
    )
    return np.median(compute_angles_deg(actual, expected), 0).max()


def reparent_bones(rig, parent, *children):
    parents = rig.parents.copy()
    parents[[rig.names.index(child) for child in children]] = rig.names.index(parent) if parent else -1
    return replace(rig, parents=parents)


def add_root_bone(armature, children):
    bpy.ops.object.mode_set(mode="EDIT")
    root = armature.data.edit_bones.new("Root")
    root.tail.y, root.use_deform = 0.2, False
    for name in children:
        armature.data.edit_bones[name].parent = root
    bpy.ops.object.mode_set(mode="OBJECT")


def test_real_rigs_keep_their_feet_planted(shared):
    for case in json.loads((shared / "cases/rigs/INDEX.json").read_text())["rigs"]:
        armature, bone_map = load_rig_without_modifiers(shared / "cases/rigs" / case["file"])
        keyed_bones = assert_feet_are_planted(armature, bone_map, frame_step=2.5)
        if case["file"].startswith("rigify"):
            assert keyed_bones == {"torso", "foot_ik.L", "foot_ik.R"}


@pytest.mark.parametrize("seed", range(6))
def test_feet_are_planted_for_any_proportions_heels_stance_and_rotation_mode(seed):
    rng, (rig, bone_map) = np.random.default_rng(seed), make_random_rig(seed)
    hips, foot = (rig.heads[rig.names.index(name)] for name in ("Hips", "LeftFoot"))
    size, lateral = (
        hips[2] - foot[2],
        rig.heads[rig.names.index("LeftUpLeg")] - rig.heads[rig.names.index("RightUpLeg")],
    )
    knee_drop, ankle_drop, heel_height, spread = rng.uniform((-0.25, -0.25, 0, -0.2), (0.2, 0.2, 0.1, 0.6))
    for side, sign in zip(SIDES, (1, -1), strict=True):
        for name, drop in (("Leg", knee_drop), ("Foot", ankle_drop)):
            shift = sign * spread * lateral * (0.48 + drop) - (0, 0, drop * size)
            rig = transform_bone_subtree(rig, side + name, shift=shift)
        rig = transform_bone_subtree(rig, side + "ToeBase", shift=(0, 0, -heel_height * size))
    assert_feet_are_planted(create_armature(rig), bone_map, add_lower_body(MOTION, seed, (2,)))


@pytest.mark.parametrize(
    "children",
    [("LeftUpLeg", "RightUpLeg"), ("LeftFoot", "RightFoot"), ("Spine",)],
    ids=["thighs", "feet", "spine"],
)
def test_bones_parented_to_the_root_follow_the_body(children):
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    add_root_bone(armature, ("Hips", *children))
    assert map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature)).legs == bone_map.legs
    assert_feet_are_planted(armature, bone_map)
    for frame in (20, 60, 100):
        bpy.context.scene.frame_set(frame)
        for name in children:
            bone, parent = armature.pose.bones[name], armature.pose.bones[rig.names[rig.parents[rig.names.index(name)]]]
            assert (
                parent.matrix @ parent.bone.matrix_local.inverted() @ bone.bone.head_local - bone.head
            ).length < 0.01


def test_thighs_on_the_spine_are_not_moved_by_torso_keys():
    rig, bone_map = build_reference_rig()
    armature = create_armature(reparent_bones(rig, "Spine", "LeftUpLeg", "RightUpLeg"))
    assert_feet_are_planted(armature, bone_map)
    assert measure_world_error_deg(armature, bone_map) < 5


def test_connected_hips_are_moved_by_their_parent():
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    add_root_bone(armature, ["Hips"])
    bpy.ops.object.mode_set(mode="EDIT")
    armature.data.edit_bones["Root"].tail = armature.data.edit_bones["Hips"].head
    armature.data.edit_bones["Hips"].use_connect = True
    bpy.ops.object.mode_set(mode="OBJECT")
    assert "Root" in assert_feet_are_planted(armature, bone_map)
    armature.pose.bones["Root"].location.x = 2
    assert "Root" not in {
        curve.bone for curve in builder.make_curves(MOTION, read_rest_rig_from_armature(armature), bone_map).curves
    }


@pytest.mark.parametrize(
    ("control_parent", "copies_rotation", "keyed_bone"),
    [("Root", True, "LeftTarget"), ("Hips", True, "LeftTarget"), ("Root", False, "LeftUpLeg")],
)
def test_custom_ik_legs_are_keyed_on_their_controls_if_those_turn_the_foot(control_parent, copies_rotation, keyed_bone):
    rig, bone_map = build_reference_rig()
    for side in SIDES:
        rig = transform_bone_subtree(rig, side + "Leg", shift=(0, -0.02, 0))
        knee, ankle = (rig.heads[rig.names.index(side + name)] for name in ("Leg", "Foot"))
        rig = insert_bone(insert_bone(rig, side + "Target", "Hips", ankle), side + "Pole", "Hips", knee - (0, 0.5, 0))
    armature, controls = create_armature(rig), [side + name for side in SIDES for name in ("Target", "Pole")]
    add_root_bone(armature, ["Hips", *controls * (control_parent == "Root")])
    bpy.ops.object.mode_set(mode="EDIT")
    bones = armature.data.edit_bones
    for side in SIDES:
        bones[side + "UpLeg"].tail, bones[side + "Leg"].tail = bones[side + "Leg"].head, bones[side + "Foot"].head
        bones[side + "UpLeg"].align_roll((0, 1, 0))
        bones[side + "Target"].use_deform = bones[side + "Pole"].use_deform = False
    bpy.ops.object.mode_set(mode="OBJECT")
    for side in SIDES:
        ik = armature.pose.bones[side + "Leg"].constraints.new("IK")
        ik.target, ik.subtarget, ik.pole_target, ik.pole_subtarget = armature, side + "Target", armature, side + "Pole"
        ik.chain_count, ik.pole_angle = 2, -np.pi / 2
        if copies_rotation:
            copy_rotation = armature.pose.bones[side + "Foot"].constraints.new("COPY_ROTATION")
            copy_rotation.target, copy_rotation.subtarget = armature, side + "Target"
    assert keyed_bone in assert_feet_are_planted(armature, bone_map)


def test_feet_stay_planted_across_blocks(monkeypatch):
    monkeypatch.setattr(builder, "_BLOCK_DURATION_S", 5)
    rig, bone_map = build_reference_rig()
    assert_feet_are_planted(create_armature(rig), bone_map, add_lower_body(make_gesture_motion(seconds=12), 1, (3.7,)))


def test_foot_that_slides_in_the_motion_is_planted():
    rig, bone_map = build_reference_rig()
    positions = MOTION.lower_body.positions.copy()
    positions[:, LEG_JOINTS[1, 2:], 0] += np.linspace(0, 0.05, len(positions))[:, None]
    sliding = replace(MOTION, lower_body=replace(MOTION.lower_body, positions=positions))
    assert_feet_are_planted(create_armature(rig), bone_map, sliding)


@pytest.mark.parametrize("variant", ["keyed legs", "part off", "no legs"])
def test_upper_body_keeps_its_orientation_in_the_world(variant):
    rig, bone_map = build_reference_rig()
    armature, parts = (
        create_armature(rig),
        tuple(part for part in PARTS if (part, variant) != ("lower_body", "part off")),
    )
    keyed_map = replace(bone_map, legs=()) if variant == "no legs" else bone_map
    curves = apply_motion_to_armature(armature, keyed_map, MOTION, replace(KEYING, tolerance=0.005, parts=parts))
    assert any(curve.part == "lower_body" for curve in curves.curves) == (variant == "keyed legs")
    assert measure_world_error_deg(armature, bone_map) < 1.5


def test_motion_without_a_lower_body_keys_no_legs():
    curves = builder.make_curves(replace(MOTION, lower_body=None), *build_reference_rig())
    assert "lower_body" not in {curve.part for curve in curves.curves}


def test_hanging_hand_avoids_a_raised_thigh():
    rig, bone_map = make_skinned_rig()
    motion = add_lower_body(Motion(combine_arm_vectors(make_left_arm_vectors(out=3, bend=0, count=8))), step_times_s=())
    motion.lower_body.positions[:, LEG_JOINTS[0, 2:]] += (0.45, 0, 0.2)
    wrists = []
    for source in (motion, add_lower_body(motion, step_times_s=())):
        armature = create_armature(rig)
        curves = builder.make_curves(source, rig, bone_map, KeyingOptions(15, 0))
        compat.assign_action(armature, create_action_from_curves(armature, curves, "Take"))
        bpy.context.scene.frame_set(4)
        wrists.append(armature.pose.bones["LeftHandMiddle3"].head.x)
    assert wrists[0] > wrists[1] + 0.02


def assert_lower_body_is_read_back(armature, bone_map, frames):
    actual, joints = (
        read_armature_poses_as_motion(armature, bone_map, frames).lower_body,
        [0, *LEG_JOINTS[:, 2:].ravel()],
    )
    np.testing.assert_allclose(actual.positions[:, joints], MOTION.lower_body.positions[ROWS][:, joints], atol=0.015)
    np.testing.assert_allclose(actual.root_transforms, MOTION.lower_body.root_transforms[ROWS], atol=0.015)


def test_inverse_reads_the_lower_body_back_relative_to_the_root():
    rig, bone_map = make_random_rig(1)
    armature = create_armature(rig)
    add_root_bone(armature, ["Hips"])
    apply_motion_to_armature(armature, bone_map, MOTION, replace(KEYING, tolerance=0))
    armature.pose.bones["Root"].location.x, armature.pose.bones["Root"].rotation_quaternion = 3, (0.8, 0, 0, 0.6)
    assert_lower_body_is_read_back(armature, bone_map, ROW_FRAMES)


def test_bvh_has_the_root_and_the_legs(tmp_path):
    write_bvh(MOTION, tmp_path / "take.bvh")
    assert_lower_body_is_read_back(load_armature(tmp_path / "take.bvh"), build_reference_rig()[1], 1 + 2 * ROWS)
