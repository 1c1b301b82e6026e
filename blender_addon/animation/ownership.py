"""Records on each keyframe whether cospeech wrote it, and whether its value has changed since.

The record is a role and a checksum of the value, in the low mantissa bits of `Keyframe.period`. Only elastic
interpolation reads that field, and a stamp stays within 3% of its default. A stamp therefore follows its key through
retiming, renaming and copying, and a key that the user inserts has none.
"""

from enum import IntEnum

import numpy as np
from bpy.types import FCurve

from ...core.types import Array

DEFAULT_PERIOD = np.float32(4.1)
"""The `period` of a key that Blender inserts."""

_STAMP_ORIGIN = int(np.float32(4).view(np.int32))
_CHECKSUM_BIT_COUNT = 14
_VALUE_RESOLUTION = 1e-4
"""Coarser than the rounding error of the graph editor's unit conversion."""


class Role(IntEnum):
    """The origin of a key. The values are stored in .blend files."""

    USER = 0
    GENERATED = 1
    """Written by a take or a bake."""
    EASE = 2
    """The default value, before or after a take."""
    HOLD = 3
    """Extends a curve to the first or last frame of its take."""
    ANCHOR = 4
    """Among the user's keys, the value that their channel had at one end of a take."""
    EDITED = 5
    """A generated key whose value the user has changed. It is derived from the checksum and never stored."""


_INTACT_ROLES = np.array([Role.USER, Role.GENERATED, Role.EASE, Role.HOLD, Role.ANCHOR, Role.USER])
_CHANGED_ROLES = np.array([Role.USER, Role.EDITED, Role.USER])
"""By stored role, which is clamped to these indices: the role of a key whose checksum matches, or does not."""


def encode_keyframe_ownership_stamps(role: Role, values: Array | float) -> Array:
    """Return the `period` that marks keys with these `values` as having `role`."""
    bits = _STAMP_ORIGIN + (role << _CHECKSUM_BIT_COUNT) + _compute_keyframe_value_checksums(values)
    return np.asarray(bits, np.int32).view(np.float32)


def decode_keyframe_ownership_roles(values: Array, periods: Array) -> Array:
    """Return the `Role` of each key. An edited key of any role other than GENERATED is the user's."""
    roles, checksums = np.divmod(periods.view(np.int32) - _STAMP_ORIGIN, 1 << _CHECKSUM_BIT_COUNT)
    is_intact = checksums == _compute_keyframe_value_checksums(values)
    return np.where(is_intact, _INTACT_ROLES.take(roles, mode="clip"), _CHANGED_ROLES.take(roles, mode="clip"))


def read_keyframe_ownership_roles(fcurve: FCurve) -> tuple[Array, Array]:
    """Return the frame and the `Role` of each key."""
    points, periods = read_keyframe_points_and_periods(fcurve)
    return points[:, 0], decode_keyframe_ownership_roles(points[:, 1], periods)


def read_keyframe_points_and_periods(fcurve: FCurve) -> tuple[Array, Array]:
    """Return `co`, of shape (keys, 2), and `period`."""
    key_count = len(fcurve.keyframe_points)
    points, periods = np.empty((key_count, 2), np.float32), np.empty(key_count, np.float32)
    fcurve.keyframe_points.foreach_get("co", points.ravel())
    fcurve.keyframe_points.foreach_get("period", periods)
    return points, periods


def mark_keyframe_ownership_role(fcurve: FCurve, role: Role, mask: Array | bool = True) -> None:
    """Give `role` to the keys that `mask` selects."""
    points, periods = read_keyframe_points_and_periods(fcurve)
    fcurve.keyframe_points.foreach_set(
        "period", np.where(mask, encode_keyframe_ownership_stamps(role, points[:, 1]), periods)
    )


def is_user_edited_keyframe_role(roles: Array) -> Array:
    """Return the mask of the keys that the user inserted or changed."""
    return (roles == Role.USER) | (roles == Role.EDITED)


def is_generated_keyframe_role(roles: Array) -> Array:
    """Return the mask of the keys that were generated, whether or not the user has changed them."""
    return (roles == Role.GENERATED) | (roles == Role.EDITED)


def _compute_keyframe_value_checksums(values: Array | float) -> Array:
    steps = np.rint(np.divide(np.asarray(values, np.float32), _VALUE_RESOLUTION, dtype=float)).astype(np.int64)
    return steps % ((1 << _CHECKSUM_BIT_COUNT) - 3)  # a prime modulus
