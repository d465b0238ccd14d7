"""Encoding of frames and column types as Arrow IPC bytes, and of pandas dtypes as tuples of plain values."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skedast.data.frames import FrameSchema, from_pandas_column, to_pandas
from skedast.data.time_zones import get_native_zone, get_tzinfo

type EncodedTuple = tuple[Any, ...]
type ByteArray = NDArray[np.uint8]


def encode_frame(frame: pl.DataFrame) -> ByteArray:
    # At the newest level, string views could include the buffers of the entire source column.
    stream = frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
    return np.frombuffer(stream.getvalue(), np.uint8)


def decode_frame(content: ByteArray) -> pl.DataFrame:
    return pl.read_ipc_stream(content.tobytes())


def encode_polars_type(dtype: pl.DataType) -> ByteArray:
    return encode_frame(pl.DataFrame(schema={"type": dtype}))


def encode_arrow_type(dtype: Any) -> ByteArray:
    import pyarrow

    return np.frombuffer(pyarrow.schema({"type": dtype}).serialize(), np.uint8)


def decode_arrow_type(content: ByteArray) -> Any:
    import pyarrow

    return pyarrow.ipc.read_schema(pyarrow.py_buffer(content)).types[0]


def encode_frame_schema(schema: FrameSchema) -> EncodedTuple:
    encode_type = _encode_pandas_type if schema.library == "pandas" else encode_arrow_type
    return schema.library, {name: encode_type(dtype) for name, dtype in schema.dtypes.items()}


def decode_frame_schema(library: str, dtypes: dict[str, Any]) -> FrameSchema:
    """Return the saved schema, or that of Polars if `library` is not installed."""
    if library == "pandas" and find_spec("pandas") and find_spec("pyarrow"):
        import pandas

        return FrameSchema("pandas", {name: _decode_pandas_type(pandas, *parts) for name, parts in dtypes.items()})
    if library == "arrow" and find_spec("pyarrow"):
        return FrameSchema("arrow", {name: decode_arrow_type(content) for name, content in dtypes.items()})
    return FrameSchema()


def _encode_pandas_type(dtype: Any) -> EncodedTuple:
    import pandas

    if isinstance(dtype, pandas.CategoricalDtype):
        categories = dtype.categories
        column = from_pandas_column(categories) if len(categories) else pl.Series(dtype=pl.String)
        return ("category", encode_frame(column.to_frame()), _encode_pandas_type(categories.dtype), bool(dtype.ordered))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return "zoned", dtype.unit, get_native_zone(dtype)
    if isinstance(dtype, pandas.ArrowDtype):
        return "arrow", encode_arrow_type(dtype.pyarrow_dtype)
    if isinstance(dtype, pandas.StringDtype):
        return "string", dtype.storage, dtype.na_value is pandas.NA
    is_named = isinstance(dtype, np.dtype | pandas.PeriodDtype) or dtype.kind in "biuf"
    return "named", str(dtype) if is_named else "object"


def _decode_pandas_type(pandas: Any, kind: str, *parts: Any) -> Any:
    if kind == "category":
        category_dtype = _decode_pandas_type(pandas, *parts[1])
        return pandas.CategoricalDtype(
            pandas.Index(to_pandas(decode_frame(parts[0]).to_series(), category_dtype)), parts[2]
        )
    if kind == "zoned":
        unit, zone = parts
        return pandas.DatetimeTZDtype(unit, get_tzinfo(zone))
    if kind == "arrow":
        return pandas.ArrowDtype(decode_arrow_type(parts[0]))
    if kind == "string":
        return pandas.StringDtype(parts[0], pandas.NA if parts[1] else np.nan)
    return pandas.api.types.pandas_dtype(parts[0])
