"""Converts motion vectors to bone rotations.

Limbs and fingers point along the vectors. The spine, clavicles and head are offset from the character's own rest
posture by the motion's offset from the skeleton's neutral posture.
"""

from functools import partial

import numpy as np

from ...core.skeleton import (
    ARM_VECTORS,
    FACE_VECTORS,
    FINGERS,
    HAND_VECTORS,
    NEUTRAL_POSE,
    SIDES,
    VECTOR_INDEX,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
    compute_palm_rotation_matrices,
    normalize_vectors,
)
from ...core.types import Array
from ..math.quaternions import (
    IDENTITY,
    compute_delta_rotation,
    compute_local_rotation,
    compute_shortest_arc_quaternion,
    compute_twist_angle,
    convert_axes_to_quaternion,
    convert_axis_angle_to_quaternion,
    convert_matrix_to_quaternion,
    convert_quaternion_to_matrix,
    multiply_quaternions,
    rotate_vectors,
    scale_quaternion_angle,
    transform_to_local_frame,
)
from ..math.signals import apply_smoothstep, smooth_with_hann_window
from ..math.vectors import X, Y, Z, compute_norms, cross_vectors, dot_vectors
from ..rig import IkArmControls
from .aiming import RigAimSolver
from .base_animation import BaseAnimation
from .collisions import ArmMotion, resolve_arm_collisions
from .geometry import ArmGeometry, FingerGeometry, RestPoseGeometry, compute_natural_elbow_bend_direction
from .limits import Objective, build_bone_orientation_objectives, solve_pose_within_rotation_limits
from .pose_sequence import PoseSequence
from .volumes import CollisionVolumes

SHOULDER_VECTOR_INDICES = [VECTOR_INDEX[f"shoulder.{side}"] for side in SIDES]
_HEAD_VECTORS = [VECTOR_INDEX["nose"], *FACE_VECTORS]
_NECK_FRACTION = 0.45
"""The neck's fraction of the head's rotation relative to the chest."""
_FINGERTIP_FRACTION = 0.65
"""The bend of a finger's third bone, as a fraction of the second's."""
_SEGMENT_WEIGHT = 3.0
"""Under locks and limits: the weight of an arm segment's direction, relative to that of the palm's orientation."""
_MAX_OFF_HINGE_SINE = np.sin(np.radians(2))
"""How far a nearly straight forearm may leave its hinge plane, so that the upper arm need not roll to follow it."""


