"""Keeps hands and forearms out of the character's body and out of each other, and preserves hand-to-chest contact.

Each iteration computes the required wrist and elbow displacements, spreads them over the neighbouring frames, and
applies them by two-bone IK. An arm without contacts is left unchanged.
"""

from typing import NamedTuple

import numpy as np

from ...core.skeleton import (
    ARM_LENGTH_M,
    JOINT_INDEX,
    NEUTRAL_POSITIONS,
    SIDES,
    compute_chest_rotation_matrices,
    convert_bone_vectors_to_joints,
    normalize_vectors,
)
from ...core.types import Array
from ..math.quaternions import (
    compute_delta_rotation,
    compute_shortest_arc_quaternion,
    convert_axis_angle_to_quaternion,
    convert_quaternion_to_matrix,
    multiply_quaternions,
    rotate_vectors,
    scale_quaternion_angle,
    transform_to_local_frame,
)
from ..math.signals import apply_smoothstep, list_time_shifted_array_copies, smooth_with_hann_window
from ..math.vectors import X, Y, Z, compute_norms, cross_vectors, dot_vectors, project_onto_plane
from .geometry import ArmGeometry
from .pose_sequence import PoseSequence
from .volumes import ArmDimensions, CollisionVolumes, SliceStack, convert_azimuths_to_directions

_SMOOTHING_RADII_S = (0.2, 0.13, 0.13, 0.07, 0.07)
"""For each iteration, how long a correction is held before and after a contact. It then fades for as long again."""
_PENETRATION_TOLERANCE = 0.003
_HAND_FOLLOW_FRACTION = 0.6
"""The fraction of the forearm's correction applied to the hand. 1 would lose its direction; 0 would kink the wrist."""

_THIGH_BLEND_WIDTH = 0.12

_WAIST_TO_HIPS_M = 0.21
_REFERENCE_CHEST = SliceStack.fit_collision_volume_to_points(
    np.array(
        [
            (0.16 * np.sin(azimuth), 0.12 * np.cos(azimuth), height)
            for height in np.linspace(-0.1, 0.35, 20)
            for azimuth in np.linspace(0, 2 * np.pi, 48)
        ]
    )
)
"""In metres, relative to the skeleton's spine joint."""
_REFERENCE_HAND_LENGTH = 0.33
_CHEST_CONTACT_TOLERANCE = 0.05
"""A hand this close to its target on the chest is not moved. That is the case on any body of average build."""

# Indices into `_ArmCollider.centres`. The palm's edges and the fingertips follow.
_ELBOW, _FOREARM, _WRIST, _PALM, _KNUCKLES = range(5)


class ArmMotion(NamedTuple):
    """One arm in body space, with a row per animation frame. The `*_frame` fields are as in `ArmGeometry`."""

    upper_arm_frame: Array
    forearm_frame: Array
    palm_frame: Array
    fingers: Array
    """Shape (frames, finger, 3 vectors, 3), in the palm frame."""


