"""Builds sparse curves for a rig from a motion: solves, resamples and reduces, one block of frames at a time."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...core.aiming.aims import AimPlan
from ...core.errors import CospeechError
from ...core.motion import Motion
from ...core.skeleton import normalize_vectors
from ...core.types import Array, Progress, ignore_progress
from ..curves import BoneCurve, Curves, ExpectedPoses, KeyingOptions
from ..math.quaternions import (
    IDENTITY,
    compute_delta_rotation,
    compute_twist_angle,
    convert_axis_angle_to_quaternion,
    convert_matrix_to_quaternion,
    multiply_quaternions,
    remove_quaternion_sign_flips,
    rotate_vectors,
    transform_to_local_frame,
)
from ..math.signals import apply_smoothstep, compute_central_difference_slopes, evaluate_hermite_spline
from ..math.vectors import Z
from ..rig import BoneMap, Rig
from ..solver.aiming import compute_aimed_frame_masks, create_rig_aim_solver
from ..solver.base_animation import BaseAnimation
from ..solver.geometry import RestPoseGeometry
from ..solver.leg_geometry import measure_leg_rest_stance_geometry
from ..solver.lower_body import PART, LowerBodyTargets
from ..solver.pose_sequence import PoseSequence
from ..solver.pose_solver import compute_chest_rotations, solve_bone_rotations
from ..solver.volumes import CollisionVolumes, fit_collision_volumes
from .channels import LOCATION, BoneChannels
from .groups import KeyframeGroup, create_body_part_keyframe_groups
from .lower_body import LowerBodyKeyframes

_DEFAULT_OPTIONS = KeyingOptions()
_BLOCK_DURATION_S = 90
"""Long takes are solved in blocks, which bounds memory use."""
_MAX_SPINE_HEADING_RAD = np.radians(45)
_EXPECTED_POSE_COUNT = 20
_BLOCK_MARGIN_S = 3
"""Exceeds the total radius of the solver's smoothing, so that adjacent blocks agree at their boundary."""


def make_curves(
    motion: Motion,
    rig: Rig,
    bone_map: BoneMap,
    keying: KeyingOptions = _DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
    aims: AimPlan | None = None,
) -> Curves:
    """Retarget `motion` to `rig`. For a rig with constraints, `rig.controls` must hold the probed `RigControls`.

    Raises `CospeechError` if `keying` is invalid or `bone_map` does not fit `rig`.
    """
    geometry = RestPoseGeometry(rig, bone_map)
    first_frame, last_frame = _resolve_keyframing_frame_range(motion, keying)
    volumes = fit_collision_volumes(geometry) if keying.collisions else None
    groups: list[KeyframeGroup] = []
    samples: list[tuple[float, Array]] = []
    lower_body = _build_lower_body_keyframes(
        geometry, motion, keying, _split_frames_into_blocks(first_frame, last_frame, keying.fps), progress
    )
    for frames in _split_frames_into_blocks(first_frame, last_frame, keying.fps):
        progress("Making keys", (frames[0] - first_frame) / max(last_frame - first_frame, 1))
        dense_poses, block_samples = _solve_dense_poses(geometry, motion, keying, frames, volumes, lower_body, aims)
        aimed_rows = compute_aimed_frame_masks(aims, (frames - keying.start_frame) * motion.fps / keying.fps)
        samples += block_samples
        groups = groups or list(create_body_part_keyframe_groups(dense_poses, keying))
        reduced_torso: dict[str, Array] = {}
        for group in groups:
            group.append_keyframes_for_frame_block(dense_poses, reduced_torso, aimed_rows)
    curves = [curve for group in groups for curve in group.build_bone_keyframe_curves()]
    curves += _build_constant_rest_pose_curves(geometry, curves, first_frame, last_frame)
    if lower_body:
        leg_curves = lower_body.build_bone_keyframe_curves()
        curves += leg_curves + _build_constant_rest_pose_curves(geometry, leg_curves, first_frame, last_frame)
    parts = [part for part in keying.parts if lower_body or part != PART]
    unkeyed_fingers = {
        bone for arm in geometry.arms if arm.part not in parts for finger in arm.fingers for bone in finger.bones
    }
    switches = tuple(
        switch
        for switch in (rig.controls.switches if rig.controls else ())
        if switch.part in parts and switch.bone not in unkeyed_fingers
    )
    expected_poses = _build_expected_poses_for_rig_check(samples, lower_body)
    return Curves(first_frame, last_frame, tuple(curves), switches, expected_poses=expected_poses)


