"""The drop-downs for the model and the styles, whose choices depend on the installed packs."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache

from bpy import props
from bpy.types import Context

from ...core.settings import Settings
from ..engine import packs
from .characters import read_character_settings, read_style_descriptions, store_character_settings
from .groups import CharacterProperties, get_owner_armature

SETTING_METADATA = {setting.name: setting.metadata for setting in fields(Settings)}

_MenuChoices = dict[str, tuple[str, str]]
"""The label and the tooltip of each value of a drop-down."""


def create_dropdown_rna_properties() -> dict[str, object]:
    """Return the drop-downs by identifier, for the `__annotations__` of `CharacterProperties`."""
    return {
        "model_menu": _create_dropdown_enum_property(
            "model", _list_model_choices, "The model that animates the arms and hands"
        ),
        "style_menu": _create_dropdown_enum_property("style", _list_style_choices, "The manner of gesturing"),
        "blend_menu": _create_dropdown_enum_property("blend_style", _list_blend_style_choices, "A second style"),
    }


@cache
def _keep_enum_items_referenced(items: tuple[tuple[str, str, str], ...]) -> tuple[tuple[str, str, str], ...]:
    """Keep `items` referenced, since Blender does not own the strings of a dynamic enum."""
    return items


def _create_dropdown_enum_property(
    setting: str, list_choices: Callable[[CharacterProperties], _MenuChoices], description: str
) -> object:
    """Return a drop-down for the string property `setting`. The string is stored, so the list may change."""

    def list_menu_choices_with_current_value(character: CharacterProperties) -> _MenuChoices:
        value, choices = getattr(character, setting), list_choices(character)
        is_listed = (not value and choices) or value.casefold() in map(str.casefold, choices)
        return choices if is_listed else choices | {value: (value or "None", "Not found on this computer")}

    def list_enum_items(character: CharacterProperties, _context: Context | None) -> tuple[tuple[str, str, str], ...]:
        texts = list_menu_choices_with_current_value(character).values()
        return _keep_enum_items_referenced(
            tuple((str(index), label, tooltip) for index, (label, tooltip) in enumerate(texts))
        )

    def get_selected_dropdown_index(character: CharacterProperties) -> int:
        value = getattr(character, setting).casefold()
        return (
            [name.casefold() for name in list_menu_choices_with_current_value(character)].index(value) if value else 0
        )

    def set_selected_dropdown_index(character: CharacterProperties, index: int) -> None:
        armature, value = get_owner_armature(character), list(list_menu_choices_with_current_value(character))[index]
        store_character_settings(armature, read_character_settings(armature, **{setting: value}))

    return props.EnumProperty(
        name=SETTING_METADATA[setting]["name"],
        description=description,
        items=list_enum_items,
        get=get_selected_dropdown_index,
        set=set_selected_dropdown_index,
        options=set(),
    )


def _list_model_choices(_character: CharacterProperties) -> _MenuChoices:
    return {
        name: (packs.get_model_pack_menu_label(name), packs.get_model_pack_description(name))
        for name in packs.list_model_pack_names()
    }


def _list_style_choices(character: CharacterProperties) -> _MenuChoices:
    return {name: (name, description) for name, description in read_style_descriptions(character.model).items()}


def _list_blend_style_choices(character: CharacterProperties) -> _MenuChoices:
    return {"": ("None", "One style")} | _list_style_choices(character)
