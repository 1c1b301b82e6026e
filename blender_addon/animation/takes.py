"""A character's takes. Each has generated actions, a name, and the settings that produced it."""

import json
import re
from collections.abc import Collection, Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from uuid import uuid4

from bpy.types import Action, Object, Scene

from ...core.errors import CospeechError
from ...core.settings import MAX_SEED, Settings
from .. import compat, properties
from ..properties import LayerProperties, TakeProperties, get_armature_addon_properties
from ..sequencer.strips import get_scene_fps
from . import annotations, draft, easing, editing, keyframes, nla, sharing, splicing, user_keys
from .draft import DraftLayer
from .editing import Transaction, detach_takes_and_rebuild_on_exit, measure_take_frame_range
from .stacks import (
    TAKE_ID_KEY,
    Layer,
    Stack,
    get_armature_nla_stack,
    get_editable_object_or_shape_keys,
    get_nla_strip_frame_offset,
    list_character_nla_stacks,
)


def get_active_take(armature: Object) -> TakeProperties | None:
    """Return the take whose action or placeholder is the armature's active action, if there is one."""
    index = properties.get_active_take_index(armature)
    return get_armature_addon_properties(armature).takes[index] if index >= 0 else None


def find_unused_seed(armature: Object, start_seed: int, reserved_seeds: Collection[int] = ()) -> int:
    """Return the first seed from `start_seed`, wrapping after MAX_SEED, that no take uses and that is not reserved."""
    used_seeds = {Settings.from_json(take.settings).seed for take in get_armature_addon_properties(armature).takes}
    used_seeds.update(reserved_seeds)
    candidates = (number % (MAX_SEED + 1) for number in count(start_seed))
    return next(seed for seed in candidates if seed not in used_seeds)


def list_playing_or_baked_takes(armature: Object) -> list[TakeProperties]:
    """Return the takes that play, directly or in the active baked action, from the bottom up."""
    stack = get_armature_nla_stack(armature)
    is_baked = bool(editing.get_baked_action(stack))
    assigned_actions = [stack.active_action, *(strip.action for track in stack.tracks for strip in track.strips)]
    takes = [
        layer.take
        for layer in stack.list_take_animation_layers()
        if (layer.take.is_playing and layer.action in assigned_actions) or (is_baked and layer.take.is_baked)
    ]
    return sorted(takes, key=lambda take: take.priority)


def find_take_to_regenerate_in_range(
    armature: Object, frames: tuple[int, int]
) -> tuple[TakeProperties, tuple[int, int]] | None:
    """Return the take that plays on most of `frames`, and those frames up to where another take plays.

    Raises CospeechError if the user has scaled, repeated or reversed that take's strip.
    """
    takes = list_playing_or_baked_takes(armature)
    ranges = [measure_take_frame_range(armature, take) for take in takes]
    overlaps = [
        _measure_frame_range_overlap(_clamp_range_between_other_takes(frames, ranges, index), ranges[index])
        for index in range(len(takes))
    ]
    if max(overlaps, default=0) <= 0:
        return None
    index = max(reversed(range(len(takes))), key=overlaps.__getitem__)
    stack = get_armature_nla_stack(armature)
    if (strip := stack.find_user_nla_strip_for_layer(Layer(takes[index], takes[index]))) and get_nla_strip_frame_offset(
        strip
    ) is None:
        raise CospeechError(
            f"The strip '{strip.name}' is scaled, repeated or reversed, so no range of it can be redone."
        )
    return takes[index], _clamp_range_between_other_takes(frames, ranges, index)


def clamp_range_to_uncovered_take_frames(
    armature: Object, take: TakeProperties, frames: tuple[int, int]
) -> tuple[int, int]:
    """Return `frames` up to where another take than `take`, which must be playing or baked, plays."""
    takes = list_playing_or_baked_takes(armature)
    ranges = [measure_take_frame_range(armature, other) for other in takes]
    return _clamp_range_between_other_takes(frames, ranges, takes.index(take))


