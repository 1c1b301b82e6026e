"""A reader for the output of `pyarrow.serialize`, since current pyarrow releases have no `deserialize`.

A record is a header of counts, an Arrow stream with one row of nested unions, and then the numpy arrays as Arrow
tensors. In the unions, a dictionary is a list of structs and an array is a 32-bit index into the tensors. Values that
pyarrow pickled are returned as bytes, so no code from a record is executed.
"""

from typing import Any

import pyarrow as pa

from ...core.errors import CospeechError
from ...core.types import Array

_HEADER_BYTES = 16
_TENSOR_ALIGNMENT = 64


def deserialize_arrow_record(record: bytes) -> Any:
    """Return nested dicts, lists, scalars and arrays. Raises `CospeechError` if `record` is malformed."""
    try:
        reader = pa.BufferReader(record)
        reader.seek(_HEADER_BYTES)
        (batch,) = pa.ipc.open_stream(reader)
        batch.validate(full=True)
        arrays: list[Array] = []
        while (offset := -(-reader.tell() // _TENSOR_ALIGNMENT) * _TENSOR_ALIGNMENT) < len(record):
            reader.seek(offset)
            arrays.append(pa.ipc.read_tensor(reader).to_numpy())
        return _decode_arrow_column(batch.column(0), arrays)[0]
    except (pa.ArrowException, OSError, ValueError, IndexError) as error:
        raise CospeechError(f"The record is damaged, or was not serialized by pyarrow 0.14: {error}") from error


def _decode_arrow_column(column: Any, arrays: list[Array]) -> list[Any]:
    column_type = column.type
    if pa.types.is_union(column_type):
        members = {
            code: _decode_arrow_column(column.field(index), arrays) for index, code in enumerate(column_type.type_codes)
        }
        locations = zip(column.type_codes.to_pylist(), column.offsets.to_pylist(), strict=True)
        return [members[code][offset] for code, offset in locations]
    if pa.types.is_struct(column_type):
        return list(
            zip(
                _decode_arrow_column(column.field(0), arrays),
                _decode_arrow_column(column.field(1), arrays),
                strict=True,
            )
        )
    if pa.types.is_list(column_type):
        items, offsets = _decode_arrow_column(column.values, arrays), column.offsets.to_pylist()
        container = dict if pa.types.is_struct(column_type.value_type) else list
        return [container(items[offsets[row] : offsets[row + 1]]) for row in range(len(column))]
    return [arrays[index] for index in column.to_pylist()] if pa.types.is_int32(column_type) else column.to_pylist()