def solve_bone_rotations(
    poses: PoseSequence,
    vectors: Array,
    fps: float,
    volumes: CollisionVolumes | None,
    thigh_rotations: list[Array],
    aims: RigAimSolver | None = None,
    base_animation: BaseAnimation | None = None,
) -> Array:
    """Pose the upper body for the body-space `vectors`, which have a row for each frame, at `fps` rows per second.

    `poses` may hold the hips. If `volumes` is given, the arms are kept out of them. `thigh_rotations` has the global
    rotation of each thigh, and is empty if the legs are at rest. `aims` directs the head and the fingers at their
    targets. `base_animation` also bends the body that the arms avoid.

    Returns `vectors` with the head and the arms as corrected.
    """
    geometry, vectors = poses.geometry, vectors.astype(float)
    chest = compute_chest_rotations(vectors)
    solve_pose_within_rotation_limits(
        poses,
        geometry.spine,
        partial(_solve_spine_rotations, chest=chest),
        build_bone_orientation_objectives(geometry.chest),
    )
    head_bones = (*geometry.neck, *filter(None, [geometry.bone_map.head]))
    solve_head = partial(_solve_neck_and_head, chest=chest)
    head = convert_matrix_to_quaternion(compute_head_rotation_matrices(vectors))
    if aims:
        aimed_head = aims.aim_head_at_targets(poses, head, solve_head)
        head_correction, head = compute_delta_rotation(head, aimed_head), aimed_head
        vectors[:, _HEAD_VECTORS] = rotate_vectors(head_correction[:, None], vectors[:, _HEAD_VECTORS])
    solve_pose_within_rotation_limits(
        poses,
        head_bones,
        partial(solve_head, head=head),
        build_bone_orientation_objectives((geometry.chest, *head_bones)[-1]),
    )
    _solve_clavicle_rotations(poses, vectors, chest)
    limb_vectors = normalize_vectors(vectors @ np.linalg.inv(geometry.scale_distortion))
    palms = convert_matrix_to_quaternion(compute_palm_rotation_matrices(limb_vectors))
    fingers = limb_vectors[:, HAND_VECTORS] @ convert_quaternion_to_matrix(palms)[:, :, None]
    arm_motions = [
        ArmMotion(*_compute_arm_segment_orientations(limb_vectors, side, chest, fps), palms[:, side], fingers[:, side])
        for side in range(2)
    ]
    if aims:
        arm_motions = aims.aim_fingers_at_targets(poses, arm_motions, from_shoulder=True)
    if volumes:
        played_poses = base_animation.build_played_poses(poses) if base_animation else poses
        arm_motions = resolve_arm_collisions(poses, volumes, vectors, arm_motions, fps, thigh_rotations, played_poses)
    if aims:  # Only the wrists turn now, so that the arms stay out of the body.
        arm_motions = aims.aim_fingers_at_targets(poses, arm_motions, from_shoulder=False)
    ik_arms = geometry.rig.controls.ik_arms if geometry.rig.controls else (None, None)
    for arm, motion, ik in zip(geometry.arms, arm_motions, ik_arms, strict=True):
        if ik:
            _solve_ik_arm(poses, arm, ik, motion)
        else:
            twist_bones = [bone for bone in arm.bones.twist if bone not in geometry.rig.constrained_bones]
            bones = [*arm.bones.chain[bool(arm.bones.shoulder) :], *twist_bones]
            solve_arm = partial(_solve_fk_arm, arm=arm, motion=motion)
            solve_pose_within_rotation_limits(
                poses, bones, solve_arm, _build_arm_direction_objectives(geometry, arm, bones)
            )
        for finger in arm.fingers:
            _solve_finger_bone_rotations(poses, arm, finger, motion.fingers[:, finger.index])
        limb_frames = np.stack([motion.upper_arm_frame, motion.forearm_frame], 1)
        vectors[:, ARM_VECTORS[arm.side]] = rotate_vectors(limb_frames, Y)
        vectors[:, HAND_VECTORS[arm.side]] = rotate_vectors(motion.palm_frame[:, None, None], motion.fingers)
    return vectors


def compute_chest_rotations(vectors: Array) -> Array:
    """Return quaternions aligned with the spine. The shoulders give only the twist; clavicles take their tilt."""
    shoulder_frame = convert_matrix_to_quaternion(compute_chest_rotation_matrices(vectors))
    tilt = compute_shortest_arc_quaternion(rotate_vectors(shoulder_frame, Z), vectors[:, VECTOR_INDEX["neck"]])
    return multiply_quaternions(tilt, shoulder_frame)


def _solve_spine_rotations(poses: PoseSequence, chest: Array) -> None:
    geometry = poses.geometry
    hips = poses.get_global_rotation(geometry.bone_map.hips)
    for number, bone in enumerate(geometry.spine, 1):
        bend = scale_quaternion_angle(compute_local_rotation(hips, chest), number / len(geometry.spine))
        poses.set_global_rotation(bone, "torso", multiply_quaternions(hips, bend))


def _solve_neck_and_head(poses: PoseSequence, head: Array, chest: Array) -> None:
    geometry = poses.geometry
    head_rotation = compute_local_rotation(chest, head)
    neck_fraction = _NECK_FRACTION if geometry.bone_map.head else 1
    for number, bone in enumerate(geometry.neck, 1):
        neck_rotation = scale_quaternion_angle(head_rotation, neck_fraction * number / len(geometry.neck))
        poses.set_global_rotation(bone, "head", multiply_quaternions(chest, neck_rotation))
    if geometry.bone_map.head:
        poses.set_global_rotation(geometry.bone_map.head, "head", multiply_quaternions(chest, head_rotation))


def _solve_clavicle_rotations(poses: PoseSequence, vectors: Array, chest: Array) -> None:
    for arm, vector_index in zip(poses.geometry.arms, SHOULDER_VECTOR_INDICES, strict=True):
        if arm.bones.shoulder:
            direction = transform_to_local_frame(chest, vectors[:, vector_index])
            shrug = multiply_quaternions(chest, compute_shortest_arc_quaternion(NEUTRAL_POSE[vector_index], direction))
            poses.set_global_rotation(arm.bones.shoulder, arm.part, multiply_quaternions(shrug, arm.clavicle_rotation))


