"""Resolves the `OBJECT` or `OBJECT/BONE` of a `[point]` or `[look]` tag in a scene."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from bpy.types import Object, Scene

from ...core.errors import CospeechError
from .. import compat
from ..properties import get_armature_addon_properties

_PREPOSITION = re.compile(r"^(?:at|to|towards?) (?:the )?", re.IGNORECASE)


class TargetReference(NamedTuple):
    """An object and, if `bone_name` is not empty, one of its bones."""

    object_name: str
    bone_name: str = ""


def find_target_reference(scene: Scene, name: str) -> TargetReference | None:
    """Match `name` to an object or a character's speaker name, with an optional bone. An exact match has priority."""
    for candidate in dict.fromkeys((name, _PREPOSITION.sub("", name))):
        if obj := _find_object_by_name_or_speaker(scene, candidate):
            return TargetReference(obj.name)
        for separator in re.finditer("/", candidate):  # Object and bone names may contain slashes too.
            obj = _find_object_by_name_or_speaker(scene, candidate[: separator.start()])
            bone_names = compat.get_pose_bones(obj).keys() if obj and obj.type == "ARMATURE" else []
            if obj and (bone_name := _find_equivalent_name(candidate[separator.end() :], bone_names)):
                return TargetReference(obj.name, bone_name)
    return None


def require_target_reference(scene: Scene, name: str, source: str) -> TargetReference:
    """As `find_target_reference`, but raise CospeechError for an unknown `name`. `source` starts the message."""
    if reference := find_target_reference(scene, name):
        return reference
    object_name, _, bone_name = name.partition("/")
    if obj := _find_object_by_name_or_speaker(scene, object_name):
        raise CospeechError(f"{source} names '{name}', but '{obj.name}' has no bone '{bone_name}'.")
    raise CospeechError(f"{source} names '{name}', but the scene '{scene.name}' has no such object.")


def _find_object_by_name_or_speaker(scene: Scene, name: str) -> Object | None:
    if object_name := _find_equivalent_name(name, scene.objects.keys()):
        return scene.objects[object_name]
    speakers = {get_armature_addon_properties(obj).speaker: obj for obj in scene.objects if obj.type == "ARMATURE"}
    speaker = _find_equivalent_name(name, speakers)
    return speakers[speaker] if speaker else None


def _find_equivalent_name(name: str, candidates: Iterable[str]) -> str:
    """Return `name` if it is a candidate, else the first that differs only in case, spacing or Unicode form, or ""."""

    def normalize_name_for_matching(text: str) -> str:
        return " ".join(unicodedata.normalize("NFC", text).casefold().split())

    names, key = list(candidates), normalize_name_for_matching(name)
    return name if name in names else next((other for other in names if normalize_name_for_matching(other) == key), "")
