"""Hand-built rigs with locks, limits, constraints and drivers either follow the motion or get a note that says why."""

from dataclasses import replace

import bpy
import numpy as np
import pytest
from cospeech.benchmarks.rigs import (
    apply_motion_to_armature,
    compute_angles_deg,
    compute_arm_errors_deg,
    load_rig_without_modifiers,
    measure_arm_joint_geometry,
    measure_leg_joint_geometry,
    sample_foot_contacts,
)
from cospeech.blender_addon.rig.armature import read_posed_bone_direction_vectors, read_rest_rig_from_armature
from cospeech.blender_addon.rig.pose_check import report_limbs_not_following_curves
from cospeech.blender_addon.rig.probes import detect_rig_ik_fk_controls
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.core.skeleton import HAND_VECTORS, compute_head_rotation_matrices
from cospeech.engine.jobs import RigTarget
from cospeech.retarget.curves import BoneCurve, Curves, KeyingOptions, PropertyCurve
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.retarget.reference_rig import build_reference_rig
from cospeech.tests.blender_addon.rig.synthetic_armatures import create_armature
from cospeech.tests.retarget.synthetic import add_lower_body, insert_bone, make_gesture_motion, transform_bone_subtree
from mathutils import Matrix

MOTION = add_lower_body(make_gesture_motion(seconds=4))
KEYING = KeyingOptions(15, 0, collisions=False)
FRAMES = np.arange(0, len(MOTION.vectors), 2)
RIG, BONE_MAP = build_reference_rig()
MAX_ERROR_DEG = 6


@pytest.fixture(autouse=True)
def reset_scene():
    bpy.ops.wm.read_factory_settings(use_empty=True)


def create_aligned_armature(rig=RIG, controls=(), rng=None):
    """Return an armature whose bones point at their tails. `controls` are (name, bone to duplicate, parent or None)."""
    armature = create_armature(rig)
    bpy.ops.object.mode_set(mode="EDIT")
    bones = armature.data.edit_bones
    for name, tail in zip(rig.names, rig.tails, strict=True):
        bones[name].tail = tail
        bones[name].align_roll((0, 0, 1) if abs(bones[name].vector.normalized().z) < 0.9 else (0, -1, 0))
        bones[name].roll += rng.uniform(-3, 3) if rng and rng.random() < 0.5 else 0
    for name, source, parent in controls:
        bone = bones.new(name)
        bone.head, bone.tail, bone.roll = bones[source].head, bones[source].tail, bones[source].roll
        bone.use_deform, bone.parent = False, parent and bones[parent]
    bpy.ops.object.mode_set(mode="OBJECT")
    return armature


def add_constraint(armature, bone, constraint_type, **settings):
    constraint = armature.pose.bones[bone].constraints.new(constraint_type)
    for name, value in (({"target": armature} if "subtarget" in settings else {}) | settings).items():
        setattr(constraint, name, value)
    return constraint


def add_rotation_limits(armature, bone, ranges_deg):
    settings = {"owner_space": "LOCAL"}
    for axis, (minimum, maximum) in zip("xyz", np.radians(ranges_deg), strict=True):
        settings |= {f"use_limit_{axis}": True, f"min_{axis}": minimum, f"max_{axis}": maximum}
    return add_constraint(armature, bone, "LIMIT_ROTATION", **settings)


def apply_and_check(armature, bone_map=None):
    """Apply the motion, by default with the automatic mapping, and return the notes as one string."""
    bone_map = bone_map or map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature))
    rig = run_task_to_completion(detect_rig_ik_fk_controls(armature, bone_map, False))
    curves = apply_motion_to_armature(armature, bone_map, MOTION, KEYING)
    return " ".join(report_limbs_not_following_curves(armature, RigTarget(rig, bone_map, KEYING), curves))


def measure_arm_error_deg(armature):
    return max(compute_arm_errors_deg(measure_arm_joint_geometry(armature, BONE_MAP, FRAMES), MOTION.vectors[FRAMES]))


def measure_head_error_deg(armature):
    actual = compute_head_rotation_matrices(read_posed_bone_direction_vectors(armature, BONE_MAP, FRAMES))
    return np.median(compute_angles_deg(actual, compute_head_rotation_matrices(MOTION.vectors[FRAMES])).max(1))


