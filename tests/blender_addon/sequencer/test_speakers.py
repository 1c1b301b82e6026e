"""Speaker detection and casting. The second voice is the demo's, played a quarter slower."""

import json
import wave
from dataclasses import replace

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat, status
from cospeech.blender_addon.animation import draft
from cospeech.blender_addon.demo.demo_scene import DEMO_AUDIO_PATH
from cospeech.blender_addon.generation import generate
from cospeech.blender_addon.sequencer import casting, sound, sound_links, subtitles
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.core.audio.decoding import read_audio
from cospeech.core.downloads import ALIGNER_MODEL
from cospeech.core.errors import CospeechError
from cospeech.core.speech import SAMPLE_RATE, Cue, Word
from cospeech.core.text.transcripts import parse_json_transcript
from cospeech.core.text.words import join_words

TURN_COUNT, TURN_WORD_COUNT = 4, 6


def create_cue_from_words(words):
    return Cue(join_words(word.text for word in words), words[0].start_s, words[-1].end_s, words=tuple(words))


def cast_characters_named_in_text(scene, text):
    run_task_to_completion(casting.run_task_with_characters_cast_by_name(scene, text, iter(())))


@pytest.fixture(scope="module")
def dialogue(tmp_path_factory):
    """The path of a recording with four alternating turns, and their cues."""
    pytest.importorskip("av")
    samples = read_audio(DEMO_AUDIO_PATH)
    words = [
        word for cue in parse_json_transcript(DEMO_AUDIO_PATH.with_suffix(".json").read_text()) for word in cue.words
    ]
    chunks, cues = [np.zeros(SAMPLE_RATE // 4)], []
    for index in range(TURN_COUNT):
        turn, scale = words[index * TURN_WORD_COUNT :][:TURN_WORD_COUNT], 1 + index % 2 / 4
        offset_s = sum(map(len, chunks)) / SAMPLE_RATE - turn[0].start_s * scale
        cues.append(
            create_cue_from_words(
                [Word(w.text, w.start_s * scale + offset_s, w.end_s * scale + offset_s) for w in turn]
            )
        )
        positions = np.arange(turn[0].start_s * SAMPLE_RATE, turn[-1].end_s * SAMPLE_RATE, 1 / scale)
        chunks += [np.interp(positions, np.arange(len(samples)), samples), chunks[0]]
    path = tmp_path_factory.mktemp("dialogue") / "dialogue.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((np.concatenate(chunks) * 20_000).astype("<i2").tobytes())
    return path, cues


@pytest.fixture
def scene(create_actor):
    return bpy.context.scene


@pytest.fixture
def turns(scene, dialogue):
    """The cues of the dialogue, whose sound starts on frame 31."""
    sound.add_sound_strip(scene, dialogue[0], 31)
    return dialogue[1]


def add_armature(scene, name):
    scene.collection.objects.link(armature := bpy.data.objects.new(name, bpy.data.armatures.new(name)))
    return armature


def add_text_strip(scene, text, channel, frame_start, frame_end):
    editor = scene.sequence_editor or scene.sequence_editor_create()
    strip = compat.create_text_strip(editor, "text", channel, frame_start, frame_end)
    strip.text = text
    return strip


def find_text_strip(scene, text):
    return next(strip for strip in compat.get_strips(scene.sequence_editor) if getattr(strip, "text", "") == text)


def read_cues(scene):
    return subtitles.merge_subtitle_cues_of_channels(subtitles.read_transcript_source(scene, ""))


def read_speakers(scene):
    return [cue.speaker for cue in read_cues(scene)]


def test_subtitles_move_to_their_speakers_and_a_translation_stays(scene, turns):
    subtitles.add_text_strips(scene, turns, 31, "lines.srt")
    subtitles.add_text_strips(scene, [replace(cue, text=cue.text[:-4], words=()) for cue in turns], 31, "other.srt")
    cues = read_cues(scene)
    for _ in range(2):
        assert bpy.ops.cospeech.detect_speakers(speaker_count=2) == {"FINISHED"}
        assert read_speakers(scene) == ["Speaker 1", "Speaker 2"] * 2
        assert tuple(replace(cue, speaker="") for cue in read_cues(scene)) == cues
        assert [find_text_strip(scene, cue.text).channel for cue in turns] == [4, 5] * 2
    assert scene.sequence_editor.channels[4].mute and not scene.sequence_editor.channels[2].mute


def test_transcribed_strip_is_split_where_the_speaker_changes_and_follows_its_sound(scene, turns):
    spans = sound_links.assign_ids_to_audible_sound_strips(sound.find_sound_strips(scene, ""))
    merged = create_cue_from_words([word for cue in turns for word in cue.words])
    subtitles.add_text_strips(scene, [merged], 31, subtitles.TRANSCRIPT_SOURCE_PREFIX, spans)
    bpy.ops.cospeech.detect_speakers()
    assert [(cue.speaker[-1], cue.text) for cue in read_cues(scene)] == [
        (str(1 + index % 2), cue.text) for index, cue in enumerate(turns)
    ]
    strip = sound.find_sound_strips(scene, "")[0].strip
    setattr(strip, "content_start" if hasattr(strip, "content_start") else "frame_start", 91)
    assert [word.start_s for cue in read_cues(scene) for word in cue.words] == pytest.approx(
        [word.start_s + 91 / 30 for word in merged.words]
    )


def test_speech_without_text_is_transcribed_per_speaker(scene, turns):
    if not ALIGNER_MODEL.find_local_directory():
        pytest.skip("the word aligner is not downloaded")
    bpy.ops.cospeech.detect_speakers()
    cues = read_cues(scene)
    for index, turn in enumerate(turns):
        word = max(turn.words[1:-1], key=lambda word: word.end_s - word.start_s)
        time_s = (word.start_s + word.end_s) / 2 + 31 / 30
        assert [cue.speaker for cue in cues if cue.start_s <= time_s <= cue.end_s] == [f"Speaker {1 + index % 2}"]


def test_generation_follows_a_dragged_strip_and_another_import_keeps_it(scene, turns, create_actor):
    subtitles.add_text_strips(scene, turns, 31, "lines.srt")
    bpy.ops.cospeech.detect_speakers()
    find_text_strip(scene, turns[1].text).channel = find_text_strip(scene, turns[0].text).channel
    scene.sequence_editor.channels[find_text_strip(scene, turns[3].text).channel].name = "Ben"
    subtitles.add_text_strips(scene, turns, 31, "lines.srt")
    assert read_speakers(scene) == ["Speaker 1"] * 3 + ["Ben"]
    rig = create_actor().rig
    rig.name, bpy.context.view_layer.objects.active = "Ben", rig
    bpy.ops.cospeech.generate(face=False, lower_body=False, fingers=False, collisions=False)
    words = draft.read_timed_words_from_action(rig.animation_data.action)
    assert [word[0] for word in words] == [word.text for word in turns[3].words]


def test_voices_keep_the_names_that_most_of_their_lines_have(scene, turns):
    anna = add_armature(scene, "Anna")
    named = [replace(cue, speaker=name) for cue, name in zip(turns, ("BEN", "ANNA", "BEN", "BEN"), strict=True)]
    subtitles.add_text_strips(scene, named, 31, "lines.srt")
    bpy.ops.cospeech.detect_speakers()
    assert (read_speakers(scene), anna.cospeech.speaker) == (["BEN", "ANNA"] * 2, "ANNA")


def test_overlapping_strips_of_one_speaker_keep_their_frames(scene, turns):
    frames = [(31, 100), (90, 160), (170, 230)]
    strips = [add_text_strip(scene, f"Line {index}", 2 + index % 2, *pair) for index, pair in enumerate(frames)]
    bpy.ops.cospeech.detect_speakers(speaker_count=1)
    assert [compat.get_sequencer_strip_frame_bounds(strip)[:2] for strip in strips] == frames
    assert read_speakers(scene) == ["Speaker 1"] * 3


def test_listeners_tag_neither_moves_nor_casts_a_character(scene, turns):
    subtitles.add_text_strips(scene, turns, 31, "lines.srt")
    ben, tag_strip = add_armature(scene, "Ben"), add_text_strip(scene, "Ben: [nod]", 5, 45, 55)
    bpy.ops.cospeech.detect_speakers()
    cast_characters_named_in_text(scene, None)
    assert (tag_strip.channel, ben.cospeech.speaker) == (5, "")
    assert read_speakers(scene) == ["Speaker 1", "Ben", "Speaker 2", "Speaker 1", "Speaker 2"]


def test_text_that_is_not_on_the_timeline_is_refused(scene, turns):
    bpy.context.view_layer.objects.active = armature = add_armature(scene, "Anna")
    armature.cospeech.text = bpy.data.texts.new("Script").name
    with pytest.raises(RuntimeError, match="'Script' is not on the timeline"):
        bpy.ops.cospeech.detect_speakers()


def test_label_does_not_carry_over_on_a_speakers_channel(scene):
    for index, text in enumerate(("ANNA: Hello.", "Well.")):
        add_text_strip(scene, text, 2, 1 + 30 * index, 20 + 30 * index)
    assert read_speakers(scene) == ["ANNA", "ANNA"]
    scene.sequence_editor.channels[2].name = "Speaker 2"
    assert read_speakers(scene) == ["ANNA", "Speaker 2"]


@pytest.mark.parametrize(
    ("names", "expected_speakers"),
    [
        (("Anna", "ben", "Lamp"), ["ANNA", "BEN", ""]),
        (("Anna", "Anna.001", "RIG-Ben"), ["ANNA", "", "BEN"]),
        (("Anna.001", "Anna.002", "Benjamin"), ["", "", ""]),
    ],
)
def test_imported_speakers_are_matched_to_armatures(scene, tmp_path, names, expected_speakers):
    armatures = [add_armature(scene, name) for name in names]
    segments = [
        {"start": index, "end": index + 1, "text": f"{name}: Hello."} for index, name in enumerate(("ANNA", "BEN"))
    ]
    (path := tmp_path / "lines.json").write_text(json.dumps({"segments": segments}))
    bpy.ops.cospeech.import_subtitles(filepath=str(path))
    assert [armature.cospeech.speaker for armature in armatures] == expected_speakers
    assert sum("performs" in note for note in status.notes) == sum(map(bool, expected_speakers))


def test_names_in_a_text_block_are_matched_but_never_replace_the_users_choice(scene):
    armatures = [add_armature(scene, name) for name in ("Anna", "Ben", "Cleo")]
    armatures[0].cospeech.speaker = "BEN"
    bpy.data.texts.new("Script").write("ANNA: Hello.\nBEN: Hello.\nCLEO: Hello.")
    cast_characters_named_in_text(scene, "Script")
    assert [armature.cospeech.speaker for armature in armatures] == ["BEN", "", "CLEO"]


@pytest.mark.parametrize(
    "create_task",
    [
        lambda armature, scene: generate.generate_take_in_steps(armature, scene, text="Script"),
        lambda _, scene: generate.generate_dialogue_takes_in_steps(scene, text="Script"),
    ],
    ids=["take", "dialogue"],
)
def test_failed_generation_reverts_name_matching(scene, create_task):
    armatures = [add_armature(scene, name) for name in ("Anna", "Ben")]
    armatures[1].cospeech.speaker = "BEN"
    bpy.data.texts.new("Script").write("ANNA: Hello.\nBEN: Hello.")
    with pytest.raises(CospeechError, match="sound"):
        run_task_to_completion(create_task(armatures[0], scene))
    assert [armature.cospeech.speaker for armature in armatures] == ["", "BEN"]


def test_cancelled_generation_reverts_name_matching_but_keeps_concurrent_edits(scene, turns):
    anna, ben, cleo = (add_armature(scene, name) for name in ("Anna", "Ben", "Cleo"))
    bpy.data.texts.new("Script").write("ANNA: Hello.\nBEN: Hello.\nCLEO: Hello.")
    task = generate.generate_take_in_steps(ben, scene, text="Script")
    next(task)
    assert [armature.cospeech.speaker for armature in (anna, ben, cleo)] == ["ANNA", "BEN", "CLEO"]
    bpy.data.objects.remove(anna)
    cleo.cospeech.speaker = "DORA"
    task.close()
    assert (ben.cospeech.speaker, cleo.cospeech.speaker) == ("", "DORA")


def test_casting_a_speaker_that_has_a_character_swaps_the_two(scene):
    armatures = [add_armature(scene, name) for name in ("Anna", "Ben")]
    for name, speaker in (("Anna", "Speaker 1"), ("Ben", "Speaker 2"), ("Ben", "Speaker 1")):
        bpy.ops.cospeech.cast_speaker(armature=name, speaker=speaker)
    assert [armature.cospeech.speaker for armature in armatures] == ["Speaker 2", "Speaker 1"]
