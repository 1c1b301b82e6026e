"""Keys the hips and the legs on common frames, such that planted feet also stay still between the keys.

The hips are reduced first. The legs are then solved under the hips as their keys play, and fitted on the same frames.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...core.types import Array
from ..curves import DEFAULT_TOLERANCE, BoneCurve, KeyingOptions
from ..math.quaternions import IDENTITY
from ..math.signals import compute_central_difference_slopes, evaluate_hermite_spline
from ..math.vectors import Z, compute_norms
from ..solver.geometry import RestPoseGeometry
from ..solver.leg_geometry import StanceGeometry
from ..solver.lower_body import (
    PART,
    FootPose,
    FootTrack,
    LowerBodyTargets,
    compute_ankle_and_pivot_positions,
    compute_foot_poses,
    compute_hip_drop_to_reach_feet,
    compute_leg_rotations,
    solve_hips_poses,
    solve_leg_ik_or_fk_pose,
)
from ..solver.pose_sequence import PoseSequence
from .channels import ChannelLayout
from .reduction import HermiteKeys, find_worst_error_frame_per_segment, fit_hermite_keys, reduce_keyframes

_MAX_KEY_RATE = 1.9
"""Keys per second at the default tolerance. The hips lose detail to meet it; steps and planted feet do not."""
_HIPS_BUDGET = 0.4
"""The hips' error in leg lengths or radians, as a multiple of `KeyingOptions.tolerance`."""
_HIPS_BUDGET_FACTORS = 1.5 ** np.arange(9)
_PLANTED_FOOT_ERROR = 0.003
_SWING_FOOT_ERROR = 0.03
"""In leg lengths."""
_MAX_SWING_KEY_INTERVAL_S = 0.55
_CANDIDATE_RATE = 8


@dataclass(frozen=True, eq=False)
class _Block:
    """The dense input of one block of frames."""

    targets: LowerBodyTargets
    hips_samples: Array
    pinned_rows: Array


