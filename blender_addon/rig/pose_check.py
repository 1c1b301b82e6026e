"""Checks that a rig's evaluated pose follows a take's keys, and names what prevents it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np
from bpy.types import Object

from ...core.types import Array
from ...engine.jobs import RigTarget
from ...retarget.curves import DEFAULT_TOLERANCE, BoneCurve, Curves, ExpectedPoses, KeyingOptions
from ...retarget.math.signals import evaluate_hermite_spline
from ...retarget.solver.geometry import RestPoseGeometry
from ...retarget.solver.pose_errors import LimbDeviation, measure_limb_pose_deviations
from .. import compat
from .obstacles import describe_bone_drivers_and_constraints, explain_why_property_ignores_keys
from .temporary_armature import TemporaryArmature, create_temporary_armature_copy

_MAX_ERROR_DEG = 4.5
"""At the default tolerance, for an arm on which an obstacle acts."""
_MAX_UNEXPLAINED_ERROR_DEG = 12.0
_SCREENING_STRIDE = 3
"""One frame in this many is evaluated first, and the others only if a limb is off: a large rig takes 50 ms for each."""
_MAX_LISTED_OBSTACLE_COUNT = 8
_MIN_FACE_RESPONSE = 0.3
"""The fraction of a face bone's keyed movement that must show in its evaluated pose."""


def report_limbs_not_following_curves(armature: Object, target: RigTarget, curves: Curves) -> tuple[str, ...]:
    """Return a note for each part that does not follow `curves`. The armature and its scene do not change.

    The keys are played on a temporary copy at rest, so the user's own animation and other takes have no effect.
    """
    notes: list[str] = []
    if compat.get_armature_data(armature).pose_position == "REST":
        notes.append(
            f"'{armature.name}' is in Rest Position, so it does not move. Choose Pose Position in its Data tab."
        )
    if not set(target.rig.names) <= set(compat.get_pose_bones(armature).keys()):
        return (*notes, f"The bones of '{armature.name}' changed while its take was generated. Generate again.")
    geometry = RestPoseGeometry(target.rig, target.bone_map)
    face_obstacles = [
        phrase for curve in curves.property_curves if (phrase := explain_why_property_ignores_keys(armature, curve))
    ]
    with create_temporary_armature_copy(armature, target.rig, curves.switches, nullcontext, at_rest=True) as temporary:
        face_obstacles += _describe_what_overrides_face_bones(
            temporary, geometry, [curve for curve in curves.curves if curve.part == "face"]
        )
        for deviation in _find_limbs_over_max_error(temporary, geometry, curves, target.keying):
            obstacles = _describe_what_overrides_limb_keys(temporary.armature, geometry, deviation)
            if obstacles or deviation.angle_deg > _MAX_UNEXPLAINED_ERROR_DEG * _get_error_scale(
                deviation, target.keying
            ):
                notes.append(
                    f"The {deviation.label} of '{armature.name}' does not follow the motion: '{deviation.bones[0]}' is "
                    f"{deviation.angle_deg:.1f} degrees off. Check {_join_and_truncate_phrases(obstacles)}."
                )
    if target.rig.controls and target.rig.controls.has_fixed_hips and "lower_body" in target.keying.parts:
        obstacles = describe_bone_drivers_and_constraints(
            armature, list(dict.fromkeys([geometry.bone_map.hips, geometry.hips_carrier])), include_locks=False
        )
        notes.append(
            f"The hips of '{armature.name}' do not follow keys, so its lower body is not keyed. "
            f"Check {_join_and_truncate_phrases(obstacles)}."
        )
    elif geometry.leg_maps and geometry.is_placed_by_carrier and "lower_body" in target.keying.parts:
        notes.append(
            f"The lower body of '{armature.name}' is not keyed: the location of '{geometry.bone_map.hips}' is locked "
            f"or connected, and '{geometry.hips_carrier}' places the character. Unlock or disconnect it."
        )
    if face_obstacles:
        notes.append(
            f"Part of the face of '{armature.name}' does not follow its keys. "
            f"Check {_join_and_truncate_phrases(face_obstacles)}."
        )
    return tuple(notes)


def _get_error_scale(deviation: LimbDeviation, keying: KeyingOptions) -> float:
    return deviation.scale * max(keying.tolerance / DEFAULT_TOLERANCE, 1)


def _find_limbs_over_max_error(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, curves: Curves, keying: KeyingOptions
) -> list[LimbDeviation]:
    screened = _measure_keyframed_limb_deviations(temporary, geometry, curves, keying.parts, _SCREENING_STRIDE)
    if all(item.peak_angle_deg <= _MAX_ERROR_DEG * _get_error_scale(item, keying) for item in screened):
        return []
    deviations = _measure_keyframed_limb_deviations(temporary, geometry, curves, keying.parts, 1)
    return [item for item in deviations if item.angle_deg > _MAX_ERROR_DEG * _get_error_scale(item, keying)]


