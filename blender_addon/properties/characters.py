"""Finds characters and their takes, and reads and writes their settings."""

from dataclasses import replace
from typing import Any

import bpy
from bpy.types import Context, Object, Scene

from ...core.errors import CospeechError
from ...core.formats import reject_newer_format_version
from ...core.settings import SETTING_NAMES, Settings
from .. import compat
from ..engine import packs
from .groups import FORMAT_VERSION, TakeProperties, get_armature_addon_properties

PLACEHOLDER_KEY = "cospeech_placeholder"
"""The custom property of the action that is active instead of a take without influence, which Blender cannot key."""


def get_active_armature(context: Context) -> Object | None:
    """Return the active object if it is an armature, or else the armature that deforms it or is its ancestor."""
    active: Object | None = (
        getattr(context, "active_object", None) or compat.get_context_view_layer(context).objects.active
    )
    while active and active.type != "ARMATURE":
        active = active.find_armature() or active.parent
    return active


def get_active_take_index(armature: Object) -> int:
    """Return the index of the take whose action or placeholder is the active action, or -1 if there is none."""
    action = armature.animation_data.action if armature.animation_data else None
    takes = get_armature_addon_properties(armature).takes
    if action and PLACEHOLDER_KEY in action and (playing_takes := list_playing_takes(armature)):
        action = max(playing_takes, key=lambda take: take.priority).action
    return next((index for index, take in enumerate(takes) if action and take.action == action), -1)


def get_topmost_take(armature: Object) -> TakeProperties | None:
    """Return the active take or, if there is none, the highest take that plays or is in the active baked action."""
    takes = get_armature_addon_properties(armature).takes
    if (index := get_active_take_index(armature)) >= 0:
        return takes[index]
    candidates = (take for take in takes if take.action and (take.is_playing or take.is_baked))
    return max(candidates, key=lambda take: take.priority, default=None)


def list_playing_takes(armature: Object) -> list[TakeProperties]:
    """Return the takes that play and still have their action, oldest first."""
    return [take for take in get_armature_addon_properties(armature).takes if take.is_playing and take.action]


def list_armatures_with_assigned_speech(scene: Scene) -> list[Object]:
    """Return the armatures whose `sound` or `speaker` setting is not empty."""
    armatures = [obj for obj in scene.objects if obj.type == "ARMATURE"]
    return [
        obj
        for obj in armatures
        if get_armature_addon_properties(obj).sound or get_armature_addon_properties(obj).speaker
    ]


def require_editable_armature(armature: Object) -> None:
    """Raise CospeechError if `armature` has data of a newer format, is linked, or is in Edit Mode."""
    reject_newer_format_version(
        get_armature_addon_properties(armature).format, FORMAT_VERSION, f"The character '{armature.name}'"
    )
    if not armature.is_editable:
        raise CospeechError(f"'{armature.name}' is linked from a library. Use Object > Library Override > Make first.")
    if armature.mode == "EDIT":
        raise CospeechError(f"'{armature.name}' is in Edit Mode. Switch to Object Mode or Pose Mode.")


def read_character_settings(armature: Object, **overrides: Any) -> Settings:
    """Return the panel's settings with `overrides` applied. Overriding `model` resets styles that the model lacks."""
    character = get_armature_addon_properties(armature)
    values: dict[str, Any] = {name: getattr(character, name) for name in SETTING_NAMES}
    values["addressee"] = character.addressee.name if character.addressee else ""
    if overrides.get("model", character.model) != character.model:
        styles = read_style_descriptions(overrides["model"])
        values |= {name: "" for name in ("style", "blend_style") if values[name] not in styles}
    return replace(Settings(**values), **overrides)


def store_character_settings(armature: Object, settings: Settings) -> None:
    """Write `settings` to the armature's properties, which the panel shows, and record the format version."""
    character = get_armature_addon_properties(armature)
    character.format = FORMAT_VERSION
    for name in SETTING_NAMES:
        value = getattr(settings, name)
        setattr(character, name, bpy.data.objects.get(value) if name == "addressee" else value)


def read_style_descriptions(model: str) -> dict[str, str]:
    """Return the descriptions by style name, or an empty dictionary if the pack cannot be opened."""
    try:
        return packs.open_model_pack_manifest(model).styles
    except CospeechError:
        return {}
