"""Stores a bone mapping as a JSON file, for reuse on other armatures with the same bone names."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import CospeechError
from ...core.files import write_atomically
from ...core.formats import reject_newer_format_version
from .names import strip_bone_name_namespace
from .roles import ROLES, RoleTable, format_bone_role_for_display, get_max_bone_count_for_role

PRESET_FORMAT_VERSION = 2
"""Format 2 adds the roles of the legs."""


def save_bone_mapping_preset(roles: RoleTable, path: Path) -> None:
    """Write `roles` atomically. Raises `CospeechError` if `path` cannot be written."""
    text = json.dumps({"format": PRESET_FORMAT_VERSION, "bones": roles}, indent=2, ensure_ascii=False)
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    except OSError as error:
        raise CospeechError(f"Cannot write {path}: {error.strerror}.") from error


def load_bone_mapping_preset(path: Path) -> RoleTable:
    """Return the roles that the file lists. Raises `CospeechError` if it is unreadable, invalid or too new."""
    try:
        preset = json.loads(path.read_bytes())
        reject_newer_format_version(preset["format"], PRESET_FORMAT_VERSION, path)
        roles = {
            role: (names,) if isinstance(names, str) else tuple(names or ()) for role, names in preset["bones"].items()
        }
    except OSError as error:
        raise CospeechError(f"Cannot read {path}: {error.strerror}.") from error
    except json.JSONDecodeError as error:
        raise CospeechError(f"{path} is not valid JSON: {error}.") from error
    except KeyError as error:
        raise CospeechError(f"{path} is not a cospeech bone mapping: missing required key {error}.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise CospeechError(f"{path} is not a cospeech bone mapping: {error}.") from error
    _validate_preset_bone_roles(roles, path)
    return roles


def match_preset_bones_to_armature(roles: RoleTable, bone_names: Sequence[str]) -> RoleTable:
    """Keep the roles whose bones are all in `bone_names`, in its spelling. Namespaces (`mixamorig1:`) may differ."""
    full_names = {strip_bone_name_namespace(name): name for name in bone_names} | {name: name for name in bone_names}
    matched = {
        role: tuple(full_names.get(name) or full_names.get(strip_bone_name_namespace(name), "") for name in names)
        for role, names in roles.items()
    }
    return {role: names for role, names in matched.items() if all(names)}


def _validate_preset_bone_roles(roles: RoleTable, path: Path) -> None:
    for role, names in roles.items():
        if role not in ROLES:
            raise CospeechError(f"{path} has the unknown role '{role}'. The roles are: {', '.join(ROLES)}.")
        max_count = get_max_bone_count_for_role(role)
        if len(names) > max_count or not all(type(name) is str for name in names):
            raise CospeechError(
                f"{path} must give the {format_bone_role_for_display(role)} at most {max_count} bone names, "
                f"got {list(names)}."
            )
    for name, count in Counter(name for names in roles.values() for name in names).items():
        if count > 1:
            raise CospeechError(f"{path} uses the bone '{name}' twice.")
