"""The keys with which a take in Combine mode reaches the default values, and so has no effect outside its range.

Where those keys would change frames of a lower take, a crossfade action cancels them, and fades the take in or out
within its own frames instead. The active action has no influence curve that could do so.
"""

from collections.abc import Collection, Sequence

import numpy as np
from bpy.types import ID, FCurve, Keyframe

from ...core.types import Array
from . import ownership
from .blending import blend_values_in_nla_combine_mode, get_neutral_channel_values
from .keyframes import ChannelKeys, ChannelKind, group_fcurves_by_path
from .ownership import Role
from .stacks import Extent, Layer
from .tracks import InfluenceKeys, set_sine_easing

_MIN_CROSSFADE_S = 0.25


def update_ease_keyframes(owner: ID, layer: Layer, eased_kinds: Collection[ChannelKind], fps: float) -> Extent:
    """Ensure that exactly the channels of `eased_kinds` have ease keys, and return the resulting extent."""
    kinds, fcurves, extent = layer.kinds, layer.list_generated_fcurves(), layer.measure_layer_keyframe_extent()
    if all(
        _are_ease_keyframes_up_to_date(fcurve, extent, kinds[fcurve.data_path] in eased_kinds) for fcurve in fcurves
    ):
        return extent
    remove_ease_keyframes(fcurves)
    fcurves = layer.list_generated_fcurves()
    ranges = np.array([extent.frames, *(fcurve.range() for fcurve in fcurves)])
    start, end, margin = float(ranges.min()), float(ranges.max()), layer.get_ease_frame_count(fps)
    for fcurve in fcurves:
        if kinds[fcurve.data_path] in eased_kinds:
            _add_ease_keyframes(fcurve, get_neutral_channel_values(owner, fcurve.data_path), (start, end), margin)
    return layer.measure_layer_keyframe_extent()


def remove_ease_keyframes(fcurves: Sequence[FCurve]) -> None:
    """Remove the ease and hold keys, except those that the user has changed."""
    for fcurve in fcurves:
        points, (_, roles) = fcurve.keyframe_points, ownership.read_keyframe_ownership_roles(fcurve)
        indices = np.flatnonzero((roles == Role.EASE) | (roles == Role.HOLD)).tolist()
        for index in reversed(indices):
            points.remove(points[index], fast=True)
        if indices and points:
            points[-1].interpolation = "BEZIER"
            fcurve.update()


def compute_layer_ease_in_out_weights(extent: Extent, frames: Array) -> Array:
    """Return the weight of a layer on `frames`, from 0 outside its ease keys to 1 inside its hold range."""
    (ease_start, ease_end), (start, end) = extent.ease_frames, extent.hold_frames
    return (1 - np.cos(np.pi * np.interp(frames, (ease_start, start, end, ease_end), (0, 1, 1, 0)))) / 2


def compute_strip_influence_keyframes(
    influence: float, extent: Extent | None, uppers: Sequence[tuple[Extent, float]]
) -> InfluenceKeys:
    """Return `influence`, eased over `extent` if there is one, and faded out by each upper extent's influence."""
    extents = [*filter(None, [extent]), *(upper for upper, _ in uppers)]
    ramps = [sorted(ramp) for each in extents for ramp in zip(each.ease_frames, each.hold_frames, strict=True)]
    key_frames = [frame for ramp in ramps for frame in ramp]
    if len(extents) > 1:  # a product of sine ramps is not one, so it is sampled
        key_frames += [frame for start, end in ramps for frame in np.arange(np.ceil(start), end).tolist()]
    frames: Array = np.unique(key_frames or [0.0])
    weights = influence * (compute_layer_ease_in_out_weights(extent, frames) if extent else np.ones(len(frames)))
    for upper, upper_influence in uppers:
        weights *= 1 - upper_influence * compute_layer_ease_in_out_weights(upper, frames)
    return list(zip(frames.tolist(), weights.tolist(), strict=True))


def compute_crossfade_extent(extent: Extent, lower_extents: Sequence[Extent], fps: float) -> Extent:
    """Return `extent` with its ease moved inwards, off the frames on which only one of `lower_extents` plays."""
    (ease_start, ease_end), (start, end) = extent.ease_frames, extent.hold_frames
    lower_ranges = [lower.frames for lower in lower_extents]
    ease_start, start = _delay_fade_in(ease_start, start, lower_ranges, fps)
    mirrored = _delay_fade_in(-ease_end, -end, [(-last, -first) for first, last in lower_ranges], fps)
    middle = sum(extent.hold_frames) / 2
    return Extent(extent.frames, (min(start, middle), max(-mirrored[1], middle)), (ease_start, -mirrored[0]))


