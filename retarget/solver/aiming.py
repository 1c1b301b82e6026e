"""Makes the aims of a motion exact on a rig: with its own proportions, and on top of its own animation.

A target is known relative to the chest and the head as the user's animation poses them. Adding the take's rotations to
that animation gives the target's position relative to the solver's pose.
"""

from collections.abc import Callable

import numpy as np

from ...core.aiming.aims import Aim, AimPlan, FingerAim, compute_ray_aiming_directions
from ...core.skeleton import FINGERS, normalize_vectors
from ...core.types import Array
from ..math.quaternions import (
    IDENTITY,
    compute_local_rotation,
    compute_shortest_arc_quaternion,
    multiply_quaternions,
    rotate_vectors,
    scale_quaternion_angle,
    transform_to_local_frame,
)
from ..math.vectors import Y
from .base_animation import BaseAnimation
from .collisions import ArmMotion
from .geometry import ArmGeometry, FingerGeometry, RestPoseGeometry
from .pose_sequence import PoseSequence

_HEAD_ITERATION_COUNT = 3
_MIN_PRECISE_WEIGHT = 0.99


def get_gaze_bone(geometry: RestPoseGeometry) -> str:
    """Return the bone that carries the eyes."""
    return geometry.bone_map.head or (geometry.chest, *geometry.neck)[-1]


def list_base_pose_bones(geometry: RestPoseGeometry) -> tuple[str, ...]:
    """Return the bones that a `BasePose` must have."""
    trunk = (geometry.hips_carrier, geometry.bone_map.hips, *geometry.spine, *geometry.neck, get_gaze_bone(geometry))
    return tuple(dict.fromkeys(trunk))


def compute_aimed_frame_masks(plan: AimPlan | None, motion_frames: Array) -> dict[str, Array]:
    """Return, by part, whether it is on a target on each of the ascending `motion_frames`, which may be fractional."""
    masks = {part: np.zeros(len(motion_frames), bool) for part in ("head", "left_arm", "right_arm")}
    for aim in (*plan.gazes, *plan.fingers) if plan else ():
        part = ("left_arm", "right_arm")[aim.side] if isinstance(aim, FingerAim) else "head"
        masks[part] |= np.interp(motion_frames, aim.frames, aim.weights, 0, 0) > _MIN_PRECISE_WEIGHT
    return masks | {"torso": np.any(list(masks.values()), 0)}


def create_rig_aim_solver(
    geometry: RestPoseGeometry, plan: AimPlan | None, base_animation: BaseAnimation | None, motion_frames: Array
) -> "RigAimSolver | None":
    """Return None if there is nothing to aim on the consecutive `motion_frames`."""
    if not (plan and base_animation):
        return None
    if not any(_intersect_aim_frames(aim, motion_frames)[0].size for aim in (*plan.gazes, *plan.fingers)):
        return None
    return RigAimSolver(geometry, plan, base_animation, motion_frames)


