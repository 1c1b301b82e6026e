"""Filters on the decoded pose codes. They see neither the speech nor the language model's states."""

import numpy as np
import torch
from torch import Tensor

from ... import pose
from ...skeleton import FPS
from ..easing import apply_smoothstep

_RETRACTION_FRAMES = round(0.8 * FPS)
_MIN_FINGER_NORM = 0.75
_FLEXION_SIGNS = torch.from_numpy(pose.NEUTRAL_CODE[pose.FINGER]).view(2, -1, 3)[..., 2].mean(1).sign()
"""For each hand, the sign of the palm's Z axis towards which its fingers curl."""


def remove_decoder_stride_ripple(poses: Tensor) -> Tensor:
    """Remove the 7.5 Hz ripple that a stride of two frames leaves. The filter's gain at 2 Hz is 0.97."""
    padded = torch.cat([poses[:, :1], poses[:, :1], poses, poses[:, -1:], poses[:, -1:]], 1)
    return poses - padded.diff(4, 1) / 16


def complete_final_retraction(poses: Tensor) -> Tensor:
    """Ease in the offset that brings the arms and hands of T x `CODE_SIZE` `poses` back to their first pose."""
    ramp = apply_smoothstep(np.linspace(0, 1, min(_RETRACTION_FRAMES, len(poses))))
    weights = np.outer(np.pad(ramp, (len(poses) - len(ramp), 0)), pose.SIDE_MASKS.sum(0))
    return poses + torch.from_numpy(weights).to(poses) * (poses[0] - poses[-1])


def restore_finger_flexion(poses: Tensor) -> Tensor:
    """Extend short finger vectors of ... x `CODE_SIZE` `poses` towards the palm's side.

    A fingertip turns by half a circle between an open hand and a fist. The interpolated vector passes near zero, where
    its direction would flip within one frame.
    """
    fingers = poses[..., pose.FINGER].unflatten(-1, (2, -1, 3)).clone()
    fingers[..., 2] += (_MIN_FINGER_NORM - fingers.norm(dim=-1)).clamp(min=0) * _FLEXION_SIGNS.to(poses)[:, None]
    return torch.cat([poses[..., : pose.FINGER.start], fingers.flatten(-3)], -1)
