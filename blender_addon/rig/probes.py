"""Measures how a control rig responds to its controls by evaluating probe poses. No rig is recognized by name."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from bpy.types import CopyLocationConstraint, CopyTransformsConstraint, KinematicConstraint, Object, PoseBone

from ...core.skeleton import normalize_vectors
from ...retarget.curves import RigSwitch
from ...retarget.mapping.roles import convert_bone_map_to_roles
from ...retarget.math import quaternions as qt
from ...retarget.math.vectors import X, Z, compute_norms, project_onto_plane
from ...retarget.rig import BoneMap, IkArmControls, IkLegControls, Rig, RigControls
from ...retarget.solver.geometry import ArmGeometry, RestPoseGeometry
from ...retarget.solver.leg_geometry import measure_leg_rest_stance_geometry
from .. import compat
from ..task_runner import SteppedTask, TaskStep
from .armature import read_rest_rig_from_armature
from .leg_probes import choose_leg_ik_or_fk_controls, is_hips_control_constrained
from .switches import (
    PROBE_ROTATION,
    ProbedLimb,
    compute_pose_bone_basis_matrix,
    find_bones_near_joints,
    find_switch_values_enabling_fk,
    find_switch_values_enabling_ik,
    is_animator_control_bone,
)
from .temporary_armature import IsolationContextFactory, TemporaryArmature, create_temporary_armature_copy

_IK_PROBE_RETRACTION = 0.3
"""In arm lengths: how far the IK probe moves the hand towards the shoulder."""
_MAX_IK_ERROR = 0.2

_controls_cache: dict[str, tuple[object, RigControls]] = {}
"""By object name: the cache key and the result. Probing takes as long as the rest of a generation."""


class _IkProbeResult(NamedTuple):
    error: float
    swivel_rad: float


def detect_rig_ik_fk_controls(
    armature: Object, bone_map: BoneMap, use_ik: bool, isolate: IsolationContextFactory = nullcontext
) -> SteppedTask[Rig]:
    """Return `read_rest_rig_from_armature(armature)`, with `controls` if the rig needs them.

    The armature and its scene do not change.
    """
    with isolate():
        rig = read_rest_rig_from_armature(armature)
        geometry = RestPoseGeometry(rig, bone_map)
        if not rig.constrained_bones and not rig.hinged_bones and not geometry.detached_bones:
            return rig
        key = (repr(bone_map), use_ik, _compute_rig_probe_cache_key(armature, rig))
    entry = _controls_cache.get(armature.name_full)
    if entry is None or entry[0] != key:
        controls = yield from _detect_controls_by_test_posing(armature, geometry, use_ik, isolate)
        entry = _controls_cache[armature.name_full] = key, controls
    return replace(rig, controls=entry[1])


def get_arm_control_bones(arm: ArmGeometry, ik: IkArmControls | None) -> tuple[str, ...]:
    """Return the bones that get keys: the shoulder, the IK hand and the pole, or without `ik` the FK chain."""
    return (*filter(None, [arm.bones.shoulder]), ik.hand, ik.pole) if ik else arm.bones.chain


def _compute_rig_probe_cache_key(armature: Object, rig: Rig) -> tuple[object, ...]:
    """Return everything that the probes' results depend on."""
    pose_bones = list(compat.get_pose_bones(armature))
    constraints = [
        (constraint.type, constraint.mute, constraint.influence, getattr(constraint, "subtarget", ""))
        for bone in pose_bones
        for constraint in bone.constraints
    ]
    custom_properties = [
        (name, value)
        for owner in (armature, compat.get_armature_data(armature), *pose_bones)
        for name, value in owner.items()
        if isinstance(value, int | float)
    ]
    return (
        armature.session_uid,
        (rig.names, rig.parents.tobytes(), rig.rest.tobytes(), rig.deforms.tobytes()),
        rig.rotation_locks,
        rig.hinged_bones,
        rig.parent_space_bones,
        rig.constrained_bones,
        rig.fixed_location_bones,
        rig.rotation_sources,
        constraints,
        custom_properties,
    )


@contextmanager
def _create_armature_copy_for_test_poses(
    armature: Object, geometry: RestPoseGeometry, switches: Sequence[RigSwitch], isolate: IsolationContextFactory
) -> Generator[TemporaryArmature]:
    with create_temporary_armature_copy(armature, geometry.rig, switches, isolate, at_rest=True) as temporary:
        temporary.mute_rotation_limits(sum(convert_bone_map_to_roles(geometry.bone_map).values(), ()))
        yield temporary


