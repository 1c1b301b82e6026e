"""An armature as plain data, and the roles of its bones."""

from dataclasses import dataclass, field

import numpy as np

from ..core.types import Array
from .curves import RigSwitch


@dataclass(frozen=True, eq=False)
class IkArmControls:
    """The names of the IK controls that drive an arm once its switches are set."""

    hand: str
    pole: str
    swivel_rad: float = 0.0
    """The elbow's angle about the shoulder-wrist axis, relative to the angle implied by the pole's rest position."""


@dataclass(frozen=True, eq=False)
class IkLegControls:
    """The names of the IK controls that drive a leg once its switches are set."""

    foot: str
    pole: str | None = None
    """None if the leg has no pole, or if its pole follows the foot or the hips without keys."""


@dataclass(frozen=True, eq=False)
class ControlSpaceAnimation:
    """The parent space, relative to the chest, of a bone that does not follow it, sampled from the user's animation."""

    bone: str
    frames: Array
    matrices: Array
    """Shape (frames, 4, 4), in armature space. The identity at rest."""


@dataclass(frozen=True, eq=False)
class RigControls:
    """The behaviour, measured with probe poses, of a rig that is not a plain hierarchy."""

    neutral_pose: Array
    """Shape (bones, 4, 4): the pose with all controls cleared. Constraints can make it differ from the rest pose."""
    follow_weights: tuple[tuple[str, str, float], ...] = ()
    """(bone, source, weight): the fraction of the rotation of `source`, nearer the hips, that `bone` inherits."""
    switches: tuple[RigSwitch, ...] = ()
    ik_arms: tuple[IkArmControls | None, ...] = (None, None)
    space_animations: tuple[ControlSpaceAnimation, ...] = ()
    ik_legs: tuple[IkLegControls | None, ...] = (None, None)
    has_fixed_hips: bool = False
    """Whether a constraint or a driver overrides the keys of the hips."""


@dataclass(frozen=True, eq=False)
class Rig:
    """An armature's bones, with parents before their children, and a sample of its skinned mesh."""

    names: tuple[str, ...]
    parents: Array
    """The parent index of each bone; -1 for a root."""
    rest: Array
    """Rest matrices in armature space, as `Bone.matrix_local`. Shape (bones, 4, 4)."""
    tails: Array
    """Shape (bones, 3), in armature space. Importers synthesize tails, so they are used only as a fallback."""
    deforms: Array
    """The Deform flag of each bone."""
    world: Array = field(default_factory=lambda: np.eye(4))
    """The matrix from armature space to world space."""
    skin_points: Array = field(default_factory=lambda: np.zeros((0, 3)))
    """A sample of the skinned surface at rest, in armature space. Empty without a mesh."""
    skin_bones: Array = field(default_factory=lambda: np.zeros(0, int))
    """For each skin point, the index of the bone with the largest weight."""
    rotation_modes: tuple[str, ...] = ()
    """`PoseBone.rotation_mode` of each bone. Empty means that all use quaternions."""
    rotation_locks: tuple[tuple[str, int], ...] = ()
    """The locked rotation channels, as (bone, axis index)."""
    hinged_bones: tuple[str, ...] = ()
    """Bones that do not inherit their parent's rotation."""
    parent_space_bones: tuple[str, ...] = ()
    """Bones whose location uses their parent's axes, because Local Location is off."""
    constrained_bones: tuple[str, ...] = ()
    """Bones that a driver or a constraint other than Limit Rotation moves."""
    displaced_bones: tuple[str, ...] = ()
    """Bones whose location is nonzero in the current pose."""
    controls: RigControls | None = None
    fixed_location_bones: tuple[str, ...] = ()
    """Bones that are connected to their parent, or whose location is locked."""
    rotation_limits: tuple[tuple[str, int, float, float], ...] = ()
    """(bone, axis index, minimum, maximum): the local Euler angles, in radians, that Limit Rotation allows."""
    rotation_sources: tuple[tuple[str, str], ...] = ()
    """(bone, control): a constraint replaces the whole rotation of `bone` with that of the non-deform `control`."""

    @property
    def heads(self) -> Array:
        """Rest positions in armature space, shape (bones, 3)."""
        return self.rest[:, :3, 3]


@dataclass(frozen=True)
class ArmMap:
    """The bone names of one arm. `shoulder` is the clavicle."""

    upper_arm: str
    forearm: str
    shoulder: str | None = None
    hand: str | None = None
    fingers: dict[str, tuple[str, ...]] = field(default_factory=dict[str, tuple[str, ...]])
    """Keyed by the names in `skeleton.FINGERS`. Chains start at the knuckle and omit metacarpals and tip markers."""
    twist: tuple[str, ...] = ()
    """Twist bones of the upper arm and the forearm, inside the chain or branching from it."""

    @property
    def chain(self) -> tuple[str, ...]:
        """The mapped bones from the clavicle to the hand, without twist bones."""
        return tuple(bone for bone in (self.shoulder, self.upper_arm, self.forearm, self.hand) if bone)


@dataclass(frozen=True)
class LegMap:
    """The bone names of one leg. `toe` starts at the ball of the foot."""

    thigh: str
    shin: str
    foot: str | None = None
    toe: str | None = None

    @property
    def chain(self) -> tuple[str, ...]:
        """The mapped bones from the thigh outwards. A toe counts only with a foot."""
        return tuple(bone for bone in (self.thigh, self.shin, self.foot, self.foot and self.toe) if bone)


@dataclass(frozen=True)
class BoneMap:
    """The bones to key, which on a control rig are the FK controls. Chains run from the hips outwards."""

    hips: str
    spine: tuple[str, ...]
    neck: tuple[str, ...]
    head: str | None
    left: ArmMap
    right: ArmMap
    uncertain_roles: tuple[str, ...] = ()
    """Roles that the user should check, such as `neck` or `left.hand`."""
    legs: tuple[LegMap, ...] = ()
    """The left and the right leg, or none."""
