"""The random-walk baselines: naive, seasonal naive and drift.

    y[t] = y[t - period] + drift + e[t]

A forecast k cycles after the value that it repeats has variance k sigma^2, and an estimated drift
adds (k sigma)^2 / span (Hyndman and Athanasopoulos, 2021, section 5.5).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.core.estimate import (
    Estimate,
    FitStatistics,
    OneStepForecast,
    apply_sigma_fallback,
    compute_gaussian_likelihood,
    compute_small_sample_inflation,
    map_origin_chunks,
)
from skedast.core.model import Model
from skedast.data.origins import Origins, get_latest_origins
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.distributions.marginals import MomentMarginals
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.kernel_panel import KernelPanel, get_season_index, get_series_values

MIN_OBSERVATIONS_FOR_DRIFT = 3


@dataclass(frozen=True)
class Naive(Model):
    """The naive forecast: the last observed value, with the intervals of a random walk.

    References
    ----------
    Hyndman and Athanasopoulos (2021). Forecasting: Principles and Practice, section 5.5.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Naive().fit([3.0, 5, 4, 8, 9, 8, 12]).forecast(2).mean()["mean"].round(1).to_list()
    [12.0, 12.0]
    """

    is_local = True

    def estimate(self, panel: Panel) -> RandomWalkEstimate:
        return estimate_random_walk(panel)


@dataclass(frozen=True)
class SeasonalNaive(Model):
    """The seasonal naive forecast: the last value at the same season index, for the shortest seasonal period.

    References
    ----------
    Hyndman and Athanasopoulos (2021). Forecasting: Principles and Practice, section 5.5.

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.SeasonalNaive().fit([10.0, 20, 30, 11, 21, 31, 12, 22, 32], season=3)
    >>> fit.forecast(4).mean()["mean"].round(1).to_list()
    [12.0, 22.0, 32.0, 12.0]
    """

    is_local = True

    def estimate(self, panel: Panel) -> RandomWalkEstimate:
        return estimate_random_walk(panel, period=panel.period)


@dataclass(frozen=True)
class Drift(Model):
    """The random walk with drift: the last observed value, plus the mean change per step.

    References
    ----------
    Hyndman and Athanasopoulos (2021). Forecasting: Principles and Practice, section 5.5.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Drift().fit([3.0, 5, 4, 8, 9, 8, 12]).forecast(2).mean()["mean"].round(1).to_list()
    [13.5, 15.0]
    """

    is_local = True

    def estimate(self, panel: Panel) -> RandomWalkEstimate:
        return estimate_random_walk(panel, has_drift=True)


@dataclass(frozen=True)
class RandomWalkEstimate(Estimate):
    periods: IntArray
    drift: FloatArray
    drift_span: FloatArray  # steps that the drift was averaged over; infinite if there is no drift
    sigma: FloatArray
    log_likelihood: FloatArray
    scored_counts: IntArray
    flags: IntArray

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        has_drift = np.isfinite(self.drift_span)
        names = pl.Series(["naive", "drift", "seasonal naive"]).gather(has_drift + 2 * (self.periods > 1))
        parameters = {"drift": np.where(has_drift, self.drift, np.nan)} if has_drift.any() else {}
        parameters |= {"sigma": self.sigma}
        return FitStatistics(names, parameters, self.log_likelihood, 1.0 + has_drift, self.scored_counts, self.flags)

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        result, latest = OneStepForecast(*np.empty((2, len(panel.values)))), np.empty(self.periods.max(), np.int64)
        _fill_one_step_forecasts(panel.to_kernel_panel(), self.periods, self.drift, self.sigma, latest, *result)
        return result

    def predict_marginals(self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray) -> MomentMarginals:
        mean, cycles = self._forecast_mean_and_cycles(panel, origins, horizon)
        sigma = self.sigma * compute_small_sample_inflation(self.scored_counts, np.isfinite(self.drift_span) * 1.0)
        # The last line adds the drift's uncertainty, so remove it from the small-sample inflation.
        sigma = sigma / np.sqrt(1 + 1 / self.drift_span)
        span = self.drift_span[origins.series, None]
        return MomentMarginals(mean, sigma[origins.series, None] * np.sqrt(cycles * (1 + cycles / span)), floor)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        rows, periods = np.arange(len(shocks)), self.periods[origins.series]
        errors = shocks * self.sigma[origins.series, None, None]
        change, span = np.zeros_like(errors[:, 0]), self.drift_span[origins.series, None]
        for step in range(shocks.shape[1]):
            # Each error also revises the drift estimate, which correlates the steps.
            revision = errors[:, step] / (span + step + 1)
            errors[:, step] += change + errors[rows, np.maximum(step - periods, 0)] * (step >= periods)[:, None]
            change += revision
        return self._forecast_mean_and_cycles(panel, origins, shocks.shape[1])[0][..., None] + errors

    def _forecast_mean_and_cycles(self, panel: Panel, origins: Origins, horizon: int) -> tuple[FloatArray, FloatArray]:
        """Return the mean of each step, and the age in cycles of the value that it repeats."""
        mean, ages = np.empty((2, len(origins.series), horizon))
        series, max_period = panel.to_kernel_panel(horizon), int(self.periods[origins.series].max())

        def fill_rows(rows: slice) -> None:
            latest = np.empty(max_period, np.int64)
            _fill_last_seasonal_values(series, origins.take_rows(rows), self.periods, latest, mean[rows], ages[rows])

        map_origin_chunks(fill_rows, origins, horizon)
        cycles = np.maximum(np.rint(ages / self.periods[origins.series, None]), 1)
        return mean + ages * self.drift[origins.series, None], cycles


def estimate_random_walk(panel: Panel, period: int = 1, has_drift: bool = False) -> RandomWalkEstimate:
    series_count = len(panel)
    periods = np.where(panel.lengths >= period, period, 1)
    drift, span = np.zeros(series_count), np.full(series_count, np.inf)
    if has_drift:
        observed = np.append(np.flatnonzero(~np.isnan(panel.values)), 0)
        first = observed[np.searchsorted(observed[:-1], panel.offsets[:-1])]
        last = panel.offsets[1:] - 1 - get_latest_origins(panel).trailing_missing
        is_estimable = panel.observed >= MIN_OBSERVATIONS_FOR_DRIFT
        span = np.where(is_estimable, last - first, np.inf)
        drift = np.where(is_estimable, (panel.values[last] - panel.values[first]) / span, 0.0)
    flags = mask_to_flags(Flag.SEASON_DROPPED, periods < period)
    estimate = RandomWalkEstimate(
        periods, drift, span, np.ones(series_count), np.zeros(series_count), np.zeros(series_count, np.int64), flags
    )
    sigma, log_likelihood, scored_counts = compute_gaussian_likelihood(panel, estimate.predict_one_step(panel))
    return replace(
        estimate,
        sigma=apply_sigma_fallback(panel, sigma, scored_counts),
        log_likelihood=log_likelihood,
        scored_counts=scored_counts,
    )


@kernel
def _fill_one_step_forecasts(
    series: KernelPanel,
    periods: IntArray,
    drift: FloatArray,
    sigma: FloatArray,
    latest: IntArray,
    means: FloatArray,
    stds: FloatArray,
) -> None:
    """Fill `means` and `stds` for every value after the first cycle. `latest` is a workspace."""
    for index in range(len(periods)):
        y, start, period, last = get_series_values(series, index), series.offsets[index], periods[index], -1
        for season in range(period):
            latest[season] = -1
        for t in range(len(y)):
            season = get_season_index(series, index, t, period)
            source = latest[season] if latest[season] >= 0 else last
            age, is_known = t - source, source >= 0 and t >= period
            cycles = 1.0 if age == period else max(np.rint(age / period), 1.0)
            means[start + t] = y[source] + age * drift[index] if is_known else math.nan
            stds[start + t] = sigma[index] * math.sqrt(cycles) if t >= period else math.nan
            if not math.isnan(y[t]):
                latest[season] = last = t


@kernel
def _fill_last_seasonal_values(
    series: KernelPanel, origins: Origins, periods: IntArray, latest: IntArray, values: FloatArray, ages: FloatArray
) -> None:
    """Fill `values` (origin, step) with the latest value at each step's season index, and `ages` with its lag."""
    t = last = 0
    for row in range(len(origins.series)):
        index = origins.series[row]
        y, period = get_series_values(series, index), periods[index]
        if row == 0 or index != origins.series[row - 1]:
            t, last = 0, -1
            for season in range(period):
                latest[season] = -1
        while t < origins.lengths[row]:
            if not math.isnan(y[t]):
                latest[get_season_index(series, index, t, period)] = last = t
            t += 1
        for step in range(values.shape[1]):
            source = latest[get_season_index(series, index, t + step, period)]
            source = source if source >= 0 else last
            values[row, step] = y[source] if source >= 0 else math.nan
            ages[row, step] = t + step - source