def _detect_controls_by_test_posing(
    armature: Object, geometry: RestPoseGeometry, use_ik: bool, isolate: IsolationContextFactory
) -> SteppedTask[RigControls]:
    ik_arms: tuple[IkArmControls | None, ...] = ()
    switches: tuple[RigSwitch, ...] = ()
    for arm in geometry.arms:
        yield TaskStep("Trying the controls", len(ik_arms) / 4)
        with _create_armature_copy_for_test_poses(armature, geometry, switches, isolate) as temporary:
            ik, arm_switches = _choose_arm_ik_or_fk_controls(temporary, geometry, arm, use_ik)
            for limb in _list_clavicle_and_fingers(geometry, arm):
                arm_switches += find_switch_values_enabling_fk(temporary, geometry, limb, use_properties=False)
        ik_arms, switches = (*ik_arms, ik), switches + arm_switches
    ik_legs: list[IkLegControls | None] = [None, None]
    has_fixed_hips = False
    if stance := measure_leg_rest_stance_geometry(geometry):
        yield TaskStep("Trying the controls", 2 / 4)
        with _create_armature_copy_for_test_poses(armature, geometry, switches, isolate) as temporary:
            has_fixed_hips = is_hips_control_constrained(temporary, geometry)
            for side, leg in enumerate(() if has_fixed_hips else stance.legs):
                ik_legs[side], leg_switches = choose_leg_ik_or_fk_controls(temporary, geometry, leg)
                switches += leg_switches
    yield TaskStep("Trying the controls", 3 / 4)
    with _create_armature_copy_for_test_poses(armature, geometry, switches, isolate) as temporary:
        controls = RigControls(temporary.evaluate_pose(), (), switches, ik_arms, (), tuple(ik_legs), has_fixed_hips)
        geometry = RestPoseGeometry(replace(geometry.rig, controls=controls), geometry.bone_map)
        ik_arms = tuple(
            ik and replace(ik, swivel_rad=_create_arm_ik_test_function(temporary, geometry, arm, ik)().swivel_rad)
            for arm, ik in zip(geometry.arms, ik_arms, strict=True)
        )
        follow_weights = tuple(_measure_bone_rotation_inheritance(temporary, geometry, controls))
        return replace(controls, follow_weights=follow_weights, ik_arms=ik_arms)


def _list_clavicle_and_fingers(geometry: RestPoseGeometry, arm: ArmGeometry) -> Iterator[ProbedLimb]:
    if clavicle := arm.bones.shoulder:
        yield ProbedLimb(arm.part, (clavicle,), geometry.get_bone_head(clavicle)[None], Z)
    for finger in arm.fingers:
        yield ProbedLimb("fingers", finger.bones, finger.joints[:-1], qt.rotate_vectors(arm.palm_frame, X))


def _choose_arm_ik_or_fk_controls(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, arm: ArmGeometry, use_ik: bool
) -> tuple[IkArmControls | None, tuple[RigSwitch, ...]]:
    """Return the IK controls if `use_ik` is set and they work, else None for FK, and the switches that enable them."""
    hinge = qt.rotate_vectors(arm.forearm_frame, -Z)
    limb = ProbedLimb(arm.part, arm.bones.chain[bool(arm.bones.shoulder) :], arm.joints, hinge)
    if use_ik and (ik := _find_arm_ik_control_bones(temporary.armature, geometry, arm)):
        run_ik_probe = _create_arm_ik_test_function(temporary, geometry, arm, ik)

        def measure_ik_error() -> float:
            return run_ik_probe().error

        pole_limb = replace(limb, joints=np.array([*arm.joints, geometry.get_bone_head(ik.pole)]))
        if (
            switches := find_switch_values_enabling_ik(temporary, geometry, pole_limb, measure_ik_error, _MAX_IK_ERROR)
        ) is not None:
            return ik, switches
    return None, find_switch_values_enabling_fk(temporary, geometry, limb)


def _find_arm_ik_control_bones(armature: Object, geometry: RestPoseGeometry, arm: ArmGeometry) -> IkArmControls | None:
    """Take the pole from the arm's IK constraint, and trace the hand control from its target through their sources."""
    pose_bones, wrist_bones = compat.get_pose_bones(armature), find_bones_near_joints(geometry, arm.joints[2:])
    for name in find_bones_near_joints(geometry, arm.joints[1:]) if arm.bones.hand else ():
        for constraint in pose_bones[name].constraints:
            if (
                isinstance(constraint, KinematicConstraint)
                and constraint.target == constraint.pole_target == armature
                and constraint.subtarget in pose_bones
                and constraint.pole_subtarget in pose_bones
            ):
                chain = [pose_bones[constraint.subtarget]]
                while (
                    source := _find_copy_location_bone_or_parent(armature, chain[-1], wrist_bones)
                ) and source not in chain:
                    chain.append(source)
                controls = [bone for bone in chain if is_animator_control_bone(bone)]
                return IkArmControls((controls[-1] if controls else chain[0]).name, constraint.pole_subtarget)
    return None


