import json
import wave
from dataclasses import replace

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat
from cospeech.blender_addon.engine import client
from cospeech.blender_addon.sequencer import sound, sound_links, speech_input, strips, subtitles
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.core.downloads import ALIGNER_MODEL
from cospeech.core.errors import CospeechError
from cospeech.core.settings import Settings
from cospeech.core.speech import Cue, Word
from cospeech.engine.requests import MissingDownloadsRequest

SRT = """1
00:00:00,400 --> 00:00:02,000
ANNA: Où <i>étais</i>-tu ?

2
00:00:01,600 --> 00:00:03,000
BEN: [shrug] Out.

3
00:00:03,200 --> 00:00:04,000
ANNA: Again.
"""


@pytest.fixture
def scene(create_actor):
    bpy.context.scene.render.fps = 25
    return bpy.context.scene


@pytest.fixture
def srt_path(tmp_path):
    path = tmp_path / "scène 1.srt"
    path.write_text(SRT, encoding="utf-8")
    return path


def add_sound_strip(scene, path, frame=1):
    if not path.exists():
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes((np.sin(np.arange(80_000) / 10) * 9000).astype("<i2").tobytes())
    editor = scene.sequence_editor or scene.sequence_editor_create()
    return compat.get_strips(editor).new_sound("voice", str(path), 1, frame)


def add_text_strip(scene, text, channel, frame_start, frame_end):
    strip = compat.create_text_strip(
        scene.sequence_editor or scene.sequence_editor_create(), "text", channel, frame_start, frame_end
    )
    strip.text = text
    return strip


def read_timeline_cues(scene, text=""):
    cues = subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, text))
    return [(cue.speaker, cue.text, round(cue.start_s * 25), round(cue.end_s * 25)) for cue in cues]


def test_imported_subtitles_start_with_their_recording_on_one_channel_per_speaker(scene, srt_path, tmp_path):
    add_sound_strip(scene, tmp_path / "voice.wav", frame=100)
    assert bpy.ops.cospeech.import_subtitles(filepath=str(srt_path)) == {"FINISHED"}
    assert read_timeline_cues(scene) == [
        ("ANNA", "Où étais-tu ?", 110, 150),
        ("BEN", "[shrug] Out.", 140, 175),
        ("ANNA", "Again.", 180, 200),
    ]
    assert subtitles.list_speaker_names(scene) == ["ANNA", "BEN"]
    assert [text for _, text, *_ in read_timeline_cues(scene, "BEN")] == ["[shrug] Out."]


def test_subtitles_start_with_the_scene_if_there_is_no_sound(scene, srt_path):
    scene.frame_start = 50
    bpy.ops.cospeech.import_subtitles(filepath=str(srt_path))
    assert read_timeline_cues(scene)[0][2:] == (60, 100)


def test_importing_again_replaces_only_unedited_strips(scene, srt_path):
    for _ in range(2):
        bpy.ops.cospeech.import_subtitles(filepath=str(srt_path))
    assert len(read_timeline_cues(scene)) == 3
    next(strips.iterate_flattened_sequencer_strips(scene, "TEXT")).strip.text = "My own words"
    bpy.ops.cospeech.import_subtitles(filepath=str(srt_path))
    texts = [cue.text for cue in subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, ""))]
    assert (texts[0], len(texts)) == ("My own words", 3)


@pytest.mark.parametrize("simulate_old_blender", [False, True])
def test_subtitles_do_not_blank_the_render(scene, srt_path, tmp_path, monkeypatch, simulate_old_blender):
    if simulate_old_blender:
        monkeypatch.setattr(compat, "MUTED_STRIPS_BLANK_RENDER", True)
    add_sound_strip(scene, tmp_path / "voice.wav")
    bpy.ops.object.camera_add()
    scene.camera, scene.world = bpy.context.object, bpy.data.worlds.new("Green")
    scene.world.color = (0, 1, 0)
    scene.render.engine, scene.render.resolution_x, scene.render.resolution_y = "BLENDER_WORKBENCH", 16, 16
    scene.render.filepath, scene.frame_current = str(tmp_path / "frame.png"), 20
    bpy.ops.cospeech.import_subtitles(filepath=str(srt_path))
    assert read_timeline_cues(scene)[0][2:] == (11, 51)
    bpy.ops.render.render(write_still=True)
    assert np.reshape(bpy.data.images.load(scene.render.filepath).pixels, (-1, 4))[:, 1].min() > 0.4
    assert scene.render.use_sequencer  # without it a video has no sound