class RigAimSolver:
    """Corrects the head and the arms of one block, whose rows are the consecutive `motion_frames`."""

    def __init__(
        self, geometry: RestPoseGeometry, plan: AimPlan, base_animation: BaseAnimation, motion_frames: Array
    ) -> None:
        assert plan.staging.base_pose
        self._geometry, self._plan, self._frames = geometry, plan, motion_frames
        self._base_pose, self._base_animation = plan.staging.base_pose, base_animation

    def aim_head_at_targets(
        self, poses: PoseSequence, head: Array, solve_head: Callable[[PoseSequence, Array], None]
    ) -> Array:
        """Return the global rotation `head`, corrected. `poses` has the spine, and `solve_head` adds neck and head."""
        bone, eye = get_gaze_bone(self._geometry), self._base_pose.eye_position
        total_weights, aimed_head = np.zeros((len(head), 1)), head
        for _ in range(_HEAD_ITERATION_COUNT):
            trial_poses = poses.copy_pose_sequence(ignores_locks=True)
            solve_head(trial_poses, aimed_head)
            to_rest_space = self._create_base_to_played_mapping(trial_poses, bone)
            errors, total_weights = np.tile(1e-9 * IDENTITY, (len(head), 1)), np.zeros((len(head), 1))
            for aim in self._plan.gazes:
                rows, aim_rows = _intersect_aim_frames(aim, self._frames)
                if len(rows):
                    targets = self._plan.staging.sample_target_positions(
                        aim.target, self._frames[rows], True, self._base_pose.world_to_head
                    )
                    directions = normalize_vectors(to_rest_space(targets, rows) - eye)
                    weights = aim.weights[aim_rows, None]
                    errors[rows] += weights * compute_shortest_arc_quaternion(aim.head_directions[aim_rows], directions)
                    total_weights[rows] += weights
            aimed_head = multiply_quaternions(aimed_head, normalize_vectors(errors))
        correction = scale_quaternion_angle(compute_local_rotation(head, aimed_head), total_weights.clip(max=1))
        return multiply_quaternions(head, correction)

    def aim_fingers_at_targets(
        self, poses: PoseSequence, arm_motions: list[ArmMotion], from_shoulder: bool
    ) -> list[ArmMotion]:
        """Rotate each pointing arm about its shoulder, or its hand about the wrist, until the finger is on target.

        Before and after a hold, the correction of its nearest frame fades with the aim's weight.
        """
        chest = self._geometry.chest
        to_rest_space = self._create_base_to_played_mapping(poses, chest)
        chest_rotation, chest_origin = _compute_bone_rigid_transform(poses, chest)
        motions = [ArmMotion(*map(np.array, motion)) for motion in arm_motions]
        shoulders = [
            poses.transform_rest_point_by_bone_pose(arm.bones.upper_arm, arm.joints[0]) for arm in self._geometry.arms
        ]
        for aim in self._plan.fingers:
            rows, aim_rows = _intersect_aim_frames(aim, self._frames)
            if not len(rows) or (from_shoulder and aim.finger == "thumb"):
                continue
            arm, motion, weights = self._geometry.arms[aim.side], motions[aim.side], aim.weights[aim_rows, None]
            finger, shape = _select_pointing_finger(arm, aim), FINGERS.index(aim.finger)
            if from_shoulder and finger and finger.index != shape:  # A mitten's only finger points.
                bones = motion.fingers[rows, finger.index, 1:]
                straightening = weights[:, None] * (motion.fingers[rows, shape, 1:] - bones)
                motion.fingers[rows, finger.index, 1:] = normalize_vectors(bones + straightening)
            held = (self._frames[rows].clip(*aim.hold_frames) - self._frames[0]).clip(0, len(self._frames) - 1)
            targets = self._plan.staging.sample_target_positions(
                aim.target, self._frames[held], False, self._base_pose.world_to_chest
            )
            targets = chest_origin[held] + rotate_vectors(chest_rotation[held], to_rest_space(targets, held))
            # Earlier aims must not affect the measured pose, so it comes from `arm_motions`.
            upper_arm, forearm, palm, fingers = (track[held] for track in arm_motions[aim.side])
            wrists = arm.lengths[0] * rotate_vectors(upper_arm, Y) + arm.lengths[1] * rotate_vectors(forearm, Y)
            knuckle = transform_to_local_frame(arm.palm_frame, finger.joints[0] - arm.joints[2]) if finger else 0 * Y
            pivots = 0 * wrists if from_shoulder else wrists
            correction = compute_shortest_arc_quaternion(
                *compute_ray_aiming_directions(
                    wrists + rotate_vectors(palm, knuckle) - pivots,
                    rotate_vectors(palm, normalize_vectors(fingers[:, shape, 1:].sum(1))),
                    targets - shoulders[aim.side][held] - pivots,
                )
            )
            correction = scale_quaternion_angle(correction, weights)
            for track in motion[:3] if from_shoulder else (motion.palm_frame,):
                track[rows] = multiply_quaternions(correction, track[rows])
        return motions

    def _create_base_to_played_mapping(self, poses: PoseSequence, bone: str) -> Callable[[Array, Array], Array]:
        """Return a function that maps (points, rows) relative to `bone`, from the base pose to the played pose."""
        base, played = (
            self._base_animation.build_poses_without_take(poses),
            self._base_animation.build_played_poses(poses),
        )
        (base_rotations, base_origins), (rotations, origins) = (
            _compute_bone_rigid_transform(sequence, bone) for sequence in (base, played)
        )

        def map_points_to_played_bone_space(points: Array, rows: Array) -> Array:
            positions = base_origins[rows] + rotate_vectors(base_rotations[rows], points)
            return transform_to_local_frame(rotations[rows], positions - origins[rows])

        return map_points_to_played_bone_space


def _intersect_aim_frames(aim: Aim, frames: Array) -> tuple[Array, Array]:
    """Return the indices of the common frames in the consecutive `frames`, and in `aim.frames`."""
    common = np.arange(max(aim.frames[0], frames[0]), min(aim.frames[-1], frames[-1]) + 1)
    return common - frames[0], common - aim.frames[0]


def _select_pointing_finger(arm: ArmGeometry, aim: FingerAim) -> FingerGeometry | None:
    """Return the thumb, or else the first of the other fingers, which is the index finger if the rig has one."""
    is_thumb = aim.finger == "thumb"
    return next((finger for finger in arm.fingers if (FINGERS[finger.index] == "thumb") == is_thumb), None)


def _compute_bone_rigid_transform(poses: PoseSequence, bone: str) -> tuple[Array, Array]:
    """Return the rotation and the translation that map rest positions attached to `bone` to their posed positions."""
    return poses.get_global_rotation(bone), poses.transform_rest_point_by_bone_pose(bone, np.zeros(3))
