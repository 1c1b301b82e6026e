"""Learns a style from a character's animation and the speech on the timeline."""

import math
from typing import Any

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...core.errors import CospeechError
from ...core.motion import Motion
from ...core.skeleton import FPS
from ...core.types import Progress, ignore_progress
from ...engine.style_request import LearnStyleRequest
from .. import properties
from ..animation import nla
from ..engine import packs
from ..engine.client import submit_and_await_engine_reply
from ..rig.armature import read_armature_poses_as_motion
from ..rig.mapping import get_bone_map
from ..sequencer.speech_input import read_speech_from_sequencer_strips
from ..task_runner import SteppedTask, TaskStep, run_task_to_completion

_FRAMES_PER_STEP = 16


def learn_style_from_armature(
    armature: Object,
    scene: Scene,
    style_name: str,
    overrides: dict[str, Any] | None = None,
    progress: Progress = ignore_progress,
) -> str:
    """Run `learn_style_in_steps` and block until it is done."""
    return run_task_to_completion(learn_style_in_steps(armature, scene, style_name, overrides), progress)


def learn_style_in_steps(
    armature: Object, scene: Scene, style_name: str, overrides: dict[str, Any] | None = None
) -> SteppedTask[str]:
    """Train a style, select it on the character, and return the name of the user's pack that holds it.

    `overrides` replace values of the training preset.
    """
    settings = properties.read_character_settings(armature)
    style_name, armature_name = style_name.strip(), armature.name
    base_model, output_model = packs.choose_style_base_and_output_packs(settings.model)
    existing_styles = packs.open_model_pack_manifest(base_model).styles
    if not style_name or style_name.casefold() in map(str.casefold, existing_styles):
        raise CospeechError(f"Give the style a name other than {', '.join(existing_styles)}.")
    bone_map = get_bone_map(armature)
    animation_start, animation_end = _get_animated_frame_range(armature)
    speech = yield from read_speech_from_sequencer_strips(scene, settings.sound, settings.text, settings.speaker)
    start, end = max(speech.frame_start, animation_start), min(speech.frame_end, animation_end)
    if end <= start:
        raise CospeechError(f"The animation of '{armature_name}' and the speech play at different times. Line them up.")
    frames = np.arange(start, end, speech.fps / FPS)
    batches: list[Motion] = []
    for frame_batch in np.array_split(frames, math.ceil(len(frames) / _FRAMES_PER_STEP)):
        batches.append(read_armature_poses_as_motion(armature, bone_map, frame_batch.tolist()))
        yield TaskStep("Reading the animation", len(batches) * _FRAMES_PER_STEP / len(frames))
    leg_batches = [batch.lower_body.positions for batch in batches if batch.lower_body]
    request = LearnStyleRequest(
        base_model=packs.resolve_model_pack_name_or_path(base_model),
        style_name=style_name,
        output_directory=packs.get_path_of_user_model_pack(output_model),
        voice=speech.voice,
        vectors=np.concatenate([batch.vectors for batch in batches]),
        start_s=speech.frame_to_seconds(start),
        device=settings.device,
        overrides=overrides,
        lower_body=np.concatenate(leg_batches) if leg_batches else None,
    )
    yield from submit_and_await_engine_reply(request, is_background=True)
    # Looked up again by name, since an undo during training invalidates `armature`.
    if current_armature := bpy.data.objects.get((armature_name, None)):
        new_settings = properties.read_character_settings(current_armature, model=output_model, style=style_name)
        properties.store_character_settings(current_armature, new_settings)
    return output_model


def _get_animated_frame_range(armature: Object) -> tuple[float, float]:
    animation = armature.animation_data
    frames = [frame for strip in nla.list_user_nla_strips(armature) for frame in (strip.frame_start, strip.frame_end)]
    frames += animation.action.frame_range[:] if animation and animation.action else ()
    if not frames:
        raise CospeechError(f"'{armature.name}' has no animation to learn from. Bake any constraints to an action.")
    return min(frames), max(frames)
