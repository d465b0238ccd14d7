"""`Panel`: series on one calendar, concatenated in one array."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar
from skedast.data.covariates import Covariate, FutureCovariates, ImputedCovariates
from skedast.data.frames import DEFAULT_VALUE_NAME, Frame, FrameSchema
from skedast.data.series_hash import HashArray, hash_ids
from skedast.errors import MAX_LISTED_NAMES, InputError, format_count, format_names, make_unknown_name_error
from skedast.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    average_by_series,
    concatenate_ranges,
    count_by_series,
    lengths_to_offsets,
)
from skedast.numerics.kernel_panel import KernelPanel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ResamplingConfig:
    """The `resample` and `how` options, and the state that an update needs to aggregate new rows."""

    period: str | int
    how: str
    source_calendar: Calendar | None = None  # of the rows; None for an event log, whose times are irregular
    max_end_margin: int = 0  # microseconds from an event log's last row to the end of a complete period
    closed_weekdays: tuple[int, ...] = ()  # on which an event log has no rows; Monday is 0
    sampling_interval: int = 0  # microseconds between readings whose clock drifts; 0 for other rows
    boolean_covariates: tuple[str, ...] = ()  # names; the panel holds their means, as numeric covariates
    pending_rows: pl.DataFrame | None = field(default=None, compare=False)  # of incomplete last periods

    @property
    def sums_transactions(self) -> bool:
        """Whether the rows are transactions, such as order lines, and each period is their total."""
        return self.how == "sum" and self.source_calendar is None and not self.sampling_interval


@dataclass(frozen=True)
class StockoutSettings:
    """The `out_of_stock`, `in_stock` and `stockouts` options."""

    column: str | None = None
    marks_availability: bool = False  # whether `column` came from `in_stock`
    periods: pl.DataFrame | None = field(default=None, compare=False)  # see `read_stockout_periods`


@dataclass(frozen=True)
class ReadSettings:
    """The settings that the table was read with, which an update applies to new rows."""

    absent: str = "missing"  # as given or inferred
    duplicates: str | None = None
    file_options: dict[str, Any] = field(default_factory=dict)  # as given; `timezone` and `missing` too
    time_parts: dict[str, str] = field(default_factory=dict)  # the columns that were joined into the time
    has_explicit_targets: bool = False
    resampling: ResamplingConfig | None = None
    update_aggregation: str | None = None  # "sum" or "mean", once an update has used it as `duplicates`
    stockouts: StockoutSettings | None = None


@dataclass(frozen=True)
class TableLayout:
    """The source and column roles of the input table, which results reuse."""

    source: str
    id: tuple[str, ...]
    time: str
    target: tuple[str, ...]  # if several, each is a series, named in the last column of `Panel.ids`
    frame_schema: FrameSchema = field(default_factory=FrameSchema)
    time_format: str | None = None
    read_settings: ReadSettings = field(default_factory=ReadSettings)


class PriceHistory(NamedTuple):
    """The prices and the options from which a panel of returns was computed."""

    kind: str
    percent: bool
    panel: Panel


class PanelExtent(NamedTuple):
    series_count: int
    start: int  # position
    end: int
    missing_count: int


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """One or more series on a regular calendar, with NaN for missing values. Create one with `read`.

    Attributes
    ----------
    ids : polars.DataFrame
        One row per series; no columns for a single series without an id.
    calendar : Calendar
        The mapping between positions and times.
    starts : ndarray of int
        The first position of each series.
    offsets : ndarray of int
        Series i is ``values[offsets[i] : offsets[i + 1]]``, and is never empty.
    values : ndarray
        The values of all series, concatenated.
    seasons : tuple of float
        The seasonal periods in steps, shortest first.
    covariates, static : tuple of Covariate
        The time-varying covariates, and those that are constant within each series.
    covariate_values, static_values : ndarray
        Their values, of shape (covariate, value) and (static covariate, series).
    future : FutureCovariates or None
        The known covariates after the history.
    notes : tuple of str
        Messages about the rows and columns that `read` merged, filled or dropped.

    Examples
    --------
    >>> import skedast as sk
    >>> import polars as pl
    >>> frame = pl.DataFrame({"store": list("aaabb"), "t": [1, 2, 4, 1, 2], "y": [5.5, 6.5, 8.5, 1.5, 2.5]})
    >>> panel = sk.read(frame)
    >>> panel.values.tolist()
    [5.5, 6.5, nan, 8.5, 1.5, 2.5]
    >>> panel.offsets.tolist()
    [0, 4, 6]
    """

    ids: pl.DataFrame
    calendar: Calendar
    starts: IntArray
    offsets: IntArray
    values: FloatArray
    seasons: tuple[float, ...]
    layout: TableLayout
    covariates: tuple[Covariate, ...] = ()
    covariate_values: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))
    future: FutureCovariates | None = None
    # False once a transform or a model has shifted the zero point, which makes ratios and signs meaningless.
    is_ratio_scale: bool = True
    notes: tuple[str, ...] = ()
    static: tuple[Covariate, ...] = ()  # only global models can use them
    static_values: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))
    baseline_covariates: FloatArray | None = None  # (known covariate, series); overrides `future`
    # The names of the known covariates that `baseline_covariates` does not override.
    retained_covariates: frozenset[str] = field(default=frozenset(), metadata={"is_saved": False}, kw_only=True)
    has_explicit_seasons: bool = False  # from the `season` option, not from the calendar
    ceiling: float | None = None  # from the `ceiling` option: infinite for no bound, and None to infer one
    prices: PriceHistory | None = None  # of the original panel; not sliced with this one
    imputed: ImputedCovariates | None = field(default=None, metadata={"is_saved": False})
    # Series that only the future covariates have, until `resolve_new_series` inserts or reports them.
    new_series: Panel | None = field(default=None, metadata={"is_saved": False})

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def id_hashes(self) -> HashArray:
        """A 64-bit hash of each series' id."""
        return hash_ids(self.ids)

    @cached_property
    def lengths(self) -> IntArray:
        """The number of values in each series, including missing ones."""
        return np.diff(self.offsets)

    @cached_property
    def ends(self) -> IntArray:
        """The first position after the history of each series."""
        return self.starts + self.lengths

    @cached_property
    def observed(self) -> IntArray:
        """The number of non-missing values in each series."""
        is_missing = np.isnan(self.values)
        return self.lengths - (count_by_series(is_missing, self.offsets) if is_missing.any() else 0)

    @cached_property
    def is_new(self) -> BoolArray:
        """A mask of the series that have no value, but have future covariate rows after their end."""
        if self.future is None or self.observed.all():
            return np.zeros(len(self), bool)
        series = self.future.series[self.future.positions >= self.ends[self.future.series]]
        return (self.observed == 0) & (np.bincount(series, minlength=len(self)) > 0)

    @cached_property
    def minima(self) -> FloatArray:
        """The minimum of each series, ignoring missing values."""
        return np.fmin.reduceat(self.values, self.offsets[:-1])

    @cached_property
    def maxima(self) -> FloatArray:
        """The maximum of each series, ignoring missing values."""
        return np.fmax.reduceat(self.values, self.offsets[:-1])

    @property
    def is_positive(self) -> BoolArray:
        """A mask of the series that are strictly positive on a ratio scale, as multiplicative models require."""
        return (self.minima > 0) & self.is_ratio_scale

    @property
    def needs_period_detection(self) -> bool:
        """Whether the times are integers, which imply no seasonal period, and `season` was not given."""
        return self.calendar.dtype.is_integer() and not self.seasons and not self.has_explicit_seasons

    @property
    def period(self) -> int:
        """The shortest seasonal period, rounded to an integer; 1 if there is none."""
        return round(min(self.seasons, default=1))

    @property
    def series_indices(self) -> IntArray:
        """The series index of each entry of `values`."""
        return self.repeat_per_value(np.arange(len(self)))

    def repeat_per_value(self, per_series: Any) -> Any:
        """Repeat each series' entry for each of its values.

        Parameters
        ----------
        per_series : array_like
            One entry per series, along axis 0.

        Returns
        -------
        ndarray
            An array aligned with `values`.
        """
        return np.repeat(per_series, self.lengths, axis=0)

    def to_kernel_panel(self, horizon: int = 0) -> KernelPanel:
        """Return the arrays that compiled kernels read.

        Parameters
        ----------
        horizon : int, default 0
            The number of steps after the history that the clock shifts must cover.

        Returns
        -------
        KernelPanel
        """
        if horizon not in self._kernel_panel_cache:
            start = int(self.starts.min())
            shifts = self.calendar.compute_clock_shifts(start, int(self.ends.max()) - start + horizon)
            # numba treats a read-only array as another type, and would recompile every kernel.
            values = np.require(self.values, requirements=["C", "W"])
            self._kernel_panel_cache[horizon] = KernelPanel(values, self.offsets, shifts, self.starts - start)
        return self._kernel_panel_cache[horizon]

    @cached_property
    def _kernel_panel_cache(self) -> dict[int, KernelPanel]:
        return {}

    def with_values(self, values: FloatArray, has_true_zero: bool = False) -> Panel:
        """Return a copy with other values.

        Parameters
        ----------
        values : ndarray
            An array aligned with the current values.
        has_true_zero : bool, default False
            Whether `values` has the same zero point, so that signs and ratios remain meaningful.

        Returns
        -------
        Panel
        """
        return replace(self, values=values, is_ratio_scale=has_true_zero and self.is_ratio_scale)

    def window(self, skipped: IntArray, lengths: IntArray) -> Panel:
        """Return a contiguous part of each series.

        Parameters
        ----------
        skipped : ndarray of int
            The number of leading values to drop from each series.
        lengths : ndarray of int
            The number of values to keep after those; at least 1.

        Returns
        -------
        Panel
        """
        indices = concatenate_ranges(self.offsets[:-1] + skipped, lengths)
        return replace(
            self,
            starts=self.starts + skipped,
            offsets=lengths_to_offsets(lengths),
            values=self.values[indices],
            covariate_values=self.covariate_values[:, indices] if self.covariates else self.covariate_values,
        )

    def get_series_name(self, series: int) -> str:
        """Return the id of a series as text, or the target's name if the panel has no ids.

        Parameters
        ----------
        series : int
            The index of the series.

        Returns
        -------
        str
        """
        return ", ".join(map(str, self.ids.row(series))) if self.ids.width else self.layout.target[0]

    def format_series_names(self, mask: BoolArray, max_count: int = 3) -> str:
        """Return a list of series names for a message.

        Parameters
        ----------
        mask : ndarray of bool
            The series to list.
        max_count : int, default 3
            The number of series to name; the others are counted.

        Returns
        -------
        str
        """
        indices = np.flatnonzero(mask)
        suffix = f" and {len(indices) - max_count:,} more" if len(indices) > max_count else ""
        return format_names(self.get_series_name(series) for series in indices[:max_count]) + suffix

    def find_series(self, name: object) -> int:
        """Return the index of a series, or raise InputError if there is none with this id.

        Parameters
        ----------
        name : object
            The id; a tuple if there are several id columns.

        Returns
        -------
        int
        """
        text = ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        names = [self.get_series_name(series) for series in range(len(self))]
        if text not in names:
            raise make_unknown_name_error("series", text, names, max_count=MAX_LISTED_NAMES)
        return names.index(text)

    def prepend_ids(
        self, columns: Mapping[str, Any], series: IntArray | None = None, positions: IntArray | None = None
    ) -> pl.DataFrame:
        """Return a frame of the id columns, optionally the time, and `columns`.

        Parameters
        ----------
        columns : mapping of str to array_like
            The result columns. A name that an id or the time has gets a trailing underscore.
        series : ndarray of int, optional
            The series index of each row. By default, there is one row per series.
        positions : ndarray of int, optional
            The calendar position of each row. By default, there is no time column.

        Returns
        -------
        polars.DataFrame
        """
        keys = list(self.ids if series is None or not self.ids.width else self.ids[series])
        keys += [] if positions is None else [self.calendar.times(positions).alias(self.layout.time)]
        return pl.DataFrame(keys + _build_result_columns(columns, [key.name for key in keys]))

    def to_history_frame(self, columns: Mapping[str, Any]) -> Frame:
        """Return a frame of the ids, the times and `columns`.

        Parameters
        ----------
        columns : mapping of str to array_like
            Columns aligned with `values`.

        Returns
        -------
        DataFrame
            One row per series and time, in the input's library.
        """
        schema = self.layout.frame_schema
        times = self.calendar.get_time_ranges(self.starts, self.lengths).alias(self.layout.time)
        results = _build_result_columns(columns, [*self.ids.columns, times.name], has_nulls=schema.library != "pandas")
        return schema.build_frame_with_ids(self.ids, self.lengths, [times, *results], self.calendar.zone)

    def to_native_frame(self, frame: pl.DataFrame) -> Frame:
        """Convert a result to the input's frame library, with the input's id and time dtypes.

        Parameters
        ----------
        frame : polars.DataFrame

        Returns
        -------
        DataFrame
        """
        return self.layout.frame_schema.to_native_frame(frame, self.calendar.zone)

    @property
    def value_name(self) -> str:
        """The name of the value column in results: the target's name, or "value" if there are several targets."""
        return self.layout.target[0] if len(self.layout.target) == 1 else DEFAULT_VALUE_NAME

    def to_frame(self) -> Frame:
        """Return the series and their covariates in long format.

        Returns
        -------
        DataFrame
            One row per series and time, including missing values, in the input's library.
        """
        columns: dict[str, Any] = {self.value_name: self.values}
        for covariate, values in zip(self.covariates, self.covariate_values, strict=True):
            columns[covariate.name] = covariate.decode(values)
        for covariate, values in zip(self.static, self.static_values, strict=True):
            if covariate.name not in self.layout.id:
                columns[covariate.name] = covariate.decode(self.repeat_per_value(values))
        return self.to_history_frame(columns)

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the series. Requires matplotlib.

        Parameters
        ----------
        series : id or list of ids, optional
            The series to plot. By default, the first few.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from skedast.report.series_plots import plot_panel

        return plot_panel(self, series, ax)

    def get_future_covariates(self, series: IntArray, lengths: IntArray, horizon: int) -> FloatArray:
        """Return the known covariates over the horizon of each origin.

        Raises InputError for a step before the first future row of a series, or after its last.

        Parameters
        ----------
        series, lengths : ndarray of int
            The series index and the history length of each origin, as in `Origins`.
        horizon : int
            The number of steps.

        Returns
        -------
        ndarray
            Shape (known covariate, origin, step). A missing value is NaN, unless it has been imputed.
        """
        known = [index for index, covariate in enumerate(self.covariates) if covariate.is_known]
        if self.baseline_covariates is not None and known and not self.retained_covariates:
            return np.repeat(self.baseline_covariates[:, series, None], horizon, axis=2)
        steps = lengths[:, None] + np.arange(horizon)
        is_past = steps < self.lengths[series, None]
        values = self.covariate_values[
            np.array(known, np.int64)[:, None, None], np.where(is_past, self.offsets[series, None] + steps, 0)
        ]
        future_values = np.full((len(known), len(self), horizon), np.nan)
        first_step, last_step = np.full(len(self), horizon), np.full(len(self), -1)
        if self.future:
            leads = self.future.positions - self.ends[self.future.series]
            is_used = (leads >= 0) & (leads < horizon)
            future_values[:, self.future.series[is_used], leads[is_used]] = self.future.values[:, is_used]
            np.minimum.at(first_step, self.future.series, leads)
            np.maximum.at(last_step, self.future.series, leads)
        leads = np.maximum(steps - self.lengths[series, None], 0)
        values = np.where(is_past, values, future_values[:, series[:, None], leads])
        is_uncovered = (leads < first_step[series, None]) | (leads > last_step[series, None])
        is_uncovered &= self.observed[series, None] > 0  # a new series may start within the horizon
        for row, index in enumerate(known):
            if events := self.covariates[index].events:
                codes = events.get_codes(self.calendar, self.starts[series, None] + steps)
                values[row] = np.where(is_past, values[row], codes)
            if (is_absent := (np.isnan(values[row]) if events else is_uncovered) & ~is_past).any():
                origin, step = np.argwhere(is_absent)[0]
                time = self.calendar.format_position(self.starts[series[origin]] + steps[origin, step])
                raise InputError(
                    f"The holidays at {time} are not known. Reduce `horizon`, or list them with `events`."
                    if events
                    else f"In {self.future.source if self.future else self.layout.source}: the known "
                    f"covariate {self.covariates[index].name!r} has no value for series "
                    f"{self.get_series_name(series[origin])!r} at {time}. Give each series rows that span all "
                    f"{format_count(horizon, 'step')} with `future` (a cell may be empty), or reduce `horizon`."
                )
        if self.baseline_covariates is not None:
            is_reset = [self.covariates[index].name not in self.retained_covariates for index in known]
            values[is_reset] = self.baseline_covariates[is_reset][:, series, None]
        if self.imputed:
            self.imputed.fill_missing(values, series, self.starts[series] + lengths)
        return values

    def compute_baseline_levels(self) -> FloatArray:
        """Return the reference level of each known covariate, at which it has no effect.

        Returns
        -------
        ndarray
            The modal code of a categorical covariate; 0 for events, booleans and numbers whose minimum is 0;
            otherwise NaN.
        """
        levels = []
        for covariate, values in zip(self.covariates, self.covariate_values, strict=False):
            if not covariate.is_known:
                continue
            if covariate.categories and not covariate.events:
                counts = np.bincount(values[~np.isnan(values)].astype(np.int64), minlength=1)
                levels.append(float(counts.argmax()))
            else:
                levels.append(0.0 if covariate.kind != "numeric" or np.fmin.reduce(values) == 0 else np.nan)
        return np.array(levels)

    def compute_baseline_covariates(self, levels: FloatArray | None = None) -> FloatArray:
        """Return the known covariates at their reference levels, or at the series' mean where a level is NaN.

        Parameters
        ----------
        levels : ndarray, optional
            By default, the result of `compute_baseline_levels`.

        Returns
        -------
        ndarray
            Shape (known covariate, series).
        """
        known = (self.covariate_values[index] for index, covariate in enumerate(self.covariates) if covariate.is_known)
        rows = [
            average_by_series(values, self.offsets) if np.isnan(level) else np.full(len(self), level)
            for level, values in zip(self.compute_baseline_levels() if levels is None else levels, known, strict=True)
        ]
        return np.array(rows).reshape(len(rows), len(self))

    def compute_extent(self) -> PanelExtent:
        """Return the number of series, the range of positions and the number of missing values.

        Returns
        -------
        PanelExtent
        """
        missing = len(self.values) - int(self.observed.sum())
        return PanelExtent(len(self), int(self.starts.min()), int(self.ends.max()), missing)

    def describe(self, extent: PanelExtent | None = None) -> str:
        """Return a one-line description of the series, the calendar and the column roles.

        Parameters
        ----------
        extent : PanelExtent, optional
            The extent of the full panel, if this one is a block of it.

        Returns
        -------
        str
        """
        layout, (count, start, end, missing) = self.layout, extent or self.compute_extent()
        parts = [format_count(count, "series"), str(self.calendar)]
        parts += [f"{self.calendar.format_position(start)} to {self.calendar.format_position(end - 1)}"]
        parts += ["season " + " and ".join(f"{season:g}" for season in self.seasons) if self.seasons else "no season"]
        parts += [format_count(missing, "missing value")] if missing else []
        roles = {"id": layout.id, "time": [layout.time], "target": layout.target}
        roles["known"] = [covariate.name for covariate in self.covariates if covariate.is_known]
        roles["past"] = [covariate.name for covariate in self.covariates if not covariate.is_known]
        roles["static"] = [covariate.name for covariate in self.static]
        columns = "; ".join(f"{role} {format_names(names, 3)}" for role, names in roles.items() if names)
        return f"{', '.join(parts)} ({columns})"

    def __repr__(self) -> str:
        return "\n".join([f"Panel of {self.describe()}", *self.notes])


def _build_result_columns(columns: Mapping[str, Any], keys: list[str], has_nulls: bool = True) -> list[pl.Series]:
    """Return `columns` as Series, with "_" appended to names in `keys`. With `has_nulls`, NaN becomes null."""
    return [pl.Series(name + "_" * (name in keys), values, nan_to_null=has_nulls) for name, values in columns.items()]