def test_word_times_move_with_their_strip_until_its_text_changes(scene, tmp_path):
    words = [{"word": " Hello", "start": 1.0, "end": 1.3}, {"word": " there.", "start": 1.7, "end": 2.0}]
    path = tmp_path / "line.json"
    path.write_text(json.dumps({"segments": [{"start": 1, "end": 2, "text": " Hello there.", "words": words}]}))
    scene.frame_start = 0
    bpy.ops.cospeech.import_subtitles(filepath=str(path))
    strip = next(strips.iterate_flattened_sequencer_strips(scene, "TEXT")).strip
    setattr(strip, "content_start" if hasattr(strip, "content_start") else "frame_start", 50)
    [cue] = subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, ""))
    assert [(word.text, word.start_s) for word in cue.words] == [("Hello", 2), ("there.", pytest.approx(2.7))]
    strip.text = "Hello here."
    assert not subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, ""))[0].words


def move_strip(strip, frame_count):
    name = "content_start" if hasattr(strip, "content_start") else "frame_start"
    setattr(strip, name, getattr(strip, name) + frame_count)


def add_transcript(scene):
    """Add one text strip with words at 1 s and 3 s of the sound, linked as Transcribe does. Return that strip."""
    resolved_strips = sound.find_sound_strips(scene, "")
    cue = Cue("One two.", 1, 3.4, words=(Word("One", 1, 1.4), Word("two.", 3, 3.4)))
    spans = sound_links.assign_ids_to_audible_sound_strips(resolved_strips)
    subtitles.add_text_strips(scene, [cue], resolved_strips[0].view.frame_start, "transcript", spans)
    return next(strips.iterate_flattened_sequencer_strips(scene, "TEXT")).strip


def read_word_frames(scene):
    cues = subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, ""))
    return [round(word.start_s * 25) for cue in cues for word in cue.words]


@pytest.mark.parametrize(
    ("sound_shift", "text_shift", "expected_shift"),
    [(72, 0, 72), (2, 0, 2), (72, 72, 72), (72, 74, 74), (0, 10, 10), (90, 50, 90)],
)
def test_transcript_follows_its_sound_strip(scene, tmp_path, sound_shift, text_shift, expected_shift):
    sound_strip = add_sound_strip(scene, tmp_path / "voice.wav", frame=100)
    move_strip(add_transcript(scene), text_shift)
    move_strip(sound_strip, sound_shift)
    sound_strip.name = "renamed"
    assert read_word_frames(scene) == [125 + expected_shift, 175 + expected_shift]


def test_transcript_follows_each_piece_of_a_split_strip(scene, tmp_path):
    first_piece = add_sound_strip(scene, tmp_path / "voice.wav", frame=100)
    add_transcript(scene)
    second_piece = first_piece.split(150, "SOFT")
    move_strip(second_piece, 200)
    assert read_word_frames(scene) == [125, 375]
    compat.get_strips(scene.sequence_editor).remove(first_piece)
    assert read_word_frames(scene) == [375]


def test_corrected_transcript_follows_its_sound_and_survives_transcribing_again(scene, tmp_path):
    sound_strip = add_sound_strip(scene, tmp_path / "voice.wav", frame=100)
    add_transcript(scene).text = "Won too."
    move_strip(sound_strip, 200)
    add_transcript(scene)
    assert read_timeline_cues(scene) == [("", "Won too.", 325, 385)]


def test_second_file_with_the_same_name_keeps_the_strips_of_the_first(scene, srt_path, tmp_path):
    other_path = tmp_path / "other" / srt_path.name
    other_path.parent.mkdir()
    other_path.write_text(SRT.replace("00:00:0", "00:00:1"), encoding="utf-8")
    for path in (srt_path, other_path):
        bpy.ops.cospeech.import_subtitles(filepath=str(path))
    assert len(list(strips.iterate_flattened_sequencer_strips(scene, "TEXT"))) == 6
    bpy.ops.cospeech.import_subtitles(filepath=str(other_path.parent.rename(tmp_path / "moved") / srt_path.name))
    assert len(list(strips.iterate_flattened_sequencer_strips(scene, "TEXT"))) == 6


