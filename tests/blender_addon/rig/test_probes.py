"""Control rigs and real characters, measured on their deforming bones."""

import json

import bpy
import numpy as np
import pytest
from cospeech.benchmarks.rigs import (
    apply_motion_to_armature,
    compute_angles_deg,
    compute_arm_errors_deg,
    load_rig_without_modifiers,
    measure_arm_joint_geometry,
    measure_hand_torso_penetration,
)
from cospeech.blender_addon.rig.armature import read_posed_bone_direction_vectors, read_rest_rig_from_armature
from cospeech.blender_addon.rig.probes import detect_rig_ik_fk_controls
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.retarget.curves import KeyingOptions
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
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
    insert_bone,
    make_arm_lowering_motion,
    make_rotation_matrices,
    transform_bone_subtree,
)

IK_KEYING = KeyingOptions(15, 0, tolerance=0, ik=True, collisions=False)
FK_KEYING = KeyingOptions(15, 0, tolerance=0, collisions=False)


def load_case_rig(shared, name):
    return load_rig_without_modifiers(shared / "cases/rigs" / name)


def test_real_rigs_match_the_motion_without_hand_penetration(shared):
    for case in json.loads((shared / "cases/rigs/INDEX.json").read_text())["rigs"]:
        armature, bone_map = load_case_rig(shared, case["file"])
        apply_motion_to_armature(armature, bone_map, MOTION, FK_KEYING)
        upper_arm_error, forearm_error, palm_error = compute_arm_errors_deg(
            measure_arm_joint_geometry(armature, bone_map, FRAMES), MOTION.vectors[FRAMES]
        )
        assert max(upper_arm_error, forearm_error) < 2, case["file"]
        assert case["finger_count"] < 3 or palm_error < 5, case["file"]
        if case["has_mesh"] and "control_rig" not in case:
            apply_motion_to_armature(armature, bone_map, make_arm_lowering_motion(), KeyingOptions(15, 0))
            assert measure_hand_torso_penetration(armature, bone_map, np.arange(0, 45, 6)) == 0, case["file"]


@pytest.mark.parametrize(
    ("name", "hand_control", "switch_path", "value"),
    [
        ("rigify_control_mpfb.blend", "hand_ik.L", 'pose.bones["upper_arm_parent.L"]["IK_FK"]', 0),
        ("cloudrig_sintel.blend", "IK-Wrist.L", 'pose.bones["Properties"]["ik_left_arm"]', 1),
    ],
)
def test_ik_hands_and_poles_follow_a_rotating_body(shared, name, hand_control, switch_path, value):
    armature, bone_map = load_case_rig(shared, name)
    armature.pose.bones[bone_map.hips].rotation_mode = "QUATERNION"
    key_root_motion(armature, [bone_map.hips])
    curves = apply_motion_over_user_action(armature, bone_map, IK_KEYING)
    keyed_bones = {curve.bone for curve in curves.curves}
    assert hand_control in keyed_bones
    assert bone_map.left.forearm not in keyed_bones
    assert (switch_path, value) in [(switch.data_path, switch.value) for switch in curves.switches]
    assert measure_max_arm_error_deg(armature, bone_map) < 1
    assert (
        np.median(
            compute_angles_deg(read_posed_bone_direction_vectors(armature, bone_map, FRAMES), MOTION.vectors[FRAMES]), 0
        ).max()
        < 3
    )


def test_follow_settings_are_unchanged_and_compensated(shared):
    armature, bone_map = load_case_rig(shared, "rigify_control_mpfb.blend")
    bones = armature.pose.bones
    bones["upper_arm_parent.L"]["FK_limb_follow"], bones["upper_arm_parent.R"]["FK_limb_follow"] = 1.0, 0.5
    key_root_motion(armature, [bone_map.hips])
    curves = apply_motion_over_user_action(armature, bone_map, FK_KEYING)
    assert [switch.data_path.split('"')[-2] for switch in curves.switches] == ["IK_FK", "IK_FK"]
    assert (
        np.median(
            compute_angles_deg(read_posed_bone_direction_vectors(armature, bone_map, FRAMES), MOTION.vectors[FRAMES]), 0
        ).max()
        < 2
    )


