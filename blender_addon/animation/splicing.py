"""Cuts and moves a take's keys, and replaces ranges of them. The keys that the user inserted or changed are kept."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from bpy.types import Action, FCurve

from ...core.types import Array
from . import keyframes, ownership
from .keyframes import BEZIER, POINT_ATTRIBUTES, read_keyframes, write_keyframes
from .ownership import Role

_FIXED_HANDLE_TYPES: dict[str, Any] = {"AUTO": "ALIGNED", "AUTO_CLAMPED": "ALIGNED", "VECTOR": "FREE"}
"""For each handle type that Blender recomputes from the neighbouring keys, the type that keeps its position."""
_OFFSET_FADE_S = 0.4
"""The time over which an offset between the old and the new keys fades out at each end of a spliced range."""


class MovedRange(NamedTuple):
    """Frames `start` to `end`, inclusive, which get the keys that were `offset` frames earlier."""

    start: int
    end: int
    offset: int


def rearrange_fcurve_keys(
    fcurve: FCurve, ranges: Sequence[MovedRange], old_frames: tuple[int, int], frames: tuple[int, int]
) -> int:
    """Keep only the motion of the ascending `ranges`, for a take that had `old_frames` and now has `frames`.

    Returns the number of the user's keys that lie in no range, and so were removed.
    """
    _split_fcurve_with_generated_keys(
        fcurve, [frame - each.offset for each in ranges for frame in (each.start, each.end)]
    )
    keys, (key_frames, roles) = read_keyframes(fcurve), ownership.read_keyframe_ownership_roles(fcurve)
    is_edit = ownership.is_user_edited_keyframe_role(roles)
    indices: list[int] = []
    offsets: list[float] = []
    for start, end, offset in ranges:
        # An edit within the ease stays with the end of the take that it belongs to.
        first = -np.inf if (start - offset, start) == (old_frames[0], frames[0]) else start - offset
        last = np.inf if (end - offset, end) == (old_frames[1], frames[1]) else end - offset + 1
        selected = range(*np.searchsorted(key_frames, (first, last)))
        indices += selected
        offsets += [offset] * len(selected)
    removed_count = int(is_edit.sum() - is_edit[np.unique(np.array(indices, int))].sum())
    keys = {attribute: values[indices or [0]] for attribute, values in keys.items()}
    for attribute in POINT_ATTRIBUTES:
        keys[attribute][:, 0] += offsets or frames[0] - key_frames[0]
    write_keyframes(fcurve, keys)
    ownership.mark_keyframe_ownership_role(fcurve, Role.GENERATED, not indices)
    _split_fcurve_with_generated_keys(fcurve, frames)
    return removed_count


def remove_generated_keys_in_range(action: Action, fcurve: FCurve, frames: tuple[float, float]) -> None:
    """Interpolate between the values on `frames`, through the user's keys. Other frames do not change."""
    _split_fcurve_with_generated_keys(fcurve, frames)
    key_frames, roles = ownership.read_keyframe_ownership_roles(fcurve)
    is_inside = (frames[0] < key_frames) & (key_frames < frames[1])
    keyframes.remove_keyframes(action, fcurve, is_inside & (roles == Role.GENERATED))


def replace_action_keys_in_frame_range(
    action: Action,
    patch: Action,
    paths: Collection[str],
    frames: tuple[float, float],
    action_frames: tuple[float, float],
    fps: float,
) -> None:
    """Replace the generated keys of `paths` between `frames` with those of `patch`.

    The motion of `action` on those two frames and outside them does not change. An end of `frames` that lies outside
    `action_frames`, the range of the existing keys, takes its value from `patch`.
    """
    fcurves, patch_fcurves = (keyframes.group_fcurves_by_path(source) for source in (action, patch))
    common_frame = max(frames[0], action_frames[0])
    free_frames = [frame for frame in frames if not action_frames[0] <= frame <= action_frames[1]]
    for path in paths:
        new_fcurves = patch_fcurves.get(path, {})
        pairs = [(old, new_fcurves[index]) for index, old in fcurves.get(path, {}).items() if index in new_fcurves]
        # A quaternion and its negation are the same rotation, but interpolating between them would spin the bone.
        dot_product = sum(old.evaluate(common_frame) * new.evaluate(common_frame) for old, new in pairs)
        sign = -1 if path.endswith("quaternion") and dot_product < 0 else 1
        # An edit may leave some components unchanged. They keep their values too, since all together define the pose.
        edited_frames = np.unique([frame for old, _ in pairs for frame in _list_user_edited_frames(old)])
        for old, new in pairs:
            user_frames = _list_user_edited_frames(old)
            winding_rad = _compute_euler_full_turn_offset(old, old.evaluate(common_frame) - new.evaluate(common_frame))
            for frame in free_frames:
                if frame not in edited_frames:
                    old.keyframe_points.insert(frame, sign * new.evaluate(frame) + winding_rad, options={"FAST"})
                    old.update()
            inner_frames = edited_frames[(edited_frames > frames[0]) & (edited_frames < frames[1])].tolist()
            for segment in pairwise([frames[0], *inner_frames, frames[1]]):
                _replace_fcurve_keys_in_range(old, new, sign, segment, _OFFSET_FADE_S * fps)
            key_frames = ownership.read_keyframe_ownership_roles(old)[0]
            is_new = (key_frames >= frames[0]) & (key_frames <= frames[1]) & ~np.isin(key_frames, user_frames)
            ownership.mark_keyframe_ownership_role(old, Role.GENERATED, is_new)


