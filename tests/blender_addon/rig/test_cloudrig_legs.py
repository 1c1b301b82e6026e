"""IK legs with the names, properties and mechanism of CloudRig 2.2's Biped Leg component."""

import bpy
import numpy as np
import pytest
from cospeech.benchmarks.rigs import apply_motion_to_armature
from cospeech.blender_addon.rig.armature import read_armature_poses_as_motion, read_rest_rig_from_armature
from cospeech.core.lower_body import LEG_JOINTS
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.tests.blender_addon.rig.test_legs import KEYING, MOTION, ROW_FRAMES, ROWS, assert_feet_are_planted

SIDES = {"L": ("left", 1), "R": ("right", -1)}
HIP, KNEE, ANKLE, BALL, TIP = (0.09, 0, 0.9), (0.09, -0.03, 0.5), (0.09, 0, 0.12), (0.09, -0.1, 0.03), (0.09, -0.18, 0)
HEEL, POLE = (0.09, 0.06, 0), (0.09, -0.7, 0.5)
SHOULDER, ELBOW, WRIST, FINGERTIP = (0.17, 0, 1.4), (0.45, 0.02, 1.4), (0.7, 0, 1.4), (0.8, 0, 1.4)
LEG_SEGMENTS = {"Thigh": (HIP, KNEE), "Knee": (KNEE, ANKLE), "Foot": (ANKLE, BALL), "Toes": (BALL, TIP)}
# Each row is a name, a parent, a head and a tail. "#" is the side.
BONES = [
    ("root", None, (0, 0, 0), (0, 1, 0)),
    ("Properties", "root", (0, 0.3, 0), (0, 0.3, 0.3)),
    ("TORSO-Spine", "root", (0, 0, 0.95), (0, 0, 1.2)),
    ("HIP-Spine", "TORSO-Spine", (0, 0, 1.05), (0, 0, 0.88)),
    ("FK-Spine", "TORSO-Spine", (0, 0, 1.05), (0, 0, 1.2)),
    ("FK-Chest", "FK-Spine", (0, 0, 1.2), (0, 0, 1.45)),
    ("FK-Neck", "FK-Chest", (0, 0, 1.45), (0, 0, 1.55)),
    ("FK-Head", "FK-Neck", (0, 0, 1.55), (0, 0, 1.75)),
    ("FK-UpperArm.#", "FK-Chest", SHOULDER, ELBOW),
    ("FK-Forearm.#", "FK-UpperArm.#", ELBOW, WRIST),
    ("FK-Wrist.#", "FK-Forearm.#", WRIST, FINGERTIP),
    ("ROOT-Thigh.#", "HIP-Spine", HIP, KNEE),
    *(
        (f"{prefix}{name}.#", f"{prefix}{parent}.#" if parent else "ROOT-Thigh.#", *LEG_SEGMENTS[name])
        for prefix, bone_count in (("", 4), ("FK-", 4), ("DEF-", 4), ("IK-M-", 2))
        for name, parent in list(zip(LEG_SEGMENTS, (None, *LEG_SEGMENTS), strict=False))[:bone_count]
    ),
    ("P-IK-Foot.#", None, ANKLE, (0.09, -0.12, 0.12)),
    ("IK-Foot.#", "P-IK-Foot.#", ANKLE, (0.09, -0.12, 0.12)),
    ("FRONT-Foot.#", "IK-Foot.#", TIP, HEEL),
    ("HeelPivot.#", "FRONT-Foot.#", HEEL, (0.13, 0.06, 0)),
    ("RIK-Toes.#", "HeelPivot.#", TIP, BALL),
    ("RIK-Foot.#", "HeelPivot.#", BALL, ANKLE),
    ("IK-M-Foot.#", "RIK-Foot.#", ANKLE, BALL),
    ("P-POLE-Thigh.#", None, POLE, (0.09, -0.9, 0.5)),
    ("POLE-Thigh.#", "P-POLE-Thigh.#", POLE, (0.09, -0.9, 0.5)),
]
CONTROL_PREFIXES = ("root", "TORSO-", "HIP-", "FK-", "ROOT-", "IK-Foot", "IK-M-Thigh", "RIK-", "POLE-")


