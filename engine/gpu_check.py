"""A comparison of a short generation on the GPU with the same generation on the CPU."""

from functools import cache

import numpy as np

from ..core.direction import Direction
from ..core.models.generation import generate_motions
from ..core.models.loading import load_model
from ..core.skeleton import normalize_vectors
from ..core.speech import SAMPLE_RATE, Speech, Word

MAX_GPU_DEVIATION_DEG = 8.0
"""Rounding in bfloat16 moves GesTran's mean pose by about 3 degrees, and a faulty network by about 30."""
_TAKE_COUNT = 32
"""Rounding changes one sampled token and then all later ones, so only the mean of many takes is comparable."""


@cache
def measure_gpu_cpu_pose_difference_deg(model: str) -> float:
    """Return the mean angle between the two devices' mean bone vectors for 4 s of synthetic syllables."""
    times_s = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    samples = (times_s * 130 % 1 - 0.5) * np.sin(3 * np.pi * times_s).clip(0)
    speech = Speech(samples.astype(np.float32), (Word("A", 0.7, 1.0), Word("huge", 1.3, 1.7), Word("test.", 2.0, 2.4)))
    directions = [Direction(seed=seed, temperature=0.01, lower_body=False) for seed in range(_TAKE_COUNT)]
    takes = (
        generate_motions(load_model(model, device), [speech] * _TAKE_COUNT, directions) for device in ("cuda", "cpu")
    )
    on_gpu, on_cpu = (normalize_vectors(np.mean([take.vectors for take in batch], 0)) for batch in takes)
    return float(np.degrees(np.arccos((on_gpu * on_cpu).sum(-1).clip(-1, 1))).mean())


def verify_gpu_output_matches_cpu(model: str) -> None:
    """Raise RuntimeError, as a CUDA fault does, if the GPU's motion is wrong. Each model is measured once."""
    deviation_deg = measure_gpu_cpu_pose_difference_deg(model)
    if not deviation_deg <= MAX_GPU_DEVIATION_DEG:  # also true for NaN
        raise RuntimeError(f"its test motion differs from the CPU's by {deviation_deg:.1f} degrees")