def _list_user_edited_frames(fcurve: FCurve) -> Array:
    key_frames, roles = ownership.read_keyframe_ownership_roles(fcurve)
    return key_frames[ownership.is_user_edited_keyframe_role(roles)]


def _compute_euler_full_turn_offset(fcurve: FCurve, offset: float) -> float:
    """Return the whole turns in `offset` for an Euler angle, and otherwise zero."""
    return 2 * np.pi * round(offset / (2 * np.pi)) if fcurve.data_path.endswith("euler") else 0.0


def _replace_fcurve_keys_in_range(
    fcurve: FCurve, patch: FCurve, sign: int, frames: tuple[float, float], fade_frames: float
) -> None:
    start, end = frames
    for frame in frames:
        _split_fcurve_at_frame(fcurve, frame)
    old_keys, new_keys = read_keyframes(fcurve), read_keyframes(patch)
    is_inside = (new_keys["co"][:, 0] > start) & (new_keys["co"][:, 0] < end)
    new_keys = {attribute: values[is_inside] for attribute, values in new_keys.items()}
    start_index, end_index = (int(np.abs(old_keys["co"][:, 0] - frame).argmin()) for frame in frames)

    # The model is pinned to the poses at both ends, but it cannot represent every manual edit. The remaining offset
    # fades out with a smoothstep.
    offsets = old_keys["co"][[start_index, end_index], 1] - sign * np.array([patch.evaluate(frame) for frame in frames])
    winding_rad = _compute_euler_full_turn_offset(fcurve, offsets[0])
    fade_frames = min(fade_frames, (end - start) / 2)
    for attribute in POINT_ATTRIBUTES:
        points = new_keys[attribute]
        proximity = (1 - np.abs(points[:, :1] - frames) / fade_frames).clip(0, 1)
        weights = proximity**2 * (3 - 2 * proximity)
        points[:, 1] = sign * points[:, 1] + winding_rad + weights @ (offsets - winding_rad)

    keys = {
        attribute: np.concatenate([values[: start_index + 1], new_keys[attribute], values[end_index:]])
        for attribute, values in old_keys.items()
    }
    for index in (start_index, start_index + is_inside.sum()):  # the two segments that join old and new keys
        handle_length = (keys["co"][index + 1, 0] - keys["co"][index, 0]) / 3
        keys["interpolation"][index] = BEZIER
        for handle, row, length in (("handle_right", index, handle_length), ("handle_left", index + 1, -handle_length)):
            tangent = keys[handle][row] - keys["co"][row]
            keys[handle][row] = keys["co"][row] + (tangent * length / tangent[0] if tangent[0] else (length, 0))
    write_keyframes(fcurve, keys)


def _split_fcurve_with_generated_keys(fcurve: FCurve, frames: Sequence[float]) -> None:
    old_frames = ownership.read_keyframe_ownership_roles(fcurve)[0]
    for frame in frames:
        _split_fcurve_at_frame(fcurve, frame)
    is_new = ~np.isin(ownership.read_keyframe_ownership_roles(fcurve)[0], old_frames)
    ownership.mark_keyframe_ownership_role(fcurve, Role.GENERATED, is_new)


def _split_fcurve_at_frame(fcurve: FCurve, frame: float) -> None:
    """Ensure a key on `frame` without changing the curve's shape, and fix the adjacent handles in position."""
    points, value = fcurve.keyframe_points, fcurve.evaluate(frame)
    key_frames = read_keyframes(fcurve, ("co",))["co"][:, 0]
    next_index = int(np.searchsorted(key_frames, frame))
    for point in points[max(next_index - 1, 0) : next_index + 1]:
        left_type, right_type = point.handle_left_type, point.handle_right_type
        point.handle_left_type = _FIXED_HANDLE_TYPES.get(left_type, left_type)
        point.handle_right_type = _FIXED_HANDLE_TYPES.get(right_type, right_type)
    if frame not in key_frames:
        point = points.insert(frame, value, options={"FAST"})  # Blender subdivides the Bezier segment exactly
        point.handle_left_type = point.handle_right_type = "ALIGNED"
