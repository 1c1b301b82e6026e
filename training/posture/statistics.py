"""Whether a lower body moves as much as those of recorded speakers."""

import numpy as np

from ...core.lower_body import ANKLES, HIPS, LEG_JOINTS, LEG_LENGTH_M, LowerBodyMotion, compute_knee_flexion_rad
from ...core.skeleton import FPS, normalize_vectors

LOWER_BODY_RANGES = {
    "pelvis_sway_leg_lengths": (0.035, 0.14),
    "pelvis_speed_leg_lengths_s": (0.03, 0.17),
    "pelvis_rotation_deg_s": (4.5, 20),
    "knee_std_deg": (2.5, 9),
    "foot_slide_leg_lengths_s": (0, 0.004),
}
"""Around the values of two recorded speakers, for takes of 40 s or more."""


def compute_lower_body_statistics(lower_body: LowerBodyMotion) -> dict[str, float]:
    """Return a value for each of `LOWER_BODY_RANGES`. The motion is at `FPS`."""
    positions = lower_body.positions
    sway = (positions[:, 0, :2] - positions[:, ANKLES, :2].mean(1)) / LEG_LENGTH_M
    hip_axes = normalize_vectors(positions[:, HIPS[0]] - positions[:, HIPS[1]])
    foot_steps = np.linalg.norm(np.diff(positions[:, LEG_JOINTS[:, 2:], :2], axis=0), axis=-1).min(-1)
    values = (
        np.sqrt(sway.var(0).sum()),
        np.linalg.norm(np.diff(sway, axis=0), axis=1).mean() * FPS,
        np.degrees(np.linalg.norm(np.diff(hip_axes, axis=0), axis=1).mean()) * FPS,
        np.degrees(compute_knee_flexion_rad(positions).std(0).mean()),
        np.median(foot_steps, 0).max() * FPS / LEG_LENGTH_M,
    )
    return dict(zip(LOWER_BODY_RANGES, map(float, values), strict=True))
