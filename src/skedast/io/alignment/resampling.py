"""Aggregate a panel with regular times into longer periods."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar
from skedast.data.covariates import Covariate, FutureCovariates
from skedast.data.grids import DAY, FiscalFrequency, Frequency, MonthlyFrequency
from skedast.data.panel import Panel, ResamplingConfig
from skedast.data.panel_subsets import trim_leading_nan
from skedast.data.status import Flag, format_status_messages, mask_to_flags
from skedast.errors import InputError, format_count
from skedast.io.alignment.periods import build_period_calendar, parse_period
from skedast.io.alignment.row_sorting import SortedRows, aggregate_segments, merge_duplicates
from skedast.io.holidays import reindex_events
from skedast.io.partition_consensus import reduce_across_partitions, sum_across_partitions
from skedast.io.timestamp_lookup import find_ceiling_positions
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, count_by_series, lengths_to_offsets
from skedast.validation import validate_choice

AGGREGATION_RULES = ("sum", "mean", "min", "max", "first", "last")
MIN_OBSERVED_FRACTION = 0.75  # of a period's steps, for any rule but the sum
MIN_UNNESTED_STEPS = 100  # per period, so that one step more or less changes its sum by at most 1%
PENDING_FLAG_COLUMN = "stockout"  # of `ResamplingConfig.pending_rows`; the other columns are numbered


def parse_resampling(period: str | int | None, how: str | None) -> ResamplingConfig | None:
    """Validate the `resample` and `how` options."""
    if period is None:
        if how is not None:
            raise InputError('`how` is the aggregation for `resample`. Pass both, such as `resample="week"`.')
        return None
    if isinstance(period, np.integer) or (isinstance(period, str) and period.isdecimal()):
        period = int(period)
    if not isinstance(period, int):
        parse_period(period)
    return ResamplingConfig(period, validate_choice("how", "sum" if how is None else how, AGGREGATION_RULES))


class ResamplingPeriods(NamedTuple):
    """The periods that each series overlaps."""

    calendar: Calendar
    starts: IntArray  # by series: positions on `calendar`
    lengths: IntArray
    covered_step_counts: IntArray  # by period: the number of its steps within the series
    step_counts: IntArray  # by period: the number of all its steps


def compute_resampling_periods(panel: Panel, period: str | int) -> ResamplingPeriods:
    first_position = reduce_across_partitions("panel start", lambda: int(panel.starts.min()), min)
    source, target = panel.calendar, build_period_calendar(panel.calendar, first_position, period)
    first_periods, last_periods = (
        target.locate(source.times(positions))[0] for positions in (panel.starts, panel.ends - 1)
    )
    lengths = last_periods - first_periods + 1
    positions = concatenate_ranges(first_periods, lengths)
    starts, stops = (find_ceiling_positions(source, target.times(positions + side)) for side in (0, 1))
    covered_counts = np.minimum(stops, np.repeat(panel.ends, lengths)) - np.maximum(
        starts, np.repeat(panel.starts, lengths)
    )
    if (covered_counts < 1).any():
        raise InputError(
            f"Some periods of {period!r} contain no step of the calendar ({source}). Choose longer periods."
        )
    return ResamplingPeriods(target, first_periods, lengths, covered_counts, stops - starts)


def get_min_fraction(how: str) -> float:
    """Return the fraction of its steps that a period needs by default. A sum needs all of them."""
    return 1.0 if how == "sum" else MIN_OBSERVED_FRACTION


def resample_panel(panel: Panel, resampling: ResamplingConfig | None, min_fraction: float | None = None) -> Panel:
    """Return `panel` on the calendar of `resampling`, unless it is already resampled.

    A period needs `min_fraction` of its values. By default, the first and last periods of a series must be spanned
    in full, and all periods need `get_min_fraction(how)`.
    """
    applied = panel.layout.read_settings.resampling
    if resampling is None or (applied and (applied.period, applied.how) == (resampling.period, resampling.how)):
        return panel
    period, how = resampling.period, resampling.how
    periods = compute_resampling_periods(panel, period)
    is_nested = _is_nested(panel.calendar.frequency, periods.calendar.frequency)
    if how == "sum" and not is_nested and periods.step_counts.min() < MIN_UNNESTED_STEPS:
        raise InputError(
            f"The steps ({panel.calendar}) straddle the periods of {period!r}, so their sums are not "
            'comparable. Pass `how="mean"`, or a number of steps as the period, such as 4.'
        )
    bounds, offsets = lengths_to_offsets(periods.covered_step_counts), lengths_to_offsets(periods.lengths)
    observed_counts = count_by_series(~np.isnan(panel.values), bounds)
    is_truncated = periods.covered_step_counts < periods.step_counts
    threshold = np.where(is_truncated, 1.0, get_min_fraction(how)) if min_fraction is None else min_fraction
    is_kept = (observed_counts > 0) & (observed_counts / periods.step_counts >= threshold)
    values = np.where(is_kept, aggregate_segments(panel.values, bounds, how), np.nan)
    if how == "sum":
        values *= periods.step_counts / np.maximum(observed_counts, 1)
    # An incomplete last period is dropped rather than missing, since it has not ended.
    is_pending = (~is_kept & is_truncated)[offsets[1:] - 1]
    is_partial = is_kept & (observed_counts < periods.step_counts)
    remedy = 'If a time with no row means 0, pass `absent="zero"`.'
    if min_fraction is not None:
        remedy += f" Otherwise impute first, or lower least_share={min_fraction:g}."
    elif how == "sum":
        remedy += ' Otherwise `how="mean"` allows for missing values.'
    masks = {
        "Left out {} that a series covers only in part.": ~is_kept & is_truncated,
        "Left {} with missing values empty. " + remedy: ~is_kept & ~is_truncated,
        "Kept {} with values missing" + ", with the sum scaled up" * (how == "sum") + ".": is_partial,
    }
    totals = {text: sum_across_partitions(text, mask.sum()) for text, mask in masks.items()}
    notes = [text.format(format_count(total, "period")) for text, total in totals.items() if total]
    is_empty = count_by_series(is_kept, offsets) == 0
    if reduce_across_partitions("no complete period", lambda: bool(is_empty.all()), all):
        raise InputError(f"No series has a complete period of {period!r}. Choose a shorter period. {remedy}")
    covariates = [
        aggregate_segments(column, bounds, get_covariate_rule(covariate))
        for covariate, column in zip(panel.covariates, panel.covariate_values, strict=True)
    ]
    step_count = int(periods.step_counts[0])
    lengths = np.maximum(periods.lengths - is_pending, 1)
    ends = periods.calendar.times(periods.starts + periods.lengths - is_pending)
    pending = _get_rows_from(panel, find_ceiling_positions(panel.calendar, ends))
    state = replace(resampling, source_calendar=panel.calendar, pending_rows=_to_pending_rows(panel, pending))
    result = replace(
        mark_resampled(panel, state),
        calendar=periods.calendar,
        starts=periods.starts,
        offsets=offsets,
        values=values,
        seasons=periods.calendar.seasons
        if not panel.calendar.dtype.is_integer()
        else tuple(season / step_count for season in panel.seasons if season >= 2 * step_count),
        covariate_values=np.array(covariates) if covariates else panel.covariate_values,
        future=None,
        notes=(*panel.notes, *notes, *format_status_messages(panel, mask_to_flags(Flag.INSUFFICIENT_DATA, is_empty))),
    )
    result = trim_leading_nan(result.window(np.zeros_like(lengths), lengths))
    result = replace(result, future=_resample_future(panel, pending, periods.calendar))
    return reindex_events(result)


def _get_rows_from(panel: Panel, starts: IntArray) -> SortedRows:
    """Return each series' history from its position in `starts`: the value, then the covariates."""
    starts = np.clip(starts, panel.starts, panel.ends)
    row_counts = panel.ends - starts
    indices = concatenate_ranges(panel.offsets[:-1] + starts - panel.starts, row_counts)
    values = np.array([column[indices] for column in (panel.values, *panel.covariate_values)])
    return SortedRows(
        np.repeat(np.arange(len(panel)), row_counts), concatenate_ranges(starts, row_counts), indices, values
    )


