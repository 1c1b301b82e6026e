"""Finds the bones and controls of a face by name, and derives their axes from the rest pose's geometry."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core.skeleton import MIRROR_SCALE
from ...core.types import Array
from ..solver.geometry import RestPoseGeometry
from .face_rig import BoneTarget, TargetTable
from .tables import SIDES, load_face_toml_table, replace_side_placeholder, tokenize_face_name

_ROLES_BY_REGION = {
    "mouth": ("jaw", "mouth_corner", "upper_lip", "lower_lip"),
    "blink": ("upper_lid",),
    "gaze": ("eye",),
    "brows": ("inner_brow", "outer_brow", "brow"),
}
_SIDE_WORDS = {"l", "r", "左", "右"}
_DEFAULT_EYE_DISTANCE = 0.12
"""In arm lengths."""
# In units of the distance between the eyes.
_CENTER_HALF_WIDTH = 0.05
_LID_PIVOT_RADIUS = 0.12
"""A lid bone whose head is this close to the eye's centre, or to the lower lid's head, rotates instead of sliding."""
_AIM_GAIN = 1.07
"""The mean of tan(angle) / angle over the range of the gaze."""


class BoneLink(NamedTuple):
    """A constraint that overrides a bone's rotation with that of `target`, or aims the bone at it."""

    kind: Literal["copy", "aim"]
    target: str


class FaceBones:
    """The face bones of a rig by role. `links` has the constraints by bone name."""

    def __init__(self, geometry: RestPoseGeometry, links: Mapping[str, BoneLink]) -> None:
        self._geometry, self._links = geometry, links
        self._family, self.roles = _match_face_rig_naming_family(geometry)
        eyes = [geometry.get_bone_head(bone) for bone in self.roles.get("eye", ())]
        eye_distance = float(np.ptp([eye[0] for eye in eyes])) if eyes else 0.0
        self.eye_distance = eye_distance if eye_distance > 0.1 * _DEFAULT_EYE_DISTANCE else _DEFAULT_EYE_DISTANCE
        """In arm lengths."""
        head = geometry.bone_map.head
        self._center_x = geometry.get_bone_head(head)[0] if head else 0.0

    @property
    def family_name(self) -> str:
        """The name of the matched family of `names.toml`."""
        return self._family["name"]

    def build_face_region_bone_offsets(self, region: str) -> TargetTable:
        """Return the bone offsets that animate `region`. A mouth without a jaw has none."""
        if region == "mouth" and not self.roles.get("jaw"):
            return {}
        return self.build_face_role_bone_offsets(*_ROLES_BY_REGION[region])

    def build_face_role_bone_offsets(self, *roles: str) -> TargetTable:
        """Return the offsets of the bones that have one of `roles`."""
        targets: TargetTable = {}
        for role in roles:
            for bone in self.roles.get(role, ()):
                for channel, target in self._iterate_face_bone_offsets(role, bone):
                    if target not in targets.get(channel, ()):
                        targets[channel] = (*targets.get(channel, ()), target)
        return targets

    def _iterate_face_bone_offsets(self, role: str, bone: str) -> Iterator[tuple[str, BoneTarget]]:
        motions, gain = load_face_toml_table("motions"), self._family.get("gains", {}).get(role, 1.0)
        lateral_offset = (self._geometry.get_bone_head(bone)[0] - self._center_x) / self.eye_distance
        side, mirror = (SIDES[0], np.ones(3)) if lateral_offset >= 0 else (SIDES[1], MIRROR_SCALE)
        if role in motions["rotations"] and (role != "upper_lid" or self._does_eyelid_bone_pivot_at_eye(bone)):
            for channel, degrees in motions["rotations"][role].items():
                rotation = gain * np.radians(degrees) * mirror * mirror[0]  # a pseudovector
                yield replace_side_placeholder(channel, side), self._create_face_bone_rotation_offset(bone, rotation)
            return
        for channel, offset in motions["translations"][role].items():
            translation = gain * self.eye_distance * np.array(offset) * mirror
            translation[0] *= abs(lateral_offset) > _CENTER_HALF_WIDTH
            if role == "upper_lid" and (gap := self._find_offset_to_nearest_role_bone(bone, "lower_lid")) is not None:
                translation[2] = gain * gap[2]
            yield replace_side_placeholder(channel, side), self._create_face_bone_location_offset(bone, translation)

    def _does_eyelid_bone_pivot_at_eye(self, bone: str) -> bool:
        offsets = (self._find_offset_to_nearest_role_bone(bone, role) for role in ("eye", "lower_lid"))
        radius = _LID_PIVOT_RADIUS * self.eye_distance
        return any(offset is not None and np.linalg.norm(offset) < radius for offset in offsets)

    def _find_offset_to_nearest_role_bone(self, bone: str, role: str) -> Array | None:
        get_head = self._geometry.get_bone_head
        offsets = [get_head(other) - get_head(bone) for other in self.roles.get(role, ())]
        return min(offsets, key=lambda offset: float(offset @ offset), default=None)

    def _create_face_bone_rotation_offset(self, bone: str, rotation: Array) -> BoneTarget:
        """Rotate `bone` by the body-space rotation vector, through the control that it copies or aims at."""
        geometry, visited = self._geometry, {bone}
        while (link := self._links.get(bone)) and link.target not in visited:
            if link.kind == "aim":
                lever = geometry.get_bone_head(link.target) - geometry.get_bone_head(bone)
                return self._create_face_bone_location_offset(link.target, _AIM_GAIN * np.cross(rotation, lever))
            bone = link.target
            visited.add(bone)
        x, y, z = (rotation @ geometry.get_bone_axes(bone)).round(6).tolist()
        return BoneTarget(bone, "rotation", (x, y, z))

    def _create_face_bone_location_offset(self, bone: str, translation: Array) -> BoneTarget:
        geometry = self._geometry
        x, y, z = (translation @ geometry.get_bone_location_channel_axes(bone) * geometry.arm_length).round(7).tolist()
        return BoneTarget(bone, "location", (x, y, z))


