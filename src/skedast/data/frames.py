"""Conversion of pandas, Polars and Arrow input to Polars, and of results back to the input's library."""

import reprlib
import sys
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

import numpy as np
import polars as pl

from skedast.data.column_types import convert_from_arrow, convert_to_arrow, normalize_polars_column
from skedast.data.ids import find_ids
from skedast.data.time_zones import format_zoned_columns, get_native_zone, get_tzinfo, get_zone, label_instants
from skedast.errors import InputError, format_names
from skedast.numerics.arrays import IntArray

type Frame = Any  # a pandas, Polars or Arrow frame: the same as the input
DEFAULT_VALUE_NAME, DEFAULT_TIME_NAME = "value", "time"  # for unnamed columns
PLAUSIBLE_YEARS = range(1800, 2201)  # integers that may be years


@dataclass(frozen=True)
class FrameSchema:
    """The input's frame library, and its native dtypes for the id and time columns of results."""

    library: Literal["polars", "pandas", "arrow"] = "polars"
    dtypes: dict[str, Any] = field(default_factory=dict)
    index_names: tuple[str, ...] = ()  # the columns that were a pandas index

    def select_columns(self, names: list[str]) -> FrameSchema:
        return FrameSchema(self.library, {name: self.dtypes[name] for name in names if name in self.dtypes})

    def to_native_frame(self, frame: pl.DataFrame, zone: str | None = None) -> Frame:
        """Convert `frame` to the caller's library. `zone` is that of its times, as in `get_zone`."""
        if self.library == "pandas":
            return sys.modules["pandas"].DataFrame(self._to_pandas_columns(frame, zone), copy=False)
        if self.library == "polars":
            return frame
        table = frame.to_arrow()
        for index, column in enumerate(frame):
            if column.name in self.dtypes or get_zone(column.dtype):
                dtype = self.dtypes.get(column.name, table.schema.types[index])
                table = table.set_column(index, column.name, _to_arrow(column, dtype, zone))
        return table

    def build_frame_with_ids(
        self, ids: pl.DataFrame, lengths: IntArray, columns: list[pl.Series], zone: str | None = None
    ) -> Frame:
        """Return a native frame of `ids`, with row i repeated `lengths[i]` times, followed by `columns`."""
        if self.library == "pandas":  # each id is converted once
            repeated = {
                name: _repeat_pandas_values(column, lengths)
                for name, column in self._to_pandas_columns(ids, None).items()
            }
            return sys.modules["pandas"].DataFrame(
                repeated | self._to_pandas_columns(pl.DataFrame(columns), zone), copy=False
            )
        rows = np.repeat(np.arange(len(ids), dtype=np.uint32), lengths if ids.width else 0)
        return self.to_native_frame(pl.DataFrame([*(column[rows] for column in ids), *columns]), zone)

    def _to_pandas_columns(self, frame: pl.DataFrame, zone: str | None) -> dict[str, Any]:
        return {column.name: to_pandas(column, self.dtypes.get(column.name), zone) for column in frame}


def is_frame(data: object) -> bool:
    """Return whether `data` is a pandas, Polars or Arrow object, and so determines the library of results."""
    return type(data).__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")


def is_spark_frame(data: object) -> bool:
    return type(data).__module__.startswith("pyspark.sql") and type(data).__name__ == "DataFrame"