def _solve_dense_poses(
    geometry: RestPoseGeometry,
    motion: Motion,
    keying: KeyingOptions,
    frames: Array,
    volumes: CollisionVolumes | None,
    lower_body: LowerBodyKeyframes | None,
    aims: AimPlan | None,
) -> tuple[PoseSequence, list[tuple[float, Array]]]:
    """Solve the upper body on top of the keyed hips at the motion's rate, and resample it to `frames`.

    Also returns a few (frame, vectors) pairs for `ExpectedPoses`.
    """
    frame_step = keying.fps / motion.fps
    margins = _BLOCK_MARGIN_S * motion.fps * np.array([-1, 1])
    row_range = (frames[[0, -1]] - keying.start_frame) / frame_step + margins
    first_row, last_row = row_range.astype(int).clip(0, len(motion.vectors) - 1)
    source_frames = keying.start_frame + frame_step * np.arange(first_row, last_row + 1)
    vectors = motion.vectors[first_row : last_row + 1]
    solved = (
        lower_body.evaluate_keyframed_hips_poses(source_frames) if lower_body else PoseSequence(geometry, source_frames)
    )
    if "torso" not in keying.parts:  # The arms and the head keep their motion relative to the chest.
        rotations = compute_delta_rotation(
            compute_chest_rotations(vectors), solved.get_global_rotation(geometry.bone_map.hips)
        )
        vectors = rotate_vectors(rotations[:, None], vectors)
    elif motion.lower_body:  # The chest and the head have the motion's orientation in the world, whatever the hips do.
        rotations = convert_matrix_to_quaternion(motion.lower_body.root_transforms[first_row : last_row + 1])
        vectors = rotate_vectors(
            (rotations if lower_body else _limit_heading_to_spine_twist_range(rotations))[:, None], vectors
        )
    thigh_rotations = lower_body.compute_thigh_rotations(solved) if lower_body and volumes else []
    motion_frames = np.arange(first_row, last_row + 1)
    base_animation = BaseAnimation(geometry, aims.staging, motion_frames) if aims and aims.staging.base_pose else None
    aim_solver = create_rig_aim_solver(geometry, aims, base_animation, motion_frames)
    vectors = solve_bone_rotations(solved, vectors, motion.fps, volumes, thigh_rotations, aim_solver, base_animation)
    rows = _select_evenly_spaced_indices(np.flatnonzero((source_frames >= frames[0]) & (source_frames <= frames[-1])))
    hips_rotations = solved.get_global_rotation(geometry.bone_map.hips)
    samples = [(float(source_frames[row]), transform_to_local_frame(hips_rotations[row], vectors[row])) for row in rows]

    def resample_track(track: Array) -> Array:
        return evaluate_hermite_spline(
            source_frames, track, compute_central_difference_slopes(track) / frame_step, frames
        )

    poses = PoseSequence(geometry, frames)
    poses.rotations = {
        bone: normalize_vectors(resample_track(remove_quaternion_sign_flips(track)))
        for bone, track in solved.rotations.items()
    }
    poses.translations = {bone: resample_track(track) for bone, track in solved.translations.items()}
    poses.parts = solved.parts
    return poses, samples


def _select_evenly_spaced_indices(indices: Array) -> Array:
    """Return at most `_EXPECTED_POSE_COUNT` of `indices`."""
    count = min(len(indices), _EXPECTED_POSE_COUNT)
    return indices[np.linspace(0, len(indices) - 1, count).round().astype(int)]


def _build_expected_poses_for_rig_check(
    samples: list[tuple[float, Array]], lower_body: LowerBodyKeyframes | None
) -> ExpectedPoses | None:
    if not samples:
        return None
    frames, vectors = (
        np.array(values)[_select_evenly_spaced_indices(np.arange(len(samples)))]
        for values in zip(*samples, strict=True)
    )
    return ExpectedPoses(frames, vectors, lower_body.compute_ankle_positions(frames) if lower_body else None)


def _split_frames_into_blocks(first_frame: int, last_frame: int, fps: float) -> Iterator[Array]:
    """Yield the frames of each block. A block starts on the last frame of the previous one."""
    block_count = 1 + int((last_frame - first_frame) / fps / _BLOCK_DURATION_S)
    for start, end in pairwise(np.linspace(first_frame, last_frame, block_count + 1).round().astype(int)):
        yield np.arange(start, end + 1)