def _find_copy_location_bone_or_parent(armature: Object, bone: PoseBone, candidates: Sequence[str]) -> PoseBone | None:
    """Return the bone among `candidates` whose location `bone` copies, or else its parent if that is among them."""
    names = [
        constraint.subtarget
        for constraint in bone.constraints
        if isinstance(constraint, CopyLocationConstraint | CopyTransformsConstraint)
    ]
    names += [bone.parent.name] if bone.parent else []
    return next((compat.get_pose_bones(armature)[name] for name in names if name in candidates), None)


def _create_arm_ik_test_function(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, arm: ArmGeometry, ik: IkArmControls
) -> Callable[[], _IkProbeResult]:
    """The probe retracts and rotates the hand, and swings the pole around the axis from the shoulder to the wrist."""
    shoulder, _, wrist = arm.joints
    axis = normalize_vectors(wrist - shoulder)
    hand = geometry.find_deform_bone_for_control(arm.bones.hand or arm.bones.forearm)
    swing = qt.convert_axis_angle_to_quaternion(axis, np.array([0.7]))
    pole_offset = geometry.get_bone_head(ik.pole) - shoulder
    wrist_offset = wrist - geometry.get_bone_head(ik.hand)
    translation = -_IK_PROBE_RETRACTION * axis + wrist_offset - qt.rotate_vectors(PROBE_ROTATION, wrist_offset)
    basis_matrices = [
        compute_pose_bone_basis_matrix(geometry, ik.hand, PROBE_ROTATION, translation),
        compute_pose_bone_basis_matrix(
            geometry, ik.pole, qt.IDENTITY, qt.rotate_vectors(swing, pole_offset) - pole_offset
        ),
    ]
    rest_elbow_direction = normalize_vectors(project_onto_plane(qt.rotate_vectors(arm.upper_arm_frame, -X), axis))
    expected_elbow_direction = qt.rotate_vectors(swing, rest_elbow_direction)
    joint_indices = [
        geometry.bone_indices[bone] for bone in (geometry.find_deform_bone_for_control(arm.bones.forearm), hand)
    ]

    def run_ik_probe() -> _IkProbeResult:
        pose = temporary.evaluate_pose(basis_matrices)
        elbow, actual_wrist = geometry.transform_to_body_space(pose[joint_indices, :3, 3])
        position_error = compute_norms(actual_wrist - wrist + _IK_PROBE_RETRACTION * axis)
        rotations = np.array([PROBE_ROTATION, geometry.compute_rotation_from_rest(hand, pose)])
        rotation_error = compute_norms(np.subtract(*qt.rotate_vectors(rotations, axis)))
        elbow_direction = normalize_vectors(project_onto_plane(elbow - shoulder, axis))
        elbow_rotation = qt.compute_shortest_arc_quaternion(expected_elbow_direction, elbow_direction)
        swivel_rad = qt.compute_twist_angle(elbow_rotation, axis).item()
        return _IkProbeResult((position_error + rotation_error).item() + 0.5 * abs(swivel_rad), swivel_rad)

    return run_ik_probe


def _measure_bone_rotation_inheritance(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, controls: RigControls
) -> Iterator[tuple[str, str, float]]:
    """Rotate each control, and yield (distal bone, rotated control, fraction of the rotation that is inherited)."""
    neck_and_head = (*geometry.neck, *filter(None, [geometry.bone_map.head]))
    limbs = [neck_and_head, *map(get_arm_control_bones, geometry.arms, controls.ik_arms)]
    probes = [[(bone, sum(limbs, geometry.spine[index + 1 :]))] for index, bone in enumerate(geometry.spine)]
    if geometry.leg_maps and not controls.has_fixed_hips:
        limbs += [(ik.foot,) if ik else leg.chain for leg, ik in zip(geometry.leg_maps, controls.ik_legs, strict=True)]
        probes.append([(geometry.bone_map.hips, sum(limbs, geometry.spine))])
    for index in range(max(map(len, limbs)) - 1):  # the limbs are independent, so one pose probes them all
        probes.append([(limb[index], limb[index + 1 :]) for limb in limbs if index < len(limb) - 1])
    probe_axis, probe_angle = normalize_vectors(PROBE_ROTATION[1:]), qt.compute_rotation_angle(PROBE_ROTATION)
    for probe in probes:
        pose = temporary.evaluate_pose(
            compute_pose_bone_basis_matrix(geometry, bone, PROBE_ROTATION) for bone, _ in probe
        )
        for control, distal_bones in probe:
            rotations = geometry.compute_rotation_from_rest(distal_bones, pose)
            weights = qt.compute_twist_angle(rotations, probe_axis)[:, 0] / probe_angle
            for bone, weight in zip(distal_bones, weights.round(2).tolist(), strict=True):
                yield bone, control, weight