def resolve_arm_collisions(
    poses: PoseSequence,
    volumes: CollisionVolumes,
    vectors: Array,
    arm_motions: list[ArmMotion],
    fps: float,
    thigh_rotations: list[Array],
    played_poses: PoseSequence,
) -> list[ArmMotion]:
    """Return corrected `arm_motions`, which derive from `vectors`. `poses` must hold the torso, head and clavicles.

    `played_poses` is `poses` added to the user's animation, which bends the body and carries the arms with the chest.
    """
    reference_positions = convert_bone_vectors_to_joints(vectors)
    body = _BodyCollider(poses, played_poses, volumes, thigh_rotations)
    arms = [
        _ArmCollider(poses, arm, dimensions, motion)
        for arm, dimensions, motion in zip(poses.geometry.arms, volumes.arms, arm_motions, strict=True)
    ]
    chest_space_positions = reference_positions @ compute_chest_rotation_matrices(vectors)
    for arm in arms:
        contact_offsets = _compute_hand_chest_contact_offsets(arm, body, chest_space_positions)
        arm.apply_wrist_and_elbow_offsets(
            smooth_with_hann_window(contact_offsets, round(0.1 * fps)), np.zeros((len(vectors), 3))
        )
    for radius in (round(radius_s * fps) for radius_s in _SMOOTHING_RADII_S):
        separation = _compute_hand_separation_offset(arms[0], arms[1], reference_positions / ARM_LENGTH_M)
        separation = _max_filter_and_smooth_offsets(separation, radius)
        for arm, separation_factor in zip(arms, (0.5, -0.5), strict=True):
            # A sphere further from the shoulder than the wrist moves further than the wrist does.
            lever_arms = compute_norms(arm.centres - arm.shoulder[:, None])
            offsets = body.compute_body_depenetration_offsets(arm.centres, arm.radii)
            offsets = offsets * np.minimum(lever_arms[:, _WRIST, None] / lever_arms, 1)
            wrist_offsets = _max_filter_and_smooth_offsets(_select_longest_vectors(offsets[:, _FOREARM:]), radius)
            elbow_offsets = _max_filter_and_smooth_offsets(offsets[:, _ELBOW], radius)
            arm.apply_wrist_and_elbow_offsets(wrist_offsets + separation_factor * separation, elbow_offsets)
    return [arm.motion for arm in arms]


def _select_longest_vectors(vectors: Array) -> Array:
    """Reduce (frames, count, 3) to (frames, 3)."""
    return vectors[np.arange(len(vectors)), dot_vectors(vectors, vectors)[..., 0].argmax(1)]


def _max_filter_and_smooth_offsets(offsets: Array, radius: int) -> Array:
    """Apply a maximum filter before smoothing, so that no frame gets less than its required offset."""
    if not offsets.any():
        return offsets
    return smooth_with_hann_window(
        _select_longest_vectors(np.stack(list_time_shifted_array_copies(offsets, radius), 1)), radius
    )


class _BodyCollider:
    """The torso and head volumes, with their rigid transforms on each frame as (rotation matrix, origin).

    The body has the shape of `played_poses`, and is placed so that its chest coincides with the chest of `poses`.
    """

    def __init__(
        self, poses: PoseSequence, played_poses: PoseSequence, volumes: CollisionVolumes, thigh_rotations: list[Array]
    ) -> None:
        geometry = poses.geometry
        self.torso, self.torso_hull, self.head = volumes.torso, volumes.torso_hull, volumes.head
        self.shoulder_height = float(np.mean([arm.joints[0, 2] for arm in geometry.arms]))
        self.chest_transform = _compute_bone_matrix_and_origin(poses, geometry.chest)
        played_rotation, played_origin = _compute_bone_matrix_and_origin(played_poses, geometry.chest)
        alignment = self.chest_transform[0] @ played_rotation.swapaxes(1, 2)

        def align_played_transform(rotation: Array, origin: Array) -> tuple[Array, Array]:
            return alignment @ rotation, (origin - played_origin) @ alignment.swapaxes(1, 2) + self.chest_transform[1]

        self.hips_transform, self.head_transform = (
            align_played_transform(*_compute_bone_matrix_and_origin(played_poses, bone))
            for bone in (geometry.bone_map.hips, geometry.bone_map.head or geometry.chest)
        )
        self.thighs: list[tuple[Array, tuple[Array, Array]]] = []
        """The hip joint at rest and the transform of each moving thigh."""
        for leg, rotation in zip(geometry.leg_maps, thigh_rotations, strict=False):
            joint = geometry.get_bone_head(leg.thigh)
            posed_joint = played_poses.transform_rest_point_by_bone_pose(geometry.bone_map.hips, joint)
            origin = posed_joint - rotate_vectors(rotation, joint)
            self.thighs.append((joint, align_played_transform(convert_quaternion_to_matrix(rotation), origin[:, None])))

    def compute_body_depenetration_offsets(self, centres: Array, radii: Array) -> Array:
        """Return the displacement that moves each sphere of an arm out of the body, shape (frames, spheres, 3)."""
        # The volume is skinned linearly to the hips, the chest and the thighs.
        hips_centres = (centres - self.hips_transform[1]) @ self.hips_transform[0]
        lateral, heights = hips_centres[..., :1], hips_centres[..., 2:]
        skin = [(apply_smoothstep(heights, 0, 0.7 * self.shoulder_height), self.chest_transform)]
        for sign, (joint, transform) in zip((1, -1), self.thighs, strict=False):
            side_weights = apply_smoothstep(sign * lateral, -_THIGH_BLEND_WIDTH, _THIGH_BLEND_WIDTH)
            skin.append((side_weights * apply_smoothstep(joint[2] - heights, 0, _THIGH_BLEND_WIDTH), transform))
        skin.append((1 - np.sum([weights for weights, _ in skin], 0), self.hips_transform))
        rest_centres = np.sum([weights * ((centres - origin) @ rotation) for weights, (rotation, origin) in skin], 0)
        # The radii shrink below the hips, so that the fingers of a hanging hand can touch the thigh.
        torso_radii = radii * apply_smoothstep(heights[..., 0], -0.25, 0)
        rest_offsets = _compute_radial_depenetration(self.torso, rest_centres, torso_radii)
        if self.torso_hull:  # With the elbow in the hollow of the waist, the straight upper arm would cross the ribs.
            hull_offsets = _compute_radial_depenetration(
                self.torso_hull, rest_centres[:, _ELBOW], torso_radii[:, _ELBOW]
            )
            rest_offsets[:, _ELBOW] = _select_longest_vectors(np.stack([rest_offsets[:, _ELBOW], hull_offsets], 1))
        offsets = np.sum([weights * (rest_offsets @ rotation.swapaxes(1, 2)) for weights, (rotation, _) in skin], 0)
        if self.head:
            rotation, origin = self.head_transform
            head_offsets = _compute_radial_depenetration(self.head, (centres - origin) @ rotation, radii)
            offsets += head_offsets @ rotation.swapaxes(1, 2)
        return offsets