def _to_pending_rows(panel: Panel, rows: SortedRows) -> pl.DataFrame:
    ids = panel.ids[rows.groups] if panel.ids.width else panel.ids
    return build_pending_rows(ids, panel.calendar.times(rows.positions), rows.values)


def build_pending_rows(ids: pl.DataFrame, times: pl.Series, values: FloatArray) -> pl.DataFrame:
    """Return rows for `ResamplingConfig.pending_rows`: the series' ids, the time, the value and the covariates."""
    columns = [*ids, times, *map(pl.Series, values)]
    return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])


def split_pending_rows(panel: Panel) -> tuple[pl.DataFrame, pl.Series, FloatArray]:
    """Return the arguments of `build_pending_rows`, with a row of values for each covariate of `panel`."""
    resampling, width = panel.layout.read_settings.resampling, panel.ids.width
    assert resampling is not None and resampling.pending_rows is not None
    columns = resampling.pending_rows.drop(PENDING_FLAG_COLUMN, strict=False).get_columns()
    ids = pl.DataFrame(dict(zip(panel.ids.columns, columns, strict=False)))
    values = np.full((1 + len(panel.covariates), len(columns[width])), np.nan)  # events are added last
    for row, column in zip(values, columns[width + 1 :], strict=False):
        row[:] = column.to_numpy()
    return ids, columns[width], values


