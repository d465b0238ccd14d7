"""Notes and errors for known covariates that are missing within a forecast horizon."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import Flag, merge_flags
from skedast.errors import InputError, format_count, format_names
from skedast.numerics.arrays import BoolArray, IntArray


class MissingCounts(NamedTuple):
    """Missing values over the horizon. The arrays have an entry per known covariate other than events."""

    cell_count: int  # origins x steps
    counts: IntArray
    first_positions: IntArray  # undefined where the count is 0

    @staticmethod
    def merge(parts: Sequence[MissingCounts]) -> MissingCounts:
        cell_counts, counts, first_positions = zip(*parts, strict=True)
        return MissingCounts(sum(cell_counts), np.sum(counts, axis=0), np.min(first_positions, axis=0))


def find_missing_covariates(panel: Panel, origins: Origins, horizon: int) -> BoolArray:
    """Return a mask (covariate, origin, step) of missing values, for the known covariates other than events."""
    is_tabular = np.array([not covariate.events for covariate in panel.covariates if covariate.is_known], bool)
    if not is_tabular.any():
        return np.zeros((0, len(origins.series), horizon), bool)
    return np.isnan(panel.get_future_covariates(origins.series, origins.lengths, horizon))[is_tabular]


def count_missing_covariates(panel: Panel, origins: Origins, horizon: int) -> MissingCounts:
    is_missing = find_missing_covariates(panel, origins, horizon)
    covariates, rows, steps = np.nonzero(is_missing)
    first_positions = np.full(len(is_missing), np.iinfo(np.int64).max)
    positions = panel.starts[origins.series[rows]] + origins.lengths[rows] + steps
    np.minimum.at(first_positions, covariates, positions)
    counts = np.bincount(covariates, minlength=len(is_missing))
    return MissingCounts(len(origins.series) * horizon, counts, first_positions)


def flag_missing_covariates(flags: IntArray, panel: Panel, origins: Origins, horizon: int) -> IntArray:
    """Return `flags` with FUTURE_IMPUTED set for exactly the series that lack a known covariate in the horizon."""
    imputed = np.zeros_like(flags)
    imputed[origins.series[find_missing_covariates(panel, origins, horizon).any(axis=(0, 2))]] = Flag.FUTURE_IMPUTED
    return merge_flags(flags & ~int(Flag.FUTURE_IMPUTED), imputed)


def validate_future(panel: Panel, missing: MissingCounts) -> None:
    """Raise InputError if a known covariate has no value for any series at any step."""
    for name, count, position in zip(
        _get_tabular_covariate_names(panel), missing.counts, missing.first_positions, strict=True
    ):
        if count == missing.cell_count:
            raise InputError(
                f"In {panel.future.source if panel.future else panel.layout.source}: the known covariate "
                f"{name!r} has no value at {panel.calendar.format_position(position)} or later in the horizon. "
                "Pass its values as `future`, or name it with `past`."
            )


def describe_missing_covariates(panel: Panel, missing: MissingCounts) -> tuple[str, ...]:
    if not missing.counts.any():
        return ()
    names = format_names(
        name for name, count in zip(_get_tabular_covariate_names(panel), missing.counts, strict=True) if count
    )
    return (
        f"Imputed {format_count(int(missing.counts.sum()), 'missing value')} of {names} in the horizon, first at "
        f"{panel.calendar.format_position(int(missing.first_positions.min()))}. The intervals there are wider.",
    )


def describe_expired_holidays(panel: Panel, history_end: int, horizon_end: int) -> tuple[str, ...]:
    """Return a note on the holidays whose listed dates end before the year of position `horizon_end`."""
    notes = []
    for events in (covariate.events for covariate in panel.covariates if covariate.events):
        positions = np.array([history_end, horizon_end])
        history_year, horizon_year = panel.calendar.get_clock_times(positions).dt.year()
        # A holiday that ended before both the history's last year and today was abolished.
        relevant_years = range(min(history_year, date.today().year), horizon_year)
        final_years = {name: year for name, year in events.find_final_years().items() if year in relevant_years}
        if final_years:
            notes.append(
                f"The holiday calendar has no dates after {max(final_years.values())} for "
                f"{format_names(final_years, 3)}, so the forecast omits them. List later dates with `events`."
            )
    return tuple(notes)


def _get_tabular_covariate_names(panel: Panel) -> list[str]:
    return [covariate.name for covariate in panel.covariates if covariate.is_known and not covariate.events]