def _compute_arm_segment_orientations(vectors: Array, side: int, chest: Array, fps: float) -> tuple[Array, Array]:
    """Return the frames of the upper arm and the forearm, as in `ArmGeometry`.

    A bent elbow defines its hinge axis. For a straight one the axis comes from the neighbouring frames, or else from
    an arm without roll.
    """
    upper_arm, forearm = vectors[:, ARM_VECTORS[side]].swapaxes(0, 1)
    natural_bend = rotate_vectors(
        chest, compute_natural_elbow_bend_direction(transform_to_local_frame(chest, upper_arm), side)
    )
    bend_basis = np.stack([natural_bend, cross_vectors(natural_bend, upper_arm)], 1)
    observed = np.einsum("fij,fj->fi", bend_basis, forearm)
    straightness = apply_smoothstep(dot_vectors(upper_arm, forearm), np.cos(np.radians(22)), 1)
    estimated = smooth_with_hann_window(observed + straightness * np.array([0.15, 0]), round(0.25 * fps))
    blended = normalize_vectors(observed * (1 - straightness) + estimated * straightness)
    bend = np.einsum("fij,fi->fj", bend_basis, blended)
    hinge = cross_vectors(bend, upper_arm)
    flexion = dot_vectors(forearm, bend).clip(0)
    off_hinge = dot_vectors(forearm, hinge).clip(-_MAX_OFF_HINGE_SINE, _MAX_OFF_HINGE_SINE)
    forearm = dot_vectors(forearm, upper_arm) * upper_arm + flexion * bend + off_hinge * hinge
    forearm_frame = convert_axes_to_quaternion(cross_vectors(forearm, hinge), forearm)
    return convert_axes_to_quaternion(bend, upper_arm), forearm_frame


def _build_arm_direction_objectives(geometry: RestPoseGeometry, arm: ArmGeometry, bones: list[str]) -> list[Objective]:
    """The direction of each of `bones` along its segment matters most, and then the orientation of the palm."""
    upper_arm, forearm = _SEGMENT_WEIGHT * normalize_vectors(np.diff(arm.joints, axis=0))
    objectives: list[Objective] = [
        [(bone, forearm if arm.bones.forearm in (bone, *geometry.list_ancestor_bones(bone)) else upper_arm)]
        for bone in bones
        if bone != arm.bones.hand
    ]
    return objectives + build_bone_orientation_objectives(arm.bones.chain[-1])


def _solve_fk_arm(poses: PoseSequence, arm: ArmGeometry, motion: ArmMotion) -> None:
    geometry, bones = poses.geometry, arm.bones
    twist_bones = [
        bone
        for bone in sorted(bones.twist, key=geometry.bone_indices.__getitem__)
        if bone not in geometry.rig.constrained_bones
    ]
    forearm_twist_bones = [bone for bone in twist_bones if bones.forearm in geometry.list_ancestor_bones(bone)]
    upper_arm_twist_bones = [
        bone
        for bone in twist_bones
        if bone not in forearm_twist_bones and bones.upper_arm in geometry.list_ancestor_bones(bone)
    ]
    rig_drives_twist = (
        len(twist_bones) < len(bones.twist) or geometry.find_deform_bone_for_control(bones.forearm) != bones.forearm
    )
    if not bones.hand:
        forearm_fraction = 1.0
    elif forearm_twist_bones or rig_drives_twist or _has_gimbal_lock_at_right_angle(geometry, arm):
        forearm_fraction = 0.0
    else:
        forearm_fraction = 0.5  # The elbow and the wrist each take half of the twist, so that neither pinches the mesh.

    _solve_upper_arm_rotation(poses, arm, motion, upper_arm_twist_bones)
    _solve_forearm_rotation(poses, arm, motion, forearm_twist_bones, forearm_fraction)
    if bones.hand:
        poses.set_global_rotation(bones.hand, arm.part, compute_delta_rotation(arm.palm_frame, motion.palm_frame))


