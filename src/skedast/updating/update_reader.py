"""Read new rows with a fit's layout and calendar. Nothing is inferred, so a single row is enough."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.data.calendar import to_epoch_ticks
from skedast.data.covariates import Covariate
from skedast.data.frames import DEFAULT_TIME_NAME, DEFAULT_VALUE_NAME, FrameSchema
from skedast.data.panel import Panel, StockoutSettings
from skedast.data.status import MAX_VALUE_MAGNITUDE
from skedast.errors import InputError, format_count, format_names
from skedast.io.alignment.duplicates import get_duplicate_rule, validate_no_conflicts
from skedast.io.alignment.irregular_times import locate_periods
from skedast.io.alignment.row_sorting import (
    SortedRows,
    find_first_conflict,
    find_repeated_rows,
    group_rows,
    merge_duplicates,
)
from skedast.io.alignment.sentinels import SentinelStatistics, mask_sentinels, select_numeric_columns
from skedast.io.layout.wide_to_long import unpivot_periods
from skedast.io.parsing.covariate_columns import encode_covariate
from skedast.io.parsing.multi_column_times import join_time_parts
from skedast.io.parsing.roles import ColumnRoles, infer_ids_and_targets
from skedast.io.parsing.stock_flags import fill_marked_targets, parse_stockout_column
from skedast.io.parsing.time_columns import is_time_column
from skedast.io.parsing.time_parsing import TimeHints
from skedast.io.read_options import DataLike
from skedast.io.reader import read_value_matrix
from skedast.io.table import UNNAMED_PREFIX, Table
from skedast.io.table_readers import FileOptions, read_table
from skedast.numerics.arrays import FloatArray
from skedast.updating.update_timestamps import (
    locate_update_rows,
    resolve_ambiguous_times,
    resolve_time_column,
    validate_time_jumps,
    validate_year_jumps,
)

UTC_OFFSET_PATTERN = r"(?:Z|UTC|[-+]\d\d:?\d\d)\s*$"


class UpdateBatch(NamedTuple):
    ids: pl.DataFrame  # one row per series in the batch, with the panel's column names
    rows: SortedRows  # the groups index `ids`; the values are the target and then the covariates
    static_values: FloatArray  # (static covariate, series)
    targets: tuple[str, ...]  # the panel's, and any new columns of a wide table
    missing_covariates: tuple[str, ...]  # the covariates that have no column
    table: Table


def read_update_batch(
    panel: Panel, data: DataLike, file_options: FileOptions, duplicates: str | None, sentinels: list[float] | None
) -> UpdateBatch:
    """Read `data` with the fit's file options under `file_options`; if that fails, with `file_options` alone."""
    saved_options = FileOptions.from_options(panel.layout.read_settings.file_options)
    combined = saved_options._replace(
        **{name: value for name, value in file_options._asdict().items() if value is not None}
    )
    duplicates = duplicates or panel.layout.read_settings.duplicates
    sentinels = panel.layout.read_settings.file_options.get("missing") if sentinels is None else sentinels
    if isinstance(data, Panel):
        data = _convert_panel_to_rows(data, panel.layout.read_settings.stockouts)
    try:
        return _parse_update_table(panel, read_table(data, "the new rows", combined), duplicates, sentinels)
    except InputError:
        if combined == file_options or str(data) == "-":
            raise
    return _parse_update_table(panel, read_table(data, "the new rows", file_options), duplicates, sentinels)


def _convert_panel_to_rows(data: Panel, stockouts: StockoutSettings | None) -> pl.DataFrame:
    """Return the rows of `data`. A Panel has no stockout column, so its missing values mark the stockouts."""
    frame = replace(data, layout=replace(data.layout, frame_schema=FrameSchema())).to_frame()
    if stockouts is None or stockouts.column is None or stockouts.column in frame:
        return frame
    is_marked = pl.col(data.value_name).is_null() & (len(data.layout.target) == 1)  # a wide row has a single flag
    return frame.with_columns((is_marked ^ stockouts.marks_availability).alias(stockouts.column))


def has_transaction_rows(panel: Panel) -> bool:
    """Return whether `panel` was resampled from rows of which several may have the same series and time.

    They may in an event log, and in a table at the period's own frequency, which has nothing else to aggregate.
    """
    if (resampling := panel.layout.read_settings.resampling) is None:
        return False
    source = resampling.source_calendar
    return source is None or source.frequency.step == panel.calendar.frequency.step


