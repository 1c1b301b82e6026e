"""The arithmetic of the NLA's Combine mode, for keys that move between layers and must keep their evaluated value."""

import re
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from bpy.types import ID, FCurve
from bpy.utils import unescape_identifier
from mathutils import Quaternion

from ...core.types import Array
from ..rig.channels import IDENTITY_TRANSFORM_VALUES

_PROPERTY_PATH = re.compile(r'(?P<owner>.*?)(?:\["(?P<custom>(?:[^"\\]|\\.)*)"\]|\.?(?P<attribute>\w+))')
_MAX_ARRAY_LENGTH = 32


def get_neutral_channel_values(owner: ID, path: str) -> Array:
    """Return the components for which Combine mode has no effect. Zeros if `path` does not resolve to numbers."""
    if identity := IDENTITY_TRANSFORM_VALUES.get(path.rpartition(".")[2]):
        return np.array(identity)
    try:
        match: Any = _PROPERTY_PATH.fullmatch(path)
        struct: Any = owner.path_resolve(match["owner"]) if match["owner"] else owner
        if match["attribute"]:
            definition = struct.bl_rna.properties[match["attribute"]]
            default = definition.default_array[:] if getattr(definition, "is_array", False) else definition.default
        else:
            default = struct.id_properties_ui(unescape_identifier(match["custom"])).as_dict()["default"]
        return np.full(np.size(cast("Array", owner.path_resolve(path))), default, float)
    except (ValueError, KeyError, TypeError, AttributeError):
        return np.zeros(_MAX_ARRAY_LENGTH)


def evaluate_fcurves(fcurves: Mapping[int, FCurve], frames: Array, defaults: Array) -> Array:
    """Return frames x components. A component without an F-curve in `fcurves`, which is by index, has its default."""
    values = np.tile(defaults, (len(frames), 1))
    for index, fcurve in fcurves.items():
        values[:, index] = [fcurve.evaluate(frame) for frame in frames.tolist()]
    return values


def blend_values_in_nla_combine_mode(
    path: str, lower: Array, upper: Array, defaults: Array, influence: float | Array = 1.0
) -> Array:
    """Return `upper` combined onto `lower`, both frames x components. An `influence` of -1 inverts `upper`.

    An array `influence` is frames x 1.
    """
    if path.endswith("rotation_quaternion"):
        norms = np.linalg.norm(upper[:, 1:], axis=1, keepdims=True)
        half_angles = np.arctan2(norms, upper[:, :1]) * influence
        powers = np.hstack([np.cos(half_angles), np.sin(half_angles) * upper[:, 1:] / norms.clip(1e-12)])
        products = [(Quaternion(first) @ Quaternion(second))[:] for first, second in zip(lower, powers, strict=True)]
        return np.reshape(products, (-1, 4))
    if path.rpartition(".")[2] in ("scale", "delta_scale"):
        return lower * np.sign(upper) * np.abs(upper).clip(1e-12) ** influence
    return lower + (upper - defaults) * influence
