"""Poses the hips and the legs.

The pelvis and the feet are offset from the rig's rest stance by the motion's offsets from the neutral stance, scaled
by leg length. A planted foot has one pose for its whole contact, and the legs reach the feet by two-bone IK.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.lower_body import LEG_JOINTS, NEUTRAL_LOWER_BODY, LowerBodyMotion
from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..math.quaternions import (
    IDENTITY,
    compute_local_rotation,
    compute_twist_angle,
    convert_axis_angle_to_quaternion,
    convert_matrix_to_quaternion,
    multiply_quaternions,
    remove_quaternion_sign_flips,
    rotate_vectors,
    scale_quaternion_angle,
)
from ..math.signals import apply_smoothstep, compute_central_difference_slopes, evaluate_hermite_spline
from ..math.vectors import X, Z, compute_norms
from .geometry import RestPoseGeometry
from .leg_geometry import LegGeometry, StanceGeometry
from .limits import Objective, build_bone_orientation_objectives, solve_pose_within_rotation_limits
from .pose_sequence import PoseSequence

PART = "lower_body"
_MIN_STEP_M = 0.02
"""A foot that moves less than this between two contacts stays planted."""
_FLOOR_SNAP_RANGE_M = (0.04, 0.08)
_FLAT_SNAP_RANGE_RAD = (0.2, 0.35)
"""A planted foot's height and pitch are zero below the start of their range, and unchanged above its end."""
_KNEE_HIPS_FRACTION = 0.35
"""How far a knee turns from the heading of its foot towards that of the hips."""
_ANKLE_WEIGHT, _FOOT_WEIGHT = 10.0, 2.0
"""Under locks and limits: the weights of the ankle's position and the foot's orientation, relative to the knee's."""
_REACH_BLEND_WIDTH = 0.003
"""In leg lengths: the slack over which the pelvis starts to sink before a leg is at its maximum reach."""


@dataclass(frozen=True, eq=False)
class FootTrack:
    """One foot on each of a sequence of frames."""

    values: Array
    """Shape (frames, 5): the reference toe's position in metres, then the yaw and the heel's lift in radians."""
    is_planted: Array

    def resample(self, knots: Array, times: Array) -> Array:
        """Interpolate the rows, which lie at `knots`, such that the foot is still between two planted rows."""
        slopes = np.gradient(self.values, knots, axis=0) if len(knots) > 1 else np.zeros_like(self.values)
        return evaluate_hermite_spline(knots, self.values, slopes * ~self.is_planted[:, None], times)


@dataclass(frozen=True, eq=False)
class LowerBodyTargets:
    """The pelvis and the feet on the reference body, on each of the scene `frames`."""

    frames: Array
    hips_rotations: Array
    pelvis_positions: Array
    feet: tuple[FootTrack, ...]

    @classmethod
    def from_motion(cls, motion: LowerBodyMotion, frames: Array) -> "LowerBodyTargets":
        """`frames` has the scene frame of each row of `motion`."""
        positions = motion.positions.astype(float)
        feet = tuple(
            _lock_foot_during_ground_contact(positions[:, joints[2:]], motion.foot_contacts[:, side].astype(bool))
            for side, joints in enumerate(LEG_JOINTS)
        )
        rotations = remove_quaternion_sign_flips(convert_matrix_to_quaternion(motion.root_transforms.astype(float)))
        return cls(frames, rotations, positions[:, 0], feet)

    def resample(self, frames: Array) -> "LowerBodyTargets":
        """A frame next to a planted row is planted, so that contacts never shrink."""
        first, last = np.searchsorted(self.frames, frames[[0, -1]])
        rows = slice(max(first - 2, 0), last + 3)
        knots = self.frames[rows]

        def resample_track(track: Array) -> Array:
            step = knots[1] - knots[0] if len(knots) > 1 else 1
            return evaluate_hermite_spline(
                knots, track[rows], compute_central_difference_slopes(track[rows]) / step, frames
            )

        feet: list[FootTrack] = []
        positions = np.interp(frames, knots, np.arange(len(knots))).round(3)
        before, after = np.floor(positions).astype(int), np.ceil(positions).astype(int)
        for foot in (FootTrack(foot.values[rows], foot.is_planted[rows]) for foot in self.feet):
            nearest = np.where(foot.is_planted[before], before, after)
            is_planted = foot.is_planted[nearest]
            values = np.where(is_planted[:, None], foot.values[nearest], foot.resample(knots, frames))
            feet.append(FootTrack(values, is_planted))
        rotations = normalize_vectors(resample_track(self.hips_rotations))
        return LowerBodyTargets(frames, rotations, resample_track(self.pelvis_positions), tuple(feet))


