"""Generates takes from the timeline. The operators, the Blender command and scripts all use these functions.

A stepped task runs modally in a window, or blocks through `run_task_to_completion`. On failure it raises CospeechError
and leaves the scene unchanged.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bpy.types import Action, Object, Scene

from ...core.direction import Direction
from ...core.errors import CospeechError
from ...core.gestures import HEAD_TAGS
from ...core.settings import Settings
from ...core.skeleton import FPS
from ...core.speech import Tag
from ...core.types import Progress, ignore_progress
from ...engine.jobs import Job, JobResult, RigTarget
from ...engine.requests import GenerateRequest, RetargetRequest
from .. import compat, properties
from ..animation import annotations, blocking, draft, editing, keyframes, migration, nla, takes
from ..animation.annotations import GestureOverride
from ..animation.draft import DraftLayer
from ..animation.stacks import TAKE_ID_KEY
from ..engine import packs
from ..engine.client import submit_and_await_engine_reply
from ..properties import TakeProperties, get_armature_addon_properties
from ..rig.armature import split_pose_bone_data_path
from ..rig.face import list_face_setup_warnings
from ..rig.pose_check import report_limbs_not_following_curves
from ..sequencer import casting, markers, speech_records
from ..sequencer.speech_input import SpeechInput, describe_characters_sharing_speech, read_speech_from_sequencer_strips
from ..sequencer.speech_records import SpeechRecord
from ..sequencer.strips import get_scene_fps
from ..task_runner import SteppedTask, TaskStep, run_task_to_completion
from .direction import (
    build_keyframing_options,
    map_and_probe_rig_for_retargeting,
    pin_poses_at_frame_range_ends,
    read_gesture_controls_from_scene,
)
from .direction_moves import anchor_directions_in_frame_range

MIN_FRAME_SPAN = 2


@dataclass(frozen=True)
class GenerationOutcome:
    """The new actions, one for each character, and the notes to show to the user."""

    actions: tuple[Action, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TakePlan:
    """What is needed to turn an engine result into a take."""

    armature: Object
    settings: Settings
    target: RigTarget
    notes: tuple[str, ...] = ()
    requests: tuple[Tag, ...] = ()
    """The gestures that markers request."""
    redo_take_id: str = ""
    """Identifies the take in which a range is regenerated. Empty for a new take."""
    gesture_overrides: Sequence[GestureOverride] = ()
    speech_record: SpeechRecord | None = None
    store_layers: Callable[[Sequence[DraftLayer]], tuple[Action, list[str]]] | None = None
    """If set, it stores the generated keys instead of adding or patching a take, and returns the action and notes."""


def generate_take(
    armature: Object,
    scene: Scene,
    frames: tuple[int, int] | None = None,
    progress: Progress = ignore_progress,
    **overrides: Any,
) -> GenerationOutcome:
    """Run `generate_take_in_steps` and block until it is done."""
    return run_task_to_completion(generate_take_in_steps(armature, scene, frames, **overrides), progress)


def generate_dialogue_takes(scene: Scene, progress: Progress = ignore_progress, **overrides: Any) -> GenerationOutcome:
    """Run `generate_dialogue_takes_in_steps` and block until it is done."""
    return run_task_to_completion(generate_dialogue_takes_in_steps(scene, **overrides), progress)


def generate_take_in_steps(
    armature: Object, scene: Scene, frames: tuple[int, int] | None = None, **overrides: Any
) -> SteppedTask[GenerationOutcome]:
    """Add a take or, with `frames`, regenerate that range of the take that plays there.

    `overrides` are fields of `Settings`. The other fields come from the panel.
    """
    task = _generate_take_with_current_speakers(armature, scene, frames, overrides)
    return casting.run_task_with_characters_cast_by_name(scene, overrides.get("text"), task)


def _generate_take_with_current_speakers(
    armature: Object, scene: Scene, frames: tuple[int, int] | None, overrides: dict[str, Any]
) -> SteppedTask[GenerationOutcome]:
    settings, redo_take_id, notes = properties.read_character_settings(armature, **overrides), "", ()
    gesture_overrides: list[GestureOverride] = []
    validate_armature_and_migrate_takes(armature, scene)
    if frames:
        if frames[1] - frames[0] < MIN_FRAME_SPAN:
            raise CospeechError(f"Frames {frames[0]} to {frames[1]} leave nothing to redo. Give a longer range.")
        if match := takes.find_take_to_regenerate_in_range(armature, frames):
            take, take_frames = match
            assert take.action
            # The panel shows the settings of the active take, which is the topmost.
            if take != takes.list_playing_or_baked_takes(armature)[-1]:
                settings = replace(Settings.from_json(take.settings), **overrides)
            if take_frames != frames:
                notes = (f"Only the frames of '{take.name}' were redone. Another take plays in the rest of the range.",)
            frames, redo_take_id = take_frames, take.action[TAKE_ID_KEY]
            gesture_overrides = annotations.read_gesture_overrides(take.action)
    plan, job = yield from prepare_take_generation_job(
        armature, scene, settings, frames, redo_take_id, gesture_overrides
    )
    plan = replace(plan, notes=(*plan.notes, *notes))
    return (yield from run_jobs_and_store_takes(scene, [plan], [job]))


def generate_dialogue_takes_in_steps(scene: Scene, **overrides: Any) -> SteppedTask[GenerationOutcome]:
    """Add a take to each armature whose `sound` or `speaker` is set, each with a different seed."""
    task = _generate_dialogue_takes_with_current_speakers(scene, overrides)
    return casting.run_task_with_characters_cast_by_name(scene, overrides.get("text"), task)


def _generate_dialogue_takes_with_current_speakers(
    scene: Scene, overrides: dict[str, Any]
) -> SteppedTask[GenerationOutcome]:
    armatures = properties.list_armatures_with_assigned_speech(scene)
    if not armatures:
        raise CospeechError("No character has a voice of its own. For each, choose its Speech or its Speaker.")
    plans: list[TakePlan] = []
    jobs: list[Job] = []
    for armature in armatures:
        validate_armature_and_migrate_takes(armature, scene)
        settings = properties.read_character_settings(armature, **overrides)
        # Characters with the same seed would sway in unison, and a repeated run should give new motion.
        reserved_seeds = {plan.settings.seed for plan in plans}
        if settings.seed in reserved_seeds or (
            get_armature_addon_properties(armature).takes and "seed" not in overrides
        ):
            settings = replace(settings, seed=takes.find_unused_seed(armature, settings.seed, reserved_seeds))
        plan, job = yield from prepare_take_generation_job(armature, scene, settings)
        plans.append(plan)
        jobs.append(job)
    shared_voice_notes = describe_characters_sharing_speech(
        scene, {plan.armature.name: plan.settings for plan in plans}
    )
    plans[0] = replace(plans[0], notes=(*plans[0].notes, *shared_voice_notes))
    return (yield from run_jobs_and_store_takes(scene, plans, jobs))


def import_motion_as_take(
    armature: Object, scene: Scene, path: str | Path, **overrides: Any
) -> SteppedTask[GenerationOutcome]:
    """Retarget the motion file `path` to a new take that starts on the scene's first frame."""
    validate_armature_and_migrate_takes(armature, scene)
    settings = properties.read_character_settings(armature, **overrides)
    keying = build_keyframing_options(settings, get_scene_fps(scene), scene.frame_start)
    target = yield from map_and_probe_rig_for_retargeting(armature, keying, scene.frame_end)
    target, notes = blocking.exclude_user_animated_lower_body(armature, target)
    result = yield from submit_and_await_engine_reply(RetargetRequest(Path(path).absolute(), target))
    return (
        yield from _store_generated_results_as_takes(scene, [TakePlan(armature, settings, target, notes)], [result])
    )


