"""Recorded legs: their normalization, foot contacts, posture channels and steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter1d, label
from scipy.spatial.transform import Rotation

from ...core.lower_body import (
    ANKLES,
    LEG_JOINTS,
    LEG_LENGTH_M,
    NEUTRAL_LOWER_BODY,
    TOES,
    compute_heading_rad,
    compute_knee_flexion_rad,
    compute_pelvis_heading_rad,
    rotate_about_z,
)
from ...core.models.posture.clips import WINDOW_FRAMES
from ...core.skeleton import FPS, compute_chest_rotation_matrices
from ...core.types import Array
from ..corpus import Recording

STEP_PROFILE_SAMPLES = 19
_MAX_CONTACT_SPEED_M_S, _MAX_CONTACT_HEIGHT_M = 0.1, 0.07
_MAX_STANDING_FLEXION_RAD, _MAX_STANDING_TILT_RAD = np.radians(50), np.radians(25)
_MIN_ANIMATED_STD_M = 1e-4
_STEP_DISTANCES_M, _STEP_FRAME_COUNTS = (0.05, 0.4), (4, 14)
_MAX_STILL_SPEED_M_S = 0.08
_SMALL_STEP_DISTANCES_M, _MAX_SMALL_STEP_YAW_RAD = (0.04, 0.22), np.radians(30)


def normalize_leg_scale_and_origin(positions: Array) -> Array:
    """Scale frames x 9 x 3 positions, with Z up, to `LEG_LENGTH_M`, and put them on the floor around the origin.

    The mean heading is removed. One similarity transform applies to all frames, so planted feet stay planted.
    """
    lengths = np.linalg.norm(np.diff(positions[:, LEG_JOINTS[:, :3]], axis=2), axis=-1).sum(-1)
    heading_rad = np.angle(np.exp(1j * compute_pelvis_heading_rad(positions)).sum())
    positions = rotate_about_z(positions * LEG_LENGTH_M / np.median(lengths), -float(heading_rad))
    ankles = positions[:, ANKLES]
    origin = np.array([*ankles[..., :2].mean((0, 1)), np.median(ankles[..., 2].min(1))])
    return positions - origin + NEUTRAL_LOWER_BODY[ANKLES].mean(0)


@dataclass(frozen=True, eq=False)
class LegRecording:
    """One take with legs, at `FPS`."""

    positions: Array
    """Frames x 9 x 3, as `normalize_leg_scale_and_origin` returns them."""
    chest_frames: Array
    """Frames x 3 x 3 rotations in the world."""

    @classmethod
    def from_recording(cls, recording: Recording) -> "LegRecording | None":
        """Return None if `recording` has no legs."""
        if recording.lower_body is None:
            return None
        positions = recording.lower_body.astype(float)
        vectors = rotate_about_z(recording.vectors.astype(float), compute_pelvis_heading_rad(positions)[:, None])
        return cls(positions, compute_chest_rotation_matrices(vectors))

    @cached_property
    def foot_contacts(self) -> Array:
        """Frames x side. A foot that pivots on its heel or toe is planted."""
        heights = self.positions[:, ANKLES, 2] - NEUTRAL_LOWER_BODY[ANKLES, 2]
        return (self._compute_foot_joint_speeds().min(-1) < _MAX_CONTACT_SPEED_M_S) & (heights < _MAX_CONTACT_HEIGHT_M)

    def _compute_foot_joint_speeds(self) -> Array:
        """Return frames x side x (ankle, toe), in metres per second."""
        feet = gaussian_filter1d(self.positions[:, LEG_JOINTS[:, 2:]], 0.7, axis=0, mode="nearest")
        return np.linalg.norm(np.gradient(feet, axis=0), axis=-1) * FPS

    def find_standing_intervals(self) -> list[slice]:
        """Return the intervals of at least `WINDOW_FRAMES` in which the speaker stands upright on both feet.

        Legs that are not animated, as in a capture of the upper body alone, have none.
        """
        if self.positions.std(0).max() < _MIN_ANIMATED_STD_M:
            return []
        is_standing = (
            self.foot_contacts.all(1)
            & (compute_knee_flexion_rad(self.positions).max(1) < _MAX_STANDING_FLEXION_RAD)
            & (self.chest_frames[:, 2, 2] > np.cos(_MAX_STANDING_TILT_RAD))
        )
        return [frames for frames in _find_true_run_slices(is_standing) if frames.stop - frames.start >= WINDOW_FRAMES]

    def extract_posture_channels(self, frames: slice) -> Array:
        """Return the posture channels of `frames`, relative to their mean heading but not to their mean.

        The pelvis is measured from the ankles, which removes any sliding of the recorded feet.
        """
        positions = self.positions[frames]
        headings = np.unwrap(compute_pelvis_heading_rad(positions))
        sway = rotate_about_z(positions[:, 0, :2] - positions[:, ANKLES, :2].mean(1), -headings.mean())
        chest = Rotation.from_euler("z", -headings.mean()) * Rotation.from_matrix(self.chest_frames[frames])
        flexion = compute_knee_flexion_rad(positions)
        return np.column_stack(
            [sway, headings - headings.mean(), flexion.min(1), flexion[:, 0] - flexion[:, 1], chest.as_euler("xyz")]
        )

    def measure_stance_width_and_angles(self, frames: slice) -> Array:
        """Return frames x (width, how far the left foot is behind the right, angle between the feet)."""
        positions = self.positions[frames]
        positions = rotate_about_z(positions, -np.unwrap(compute_pelvis_heading_rad(positions)).mean())
        headings = compute_heading_rad(positions[:, TOES] - positions[:, ANKLES])
        return np.column_stack(
            [positions[:, ANKLES[0], :2] - positions[:, ANKLES[1], :2], headings[:, 0] - headings[:, 1]]
        )

    def extract_small_step_offsets(self) -> list[Array]:
        """Return a row of `PostureClips.step_offsets` for each small step or pivot while the other foot is planted."""
        is_moving = self._compute_foot_joint_speeds().max(-1) > _MAX_STILL_SPEED_M_S
        offsets: list[Array] = []
        for side, outward in enumerate((1, -1)):
            for swing in _find_true_run_slices(is_moving[:, side]):
                if not swing.start or swing.stop == len(is_moving) or not self.foot_contacts[swing, 1 - side].all():
                    continue
                poses = self.positions[[swing.start - 1, swing.stop]]
                poses = rotate_about_z(poses, -compute_pelvis_heading_rad(poses[0]))
                ankle_travel, toe_travel = (poses[1] - poses[0])[LEG_JOINTS[side, 2:], :2]
                yaw_rad = np.diff(compute_heading_rad(poses[:, TOES[side]] - poses[:, ANKLES[side]])).item()
                distance_m = np.linalg.norm([ankle_travel, toe_travel], axis=1).max()
                if (
                    _SMALL_STEP_DISTANCES_M[0] < distance_m < _SMALL_STEP_DISTANCES_M[1]
                    and abs(yaw_rad) < _MAX_SMALL_STEP_YAW_RAD
                ):
                    offsets.append(np.array([outward * ankle_travel[0], ankle_travel[1], outward * yaw_rad]))
        return offsets

    def extract_footstep_profiles(self) -> list[Array]:
        """Return `STEP_PROFILE_SAMPLES` x (fraction of the distance, height in metres) for each small step."""
        steps: list[Array] = []
        for side in range(2):
            for swing in _find_true_run_slices(~self.foot_contacts[:, side]):
                foot = self.positions[max(swing.start - 1, 0) : swing.stop + 1, [ANKLES[side], TOES[side]]].mean(1)
                travel = foot[-1, :2] - foot[0, :2]
                distance_m, frame_count = np.linalg.norm(travel), swing.stop - swing.start
                if (
                    len(foot) == frame_count + 2
                    and _STEP_DISTANCES_M[0] < distance_m < _STEP_DISTANCES_M[1]
                    and _STEP_FRAME_COUNTS[0] <= frame_count <= _STEP_FRAME_COUNTS[1]
                ):
                    progress = (foot[:, :2] - foot[0, :2]) @ travel / distance_m**2
                    heights = foot[:, 2] - np.linspace(foot[0, 2], foot[-1, 2], len(foot))
                    times = np.linspace(0, len(foot) - 1, STEP_PROFILE_SAMPLES)
                    steps.append(np.stack([np.interp(times, range(len(foot)), row) for row in (progress, heights)], 1))
        return steps


def _find_true_run_slices(mask: Array) -> list[slice]:
    labels: Array = label(mask)[0]  # pyright: ignore[reportIndexIssue]
    return [frames for (frames,) in find_objects(labels)]