def compute_crossfade_keyframes(owner: ID, layer: Layer, extent: Extent, crossfade: Extent) -> ChannelKeys:
    """Return the keys that, combined below `layer`, replace its ease over `extent` with that over `crossfade`."""
    ramps = [sorted(ramp) for ramp in zip(extent.ease_frames, crossfade.hold_frames, strict=True)]
    frames = np.unique([frame for start, end in ramps for frame in (start, *np.arange(np.ceil(start), end), end)])
    sides = (frames > sum(extent.hold_frames) / 2).astype(int)
    ease_weights, weights = (compute_layer_ease_in_out_weights(each, frames)[:, None] for each in (extent, crossfade))
    keys: ChannelKeys = {}
    for path, fcurves in group_fcurves_by_path(layer.action).items():
        playing = {
            index: each for index, each in fcurves.items() if not (each.mute or (each.group and each.group.mute))
        }
        if path not in layer.kinds or not playing:
            continue
        defaults = np.tile(get_neutral_channel_values(owner, path), (len(frames), 1))
        ends = defaults[:2].copy()
        for index, fcurve in playing.items():
            ends[:, index] = _read_unedited_end_values(fcurve, extent.hold_frames)
        if path.endswith("quaternion"):
            ends *= np.copysign(1, ends[:, :1])
        faded = blend_values_in_nla_combine_mode(path, defaults, ends[sides], defaults, weights)
        eased = defaults + ease_weights * (ends[sides] - defaults)
        values = blend_values_in_nla_combine_mode(path, faded, eased, defaults, -1)
        for index in playing:
            keys[path, index] = list(zip(frames.tolist(), values[:, index].tolist(), strict=True))
    return keys


def _delay_fade_in(
    ease_start: float, start: float, lower_ranges: Sequence[tuple[float, float]], fps: float
) -> tuple[float, float]:
    """Return the frames on which a fade starts and ends if it begins no earlier than a lower take's end or `start`."""
    lower_ends = [last for first, last in lower_ranges if first < start and ease_start < last]
    if not lower_ends:
        return ease_start, start
    first = min(max(lower_ends), start)
    length = min(max(max(lower_ends) - first, _MIN_CROSSFADE_S * fps), start - ease_start)
    return first, max(first + length, start)


def _read_unedited_end_values(fcurve: FCurve, frames: tuple[float, float]) -> list[float]:
    """Return the values on `frames` without the user's edits there, which a crossfade must not cancel."""
    key_frames, roles = ownership.read_keyframe_ownership_roles(fcurve)
    edited_frames = key_frames[ownership.is_user_edited_keyframe_role(roles)]
    return [
        fcurve.keyframe_points[index].amplitude
        if frame in edited_frames and roles[index] == Role.EASE
        else fcurve.evaluate(frame)
        for index, frame in zip((0, -1), frames, strict=True)
    ]


def _are_ease_keyframes_up_to_date(fcurve: FCurve, extent: Extent, is_eased: bool) -> bool:
    frames, roles = ownership.read_keyframe_ownership_roles(fcurve)
    ease_frames = tuple(frames[roles == Role.EASE].tolist())
    if not is_eased:
        return not ease_frames
    return (
        len(frames) > 2
        and ease_frames == extent.ease_frames == (frames[0], frames[-1])
        and frames[1] <= extent.hold_frames[0]
        and frames[-2] >= extent.hold_frames[1]
    )


def _add_ease_keyframes(fcurve: FCurve, defaults: Array, frames: tuple[float, float], margin: int) -> None:
    points, default = fcurve.keyframe_points, float(defaults[fcurve.array_index])

    def insert_keyframe(frame: float, value: float, role: Role) -> Keyframe:
        point = points.insert(frame, value, options={"FAST"})
        point.period = float(ownership.encode_keyframe_ownership_stamps(role, value))
        set_sine_easing(point)
        return point

    set_sine_easing(points[-1])
    for frame, offset, (key_frame, value) in zip(
        frames, (-margin, margin), (points[0].co[:], points[-1].co[:]), strict=True
    ):
        if key_frame != frame:
            insert_keyframe(frame, value, Role.HOLD)
        is_negated = fcurve.data_path.endswith("quaternion") and value < 0
        # `amplitude`, which sine easing does not use, keeps the value for `_read_unedited_end_values`.
        insert_keyframe(frame + offset, -default if is_negated else default, Role.EASE).amplitude = value
    fcurve.update()
