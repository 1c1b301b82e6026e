from dataclasses import replace

import numpy as np
import pytest
import torch
from cospeech.core.direction import Direction
from cospeech.core.errors import CospeechError
from cospeech.core.face import ARKIT_MOUTH_CHANNELS, BROW_CHANNELS, FACE_CHANNELS
from cospeech.core.lower_body import LowerBodyMotion, rotate_about_z
from cospeech.core.models.face.generation import generate_facial_animation
from cospeech.core.models.face.network import MEL_BAND_COUNT, load_viseme_network
from cospeech.core.models.face.tracks import find_true_run_ranges
from cospeech.core.motion import Motion
from cospeech.core.skeleton import NEUTRAL_POSE
from cospeech.core.speech import SAMPLE_RATE, Speech
from scipy.spatial.transform import Rotation


def build_still_motion(speech):
    return Motion(np.tile(NEUTRAL_POSE, (speech.frame_count, 1, 1)), words=speech.words)


def generate_still_face(speech, **settings):
    return generate_facial_animation(speech, build_still_motion(speech), Direction(**settings))


def get_interval(face, name, start_s, end_s):
    return face.get_face_channel_weights(name)[max(round(start_s * face.fps), 0) : round(end_s * face.fps)]


def compute_gaze_deg(face, side="Left"):
    """Return frames x (yaw to the character's left, pitch) of one eye."""
    inward, outward, up, down = (
        face.get_face_channel_weights(f"eyeLook{name}{side}") for name in ("In", "Out", "Up", "Down")
    )
    return 30 * np.column_stack([outward - inward if side == "Left" else inward - outward, up - down])


def find_blink_times_s(face):
    return find_true_run_ranges(face.get_face_channel_weights("eyeBlinkLeft") == 1)[:, 0] / face.fps


@pytest.fixture(scope="module")
def face(line):
    return generate_still_face(line)


@pytest.fixture(scope="module")
def long_speech(line):
    return Speech(np.tile(line.samples, 6))


@pytest.mark.parametrize(("has_words", "min_recall", "max_false_rate"), [(False, 0.85, 0.3), (True, 0.95, 0.15)])
def test_lips_close_in_the_words_with_a_bilabial_and_rarely_in_others(line, has_words, min_recall, max_false_rate):
    face, closed = generate_still_face(line if has_words else Speech(line.samples)), {True: [], False: []}
    for word in line.words:
        weights = get_interval(face, "viseme_PP", word.start_s - 0.04, word.end_s - 0.04)
        closed[bool(set("pbm") & set(word.text.lower()))].append(weights.max(initial=0) > 0.99)
    assert np.mean(closed[True]) >= min_recall
    assert np.mean(closed[False]) <= max_false_rate


@pytest.mark.parametrize("noise_ratio", [0, 0.15])
def test_mouth_rests_in_the_long_pause(line, noise_ratio):
    noise = np.random.default_rng(0).normal(0, noise_ratio * line.samples.std(), len(line.samples))
    face = generate_still_face(replace(line, samples=(line.samples + noise).astype(np.float32)))
    before, after = max(zip(line.words, line.words[1:], strict=False), key=lambda pair: pair[1].start_s - pair[0].end_s)
    assert get_interval(face, "jawOpen", before.end_s + 0.15, after.start_s - 0.15).max() == 0
    assert get_interval(face, "jawOpen", after.start_s, after.start_s + 1).max() > 0.15


def test_gain_does_not_change_the_mouth(line, face):
    quiet = generate_still_face(replace(line, samples=line.samples / 128))
    np.testing.assert_allclose(
        quiet.get_face_channel_weights("jawOpen"), face.get_face_channel_weights("jawOpen"), atol=0.01
    )


def test_listener_keeps_the_mouth_shut_and_looks_at_the_speaker(line):
    face = generate_still_face(line, speaking=np.repeat([1.0, 0.0], 75), turn_rad=np.radians(-15))
    assert get_interval(face, "jawOpen", 0, 5).max() > 0.2
    assert not any(get_interval(face, name, 5, 99).any() for name in ("viseme_PP", "viseme_aa", *ARKIT_MOUTH_CHANNELS))
    assert np.abs(compute_gaze_deg(face)[round(6 * face.fps) :] - [-15, 0]).max() < 2


@pytest.mark.parametrize("turning_part", ["head", "hips"])
def test_gaze_holds_its_target_while_the_head_turns(line, turning_part):
    motion, yaw_rad = build_still_motion(line), np.radians(18) * np.sin(np.arange(line.frame_count) / 10)
    if turning_part == "head":
        motion = replace(motion, vectors=rotate_about_z(motion.vectors, yaw_rad[:, None]))
    else:
        transforms = np.tile(np.eye(4), (line.frame_count, 1, 1))
        transforms[:, :3, :3] = Rotation.from_euler("z", yaw_rad[:, None]).as_matrix()
        motion = replace(motion, lower_body=LowerBodyMotion(transforms, None, None))
    face = generate_facial_animation(line, motion, Direction(speaking=0.0))
    for side in ("Left", "Right"):
        assert np.abs(compute_gaze_deg(face, side)[::4, 0] + np.degrees(yaw_rad)).max() < 2


