"""Windows of the motion library's recorded clips, augmented so that the tokenizer generalizes to other people."""

from pathlib import Path

import numpy as np

from ...core.pose import encode_bone_vectors_to_pose_code
from ...core.skeleton import FPS
from ...core.types import Array
from ..composer import channels
from ..composer.motion_library import read_motion_clip_pose_channels, read_motion_library_index
from ..resampling import resample_track

_LIBRARY_FPS = 30
_WINDOWS_PER_CLIP = 12
_ARM_OFFSET_STDS = (
    (channels.WRIST, 0.1),
    (channels.SWIVEL, 0.3),
    (channels.PALM, 0.3),
    (channels.CURL, 0.15),
    (channels.BEND, 0.15),
    (channels.SPLAY, 0.1),
    (channels.THUMB, 0.25),
    (channels.SHOULDER, 0.12),
)
_GRIP_OFFSET_STD_RAD, _TRUNK_OFFSET_STD_RAD = 0.3, 0.12


def sample_augmented_library_windows(directory: Path, window_frames: int, rng: np.random.Generator) -> Array:
    """Return windows x `window_frames` x `CODE_SIZE`. Every clip gives as many, so that long idles do not dominate."""
    windows: list[Array] = []
    for clip in read_motion_library_index(directory):
        body = read_motion_clip_pose_channels(clip.path)
        frame_count = len(body.trunk) * FPS // _LIBRARY_FPS
        starts = rng.integers(max(frame_count - window_frames, 0) + 1, size=_WINDOWS_PER_CLIP)
        frames = (starts[:, None] + np.arange(window_frames)).clip(max=frame_count - 1)
        # Unwrapping keeps the resampling filter from averaging angles across the branch cut.
        arms, trunk = (resample_track(np.unwrap(track, axis=0), _LIBRARY_FPS, frame_count)[frames] for track in body)
        arms, trunk = _randomize_postures_and_hand_shapes(arms, trunk, rng)
        vectors = channels.convert_channels_to_bone_vectors(
            channels.BodyChannels(np.concatenate(arms), np.concatenate(trunk))
        )
        windows += np.split(encode_bone_vectors_to_pose_code(vectors), _WINDOWS_PER_CLIP)
    return np.stack(windows)


def _randomize_postures_and_hand_shapes(arms: Array, trunk: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Mirror every second window, and add a constant random offset to each window's channels."""
    window_count = len(arms)
    arms[::2], trunk[::2] = arms[::2, :, ::-1], trunk[::2] * channels.TRUNK_MIRROR
    stds = np.zeros(channels.ARM_SIZE)
    for part, std in _ARM_OFFSET_STDS:
        stds[part] = std
    offsets = rng.normal(0, stds, (window_count, 1, 2, channels.ARM_SIZE))
    for part in (channels.CURL, channels.BEND):
        offsets[..., part] += rng.normal(0, _GRIP_OFFSET_STD_RAD, (window_count, 1, 2, 1))
    strengths = rng.uniform(0, 1.5, (window_count, 1, 1))
    trunk_offsets = rng.normal(0, _TRUNK_OFFSET_STD_RAD, (window_count, 1, channels.TRUNK_SIZE))
    return arms + strengths[..., None] * offsets, trunk + strengths * trunk_offsets
