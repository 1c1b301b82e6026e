"""Targets and rotations in the frame of a motion's hips, in which its vectors are expressed."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ..direction import Staging
from ..lower_body import NEUTRAL_LOWER_BODY, SPINE_OFFSET
from ..motion import Motion
from ..skeleton import FPS
from ..types import Array

OUTWARD_SIGNS = (1, -1)
"""The sign of X and of yaw on the left and on the right side."""


@dataclass(frozen=True, eq=False)
class HipsSpace:
    """The space of `Motion.positions` on each frame of `motion`."""

    motion: Motion
    staging: Staging

    def locate_target(self, name: str, frames: Array, is_gaze: bool = False) -> Array:
        """Return frames x 3 positions relative to the spine joint."""
        positions = self.staging.sample_target_positions(name, frames, is_gaze)
        if not self.motion.lower_body:
            return positions - NEUTRAL_LOWER_BODY[0] - SPINE_OFFSET
        transforms = self.motion.lower_body.root_transforms[frames]
        return np.einsum("fji,fj->fi", transforms[:, :3, :3], positions - transforms[:, :3, 3])

    def get_hips_world_rotations(self) -> Array:
        """Return frames x 3 x 3."""
        if self.motion.lower_body:
            return self.motion.lower_body.root_transforms[:, :3, :3]
        return np.broadcast_to(np.eye(3), (len(self.motion.vectors), 3, 3))

    def list_frames_in_interval(self, start_s: float, end_s: float) -> Array:
        """Return the consecutive frames that cover the interval, clamped to the motion. There is at least one."""
        first, last = np.clip([math.floor(start_s * FPS), math.ceil(end_s * FPS)], 0, len(self.motion.vectors) - 1)
        return np.arange(first, last + 1)


def convert_matrices_to_yaw_pitch_roll(matrices: Array) -> Array:
    """Return frames x 3 angles in radians. Yaw is positive to the character's left, and pitch downwards."""
    return Rotation.from_matrix(matrices).as_euler("ZXY")


def convert_yaw_pitch_roll_to_matrices(angles_rad: Array) -> Array:
    """The inverse of `convert_matrices_to_yaw_pitch_roll`."""
    return Rotation.from_euler("ZXY", angles_rad).as_matrix()