def _resample_future(panel: Panel, pending: SortedRows, calendar: Calendar) -> FutureCovariates | None:
    """Aggregate the future covariates, together with those of the `pending` rows that precede them."""
    if (future := panel.future) is None:
        return None
    is_known = np.array([False, *(covariate.is_known for covariate in panel.covariates)])
    is_future = future.positions >= panel.ends[future.series]
    series = np.append(pending.groups, future.series[is_future])
    steps = np.append(pending.positions, future.positions[is_future])
    values = np.hstack([pending.values[is_known], future.values[:, is_future]])
    if not len(series):
        return None
    rows = aggregate_known_covariates(panel, series, calendar.locate(panel.calendar.times(steps))[0], values)
    return FutureCovariates(future.source, rows.groups, rows.positions, rows.values)


def aggregate_known_covariates(panel: Panel, series: IntArray, periods: IntArray, values: FloatArray) -> SortedRows:
    """Return one row of known covariates for each series and period. A series' rows must be in time order."""
    order = np.lexsort((periods, series))
    rules = [get_covariate_rule(covariate) for covariate in panel.covariates if covariate.is_known]
    return merge_duplicates(SortedRows(series[order], periods[order], order, values[:, order]), rules)


def get_covariate_rule(covariate: Covariate) -> str:
    return "first" if covariate.kind == "categorical" else "mean"


def get_source_covariates(panel: Panel) -> tuple[Covariate, ...]:
    """Return the covariates with the types that they have in unaggregated rows."""
    resampling = panel.layout.read_settings.resampling
    booleans = resampling.boolean_covariates if resampling else ()
    return tuple(
        replace(covariate, kind="boolean") if covariate.name in booleans else covariate
        for covariate in panel.covariates
    )


def mark_resampled(panel: Panel, resampling: ResamplingConfig | None) -> Panel:
    """Record `resampling` in the layout, and adapt the column types to aggregated values."""
    if resampling:
        booleans = tuple(covariate.name for covariate in panel.covariates if covariate.kind == "boolean")
        resampling = replace(resampling, boolean_covariates=booleans)
    layout = panel.layout  # a pandas period type would name the old frequency
    names = [name for name, dtype in layout.frame_schema.dtypes.items() if not str(dtype).startswith("period")]
    layout = replace(
        layout,
        frame_schema=layout.frame_schema.select_columns(names),
        read_settings=replace(layout.read_settings, resampling=resampling),
    )
    covariates = (
        replace(covariate, kind="numeric") if covariate.kind == "boolean" else covariate
        for covariate in panel.covariates
    )
    return replace(panel, layout=layout, covariates=tuple(covariates))


def _is_nested(source: Frequency, target: Frequency) -> bool:
    """Return whether every step of `source` lies within one period of `target`."""
    if isinstance(source, FiscalFrequency):
        return isinstance(target, FiscalFrequency)
    if isinstance(target, MonthlyFrequency) and not isinstance(source, MonthlyFrequency):
        return DAY % source.step == 0
    return (
        isinstance(target, MonthlyFrequency) == isinstance(source, MonthlyFrequency) and target.step % source.step == 0
    )
