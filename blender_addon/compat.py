"""Typed access to Blender's API. All differences between Blender 4.2 and 5.3 are handled here.

The type stubs describe the latest API, so the branches for older versions go through `getattr` or `Any`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

import bpy

if TYPE_CHECKING:  # several of these types do not exist before Blender 4.4
    from bpy.types import (
        Action,
        ActionChannelbag,
        ActionChannelbagFCurves,
        ActionKeyframeStrip,
        ActionSlot,
        AnimData,
        Armature,
        ArmatureBones,
        Context,
        FCurve,
        ImageFormatSettings,
        Key,
        MetaStrip,
        NlaStrip,
        Object,
        PoseBone,
        Scene,
        SequenceEditor,
        Strip,
        StripsTopLevel,
        TextStrip,
        ViewLayer,
        WindowManager,
        bpy_prop_collection,
    )

OperatorResult: TypeAlias = set[Literal["RUNNING_MODAL", "CANCELLED", "FINISHED", "PASS_THROUGH", "INTERFACE"]]
"""The return type of an operator's `execute`, `invoke` and `modal`."""

SOUNDS_SELECT_STREAMS = bpy.app.version >= (5, 2)
"""Earlier versions always play a file's first audio stream."""
MUTED_STRIPS_BLANK_RENDER = bpy.app.version < (4, 5)
"""Whether a scene with a text strip renders the sequencer instead of the 3D view even if that strip is muted."""

_HAS_ACTION_SLOTS = bpy.app.version >= (4, 4)
_OWNER_ACTIONS_PROPERTY = "cospeech_owner_actions"
_STRIPS_ATTRIBUTE = "strips" if bpy.app.version >= (4, 4) else "sequences"


def create_registration_functions(classes: Sequence[type]) -> tuple[Callable[[], None], Callable[[], None]]:
    """Return a module's `register` and `unregister`. Classes are unregistered in reverse order."""
    return cast("tuple[Callable[[], None], Callable[[], None]]", bpy.utils.register_classes_factory(classes))


# The stubs mark the following as optional because other contexts and object types lack them.


def get_context_scene(context: Context | None = None) -> Scene:
    """Return the scene of `context`, by default of `bpy.context`."""
    return cast("Scene", (context or bpy.context).scene)


def get_context_view_layer(context: Context | None = None) -> ViewLayer:
    """Return the view layer of `context`, by default of `bpy.context`."""
    return cast("ViewLayer", (context or bpy.context).view_layer)


def get_context_window_manager(context: Context | None = None) -> WindowManager:
    """Return the window manager of `context`, by default of `bpy.context`."""
    return cast("WindowManager", (context or bpy.context).window_manager)


def get_armature_data(armature: Object) -> Armature:
    """Return the data-block of an object of type ARMATURE."""
    return cast("Armature", armature.data)


def get_rest_bones(armature: Object) -> ArmatureBones:
    """Return the bones of an armature object, depth first, so parents precede their children."""
    return get_armature_data(armature).bones


def get_pose_bones(armature: Object) -> bpy_prop_collection[PoseBone]:
    """Return the pose bones of an armature object. Their order may differ from that of `get_rest_bones`."""
    assert armature.pose
    return armature.pose.bones


def ensure_animation_data(owner: Object | Key) -> AnimData:
    """Return the animation data of `owner`, creating it if there is none."""
    return owner.animation_data or owner.animation_data_create()


def create_action(name: str, owner: Object | Key) -> Action:
    """Create an empty action that is ready for `create_fcurve`, with a slot named after `owner`. It is not assigned."""
    action = bpy.data.actions.new(name)
    if _HAS_ACTION_SLOTS:
        slot = action.slots.new(owner.id_type, owner.name)
        strip = cast("ActionKeyframeStrip", action.layers.new("Layer").strips.new(type="KEYFRAME"))
        strip.channelbag(slot, ensure=True)
    else:
        cast("Any", action).id_root = owner.id_type
    return action


def get_action_slot(owner: AnimData | NlaStrip) -> ActionSlot | None:
    """Return the slot that `owner` plays. Always None before Blender 4.4."""
    return owner.action_slot if _HAS_ACTION_SLOTS else None


def set_action_slot(owner: AnimData | NlaStrip, slot: ActionSlot | None = None) -> None:
    """Select `slot`, by default the first. Without one, an action created for another object animates nothing."""
    if _HAS_ACTION_SLOTS and owner.action and (slot := slot or next(iter(owner.action.slots), None)):
        owner.action_slot = slot


def assign_action(owner: Object | Key, action: Action | None, slot: ActionSlot | None = None) -> None:
    """Make `action` the active action of `owner` and select `slot`, by default the first."""
    animation = ensure_animation_data(owner)
    animation.action = action
    set_action_slot(animation, slot)


