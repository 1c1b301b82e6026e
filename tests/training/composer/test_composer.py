import json

import numpy as np
import pytest
from cospeech.core.audio.features import extract_speech_features
from cospeech.core.conditioning.conditions import Conditions
from cospeech.core.direction import Direction
from cospeech.core.errors import CospeechError
from cospeech.core.gestures import MEANINGS
from cospeech.core.models.pack import Pack
from cospeech.core.motion import Motion
from cospeech.core.skeleton import (
    ARM_VECTORS,
    FPS,
    compute_palm_normals,
)
from cospeech.core.speech import SAMPLE_RATE, Speech, Tag
from cospeech.training.composer.channels import (
    BEND,
    CURL,
    TRUNK_SIZE,
    BodyChannels,
    convert_channels_to_bone_vectors,
    convert_vectors_to_arm_channels,
)
from cospeech.training.composer.compose import build_procedural_gesture_composer, synthesize_gesture_training_corpus
from cospeech.training.composer.motion_library import read_motion_library_index
from cospeech.training.composer.passages import read_speech_library, sample_speech_passages
from cospeech.training.composer.styles import STYLES
from cospeech.training.metrics.body_range import UPPER_BODY_RANGES, compute_upper_body_statistics
from cospeech.training.metrics.human_range import (
    compute_derivative_norms,
    compute_excess_over_human_range,
    compute_wrist_statistics,
    compute_wrist_trajectories,
    correlate_hand_speed_with_loudness,
)


@pytest.fixture(scope="module")
def composer(shared):
    return build_procedural_gesture_composer(read_motion_library_index(shared / "motion"))


@pytest.fixture(scope="module")
def utterances(shared, tmp_path_factory):
    """Two files of the speech library: one from a training speaker and one from a validation speaker."""
    directory = tmp_path_factory.mktemp("speech")
    rows = json.loads((shared / "speech" / "index.json").read_bytes())
    rows = [next(row for row in rows if row["speaker"] == f"librispeech-{speaker_id}") for speaker_id in (26, 8226)]
    rows = [row | {key: str(shared / "speech" / row[key]) for key in ("file", "transcript")} for row in rows]
    (directory / "index.json").write_text(json.dumps(rows))
    return read_speech_library(directory)


def compose_motion(composer, samples, style="Conversational", **direction):
    speech, pack = Speech(samples), Pack(None, "seeg", dict.fromkeys(STYLES, ""), {})
    conditions = Conditions.from_direction(
        speech, extract_speech_features(speech).numpy(), Direction(style, **direction), pack
    )
    return Motion(composer.synthesize_gesture_recording(conditions, [], style).vectors)


def test_vectors_round_trip_through_channels(composer):
    poses = composer.repertoire.gesture_poses
    trunk = np.zeros((len(poses), TRUNK_SIZE))
    expected = convert_channels_to_bone_vectors(BodyChannels(poses, trunk))
    actual = convert_channels_to_bone_vectors(BodyChannels(convert_vectors_to_arm_channels(expected), trunk))
    assert np.median(np.linalg.norm(actual - expected, axis=-1)[:, ARM_VECTORS]) < 0.03
    assert np.median(np.linalg.norm(compute_palm_normals(actual) - compute_palm_normals(expected), axis=-1)) < 0.01


@pytest.mark.parametrize("style", STYLES)
def test_every_style_is_near_the_human_range_and_synchronized(composer, utterances, style):
    samples = utterances[1].speech.samples[: 90 * SAMPLE_RATE]
    motion = compose_motion(composer, samples, style)
    tolerance = 0 if style == "Conversational" else 0.4
    statistics = compute_wrist_statistics(motion)
    assert {
        name: value for name, value in statistics.items() if compute_excess_over_human_range(name, value) > tolerance
    } == {}
    assert 0.25 < correlate_hand_speed_with_loudness(motion, samples).correlation < 0.65


def test_the_upper_body_moves_as_much_as_recorded_speakers(composer, utterances):
    vectors = compose_motion(composer, utterances[1].speech.samples[: 60 * SAMPLE_RATE]).vectors
    statistics = compute_upper_body_statistics(vectors)
    assert [name for name, (low, high) in UPPER_BODY_RANGES.items() if not low <= statistics[name] <= high] == []


