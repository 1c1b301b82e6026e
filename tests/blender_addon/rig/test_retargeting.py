"""Retargeted keys on synthetic rigs, measured on Blender's evaluated bones."""

from dataclasses import replace

import bpy
import numpy as np
import pytest
from cospeech.benchmarks.rigs import (
    apply_motion_to_armature,
    compute_angles_deg,
    compute_arm_errors_deg,
    load_armature,
    measure_arm_joint_geometry,
)
from cospeech.blender_addon import compat
from cospeech.blender_addon.animation.keyframes import create_action_from_curves
from cospeech.blender_addon.rig.armature import (
    read_posed_bone_direction_vectors,
    read_rest_rig_from_armature,
)
from cospeech.core.motion import Motion
from cospeech.retarget.bvh import write_bvh
from cospeech.retarget.curves import KeyingOptions
from cospeech.retarget.keyframes.builder import make_curves
from cospeech.retarget.reference_rig import build_reference_rig
from cospeech.tests.blender_addon.rig.synthetic_armatures import (
    DENSE_KEYING,
    FRAMES,
    MOTION,
    apply_motion_over_user_action,
    create_armature,
    key_root_motion,
    measure_max_arm_error_deg,
)
from cospeech.tests.retarget.synthetic import (
    combine_arm_vectors,
    insert_bone,
    make_arm_lowering_motion,
    make_gesture_motion,
    make_left_arm_vectors,
    make_random_rig,
    make_rotation_matrices,
    make_skinned_rig,
    transform_bone_subtree,
)


@pytest.fixture(autouse=True)
def reset_scene():
    bpy.ops.wm.read_factory_settings(use_empty=True)


def sample_bone_heads(armature, frames, *bones):
    positions = []
    for frame in frames:
        bpy.context.scene.frame_set(int(frame))
        positions.append([(armature.matrix_world @ armature.pose.bones[bone].head)[:] for bone in bones])
    return np.array(positions)


@pytest.mark.parametrize("seed", range(12))
def test_retargeting_is_invariant_to_rest_pose_roll_scale_facing_and_rotation_mode(seed):
    rng, (rig, bone_map), motion = np.random.default_rng(seed), make_random_rig(seed), make_gesture_motion(seed)
    armature = create_armature(rig)
    armature.parent = bpy.data.objects.new("Parent", None)
    bpy.context.scene.collection.objects.link(armature.parent)
    armature.parent.rotation_euler.z, armature.scale = rng.uniform(0, 6), [10 ** rng.uniform(-2, 1)] * 3
    bpy.context.view_layer.update()
    apply_motion_to_armature(armature, bone_map, motion, DENSE_KEYING)
    assert measure_max_arm_error_deg(armature, bone_map, vectors=motion.vectors[FRAMES]) < 0.5
    assert (
        compute_angles_deg(read_posed_bone_direction_vectors(armature, bone_map, FRAMES), motion.vectors[FRAMES]).max()
        < 0.5
    )


@pytest.mark.parametrize(("seed", "fps"), [(0, 24), (1, 24000 / 1001), (2, 60)])
def test_key_reduction_keeps_wrists_within_two_percent_of_arm_length(seed, fps):
    (rig, bone_map), motion, wrists = make_random_rig(seed), make_gesture_motion(seed, 6), []
    armature = create_armature(rig)
    for keying in (KeyingOptions(fps, tolerance=0), KeyingOptions(fps)):
        curves = apply_motion_to_armature(armature, bone_map, motion, keying)
        wrists.append(
            measure_arm_joint_geometry(armature, bone_map, np.arange(1, curves.frame_end + 1)).joints[:, :, 2]
        )
    assert 0.005 < np.linalg.norm(wrists[0] - wrists[1], axis=-1).max() <= 0.02


def test_world_directions_are_preserved_under_non_uniform_scale():
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    armature.scale = (1.4, 0.8, 1.1)
    bpy.context.view_layer.update()
    apply_motion_to_armature(armature, bone_map, MOTION, DENSE_KEYING)
    upper_arm_error, forearm_error, palm_error = compute_arm_errors_deg(
        measure_arm_joint_geometry(armature, bone_map, FRAMES), MOTION.vectors[FRAMES]
    )
    assert max(upper_arm_error, forearm_error) < 0.5
    assert palm_error < 3