def _compute_bone_matrix_and_origin(poses: PoseSequence, bone: str) -> tuple[Array, Array]:
    """Return the rigid transform of the points attached to `bone`, with shapes (frames, 3, 3) and (frames, 1, 3)."""
    origin = poses.transform_rest_point_by_bone_pose(bone, np.zeros(3))
    return convert_quaternion_to_matrix(poses.get_global_rotation(bone)), origin[:, None]


def _compute_radial_depenetration(volume: SliceStack, centres: Array, radii: Array) -> Array:
    offsets = np.zeros_like(centres)
    in_range = (centres[..., 2] > volume.heights[0]) & (centres[..., 2] < volume.heights[-1])
    depths, azimuths = volume.measure_volume_penetration_depth(centres[in_range])
    depths += np.broadcast_to(radii, in_range.shape)[in_range]
    distances = np.where(depths > _PENETRATION_TOLERANCE, depths, 0)
    offsets[in_range] = convert_azimuths_to_directions(azimuths) * distances[:, None]
    return offsets


class _ArmCollider:
    """An arm as spheres at the elbow, mid-forearm, wrist, palm, knuckles, palm edges and fingertips."""

    def __init__(self, poses: PoseSequence, arm: ArmGeometry, dimensions: ArmDimensions, motion: ArmMotion) -> None:
        self.geometry, self.dimensions, self.motion = arm, dimensions, motion
        self.shoulder = poses.transform_rest_point_by_bone_pose(arm.bones.upper_arm, arm.joints[0])
        self._hand_centres, hand_radii = _build_hand_collision_spheres(arm, dimensions, motion.fingers)
        # The radii are smaller than the mesh, since soft tissue compresses when an arm rests against the body.
        self.radii = np.concatenate([dimensions.forearm_radius * np.array([0.35, 0.6, 0.7]), hand_radii])
        self.centres = self._compute_collision_sphere_centres()

    def apply_wrist_and_elbow_offsets(self, wrist_offsets: Array, elbow_offsets: Array) -> None:
        """Two-bone IK about the elbow's hinge. The part of `elbow_offsets` that swivel cannot give moves the wrist."""
        if not wrist_offsets.any() and not elbow_offsets.any():
            return
        motion = self.motion
        elbow, wrist = self.centres[:, _ELBOW] - self.shoulder, self.centres[:, _WRIST] - self.shoulder
        tangent = cross_vectors(normalize_vectors(wrist), elbow)
        swivel = (dot_vectors(elbow_offsets, tangent) / (dot_vectors(tangent, tangent) + 0.02)).clip(-0.5, 0.5)
        target = wrist + wrist_offsets + (elbow_offsets - swivel * tangent)
        extension = self._compute_elbow_angle_for_reach(compute_norms(wrist), compute_norms(target))
        forearm_frame = multiply_quaternions(motion.forearm_frame, convert_axis_angle_to_quaternion(Z, extension))
        direction = normalize_vectors(elbow + rotate_vectors(forearm_frame, Y * self.geometry.lengths[1]))
        target_direction = normalize_vectors(target)
        swing = multiply_quaternions(
            convert_axis_angle_to_quaternion(target_direction, swivel),
            compute_shortest_arc_quaternion(direction, target_direction),
        )
        forearm_frame = multiply_quaternions(swing, forearm_frame)
        hand_rotation = scale_quaternion_angle(
            compute_delta_rotation(motion.forearm_frame, forearm_frame), _HAND_FOLLOW_FRACTION
        )
        self.motion = ArmMotion(
            multiply_quaternions(swing, motion.upper_arm_frame),
            forearm_frame,
            multiply_quaternions(hand_rotation, motion.palm_frame),
            motion.fingers,
        )
        self.centres = self._compute_collision_sphere_centres()

    def _compute_elbow_angle_for_reach(self, distance: Array, target_distance: Array) -> Array:
        """Return the angle that changes the shoulder-wrist `distance` to `target_distance`, by the law of cosines."""
        a, b = self.geometry.lengths
        limited = target_distance.clip(np.minimum(distance, 0.3 * (a + b)), np.maximum(distance, 0.97 * (a + b)))
        flexion, target_flexion = (
            np.arccos(((c**2 - a**2 - b**2) / (2 * a * b)).clip(-1, 1)) for c in (distance, limited)
        )
        return flexion - target_flexion

    def _compute_collision_sphere_centres(self) -> Array:
        motion, lengths = self.motion, self.geometry.lengths
        elbow = self.shoulder + rotate_vectors(motion.upper_arm_frame, Y * lengths[0])
        wrist = elbow + rotate_vectors(motion.forearm_frame, Y * lengths[1])
        hand = wrist[:, None] + self._hand_centres @ convert_quaternion_to_matrix(motion.palm_frame).swapaxes(1, 2)
        return np.concatenate([np.stack([elbow, (elbow + wrist) / 2, wrist], 1), hand], 1)


