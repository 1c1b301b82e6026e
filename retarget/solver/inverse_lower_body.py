"""Converts a rig's hips and legs to the reference body's: the inverse of `lower_body`."""

import numpy as np

from ...core.lower_body import LEG_JOINTS, NEUTRAL_LOWER_BODY, SPINE_OFFSET, LowerBodyMotion, compute_heading_rad
from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..math.quaternions import (
    IDENTITY,
    compute_shortest_arc_quaternion,
    convert_axis_angle_to_quaternion,
    convert_quaternion_to_matrix,
    multiply_quaternions,
    rotate_vectors,
)
from ..math.vectors import Z, compute_norms
from .geometry import RestPoseGeometry
from .leg_geometry import REFERENCE_STANCE, LegGeometry, measure_leg_rest_stance_geometry
from .lower_body import extract_yaw_quaternion

_MAX_CONTACT_SPEED_M_S = 0.05


def extract_lower_body_from_rig_poses(geometry: RestPoseGeometry, poses: Array) -> tuple[Array, Array] | None:
    """Return `LowerBodyMotion.root_transforms` and `positions` for (frames, bones, 4, 4) armature-space matrices.

    The world is the parent space of the hips, so a root bone that carries the character has no effect. Returns None
    for a rig without legs.
    """
    if not (stance := measure_leg_rest_stance_geometry(geometry)):
        return None
    for parent in geometry.list_ancestor_bones(geometry.hips_carrier)[:1]:
        index = geometry.bone_indices[parent]
        poses = geometry.neutral_pose[index] @ np.linalg.pinv(poses[:, index, None]) @ poses
    hips = geometry.compute_rotation_from_rest(geometry.bone_map.hips, poses)
    hip_joints = [read_joint_positions(geometry, leg.bones.thigh, poses) for leg in stance.legs]
    pelvis = stance.map_rig_points_to_reference(np.mean(hip_joints, 0), NEUTRAL_LOWER_BODY[0], stance.pelvis, IDENTITY)
    positions = np.zeros((len(poses), *NEUTRAL_LOWER_BODY.shape))
    headings: list[Array] = []
    drops = np.zeros(len(poses))
    for leg, reference, (hip, _, ankle, toe) in zip(stance.legs, REFERENCE_STANCE.legs, LEG_JOINTS, strict=True):
        pivot, rotation = read_foot_pose(geometry, leg, leg.pivot, poses)
        headings.append(extract_yaw_quaternion(rotation))
        positions[:, toe] = stance.map_rig_points_to_reference(pivot, reference.pivot, leg.pivot, headings[-1])
        positions[:, ankle] = positions[:, toe] + rotate_vectors(rotation, reference.joints[2] - reference.pivot)
        positions[:, hip] = pelvis + rotate_vectors(hips, reference.joints[0] - NEUTRAL_LOWER_BODY[0])
        drops = np.maximum(drops, reference.compute_hip_drop_to_reach_feet(positions[:, ankle] - positions[:, hip], 0))
    positions[:, 0] = pelvis
    positions[:, [0, *LEG_JOINTS[:, 0]], 2] -= drops[:, None]
    for reference, heading, (hip, knee, ankle, _) in zip(REFERENCE_STANCE.legs, headings, LEG_JOINTS, strict=True):
        thigh, _ = reference.solve_two_bone_ik(positions[:, ankle] - positions[:, hip], heading)
        positions[:, knee] = positions[:, hip] + rotate_vectors(thigh, reference.joints[1] - reference.joints[0])
    transforms = np.tile(np.eye(4), (len(poses), 1, 1))
    transforms[:, :3, :3] = convert_quaternion_to_matrix(hips)
    transforms[:, :3, 3] = positions[:, 0] + rotate_vectors(hips, SPINE_OFFSET)
    return transforms, positions


def build_lower_body_motion(root_transforms: Array, positions: Array, fps: float) -> LowerBodyMotion:
    """Add foot contacts: a foot is planted on a frame if it is still towards the previous or the next frame."""
    speeds = compute_norms(np.diff(positions[:, LEG_JOINTS[:, 2:]], axis=0)).max((2, 3)) * fps
    is_still = np.pad(speeds < _MAX_CONTACT_SPEED_M_S, ((1, 1), (0, 0)), constant_values=len(positions) == 1)
    return LowerBodyMotion(root_transforms, positions, is_still[1:] | is_still[:-1])


def read_joint_positions(geometry: RestPoseGeometry, bone: str, poses: Array) -> Array:
    """Return the body-space head of the deform bone that shows the joint of `bone`."""
    return geometry.transform_to_body_space(
        poses[:, geometry.bone_indices[geometry.find_deform_bone_for_control(bone)], :3, 3]
    )


def read_foot_pose(geometry: RestPoseGeometry, leg: LegGeometry, point: Array, poses: Array) -> tuple[Array, Array]:
    """Return the posed positions of a rest-pose `point` on the foot, and the foot's rotation from rest."""
    bone = geometry.find_deform_bone_for_control(leg.bones.foot or leg.bones.shin)
    rotation = geometry.compute_rotation_from_rest(bone, poses)
    if leg.bones.foot and leg.bones.toe and bone != leg.bones.foot:
        rotation = _remove_foot_roll(rotation, geometry.get_bone_head(leg.bones.toe) - leg.joints[2])
    position = read_joint_positions(geometry, bone, poses) + rotate_vectors(
        rotation, point - geometry.get_bone_head(bone)
    )
    return position, rotation if leg.bones.foot else extract_yaw_quaternion(rotation)


def _remove_foot_roll(rotations: Array, ankle_to_toe: Array) -> Array:
    """Return the yaw and pitch that turn `ankle_to_toe` as `rotations` do.

    A deform bone with Stretch To, as in CloudRig, points at the toe but takes its roll from the shin.
    """
    direction = normalize_vectors(ankle_to_toe)
    posed = rotate_vectors(rotations, direction)
    yaw = convert_axis_angle_to_quaternion(Z, (compute_heading_rad(posed) - compute_heading_rad(direction))[:, None])
    return multiply_quaternions(compute_shortest_arc_quaternion(rotate_vectors(yaw, direction), posed), yaw)
