"""Finds, with probe poses, the properties and constraint influences that let a limb's keys take effect."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from bpy.types import Constraint, Object, PoseBone

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ...retarget.curves import RigSwitch
from ...retarget.math import quaternions as qt
from ...retarget.math.vectors import compute_norms
from ...retarget.solver.geometry import RestPoseGeometry
from .. import compat
from .armature import split_pose_bone_data_path
from .channels import get_numeric_property, set_property_by_path
from .temporary_armature import TemporaryArmature

PROBE_ROTATION = qt.convert_axis_angle_to_quaternion(normalize_vectors(np.ones(3)), np.array([0.2]))
_JOINT_RADIUS = 0.06
"""In arm lengths: a bone whose head is this close to a joint is part of that joint's mechanism."""
_MIN_SWITCH_EFFECT = 0.05
_ERROR_TOLERANCE = 0.01

ErrorFunction = Callable[[], float]
"""Evaluates a probe pose and returns how far the deforming bones are from where the controls should put them."""


@dataclass(frozen=True, eq=False)
class ProbedLimb:
    """An arm, a leg or a finger at rest, in body space."""

    part: str
    bones: tuple[str, ...]
    """The FK chain."""
    joints: Array
    hinge: Array
    """The axis about which a positive angle flexes the limb."""


def compute_pose_bone_basis_matrix(
    geometry: RestPoseGeometry, bone: str, rotation: Array, translation: Array | None = None
) -> tuple[str, Array]:
    """Return `bone` and the `matrix_basis` for a rotation and a translation in body space."""
    axes, basis = geometry.get_bone_axes(bone), np.eye(4)
    basis[:3, :3] = axes.T @ qt.convert_quaternion_to_matrix(rotation) @ axes
    basis[:3, 3] = (
        0 if translation is None else translation @ geometry.get_bone_location_channel_axes(bone) * geometry.arm_length
    )
    return bone, basis


def find_bones_near_joints(geometry: RestPoseGeometry, joints: Array) -> list[str]:
    """Return the bones of the mechanisms at `joints`, which has shape (count, 3)."""
    is_near = compute_norms(geometry.heads[:, None] - joints).min((1, 2)) < _JOINT_RADIUS
    return [geometry.rig.names[index] for index in np.flatnonzero(is_near)]


def is_animator_control_bone(bone: PoseBone) -> bool:
    """Whether `bone` has a custom shape, and no constraint other than a parent switch."""
    return bool(bone.custom_shape) and all(constraint.type == "CHILD_OF" for constraint in bone.constraints)


def find_switch_values_enabling_ik(
    temporary: TemporaryArmature,
    geometry: RestPoseGeometry,
    limb: ProbedLimb,
    measure_error: ErrorFunction,
    max_error: float,
) -> tuple[RigSwitch, ...] | None:
    """Set and return the switches that minimize `measure_error`. If it stays above `max_error`, reset them for None."""
    armature = temporary.armature
    paths = _list_props_driving_limb_constraints(armature, geometry, limb) + _list_constraint_influence_paths(
        armature, geometry, limb
    )
    original_values = {path: armature.path_resolve(path) for path in paths}
    # Two passes, since a pole's switch has no effect until the limb is in IK.
    _choose_lowest_error_switch_values(temporary, limb, paths, measure_error)
    switches = _choose_lowest_error_switch_values(temporary, limb, paths, measure_error, is_exhaustive=True)
    if measure_error() < max_error:
        return switches
    for path, value in original_values.items():
        set_property_by_path(armature, path, value)
    return None


def find_switch_values_enabling_fk(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, limb: ProbedLimb, use_properties: bool = True
) -> tuple[RigSwitch, ...]:
    """Set and return the switches that make the deforming bones follow the limb's FK chain."""
    armature = temporary.armature
    properties = _list_props_driving_limb_constraints(armature, geometry, limb) if use_properties else []
    switches = _choose_lowest_error_switch_values(
        temporary, limb, properties, _create_fk_error_function(temporary, geometry, limb, limb.hinge)
    )
    # A constraint may override a single axis, so this probe has a component about each.
    oblique_axis = normalize_vectors(limb.hinge + 0.2 * np.array([1.0, 2.0, 3.0]))
    measure_error = _create_fk_error_function(temporary, geometry, limb, oblique_axis)
    influences = _list_constraint_influence_paths(armature, geometry, limb)
    return switches + _disable_overriding_constraints(temporary, limb, influences, measure_error)


def _list_props_driving_limb_constraints(armature: Object, geometry: RestPoseGeometry, limb: ProbedLimb) -> list[str]:
    """Return the custom properties that drive constraints near the limb's joints, the most often referenced first."""
    bones = set(find_bones_near_joints(geometry, limb.joints))
    paths: list[str] = []
    for fcurve in armature.animation_data.drivers if armature.animation_data else ():
        bone, suffix = split_pose_bone_data_path(fcurve.data_path)
        if bone in bones and suffix.startswith(".constraints") and fcurve.driver:
            targets = [target for variable in fcurve.driver.variables for target in variable.targets]
            paths += [
                target.data_path for target in targets if target.id == armature and target.data_path.endswith('"]')
            ]
    return [path for path, _ in Counter(paths).most_common() if get_numeric_property(armature, path) is not None]


