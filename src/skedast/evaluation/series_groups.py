"""Group the series of a panel by id columns and static covariates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from skedast.data.panel import Panel
from skedast.errors import InputError, make_unknown_name_error
from skedast.io.series_keys import build_key_frame
from skedast.numerics.arrays import IntArray


@dataclass(frozen=True, eq=False)
class SeriesGroups:
    keys: pl.DataFrame  # one row per group, sorted
    indices: IntArray  # by series: its row of `keys`


def group_series(
    panel: Panel, names: str | Iterable[str], keyword: str, other_choices: Iterable[str] = ()
) -> SeriesGroups:
    """Group by the columns `names`, the value of parameter `keyword`. A missing value forms its own group."""
    columns = build_key_frame(panel).to_dict()
    by_casefold = {name.casefold(): name for name in columns} | {name: name for name in columns}
    if not isinstance(names, Iterable) or isinstance(names, str):
        names = [str(names)] if str(names).casefold() in by_casefold else str(names).split(",")
    selected = []
    for name in (str(name).strip() for name in names):
        if (column := by_casefold.get(name) or by_casefold.get(name.casefold())) is None:
            error = make_unknown_name_error(None, name, [*other_choices, *columns], keyword)
            raise InputError(f"{error} To group by another column, name it with `static`.")
        selected.append(column)
    if not selected:
        raise InputError(f"`{keyword}` must name at least one column, got {names!r}.")
    frame = pl.DataFrame([columns[name] for name in dict.fromkeys(selected)])
    indices = frame.select(pl.struct(pl.all()).rank("dense") - 1).to_series().cast(pl.Int64).to_numpy()
    return SeriesGroups(frame[np.unique(indices, return_index=True)[1]], indices)
