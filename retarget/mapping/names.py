"""Infers each bone's role and side from its name, with the patterns in `families.toml`."""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...core.skeleton import FINGERS
from .roles import ARM_JOINTS

_SIDE_TOKENS = {"l": "L", "left": "L", "lf": "L", "左": "L", "r": "R", "right": "R", "rt": "R", "右": "R"}
_TOKEN_PATTERN = re.compile(
    r"[Ll]eft|[Rr]ight|つま先|[左右捩先]|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\dA-Za-z_左右捩先]+"
)


class BoneLabel(NamedTuple):
    """The information in a bone's name. A field is empty if the name does not give it."""

    role: str = ""
    """A key of a family's table, `twist` or `helper`."""
    side: str = ""
    """`L` or `R`."""


def strip_bone_name_namespace(name: str) -> str:
    """Return the part of a bone name after its last colon."""
    return name.rpartition(":")[2]


def tokenize_bone_name(name: str) -> list[str]:
    """Return lowercase words and numbers: `mixamorig:LeftHandIndex1` gives left, hand, index, 1."""
    return [
        token.lower()
        for token in _TOKEN_PATTERN.findall(strip_bone_name_namespace(unicodedata.normalize("NFKC", name)))
    ]


@lru_cache(maxsize=8)
def classify_bone_names(names: tuple[str, ...]) -> tuple[BoneLabel, ...]:
    """Label each of `names` by the rig family that matches the most distinct roles."""
    keywords, family_patterns = _load_bone_name_patterns()
    keyword_labels: list[BoneLabel] = []
    bones_by_key: dict[str, list[int]] = {}
    for bone, name in enumerate(names):
        tokens = tokenize_bone_name(name)
        role = next((role for role in ("helper", "twist") if keywords[role].intersection(tokens)), "")
        side = next((_SIDE_TOKENS[token] for token in tokens if token in _SIDE_TOKENS), "")
        keyword_labels.append(BoneLabel(role, side))
        if not role:
            bones_by_key.setdefault(_join_meaningful_bone_name_tokens(tokens), []).append(bone)

    def label_bones_by_naming_family(pattern: re.Pattern[str]) -> dict[int, BoneLabel]:
        roles = {key: str(match.lastgroup) for key in bones_by_key if (match := pattern.fullmatch(key))}
        labels = {
            bone: BoneLabel(role, keyword_labels[bone].side)
            for key, role in roles.items()
            for bone in bones_by_key[key]
        }
        return {
            bone: label
            for bone, label in labels.items()
            if label.role in FINGERS or _is_side_valid_for_bone_role(label)
        }

    best_labels = max(map(label_bones_by_naming_family, family_patterns), key=lambda labels: len(set(labels.values())))
    return tuple(best_labels.get(bone, label) for bone, label in enumerate(keyword_labels))


@lru_cache(maxsize=8)
def find_bones_by_leg_name(names: tuple[str, ...], role: str) -> list[int]:
    """Return the indices of the `names` that may denote `role`, a key of the table `legs`, the most likely first."""
    keys = {
        bone: _join_meaningful_bone_name_tokens(tokenize_bone_name(name))
        for bone, (name, label) in enumerate(zip(names, classify_bone_names(names), strict=True))
        if label.side and label.role not in ("helper", "twist")
    }
    patterns = map(_compile_bone_name_regex, _load_bone_naming_family_tables()["legs"][role])
    return list(dict.fromkeys(bone for pattern in patterns for bone, key in keys.items() if pattern.fullmatch(key)))


def _join_meaningful_bone_name_tokens(tokens: list[str]) -> str:
    fillers = _load_bone_name_patterns()[0]["filler"]
    return " ".join(token for token in tokens if token not in _SIDE_TOKENS and token not in fillers)


def _is_side_valid_for_bone_role(label: BoneLabel) -> bool:
    """An arm joint has a side and a trunk bone has none: the "left hip" of Daz and SMPL is a thigh."""
    return bool(label.side) == (label.role in ARM_JOINTS)


@cache
def _load_bone_name_patterns() -> tuple[dict[str, set[str]], list[re.Pattern[str]]]:
    """Return the keyword sets, and a pattern for each family with a named group for each role."""
    tables = _load_bone_naming_family_tables()
    keywords = {category: set(text.split("|")) for category, text in tables["words"].items()}
    families = (table for name, table in tables.items() if name not in ("words", "legs"))
    groups = ("|".join(f"(?P<{role}>{text})" for role, text in table.items()) for table in families)
    return keywords, list(map(_compile_bone_name_regex, groups))


@cache
def _load_bone_naming_family_tables() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("families.toml").read_text("utf-8"))


def _compile_bone_name_regex(text: str) -> re.Pattern[str]:
    """The lazy prefix selects the longest matching suffix, so that "fore arm" does not match as "arm"."""
    return re.compile(rf"(?:\S+ )*?(?:{text.replace(' ', ' ?')})[ \d]*")
