"""The Blender backend of a batch: it generates clips for a character, and shots from their timelines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import bpy
from bpy.types import Action, Object, Scene

from ...batch import tasks
from ...batch.lines import BatchLine, LineOutcome, canonicalize_path, split_into_chunks
from ...batch.output_manifests import (
    find_legacy_output_manifest,
    hash_batch_line_inputs,
    list_user_model_pack_files,
    read_output_manifest,
    write_output_with_manifest,
)
from ...core.errors import CospeechError
from ...core.files import write_atomically
from ...core.outputs import hash_file
from ...core.types import Progress
from ...engine.jobs import Job, JobResult
from .. import compat, properties
from ..engine import client, interpreter, packs
from ..generation import generate
from ..rig.pose_check import report_limbs_not_following_curves
from ..sequencer import sound, subtitles
from ..sequencer.strips import get_scene_fps
from . import actions, clip_actions, export, idle, migration, playback, shots
from .clips import PreparedClip, hash_characters_in_blend_file, prepare_batch_animation_clips


def run_batch_task_in_blender(
    lines: Sequence[BatchLine], options: tasks.BatchOptions, progress: Progress
) -> Iterator[LineOutcome]:
    """Generate the lines of one task, replacing the open file with their .blend. The add-on must be registered."""
    blend_path = lines[0].blend
    assert blend_path
    if not all(line.audio for line in lines):
        return _generate_takes_for_shot_file(lines, blend_path, options, progress)
    if lines[0].format == "blend":
        return _generate_actions_into_blend_file(lines, blend_path, options, progress)
    return _generate_and_export_batch_clips(lines, blend_path, options, progress)


def _generate_and_export_batch_clips(
    lines: Sequence[BatchLine], blend_path: Path, options: tasks.BatchOptions, progress: Progress
) -> Iterator[LineOutcome]:
    clips, failures = prepare_batch_animation_clips(lines, blend_path)
    yield from failures
    scene = compat.get_context_scene()
    objects_by_name = {obj.name: obj for obj in scene.objects}  # Exporting may rename the armatures.
    # Exporting a control rig also moves its meshes to another armature, so they are listed first.
    armatures = {objects_by_name[clip.armature_name] for clip in clips.values()}
    owners = {armature: playback.list_animatable_data_blocks(armature) for armature in armatures}
    for armature in armatures:
        playback.reset_character_leftover_pose(armature)
        playback.stop_character_animation(armature)

    def export_generated_clip(line: BatchLine, job: Job, result: JobResult) -> LineOutcome:
        assert result.curves
        armature = objects_by_name[clips[line].armature_name]
        action, outcome = _create_clip_action(line, clips[line], armature, result)
        idle.apply_idle_pose(armature, clips[line].idle_pose)
        for owner in (armature, *owners[armature]):
            playback.play_action_exclusively(owner, None)
        playback.assign_clip_action(armature, action, owners[armature])
        scene.frame_start, scene.frame_end = result.curves.frame_start, result.curves.frame_end
        outcome = replace(outcome, action=line.name)
        dependencies = _list_model_and_library_files([job.model])
        has_face = any(curve.part == "face" for curve in (*result.curves.curves, *result.curves.property_curves))
        with write_output_with_manifest(
            line.output, {hash_batch_line_inputs(line): outcome}, dependencies, options.overwrite
        ) as path:
            if line.format == "npz":
                result.checked_motion().save(path)
            else:
                export.export_animation(armature, path, line.name, line.meshes, has_face)
        scene.frame_set(scene.frame_start)  # The face returns to rest, in case the next clip does not key it.
        return outcome

    execute_request = _make_engine_generation_callback(clips, options.dry_run, progress)
    yield from tasks.generate_motion_for_batch_lines(
        list(clips), lambda line: clips[line].job, execute_request, export_generated_clip
    )


def _generate_actions_into_blend_file(
    lines: Sequence[BatchLine], blend_path: Path, options: tasks.BatchOptions, progress: Progress
) -> Iterator[LineOutcome]:
    """Generate one action per line in a common output .blend.

    An output that only batches have written is rebuilt from the character's file, and its actions are appended. An
    output that a user has saved is updated in place.
    """
    output = lines[0].output
    is_character_file = canonicalize_path(output) == canonicalize_path(blend_path)
    is_batch_owned = read_output_manifest(output) is not None and not is_character_file
    is_user_owned = output.is_file() and output.stat().st_size > 0 and not is_batch_owned
    initial_digest = hash_file(output)
    source_path, other_path = (output, blend_path) if is_user_owned else (blend_path, output)
    format1_manifest = find_legacy_output_manifest(output) if is_batch_owned or is_user_owned else None
    other_character_digests = hash_characters_in_blend_file(lines, other_path) if format1_manifest else {}
    clips, failures = prepare_batch_animation_clips(lines, source_path)
    yield from failures
    if is_batch_owned:
        actions.append_batch_actions_from_blend(output)
    previous_actions = actions.index_batch_actions_by_line_name()
    changed_names = migration.migrate_batch_action_metadata(
        clips, previous_actions, format1_manifest, other_character_digests
    )
    outcomes: dict[str, LineOutcome] = {}

    def prepare_job_unless_action_is_kept(line: BatchLine) -> Job | LineOutcome:
        previous = actions.get_outcome_if_action_is_kept(
            line, previous_actions.get(line.name), clips[line].inputs, line.name in changed_names, options.regenerate
        )
        return previous if previous and not options.should_regenerate_finished_line(previous) else clips[line].job

    def store_generated_clip_as_action(line: BatchLine, _job: Job, result: JobResult) -> LineOutcome:
        clip = clips[line]
        action, outcome = _create_clip_action(line, clip, bpy.data.objects[clip.armature_name], result)
        return actions.store_action_for_batch_line(action, previous_actions.get(line.name), outcome, clip.inputs)

    def report_overall_progress(stage: str, _progress_fraction: float) -> None:
        progress(stage, len(outcomes) / len(lines))

    interruption = None
    try:
        execute_request = _make_engine_generation_callback(clips, options.dry_run, report_overall_progress)
        for chunk in split_into_chunks(list(clips)):
            for outcome in tasks.generate_motion_for_batch_lines(
                chunk, prepare_job_unless_action_is_kept, execute_request, store_generated_clip_as_action
            ):
                outcomes[outcome.name] = outcome
            if len(outcomes) < len(clips):  # Outcomes are yielded only after the file is saved.
                print(f"{len(outcomes)} of {len(clips)} lines of {output.name}", flush=True)
    except KeyboardInterrupt as error:  # Save the finished actions first.
        interruption = error

    if hash_file(output) != initial_digest:
        raise CospeechError(f"{output} was saved by somebody else during the run, so it is left unchanged. Run again.")
    finished = [line for line in lines if line.name in outcomes and outcomes[line.name].status in ("made", "skipped")]
    if is_user_owned and any(outcome.status == "made" for outcome in outcomes.values()):
        with write_atomically(output) as path:
            shots.save_blend_copy(path)
    elif finished and not is_user_owned and not options.dry_run:
        if len(lines) == 1:
            _set_up_clip_playback(lines[0], clips[lines[0]])
        recorded_outcomes = {hash_batch_line_inputs(line): outcomes[line.name] for line in finished}
        dependencies = _list_model_and_library_files({clips[line].job.model for line in finished})
        with write_output_with_manifest(output, recorded_outcomes, dependencies, options.overwrite) as path:
            shots.save_blend_copy(path)
    yield from outcomes.values()
    if interruption:
        raise interruption


def _set_up_clip_playback(line: BatchLine, clip: PreparedClip) -> None:
    """Assign the line's action, add its sound and set the scene's frame range to it."""
    assert line.audio
    scene = compat.get_context_scene()
    armature, action = bpy.data.objects[clip.armature_name], actions.index_batch_actions_by_line_name()[line.name]
    playback.assign_clip_action(armature, action, playback.list_animatable_data_blocks(armature))
    if armature.data and armature.data.is_editable:
        compat.get_armature_data(armature).pose_position = "POSE"
    sound.add_sound_strip(scene, line.audio, round(clip.job.lead_in_s * get_scene_fps(scene)))
    scene.frame_start, scene.frame_end = round(action.frame_range[0]), round(action.frame_range[1])


def _generate_takes_for_shot_file(
    lines: Sequence[BatchLine], blend_path: Path, options: tasks.BatchOptions, progress: Progress
) -> Iterator[LineOutcome]:
    """Each line is one character of the shot. The output is written only if all of them succeed."""
    shots.open_blend_file(blend_path)
    scene = compat.get_context_scene()
    outcomes: dict[str, LineOutcome] = {}
    dependencies = {Path(bpy.path.abspath(data.filepath, library=data.library)) for data in bpy.data.sounds}
    armature = None
    for line in lines:
        armature = shots.find_armature(line.armature)
        overrides = line.settings | ({"text": _store_literal_text_as_text_block(scene, line)} if line.text else {})
        settings = properties.read_character_settings(armature, **overrides)
        overrides["seed"] = line.derive_take_seed(settings.seed)
        # These checks let a dry run report an unknown model or style, and a missing sound.
        packs.open_model_pack_manifest(settings.model).get_style_index(settings.style)
        if not line.audio and (reason := sound.explain_missing_sound(scene, settings.sound)):
            raise CospeechError(reason)
        if isinstance(text_source := subtitles.read_transcript_source(scene, settings.text), Path):
            dependencies.add(text_source)
        dependencies |= _list_model_and_library_files([packs.resolve_model_pack_name_or_path(settings.model)])
        outcome = LineOutcome(line.name, "to make", str(line.output), seed=overrides["seed"])
        if not options.dry_run:
            if line.audio:
                overrides["sound"] = sound.add_sound_strip(scene, line.audio, scene.frame_start).name
            result = generate.generate_take(armature, scene, None, progress, **overrides)
            outcome = replace(
                outcome,
                status="made",
                action=result.actions[0].name,
                frames=scene.frame_end - scene.frame_start + 1,
                fps=round(get_scene_fps(scene), 3),
                message=" ".join(result.notes),
            )
        outcomes[hash_batch_line_inputs(line)] = outcome
    if not options.dry_run:
        with write_output_with_manifest(lines[0].output, outcomes, dependencies, options.overwrite) as path:
            shots.save_render_or_export_open_scene(armature, path, lines[0].name)
    yield from outcomes.values()


def _store_literal_text_as_text_block(scene: Scene, line: BatchLine) -> str:
    """Literal text from a sheet is stored in a new text block, unless it names a text source of the shot."""
    if isinstance(line.text, Path) or line.text in subtitles.list_transcript_source_choices(scene):
        return str(line.text)
    text_block = bpy.data.texts.new(line.name)
    text_block.write(line.text)
    return text_block.name


def _list_model_and_library_files(models: Iterable[str]) -> set[Path]:
    """Return the files of the user's packs and the linked libraries, which can change while the open file does not."""
    pack_files = {path for model in models for path in list_user_model_pack_files(model)}
    return pack_files | {Path(bpy.path.abspath(library.filepath)) for library in bpy.data.libraries}


def _create_clip_action(
    line: BatchLine, clip: PreparedClip, armature: Object, result: JobResult
) -> tuple[Action, LineOutcome]:
    assert result.curves
    job, curves, fps = clip.job, result.curves, get_scene_fps(compat.get_context_scene())
    assert job.target
    result = replace(
        result, notes=(*result.notes, *clip.notes, *report_limbs_not_following_curves(armature, job.target, curves))
    )
    padding_s = job.lead_in_s, job.tail_s
    action = clip_actions.create_clip_action_over_idle_pose(armature, curves, clip.idle_pose, line.name, padding_s, fps)
    return action, tasks.make_successful_line_outcome(line, job, result, curves.frame_end - curves.frame_start + 1, fps)


def _make_engine_generation_callback(
    clips: dict[BatchLine, PreparedClip], dry_run: bool, progress: Progress
) -> tasks.GenerateFunction | None:
    """Return a function that runs requests in the engine process, or None if nothing is to be generated."""
    if dry_run or not clips:
        return None
    interpreter.get_engine_python()  # Fails the whole task at once if the engine is not set up.
    device = next(iter(clips.values())).device
    return lambda request: client.submit_engine_request(replace(request, device=device)).wait_for_engine_result(
        progress
    )
