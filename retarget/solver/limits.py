"""Gives the rotation that a locked or limited axis cannot take to the other bones of its chain.

The chain is first solved as if it were free. Damped least squares then adjusts the axes that are free, on all frames
at once, until the chain's bones point as they did.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..math.euler import convert_quaternions_to_euler
from ..math.quaternions import (
    change_rotation_basis,
    compute_rotation_angle,
    convert_axis_angle_to_quaternion,
    convert_euler_to_quaternion,
    rotate_vectors,
)
from ..math.vectors import X, Y, compute_norms
from .geometry import RestPoseGeometry
from .pose_sequence import PoseSequence

_MAX_ITERATION_COUNT = 12
_DAMPING = 0.02
_MAX_STEP_RAD = 0.4
_MIN_STEP_RAD = 2e-3
_DIFFERENCE_STEP_RAD = 1e-4

Objective = Sequence[tuple[str, Array]]
"""(bone, rest vector) pairs. The sum of the posed vectors is to be preserved, so their lengths act as weights."""


def build_bone_orientation_objectives(bone: str, weight: float = 1.0) -> list[Objective]:
    """Return the objectives that preserve the whole orientation of `bone`."""
    return [[(bone, weight * axis)] for axis in (X, Y)]


def solve_pose_within_rotation_limits(
    poses: PoseSequence, bones: Sequence[str], solve: Callable[[PoseSequence], None], objectives: Sequence[Objective]
) -> None:
    """Run `solve`, which poses `bones`, and restore the `objectives` that locks and limits on those bones disturb."""
    if not any(map(poses.geometry.is_rotation_restricted, bones)):
        solve(poses)
        return
    free_poses = poses.copy_pose_sequence(ignores_locks=True)
    solve(free_poses)
    solve(poses)
    expected = _evaluate_bone_direction_objectives(free_poses, objectives)
    joints = [_Joint(poses.geometry, bone) for bone in poses.rotations if bone in bones]
    minima, maxima = np.concatenate([joint.bounds for joint in joints], 1)
    angles = np.concatenate(
        [joint.convert_rotation_to_joint_angles(poses.rotations[joint.bone]) for joint in joints], 1
    ).clip(minima, maxima)
    free_columns: list[int] = np.flatnonzero(minima < maxima).tolist()

    def compute_pose_objective_residuals(trial_angles: Array, changed_joints: Sequence[int]) -> Array:
        poses.replace_local_bone_rotations(
            {
                joints[index].bone: joints[index].convert_joint_angles_to_rotation(
                    trial_angles[:, 3 * index : 3 * index + 3]
                )
                for index in changed_joints
            }
        )
        return _evaluate_bone_direction_objectives(poses, objectives) - expected

    residuals = compute_pose_objective_residuals(angles, range(len(joints)))
    for _ in range(_MAX_ITERATION_COUNT):
        if abs(residuals).max() < _MIN_STEP_RAD:
            break
        jacobian = np.zeros((*residuals.shape, len(minima)))
        for previous, column in zip([0, *free_columns], free_columns, strict=False):
            trial_angles = angles + _DIFFERENCE_STEP_RAD * np.eye(len(minima))[column]
            trial = compute_pose_objective_residuals(trial_angles, sorted({previous // 3, column // 3}))
            jacobian[..., column] = (trial - residuals) / _DIFFERENCE_STEP_RAD
        steps = _compute_bounded_least_squares_steps(jacobian, residuals, angles <= minima, angles >= maxima)
        angles = (angles + steps).clip(minima, maxima)
        residuals = compute_pose_objective_residuals(angles, range(len(joints)))
        if abs(steps).max() < _MIN_STEP_RAD:
            break


class _Joint(NamedTuple):
    """A bone's local rotation as Euler angles if its locks or limits refer to them, else as a rotation vector."""

    geometry: RestPoseGeometry
    bone: str

    @property
    def bounds(self) -> Array:
        """Shape (2, 3). Both are zero for a locked axis."""
        is_unlocked = np.isin(range(3), self.geometry.get_unlocked_rotation_axes(self.bone))
        return np.where(is_unlocked, self.geometry.get_rotation_limits(self.bone), 0)

    @property
    def euler_order(self) -> str | None:
        mode = self.geometry.get_rotation_mode(self.bone)
        if len(mode) == 3:
            return mode if self.geometry.is_rotation_restricted(self.bone) else None
        return "XYZ" if np.isfinite(self.geometry.get_rotation_limits(self.bone)).any() else None

    def convert_rotation_to_joint_angles(self, rotation: Array) -> Array:
        local = change_rotation_basis(rotation, self.geometry.get_bone_axes(self.bone))
        if order := self.euler_order:
            return convert_quaternions_to_euler(local, order)
        return normalize_vectors(local[:, 1:]) * np.copysign(compute_rotation_angle(local), local[:, :1])

    def convert_joint_angles_to_rotation(self, angles: Array) -> Array:
        if order := self.euler_order:
            local = convert_euler_to_quaternion(angles, order)
        else:
            local = convert_axis_angle_to_quaternion(normalize_vectors(angles), compute_norms(angles))
        return change_rotation_basis(local, self.geometry.get_bone_axes(self.bone).T)


def _evaluate_bone_direction_objectives(poses: PoseSequence, objectives: Sequence[Objective]) -> Array:
    sums = [
        np.sum([rotate_vectors(poses.get_global_rotation(bone), vector) for bone, vector in objective], 0)
        for objective in objectives
    ]
    return np.concatenate(sums, 1)


def _compute_bounded_least_squares_steps(
    jacobian: Array, residuals: Array, at_minimum: Array, at_maximum: Array
) -> Array:
    """Return a Levenberg-Marquardt step for each frame. An angle that is pushed against its bound is held."""
    gradients = np.einsum("fri,fr->fi", jacobian, residuals)
    is_free = ~((at_minimum & (gradients > 0)) | (at_maximum & (gradients < 0)))
    jacobian = jacobian * is_free[:, None]
    # The damping grows with the residual, so that an unreachable objective does not make the angles oscillate.
    damping = _DAMPING + compute_norms(residuals)[..., None]
    normal = jacobian.swapaxes(1, 2) @ jacobian + damping * np.eye(jacobian.shape[2])
    steps = -np.linalg.solve(normal, (gradients * is_free)[..., None])[..., 0]
    return steps / np.maximum(compute_norms(steps) / _MAX_STEP_RAD, 1)