def _list_constraint_influence_paths(armature: Object, geometry: RestPoseGeometry, limb: ProbedLimb) -> list[str]:
    """Return the data paths of the undriven influences of the constraints that could override the limb's keys."""
    driven_paths = {fcurve.data_path for fcurve in armature.animation_data.drivers} if armature.animation_data else ()

    ancestors = geometry.list_ancestor_bones(limb.bones[-1])
    intermediate_bones = ancestors[: ancestors.index(limb.bones[0])] if limb.bones[0] in ancestors else []

    def select_overriding_bone_constraints(bone: str) -> Iterable[Constraint]:
        constraints = compat.get_pose_bones(armature)[bone].constraints
        if bone in limb.bones or bone in intermediate_bones:
            return (constraint for constraint in constraints if not constraint.type.startswith("LIMIT"))
        is_below_limb = not set(limb.bones).isdisjoint(geometry.list_ancestor_bones(bone)[:2])
        can_override = is_below_limb or geometry.rig.deforms[geometry.bone_indices[bone]]
        return (constraint for constraint in constraints if can_override and constraint.type == "IK")

    bones = sorted({*find_bones_near_joints(geometry, limb.joints), *limb.bones, *intermediate_bones})
    paths = (
        constraint.path_from_id("influence")
        for bone in bones
        for constraint in select_overriding_bone_constraints(bone)
    )
    return [path for path in paths if path not in driven_paths]


def _build_ik_fk_switch(limb: ProbedLimb, path: str, value: float) -> RigSwitch:
    return RigSwitch(split_pose_bone_data_path(path)[0] or limb.bones[0], path, limb.part, value)


def _choose_lowest_error_switch_values(
    temporary: TemporaryArmature,
    limb: ProbedLimb,
    paths: Sequence[str],
    measure_error: ErrorFunction,
    is_exhaustive: bool = False,
) -> tuple[RigSwitch, ...]:
    """Greedily set each path to 0 or 1, whichever has the lower error, and return those that have an effect.

    A switch that already has its best value is returned too, since it may be animated. Unless `is_exhaustive` is set,
    the search stops once the error is negligible.
    """
    switches: list[RigSwitch] = []
    current_error = measure_error() if paths else 0.0
    for path in paths:
        original_value = temporary.armature.path_resolve(path)
        errors: list[float] = []
        for value in (0, 1):
            set_property_by_path(temporary.armature, path, value)
            errors.append(current_error if value == original_value else measure_error())
        has_effect = abs(errors[0] - errors[1]) > _MIN_SWITCH_EFFECT and min(errors) < current_error + _ERROR_TOLERANCE
        best_value = int(np.argmin(errors))
        set_property_by_path(temporary.armature, path, best_value if has_effect else original_value)
        if has_effect:
            current_error = errors[best_value]
            switches.append(_build_ik_fk_switch(limb, path, best_value))
        if switches and current_error < _ERROR_TOLERANCE and not is_exhaustive:
            break
    return tuple(switches)


def _disable_overriding_constraints(
    temporary: TemporaryArmature, limb: ProbedLimb, paths: Sequence[str], measure_error: ErrorFunction
) -> tuple[RigSwitch, ...]:
    """Set all influences to 0, then restore each one that does no harm at 1. Constraints can mask each other."""
    armature = temporary.armature
    original_values = {path: armature.path_resolve(path) for path in paths}
    for path in paths:
        set_property_by_path(armature, path, 0)
    switches: list[RigSwitch] = []
    current_error = measure_error() if paths else 0.0
    for path in paths:
        set_property_by_path(armature, path, 1)
        error = measure_error()
        is_harmful = error > current_error + _MIN_SWITCH_EFFECT
        set_property_by_path(armature, path, 0 if is_harmful else original_values[path])
        if is_harmful:
            switches.append(_build_ik_fk_switch(limb, path, 0))
        else:
            current_error = error if original_values[path] == 1 else measure_error()
    return tuple(switches)


def _create_fk_error_function(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, limb: ProbedLimb, axis: Array
) -> ErrorFunction:
    """The probe bends each FK control equally about `axis`, and sums the deforming bones' angular errors."""
    bend = qt.convert_axis_angle_to_quaternion(axis, np.array([0.4]))
    deform_bones = tuple(map(geometry.find_deform_bone_for_control, limb.bones))
    expected = qt.scale_quaternion_angle(bend, np.arange(1, len(limb.bones) + 1)[:, None])

    def measure_fk_error() -> float:
        pose = temporary.evaluate_pose(compute_pose_bone_basis_matrix(geometry, bone, bend) for bone in limb.bones)
        actual = geometry.compute_rotation_from_rest(deform_bones, pose)
        return qt.compute_rotation_angle(qt.compute_local_rotation(expected, actual)).sum()

    return measure_fk_error