def run_jobs_and_store_takes(
    scene: Scene, plans: Sequence[TakePlan], jobs: Sequence[Job]
) -> SteppedTask[GenerationOutcome]:
    """Generate `jobs` in the engine, and add or patch a take for each of `plans`."""
    results = yield from submit_and_await_engine_reply(GenerateRequest(tuple(jobs), plans[0].settings.device))
    return (yield from _store_generated_results_as_takes(scene, plans, results))


def require_animatable_armature(armature: Object, scene: Scene) -> None:
    """Raise CospeechError if `armature` is not in `scene`, or if a take could not be added to it or would not play."""
    if armature not in scene.objects.values():
        raise CospeechError(f"'{armature.name}' is not in the scene, or was deleted from it. Nothing was changed.")
    editing.require_editable_takes(armature)
    nla.require_playable_nla(armature)


def validate_armature_and_migrate_takes(armature: Object, scene: Scene) -> None:
    """Check `armature`, and migrate its takes, since their ranges and the user's keys are read from the stamps."""
    require_animatable_armature(armature, scene)
    if migration.has_legacy_format_takes(armature):
        editing.rebuild_take_nla_tracks(armature, scene)


def get_take_by_id(armature: Object, take_id: str) -> TakeProperties:
    """Return the take whose action has `take_id`. A task keeps the identifier, since the list may change meanwhile."""
    for take in get_armature_addon_properties(armature).takes:
        if take.action and take.action.get(TAKE_ID_KEY) == take_id:
            return take
    raise CospeechError("The take was deleted while a range of it was being redone. Nothing was changed.")


