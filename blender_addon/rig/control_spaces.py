"""Samples the parent spaces of controls that do not follow the body, so that the solver can compensate for them."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from bpy.types import Object

from ...core.types import Array
from ...retarget.rig import BoneMap, ControlSpaceAnimation, Rig, RigControls
from ...retarget.solver.geometry import RestPoseGeometry
from .. import compat
from ..task_runner import SteppedTask, TaskStep
from .probes import get_arm_control_bones
from .temporary_armature import IsolationContextFactory, create_temporary_armature_copy

_SAMPLE_INTERVAL_S = 0.125
_TIME_SLICE_S = 0.08
"""The wall-clock time after which sampling yields to Blender."""


def sample_rig_control_parent_spaces(
    armature: Object,
    rig: Rig,
    bone_map: BoneMap,
    frame_range: tuple[float, float],
    fps: float,
    isolate: IsolationContextFactory = nullcontext,
) -> SteppedTask[Rig]:
    """Return the probed `rig` with `space_animations`, sampled from the user's animation over `frame_range`."""
    geometry, controls = RestPoseGeometry(rig, bone_map), rig.controls
    if not controls or not (bones := list(_iterate_arm_controls_off_spine(geometry, controls))):
        return rig
    with isolate():
        frames = _choose_evenly_spaced_frames(armature, frame_range, fps)
    inverse_neutral = {
        bone: np.linalg.inv(geometry.neutral_pose[geometry.bone_indices[bone]]) for bone in (geometry.chest, *bones)
    }

    def compute_chest_relative_control_spaces(evaluated_armature: Object) -> Array:
        pose_bones = compat.get_pose_bones(evaluated_armature)
        chest = np.array(pose_bones[geometry.chest].matrix) @ inverse_neutral[geometry.chest]
        spaces = [
            np.array(pose_bones[bone].matrix @ pose_bones[bone].matrix_basis.inverted_safe()) @ inverse_neutral[bone]
            for bone in bones
        ]
        return np.linalg.pinv(chest) @ spaces

    samples: list[Array] = []
    while len(samples) < len(frames):
        yield TaskStep("Following the character's animation", len(samples) / len(frames))
        with create_temporary_armature_copy(armature, rig, controls.switches, isolate) as temporary:
            temporary.get_depsgraph_evaluated_armature()  # built outside the time slice
            deadline = time.perf_counter() + _TIME_SLICE_S
            while len(samples) < len(frames) and time.perf_counter() < deadline:
                temporary.scene.frame_set(int(frames[len(samples)]))
                samples.append(compute_chest_relative_control_spaces(temporary.get_depsgraph_evaluated_armature()))
    animations = tuple(
        ControlSpaceAnimation(bone, frames, np.array(samples)[:, index]) for index, bone in enumerate(bones)
    )
    return replace(rig, controls=replace(controls, space_animations=animations))


def _iterate_arm_controls_off_spine(geometry: RestPoseGeometry, controls: RigControls) -> Iterator[str]:
    """Yield the arm controls that do not fully follow the spine or their anatomical parent."""
    rigid_pairs = {(bone, parent) for bone, parent, weight in controls.follow_weights if weight >= 1}
    for arm, ik in zip(geometry.arms, controls.ik_arms, strict=True):
        for bone in get_arm_control_bones(arm, ik):
            is_distal = bone in (arm.bones.forearm, arm.bones.hand)
            parents = [geometry.anatomical_parents[bone]] if is_distal else geometry.spine
            if parents and not any((bone, parent) in rigid_pairs for parent in parents):
                yield bone
        yield from (bone for finger in arm.fingers for bone in finger.bones if bone in geometry.detached_bones)


def _choose_evenly_spaced_frames(armature: Object, frame_range: tuple[float, float], fps: float) -> Array:
    """Return evenly spaced frames of `frame_range` up to the end of the user's animation, or one if there is none."""
    animation = armature.animation_data
    end_frames: list[float] = []
    for track in animation.nla_tracks if animation and animation.use_nla else ():
        end_frames += [strip.frame_end for strip in track.strips if not strip.mute and not track.mute]
    if animation and animation.action:  # an active action may cycle indefinitely
        end_frames.append(np.inf)
    start, end = frame_range
    end = max(min(end, max(end_frames, default=start)), start)
    step = max(round(fps * _SAMPLE_INTERVAL_S), 1)
    return np.arange(int(start), end + (step if end_frames else 1), step)
