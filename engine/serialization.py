"""Serialization and content hashing of this package's dataclasses, without pickle. Depends only on numpy.

A message is one line of JSON followed by the raw array data. Classes are named relative to the root package, which
Blender and the engine import under different names.
"""

import hashlib
import json
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..core.files import write_atomically
from ..core.types import Array

_ROOT_PACKAGE = __name__.rsplit(".", 2)[0]
_COLLECTION_TYPES = {collection.__name__: collection for collection in (tuple, list, set, frozenset)}
_ALIGNMENT_BYTES = 16


def write_ipc_message_file(value: object, path: Path) -> None:
    """Write `value` atomically. Raises TypeError if it contains a type that is not plain data of this package."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(_serialize_ipc_message(value))


def read_ipc_message_file(path: Path) -> Any:
    """Read a value written by `write_ipc_message_file`. Its arrays are aligned and writable."""
    with path.open("rb") as file:
        return _deserialize_ipc_value(json.loads(file.readline()), np.fromfile(file, np.uint8), {})


def hash_content(value: object) -> str:
    """Return a SHA-256 hex digest that is equal for equal content, in any process.

    No module, class or field name enters the digest. A dataclass contributes the index and value of each field that
    differs from its default, so renaming anything, or appending a field with a default, preserves stored digests.
    Inserting, removing or reordering fields, or changing a default, does not.
    """
    return hashlib.sha256(_encode_canonical_bytes_for_hash(value)).hexdigest()


def _encode_canonical_bytes_for_hash(value: Any) -> bytes:
    """Encode `value` such that different content gives different bytes. Binary data is replaced by its SHA-256."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, str | int | float):
        return json.dumps(value).encode()
    if isinstance(value, Path):
        tag, items = b"path", [_encode_canonical_bytes_for_hash(str(value))]
    elif isinstance(value, bytes):
        tag, items = b"bytes", [hashlib.sha256(value).digest()]
    elif isinstance(value, np.ndarray):
        layout = _encode_canonical_bytes_for_hash((value.dtype.str, value.shape))
        tag, items = b"array", [layout, hashlib.sha256(view_array_bytes(value)).digest()]
    elif isinstance(value, tuple | list):
        tag, items = b"sequence", map(_encode_canonical_bytes_for_hash, value)
    elif isinstance(value, set | frozenset):
        tag, items = b"set", sorted(map(_encode_canonical_bytes_for_hash, value))
    elif isinstance(value, dict):
        tag, items = b"mapping", sorted(map(_encode_canonical_bytes_for_hash, value.items()))
    else:
        tag, items = b"record", map(_encode_canonical_bytes_for_hash, collect_non_default_fields(value).items())
    return b"%s(%s)" % (tag, b",".join(items))


def collect_non_default_fields(instance: Any) -> dict[int, Any]:
    """Return the field values of a dataclass `instance` that differ from their defaults, by field index."""
    values: dict[int, Any] = {}
    for index, field in enumerate(fields(instance)):
        if field.init and not _is_default_value(field, value := getattr(instance, field.name)):
            values[index] = value
    return values


def _is_default_value(field: Field[Any], value: object) -> bool:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    if default is MISSING or default is None:
        return value is default
    return value is default or _encode_canonical_bytes_for_hash(value) == _encode_canonical_bytes_for_hash(default)


def view_array_bytes(array: Array) -> memoryview:
    """Return the elements as bytes in C order. Only a non-contiguous array is copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _serialize_ipc_message(value: object) -> list[bytes | memoryview]:
    blocks: list[bytes | memoryview] = []
    blob_locations: dict[bytes, list[object]] = {}  # All clips cut from a packed sound contain the same bytes.
    data_size = 0

    def append_array_to_message_buffer(array: Array) -> list[object]:
        nonlocal data_size
        offset, padding = data_size, -array.nbytes % _ALIGNMENT_BYTES
        blocks.extend([view_array_bytes(array), bytes(padding)])
        data_size += array.nbytes + padding
        return [array.dtype.str, array.shape, offset, offset + array.nbytes]

    def serialize_ipc_value(value: Any) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray):
            return ["array", *append_array_to_message_buffer(value)]
        if isinstance(value, bytes):
            blob_locations[value] = blob_locations.get(value) or append_array_to_message_buffer(
                np.frombuffer(value, np.uint8)
            )
            return ["bytes", *blob_locations[value]]
        if isinstance(value, Path):
            return ["path", str(value)]
        if isinstance(value, dict):
            return ["dict", *([serialize_ipc_value(key), serialize_ipc_value(item)] for key, item in value.items())]
        type_name = type(value).__name__
        if type_name in _COLLECTION_TYPES:
            return [type_name, *map(serialize_ipc_value, value)]
        arguments = {
            field.name: serialize_ipc_value(getattr(value, field.name)) for field in fields(value) if field.init
        }
        return ["dataclass", _get_relative_class_name(type(value)), arguments]

    return [json.dumps(serialize_ipc_value(value)).encode() + b"\n", *blocks]


def _deserialize_ipc_value(node: Any, data: Array, blobs: dict[tuple[int, int], bytes]) -> Any:
    decode_child = partial(_deserialize_ipc_value, data=data, blobs=blobs)
    match node:
        case ["array", dtype, shape, start, end]:
            return data[start:end].view(dtype).reshape(shape)
        case ["bytes", _, _, start, end]:
            blobs[start, end] = blobs.get((start, end)) or data[start:end].tobytes()
            return blobs[start, end]
        case ["path", text]:
            return Path(text)
        case ["dataclass", name, arguments]:
            return _import_dataclass_by_name(name)(**{key: decode_child(item) for key, item in arguments.items()})
        case ["dict", *pairs]:
            return {decode_child(key): decode_child(item) for key, item in pairs}
        case [type_name, *items]:
            return _COLLECTION_TYPES[type_name](decode_child(item) for item in items)
        case _:
            return node


def _get_relative_class_name(cls: type) -> str:
    if not cls.__module__.startswith(f"{_ROOT_PACKAGE}."):
        raise TypeError(f"cannot serialize {cls}: it is defined outside the package {_ROOT_PACKAGE!r}")
    return f"{cls.__module__.removeprefix(_ROOT_PACKAGE)}:{cls.__name__}"


def _import_dataclass_by_name(relative_name: str) -> Any:
    module_name, _, class_name = relative_name.partition(":")
    cls: Any = getattr(import_module(_ROOT_PACKAGE + module_name), class_name)
    if not is_dataclass(cls):
        raise TypeError(f"cannot deserialize {relative_name!r}: it is not a dataclass")
    return cls
