"""The generate operator with the real engine: its result, regenerating a range, and interruptions."""

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat, status, task_runner
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.engine.client import submit_and_await_engine_reply
from cospeech.blender_addon.generation.generate import generate_take_in_steps
from cospeech.blender_addon.sequencer import markers, sound, speech_input
from cospeech.core.downloads import LANGUAGE_MODEL
from cospeech.core.errors import CospeechError
from cospeech.core.settings import SETTING_NAMES
from cospeech.core.skeleton import ARM_VECTORS
from cospeech.engine.jobs import Job
from cospeech.engine.requests import GenerateRequest

run_generate_operator = bpy.ops.cospeech.generate


def test_posed_arms_match_the_generated_vectors_from_the_strip_start(
    actor, add_speech_strip, measure_max_angle_degrees
):
    add_speech_strip(frame=41)
    assert run_generate_operator(model="seeg", seed=0, text="None", collisions=False) == {"FINISHED"}
    speech = task_runner.run_task_to_completion(
        speech_input.read_speech_from_sequencer_strips(actor.scene, text="None")
    )
    (result,) = task_runner.run_task_to_completion(submit_and_await_engine_reply(GenerateRequest((Job(speech.voice),))))
    vectors = result.motion.vectors
    assert (
        measure_max_angle_degrees(
            actor.sample_pose_vectors(41 + 2 * np.arange(len(vectors)))[:, ARM_VECTORS], vectors[:, ARM_VECTORS]
        )
        < 3
    )


def test_hinged_arms_follow_the_body_past_the_scene_end_and_no_step_leaves_a_temporary_scene(
    speaking_actor, measure_max_angle_degrees
):
    frames = list(range(1, 180, 6))
    run_generate_operator(collisions=False, tolerance=0, lower_body=False)  # as under the animated hips below
    upright_vectors = speaking_actor.sample_pose_vectors(frames)[:, ARM_VECTORS]
    bpy.ops.cospeech.delete_take()
    speaking_actor.scene.frame_end = 20
    speaking_actor.rig.data.bones["upper_arm.L"].use_inherit_rotation = False
    speaking_actor.rotate_bone("hips", 0.0, 1)
    speaking_actor.rotate_bone("hips", 1.0, 180)
    scene_counts = [
        len(bpy.data.scenes) for _ in generate_take_in_steps(speaking_actor.rig, speaking_actor.scene, ease_s=0)
    ]
    assert set(scene_counts) == {1}
    assert (
        measure_max_angle_degrees(speaking_actor.sample_pose_vectors(frames)[1:, ARM_VECTORS], upright_vectors[1:]) < 5
    )


def test_same_seed_reproduces_a_take_and_another_take_differs(speaking_actor):
    run_generate_operator(seed=0)
    first_keys = speaking_actor.read_keyframes()
    bpy.ops.cospeech.another_take()
    assert (speaking_actor.rig.cospeech.seed, len(speaking_actor.takes)) == (1, 2)
    assert speaking_actor.read_keyframes() != first_keys
    run_generate_operator(seed=0)
    assert speaking_actor.read_keyframes() == first_keys


def test_redo_range_rejects_a_part_that_the_take_lacks(speaking_actor):
    run_generate_operator(right_arm=False)
    before = speaking_actor.capture_state()
    with pytest.raises(RuntimeError, match="no keys on"):
        run_generate_operator(right_arm=True, frame_start=60, frame_end=130)
    assert speaking_actor.capture_state() == before


def test_missing_or_muted_sound_of_another_character_is_ignored(speaking_actor, add_speech_strip):
    other_strip = add_speech_strip(frame=300, channel=2)
    other_strip.mute, strip_name = True, compat.get_strips(speaking_actor.scene.sequence_editor)[0].name
    speech = task_runner.run_task_to_completion(
        speech_input.read_speech_from_sequencer_strips(
            speaking_actor.scene, strip_name, "None", other_sounds=[other_strip.name, "Gone"]
        )
    )
    assert (len(speech.voice.audio), speech.voice.others) == (1, ())


