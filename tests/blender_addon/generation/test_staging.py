"""Tags that name objects of the scene, measured on the evaluated character."""

import json
import math

import bpy
import numpy as np
import pytest
from cospeech.benchmarks.aiming import AimProbe, measure_arm_torso_penetration
from cospeech.benchmarks.rigs import load_rig_without_modifiers
from cospeech.blender_addon.generation.generate import generate_dialogue_takes, generate_take
from cospeech.blender_addon.generation.staging import add_scene_staging_to_direction
from cospeech.blender_addon.generation.target_names import find_target_reference
from cospeech.blender_addon.rig import mapping
from cospeech.blender_addon.sequencer.speech_input import SpeechInput
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.core.direction import Direction
from cospeech.core.errors import CospeechError
from cospeech.core.lower_body import compute_heading_rad
from cospeech.core.settings import Settings
from cospeech.core.skeleton import ARM_VECTORS, compute_head_rotation_matrices
from cospeech.core.speech import Cue
from cospeech.engine.jobs import AudioClip, Voice


def add_empty(name, location):
    empty = bpy.data.objects.new(name, None)
    empty.location = location
    bpy.context.scene.collection.objects.link(empty)
    return empty


def measure_max_aim_errors_deg(actor, target, frames, bone=""):
    """Return the largest error of the index finger and of the head. `bone` selects a bone of `target`."""
    probe, errors_deg = AimProbe(actor.rig, mapping.get_bone_map(actor.rig)), []
    for frame in frames:
        actor.scene.frame_set(frame)
        position = target.matrix_world @ target.pose.bones[bone].head if bone else target.matrix_world.translation
        errors_deg.append(
            (probe.measure_finger_error_deg(position), probe.measure_gaze_error_deg([probe.head], position))
        )
    return np.max(errors_deg, 0)


@pytest.mark.parametrize("rotation_mode", ["QUATERNION", "XYZ"])
def test_walking_leaning_character_points_at_a_moving_target(speaking_actor, rotation_mode):
    rig, lamp = speaking_actor.rig, add_empty("Desk Lamp", (0, 0, 0))
    rig.scale = (1.4, 1.4, 1.4)
    for frame, rig.location, rig.rotation_euler.z, lamp.location in (
        (1, (0, 0, 0), 0.9, (4, 3, 3)),
        (181, (4, -3, 0), 0.3, (7, 0, 1)),
    ):
        for owner, path in ((rig, "location"), (rig, "rotation_euler"), (lamp, "location")):
            owner.keyframe_insert(path, frame=frame)
    for frame in range(1, 182, 15):
        for name, angle_rad in (("hips", 0.1), ("chest", 0.35), ("head", -0.3)):
            speaking_actor.rotate_bone(name, angle_rad * (1 + 0.4 * (-1) ** frame))
            bone = rig.pose.bones[name]
            bone.rotation_euler, bone.rotation_mode = bone.rotation_quaternion.to_euler(), rotation_mode
            bone.rotation_euler.x = angle_rad * (1 + 0.4 * (-1) ** frame)
            bone.keyframe_insert("rotation_euler" if rotation_mode == "XYZ" else "rotation_quaternion", frame=frame)
    speaking_actor.scene.frame_set(61)
    bpy.ops.cospeech.add_gesture(gesture="point", target=lamp.name)
    # The redone range starts within the hold, and must not count the take as the user's animation.
    for frames in (None, (68, 130)) if rotation_mode == "QUATERNION" else (None,):
        generate_take(rig, speaking_actor.scene, frames, seed=len(speaking_actor.takes), face=False)
        assert (measure_max_aim_errors_deg(speaking_actor, lamp, range(61, 74, 2)) < (4, 5)).all()


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        pytest.param("biped_rocketbox.fbx", ["[rest]", "[look Door]"], id="twisted waist"),
        pytest.param("cesiumman.glb", ["[rest]"], id="spine with its own animation"),
        pytest.param("kaykit_mage.glb", ["[point Lamp]"], id="collar above the shoulders"),
    ],
)
def test_elbows_and_hands_stay_outside_the_torso(create_actor, add_speech_strip, shared, name, tags):
    armature, bone_map = load_rig_without_modifiers(shared / "cases/rigs" / name)
    scene, probe = bpy.context.scene, AimProbe(armature, bone_map)
    scene.render.fps = 30
    add_speech_strip(seconds=3)
    for target, bearing_deg in (("Door", -135), ("Lamp", 0)):
        add_empty(target, probe.locate_point_from_shoulders(bearing_deg, 0))
    for number, tag in enumerate(tags):
        scene.timeline_markers.new(tag, frame=20 + number)
    generate_take(armature, scene, text="None", face=False)
    assert measure_arm_torso_penetration(armature, bone_map, np.arange(4, 88, 4)) == 0


