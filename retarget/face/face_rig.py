"""A character's face as plain data: the properties and bones that each channel of `FaceMotion` moves."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Vector3: TypeAlias = tuple[float, float, float]


@dataclass(frozen=True)
class PropertyTarget:
    """A shape key or a custom property, addressed as in `PropertyCurve`."""

    object_name: str
    data_path: str
    name: str = field(default="", compare=False)
    """The name of the shape key or the property."""
    rest: float = 0.0
    offset: float = 1.0
    """The change from `rest` at weight 1."""
    is_driven: bool = False


@dataclass(frozen=True)
class BoneTarget:
    """An offset to a pose bone at weight 1, in the axes of its own channels."""

    name: str
    kind: Literal["rotation", "location"]
    offset: Vector3
    """A rotation vector in radians, or a translation."""


FaceTarget: TypeAlias = PropertyTarget | BoneTarget
TargetTable: TypeAlias = dict[str, tuple[FaceTarget, ...]]
"""The targets of each channel or mix."""


@dataclass(frozen=True)
class FaceControl:
    """A target whose weight is a weighted sum of the channels of `FaceMotion`."""

    target: FaceTarget
    weights: dict[str, float]


@dataclass(frozen=True)
class FaceRig:
    """Everything that is keyed on a face. The offsets of controls that share a property or a bone add up."""

    controls: tuple[FaceControl, ...]
    assigned_visemes: tuple[str, ...] = ()
    """The visemes that the user assigned. ARKit's mouth channels fade out by their sum, so the mouth opens once."""
