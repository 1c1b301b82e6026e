"""Markers and pins follow their speech through Update Take."""

import shutil

import bpy
import pytest
from cospeech.blender_addon import status
from cospeech.blender_addon.animation import keyframes
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.generation.update import update_take_in_steps
from cospeech.core.speech import Word


@pytest.fixture
def ann(minimal_actor, timeline):
    """An actor without a take, whose speech spans frames 1 to 97 at 12 fps."""
    timeline.trim_strip(timeline.list_sound_strips()[0], 1, 97)
    minimal_actor.rig.name = minimal_actor.name = "Ann"
    return minimal_actor


@pytest.fixture
def ben(ann):
    """A second armature, which has the speech of `ann`."""
    rig = ann.rig.copy()
    rig.name, rig.data = "Ben", rig.data.copy()
    ann.scene.collection.objects.link(rig)
    return rig


def add_markers(*entries):
    return [bpy.context.scene.timeline_markers.new(name, frame=frame) for name, frame in entries]


def list_marker_frames():
    return [marker.frame for marker in bpy.context.scene.timeline_markers]


def add_pin(frame, hold_frames=0):
    bpy.context.scene.frame_set(frame)
    bpy.ops.cospeech.pin_pose(hold_frames=hold_frames)


def list_pin_ranges(actor):
    return [(pin.frame, pin.hold_frames) for pin in actor.rig.cospeech.pins]


def run_operator_on_rig(operator, rig):
    bpy.context.view_layer.objects.active = rig
    operator()


def list_unmoved_notes():
    return [note for note in status.notes if "was not moved" in note]


def test_only_the_characters_own_requests_and_pins_move_with_a_cut(ann, ben, timeline):
    add_markers(("[shrug]", 20), ("Ann: [look Ben]", 60), ("[nod]", 70))
    add_markers(("Ben: [nod]", 70), ("Shot 2", 70), ("[fix this]", 70), ("[todo]", 70))
    add_pin(30, 20)
    add_pin(80)
    bpy.ops.cospeech.generate()
    timeline.cut_sound(40, 15)
    bpy.ops.cospeech.update_take()
    assert list_marker_frames() == [20, 75, 85, 70, 70, 70, 70]
    assert list_pin_ranges(ann) == [(30, 35), (95, 0)]
    assert status.notes[-1] == "Markers and pins that moved with their speech: 4."


def test_new_frames_are_generated_with_the_moved_direction(ann, stub_engine, timeline, monkeypatch):
    add_markers(("[nod]", 42))
    bpy.ops.cospeech.generate()
    timeline.cut_sound(40, 19)
    jobs, run_job = [], stub_engine.run_job
    monkeypatch.setattr(stub_engine, "run_job", lambda job: jobs.append(job) or run_job(job))
    bpy.ops.cospeech.update_take()
    assert [tag.start_s for tag in jobs[0].direction.tags] == pytest.approx([(61 - 1) / 12])


def test_cancelled_update_moves_nothing(ann, timeline):
    add_markers(("[nod]", 60))
    add_pin(70)
    bpy.ops.cospeech.generate()
    timeline.cut_sound(40, 15)
    task = update_take_in_steps(ann.rig, ann.scene)
    for step in task:
        assert (list_marker_frames(), list_pin_ranges(ann)) == ([60], [(70, 0)])
        if step.stage == "Checking the pose":
            task.close()
    assert (list_marker_frames(), list_pin_ranges(ann), len(ann.takes)) == ([60], [(70, 0)], 1)


def test_undo_restores_the_direction_and_a_reopened_file_moves_it_again(ann, timeline, tmp_path):
    add_markers(("[nod]", 60))
    add_pin(70)
    bpy.ops.cospeech.generate()
    timeline.move_strips(timeline.list_sound_strips(), 30)
    bpy.ops.ed.undo_push()
    bpy.ops.cospeech.update_take()
    bpy.ops.ed.undo_push()
    bpy.ops.ed.undo()
    assert (list_marker_frames(), list_pin_ranges(ann)) == ([60], [(70, 0)])
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.cospeech.update_take()
    assert (list_marker_frames(), list_pin_ranges(ann)) == ([90], [(100, 0)])


@pytest.mark.parametrize("second_offset", [0, 7])
def test_shared_markers_move_once_for_two_characters(ann, ben, timeline, second_offset):
    add_markers(("[nod]", 50), ("[nod]", 65), ("Ben: [nod]", 70))  # The first moves to the second's frame.
    for rig in (ann.rig, ben):
        run_operator_on_rig(bpy.ops.cospeech.generate, rig)
    timeline.cut_sound(40, 15)
    run_operator_on_rig(bpy.ops.cospeech.update_take, ann.rig)
    timeline.move_strips(timeline.list_sound_strips(), second_offset)
    for rig in (ben, ann.rig, ben):
        run_operator_on_rig(bpy.ops.cospeech.update_take, rig)
        assert list_marker_frames() == [frame + second_offset for frame in (65, 80, 85)]
        assert not list_unmoved_notes()