def test_head_without_eyes_reaches_the_furthest_target_of_an_index_finger(speaking_actor):
    probe = AimProbe(speaking_actor.rig, mapping.get_bone_map(speaking_actor.rig))
    door = add_empty("Door", probe.locate_point_from_shoulders(146, 0))
    speaking_actor.scene.timeline_markers.new("[point Door]", frame=61)
    generate_take(speaking_actor.rig, speaking_actor.scene, face=False, lower_body=False)
    assert (measure_max_aim_errors_deg(speaking_actor, door, range(61, 74, 4)) < (8, 5)).all()


def test_text_tags_point_at_a_bone_and_you_at_the_addressee(create_actor, add_speech_strip):
    ann, ben = create_actor(), create_actor()
    ben.rig.location, guest = (3, -2, 0), add_empty("Guest", (-2, -2, 1.3))
    ben.rig.name = "Old Ben"
    add_speech_strip()
    words = [{"word": word, "start": start_s, "end": start_s + 0.3} for word, start_s in (("That", 1), ("you.", 4))]
    segment = {"start": 1, "end": 4.3, "text": "[point old ben/head] That [you] you.", "words": words}
    bpy.data.texts.new("Script").write(json.dumps({"segments": [segment]}))
    generate_take(ann.rig, ann.scene, text="Script", addressee="Guest")
    assert (measure_max_aim_errors_deg(ann, bpy.data.objects["Old Ben"], range(31, 44, 4), "head") < 5).all()
    assert measure_max_aim_errors_deg(ann, guest, range(121, 134, 4))[0] < 5

    bpy.data.objects["Old Ben"].name = "Ben"
    with pytest.raises(CospeechError, match="'old ben/head'"):
        generate_take(ann.rig, ann.scene, text="Script")


def test_target_that_is_disabled_in_the_viewport_is_located(speaking_actor):
    hidden, visible = add_empty("Hidden", (2, -3, 2)), add_empty("Visible", (2, -3, 2))
    hidden.hide_viewport = True
    speaking_actor.scene.timeline_markers.new("[look Hidden]", frame=-20)
    generate_take(speaking_actor.rig, speaking_actor.scene, face=False)
    assert measure_max_aim_errors_deg(speaking_actor, visible, range(1, 180, 12))[1] < 5


@pytest.mark.parametrize("name", ["Lamp", "Rig/tail"])
def test_marker_with_an_unknown_name_is_an_error_that_changes_nothing(minimal_actor, name):
    minimal_actor.rig.name = minimal_actor.name = "Rig"
    minimal_actor.scene.timeline_markers.new(f"[point {name}]", frame=10)
    state = minimal_actor.capture_state()
    with pytest.raises(CospeechError, match=f"on frame 10 names '{name}'"):
        generate_take(minimal_actor.rig, minimal_actor.scene)
    assert minimal_actor.capture_state() == state


