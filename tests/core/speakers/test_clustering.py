import numpy as np
import pytest
from cospeech.core.speakers.clustering import cluster_embedding_sequence


def sample_word_embeddings(labels, noise, rng):
    centroids = np.eye(16)[: max(labels) + 1] * 0.5
    return centroids[labels] + rng.normal(0, noise, (len(labels), 16))


@pytest.mark.parametrize("speaker_count", [1, 2, 3, 5])
def test_clusters_are_numbered_by_their_first_line(speaker_count):
    labels = np.tile(np.arange(speaker_count), 6)
    embeddings = sample_word_embeddings(labels, 0.05, np.random.default_rng(0))
    result = cluster_embedding_sequence(embeddings, np.ones(len(labels)), np.zeros(len(labels) - 1), speaker_count)
    assert result.tolist() == labels.tolist()


def test_switch_costs_correct_words_that_are_ambiguous_alone():
    labels = np.repeat([0, 1] * 8, 12)
    embeddings, weights_s = sample_word_embeddings(labels, 0.25, np.random.default_rng(0)), np.full(len(labels), 0.3)
    without_costs, with_costs = (
        (cluster_embedding_sequence(embeddings, weights_s, np.full(len(labels) - 1, cost), 2) == labels).mean()
        for cost in (0, 0.1)
    )
    assert max(without_costs, 1 - without_costs) < 0.93
    assert with_costs > 0.96


def test_speaker_with_one_line_gets_a_cluster():
    labels = np.array([0] * 15 + [1] + [0] * 14)
    embeddings = sample_word_embeddings(labels, 0.05, np.random.default_rng(0))
    assert cluster_embedding_sequence(embeddings, np.ones(30), np.zeros(29), 2).tolist() == labels.tolist()


@pytest.mark.parametrize("row_count", [1, 2, 9])
def test_identical_or_too_few_embeddings_get_valid_labels(row_count):
    labels = cluster_embedding_sequence(np.zeros((row_count, 4)), np.ones(row_count), np.zeros(row_count - 1), 2)
    assert (len(labels), labels[0]) == (row_count, 0)
    assert labels.max() < 2
