"""Changing one gesture of a take regenerates only its phrase."""

import bpy
import numpy as np
import pytest
from cospeech.blender_addon.animation import annotations, draft
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.generation.phrases import find_phrase_frame_range, regenerate_phrase_in_steps
from cospeech.blender_addon.task_runner import run_task_to_completion
from cospeech.core.errors import CospeechError


def test_phrase_ends_at_punctuation_and_pauses():
    words = [("No,", 0, 8), ("it", 8, 14), ("is", 14, 20), ("big", 20, 24), ("and", 24, 30), ("old", 30, 38)]
    assert find_phrase_frame_range([*words, ("too", 42, 44)], (20, 24), 10) == (8, 38)


def test_changed_and_removed_gestures_stay_so_and_other_frames_do_not_change(
    actor, add_speech_strip, measure_max_angle_degrees
):
    add_speech_strip()
    actor.rig.cospeech.text = str(demo_scene.DEMO_AUDIO_PATH.with_suffix(".json"))
    bpy.ops.cospeech.generate(seed=0, collisions=False)
    frames, gestures = np.arange(1, 181, 3), annotations.read_performed_gestures(actor.action)
    before, removed = actor.sample_pose_vectors(frames.tolist()), gestures[-1]
    words = draft.read_timed_words_from_action(actor.action)
    index = next(index for index, word in enumerate(words) if round(word[1]) == removed.frame)
    word, start, end = words[index - 2]
    run_task_to_completion(regenerate_phrase_in_steps(actor.rig, actor.scene, removed.frame, "rest"))
    run_task_to_completion(regenerate_phrase_in_steps(actor.rig, actor.scene, round(start), "shrug"))
    gestures = annotations.read_performed_gestures(actor.action)
    assert ("shrug", word, round(start)) in gestures
    assert removed not in gestures
    after = actor.sample_pose_vectors(frames.tolist())
    is_outside = (frames < start - 60) | (frames > words[index][2] + 60)
    assert measure_max_angle_degrees(after[is_outside], before[is_outside]) < 0.2
    is_on_word = (frames >= start) & (frames <= end + 6)
    assert measure_max_angle_degrees(after[is_on_word], before[is_on_word]) > 20


def test_frame_without_a_take_is_rejected(minimal_actor):
    bpy.ops.cospeech.generate()
    with pytest.raises(CospeechError, match="plays on frame 90"):
        run_task_to_completion(regenerate_phrase_in_steps(minimal_actor.rig, minimal_actor.scene, 90))
