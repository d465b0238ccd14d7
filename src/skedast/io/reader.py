"""`read`: convert any supported input to a validated Panel. All data enter the library here."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np
import polars as pl

from skedast.data.calendar import Calendar
from skedast.data.covariates import Covariate
from skedast.data.frames import DEFAULT_TIME_NAME, DEFAULT_VALUE_NAME
from skedast.data.grids import DAY, FixedFrequency
from skedast.data.panel import Panel, ReadSettings, TableLayout
from skedast.data.time_zones import has_transitions, parse_offset, to_local_clock
from skedast.errors import InputError, format_count, format_names
from skedast.io.alignment.duplicates import get_duplicate_rule, validate_no_conflicts
from skedast.io.alignment.event_log import aggregate_event_log, finalize_event_log, merge_equal_times
from skedast.io.alignment.future_covariates import attach_future_covariates, get_future_columns
from skedast.io.alignment.irregular_times import make_resampling_indexer
from skedast.io.alignment.periods import get_duration
from skedast.io.alignment.reindexing import build_panel, is_small_count_data
from skedast.io.alignment.resampling import get_covariate_rule, parse_resampling, resample_panel
from skedast.io.alignment.row_sorting import (
    DUPLICATE_RULES,
    RESAMPLE_HINT,
    find_repeated_rows,
    group_rows,
    merge_duplicates,
    sort_rows,
)
from skedast.io.alignment.sentinels import SentinelStatistics, mask_sentinels, select_numeric_columns
from skedast.io.alignment.static_covariates import attach_static_covariates
from skedast.io.ceiling_option import apply_ceiling, parse_ceiling
from skedast.io.effect_signs import apply_signs, parse_signs
from skedast.io.holidays import add_events, add_holidays
from skedast.io.layout.summary_rows import describe_total_series
from skedast.io.layout.wide_to_long import unpivot_periods
from skedast.io.parsing.covariate_columns import encode_covariate, infer_covariate
from skedast.io.parsing.multi_column_times import find_time_parts, join_time_parts
from skedast.io.parsing.number_parsing import (
    describe_number_conversions,
    infer_decimal_mark,
    read_numbers,
    sample_column,
)
from skedast.io.parsing.roles import STANDARD_TARGET_NAME, ColumnRoles, infer_roles, resolve_names
from skedast.io.parsing.stock_flags import fill_marked_targets, parse_stockout_column
from skedast.io.parsing.time_columns import MIN_ENCODED_DATE
from skedast.io.parsing.time_parsing import TIME_SUFFIX_PATTERN, TimeHints
from skedast.io.parsing.zoned_times import apply_timezone
from skedast.io.partition_consensus import reduce_across_partitions, sum_across_partitions
from skedast.io.read_options import (
    DataLike,
    ReadOptions,
    build_time_hints,
    parse_column_names,
    parse_seasons,
    parse_sentinels,
    validate_option_names,
    validate_optional_choice,
)
from skedast.io.stockouts import apply_stockouts, parse_stockout_options, set_stockout_periods
from skedast.io.table import UNNAMED_PREFIX, Table
from skedast.io.table_readers import FileOptions, read_events, read_future_table, read_stockouts, read_table
from skedast.numerics.arrays import FloatArray
from skedast.numerics.fork_guard import check_fork_safety

ABSENT_RULES = ("missing", "zero")
STAMPS = ("start", "end")


def read(data: DataLike, **options: Unpack[ReadOptions]) -> Panel:
    """Read time series into a Panel, inferring the column roles, the calendar and the seasonal periods.

    Every function that takes data also takes these options. An option that is omitted is inferred.

    Parameters
    ----------
    data : path, DataFrame, Series, Arrow table, 1-D array or Panel
        A CSV, Excel, Parquet or JSON Lines file, a directory of Parquet files, or pandas, Polars or Arrow data.
        With a Panel, only `future`, `signs`, `holidays`, `events`, `stockouts`, `stamp`, `season`, `ceiling`,
        `resample` and
        `how` apply.
    **options
        Any of the keywords below. Column names are a list, or a string with commas.
    id : str or list of str, optional
        The columns that identify a series.
    time : str, optional
        The time column, or the columns of its parts, such as "year,month".
    target : str or list of str, optional
        The columns to forecast. With several, each is a series.
    known : str or list of str, optional
        Covariates whose future values are known.
    past : str or list of str, optional
        Covariates that are observed only in the history.
    static : str or list of str, optional
        Covariates with one value for each series.
    future : path or DataFrame, optional
        Future values of known covariates, joined by id, time and column name.
    signs : dict or str, optional
        The direction of known covariates' effects, as {"price": "negative"} or "price=negative,promo=positive".
    holidays : str, optional
        An ISO country code with an optional subdivision, such as "US" or "DE-BY", whose public holidays to add.
    events : path or DataFrame, optional
        Past and future events for all series: a column of dates, and optionally one of names.
    out_of_stock : str, optional
        A column that is true, yes or positive where the item was out of stock. Those values become missing, unless
        they exceed the series' recent level.
    in_stock : str, optional
        The same for a column that is false, no or at most 0 there, such as the closing stock level.
    stockouts : path or DataFrame, optional
        The same for a table of periods: id columns, and a time or an inclusive `start` and `end`.
    stamp : {"start", "end"}, optional
        Which end of its period a time marks, for assigning `holidays`, `events` and `stockouts` to periods.
    season : float, str or list of float, optional
        Seasonal periods in steps, replacing those of the calendar. 1 or "none" means no seasonality.
    ceiling : float or "none", optional
        An upper bound of every series' forecasts, such as 1 for shares. "none" disables its inference.
    duplicates : {"sum", "mean", "first", "last"}, optional
        How to merge rows with different values for one series and time. By default they are an error.
    absent : {"missing", "zero"}, optional
        The value at a time with no row. The default is "zero" for small counts that are never 0 and for a summed
        event log, and otherwise "missing".
    resample : str or int, optional
        The period to aggregate to: "hour", "day", "week", "month", "quarter", "year", a multiple such as "15min",
        or a number of steps. Required for irregular times.
    how : {"sum", "mean", "min", "max", "first", "last"}, default "sum"
        The aggregation for `resample`.
    missing : float, str or list of float, optional
        Numbers that denote a missing value, such as -9999. "none" disables their inference.
    timezone : str, optional
        An IANA name or a UTC offset, in which naive times are interpreted and to which others are converted.
        With two zones, as in "UTC,Europe/Berlin", naive times are read in the first and converted to the second.
    time_format : str, optional
        A strptime format; or "excel", "%s", "ms" or "number" for spreadsheet days, epoch seconds, epoch
        milliseconds or plain integers.
    decimal : {"point", "comma"}, optional
        The decimal mark of numbers in text.
    dash : {"missing", "zero"}, optional
        The value of a cell that holds only a dash. By default it is missing, with a note.
    sheet : str or int, optional
        The name or number of a workbook's sheet.
    encoding : str, optional
        The encoding of a text file.
    separator : str, optional
        The field separator of a text file; "space" for columns aligned with spaces.

    Returns
    -------
    Panel
        The series, sorted and on one calendar. Its `notes` list what was merged, filled in or omitted.

    Raises
    ------
    InputError
        If the data or an option is invalid or ambiguous.

    Examples
    --------
    >>> import skedast as sk
    >>> import polars as pl
    >>> frame = pl.DataFrame({"month": ["2024-01", "2024-02", "2024-03", "2024-05"], "sales": [20, 31, 19, 22]})
    >>> panel = sk.read(frame)
    >>> panel.values.tolist()
    [20.0, 31.0, 19.0, nan, 22.0]
    >>> print(panel.calendar)
    monthly
    """
    return read_panel(data, options)


def read_panel(data: DataLike, options: ReadOptions, defers_resampling: bool = False) -> Panel:
    """Implement `read`. With `defers_resampling`, regular times stay on their own calendar, for `resample_panel`."""
    check_fork_safety()
    validate_option_names(options := options.copy())
    resampling = parse_resampling(options.pop("resample", None), options.pop("how", None))
    season, future = options.pop("season", None), options.pop("future", None)
    holidays, events = options.pop("holidays", None), options.pop("events", None)
    stamp = validate_optional_choice("stamp", options.pop("stamp", None), STAMPS)
    stockouts = options.pop("stockouts", None)
    if stamp and holidays is None and events is None and stockouts is None:
        raise InputError("`stamp` applies only to `holidays`, `events` and `stockouts`. Pass one of them, or omit it.")
    seasons = None if season is None else parse_seasons(season)
    signs = parse_signs(signs_option) if (signs_option := options.pop("signs", None)) else None
    ceiling = None if (ceiling_option := options.pop("ceiling", None)) is None else parse_ceiling(ceiling_option)
    future_table = read_future_table(future, options)
    if not isinstance(data, Panel):
        table = read_table(data, options=FileOptions.from_options(options))
        has_no_options = future_table is None and all(value is None for value in options.values())
        if has_no_options and (series := _try_read_plain_series(table)):
            data = series
        else:
            if resampling:
                options |= ReadOptions(resample=resampling.period, how=resampling.how)
            table, future_table = _normalize_time_layout(table, future_table, options)
            data = _build_panel_from_table(table, future_table, options)
    elif names := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{format_names(names)} cannot apply to a Panel. Pass it to sk.read with the source data.")
    panel: Panel = data if defers_resampling else resample_panel(data, resampling)
    stamp = stamp or ("start" if panel.layout.read_settings.resampling else None)
    panel = panel if seasons is None else replace(panel, seasons=seasons, has_explicit_seasons=True)
    has_stock_column = parse_stockout_options(options) is not None
    if has_stock_column or stockouts is not None:
        panel = apply_stockouts(set_stockout_periods(panel, read_stockouts(stockouts), stamp), has_stock_column)
    panel = panel if ceiling is None else apply_ceiling(panel, ceiling)
    if holidays is not None:
        panel = add_holidays(panel, holidays, stamp)
    if event_table := read_events(events):
        panel = add_events(panel, event_table, stamp)
    if signs:
        panel = apply_signs(panel, signs)
    return attach_future_covariates(panel, future_table) if future_table else panel


def _try_read_plain_series(table: Table) -> Panel | None:
    """Return the panel of an array or a Series with a default index and only valid values; otherwise None."""
    name, index, length = table.frame.columns[0], table.index, len(table.frame)
    has_default_index = index is None or (index[0], index[-1]) == (0, length - 1)
    if (
        table.frame.dtypes != [pl.Float64]
        or name not in (DEFAULT_VALUE_NAME, STANDARD_TARGET_NAME)
        or not has_default_index
    ):
        return None
    values = table.frame[name].to_numpy(writable=True)
    if not np.isfinite(values).all() or SentinelStatistics.from_values(values).detect_sentinels():
        return None
    calendar = Calendar(FixedFrequency(0, 1, is_temporal=False), pl.Int64())
    layout = TableLayout(table.name, (), DEFAULT_TIME_NAME, (name,), table.frame_schema.select_columns([]))
    starts, offsets = np.zeros(1, np.int64), np.array([0, length])
    return Panel(pl.DataFrame(), calendar, starts, offsets, values, (), layout, (), np.zeros((0, length)))


def _normalize_time_layout(
    table: Table, future_table: Table | None, options: ReadOptions
) -> tuple[Table, Table | None]:
    """Return both tables with their times in one column, and set `time` and `target` in `options` to new columns."""

    def find_columns(*roles: str) -> list[str]:
        names = (name for role in roles for name in parse_column_names(table, options.get(role)) or ())
        return [column for name in names if (column := table.find_column(name))]

    if not find_columns("time", "target"):
        table, value_name = unpivot_periods(table)
        options["target"] = options.get("target") or value_name
    time_columns = find_columns("time")
    if len(time_columns) == 1 and options.get("duplicates"):  # as when order lines are summed by day
        return table, future_table
    parts = find_time_parts(
        table, time_columns, find_columns("id", "target", "known", "past", "static", "out_of_stock", "in_stock")
    )
    if not parts or (not time_columns and options.get("time") not in (None, DEFAULT_TIME_NAME)):
        return table, future_table
    table, time_name = join_time_parts(table, parts, build_time_hints(options))
    options["time"] = time_name
    if future_table is not None and all(map(future_table.find_column, parts.values())):
        has_us_weeks = "week" in parts and table.frame[time_name].dt.weekday()[0] == 7
        hints = build_time_hints(options)._replace(has_us_weeks=has_us_weeks)
        future_table, _ = join_time_parts(
            future_table, {kind: future_table.resolve_column(name) for kind, name in parts.items()}, hints
        )
    return table, future_table


def _build_panel_from_table(table: Table, future_table: Table | None, options: ReadOptions) -> Panel:
    duplicates = validate_optional_choice("duplicates", options.get("duplicates"), DUPLICATE_RULES)
    absent = validate_optional_choice("absent", options.get("absent"), ABSENT_RULES)
    zone, source = options.get("timezone"), table.frame
    table, roles = _assign_roles(table, future_table, options, build_time_hints(options))
    assert roles.id is not None and roles.time is not None and roles.target is not None
    # Times that were parsed from text, or widened, are not cast back to their source type in results.
    keeps_dtype = roles.time in source and type(source[roles.time].dtype) is type(table.frame[roles.time].dtype)
    keeps_dtype &= not str(table.frame_schema.dtypes.get(roles.time)).startswith(("category", "dictionary"))
    if zone:
        table = apply_timezone(table, roles.time, str(zone), roles.id, roles.target)

    stockouts = parse_stockout_options(options, table)
    table = parse_stockout_column(table.strip_whitespace([*roles.known, *roles.past, *roles.static]), stockouts)
    covariates = tuple(infer_covariate(table, name, name in roles.known) for name in [*roles.known, *roles.past])
    values, infinite_count = read_value_matrix(table, roles.target, covariates)
    fill_marked_targets(values, len(roles.target), stockouts)
    sentinels = parse_sentinels(options.get("missing"))
    resampling = parse_resampling(options.get("resample"), options.get("how"))
    times, target_count = table.frame[roles.time], len(roles.target)
    make_indexer = None
    if resampling and isinstance(resampling.period, str) and times.dtype.is_temporal():
        make_indexer = partial(make_resampling_indexer, resampling, duplicates, target_count)
    else:
        table = table.add_notes(*mask_sentinels(select_numeric_columns(values, roles.target, covariates), sentinels))
    ids, groups = group_rows(table, list(roles.id))
    is_sparse = absent is not None or is_small_count_data(values[:target_count])
    conflict_hint = _format_conflict_hint(table, roles.time, suggests_resample=not resampling)
    validate_conflicts = partial(validate_no_conflicts, table, roles.time, ids, hint=conflict_hint)
    rows, time_index = sort_rows(
        table,
        roles.time,
        groups,
        values,
        is_sparse,
        None if duplicates or make_indexer else validate_conflicts,
        make_indexer,
    )
    calendar, event_log = time_index.calendar, time_index.event_log
    assert calendar is not None
    if make_indexer:  # sentinel inference depends on whether the rows are transactions
        columns = select_numeric_columns(rows.values, roles.target, covariates)
        table = table.add_notes(*mask_sentinels(columns, sentinels, resampling=event_log))

    rules = [duplicates or "first"] * target_count
    rules += [get_duplicate_rule(covariate, duplicates) for covariate in covariates]
    if event_log:
        rows = merge_equal_times(rows, times, rules) if duplicates else rows
        rules = [event_log.how] * target_count + [*map(get_covariate_rule, covariates)]
        merged = aggregate_event_log(rows, rules, target_count, time_index)
        absent = absent or ("zero" if event_log.sums_transactions else "missing")
        has_text_offset = not zone and calendar.zone and roles.time in table.zones
        if has_text_offset and get_duration(calendar.frequency) >= DAY and not has_transitions(calendar.zone):
            # The periods are plain dates. `Table.zones` keeps the offset, to convert later rows.
            times = to_local_clock(times, calendar.zone)
            table, calendar = table.with_columns(times), Calendar(calendar.frequency, times.dtype)
    else:
        if resampling and make_indexer and time_index.note and not duplicates:
            # Different times that were rounded to one position are aggregated, so only equal times conflict.
            validate_conflicts(replace(rows, positions=times.to_physical().to_numpy()[rows.source_indices]))
            rows = rows.filter_rows(~find_repeated_rows(rows))
            rules[:target_count] = [resampling.how] * target_count
        elif not duplicates:
            validate_conflicts(rows)
        merged = rows = merge_duplicates(rows, rules)

    layout = TableLayout(
        table.name,
        tuple(roles.id),
        roles.time,
        tuple(roles.target),
        table.frame_schema.select_columns([*roles.id, *[roles.time] * keeps_dtype]),
        options.get("time_format"),
        replace(
            _build_read_settings(table, source, roles.time, roles.target, options, duplicates), stockouts=stockouts
        ),
    )
    panel = build_panel(merged, ids, calendar, layout, covariates, absent)
    if event_log:
        panel = finalize_event_log(panel, rows, times, time_index)
    if roles.static:
        panel = attach_static_covariates(panel, table, roles.static, groups)

    notes = [*table.notes, *panel.notes]
    notes += [f"In {future_table.name}: {note}" for note in future_table.notes] if future_table else []
    has_inferred_integers = calendar.dtype.is_integer() and not options.get("time_format")
    if roles.is_row_order:
        notes.append("No column holds times, so the rows are taken in order, oldest first.")
    elif has_inferred_integers and calendar.frequency.to_ticks(panel.starts).min() >= MIN_ENCODED_DATE:
        notes.append(
            f"The times in {roles.time!r} are taken as plain numbers. If they denote dates, write them as "
            '2024-01-31, or pass `time_format="excel"` for spreadsheet days, or %s for seconds since 1970.'
        )
    notes += _describe_unused_columns(table, roles)
    if count := sum_across_partitions("merged rows", len(table.frame) - len(rows.groups)):
        notes.append(f"Merged {format_count(count, 'repeated row')}" + (f" by {duplicates}." if duplicates else "."))
    if count := sum_across_partitions("infinite values", infinite_count):
        notes.append(f"Took {format_count(count, 'infinite value')} as missing.")
    notes += [
        *describe_number_conversions(table.frame[name] for name in roles.target),
        *describe_total_series(panel.ids),
    ]
    end = reduce_across_partitions("panel end", lambda: int(panel.ends.max()), max)
    count = sum_across_partitions("trailing empty rows", np.count_nonzero(rows.positions >= end))
    if count and not roles.known and not event_log:
        notes.append(f"Left out {format_count(count, 'empty row')} after the last value.")
    if time_index.note:
        notes.append(time_index.note)
    return replace(panel, notes=tuple(notes))


def _format_conflict_hint(table: Table, time_name: str, suggests_resample: bool) -> str:
    """Return the remedies for conflicting rows that `read` has and an update lacks."""
    dtype = table.frame[time_name].dtype
    return (
        " Or name the columns that identify the series with `id`."
        + " If clocks went back then, pass `timezone`." * (dtype == pl.Datetime and not table.get_zone(time_name))
        + RESAMPLE_HINT * (suggests_resample and dtype.is_temporal())
    )


def _describe_unused_columns(table: Table, roles: ColumnRoles) -> list[str]:
    assigned = set(roles.assigned_columns)
    names = [name for name in table.frame.columns if name not in assigned]
    names = [name for name in names if not name.startswith(UNNAMED_PREFIX) or table.has_values(name)]
    note = f"Left out {format_names(names)}: a column is a covariate only if `known` or `past` names it."
    return [note] * bool(names)


def infer_table_roles(
    table: Table, future_table: Table | None, options: ReadOptions
) -> tuple[ColumnRoles, tuple[str, ...]] | None:
    """Return the roles that `read` would infer and its notes on them, or None unless one column holds the times."""
    if _normalize_time_layout(table, future_table, options.copy())[0] is not table:
        return None
    parsed, roles = _assign_roles(table, future_table, options, build_time_hints(options))
    return (
        (roles, (*parsed.notes, *_describe_unused_columns(table, roles))) if roles.time in table.frame.columns else None
    )


def _build_read_settings(
    table: Table, source: pl.DataFrame, time: str, targets: Iterable[str], options: ReadOptions, duplicates: str | None
) -> ReadSettings:
    """Return the settings for reading later rows. `source` is the frame of `table` before its times were parsed."""
    settings = FileOptions.from_options(options)._asdict() | {"missing": parse_sentinels(options.get("missing"))}
    if text_targets := [name for name in targets if table.frame[name].dtype == pl.String]:
        # The rows of a later update may be too few to infer the decimal mark.
        settings["decimal"] = settings["decimal"] or _find_applied_decimal_mark(table, text_targets)
    zones = options.get("timezone")
    settings["timezone"] = zones if "," in str(zones) else None  # a single zone is stored in the calendar
    if table.get_zone(time) is None:
        settings["timezone"] = table.zones.get(time)  # the zone of naive times, such as UTC for epoch times
        if not settings["timezone"] and time in source and isinstance(table.frame[time].dtype, pl.Datetime):
            settings["offsets"] = _find_utc_offsets(source[time])
    file_options = {name: value for name, value in settings.items() if value is not None}
    return ReadSettings("missing", duplicates, file_options, table.time_parts, bool(options.get("target")))


def _find_applied_decimal_mark(table: Table, names: list[str]) -> str | None:
    """Return the decimal mark that the text columns `names` were parsed with, if they or other columns imply one."""
    if mark := infer_decimal_mark(replace(table, frame=table.frame[names])):
        return mark
    name = next((name for name in names if sample_column(table.frame[name]).str.contains(r"\d[.,]\d").any()), None)
    if name and (mark := infer_decimal_mark(table)):
        with suppress(InputError):  # weak evidence from another column is not applied
            if read_numbers(replace(table, decimal=mark), name).equals(read_numbers(table, name)):
                return mark
    return None


def _find_utc_offsets(text: pl.Series) -> list[int] | None:
    """Return the distinct UTC offsets in seconds that the times in `text` are written with, if any."""
    if text.dtype != pl.String or not text.head(1).str.extract(TIME_SUFFIX_PATTERN, 2).count():
        return None
    suffixes = text.str.extract(TIME_SUFFIX_PATTERN, 2).drop_nulls().unique()
    return sorted({parse_offset(suffix) or 0 for suffix in suffixes})


def read_value_matrix(table: Table, names: Iterable[str], covariates: tuple[Covariate, ...]) -> tuple[FloatArray, int]:
    """Return the targets `names` and the covariates as a matrix (column, row), and the count of infinities.

    Infinities become NaN.
    """
    targets = [read_numbers(table, name) for name in names]
    values = np.empty((len(targets) + len(covariates), len(table.frame)))
    for row, target in zip(values, targets, strict=False):
        np.concatenate([chunk.to_numpy() for chunk in target.get_chunks()], out=row)
    for row, covariate in zip(values[len(targets) :], covariates, strict=True):
        row[:] = encode_covariate(table, covariate)
    infinite_count = np.count_nonzero(is_infinite := np.isinf(values))
    values[is_infinite] = np.nan
    return values, int(infinite_count)


def _assign_roles(
    table: Table, future_table: Table | None, options: ReadOptions, hints: TimeHints
) -> tuple[Table, ColumnRoles]:
    ids, targets, known, past, static = (
        parse_column_names(table, options.get(role)) for role in ("id", "target", "known", "past", "static")
    )
    if (stockouts := parse_stockout_options(options, table)) and stockouts.column:
        past = [*(name for name in past or () if table.find_column(name) != stockouts.column), stockouts.column]
    roles = resolve_names(table, ColumnRoles(ids, options.get("time"), targets, known or (), past or (), static or ()))
    if future_table is None:
        return infer_roles(table, roles, hints)

    # The future table's columns are covariates, except for its ids and time, and targets that it leaves empty.
    by_casefold = {name.casefold(): name for name in table.frame.columns}
    future_columns = get_future_columns(future_table, roles.assigned_columns)
    if unknown := [
        name for name in future_columns if future_table.has_values(name) and name.casefold() not in by_casefold
    ]:
        raise future_table.make_error(
            f"{format_names(unknown)} is not a column of {table.name}. Use the same names in both."
        )
    has_future_values = {
        by_casefold[name.casefold()]: future_table.has_values(name)
        for name in future_columns
        if name.casefold() in by_casefold
    }
    table, inferred = infer_roles(table, roles, hints)
    candidates = inferred.target or ()
    targets = [name for name in candidates if name not in has_future_values]
    targets = targets or [name for name in candidates if not has_future_values[name]]
    if not targets:
        raise future_table.make_error(
            f"it has values for {format_names(candidates)}, which leaves nothing to forecast. Specify `target`."
        )
    assigned = [*(inferred.id or ()), inferred.time, *targets]
    known = [name for name in has_future_values if name not in assigned and table.has_values(name)]
    return table, replace(inferred, target=targets, known=[*roles.known, *known])
