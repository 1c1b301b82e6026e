"""Writes the solver's curves as keyframes, and reads, copies and edits the keyframes of F-curves in bulk."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, cast

import bpy
import numpy as np
from bpy.types import ID, Action, FCurve, Object

from ...core.settings import ANIMATABLE_SETTINGS
from ...core.types import Array
from ...retarget.curves import BezierKeys, Curves, PropertyCurve
from .. import compat
from ..task_runner import SteppedTask, TaskStep, run_task_to_completion

ChannelKind = Literal["replaces", "adds", "switch", "legs", "face"]
"""How a data path combines with the lower NLA tracks. These values are stored in .blend files.

"adds" is an offset to them. The others replace them, and differ in what plays outside a take; "replaces" is the arms.
"""

SLIDER_PATHS = tuple(f"cospeech.{name}" for name in ANIMATABLE_SETTINGS)
"""The data paths of the settings that can be keyed."""

KeyframeArrays = dict[str, Array]
"""For each attribute of `bpy.types.Keyframe`, an array with one row for each key."""

# Blender's enum values for handle types and for the interpolation modes, as `foreach_set` takes them.
ALIGNED, AUTO_CLAMPED = 3, 4
CONSTANT, LINEAR, BEZIER, SINE = 0, 1, 2, 12

ChannelKeys = dict[tuple[str, int], Sequence[tuple[float, float]]]
"""The frame and the value of each key, by data path and array index."""

POINT_ATTRIBUTES = ("co", "handle_left", "handle_right")
_ENUM_ATTRIBUTES = ("handle_left_type", "handle_right_type", "interpolation", "easing", "type")
_ALL_ATTRIBUTES = (*POINT_ATTRIBUTES, *_ENUM_ATTRIBUTES, "back", "amplitude", "period")


def write_keyframes(fcurve: FCurve, keys: KeyframeArrays) -> None:
    """Replace all keys of `fcurve`. `keys` must contain "co"; other attributes keep Blender's defaults."""
    points = fcurve.keyframe_points
    points.clear()
    points.add(len(keys["co"]))
    for attribute, values in keys.items():
        points.foreach_set(attribute, np.ravel(values).astype(_get_keyframe_attribute_dtype(attribute)))
    for part in ("control_point", "left_handle", "right_handle"):  # or the user's next Delete would remove every key
        points.foreach_set(f"select_{part}", np.zeros(len(points), bool))
    fcurve.update()


def read_keyframes(fcurve: FCurve, attributes: tuple[str, ...] = _ALL_ATTRIBUTES) -> KeyframeArrays:
    """Return the `attributes` of every key. Points and handles are keys x 2: frame and value."""
    keys: KeyframeArrays = {}
    key_count = len(fcurve.keyframe_points)
    for attribute in attributes:
        shape = (key_count, 2) if attribute in POINT_ATTRIBUTES else (key_count,)
        keys[attribute] = np.empty(shape, _get_keyframe_attribute_dtype(attribute))
        fcurve.keyframe_points.foreach_get(attribute, keys[attribute].ravel())
    return keys


def write_curves_to_action(armature: Object, curves: Curves, action: Action) -> SteppedTask[None]:
    """Fill the empty `action` with the bone curves and the switches of `curves`, grouped by bone."""
    for curve_index, curve in enumerate(curves.curves):
        path = compat.get_pose_bones(armature)[curve.bone].path_from_id(curve.attribute)
        for column, array_index in enumerate(curve.indices):
            _write_bezier_keys(compat.create_fcurve(action, path, array_index, curve.bone), curve, column)
        yield TaskStep("Writing keys", curve_index / len(curves.curves))
    for switch in curves.switches:
        endpoints = np.array([(frame, switch.value) for frame in {curves.frame_start, curves.frame_end}])
        keys = {"co": endpoints, "interpolation": np.full(len(endpoints), CONSTANT)}
        write_keyframes(compat.create_fcurve(action, switch.data_path, 0, switch.bone), keys)


def create_action_from_curves(armature: Object, curves: Curves, name: str) -> Action:
    """Return a new action with the keys of `curves`. It is not assigned and is not a take."""
    action = compat.create_action(name, armature)
    run_task_to_completion(write_curves_to_action(armature, curves, action))
    return action


def write_property_curves_to_action(
    curves: Iterable[PropertyCurve], action: Action, slot: "bpy.types.ActionSlot | None" = None
) -> None:
    """Add `curves`, which must all belong to the data-block that `slot` of `action` animates."""
    for curve in curves:
        _write_bezier_keys(compat.create_fcurve(action, curve.data_path, 0, "", slot), curve, 0)


def replace_action_fcurves(action: Action, keys: ChannelKeys) -> None:
    """Remove the F-curves of `action`, and add one for each item of `keys`."""
    for fcurve in list(compat.get_fcurves(action)):
        compat.get_fcurves(action).remove(fcurve)
    for (path, index), points in keys.items():
        write_keyframes(compat.create_fcurve(action, path, index, ""), {"co": np.array(points)})


