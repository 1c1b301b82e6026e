"""Adds NLA tracks, and moves the user's active action to a track and back without changing how it evaluates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from bpy.types import Action, AnimData, Keyframe, NlaStrip, NlaTrack

from .. import compat
from .keyframes import is_fcurve_extrapolated
from .stacks import TRACK_PREFIX, Stack, get_nla_strip_frame_offset

if TYPE_CHECKING:
    from bpy.types import ActionSlot  # Blender 4.4 and later

UNBOUNDED_FRAME_RANGE = (-(2**10), 2**18)
"""The range of a strip whose action extrapolates beyond its keys."""

BlendType = Literal["REPLACE", "COMBINE", "ADD", "SUBTRACT", "MULTIPLY"]
_Extrapolation = Literal["NOTHING", "HOLD", "HOLD_FORWARD"]
InfluenceKeys = Sequence[tuple[float, float]]
"""Pairs of a scene frame and an influence."""


def set_active_action_blend_mode(
    animation: AnimData, blend_type: BlendType, influence: float = 1.0, extrapolation: _Extrapolation = "HOLD"
) -> None:
    """Set how the active action blends with the tracks."""
    animation.action_blend_type, animation.action_extrapolation = blend_type, extrapolation
    animation.action_influence = influence


def add_top_nla_track_with_action(
    stack: Stack, name: str, action: Action, blend_type: BlendType, slot: ActionSlot | None = None
) -> tuple[NlaTrack, NlaStrip]:
    """Add a track with one strip, which plays all of `action` without a time offset and holds its ends."""
    track = stack.animation.nla_tracks.new()
    track.name = name
    strip = track.strips.new(action.name, 0, action)
    compat.set_action_slot(strip, slot)
    strip.blend_type, strip.extrapolation = blend_type, "HOLD"
    fit_strip_to_action(strip)
    return track, strip


def add_locked_nla_track_strip(stack: Stack, name: str, action: Action, blend_type: BlendType) -> NlaStrip:
    """Add a locked top track, and return its strip."""
    track, strip = add_top_nla_track_with_action(stack, TRACK_PREFIX + name, action, blend_type)
    track.lock = True
    return strip


def fit_strip_to_action(strip: NlaStrip) -> None:
    """Make `strip` evaluate like an active action, which extrapolates beyond its keys."""
    assert strip.action
    start, end = strip.action.curve_frame_range
    fcurves = compat.get_fcurves(strip.action, compat.get_action_slot(strip))
    is_unbounded = any(map(is_fcurve_extrapolated, fcurves))
    if is_unbounded:
        start, end = min(start, UNBOUNDED_FRAME_RANGE[0]), UNBOUNDED_FRAME_RANGE[1]
    set_nla_strip_frame_range(strip, start, end)
    strip.use_sync_length = not is_unbounded


def set_nla_strip_frame_range(strip: NlaStrip, start: float, end: float) -> None:
    """Play the action's frames from `start` to `end` on the same scene frames."""
    end = max(end, start + 1)
    strip.action_frame_end = end  # set twice, since Blender clamps each end of the range by the other
    strip.action_frame_start = start
    strip.action_frame_end = end
    strip.frame_start_ui = start


def set_nla_strip_influence_keys(strip: NlaStrip, keys: InfluenceKeys) -> None:
    """Replace the strip's influence curve with sine-eased `keys`."""
    if any(influence != 1 for _, influence in keys):
        strip.use_animated_influence = True
        points = strip.fcurves.find("influence").keyframe_points
        points.clear()
        for frame, influence in keys:  # one by one, since `foreach_set` does nothing on a library override
            set_sine_easing(points.insert(frame, influence))


def set_sine_easing(point: Keyframe) -> None:
    """A take and its underlay must use the same easing, or the arms would dip towards the rest pose."""
    point.interpolation, point.easing = "SINE", "EASE_IN_OUT"


def push_down_user_action(stack: Stack) -> None:
    """Move the active action to a new top track on which it evaluates as before."""
    animation = stack.animation
    action = animation.action
    assert action
    _, strip = add_top_nla_track_with_action(
        stack, action.name, action, animation.action_blend_type, compat.get_action_slot(animation)
    )
    strip.extrapolation = animation.action_extrapolation
    set_nla_strip_influence_keys(strip, [(strip.frame_start, animation.action_influence)])
    stack.data.user_action, animation.action = action, None


def restore_pushed_down_user_action(stack: Stack) -> None:
    """Reverse `push_down_user_action`, unless the user has since moved the strip or added to the stack."""
    action, stack.data.user_action = stack.data.user_action, None
    tracks = [track for track in stack.tracks if not track.mute]
    if not action or not tracks or [strip.action for strip in tracks[-1].strips] != [action]:
        return
    strip = tracks[-1].strips[0]
    if get_nla_strip_frame_offset(strip) == 0 and not strip.mute:
        compat.assign_action(stack.owner, action, compat.get_action_slot(strip))
        influence = strip.fcurves.find("influence").evaluate(strip.frame_start) if strip.use_animated_influence else 1
        set_active_action_blend_mode(stack.animation, strip.blend_type, influence, strip.extrapolation)
        stack.animation.nla_tracks.remove(tracks[-1])