@pytest.mark.parametrize(("pause_s", "is_at_rest"), [(1.6, False), (4.0, True)])
def test_the_hands_stay_raised_in_a_short_pause_and_rest_in_a_long_one(composer, utterances, pause_s, is_at_rest):
    speech, phrase_s = utterances[1].speech, 1.4
    starts = [round(word.start_s * SAMPLE_RATE) for word in speech.words[5:200:10]]
    phrases = [speech.samples[start : start + round(phrase_s * SAMPLE_RATE)] for start in starts]
    silence = np.zeros(round(pause_s * SAMPLE_RATE), np.float32)
    motion = compose_motion(composer, np.concatenate([part for phrase in phrases for part in (silence, phrase)]))
    heights = compute_wrist_trajectories(motion)[..., 2].max(1)
    period_frames = round((phrase_s + pause_s) * FPS)
    lowest = heights[period_frames : len(phrases) * period_frames].reshape(-1, period_frames).min(1)
    assert (np.median(lowest) < heights[0] + 0.1) == is_at_rest


def test_a_count_keeps_its_fingers_straight_between_beats(composer, utterances):
    tags = tuple(Tag("second", time_s, time_s) for time_s in range(3, 40, 4))
    motion = compose_motion(composer, utterances[1].speech.samples[: 42 * SAMPLE_RATE], tags=tags, handedness=1)
    hands = convert_vectors_to_arm_channels(motion.vectors)[:, 1]
    flexion_deg = np.degrees(hands[:, CURL] + hands[:, BEND])  # index, middle, little, ring
    for tag in tags:
        nearby = flexion_deg[tag.start_s * FPS : (tag.start_s + 1) * FPS]
        is_counting = (nearby[:, :2].max(1) < 25) & (nearby[:, 2:].min(1) > 110)
        assert is_counting.sum() >= 4


@pytest.mark.parametrize("duration_s", [0.6, 1.4, 2.5])
def test_a_short_line_starts_and_ends_at_rest(composer, utterances, duration_s):
    speech = utterances[1].speech
    start = round(speech.words[20].start_s * SAMPLE_RATE)
    wrists = compute_wrist_trajectories(
        compose_motion(composer, speech.samples[start : start + round(duration_s * SAMPLE_RATE)])
    )
    assert np.linalg.norm(wrists[-1] - wrists[0], axis=-1).max() < 0.1
    assert (compute_derivative_norms(wrists).max() > 1) == (duration_s > 1)


def test_a_seed_reproduces_its_corpus_and_each_speaker_has_one_split(composer, utterances, tmp_path):
    def compose_seeded_corpus(name):
        passages = list(sample_speech_passages(utterances, [], 0.03, np.random.default_rng(1)))
        return synthesize_gesture_training_corpus(
            composer, passages, tmp_path / name, takes_per_passage=2, seed=1, credits=""
        )

    first, second = compose_seeded_corpus("first"), compose_seeded_corpus("second")
    assert {(entry.speaker, entry.split) for entry in first.entries} == {
        ("librispeech-26", "train"),
        ("librispeech-8226", "validation"),
    }
    assert sum(entry.frames for entry in first.entries) > 2 * 0.03 * 3600 * FPS
    for expected, actual in zip(
        first.iter_corpus_recordings("train"), second.iter_corpus_recordings("train"), strict=True
    ):
        np.testing.assert_array_equal(actual.vectors, expected.vectors)
        assert actual.conditions.words == expected.conditions.words


def test_every_meaning_keeps_a_form_when_a_source_is_excluded(shared, composer):
    clips = read_motion_library_index(shared / "motion", ("smartbody",))
    assert "smartbody" not in {clip.source for clip in clips}
    strokes = build_procedural_gesture_composer(clips).repertoire.strokes
    assert all(strokes[meaning] for meaning in MEANINGS)
    assert len(strokes["you"]) < len(composer.repertoire.strokes["you"])
    with pytest.raises(CospeechError, match="no source named mixamo"):
        read_motion_library_index(shared / "motion", ("mixamo",))
