"""Keeps the tracks below the active take consistent with its keys while the user edits them."""

from bpy.types import Object, Scene

from ...core.errors import CospeechError
from .. import compat
from ..sequencer import markers
from ..sequencer.strips import get_scene_fps
from . import editing, user_keys
from .stacks import TAKE_ID_KEY, Layer, Stack, list_character_nla_stacks

_signatures: dict[int, object] = {}
"""By the `session_uid` of a data-block: a summary of its active take's keys when they were last examined."""


def rebuild_nla_after_keyframe_edits(armature: Object, scene: Scene) -> None:
    """Rebuild the tracks if keys were retimed, or if a new key offsets keys that another layer holds."""
    stacks = list_character_nla_stacks(armature)
    changed_stacks = [stack for stack in stacks if _have_active_keyframes_changed(stack)]
    if not changed_stacks:
        return
    try:
        editing.require_editable_takes(armature)
    except CospeechError:
        return
    for stack in filter(user_keys.is_former_user_keys_action_active, changed_stacks):
        user_keys.anchor_offsets_at_lower_keyframes(stack, None)
    if not _list_active_layers(stacks[0]):
        return
    changes = [(stack, layer) for stack in changed_stacks for layer in _list_active_layers(stack)]
    if any(_are_layer_nla_strips_outdated(stack, layer, get_scene_fps(scene)) for stack, layer in changes):
        editing.rebuild_take_nla_tracks(armature, scene)
    elif any(layer.take.frames[:] != editing.measure_take_frame_range(armature, layer.take) for _, layer in changes):
        editing.update_take_frame_ranges(armature)
        markers.update_gesture_markers(armature, scene)


def _is_stack_rearranged(stack: Stack) -> bool:
    """Return whether tweak mode, an exporter or `nla.temporarily_solo_take` has changed what plays."""
    return (
        stack.animation.use_tweak_mode
        or not stack.animation.use_nla
        or any(track.is_solo for track in stack.tracks)
        or any(track.mute for track in stack.list_addon_managed_nla_tracks())
    )


def _list_active_layers(stack: Stack) -> list[Layer]:
    """Return the active take's layer and its placeholder, if it has one and if the stack plays as it was built."""
    placeholder = stack.find_placeholder_layer()
    layer = stack.find_animation_layer_of_take(placeholder.take) if placeholder else stack.find_layer_of_active_action()
    if not (layer and layer.take.is_playing and TAKE_ID_KEY in layer.action) or _is_stack_rearranged(stack):
        return []
    return [layer, placeholder] if placeholder else [layer]


def _have_active_keyframes_changed(stack: Stack) -> bool:
    """Compare the active action with its last signature. A rearranged stack is unchanged until it is restored."""
    actions = [stack.active_action]
    if stack.find_placeholder_layer():
        actions = [layer.action for layer in _list_active_layers(stack)]
    fcurves = [fcurve for action in actions for fcurve in compat.get_fcurves(action)]
    signature = [(len(fcurve.keyframe_points), fcurve.range()[:]) for fcurve in fcurves]
    if signature == _signatures.get(stack.owner.session_uid, []) or _is_stack_rearranged(stack):
        return False
    _signatures[stack.owner.session_uid] = signature
    return True


def _are_layer_nla_strips_outdated(stack: Stack, layer: Layer, fps: float) -> bool:
    if not layer.data.underlay:
        return False
    strips = [strip for track in stack.tracks for strip in track.strips if strip.action == layer.data.underlay]
    start, end = layer.measure_layer_keyframe_extent().ease_frames
    if any(max(abs(strip.frame_start - start), abs(strip.frame_end - end)) > 0.01 for strip in strips):
        return True
    user_paths = user_keys.select_user_owned_keyframes(layer, fps).keys()
    other_paths = {path for other in stack.list_playing_take_layers() if other != layer for path in other.kinds}
    if not user_paths.isdisjoint(other_paths | user_keys.get_user_keyframes_action_fcurves(stack).keys()):
        return True
    fcurves = [fcurve for fcurve in compat.get_fcurves(layer.action) if fcurve.data_path in user_paths]
    return any(map(len, user_keys.list_missing_anchor_frames(stack, fcurves)))
