"""The property groups that a .blend file stores.

The RNA identifiers here are a file format. Library overrides and F-curves address properties by identifier, and an
override of a property that is no longer registered is lost on load. So identifiers do not change; where the code uses a
clearer name, `_StoredAs` maps it to the identifier.
"""

from __future__ import annotations  # safe: the RNA definitions are assigned to `__annotations__` as values

from collections.abc import Sequence
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import bpy
from bpy import props
from bpy.types import Action, Context, Object, PropertyGroup

if TYPE_CHECKING:
    from bpy.types import bpy_prop_collection_idprop

FORMAT_VERSION = 2
"""Format 2 adds ownership stamps to the keys of takes, and layers for meshes and shape keys."""
POSE_SHAPE = (2, 21, 3)
"""The shape in which a pose's 42 vectors are stored. One dimension of an RNA array holds at most 32 values."""

OVERRIDABLE: set[Any] = {"LIBRARY_OVERRIDABLE"}
_INSERTABLE: set[Any] = {"LIBRARY_OVERRIDABLE", "USE_INSERTION"}

_Value = TypeVar("_Value")


def get_armature_addon_properties(armature: Object) -> CharacterProperties:
    """Return `armature.cospeech`, which exists while the add-on is registered."""
    return cast("Any", armature).cospeech


def get_owner_armature(group: PropertyGroup) -> Object:
    """Return the object that stores `group`."""
    return cast("Object", group.id_data)


def _rename_take_action(take: TakeProperties, _context: Context) -> None:
    for data in (take, *take.layers):
        owner = data.target if isinstance(data, LayerProperties) else get_owner_armature(take)
        if (
            data.action
            and data.action.is_editable
            and owner
            and not _is_action_used_by_other_character(data.action, take)
        ):
            data.action.name = f"{owner.name} {take.name}"


def _is_action_used_by_other_character(action: Action, take: TakeProperties) -> bool:
    """Return whether another character, such as a linked duplicate, has `action` in its takes."""
    others = (obj for obj in bpy.data.objects if obj.type == "ARMATURE" and obj != take.id_data)
    takes = (other for obj in others for other in get_armature_addon_properties(obj).takes)
    return any(data.action == action for other in takes for data in (other, *other.layers))


class _StoredAs(Generic[_Value]):
    """A typed attribute that reads and writes the RNA property `identifier`."""

    if not TYPE_CHECKING:
        # `Generic` caches each subscription, which keeps bpy's classes alive at exit, and then bpy 4.5 hangs.
        __class_getitem__ = classmethod(GenericAlias)

    def __init__(self, identifier: str) -> None:
        self._identifier = identifier

    def __get__(self, group: object, _owner: type | None = None) -> _Value:
        return cast("_Value", self) if group is None else getattr(group, self._identifier)

    def __set__(self, group: object, value: _Value) -> None:
        setattr(group, self._identifier, value)


def _create_animated_target_rna_props() -> dict[str, Any]:
    return {
        "target": props.PointerProperty(type=Object),
        "is_shape_keys": props.BoolProperty(description="The shape keys of the target are animated, not the object"),
    }


def _create_take_layer_rna_properties() -> dict[str, Any]:
    return {
        "action": props.PointerProperty(type=Action),
        "underlay": props.PointerProperty(type=Action, description="Resets the channels that the action replaces"),
        "crossfade": props.PointerProperty(type=Action, description="Delays the action's ease over a lower take"),
        "channels": props.StringProperty(description="JSON: the ChannelKind of each generated data path"),
    }


def _create_nla_stack_rna_properties() -> dict[str, Any]:
    return {
        "own_action": props.PointerProperty(
            type=Action, description="The action that was active before the takes", override=OVERRIDABLE
        ),
        "own_pose": props.StringProperty(
            description="JSON: the channel values before the first take", override=OVERRIDABLE
        ),
        "ground": props.PointerProperty(
            type=Action, description="Holds the values of channels without keys", override=OVERRIDABLE
        ),
    }


class StackProperties:
    """What takes have replaced on one data-block. A subclass registers `_create_nla_stack_rna_properties`."""

    user_action = _StoredAs[Action | None]("own_action")
    user_pose_json = _StoredAs[str]("own_pose")
    base_pose_action = _StoredAs[Action | None]("ground")