def test_probing_a_library_override_has_no_side_effects(shared):
    bpy.ops.wm.read_factory_settings(use_empty=True)
    with bpy.data.libraries.load(str(shared / "cases/rigs/rigify_control_mpfb.blend"), link=True) as (_, linked):
        linked.objects = ["Human.rigify"]
    bpy.context.scene.collection.objects.link(linked.objects[0])  # Blender 5.3 overrides only objects in the scene
    armature = linked.objects[0].override_hierarchy_create(
        bpy.context.scene, bpy.context.view_layer, do_fully_editable=True
    )
    bone_map = map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature))
    armature.pose.bones["forearm_fk.L"].location.x = 0.25

    def capture_state():
        counts = [len(blocks) for blocks in (bpy.data.objects, bpy.data.armatures, bpy.data.scenes, bpy.data.actions)]
        return (
            counts,
            armature.pose.bones["forearm_fk.L"].location.x,
            armature.pose.bones["upper_arm_parent.L"]["IK_FK"],
        )

    before = capture_state()
    run_task_to_completion(detect_rig_ik_fk_controls(armature, bone_map, False))
    assert capture_state() == before
    apply_motion_to_armature(armature, bone_map, MOTION, FK_KEYING)
    assert measure_max_arm_error_deg(armature, bone_map) < 1


def test_plain_ik_constraint_is_disabled_for_the_take():
    bpy.ops.wm.read_factory_settings(use_empty=True)
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    ik = armature.pose.bones["LeftForeArm"].constraints.new("IK")
    ik.target, ik.subtarget, ik.chain_count = armature, "LeftUpLeg", 2
    curves = apply_motion_to_armature(armature, bone_map, MOTION, DENSE_KEYING)
    assert [(switch.data_path, switch.value) for switch in curves.switches] == [(ik.path_from_id("influence"), 0)]
    assert measure_max_arm_error_deg(armature, bone_map) < 0.5


def test_custom_ik_arm_is_keyed_on_its_target_and_pole():
    bpy.ops.wm.read_factory_settings(use_empty=True)
    rig, bone_map = build_reference_rig()
    rig = transform_bone_subtree(rig, "LeftForeArm", make_rotation_matrices("z", (-20,)))
    elbow, wrist = (rig.heads[rig.names.index(name)] for name in ("LeftForeArm", "LeftHand"))
    armature = create_armature(
        insert_bone(insert_bone(rig, "Target", "Hips", wrist), "Pole", "Hips", np.add(elbow, (0, 0.4, 0.06)))
    )
    bpy.ops.object.mode_set(mode="EDIT")
    bones = armature.data.edit_bones
    bones["LeftArm"].tail, bones["LeftForeArm"].tail = elbow, wrist
    bones["Target"].matrix = bones["LeftHand"].matrix
    bones["Target"].use_deform = bones["Pole"].use_deform = bones["Target"].use_local_location = False
    bpy.ops.object.mode_set(mode="OBJECT")
    ik = armature.pose.bones["LeftForeArm"].constraints.new("IK")
    ik.target, ik.subtarget, ik.pole_target, ik.pole_subtarget = armature, "Target", armature, "Pole"
    ik.chain_count, ik.pole_angle = 2, np.pi
    copy_rotation = armature.pose.bones["LeftHand"].constraints.new("COPY_ROTATION")
    copy_rotation.target, copy_rotation.subtarget = armature, "Target"
    keyed_bones = {curve.bone for curve in apply_motion_to_armature(armature, bone_map, MOTION, IK_KEYING).curves}
    assert keyed_bones >= {"Target", "Pole", "RightForeArm"}
    assert measure_max_arm_error_deg(armature, bone_map) < 1


def test_changed_constraint_invalidates_the_probe_cache():
    bpy.ops.wm.read_factory_settings(use_empty=True)
    rig, bone_map = build_reference_rig()
    armature = create_armature(rig)
    constraint = armature.pose.bones["Neck"].constraints.new("COPY_ROTATION")
    constraint.target, constraint.subtarget = armature, "Hips"
    for constraint.influence in (1, 0.5, 0):
        follow_weights = run_task_to_completion(
            detect_rig_ik_fk_controls(armature, bone_map, False)
        ).controls.follow_weights
        weights = {(bone, control): weight for bone, control, weight in follow_weights}
        assert weights["Head", "Spine2"] == 1 - constraint.influence