def add_take_to_armature(armature: Object, scene: Scene, layers: Sequence[DraftLayer], settings: Settings) -> list[str]:
    """Make `layers` the active take, and stop the takes that it supersedes. Return notes for the user."""
    character = get_armature_addon_properties(armature)
    with detach_takes_and_rebuild_on_exit(armature, scene) as transaction:
        numbers = [int(match[1]) for take in character.takes if (match := re.match(r"Take (\d+)", take.name))]
        take = transaction.active_take = character.takes.add()
        take.action, take.channels = layers[0].action, json.dumps(layers[0].kinds)
        for layer in layers[1:]:
            transaction.notes += _add_animation_layer_to_take(armature, take, layer)
        take.settings, take.performer_seed, take.influence = settings.to_json(), settings.seed, settings.influence
        take.name = f"Take {max(numbers, default=0) + 1}"
        editing.store_take_frame_range(armature, take)
        _play_take_and_stop_superseded(armature, take)
    _show_active_take_settings_in_panel(armature)
    return transaction.notes


def replace_frame_range_of_take(
    armature: Object,
    scene: Scene,
    take: TakeProperties,
    patches: Sequence[DraftLayer],
    frames: tuple[int, int],
    settings: Settings,
) -> tuple[Action, list[str]]:
    """Replace `frames` of `take` with `patches`. The previous version stays in the list as a separate take.

    Return the take's action and notes for the user.
    """
    takes = get_armature_addon_properties(armature).takes
    index = list(takes).index(take)
    with detach_takes_and_rebuild_on_exit(armature, scene) as transaction:
        active_index = list(takes).index(transaction.active_take) if transaction.active_take else -1
        _insert_backup_copy_of_take(armature, index, "redo")
        take = takes[index + 1]
        transaction.active_take = takes[active_index + (active_index >= index)] if active_index >= 0 else None
        for stack in list_character_nla_stacks(armature):
            if (patch := draft.find_draft_layer(stack, patches)) and (
                layer := stack.find_animation_layer_of_take(take)
            ):
                _replace_layer_keys_in_range(stack, layer, patch, frames, get_scene_fps(scene))
        action = take.action
        assert action
        annotations.replace_annotations_in_frame_range(action, patches[0].action, frames)
        ease_s = Settings.from_json(take.settings).ease_s
        take.settings = replace(settings, ease_s=ease_s, influence=take.influence).to_json()
        editing.store_take_frame_range(armature, take)
        others = [other for other in properties.list_playing_takes(armature) if other != take]
        if not any(
            other.priority > take.priority and _do_eased_take_ranges_overlap(other, take, scene) for other in others
        ):
            transaction.active_take = take  # otherwise it would cover frames of the take above it
    _show_active_take_settings_in_panel(armature)
    return action, transaction.notes


@contextmanager
def edit_take_and_activate(
    armature: Object, scene: Scene, take: TakeProperties, backup_operation: str = ""
) -> Generator[Transaction]:
    """Yield a transaction in which the caller changes the keys of `take`, which is then its `active_take`.

    With `backup_operation`, the previous version stays in the list under a name that has that word.
    """
    takes = get_armature_addon_properties(armature).takes
    index = list(takes).index(take)
    with detach_takes_and_rebuild_on_exit(armature, scene) as transaction:
        if backup_operation:
            _insert_backup_copy_of_take(armature, index, backup_operation)
        take = transaction.active_take = takes[index + bool(backup_operation)]
        yield transaction
        editing.store_take_frame_range(armature, take)
        _play_take_and_stop_superseded(armature, take)
    _show_active_take_settings_in_panel(armature)


def activate_take(armature: Object, scene: Scene, take: TakeProperties) -> list[str]:
    """Play `take`, make its action the active action, and show its settings in the panel. Return notes."""
    if not take.action:
        return []
    with detach_takes_and_rebuild_on_exit(armature, scene) as transaction:
        transaction.active_take = take
        if not take.is_playing:  # a take that already plays has superseded nothing that still does
            _play_take_and_stop_superseded(armature, take)
    _show_active_take_settings_in_panel(armature)
    return transaction.notes


