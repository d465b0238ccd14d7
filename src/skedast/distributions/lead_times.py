"""The number of steps that a total sums: one for all series, or a lead time for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.io.read_options import DataLike
from skedast.io.series_keys import join_series_values, parse_series_mapping
from skedast.io.table import Table
from skedast.io.table_readers import read_table
from skedast.numerics.arrays import IntArray
from skedast.validation import validate_integer

type StepsLike = int | Mapping[Any, int] | DataLike | LeadTimes

STEP_COLUMN_NAMES = ("steps", "lead_time", "lead", "leadtime")


@dataclass(frozen=True)
class LeadTimes:
    """Step counts that are not yet matched to a panel, so that one value serves every block of series."""

    keyword: str  # the parameter that gave them
    source: int | dict[str, float] | Table  # a dict is keyed by series name

    def match_series(self, panel: Panel, horizon: int) -> IntArray:
        """Return the step count of each series. Entries for series that `panel` lacks are ignored."""
        if isinstance(self.source, int):
            return np.full(len(panel), self.source)
        if isinstance(self.source, dict):
            counts = np.array([self.source.get(panel.get_series_name(index), np.nan) for index in range(len(panel))])
        else:
            counts = join_series_values(self.source, panel, STEP_COLUMN_NAMES)
        if (is_missing := np.isnan(counts)).any():
            raise InputError(
                f"`{self.keyword}` has no value for series {panel.format_series_names(is_missing)}. "
                "Give every series a number of steps."
            )
        for index in np.flatnonzero((counts < 1) | (counts > horizon) | (counts != np.round(counts)))[:1]:
            raise InputError(
                f"`{self.keyword}` must be an integer from 1 to `horizon={horizon}`, got {counts[index]:g} for "
                f"series {panel.get_series_name(index)!r}."
            )
        return counts.astype(np.int64)


def parse_lead_times(steps: StepsLike, keyword: str, horizon: int) -> LeadTimes:
    """Parse `steps`, the parameter `keyword`: a number, a mapping from series ids, or a table or its path."""
    if isinstance(steps, LeadTimes):
        return steps
    if isinstance(steps, str) and steps.lstrip("+-").isdecimal():
        steps = int(steps)
    if isinstance(steps, Number):
        count = validate_integer(keyword, steps, 1, 2**31 - 1)
        if count > horizon:
            raise InputError(f"`{keyword}={count}` exceeds `horizon={horizon}`. Increase `horizon`.")
        return LeadTimes(keyword, count)
    if (names := parse_series_mapping(steps, keyword, "an integer")) is not None:
        return LeadTimes(keyword, names)
    if isinstance(steps, list | tuple | np.ndarray):
        raise InputError(f"`{keyword}` must be an integer, a dict by series id or a table, got {steps!r}.")
    if isinstance(steps, str) and steps != "-" and not Path(steps).expanduser().exists():
        raise InputError(f"`{keyword}` must be an integer or the path of an existing file, got {steps!r}.")
    return LeadTimes(keyword, read_table(steps, f"`{keyword}`", keyword=keyword).drop_empty_rows())