class LowerBodyKeyframes:
    """The keys of the hips and the legs. All blocks must be appended before the hips are evaluated."""

    def __init__(
        self, geometry: RestPoseGeometry, stance: StanceGeometry, targets: LowerBodyTargets, options: KeyingOptions
    ) -> None:
        self._geometry, self._stance, self._targets, self._options = geometry, stance, targets, options
        sample = targets.resample(targets.frames[:1])
        feet = self._compute_target_foot_poses(sample)
        poses, hips = solve_hips_poses(geometry, stance, sample, feet), geometry.bone_map.hips
        self._hips_layout = ChannelLayout.from_poses(poses, [hips], [geometry.hips_carrier])
        self._solve_leg_poses_for_feet(poses, feet)
        leg_bones = [bone for bone in poses.parts if bone not in (hips, geometry.hips_carrier)]
        self._leg_layout = ChannelLayout.from_poses(poses, leg_bones, leg_bones)
        self._hips_blocks: list[HermiteKeys] = []
        self._leg_blocks: list[HermiteKeys] = []

    def append_keyframes_for_frame_block(self, frames: Array) -> None:
        """Key the consecutive `frames`, which start on the last frame of the previous block."""
        targets = self._targets.resample(frames)
        feet = self._compute_target_foot_poses(targets)
        poses = solve_hips_poses(self._geometry, self._stance, targets, feet)
        hips_samples = _convert_leg_poses_to_channel_values(self._hips_layout, poses, self._hips_blocks)
        if self._options.tolerance and len(frames) > 1:
            hips_keys, leg_keys = self._reduce_lower_body_keyframes(
                _Block(targets, hips_samples, self._list_mandatory_keyframe_indices(targets))
            )
        else:
            self._solve_leg_poses_for_feet(poses, feet)
            hips_keys, leg_keys = (
                HermiteKeys(np.arange(len(frames)), samples, compute_central_difference_slopes(samples))
                for samples in (
                    hips_samples,
                    _convert_leg_poses_to_channel_values(self._leg_layout, poses, self._leg_blocks),
                )
            )
        for blocks, keys in ((self._hips_blocks, hips_keys), (self._leg_blocks, leg_keys)):
            rows, values, slopes = (field[1:] if blocks else field for field in keys)
            blocks.append(HermiteKeys(frames[rows], values, slopes))

    def build_bone_keyframe_curves(self) -> list[BoneCurve]:
        """Return a curve for each property, spanning all appended blocks."""
        return self._hips_layout.build_bone_keyframe_curves(
            PART, self._hips_blocks
        ) + self._leg_layout.build_bone_keyframe_curves(PART, self._leg_blocks)

    def evaluate_keyframed_hips_poses(self, frames: Array) -> PoseSequence:
        """Return a sequence with only the hips posed, as their keys play on `frames`."""
        self._hips_blocks = [HermiteKeys(*map(np.concatenate, zip(*self._hips_blocks, strict=True)))]
        return self._build_hips_poses_from_samples(frames, evaluate_hermite_spline(*self._hips_blocks[0], frames))

    def compute_thigh_rotations(self, poses: PoseSequence) -> list[Array]:
        """Return each thigh's global rotation under the hips of `poses`."""
        feet = self._compute_target_foot_poses(self._targets.resample(poses.frames))
        return [compute_leg_rotations(poses, *pair)[0] for pair in zip(self._stance.legs, feet, strict=True)]

    def compute_ankle_positions(self, frames: Array) -> Array:
        """Return the ankles' targets, shape (frames, side, 3)."""
        return np.stack([foot.ankle for foot in self._compute_target_foot_poses(self._targets.resample(frames))], 1)

    def _compute_target_foot_poses(self, targets: LowerBodyTargets) -> list[FootPose]:
        return compute_foot_poses(self._stance, [foot.values for foot in targets.feet])

    def _solve_leg_poses_for_feet(self, poses: PoseSequence, feet: list[FootPose]) -> None:
        for leg, foot in zip(self._stance.legs, feet, strict=True):
            solve_leg_ik_or_fk_pose(poses, leg, foot)

    def _build_hips_poses_from_samples(self, frames: Array, samples: Array) -> PoseSequence:
        poses = PoseSequence(self._geometry, frames)
        for bone in (self._geometry.hips_carrier, self._geometry.bone_map.hips):
            poses.set_local_rotation(bone, PART, IDENTITY)
        self._hips_layout.store_transform_tracks_in_poses(
            poses, self._hips_layout.convert_channel_samples_to_tracks(samples)
        )
        return poses

    def _list_mandatory_keyframe_indices(self, targets: LowerBodyTargets) -> Array:
        """Return the rows of the block's ends, the user's pins, and each swing's lift-off, apex and touchdown."""
        last_row = len(targets.frames) - 1
        rows = [0, last_row, *np.flatnonzero(np.isin(targets.frames, self._options.pinned_frames))]
        for foot in targets.feet:
            is_moving = (np.diff(foot.values, axis=0) != 0).any(1)
            for start, end in np.flatnonzero(np.diff(is_moving, prepend=False, append=False)).reshape(-1, 2):
                segment_count = max(np.ceil((end - start) / self._options.fps / _MAX_SWING_KEY_INTERVAL_S), 2)
                rows += [*np.linspace(start, end, int(segment_count) + 1).round()]
        return np.unique(np.array(rows, int))

    def _reduce_lower_body_keyframes(self, block: _Block) -> tuple[HermiteKeys, HermiteKeys]:
        """Loosen the hips' budget until the keys are few enough, or else return the attempt with the fewest."""
        options, samples = self._options, block.hips_samples
        max_count = _MAX_KEY_RATE * max(DEFAULT_TOLERANCE / options.tolerance, 1) * (len(samples) - 1) / options.fps
        scales = [
            channels.scale / (self._stance.leg_length if channels.is_location else 1)
            for channels in self._hips_layout.properties
            for _ in channels.indices
        ]
        stride, attempts = max(round(options.fps / _CANDIDATE_RATE), 1), list[tuple[HermiteKeys, HermiteKeys]]()
        for factor in _HIPS_BUDGET_FACTORS:
            weights = np.array(scales) / (_HIPS_BUDGET * options.tolerance * factor)

            def compute_spline_fit_errors(spline_samples: Array, weights: Array = weights) -> Array:
                return compute_norms((spline_samples - samples) * weights)[:, 0]

            pinned_rows = block.pinned_rows
            rows = reduce_keyframes(
                samples, weights, compute_spline_fit_errors, pinned_rows, pinned_rows, stride, None
            ).rows
            is_minimal = len(rows) == len(pinned_rows) or factor == _HIPS_BUDGET_FACTORS[-1]
            if len(rows) <= max_count or is_minimal:
                attempts.append(self._add_keys_until_feet_in_tolerance(block, rows))
                if len(attempts[-1][0].rows) <= max_count or is_minimal:
                    break
        return min(attempts, key=lambda attempt: len(attempt[0].rows))

    def _add_keys_until_feet_in_tolerance(self, block: _Block, rows: Array) -> tuple[HermiteKeys, HermiteKeys]:
        """Add keys to `rows` until the feet are within their budgets on every frame."""
        frames, stance = block.targets.frames, self._stance
        all_rows = np.arange(len(frames))
        while True:
            knot_tracks = (FootTrack(foot.values[rows], foot.is_planted[rows]) for foot in block.targets.feet)
            feet = compute_foot_poses(stance, [track.resample(rows, all_rows) for track in knot_tracks])
            hips_keys = self._fit_hips_keyframes_within_leg_reach(block, rows, feet)
            hips_samples = evaluate_hermite_spline(*hips_keys, all_rows)
            dense_poses, reduced_poses = (self._build_hips_poses_from_samples(frames, hips_samples) for _ in range(2))
            self._solve_leg_poses_for_feet(dense_poses, feet)
            leg_samples = _convert_leg_poses_to_channel_values(self._leg_layout, dense_poses, self._leg_blocks)
            leg_keys = _fit_leg_keyframes_by_least_squares(rows, leg_samples, block.pinned_rows, self._leg_blocks)
            reduced_poses.rotations = dict(dense_poses.rotations)
            leg_tracks = self._leg_layout.convert_channel_samples_to_tracks(
                evaluate_hermite_spline(*leg_keys, all_rows)
            )
            self._leg_layout.store_transform_tracks_in_poses(reduced_poses, leg_tracks)
            errors = np.zeros(len(frames))
            for leg, foot in zip(stance.legs, block.targets.feet, strict=True):
                offsets = compute_ankle_and_pivot_positions(reduced_poses, leg) - compute_ankle_and_pivot_positions(
                    dense_poses, leg
                )
                budgets = np.where(foot.is_planted, _PLANTED_FOOT_ERROR, _SWING_FOOT_ERROR) * stance.leg_length
                errors = np.maximum(errors, compute_norms(offsets.reshape(-1, 2, 3)).max((1, 2)) / budgets)
            if not (split_rows := find_worst_error_frame_per_segment(rows, errors)):
                return hips_keys, leg_keys
            rows = np.union1d(rows, split_rows)

    def _fit_hips_keyframes_within_leg_reach(self, block: _Block, rows: Array, feet: list[FootPose]) -> HermiteKeys:
        """Fit keys, then lower both ends of each segment in which a leg would pass its maximum reach."""
        frames = block.targets.frames
        keys = _fit_leg_keyframes_by_least_squares(rows, block.hips_samples, block.pinned_rows, self._hips_blocks)
        poses = self._build_hips_poses_from_samples(frames, evaluate_hermite_spline(*keys, np.arange(len(frames))))
        drops = compute_hip_drop_to_reach_feet(poses, self._stance, feet).clip(0)
        segment_drops = np.array([0, *(drops[start : end + 1].max() for start, end in pairwise(rows)), 0])
        key_drops = np.maximum(segment_drops[:-1], segment_drops[1:])
        key_drops[0] *= not self._hips_blocks
        keys.values[:, -3:] -= self._hips_layout.properties[-1].convert_transforms_to_channel_values(
            key_drops[:, None] * Z, None
        )
        return keys


