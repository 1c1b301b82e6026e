"""Update Take after edits to the sound and the text, measured on the evaluated scene."""

import shutil

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat, status
from cospeech.blender_addon.animation import draft, keyframes
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.sequencer.speech_records import is_take_out_of_date
from cospeech.cli.main import run_blender_command
from cospeech.core.speech import Tag, Word

WORD_TEXTS = ["one", "two", "three.", "four", "five", "six.", "seven", "eight", "nine.", "ten", "eleven", "twelve."]


def create_words(texts):
    return tuple(Word(text, 0.5 + 0.6 * index, 1 + 0.6 * index) for index, text in enumerate(texts))


@pytest.fixture
def edited_actor(minimal_actor, stub_engine, timeline):
    """A take of frames 1 to 97 at 12 fps over an animated chest, with edits on frames 15 and 80."""
    timeline.trim_strip(timeline.list_sound_strips()[0], 1, 97)
    stub_engine.words = create_words(WORD_TEXTS)
    minimal_actor.rotate_bone("chest", 0.2, 1)
    bpy.data.texts.new("Script").write(" ".join(WORD_TEXTS))
    bpy.ops.cospeech.generate(text="Script")
    for frame in (15, 80):
        minimal_actor.scene.frame_set(frame)
        minimal_actor.rotate_bone("forearm.L", 2.0, frame)
    return minimal_actor


def sample_performance(actor, frames):
    """Return frames x (arm, chest, jaw, blink)."""
    rows, bones = [], actor.rig.pose.bones
    for frame in frames:
        actor.scene.frame_set(int(frame))
        jaw = bpy.data.objects["Face"].data.shape_keys.key_blocks["jawOpen"].value
        rotations = [bones[name].rotation_quaternion.normalized().x for name in ("forearm.L", "chest")]
        rows.append([*rotations, jaw, actor.rig["blink"]])
    return np.array(rows)


def assert_update_moves_frames(actor, *moves, **settings):
    """Update, and assert that each (start, end, offset) of `moves` plays `offset` frames later."""
    old_frames = np.concatenate([np.arange(start, end + 1) for start, end, _ in moves])
    new_frames = np.concatenate([np.arange(start, end + 1) + offset for start, end, offset in moves])
    expected = sample_performance(actor, old_frames)
    assert is_take_out_of_date(actor.rig, actor.scene)
    bpy.ops.cospeech.update_take(**settings)
    assert not is_take_out_of_date(actor.rig, actor.scene)
    assert sample_performance(actor, new_frames) == pytest.approx(expected, abs=2e-3)


def test_unchanged_or_only_split_sound_is_up_to_date(edited_actor, timeline):
    timeline.cut_sound(40, 0)
    assert not is_take_out_of_date(edited_actor.rig, edited_actor.scene)
    keys = edited_actor.read_keyframes()
    bpy.ops.cospeech.update_take()
    assert (edited_actor.read_keyframes(), len(edited_actor.takes)) == (keys, 1)
    assert status.notes == ["'Take 1' is up to date."]


@pytest.mark.parametrize("is_baked", [False, True])
def test_moved_strip_moves_the_take_and_not_the_users_own_keys(edited_actor, timeline, is_baked):
    for frame, edited_actor.rig.location.x in ((1, 1), (50, 2)):
        edited_actor.rig.keyframe_insert("location", frame=frame)
    if is_baked:
        bpy.ops.cospeech.bake()
    timeline.move_strips(timeline.list_sound_strips(), 30)
    assert_update_moves_frames(edited_actor, (-5, 103, 30))
    edited_actor.scene.frame_set(50)
    assert (edited_actor.rig.location.x, len(edited_actor.takes)) == (2, 1)
    assert draft.read_timed_words_from_action(edited_actor.action)[0] == ("one", 37, 43)