def test_target_names_match_objects_speakers_and_bones(minimal_actor):
    minimal_actor.rig.cospeech.speaker, scene = "Ann", minimal_actor.scene
    for name in ("lamp", "Lamp", "AC/DC"):
        add_empty(name, (0, 0, 0))
    expected = {
        "Lamp": ("Lamp", ""),
        "at the lamp": ("lamp", ""),
        "ac/dc": ("AC/DC", ""),
        "ANN/Hand.l": (minimal_actor.name, "hand.L"),
        "Lamp/head": None,
    }
    assert {name: find_target_reference(scene, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("target", "message"), [("", "Choose the object"), ("Nothing", "'Nothing'"), ("Rig", "itself")]
)
def test_add_gesture_rejects_an_unusable_target(minimal_actor, target, message):
    minimal_actor.rig.name = minimal_actor.name = "Rig"
    with pytest.raises(RuntimeError, match=message):
        bpy.ops.cospeech.add_gesture(gesture="point", target=target)
    assert not minimal_actor.scene.timeline_markers


def test_pin_with_a_hold_keeps_its_pose_without_freezing(speaking_actor, measure_max_angle_degrees):
    speaking_actor.scene.frame_set(60)
    speaking_actor.rotate_bone("upper_arm.L", 0.9)
    speaking_actor.rotate_bone("forearm.L", 1.3)
    expected = speaking_actor.sample_pose_vectors()[:, ARM_VECTORS]
    bpy.ops.cospeech.pin_pose(hold_frames=75)
    generate_take(speaking_actor.rig, speaking_actor.scene, collisions=False)
    held = speaking_actor.sample_pose_vectors(range(60, 136, 5))[:, ARM_VECTORS]
    assert measure_max_angle_degrees(held, expected) < 6
    assert measure_max_angle_degrees(held, held[0]) > 0.5
    assert measure_max_angle_degrees(speaking_actor.sample_pose_vectors([30])[:, ARM_VECTORS], expected) > 20


def test_head_turns_gradually_between_its_addressee_and_a_pin(speaking_actor):
    rig, scene, guest = speaking_actor.rig, speaking_actor.scene, add_empty("Guest", (3, -0.4, 1.6))
    scene.frame_set(90)
    bpy.ops.cospeech.pin_pose()
    generate_take(rig, scene, addressee=guest.name, face=False)
    heads = compute_head_rotation_matrices(speaking_actor.sample_pose_vectors(range(30, 151)))
    headings_deg = np.degrees(compute_heading_rad(-heads[..., 1]))
    assert abs(headings_deg[60]) < 3
    assert (headings_deg[[0, -1]] > 40).all()
    assert abs(np.diff(headings_deg)).max() * scene.render.fps < 150


def test_listeners_turn_to_the_speaker_among_three_characters(create_actor, add_speech_strip):
    actors = [create_actor() for _ in range(3)]
    for number, actor in enumerate(actors):
        angle_rad = number * math.tau / 3
        actor.rig.location, actor.rig.rotation_euler.z = (
            (-1.5 * math.sin(angle_rad), 1.5 * math.cos(angle_rad), 0),
            angle_rad,
        )
        add_speech_strip(frame=1 + 90 * number, seconds=3, channel=1 + number, skip_s=3 * number)
        actor.rig.cospeech.sound, actor.rig.cospeech.text = f"Channel {1 + number}", "None"
    generate_dialogue_takes(actors[0].scene, face=False, fingers=False, collisions=False)
    for number, speaker in enumerate(actors):
        for listener in (actor for actor in actors if actor is not speaker):  # The two others are 60 degrees apart.
            assert measure_max_aim_errors_deg(listener, speaker.rig, [70 + 90 * number], "head")[1] < 20


def test_listener_on_its_own_track_keeps_the_nods_in_its_name(minimal_actor):
    cues = (Cue("Ann: Hello.", 0, 1), Cue("[shake]", 1, 1.5), Cue("Ben: [nod]", 1.5, 2))
    clips = (AudioClip("Voice", b"", 0, 2, 0),)
    speech = SpeechInput(Voice(clips, cues, others=clips), 1, 25, 12, 1)
    rig, scene = minimal_actor.rig, minimal_actor.scene
    task = add_scene_staging_to_direction(
        Direction(), rig, scene, Settings(speaker="ben"), speech, mapping.get_bone_map(rig)
    )
    assert [(tag.name, tag.start_s) for tag in run_task_to_completion(task).tags] == [("nod", 1.5)]
