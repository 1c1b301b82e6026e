"""The animator's direction in the scene is passed to the model and affects the take."""

import json

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import properties, task_runner
from cospeech.blender_addon.animation import takes
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.engine.client import submit_and_await_engine_reply
from cospeech.blender_addon.generation.direction import read_gesture_controls_from_scene
from cospeech.blender_addon.rig import mapping
from cospeech.blender_addon.sequencer import markers, speech_input
from cospeech.core.downloads import LANGUAGE_MODEL
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY
from cospeech.core.motion import Motion
from cospeech.core.skeleton import (
    ARM_VECTORS,
    JOINT_INDEX,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
    convert_bone_vectors_to_joints,
)
from cospeech.core.speech import Tag, Word
from cospeech.engine.requests import MissingDownloadsRequest

run_generate_operator = bpy.ops.cospeech.generate


def build_direction(actor):
    speech = task_runner.run_task_to_completion(
        speech_input.read_speech_from_sequencer_strips(actor.scene, text="None")
    )
    settings, bone_map = properties.read_character_settings(actor.rig), mapping.get_bone_map(actor.rig)
    return task_runner.run_task_to_completion(
        read_gesture_controls_from_scene(actor.rig, actor.scene, settings, speech, bone_map)
    )


def measure_wrist_path_length(actor, frames):
    wrists = convert_bone_vectors_to_joints(actor.sample_pose_vectors(frames))[
        :, [JOINT_INDEX["wrist.L"], JOINT_INDEX["wrist.R"]]
    ]
    return np.linalg.norm(np.diff(wrists, axis=0), axis=-1).sum()


def compute_mean_yaw_degrees(frames):
    return np.degrees(np.arctan2(frames[..., 1, 0], frames[..., 0, 0])).mean()


@pytest.mark.parametrize(("model", "is_leaning"), [("seeg", False), ("seeg", True), ("gestran", False)])
def test_new_take_passes_through_a_pinned_pose(speaking_actor, measure_max_angle_degrees, model, is_leaning):
    if model == "gestran" and not (BUNDLED_PACKS_DIRECTORY / model).is_dir():
        pytest.skip("needs GesTran's pack")
    if model == "gestran" and task_runner.run_task_to_completion(
        submit_and_await_engine_reply(MissingDownloadsRequest((LANGUAGE_MODEL,)))
    ):
        pytest.skip("needs GesTran's language model")
    if is_leaning:
        speaking_actor.rotate_bone("chest", 0.3, 1)
    run_generate_operator()
    speaking_actor.scene.frame_set(92)
    speaking_actor.rotate_bone("upper_arm.L", 0.9)
    speaking_actor.rotate_bone("forearm.L", 1.3)
    expected = speaking_actor.sample_pose_vectors()
    bpy.ops.cospeech.pin_pose()
    assert (
        measure_max_angle_degrees(speaking_actor.sample_pose_vectors([92])[:, ARM_VECTORS], expected[:, ARM_VECTORS])
        > 20
    )
    run_generate_operator(model=model, seed=5, collisions=False)
    actual = speaking_actor.sample_pose_vectors([92])
    assert measure_max_angle_degrees(actual[:, ARM_VECTORS], expected[:, ARM_VECTORS]) < 5
    assert (
        measure_max_angle_degrees(
            compute_head_rotation_matrices(actual).swapaxes(1, 2),
            compute_head_rotation_matrices(expected).swapaxes(1, 2),
        )
        < 5
    )


def test_slider_keys_apply_to_later_takes(speaking_actor):
    run_generate_operator()
    for frame, energy in ((1, -1), (181, 1)):
        speaking_actor.rig.cospeech.energy = energy
        speaking_actor.rig.keyframe_insert("cospeech.energy", frame=frame)
    bpy.ops.cospeech.another_take()
    assert build_direction(speaking_actor).energy[[0, 45, 90]] == pytest.approx([-1, 0, 1], abs=0.01)


def test_slider_keys_in_the_user_action_are_counted_once(speaking_actor):
    speaking_actor.rig.cospeech.width = 0.4
    speaking_actor.rig.keyframe_insert("cospeech.width", frame=1)
    run_generate_operator()
    bpy.ops.cospeech.another_take()
    assert build_direction(speaking_actor).width == pytest.approx(0.4)


def test_disabling_one_arm_sets_handedness_to_the_other(speaking_actor):
    speaking_actor.rig.cospeech.right_arm = False
    assert build_direction(speaking_actor).handedness == -1


def test_only_markers_for_this_character_become_tags(speaking_actor):
    speaking_actor.scene.frame_set(31)
    bpy.ops.cospeech.add_gesture(gesture="shrug")
    marker_names = {
        61: f"{speaking_actor.name.upper()}: [ You ]",
        76: "Ben: [big]",
        80: "stop",
        85: "[cut]",
        88: "[big finish]",
        91: "[rest]",
        100: "[nod]",
        151: "F_151",
    }
    for frame, name in marker_names.items():
        speaking_actor.scene.timeline_markers.new(name, frame=frame)
    tags = build_direction(speaking_actor).tags
    assert [(tag.name, tag.start_s) for tag in tags] == [("shrug", 1), ("you", 2), ("rest", 3), ("nod", 3.3)]
    assert tags[2].end_s == 5


