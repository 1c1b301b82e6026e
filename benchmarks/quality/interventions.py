"""Checks that GesTran's motion comes from its language model and its sampled tokens, by replacing one at a time."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from cospeech.core.direction import Direction
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.gestran.generation import GesTranModel
from cospeech.core.motion import Motion
from cospeech.core.speech import Speech
from cospeech.training.losses import compute_bone_angle_errors_deg
from torch import Tensor, nn

from .harness import CheckResult, QualityBenchmark
from .inputs import LONG_RECORDINGS, slice_speech_to_time_range

NEAR_ZERO_TEMPERATURE = 0.01
_MIN_TEMPERATURE_EFFECT_DEG = 12


def compute_mean_arm_change_deg(first: Sequence[Motion], second: Sequence[Motion]) -> float:
    """Return the mean angle between the upper arms and forearms of corresponding takes."""
    vectors = (torch.from_numpy(np.concatenate([take.vectors for take in takes])) for takes in (first, second))
    return compute_bone_angle_errors_deg(*vectors)["arms_deg"]


@contextmanager
def decode_random_tokens(model: GesTranModel) -> Generator[None]:
    """Within the context, uniformly random tokens are decoded in place of the sampled ones."""
    translator, generator = model.translator, torch.Generator().manual_seed(0)
    decode = translator.decode_motion_tokens_to_poses

    def decode_replaced_tokens(states: Tensor, tokens: Tensor, *arguments: Any) -> Tensor:
        random_tokens = torch.randint(translator.end_token, tokens.shape, generator=generator).to(tokens.device)
        return decode(states, torch.where(tokens == translator.end_token, tokens, random_tokens), *arguments)

    with patch.object(translator, "decode_motion_tokens_to_poses", decode_replaced_tokens):
        yield


@contextmanager
def record_language_model_outputs(model: GesTranModel) -> Generator[list[Tensor]]:
    """Yield a list that collects the language model's N x hidden output at each decoding step."""
    outputs: list[Tensor] = []

    def append_hidden_states(_: nn.Module, inputs: tuple[Tensor]) -> None:
        outputs.append(inputs[0].flatten(0, 1))

    with model.translator.output_projection.register_forward_pre_hook(append_hidden_states):
        yield outputs


@contextmanager
def replace_language_model_output(model: GesTranModel, constant: Tensor) -> Generator[None]:
    """Within the context, the language model's output at every step is `constant`."""

    def return_constant_states(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return constant.expand_as(inputs[0])

    with model.translator.output_projection.register_forward_pre_hook(return_constant_states):
        yield


def measure_intervention_effects_deg(model: GesTranModel, speeches: Sequence[Speech]) -> dict[str, float]:
    """Return the mean change of arm direction under another `seed`, random `tokens`, a `constant` language model
    output, and a `temperature` of 1 against one near 0."""

    def generate_takes(seed: int = 0, temperature: float | None = None) -> list[Motion]:
        direction = Direction(seed=seed, temperature=temperature, lower_body=False)
        return generate_motions(model, speeches, [direction] * len(speeches))

    with patch.object(model, "use_cuda_graph", False):  # a captured graph would ignore the hooks
        with record_language_model_outputs(model) as outputs:
            original = generate_takes()
        greedy = generate_takes(temperature=NEAR_ZERO_TEMPERATURE)
        pairs = {"seed": (original, generate_takes(seed=1)), "temperature": (greedy, generate_takes(temperature=1.0))}
        with decode_random_tokens(model):
            pairs["tokens"] = original, generate_takes()
        with replace_language_model_output(model, torch.cat(outputs).mean(0)):
            pairs["constant"] = original, generate_takes()
    return {name: compute_mean_arm_change_deg(*pair) for name, pair in pairs.items()}


def check_motion_depends_on_sampled_tokens(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Random tokens and a constant language model must each matter as much as the seed. Other models yield no rows."""
    if not isinstance(benchmark.model, GesTranModel):
        return
    speeches = [slice_speech_to_time_range(benchmark.inputs.recordings[name], 0, 30) for name in LONG_RECORDINGS]
    effects_deg = measure_intervention_effects_deg(benchmark.model, speeches)
    for name, label, min_effect_deg in (
        ("seed", "another seed", None),
        ("tokens", "random tokens", effects_deg["seed"]),
        ("constant", "a constant language model output", effects_deg["seed"]),
        ("temperature", f"temperature 1 against {NEAR_ZERO_TEMPERATURE}", _MIN_TEMPERATURE_EFFECT_DEG),
    ):
        result = CheckResult(f"Change of arm direction: {label}", f"{effects_deg[name]:.1f}°")
        if min_effect_deg is not None:
            result = result._replace(target=f"{min_effect_deg:.1f}°", is_met=effects_deg[name] >= min_effect_deg)
        yield result