def delete_take(armature: Object, scene: Scene, take: TakeProperties) -> list[str]:
    """Remove `take`. The takes that it superseded play again. Return notes for the user."""
    with detach_takes_and_rebuild_on_exit(armature, scene) as transaction:
        if take.is_playing:
            take.is_playing = False
            _resume_superseded_takes(armature, take)
        if transaction.active_take == take:
            playing_takes = sorted(properties.list_playing_takes(armature), key=lambda other: other.priority)
            transaction.active_take = playing_takes[-1] if playing_takes else None
        for stack in list_character_nla_stacks(armature):
            nla.mute_nla_strips_of_stopped_takes(stack)
        actions = [
            action
            for data in _list_take_layer_property_groups(take)
            for action in (data.action, data.underlay)
            if action
        ]
        edited_actions = [data.action for data in _list_take_layer_property_groups(take) if data.action]
        for action in filter(user_keys.has_user_edited_keyframes, edited_actions):
            action.use_fake_user = True
            transaction.notes.append(f"You had edited '{take.name}', so the file keeps its action '{action.name}'.")
        for data in _list_take_layer_property_groups(take):
            data.action = data.underlay = None  # the transaction removes a take that has no action
        for stack in list_character_nla_stacks(armature):
            nla.remove_take_nla_tracks(stack)
        for action in actions:
            keyframes.remove_action_if_unused(action)
    _show_active_take_settings_in_panel(armature)
    return transaction.notes


def set_active_take_influence(armature: Object, influence: float) -> None:
    """Change the active take's influence and rebuild its tracks. Does nothing without an active take."""
    if (take := get_active_take(armature)) and take.influence != influence:
        with detach_takes_and_rebuild_on_exit(armature, compat.get_context_scene()):
            take.influence = influence


def _list_take_layer_property_groups(take: TakeProperties) -> list[TakeProperties | LayerProperties]:
    return [take, *take.layers]


def _measure_frame_range_overlap(first: Sequence[int], second: Sequence[int]) -> int:
    return min(first[1], second[1]) - max(first[0], second[0])


def _clamp_range_between_other_takes(
    frames: tuple[int, int], ranges: Sequence[tuple[int, int]], index: int
) -> tuple[int, int]:
    """Clamp `frames` for the take at `index` of `ranges`, which are the frames of the takes from the bottom up."""
    (start, end), (take_start, take_end) = frames, ranges[index]
    for other_index, (other_start, other_end) in enumerate(ranges):
        is_above = other_index > index
        if other_start < take_start and other_end < take_end:
            start = max(start, other_end if is_above else min(other_end, take_start))
        elif other_end > take_end and other_start > take_start:
            end = min(end, other_start if is_above else max(other_start, take_end))
        elif is_above and other_start <= frames[0] and frames[1] <= other_end:
            end = start
        elif other_index != index and other_start <= take_start and take_end <= other_end:
            start, end = max(start, take_start), min(end, take_end)
    return start, end


def _do_eased_take_ranges_overlap(first: TakeProperties, second: TakeProperties, scene: Scene) -> bool:
    """Return whether the takes overlap, including their easing."""
    margin = sum(Layer(take, take).get_ease_frame_count(get_scene_fps(scene)) for take in (first, second))
    return _measure_frame_range_overlap(first.frames, second.frames) > -margin


def _is_take_covered_by_upper_take(take: TakeProperties, upper_take: TakeProperties) -> bool:
    """Return whether `upper_take` covers all of `take`, or they share most of their frames, as takes of one line do."""
    overlap = _measure_frame_range_overlap(take.frames, upper_take.frames)
    length, upper_length = (each.frames[1] - each.frames[0] for each in (take, upper_take))
    return overlap >= length or 2 * overlap > max(length, upper_length)


def _play_take_and_stop_superseded(armature: Object, take: TakeProperties) -> None:
    for other in properties.list_playing_takes(armature):
        other.is_playing = not _is_take_covered_by_upper_take(other, take)
    take.is_playing = True