def measure_foot_drift(armature):
    return measure_leg_joint_geometry(armature, BONE_MAP, FRAMES).compute_max_foot_drift(
        sample_foot_contacts(MOTION, KEYING, FRAMES)
    )


@pytest.mark.parametrize("name", ["rigify_control_mpfb.blend", "cloudrig_sintel.blend", "kenney.fbx"])
def test_working_rig_gets_no_note(shared, name):
    assert apply_and_check(*load_rig_without_modifiers(shared / "cases/rigs" / name)) == ""


def test_hand_and_foot_parented_to_controls_follow_the_motion():
    ends = {"LeftHand": "LeftForeArm", "RightHand": "RightForeArm", "LeftFoot": "LeftLeg", "RightFoot": "RightLeg"}
    armature = create_aligned_armature(controls=[(f"IK {bone}", bone, None) for bone in ends])
    bpy.ops.object.mode_set(mode="EDIT")
    for bone in ends:
        armature.data.edit_bones[bone].parent = armature.data.edit_bones[f"IK {bone}"]
    bpy.ops.object.mode_set(mode="OBJECT")
    for bone, parent in ends.items():
        add_constraint(armature, parent, "IK", subtarget=f"IK {bone}", chain_count=2)
        add_constraint(armature, bone, "COPY_LOCATION", subtarget=parent, head_tail=1)
    assert apply_and_check(armature) == ""
    assert measure_arm_error_deg(armature) < 3
    assert measure_foot_drift(armature) < 0.005


def test_arm_that_copies_an_ik_mechanism_follows_the_motion():
    controls = [("Upper", "LeftArm", "LeftShoulder"), ("Lower", "LeftForeArm", "Upper"), ("Goal", "LeftHand", None)]
    armature = create_aligned_armature(controls=controls)
    add_constraint(armature, "Lower", "IK", subtarget="Goal", chain_count=2)
    for control, bone, _ in controls:
        add_constraint(armature, bone, "COPY_ROTATION", subtarget=control)
    assert apply_and_check(armature) == ""
    assert measure_arm_error_deg(armature) < 3


def test_control_that_a_bone_copies_is_keyed_wherever_it_floats():
    armature = create_aligned_armature(controls=[("Halo", "Head", None)])
    bpy.ops.object.mode_set(mode="EDIT")
    armature.data.edit_bones["Halo"].transform(Matrix.Translation((0, 0, 0.4)))
    bpy.ops.object.mode_set(mode="OBJECT")
    add_constraint(armature, "Head", "COPY_ROTATION", subtarget="Halo")
    assert map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature)).head == "Halo"
    assert apply_and_check(armature) == ""
    assert measure_head_error_deg(armature) < 2


def test_fingers_that_add_their_parents_curl_follow_the_motion():
    armature = create_aligned_armature()
    settings = {"use_y": False, "use_z": False, "owner_space": "LOCAL", "target_space": "LOCAL", "mix_mode": "ADD"}
    for number in (2, 3):
        add_constraint(
            armature, f"LeftHandIndex{number}", "COPY_ROTATION", subtarget=f"LeftHandIndex{number - 1}", **settings
        )
    assert apply_and_check(armature) == ""
    errors = compute_angles_deg(read_posed_bone_direction_vectors(armature, BONE_MAP, FRAMES), MOTION.vectors[FRAMES])
    assert np.median(errors[:, HAND_VECTORS[0, 0, 2]]) < MAX_ERROR_DEG