class TargetProperties(StackProperties, PropertyGroup):
    """A data-block other than the armature that takes animate"""

    if TYPE_CHECKING:
        target: Object | None
        is_shape_keys: bool
    else:
        __annotations__ = _create_animated_target_rna_props() | _create_nla_stack_rna_properties()


class LayerProperties(PropertyGroup):
    """The action of a take for a data-block other than the armature"""

    if TYPE_CHECKING:
        target: Object | None
        is_shape_keys: bool
        action: Action | None
        underlay: Action | None
        crossfade: Action | None
        channels: str
    else:
        __annotations__ = _create_animated_target_rna_props() | _create_take_layer_rna_properties()


class TakeProperties(PropertyGroup):
    """The generated actions of one take and the settings that produced them"""

    is_playing = _StoredAs[bool]("plays")

    if TYPE_CHECKING:
        action: Action | None
        underlay: Action | None
        crossfade: Action | None
        settings: str
        channels: str
        performer_seed: int
        frames: Sequence[int]
        influence: float
        priority: int
        is_baked: bool
        layers: bpy_prop_collection_idprop[LayerProperties]
    else:
        __annotations__ = _create_take_layer_rna_properties() | {
            "name": props.StringProperty(name="Name", description="Double-click to rename", update=_rename_take_action),
            "settings": props.StringProperty(description="JSON: the Settings of the take"),
            "performer_seed": props.IntProperty(),
            "frames": props.IntVectorProperty(size=2, description="The first and the last frame, as last measured"),
            "priority": props.IntProperty(description="Where playing takes overlap, the highest is on top"),
            "is_baked": props.BoolProperty(description="The active baked action contains this take"),
            "layers": props.CollectionProperty(type=LayerProperties),
            "influence": props.FloatProperty(default=1.0),
            "plays": props.BoolProperty(),
        }


class PinProperties(PropertyGroup):
    """A pose that new takes pass through"""

    if TYPE_CHECKING:
        frame: int
        hold_frames: int
        pose: Sequence[Sequence[Sequence[float]]]
        lower_body: Sequence[Sequence[float]]
        sound_anchors: str
    else:
        __annotations__ = {
            "frame": props.IntProperty(
                name="Frame", description="The frame on which new takes reach this pose", options=set()
            ),
            "hold_frames": props.IntProperty(
                name="Hold", description="The number of frames for which the pose is then held", min=0, options=set()
            ),
            "pose": props.FloatVectorProperty(size=POSE_SHAPE),
            "lower_body": props.FloatVectorProperty(size=(9, 3), description="All zeros if the legs are not pinned"),
            "sound_anchors": props.StringProperty(description="JSON: the sound on the first and the last frame"),
        }


class CharacterProperties(StackProperties, PropertyGroup):
    """Gesture settings, takes and pins"""

    gesture_markers_json = _StoredAs[str]("shown_markers")

    if TYPE_CHECKING:
        # `registration` adds `take_index` and every field of `Settings`. These are accessed as attributes.
        model: str
        style: str
        blend_style: str
        seed: int
        sound: str
        text: str
        speaker: str
        addressee: Object | None
        influence: float
        device: str

        format: int
        takes: bpy_prop_collection_idprop[TakeProperties]
        targets: bpy_prop_collection_idprop[TargetProperties]
        take_index: int
        pins: bpy_prop_collection_idprop[PinProperties]
        rest_pose: Sequence[Sequence[Sequence[float]]]
    else:
        __annotations__ = _create_nla_stack_rna_properties() | {
            "format": props.IntProperty(override=OVERRIDABLE),
            "takes": props.CollectionProperty(type=TakeProperties, override=_INSERTABLE),
            "targets": props.CollectionProperty(type=TargetProperties, override=_INSERTABLE),
            "pins": props.CollectionProperty(type=PinProperties, override=_INSERTABLE),
            "rest_pose": props.FloatVectorProperty(
                size=POSE_SHAPE, description="All zeros if no rest pose is set", override=OVERRIDABLE
            ),
            "shown_markers": props.StringProperty(
                description="JSON: the timeline markers that the takes added", override=OVERRIDABLE
            ),
        }
