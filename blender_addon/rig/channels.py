"""Reads and sets an armature's properties by data path. A path may refer to a bone that no longer exists."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import bpy
from bpy.types import Object

PropertyValue = float | Sequence[float]

IDENTITY_TRANSFORM_VALUES = {
    "location": (0.0, 0.0, 0.0),
    "rotation_quaternion": (1.0, 0.0, 0.0, 0.0),
    "rotation_axis_angle": (0.0, 0.0, 1.0, 0.0),
    "rotation_euler": (0.0, 0.0, 0.0),
    "scale": (1.0, 1.0, 1.0),
}
"""The value of each transform property of a pose bone at rest."""

_CUSTOM_PROPERTY_PATH = re.compile(r'(?P<owner>.*)\["(?P<name>(?:[^"\\]|\\.)*)"\]')


def read_property_value(armature: Object, path: str) -> PropertyValue:
    """Return a number or a copy of an array. Raises ValueError if `path` does not resolve."""
    value: Any = armature.path_resolve(path)
    return value if isinstance(value, int | float) else value[:]


def get_numeric_property(armature: Object, path: str) -> float | None:
    """Return the value at `path`, or None if the path does not resolve or the value is not a number, as for an enum."""
    try:
        value = armature.path_resolve(path)
    except ValueError:
        return None
    return float(value) if isinstance(value, int | float) else None


def set_property_by_path(armature: Object, path: str, value: Any) -> None:
    """Assign `value`, or do nothing if `path` does not resolve. A numeric custom property keeps its type."""
    with suppress(ValueError):
        if match := _CUSTOM_PROPERTY_PATH.fullmatch(path):
            owner: Any = armature.path_resolve(match["owner"]) if match["owner"] else armature
            name = bpy.utils.unescape_identifier(match["name"])
            current_value = owner.get(name)
            owner[name] = type(current_value)(value) if isinstance(current_value, int | float) else value
        else:
            owner_path, _, attribute = path.rpartition(".")
            setattr(armature.path_resolve(owner_path), attribute, value)