def test_rest_tag_is_not_ended_by_a_marker_for_another_character(actor):
    for name, frame in (("[rest]", 10), ("Ben: [shrug]", 20), ("Go on", 50)):
        actor.scene.timeline_markers.new(name, frame=frame)
    (tag,) = markers.read_gesture_tags_from_markers(actor.rig, actor.scene, "", float, 100)
    assert (tag.name, tag.start_s, tag.end_s) == ("rest", 10, 50)


def test_sound_added_to_a_muted_channel_is_audible(actor):
    actor.scene.sequence_editor_create().channels[1].mute = True
    sound.add_sound_strip(actor.scene, demo_scene.DEMO_AUDIO_PATH, 1)
    assert sound.explain_missing_sound(actor.scene) == ""


def test_every_setting_is_an_argument_with_a_tooltip(actor):
    arguments, panel = run_generate_operator.get_rna_type().properties, actor.rig.cospeech.bl_rna.properties
    assert all(arguments[name].description and panel[name].description for name in SETTING_NAMES)


@pytest.mark.parametrize(("model", "is_layered"), [("seeg", False), ("seeg", True), ("gestran", False)])
def test_redo_range_preserves_motion_outside_it_and_is_continuous_with_manual_edits(
    speaking_actor, measure_max_angle_degrees, model, is_layered
):
    if model == "gestran":
        pytest.importorskip("huggingface_hub")
        if not LANGUAGE_MODEL.find_local_directory():
            pytest.skip("needs GesTran's language model")
    if is_layered:
        speaking_actor.rotate_bone("chest", 0.4, 1)
    run_generate_operator(model=model, seed=0)
    for frame, angle in ((57, 1.9), (133, 1.6)):
        speaking_actor.sample_bone_rotations("hand.L", [frame])
        speaking_actor.rotate_bone("hand.L", angle / 2, frame)
        speaking_actor.rotate_bone("forearm.R", angle, frame)
    frames = np.arange(1, 181)
    is_outside = (frames <= 60) | (frames >= 130)
    keys, before = speaking_actor.read_keyframes(), speaking_actor.sample_pose_vectors(frames.tolist())
    run_generate_operator(model=model, seed=1, frame_start=60, frame_end=130)
    after = speaking_actor.sample_pose_vectors(frames.tolist())
    for channel, points in speaking_actor.read_keyframes().items():
        assert [key for key in points if not 60 <= key[0] <= 130] == [
            key for key in keys[channel] if not 60 <= key[0] <= 130
        ]
    assert measure_max_angle_degrees(after[is_outside], before[is_outside]) < 0.2
    assert measure_max_angle_degrees(after[~is_outside][:, ARM_VECTORS], before[~is_outside][:, ARM_VECTORS]) > 5
    for boundary_index in (59, 129):
        accelerations = [
            np.abs(np.diff(poses[boundary_index - 1 : boundary_index + 2], 2, axis=0)).max()
            for poses in (before, after)
        ]
        assert accelerations[1] < accelerations[0] + 0.1
    assert speaking_actor.read_keyframes(speaking_actor.takes[0].action) == keys


def test_range_without_a_take_creates_a_new_take(speaking_actor):
    run_generate_operator(frame_start=60, frame_end=130)
    assert speaking_actor.action.frame_range[:] == (60, 130)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"style": "Operatic"}, "no style 'Operatic'"),
        ({"model": "gone"}, "no model 'gone'"),
        ({"sound": "Channel 9"}, "no sound strip or channel"),
        ({"addressee": "Nobody"}, "not in the scene"),
        ({"frame_start": 900, "frame_end": 950}, "no sound in that range"),
        ({"frame_start": 50, "frame_end": 20}, "longer range"),
        (dict.fromkeys(("left_arm", "right_arm", "torso", "head", "lower_body", "face"), False), "nothing to key"),
    ],
)
def test_invalid_request_shows_its_error_in_the_panel_and_changes_nothing(speaking_actor, arguments, message):
    speaking_actor.rotate_bone("chest", 0.2, 1)
    before = speaking_actor.capture_state()
    with pytest.raises(RuntimeError, match=message):
        run_generate_operator(seed=7, **arguments)
    assert message in status.errors[0]
    assert speaking_actor.capture_state() == before


