"""Finds the controls that move a leg. IK is preferred, since it plants the foot exactly and is what animators edit."""

import numpy as np
from bpy.types import CopyLocationConstraint, CopyTransformsConstraint, KinematicConstraint, Object, PoseBone

from ...core.skeleton import normalize_vectors
from ...retarget.curves import RigSwitch
from ...retarget.math import quaternions as qt
from ...retarget.math.vectors import Z, compute_norms, cross_vectors, project_onto_plane
from ...retarget.rig import IkLegControls
from ...retarget.solver.geometry import RestPoseGeometry
from ...retarget.solver.inverse_lower_body import read_foot_pose, read_joint_positions
from ...retarget.solver.leg_geometry import LegGeometry
from ...retarget.solver.lower_body import PART
from .. import compat
from .switches import (
    PROBE_ROTATION,
    ErrorFunction,
    ProbedLimb,
    compute_pose_bone_basis_matrix,
    find_bones_near_joints,
    find_switch_values_enabling_fk,
    find_switch_values_enabling_ik,
    is_animator_control_bone,
)
from .temporary_armature import TemporaryArmature

_PROBE_LIFT = 0.15
"""In leg lengths."""
_PROBE_YAW = qt.convert_axis_angle_to_quaternion(Z, np.array([0.2]))
"""The foot's roll is not probed: no take has any, and `read_foot_pose` ignores it on a control rig."""
_MAX_IK_ERROR = 0.03
_MIN_KNEE_COSINE = 0.6
"""Between the directions in which the knee bends under IK and about its hinge."""


def is_hips_control_constrained(temporary: TemporaryArmature, geometry: RestPoseGeometry) -> bool:
    """Whether a constraint or a driver keeps the hips from following their rotation or their location."""
    hips, carrier, translation = geometry.bone_map.hips, geometry.hips_carrier, np.full(3, -0.05)
    follower = next((bone for bone, control in geometry.rig.rotation_sources if control == hips), hips)
    neutral, rotated, translated = (
        temporary.evaluate_pose(bases)
        for bases in (
            [],
            [compute_pose_bone_basis_matrix(geometry, hips, PROBE_ROTATION)],
            [compute_pose_bone_basis_matrix(geometry, carrier, qt.IDENTITY, translation)],
        )
    )
    before, after = geometry.compute_rotation_from_rest(hips, np.array([neutral, rotated]))
    rotation_error = qt.compute_rotation_angle(
        qt.compute_local_rotation(PROBE_ROTATION, qt.compute_local_rotation(before, after))
    )
    heads = geometry.transform_to_body_space(np.array([neutral, translated])[:, geometry.bone_indices[follower], :3, 3])
    return bool(rotation_error.item() > 0.05 or compute_norms(heads[1] - heads[0] - translation).item() > 0.02)


def choose_leg_ik_or_fk_controls(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, leg: LegGeometry
) -> tuple[IkLegControls | None, tuple[RigSwitch, ...]]:
    """Return the IK controls if they work, else None for FK, and the switches that enable them."""
    limb = ProbedLimb(PART, leg.bones.chain[:3], leg.joints, leg.hinge)
    if ik := _find_leg_ik_control_bones(temporary.armature, geometry, leg):
        measure_error = _create_leg_ik_error_function(temporary, geometry, leg, ik.foot)
        if (
            switches := find_switch_values_enabling_ik(temporary, geometry, limb, measure_error, _MAX_IK_ERROR)
        ) is not None:
            return IkLegControls(
                ik.foot, ik.pole if _does_knee_pole_need_keyframes(temporary, geometry, leg, ik) else None
            ), switches
    return None, find_switch_values_enabling_fk(temporary, geometry, limb)


