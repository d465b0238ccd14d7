"""Public holidays and user-defined events, as known covariates that need no future table."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from skedast.data.calendar import to_epoch_ticks
from skedast.data.covariates import MAX_CATEGORIES, Covariate
from skedast.data.events import EPOCH, UNBOUNDED_DAY_RANGE, build_event_schedule, has_multiday_steps, infer_stamp
from skedast.data.grids import DAY, MonthlyFrequency
from skedast.data.panel import Panel
from skedast.data.time_zones import parse_offset, to_local_clock
from skedast.errors import InputError, format_count, format_names, make_unknown_name_error
from skedast.io.parsing.time_columns import is_time_column
from skedast.io.parsing.time_parsing import TimeHints
from skedast.io.parsing.zoned_times import parse_time_column
from skedast.io.partition_consensus import reduce_across_partitions
from skedast.io.table import Table
from skedast.numerics.arrays import IntArray, concatenate_ranges

HOLIDAY_COLUMN, EVENT_COLUMN = "holiday", "event"
# Observed, substituted and one-off days off are each too rare to estimate, so they share one name.
OBSERVED_HOLIDAY = "Observed holiday"
WORKING_WEEKEND = "Working weekend day"  # in exchange for a substituted day off
RECURRENCE_YEARS = 5  # loaded before the history, so that a holiday in its final year counts as recurring
ESTIMATED_SUFFIX = re.compile(r"\s*\(estimated\)")

type EventOccurrences = tuple[tuple[int, str], ...]  # (days since 1970, name)


def add_holidays(panel: Panel, location: object, stamp: str | None) -> Panel:
    _validate_temporal_calendar(panel, "holidays")
    location = str(location).strip()
    first_year, last_year = panel.calendar.get_clock_times(
        _get_history_positions(panel)[[0, -1]] - np.array([1, 0])
    ).dt.year()
    panel = replace(panel, notes=panel.notes + _describe_regional_holidays(location, last_year))
    return _add_event_covariate(panel, HOLIDAY_COLUMN, *_load_holidays(location, first_year), stamp)


def add_events(panel: Panel, table: Table, stamp: str | None) -> Panel:
    """Return `panel` with the events in `table`, which has a column of dates and optionally one of names."""
    _validate_temporal_calendar(panel, "events")
    table = table.drop_empty_rows()
    time_names = [column.name for column in table.frame if is_time_column(column)]
    other_names = [name for name in table.frame.columns if name not in time_names]
    is_name = [
        name not in panel.layout.id and table.frame[name].dtype in (pl.String, pl.Categorical, pl.Enum)
        for name in other_names
    ]
    if len(time_names) != 1 or is_name not in ([], [True]):
        raise table.make_error(
            f"expected one column of days and at most one of names, got {format_names(table.frame.columns)}. "
            "Events apply to every series; name one that does not with `known`."
        )
    table = parse_time_column(table, time_names[0], TimeHints())
    times, zone = table.frame[time_names[0]], table.get_zone(time_names[0])
    # Midnights in a fixed offset denote their own dates, whatever offset the history has then.
    is_date = parse_offset(zone or "") is not None and not (to_epoch_ticks(times, True, zone) % DAY).any()
    times = to_local_clock(times, zone if is_date else panel.calendar.zone or zone)
    names = (
        table.frame[other_names[0]].cast(pl.String).fill_null(EVENT_COLUMN)
        if other_names
        else [EVENT_COLUMN] * len(times)
    )
    if (count := len(set(names))) > MAX_CATEGORIES:
        problem = f"it has {count:,} names; the limit is {MAX_CATEGORIES:,}. Give similar events one name."
        raise table.make_error(problem, other_names[0])
    occurrences = zip((to_epoch_ticks(times, on_local_clock=True) // DAY).tolist(), names, strict=True)
    return _add_event_covariate(panel, EVENT_COLUMN, tuple(occurrences), UNBOUNDED_DAY_RANGE, stamp)


def reindex_events(panel: Panel) -> Panel:
    """Recompute the event covariates of a resampled `panel`, whose times are the starts of their periods."""
    for covariate in panel.covariates:
        if events := covariate.events:
            panel = _add_event_covariate(panel, covariate.name, events.occurrences, events.day_range, "start")
    return panel


def _get_history_positions(panel: Panel) -> IntArray:
    """Return every position from the first to the last, over all partitions."""
    start = reduce_across_partitions("panel start", lambda: int(panel.starts.min()), min)
    return np.arange(start, reduce_across_partitions("panel end", lambda: int(panel.ends.max()), max))


def _validate_temporal_calendar(panel: Panel, option: str) -> None:
    if panel.calendar.dtype.is_integer():
        raise InputError(
            f"In {panel.layout.source}: the times in {panel.layout.time!r} are plain numbers, so no day "
            f"falls in them. Write them as dates, or omit `{option}`."
        )


def _add_event_covariate(
    panel: Panel, name: str, occurrences: EventOccurrences, day_range: tuple[int, int], stamp: str | None
) -> Panel:
    """Append the events as the last covariate, or replace the event covariate called `name`."""
    calendar, layout, positions = panel.calendar, panel.layout, concatenate_ranges(panel.starts, panel.lengths)
    history = _get_history_positions(panel)
    events = build_event_schedule(occurrences, day_range, calendar, stamp or infer_stamp(calendar), history)
    columns = [covariate.name for covariate in (*panel.covariates, *panel.static) if not covariate.events]
    noun, name = name, name + "_" * (name in (*columns, *layout.id, layout.time, *layout.target))
    added = Covariate(name, True, "categorical", events.categories, events)
    covariates = {covariate.name: covariate for covariate in panel.covariates} | {name: added}
    values = dict(zip(covariates, panel.covariate_values[: len(panel.covariates)], strict=False))
    values[name] = events.get_codes(calendar, positions)
    future = panel.future
    if future and len(covariates) > len(panel.covariates):
        future = replace(future, values=np.vstack([future.values, np.full(len(future.series), np.nan)]))

    notes = []
    is_monthly = isinstance(calendar.frequency, MonthlyFrequency) and calendar.frequency.step == 1
    if stamp is None and has_multiday_steps(calendar) and not is_monthly:
        notes.append(
            f"Each time is taken as the {events.stamp} of its period, and each {noun} counts for the period "
            f'that contains it. If that is wrong, pass `stamp="{"start" if events.stamp == "end" else "end"}"`.'
        )
    last_day = to_epoch_ticks(calendar.get_clock_times(history[-1:]), on_local_clock=True)[0] // DAY
    upcoming = (event for day, event in events.occurrences if noun == EVENT_COLUMN or last_day < day <= last_day + 366)
    notes += _describe_unseen_events(noun, set(upcoming) - set(events.names))
    return replace(
        panel,
        covariates=tuple(covariates.values()),
        covariate_values=np.array(list(values.values())),
        future=future,
        notes=tuple(dict.fromkeys([*panel.notes, *notes])),
    )


def _describe_unseen_events(noun: str, names: Iterable[str]) -> list[str]:
    unseen = sorted(names)
    note = f"Left out {format_count(len(unseen), noun)} that the history lacks: {format_names(unseen, 3)}."
    return [note] if unseen else []


@lru_cache(maxsize=16)
def _load_holidays(location: str, first_year: int) -> tuple[EventOccurrences, tuple[int, int]]:
    """Return the holidays from `first_year` to the last year that is supported, and the range of days covered."""
    observed, nominal = _load_holiday_calendars(location)
    years = []
    for year in range(max(first_year - RECURRENCE_YEARS, nominal.start_year), nominal.end_year + 1):
        with warnings.catch_warnings(record=True) as caught:  # `holidays` warns of years outside its lunar tables
            warnings.simplefilter("always")
            for calendar in (observed, nominal):
                calendar.get(date(year, 1, 1))
        years += [] if any(warning.category is UserWarning for warning in caught) else [year]
    if not years or years[-1] < first_year:
        raise InputError(f"No holidays of {location} are known from {first_year} on. List them with `events`.")
    name_years = {(name, day.year) for day in nominal for name in _get_holiday_names(nominal, day)}
    year_counts = Counter(name for name, _ in name_years)
    occurrences = [(day, WORKING_WEEKEND) for day in observed.weekend_workdays]
    for day in observed:
        recurring_names = [name for name in _get_holiday_names(observed, day) if year_counts[name] > 1]
        occurrences += [(day, name) for name in recurring_names or [OBSERVED_HOLIDAY]]
    day_range = (date(years[0], 1, 1) - EPOCH).days, (date(years[-1], 12, 31) - EPOCH).days
    return tuple(((day - EPOCH).days, name) for day, name in occurrences), day_range


def _get_holiday_names(calendar: Any, day: date) -> list[str]:
    return [ESTIMATED_SUFFIX.sub("", name) for name in calendar.get_list(day)]


@lru_cache(maxsize=16)
def _describe_regional_holidays(location: str, year: int) -> tuple[str, ...]:
    """Return a note on the holidays of `year` that most subdivisions have and the national list lacks."""
    import holidays

    national = _load_holiday_calendars(location)[1]
    if national.subdiv:
        return ()
    counts = Counter[str]()
    with warnings.catch_warnings(action="ignore"):  # `year` may be outside the lunar tables
        for subdivision in national.subdivisions:
            regional = holidays.country_holidays(
                national.country, subdivision, year, observed=False, language=national.language
            )
            extra_days = (day for day in regional if day not in national)
            counts.update({name for day in extra_days for name in _get_holiday_names(regional, day)})
    names = sorted(name for name, count in counts.items() if 2 * count > len(national.subdivisions))
    note = (
        f"The national holidays of {national.country} omit {format_names(names)}, which most of its subdivisions "
        f'have. To include them, add one of {format_names(national.subdivisions)}, as in `holidays="'
        f'{national.country}-{next(iter(national.subdivisions), "")}"`.'
    )
    return (note,) if names else ()


def _load_holiday_calendars(location: str) -> list[Any]:
    """Return the calendars with and without observed days, with English names in any locale."""
    import holidays

    country, _, subdivision = location.upper().partition("-")
    try:
        if not re.fullmatch(r"[A-Z]{2,3}", country):
            raise NotImplementedError
        national = holidays.country_holidays(country)
    except NotImplementedError:
        raise InputError(
            f"Unknown country {location!r} for `holidays`. Pass one ISO 3166 code, such as US, optionally with a "
            "subdivision, such as DE-BY."
        ) from None
    subdivisions = {name.upper(): name for name in national.subdivisions}
    if subdivision and subdivision not in subdivisions:
        raise make_unknown_name_error(f"{country} subdivision", subdivision, national.subdivisions, "holidays")
    language = "en_US" if "en_US" in national.supported_languages else national.default_language
    return [
        holidays.country_holidays(country, subdivisions.get(subdivision), observed=observed, language=language)
        for observed in (True, False)
    ]