def test_mirrored_object_gets_the_same_keys():
    rig, bone_map = build_reference_rig()
    unmirrored, mirrored = (
        make_curves(MOTION, replace(rig, world=np.diag([x, 1, 1, 1.0])), bone_map, DENSE_KEYING) for x in (1, -1)
    )
    for first, second in zip(unmirrored.curves, mirrored.curves, strict=True):
        np.testing.assert_allclose(first.values, second.values, atol=1e-5)


@pytest.mark.parametrize("hinged_bones", [(), ("LeftArm", "RightShoulder"), ("LeftForeArm", "RightHand", "Head")])
def test_gestures_follow_the_hips_without_inherited_rotation(hinged_bones):
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    for name in hinged_bones:
        armature.data.bones[name].use_inherit_rotation = False
    key_root_motion(armature)
    apply_motion_over_user_action(armature, bone_map)
    assert measure_max_arm_error_deg(armature, bone_map) < 0.5


def test_unparented_chains_follow_the_body():
    rig, bone_map = build_reference_rig()
    parents, unparented_bones = rig.parents.copy(), ("LeftShoulder", "LeftArm", "RightArm", "LeftHandIndex1")
    parents[[rig.names.index(name) for name in unparented_bones]] = -1
    positions = []
    for armature in (create_armature(rig), create_armature(replace(rig, parents=parents))):
        key_root_motion(armature)
        apply_motion_over_user_action(armature, bone_map)
        positions.append(
            sample_bone_heads(armature, FRAMES, "RightHand", "LeftHand", "LeftHandIndex3", *unparented_bones)
        )
    assert np.abs(positions[0] - positions[1]).max() < 0.005


def test_optional_roles_may_be_unmapped():
    rig, complete_map = build_reference_rig()
    left, right = (
        replace(complete_map.left, shoulder=None, fingers={}),
        replace(complete_map.right, hand=None, fingers={}),
    )
    armature = create_armature(rig)
    apply_motion_to_armature(
        armature, replace(complete_map, spine=(), neck=(), head=None, left=left, right=right), MOTION, DENSE_KEYING
    )
    assert (
        measure_max_arm_error_deg(armature, replace(complete_map, right=replace(complete_map.right, fingers={}))) < 0.5
    )


def test_locked_channels_get_no_keys_and_arm_directions_stay_correct():
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    for bone in (armature.pose.bones[arm.forearm] for arm in (bone_map.left, bone_map.right)):
        bone.rotation_mode, bone.lock_rotation = "XYZ", (True, True, False)
    curves = apply_motion_to_armature(armature, bone_map, MOTION, DENSE_KEYING)
    assert [curve.indices for curve in curves.curves if curve.bone.endswith("ForeArm")] == [(2,), (2,)]
    assert measure_max_arm_error_deg(armature, bone_map) < 0.5


@pytest.mark.parametrize("is_in_chain", [False, True])
def test_twist_is_distributed_along_the_forearm(is_in_chain):
    rig, bone_map = build_reference_rig()
    middle = rig.heads[[rig.names.index("LeftForeArm"), rig.names.index("LeftHand")]].mean(0)
    armature = create_armature(insert_bone(rig, "Twist", "LeftForeArm", middle, ["LeftHand"] * is_in_chain))
    bone_map = replace(bone_map, left=replace(bone_map.left, twist=("Twist",)))
    motion = Motion(combine_arm_vectors(make_left_arm_vectors(bend=90, pronation=np.array([0, 80]), count=2)))
    apply_motion_to_armature(armature, bone_map, motion, DENSE_KEYING)
    rotations = []
    for frame in (0, 1):
        bpy.context.scene.frame_set(frame)
        rotations.append(
            [armature.pose.bones[name].matrix.to_quaternion() for name in ("LeftForeArm", "Twist", "LeftHand")]
        )
    angles = [np.degrees(before.rotation_difference(after).angle) for before, after in zip(*rotations, strict=True)]
    np.testing.assert_allclose(angles, [0, 50, 80], atol=5)
    assert measure_max_arm_error_deg(armature, bone_map, [0, 1], motion.vectors) < 0.5