def test_keys_that_were_slid_with_the_strip_are_not_moved_twice(edited_actor, timeline):
    expected = sample_performance(edited_actor, range(1, 98))
    timeline.move_strips(timeline.list_sound_strips(), 30)
    keyframes.shift_action_keyframes(edited_actor.action, 20)  # and not those of the face
    bpy.ops.cospeech.update_take()
    assert sample_performance(edited_actor, range(31, 128)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("offset", [-20, 15], ids=["removed", "pause"])
def test_cut_keeps_the_motion_and_the_edits_on_both_sides(edited_actor, timeline, offset):
    timeline.cut_sound(40, offset)
    assert_update_moves_frames(edited_actor, (1, 34, 0), (45 - min(offset, 0), 97, offset))
    assert [take.name for take in edited_actor.takes] == ["Take 1 before update 1", "Take 1"]
    assert edited_actor.takes[1].frames[:] == (1, 97 + offset)


def test_edits_next_to_the_join_are_kept_and_removed_ones_are_reported(edited_actor, timeline):
    edited_actor.scene.frame_set(50)
    edited_actor.rotate_bone("forearm.L", 2.0, 50)
    timeline.cut_sound(17, -62)
    bpy.ops.cospeech.update_take()
    assert sample_performance(edited_actor, [15, 18])[:, 0] == pytest.approx(np.sin(1), abs=1e-4)
    assert "edits were on speech that is gone" in status.notes[-1]
    edited_actor.rig.cospeech.take_index = 0
    assert sample_performance(edited_actor, [50])[0, 0] == pytest.approx(np.sin(1), abs=1e-4)


def test_edit_of_one_component_next_to_the_join_keeps_the_whole_rotation(edited_actor, timeline):
    fcurve = compat.get_fcurves(edited_actor.action).find('pose.bones["forearm.L"].rotation_quaternion', index=3)
    next(point for point in fcurve.keyframe_points if point.co.x == 37).co.y = 0.5
    expected = edited_actor.sample_bone_rotations("forearm.L", [37])
    timeline.cut_sound(40, -20)
    bpy.ops.cospeech.update_take()
    assert edited_actor.sample_bone_rotations("forearm.L", [37]) == pytest.approx(expected, abs=1e-4)


def test_edits_in_a_silence_that_grows_stay_with_the_nearer_sound(edited_actor, timeline):
    timeline.cut_sound(40, 20)
    bpy.ops.cospeech.update_take()
    for frame in (43, 57):
        edited_actor.scene.frame_set(frame)
        edited_actor.rotate_bone("forearm.L", 2.0, frame)
    timeline.cut_sound(50, 10)
    bpy.ops.cospeech.update_take()
    assert sample_performance(edited_actor, [43, 67])[:, 0] == pytest.approx(np.sin(1), abs=1e-4)


def test_swapped_pieces_of_a_strip_that_was_chosen_by_name_keep_their_keys(edited_actor, timeline):
    bpy.ops.cospeech.generate(sound="Voice", seed=1)
    timeline.cut_sound(49, 0)
    timeline.move_strips(timeline.list_sound_strips()[:1], 96)
    assert_update_moves_frames(edited_actor, (7, 42, 96), (55, 90, 0))
    assert edited_actor.rig.cospeech.sound == "Channel 1"


def test_trimming_shortens_the_take_and_extending_generates_the_new_frames(edited_actor, timeline):
    strip = timeline.list_sound_strips()[0]
    timeline.trim_strip(strip, 9, 60)
    assert_update_moves_frames(edited_actor, (14, 55, 0))
    assert not sample_performance(edited_actor, [5, 64, 80])[:, 2:].any()
    timeline.trim_strip(strip, 9, 110)
    assert_update_moves_frames(edited_actor, (9, 54, 0))
    assert (np.ptp(sample_performance(edited_actor, range(70, 110)), axis=0) > 0.1).all()


def test_redoing_the_frames_of_an_extended_strip_brings_the_take_up_to_date(edited_actor, timeline):
    timeline.trim_strip(timeline.list_sound_strips()[0], 1, 110)
    bpy.ops.cospeech.generate(frame_start=90, frame_end=109)
    assert not is_take_out_of_date(edited_actor.rig, edited_actor.scene)


@pytest.mark.parametrize("correction", ["big", "[big] five"])
def test_corrected_word_or_added_tag_regenerates_only_its_phrase(edited_actor, stub_engine, correction):
    texts = [*WORD_TEXTS[:4], correction, *WORD_TEXTS[5:]]
    bpy.data.texts["Script"].from_string(" ".join(texts))
    stub_engine.words = create_words(text.split()[-1] for text in texts)
    stub_engine.tags = (Tag("big", 2.9, 3.4),) if "[" in correction else ()
    before = sample_performance(edited_actor, range(35, 43))
    assert_update_moves_frames(edited_actor, (1, 27, 0), (53, 97, 0), seed=1)
    assert np.abs(sample_performance(edited_actor, range(35, 43)) - before).max(0).min() > 0.02
    assert draft.read_timed_words_from_action(edited_actor.action)[4][0] == texts[4].split()[-1]


def test_replaced_file_is_matched_by_its_words(edited_actor, stub_engine, timeline, tmp_path):
    strip = timeline.list_sound_strips()[0]
    strip.sound.filepath = str(shutil.copy(demo_scene.DEMO_AUDIO_PATH, tmp_path / "recut.ogg"))
    later_words = [Word(word.text, word.start_s - 1.5, word.end_s - 1.5) for word in stub_engine.words[7:]]
    stub_engine.words = (*stub_engine.words[:4], *later_words)
    assert_update_moves_frames(edited_actor, (12, 28, 0), (65, 85, -18))


def test_take_that_cannot_be_updated_is_refused_with_the_reason(edited_actor, timeline):
    timeline.move_strips(timeline.list_sound_strips(), 30)
    edited_actor.scene.render.fps = 24
    with pytest.raises(RuntimeError, match="generated at 12 fps"):
        bpy.ops.cospeech.update_take()
    animation = edited_actor.rig.animation_data
    compat.set_action_slot(animation.nla_tracks.new().strips.new("Mine", 1, edited_actor.action))
    animation.action = None
    with pytest.raises(RuntimeError, match="your NLA strip"):
        bpy.ops.cospeech.update_take()


def test_blender_command_updates_the_take(edited_actor, timeline, tmp_path):
    timeline.cut_sound(40, -20)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    assert run_blender_command(["generate", "--update", "-o", str(tmp_path / "updated.blend")]) == 0
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "updated.blend"))
    edited_actor.scene = bpy.context.scene
    assert sample_performance(edited_actor, [15, 60])[:, 0] == pytest.approx(np.sin(1), abs=1e-4)
    assert not is_take_out_of_date(edited_actor.rig, edited_actor.scene)