def _build_hand_collision_spheres(arm: ArmGeometry, dimensions: ArmDimensions, fingers: Array) -> tuple[Array, Array]:
    """Return the centres in the palm frame, shape (frames, spheres, 3), and the radii."""
    palm_centres = np.array([(0, 0.3), (0, 0.75), (-0.7, 0.5), (0.7, 0.5)]) * dimensions.hand_size @ np.eye(3)[:2]
    centres = list(palm_centres[:, None].repeat(len(fingers), 1))
    middle_joints, tips = [], []
    for finger in arm.fingers:
        lengths = compute_norms(np.diff(finger.joints, axis=0))[:, 0]
        _, proximal, middle = fingers[:, finger.index].swapaxes(0, 1)
        distal = normalize_vectors(1.6 * middle - 0.6 * proximal)
        knuckle = transform_to_local_frame(arm.palm_frame, finger.joints[0] - arm.joints[2])
        middle_joints.append(knuckle + lengths[0] * proximal)
        tips.append(middle_joints[-1] + lengths[1:2].sum() * middle + lengths[2:].sum() * distal)
    if tips:
        centres[1] = np.mean(middle_joints, 0)
    else:
        tips = [np.tile(Y * 0.9 * dimensions.hand_size[1], (len(fingers), 1))]
    return np.stack(centres + tips, 1), dimensions.hand_radius * np.array([0.9, 0.7, 0.7, 0.7] + [0.5] * len(tips))