def to_polars(data: object, keyword: str = "data") -> tuple[pl.DataFrame, FrameSchema, IntArray | None]:
    """Return `data` as a Polars frame, its schema, and its pandas integer index if that may represent time."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if isinstance(data, pl.Series):
        data = data.alias(data.name or DEFAULT_VALUE_NAME).to_frame()
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        frame = data.collect() if isinstance(data, pl.LazyFrame) else data
        return pl.DataFrame([normalize_polars_column(column) for column in frame]), FrameSchema(), None
    if pandas and isinstance(data, pandas.Series):
        return _from_pandas(data.index, [(DEFAULT_VALUE_NAME if data.name is None else data.name, data)])
    if pandas and isinstance(data, pandas.DataFrame):
        return _from_pandas(data.index, list(data.items()))
    if arrow and isinstance(data, arrow.Table | arrow.RecordBatch):
        _validate_unique_names(data.schema.names)
        columns = {name: _from_arrow(data[name]) for name in data.schema.names}
        return pl.DataFrame(columns), FrameSchema("arrow", {f.name: f.type for f in data.schema}), None
    if is_spark_frame(data):
        raise InputError(
            "Only sk.forecast takes a Spark DataFrame, as its data: this call needs every row on one "
            "machine. Pass some series with .toArrow(), or write them to Parquet and pass the directory."
        )
    if isinstance(data, np.ndarray | list | tuple | range):
        return pl.DataFrame({DEFAULT_VALUE_NAME: _from_array(data)}), FrameSchema(), None
    raise InputError(
        f"Cannot read `{keyword}` of type {type(data).__name__}: {reprlib.repr(data)}. "
        "Pass a path, a pandas or Polars frame or Series, "
        "an Arrow table or a 1-D array."
    )


def _from_array(data: Any) -> Any:
    try:
        if isinstance(data, np.ndarray) and data.dtype.kind in "cmM":
            raise TypeError(f"its type is {data.dtype}")
        values = np.ma.filled(np.asanyarray(data, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"The array does not hold real numbers: {error}.") from None
    if values.ndim != 1:
        raise InputError(f"An array must be 1-D, got shape {values.shape}. For several series, pass a frame.")
    return values


def _from_arrow(column: Any) -> pl.Series:
    if (zone := get_native_zone(column.type)) is None:
        return convert_from_arrow(column)
    return label_instants(pl.Series(column.cast(sys.modules["pyarrow"].timestamp(column.type.unit))), zone)


def _to_arrow(column: pl.Series, dtype: Any, zone: str | None) -> Any:
    if (zone := _get_output_zone(column, dtype, zone)) and zone != get_native_zone(dtype):
        dtype = sys.modules["pyarrow"].timestamp(getattr(dtype, "unit", "us"), zone)
    return convert_to_arrow(column, dtype)


def _get_output_zone(column: pl.Series, dtype: Any, zone: str | None) -> str | None:
    """Return `zone` if it matches the label of `column`; else the zone of `dtype` if that does; else the label."""
    native_zone = get_zone(column.dtype, get_native_zone(dtype))
    return zone if zone and get_zone(column.dtype, zone) == zone else native_zone


def _validate_unique_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"Several columns are named {format_names(repeated)}. Give each its own name.")


def _from_pandas(index: Any, columns: list[tuple[Any, Any]]) -> tuple[pl.DataFrame, FrameSchema, IntArray | None]:
    try:
        import_module("pyarrow")
    except ImportError:
        raise InputError("pandas input requires pyarrow. Install it with: pip install pyarrow") from None
    column_names, integer_index = [name for name, _ in columns], None
    has_times = any(column.dtype.kind == "M" for _, column in columns)
    if index.nlevels == 1 and index.name is None and index.dtype.kind in "iu":
        is_range = isinstance(index, sys.modules["pandas"].RangeIndex)  # so all steps equal the first
        steps = np.diff(index.to_numpy(np.int64)[: 2 if is_range else None])
        is_ascending = len(steps) and steps.min() > 0 and (steps.min() == steps.max() or steps.mean() < 2)
        is_descending_years = (
            len(steps) and steps.max() < 0 and int(index[0]) in PLAUSIBLE_YEARS and int(index[-1]) in PLAUSIBLE_YEARS
        )
        # Any other index results from sorting or filtering, and does not represent time.
        if is_ascending or is_descending_years:
            integer_index = index.to_numpy(np.int64)
    else:
        for level, name in reversed(list(enumerate(index.names))):
            if name is None:
                is_time = level == index.nlevels - 1 and DEFAULT_TIME_NAME not in column_names and not has_times
                name = DEFAULT_TIME_NAME if is_time else f"level_{level}"
            if name not in column_names:
                columns.insert(0, (name, index.get_level_values(level)))
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in columns]
    _validate_unique_names(names)
    named = dict(zip(names, (_infer_zoned_dtype(column) for _, column in columns), strict=True))
    dtypes = {name: column.dtype for name, column in named.items()}
    schema = FrameSchema("pandas", dtypes, tuple(names[: len(names) - len(column_names)]))
    frame = pl.DataFrame([from_pandas_column(column).alias(name) for name, column in named.items()])
    return frame, schema, integer_index


def _infer_zoned_dtype(column: Any) -> Any:
    """Convert aware datetime objects of one zone to a zoned dtype, since Polars would drop a fixed offset."""
    is_aware = column.dtype == object and len(column) and getattr(column.array[0], "tzinfo", None)
    return column.infer_objects() if is_aware else column


def from_pandas_column(column: Any) -> pl.Series:
    """Convert a Series or an Index."""
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufM":
        return _from_numpy(column.values)
    column = column.to_series() if isinstance(column, pandas.Index) else column
    if isinstance(dtype, pandas.CategoricalDtype):
        return _gather_codes(from_pandas_column(dtype.categories), column.array.codes)
    if isinstance(dtype, pandas.PeriodDtype):
        return from_pandas_column(column.dt.to_timestamp())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return label_instants(from_pandas_column(column.dt.tz_convert(None)), str(get_native_zone(dtype)))
    if isinstance(dtype, pandas.ArrowDtype | pandas.StringDtype) or dtype.kind in "bium":
        return _from_arrow(sys.modules["pyarrow"].array(column.astype(getattr(dtype, "subtype", dtype))))
    if dtype.kind == "f":
        return pl.Series(column.to_numpy(np.float64, na_value=np.nan))
    return _convert_objects(column)


def _convert_objects(column: Any) -> pl.Series:
    """Convert an object column to the scalar type of its values, or to text if they have no common type.

    pyarrow's inference is not used, since it truncates a datetime that follows a date.
    """
    pandas = sys.modules["pandas"]
    try:
        codes, distinct = pandas.factorize(column)
    except TypeError:  # lists or dicts
        codes, distinct = pandas.factorize(column.map(str, na_action="ignore"))
    try:
        values = pl.Series([value.item() if isinstance(value, np.number) else value for value in distinct.tolist()])
    except TypeError, ValueError, OverflowError, pl.exceptions.PolarsError:
        values = pl.Series(dtype=pl.Object)
    if values.dtype == pl.Object or values.dtype.is_nested():
        values = pl.Series([str(value) for value in distinct], dtype=pl.String)
    return _gather_codes(values, codes)


def _gather_codes(values: pl.Series, codes: IntArray) -> pl.Series:
    """Return `values[codes]`, with null where a code is -1."""
    return values.extend_constant(None, 1).gather(codes.astype(np.int64, copy=False))


def _is_arrow_string_dtype(dtype: Any) -> bool:
    return isinstance(dtype, sys.modules["pandas"].StringDtype) and dtype.storage == "pyarrow"


def _from_numpy(values: Any) -> pl.Series:
    if values.dtype.kind != "M":
        return normalize_polars_column(pl.Series(values))
    values = values.astype("M8[us]") if values.dtype == "M8[s]" else values
    if np.isnat(values).any():
        return pl.Series(values)
    unit: Any = np.datetime_data(values.dtype)[0]
    return pl.Series(values.view(np.int64)).cast(pl.Datetime(unit))  # several times faster


def to_pandas(column: pl.Series, dtype: Any, zone: str | None = None) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(dtype, pandas.ArrowDtype):
        return pandas.Series(pandas.arrays.ArrowExtensionArray(_to_arrow(column, dtype.pyarrow_dtype, zone)))
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = find_ids(column.to_frame(), from_pandas_column(dtype.categories).cast(column.dtype).to_frame())
        return pandas.Series(pandas.Categorical.from_codes(codes, dtype=dtype))
    if column.dtype in (pl.Date, pl.Datetime):
        return _convert_times_to_pandas(column, dtype, _get_output_zone(column, dtype, zone))
    if column.dtype == pl.Int128:  # Python integers beyond 64 bits
        return pandas.Series(column.to_list(), dtype=object)
    if column.dtype.is_integer() or column.dtype.is_float():
        values = column.to_numpy(writable=True)
        return values if dtype is None or dtype == values.dtype else pandas.Series(values, copy=False).astype(dtype)
    if column.dtype == pl.String and (dtype is None or _is_arrow_string_dtype(dtype)):  # zero-copy
        return (dtype or pandas.StringDtype(na_value=np.nan)).__from_arrow__(column.to_arrow())
    values = column.to_arrow().to_pandas()
    return values if dtype is None or isinstance(dtype, pandas.IntervalDtype) else values.astype(dtype)


def _repeat_pandas_values(values: Any, lengths: IntArray) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(values, np.ndarray):
        return np.repeat(values, lengths)
    dtype: Any = getattr(values, "dtype", None)
    if _is_arrow_string_dtype(dtype) and len(lengths):  # twice as fast as pandas' repeat
        arrow = sys.modules["pyarrow"]
        runs = arrow.RunEndEncodedArray.from_arrays(np.cumsum(lengths), arrow.array(values))
        return dtype.__from_arrow__(import_module("pyarrow.compute").run_end_decode(runs))
    values = values if isinstance(values, pandas.Series) else pandas.Series(values)
    return pandas.Series(values.array.repeat(lengths), dtype=values.dtype, copy=False)


def _convert_times_to_pandas(column: pl.Series, dtype: Any, zone: str | None) -> Any:
    pandas = sys.modules["pandas"]
    if column.dtype == pl.Date and isinstance(dtype, np.dtype) and dtype.kind == "O":
        return pandas.Series(column.to_list(), dtype=object)
    values = column.to_numpy(writable=True)
    if isinstance(dtype, np.dtype) and dtype == values.dtype and not zone:
        return values
    times = pandas.Series(values)
    if isinstance(dtype, pandas.PeriodDtype):
        return times.dt.to_period(dtype.freq)
    if zone:
        tzinfo = dtype.tz if get_native_zone(dtype) == zone else get_tzinfo(zone)
        times = times.dt.tz_localize("UTC").dt.tz_convert(tzinfo)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return times.dt.as_unit(dtype.unit)
    is_naive = isinstance(dtype, np.dtype) and dtype.kind == "M"
    return times.dt.as_unit(np.datetime_data(dtype)[0] if is_naive else "us")


def format_frame(frame: pl.DataFrame, zone: str | None = None, **settings: Any) -> str:
    """Return `frame` as text without its shape and dtypes. `settings` are passed to `pl.Config`."""
    defaults: dict[str, Any] = {"tbl_hide_dataframe_shape": True, "tbl_hide_column_data_types": True}
    with pl.Config(**{**defaults, "tbl_cols": -1, **settings}):
        return str(format_zoned_columns(frame, zone))