def move_extra_slots_to_new_action(action: Action) -> Action | None:
    """Move every slot but the first to a new action, which their users then play. Return None if there is only one.

    Blender adds such a slot when the user keys a related data-block, such as the data of an animated object.
    """
    if not _HAS_ACTION_SLOTS or len(action.slots) < 2:
        return None
    remainder = action.copy()
    remainder.slots.remove(remainder.slots[0])
    for slot in action.slots[1:]:
        for user in cast("list[Object]", slot.users()):
            animation = ensure_animation_data(user)
            for holder in (animation, *(strip for track in animation.nla_tracks for strip in track.strips)):
                if holder.action == action and holder.action_slot == slot:
                    holder.action = remainder
                    holder.action_slot = remainder.slots[slot.identifier]
        action.slots.remove(slot)
    remainder.use_fake_user = remainder.users == remainder.use_fake_user
    return remainder


def add_action_slot_for_data_block(action: Action, owner: Object | Key) -> tuple[Action, ActionSlot | None]:
    """Give `action` empty channels for a further data-block: a slot or, before Blender 4.4, an action that it uses."""
    if not _HAS_ACTION_SLOTS:
        owner_action = create_action(f"{action.name} {owner.name}", owner)
        action[_OWNER_ACTIONS_PROPERTY] = {**action.get(_OWNER_ACTIONS_PROPERTY, {}), owner.name: owner_action}
        return owner_action, None
    slot = action.slots.new(owner.id_type, owner.name)
    cast("ActionKeyframeStrip", action.layers[0].strips[0]).channelbag(slot, ensure=True)
    return action, slot


def list_action_slots_by_data_block(action: Action) -> dict[tuple[str, str], tuple[Action, ActionSlot | None]]:
    """Return what `add_action_slot_for_data_block` has added, in any Blender version, by the data-block's `id_type` and
    name."""
    channels: dict[tuple[str, str], tuple[Action, ActionSlot | None]] = {}
    for name, owner_action in action.get(_OWNER_ACTIONS_PROPERTY, {}).items():
        if owner_action:
            id_type = owner_action.slots[0].target_id_type if _HAS_ACTION_SLOTS else owner_action.id_root
            channels[id_type, name] = owner_action, None
    for slot in action.slots[1:] if _HAS_ACTION_SLOTS else ():
        channels[slot.target_id_type, slot.name_display] = action, slot
    return channels


def _get_channelbag(action: Action, slot: ActionSlot | None) -> ActionChannelbag | None:
    """Return the owner of `fcurves` and `groups`, which before Blender 4.4 is the action itself."""
    if not _HAS_ACTION_SLOTS:
        return cast("ActionChannelbag", action)
    slot = slot or next(iter(action.slots), None)
    if not (slot and action.layers):
        return None
    return cast("ActionKeyframeStrip", action.layers[0].strips[0]).channelbag(slot)


def get_fcurves(action: Action | None, slot: ActionSlot | None = None) -> ActionChannelbagFCurves:
    """Return the F-curves of `slot`, by default the first. Without an action or a channelbag, an empty tuple."""
    channelbag = _get_channelbag(action, slot) if action else None
    return channelbag.fcurves if channelbag else cast("ActionChannelbagFCurves", ())


def create_fcurve(action: Action, data_path: str, index: int, group: str, slot: ActionSlot | None = None) -> FCurve:
    """Add an empty F-curve to `slot`, by default the first, in the channel group `group` unless that is empty."""
    channelbag = _get_channelbag(action, slot)
    assert channelbag
    fcurve = channelbag.fcurves.new(data_path, index=index)
    if group:
        fcurve.group = channelbag.groups.get(group) or channelbag.groups.new(group)
    return fcurve


def get_strips(container: SequenceEditor | MetaStrip | None, include_nested: bool = False) -> StripsTopLevel:
    """Return the strips of a sequence editor or a meta strip, or an empty tuple for None.

    `include_nested` adds the contents of meta strips. It needs a sequence editor, and its result is read-only.
    """
    attribute = f"{_STRIPS_ATTRIBUTE}_all" if include_nested else _STRIPS_ATTRIBUTE
    return cast("StripsTopLevel", getattr(container, attribute) if container else ())


def get_sequencer_strip_frame_bounds(strip: Strip) -> tuple[float, float, float]:
    """Return the strip's first frame, the frame after its last, and the frame on which its untrimmed source starts."""
    if hasattr(strip, "left_handle"):
        start, end, soft_trim = strip.left_handle, strip.right_handle, strip.left_handle_offset
        hard_trim = getattr(strip, "content_trim_start", 0)
    else:
        start, end, soft_trim = strip.frame_final_start, strip.frame_final_end, strip.frame_offset_start
        hard_trim = getattr(strip, "animation_offset_start", 0)
    # A change of frame rate leaves a fractional offset, which Blender truncates during playback.
    return start, end, start - int(soft_trim) - hard_trim


def create_text_strip(editor: SequenceEditor, name: str, channel: int, frame_start: int, frame_end: int) -> TextStrip:
    """Add a text strip that ends just before `frame_end`."""
    extent: dict[str, Any] = (
        {"length": frame_end - frame_start} if bpy.app.version >= (5, 0) else {"frame_end": frame_end}
    )
    return cast("TextStrip", get_strips(editor).new_effect(name, "TEXT", channel, frame_start, **extent))


def set_render_output_to_ffmpeg(image_settings: ImageFormatSettings) -> None:
    """Select FFmpeg as the render output format."""
    if bpy.app.version >= (5, 0):
        image_settings.media_type = "VIDEO"
    image_settings.file_format = "FFMPEG"
