"""Compares the audio that the engine receives from a timeline with Blender's own mixdown."""

import subprocess
import wave
from importlib.util import find_spec
from pathlib import Path

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.engine import interpreter
from cospeech.blender_addon.sequencer import sound, speech_input
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.core.errors import CospeechError
from cospeech.engine import mixing, serialization

SAMPLE_RATE = 16_000


def write_wav(path, samples, rate=SAMPLE_RATE):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return path


def write_clicks(path, times_s, duration_s, rate=SAMPLE_RATE):
    samples = np.zeros(round(duration_s * rate), np.float32)
    for time_s in times_s:
        samples[round(time_s * rate) :][: rate // 200] = 0.5
    return write_wav(path, samples, rate)


def find_onset_indices(samples):
    loud_indices = np.flatnonzero(np.abs(samples) > 0.03)
    return loud_indices[np.diff(loud_indices, prepend=-SAMPLE_RATE) > SAMPLE_RATE // 10]


@pytest.fixture
def scene():
    bpy.ops.wm.read_homefile(use_empty=True)
    scene = bpy.context.scene
    scene.render.fps, scene.frame_end = 25, 330
    return scene


@pytest.fixture
def clicks_path(tmp_path):
    return write_clicks(tmp_path / "réplique 1.wav", np.arange(0.5, 6), 6)


def add_sound_strip(scene, path, channel=1, frame=1):
    editor = scene.sequence_editor or scene.sequence_editor_create()
    return compat.get_strips(editor).new_sound(Path(path).stem, str(path), channel, frame)


def trim_strip(strip, frame_start, frame_end):
    names = (
        ("left_handle", "right_handle") if hasattr(strip, "left_handle") else ("frame_final_start", "frame_final_end")
    )
    setattr(strip, names[1], frame_end)
    setattr(strip, names[0], frame_start)


def read_speech_from_sequencer_strips(scene, *arguments, **keywords):
    return run_task_to_completion(speech_input.read_speech_from_sequencer_strips(scene, *arguments, **keywords))


def mix_clips_in_engine(clips, directory):
    if find_spec("av"):
        return mixing.mix_audio_clips(clips)
    serialization.write_ipc_message_file(clips, directory / "clips")
    code = (
        "import sys, pathlib; from cospeech.engine import mixing, serialization; path = pathlib.Path(sys.argv[1]);"
        "serialization.write_ipc_message_file(mixing.mix_audio_clips(serialization.read_ipc_message_file(path)), path)"
    )
    subprocess.run([interpreter.get_engine_python(), "-P", "-c", code, directory / "clips"], check=True)
    return serialization.read_ipc_message_file(directory / "clips")


def get_input_click_frames(scene, directory, **keywords):
    speech = read_speech_from_sequencer_strips(scene, **keywords)
    return speech.seconds_to_frame(find_onset_indices(mix_clips_in_engine(speech.voice.audio, directory)) / SAMPLE_RATE)


def mix_down_in_blender(scene, directory):
    path = directory / "mixdown.wav"
    with bpy.context.temp_override(scene=scene, view_layer=scene.view_layers[0]):
        bpy.ops.sound.mixdown(
            filepath=str(path),
            container="WAV",
            codec="PCM",
            format="S16",
            mixrate=SAMPLE_RATE,
            channels="MONO",
            accuracy=64,
        )
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32767


def get_mixdown_click_frames(scene, directory):
    return (
        scene.frame_start
        + find_onset_indices(mix_down_in_blender(scene, directory))
        / SAMPLE_RATE
        * scene.render.fps
        / scene.render.fps_base
    )


def override_sequencer_context(scene):
    window = bpy.context.window_manager.windows[0]
    area = window.screen.areas[0]
    area.type = "SEQUENCE_EDITOR"
    if hasattr(window.workspace, "sequencer_scene"):
        window.workspace.sequencer_scene = scene
    return bpy.context.temp_override(window=window, area=area, region=area.regions[-1])


def add_moved_strip(scene, path):
    add_sound_strip(scene, path, frame=73)


def add_trimmed_strip(scene, path):
    trim_strip(add_sound_strip(scene, path, frame=20), 60, 140)


def add_hard_cut_and_slipped_strip(scene, path):
    strip = add_sound_strip(scene, path, frame=20)
    setattr(strip, "content_trim_start" if hasattr(strip, "content_trim_start") else "animation_offset_start", 30)
    strip.sound_offset = 0.23


def add_packed_strip_and_delete_file(scene, path):
    add_sound_strip(scene, path, frame=9).sound.pack()
    path.unlink()


def add_split_strips_on_two_channels(scene, path):
    trim_strip(add_sound_strip(scene, path), 1, 60)
    trim_strip(add_sound_strip(scene, path, 3, 100), 170, 240)


def add_partly_muted_strips(scene, path):
    add_split_strips_on_two_channels(scene, path)
    add_sound_strip(scene, path, 5, 8).mute = True
    scene.sequence_editor.channels[3].mute = True


def add_strip_in_trimmed_meta(scene, path):
    add_sound_strip(scene, path, frame=40)
    with override_sequencer_context(scene):
        bpy.ops.sequencer.select_all(action="SELECT")
        bpy.ops.sequencer.meta_make()
    trim_strip(compat.get_strips(scene.sequence_editor)[0], 70, 150)


def add_retimed_strip(scene, path):
    strip = add_sound_strip(scene, path, frame=20)
    strip.select, scene.sequence_editor.active_strip = True, strip
    with override_sequencer_context(scene):
        bpy.ops.sequencer.retiming_segment_speed_set(speed=150)
        bpy.ops.sequencer.retiming_key_add(timeline_frame=60)
    strip.retiming_keys[1].timeline_frame = 80
    trim_strip(strip, 45, 118)
    add_sound_strip(scene, path, 2, 150)


def add_strip_in_nested_scene(scene, path):
    nested_scene = bpy.data.scenes.new("Voices")
    nested_scene.render.fps = 25
    add_sound_strip(nested_scene, path, frame=12)
    strip = compat.get_strips(scene.sequence_editor_create()).new_scene("Voices", nested_scene, 1, 50)
    strip.scene_input = "SEQUENCER"


def add_strip_in_late_starting_scene(scene, path):
    scene.frame_end, scene.frame_start = 1200, 1001
    add_sound_strip(scene, path, frame=1010)


def add_strip_and_change_frame_rate(scene, path):
    trim_strip(add_sound_strip(scene, path, frame=11), 40, 140)
    scene.render.fps, scene.render.fps_base = 30, 1.001


@pytest.mark.parametrize(
    "arrange_strips",
    [
        add_moved_strip,
        add_trimmed_strip,
        add_hard_cut_and_slipped_strip,
        add_packed_strip_and_delete_file,
        add_split_strips_on_two_channels,
        add_strip_in_trimmed_meta,
        add_retimed_strip,
        add_strip_in_nested_scene,
        add_strip_in_late_starting_scene,
        add_strip_and_change_frame_rate,
    ],
)
def test_click_frames_match_blenders_mixdown(scene, clicks_path, tmp_path, arrange_strips):
    arrange_strips(scene, clicks_path)
    scene_names = bpy.data.scenes.keys()
    click_frames = get_input_click_frames(scene, tmp_path)
    assert len(click_frames) >= 3
    assert click_frames == pytest.approx(get_mixdown_click_frames(scene, tmp_path), abs=0.25)
    assert bpy.data.scenes.keys() == scene_names


def test_muted_strips_and_channels_are_excluded(scene, clicks_path, tmp_path):
    add_partly_muted_strips(scene, clicks_path)
    assert get_input_click_frames(scene, tmp_path) == pytest.approx(get_mixdown_click_frames(scene, tmp_path), abs=0.25)
    assert get_input_click_frames(scene, tmp_path) == pytest.approx([13.5, 38.5], abs=0.1)


def test_volume_and_fades_match_blenders_mixdown(scene, clicks_path, tmp_path):
    strip = add_sound_strip(scene, clicks_path)
    for frame, volume in ((1, 0.2), (140, 1.5)):
        strip.volume = volume
        strip.keyframe_insert("volume", frame=frame)
    add_sound_strip(scene, clicks_path, frame=160).volume = 0.4
    engine_samples, blender_samples = (
        mix_clips_in_engine(read_speech_from_sequencer_strips(scene).voice.audio, tmp_path),
        mix_down_in_blender(scene, tmp_path),
    )
    assert engine_samples[find_onset_indices(engine_samples) + 40] == pytest.approx(
        blender_samples[find_onset_indices(blender_samples) + 40], abs=0.02
    )
    assert np.ptp(engine_samples[find_onset_indices(engine_samples) + 40]) > 0.5


@pytest.fixture(scope="module")
def ten_minute_clicks_path(tmp_path_factory):
    return write_clicks(tmp_path_factory.mktemp("long") / "long.wav", [1, 600], 601, rate=8000)


@pytest.mark.parametrize(("fps", "base"), [(24, 1.001), (24, 1), (25, 1), (30, 1.001), (60, 1)])
def test_click_frame_does_not_drift_after_ten_minutes(scene, ten_minute_clicks_path, tmp_path, fps, base):
    scene.render.fps, scene.render.fps_base = fps, base
    add_sound_strip(scene, ten_minute_clicks_path, frame=101)
    assert get_input_click_frames(scene, tmp_path) == pytest.approx(101 + np.array([1, 600]) * fps / base, abs=0.1)


@pytest.fixture
def delayed_audio_movie_path(tmp_path):
    av = pytest.importorskip("av")
    samples = np.zeros((1, 3 * 48_000), np.float32)
    samples[0, 48_000:48_480] = samples[0, 96_000:96_480] = np.sin(np.arange(480) / 8) / 2
    with av.open(tmp_path / "take.mov", "w") as movie:
        picture = movie.add_stream("mpeg4", 25, width=32, height=32)
        track = movie.add_stream("pcm_s16le", 48_000, layout="mono")
        for _ in range(100):
            movie.mux(picture.encode(av.VideoFrame(32, 32, "yuv420p")))
        frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
        frame.rate, frame.pts = 48_000, 24_000
        movie.mux([*picture.encode(), *track.encode(frame), *track.encode()])
    return tmp_path / "take.mov"


def test_sound_strip_of_a_movie_matches_blenders_mixdown(scene, delayed_audio_movie_path, tmp_path):
    add_sound_strip(scene, delayed_audio_movie_path, frame=10)
    assert get_input_click_frames(scene, tmp_path) == pytest.approx(get_mixdown_click_frames(scene, tmp_path), abs=0.25)


def test_movie_without_a_sound_strip_stays_in_sync_with_its_picture(scene, delayed_audio_movie_path, tmp_path):
    compat.get_strips(scene.sequence_editor_create()).new_movie("take", str(delayed_audio_movie_path), 1, 10)
    assert get_input_click_frames(scene, tmp_path) == pytest.approx([10 + 1.5 * 25, 10 + 2.5 * 25], abs=0.25)


def test_edit_scene_provides_the_audio_under_this_shot(scene, clicks_path, tmp_path):
    scene.frame_start = 101
    edit_scene = bpy.data.scenes.new("Edit")
    edit_scene.render.fps = 25
    add_sound_strip(edit_scene, clicks_path)
    shots = compat.get_strips(edit_scene.sequence_editor)
    trim_strip(shots.new_scene("Other shot", bpy.data.scenes.new("Other"), 2, 1), 1, 51)
    trim_strip(shots.new_scene("This shot", scene, 2, 51), 51, 126)
    assert get_input_click_frames(scene, tmp_path) == pytest.approx([113.5, 138.5, 163.5], abs=0.1)


@pytest.mark.skipif(bpy.app.version < (5, 0), reason="the sequencer has a scene of its own from Blender 5")
def test_workspace_sequencer_scene_is_read(scene, clicks_path, tmp_path):
    edit_scene = bpy.context.workspace.sequencer_scene = bpy.data.scenes.new("Edit")
    edit_scene.render.fps = 50
    add_sound_strip(edit_scene, clicks_path, frame=51)
    assert get_input_click_frames(scene, tmp_path) == pytest.approx(26 + 25 * np.arange(0.5, 6), abs=0.1)


@pytest.fixture
def music_path(tmp_path):
    """Plucked chords over a bass drum, with gaps as deep as those of speech."""
    time_s = np.arange(14 * SAMPLE_RATE) / SAMPLE_RATE
    beat_time_s = time_s % 0.4
    root_hz = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, 40)[(time_s / 0.4).astype(int)] / 12)
    chord = sum(np.sin(2 * np.pi * root_hz * ratio * time_s) for ratio in (1, 1.26, 1.5, 2)) * np.exp(-9 * beat_time_s)
    drum = np.sin(2 * np.pi * (50 * beat_time_s - 3 * np.exp(-30 * beat_time_s))) * np.exp(-15 * beat_time_s)
    return write_wav(tmp_path / "track 07.wav", 0.15 * chord + 0.3 * drum)


