"""Groups of bones that are keyed on the same frames, so that the dope sheet shows poses, and their error budgets."""

from collections.abc import Iterator

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..curves import BoneCurve, KeyingOptions
from ..math.quaternions import compute_shortest_arc_quaternion, multiply_quaternions
from ..math.signals import compute_central_difference_slopes, evaluate_hermite_spline
from ..math.vectors import compute_norms, dot_vectors
from ..solver.geometry import ArmGeometry
from ..solver.pose_sequence import PoseSequence
from .channels import BoneChannels, ChannelLayout
from .reduction import HermiteKeys, find_extreme_and_hold_frames, reduce_keyframes

# Error budgets, as multiples of `KeyingOptions.tolerance`: radians for rotations, arm lengths for positions.
_ROTATION_BUDGETS = {"torso": 0.8, "head": 1.2, "upper arm": 2.5, "hand": 5.0, "fingers": 9.0}
_WRIST_BUDGET = 0.97
_SHOULDER_BUDGET = 0.7
_IK_HAND_BUDGET = 0.8
_POLE_BUDGET = 4.0
_DETACHED_BONE_BUDGET = 0.5
# The largest `KeyingOptions.tolerance` on frames in which the part aims at a target.
_AIMING_TOLERANCES = {"torso": 0.012, "head": 0.012, "left_arm": 0.007, "right_arm": 0.007, "fingers": 0.005}
# Candidate key positions per second.
_ARM_CANDIDATE_RATE = 26
_DEFAULT_CANDIDATE_RATE = 13


