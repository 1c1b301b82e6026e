import importlib.util

import numpy as np
import pytest
import soundfile
from cospeech.core.gestures import GESTURE_CLASSES
from cospeech.core.motion import Motion
from cospeech.core.skeleton import ARM_VECTORS, FPS, NEUTRAL_POSE, normalize_vectors
from cospeech.core.speech import SAMPLE_RATE, Word
from cospeech.training.metrics.autoencoder import WINDOW_FRAMES
from cospeech.training.metrics.beats import compute_audio_motion_beat_score, detect_motion_beats
from cospeech.training.metrics.distribution import compute_frechet_distance, compute_mean_pairwise_l1_distance
from cospeech.training.metrics.human_range import (
    compute_excess_over_human_range,
    compute_wrist_statistics,
    correlate_hand_speed_with_loudness,
)
from cospeech.training.metrics.semantics import (
    NO_CLASS,
    compute_gesture_class_accuracies,
    get_majority_word_class_per_window,
    select_most_confident_windows,
)
from scipy.linalg import sqrtm
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation


def make_smooth_random_motion(frame_count, mean_pose=NEUTRAL_POSE):
    noise = np.random.default_rng(0).normal(size=(frame_count, *mean_pose.shape))
    return normalize_vectors(mean_pose + gaussian_filter1d(noise, 3, axis=0))


@pytest.mark.parametrize("fps", [15, 24])
def test_human_range_and_synchrony_agree_with_the_reference_tool(shared, tmp_path, fps):
    spec = importlib.util.spec_from_file_location("motion_stats", shared / "tools" / "motion_stats.py")
    spec.loader.exec_module(tool := importlib.util.module_from_spec(spec))
    motion = Motion(make_smooth_random_motion(20 * fps), fps)
    samples = np.random.default_rng(1).normal(size=(200, SAMPLE_RATE // 10)) * np.random.default_rng(2).random((200, 1))
    motion.save(tmp_path / "a.npz")
    soundfile.write(tmp_path / "a.wav", samples.ravel(), SAMPLE_RATE, "FLOAT")
    track = tool.wrists(tmp_path / "a.npz")
    assert compute_wrist_statistics(motion) == pytest.approx(tool.statistics(track), rel=1e-4)
    assert correlate_hand_speed_with_loudness(motion, samples.ravel()) == pytest.approx(
        tool.synchrony(track, tmp_path / "a.wav"), abs=1e-4
    )


def test_range_excess_is_a_fraction_of_the_bound():
    assert [compute_excess_over_human_range("speed", value) for value in (0.2, 1, 2.6)] == [0.5, 0, 1]


def test_frechet_distance_and_diversity_follow_their_definitions():
    rng = np.random.default_rng(0)
    latents, reference = (rng.normal(shift, size=(300, 5)) @ rng.normal(size=(5, 5)) for shift in (0, 1))
    covariance, reference_covariance = np.cov(latents.T), np.cov(reference.T)
    covariance_term = covariance + reference_covariance - 2 * sqrtm(covariance @ reference_covariance).real
    expected = np.square(latents.mean(0) - reference.mean(0)).sum() + np.trace(covariance_term)
    assert compute_frechet_distance(latents, reference) == pytest.approx(expected)
    assert compute_frechet_distance(latents, latents) == pytest.approx(0, abs=1e-8)
    assert compute_mean_pairwise_l1_distance(latents) == pytest.approx(pdist(latents, "cityblock").mean())


@pytest.mark.parametrize("joint_count", [10, 43])
def test_a_motion_beat_is_detected_where_the_elbow_reverses(joint_count):
    angles = 1 + 0.5 * np.cos(np.pi * (np.arange(WINDOW_FRAMES) - 9.5) / 10)
    window = np.tile(NEUTRAL_POSE, (WINDOW_FRAMES, 1, 1))
    window[:, ARM_VECTORS[0, 1]] = Rotation.from_rotvec(np.outer(-angles, [1, 0, 0])).apply(
        NEUTRAL_POSE[ARM_VECTORS[0, 1]].copy()
    )
    beats = detect_motion_beats(np.stack([window, np.tile(NEUTRAL_POSE, (WINDOW_FRAMES, 1, 1))]), joint_count)
    assert np.flatnonzero(beats).tolist() == [10, 20, 30]
    onsets = np.array([10 / FPS, 20 / FPS + 0.1])
    assert compute_audio_motion_beat_score(beats, [onsets, onsets]) == pytest.approx((1 + np.exp(-0.5)) / 2)


def test_words_vote_for_a_class_and_the_prompter_is_scored_on_it():
    words = [
        Word(text, start_s, start_s + 0.3)
        for text, start_s in [("I", 0.1), ("huge", 1), ("enormous.", 2), ("Spoon", 4)]
    ]
    classes = get_majority_word_class_per_window(words, np.array([[0], [45]]) + np.arange(WINDOW_FRAMES))
    assert classes.tolist() == [list(GESTURE_CLASSES).index("emphasis"), NO_CLASS]
    probabilities = np.eye(5)[[1, 1, 2, 3]] * [[0.9], [0.3], [0.8], [0.4]]
    accuracies = compute_gesture_class_accuracies(probabilities, np.array([1, 2, 2, NO_CLASS]))
    assert (accuracies["SAA"], accuracies["emphasis"], accuracies["deictic"]) == pytest.approx((200 / 3, 100, 50))
    assert select_most_confident_windows(probabilities).tolist() == [0, 2]