def _clamp_frame_range_to_speech(frames: tuple[int, int], speech: SpeechInput) -> tuple[int, int]:
    speech_start, speech_end = math.floor(speech.frame_start), math.ceil(speech.frame_end)
    start, end = max(frames[0], speech_start), min(frames[1], speech_end)
    if end - start < MIN_FRAME_SPAN:
        raise CospeechError(f"There is no sound in that range. It plays from frame {speech_start} to {speech_end}.")
    return start, end


def read_character_speech(
    armature: Object, scene: Scene, settings: Settings
) -> SteppedTask[tuple[SpeechInput, SpeechRecord]]:
    """Return the speech that `settings` select, for the engine and as the record that a take keeps of it."""
    other_sounds = speech_records.list_other_characters_sounds(armature, scene, settings.sound)
    speech = yield from read_speech_from_sequencer_strips(
        scene, settings.sound, settings.text, settings.speaker, other_sounds
    )
    assert isinstance(speech.voice.audio, tuple)
    clip_names = {clip.name for clip in speech.voice.audio}
    ignored_recordings = speech_records.list_recordings_without_clips(scene, settings.sound, clip_names)
    record = speech_records.build_speech_record(armature, scene, settings, ignored_recordings)
    if not record.pieces:
        raise CospeechError("The sound strips were removed while they were being read. Nothing was changed.")
    return speech, record


def prepare_take_generation_job(
    armature: Object,
    scene: Scene,
    settings: Settings,
    frames: tuple[int, int] | None = None,
    redo_take_id: str = "",
    gesture_overrides: Sequence[GestureOverride] = (),
) -> SteppedTask[tuple[TakePlan, Job]]:
    """Read the speech, the rig and the direction. With `redo_take_id`, the job continues that take around `frames`."""
    require_animatable_armature(armature, scene)
    pack = packs.open_model_pack_manifest(settings.model)
    for style in (settings.style, settings.blend_style):
        pack.get_style_index(style)  # raises for an unknown style before any slow work
    speech, speech_record = yield from read_character_speech(armature, scene, settings)
    if frames:
        frames = _clamp_frame_range_to_speech(frames, speech)
    yield TaskStep("Reading the character", 0.0)
    keying = build_keyframing_options(settings, speech.fps, speech.frame_start, frames)
    keying = replace(keying, pinned_frames=tuple(pin.frame for pin in get_armature_addon_properties(armature).pins))
    target = yield from map_and_probe_rig_for_retargeting(armature, keying, speech.frame_end)
    target, lower_body_notes = blocking.exclude_user_animated_lower_body(armature, target)
    yield TaskStep("Reading the character", 0.5)
    direction = yield from read_gesture_controls_from_scene(armature, scene, settings, speech, target.bone_map)
    direction = replace(direction, lower_body=direction.lower_body and "lower_body" in target.keying.parts)
    direction = _apply_gesture_overrides(direction, gesture_overrides, speech)
    if redo_take_id:
        direction = _pin_poses_around_regenerated_range(
            direction, armature, get_take_by_id(armature, redo_take_id), speech, target
        )
    job = Job(speech.voice, packs.resolve_model_pack_name_or_path(settings.model), direction, target)
    covered_ranges = [
        (speech.frame_start, speech.frame_end),
        *(take.frames for take in takes.list_playing_or_baked_takes(armature)),
    ]
    notes = [*speech.notes, *lower_body_notes]
    notes += markers.explain_unperformed_gesture_markers(
        armature, scene, settings.speaker, frames or (-math.inf, math.inf), covered_ranges
    )
    if settings.face:
        notes += list_face_setup_warnings(armature, target.face)
    if target.bone_map.uncertain_roles:
        notes.append(f"Some bones of '{armature.name}' are a guess. Check them under Bone Mapping.")
    return TakePlan(
        armature, settings, target, tuple(notes), direction.tags, redo_take_id, gesture_overrides, speech_record
    ), job


def _apply_gesture_overrides(
    direction: Direction, overrides: Sequence[GestureOverride], speech: SpeechInput
) -> Direction:
    """Request `overrides` instead of the tags that start on their frames. Looks stay. Only `rest` removes a nod."""
    requests = [
        Tag(name, speech.frame_to_seconds(start), speech.frame_to_seconds(end)) for name, start, end in overrides
    ]
    half_frame_s = 0.5 / speech.fps
    tags = [
        tag
        for tag in direction.tags
        if tag.name == "look"
        or not any(
            request.start_s - half_frame_s <= tag.start_s < request.end_s
            and (request.name == "rest" or tag.name not in HEAD_TAGS)
            for request in requests
        )
    ]
    return replace(direction, tags=(*tags, *requests))


