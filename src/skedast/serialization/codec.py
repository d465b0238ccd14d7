"""Conversion between objects of the registered types and a JSON tree, whose arrays are in one byte buffer."""

import math
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skedast.data.frames import FrameSchema
from skedast.errors import InputError
from skedast.serialization import dtype_codec
from skedast.serialization.dtype_codec import ByteArray
from skedast.serialization.migrations import migrate_object
from skedast.serialization.type_registry import TYPE_LOCATIONS, get_saved_fields, get_type_name, import_saved_type

JSONNode = Any  # a value that the `json` module reads and writes

ALIGNMENT = 64
MAX_INLINE_TEXT_LENGTH = 2_000  # longer text, such as a serialized booster, is stored once as an array
NUMERIC_DTYPES = ("|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "<f2", "<f4", "<f8")


class Encoder:
    """Encodes objects as JSON nodes, and collects their arrays in `chunks`, which total `byte_count` bytes."""

    def __init__(self) -> None:
        self.chunks: list[ByteArray] = []
        self.byte_count = 0
        self._chunks_by_offset: dict[int, ByteArray] = {}
        self._texts: dict[str, JSONNode] = {}
        self._arrays: dict[int, tuple[NDArray[Any], JSONNode]] = {}  # referenced, so that no id() is reused

    def encode(self, value: Any) -> JSONNode:
        match value:
            case np.str_():
                return str(value)
            case np.number() | np.bool_():
                return {"type": "number", "dtype": _encode_dtype(value), "value": self.encode(value.item())}
            case float() if not math.isfinite(value):
                return {"type": "float", "value": str(value)}
            case str() if len(value) > MAX_INLINE_TEXT_LENGTH:
                if value not in self._texts:
                    self._texts[value] = self._encode_array(np.frombuffer(value.encode(), np.uint8))
                return {"type": "text", "value": self._texts[value]}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                return self._encode_array(value)
            case PurePath():
                return {"type": "path", "value": str(value)}
            case pl.DataFrame():
                return {"type": "frame", "value": self._encode_array(dtype_codec.encode_frame(value))}
            case pl.DataType():
                return {"type": "dtype", "value": self._encode_array(dtype_codec.encode_polars_type(value))}
            case FrameSchema():
                return {"type": "style", "value": self.encode(dtype_codec.encode_frame_schema(value))}
        if type(value) is tuple:
            return [self.encode(item) for item in value]
        if type(value) in (list, range):
            return {"type": "list", "value": [self.encode(item) for item in value]}
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {"type": "dict", "value": {key: self.encode(item) for key, item in value.items()}}
        if (name := get_type_name(type(value))) is None:
            raise _make_unsupported_type_error(type(value).__name__)
        names = get_saved_fields(import_saved_type(name))
        return {"type": name, "fields": {key: self.encode(getattr(value, key)) for key in names}}

    def read_bytes(self, start: int, stop: int) -> ByteArray:
        """Return one array's bytes, without joining the chunks."""
        return self._chunks_by_offset[start][: stop - start]

    def _encode_array(self, array: NDArray[Any]) -> JSONNode:
        """Append `array` in its own memory order, since sums in another order would round differently."""
        if id(array) not in self._arrays:
            order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
            dtype = _encode_dtype(array)
            node = {"type": "array", "dtype": dtype, "shape": array.shape, "order": order, "at": self.byte_count}
            flat = np.ascontiguousarray(array.T if order == "F" else array, dtype).reshape(-1).view(np.uint8)
            self._chunks_by_offset[self.byte_count] = flat
            self.chunks += [flat, np.zeros(-len(flat) % ALIGNMENT, np.uint8)]
            self.byte_count += len(flat) + len(self.chunks[-1])
            self._arrays[id(array)] = array, node
        return self._arrays[id(array)][1]


def _encode_dtype(array: Any) -> str:
    if (dtype := array.dtype.newbyteorder("<").str) not in NUMERIC_DTYPES:
        raise _make_unsupported_type_error(f"An array of {array.dtype}")
    return dtype


def _make_unsupported_type_error(name: str) -> InputError:
    return InputError(
        f"{name} is not one of skedast's own types, so a fit that uses it cannot be saved: loading it would "
        "have to run its code. Choose a built-in model, transform and learner, or do not save the fit."
    )


class Decoder:
    """Decodes JSON nodes, with arrays as views of `read_bytes(start, stop)`. Invalid nodes raise built-in errors."""

    def __init__(self, read_bytes: Callable[[int, int], ByteArray], version: int) -> None:
        self._read_bytes, self._version = read_bytes, version

    def decode(self, node: JSONNode) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        match name := node["type"]:
            case "array":
                return self._decode_array(node)
            case "number":
                return _decode_dtype(node).type(self.decode(node["value"]))
            case "float":
                return float(node["value"])
            case "text":
                return self._decode_array(node["value"]).tobytes().decode()
            case "path":
                return Path(node["value"])
            case "frame":
                return dtype_codec.decode_frame(self._decode_value(node))
            case "dtype":
                return dtype_codec.decode_frame(self._decode_value(node)).dtypes[0]
            case "style":
                return dtype_codec.decode_frame_schema(*self._decode_value(node))
            case "list":
                return list(map(self.decode, node["value"]))
            case "dict":
                return {key: self.decode(item) for key, item in node["value"].items()}
        values = {key: self.decode(field) for key, field in node["fields"].items()}
        name, values = migrate_object(name, values, self._version)
        if name not in TYPE_LOCATIONS:
            raise ValueError(f"unknown type {name!r}")
        saved_type = import_saved_type(name)
        if mismatched := set(values) ^ set(get_saved_fields(saved_type)):
            raise ValueError(f"the fields of {name!r} differ from this version's in {', '.join(sorted(mismatched))}")
        return saved_type(**values)

    def _decode_value(self, node: JSONNode) -> Any:
        return migrate_object(node["type"], {"value": self.decode(node["value"])}, self._version)[1]["value"]

    def _decode_array(self, node: JSONNode) -> NDArray[Any]:
        dtype, shape, start = _decode_dtype(node), node["shape"], node["at"]
        if not all(type(number) is int and number >= 0 for number in (start, *shape)) or start % ALIGNMENT:
            raise ValueError("an array has an invalid offset or shape")
        size = math.prod(shape) * dtype.itemsize
        if len(content := self._read_bytes(start, start + size)) < size:
            raise ValueError(f"an array of shape {tuple(shape)} is larger than the file")
        return content.view(dtype).reshape(shape, order=node["order"])


def _decode_dtype(node: JSONNode) -> np.dtype[Any]:
    if node["dtype"] not in NUMERIC_DTYPES:
        raise ValueError(f"{node['dtype']!r} is not a numeric dtype")
    return np.dtype(node["dtype"])