def _compute_hand_chest_contact_offsets(arm: _ArmCollider, body: _BodyCollider, reference_positions: Array) -> Array:
    """On frames where the hand touches the reference chest, return its offset to the same point on this chest."""
    side = SIDES[arm.geometry.side]
    contact_joints = reference_positions[
        :, [JOINT_INDEX[f"{joint}.{side}"] for joint in ("middle1", "middle3", "index3")]
    ]
    gap = -_REFERENCE_CHEST.measure_volume_penetration_depth(contact_joints)[0].max(1)
    finger = reference_positions[:, JOINT_INDEX[f"middle2.{side}"]]
    depth, azimuth = _REFERENCE_CHEST.measure_volume_penetration_depth(finger)
    shoulder_height = NEUTRAL_POSITIONS[JOINT_INDEX["shoulder.L"], 2]
    contact_weight = (
        apply_smoothstep(gap, 0.085, 0.035)
        * apply_smoothstep(abs(azimuth), 1.2, 0.8)
        * apply_smoothstep(abs(finger[:, 2] - 0.6 * shoulder_height), 0.18, 0.11)
    )
    height = (finger[:, 2] + _WAIST_TO_HIPS_M) / (shoulder_height + _WAIST_TO_HIPS_M) * body.shoulder_height
    target = body.torso.compute_volume_surface_points(
        height, azimuth, np.maximum(-depth / ARM_LENGTH_M, arm.radii[_KNUCKLES])
    )
    rotation, origin = body.chest_transform
    offsets = (target[:, None] @ rotation.swapaxes(1, 2) + origin)[:, 0] - arm.centres[:, _KNUCKLES]
    dead_zone = apply_smoothstep(compute_norms(offsets), _CHEST_CONTACT_TOLERANCE, 2.5 * _CHEST_CONTACT_TOLERANCE)
    return offsets * dead_zone * contact_weight[:, None]


def _compute_hand_separation_offset(left: _ArmCollider, right: _ArmCollider, reference_positions: Array) -> Array:
    """Return the offset of the left hand from the right that restores their relative sides in the source motion.

    The hands may come as close as on the reference body, limited by their thickness, so claps and clasps still touch.
    """
    half_width, hand_length = left.dimensions.hand_size
    separation = np.zeros((len(reference_positions), 3))
    rows = np.flatnonzero(compute_norms(left.centres[:, _PALM] - right.centres[:, _PALM]) < 0.45 + hand_length)
    reference_centres = []
    for side in SIDES:
        elbow, wrist, knuckle, finger = (
            reference_positions[rows, JOINT_INDEX[f"{joint}.{side}"]]
            for joint in ("elbow", "wrist", "middle1", "middle2")
        )
        reference_centres.append(np.stack([(elbow + wrist) / 2, wrist, (wrist + knuckle) / 2, finger], 1))
    spheres = slice(_FOREARM, _KNUCKLES + 1)  # 4 on each side, so 16 pairs
    reference_offsets = (reference_centres[0][:, :, None] - reference_centres[1][:, None]).reshape(-1, 16, 3)
    offsets = (left.centres[rows, spheres, None] - right.centres[rows, None, spheres]).reshape(-1, 16, 3)
    radius_sums = np.add.outer(left.radii[spheres], right.radii[spheres]).reshape(16, 1)
    min_distances = compute_norms(reference_offsets) * hand_length / _REFERENCE_HAND_LENGTH
    min_distances = min_distances.clip(radius_sums, radius_sums + half_width)
    directions = normalize_vectors(reference_offsets + 0.02 * X)
    lateral_ratios = compute_norms(project_onto_plane(offsets, directions)) / min_distances
    depths = min_distances * np.sqrt((1 - lateral_ratios**2).clip(0)) - dot_vectors(offsets, directions)
    depths = depths * apply_smoothstep(lateral_ratios, 1.4, 0.9)
    separation[rows] = _select_longest_vectors(directions * np.where(depths > _PENETRATION_TOLERANCE, depths, 0))
    return separation