def _parse_update_table(
    panel: Panel, table: Table, duplicates: str | None, sentinels: list[float] | None
) -> UpdateBatch:
    layout = panel.layout
    table = _rename_to_fit_columns(panel, _reshape_to_fit_layout(panel, table))
    is_naive, table = _has_naive_timestamps(panel, table), resolve_time_column(panel, table)
    if table.frame.is_empty():
        raise table.make_error("there are no rows of data.")
    targets, table = _select_target_columns(panel, table)
    absent = tuple(item.name for item in panel.covariates if not item.events and item.name not in table.frame)
    ids, groups = group_rows(table, list(layout.id))  # first, since an id may be a static covariate too
    if (stockouts := layout.read_settings.stockouts) and stockouts.column in absent:
        raise table.make_error(
            f"the fit marks stockouts with {stockouts.column!r}. Add the column; a cell may be empty."
        )
    table = _mask_unseen_categories(parse_stockout_column(table, stockouts), (*panel.covariates, *panel.static))
    values, infinite = read_value_matrix(table, targets, panel.covariates)
    fill_marked_targets(values, len(targets), stockouts)
    table = table.add_notes(*_mask_sentinel_values(panel, values, targets, sentinels))
    is_too_large = np.abs(values[: len(targets)]) > MAX_VALUE_MAGNITUDE
    values[: len(targets)][is_too_large] = np.nan
    if invalid := infinite + int(is_too_large.sum()):
        table = table.add_notes(f"Took {format_count(invalid, 'value')} beyond {MAX_VALUE_MAGNITUDE:g} as missing.")
    has_value = np.logical_or.reduce(~np.isnan(values[: len(targets)]))
    if resampling := layout.read_settings.resampling:
        rounded, positions, is_kept = locate_periods(panel, table.frame[layout.time])
        if closed_count := int(np.count_nonzero(has_value & ~is_kept)):
            table = table.add_notes(f"Left out {format_count(closed_count, 'row')} in periods that the calendar skips.")
    else:
        positions, is_kept, table = locate_update_rows(panel, table, has_value, duplicates)
    validate_time_jumps(panel, table, positions, has_value & is_kept)
    validate_year_jumps(panel, table, positions, has_value & is_kept)

    if resampling:  # `aggregate_new_rows` forms the periods, so here rows repeat only if their times do
        positions, is_naive = to_epoch_ticks(table.frame[layout.time], on_local_clock=False), False
    order = np.lexsort((positions, groups))
    rows = SortedRows(groups[order], positions[order], order, values[:, order]).filter_rows(is_kept[order])
    keeps_repeats = False
    if resampling and not duplicates and has_transaction_rows(panel):
        # At regular times, identical rows alone suggest a repeated export.
        keeps_repeats = resampling.source_calendar is None or find_first_conflict(rows) is not None
    if not duplicates and not keeps_repeats:
        validate_no_conflicts(table, layout.time, ids, rows)
        if resampling:  # a reading that is sent again within the jitter tolerance counts once
            ticks = to_epoch_ticks(rounded, on_local_clock=False)[rows.source_indices]
            is_resent = find_repeated_rows(replace(rows, positions=ticks)) & ~find_repeated_rows(rows)
            rows = rows.filter_rows(~is_resent)
    rules = [duplicates or "first"] * len(targets)
    rules += [get_duplicate_rule(covariate, duplicates) for covariate in panel.covariates]
    merged, count = rows if keeps_repeats else merge_duplicates(rows, rules), max(len(ids), 1)
    if repeat_count := len(rows.groups) - len(merged.groups):
        table = table.add_notes(
            f"Merged {format_count(repeat_count, 'repeated row')}{f' by {duplicates}' * bool(duplicates)}."
        )
    static = np.full((len(panel.static), count), np.nan)
    for covariate, by_group in zip(panel.static, static, strict=True):
        column = encode_covariate(table, covariate)
        by_group[groups[~np.isnan(column)]] = column[~np.isnan(column)]

    if len(layout.target) > 1:  # each column is a series
        names = pl.DataFrame({panel.ids.columns[-1]: targets})
        ids = names.join(ids, how="cross", maintain_order="left_right") if ids.width else names
        ids, static = ids[panel.ids.columns], np.tile(static, len(targets))
        merged = merged.unpivot_targets(len(targets), count)
    if is_naive and len(merged.groups):
        merged = resolve_ambiguous_times(panel, ids, merged)
    all_targets = tuple(dict.fromkeys([*layout.target, *targets]))
    return UpdateBatch(ids, merged, static, all_targets, absent, table)


def _mask_sentinel_values(
    panel: Panel, values: FloatArray, targets: list[str], sentinels: list[float] | None
) -> list[str]:
    extremes = np.concatenate([panel.minima, panel.maxima])
    history = [*[extremes] * len(targets), *panel.covariate_values[: len(panel.covariates)]]
    statistics = [
        SentinelStatistics.from_values(column)
        for _, column in select_numeric_columns(history, targets, panel.covariates)
    ]
    columns = select_numeric_columns(values, targets, panel.covariates)
    return mask_sentinels(columns, sentinels, statistics, panel.layout.read_settings.resampling)


