"""The origins and scored points of a backtest. They are fixed before any model runs, so all models share them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skedast.core.fit import validate_horizon
from skedast.data.origins import Origins, make_rolling_origins
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, mask_invalid_series
from skedast.errors import InputError, format_count
from skedast.evaluation.error_scales import compute_scales_and_regimes
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import map_chunks
from skedast.validation import validate_boolean, validate_integer

MIN_HISTORY_LENGTH = MAX_SHORT_SERIES_LENGTH + 1  # with fewer values, all models are naive and scales are unreliable
MAX_ORIGIN_COUNT = 10_000_000
MIN_DIVISOR = 1e-120
# Point kinds: a metric needs an observed value, and may also need a scale or a nonzero value. A POOLED metric is
# divided by the sum of the absolute values, and not by their number.
OBSERVED, SCALED, NONZERO, POOLED = range(4)
MASK_KINDS = [OBSERVED, SCALED, NONZERO, OBSERVED]
WEIGHTINGS = ("equal", "volume")
MIN_RELATIVE_VOLUME = 1e-12  # so that a series of zeros still has scores of its own


@dataclass(frozen=True)
class BacktestConfig:
    """`windows` origins per series, `step` apart. The last is `horizon` steps before the series' end."""

    horizon: int
    windows: int
    step: int
    sliding: int | None = None  # maximum length of the training window
    refit: bool = True  # if False, fit at the first origin and then only update the states

    def __post_init__(self) -> None:
        validate_horizon(self.horizon)
        validate_integer("windows", self.windows, 1, MAX_ORIGIN_COUNT)
        validate_integer("step", self.step, 1, 10**9)
        if self.sliding is not None:
            validate_integer("sliding", self.sliding, MIN_HISTORY_LENGTH, 10**9)
        validate_boolean("refit", self.refit)

    def count_skipped_steps(self, lengths: IntArray) -> IntArray:
        """Return the number of leading steps that the sliding window excludes from each history."""
        return np.maximum(lengths - (self.sliding or lengths), 0)

    def __str__(self) -> str:
        parts = [f"{format_count(self.windows, 'window')} of {format_count(self.horizon, 'step')}"]
        parts += [f"{self.step:,} apart"] * (self.windows > 1)
        parts += [f"sliding over {self.sliding:,} steps" if self.sliding else "expanding"]
        return ", ".join([*parts, "refitted" if self.refit else "fitted once and updated"])


