"""The actions that batches create in a .blend. Each has a record from which changed inputs and edits are detected.

The record is JSON in a custom property: `format`, `recipe` and `pose` (see `ActionInputs`), `keys` (the digest of the
keyframes) and `outcome`.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import bpy
from bpy.types import Action

from ...batch.format1 import hash_value_in_legacy_format
from ...batch.lines import BatchLine, LineOutcome
from ...core.formats import reject_newer_format_version
from ...engine.serialization import hash_content
from .. import compat
from ..animation import keyframes
from .inputs import ActionInputs

FORMAT_VERSION = 2
_RECORD_PROPERTY = "cospeech_line"


def index_batch_actions_by_line_name() -> dict[str, Action]:
    """Return the batch actions by line name. Among duplicates, the one that still has its original name is used."""
    pairs = [
        (action, read_batch_action_metadata(action)["outcome"])
        for action in bpy.data.actions
        if _RECORD_PROPERTY in action
    ]
    pairs.sort(key=lambda pair: pair[0].name == pair[1]["action"])
    return {outcome["name"]: action for action, outcome in pairs}


def get_outcome_if_action_is_kept(
    line: BatchLine, action: Action | None, inputs: ActionInputs, is_outdated: bool, regenerate: bool
) -> LineOutcome | None:
    """Return "skipped" or "kept" if the line's existing `action` must stay as it is, or None to generate one.

    `is_outdated` is the result of the migration, for a record of format 1. `regenerate` replaces any unedited action.
    """
    if not action:
        if (other_action := bpy.data.actions.get(line.name)) and _RECORD_PROPERTY not in other_action:
            message = "The file has an action of this name that no batch made. Rename it, or the line."
            return LineOutcome(line.name, "kept", str(line.output), other_action.name, message=message)
        return None
    record = read_batch_action_metadata(action)
    outcome = replace(LineOutcome(**record["outcome"]), output=str(line.output), action=action.name)
    is_comparable = record["format"] > 1
    is_outdated |= is_comparable and not inputs.has_same_digest_and_idle_pose(
        ActionInputs(record["recipe"], record["pose"])
    )
    if _is_action_edited(action):
        note = " The line has changed since." if is_outdated else ""
        return replace(outcome, status="kept", message=f"Edited by hand.{note} Delete the action for a new one.")
    if is_outdated or regenerate:
        return None
    if is_comparable:
        return replace(outcome, status="skipped")
    message = "Made by cospeech 0.1.0, whose record does not show whether its inputs differ. --regenerate replaces it."
    return replace(outcome, status="kept", message=message)


def store_action_for_batch_line(
    action: Action, previous_action: Action | None, outcome: LineOutcome, inputs: ActionInputs
) -> LineOutcome:
    """Give `action` its record and a fake user. It takes over the name and the users of `previous_action`."""
    if previous_action:
        name = previous_action.name
        channels, previous_channels = map(compat.list_action_slots_by_data_block, (action, previous_action))
        for key, (owner_action, _) in previous_channels.items():
            if owner_action != previous_action:  # Before Blender 4.4, each data-block has its own action.
                if key in channels:
                    owner_action.user_remap(channels[key][0])
                bpy.data.actions.remove(owner_action)
        previous_action.user_remap(action)
        bpy.data.actions.remove(previous_action)
        action.name = name
    action.use_fake_user = True
    outcome = replace(outcome, action=action.name)
    _write_batch_action_metadata(
        action, inputs, hash_content(_read_action_state_for_hashing(action)), asdict(replace(outcome, output=""))
    )
    return outcome


def upgrade_batch_action_metadata(action: Action, inputs: ActionInputs) -> None:
    """Convert the format 1 record of an action that was made from `inputs`. An edited action remains edited."""
    keys_digest = "" if _is_action_edited(action) else hash_content(_read_action_state_for_hashing(action))
    _write_batch_action_metadata(action, inputs, keys_digest, read_batch_action_metadata(action)["outcome"])


def append_batch_actions_from_blend(path: Path) -> None:
    """Append the batch actions of the .blend at `path` to the open file, except those whose name is in use."""
    libraries = bpy.data.libraries
    existing_libraries = set(libraries)
    loader: Any = libraries.load(str(path))  # The stubs do not describe this context manager.
    with loader as (source, destination):
        destination.actions = [name for name in source.actions if name not in bpy.data.actions]
    clip_actions = [action for action in destination.actions if _RECORD_PROPERTY in action]
    face_actions = {
        source[0] for action in clip_actions for source in compat.list_action_slots_by_data_block(action).values()
    }
    for action in destination.actions:
        if _RECORD_PROPERTY in action or action in face_actions:
            action.use_fake_user = True
        else:
            bpy.data.actions.remove(action)
    bpy.data.batch_remove(list(set(libraries) - existing_libraries))


def read_batch_action_metadata(action: Action) -> dict[str, Any]:
    """Return the record of a batch action, in the format in which it is stored."""
    record = json.loads(action[_RECORD_PROPERTY])
    reject_newer_format_version(record["format"], FORMAT_VERSION, f"The action '{action.name}'")
    return record


def _write_batch_action_metadata(
    action: Action, inputs: ActionInputs, keys_digest: str, outcome: dict[str, Any]
) -> None:
    action[_RECORD_PROPERTY] = json.dumps(
        {
            "format": FORMAT_VERSION,
            "recipe": inputs.digest,
            "pose": inputs.pose,
            "keys": keys_digest,
            "outcome": outcome,
        }
    )


def _is_action_edited(action: Action) -> bool:
    record = read_batch_action_metadata(action)
    hash_state = hash_value_in_legacy_format if record["format"] == 1 else hash_content
    return record["keys"] != hash_state(_read_action_state_for_hashing(action))


def _read_action_state_for_hashing(action: Action) -> object:
    """Return all data whose edits affect playback or game events. Changing its structure needs a new format."""
    channels = sorted(compat.list_action_slots_by_data_block(action).items(), key=lambda item: item[0])
    sources = [(action, None), *(source for _, source in channels)]
    fcurves = [fcurve for source in sources for fcurve in compat.get_fcurves(*source)]
    curves = [
        (
            curve.data_path,
            curve.array_index,
            curve.mute,
            curve.extrapolation,
            len(curve.modifiers),
            keyframes.read_keyframes(curve),
        )
        for curve in sorted(fcurves, key=lambda curve: (curve.data_path, curve.array_index))
    ]
    markers = [(marker.name, marker.frame) for marker in action.pose_markers]
    muted_groups = [curve.group.name for curve in fcurves if curve.group and curve.group.mute]
    slot_count = len(action.slots) if hasattr(action, "slots") else 1
    flags = (action.use_frame_range, action.use_cyclic, bool(action.asset_data), slot_count)
    return [curves, markers, muted_groups, flags]