@pytest.mark.parametrize("voice_channel", [1, 3])
def test_music_is_excluded_unless_selected(scene, music_path, voice_channel):
    add_sound_strip(scene, music_path, 2)
    add_sound_strip(scene, demo_scene.DEMO_AUDIO_PATH, voice_channel, 50)
    speech = read_speech_from_sequencer_strips(scene)
    assert [clip.name for clip in speech.voice.audio] == ["demo_line"]
    assert speech.frame_start == 50
    assert "track 07" in speech.notes[0]
    for choice in ("track 07", "Channel 2"):
        assert choice in sound.list_sound_channel_and_strip_names(scene)
        assert [clip.name for clip in read_speech_from_sequencer_strips(scene, choice).voice.audio] == ["track 07"]


def test_recorded_voices_are_speech_and_battle_noise_is_not(scene, shared):
    names = ["apollo11_radio.mp3", "his_girl_friday.mp4", "japanese_commonvoice.mp3", "tears_of_steel.webm"]
    for channel, name in enumerate(names, 1):
        add_sound_strip(scene, shared / "cases/speech" / name, channel)
    assert [clip.source.name for clip in read_speech_from_sequencer_strips(scene).voice.audio] == names[:3]


def test_muted_voice_is_an_error_even_if_music_plays(scene, music_path):
    add_sound_strip(scene, music_path, 2)
    add_sound_strip(scene, demo_scene.DEMO_AUDIO_PATH).mute = True
    with pytest.raises(CospeechError, match="'demo_line' is muted"):
        read_speech_from_sequencer_strips(scene)


