"""The transaction in which every operation on takes runs.

It first derives the state from the scene, and takes the user's keys and other characters' data out of the takes. The
operation then changes only cospeech's own data. Finally the NLA tracks are rebuilt.
"""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bpy.types import Action, Object, Scene

from .. import properties
from ..properties import TakeProperties, get_armature_addon_properties
from ..sequencer import markers
from ..sequencer.strips import get_scene_fps
from . import annotations, bake_edits, migration, nla, sharing, user_keys
from .stacks import (
    BAKE_KEY,
    Stack,
    convert_action_to_scene_frames,
    get_armature_nla_stack,
    iterate_action_strips,
    list_character_nla_stacks,
)


@dataclass
class Transaction:
    """The state that an operation may change in addition to the takes."""

    active_take: TakeProperties | None
    """The take that becomes the active action, on top of the others. Adding a take invalidates this reference."""
    notes: list[str] = field(default_factory=list[str])


def require_editable_takes(armature: Object) -> None:
    """Raise CospeechError if the takes of `armature` cannot be changed."""
    properties.require_editable_armature(armature)
    sharing.require_takes_not_from_library(armature)


def get_baked_action(stack: Stack) -> Action | None:
    """Return the active action if a bake made it."""
    action = stack.active_action
    return action if action and BAKE_KEY in action else None


def measure_take_frame_range(armature: Object, take: TakeProperties) -> tuple[int, int]:
    """Return the scene frames of the take's first and last generated key."""
    stack = get_armature_nla_stack(armature)
    layer = stack.find_animation_layer_of_take(take)
    assert layer
    start, end = convert_action_to_scene_frames(
        stack.find_user_nla_strip_for_layer(layer), layer.measure_layer_keyframe_extent().frames
    )
    return round(start), round(end)


def store_take_frame_range(armature: Object, take: TakeProperties) -> None:
    """Measure `take.frames` after an operation has written its keys and its annotations."""
    assert take.action
    take.frames = frames = measure_take_frame_range(armature, take)
    annotations.store_annotated_frame_range(take.action, frames)


def update_take_frame_ranges(armature: Object) -> None:
    """Measure each take's `frames`. If all its keys were moved together, its words and gestures move too."""
    stack = get_armature_nla_stack(armature)
    for layer in stack.list_take_animation_layers():
        key_frames, take = layer.measure_layer_keyframe_extent().frames, layer.take
        strip = stack.find_user_nla_strip_for_layer(layer)
        start, end = map(round, convert_action_to_scene_frames(strip, key_frames))
        annotations.move_annotations_with_keys(layer.action, (start, end))
        take.frames = start, end


def detach_takes_for_editing(armature: Object, scene: Scene, keep_in_active_action: bool = False) -> Transaction:
    """Leave the takes unassigned, without tracks, and with only generated keys and the user's edits to those.

    If a baked action is active, its takes resume. For `keep_in_active_action`, see
    `user_keys.move_user_keyframes_out_of_takes`.
    """
    require_editable_takes(armature)
    fps, character, notes = get_scene_fps(scene), get_armature_addon_properties(armature), list[str]()
    for data in character.targets:
        notes += sharing.make_mesh_single_user(armature, data.target) if data.is_shape_keys else []
    stacks = list_character_nla_stacks(armature)
    for stack in stacks:
        if stack.owner.animation_data:
            stack.animation.use_tweak_mode = False
        sharing.make_actions_single_user(stack)
        migration.apply_data_path_renames_to_takes(stack)
    migration.migrate_legacy_format_takes(armature)
    character.format = properties.FORMAT_VERSION
    _mark_unplayed_takes_as_stopped(stacks[0])
    update_take_frame_ranges(armature)
    active_layer = stacks[0].find_layer_of_active_action() or stacks[0].find_placeholder_layer()
    transaction = Transaction(active_layer and active_layer.take, notes)
    baked_actions = [get_baked_action(stack) for stack in stacks]
    if baked_actions[0]:
        transaction.active_take = _unassign_baked_take_actions(stacks, fps)
    for take in character.takes:
        take.is_baked = False
    for stack, baked_action in zip(stacks, baked_actions, strict=True):
        user_keys.move_user_keyframes_out_of_takes(stack, fps, keep_in_active_action and not baked_action)
        nla.remove_take_nla_tracks(stack)
        if baked_action and baked_actions[0]:
            bake_edits.transfer_baked_action_edits_to_takes(stack, baked_action, fps)
    return transaction


@contextmanager
def detach_takes_and_rebuild_on_exit(
    armature: Object, scene: Scene, keep_in_active_action: bool = False
) -> Generator[Transaction]:
    """Run `detach_takes_for_editing`, and on exit play the takes whose `is_playing` is set."""
    transaction = detach_takes_for_editing(armature, scene, keep_in_active_action)
    yield transaction
    takes, active_take = get_armature_addon_properties(armature).takes, transaction.active_take
    if active_take and any(take.priority >= active_take.priority for take in takes if take != active_take):
        active_take.priority = max(take.priority for take in takes) + 1
    for stack in list_character_nla_stacks(armature):
        nla.build_nla_tracks_for_takes(stack, active_take, get_scene_fps(scene))
        stack.owner.update_tag()
    for index in reversed([index for index, take in enumerate(takes) if not take.action]):
        takes.remove(index)
    markers.update_gesture_markers(armature, scene)
    armature.update_tag(refresh={"OBJECT", "TIME"})


def rebuild_take_nla_tracks(armature: Object, scene: Scene) -> None:
    """Rebuild the tracks from the keys as they are now."""
    with detach_takes_and_rebuild_on_exit(armature, scene, keep_in_active_action=True):
        pass


def _mark_unplayed_takes_as_stopped(stack: Stack) -> None:
    """A take plays exactly if the scene plays its action, whatever the user has assigned, unlinked or muted."""
    strips = [strip for track in stack.tracks if not track.mute for strip in iterate_action_strips(track, False)]
    assigned_actions = [stack.active_action, *(strip.action for strip in strips)]
    for take in get_armature_addon_properties(stack.armature).takes:
        take.is_playing = bool(take.action) and take.action in assigned_actions


def _unassign_baked_take_actions(stacks: list[Stack], fps: float) -> TakeProperties | None:
    """Unassign the baked actions, on top of which a take would apply twice. Return the topmost of their takes."""
    for take in get_armature_addon_properties(stacks[0].armature).takes:
        take.is_playing = take.is_playing or (take.is_baked and bool(take.action))
    layers = stacks[0].list_playing_take_layers()
    top_take = layers[-1].take if layers else None
    for stack in stacks:
        if baked_action := get_baked_action(stack):
            baked_action.use_fake_user, stack.animation.action = True, None
            stack.animation.action_extrapolation = "HOLD"
        nla.remove_take_nla_tracks(stack)
        nla.build_nla_tracks_for_takes(stack, top_take, fps)
    return top_take