def _solve_upper_arm_rotation(poses: PoseSequence, arm: ArmGeometry, motion: ArmMotion, twist_bones: list[str]) -> None:
    geometry, bones, endpoints = poses.geometry, arm.bones, arm.joints[:2]
    rotation = compute_delta_rotation(arm.upper_arm_frame, motion.upper_arm_frame)
    local_rotation = compute_local_rotation(poses.get_inherited_rotation(bones.upper_arm), rotation)
    roll = _attenuate_extreme_twist(compute_twist_angle(local_rotation, rotate_vectors(arm.upper_arm_frame, Y)))
    in_chain = [bone for bone in twist_bones if bone in geometry.list_ancestor_bones(bones.forearm)]
    fractions = {bones.upper_arm: 0.4 if in_chain else 1.0} | _compute_twist_bone_fractions(
        geometry, twist_bones, endpoints
    )
    fractions |= dict.fromkeys(in_chain[-1:], 1.0)  # The elbow's hinge needs the full roll.
    twist_angles = {bone: (fraction - 1) * roll for bone, fraction in fractions.items()}
    _set_arm_and_twist_bone_rotations(poses, arm, twist_angles, rotation, endpoints)


def _solve_forearm_rotation(
    poses: PoseSequence, arm: ArmGeometry, motion: ArmMotion, twist_bones: list[str], forearm_fraction: float
) -> None:
    """`forearm_fraction` is the fraction of the pronation that the forearm bone itself takes."""
    endpoints = arm.joints[1:]
    # Pronation is measured from thumb-up, the middle of its range, so that no rest pose puts it near the wraparound.
    pronation = compute_twist_angle(compute_local_rotation(motion.forearm_frame, motion.palm_frame), Y)
    rest_pronation = compute_twist_angle(compute_local_rotation(arm.forearm_frame, arm.palm_frame), Y)
    twist = _attenuate_extreme_twist(pronation) - rest_pronation
    fractions = {arm.bones.forearm: forearm_fraction} | _compute_twist_bone_fractions(
        poses.geometry, twist_bones, endpoints
    )
    twist_angles = {bone: fraction * twist for bone, fraction in fractions.items()}
    rotation = compute_delta_rotation(arm.forearm_frame, motion.forearm_frame)
    _set_arm_and_twist_bone_rotations(poses, arm, twist_angles, rotation, endpoints)


def _has_gimbal_lock_at_right_angle(geometry: RestPoseGeometry, arm: ArmGeometry) -> bool:
    """Whether the elbow's hinge is the middle Euler axis, so that a forearm at 90 degrees has no twist channel."""
    mode, axes = geometry.get_rotation_mode(arm.bones.forearm), geometry.get_bone_axes(arm.bones.forearm)
    return len(mode) == 3 and abs(float(axes[:, "XYZ".index(mode[1])] @ rotate_vectors(arm.forearm_frame, Z))) > 0.7


def _compute_twist_bone_fractions(geometry: RestPoseGeometry, bones: list[str], endpoints: Array) -> dict[str, float]:
    """Return each bone's relative position between `endpoints`, plus a bias because its skin lies beyond its head."""
    segment = endpoints[1] - endpoints[0]
    return {
        bone: float(np.clip((geometry.get_bone_head(bone) - endpoints[0]) @ segment / (segment @ segment) + 0.15, 0, 1))
        for bone in bones
    }


def _set_arm_and_twist_bone_rotations(
    poses: PoseSequence, arm: ArmGeometry, twist_angles: dict[str, Array], rotation: Array, endpoints: Array
) -> None:
    """Pose an upper arm or a forearm, the first key of `twist_angles`, and then its twist bones.

    Each bone gets `rotation` combined with its own twist angle.
    """
    main_bone, *twist_bones = twist_angles
    segment = endpoints[1] - endpoints[0]
    main_twist = convert_axis_angle_to_quaternion(normalize_vectors(segment), twist_angles[main_bone])
    poses.set_global_rotation(main_bone, arm.part, multiply_quaternions(rotation, main_twist))
    for bone in twist_bones:
        parent = next(name for name in poses.geometry.list_ancestor_bones(bone) if name in twist_angles)
        # The axis points at the next joint, so that a twist bone inside the chain does not move that joint.
        axis = normalize_vectors(endpoints[1] - poses.geometry.get_bone_head(bone) + 0.05 * segment)
        twist = convert_axis_angle_to_quaternion(axis, twist_angles[bone] - twist_angles[parent])
        poses.set_local_rotation(bone, arm.part, twist)


