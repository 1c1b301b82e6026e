"""Behaviour that both bundled models must have. benchmarks/quality measures the same on more voices."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cospeech.benchmarks.quality.harness import generate_uncorrected_vectors
from cospeech.core.direction import Direction, Pin
from cospeech.core.downloads import LANGUAGE_MODEL
from cospeech.core.errors import CospeechError
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.loading import load_model
from cospeech.core.skeleton import (
    ARM_VECTORS,
    FPS,
    JOINT_INDEX,
    NEUTRAL_POSE,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
    normalize_vectors,
)
from cospeech.core.speech import SAMPLE_RATE, Speech, Tag
from cospeech.training.composer.channels import BEND, CURL, convert_vectors_to_arm_channels
from cospeech.training.metrics.human_range import (
    compute_derivative_norms,
    compute_excess_over_human_range,
    compute_wrist_statistics,
    compute_wrist_trajectories,
    correlate_hand_speed_with_loudness,
)
from cospeech.training.text_corpus.lines import read_labelled_script_lines


@pytest.fixture(scope="module", params=["seeg", "gestran"])
def model(request):
    if request.param == "gestran" and not LANGUAGE_MODEL.find_local_directory():
        pytest.skip("needs the backbone: cospeech doctor --download")
    return load_model(request.param, "cpu")


def generate_take(model, speech, **direction):
    return generate_motions(model, [speech], [Direction(**direction)])[0]


def compute_angles_deg(first, second):
    return np.degrees(2 * np.arcsin(np.linalg.norm(first - second, axis=-1).clip(0, 2) / 2))


def replace_word(line, prefix, replacement):
    """Return `line` with its first word that starts with `prefix` replaced, and the frames of that word."""
    word = next(word for word in line.words if word.text.startswith(prefix))
    words = tuple(replace(word, text=replacement) if other is word else other for other in line.words)
    return replace(line, words=words), slice(round(word.start_s * FPS), round(word.end_s * FPS) + 3)


def test_output_depends_on_the_seed_and_not_on_the_batch(model, line):
    short = Speech(line.samples[: 3 * SAMPLE_RATE])
    _, batched, other = generate_motions(model, [short, line, line], [Direction(seed=seed) for seed in (5, 1, 2)])
    alone = generate_take(model, line, seed=1)
    assert alone.vectors.shape == (line.frame_count, 42, 3)
    assert compute_angles_deg(alone.vectors, batched.vectors).mean() < 0.1
    assert np.linalg.norm(compute_wrist_trajectories(alone) - compute_wrist_trajectories(other), axis=-1).mean() > 0.08


def test_default_style_is_in_the_human_range_and_synchronized_with_speech(model, line):
    repeated = Speech(np.tile(line.samples, 2))
    motion = generate_take(model, repeated)
    assert {
        name: value
        for name, value in compute_wrist_statistics(motion).items()
        if compute_excess_over_human_range(name, value) > 0.1
    } == {}
    assert correlate_hand_speed_with_loudness(motion, repeated.samples)[0] > 0.25


def test_hands_are_further_apart_for_huge_than_for_tiny(model, line):
    def measure_hand_distance_m(text):
        speech, frames = replace_word(line, "enormous", text)
        positions = generate_take(model, speech).positions[frames]
        return np.linalg.norm(
            positions[:, JOINT_INDEX["wrist.L"]] - positions[:, JOINT_INDEX["wrist.R"]], axis=-1
        ).mean()

    assert measure_hand_distance_m("huge!") > measure_hand_distance_m("tiny!") + 0.25


def test_gestran_gestures_on_an_unseen_synonym_and_not_on_neutral_words(model, line):
    if model.pack.model != "gestran":
        pytest.skip("SEEG has no contextual word embeddings")
    speech, frames = replace_word(line, "enormous", "colossal!")
    gestures = generate_take(model, speech).gestures
    assert "big" in [tag.name for tag in gestures if frames.start - 1 <= tag.start_s * FPS < frames.stop]
    words = "the heron waded through the reeds and he wrote of it in a letter to his aunt".split() * 9  # noqa: SIM905
    plain = tuple(replace(word, text=text) for word, text in zip(line.words, words, strict=False))
    assert generate_take(model, replace(line, words=plain)).gestures == ()


@pytest.mark.parametrize("length_s", [0.6, 1.0, 1.5, 2.2, 2.9])
def test_a_short_line_gets_a_nod_or_a_gesture_and_ends_at_rest(model, line, length_s):
    first = round(line.words[3].start_s * SAMPLE_RATE)
    motion = generate_take(model, Speech(line.samples[first : first + round(length_s * SAMPLE_RATE)]))
    track, face = compute_wrist_trajectories(motion), compute_head_rotation_matrices(motion.vectors)[..., 1]
    has_gesture, has_nod = np.ptp(track, axis=0).max() > 0.3, compute_angles_deg(face, face[0]).max() > 3
    assert has_gesture if length_s > 1.3 else has_nod
    assert np.linalg.norm(track[-1] - track[0], axis=-1).max() < 0.15


@pytest.mark.parametrize(("word", "finger_count"), [("first", 1), ("second", 2), ("third", 3)])
def test_counting_raises_that_many_fingers(model, line, word, finger_count):
    now = next(candidate for candidate in line.words if candidate.text.startswith("now"))
    motion = generate_take(model, line, tags=(Tag(word, now.start_s, now.end_s),))
    arms = convert_vectors_to_arm_channels(motion.vectors[round(now.start_s * FPS) + 5])
    raised = arms[arms[:, 2].argmax()]
    assert np.sum(np.degrees(raised[CURL] + raised[BEND]) < 70) == finger_count


@pytest.mark.parametrize("idiom", ["wait a second", "no doubt"])
def test_a_training_idiom_gets_no_literal_gesture(model, line, idiom):
    texts = f"and so the cook said {idiom} and the bread came to the table".split()
    words = tuple(replace(word, text=text) for word, text in zip(line.words, texts, strict=False))
    assert not {tag.name for tag in generate_take(model, replace(line, words=words)).gestures} & {"second", "no"}


def test_gestran_gestures_less_on_untrained_idioms_than_on_the_same_words_used_literally(model, line):
    if model.pack.model != "gestran":
        pytest.skip("SEEG knows only the idioms of its lexicon")
    cases = [
        ("up", "The rebels stirred up trouble in the port.", "The balloon went up over the port."),
        ("up", "The guests freshened up before the dinner.", "The smoke drifted up before the dinner."),
        ("up", "The cook whipped up a sauce for the fish.", "The cook looked up at the clock."),
        ("down", "The editor toned down the review.", "The cart rolled down the hill."),
        ("down", "The sergeant dressed down the recruit.", "The sergeant climbed down the ladder."),
    ]
    training_text = " ".join(line.text for line in read_labelled_script_lines("train")).lower()
    assert not any(" ".join(idiom.lower().split()[2:4]) + " " in training_text for _, idiom, _ in cases)

    def count_literal_gestures(column):
        speeches = [
            Speech(
                line.samples[: 5 * SAMPLE_RATE],
                tuple(replace(word, text=text) for word, text in zip(line.words, case[column].split(), strict=False)),
            )
            for case in cases
        ]
        takes = generate_motions(model, speeches, [Direction()] * len(cases))
        return sum(case[0] in [tag.name for tag in take.gestures] for case, take in zip(cases, takes, strict=True))

    assert count_literal_gestures(1) < count_literal_gestures(2)


def test_a_tag_generates_its_gesture_and_is_reported(model, line):
    word = next(word for word in line.words if word.text.startswith("now"))
    tag = Tag("greeting", word.start_s, word.end_s)
    motion = generate_take(model, line, tags=(tag,))
    assert compute_wrist_trajectories(motion)[round(word.start_s * FPS) + 5, :, 2].max() > -0.1
    assert tag in motion.gestures


@pytest.mark.parametrize("direction", [{"speaking": 0.0}, {"tags": (Tag("rest", 0, 99),)}])
def test_listening_or_a_rest_tag_stops_the_hands_but_not_the_head(model, line, direction):
    motion = generate_take(model, line, **direction)
    assert (
        compute_derivative_norms(compute_wrist_trajectories(motion)).mean()
        < 0.25 * compute_derivative_norms(compute_wrist_trajectories(generate_take(model, line))).mean()
    )
    assert np.ptp(motion.positions[:, JOINT_INDEX["nose"]], axis=0).max() > 0.005


def test_pins_are_exact_and_continuous(model, line):
    raised = NEUTRAL_POSE.copy()
    raised[ARM_VECTORS[0]] = normalize_vectors(np.array([[0.6, -0.4, -0.6], [0.1, -0.6, 0.8]]))
    pins = (Pin(100, raised), Pin(-1, NEUTRAL_POSE))
    pinned_deg, free_deg = (
        compute_angles_deg(generate_uncorrected_vectors(model, line, direction)[100], raised)[ARM_VECTORS].mean()
        for direction in (Direction(pins=pins), Direction())
    )
    assert pinned_deg < 0.6 * free_deg  # the network itself moves to the pin; the correction only makes it exact
    motion = generate_take(model, line, pins=pins)
    assert compute_angles_deg(motion.vectors[[100, -1]], np.stack([raised, NEUTRAL_POSE])).max() < 0.1
    assert compute_derivative_norms(compute_wrist_trajectories(motion)).max() < 9


def test_chest_and_head_turn_to_an_addressee(model, line):
    ahead, turned = (generate_take(model, line, turn_rad=turn).vectors for turn in (0.0, 0.8))

    def measure_yaw_change_rad(compute_frames):
        return np.mean(
            [np.arctan2(f[:, 1, 0], f[:, 0, 0]) for f in (compute_frames(turned), compute_frames(ahead))], 1
        ) @ [1, -1]

    assert measure_yaw_change_rad(compute_head_rotation_matrices) == pytest.approx(0.8, abs=0.01)
    assert 0.3 < measure_yaw_change_rad(compute_chest_rotation_matrices) < 0.6


def test_fifty_milliseconds_give_a_pose(model, line):
    motion = generate_take(model, Speech(line.samples[SAMPLE_RATE : SAMPLE_RATE + 800]))
    assert compute_angles_deg(motion.vectors, NEUTRAL_POSE)[:, ARM_VECTORS].max() < 35


def test_an_unknown_style_lists_the_known_ones(model, line):
    with pytest.raises(CospeechError, match=r"no style 'Loud'.*Conversational, Presenter"):
        generate_take(model, line, style="Loud")


def test_seeg_output_does_not_depend_on_the_segment_length(line, monkeypatch):
    unsplit = generate_take(load_model("seeg", "cpu"), line)
    monkeypatch.setattr("cospeech.core.models.seeg.generation._MAX_SEGMENT_WINDOWS", 2)
    assert compute_angles_deg(generate_take(load_model("seeg", "cpu"), line).vectors, unsplit.vectors).max() < 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_output_matches_cpu_output(model, line):
    if model.pack.model == "gestran":
        pytest.skip("rounding changes the sampled tokens; tests/engine/test_gpu_check.py compares means")
    on_gpu = generate_take(load_model(model.pack.directory, "cuda"), line)
    assert compute_angles_deg(on_gpu.vectors, generate_take(model, line).vectors).mean() < 1