def is_fcurve_extrapolated(fcurve: FCurve) -> bool:
    """Return whether the value may change beyond the keys, as that of a cyclic curve does."""
    return bool(fcurve.modifiers) or fcurve.extrapolation != "CONSTANT"


def group_fcurves_by_path(action: Action | None) -> dict[str, dict[int, FCurve]]:
    """Index the F-curves that have keys by data path and array index."""
    groups: dict[str, dict[int, FCurve]] = {}
    for fcurve in compat.get_fcurves(action):
        if len(fcurve.keyframe_points):
            groups.setdefault(fcurve.data_path, {})[fcurve.array_index] = fcurve
    return groups


def copy_action(action: Action) -> Action:
    """Return a local copy without users."""
    copy = action.copy()
    copy.use_fake_user = False
    return copy


def copy_fcurve(source: FCurve, action: Action, owner: ID) -> FCurve:
    """Copy `source` with its keys, modifiers and group name to `action`, which animates `owner`."""
    fcurve = _ensure_fcurve(action, source)
    for name in ("extrapolation", "auto_smoothing", "lock", "hide", "color_mode", "color"):
        setattr(fcurve, name, getattr(source, name))
    fcurve.mute = source.mute or bool(source.group and source.group.mute)
    for source_modifier in source.modifiers:
        modifier: Any = fcurve.modifiers.new(source_modifier.type)
        _copy_rna_properties(source_modifier, modifier)
        for point in getattr(source_modifier, "control_points", ()):
            _copy_rna_properties(point, modifier.control_points.add(point.frame))
    write_keyframes(fcurve, read_keyframes(source))
    fcurve.update_autoflags(cast("Any", owner))  # integers and enums do not interpolate like floats
    return fcurve


def insert_keyframes(action: Action, channel: FCurve, keys: KeyframeArrays) -> None:
    """Add `keys` to the F-curve of `action` that has the path and index of `channel`. They replace coincident keys."""
    fcurve = _ensure_fcurve(action, channel)
    existing_keys = read_keyframes(fcurve)
    merged = {attribute: np.concatenate([values, existing_keys[attribute]]) for attribute, values in keys.items()}
    _, order = np.unique(merged["co"][:, 0], return_index=True)
    write_keyframes(fcurve, {attribute: values[order] for attribute, values in merged.items()})


def remove_keyframes(action: Action, fcurve: FCurve, mask: Array) -> None:
    """Remove the keys that `mask` selects, and `fcurve` itself if those are all of its keys."""
    if mask.any() and mask.all():
        compat.get_fcurves(action).remove(fcurve)
    elif mask.any():
        write_keyframes(fcurve, {attribute: values[~mask] for attribute, values in read_keyframes(fcurve).items()})


def shift_action_keyframes(action: Action, frame_offset: float) -> None:
    """Move every key of `action` by `frame_offset`."""
    for fcurve in compat.get_fcurves(action):
        keys = read_keyframes(fcurve)
        for attribute in POINT_ATTRIBUTES:
            keys[attribute][:, 0] += frame_offset
        write_keyframes(fcurve, keys)


def convert_samples_to_keyframes(action: Action) -> None:
    """Reverse Keys to Samples, since Python cannot copy samples."""
    for fcurve in compat.get_fcurves(action):
        if samples := fcurve.sampled_points:
            fcurve.convert_to_keyframes(round(samples[0].co[0]), round(samples[-1].co[0]) + 1)


def remove_action_if_unused(action: Action | None) -> None:
    """Delete `action` from the file if it has no users. Does nothing for None."""
    if action and not action.users:
        bpy.data.actions.remove(action)


def _get_keyframe_attribute_dtype(attribute: str) -> type[np.generic]:
    return np.int32 if attribute in _ENUM_ATTRIBUTES else np.float32


def _write_bezier_keys(fcurve: FCurve, curve: BezierKeys, column: int) -> None:
    keys: KeyframeArrays = dict(zip(POINT_ATTRIBUTES, curve.compute_bezier_points(column), strict=True))
    handle_types = np.full(len(curve.frames), ALIGNED)
    write_keyframes(fcurve, keys | {"handle_left_type": handle_types, "handle_right_type": handle_types})


def _ensure_fcurve(action: Action, channel: FCurve) -> FCurve:
    path, index = channel.data_path, channel.array_index
    fcurve = cast("FCurve | None", compat.get_fcurves(action).find(path, index=index))
    return fcurve or compat.create_fcurve(action, path, index, channel.group.name if channel.group else "")


def _copy_rna_properties(source: Any, destination: Any) -> None:
    for rna_property in source.bl_rna.properties:
        if not rna_property.is_readonly:
            setattr(destination, rna_property.identifier, getattr(source, rna_property.identifier))
