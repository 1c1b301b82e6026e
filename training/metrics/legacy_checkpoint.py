"""A reader for the format of `torch.save` before PyTorch 1.6, which `torch.load(weights_only=True)` now rejects.

A file is five pickles (a magic number, a protocol version, system information, the saved object and the storage keys),
followed by each storage's element count and bytes. The unpickler imports nothing: it maps a fixed list of globals to
inert substitutes, and rejects every other global. Tensors are built afterwards, as bounds-checked views.
"""

import pickle
from collections import OrderedDict
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_PROTOCOL_VERSION = 1001
_STORAGE_DTYPES = {"HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8", "LongStorage": "<i8"}


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads a storage as its key, and a tensor as the tuple (storage key, offset, shape, strides)."""

    def __init__(self, stream: BytesIO) -> None:
        super().__init__(stream)
        self.storage_dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str, /) -> Any:
        # A pickle can set attributes on what it is given, so each substitute is immutable or newly created.
        if module == "torch" and name in _STORAGE_DTYPES:
            return name
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: arguments[:4]  # pyright: ignore[reportUnknownParameterType]
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("argparse", "Namespace"):
            return type("Namespace", (), {})
        raise pickle.UnpicklingError(f"the global {module}.{name} is not allowed")

    def persistent_load(self, pid: Any, /) -> str:
        record_type, storage_type, key, _device, _element_count, view = pid
        if record_type != "storage" or view is not None:
            raise pickle.UnpicklingError(f"the persistent id {record_type!r} is not a plain storage")
        self.storage_dtypes[key] = _STORAGE_DTYPES[storage_type]
        return key


def read_legacy_state_dict(path: Path, key: str) -> dict[str, Tensor]:
    """Return the state dict under `key` in the saved dictionary, on the CPU, without running code from the file.

    Raises `OSError` if `path` cannot be read, and `pickle.UnpicklingError` for any unsupported or malformed content.
    """
    stream = BytesIO(path.read_bytes())
    try:
        magic_number, protocol_version, system_info = (_RestrictedUnpickler(stream).load() for _ in range(3))
        if (magic_number, protocol_version) != (_MAGIC_NUMBER, _PROTOCOL_VERSION) or not system_info["little_endian"]:
            raise pickle.UnpicklingError("the header is not that of a little-endian legacy torch file")
        unpickler = _RestrictedUnpickler(stream)
        tensor_layouts = unpickler.load()[key]
        storages = {
            storage_key: _read_legacy_tensor_storage(stream, unpickler.storage_dtypes[storage_key])
            for storage_key in _RestrictedUnpickler(stream).load()
        }
        return {
            name: storages[storage_key].as_strided(shape, strides, offset)
            for name, (storage_key, offset, shape, strides) in tensor_layouts.items()
        }
    except pickle.UnpicklingError:
        raise
    except Exception as error:  # a malformed pickle can raise almost any exception type
        raise pickle.UnpicklingError(f"malformed content: {error!r}") from error


def _read_legacy_tensor_storage(stream: BytesIO, dtype: str) -> Tensor:
    element_count = int.from_bytes(stream.read(8), "little")
    data = stream.read(element_count * np.dtype(dtype).itemsize)
    return torch.from_numpy(np.frombuffer(data, dtype, element_count).copy())
