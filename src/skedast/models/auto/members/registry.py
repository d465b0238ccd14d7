"""The ensemble members: fast methods that forecast from every origin, on the values and on their logs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skedast.models.auto.members.autoregression import Autoregression, forecast_autoregressions
from skedast.models.auto.members.deseasonalized_smoothing import DeseasonalizedFit, fit_deseasonalized
from skedast.models.auto.members.discounted_trend import forecast_discounted_trend
from skedast.models.auto.members.holt_winters import forecast_holt_winters
from skedast.models.auto.members.inverse_transform import InverseTransform
from skedast.models.auto.members.kernel_support import ForecastGrid
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel

SHORT_LAGS = (1, 2, 3, 4, 5)
MIN_PERIOD_FOR_QUARTER_LAGS = 30


class MemberForecasts(NamedTuple):
    forecasts: FloatArray  # (member, origin, step), in the series' units
    one_step: FloatArray  # (2, value), from the two Holt-Winters members
    nonseasonal_fit: DeseasonalizedFit  # of the untransformed values
    log_fit: DeseasonalizedFit
    pooled_fit: DeseasonalizedFit


class _ScaledForecasts(NamedTuple):
    values: FloatArray  # (origin, step), standardized
    is_log: bool


class _MemberInputs:
    """The intermediate results that the members of one block share."""

    def __init__(self, history: PreprocessedWindows, grid: ForecastGrid, factor: FloatArray) -> None:
        time_scales, raw, logs, ragged = history.time_scales, history.raw.values, history.logs.values, history.ragged
        self.grid, self.raw, self.logs = grid, raw, logs
        self.short_period = short_period = time_scales.short_period
        self.long_period = long_period = time_scales.long_period
        self.frequent_period = time_scales.frequent_period
        self.default_horizon = time_scales.default_horizon
        self.nonseasonal_fit = fit_deseasonalized(raw, grid, ())
        self.log_fit = self.pooled_fit = fit_deseasonalized(
            logs, grid, time_scales.seasons[: 1 + (time_scales.steps_per_day > 1)]
        )
        if short_period > 1:
            self.pooled_fit = fit_deseasonalized(
                logs, grid, time_scales.seasons, factor / ragged.repeat_per_value(history.log_scale)
            )
        self.raw_filter, self.log_filter = (
            forecast_holt_winters(values, grid, short_period, time_scales.second_period) for values in (raw, logs)
        )
        models = [
            Autoregression(logs, difference=0, penalty=3.0),
            Autoregression(raw, difference=short_period, penalty=5.0),
            Autoregression(logs, difference=short_period, penalty=1.0),
            Autoregression(logs, difference=long_period, penalty=2.0)
            if long_period > short_period
            else Autoregression(raw, difference=1, penalty=2.0, lag_count=2),
        ]
        forecasts = forecast_autoregressions(models, grid, _select_ar_lags(short_period, long_period))
        self.autoregressions = [
            _ScaledForecasts(values, model.values is logs) for values, model in zip(forecasts, models, strict=True)
        ]

    def forecast_median(self, period: int, cycle_count: int) -> _ScaledForecasts:
        return _mark_raw(forecast_seasonal_medians(self.raw, self.grid, period, cycle_count))

    def forecast_trend(self, values: FloatArray, window_horizons: float) -> _ScaledForecasts:
        window = window_horizons * self.default_horizon
        return _ScaledForecasts(
            forecast_discounted_trend(values, self.grid, self.frequent_period, window), values is self.logs
        )


_mark_raw, _mark_logs = (partial(_ScaledForecasts, is_log=is_log) for is_log in (False, True))
# The order must match the network's inputs and the saved error sums.
_FORECASTERS: dict[str, Callable[[_MemberInputs], _ScaledForecasts]] = {
    "naive": lambda x: x.forecast_median(1, 1),
    "median": lambda x: x.forecast_median(1, int(np.clip(x.short_period, 6, 24))),
    "seasonal_naive": lambda x: x.forecast_median(x.short_period, 1),
    "seasonal_median": lambda x: x.forecast_median(x.short_period, 5 if x.short_period > 1 else 3),
    "long_median": lambda x: x.forecast_median(x.long_period, 3 if x.long_period > x.short_period else 2),
    "theta": lambda x: _mark_raw(x.nonseasonal_fit.forecast_theta()),
    "holt": lambda x: _mark_raw(x.nonseasonal_fit.forecast_damped_trend(2 * x.default_horizon)),
    "drift": lambda x: _mark_raw(x.nonseasonal_fit.forecast_drift()),
    "mean": lambda x: _mark_raw(x.nonseasonal_fit.forecast_slow_level()),
    "log_level": lambda x: _mark_logs(x.log_fit.forecast_ses()),
    "log_theta": lambda x: _mark_logs(x.log_fit.forecast_theta()),
    "log_holt": lambda x: _mark_logs(x.log_fit.forecast_damped_trend(x.default_horizon)),
    "log_drift": lambda x: _mark_logs(x.log_fit.forecast_drift()),
    "log_slow": lambda x: _mark_logs(x.log_fit.forecast_slow_level()),
    "shared_level": lambda x: _mark_logs(x.pooled_fit.forecast_ses()),
    "shared_theta": lambda x: _mark_logs(x.pooled_fit.forecast_theta()),
    "shared_slow": lambda x: _mark_logs(x.pooled_fit.forecast_slow_level()),
    "holt_winters": lambda x: _mark_raw(x.raw_filter.forecasts),
    "log_holt_winters": lambda x: _mark_logs(x.log_filter.forecasts),
    "steady": lambda x: x.forecast_trend(x.raw, 5),
    "log_steady": lambda x: x.forecast_trend(x.logs, 1.5),
    "log_steady_long": lambda x: x.forecast_trend(x.logs, 6),
    "log_steady_short": lambda x: x.forecast_trend(x.logs, 0.6),
    "log_ar": lambda x: x.autoregressions[0],
    "seasonal_change_ar": lambda x: x.autoregressions[1],
    "log_seasonal_ar": lambda x: x.autoregressions[2],
    "other_change_ar": lambda x: x.autoregressions[3],
}
MEMBER_NAMES = tuple(_FORECASTERS)


def forecast_members(history: PreprocessedWindows, grid: ForecastGrid, factor: FloatArray) -> MemberForecasts:
    """Run every member. `factor` is the panel's common factor, aligned with the values."""
    inputs, scalings = _MemberInputs(history, grid, factor), (history.raw, history.logs)
    offsets, floor = grid.origin_offsets * grid.steps.shape[1], np.where(np.isnan(history.log_offset), -np.inf, 0.0)
    transforms = [InverseTransform.from_scaling(scaling, offsets, floor) for scaling in scalings]
    forecasts = np.empty((len(MEMBER_NAMES), grid.steps.size))
    for forecaster, row in zip(_FORECASTERS.values(), forecasts, strict=True):
        values, is_log = forecaster(inputs)
        transforms[is_log].restore_scale(values.ravel(), out=row)
    one_step = np.empty((2, len(history.values)))
    for scaling, result, row in zip(scalings, (inputs.raw_filter, inputs.log_filter), one_step, strict=True):
        InverseTransform.from_scaling(scaling, history.ragged.offsets, -np.inf).restore_scale(result.one_step, out=row)
    return MemberForecasts(
        forecasts.reshape(-1, *grid.steps.shape), one_step, inputs.nonseasonal_fit, inputs.log_fit, inputs.pooled_fit
    )