@pytest.mark.parametrize("mode", ["QUATERNION", "XYZ", "YZX"])
def test_neighbours_take_the_rotation_of_locked_axes(mode):
    middle = RIG.heads[[RIG.names.index("LeftArm"), RIG.names.index("LeftForeArm")]].mean(0)
    rig = insert_bone(RIG, "LeftArmTwist", "LeftArm", middle, ["LeftForeArm"])
    rig.tails[rig.names.index("LeftArmTwist")] = rig.heads[rig.names.index("LeftForeArm")]
    armature = create_aligned_armature(rig)
    locks = {"LeftArm": "y", "LeftArmTwist": "xz", "LeftForeArm": "xy", "RightHand": "y", "Head": "y", "LeftUpLeg": "y"}
    for name, axes in locks.items():
        bone = armature.pose.bones[name]
        bone.rotation_mode, bone.lock_rotation = mode, [axis in axes for axis in "xyz"]
    add_rotation_limits(armature, "LeftArmTwist", [(0, 0), (-170, 170), (0, 0)])
    assert apply_and_check(armature) == ""
    assert measure_arm_error_deg(armature) < 3
    assert measure_head_error_deg(armature) < 2
    assert measure_foot_drift(armature) < 0.005


def lock_bone(armature, bone):
    armature.pose.bones[bone].lock_rotation = (True, True, True)


def drive_bone(armature, bone):
    for fcurve, value in zip(armature.pose.bones[bone].driver_add("rotation_quaternion"), (1, 0, 0, 0), strict=True):
        fcurve.driver.expression = str(value)


def limit_bone(armature, bone):
    add_rotation_limits(armature, bone, [(0, 0)] * 3)


def track_target(armature, bone):
    target = bpy.data.objects.new("Lamp Post", None)
    bpy.context.scene.collection.objects.link(target)
    add_constraint(armature, bone, "DAMPED_TRACK", target=target)


@pytest.mark.parametrize(
    ("add_obstacle", "bone", "phrases"),
    [
        (lock_bone, "LeftArm", ("left arm", "rotation lock (X, Y, Z) on 'LeftArm'")),
        (limit_bone, "RightArm", ("right arm", "'Limit Rotation' on 'RightArm'")),
        (drive_bone, "LeftForeArm", ("left arm", "driver on 'LeftForeArm'")),
        (drive_bone, "RightUpLeg", ("right leg", "driver on 'RightUpLeg'")),
        (drive_bone, "LeftHandIndex1", ("left hand", "driver on 'LeftHandIndex1'")),
        (drive_bone, "Hips", ("lower body is not keyed", "driver on 'Hips'")),
        (track_target, "Head", ("The head", "'Damped Track' on 'Head', which targets 'Lamp Post'")),
    ],
)
def test_note_names_the_bone_and_its_obstacle(add_obstacle, bone, phrases):
    armature = create_aligned_armature()
    add_obstacle(armature, bone)
    note = apply_and_check(armature)
    assert all(phrase in note for phrase in phrases), note
    assert note.count("not follow") == 1


def test_rest_position_is_reported():
    armature = create_aligned_armature()
    armature.data.pose_position = "REST"
    assert "Rest Position" in apply_and_check(armature)


def test_armature_that_copies_another_names_it():
    source, armature = create_aligned_armature(), create_aligned_armature()
    source.name = "Puppeteer"
    for bone in RIG.names:
        constraint = armature.pose.bones[bone].constraints.new("COPY_TRANSFORMS")
        constraint.target, constraint.subtarget = source, bone
    note = apply_and_check(armature)
    assert "Puppeteer" in note
    assert "arm of" not in note


def test_blocked_face_channels_are_reported():
    armature = create_aligned_armature(insert_bone(RIG, "Jaw", "Head", (0, -0.05, 1.6)))
    target = RigTarget(read_rest_rig_from_armature(armature), BONE_MAP, KEYING)
    bpy.ops.mesh.primitive_cube_add()
    mesh = bpy.context.object
    _, shape_key = (mesh.shape_key_add(name=name) for name in ("Basis", "jawOpen"))
    frames, rotations = np.arange(2), np.array([[1, 0, 0, 0], [0.99, 0.14, 0, 0]])
    jaw = BoneCurve("Jaw", "rotation_quaternion", "face", (0, 1, 2, 3), frames, rotations, 0 * rotations)
    weights = PropertyCurve(mesh.name, shape_key.path_from_id("value"), "face", frames, np.eye(2, 1), np.zeros((2, 1)))
    curves = Curves(0, 1, (jaw,), property_curves=(weights,))
    assert report_limbs_not_following_curves(armature, target, curves) == ()
    shape_key.driver_add("value")
    limit_bone(armature, "Jaw")
    (note,) = report_limbs_not_following_curves(armature, target, curves)
    assert "driver on the shape key 'jawOpen'" in note
    assert "'Limit Rotation' on 'Jaw'" in note


