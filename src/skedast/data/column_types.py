"""Convert extension and uncommon column types to those that the rest of skedast computes with."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import polars as pl

MAX_DECIMAL_PRECISION = 38  # Polars' limit
UUID_BYTES = 16
# The well-formed sequences of RFC 3629, in hexadecimal, without the control characters.
_CONTINUATION_BYTE = "(?:[89ab].)"
UTF8_HEX_PATTERN = (
    rf"^(?:[2-6].|7[^f]|(?:c[2-9a-f]|d.){_CONTINUATION_BYTE}|(?:e0[ab].|ed[89].|e[^0d]{_CONTINUATION_BYTE}){_CONTINUATION_BYTE}"
    rf"|(?:f0[9ab].|f48.|f[1-3]{_CONTINUATION_BYTE}){_CONTINUATION_BYTE}{{2}})*$"
)


def format_uuids(binary: pl.Expr) -> pl.Expr:
    return binary.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")


def format_binary(binary: pl.Expr) -> pl.Expr:
    """Return each value as its UTF-8 text, or else as a UUID if it has 16 bytes, or else in hexadecimal.

    The rule is per value, so that an id has the same text in every file. Polars reads Parquet's UUID
    type as plain binary.
    """
    hexadecimal = binary.bin.encode("hex")
    return pl.coalesce(
        pl.when(hexadecimal.str.contains(UTF8_HEX_PATTERN)).then(binary).cast(pl.String),
        pl.when(binary.bin.size() == UUID_BYTES).then(format_uuids(binary)),
        hexadecimal,
    )


def normalize_polars_column(column: pl.Series) -> pl.Series:
    """Return an extension column as its storage, Python objects as text, and half floats as Float32."""
    if isinstance(column.dtype, pl.BaseExtension) and "pandas.period" not in str(column.dtype):
        column = column.ext.storage()
    if column.dtype == pl.Object:
        return pl.Series(column.name, [None if value is None else str(value) for value in column], pl.String)
    return column.cast(pl.Float32) if column.dtype == pl.Float16 else column


def create_placeholder(dtype: object) -> pl.Expr:
    """Return a null column in place of a type that Polars lacks. Inference skips it; errors name `dtype`."""
    return pl.lit(None, pl.Struct({f"unsupported {dtype}": pl.Null}))


def is_readable_type(dtype: Any) -> bool:
    """Return whether Polars can decode a Parquet column whose schema it reports as `dtype`."""
    if isinstance(dtype, pl.Decimal):
        return dtype.precision <= MAX_DECIMAL_PRECISION
    if isinstance(dtype, pl.Struct):
        return all(is_readable_type(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return is_readable_type(dtype.key) and is_readable_type(dtype.value)
    return not isinstance(dtype, pl.List | pl.Array) or is_readable_type(dtype.inner)


def convert_from_arrow(column: Any) -> pl.Series:
    """Convert an Arrow array. UUIDs become text, so that they match the same ids in a CSV file."""
    arrow, dtype = sys.modules["pyarrow"], column.type
    if isinstance(dtype, arrow.UuidType):
        return pl.select(format_uuids(pl.lit(pl.Series(column.cast(dtype.storage_type))))).to_series()
    if isinstance(dtype, arrow.Bool8Type):
        return pl.Series(column.cast(dtype.storage_type)) != 0
    if isinstance(dtype, arrow.BaseExtensionType) and dtype.extension_name != "pandas.period":
        return convert_from_arrow(column.cast(dtype.storage_type))
    if arrow.types.is_run_end_encoded(dtype):
        return convert_from_arrow(import_module("pyarrow.compute").run_end_decode(column))
    if arrow.types.is_dictionary(dtype) and not str(dtype.value_type).endswith(("string", "string_view")):
        return convert_from_arrow(column.cast(dtype.value_type))
    if arrow.types.is_nested(dtype) or arrow.types.is_interval(dtype):  # never an id, a time or a value
        return pl.select(create_placeholder(dtype)).to_series().new_from_index(0, len(column))
    if arrow.types.is_decimal256(dtype) or (arrow.types.is_decimal(dtype) and dtype.scale < 0):
        column = _narrow_decimals(column)
    return normalize_polars_column(pl.Series(column))


def _narrow_decimals(column: Any) -> Any:
    """Return `column` as decimal128 at the largest scale that loses no digit, or else as text."""
    arrow = sys.modules["pyarrow"]
    for scale in range(min(max(column.type.scale, 0), MAX_DECIMAL_PRECISION), -1, -1):
        with suppress(arrow.ArrowInvalid):
            return column.cast(arrow.decimal128(MAX_DECIMAL_PRECISION, scale))
    return column.cast(arrow.string())


def convert_to_arrow(column: pl.Series, dtype: Any) -> Any:
    """Invert `convert_from_arrow`, for a column that came as `dtype`."""
    arrow = sys.modules["pyarrow"]
    if isinstance(dtype, arrow.UuidType) and column.dtype == pl.String:
        column = column.str.replace_all("-", "").str.decode("hex")
    if isinstance(dtype, arrow.BaseExtensionType):
        return dtype.wrap_array(convert_to_arrow(column, dtype.storage_type))
    if arrow.types.is_run_end_encoded(dtype):
        values = convert_to_arrow(column, dtype.value_type)
        return import_module("pyarrow.compute").run_end_encode(values, run_end_type=dtype.run_end_type)
    if arrow.types.is_dictionary(dtype) and column.dtype not in (pl.Categorical, pl.Enum):
        return convert_to_arrow(column, dtype.value_type).dictionary_encode().cast(dtype)
    return column.to_arrow().cast(dtype)
