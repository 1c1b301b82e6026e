"""Compares a rig's evaluated poses with those that its keys should give."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.skeleton import (
    ARM_VECTORS,
    HAND_VECTORS,
    compute_head_rotation_matrices,
    compute_palm_rotation_matrices,
    normalize_vectors,
)
from ...core.types import Array
from ..curves import ExpectedPoses
from ..math.quaternions import compute_local_rotation, compute_rotation_angle, convert_matrix_to_quaternion
from ..math.vectors import compute_norms, dot_vectors
from .geometry import ArmGeometry, RestPoseGeometry
from .inverse import convert_pose_matrices_to_directions
from .inverse_lower_body import read_foot_pose
from .leg_geometry import measure_leg_rest_stance_geometry
from .pose_solver import compute_chest_rotations

_FINGER_ERROR_SCALE = 3.0
"""A finger's keys are allowed this many times the error of an arm's."""
_ANKLE_ERROR_SCALE = 0.12
"""An ankle's error is the angle that it spans at the hip. A small one already shows as sliding."""


class LimbDeviation(NamedTuple):
    """How far one limb is from the motion."""

    part: str
    label: str
    """Such as "left arm"."""
    bones: tuple[str, ...]
    """The limb's mapped bones, starting with the one that deviates most."""
    angle_deg: float
    """A typical error of that bone: the 60th percentile over the frames."""
    scale: float = 1.0
    """The error that is acceptable for this limb, relative to that for an arm."""
    peak_angle_deg: float = 0.0
    """The 85th percentile of the error over the frames, for the bone where that is largest."""


def measure_limb_pose_deviations(
    geometry: RestPoseGeometry, expected: ExpectedPoses, poses: Array
) -> Iterator[LimbDeviation]:
    """Yield every limb, keyed or not. `poses` has the armature-space matrices on each of `expected.frames`."""
    hips = geometry.compute_rotation_from_rest(geometry.bone_map.hips, poses)

    def measure_rotation_errors(bone: str, rotations: Array) -> dict[str, Array]:
        """Rotations are relative to the neutral pose, so a constraint that turns that pose counts too."""
        offsets = geometry.compute_rotation_from_rest((geometry.bone_map.hips, bone), geometry.rig.rest)
        offset_angle = compute_rotation_angle(compute_local_rotation(offsets[0], offsets[1]))
        actual = compute_local_rotation(hips, geometry.compute_rotation_from_rest(bone, poses))
        return {bone: np.maximum(compute_rotation_angle(compute_local_rotation(actual, rotations)), offset_angle)}

    if geometry.chest in geometry.spine:
        errors = measure_rotation_errors(geometry.chest, compute_chest_rotations(expected.vectors))
        yield _summarize_limb_angle_errors("torso", "torso", geometry.spine, errors)
    if head := geometry.bone_map.head:
        rotations = convert_matrix_to_quaternion(compute_head_rotation_matrices(expected.vectors))
        errors = measure_rotation_errors(geometry.find_deform_bone_for_control(head), rotations)
        yield _summarize_limb_angle_errors("head", "head", (head, *geometry.neck), errors)
    vectors = normalize_vectors(
        convert_pose_matrices_to_directions(geometry, poses) @ np.linalg.inv(geometry.scale_distortion)
    )
    for arm in geometry.arms:
        yield from _measure_arm_deviations(arm, vectors, expected.vectors)
    if expected.ankles is not None and (stance := measure_leg_rest_stance_geometry(geometry)):
        for side, (label, leg) in enumerate(zip(("left leg", "right leg"), stance.legs, strict=True)):
            offsets = read_foot_pose(geometry, leg, leg.joints[2], poses)[0] - expected.ankles[:, side]
            errors = {leg.bones.foot or leg.bones.shin: compute_norms(offsets) / leg.length}
            bones = (leg.ik.foot,) if leg.ik else ()
            yield _summarize_limb_angle_errors(
                "lower_body", label, (*bones, *leg.bones.chain[:3]), errors, _ANKLE_ERROR_SCALE
            )


def _measure_arm_deviations(arm: ArmGeometry, actual: Array, expected: Array) -> Iterator[LimbDeviation]:
    bones, label = arm.bones, arm.part.replace("_", " ")
    segment_errors = _compute_angles_between_vectors(
        actual[:, ARM_VECTORS[arm.side]], expected[:, ARM_VECTORS[arm.side]]
    )
    errors = {bones.upper_arm: segment_errors[:, 0], bones.forearm: segment_errors[:, 1]}
    palms = [compute_palm_rotation_matrices(vectors)[:, arm.side] for vectors in (actual, expected)]
    if bones.hand:
        errors[bones.hand] = _compute_angles_between_vectors(palms[0].swapaxes(1, 2), palms[1].swapaxes(1, 2)).max(1)
    yield _summarize_limb_angle_errors(arm.part, label, (*bones.chain, *bones.twist), errors)
    hands = (
        vectors[:, HAND_VECTORS[arm.side]] @ palm[:, None]
        for vectors, palm in zip((actual, expected), palms, strict=True)
    )
    finger_errors = _compute_angles_between_vectors(*hands)
    errors = {
        bone: finger_errors[:, finger.index, number]
        for finger in arm.fingers
        if len(finger.bones) > 1
        for number, bone in enumerate(finger.bones[:2], 1)
    }
    if errors:
        deviation = _summarize_limb_angle_errors(
            "fingers", label.replace("arm", "hand"), (), errors, _FINGER_ERROR_SCALE
        )
        chain = next(finger.bones for finger in arm.fingers if deviation.bones[0] in finger.bones)
        yield deviation._replace(bones=tuple(dict.fromkeys(deviation.bones + chain)))


def _compute_angles_between_vectors(first: Array, second: Array) -> Array:
    return np.arccos(dot_vectors(first, second)[..., 0].clip(-1, 1))


def _summarize_limb_angle_errors(
    part: str, label: str, bones: tuple[str, ...], errors_rad: dict[str, Array], scale: float = 1.0
) -> LimbDeviation:
    angles_deg = {bone: float(np.degrees(np.percentile(errors, 60))) for bone, errors in errors_rad.items()}
    worst_bone = max(angles_deg, key=angles_deg.__getitem__)
    peak_angle_deg = max(float(np.degrees(np.percentile(errors, 85))) for errors in errors_rad.values())
    ordered_bones = tuple(dict.fromkeys((worst_bone, *bones)))
    return LimbDeviation(part, label, ordered_bones, angles_deg[worst_bone], scale, peak_angle_deg)