@dataclass(frozen=True, eq=False)
class BacktestSplits:
    panel: Panel
    config: BacktestConfig
    origins: Origins
    scales: FloatArray  # by origin; NaN where the history is constant
    regimes: IntArray
    weighting: str = "equal"

    @cached_property
    def forecast_starts(self) -> IntArray:
        """The calendar position of each origin's first forecast step."""
        return self.panel.starts[self.origins.series] + self.origins.lengths

    @cached_property
    def window_numbers(self) -> IntArray:
        """The window number of each origin. The last window of every series is `config.windows`."""
        last = self.panel.lengths[self.origins.series] - self.config.horizon
        return self.config.windows - (last - self.origins.lengths) // self.config.step

    def get_actual_values(self, rows: IntArray) -> FloatArray:
        """Return the actual values, with shape (origin, step)."""
        starts = self.panel.offsets[self.origins.series[rows]] + self.origins.lengths[rows]
        return self.panel.values[starts[:, None] + np.arange(self.config.horizon)]

    def get_point_sizes(self, rows: IntArray) -> FloatArray:
        """Return each point's term in a metric's denominator, with shape (point kind, origin, step)."""
        magnitude = np.abs(self.get_actual_values(rows))
        is_defined = [magnitude >= 0, magnitude + self.scales[rows, None] >= 0, magnitude > MIN_DIVISOR]
        return np.array([*is_defined, np.fmax(magnitude, 0)])

    def is_defined(self, rows: IntArray) -> BoolArray:
        """Return a mask of the scored points, with shape (point kind, origin, step)."""
        return self.get_point_sizes(rows)[MASK_KINDS] > 0

    @cached_property
    def origin_sizes(self) -> FloatArray:
        """The sums of `get_point_sizes` over the steps, with shape (point kind, origin)."""
        parts = map_chunks(
            lambda start, stop: self.get_point_sizes(np.arange(start, stop)).sum(axis=-1),
            np.arange(len(self.scales) + 1) * self.config.horizon,
        )
        return np.concatenate(parts, axis=1)

    @cached_property
    def point_counts(self) -> IntArray:
        """The number of scored points, with shape (point kind, origin)."""
        return self.origin_sizes[MASK_KINDS].astype(np.int64)

    @cached_property
    def point_weights(self) -> FloatArray:
        """The weight per point, with shape (point kind, origin). A series' weights sum to 1, or to its volume."""
        series = self.origins.series
        totals = np.array([np.bincount(series, sizes)[series] for sizes in self.origin_sizes])
        weights = 1 / np.maximum(totals, 1)
        if self.weighting == "volume":
            weights *= np.maximum(totals[POOLED] / (totals[POOLED].max() or 1), MIN_RELATIVE_VOLUME)
        weights[POOLED] = 1
        return weights

    def describe_exclusions(self) -> list[str]:
        """Return notes on the excluded series, windows and points."""
        panel, config, notes = self.panel, self.config, []
        windows = np.bincount(self.origins.series, minlength=len(panel))
        reason = f"a window needs {MIN_HISTORY_LENGTH} values before it and one in it"
        if (is_excluded := windows == 0).any():
            excluded = format_count(int(is_excluded.sum()), "series")
            notes += [f"Left out {excluded} ({panel.format_series_names(is_excluded)}): {reason}."]
        if (is_short := ~is_excluded & (windows < config.windows)).any():
            excluded = format_count(int((config.windows - windows[is_short]).sum()), "window")
            affected = f"{format_count(int(is_short.sum()), 'series')} ({panel.format_series_names(is_short)})"
            notes += [f"Left out {excluded} of {affected}: {reason}."]
        observed, scaled, nonzero, _ = self.point_counts.sum(axis=1).tolist()
        counts = {
            "No model is scored at {} where the value is missing.": (len(self.scales) * config.horizon - observed),
            "MASE, SQL and MSIS are undefined at {} whose history shows no change.": observed - scaled,
            "MAPE is undefined at {} where the value is zero.": observed - nonzero,
        }
        return notes + [text.format(format_count(count, "point")) for text, count in counts.items() if count]


def build_splits(panel: Panel, config: BacktestConfig, weighting: str = "equal") -> BacktestSplits | None:
    """Return the splits, or None if no series is long enough for a window."""
    panel, horizon = mask_invalid_series(panel), config.horizon
    if panel.lengths.max() < horizon + MIN_HISTORY_LENGTH:
        return None
    if (size := np.minimum(panel.lengths // config.step + 1, config.windows).sum()) > MAX_ORIGIN_COUNT:
        raise InputError(
            f"`windows={config.windows}` gives about {size:,} forecasts; the limit is {MAX_ORIGIN_COUNT:,}. "
            "Reduce `windows`, or set `sample`."
        )
    origins = make_rolling_origins(panel, horizon, config.windows, config.step)
    observed = np.append(0, np.cumsum(~np.isnan(panel.values)))
    starts = panel.offsets[origins.series]
    ends = starts + origins.lengths
    has_history = observed[ends] - observed[starts + config.count_skipped_steps(origins.lengths)] >= MIN_HISTORY_LENGTH
    origins = origins.take_rows(np.flatnonzero(has_history & (observed[ends + horizon] > observed[ends])))
    if not len(origins.series):
        return None
    scales, regimes = compute_scales_and_regimes(panel, origins)
    return BacktestSplits(panel, config, origins, np.where(scales > MIN_DIVISOR, scales, np.nan), regimes, weighting)