def test_poll_message_explains_why_the_operator_is_disabled(actor, add_speech_strip):
    with pytest.raises(RuntimeError, match="no sound strip"):
        run_generate_operator()
    add_speech_strip().mute = True
    with pytest.raises(RuntimeError, match="muted"):
        run_generate_operator()
    bpy.context.view_layer.objects.active = None
    with pytest.raises(RuntimeError, match="Select the character's armature"):
        run_generate_operator()


def test_active_mesh_resolves_to_its_armature(speaking_actor):
    bpy.context.view_layer.objects.active = speaking_actor.rig.children[0]
    run_generate_operator()
    assert len(speaking_actor.takes) == 1


def test_one_undo_restores_the_scene_exactly(speaking_actor):
    speaking_actor.rotate_bone("chest", 0.2, 1)
    speaking_actor.rotate_bone("head", 0.3)
    before = speaking_actor.capture_state()
    bpy.ops.ed.undo_push(message="Before")
    run_generate_operator("EXEC_DEFAULT", True, seed=3, markers=True)
    assert speaking_actor.capture_state() != before
    bpy.ops.ed.undo()
    assert speaking_actor.capture_state() == before


def start_task_until(speaking_actor, predicate):
    """Return a task, suspended at the first step for which `predicate` is true, as in a modal operator."""
    task = generate_take_in_steps(speaking_actor.rig, speaking_actor.scene, seed=7)
    next(step for step in task if predicate(step))
    return task


STAGE_PREDICATES = {"engine": lambda step: step.is_waiting, "keys": lambda step: step.stage == "Writing keys"}


@pytest.mark.parametrize("stage", STAGE_PREDICATES)
def test_cancelling_changes_nothing(speaking_actor, stage):
    run_generate_operator()
    before = speaking_actor.capture_state()
    start_task_until(speaking_actor, STAGE_PREDICATES[stage]).close()
    assert speaking_actor.capture_state() == before


@pytest.mark.parametrize("stage", STAGE_PREDICATES)
def test_deleting_the_armature_during_a_task_raises_and_leaves_no_actions(speaking_actor, stage):
    task = start_task_until(speaking_actor, STAGE_PREDICATES[stage])
    bpy.data.objects.remove(speaking_actor.rig)
    with pytest.raises(CospeechError, match="deleted"):
        task_runner.run_task_to_completion(task)
    assert not bpy.data.actions


@pytest.mark.parametrize("stage", STAGE_PREDICATES)
@pytest.mark.parametrize("interruption", [lambda: bpy.ops.ed.undo(), lambda: bpy.ops.wm.read_homefile(use_empty=True)])
def test_undo_and_file_load_cancel_the_active_task(speaking_actor, stage, interruption):
    bpy.ops.ed.undo_push(message="One")
    bpy.ops.ed.undo_push(message="Two")
    task = start_task_until(speaking_actor, STAGE_PREDICATES[stage])
    task_runner.start_modal_task(task)
    interruption()
    assert task_runner.get_active_task_step() is None
    assert next(task, None) is None
    assert not bpy.data.actions


def test_add_sound_assigns_the_new_strip_to_the_character(actor, add_speech_strip):
    path = add_speech_strip().sound.filepath
    actor.scene.frame_set(200)
    bpy.ops.cospeech.add_sound(filepath=path)
    speech = task_runner.run_task_to_completion(
        speech_input.read_speech_from_sequencer_strips(actor.scene, actor.rig.cospeech.sound)
    )
    assert (speech.frame_start, len(compat.get_strips(actor.scene.sequence_editor))) == (200, 2)
    assert actor.scene.frame_end >= speech.frame_end - 1


def test_redo_range_updates_a_take_on_a_user_track(speaking_actor, measure_max_angle_degrees):
    run_generate_operator()
    before, animation = speaking_actor.sample_pose_vectors(range(70, 120, 5)), speaking_actor.rig.animation_data
    strip = animation.nla_tracks.new().strips.new("User", 1, speaking_actor.action)
    compat.set_action_slot(strip)
    animation.action = None
    run_generate_operator(seed=1, frame_start=60, frame_end=130)
    assert (strip.action, strip.mute, animation.action) == (speaking_actor.takes["Take 1"].action, False, None)
    assert measure_max_angle_degrees(speaking_actor.sample_pose_vectors(range(70, 120, 5)), before) > 5
