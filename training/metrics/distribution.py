"""Fréchet Gesture Distance (FGD) and Diversity, computed from the autoencoder's latents of a set of windows."""

import numpy as np

from ...core.types import Array


def compute_frechet_distance(latents: Array, reference_latents: Array) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two arrays of windows x latent size."""
    covariance, reference_covariance = np.cov(latents, rowvar=False), np.cov(reference_latents, rowvar=False)
    # The trace of a matrix's square root is the sum of the square roots of its eigenvalues.
    cross_term = np.sqrt(np.real(np.linalg.eigvals(covariance @ reference_covariance)).clip(0)).sum()
    mean_term = np.square(latents.mean(0) - reference_latents.mean(0)).sum()
    return max(float(mean_term + covariance.trace() + reference_covariance.trace() - 2 * cross_term), 0.0)


def compute_mean_pairwise_l1_distance(latents: Array) -> float:
    """Return the mean L1 distance over all pairs of windows, from order statistics. The papers sample the pairs."""
    window_count = len(latents)
    rank_weights = 2 * np.arange(window_count) - window_count + 1
    return float((rank_weights @ np.sort(latents, axis=0)).sum() * 2 / (window_count * (window_count - 1)))
