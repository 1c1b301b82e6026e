"""Vector algebra on the last axis. Scalar results keep that axis with size 1, so that they broadcast.

Normalization and orthonormal frames are in `core.skeleton`.
"""

import numpy as np

from ...core.types import Array

X, Y, Z = np.eye(3)


def dot_vectors(a: Array, b: Array) -> Array:
    """Return the dot products, shape (..., 1)."""
    return np.einsum("...i,...i->...", a, b)[..., None]


def compute_norms(vectors: Array) -> Array:
    """Return the Euclidean norms, shape (..., 1)."""
    return np.sqrt(dot_vectors(vectors, vectors))


def cross_vectors(a: Array, b: Array) -> Array:
    """Return the cross products. Twice as fast as `np.cross`, and among the solver's most frequent operations."""
    (ax, ay, az), (bx, by, bz) = split_vector_components(a), split_vector_components(b)
    return stack_vector_components(ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)


def project_onto_plane(vectors: Array, normal: Array) -> Array:
    """Remove from `vectors` their component along the unit vector `normal`."""
    return vectors - dot_vectors(vectors, normal) * normal


def split_vector_components(values: Array) -> list[Array]:
    """Return a view for each index of the last axis."""
    return [values[..., index] for index in range(values.shape[-1])]


def stack_vector_components(*components: Array) -> Array:
    """Stack `components` on a new last axis, as float64. Each is broadcast to the shape of the last one."""
    stacked = np.empty((*np.shape(components[-1]), len(components)))
    for index, component in enumerate(components):
        stacked[..., index] = component
    return stacked