def _resume_superseded_takes(armature: Object, deleted_take: TakeProperties) -> None:
    """Play, most recent first, the takes that `deleted_take` supersedes and that no playing take does."""
    for take in sorted(get_armature_addon_properties(armature).takes, key=lambda take: take.priority)[::-1]:
        if (
            take.action
            and take != deleted_take
            and not take.is_playing
            and _is_take_covered_by_upper_take(take, deleted_take)
        ):
            playing_takes = properties.list_playing_takes(armature)
            if not any(_is_take_covered_by_upper_take(take, other) for other in playing_takes):
                take.is_playing = True


def _show_active_take_settings_in_panel(armature: Object) -> None:
    if take := get_active_take(armature):
        settings = replace(Settings.from_json(take.settings), influence=take.influence)
        properties.store_character_settings(armature, settings)


def _add_animation_layer_to_take(armature: Object, take: TakeProperties, layer: DraftLayer) -> list[str]:
    notes = sharing.make_mesh_single_user(armature, layer.target) if layer.is_shape_keys else []
    owner = get_editable_object_or_shape_keys(armature, layer.target, layer.is_shape_keys)
    if all(stack.owner != owner for stack in list_character_nla_stacks(armature)):
        target_data = get_armature_addon_properties(armature).targets.add()
        target_data.target, target_data.is_shape_keys = layer.target, layer.is_shape_keys
        if owner and owner.animation_data:
            owner.animation_data.use_tweak_mode = False
    data = take.layers.add()
    data.target, data.is_shape_keys = layer.target, layer.is_shape_keys
    data.action, data.channels = layer.action, json.dumps(layer.kinds)
    return notes


def _insert_backup_copy_of_take(armature: Object, index: int, operation: str) -> None:
    """Insert a stopped copy of the take at `index` before that take."""
    takes = get_armature_addon_properties(armature).takes
    backup = takes.add()
    take = takes[index]  # only now, since `add` may reallocate the collection
    for attribute in ("settings", "performer_seed", "frames", "influence", "priority"):
        setattr(backup, attribute, getattr(take, attribute))
    for data in take.layers:
        backup_data = backup.layers.add()
        backup_data.target, backup_data.is_shape_keys = data.target, data.is_shape_keys
    for data, backup_data in zip(
        _list_take_layer_property_groups(take), _list_take_layer_property_groups(backup), strict=True
    ):
        if data.action:
            backup_data.action, backup_data.channels = keyframes.copy_action(data.action), data.channels
            backup_data.action[TAKE_ID_KEY] = uuid4().hex
    names = (f"{take.name} before {operation} {number}" for number in count(1))
    backup.name = next(name for name in names if name not in takes)
    takes.move(len(takes) - 1, index)


def _replace_layer_keys_in_range(
    stack: Stack, layer: Layer, patch: DraftLayer, frames: tuple[int, int], fps: float
) -> None:
    strip = stack.find_user_nla_strip_for_layer(layer)
    offset = (get_nla_strip_frame_offset(strip) or 0) if strip else 0
    if offset:
        keyframes.shift_action_keyframes(patch.action, -offset)
    start, end, extent = frames[0] - offset, frames[1] - offset, layer.measure_layer_keyframe_extent()
    is_extended = start < extent.frames[0] or end > extent.frames[1]
    if is_extended:
        easing.remove_ease_keyframes(layer.list_generated_fcurves())
    paths = [path for path, kind in patch.kinds.items() if kind != "switch" and path in layer.kinds]
    splicing.replace_action_keys_in_frame_range(layer.action, patch.action, paths, (start, end), extent.frames, fps)
    if strip and is_extended:
        kinds = set(layer.kinds.values()) if layer.data.underlay else ()
        ease_start, ease_end = easing.update_ease_keyframes(stack.owner, layer, kinds, fps).ease_frames
        strip.action_frame_start = min(strip.action_frame_start, ease_start)
        strip.action_frame_end = max(strip.action_frame_end, ease_end)
        strip.frame_start_ui = strip.action_frame_start + offset