def test_distal_finger_joint_curls_with_the_middle_joint():
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    apply_motion_to_armature(armature, bone_map, Motion(make_left_arm_vectors(curl=50)), DENSE_KEYING)
    bpy.context.scene.frame_set(0)
    middle, tip = (armature.pose.bones[f"LeftHandIndex{number}"].rotation_quaternion for number in (2, 3))
    assert tip.axis.dot(middle.axis) > 0.99
    assert 0.5 < tip.angle / middle.angle < 0.8
    assert middle.angle > 1


def create_animated_armature(body, motion, collisions=True):
    """Return an armature that plays `motion`. `body` is a rig with skin points and its bone map."""
    armature = create_armature(body[0])
    curves = make_curves(motion, *body, replace(DENSE_KEYING, collisions=collisions))
    compat.assign_action(armature, create_action_from_curves(armature, curves, "Take"))
    return armature


def test_collision_correction_on_a_wide_body_is_smooth_and_local():
    joints = ("LeftForeArm", "LeftHand", "LeftHandIndex3", "LeftHandThumb3")
    body = make_skinned_rig(0.27, 0.2)
    uncorrected, corrected = (
        sample_bone_heads(create_animated_armature(body, make_arm_lowering_motion(), collisions), range(45), *joints)
        for collisions in (False, True)
    )
    assert np.hypot(uncorrected[..., 0] / 0.27, uncorrected[..., 1] / 0.2).min() < 0.8
    assert np.hypot(corrected[..., 0] / 0.27, corrected[..., 1] / 0.2).min() > 1
    np.testing.assert_allclose(corrected[:5], uncorrected[:5], atol=1e-4)
    assert np.abs(np.diff(corrected, 2, axis=0)).max() < 1.5 * np.abs(np.diff(uncorrected, 2, axis=0)).max()


def test_narrow_body_needs_no_collision_correction():
    uncorrected, corrected = (
        sample_bone_heads(
            create_animated_armature(make_skinned_rig(0.12, 0.09), make_arm_lowering_motion(), collisions),
            range(45),
            "LeftHand",
        )
        for collisions in (False, True)
    )
    np.testing.assert_allclose(corrected, uncorrected, atol=1e-5)


@pytest.mark.parametrize(("half_width", "half_depth"), [(0.09, 0.05), (0.16, 0.12), (0.24, 0.22)])
def test_chest_contact_is_preserved_for_any_torso_size(half_width, half_depth):
    motion = Motion(make_left_arm_vectors(lift=20, out=15, roll=55, bend=122, flex=25, count=15))
    fingers = sample_bone_heads(
        create_animated_armature(make_skinned_rig(half_width, half_depth), motion),
        [7],
        "LeftHandMiddle2",
        "LeftHandThumb3",
        "LeftHand",
    )[0]
    radii = np.hypot(fingers[:, 0], fingers[:, 1])
    gaps = radii - radii / np.hypot(fingers[:, 0] / half_width, fingers[:, 1] / half_depth)
    assert 0 < gaps.min() < 0.04
    assert 1.17 < fingers[0, 2] < 1.42


def test_raised_hand_does_not_penetrate_a_large_head():
    motion = Motion(make_left_arm_vectors(lift=70, out=10, roll=25, bend=120, count=15))
    for collisions in (False, True):
        points = sample_bone_heads(
            create_animated_armature(make_skinned_rig(head_radius=0.25), motion, collisions),
            [7],
            "LeftHand",
            "LeftHandMiddle3",
        )
        assert (np.linalg.norm(points - (0, 0, 1.77), axis=-1).min() > 0.25) == collisions


def test_touching_hands_do_not_cross_on_narrow_shoulders():
    motion = Motion(combine_arm_vectors(make_left_arm_vectors(lift=25, out=5, roll=40, bend=70, flex=-25, count=15)))
    for collisions in (False, True):
        armature = create_animated_armature(make_skinned_rig(0.08, 0.08, shoulders_in=0.08), motion, collisions)
        left, right = sample_bone_heads(armature, [7], "LeftHandMiddle1", "RightHandMiddle1")[0]
        assert (0.02 < left[0] - right[0] < 0.12) == collisions


