"""Learned styles: styles added to a trained pack. They wrap its model, whose weights and own styles do not change.

A learned style is the conditioning under which the model moves most like the speaker, and a small residual network that
adapts the resulting poses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from torch import Tensor, nn

from .. import pose
from ..conditioning.conditions import PERFORMER_TRAITS, SLIDERS, Conditions
from ..files import write_atomically
from ..skeleton import ARM_VECTORS, NEUTRAL_POSE
from ..types import Array, Progress
from .base import GestureModel, ModelOutput
from .checkpoints import FORMAT_METADATA, read_weights
from .pack import Pack

LEARNED_STYLE_COUNT_KEY = "learned_styles"
"""The pack setting that counts the learned styles. They are the last of the pack's styles."""
_MEANING_WINDOW_FRAMES = 11
_MEANING_ATTENUATION = 0.7
_REST_DISTANCE_SCALE = 0.35


@dataclass(frozen=True, eq=False)
class StyleConditioning:
    """The inputs that a learned style gives the base model. The field names are tensor names in its file."""

    style: Array
    """Weights of the base model's styles."""
    performer: Array
    sliders: Array
    """Offsets added to the animator's sliders."""
    rest_pose: Array
    """42 x 3, or 0 x 3 for no rest pose."""

    def blend_style_into_conditions(self, line: Conditions, weight: float = 1.0) -> Conditions:
        """Blend this style into `line` by `weight` in 0..1. The animator's rest pose takes precedence."""
        uses_own_rest_pose = line.rest_pose is None and len(self.rest_pose) and weight > 0.5
        return replace(
            line,
            style=line.style + weight * self.style,
            performer=line.performer + weight * (self.performer - line.performer),
            sliders=(line.sliders + weight * self.sliders).clip(-1, 1),
            rest_pose=self.rest_pose if uses_own_rest_pose else line.rest_pose,
        )

    @classmethod
    def from_style_weights(cls, weights: Array) -> Self:
        """Select base styles by `weights`, with a neutral performer, no slider offsets and no rest pose."""
        return cls(weights, np.zeros(len(PERFORMER_TRAITS)), np.zeros(len(SLIDERS)), NEUTRAL_POSE[:0])


class PoseAdapter(nn.Module):
    """Predicts a residual for each pose code. The residual is zero at initialization."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.mean_code = nn.Buffer(torch.zeros(pose.CODE_SIZE))
        self.hidden_projection = nn.Linear(pose.CODE_SIZE, width)
        self.output_projection = nn.Linear(width, pose.CODE_SIZE)
        self.gains = nn.Parameter(torch.zeros(3, pose.CODE_SIZE))
        nn.init.zeros_(self.output_projection.weight)
        nn.init.zeros_(self.output_projection.bias)

    def forward(self, codes: Tensor, high_pass_codes: Tensor) -> Tensor:
        """Both inputs and the result are ... x `CODE_SIZE`."""
        centered = codes - self.mean_code
        affine = self.gains[0] + self.gains[1] * centered + 2 * self.gains[2] * high_pass_codes
        return affine + 0.3 * self.output_projection(self.hidden_projection(centered).tanh())


def compute_style_adapter_inputs(output: ModelOutput, rest_pose: Array | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pose codes, their high-pass component and the weight of the residual, each frames x `CODE_SIZE`.

    The weight falls during meaningful gestures and near `rest_pose`: a hand must still reach the chest for "me", and
    still return to the animator's rest pose.
    """
    codes = pose.encode_bone_vectors_to_pose_code(output.vectors)
    gesture_probability = gaussian_filter1d(maximum_filter1d(1 - output.meanings[:, 0], _MEANING_WINDOW_FRAMES), 3)
    side_weights = np.repeat(1 - _MEANING_ATTENUATION * gesture_probability[:, None], 2, 1)
    if rest_pose is not None:
        squared_distance = np.square(output.vectors[:, ARM_VECTORS] - rest_pose[ARM_VECTORS]).sum((-1, -2))
        side_weights *= gaussian_filter1d(1 - np.exp(-squared_distance / _REST_DISTANCE_SCALE**2), 2, axis=0)
    residual_weights = (1 - (1 - side_weights) @ pose.SIDE_MASKS).astype(np.float32)
    high_pass_codes = codes - gaussian_filter1d(codes, 1.5, axis=0, mode="nearest")
    return torch.from_numpy(codes), torch.from_numpy(high_pass_codes), torch.from_numpy(residual_weights)