class KeyframeGroup:
    """The torso, the head, an arm or one hand's fingers. `arm` is set only for an arm."""

    def __init__(
        self, part: str, arm: ArmGeometry | None, layout: ChannelLayout, options: KeyingOptions, aiming_part: str
    ) -> None:
        """`aiming_part` is the part whose aims the errors of this group disturb."""
        self._aiming_part = aiming_part
        self._part, self._arm, self._layout, self._options = part, arm, layout, options
        self._properties = layout.properties
        self._blocks: list[HermiteKeys] = []

    def append_keyframes_for_frame_block(
        self, dense_poses: PoseSequence, reduced_torso: dict[str, Array], aimed_rows: dict[str, Array]
    ) -> None:
        """Key the frames of `dense_poses`, which start on the last frame of the previous block.

        `reduced_torso` holds the torso's rotations as evaluated from its keys. The torso group fills it, and the arm
        groups compensate for its error. `aimed_rows` has a mask, by part, of the frames that get smaller error budgets.
        """
        previous = self._blocks[-1] if self._blocks else None
        layout, initial_values = self._layout, previous.values[-1] if previous else None
        tracks = layout.select_bone_transform_tracks(dense_poses)
        if self._arm and any(channels.is_euler for channels in self._properties):
            # Measure errors against the motion that Euler angles can follow.
            tracks = layout.convert_channel_samples_to_tracks(
                layout.convert_tracks_to_channel_samples(tracks, initial_values)
            )
            layout.store_transform_tracks_in_poses(dense_poses, tracks)
        can_aim = self._arm and not dense_poses.geometry.is_rotation_restricted(self._arm.bones.upper_arm)
        if self._arm and can_aim and reduced_torso and self._compute_shoulder_or_wrist_paths(dense_poses):
            tracks = self._reaim_arm_to_cancel_torso_error(self._arm, dense_poses, reduced_torso, tracks)
        samples = layout.convert_tracks_to_channel_samples(tracks, initial_values)
        if self._options.tolerance:
            aiming_scale = max(self._options.tolerance / _AIMING_TOLERANCES[self._part], 1)
            error_scales = np.where(aimed_rows[self._aiming_part], aiming_scale, 1)
            keys = self._reduce_samples_to_keyframes(dense_poses, reduced_torso, tracks, samples, error_scales)
            if self._part == "torso":
                reduced_tracks = self._layout.convert_channel_samples_to_tracks(
                    evaluate_hermite_spline(*keys, np.arange(len(samples)))
                )
                rotations = self._build_poses_with_keyframed_spine(dense_poses, {}, reduced_tracks).rotations
                reduced_torso |= {bone: rotations[bone] for bone in dense_poses.geometry.spine}
        else:
            keys = HermiteKeys(np.arange(len(samples)), samples, compute_central_difference_slopes(samples))
        rows, values, slopes = (field[1:] if previous else field for field in keys)
        self._blocks.append(HermiteKeys(dense_poses.frames[rows], values.astype(np.float32), slopes.astype(np.float32)))

    def build_bone_keyframe_curves(self) -> list[BoneCurve]:
        """Return a curve for each property, spanning all appended blocks."""
        return self._layout.build_bone_keyframe_curves(self._part, self._blocks)

    def _reduce_samples_to_keyframes(
        self,
        dense_poses: PoseSequence,
        reduced_torso: dict[str, Array],
        tracks: list[Array],
        samples: Array,
        error_scales: Array,
    ) -> HermiteKeys:
        properties, options = self._properties, self._options
        max_errors = [self._get_bone_channel_error_tolerance(channels) * options.tolerance for channels in properties]
        effector_paths = self._compute_shoulder_or_wrist_paths(dense_poses)

        def compute_spline_fit_errors(spline_samples: Array) -> Array:
            reduced_tracks = self._layout.convert_channel_samples_to_tracks(spline_samples)
            errors = [
                _compute_transform_track_distance(reduced, track) / max_error
                for reduced, track, max_error in zip(reduced_tracks, tracks, max_errors, strict=True)
            ]
            if effector_paths:
                reduced_poses = self._build_poses_with_keyframed_spine(dense_poses, reduced_torso, reduced_tracks)
                errors += map(
                    compute_norms, np.subtract(self._compute_shoulder_or_wrist_paths(reduced_poses), effector_paths)
                )
            return np.max(errors, 0)[:, 0] * error_scales

        sensitivities = [
            self._estimate_effector_shift_per_radian(channels) / options.tolerance for channels in properties
        ]
        weights = np.maximum(sensitivities, np.reciprocal(max_errors)) * [channels.scale for channels in properties]
        weights = np.repeat(weights, [len(channels.indices) for channels in properties])
        pose_rows = find_extreme_and_hold_frames(
            effector_paths[0] if effector_paths else samples * weights, options.fps
        )
        stride = max(1, round(options.fps / (_ARM_CANDIDATE_RATE if self._arm else _DEFAULT_CANDIDATE_RATE)))
        pinned_rows = np.flatnonzero(np.isin(dense_poses.frames, options.pinned_frames))
        initial_slopes = self._blocks[-1].slopes[-1] if self._blocks else None
        return reduce_keyframes(
            samples, weights, compute_spline_fit_errors, pose_rows, pinned_rows, stride, initial_slopes
        )

    def _build_poses_with_keyframed_spine(
        self, dense_poses: PoseSequence, reduced_torso: dict[str, Array], tracks: list[Array]
    ) -> PoseSequence:
        """Return `dense_poses` with the spine as its keys play, and with `tracks` on this group's bones."""
        poses = dense_poses.copy_pose_sequence()
        poses.rotations |= reduced_torso
        self._layout.store_transform_tracks_in_poses(poses, tracks)
        return poses

    def _reaim_arm_to_cancel_torso_error(
        self, arm: ArmGeometry, dense_poses: PoseSequence, reduced_torso: dict[str, Array], tracks: list[Array]
    ) -> list[Array]:
        """Re-aim the upper arm at the dense wrist position, so that the arm's keys get the wrist's whole budget."""
        bone, poses = arm.bones.upper_arm, self._build_poses_with_keyframed_spine(dense_poses, reduced_torso, tracks)
        wrist = dense_poses.transform_rest_point_by_bone_pose(arm.bones.chain[-1], arm.joints[2])
        dense_direction, reduced_direction = (
            normalize_vectors(wrist - source.transform_rest_point_by_bone_pose(bone, arm.joints[0]))
            for source in (dense_poses, poses)
        )
        swing = compute_shortest_arc_quaternion(dense_direction, reduced_direction)
        poses.set_global_rotation(bone, self._part, multiply_quaternions(swing, dense_poses.get_global_rotation(bone)))
        return [
            poses.rotations[bone] if channels.bone == bone and not channels.is_location else track
            for channels, track in zip(self._properties, tracks, strict=True)
        ]

    def _compute_shoulder_or_wrist_paths(self, poses: PoseSequence) -> list[Array]:
        """Return the torso's shoulder positions or an FK arm's wrist position, in units of their allowed error."""
        geometry, tolerance = poses.geometry, self._options.tolerance
        if self._part == "torso":
            max_error = _SHOULDER_BUDGET * tolerance
            return [
                poses.transform_rest_point_by_bone_pose(geometry.chest, arm.joints[0]) / max_error
                for arm in geometry.arms
            ]
        if self._arm and self._arm.bones.upper_arm in poses.rotations:
            return [
                poses.transform_rest_point_by_bone_pose(self._arm.bones.chain[-1], self._arm.joints[2])
                / (_WRIST_BUDGET * tolerance)
            ]
        return []

    def _estimate_effector_shift_per_radian(self, channels: BoneChannels) -> float:
        """Return the effector's approximate displacement, relative to its budget, per radian of this bone's error."""
        geometry, head = channels.geometry, channels.geometry.get_bone_head(channels.bone)
        if self._part == "torso":  # The errors of the spine's bones are correlated.
            lever_arm = compute_norms(geometry.arms[0].joints[0] - head).item()
            return len(self._properties) ** 0.5 * lever_arm / _SHOULDER_BUDGET
        if self._arm and channels.bone in self._arm.bones.chain:
            return 0.8 * compute_norms(self._arm.joints[2] - head).item() / _WRIST_BUDGET
        return 0.0

    def _get_bone_channel_error_tolerance(self, channels: BoneChannels) -> float:
        if channels.bone in channels.geometry.detached_bones and channels.is_location:
            return _DETACHED_BONE_BUDGET
        if not self._arm:
            return _ROTATION_BUDGETS[self._part]
        if channels.is_location:
            is_pole = sum(other.bone == channels.bone for other in self._properties) == 1  # Only a pole lacks rotation.
            return _POLE_BUDGET if is_pole else _IK_HAND_BUDGET
        is_above_elbow = channels.bone in (self._arm.bones.shoulder, self._arm.bones.upper_arm)
        return _ROTATION_BUDGETS["upper arm" if is_above_elbow else "hand"]


