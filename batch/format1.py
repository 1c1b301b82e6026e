"""The digest of format 1, which migrations use to recognize the manifests and action records of that format.

Format 1 hashed the module, class and field names of cospeech 0.1.0. A digest cannot be converted, so a migration
recomputes it from the current inputs, and replaces a stored digest that matches. The names and the encoding here are
frozen data: do not update them after a rename or when a field is added.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.direction import Direction
from ..engine.jobs import RigTarget
from ..engine.serialization import collect_non_default_fields, hash_content, view_array_bytes
from ..retarget.curves import KeyingOptions, RigSwitch
from ..retarget.rig import ArmMap, BoneMap, ControlSpaceAnimation, IkArmControls, Rig, RigControls
from .lines import BatchLine

Format1Schemas = Mapping[type, tuple[str, str]]
"""For each current class, its format 1 name and its space-separated format 1 field names, matched by position."""

FORMAT1_SCHEMAS: Format1Schemas = {
    Direction: (
        ".core.direction:Direction",
        "style blend_style blend seed performer_seed temperature energy width handedness speaking turn_rad tags pins "
        "rest_pose",
    ),
    RigTarget: (".engine.jobs:Target", "rig bone_map keying"),
    KeyingOptions: (".retarget.curves:Keying", "fps start_frame frame_range tolerance ik collisions parts pinned"),
    RigSwitch: (".retarget.curves:Switch", "bone data_path part value"),
    ArmMap: (".retarget.rig:ArmMap", "upper_arm forearm shoulder hand fingers twist"),
    BoneMap: (".retarget.rig:BoneMap", "hips spine neck head left right doubtful"),
    ControlSpaceAnimation: (".retarget.rig:Drift", "bone frames matrices"),
    IkArmControls: (".retarget.rig:IkArm", "hand pole swivel_rad"),
    RigControls: (".retarget.rig:Controls", "neutral follows switches ik_arms drifts"),
    Rig: (
        ".retarget.rig:Rig",
        "names parents rest tails deforms world skin_points skin_bones rotation_modes locks hinged parent_located "
        "constrained displaced controls",
    ),
}
BUNDLED_PACK_DIGESTS = {
    "seeg": {
        "pack.json": "6f2dc2a4687cc067",
        "generator.safetensors": "378f7452560ae91d",
        "prompter.safetensors": "88d10c796246588f",
        "words.safetensors": "1164b1eb9adfbac6",
    },
    "gestran": {
        "pack.json": "0f4100ec802693ce",
        "tokenizer.safetensors": "51881ee8eaf78ce7",
        "translator.safetensors": "ebab99c9e25d41ca",
    },
}
"""The files of the packs that 0.1.0 bundled, in the order in which it hashed them."""
_PARTS = ("left_arm", "right_arm", "fingers", "torso", "head")
_LINE_FIELDS = "name output audio text blend armature seed settings idle idle_frame lead_in_s tail_s meshes error"
_ALIGNMENT_BYTES = 16


def hash_batch_line_in_legacy_format(line_inputs: BatchLine) -> str:
    """Return the format 1 digest of a line from `output_manifests.normalize_batch_line_for_hashing`."""
    values = _get_legacy_dataclass_fields(line_inputs, _LINE_FIELDS)
    del values["output"]
    field_count = len(_LINE_FIELDS.split())
    values |= {
        str(index): hash_content(value)
        for index, value in collect_non_default_fields(line_inputs).items()
        if index >= field_count
    }
    values["settings"] = sorted(line_inputs.settings.items())
    return hash_value_in_legacy_format(list(values.values()))


def is_bundled_pack_file(path: Path, digest: str) -> bool:
    """Whether a format 1 manifest's entry is a file of a pack that 0.1.0 bundled, wherever that was installed."""
    return (
        path.parent.parent.name == "packs" and BUNDLED_PACK_DIGESTS.get(path.parent.name, {}).get(path.name) == digest
    )


def strip_target_to_legacy_fields(target: RigTarget) -> RigTarget:
    """Return `target` without the parts, switches and probe results that format 1 did not have."""
    rig, parts = target.rig, tuple(part for part in target.keying.parts if part in _PARTS)
    if controls := rig.controls:
        bone_map = target.bone_map
        bones = {*bone_map.spine, *bone_map.neck, *bone_map.left.chain, *bone_map.right.chain}
        bones |= {name for arm in controls.ik_arms if arm for name in (arm.hand, arm.pole)}
        follow_weights = tuple(entry for entry in controls.follow_weights if entry[1] in bones)
        switches = tuple(switch for switch in controls.switches if switch.part in _PARTS)
        controls = RigControls(
            controls.neutral_pose, follow_weights, switches, controls.ik_arms, controls.space_animations
        )
        rig = replace(rig, controls=controls)
    rig = Rig(*(getattr(rig, field.name) for field in fields(rig)[: len(FORMAT1_SCHEMAS[Rig][1].split())]))
    bone_map = replace(target.bone_map, legs=())
    return RigTarget(rig, bone_map, replace(target.keying, parts=parts))


def hash_value_in_legacy_format(value: object, schemas: Format1Schemas = FORMAT1_SCHEMAS) -> str:
    """Return the SHA-256 hex digest that format 1 computed for `value`."""
    data = bytearray()

    def encode_value_for_legacy_hash(node: Any) -> object:
        if isinstance(node, np.generic):
            return node.item()
        if isinstance(node, np.ndarray):
            offset = len(data)
            data.extend(bytes(view_array_bytes(node)) + bytes(-node.nbytes % _ALIGNMENT_BYTES))
            return ["array", node.dtype.str, node.shape, offset, offset + node.nbytes]
        if isinstance(node, Path):
            return ["path", str(node)]
        if isinstance(node, dict):
            return [
                "dict",
                *(
                    [encode_value_for_legacy_hash(key), encode_value_for_legacy_hash(item)]
                    for key, item in node.items()
                ),
            ]
        if isinstance(node, tuple | list):
            return ["list" if isinstance(node, list) else "tuple", *map(encode_value_for_legacy_hash, node)]
        if is_dataclass(node):
            class_name, field_names = schemas[type(node)]
            values = _get_legacy_dataclass_fields(node, field_names)
            return [
                "dataclass",
                class_name,
                {name: encode_value_for_legacy_hash(item) for name, item in values.items()},
            ]
        return node

    header = json.dumps(encode_value_for_legacy_hash(value)).encode()
    return hashlib.sha256(header + b"\n" + data).hexdigest()


def _get_legacy_dataclass_fields(instance: Any, field_names: str) -> dict[str, Any]:
    """Return the values by format 1 name, without the fields that were appended later."""
    names = field_names.split()
    return {name: getattr(instance, field.name) for name, field in zip(names, fields(instance), strict=False)}