@dataclass(frozen=True, eq=False)
class FootPose:
    """One foot of a rig in body space, with a row per frame."""

    ankle: Array
    rotation: Array
    heading: Array
    """The part of `rotation` about the vertical axis."""


def extract_yaw_quaternion(rotations: Array) -> Array:
    """Return the part of each quaternion that turns about the vertical axis."""
    return convert_axis_angle_to_quaternion(Z, compute_twist_angle(rotations, Z))


def compute_foot_poses(stance: StanceGeometry, foot_values: list[Array]) -> list[FootPose]:
    """Convert each side's `FootTrack.values` to the rig. No ankle or pivot sinks below its rest height."""
    feet: list[FootPose] = []
    for leg, joints, values in zip(stance.legs, LEG_JOINTS, foot_values, strict=True):
        heading = convert_axis_angle_to_quaternion(Z, values[:, 3:4])
        rotation = multiply_quaternions(heading, convert_axis_angle_to_quaternion(X, values[:, 4:]))
        pivot = stance.map_reference_points_to_rig(values[:, :3], NEUTRAL_LOWER_BODY[joints[3]], leg.pivot, heading)
        ankle = pivot + rotate_vectors(rotation, leg.joints[2] - leg.pivot)
        ankle[:, 2] += np.maximum(leg.pivot[2] - pivot[:, 2], leg.joints[2, 2] - ankle[:, 2]).clip(0)
        feet.append(FootPose(ankle, rotation, heading))
    return feet


def solve_hips_poses(
    geometry: RestPoseGeometry, stance: StanceGeometry, targets: LowerBodyTargets, feet: list[FootPose]
) -> PoseSequence:
    """Return a sequence with only the hips posed. They sink where a leg could not reach its foot."""
    poses, hips, carrier = PoseSequence(geometry, targets.frames), geometry.bone_map.hips, geometry.hips_carrier
    if carrier != hips:
        poses.set_local_rotation(carrier, PART, IDENTITY)
    poses.set_global_rotation(hips, PART, targets.hips_rotations)
    pelvis = stance.map_reference_points_to_rig(
        targets.pelvis_positions, NEUTRAL_LOWER_BODY[0], stance.pelvis, IDENTITY
    )
    poses.translations[carrier] = pelvis - poses.transform_rest_point_by_bone_pose(hips, stance.pelvis)
    drop, width = compute_hip_drop_to_reach_feet(poses, stance, feet), _REACH_BLEND_WIDTH * stance.leg_length
    poses.translations[carrier][:, 2] -= np.where(drop < width, (drop + width).clip(0) ** 2 / (4 * width), drop)
    return poses


def compute_hip_drop_to_reach_feet(poses: PoseSequence, stance: StanceGeometry, feet: list[FootPose]) -> Array:
    """Return how far the posed hips must sink for both legs to reach their feet, negative if both have slack."""
    drops = [
        leg.compute_hip_drop_to_reach_feet(foot.ankle - _get_hip_positions(poses, leg))
        for leg, foot in zip(stance.legs, feet, strict=True)
    ]
    return np.max(drops, 0)


def compute_leg_rotations(poses: PoseSequence, leg: LegGeometry, foot: FootPose) -> tuple[Array, Array]:
    """Return the global rotations of the thigh and the shin under the posed hips."""
    hips_heading = extract_yaw_quaternion(poses.get_global_rotation(poses.geometry.bone_map.hips))
    turn = scale_quaternion_angle(compute_local_rotation(foot.heading, hips_heading), _KNEE_HIPS_FRACTION)
    return leg.solve_two_bone_ik(foot.ankle - _get_hip_positions(poses, leg), multiply_quaternions(foot.heading, turn))


