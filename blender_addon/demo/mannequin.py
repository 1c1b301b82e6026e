"""The mannequin's armature. It has the reference skeleton's proportions, is 1.77 m tall, and faces -Y."""

import bpy
import numpy as np
from bpy.types import Collection, Object

from ...core import skeleton
from ...core.skeleton import FINGERS, MIRROR_SCALE, SIDES, build_orthonormal_frame, normalize_vectors
from ...core.types import Array
from .. import compat
from .mannequin_mesh import MannequinBone, create_mannequin_meshes

_SPINE_HEIGHT_M = 1.19
_ARM_ABDUCTION_RAD = 0.2


def add_mannequin(collection: Collection) -> Object:
    """Link a new armature and its skinned meshes to `collection`, which must be in the current scene.

    Returns the armature, which becomes the active and only selected object.
    """
    bones = _build_mannequin_bones()
    armature_data = bpy.data.armatures.new("Mannequin")
    armature_data.display_type = "STICK"
    armature = bpy.data.objects.new("Mannequin", armature_data)
    collection.objects.link(armature)
    view_layer = compat.get_context_view_layer()
    for selected_object in list(view_layer.objects.selected):
        selected_object.select_set(False)
    view_layer.objects.active = armature
    armature.select_set(True)
    bpy.ops.object.mode_set(mode="EDIT")
    for name, bone in bones.items():
        edit_bone = armature_data.edit_bones.new(name)
        edit_bone.head, edit_bone.tail = bone.head.tolist(), bone.tail.tolist()
        edit_bone.align_roll(bone.axes[:, 2].tolist())
        if bone.parent:
            edit_bone.parent = armature_data.edit_bones[bone.parent]
            edit_bone.use_connect = np.allclose(bone.head, bones[bone.parent].tail)
    bpy.ops.object.mode_set(mode="OBJECT")
    for mesh_object in create_mannequin_meshes(armature, bones):
        collection.objects.link(mesh_object)
    return armature


def _build_mannequin_bones() -> dict[str, MannequinBone]:
    """Return all bones by name, with parents before their children."""
    positions = skeleton.NEUTRAL_POSITIONS + np.array([0, 0, _SPINE_HEIGHT_M])
    joints = dict(zip(skeleton.JOINTS, positions, strict=True))
    x_axis = np.array([1.0, 0, 0])
    spine_heights_m = (0.96, 1.06, _SPINE_HEIGHT_M, joints["neck"][2], 1.59, 1.77)
    spine_points = [np.array([0, 0, height_m]) for height_m in spine_heights_m]
    bones = _build_bone_chain(("hips", "spine", "chest", "neck", "head"), "", spine_points, x_axis)

    leg_points = np.array([[0.09, 0, 0.92], [0.105, -0.015, 0.5], [0.115, 0.025, 0.085], [0.145, -0.14, 0.025]])
    left_bones = _build_left_arm_bones(joints)
    left_bones |= _build_bone_chain(("thigh", "shin", "foot"), "hips", list(leg_points), x_axis)
    for side, scale in zip(SIDES, (np.ones(3), MIRROR_SCALE), strict=True):
        for name, bone in left_bones.items():
            parent = f"{bone.parent}.{side}" if bone.parent in left_bones else bone.parent
            axes = scale[:, None] * bone.axes * scale  # as Blender mirrors: local X flips too, so it stays a rotation
            bones[f"{name}.{side}"] = MannequinBone(parent, bone.head * scale, bone.tail * scale, axes)
    return bones


def _build_left_arm_bones(joints: dict[str, Array]) -> dict[str, MannequinBone]:
    """Return the bones from the clavicle to the fingertips, without a side suffix, abducted as in a rest pose."""
    cosine, sine = np.cos(_ARM_ABDUCTION_RAD), np.sin(_ARM_ABDUCTION_RAD)
    abduction = np.array([[cosine, 0, -sine], [0, 1, 0], [sine, 0, cosine]])
    shoulder = joints["shoulder.L"]
    arm_joints = {
        name.removesuffix(".L"): shoulder + abduction @ (position - shoulder)
        for name, position in joints.items()
        if name.endswith(".L")
    }
    palm_axes = abduction @ skeleton.compute_palm_rotation_matrices(skeleton.NEUTRAL_POSE)[0]
    clavicle_head = shoulder * [0.15, 1, 1] + [0, -0.02, 0.02]
    bones = _build_bone_chain(("shoulder",), "chest", [clavicle_head, shoulder], np.array([0, -1.0, 0]))
    arm_points = [shoulder, arm_joints["elbow"], arm_joints["wrist"], arm_joints["wrist"] + 0.092 * palm_axes[:, 1]]
    bones |= _build_bone_chain(("upper_arm", "forearm", "hand"), "shoulder", arm_points, palm_axes[:, 0])
    for finger in FINGERS:
        base, middle, distal = (arm_joints[f"{finger}{number}"] for number in (1, 2, 3))
        # The skeleton has no fingertips, so the finger's curl is extrapolated.
        tip_direction = normalize_vectors(
            1.5 * normalize_vectors(distal - middle) - 0.5 * normalize_vectors(middle - base)
        )
        tip = distal + tip_direction * 0.85 * np.linalg.norm(distal - middle)
        hinge_axis = palm_axes[:, 2] if finger == "thumb" else palm_axes[:, 0]
        names = tuple(f"{finger}.0{number}" for number in (1, 2, 3))
        bones |= _build_bone_chain(names, "hand", [base, middle, distal, tip], hinge_axis)
    return bones


def _build_bone_chain(
    names: tuple[str, ...], root_parent: str, points: list[Array], hinge_axis: Array
) -> dict[str, MannequinBone]:
    """Return one bone between each pair of consecutive `points`, with its X axis as near `hinge_axis` as possible."""
    return {
        name: MannequinBone(parent, head, tail, build_orthonormal_frame(hinge_axis, tail - head))
        for name, parent, head, tail in zip(names, (root_parent, *names), points, points[1:], strict=False)
    }
