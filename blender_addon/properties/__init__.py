"""A character's data in a .blend file, stored as `Object.cospeech`: settings, takes and pins."""

from .characters import (
    PLACEHOLDER_KEY,
    get_active_armature,
    get_active_take_index,
    get_topmost_take,
    list_armatures_with_assigned_speech,
    list_playing_takes,
    read_character_settings,
    require_editable_armature,
    store_character_settings,
)
from .groups import (
    FORMAT_VERSION,
    POSE_SHAPE,
    CharacterProperties,
    LayerProperties,
    PinProperties,
    StackProperties,
    TakeProperties,
    get_armature_addon_properties,
)
from .registration import (
    PropertyCallbacks,
    create_rna_properties_for_settings,
    register_properties,
    unregister_properties,
)

__all__ = [
    "FORMAT_VERSION",
    "PLACEHOLDER_KEY",
    "POSE_SHAPE",
    "CharacterProperties",
    "LayerProperties",
    "PinProperties",
    "PropertyCallbacks",
    "StackProperties",
    "TakeProperties",
    "create_rna_properties_for_settings",
    "get_active_armature",
    "get_active_take_index",
    "get_armature_addon_properties",
    "get_topmost_take",
    "list_armatures_with_assigned_speech",
    "list_playing_takes",
    "read_character_settings",
    "register_properties",
    "require_editable_armature",
    "store_character_settings",
    "unregister_properties",
]