def create_body_part_keyframe_groups(poses: PoseSequence, options: KeyingOptions) -> Iterator[KeyframeGroup]:
    """Yield the non-empty groups of `options.parts`. The torso is first, because the arms depend on its keys."""
    geometry, posed_bones = poses.geometry, list(poses.parts)
    layout: list[tuple[str, ArmGeometry | None, list[str], str]] = [
        (part, None, posed_bones, part) for part in ("torso", "head")
    ]
    for arm in geometry.arms:
        if arm.part in options.parts:
            finger_bones = [bone for finger in arm.fingers for bone in finger.bones]
            layout += [(arm.part, arm, posed_bones, arm.part), ("fingers", None, finger_bones, arm.part)]
    for part, arm, candidates, aiming_part in layout:
        bones = [bone for bone in candidates if poses.parts[bone] == part]
        channel_layout = ChannelLayout.from_poses(poses, bones, bones)
        if channel_layout.properties and part in options.parts:
            yield KeyframeGroup(part, arm, channel_layout, options, aiming_part)


def _compute_transform_track_distance(a: Array, b: Array) -> Array:
    """Return the distance between translations, or the approximate angle in radians between quaternions."""
    return compute_norms(a - b) if a.shape[1] == 3 else 2 * np.sqrt((1 - dot_vectors(a, b) ** 2).clip(0))