def test_subtitles_of_a_broadcast_timeline_are_imported_at_the_sound(scene, srt_path, tmp_path):
    add_sound_strip(scene, tmp_path / "voice.wav", frame=100)
    srt_path.write_text(SRT.replace("00:00:0", "10:00:0"), encoding="utf-8")
    bpy.ops.cospeech.import_subtitles(filepath=str(srt_path))
    assert read_timeline_cues(scene)[0][2:] == (110, 150)


@pytest.mark.parametrize(
    ("speakers", "note_count"), [(("", ""), 1), (("Ann", ""), 1), (("Ann", "ann"), 1), (("Ann", "Ben"), 0)]
)
def test_characters_that_perform_the_same_lines_are_reported(scene, tmp_path, speakers, note_count):
    add_sound_strip(scene, tmp_path / "voice.wav")
    first = replace(Settings(), sound="Channel 1", speaker=speakers[0])
    second = replace(Settings(), sound="voice", speaker=speakers[1])
    assert len(speech_input.describe_characters_sharing_speech(scene, {"A": first, "B": second})) == note_count


def test_cue_longer_than_one_strip_keeps_all_words(scene):
    text = " ".join(f"été{number}" for number in range(200))
    subtitles.add_text_strips(scene, [Cue(text, 0, 60)], 1, "script")
    assert " ".join(part for _, part, *_ in read_timeline_cues(scene)) == text


def test_strips_are_read_in_time_order_without_titles_and_muted_lines(scene):
    add_text_strip(scene, "and the second one, which is long.", 2, 60, 120)
    add_text_strip(scene, "The first line,", 2, 10, 50)
    add_text_strip(scene, "A cut line", 2, 130, 150).mute = True
    add_text_strip(scene, "Chapter One", 3, 10, 50)
    add_text_strip(scene, "[shrug]", 3, 70, 80)
    assert [text for _, text, *_ in read_timeline_cues(scene)] == [
        "The first line,",
        "and the second one, which is long.",
        "[shrug]",
    ]
    assert [text for _, text, *_ in read_timeline_cues(scene, "Channel 3")] == ["Chapter One", "[shrug]"]
    assert read_timeline_cues(scene, "None") == []


def test_text_block_and_file_times_are_relative_to_the_recording(scene, srt_path, tmp_path):
    strip = add_sound_strip(scene, tmp_path / "voice.wav", frame=100)
    setattr(strip, "left_handle" if hasattr(strip, "left_handle") else "frame_final_start", 125)
    bpy.data.texts.new("Script").write(SRT)
    assert "Script" in subtitles.list_transcript_source_choices(scene)
    for text, expected in (("Script", SRT), (str(srt_path), srt_path)):
        voice = run_task_to_completion(speech_input.read_speech_from_sequencer_strips(scene, text=text)).voice
        assert (voice.cues, voice.cues_start_s) == (expected, pytest.approx(-1))
    with pytest.raises(CospeechError, match="no text channel, text block or file 'Scirpt'"):
        run_task_to_completion(speech_input.read_speech_from_sequencer_strips(scene, text="Scirpt"))


@pytest.mark.parametrize(
    ("name", "content", "expected_message"), [("a.srt", None, r"a\.srt"), ("a.txt", "Hi.", "needs the sound")]
)
def test_failed_import_reports_the_cause_and_adds_nothing(scene, tmp_path, name, content, expected_message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(RuntimeError, match=expected_message):
        bpy.ops.cospeech.import_subtitles(filepath=str(tmp_path / name))
    assert not list(strips.iterate_flattened_sequencer_strips(scene, "TEXT"))


def test_transcription_adds_text_strips_at_the_frames_of_the_sound(scene, shared):
    if client.submit_engine_request(MissingDownloadsRequest((ALIGNER_MODEL,))).wait_for_engine_result():
        pytest.skip("needs the word aligner")
    add_sound_strip(scene, shared / "cases/speech/mary_short.wav", frame=200)
    assert bpy.ops.cospeech.transcribe() == {"FINISHED"}
    [(_, text, frame_start, frame_end)] = read_timeline_cues(scene)
    assert "barrel" in text.lower()
    assert 200 <= frame_start < 215 < 230 < frame_end <= 250
    move_strip(sound.find_sound_strips(scene, "")[0].strip, 72)
    assert read_timeline_cues(scene)[0][2] == frame_start + 72
