"""Clusters consecutive speaker embeddings with a hidden Markov model, by Viterbi training. Depends only on numpy."""

import numpy as np

from ..types import Array

_RESTART_COUNT, _MAX_ITERATION_COUNT = 12, 12
_CONTEXT_S = 0.3
"""The standard deviation of the window over which embeddings are averaged for the initial clusters."""
_PRIOR_WEIGHT_S = 0.5
"""Pulls a centroid towards the recording's mean as much as this duration of speech would."""
_MAX_CONTEXT_INDEX_OFFSET = 6


def cluster_embedding_sequence(embeddings: Array, weights_s: Array, switch_costs: Array, cluster_count: int) -> Array:
    """Return a cluster index for each of N `embeddings`. Clusters are numbered in the order of their first members.

    The result minimizes the squared distances to the centroids times `weights_s`, plus `switch_costs[i]` wherever rows
    `i` and `i + 1` are in different clusters. A result without empty clusters has priority.
    """
    if len(embeddings) <= cluster_count:
        return np.arange(len(embeddings))
    embeddings = embeddings - np.average(embeddings, 0, weights_s)
    smoothed = _average_embeddings_with_neighbors(embeddings, weights_s, switch_costs)
    rng = np.random.default_rng(0)
    # All restarts run as one batch: labels are restarts x N.
    labels = np.stack([_sample_initial_labels(smoothed, weights_s, cluster_count, rng) for _ in range(_RESTART_COUNT)])
    for _ in range(3):
        labels = _compute_centroid_distances(smoothed, weights_s, labels, cluster_count).argmin(2)
    total_costs = np.zeros(len(labels))
    for _ in range(_MAX_ITERATION_COUNT):
        previous_labels = labels
        costs = weights_s[:, None] * _compute_centroid_distances(embeddings, weights_s, labels, cluster_count)
        labels, total_costs = _find_viterbi_paths(costs, switch_costs)
        if np.array_equal(labels, previous_labels):
            break
    empty_counts = np.array([cluster_count - len(set(row.tolist())) for row in labels])
    best_labels = labels[np.lexsort((total_costs, empty_counts))[0]]
    _, first_indices, inverse = np.unique(best_labels, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]


def _average_embeddings_with_neighbors(embeddings: Array, weights_s: Array, switch_costs: Array) -> Array:
    """Apply a Gaussian window over speech time, which does not reach across a boundary that has no switch cost."""
    centers_s = np.cumsum(weights_s) - weights_s / 2
    run_indices = np.cumsum(np.concatenate([[0], switch_costs <= 0]))
    sums, totals = np.zeros_like(embeddings), np.zeros(len(embeddings))
    for offset in range(-_MAX_CONTEXT_INDEX_OFFSET, _MAX_CONTEXT_INDEX_OFFSET + 1):
        neighbors = np.roll(np.arange(len(embeddings)), offset)
        gains = np.exp(-0.5 * ((centers_s[neighbors] - centers_s) / _CONTEXT_S) ** 2) * weights_s[neighbors]
        gains *= run_indices[neighbors] == run_indices
        sums += gains[:, None] * embeddings[neighbors]
        totals += gains
    return sums / totals[:, None]


def _sample_initial_labels(embeddings: Array, weights_s: Array, cluster_count: int, rng: np.random.Generator) -> Array:
    """Choose seeds by k-means++, and return the index of each row's nearest seed."""
    distances: list[Array] = []
    for _ in range(cluster_count):
        probabilities = weights_s * (np.min(distances, 0) + 1e-12 if distances else 1)
        seed = embeddings[rng.choice(len(embeddings), p=probabilities / probabilities.sum())]
        distances.append(np.square(embeddings - seed).sum(1))
    return np.argmin(distances, 0)


def _compute_centroid_distances(embeddings: Array, weights_s: Array, labels: Array, cluster_count: int) -> Array:
    """Return restarts x N x clusters: the squared distance from each row to each centroid of `labels`."""
    memberships = (labels[..., None] == np.arange(cluster_count)) * weights_s[:, None]
    centroids = memberships.swapaxes(1, 2) @ embeddings / (memberships.sum(1)[..., None] + _PRIOR_WEIGHT_S)
    products = embeddings @ centroids.swapaxes(1, 2)
    return np.square(embeddings).sum(1)[:, None] - 2 * products + np.square(centroids).sum(2)[:, None]


def _find_viterbi_paths(costs: Array, switch_costs: Array) -> tuple[Array, Array]:
    """Return the cheapest labels (restarts x N) for `costs` (restarts x N x clusters), and their total costs."""
    totals = costs.copy()
    for index, switch_cost in enumerate(switch_costs):
        previous = totals[:, index]
        totals[:, index + 1] += np.minimum(previous, previous.min(1, keepdims=True) + switch_cost)
    labels, restarts = totals.argmin(2), np.arange(len(costs))
    for index in reversed(range(len(switch_costs))):
        previous, next_labels = totals[:, index], labels[:, index + 1]
        is_continued = previous[restarts, next_labels] <= previous.min(1) + switch_costs[index]
        labels[is_continued, index] = next_labels[is_continued]
    return labels, totals[:, -1].min(1)