@dataclass(frozen=True, eq=False)
class LearnedStyle:
    """The contents of a `style-N.safetensors` file."""

    conditioning: StyleConditioning
    adapter: PoseAdapter

    def save_style_file(self, path: Path) -> None:
        """Write atomically, in float32."""
        tensors = {name: torch.tensor(values, dtype=torch.float32) for name, values in vars(self.conditioning).items()}
        with write_atomically(path) as temporary_path:
            save_file(tensors | self.adapter.state_dict(), temporary_path, FORMAT_METADATA)

    @classmethod
    def load_style_file(cls, path: Path) -> Self:
        """Read a file of any supported pack format onto the CPU."""
        adapter = PoseAdapter()
        tensors = read_weights(path, adapter)
        adapter.load_state_dict({name: tensors.pop(name) for name in adapter.state_dict()})
        return cls(StyleConditioning(**{name: values.numpy().copy() for name, values in tensors.items()}), adapter)


def get_learned_style_file_path(directory: Path, number: int) -> Path:
    """Learned styles are numbered from 1."""
    return directory / f"style-{number}.safetensors"


def remove_learned_styles(pack: Pack) -> Pack:
    """Return a copy of `pack` with only the styles and settings of its base model."""
    settings = dict(pack.settings)
    base_style_count = len(pack.styles) - settings.pop(LEARNED_STYLE_COUNT_KEY, 0)
    return replace(pack, styles=dict(list(pack.styles.items())[:base_style_count]), settings=settings)


class StyledModel:
    """A `GestureModel` that adds the learned styles of `pack` to `base_model`."""

    def __init__(self, pack: Pack, base_model: GestureModel) -> None:
        self.pack, self.base_model, self.device = pack, base_model, base_model.device
        self.learned_styles = [
            LearnedStyle.load_style_file(get_learned_style_file_path(pack.directory, 1 + index))
            for index in range(pack.settings[LEARNED_STYLE_COUNT_KEY])
        ]

    def generate_outputs(
        self, lines: Sequence[Conditions], seeds: Sequence[int], temperature: float | None, progress: Progress
    ) -> list[ModelOutput]:
        """A line that uses no learned style gets exactly the base model's output."""
        base_lines = [self._build_base_model_conditions(line) for line in lines]
        outputs = self.base_model.generate_outputs(base_lines, seeds, temperature, progress)
        return [self._apply_learned_style_adapters(output, line) for output, line in zip(outputs, lines, strict=True)]

    def _get_weighted_learned_styles(self, line: Conditions) -> list[tuple[LearnedStyle, float]]:
        weights = line.style[-len(self.learned_styles) :].tolist()
        return [(style, weight) for style, weight in zip(self.learned_styles, weights, strict=True) if weight]

    def _build_base_model_conditions(self, line: Conditions) -> Conditions:
        base_line = replace(line, style=line.style[: -len(self.learned_styles)])
        for style, weight in self._get_weighted_learned_styles(line):
            base_line = style.conditioning.blend_style_into_conditions(base_line, weight)
        return base_line

    @torch.no_grad()
    def _apply_learned_style_adapters(self, output: ModelOutput, line: Conditions) -> ModelOutput:
        if not (active_styles := self._get_weighted_learned_styles(line)):
            return output
        codes, high_pass_codes, residual_weights = compute_style_adapter_inputs(output, line.rest_pose)
        residual = sum(weight * style.adapter(codes, high_pass_codes) for style, weight in active_styles)
        return replace(output, vectors=pose.PoseDecoder()(codes + residual_weights * residual).numpy())
