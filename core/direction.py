"""The animator's controls for a take. Frames are counted at `skeleton.FPS` from the start of the audio."""

from dataclasses import dataclass, field

import numpy as np

from .speech import Tag
from .types import Array

Track = float | Array
"""A constant for the whole take, or one value per frame. An array shorter than the take holds its last value."""


@dataclass(frozen=True, eq=False)
class Pin:
    """A pose constraint: the motion has `vectors` (42 x 3) at `frame`. A negative `frame` counts from the end."""

    frame: int
    vectors: Array
    lower_body: Array | None = None
    """9 x 3 world positions of `LOWER_BODY_JOINTS` on the reference body. None leaves pelvis and legs free."""
    hold_frames: int = 0
    """The pose is kept for this many more frames, as a moving hold."""


@dataclass(frozen=True, eq=False)
class Target:
    """The world positions of an object or a bone, with one row for each of `Staging.frames`."""

    positions: Array
    gaze_positions: Array | None = None
    """Where to look, such as a character's eyes, if that differs from where to point."""


@dataclass(frozen=True)
class AddresseeChange:
    """From `time_s` on, the character attends to this target of the `Staging`."""

    target: str
    time_s: float


@dataclass(frozen=True, eq=False)
class BasePose:
    """A rig's own animation, to which a take adds its torso and head. Arrays have a row for each `Staging.frames`."""

    bones: tuple[str, ...]
    basis_matrices: Array
    """Rows x `bones` x 4 x 4, as `PoseBone.matrix_basis`."""
    world_to_chest: Array
    """Rows x 4 x 4. Maps the world to the rig's body space, such that the posed chest maps to the chest at rest."""
    world_to_head: Array
    """As `world_to_chest`, for the head."""
    eye_position: Array
    """The point between the eyes at rest, in body space."""


@dataclass(frozen=True, eq=False)
class Staging:
    """The scene around the character: what its tags name, and whom it talks to."""

    targets: dict[str, Target] = field(default_factory=dict[str, Target])
    """By the name that tags use."""
    frames: Array = field(default_factory=lambda: np.zeros(1))
    """The ascending frames of the samples, which may be fractional. Positions are interpolated linearly."""
    world_to_motion: Array = field(default_factory=lambda: np.eye(4)[None])
    """Rows x 4 x 4, from the scene's world to the motion's, in which the reference body stands on the origin."""
    addressees: tuple[AddresseeChange, ...] = ()
    """In time order. The first also applies before its time."""
    base_pose: BasePose | None = None
    """None aims only the reference body, not the rig."""

    def sample_target_positions(
        self, name: str, frames: Array, is_gaze: bool = False, transforms: Array | None = None
    ) -> Array:
        """Return `frames` x 3 positions, mapped by `transforms`, which defaults to `world_to_motion`."""
        target, rows = self.targets[name], self.select_sample_rows_around_frames(frames)
        positions = target.gaze_positions if is_gaze and target.gaze_positions is not None else target.positions
        matrices = np.broadcast_to(self.world_to_motion if transforms is None else transforms, (len(self.frames), 4, 4))
        mapped = np.einsum("fij,fj->fi", matrices[rows, :3, :3], positions[rows]) + matrices[rows, :3, 3]
        return np.stack([np.interp(frames, self.frames[rows], column) for column in mapped.T], 1)

    def select_sample_rows_around_frames(self, frames: Array) -> slice:
        """Return the rows that interpolation on the ascending `frames` needs. There is at least one."""
        first, last = np.searchsorted(self.frames, frames[[0, -1]] if len(frames) else [0, 0]).tolist()
        return slice(max(first - 1, 0), last + 1)


@dataclass(frozen=True, eq=False)
class Direction:
    """All inputs of a generated take other than the speech and the model."""

    style: str | None = None
    """None selects the pack's first style."""
    blend_style: str | None = None
    blend: float = 0.5
    """The weight of `blend_style`, from 0 to 1."""
    seed: int = 0
    performer_seed: int | None = None
    """Seeds the rest pose, leading hand, gesture size and tempo. A retake keeps it. None uses `seed`."""
    temperature: float | None = None
    """The sampling temperature, for models that sample. None uses the pack's default."""
    energy: Track = 0.0
    """From -1 (subdued) to 1 (lively)."""
    width: Track = 0.0
    """From -1 (close to the body) to 1 (wide)."""
    handedness: Track = 0.0
    """From -1 (left hand only) to 1 (right hand only)."""
    speaking: Track = 1.0
    """1 where the character speaks, 0 where it listens to another speaker."""
    turn_rad: Track = 0.0
    """The addressee's bearing from the hips' forward direction, positive to the character's left."""
    tags: tuple[Tag, ...] = ()
    pins: tuple[Pin, ...] = ()
    rest_pose: Array | None = None
    """42 x 3 vectors. The arms and hands return to this pose between gestures."""
    lower_body: bool = True
    """False generates no pelvis or legs, and a spine that does not compensate for their motion."""
    staging: Staging | None = None
    """The targets of `[point]` and `[look]` tags and of the gesture "you". None if there is no scene."""