def test_chain_of_1200_bones_on_a_hand_is_ignored():
    rig, names = RIG, [f"Rope{index}" for index in range(1200)]
    for index, (parent, name) in enumerate(zip(["LeftHand", *names], names, strict=False)):
        rig = insert_bone(rig, name, parent, (0.8, 0, 1.4 - 0.001 * index))
    armature = create_armature(rig)
    assert map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature)).left == BONE_MAP.left
    assert apply_and_check(armature) == ""


def test_zero_length_finger_bones_give_unit_vectors():
    wrist, knuckle, middle = (RIG.heads[RIG.names.index(f"LeftHand{name}")] for name in ("", "Thumb1", "Thumb2"))
    rig = transform_bone_subtree(RIG, "LeftHandThumb1", shift=wrist - knuckle)
    armature = create_armature(transform_bone_subtree(rig, "LeftHandThumb2", shift=knuckle - middle))
    for thumb in (("LeftHandThumb1",), BONE_MAP.left.fingers["thumb"]):
        bone_map = replace(BONE_MAP, left=replace(BONE_MAP.left, fingers=BONE_MAP.left.fingers | {"thumb": thumb}))
        assert apply_and_check(armature, bone_map) == ""
        np.testing.assert_allclose(
            np.linalg.norm(read_posed_bone_direction_vectors(armature, bone_map, [5]), axis=-1), 1, atol=1e-4
        )


def add_random_obstacle(armature, bone, rng):
    """Return the phrase that a note must contain if this obstacle is in the way."""
    kind = rng.integers(4)
    if kind == 0:
        armature.pose.bones[bone].lock_rotation = rng.permutation([True, rng.random() < 0.3, False]).tolist()
        return f"lock ({', '.join(np.array(list('XYZ'))[list(armature.pose.bones[bone].lock_rotation)])}) on '{bone}'"
    if kind == 1:
        constraint = add_rotation_limits(armature, bone, rng.uniform(10, 120, (3, 2)) * (-1, 1))
        constraint.owner_space = str(rng.choice(["LOCAL", "LOCAL", "WORLD"]))
    elif kind == 2:
        constraint_type = str(rng.choice(["COPY_ROTATION", "DAMPED_TRACK", "COPY_TRANSFORMS", "LOCKED_TRACK"]))
        constraint = add_constraint(armature, bone, constraint_type, subtarget="Anchor", influence=rng.choice([0.5, 1]))
    else:
        constraint = add_constraint(armature, bone, "IK", subtarget="Anchor", chain_count=int(rng.integers(1, 3)))
    return f"'{constraint.name}' on '{bone}'"


@pytest.mark.parametrize("seed", range(24))
def test_random_rig_follows_the_motion_or_gets_a_note_that_names_an_obstacle(seed):
    rng = np.random.default_rng(seed)
    armature = create_aligned_armature(controls=[("Anchor", "LeftToeBase", None)], rng=rng)
    for bone in armature.pose.bones:
        bone.rotation_mode = str(rng.choice(["QUATERNION", "AXIS_ANGLE", "XYZ", "YXZ", "YZX", "ZXY"]))
    bones = [*BONE_MAP.spine, "Neck", "Head", *BONE_MAP.left.chain, *BONE_MAP.right.chain, *BONE_MAP.legs[0].chain[:3]]
    phrases = [add_random_obstacle(armature, str(bone), rng) for bone in rng.choice(bones, 3, replace=False)]
    note = apply_and_check(armature)
    for limb, has_followed in (
        ("arm of", measure_arm_error_deg(armature) < MAX_ERROR_DEG),
        ("head of", measure_head_error_deg(armature) < MAX_ERROR_DEG),
        ("leg of", measure_foot_drift(armature) < 0.015),
    ):
        is_reported = (limb in note or "torso of" in note) and any(phrase in note for phrase in phrases)
        assert has_followed or is_reported, (limb, phrases, note)
