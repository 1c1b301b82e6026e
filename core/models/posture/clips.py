"""Recorded standing motion as posture channels, which are independent of the speaker's proportions and stance."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from ...files import write_atomically
from ...types import Array

SWAY_X, SWAY_Y = 0, 1
"""The pelvis relative to the midpoint of the ankles, in metres on the reference body."""
PELVIS_YAW = 2
KNEE_BEND, KNEE_DIFFERENCE = 3, 4
"""The flexion of the straighter knee, and that of the left knee minus that of the right. Angles are in radians."""
CHEST_ANGLES = slice(5, 8)
"""The chest's XYZ Euler angles in the world."""
CHANNEL_COUNT = CHEST_ANGLES.stop
MIRROR_SIGNS = np.array([-1, 1, -1, 1, -1, 1, -1, -1])
"""The factor of each channel in the mirror image of a pose."""
WINDOW_FRAMES = 40
"""The most frames that one match plays. No clip is shorter."""
_COLUMN_COUNTS = {"channels": CHANNEL_COUNT, "step_profile": 2, "step_offsets": 3, "stance_offsets": 3}


@dataclass(frozen=True, eq=False)
class PostureClips:
    """The contents of `posture.safetensors`. The field names are its tensor names."""

    channels: Array
    """Frames x `CHANNEL_COUNT` of all clips, each relative to its mean. Both feet are planted in every frame."""
    frame_counts: Array
    """The length of each clip."""
    step_profile: Array
    """Samples x (fraction of the distance, fraction of the height), evenly spaced from lift-off to landing."""
    step_offsets: Array
    """Steps x (outward, backward, outward yaw): the change of the ankle's position and the heading in a small step."""
    stance_offsets: Array
    """Stances x (width, stagger, angle between the feet): each distinct recorded stance minus the median one."""

    def save_posture_clips_file(self, path: Path) -> None:
        """Write atomically, in half precision."""
        tensors = {
            name: np.ascontiguousarray(values, np.int32 if name == "frame_counts" else np.float16)
            for name, values in vars(self).items()
        }
        with write_atomically(path) as temporary_path:
            save_file(tensors, temporary_path)

    @classmethod
    def load_posture_clips_file(cls, path: Path) -> Self:
        """Raise `KeyError` for a missing tensor, and `ValueError` for one with a wrong shape or wrong values."""
        tensors = load_file(path)
        channels, frame_counts = tensors["channels"].astype(float), tensors["frame_counts"].astype(int)
        if channels.shape != (frame_counts.sum(), CHANNEL_COUNT) or frame_counts.min() < WINDOW_FRAMES:
            raise ValueError(f"channels has shape {channels.shape}, which does not fit frame_counts")
        for name, column_count in _COLUMN_COUNTS.items():
            table = tensors[name]
            if table.shape[1:] != (column_count,) or not table.size or not np.isfinite(table).all():
                raise ValueError(f"{name} needs rows of {column_count} finite values; its shape is {table.shape}")
        return cls(frame_counts=frame_counts, **{name: tensors[name].astype(float) for name in _COLUMN_COUNTS})