def _build_lower_body_keyframes(
    geometry: RestPoseGeometry, motion: Motion, keying: KeyingOptions, blocks: Iterator[Array], progress: Progress
) -> LowerBodyKeyframes | None:
    """Return None if the part is off, if the motion or the rig has no legs, or if the body cannot follow the hips."""
    stance, controls = measure_leg_rest_stance_geometry(geometry), geometry.rig.controls
    loses_spine = "torso" not in keying.parts and not set(geometry.spine).isdisjoint(geometry.detached_bones)
    if (
        not (PART in keying.parts and motion.lower_body and stance)
        or loses_spine
        or geometry.is_placed_by_carrier
        or (controls and controls.has_fixed_hips)
    ):
        return None
    source_frames = keying.start_frame + np.arange(len(motion.vectors)) * keying.fps / motion.fps
    keyframes = LowerBodyKeyframes(
        geometry, stance, LowerBodyTargets.from_motion(motion.lower_body, source_frames), keying
    )
    for frames in blocks:
        progress("Making keys", 0)
        keyframes.append_keyframes_for_frame_block(frames)
    return keyframes


def _limit_heading_to_spine_twist_range(hips_rotations: Array) -> Array:
    """Remove the part of the heading that a spine on motionless hips cannot take. It fades to zero at a half turn."""
    headings = compute_twist_angle(hips_rotations, Z)
    limited = headings.clip(-_MAX_SPINE_HEADING_RAD, _MAX_SPINE_HEADING_RAD) * apply_smoothstep(
        abs(headings), np.pi, np.pi / 2
    )
    return multiply_quaternions(convert_axis_angle_to_quaternion(Z, limited - headings), hips_rotations)


def _resolve_keyframing_frame_range(motion: Motion, keying: KeyingOptions) -> tuple[int, int]:
    if not 0 < keying.fps < math.inf:
        raise CospeechError(f"The frame rate must be above zero and finite, got fps={keying.fps}.")
    if not 0 <= keying.tolerance < math.inf:
        raise CospeechError(f"The key tolerance must be zero or more and finite, got tolerance={keying.tolerance}.")
    end_frame = keying.start_frame + (len(motion.vectors) - 1) * keying.fps / motion.fps
    first_frame, last_frame = keying.frame_range or (round(keying.start_frame), round(end_frame))
    if last_frame < first_frame:
        raise CospeechError(f"The range to key ends on frame {last_frame}, before its start on frame {first_frame}.")
    return first_frame, last_frame


def _build_constant_rest_pose_curves(
    geometry: RestPoseGeometry, curves: list[BoneCurve], first_frame: int, last_frame: int
) -> list[BoneCurve]:
    """Key to rest the other channels that could bend a keyed limb: intermediate bones and nonzero locations."""
    rig, keyed_parts = geometry.rig, {curve.bone: curve.part for curve in curves if not curve.is_additive}
    intermediate_parts: dict[str, str] = {}
    for bone, part in keyed_parts.items():
        ancestors = geometry.list_ancestor_bones(bone)
        intermediate = ancestors[: next((index for index, name in enumerate(ancestors) if name in keyed_parts), 0)]
        if geometry.find_deform_bone_for_control(bone) == bone and not set(intermediate) & set(rig.constrained_bones):
            intermediate_parts |= dict.fromkeys(intermediate, part)
    parts, frames = keyed_parts | intermediate_parts, np.unique([first_frame, last_frame])

    def build_constant_bone_curve(bone: str, mode: str, rest_value: Array) -> BoneCurve:
        channels = BoneChannels(geometry, bone, mode)
        values = channels.convert_transforms_to_channel_values(np.tile(rest_value, (len(frames), 1)), None).astype(
            np.float32
        )
        return BoneCurve(bone, channels.attribute, parts[bone], channels.indices, frames, values, np.zeros_like(values))

    rotation_curves = [
        build_constant_bone_curve(bone, geometry.get_rotation_mode(bone), IDENTITY)
        for bone in intermediate_parts
        if geometry.get_unlocked_rotation_axes(bone)
    ]
    # The location of a clavicle or an upper arm moves the arm without bending it, so the user's value is kept.
    excluded = {bone for arm in geometry.arms for bone in (arm.bones.shoulder, arm.bones.upper_arm)}
    excluded |= {curve.bone for curve in curves if curve.attribute == "location"}
    excluded |= {geometry.bone_map.hips}
    displaced = [bone for bone in rig.displaced_bones if bone in parts and bone not in excluded]
    return rotation_curves + [build_constant_bone_curve(bone, LOCATION, np.zeros(3)) for bone in displaced]
