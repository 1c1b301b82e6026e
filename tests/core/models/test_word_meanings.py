"""Negation and numerals in the bundled packs."""

import numpy as np
import pytest
from cospeech.core.direction import Direction
from cospeech.core.downloads import LANGUAGE_MODEL
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.loading import load_model
from cospeech.core.skeleton import JOINT_INDEX
from cospeech.core.speech import SAMPLE_RATE, Speech, Word

WORD_DURATION_S = 0.35
COUNTING_GESTURES = {"first", "second", "third"}


@pytest.fixture(scope="module", params=["seeg", "gestran"])
def model(request):
    if request.param == "gestran" and not LANGUAGE_MODEL.find_local_directory():
        pytest.skip("needs GesTran's language model")
    return load_model(request.param, "cpu")


def generate_motions_for_all_seeds(model, *sentences):
    """Each word is a burst of a 140 Hz tone, and the line has a second of silence at each end."""
    times_s = np.arange(round(WORD_DURATION_S * SAMPLE_RATE)) / SAMPLE_RATE
    burst, silence = 0.2 * np.sin(2 * np.pi * 140 * times_s) * np.hanning(len(times_s)), np.zeros(SAMPLE_RATE)
    speeches = []
    for texts in map(str.split, sentences):
        starts_s = (1 + WORD_DURATION_S * np.arange(len(texts) + 1)).tolist()
        samples = np.concatenate([silence, *[burst] * len(texts), silence]).astype(np.float32)
        speeches.append(Speech(samples, tuple(map(Word, texts, starts_s, starts_s[1:]))))
    return generate_motions(model, speeches, [Direction()] * len(speeches))


def list_gesture_names(take):
    return [tag.name for tag in take.gestures]


def compute_max_wrist_separation_m(take):
    left, right = (take.positions[:, JOINT_INDEX[name]] for name in ("wrist.L", "wrist.R"))
    return np.linalg.norm(left - right, axis=-1).max()


@pytest.mark.parametrize("negation", ["not", "never", "hardly", "by no means", "far from", "anything but"])
def test_negated_size_word_does_not_spread_the_arms(model, negation):
    negated, positive = generate_motions_for_all_seeds(
        model, f"The barn is {negation} big at all.", "The barn is really big inside."
    )
    assert "big" in list_gesture_names(positive)
    assert "big" not in list_gesture_names(negated)
    assert compute_max_wrist_separation_m(negated) < compute_max_wrist_separation_m(positive) - 0.1


@pytest.mark.parametrize(
    "sentence",
    ["The barn is not only huge but dry.", "It is not cheap, but the barn is huge.", "No, the barn is huge."],
)
def test_word_outside_the_negation_keeps_its_gesture(model, sentence):
    assert "big" in list_gesture_names(*generate_motions_for_all_seeds(model, sentence))


@pytest.mark.parametrize("sentence", ["So, the barn is dry.", "So, did the train leave?", "Well, the soup is cold."])
def test_a_discourse_marker_is_not_a_greeting(model, sentence):
    assert "greeting" not in list_gesture_names(*generate_motions_for_all_seeds(model, sentence))


def test_numerals_give_the_motion_of_number_words(model):
    template = "Step {} is cost, the {} reason is time, and step {} is risk."
    numerals, words = generate_motions_for_all_seeds(
        model, template.format(1, "2nd", "#3"), template.format("one", "second", "three")
    )
    assert set(list_gesture_names(numerals)) >= COUNTING_GESTURES
    np.testing.assert_allclose(numerals.vectors, words.vectors, atol=1e-3)


def test_amounts_years_and_decimals_are_not_counted(model):
    (take,) = generate_motions_for_all_seeds(model, "The mill had 2,000 sacks in 1984, at 2.5 pounds a sack.")
    assert not COUNTING_GESTURES & set(list_gesture_names(take))