def test_bvh_round_trip_preserves_the_pose(tmp_path):
    write_bvh(MOTION, tmp_path / "take.bvh")
    armature, bone_map = load_armature(tmp_path / "take.bvh"), build_reference_rig()[1]
    assert measure_max_arm_error_deg(armature, bone_map, 1 + 2 * FRAMES) < 0.1
    assert (
        compute_angles_deg(
            read_posed_bone_direction_vectors(armature, bone_map, 1 + 2 * FRAMES), MOTION.vectors[FRAMES]
        ).max()
        < 0.5
    )


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_export_round_trip_preserves_the_pose(suffix, tmp_path):
    rig, bone_map = make_random_rig(3)
    armature, scene, path = create_armature(rig), bpy.context.scene, tmp_path / f"take{suffix}"
    scene.frame_start, scene.frame_end = (
        1,
        apply_motion_to_armature(armature, bone_map, MOTION, KeyingOptions()).frame_end,
    )
    frames = np.arange(1, scene.frame_end, 7)
    joints = ("Head", "LeftForeArm", "LeftHandThumb3", "RightHand", "RightHandPinky3")
    before = sample_bone_heads(armature, frames, *joints)
    (bpy.ops.export_scene.gltf if suffix == ".glb" else bpy.ops.export_scene.fbx)(filepath=str(path))
    assert np.abs(sample_bone_heads(load_armature(path), frames, *joints) - before).max() < 0.01 * np.linalg.norm(
        before[0, 2] - before[0, 0]
    )


def test_skin_sampling_applies_shape_keys_and_mask_modifiers():
    armature = create_armature(build_reference_rig()[0])
    bpy.ops.mesh.primitive_cube_add(size=0.2, location=(0, 0, 1.2))
    mesh = bpy.context.object
    mesh.modifiers.new("Skin", "ARMATURE").object = armature
    mesh.vertex_groups.new(name="Spine1").add(range(8), 1, "REPLACE")
    mesh.vertex_groups.new(name="Visible").add(
        [vertex.index for vertex in mesh.data.vertices if vertex.co.z > 0], 1, "REPLACE"
    )
    mesh.modifiers.new("Mask", "MASK").vertex_group = "Visible"
    mesh.shape_key_add()
    shape_key = mesh.shape_key_add()
    shape_key.value = 0.5
    for point in shape_key.data:
        point.co.x *= 3
    rig = read_rest_rig_from_armature(armature)
    assert set(rig.skin_bones) == {rig.names.index("Spine1")}
    np.testing.assert_allclose([rig.skin_points[:, 0].max(), rig.skin_points[:, 2].min()], [0.2, 1.2], atol=0.01)


def test_wings_are_excluded_from_the_torso_volume():
    rig, bone_map = make_skinned_rig()
    winged = insert_bone(rig, "Wing", "Spine2", (0.05, 0.1, 1.3))
    wing = np.random.default_rng(0).uniform((0.1, 0.1, 0.7), (0.9, 0.2, 1.4), (300, 3))
    bones = np.concatenate(
        [[winged.names.index(rig.names[bone]) for bone in rig.skin_bones], [winged.names.index("Wing")] * 300]
    )
    winged = replace(winged, skin_points=np.concatenate([rig.skin_points, wing]), skin_bones=bones)
    positions = [
        sample_bone_heads(create_animated_armature((body, bone_map), make_arm_lowering_motion()), [44], "LeftHand")
        for body in (rig, winged)
    ]
    np.testing.assert_allclose(*positions, atol=1e-5)


def test_clavicles_that_are_vertical_at_rest_are_levelled():
    rig, bone_map = build_reference_rig()
    upright = transform_bone_subtree(
        transform_bone_subtree(rig, "LeftShoulder", make_rotation_matrices("y", (-90,))),
        "RightShoulder",
        make_rotation_matrices("y", (90,)),
    )
    positions = []
    for armature in (create_armature(rig), create_armature(upright)):
        apply_motion_to_armature(armature, bone_map, MOTION, DENSE_KEYING)
        positions.append(sample_bone_heads(armature, FRAMES, "LeftArm", "RightHand"))
    np.testing.assert_allclose(*positions, atol=1e-3)
    assert (
        compute_angles_deg(read_posed_bone_direction_vectors(armature, bone_map, FRAMES), MOTION.vectors[FRAMES]).max()
        < 2
    )
