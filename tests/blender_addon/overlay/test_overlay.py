from itertools import pairwise

import bpy
import pytest
from cospeech.blender_addon.animation import annotations
from cospeech.blender_addon.overlay.labels import OverlayContent, OverlayLabel, read_overlay_content
from cospeech.blender_addon.overlay.layout import OverlayLayout, find_label_at_x
from cospeech.blender_addon.sequencer import subtitles
from cospeech.core.speech import Cue, Word

CHARACTER_WIDTH_PX = 6
PHRASES = [
    [OverlayLabel(text, start + 10 * index, start + 10 * index + 9) for index, text in enumerate(line.split())]
    for start, line in ((0, "Did you leave that lamp on?"), (70, "No, somebody else did."))
]
GESTURES = [OverlayLabel("you", 10, 10), OverlayLabel("question", 20, 20), OverlayLabel("no", 70, 70)]


def create_layout(pixels_per_frame):
    return OverlayLayout(lambda frame: frame * pixels_per_frame, lambda text: CHARACTER_WIDTH_PX * len(text))


def read_words(actor):
    words = (word for phrase in read_overlay_content(actor.rig, actor.scene).phrases for word in phrase)
    return [word._replace(frame_start=round(word.frame_start), frame_end=round(word.frame_end)) for word in words]


@pytest.mark.parametrize("pixels_per_frame", [0.01, 0.3, 1, 2, 3, 4, 20])
def test_texts_never_overlap_and_boxes_start_on_their_frames(pixels_per_frame):
    layout = create_layout(pixels_per_frame)
    for boxes in (layout.position_word_boxes(PHRASES), layout.position_gesture_boxes(GESTURES)):
        assert [box.x_start for box in boxes] == [box.label.frame_start * pixels_per_frame for box in boxes]
        for box, next_box in pairwise(box for box in boxes if box.text):
            assert box.text_x + CHARACTER_WIDTH_PX * len(box.text) <= next_box.text_x


def test_words_merge_into_lines_when_zoomed_out_and_stay_pickable():
    zoomed_in, zoomed_out = (create_layout(scale).position_word_boxes(PHRASES) for scale in (10, 1.5))
    assert [box.text for box in zoomed_in] == [word.text for phrase in PHRASES for word in phrase]
    assert [box.text for box in zoomed_out if box.text] == ["Did you leave th…", "No, somebody else did."]
    assert find_label_at_x(zoomed_out, 45 * 1.5).text == "lamp"
    assert [box.text for box in create_layout(1.5).position_current_word_box(zoomed_out, 45)] == ["lamp"]
    assert find_label_at_x(zoomed_out, 65 * 1.5) is None


def test_gestures_on_one_frame_share_a_box():
    boxes = create_layout(10).position_gesture_boxes([*GESTURES, OverlayLabel("shake", 70, 70)])
    assert [box.text for box in boxes] == ["you", "question", "no + shake"]


def test_only_the_visible_phrases_are_positioned():
    content = OverlayContent(PHRASES, GESTURES)
    assert content.crop_content_to_frame_range(30, 65) == OverlayContent(PHRASES[:1], GESTURES[1:2])
    assert content.find_word_at_frame(45).text == "lamp"


def test_text_strips_of_the_speaker_show_until_a_take_has_words(minimal_actor):
    actor = minimal_actor
    words = (Word("Good", 0.25, 0.5), Word("morning.", 0.5, 1.0))
    cues = [Cue("Good morning.", 0.25, 1, "ANN", words), Cue("<i>Go</i> away.", 1, 2, "BEN")]
    subtitles.add_text_strips(actor.scene, cues, 1, "lines.srt")
    actor.rig.cospeech.text = ""
    assert read_words(actor) == [("Good", 4, 7, False), ("morning.", 7, 13, False), ("Go away.", 13, 25, False)]
    actor.rig.cospeech.speaker = "Ben"
    assert [word.text for word in read_words(actor)] == ["Go away."]
    bpy.ops.cospeech.generate()
    bpy.ops.cospeech.another_take()
    assert read_words(actor) == [("hello", 7, 13, True)]
    assert not actor.scene.timeline_markers


def test_gesture_is_added_and_removed_without_markers(minimal_actor):
    actor = minimal_actor
    with pytest.raises(RuntimeError, match="No take"):
        bpy.ops.cospeech.change_gesture(gesture="shrug", frame=8)
    bpy.ops.cospeech.generate()
    bpy.ops.cospeech.change_gesture(gesture="shrug", frame=8)
    assert read_overlay_content(actor.rig, actor.scene).gestures == [("shrug", 7, 7, True)]
    actor.scene.frame_set(10)
    bpy.ops.cospeech.change_gesture(gesture="rest")
    assert read_overlay_content(actor.rig, actor.scene).gestures == []
    assert annotations.read_gesture_overrides(actor.action) == [("rest", 7, 13)]
    assert not actor.scene.timeline_markers
