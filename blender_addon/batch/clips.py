"""Preparation of a batch's lines for a character: each line's job, idle pose and inputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from bpy.types import Object

from ...batch import tasks
from ...batch.lines import BatchLine, LineOutcome
from ...core.direction import Staging
from ...core.errors import CospeechError
from ...core.settings import Settings
from ...engine.jobs import Job, RigTarget
from ...retarget.curves import KeyingOptions
from .. import compat, properties
from ..engine import packs
from ..generation import direction, staging
from ..sequencer.strips import get_scene_fps
from ..task_runner import run_task_to_completion
from . import idle, shots
from .inputs import ActionInputs, hash_character_rig_and_settings, hash_clip_inputs

DEFAULT_LEAD_IN_S = 0.5
DEFAULT_TAIL_S = 0.75


@dataclass(frozen=True, eq=False)
class PreparedClip:
    """A line combined with the data of its character. It holds no Blender data, so it survives reloading the file."""

    armature_name: str
    device: str
    job: Job
    idle_pose: idle.IdlePose
    character_digest: str
    inputs: ActionInputs
    notes: tuple[str, ...]
    """What the clip leaves to the user, for the report."""


def prepare_batch_animation_clips(
    lines: Sequence[BatchLine], blend_path: Path
) -> tuple[dict[BatchLine, PreparedClip], list[LineOutcome]]:
    """Return the clips of the valid lines and the failures of the others. `blend_path` is left open, unmodified."""

    @cache
    def read_retarget_target_and_idle_pose(
        armature_name: str,
        keying: KeyingOptions,
        idle_action: str,
        idle_frame: int | None,
        target_names: tuple[str, ...],
    ) -> tuple[idle.IdlePose, RigTarget, tuple[str, ...], Staging | None]:
        armature, scene = shots.find_armature(armature_name), compat.get_context_scene()
        target = run_task_to_completion(direction.map_and_probe_rig_for_retargeting(armature, keying, scene.frame_end))
        try:
            idle_data = idle.read_idle_pose(armature, scene, target, idle_action, idle_frame)
            return *idle_data, staging.read_static_staging_for_clip(armature, scene, target.bone_map, target_names)
        finally:
            shots.open_blend_file(blend_path)  # Reading the pose disables the armature's animation.

    def prepare_animation_clip_for_line(line: BatchLine) -> PreparedClip:
        armature, settings = _read_line_armature_and_settings(line)
        armature_name, character_digest = armature.name, hash_cached_character(armature.name, settings)
        model, fps = packs.resolve_model_pack_name_or_path(settings.model), get_scene_fps(compat.get_context_scene())
        keying = direction.build_keyframing_options(settings, fps, 0)
        target_names = run_task_to_completion(staging.list_target_names_in_text(line.text or ()))
        idle_pose, target, notes, clip_staging = read_retarget_target_and_idle_pose(
            armature_name, keying, line.idle, line.idle_frame, target_names
        )
        lead_in_s = DEFAULT_LEAD_IN_S if line.lead_in_s is None else line.lead_in_s
        tail_s = DEFAULT_TAIL_S if line.tail_s is None else line.tail_s
        job = tasks.build_generation_job_for_line(
            line, settings, model, round(lead_in_s * fps) / fps, round(tail_s * fps) / fps
        )
        digest = hash_clip_inputs(line, character_digest, model)
        inputs = ActionInputs(digest, idle_pose.source_pose | staging.list_target_offsets_by_name(clip_staging))
        clip_direction = replace(idle_pose.pin_clip_ends_to_idle_pose(job.direction), staging=clip_staging)
        job = replace(job, direction=clip_direction, target=target)
        return PreparedClip(armature_name, settings.device, job, idle_pose, character_digest, inputs, notes)

    hash_cached_character = cache(_hash_named_character)
    shots.open_blend_file(blend_path)
    results = {line: tasks.call_or_return_failed_outcome(line, prepare_animation_clip_for_line) for line in lines}
    clips = {line: result for line, result in results.items() if isinstance(result, PreparedClip)}
    return clips, [result for result in results.values() if isinstance(result, LineOutcome)]


def hash_characters_in_blend_file(lines: Sequence[BatchLine], blend_path: Path) -> dict[BatchLine, str]:
    """Open `blend_path`, and return `PreparedClip.character_digest` for each line whose character it contains."""
    shots.open_blend_file(blend_path)
    digests: dict[BatchLine, str] = {}
    hash_cached_character = cache(_hash_named_character)
    for line in lines:
        with suppress(CospeechError):
            armature, settings = _read_line_armature_and_settings(line)
            digests[line] = hash_cached_character(armature.name, settings)
    return digests


def _read_line_armature_and_settings(line: BatchLine) -> tuple[Object, Settings]:
    armature = shots.find_armature(line.armature)
    properties.require_editable_armature(armature)
    return armature, properties.read_character_settings(armature, **line.settings)


def _hash_named_character(armature_name: str, settings: Settings) -> str:
    return hash_character_rig_and_settings(
        shots.find_armature(armature_name), settings, get_scene_fps(compat.get_context_scene())
    )
