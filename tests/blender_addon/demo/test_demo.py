import subprocess

import bpy
import cospeech
import numpy as np
import pytest
from bpy_extras.object_utils import world_to_camera_view
from cospeech.blender_addon import compat
from cospeech.blender_addon.batch.render import render_video
from cospeech.blender_addon.demo import stage
from cospeech.blender_addon.engine import interpreter
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.blender_addon.sequencer import strips, subtitles
from cospeech.core.errors import CospeechError
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from mathutils import Vector


@pytest.fixture(scope="module", autouse=True)
def registered_addon():
    cospeech.register()
    yield
    cospeech.unregister()


@pytest.fixture
def scene():
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.cospeech.add_demo_character()
    return bpy.context.scene


def test_mannequin_has_a_certain_mapping_and_every_vertex_is_skinned(scene):
    bone_map = map_bones_to_humanoid_roles(read_rest_rig_from_armature(bpy.context.object))
    assert not bone_map.uncertain_roles
    assert [len(bones) for arm in (bone_map.left, bone_map.right) for bones in arm.fingers.values()] == [3] * 10
    assert len(bpy.context.object.children) == 2
    for mesh in bpy.context.object.children:
        assert mesh.find_armature() == bpy.context.object
        assert all(vertex.groups for vertex in mesh.data.vertices)
        assert not mesh.data.validate()


@pytest.mark.parametrize("resolution", [(800, 600), (1920, 1080)])
def test_camera_cuts_between_the_whole_figure_and_a_shot_in_which_the_face_is_readable(scene, resolution):
    scene.render.resolution_x, scene.render.resolution_y = resolution
    head_sizes = {}
    for frame in range(scene.frame_start, scene.frame_end, 12):
        scene.frame_set(frame)
        feet, chin, crown = (world_to_camera_view(scene, scene.camera, Vector((0, -0.1, z))).y for z in (0, 1.54, 1.8))
        assert crown < 1
        head_sizes.setdefault(feet > 0, []).append(crown - chin)
    assert min(len(head_sizes[True]), len(head_sizes[False])) > 12
    assert min(head_sizes[False]) > 0.25


def test_demo_line_is_packed_has_word_times_and_is_added_once(scene):
    bpy.ops.cospeech.add_demo_character()
    [voice] = strips.iterate_flattened_sequencer_strips(scene, "SOUND")
    assert voice.strip.sound.packed_file
    assert 19 < scene.frame_end / scene.render.fps < 23
    assert all(
        cue.words for cue in subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, ""))
    )


def test_existing_scene_keeps_its_camera_and_mannequin_avoids_the_cube():
    bpy.ops.wm.read_homefile(use_factory_startup=True)
    camera = bpy.context.scene.camera
    bpy.ops.cospeech.add_demo_character()
    assert bpy.context.scene.camera == camera
    assert bpy.context.object.location.x > 1.5


@pytest.mark.parametrize("uses_edit_scene", [False, True])
def test_rendered_video_has_picture_sound_and_subtitles_and_scene_is_unchanged(scene, tmp_path, uses_edit_scene):
    av = pytest.importorskip("av")
    stage.enable_workbench_rendering(scene)
    scene.render.resolution_x, scene.render.resolution_y = 161, 121
    scene.frame_start, scene.frame_end = 26, 29
    if uses_edit_scene:  # the voice is in another scene, which shows this one from its frame 101
        [voice] = strips.iterate_flattened_sequencer_strips(scene, "SOUND")
        edit_strips = compat.get_strips(bpy.data.scenes.new("Edit").sequence_editor_create())
        edit_strips.new_scene("Shot", scene, 1, 126)
        edit_strips.new_sound("Voice", voice.strip.sound.filepath, 2, 101)
        compat.get_strips(scene.sequence_editor).remove(voice.strip)
    for channel in scene.sequence_editor.channels:
        channel.mute = False
    initial_counts = len(bpy.data.scenes), len(bpy.data.fonts), len(compat.get_strips(scene.sequence_editor))
    video_paths = [
        str(render_video(scene, tmp_path / f"take #{show_subtitles}.mp4", show_subtitles))
        for show_subtitles in (False, True)
    ]
    plain_frames, subtitled_frames = (
        np.array([frame.to_ndarray(format="rgb24") for frame in av.open(path).decode(video=0)], int)
        for path in video_paths
    )
    assert plain_frames.shape == (4, 120, 160, 3)
    assert plain_frames[0, 37, 80, 0] > 1.5 * plain_frames[0, 37, 80, 2]  # the red shirt
    assert plain_frames[0, 100:].min(-1).max() < subtitled_frames[0, 100:].min(-1).max() - 20
    assert np.concatenate([frame.to_ndarray()[0] for frame in av.open(video_paths[0]).decode(audio=0)]).std() > 0.02
    assert initial_counts == (len(bpy.data.scenes), len(bpy.data.fonts), len(compat.get_strips(scene.sequence_editor)))


def test_rendering_without_a_camera_raises(scene, tmp_path):
    scene.camera = None
    with pytest.raises(CospeechError, match="no camera"):
        render_video(scene, tmp_path / "take.mp4")


def test_demo_command_saves_a_character_that_moves_during_speech_and_rests_in_the_pause(tmp_path):
    (tmp_path / "demo.blend").write_text("edited")
    command = [interpreter.get_engine_python(), "-m", "cospeech", "demo", "--no-video", "-o", tmp_path]
    subprocess.run(command, check=True, timeout=300)
    assert (tmp_path / "demo.blend").read_text() == "edited"
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "demo-2.blend"))
    scene, wrist_positions = bpy.context.scene, []
    for frame in range(scene.frame_end + 1):
        scene.frame_set(frame)
        wrist_positions.append([bpy.context.object.pose.bones[f"hand.{side}"].head[:] for side in "LR"])
    speeds = np.linalg.norm(np.diff(wrist_positions, axis=0), axis=-1).mean(1) * scene.render.fps
    words = [
        word
        for cue in subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, ""))
        for word in cue.words
    ]
    spans = (np.array([(word.start_s, word.end_s) for word in words]) * scene.render.fps).astype(int)
    pause_end_frame = spans[1 + np.argmax(spans[1:, 0] - spans[:-1, 1]), 0]
    speaking_speed = np.concatenate([speeds[start:end] for start, end in spans]).mean()
    assert speaking_speed > 0.1
    assert speeds[pause_end_frame - 32 : pause_end_frame - 20].mean() < speaking_speed / 2
