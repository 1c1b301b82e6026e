"""A .blend of format 1 opens with its settings, takes, pin, keys, mapping corrections and word times."""

import json

import numpy as np
import pytest

POSITION_TOLERANCE_M = 1e-3


@pytest.fixture
def armature(bpy, data_directory):
    bpy.ops.wm.open_mainfile(filepath=str(data_directory / "scene.blend"), load_ui=False)
    return bpy.data.objects["Mannequin"]


@pytest.fixture
def measure_pose_errors_m(bpy, armature, data_directory, expected):
    """Compare the evaluated bone tails with one of the arrays in `expected_pose.npz`, frame by frame."""

    def measure_tail_errors_m(array_name):
        names, tails = sorted(armature.pose.bones.keys()), []
        for frame in expected["scene"]["frames"]:
            bpy.context.scene.frame_set(frame)
            tails.append([armature.pose.bones[name].tail[:] for name in names])
        with np.load(data_directory / "expected_pose.npz") as poses:
            expected_tails = poses[array_name]
            # The user keyed the right foot into the second take. Format 1 lost that key with the take.
            is_foot = [name in ("foot.R", "toe.R") for name in names]
            expected_tails[:, is_foot] = poses["second_take"][:, is_foot]
        return dict(zip(expected["scene"]["frames"], np.abs(tails - expected_tails).max((1, 2)), strict=True))

    return measure_tail_errors_m


@pytest.fixture
def assert_pose(measure_pose_errors_m):
    def assert_bone_tails(array_name):
        assert max(measure_pose_errors_m(array_name).values()) < POSITION_TOLERANCE_M

    return assert_bone_tails


def read_panel_settings(armature, names):
    values = {name: getattr(armature.cospeech, name) for name in names}
    return values | {"addressee": values["addressee"].name if values["addressee"] else ""}


def read_mapping(bpy, path):
    bpy.ops.cospeech.save_mapping(filepath=str(path))
    roles = json.loads(path.read_bytes())["bones"]
    assert roles["left.thigh"] == ["thigh.L"]  # Format 1 has no legs, so they are mapped automatically.
    return {role: names for role, names in roles.items() if not role.endswith(("thigh", "shin", "foot", "toe"))}


def test_every_panel_setting_keeps_its_value(armature, expected):
    settings = expected["scene"]["panel_settings"]
    assert read_panel_settings(armature, settings) == settings


def test_takes_and_pin_are_listed(armature):
    assert [take.name for take in armature.cospeech.takes] == ["Take 1", "Take 2"]
    assert armature.cospeech.take_index == 1
    assert [pin.frame for pin in armature.cospeech.pins] == [70]


def test_each_take_restores_its_settings_pose_and_markers(bpy, armature, assert_pose, expected):
    assert_pose("second_take")
    markers = [["[shrug]", 100]], expected["scene"]["markers"]
    for index, array_name in enumerate(("first_take", "second_take")):
        armature.cospeech.take_index = index
        settings = expected["scene"]["take_settings"][index]
        assert read_panel_settings(armature, settings) == pytest.approx(settings)
        assert [[marker.name, marker.frame] for marker in bpy.context.scene.timeline_markers] == markers[index]
        assert_pose(array_name)


def test_deleting_the_takes_restores_the_users_action_keys_and_pose(bpy, armature, assert_pose):
    for _ in range(2):
        bpy.ops.cospeech.delete_take()
    animation = armature.animation_data
    assert [strip.action.name for track in animation.nla_tracks for strip in track.strips] == ["Own Animation"]
    assert animation.action.name == "Mannequin Own Keys"
    assert_pose("no_take")


def test_new_take_uses_the_stored_pin_rest_pose_marker_and_word_times(bpy, armature, measure_pose_errors_m):
    armature.cospeech.take_index = 0
    bpy.ops.cospeech.generate(seed=9, tolerance=0, lower_body=False)
    assert [take.name for take in armature.cospeech.takes] == ["Take 1", "Take 2", "Take 3"]
    # The bundled weights differ from those that recorded the pose, so only the directed frames are compared.
    pin_frame, marker_frame = armature.cospeech.pins[0].frame, bpy.context.scene.timeline_markers[0].frame
    directed_errors_m = measure_pose_errors_m("new_take")
    armature.cospeech.pins.clear()
    bpy.context.scene.timeline_markers.clear()
    bpy.ops.cospeech.generate(seed=9, tolerance=0, lower_body=False)
    undirected_errors_m = measure_pose_errors_m("new_take")
    assert directed_errors_m[pin_frame] < 5 * POSITION_TOLERANCE_M < 0.1 < undirected_errors_m[pin_frame]
    assert directed_errors_m[marker_frame] < 0.6 * undirected_errors_m[marker_frame]


def test_redoing_a_range_of_a_stored_take_keeps_its_other_frames(bpy, armature, assert_pose):
    armature.cospeech.take_index = 0
    bpy.ops.cospeech.generate(seed=2, frame_start=103, frame_end=127)  # between two of the compared frames
    assert_pose("first_take")


def test_file_survives_saving_and_reopening(bpy, armature, expected, tmp_path):
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "saved.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "saved.blend"), load_ui=False)
    reopened, settings = bpy.data.objects["Mannequin"], expected["scene"]["panel_settings"]
    assert read_panel_settings(reopened, settings) == settings
    assert (len(reopened.cospeech.takes), reopened.cospeech.take_index) == (2, 1)


def test_importing_the_same_subtitles_replaces_the_stored_strips(bpy, armature, data_directory):
    bpy.ops.cospeech.import_subtitles(filepath=str(data_directory / "line.json"))
    assert sum(strip.type == "TEXT" for strip in bpy.context.scene.sequence_editor.strips) == 2


def test_mapping_corrections_apply_and_follow_a_renamed_bone(bpy, armature, expected, tmp_path):
    assert read_mapping(bpy, tmp_path / "mapping.json") == expected["scene"]["roles"]
    armature.data.bones["pinky.01.L"].name = "Renamed"
    assert read_mapping(bpy, tmp_path / "mapping.json")["left.ring"] == ["Renamed", "pinky.02.L"]


def test_mapping_preset_loads(bpy, armature, data_directory, expected, tmp_path):
    bpy.ops.cospeech.reset_mapping()
    assert read_mapping(bpy, tmp_path / "mapping.json") != expected["scene"]["roles"]
    bpy.ops.cospeech.load_mapping(filepath=str(data_directory / "mapping_preset.json"))
    assert read_mapping(bpy, tmp_path / "mapping.json") == expected["scene"]["roles"]


def test_motion_file_imports_as_a_take(bpy, armature, data_directory):
    armature.cospeech.take_index = 0
    bpy.ops.cospeech.import_motion(filepath=str(data_directory / "motion.npz"), markers=True)
    assert 'greeting "Hello,"' in bpy.context.scene.timeline_markers
