"""Finds the FK controls of a control rig."""

import re
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from ...core.skeleton import FINGERS
from ..rig import ArmMap, BoneMap, LegMap, Rig
from .names import tokenize_bone_name
from .roles import ARM_JOINTS, LEG_PARTS, RoleTable, convert_bone_map_to_roles, convert_roles_to_bone_map

_RolePatterns = dict[str, list[str]]


def map_known_generator_rig_controls(rig: Rig) -> BoneMap | None:
    """Map a rig from one of the generators in `controls.toml` by name. Returns None for any other rig."""
    for patterns in _load_control_bone_name_patterns():
        left, right = (_map_arm_control_bones_by_name(rig, patterns, side) for side in ("Left", "Right"))
        # An export keeps the controls' names, drops their constraints, and marks every bone as deforming.
        if (
            left
            and right
            and not rig.deforms[rig.names.index(left.upper_arm)]
            and (hips := _find_bones_matching_name_patterns(rig, patterns["hips"]))
        ):
            spine = _select_spine_controls_moving_chest(
                rig, _find_bones_matching_name_patterns(rig, patterns["spine"]), hips[0]
            )
            neck, head = (_find_bones_matching_name_patterns(rig, patterns[role]) for role in ("neck", "head"))
            legs = tuple(
                filter(None, (_map_leg_control_bones_by_name(rig, patterns, side) for side in ("Left", "Right")))
            )
            return BoneMap(hips[0], spine, neck, head[0] if head else None, left, right, legs=legs if legs[1:] else ())
    return None


def replace_constrained_bones_with_fk(rig: Rig, bone_map: BoneMap) -> BoneMap:
    """On a custom control rig, replace each constrained bone by its control.

    That is the bone whose rotation it copies or else, marked as uncertain, the FK control at its position.
    """
    controls = [
        bone
        for keyword in ("fk", "ctrl")
        for bone, name in enumerate(rig.names)
        if not rig.deforms[bone] and _is_fk_control_bone_name(name, keyword)
    ]
    max_distance = 1e-3 * float(np.ptp(rig.heads, axis=0).max())

    roles = convert_bone_map_to_roles(bone_map)
    sources = dict(rig.rotation_sources)
    use_counts = Counter(sources.get(name, name) for names in roles.values() for name in names)

    def find_fk_control_at_bone_position(name: str) -> str:
        if name not in rig.constrained_bones:
            return name
        head = rig.heads[rig.names.index(name)]
        if (source := sources.get(name)) and use_counts[source] == 1:
            may_float = name in (*bone_map.spine, *bone_map.neck, bone_map.head)
            if may_float or np.abs(rig.heads[rig.names.index(source)] - head).max() < max_distance:
                return source
        return next((rig.names[bone] for bone in controls if np.abs(rig.heads[bone] - head).max() < max_distance), name)

    changed_roles: RoleTable = {
        role: control_names
        for role, names in roles.items()
        if not role.endswith("twist")
        and (control_names := tuple(dict.fromkeys(map(find_fk_control_at_bone_position, names)))) != names
    }
    if not changed_roles:
        return bone_map
    guessed_roles = [
        role for role, names in changed_roles.items() if not set(names) <= {*sources.values(), *roles[role]}
    ]
    return convert_roles_to_bone_map(roles | changed_roles, (*bone_map.uncertain_roles, *guessed_roles))


def _is_fk_control_bone_name(name: str, keyword: str) -> bool:
    return (
        keyword in name.lower() and keyword in (tokens := tokenize_bone_name(name)) and {"ik", "mch"}.isdisjoint(tokens)
    )


def _map_arm_control_bones_by_name(rig: Rig, patterns: _RolePatterns, side: str) -> ArmMap | None:
    if not _find_bones_matching_name_patterns(rig, patterns["upper_arm"], side):
        return None
    shoulder, upper_arm, forearm, hand = (
        next(iter(_find_bones_matching_name_patterns(rig, patterns[role], side)), None) for role in ARM_JOINTS
    )
    fingers = {
        finger: names
        for finger in FINGERS
        if (names := _find_bones_matching_name_patterns(rig, patterns["fingers"], side, finger))
    }
    return ArmMap(upper_arm, forearm, shoulder, hand, fingers) if upper_arm and forearm else None


def _map_leg_control_bones_by_name(rig: Rig, patterns: _RolePatterns, side: str) -> LegMap | None:
    thigh, shin, foot, toe = (
        next(iter(_find_bones_matching_name_patterns(rig, patterns[role], side)), None) for role in LEG_PARTS
    )
    return LegMap(thigh, shin, foot, toe) if thigh and shin else None


def _find_bones_matching_name_patterns(
    rig: Rig, patterns: list[str], side: str = "", finger: str = ""
) -> tuple[str, ...]:
    """Return the sorted matches of the first of `patterns` that has any."""
    for pattern in patterns:
        regex = re.compile("(.*:)?" + pattern.format(s=side[:1], side=side, finger=finger), re.IGNORECASE)
        if names := sorted(filter(regex.fullmatch, rig.names)):
            return tuple(names)
    return ()


def _select_spine_controls_moving_chest(rig: Rig, spine: tuple[str, ...], hips: str) -> tuple[str, ...]:
    """Keep the `spine` controls that lead to the chest. Rigify and CloudRig also have some that swing the hips."""
    if not spine:
        return ()
    spine_bones, hips_position = [rig.names.index(name) for name in spine], rig.heads[rig.names.index(hips)]
    bone = max(spine_bones, key=lambda bone: float(np.linalg.norm(rig.heads[bone] - hips_position)))
    path_to_root: list[int] = []
    while bone >= 0:
        path_to_root.append(bone)
        bone = int(rig.parents[bone])
    return tuple(rig.names[bone] for bone in reversed(path_to_root) if bone in spine_bones)


@cache
def _load_control_bone_name_patterns() -> list[_RolePatterns]:
    return list(tomllib.loads(Path(__file__).with_name("controls.toml").read_text("utf-8")).values())