def test_real_take_is_continuous_and_no_planted_foot_slides_across_a_cut(actor, add_speech_strip, timeline):
    add_speech_strip(seconds=10)
    actor.rig.cospeech.text = str(demo_scene.DEMO_AUDIO_PATH.with_suffix(".json"))
    bpy.ops.cospeech.generate(seed=0, style="Assertive", collisions=False)

    def sample_joints(frames):
        names, rows = ("foot.L", "foot.R", "hand.L", "hand.R"), []
        for frame in frames:
            actor.scene.frame_set(frame)
            rows.append([actor.rig.pose.bones[name].head[:] for name in names])
        return np.array(rows)

    before = sample_joints(range(1, 298))
    assert np.linalg.norm(before[139, :2] - before[275, :2], axis=-1).max() > 0.1  # the stances that the cut joins
    timeline.cut_sound(141, -135)
    bpy.ops.cospeech.update_take()
    after = sample_joints(range(60, 163))
    steps = np.diff(after, axis=0)
    assert (
        np.linalg.norm(steps[:, 2:], axis=-1).max()
        < 1.5 * np.linalg.norm(np.diff(before[:, 2:], axis=0), axis=-1).max()
    )
    is_planted = after[:, :2, 2] < before[0, :2, 2] + 0.001
    planted_steps = steps[:, :2] * (is_planted[1:] & is_planted[:-1])[..., None]
    slide_m = np.linalg.norm(planted_steps.cumsum(0), axis=-1).max()
    assert slide_m < 0.01
    assert after[-1, :2] == pytest.approx(before[-1, :2], abs=0.005)
