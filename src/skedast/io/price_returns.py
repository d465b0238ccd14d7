"""Convert a panel of prices to returns. The prices are kept, so that an update can append to them."""

from dataclasses import replace

import numpy as np

from skedast.data.ids import find_ids
from skedast.data.panel import Panel, PriceHistory
from skedast.data.panel_subsets import take_series, trim_leading_nan
from skedast.errors import format_count
from skedast.io.partition_consensus import reduce_across_partitions, sum_across_partitions
from skedast.numerics.arrays import FloatArray, IntArray, count_by_series
from skedast.numerics.ragged import Ragged

MAX_NEGATIVE_FRACTION = 0.05


def convert_to_returns(panel: Panel, kind: str, percent: bool, starts: IntArray | None = None) -> Panel:
    """Return each series' returns, from its first one or from its position in `starts` if that follows its start."""
    notes = [f"Took {kind} returns of the prices{', in percent' * percent}."]
    names = reduce_across_partitions(
        "nonpositive price series", lambda: panel.format_series_names(panel.minima <= 0), max, is_binding=False
    )
    if nonpositive_count := sum_across_partitions("nonpositive prices", np.count_nonzero(panel.values <= 0)):
        notes += [f"Left out {format_count(nonpositive_count, 'price')} of zero or less ({names})."]
    prices = PriceHistory(kind, percent, replace(panel, future=None, notes=()))
    untrimmed = replace(
        panel.with_values(_compute_returns(panel, kind, percent)), notes=(*panel.notes, *notes), prices=prices
    )
    result = trim_leading_nan(untrimmed)
    if starts is None:
        return result
    offsets = np.where(starts > panel.starts, starts, result.starts) - panel.starts
    return untrimmed.window(offsets, panel.lengths - offsets)


def restore_prices(returns: Panel) -> Panel | None:
    """Return the prices up to each series' end, or None if `returns` was modified other than by truncation."""
    assert returns.prices is not None
    kind, percent, panel = returns.prices
    rows = find_ids(returns.ids, panel.ids) if panel.ids.width else np.zeros(1, np.int64)
    if panel.calendar != returns.calendar or (rows < 0).any():
        return None
    panel = take_series(panel, rows)
    if (returns.starts < panel.starts).any() or (returns.ends > panel.ends).any():
        return None
    panel = panel.window(0 * panel.starts, returns.ends - panel.starts)
    recomputed = panel.with_values(_compute_returns(panel, kind, percent)).window(
        returns.starts - panel.starts, returns.lengths
    )
    is_unchanged = np.allclose(recomputed.values, returns.values, rtol=1e-12, atol=0, equal_nan=True)
    if not is_unchanged or panel.covariates != returns.covariates:
        return None
    settings = {name: getattr(returns, name) for name in ("future", "layout", "seasons", "has_explicit_seasons")}
    return replace(panel, **settings)


def _compute_returns(panel: Panel, kind: str, percent: bool) -> FloatArray:
    """Return NaN for a missing price. The next return is relative to the last observed price."""
    # A series with many negative values does not hold prices, so all of it is excluded.
    is_signed = count_by_series(panel.values < 0, panel.offsets) > MAX_NEGATIVE_FRACTION * panel.observed
    prices = np.where((panel.values <= 0) | panel.repeat_per_value(is_signed), np.nan, panel.values)
    ragged = Ragged(panel.offsets)
    latest = np.maximum.accumulate(np.where(np.isnan(prices) & (ragged.step_indices > 0), 0, np.arange(len(prices))))
    previous = ragged.shift(prices[latest])
    change = (prices - previous) / previous
    return (np.log1p(change) if kind == "log" else change) * (100 if percent else 1)
