"""Resample series to a coarser period, and split them into training and test sets."""

from numbers import Real
from typing import Unpack, cast

import numpy as np

from skedast.data.panel import Panel
from skedast.data.splitting import Split, split_panel
from skedast.errors import InputError, rename_keywords
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.io.alignment.resampling import mark_resampled, parse_resampling, resample_panel
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read, read_panel
from skedast.io.timestamp_lookup import TimestampLike, parse_time_position
from skedast.numerics.threads import use_threads
from skedast.validation import validate_integer, validate_range


def resample(  # type: ignore[misc]  # repeats keys of ReadOptions
    data: DataLike,
    every: str | int,
    *,
    how: str = "sum",
    least_share: float = 1.0,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Panel:
    """Aggregate each series to a coarser calendar.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    every : str or int
        "hour", "day", "week", "month", "quarter", "year", a multiple such as "15 minutes", or a number of steps.
    how : {"sum", "mean", "min", "max", "first", "last"}
        Aggregation of the values in a period.
    least_share : float
        Minimum fraction of a period's values that must be observed; otherwise the period is dropped or missing.
        The sum of an incomplete period is scaled up to the full period.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Panel
        The series, with each period labeled by its start.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.resample([1.0, 2.0, 3.0, 4.0], 2, how="mean").values.tolist()
    [1.5, 3.5]
    """
    validate_range("least_share", least_share, 0, 1)
    if every is None or options.get("resample") is not None:
        raise InputError("sk.resample takes its period as `every`, and not as `resample`.")
    with use_threads(threads), rename_keywords(resample="every"):
        read_options = cast(ReadOptions, {**options, "resample": every, "how": how})
        panel = read_panel(data, read_options, defers_resampling=True)
        panel = resample_panel(panel, parse_resampling(every, how), least_share or 0)
    return mark_resampled(panel, None)  # a fit of this panel is updated with resampled rows


def split(
    data: DataLike,
    *,
    at: TimestampLike | None = None,
    count: int | None = None,
    share: float | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Split:
    """Split each series into a training set and a test set. Pass exactly one of `at`, `count` and `share`.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    at : str, date, datetime or int, optional
        First time of the test set.
    count : int, optional
        Number of final steps of each series in the test set.
    share : float, optional
        Fraction of each series in the test set, between 0 and 1.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Split
        The panels `train` and `test`, as a tuple.

    Examples
    --------
    >>> import skedast as sk
    >>> train, test = sk.split(sk.simulate_white_noise(10, seed=0), count=3)
    >>> len(train.values), len(test.values)
    (7, 3)
    """
    if sum(argument is not None for argument in (at, count, share)) != 1:
        raise InputError(
            'Pass exactly one of `at`, `count` and `share`, such as at="2024-01-31", count=28 or share=0.2.'
        )
    if share is not None and not (isinstance(share, Real) and 0 < share < 1):
        raise InputError(f"`share` must be between 0 and 1, exclusive, got {share!r}.")
    with use_threads(threads):
        panel = read(data, **options)
    if at is not None:
        return split_panel(panel, parse_time_position(panel.calendar, "at", at) - panel.starts, f"`{at=}`")
    if share is not None:
        return split_panel(
            panel, panel.lengths - np.maximum(np.rint(share * panel.lengths), 1).astype(np.int64), f"`share={share}`"
        )
    return split_panel(panel, panel.lengths - validate_integer("count", count, 1, MAX_VALUE_COUNT), f"`count={count}`")
