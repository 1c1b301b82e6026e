"""Sparse animation curves for a rig, and the options that control how they are keyed."""

from dataclasses import dataclass

import numpy as np

from ..core.types import Array

PARTS = ("left_arm", "right_arm", "fingers", "torso", "head", "lower_body", "face")
"""A clavicle and a hand belong to their arm, and the neck to the head."""
DEFAULT_TOLERANCE = 0.02


@dataclass(frozen=True)
class KeyingOptions:
    """The options of the conversion from a `Motion` to keyframes."""

    fps: float = 24.0
    start_frame: float = 1.0
    """The scene frame of the motion's frame 0. It may be fractional."""
    frame_range: tuple[int, int] | None = None
    """The first and last frame to key; every curve has a key on both. None selects the whole motion."""
    tolerance: float = DEFAULT_TOLERANCE
    """The maximum wrist error, in arm lengths. 0 keys every frame; 0.15 leaves only key poses."""
    ik: bool = False
    """Key the IK hands and poles, if the rig has them, instead of its FK controls."""
    collisions: bool = True
    parts: tuple[str, ...] = PARTS
    """The parts to key. A hand's fingers are keyed only if its arm is."""
    pinned_frames: tuple[int, ...] = ()
    """Frames that get a key with the exact pose, regardless of `tolerance`."""


class BezierKeys:
    """The keys of one or more channels on common frames."""

    frames: Array
    """Integer scene frames, ascending."""
    values: Array
    """Shape (keys, channels)."""
    slopes: Array
    """Change per frame, shape (keys, channels)."""

    def compute_bezier_points(self, column: int) -> tuple[Array, Array, Array]:
        """Return one channel's `co`, `handle_left` and `handle_right`, each (keys, 2). The handles are aligned."""
        thirds = np.diff(self.frames) / 3 if len(self.frames) > 1 else np.ones(1)
        handle_lengths = np.concatenate([thirds[:1], thirds, thirds[-1:]])[: len(self.frames) + 1, None]
        keys = np.stack([self.frames, self.values[:, column]], 1)
        tangents = np.stack([np.ones(len(keys)), self.slopes[:, column]], 1)
        left, right = keys - handle_lengths[:-1] * tangents, keys + handle_lengths[1:] * tangents
        return keys.astype(np.float32), left.astype(np.float32), right.astype(np.float32)


@dataclass(frozen=True, eq=False)
class BoneCurve(BezierKeys):
    """Bezier keys for one property of a pose bone. All of its channels are keyed on the same frames."""

    bone: str
    attribute: str
    """`rotation_quaternion`, `rotation_euler`, `rotation_axis_angle` or `location`."""
    part: str
    indices: tuple[int, ...]
    """The property's array index for each column of `values`. Locked channels are omitted."""
    frames: Array
    values: Array
    slopes: Array

    @property
    def is_additive(self) -> bool:
        """Whether the keys are offsets to the underlying pose, for the NLA's Combine mode, or else replace it."""
        return self.part in ("torso", "head", "face")


@dataclass(frozen=True, eq=False)
class PropertyCurve(BezierKeys):
    """Bezier keys for one number that is not a bone's transform: a shape key's value or a custom property."""

    object_name: str
    """The object that has the property. Empty is the armature."""
    data_path: str
    """Relative to the object's shape keys if it starts with `key_blocks`, else to the object."""
    part: str
    frames: Array
    values: Array
    slopes: Array


@dataclass(frozen=True)
class RigSwitch:
    """A rig property, such as IK/FK, that must equal `value` during a take, and only then, for its keys to apply."""

    bone: str
    """The name of the action group that holds the property's F-curve."""
    data_path: str
    """Relative to the armature object."""
    part: str
    value: float


@dataclass(frozen=True, eq=False)
class ExpectedPoses:
    """What the keys should show on a few frames, whatever the rig's locks, limits and constraints."""

    frames: Array
    """Scene frames, which may be fractional."""
    vectors: Array
    """Shape (frames, 42, 3): the motion after collision avoidance, in the frame of the keyed hips."""
    ankles: Array | None
    """Shape (frames, side, 3), in the solver's body space. None if the legs are not keyed."""


@dataclass(frozen=True, eq=False)
class Curves:
    """The keys of one take, from `frame_start` to `frame_end` inclusive."""

    frame_start: int
    frame_end: int
    curves: tuple[BoneCurve, ...]
    switches: tuple[RigSwitch, ...] = ()
    property_curves: tuple[PropertyCurve, ...] = ()
    expected_poses: ExpectedPoses | None = None
