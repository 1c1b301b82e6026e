"""Samples the evaluated placement of a character and of its targets, without the character's takes."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...core.direction import BasePose, Staging, Target
from ...core.errors import CospeechError
from ...core.lower_body import NEUTRAL_LOWER_BODY, SPINE_OFFSET
from ...core.skeleton import ARM_LENGTH_M, FPS, JOINT_INDEX, NEUTRAL_POSITIONS
from ...core.types import Array
from ...retarget.face.bones import FaceBones
from ...retarget.rig import BoneMap
from ...retarget.solver.aiming import get_gaze_bone, list_base_pose_bones
from ...retarget.solver.geometry import RestPoseGeometry
from .. import compat
from ..animation import nla
from ..rig.armature import read_rest_rig_from_armature
from ..rig.mapping import get_bone_map
from ..sequencer.speech_input import SpeechInput
from ..task_runner import SteppedTask, TaskStep
from .target_names import TargetReference

_COARSE_INTERVAL_S = 0.47
"""Not a round number, so that samples do not all fall on one phase of a walk cycle."""
_BASE_POSE_INTERVAL_S = 0.14
_TIME_SLICE_S = 0.08
_DEFAULT_EYE_OFFSET = np.array([0.0, -0.15, 0.12])
"""From the head's joint, in arm lengths, for a rig without eye bones."""
_CHEST_DROP = np.array([0.0, 0.0, -0.15])
"""From between the shoulders to where a character is pointed at, in arm lengths."""
_REFERENCE_SHOULDER_CENTRE = (
    NEUTRAL_LOWER_BODY[0] + SPINE_OFFSET + NEUTRAL_POSITIONS[JOINT_INDEX["shoulder.L"]] * (0, 1, 1)
)


class _SceneSample(NamedTuple):
    """The evaluated scene on one frame."""

    target_positions: Array
    """Targets x (point, gaze) x 3."""
    basis_matrices: Array
    chest_to_world: Array
    head_to_world: Array


class _CharacterLandmarks:
    """The chest and the eyes of a mapped armature."""

    def __init__(self, armature: Object, bone_map: BoneMap) -> None:
        self.armature_name = armature.name
        self.geometry = geometry = RestPoseGeometry(read_rest_rig_from_armature(armature, include_skin=False), bone_map)
        self.shoulder_centre = np.mean([arm.joints[0] for arm in geometry.arms], 0)
        eyes = [geometry.get_bone_head(bone) for bone in FaceBones(geometry, {}).roles.get("eye", ())]
        self.eye_position = geometry.get_bone_head(get_gaze_bone(geometry)) + _DEFAULT_EYE_OFFSET
        if eyes and np.linalg.norm(np.mean(eyes, 0) - self.eye_position) < 1:  # Further ones are aim controls.
            self.eye_position = np.mean(eyes, 0)
        body_to_armature = _build_affine_matrix(geometry.axes * geometry.arm_length, geometry.origin)
        self._body_to_bone = {
            bone: np.linalg.inv(geometry.neutral_pose[geometry.bone_indices[bone]]) @ body_to_armature
            for bone in (geometry.chest, get_gaze_bone(geometry))
        }

    def read_chest_and_head_transforms(self) -> tuple[Array, Array]:
        """Return the current matrices from the rest pose's body space to the world, for points attached to each."""
        armature = _get_evaluated_object(self.armature_name)
        chest, head = (
            np.array(armature.matrix_world @ compat.get_pose_bones(armature)[bone].matrix) @ self._body_to_bone[bone]
            for bone in (self.geometry.chest, get_gaze_bone(self.geometry))
        )
        return chest, head

    def read_chest_and_eye_positions(self) -> Array:
        """Return 2 x 3 world positions."""
        chest, head = self.read_chest_and_head_transforms()
        return np.array([chest[:3] @ (*(self.shoulder_centre + _CHEST_DROP), 1), head[:3] @ (*self.eye_position, 1)])


