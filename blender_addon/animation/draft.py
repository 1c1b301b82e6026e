"""Writes a solver's curves to unassigned actions, one for each data-block, from which a take is then made."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from uuid import uuid4

import bpy
from bpy.types import Action, Object

from ...core.speech import Word
from ...retarget.curves import Curves, PropertyCurve
from .. import compat
from ..task_runner import SteppedTask, TaskStep
from . import keyframes, ownership
from .keyframes import ChannelKind
from .ownership import Role
from .stacks import TAKE_ID_KEY, Stack, get_editable_object_or_shape_keys

_WORDS_KEY = "cospeech_words"
"""The custom property of a take's action that lists, as JSON, the text, start frame and end frame of each word."""
_KINDS_BY_PART: dict[str, ChannelKind] = {"lower_body": "legs", "face": "face"}

TimedWord = tuple[str, float, float]


@dataclass(frozen=True, eq=False)
class DraftLayer:
    """The generated keys for the object `target` or for its shape keys."""

    target: Object
    is_shape_keys: bool
    action: Action
    kinds: dict[str, ChannelKind]


def find_object_animated_by_curve(armature: Object, curve: PropertyCurve) -> tuple[Object | None, bool]:
    """Return the object that `curve` refers to, if it still exists, and whether the curve is for its shape keys."""
    target = bpy.data.objects.get(curve.object_name) if curve.object_name else armature
    return target, curve.data_path.startswith("key_blocks")


def find_draft_layer(stack: Stack, layers: Sequence[DraftLayer]) -> DraftLayer | None:
    """Return the one of `layers` that animates the owner of `stack`."""
    owners = (get_editable_object_or_shape_keys(stack.armature, layer.target, layer.is_shape_keys) for layer in layers)
    return next((layer for layer, owner in zip(layers, owners, strict=True) if owner == stack.owner), None)


def write_curves_to_unassigned_actions(
    armature: Object, curves: Curves, created_actions: list[Action]
) -> SteppedTask[list[DraftLayer]]:
    """Return the armature's layer and then the others. Each action is appended to `created_actions` on creation."""

    def create_take_layer_action(target: Object, is_shape_keys: bool) -> DraftLayer:
        action = compat.create_action(
            "Gestures", get_editable_object_or_shape_keys(armature, target, is_shape_keys) or armature
        )
        action[TAKE_ID_KEY] = uuid4().hex
        created_actions.append(action)
        return DraftLayer(target, is_shape_keys, action, {})

    armature_layer = create_take_layer_action(armature, False)
    yield from keyframes.write_curves_to_action(armature, curves, armature_layer.action)
    for curve in curves.curves:
        path = compat.get_pose_bones(armature)[curve.bone].path_from_id(curve.attribute)
        armature_layer.kinds[path] = "adds" if curve.is_additive else _KINDS_BY_PART.get(curve.part, "replaces")
    armature_layer.kinds.update({switch.data_path: "switch" for switch in curves.switches})
    layers: dict[object, DraftLayer] = {armature: armature_layer}
    for curve in curves.property_curves:
        target, is_shape_keys = find_object_animated_by_curve(armature, curve)
        if target and (owner := get_editable_object_or_shape_keys(armature, target, is_shape_keys)):
            layer = layers[owner] = layers.get(owner) or create_take_layer_action(target, is_shape_keys)
            if curve.data_path not in layer.kinds:  # two objects of the character may share a mesh
                layer.kinds[curve.data_path] = "face"
                keyframes.write_property_curves_to_action([curve], layer.action)
        yield TaskStep("Writing keys", 1.0)
    for layer in layers.values():
        for fcurve in compat.get_fcurves(layer.action):
            ownership.mark_keyframe_ownership_role(fcurve, Role.GENERATED)
    return list(layers.values())


def read_timed_words_from_action(action: Action) -> list[TimedWord]:
    """Return the words that a take's keys were generated for, in the action's frames."""
    return [(text, start, end) for text, start, end in json.loads(action.get(_WORDS_KEY, "[]"))]


def write_timed_words_to_action(action: Action, words: Sequence[TimedWord]) -> None:
    """Replace the words of a take's action."""
    action[_WORDS_KEY] = json.dumps(sorted(words, key=lambda word: word[1]))


def convert_word_times_to_frames(words: Sequence[Word], seconds_to_frame: Callable[[float], float]) -> list[TimedWord]:
    """Return `words` with scene frames instead of seconds."""
    return [(word.text, float(seconds_to_frame(word.start_s)), float(seconds_to_frame(word.end_s))) for word in words]