def _pin_poses_around_regenerated_range(
    direction: Direction, armature: Object, take: TakeProperties, speech: SpeechInput, target: RigTarget
) -> Direction:
    """Pin the take's poses on both sides of the range, except on frames that the take does not reach."""
    start, end = editing.measure_take_frame_range(armature, take)
    pinned = pin_poses_at_frame_range_ends(direction, armature, take, speech, target)
    pins = [
        pin for pin in pinned.pins if pin in direction.pins or start <= speech.seconds_to_frame(pin.frame / FPS) <= end
    ]
    return replace(pinned, pins=tuple(pins))


def _store_generated_results_as_takes(
    scene: Scene, plans: Sequence[TakePlan], results: Sequence[JobResult]
) -> SteppedTask[GenerationOutcome]:
    """Write unassigned actions in steps, then assign them all in the last step, so that cancelling changes nothing."""
    created_actions: list[Action] = []
    drafts: list[list[DraftLayer]] = []
    actions: list[Action] = []
    notes = [note for source in (*plans, *results) for note in source.notes]
    try:
        for plan, result in zip(plans, results, strict=True):
            require_animatable_armature(plan.armature, scene)
            drafts.append(
                (
                    yield from _write_result_to_unassigned_actions(
                        plan, result.raise_if_job_failed(), created_actions, notes
                    )
                )
            )
            assert result.curves
            notes += report_limbs_not_following_curves(plan.armature, plan.target, result.curves)
            yield TaskStep("Checking the pose", 1.0)
        for plan in plans:
            require_animatable_armature(plan.armature, scene)
        for plan, layers in zip(plans, drafts, strict=True):
            if plan.store_layers:
                action, take_notes = plan.store_layers(layers)
            elif plan.redo_take_id:
                take, frames = get_take_by_id(plan.armature, plan.redo_take_id), plan.target.keying.frame_range
                assert frames
                _require_take_has_keyed_channels(plan, take, layers[0])
                action, take_notes = takes.replace_frame_range_of_take(
                    plan.armature, scene, take, layers, frames, plan.settings
                )
            else:
                action, take_notes = (
                    layers[0].action,
                    takes.add_take_to_armature(plan.armature, scene, layers, plan.settings),
                )
            if (record := plan.speech_record) and not plan.store_layers:
                frames = plan.target.keying.frame_range or record.frames
                anchor_directions_in_frame_range(plan.armature, scene, plan.settings.speaker, record, frames)
            actions.append(action)
            notes += take_notes
    finally:
        for action in created_actions:
            keyframes.remove_action_if_unused(action)
        nla.remove_temporary_actions()
    return GenerationOutcome(tuple(actions), tuple(dict.fromkeys(notes)))


def _write_result_to_unassigned_actions(
    plan: TakePlan, result: JobResult, created_actions: list[Action], notes: list[str]
) -> SteppedTask[list[DraftLayer]]:
    """Every action is appended to `created_actions` on creation, for cleanup, and every note to `notes`."""
    assert result.curves
    assert result.motion
    keying, frames = plan.target.keying, (result.curves.frame_start, result.curves.frame_end)

    def convert_seconds_to_frame(time_s: float) -> float:
        return keying.start_frame + time_s * keying.fps

    curves, face_notes = blocking.exclude_user_animated_face_curves(plan.armature, result.curves, keying.fps)
    notes += face_notes
    layers = yield from draft.write_curves_to_unassigned_actions(plan.armature, curves, created_actions)
    words = draft.convert_word_times_to_frames(result.motion.words, convert_seconds_to_frame)
    draft.write_timed_words_to_action(
        layers[0].action, [word for word in words if frames[0] < word[2] and word[1] < frames[1]]
    )
    gestures = markers.list_performed_gesture_markers(result.motion, plan.requests, convert_seconds_to_frame, frames)
    markers.write_gesture_markers_to_action(layers[0].action, gestures)
    annotations.write_gesture_overrides(layers[0].action, plan.gesture_overrides)
    if plan.speech_record:
        speech_records.write_speech_record(layers[0].action, plan.speech_record)
    return layers


def _require_take_has_keyed_channels(plan: TakePlan, take: TakeProperties, patch: DraftLayer) -> None:
    """Raise CospeechError if the keyed parts or `ik` differ from the take's and need channels that it lacks."""
    take_keying, keying = (
        build_keyframing_options(settings, fps=1, start_frame=0)
        for settings in (Settings.from_json(take.settings), plan.settings)
    )
    keyed_paths = {fcurve.data_path for fcurve in compat.get_fcurves(take.action)}
    # A take may lack legs and face whatever its settings, because the user had animated them.
    missing_paths = [
        path for path, kind in patch.kinds.items() if kind in ("replaces", "adds") and path not in keyed_paths
    ]
    if missing_paths and (keying.parts, keying.ik) != (take_keying.parts, take_keying.ik):
        bone = split_pose_bone_data_path(missing_paths[0])[0]
        raise CospeechError(f"This take has no keys on '{bone}'. Generate a new take, or set Keys as they were.")