def create_cloudrig_armature(**property_values):
    """The keywords are the prefixes of each leg's custom properties."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    armature = bpy.data.objects.new("RIG-Human", bpy.data.armatures.new("RIG-Human"))
    bpy.context.scene.collection.objects.link(armature)
    bpy.context.view_layer.objects.active = armature
    bpy.ops.object.mode_set(mode="EDIT")
    edit_bones = armature.data.edit_bones
    for name, parent, head, tail in BONES:
        for side in SIDES if "#" in name else "L":
            bone = edit_bones.new(name.replace("#", side))
            bone.head, bone.tail = np.multiply([head, tail], (SIDES[side][1], 1, 1))
            bone.parent, bone.use_deform = parent and edit_bones[parent.replace("#", side)], name.startswith("DEF-")
            bone.align_roll((0, 1, 0) if "Thigh" in name else (0, 0.5, 1))
            bone.bbone_segments = 4 if bone.use_deform else 1
    bpy.ops.object.mode_set(mode="OBJECT")
    widget = bpy.data.objects.new("WGT-Control", bpy.data.meshes.new("WGT-Control"))
    for bone in armature.pose.bones:
        bone.rotation_mode, bone.custom_shape = "XYZ", widget if bone.name.startswith(CONTROL_PREFIXES) else None
    for side in SIDES:
        add_leg_constraints(armature, side, {"ik": 1.0, "ik_parents": 0, "ik_pole_follow": 1.0} | property_values)
    return armature


def add_leg_constraints(armature, side, property_values):
    bones, property_suffix = armature.pose.bones, f"_{SIDES[side][0]}_thigh"
    for prefix, value in property_values.items():
        bones["Properties"][prefix + property_suffix] = value

    def add_bone_constraint(owner, constraint_type, target, **attributes):
        constraint = bones[f"{owner}.{side}"].constraints.new(constraint_type)
        for name, value in {"target": armature, "subtarget": f"{target}.{side}", **attributes}.items():
            setattr(constraint, name, value)
        return constraint

    def add_property_driver(owner, attribute, prefix, expression):
        driver = owner.driver_add(attribute).driver
        target = driver.variables.new().targets[0]
        target.id, target.data_path = armature, f'pose.bones["Properties"]["{prefix}{property_suffix}"]'
        driver.expression = expression

    def add_parent_switch(owner, parents, prefix):
        constraint = bones[f"{owner}.{side}"].constraints.new("ARMATURE")
        for index, parent in enumerate(parents):
            target = constraint.targets.new()
            target.target, target.subtarget = armature, parent
            add_property_driver(target, "weight", prefix, f"var == {index}")

    for name in LEG_SEGMENTS:
        if name != "Toes":
            add_bone_constraint(name, "COPY_TRANSFORMS", f"FK-{name}")
            add_property_driver(add_bone_constraint(name, "COPY_TRANSFORMS", f"IK-M-{name}"), "influence", "ik", "var")
        add_bone_constraint(f"DEF-{name}", "STRETCH_TO", name, head_tail=1, keep_axis="SWING_Y")
    pole = {"pole_target": armature, "pole_subtarget": f"POLE-Thigh.{side}", "pole_angle": -np.pi / 2}
    add_bone_constraint("IK-M-Knee", "IK", "IK-M-Foot", chain_count=2, **pole)
    add_bone_constraint("RIK-Foot", "COPY_LOCATION", "RIK-Toes", head_tail=1)
    add_parent_switch("P-IK-Foot", ("root", "TORSO-Spine", "HIP-Spine"), "ik_parents")
    add_parent_switch("P-POLE-Thigh", ("root", f"IK-Foot.{side}"), "ik_pole_follow")


@pytest.mark.parametrize(
    ("property_values", "expected_poles"),
    [({}, set()), ({"ik": 0.0, "ik_pole_follow": 0.0}, {"POLE-Thigh.L", "POLE-Thigh.R"}), ({"ik_parents": 2}, set())],
    ids=["defaults", "in FK with poles on the root", "feet parented to the hips"],
)
def test_torso_and_ik_feet_are_keyed_and_the_feet_stay_planted(property_values, expected_poles):
    armature = create_cloudrig_armature(**property_values)
    bone_map = map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature))
    assert bone_map.legs[0].chain == ("FK-Thigh.L", "FK-Knee.L", "FK-Foot.L", "FK-Toes.L")
    keyed_bones = assert_feet_are_planted(armature, bone_map)
    assert keyed_bones == {"TORSO-Spine", "IK-Foot.L", "IK-Foot.R", *expected_poles}
    properties = armature.pose.bones["Properties"]
    assert properties["ik_left_thigh"] == properties["ik_right_thigh"] == 1
    assert properties["ik_parents_left_thigh"] == property_values.get("ik_parents", 0)


def test_feet_are_read_back_without_the_roll_of_their_deform_bones():
    armature = create_cloudrig_armature()
    bone_map = map_bones_to_humanoid_roles(read_rest_rig_from_armature(armature))
    apply_motion_to_armature(armature, bone_map, MOTION, KEYING)
    actual, feet = read_armature_poses_as_motion(armature, bone_map, ROW_FRAMES).lower_body, LEG_JOINTS[:, 2:]
    errors_m = np.abs(actual.positions[:, feet] - MOTION.lower_body.positions[ROWS][:, feet])
    assert errors_m[MOTION.lower_body.foot_contacts[ROWS]].max() < 0.001