def test_gesture_markers_are_added_and_removed_with_their_take(actor, waving_motion_path, tmp_path):
    words, gestures = (Word("I", 0.2, 0.4), Word("know", 1.0, 1.3)), (Tag("shrug", 1.0, 1.3),)
    Motion(Motion.load(waving_motion_path).vectors, words=words, gestures=gestures).save(tmp_path / "line.npz")
    actor.scene.timeline_markers.new("User", frame=5)
    bpy.ops.cospeech.import_motion(filepath=str(tmp_path / "line.npz"), markers=True)
    assert [(marker.name, marker.frame) for marker in actor.scene.timeline_markers] == [
        ("User", 5),
        ('shrug "know"', 31),
    ]
    assert not markers.read_gesture_tags_from_markers(actor.rig, actor.scene, "", float, 9)
    bpy.ops.cospeech.delete_take()
    assert actor.scene.timeline_markers.keys() == ["User"]


def test_rest_pose_is_stored_relative_to_the_chest(speaking_actor, measure_max_angle_degrees):
    speaking_actor.rotate_bone("forearm.L", 1.4)
    upright_vectors = speaking_actor.sample_pose_vectors()[0]
    speaking_actor.rotate_bone("chest", 0.4)
    bpy.ops.cospeech.set_rest_pose()
    assert (
        measure_max_angle_degrees(build_direction(speaking_actor).rest_pose[ARM_VECTORS], upright_vectors[ARM_VECTORS])
        < 0.5
    )
    bpy.ops.cospeech.clear_rest_pose()
    assert build_direction(speaking_actor).rest_pose is None


def test_azimuth_tracks_a_moving_addressee_from_a_rotated_character(speaking_actor):
    speaking_actor.rig.rotation_euler.z, speaking_actor.rig.location.x = np.pi / 2, 5  # it faces +X, and its left is +Y
    addressee = bpy.data.objects.new("Guest", None)
    speaking_actor.scene.collection.objects.link(addressee)
    for frame, addressee.location in ((1, (7, 2, 1)), (181, (7, -2, 1))):
        addressee.keyframe_insert("location", frame=frame)
    speaking_actor.rig.cospeech.addressee = addressee
    assert np.degrees(build_direction(speaking_actor).turn_rad[[0, 45, 90]]) == pytest.approx([45, 0, -45], abs=1.5)
    assert speaking_actor.scene.frame_current == 1


def test_dialogue_characters_face_each_other_and_move_less_while_listening(create_actor, add_speech_strip):
    ann, ben = create_actor(), create_actor()
    ben.rig.location = (1.5, -1.5, 0)
    ben.rig.rotation_euler.z = -np.pi / 2
    add_speech_strip(frame=1, seconds=8, channel=1)
    add_speech_strip(frame=241, seconds=8, channel=2, skip_s=8)
    for actor, other, channel in ((ann, ben, 1), (ben, ann, 2)):
        character = actor.rig.cospeech
        character.sound, character.text, character.addressee = f"Channel {channel}", "None", other.rig
    assert bpy.ops.cospeech.generate_dialogue() == {"FINISHED"}
    assert takes.get_active_take(ann.rig).performer_seed != takes.get_active_take(ben.rig).performer_seed
    frame_ranges = range(50, 200, 2), range(300, 450, 2)
    for actor, sign, (speaking_frames, listening_frames) in ((ann, 1, frame_ranges), (ben, -1, frame_ranges[::-1])):
        assert (
            measure_wrist_path_length(actor, speaking_frames)
            > 2 * measure_wrist_path_length(actor, listening_frames)
            > 0
        )
        listening_vectors = actor.sample_pose_vectors(listening_frames)
        assert (
            sign * compute_mean_yaw_degrees(compute_head_rotation_matrices(listening_vectors))
            > sign * compute_mean_yaw_degrees(compute_chest_rotation_matrices(listening_vectors))
            > 3
        )


def test_dialogue_with_one_invalid_character_changes_neither(create_actor, add_speech_strip):
    ann, ben = create_actor(), create_actor()
    add_speech_strip()
    ann.rig.cospeech.sound = ben.rig.cospeech.sound = "Voice"
    ann.rig.cospeech.text = ben.rig.cospeech.text = "None"
    ben.rig.cospeech.speaker = "Nobody"
    with pytest.raises(RuntimeError, match="Nobody"):
        bpy.ops.cospeech.generate_dialogue()
    assert not bpy.data.actions


def test_speaker_names_split_one_audio_track_between_characters(create_actor, add_speech_strip):
    ann, ben = create_actor(), create_actor()
    add_speech_strip(seconds=16)
    # The script has word times, so no alignment is needed.
    script = json.loads(demo_scene.DEMO_AUDIO_PATH.with_suffix(".json").read_text())
    for segment in script["segments"]:
        segment["speaker"] = "ANN" if segment["start"] < 6 else "BEN"
    bpy.data.texts.new("Script").write(json.dumps(script))
    for actor, name in ((ann, "Ann"), (ben, "Ben")):
        actor.rig.cospeech.speaker, actor.rig.cospeech.text = name, "Script"
    bpy.ops.cospeech.generate_dialogue()
    assert measure_wrist_path_length(ann, range(30, 170, 2)) > 2 * measure_wrist_path_length(ben, range(30, 170, 2))
    assert measure_wrist_path_length(ben, range(260, 400, 2)) > 2 * measure_wrist_path_length(ann, range(260, 400, 2))
