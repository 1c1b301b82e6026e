"""Registers `Object.cospeech`, and adds to it the properties that the panel edits, with their callbacks."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, cast

from bpy import props
from bpy.types import Context, Object, Scene

from ...core.settings import ANIMATABLE_SETTINGS, Settings
from .. import compat
from .characters import get_active_take_index
from .groups import (
    OVERRIDABLE,
    CharacterProperties,
    LayerProperties,
    PinProperties,
    TakeProperties,
    TargetProperties,
    get_owner_armature,
)
from .menus import SETTING_METADATA, create_dropdown_rna_properties

_PROPERTY_FACTORIES: dict[object, Callable[..., object]] = {
    str: props.StringProperty,
    int: props.IntProperty,
    float: props.FloatProperty,
    bool: props.BoolProperty,
}


@dataclass(frozen=True)
class PropertyCallbacks:
    """Behaviour that the properties trigger and that higher layers implement."""

    set_influence: Callable[[Object, float], None]
    activate_take: Callable[[Object, Scene, TakeProperties], None]
    list_suggestions: Callable[[str, Scene], list[str]]
    """Returns the search suggestions for the setting `sound`, `text` or `speaker`."""


_callbacks: PropertyCallbacks  # assigned by `register_properties`


def create_rna_properties_for_settings(get_extra_keywords: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """Return an RNA property for each field of `Settings`, for the `__annotations__` of a Blender class.

    `get_extra_keywords` maps a field's name to further keywords for its `bpy.props` function.
    """
    definitions: dict[str, Any] = {}
    for setting in fields(Settings):
        keywords: dict[str, Any] = {"default": setting.default, **setting.metadata, **get_extra_keywords(setting.name)}
        if choices := keywords.pop("choices", None):
            items = [(choice, choice.title() if choice == "auto" else choice.upper(), "") for choice in choices]
            definitions[setting.name] = props.EnumProperty(items=items, **keywords)
        else:
            definitions[setting.name] = _PROPERTY_FACTORIES[setting.type](**keywords)
    return definitions


def _apply_take_influence_setting(character: CharacterProperties, _context: Context) -> None:
    _callbacks.set_influence(get_owner_armature(character), character.influence)


def _get_setting_rna_property_kwargs(setting: str) -> dict[str, Any]:
    def list_suggestions(_character: CharacterProperties, context: Context, _edit_text: str) -> list[str]:
        return _callbacks.list_suggestions(setting, compat.get_context_scene(context))

    keywords: dict[str, Any] = {
        "override": OVERRIDABLE,
        "options": {"ANIMATABLE"} if setting in ANIMATABLE_SETTINGS else set(),
    }
    if setting in ("sound", "text", "speaker"):
        keywords["search"] = list_suggestions
    if setting == "influence":
        keywords["update"] = _apply_take_influence_setting
    return keywords


def _activate_take_by_index(character: CharacterProperties, index: int) -> None:
    if 0 <= index < len(character.takes):
        _callbacks.activate_take(get_owner_armature(character), compat.get_context_scene(), character.takes[index])


def _create_panel_rna_properties() -> dict[str, Any]:
    return (
        create_rna_properties_for_settings(_get_setting_rna_property_kwargs)
        | create_dropdown_rna_properties()
        | {
            "addressee": props.PointerProperty(
                type=Object,
                poll=lambda character, other: other != character.id_data,
                override=OVERRIDABLE,
                **SETTING_METADATA["addressee"],
            ),
            "take_index": props.IntProperty(
                name="Take",
                description="Click a take to play and edit it",
                get=lambda character: get_active_take_index(get_owner_armature(character)),
                set=_activate_take_by_index,
                options=set(),
            ),
        }
    )


_register_classes, _unregister_classes = compat.create_registration_functions(
    (TargetProperties, LayerProperties, TakeProperties, PinProperties, CharacterProperties)
)


def register_properties(callbacks: PropertyCallbacks) -> None:
    """Add `Object.cospeech` and `cospeech_bones`. With `callbacks`, this module needs no import from above."""
    global _callbacks
    _callbacks = callbacks
    CharacterProperties.__annotations__.update(_create_panel_rna_properties())
    _register_classes()
    cast("Any", Object).cospeech = props.PointerProperty(type=CharacterProperties, override=OVERRIDABLE)
    cast("Any", Object).cospeech_bones = props.StringProperty(
        description="JSON: corrections to the bone mapping", override=OVERRIDABLE, options={"HIDDEN"}
    )


def unregister_properties() -> None:
    """Remove both properties. The data stays in the file."""
    del cast("Any", Object).cospeech
    del cast("Any", Object).cospeech_bones
    _unregister_classes()