def test_audio_of_other_characters_uses_the_same_time_origin(scene, clicks_path, music_path):
    add_sound_strip(scene, music_path, 2, 11)
    add_sound_strip(scene, clicks_path, 1, 61)
    speech = read_speech_from_sequencer_strips(scene, "Channel 1", other_sounds=["Channel 1", "Channel 2"])
    assert (speech.frame_start, speech.frame_end) == (11, 361)
    assert [(clip.name, clip.start_s) for clip in (*speech.voice.audio, *speech.voice.others)] == [
        ("réplique 1", pytest.approx(2)),
        ("track 07", 0),
    ]


def test_path_relative_to_the_blend_is_resolved(scene, clicks_path, tmp_path):
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    add_sound_strip(scene, clicks_path).sound.filepath = f"//{clicks_path.name}"
    assert read_speech_from_sequencer_strips(scene).voice.audio[0].source == clicks_path


@pytest.mark.parametrize(
    ("break_audio", "expected_message"),
    [
        (lambda scene, strip: compat.get_strips(scene.sequence_editor).remove(strip), "no sound strip"),
        (lambda scene, strip: Path(strip.sound.filepath).unlink(), "missing: .*réplique 1.wav"),
        (lambda scene, strip: setattr(strip, "mute", True), "'réplique 1' is muted"),
        (lambda scene, strip: setattr(scene.sequence_editor.channels[1], "mute", True), "'Channel 1'.* is muted"),
        (lambda scene, strip: setattr(scene, "use_audio", False), "Audio is off"),
        (lambda scene, strip: setattr(strip, "volume", 0), "volume is 0"),
    ],
)
def test_error_explains_why_there_is_no_sound(scene, clicks_path, break_audio, expected_message):
    strip = add_sound_strip(scene, clicks_path)
    assert not sound.explain_missing_sound(scene)
    break_audio(scene, strip)
    with pytest.raises(CospeechError, match=expected_message):
        read_speech_from_sequencer_strips(scene)


def test_missing_selected_strip_is_named_in_the_error(scene, clicks_path):
    add_sound_strip(scene, clicks_path)
    assert "no sound strip or channel 'Anna'" in sound.explain_missing_sound(scene, "Anna")


def test_retimed_strip_is_mixed_in_a_second_process_that_can_be_cancelled(scene, clicks_path):
    add_retimed_strip(scene, clicks_path)
    scene_names, task = bpy.data.scenes.keys(), speech_input.read_speech_from_sequencer_strips(scene, "Channel 1")
    assert next(task).stage == "Reading the retimed sound"
    assert bpy.data.scenes.keys() == scene_names
    task.close()