class StagingSampler:
    """Builds the `Staging` of `armature`, with a target for each of `references`."""

    def __init__(
        self, armature: Object, scene: Scene, bone_map: BoneMap, references: Mapping[str, TargetReference]
    ) -> None:
        self._armature, self._scene, self._landmarks = armature, scene, _CharacterLandmarks(armature, bone_map)
        self._bones = list_base_pose_bones(self._landmarks.geometry)
        self._readers = {name: _create_target_position_reader(reference) for name, reference in references.items()}

    def sample_static_staging(self) -> Staging:
        """Return the scene as it is now, for a clip that has no place on the timeline."""
        return self._build_staging_from_samples(np.zeros(1), [self._read_current_scene_sample()])

    def sample_staging_over_take(
        self, speech: SpeechInput, aiming_intervals_s: Sequence[tuple[float, float]], follows_base_pose: bool
    ) -> SteppedTask[Staging]:
        """Sample the take coarsely, and at the motion's rate wherever something moves during `aiming_intervals_s`.

        With `follows_base_pose`, it is also sampled every `_BASE_POSE_INTERVAL_S` wherever the trunk's bones move.
        """
        first, last = math.floor(speech.frame_start), math.ceil(speech.frame_end)
        coarse_frames = [*range(first, last, max(round(_COARSE_INTERVAL_S * speech.fps), 1)), last]
        samples = yield from self._sample_scene_on_frames(coarse_frames)
        is_aiming = np.zeros(last - first + 1, bool)
        for interval_s in aiming_intervals_s:
            start, end = (max(round(speech.seconds_to_frame(time_s)) - first, 0) for time_s in interval_s)
            is_aiming[start : end + 1] = True
        step = max(int(speech.fps / FPS), 1)
        fine_frames = [
            frame
            for start, end in pairwise(coarse_frames)
            if not all(map(np.array_equal, samples[start], samples[end]))
            for frame in range(start + step, end, step)
            if is_aiming[frame - first]
        ]
        base_step = step * max(round(_BASE_POSE_INTERVAL_S * speech.fps / step), 1)
        fine_frames += [
            frame
            for start, end in pairwise(coarse_frames)
            if follows_base_pose and not np.array_equal(samples[start].basis_matrices, samples[end].basis_matrices)
            for frame in range(start + base_step, end, base_step)
            if not is_aiming[frame - first]
        ]
        samples |= yield from self._sample_scene_on_frames(fine_frames)
        frames = sorted(samples)
        motion_frames = np.array([speech.frame_to_seconds(frame) * FPS for frame in frames])
        return self._build_staging_from_samples(motion_frames, [samples[frame] for frame in frames])

    def _sample_scene_on_frames(self, frames: Sequence[int]) -> SteppedTask[dict[int, _SceneSample]]:
        """The takes and the user's current frame are restored before every yield."""
        scene, samples = self._scene, dict[int, _SceneSample]()
        while len(samples) < len(frames):
            user_frame, user_subframe = scene.frame_current, scene.frame_subframe
            try:
                with nla.temporarily_solo_take(self._armature, None):
                    deadline_s = math.inf
                    while len(samples) < len(frames) and time.perf_counter() < deadline_s:
                        scene.frame_set(frame := frames[len(samples)])
                        samples[frame] = self._read_current_scene_sample()
                        # The first evaluation also rebuilds the dependency graph, so the time slice starts after it.
                        deadline_s = min(deadline_s, time.perf_counter() + _TIME_SLICE_S)
            finally:
                scene.frame_set(user_frame, subframe=user_subframe)
            yield TaskStep("Following the targets", len(samples) / len(frames))
        return samples

    def _read_current_scene_sample(self) -> _SceneSample:
        pose_bones = compat.get_pose_bones(_get_evaluated_object(self._landmarks.armature_name))
        return _SceneSample(
            np.array([read_positions() for read_positions in self._readers.values()]).reshape(-1, 2, 3),
            np.array([pose_bones[bone].matrix_basis for bone in self._bones], np.float32),
            *self._landmarks.read_chest_and_head_transforms(),
        )

    def _build_staging_from_samples(self, motion_frames: Array, samples: Sequence[_SceneSample]) -> Staging:
        positions, basis_matrices, chest_to_world, head_to_world = map(np.array, zip(*samples, strict=True))
        world_to_chest, landmarks = np.linalg.pinv(chest_to_world), self._landmarks
        body_to_motion = _build_affine_matrix(
            ARM_LENGTH_M * np.eye(3), _REFERENCE_SHOULDER_CENTRE - ARM_LENGTH_M * landmarks.shoulder_centre
        )
        targets = {name: Target(*positions[:, index].swapaxes(0, 1)) for index, name in enumerate(self._readers)}
        base_pose = BasePose(
            self._bones, basis_matrices, world_to_chest, np.linalg.pinv(head_to_world), landmarks.eye_position
        )
        return Staging(targets, motion_frames, body_to_motion @ world_to_chest, base_pose=base_pose)


def _create_target_position_reader(reference: TargetReference) -> Callable[[], Array]:
    """Return a function that reads where to point and where to look, as 2 x 3 world positions.

    A character has its chest and its eyes, a bone its head, and any other object the centre of its bounding box.
    """
    obj = bpy.data.objects[reference.object_name]
    if obj.type == "ARMATURE" and not reference.bone_name:
        with suppress(CospeechError):  # It is not a humanoid.
            return _CharacterLandmarks(obj, get_bone_map(obj)).read_chest_and_eye_positions

    def read_target_positions() -> Array:
        evaluated = _get_evaluated_object(reference.object_name)
        if reference.bone_name:
            local_position = np.array(compat.get_pose_bones(evaluated)[reference.bone_name].head)
        else:
            local_position = np.mean(evaluated.bound_box, axis=0)
        return np.tile(_read_object_world_matrix(evaluated)[:3] @ (*local_position, 1), (2, 1))

    return read_target_positions


def _read_object_world_matrix(obj: Object) -> Array:
    """An object that is disabled in the viewport is not evaluated, so its `matrix_world` may be out of date."""
    if obj.is_evaluated:
        return np.array(obj.matrix_world)
    if not obj.parent:
        return np.array(obj.matrix_basis)
    parent_matrix = _read_object_world_matrix(_get_evaluated_object(obj.parent.name))
    return parent_matrix @ np.array(obj.matrix_parent_inverse @ obj.matrix_basis)


def _get_evaluated_object(name: str) -> Object:
    if not (obj := bpy.data.objects.get(name)):
        raise CospeechError(f"'{name}' was renamed or deleted during the run. Nothing was changed.")
    return obj.evaluated_get(bpy.context.evaluated_depsgraph_get())


def _build_affine_matrix(linear: Array, translation: Array) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, translation
    return matrix