def _reshape_to_fit_layout(panel: Panel, table: Table) -> Table:
    """Return `table` with its times in one column and, for a wide fit, one column per series."""
    layout, parts = panel.layout, panel.layout.read_settings.time_parts
    if len(layout.target) > 1 and {*panel.ids.columns, layout.time, DEFAULT_VALUE_NAME} <= set(table.frame.columns):
        if table.frame.select(*panel.ids.columns, layout.time).is_duplicated().any():
            raise table.make_error("a series has several rows for one time. Keep one of them.")
        return replace(
            table, frame=table.frame.pivot(panel.ids.columns[-1], values=DEFAULT_VALUE_NAME), source_rows=None
        )
    if not any(map(table.find_column, (layout.time, *layout.target, *parts.values()))):
        table, value = unpivot_periods(table)
        id_names = set(map(table.find_column, layout.id))
        other_names = [name for name in table.frame.columns if name not in id_names]
        if (
            value is None
            and len(other_names) == 1
            and layout.target == (DEFAULT_VALUE_NAME,)
            and any(map(str.isdigit, other_names[0]))
        ):
            period = pl.repeat(other_names[0], len(table.frame), eager=True)
            frame = table.frame.rename({other_names[0]: DEFAULT_VALUE_NAME})
            table = replace(table, frame=frame.with_columns(period.alias(layout.time)))
    if parts and all(map(table.find_column, parts.values())):
        columns = {kind: table.resolve_column(name) for kind, name in parts.items()}
        hints = TimeHints(layout.time_format, has_us_weeks=panel.calendar.has_us_weeks)
        table, _ = join_time_parts(table, columns, hints)
    return table


def _rename_to_fit_columns(panel: Panel, table: Table) -> Table:
    """Rename columns to the fit's names. A Series or an array may have no names, so its columns match by type."""
    layout = panel.layout
    expected = [*layout.id, layout.time, *layout.target]
    expected += [covariate.name for covariate in (*panel.covariates, *panel.static) if not covariate.events]
    names = {table.resolve_column(name): name for name in layout.id}
    names |= {actual: name for name in expected if (actual := table.find_column(name))}
    unmatched = [column for column in table.frame if column.name not in names]
    if layout.time not in names.values():
        time_names = [column.name for column in unmatched if column.name == DEFAULT_TIME_NAME or is_time_column(column)]
        names |= {time_names[0]: layout.time} if len(time_names) == 1 else {}
    unmatched = [column for column in unmatched if column.name not in names]
    if not layout.id and len(layout.target) == len(unmatched) == 1 and layout.target[0] not in names.values():
        names |= (
            {unmatched[0].name: layout.target[0]} if DEFAULT_VALUE_NAME in (unmatched[0].name, layout.target[0]) else {}
        )
    dtypes = {names.get(name, name): dtype for name, dtype in table.frame_schema.dtypes.items()}
    zones = {names.get(name, name): zone for name, zone in table.zones.items()}
    table = replace(
        table, frame=table.frame.rename(names), frame_schema=replace(table.frame_schema, dtypes=dtypes), zones=zones
    )
    return table.strip_whitespace(
        [name for name in expected[len(layout.id) + 1 + len(layout.target) :] if name in table.frame]
    )


def _select_target_columns(panel: Panel, table: Table) -> tuple[list[str], Table]:
    """Return the target columns. A wide table may omit series, and may add some unless the fit had `target`."""
    layout = panel.layout
    covariates = [column.name for column in (*panel.covariates, *panel.static) if column.name in table.frame]
    targets = [name for name in layout.target if name in table.frame]
    if not targets:
        table.resolve_column(layout.target[0])
    named = {*layout.id, layout.time, *targets, *covariates}
    others = [name for name in table.frame.columns if name not in named and not name.startswith(UNNAMED_PREFIX)]
    if others and len(layout.target) > 1 and not layout.read_settings.has_explicit_targets:
        inferred = infer_ids_and_targets(table, ColumnRoles(layout.id, layout.time, known=covariates))[1].target
        targets += [name for name in others if name in (inferred or ()) and table.has_values(name)]
    if unused := [name for name in others if name not in targets]:
        table = table.add_notes(f"Left out {format_names(unused)}, which the fit does not use.")
    return targets, table


def _has_naive_timestamps(panel: Panel, table: Table) -> bool:
    """Return whether the times of `table` have no zone, while the fit's calendar counts elapsed time in one."""
    if panel.calendar.on_local_clock or panel.layout.time not in table.frame:
        return False
    if "timezone" in panel.layout.read_settings.file_options:  # they are written in another zone
        return False
    column = table.frame[panel.layout.time]
    if column.dtype == pl.String:
        return not column.str.contains(UTC_OFFSET_PATTERN).any()
    return isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone is None


def _mask_unseen_categories(table: Table, covariates: tuple[Covariate, ...]) -> Table:
    """Add a null column for each absent covariate, and set the categories that the fit lacks to null."""
    for covariate in (item for item in covariates if not item.events):
        if covariate.name not in table.frame:
            table = table.with_columns(pl.repeat(None, len(table.frame), eager=True).alias(covariate.name))
        elif covariate.kind == "categorical":
            text = table.frame[covariate.name].cast(pl.String)
            if (is_new := ~text.is_in(covariate.categories).fill_null(True)).any():
                names = format_names(text.filter(is_new).unique(maintain_order=True), 3)
                table = table.with_columns(text.set(is_new, None)).add_notes(
                    f"The fit has not seen {names} in {covariate.name!r}, so that counts as unknown. "
                    "Refit to estimate its effect."
                )
    return table