def solve_leg_ik_or_fk_pose(poses: PoseSequence, leg: LegGeometry, foot: FootPose) -> None:
    """Pose the leg's IK controls if it has them, and else its bones. `poses` must hold the hips."""
    if not leg.ik:
        thigh, shin = np.diff(leg.joints, axis=0) / leg.length
        objectives: list[Objective] = [
            [(leg.bones.thigh, _ANKLE_WEIGHT * thigh), (leg.bones.shin, _ANKLE_WEIGHT * shin)],
            [(leg.bones.thigh, thigh)],
            *(build_bone_orientation_objectives(leg.bones.foot, _FOOT_WEIGHT) if leg.bones.foot else ()),
        ]
        solve_pose_within_rotation_limits(
            poses, leg.bones.chain, partial(_solve_fk_leg, leg=leg, foot=foot), objectives
        )
        return
    poses.set_global_rotation(leg.ik.foot, PART, foot.rotation)
    rotations = {leg.ik.foot: poses.get_global_rotation(leg.ik.foot)}
    rotations |= {leg.ik.pole: foot.heading} if leg.ik.pole else {}
    for bone, rotation in rotations.items():
        offset = rotate_vectors(rotation, poses.geometry.get_bone_head(bone) - leg.joints[2])
        poses.set_bone_head_position(bone, foot.ankle + offset)
        poses.parts[bone] = PART


def compute_ankle_and_pivot_positions(poses: PoseSequence, leg: LegGeometry) -> Array:
    """Return the posed ankle and pivot, shape (frames, 6)."""
    bone = leg.ik.foot if leg.ik else leg.bones.foot or leg.bones.shin
    return np.concatenate(
        [poses.transform_rest_point_by_bone_pose(bone, point) for point in (leg.joints[2], leg.pivot)], 1
    )


def _solve_fk_leg(poses: PoseSequence, leg: LegGeometry, foot: FootPose) -> None:
    # The toes stay flat while the heel is lifted, and rise with the foot otherwise.
    lift = compute_twist_angle(compute_local_rotation(foot.heading, foot.rotation), X)
    toe = multiply_quaternions(foot.heading, convert_axis_angle_to_quaternion(X, lift.clip(None, 0)))
    for bone, rotation in zip(
        leg.bones.chain, (*compute_leg_rotations(poses, leg, foot), foot.rotation, toe), strict=False
    ):
        poses.set_global_rotation(bone, PART, rotation)


def _get_hip_positions(poses: PoseSequence, leg: LegGeometry) -> Array:
    return poses.transform_rest_point_by_bone_pose(poses.geometry.bone_map.hips, leg.joints[0])


def _lock_foot_during_ground_contact(joints: Array, contacts: Array) -> FootTrack:
    """Give each contact its mean pose, and spread the corrections over the swings. `joints` is (frames, 2, 3)."""
    ankle, toe = NEUTRAL_LOWER_BODY[LEG_JOINTS[0, 2:]]
    direction, neutral_direction = normalize_vectors(joints[:, 1] - joints[:, 0]), normalize_vectors(toe - ankle)
    yaw = np.unwrap(np.arctan2(direction[:, 0], -direction[:, 1]))
    lift = np.arcsin(neutral_direction[2]) - np.arcsin(direction[:, 2].clip(-1, 1))
    values, rows = np.column_stack([joints[:, 1], yaw, lift]), np.arange(len(joints))
    if not contacts.any():
        return FootTrack(values, contacts)
    starts, runs = _find_runs_of_equal_flags(contacts)
    travel = compute_norms(joints - joints[np.maximum(starts - 1, 0)][runs]).max((1, 2))
    is_planted = contacts | (np.maximum.reduceat(travel, starts) < _MIN_STEP_M)[runs]
    starts, runs = _find_runs_of_equal_flags(is_planted)
    means = np.add.reduceat(values, starts) / np.bincount(runs)[:, None]
    means[:, 2] = toe[2] + (means[:, 2] - toe[2]) * apply_smoothstep(means[:, 2] - toe[2], *_FLOOR_SNAP_RANGE_M)
    means[:, 4] *= apply_smoothstep(abs(means[:, 4]), *_FLAT_SNAP_RANGE_RAD)
    corrections = (means[runs] - values)[is_planted]
    values += np.column_stack([np.interp(rows, rows[is_planted], column) for column in corrections.T])
    return FootTrack(np.where(is_planted[:, None], means[runs], values), is_planted)


def _find_runs_of_equal_flags(flags: Array) -> tuple[Array, Array]:
    """Return the first row of each run of equal `flags`, and the index of each row's run."""
    is_start = np.concatenate([[True], flags[1:] != flags[:-1]])
    return np.flatnonzero(is_start), is_start.cumsum() - 1
