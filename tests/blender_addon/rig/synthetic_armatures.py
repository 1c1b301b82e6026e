"""Builds Blender armatures from synthetic rigs, animates them and measures the result."""

import bpy
import numpy as np
from cospeech.benchmarks.rigs import (
    compute_arm_errors_deg,
    measure_arm_joint_geometry,
    retarget_motion_to_curves,
)
from cospeech.blender_addon import compat
from cospeech.blender_addon.animation.keyframes import create_action_from_curves
from cospeech.retarget.curves import KeyingOptions
from cospeech.tests.retarget.synthetic import (
    make_gesture_motion,
)
from mathutils import Euler, Matrix

DENSE_KEYING = KeyingOptions(15, 0, tolerance=0)
MOTION = make_gesture_motion()
FRAMES = np.arange(0, len(MOTION.vectors), 3)


def create_armature(rig):
    armature = bpy.data.objects.new("Rig", bpy.data.armatures.new("Rig"))
    bpy.context.scene.collection.objects.link(armature)
    bpy.context.view_layer.objects.active = armature
    bpy.ops.object.mode_set(mode="EDIT")
    for name, parent, rest, tail in zip(rig.names, rig.parents, rig.rest, rig.tails, strict=True):
        bone = armature.data.edit_bones.new(name)
        bone.tail.y = np.linalg.norm(tail - rest[:3, 3])
        bone.matrix = Matrix(rest.tolist())
        bone.parent = armature.data.edit_bones[rig.names[parent]] if parent >= 0 else None
    bpy.ops.object.mode_set(mode="OBJECT")
    for name, mode in zip(rig.names, rig.rotation_modes, strict=False):
        armature.pose.bones[name].rotation_mode = mode
    return armature


def measure_max_arm_error_deg(armature, bone_map, frames=FRAMES, vectors=MOTION.vectors[FRAMES]):
    return np.nanmax(compute_arm_errors_deg(measure_arm_joint_geometry(armature, bone_map, frames), vectors))


def key_root_motion(armature, bones=("Hips",)):
    """Key the user's animation: the body leans back, then rotates as it translates."""
    for frame, rotation in ((0, (-0.4, 0, 0.3)), (45, (0.1, 0.1, 1.6))):
        body = Matrix.Translation((frame / 45, 0, -0.3)) @ Euler(rotation).to_matrix().to_4x4()
        for bone in (armature.pose.bones[name] for name in bones):
            bone.matrix_basis = bone.bone.matrix_local.inverted() @ body @ bone.bone.matrix_local
            bone.keyframe_insert("location", frame=frame)
            bone.keyframe_insert("rotation_quaternion", frame=frame)


def apply_motion_over_user_action(armature, bone_map, keying=DENSE_KEYING):
    curves = retarget_motion_to_curves(armature, bone_map, MOTION, keying)
    animation = armature.animation_data
    animation.nla_tracks.new().strips.new("User", 0, animation.action)
    compat.assign_action(armature, create_action_from_curves(armature, curves, "Take"))
    return curves