def _convert_leg_poses_to_channel_values(
    layout: ChannelLayout, poses: PoseSequence, previous_blocks: list[HermiteKeys]
) -> Array:
    """Return the channel values of `poses`, starting exactly where `previous_blocks` end."""
    initial_values = previous_blocks[-1].values[-1] if previous_blocks else None
    samples = layout.convert_tracks_to_channel_samples(layout.select_bone_transform_tracks(poses), initial_values)
    if initial_values is not None:
        samples[0] = initial_values
    return samples


def _fit_leg_keyframes_by_least_squares(
    rows: Array, samples: Array, pinned_rows: Array, previous_blocks: list[HermiteKeys]
) -> HermiteKeys:
    """Fit keys by least squares. A channel that is constant over a segment, as a planted IK foot's is, stays flat."""
    slopes = compute_central_difference_slopes(samples)
    if previous_blocks:
        slopes[0] = previous_blocks[-1].slopes[-1]
    keys = fit_hermite_keys(rows, samples, slopes, pinned_rows, fix_initial_slope=bool(previous_blocks))
    is_constant = np.maximum.reduceat(abs(np.diff(samples, axis=0)), rows[:-1]) < 1e-9
    is_flat = np.pad(is_constant, ((1, 0), (0, 0))) | np.pad(is_constant, ((0, 1), (0, 0)))
    is_flat[0] &= not previous_blocks
    return HermiteKeys(rows, np.where(is_flat, samples[rows], keys.values), np.where(is_flat, 0, keys.slopes))