def _select_ar_lags(short: int, long: int) -> IntArray:
    lags = [*SHORT_LAGS, short - 1, short, short + 1, 2 * short, 2 * short + 1, long - 1, long, long + 1]
    if long > short:
        lags += [3 * short, 4 * short, 2 * long]
    elif short >= MIN_PERIOD_FOR_QUARTER_LAGS:
        lags += [6, 8, 9, short // 4 - 1, short // 4, short // 4 + 1, short // 2]
    return np.unique(np.maximum(lags, 1))


def forecast_seasonal_medians(values: FloatArray, grid: ForecastGrid, period: int, cycles: int) -> FloatArray:
    """Return `(origin, step)` medians of the last `cycles` values at the same season index.

    `cycles=1` gives the seasonal naive forecast, and `period=1` a moving median. A history shorter than `period` is
    treated as having period 1.
    """
    forecasts = np.empty(grid.steps.shape)
    _fill_seasonal_medians(values, grid, period, np.empty(cycles), forecasts)
    return forecasts


@kernel
def _fill_seasonal_medians(
    values: FloatArray, grid: ForecastGrid, full_period: int, ordered: FloatArray, forecasts: FloatArray
) -> None:
    for series in range(len(grid.origin_offsets) - 1):
        y = values[grid.series_offsets[series] : grid.series_offsets[series + 1]]
        for origin in range(grid.origin_offsets[series], grid.origin_offsets[series + 1]):
            end = grid.lengths[origin]
            period = full_period if full_period <= end else 1
            count = min(len(ordered), end // period)
            for step_index in range(forecasts.shape[1]):
                if step_index and period == 1:
                    forecasts[origin, step_index] = forecasts[origin, 0]
                    continue
                phase = (grid.steps[origin, step_index] - 1) % period
                for lag in range(1, count + 1):
                    value = y[end - lag * period + phase]
                    for i in range(lag - 1):
                        ordered[i], value = min(ordered[i], value), max(ordered[i], value)
                    ordered[lag - 1] = value
                forecasts[origin, step_index] = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