def test_gaze_follows_given_directions(line):
    directions = np.tile([0, -1, np.tan(np.radians(12))], (line.frame_count, 1))
    face = generate_facial_animation(line, build_still_motion(line), Direction(speaking=0.0), directions)
    assert np.abs(compute_gaze_deg(face) - [0, 12]).max() < 2


def test_speaker_looks_away_at_times_and_is_back_in_pauses(long_speech):
    face = generate_still_face(long_speech)
    is_averted = np.abs(compute_gaze_deg(face)[:, 0]) > 4
    assert 0.04 < is_averted.mean() < 0.35
    phrase_ends = [
        start
        for start, stop in find_true_run_ranges(face.get_face_channel_weights("viseme_sil") == 1)
        if stop - start > 0.3 * face.fps
    ]
    assert len(phrase_ends) > 10
    assert not is_averted[phrase_ends].any()


@pytest.mark.parametrize(
    "settings", [{}, {"style": "Calm", "energy": -1}, {"style": "Shy", "energy": 1}, {"speaking": 0}]
)
def test_every_minute_has_12_to_30_irregular_blinks(long_speech, settings):
    times_s = find_blink_times_s(generate_still_face(long_speech, **settings))
    counts = [((times_s >= start_s) & (times_s < start_s + 60)).sum() for start_s in range(0, 70, 5)]
    assert 12 <= min(counts) <= max(counts) <= 30
    assert np.diff(times_s).std() > 0.25 * np.diff(times_s).mean()


def test_blinks_prefer_pauses(long_speech):
    face = generate_still_face(long_speech)
    is_pause = face.get_face_channel_weights("viseme_sil") > 0.95
    assert is_pause[(find_blink_times_s(face) * face.fps).round().astype(int)].mean() > 1.3 * is_pause.mean()


def test_brows_rise_on_a_question(line):
    word = line.words[10]
    question = generate_still_face(replace(line, words=(replace(word, text="really?"),)))
    statement = generate_still_face(replace(line, words=(replace(word, text="really."),)))
    asked, stated = (
        get_interval(face, "browInnerUp", word.start_s, word.end_s + 0.3) for face in (question, statement)
    )
    assert asked.min() > 0.7 > stated.max()


def test_style_and_energy_scale_the_brows(line):
    def measure_brows(**settings):
        return generate_still_face(line, **settings).get_face_channel_weights("browInnerUp").mean()

    assert measure_brows(style="Energetic") > 2 * measure_brows(style="Calm") > 0
    assert measure_brows(energy=1) > 2 * measure_brows(energy=-1)


def test_seed_changes_the_eyes_and_not_the_mouth(line, face):
    retake = generate_still_face(line, seed=-1)
    np.testing.assert_array_equal(generate_still_face(line).values, face.values)
    np.testing.assert_array_equal(retake.get_face_channel_weights("jawOpen"), face.get_face_channel_weights("jawOpen"))
    assert (retake.get_face_channel_weights("eyeBlinkLeft") != face.get_face_channel_weights("eyeBlinkLeft")).any()


@pytest.mark.parametrize("sample_count", [1, 500, SAMPLE_RATE // 2, SAMPLE_RATE + 1])
@pytest.mark.parametrize("gain", [0, 1])
def test_short_or_silent_audio_gives_a_valid_face_that_ends_at_rest(line, sample_count, gain):
    speech = Speech(gain * line.samples[SAMPLE_RATE : SAMPLE_RATE + sample_count])
    face = generate_still_face(speech, style="A learned style")
    assert face.values.shape == (4 * speech.frame_count, len(FACE_CHANNELS))
    assert 0 <= face.values.min() <= face.values.max() <= 1
    assert not any(face.get_face_channel_weights(name)[[0, -1]].any() for name in ("eyeBlinkLeft", *BROW_CHANNELS))
    assert gain or not face.get_face_channel_weights("jawOpen").any()


def test_chunked_prediction_equals_one_pass():
    network = load_viseme_network()
    power = np.exp(np.random.default_rng(0).normal(-7, 3, (3301, MEL_BAND_COUNT))).astype(np.float32)
    expected = network(torch.from_numpy(power)[None])[0].T.softmax(1).detach().numpy()
    np.testing.assert_allclose(network.predict_speech_sound_probabilities(power)[20:-20], expected[20:-20], atol=1e-3)


def test_damaged_weights_are_named(tmp_path):
    (path := tmp_path / "visemes.safetensors").write_bytes(b"truncated")
    with pytest.raises(CospeechError, match=path.name):
        load_viseme_network(path)
