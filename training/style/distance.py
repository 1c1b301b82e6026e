"""Distances between the motion styles of two speakers, who need not say the same words."""

from typing import NamedTuple

import numpy as np

from ...core.motion import Motion
from ...core.skeleton import ARM_VECTORS, normalize_vectors
from ...core.types import Array
from ..metrics.human_range import HUMAN_RANGE, compute_wrist_statistics


class StyleDistance(NamedTuple):
    """Both fields are 0 for identical motion."""

    posture_deg: float
    """The mean angle between the two motions' average upper arm and forearm directions."""
    statistics_distance: float
    """The mean absolute difference of their wrist statistics, each divided by the width of its `HUMAN_RANGE`."""


def compute_motion_style_distance(vectors: Array, other_vectors: Array) -> StyleDistance:
    """Compare two motions of shape (frames, 42, 3). Their frame counts may differ."""
    takes = (vectors, other_vectors)
    arms, other_arms = (normalize_vectors(take[:, ARM_VECTORS].mean(0, dtype=float)) for take in takes)
    statistics, other_statistics = (compute_wrist_statistics(Motion(take.astype(np.float32))) for take in takes)
    angles_deg = np.degrees(np.arccos((arms * other_arms).sum(-1).clip(-1, 1)))
    differences = [
        abs(statistics[name] - other_statistics[name]) / (high - low) for name, (low, high) in HUMAN_RANGE.items()
    ]
    return StyleDistance(float(angles_deg.mean()), float(np.mean(differences)))
