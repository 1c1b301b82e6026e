"""Recognizes sets of shape keys by the names in `names.toml`."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from .face_rig import PropertyTarget, TargetTable
from .tables import expand_patterns_to_left_and_right, load_face_toml_table, tokenize_face_name


class ShapeMatch(NamedTuple):
    """A set of `names.toml` and the character's shapes that belong to it."""

    name: str
    targets: TargetTable
    is_last_resort: bool
    needs_jaw_bone: bool


class _Suffix(NamedTuple):
    """A name, split at one of its word boundaries."""

    prefix: tuple[str, ...]
    """The words before the boundary, without numbers."""
    stem: str
    shape: PropertyTarget


class _ObjectMatch(NamedTuple):
    prefix: tuple[str, ...]
    shapes: dict[str, PropertyTarget]


def match_shape_keys_to_known_set(region: str, shapes: Sequence[PropertyTarget]) -> ShapeMatch | None:
    """Return the first set of `region` that one object has enough of, with its shapes on all objects."""
    suffixes: dict[str, list[_Suffix]] = {}
    for shape in shapes:
        suffixes.setdefault(shape.object_name, []).extend(_list_shape_key_name_suffixes(shape))
    shape_sets = load_face_toml_table("names")[region]
    for shape_set in shape_sets:
        matches = [
            _match_object_shape_keys_to_channels(shape_set, object_suffixes) for object_suffixes in suffixes.values()
        ]
        complete = [match for match in matches if _has_required_shape_keys(shape_set, match)]
        if not complete:
            continue
        targets: TargetTable = {}
        for match, object_suffixes in zip(matches, suffixes.values(), strict=True):
            belongs_to_set = match.shapes and (match in complete or match.prefix[-1:] == complete[0].prefix[-1:])
            found = match.shapes if belongs_to_set else _match_accessory_mesh_shape_keys(shape_sets, object_suffixes)
            for channel, shape in found.items():
                targets[channel] = (*targets.get(channel, ()), shape)
        is_last_resort, needs_jaw_bone = (shape_set.get(flag, False) for flag in ("is_last_resort", "needs_jaw_bone"))
        return ShapeMatch(shape_set["name"], targets, is_last_resort, needs_jaw_bone)
    return None


def _list_shape_key_name_suffixes(shape: PropertyTarget) -> list[_Suffix]:
    tokens = tokenize_face_name(shape.name)
    return [
        _Suffix(tuple(token for token in tokens[:index] if not token.isdigit()), "".join(tokens[index:]), shape)
        for index in range(len(tokens))
    ]


def _match_object_shape_keys_to_channels(shape_set: dict[str, Any], suffixes: list[_Suffix]) -> _ObjectMatch:
    """Return one shape for each channel. The shortest prefix wins, which excludes combination correctives."""
    patterns = expand_patterns_to_left_and_right(shape_set["shapes"])
    pattern = re.compile("|".join(f"(?P<{channel}>{text})" for channel, text in patterns.items()))
    groups: dict[tuple[str, ...], dict[str, PropertyTarget]] = {}
    for suffix in sorted(suffixes, key=lambda suffix: len(suffix.prefix)):
        if match := pattern.fullmatch(suffix.stem):
            group = groups.setdefault(suffix.prefix if shape_set.get("has_short_names") else (), {})
            if suffix.shape not in group.values():
                group.setdefault(str(match.lastgroup), suffix.shape)
    matches = [_ObjectMatch(prefix, shapes) for prefix, shapes in groups.items()]
    return max(matches, key=lambda match: len(match.shapes), default=_ObjectMatch((), {}))


def _has_required_shape_keys(shape_set: dict[str, Any], match: _ObjectMatch) -> bool:
    required = set(shape_set.get("required", ()))
    return len(match.shapes) >= shape_set.get("min_count", 1) and required <= match.shapes.keys()


def _match_accessory_mesh_shape_keys(
    shape_sets: list[dict[str, Any]], suffixes: list[_Suffix]
) -> dict[str, PropertyTarget]:
    """Match an object that lacks the chosen set, such as teeth that have only `jawOpen` in a head with visemes.

    Driven shapes are excluded, since their drivers could lead to a second system on the head.
    """
    undriven = [suffix for suffix in suffixes if not suffix.shape.is_driven and suffix.shape.object_name]
    for shape_set in shape_sets:
        match = _match_object_shape_keys_to_channels(shape_set, undriven)
        if match.shapes and (not shape_set.get("has_short_names") or _has_required_shape_keys(shape_set, match)):
            return match.shapes
    return {}
