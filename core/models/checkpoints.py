"""Reading and writing a pack's safetensors files, and their migration from pack format 1.

Each file records its own format in its metadata, because one pack can hold files of several formats: a learned style is
added to a copy of an older pack, and a tokenizer is trained before there is a pack.json. Format 1 has no such record.

Format 2 renames `nn.Module` attributes, which are the components of tensor names. The table for a class is in
`format_1_names.toml`, next to the module that defines the class.
"""

import inspect
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..files import write_atomically
from ..formats import reject_newer_format_version
from .pack import PACK_FORMAT_VERSION

_FORMAT_KEY = "pack_format"
FORMAT_METADATA = {_FORMAT_KEY: str(PACK_FORMAT_VERSION)}
"""The safetensors metadata of every file that holds a module's state."""
_RENAME_TABLE_FILENAME = "format_1_names.toml"
_FORMAT_1_METADATA_NAMES = {"shape": "config"}


def write_weights(tensors: Mapping[str, Tensor], path: Path, metadata: Mapping[str, str] | None = None) -> None:
    """Write `tensors` atomically, in half precision and in the current format."""
    half_tensors = {name: tensor.half().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        save_file(half_tensors, temporary_path, {**(metadata or {}), **FORMAT_METADATA})


def read_weights(path: Path, module: nn.Module) -> dict[str, Tensor]:
    """Return the tensors in `path` under the names that `module` has in the current format."""
    return migrate_state_dict(module, load_file(path), read_weights_metadata(path))


def read_weights_metadata(path: Path) -> dict[str, str]:
    """Return a file's metadata under the current key names. Raise `CospeechError` if its format is newer."""
    with safe_open(path, "pt") as file:
        metadata: dict[str, str] = file.metadata() or {}
    version = _get_format_version(metadata)
    reject_newer_format_version(version, PACK_FORMAT_VERSION, path)
    renames = _FORMAT_1_METADATA_NAMES if version == 1 else {}
    return {renames.get(key, key): value for key, value in metadata.items()}


def migrate_state_dict(
    module: nn.Module, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]
) -> dict[str, Tensor]:
    """Rename the keys of `module`'s saved state, read from a file with `metadata`. Unknown keys are kept."""
    if _get_format_version(metadata) > 1:
        return dict(tensors)
    return {_migrate_legacy_tensor_name(module, name): tensor for name, tensor in tensors.items()}


def _get_format_version(metadata: Mapping[str, str]) -> int:
    return int(metadata.get(_FORMAT_KEY, 1))


def _migrate_legacy_tensor_name(root: nn.Module, name: str) -> str:
    """Follow the dotted `name` down from `root`, renaming each component by the table of the class that owns it."""
    owner: object = root
    components: list[str] = []
    for component in name.split("."):
        if isinstance(owner, nn.Module):
            table = _load_legacy_tensor_name_mappings(Path(inspect.getfile(type(owner))).parent).get(
                type(owner).__name__, {}
            )
            component = table.get(component, component)
        owner = getattr(owner, component, None)
        components.append(component)
    return ".".join(components)


@cache
def _load_legacy_tensor_name_mappings(directory: Path) -> dict[str, dict[str, str]]:
    path = directory / _RENAME_TABLE_FILENAME
    return tomllib.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
