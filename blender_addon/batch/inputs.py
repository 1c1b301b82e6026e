"""What the user supplies for a clip, which alone determines whether its action is out of date.

Nothing that cospeech or Blender derives may enter here: no automatic bone mapping, probe, solver result, evaluated
mesh or bundled weights. Otherwise an update of either would regenerate clips that the user has approved.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from bpy.types import Mesh, Object

from ...batch.lines import BatchLine
from ...batch.output_manifests import list_user_model_pack_files, normalize_batch_line_for_hashing
from ...core.outputs import hash_file
from ...core.settings import SETTING_NAMES, Settings
from ...engine.serialization import hash_content
from .. import compat, properties
from ..rig.channels import IDENTITY_TRANSFORM_VALUES
from ..rig.skin import read_collection_attribute_array
from .export import find_skinned_meshes

SourcePose = dict[str, list[float] | None]
"""The pose from which the idle pose is made, by data path. Channels at rest are omitted; ignored ones are None."""

_UNUSED_SETTINGS = ("model", "sound", "text", "addressee", "influence", "ease_s", "markers", "device")
"""These do not affect a clip. The model counts through its pack."""
_POSE_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class ActionInputs:
    """The inputs of one action, as its record stores them."""

    digest: str
    pose: SourcePose
    """Stored as numbers, because the last digits of an evaluated pose differ between Blender versions."""

    def has_same_digest_and_idle_pose(self, other: "ActionInputs") -> bool:
        """Whether the digests are equal, and the poses agree on every channel that neither ignores."""
        if self.digest != other.digest:
            return False
        for path in self.pose.keys() | other.pose.keys():
            default = IDENTITY_TRANSFORM_VALUES.get(path.rpartition(".")[2], (np.nan,))
            first, second = self.pose.get(path, default), other.pose.get(path, default)
            if first is not None and second is not None and not np.allclose(first, second, 0, _POSE_TOLERANCE):
                return False
        return True


def hash_clip_inputs(line: BatchLine, character_digest: str, model: str) -> str:
    """Return the digest for `ActionInputs`. A bundled `model` counts by name, and a user's pack by content."""
    pack = [hash_file(path) for path in list_user_model_pack_files(model)] or model.lower()
    # The settings are part of `character_digest`, and the .blend matters only through it.
    return hash_content(
        [normalize_batch_line_for_hashing(replace(line, blend=None, settings={})), character_digest, pack]
    )


def hash_character_rig_and_settings(armature: Object, settings: Settings, fps: float) -> str:
    """Return a digest of the stored data of the armature and its meshes, and of the non-default `settings`."""
    values = {
        name: _round_setting_to_float32(getattr(settings, name))
        for name in SETTING_NAMES
        if name not in _UNUSED_SETTINGS
    }
    changed_settings = {name: value for name, value in values.items() if value != getattr(Settings, name)}
    bones = {
        pose_bone.name: [
            pose_bone.parent and pose_bone.parent.name,
            _quantize_values([*np.array(pose_bone.bone.matrix_local).ravel(), *pose_bone.bone.tail_local], 1e-5),
            (pose_bone.bone.use_deform, pose_bone.bone.use_inherit_rotation, pose_bone.bone.use_local_location),
            (pose_bone.rotation_mode, cast("Any", pose_bone.lock_rotation)[:]),
            [(constraint.name, constraint.mute) for constraint in pose_bone.constraints],
        ]
        for pose_bone in compat.get_pose_bones(armature)
    }
    meshes = sorted(hash_content(_read_mesh_state_for_hashing(mesh)) for mesh in find_skinned_meshes(armature))
    return hash_content(
        [
            changed_settings,
            round(fps, 3),
            bones,
            meshes,
            cast("Any", armature).cospeech_bones,
            _quantize_values(properties.get_armature_addon_properties(armature).rest_pose, 1e-5),
            *filter(None, [cast("Any", armature).cospeech_face]),
        ]
    )


def _read_mesh_state_for_hashing(obj: Object) -> object:
    mesh = cast("Mesh", obj.data)
    shape_key_names = mesh.shape_keys.key_blocks.keys() if mesh.shape_keys else []
    return read_collection_attribute_array(mesh.vertices, "co", 3), obj.vertex_groups.keys(), shape_key_names


def _round_setting_to_float32(value: object) -> object:
    """Blender stores a float setting in single precision."""
    return round(value, 6) if isinstance(value, float) else value


def _quantize_values(values: Any, step: float) -> list[int]:
    return np.round(np.ravel(values) / step).astype(int).tolist()