def _find_leg_ik_control_bones(armature: Object, geometry: RestPoseGeometry, leg: LegGeometry) -> IkLegControls | None:
    """Trace the target of the leg's IK constraint through the foot roll to the outermost control of this foot."""
    pose_bones, ankle = compat.get_pose_bones(armature), leg.joints[2]
    constraints = [
        constraint
        for name in find_bones_near_joints(geometry, np.linspace(leg.joints[1], ankle, 9))
        for constraint in pose_bones[name].constraints
        if isinstance(constraint, KinematicConstraint)
        and constraint.target == armature
        and constraint.subtarget in pose_bones
    ]
    if not constraints:
        return None
    constraint = min(
        constraints,
        key=lambda item: (
            round(compute_norms(geometry.get_bone_head(item.subtarget) - ankle).item(), 1),
            not item.pole_subtarget,
        ),
    )
    chain = [pose_bones[constraint.subtarget]]
    while (source := _find_copy_location_bone_or_parent(armature, chain[-1])) and source not in chain:
        offset = geometry.get_bone_head(source.name) - ankle
        if abs(offset[0]) > 0.7 * abs(ankle[0]) or compute_norms(offset) > 0.5 * leg.length:
            break
        chain.append(source)
    movable = [bone for bone in chain if bone.name not in geometry.rig.fixed_location_bones]
    controls = [bone for bone in movable if is_animator_control_bone(bone)] or [
        bone for bone in movable if not bone.constraints
    ]
    has_pole = constraint.pole_target == armature and constraint.pole_subtarget in pose_bones
    return IkLegControls(controls[-1].name, constraint.pole_subtarget if has_pole else None) if controls else None


def _find_copy_location_bone_or_parent(armature: Object, bone: PoseBone) -> PoseBone | None:
    """Return the bone whose location `bone` copies, or else its parent."""
    for constraint in bone.constraints:
        if isinstance(constraint, CopyLocationConstraint | CopyTransformsConstraint) and constraint.target == armature:
            return compat.get_pose_bones(armature).get(constraint.subtarget)
    return bone.parent


def _create_leg_ik_error_function(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, leg: LegGeometry, control: str
) -> ErrorFunction:
    """The probe lifts and turns the foot. The deforming foot must follow, and the knee must bend forwards."""
    hip, _, ankle = leg.joints
    lift, offset = _PROBE_LIFT * leg.length * Z, ankle - geometry.get_bone_head(control)
    basis = compute_pose_bone_basis_matrix(
        geometry, control, _PROBE_YAW, lift + offset - qt.rotate_vectors(_PROBE_YAW, offset)
    )
    axis = normalize_vectors(ankle + lift - hip)

    def measure_ik_error() -> float:
        poses = temporary.evaluate_pose([basis])[None]
        position, rotation = read_foot_pose(geometry, leg, ankle, poses)
        error = compute_norms(position - ankle - lift).item() / leg.length
        if leg.bones.foot:
            error += qt.compute_rotation_angle(qt.compute_local_rotation(_PROBE_YAW, rotation)).item()
        knee = normalize_vectors(
            project_onto_plane(read_joint_positions(geometry, leg.bones.shin, poses)[0] - hip, axis)
        )
        return error + max(_MIN_KNEE_COSINE - float(knee @ cross_vectors(axis, leg.hinge)), 0)

    return measure_ik_error


def _does_knee_pole_need_keyframes(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, leg: LegGeometry, ik: IkLegControls
) -> bool:
    """Whether the pole steers the knee, and follows neither the foot nor the hips."""
    if not ik.pole:
        return False
    lift, sideways = (leg.length * _PROBE_LIFT * direction for direction in (Z, leg.hinge))
    bent = [
        compute_pose_bone_basis_matrix(geometry, ik.foot, qt.IDENTITY, lift),
        compute_pose_bone_basis_matrix(geometry, geometry.hips_carrier, qt.IDENTITY, -lift / 2),
    ]
    steered = [*bent, compute_pose_bone_basis_matrix(geometry, ik.pole, qt.IDENTITY, sideways)]
    poses = np.array([temporary.evaluate_pose(bases) for bases in (bent, steered)])
    pole = geometry.transform_to_body_space(poses[0, geometry.bone_indices[ik.pole], :3, 3])
    knee_shift = np.diff(read_joint_positions(geometry, leg.bones.shin, poses), axis=0)
    return bool(compute_norms(pole - geometry.get_bone_head(ik.pole)) < 0.01 and compute_norms(knee_shift) > 0.005)
