"""Match the ids of one table with those of another, whose types may differ."""

import numpy as np
import polars as pl

from skedast.data.column_types import format_binary
from skedast.numerics.arrays import BoolArray, IntArray

CALENDAR_TYPES = (pl.Date, pl.Datetime, pl.Time)


def find_ids(keys: pl.DataFrame, ids: pl.DataFrame) -> IntArray:
    """Return the index of the row of `ids` that equals each row of `keys`, or -1."""
    names = [f"key {index}" for index in range(ids.width)]
    left, right = (pl.DataFrame(dict(zip(names, frame, strict=True))) for frame in (keys, ids))
    joined = left.join(right.with_row_index("row"), on=names, how="left", maintain_order="left")
    return joined["row"].cast(pl.Int64).fill_null(-1).to_numpy()


def match_ids(keys: pl.DataFrame, ids: pl.DataFrame) -> IntArray:
    """Like `find_ids`, but compare as text if the dtypes differ, as they do between CSV and Parquet files."""
    if not ids.width:
        return np.zeros(1, np.int64)
    if keys.equals(ids):
        return np.arange(len(ids))
    return find_ids(keys, ids) if keys.dtypes == ids.dtypes else find_ids(*normalize_id_frames(keys, ids))


def normalize_id_frames(keys: pl.DataFrame, ids: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return both frames as text, normalized for the dtypes of `ids`, or for dates and times in either."""
    dtypes = [
        key_type if id_type == pl.String and key_type in CALENDAR_TYPES else id_type
        for key_type, id_type in zip(keys.dtypes, ids.dtypes, strict=True)
    ]
    left, right = (
        pl.DataFrame(list(map(normalize_ids_for_dtype, frame, dtypes, strict=True))) for frame in (keys, ids)
    )
    return left, right


def normalize_ids_for_dtype(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return `column` as the text that ids of type `dtype` would have."""
    text = normalize_id_text(column)
    if dtype.is_numeric():
        return text.str.strip_suffix(".0")
    if dtype in CALENDAR_TYPES:
        return format_ids(parse_ids(text, dtype)).fill_null(text)
    return text.str.to_lowercase() if dtype == pl.Boolean else text


def parse_ids(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Parse `text` as `dtype`, with null where that fails. Dates and times are ISO 8601, at any precision."""
    if dtype not in CALENDAR_TYPES:
        return text == "true" if dtype == pl.Boolean else text.cast(dtype, strict=False)
    if dtype == pl.Time:
        return text.str.to_time("%H:%M:%S%.f", strict=False)
    text = text.str.replace(" ", "T").str.replace(r"^(\d{4}-\d\d-\d\d)$", "${1}T00:00:00")
    pattern = "%Y-%m-%dT%H:%M:%S%.f" + "%#z" * bool(getattr(dtype, "time_zone", None))
    is_nanosecond = getattr(dtype, "time_unit", None) == "ns"
    times = text.str.to_datetime(pattern, time_unit="ns" if is_nanosecond else "us", strict=False)
    parsed = times.cast(dtype)
    return parsed.scatter((parsed.cast(times.dtype) != times).arg_true(), None)  # rounding would merge distinct ids


def is_representable(text: pl.Series, dtype: pl.DataType) -> BoolArray:
    """Return a mask of the ids in `text`, as normalized for `dtype`, that are unchanged by parsing them as `dtype`."""
    try:
        parsed = parse_ids(text, dtype)
    except pl.exceptions.InvalidOperationError:  # some types have no cast from text
        return np.zeros(len(text), bool)
    return normalize_ids_for_dtype(parsed, dtype).eq_missing(text).to_numpy()


def format_ids(column: pl.Series) -> pl.Series:
    """Cast ids of any supported type to text."""
    if column.dtype == pl.Binary:
        return pl.select(format_binary(pl.lit(column))).to_series().alias(column.name)
    return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)


def format_non_text_ids(frame: pl.DataFrame) -> pl.DataFrame:
    """Format the columns whose types a CSV file or a spreadsheet cannot hold."""
    return frame.with_columns(format_ids(column) for column in frame if column.dtype in (pl.Binary, pl.Duration))


def normalize_id_text(column: pl.Series) -> pl.Series:
    """Return ids as canonical text: 7.0 becomes "7", and strings are in Unicode NFC with ordinary spaces."""
    text = format_ids(column)
    return (
        text.str.strip_suffix(".0")
        if column.dtype.is_float()
        else text.str.normalize("NFC").str.replace_all("\N{NO-BREAK SPACE}", " ")
    )