def _measure_keyframed_limb_deviations(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, curves: Curves, parts: Sequence[str], frame_stride: int
) -> Iterator[LimbDeviation]:
    """Arms whose keys compensate for the user's animation are skipped, since that animation does not play here."""
    if not (expected := curves.expected_poses):
        return
    ankles = None if expected.ankles is None else expected.ankles[::frame_stride]
    expected = ExpectedPoses(expected.frames[::frame_stride], expected.vectors[::frame_stride], ankles)
    body_curves = [curve for curve in curves.curves if curve.part != "face"]
    samples = [
        evaluate_hermite_spline(curve.frames, curve.values, curve.slopes, expected.frames) for curve in body_curves
    ]
    poses = [
        _evaluate_channel_values(temporary, body_curves, [values[row] for values in samples])
        for row in range(len(expected.frames))
    ]
    spaces = geometry.rig.controls.space_animations if geometry.rig.controls else ()
    has_animated_spaces = any(
        not np.allclose(space.matrices[:, :3], np.eye(4)[:3], atol=1e-3 * max(geometry.arm_length, 1))
        for space in spaces
    )
    skipped_bones = {
        bone
        for arm in geometry.arms
        if has_animated_spaces or arm.part not in parts
        for chain in (arm.bones.chain, *arm.bones.fingers.values())
        for bone in chain
    }
    for deviation in measure_limb_pose_deviations(geometry, expected, np.array(poses)):
        if deviation.part in parts and deviation.bones[0] not in skipped_bones:
            yield deviation


def _evaluate_channel_values(temporary: TemporaryArmature, curves: Sequence[BoneCurve], rows: Sequence[Array]) -> Array:
    pose_bones = dict(compat.get_pose_bones(temporary.armature).items())
    for curve, values in zip(curves, rows, strict=True):
        channel = getattr(pose_bones[curve.bone], curve.attribute)
        for index, value in zip(curve.indices, values.tolist(), strict=True):
            channel[index] = value
    return temporary.evaluate_pose()


def _describe_what_overrides_limb_keys(
    armature: Object, geometry: RestPoseGeometry, deviation: LimbDeviation
) -> list[str]:
    """List those on the limb's own bones, then on the mapped bones that carry it, then on its deform bones."""
    carriers = list(deviation.bones)
    for bone in carriers:
        if (parent := geometry.anatomical_parents.get(bone)) and parent not in carriers:
            carriers.append(parent)
    others = [*carriers[len(deviation.bones) :] * (deviation.part != "fingers")]
    return [
        *describe_bone_drivers_and_constraints(armature, deviation.bones),
        *describe_bone_drivers_and_constraints(armature, others, include_locks=False),
    ] or list(
        describe_bone_drivers_and_constraints(
            armature, list(map(geometry.find_deform_bone_for_control, deviation.bones)), include_locks=False
        )
    )


def _describe_what_overrides_face_bones(
    temporary: TemporaryArmature, geometry: RestPoseGeometry, curves: Sequence[BoneCurve]
) -> Iterator[str]:
    """Move each face bone between its two most distant keys, and report those whose evaluated pose hardly changes."""
    if not curves:
        return
    pose_bones, names = compat.get_pose_bones(temporary.armature), list(dict.fromkeys(curve.bone for curve in curves))
    keyed: list[Array] = []
    evaluated: list[Array] = []
    for rows in zip(*(_select_two_most_distant_keyframes(curve.values) for curve in curves), strict=True):
        evaluated.append(
            _evaluate_channel_values(temporary, curves, rows)[[geometry.bone_indices[name] for name in names]]
        )
        keyed.append(np.array([pose_bones[name].matrix_basis for name in names], float))
    keyed_changes, evaluated_changes = (
        np.linalg.norm(first - second, axis=(1, 2)) for first, second in (keyed, evaluated)
    )
    for name, keyed_change, evaluated_change in zip(names, keyed_changes, evaluated_changes, strict=True):
        if keyed_change > 1e-3 and evaluated_change < _MIN_FACE_RESPONSE * keyed_change:
            yield from describe_bone_drivers_and_constraints(temporary.armature, [name], include_locks=False)


def _select_two_most_distant_keyframes(values: Array) -> Array:
    column = np.ptp(values, axis=0).argmax()
    return values[[values[:, column].argmin(), values[:, column].argmax()]]


def _join_and_truncate_phrases(phrases: Iterable[str]) -> str:
    unique = list(dict.fromkeys(phrases))
    remainder = [f"and {len(unique) - _MAX_LISTED_OBSTACLE_COUNT} more"] if unique[_MAX_LISTED_OBSTACLE_COUNT:] else []
    return "; ".join(unique[:_MAX_LISTED_OBSTACLE_COUNT] + remainder) or "its bones under Bone Mapping"
