"""Detection of changed inputs for actions with a record of format 1.

Such a record has one digest of all inputs, including the evaluated skin, the probes and the solver's idle pose. A match
proves that nothing has changed. A mismatch may be caused by an update of Blender or cospeech alone, so it counts as a
change only with further evidence.
"""

from collections.abc import Mapping
from dataclasses import replace

from bpy.types import Action

from ...batch import format1
from ...batch.lines import BatchLine
from ...batch.output_manifests import Format1Manifest, list_user_model_pack_files, normalize_batch_line_for_hashing
from ...core.outputs import hash_file
from . import actions
from .clips import PreparedClip
from .idle import IdlePose

_SCHEMAS = {**format1.FORMAT1_SCHEMAS, IdlePose: (".blender_addon.idle:Idle", "vectors channels switches")}


def migrate_batch_action_metadata(
    clips: Mapping[BatchLine, PreparedClip],
    actions_by_line: Mapping[str, Action],
    manifest: Format1Manifest | None,
    other_character_digests: Mapping[BatchLine, str],
) -> set[str]:
    """Upgrade the format 1 records whose inputs are unchanged, and return the names of the lines that have changed.

    A line that is neither keeps its format 1 record. `other_character_digests` are from the file that is not open:
    the output, or the character's .blend.
    """
    records = {
        line: actions.read_batch_action_metadata(action) for line in clips if (action := actions_by_line.get(line.name))
    }
    records = {line: record for line, record in records.items() if record["format"] == 1}
    matching_lines = {
        line
        for line, record in records.items()
        if record["recipe"] == _hash_clip_inputs_in_legacy_format(line, clips[line])
    }
    reproducible_targets = {clips[line].job.target for line in matching_lines}
    changed_names: set[str] = set()
    for line, record in records.items():
        clip, outcome = clips[line], record["outcome"]
        has_same_outcome = (outcome["seed"], outcome["audio_offset_s"]) == (
            clip.job.direction.seed,
            round(clip.job.lead_in_s, 6),
        )
        is_other_character = other_character_digests.get(line, clip.character_digest) != clip.character_digest
        is_listed = manifest is not None and manifest.records_unchanged_batch_line(line)
        if line in matching_lines or (is_listed and has_same_outcome and not is_other_character):
            actions.upgrade_batch_action_metadata(actions_by_line[line.name], clip.inputs)
        elif (
            not has_same_outcome
            or clip.job.target in reproducible_targets
            or (manifest and not is_listed and _has_line_changed_since_manifest(manifest, line, is_other_character))
        ):
            changed_names.add(line.name)
    return changed_names


def _has_line_changed_since_manifest(manifest: Format1Manifest, line: BatchLine, is_other_character: bool) -> bool:
    """The manifest's digest of a line also covers the character's .blend, which changes whenever it is saved."""
    assert line.blend
    was_character_saved = line.blend.stat().st_mtime > manifest.path.stat().st_mtime
    is_named = any(outcome.name == line.name for outcome in manifest.outcomes)
    return manifest.is_current and is_named and (is_other_character or not was_character_saved)


def _hash_clip_inputs_in_legacy_format(line: BatchLine, clip: PreparedClip) -> str:
    """Return the digest that format 1 would have stored for the clip's current inputs."""
    model, target = clip.job.model, clip.job.target
    assert target
    all_switches = target.rig.controls.switches if target.rig.controls else ()
    later_paths = {
        item.data_path for item in all_switches if item.part == "lower_body"
    } - clip.idle_pose.source_pose.keys()
    idle_switches = tuple(switch for switch in clip.idle_pose.switches if switch.data_path not in later_paths)
    idle_pose = replace(clip.idle_pose, switches=idle_switches)
    pack_digests = [hash_file(path) for path in list_user_model_pack_files(model)] or list(
        format1.BUNDLED_PACK_DIGESTS.get(model.lower(), {}).values()
    )
    return format1.hash_value_in_legacy_format(
        [
            format1.hash_batch_line_in_legacy_format(normalize_batch_line_for_hashing(replace(line, blend=None))),
            replace(clip.job.direction, pins=(), rest_pose=None),
            format1.hash_value_in_legacy_format([format1.strip_target_to_legacy_fields(target), idle_pose], _SCHEMAS),
            pack_digests,
        ]
    )
