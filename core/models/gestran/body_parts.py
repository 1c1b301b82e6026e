"""The body parts that have their own codebooks, and the tokenizer's linear paths that keep them apart."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import pose

_CHANNEL_MASKS = np.eye(pose.CODE_SIZE, dtype=np.float32)
_TORSO, _ARMS, _HEAD, _PALMS, _FINGERS = (
    _CHANNEL_MASKS[part].sum(0) for part in (pose.TORSO, pose.ARM, pose.HEAD, pose.PALM, pose.FINGER)
)
PART_MASKS = np.stack([_ARMS, _TORSO + _HEAD, *((_PALMS + _FINGERS) * pose.SIDE_MASKS)])
"""Parts x `CODE_SIZE`: both arms, the trunk with the head, the left hand and the right hand."""
PART_COUNT = len(PART_MASKS)
TRUNK_PART = 1
SEGMENT_MASKS = np.stack(
    [_TORSO, _HEAD, *(part * side for part in (_ARMS, _PALMS, _FINGERS) for side in pose.SIDE_MASKS)]
)
"""Segments x `CODE_SIZE`: the sets of channels that start and stop moving together."""
_CHANNEL_SCALES = 3 * (_ARMS + _TORSO + _HEAD) + 1.5 * _PALMS + 0.6 * _FINGERS
"""A palm's axes rotate all 15 vectors of its hand, so they count more than one finger bone."""


def build_group_channel_masks(group_count: int) -> Tensor:
    """Return groups x `CODE_SIZE`. Group `g` is residual level `g // PART_COUNT` of part `g % PART_COUNT`."""
    return torch.from_numpy(PART_MASKS[np.arange(group_count) % PART_COUNT])


class LinearResampler(nn.Module):
    """Converts between frames and steps channel by channel, in parallel with the encoder and the decoder.

    Latent channel `c` therefore follows pose channel `c`, also for poses that are unlike any in the training data.
    """

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.channel_scales = nn.Buffer(torch.from_numpy(_CHANNEL_SCALES), persistent=False)
        self.sharpening_kernel = nn.Parameter(torch.zeros(pose.CODE_SIZE, 1, 4 * stride + 1))

    def average_frames_into_steps(self, offsets: Tensor) -> Tensor:
        """Map B x T x `CODE_SIZE` offsets from the neutral code to B x S x `CODE_SIZE` latents."""
        return self.channel_scales * offsets.unflatten(1, (-1, self.stride)).mean(2)

    def interpolate_steps_into_frames(self, latents: Tensor) -> Tensor:
        """Interpolate linearly, then add a learned filter with zero DC gain, which restores fast movement."""
        frames = functional.interpolate((latents / self.channel_scales).mT, scale_factor=self.stride, mode="linear")
        kernel = self.sharpening_kernel - self.sharpening_kernel.mean(-1, keepdim=True)
        padded = functional.pad(frames, (2 * self.stride, 2 * self.stride), "replicate")
        return (frames + functional.conv1d(padded, kernel, groups=pose.CODE_SIZE)).mT