def _attenuate_extreme_twist(angles: Array) -> Array:
    """Fade twist beyond the anatomical range to zero at pi, so that it is continuous where the angle wraps."""
    return angles * apply_smoothstep(abs(angles), np.pi, np.radians(125))


def _solve_ik_arm(poses: PoseSequence, arm: ArmGeometry, ik: IkArmControls, motion: ArmMotion) -> None:
    """Move the hand control to the wrist, and keep the pole's offset relative to the plane of the arm."""
    geometry = poses.geometry
    shoulder = poses.transform_rest_point_by_bone_pose(arm.bones.upper_arm, arm.joints[0])
    to_wrist = (
        rotate_vectors(motion.upper_arm_frame, Y) * arm.lengths[0]
        + rotate_vectors(motion.forearm_frame, Y) * arm.lengths[1]
    )
    plane = _compute_arm_plane_orientation(to_wrist, motion.upper_arm_frame)
    rest_plane = _compute_arm_plane_orientation(arm.joints[2] - arm.joints[0], arm.upper_arm_frame)
    pole = transform_to_local_frame(rest_plane, geometry.get_bone_head(ik.pole) - arm.joints[0])
    pole = rotate_vectors(convert_axis_angle_to_quaternion(Y, np.array([-ik.swivel_rad])), pole) * (X + Z)
    pole_offset = rotate_vectors(plane, normalize_vectors(pole) * max(compute_norms(pole).item(), 0.8))
    hand_rotation = compute_delta_rotation(arm.palm_frame, motion.palm_frame)
    hand_offset = rotate_vectors(hand_rotation, geometry.get_bone_head(ik.hand) - arm.joints[2])
    poses.set_global_rotation(ik.hand, arm.part, hand_rotation)
    poses.set_bone_head_position(ik.hand, shoulder + to_wrist + hand_offset)
    poses.set_bone_head_position(ik.pole, shoulder + to_wrist / 2 + pole_offset)
    poses.parts[ik.pole] = arm.part


def _compute_arm_plane_orientation(to_wrist: Array, upper_arm_frame: Array) -> Array:
    """Return the frame with Y from the shoulder to the wrist and Z along the elbow's hinge."""
    return convert_axes_to_quaternion(cross_vectors(to_wrist, rotate_vectors(upper_arm_frame, Z)), to_wrist)


def _solve_finger_bone_rotations(poses: PoseSequence, arm: ArmGeometry, finger: FingerGeometry, vectors: Array) -> None:
    """`vectors` is (frames, 3, 3), in the palm frame. Bones after the second copy part of their parent's bend."""
    targets = rotate_vectors(arm.palm_frame, vectors[:, 1:])
    if len(finger.bones) == 1:
        targets = normalize_vectors(targets.sum(1, keepdims=True))
    hinge, rotation = rotate_vectors(arm.palm_frame, X), IDENTITY
    for index, (bone, rest_direction) in enumerate(zip(finger.bones, finger.directions, strict=True)):
        if index > 1:
            rotation = scale_quaternion_angle(rotation, _FINGERTIP_FRACTION)
        elif FINGERS[finger.index] == "thumb":
            # Thumb roll differs arbitrarily between rigs, so the rest roll is preserved.
            rotation = compute_shortest_arc_quaternion(
                rest_direction, transform_to_local_frame(rotation, targets[:, index])
            )
        else:
            # A finger's hinge axis lies across the palm, regardless of its spread at rest and its curl.
            rest_frame = convert_axes_to_quaternion(hinge, rest_direction)
            target_frame = convert_axes_to_quaternion(hinge, targets[:, index])
            rotation = compute_local_rotation(rotation, compute_delta_rotation(rest_frame, target_frame))
        if bone in poses.geometry.detached_bones:
            parent_rotation = poses.get_global_rotation(poses.geometry.anatomical_parents[bone])
            poses.set_global_rotation(bone, "fingers", multiply_quaternions(parent_rotation, rotation))
        else:
            poses.set_local_rotation(bone, "fingers", rotation)
