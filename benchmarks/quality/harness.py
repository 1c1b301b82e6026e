"""The inputs, the result type and the measurements that the quality checks have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from cospeech.core.audio.features import extract_speech_features
from cospeech.core.conditioning.conditions import Conditions
from cospeech.core.direction import Direction
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.loading import GestureModel
from cospeech.core.motion import Motion
from cospeech.core.skeleton import FPS, compute_head_rotation_matrices
from cospeech.core.speech import Speech
from cospeech.core.types import Array, ignore_progress
from cospeech.training.metrics.human_range import compute_derivative_norms, compute_wrist_trajectories

from .inputs import QualityInputs

_DEFAULT_DIRECTION = Direction()


class CheckResult(NamedTuple):
    """One row of the table. `is_met` is None for a measurement without a target."""

    label: str
    measured: str
    target: str = ""
    is_met: bool | np.bool_ | None = None


@dataclass(frozen=True, eq=False)
class QualityBenchmark:
    """The model under test, with the speech and the seeds that every check uses."""

    model: GestureModel
    inputs: QualityInputs
    seeds: range

    def generate_motions_for_all_seeds(
        self, speeches: Sequence[Speech], direction: Direction = _DEFAULT_DIRECTION
    ) -> list[Motion]:
        """Generate every speech with every seed, in seed-major order."""
        directions = [replace(direction, seed=seed) for seed in self.seeds for _ in speeches]
        return generate_motions(self.model, [*speeches] * len(self.seeds), directions)


def generate_uncorrected_vectors(model: GestureModel, speech: Speech, direction: Direction) -> Array:
    """Return the network's own frames x 42 x 3 output, before the correction that makes pins exact."""
    features = extract_speech_features(speech, model.device).cpu().numpy()
    line = Conditions.from_direction(speech, features, direction, model.pack)
    return model.generate_outputs([line], [direction.seed], direction.temperature, ignore_progress)[0].vectors


def summarize_pass_rate(
    label: str, passes: Sequence[bool | np.bool_] | Array, min_rate: float | None = None
) -> CheckResult:
    """Report the fraction of true values, with `min_rate` as the target if there is one."""
    rate = np.array(passes).mean()
    measured = f"{rate:.0%} of {len(passes)}"
    if min_rate is None:
        return CheckResult(label, measured)
    return CheckResult(label, measured, f"{min_rate:.0%}", rate >= min_rate)


def convert_time_range_to_frame_slice(start_s: float, end_s: float) -> slice:
    """Select the motion frames of a time range, including both ends."""
    return slice(max(round(start_s * FPS), 0), round(end_s * FPS) + 1)


def compute_wrist_speeds(motion: Motion) -> Array:
    """Return frames x side, in arm lengths per second."""
    return compute_derivative_norms(compute_wrist_trajectories(motion))


def compute_nod_range_deg(motion: Motion) -> float:
    """Return the peak-to-peak range of the head's pitch."""
    return float(np.ptp(np.degrees(np.arcsin(compute_head_rotation_matrices(motion.vectors)[:, 2, 1].clip(-1, 1)))))