def test_shared_marker_stays_if_the_tracks_under_it_moved_apart(ann, ben, add_speech_strip, timeline, tmp_path):
    ann_strip = timeline.list_sound_strips()[0]
    ben_strip = add_speech_strip(seconds=8, channel=2)
    ben_strip.sound = bpy.data.sounds.load(str(shutil.copy(demo_scene.DEMO_AUDIO_PATH, tmp_path / "ben.ogg")))
    ben.cospeech.sound = "Channel 2"
    add_markers(("[nod]", 50), ("Ann: [nod]", 60))
    bpy.ops.cospeech.generate()
    timeline.move_strips([ann_strip], 10)
    bpy.ops.cospeech.update_take()
    assert list_marker_frames() == [50, 70]
    assert list_unmoved_notes() == [
        "The marker '[nod]' on frame 50 was not moved: its sound now plays on several frames."
    ]


def test_marker_follows_its_characters_copy_of_a_shared_recording(ann, ben, add_speech_strip, timeline):
    ann_strip, ben.cospeech.sound = timeline.list_sound_strips()[0], "Channel 2"
    add_speech_strip(seconds=8, channel=2)
    add_markers(("Ann: [nod]", 60))
    bpy.ops.cospeech.generate()
    timeline.move_strips([ann_strip], 10)
    bpy.ops.cospeech.update_take()
    assert list_marker_frames() == [70]


def test_hand_placed_markers_stay_and_only_ambiguous_ones_are_reported(ann, timeline):
    synced, dragged = add_markers(("[nod]", 50), ("[shake]", 60))
    bpy.ops.cospeech.generate()
    add_markers(("[big]", 20), ("[small]", 90))
    timeline.cut_sound(40, 15)
    synced.frame, dragged.frame = 65, 72
    bpy.ops.cospeech.update_take()
    assert list_marker_frames() == [65, 72, 20, 90]
    assert [note.split("'")[1] for note in list_unmoved_notes()] == ["[shake]", "[small]"]
    timeline.move_strips(timeline.list_sound_strips(), 5)
    bpy.ops.cospeech.update_take()
    assert list_marker_frames() == [70, 77, 25, 95]


@pytest.mark.parametrize("is_ambiguous", [False, True])
def test_marker_on_the_old_frame_of_another_with_its_name_is_not_moved_again(ann, timeline, is_ambiguous):
    markers = add_markers(("[nod]", 45), ("[nod]", 60), ("[nod]", 75))
    bpy.ops.cospeech.generate()
    timeline.cut_sound(40, 15)
    for marker in markers:  # as Sync Markers does
        marker.frame += 15
    if is_ambiguous:  # The same frames result from deleting the first marker and moving none.
        ann.scene.timeline_markers.remove(markers[-1])
    expected = list_marker_frames()
    bpy.ops.cospeech.update_take()
    assert (list_marker_frames(), bool(list_unmoved_notes())) == (expected, is_ambiguous)


def test_direction_added_by_an_operator_follows_only_later_edits(ann, timeline):
    bpy.ops.cospeech.generate()
    for frame, offset in ((60, 15), (80, 0)):
        add_pin(frame)
        bpy.ops.cospeech.add_gesture(gesture="nod")
        timeline.cut_sound(40, offset)
    bpy.ops.cospeech.update_take()
    assert (list_marker_frames(), list_pin_ranges(ann)) == ([75, 80], [(75, 0), (80, 0)])
    assert not list_unmoved_notes()


def test_direction_on_removed_speech_is_kept_and_reported(ann, timeline):
    add_markers(("[nod]", 50), ("[shake]", 70))
    for frame, hold_frames in ((30, 15), (55, 0), (65, 0)):
        add_pin(frame, hold_frames)
    bpy.ops.cospeech.generate()
    timeline.cut_sound(40, -20)
    bpy.ops.cospeech.update_take()
    assert (list_marker_frames(), list_pin_ranges(ann)) == ([50, 50], [(30, 15), (45, 0), (55, 0)])
    assert [note.partition(":")[2] for note in list_unmoved_notes()] == [" its speech was removed."] * 2
    assert any("frame 30 keeps its Hold" in note for note in status.notes)


def test_locked_markers_and_camera_markers_stay(ann, timeline):
    _, camera_marker = add_markers(("[nod]", 50), ("[shake]", 70))
    camera_marker.camera = bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera"))
    bpy.ops.cospeech.generate()
    timeline.move_strips(timeline.list_sound_strips(), 10)
    for ann.scene.tool_settings.lock_markers, expected in ((True, [50, 70]), (False, [60, 70])):
        bpy.ops.cospeech.update_take()
        assert list_marker_frames() == expected
    assert "switches the camera" in status.notes[-1]


def test_markers_follow_a_strip_whose_keys_the_user_has_slid(ann, timeline):
    add_markers(("[nod]", 50))
    bpy.ops.cospeech.generate()
    timeline.move_strips(timeline.list_sound_strips(), 30)
    keyframes.shift_action_keyframes(ann.action, 30)
    bpy.ops.cospeech.update_take()
    assert list_marker_frames() == [80]


def test_markers_follow_their_words_into_a_replaced_file(ann, stub_engine, timeline, tmp_path):
    stub_engine.words = tuple(Word(text, 3 + index, 3.8 + index) for index, text in enumerate(("a", "b", "c", "d")))
    add_markers(("[nod]", 49))
    bpy.ops.cospeech.generate()
    timeline.list_sound_strips()[0].sound.filepath = str(shutil.copy(demo_scene.DEMO_AUDIO_PATH, tmp_path / "new.ogg"))
    stub_engine.words = tuple(Word(word.text, word.start_s - 1.5, word.end_s - 1.5) for word in stub_engine.words)
    bpy.ops.cospeech.update_take()
    assert list_marker_frames() == [31]