def _match_face_rig_naming_family(geometry: RestPoseGeometry) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Return the rig's family and its bones by role. A bone that follows another of its role is omitted."""
    table, head = load_face_toml_table("names")["bones"], geometry.bone_map.head
    tokens = {bone: tokenize_face_name(bone) for bone in geometry.rig.names}

    def join_bone_name_tokens(ignored_words: set[str]) -> dict[str, str]:
        return {bone: "".join(word for word in words if word not in ignored_words) for bone, words in tokens.items()}

    stems = join_bone_name_tokens(_SIDE_WORDS)
    family = next(item for item in table["families"] if any(map(re.compile(item["marker"]).fullmatch, stems.values())))
    if not family.get("has_exact_names"):
        stems = join_bone_name_tokens(
            {*_SIDE_WORDS, *table["filler"].split("|"), *tokenize_face_name(head or "")} - {"head"}
        )
    roles: dict[str, list[str]] = {}
    for role, pattern in family["roles"].items():
        bones = [bone for bone, stem in stems.items() if re.fullmatch(pattern, stem)]
        bones = [bone for bone in bones if set(geometry.list_ancestor_bones(bone)).isdisjoint(bones)]
        roles[role] = _keep_bones_descending_from_head(geometry, bones)

    def rank_jaw_bone_candidate(bone: str) -> tuple[bool, int]:
        return bool(geometry.rig.deforms[geometry.bone_indices[bone]]), int(
            geometry.compute_bone_subtree_mask(bone).sum()
        )

    roles["jaw"] = sorted(roles["jaw"], key=rank_jaw_bone_candidate, reverse=True)[
        :1
    ]  # a control and its bone would open twice
    return family, roles


def _keep_bones_descending_from_head(geometry: RestPoseGeometry, bones: list[str]) -> list[str]:
    """If some of `bones` descend from the head, keep only those: the others belong to a prop or are aim targets."""
    return [bone for bone in bones if geometry.bone_map.head in geometry.list_ancestor_bones(bone)] or bones
