"""A toy corpus in which the left arm beats on accents and the right arm rises on "huge"."""

import numpy as np
import pytest
from cospeech.core.audio.features import ACCENT, FEATURE_SIZE
from cospeech.core.conditioning.conditions import Conditions
from cospeech.core.gestures import MEANINGS
from cospeech.core.skeleton import ARM_VECTORS, FPS, NEUTRAL_POSE, normalize_vectors
from cospeech.core.speech import Word
from cospeech.training.corpus import Corpus, CorpusEntry, Recording, write_corpus_recording
from scipy.ndimage import gaussian_filter1d

TOY_WORDS = ("the", "dog", "ran", "and", "then", "it", "sat,", "down.", "huge")


@pytest.fixture(scope="session")
def toy_recording():
    def make_toy_recording(seed, frame_count=150):
        rng = np.random.default_rng(seed)
        features, meanings = np.zeros((frame_count, FEATURE_SIZE), np.float32), np.zeros(frame_count, int)
        features[rng.random(frame_count) < 0.08, ACCENT.start] = 1
        words = [Word(rng.choice(TOY_WORDS), frame / FPS, (frame + 5) / FPS) for frame in range(0, frame_count - 5, 6)]
        for word in words:
            if word.text == "huge":
                meanings[round(word.start_s * FPS) : round(word.end_s * FPS)] = 1 + MEANINGS.index("big")
        vectors = np.tile(NEUTRAL_POSE, (frame_count, 1, 1))
        vectors[:, ARM_VECTORS[0, 1], 1] -= 6 * gaussian_filter1d(features[:, ACCENT.start], 2)
        vectors[:, ARM_VECTORS[1, 1], 1] -= 2 * gaussian_filter1d((meanings > 0) * 1.0, 2)
        conditions = Conditions.from_recording(features, tuple(words), np.array([1.0]))
        return Recording(conditions, normalize_vectors(vectors), meanings)

    return make_toy_recording


@pytest.fixture(scope="session")
def toy_corpus(tmp_path_factory, toy_recording):
    directory = tmp_path_factory.mktemp("corpus")
    entries = [CorpusEntry(str(seed), "train" if seed > 2 else "validation", "toy", "Toy", 150) for seed in range(30)]
    for entry in entries:
        write_corpus_recording(directory, entry.name, toy_recording(int(entry.name)))
    Corpus(directory, {"Toy": "For tests."}, entries).save_corpus_index()
    return directory


@pytest.fixture(scope="session")
def toy_words():
    return TOY_WORDS
