"""Theta filtering, forecast moments and sample paths."""

import math

from skedast.data.origins import Origins
from skedast.models.theta.fitting import ThetaFitResults
from skedast.models.theta.recursion import (
    ALPHA,
    LEVEL,
    TREND_WEIGHT,
    WARMUP_STEPS,
    ThetaCoefficients,
    ThetaState,
    advance_coefficients,
    predict_mean,
    step_state,
)
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_inline, jit_internal, kernel
from skedast.numerics.kernel_panel import KernelPanel, get_season_index, get_series_values
from skedast.numerics.lanes import LANE_COUNT, FloatOrLanes, broadcast_lanes, load_lanes, store_lanes

STATE_SIZE = 5  # the fields of ThetaState, then `decay` and `step_count` of ThetaCoefficients


@jit_internal
def _get_seasonal_adjustment(series: KernelPanel, fits: ThetaFitResults, index: int, t: int) -> tuple[float, float]:
    """Return the factor and shift that restore the seasonality at step `t`."""
    value = fits.seasonal_factors[index, get_season_index(series, index, t, fits.seasonal_factors.shape[1])]
    return (value, 0.0) if fits.is_multiplicative[index] else (1.0, value)


@jit_inline
def _load_coefficients(fits: ThetaFitResults, index: int, saved: FloatArray) -> ThetaCoefficients:
    return ThetaCoefficients(fits.parameters[index, ALPHA], fits.parameters[index, TREND_WEIGHT], saved[3], saved[4])


@kernel
def filter_states(
    series: KernelPanel,
    origins: Origins,
    fits: ThetaFitResults,
    states: FloatArray,
    means: FloatArray,
    scales: FloatArray,
) -> None:
    """Store the state at each origin's last observation. Unless `means` is empty, store one-step forecasts too."""
    t, state, coefs = 0, ThetaState(0.0, 0.0, 0.0), ThetaCoefficients(1.0, 0.0, 1.0, 0.0)
    for row in range(len(origins.series)):
        index = origins.series[row]
        y, parameters = get_series_values(series, index), fits.parameters[index]
        if row == 0 or index != origins.series[row - 1]:
            t, state = 0, ThetaState(parameters[LEVEL], math.nan, 0.0)
            coefs = ThetaCoefficients(parameters[ALPHA], parameters[TREND_WEIGHT], 1.0, 0.0)
        while t < origins.lengths[row] - origins.trailing_missing[row]:
            factor, shift = _get_seasonal_adjustment(series, fits, index, t)
            value = (y[t] - shift) / factor
            if coefs.step_count == 0:
                state = ThetaState(state.level, value, 0.0)
            mean = predict_mean(state, coefs)
            if len(means) and coefs.step_count >= (WARMUP_STEPS if fits.is_fitted[index] else 1):
                means[series.offsets[index] + t], scales[series.offsets[index] + t] = mean * factor + shift, factor
            if not math.isnan(mean):
                state = step_state(state, coefs, mean if math.isnan(value) else value)
                coefs = advance_coefficients(coefs)
            t += 1
        saved = states[row]
        saved[0], saved[1], saved[2] = state
        saved[3], saved[4] = coefs.decay, coefs.step_count


@jit_inline
def _propagate_state(state: ThetaState, coefs: ThetaCoefficients) -> ThetaState:
    """Advance `state` with zero error. The map is linear, so it also propagates covariance columns."""
    return step_state(state, coefs, predict_mean(state, coefs))


@jit_inline
def _add_scaled_state(state: ThetaState, other: ThetaState, factor: FloatOrLanes) -> ThetaState:
    return ThetaState(
        state.level + factor * other.level, state.average + factor * other.average, state.slope + factor * other.slope
    )


@kernel
def forecast_moments(
    series: KernelPanel, origins: Origins, fits: ThetaFitResults, states: FloatArray, moments: FloatArray
) -> None:
    """Fill moments[:, row, step] with the mean, std / sigma and one-step std / sigma."""
    for row in range(len(origins.series)):
        index, saved = origins.series[row], states[row]
        state, coefs = ThetaState(saved[0], saved[1], saved[2]), _load_coefficients(fits, index, saved)
        zero = level_cov = average_cov = slope_cov = ThetaState(0.0, 0.0, 0.0)  # covariance columns
        for step in range(-origins.trailing_missing[row], moments.shape[2]):
            if step >= 0:
                factor, shift = _get_seasonal_adjustment(series, fits, index, origins.lengths[row] + step)
                mean_cov = ThetaState(
                    predict_mean(level_cov, coefs), predict_mean(average_cov, coefs), predict_mean(slope_cov, coefs)
                )
                moments[0, row, step] = predict_mean(state, coefs) * factor + shift
                moments[1, row, step] = math.sqrt(1 + predict_mean(mean_cov, coefs)) * factor
                moments[2, row, step] = factor
            a = _propagate_state(level_cov, coefs)
            b = _propagate_state(average_cov, coefs)
            c = _propagate_state(slope_cov, coefs)
            gain = step_state(zero, coefs, 1.0)
            level_cov = _add_scaled_state(
                _propagate_state(ThetaState(a.level, b.level, c.level), coefs), gain, gain.level
            )
            average_cov = _add_scaled_state(
                _propagate_state(ThetaState(a.average, b.average, c.average), coefs), gain, gain.average
            )
            slope_cov = _add_scaled_state(
                _propagate_state(ThetaState(a.slope, b.slope, c.slope), coefs), gain, gain.slope
            )
            state, coefs = _propagate_state(state, coefs), advance_coefficients(coefs)


@kernel
def fill_sample_paths(
    series: KernelPanel, origins: Origins, fits: ThetaFitResults, states: FloatArray, paths: FloatArray
) -> None:
    """Convert errors of the adjusted series to sample paths in place, LANE_COUNT paths at a time."""
    for row in range(len(origins.series)):
        index, saved = origins.series[row], states[row]
        for column in range(0, paths.shape[2], LANE_COUNT):
            state = ThetaState(broadcast_lanes(saved[0]), broadcast_lanes(saved[1]), broadcast_lanes(saved[2]))
            coefs = _load_coefficients(fits, index, saved)
            for step in range(-origins.trailing_missing[row], paths.shape[1]):
                value = predict_mean(state, coefs)
                if step >= 0:
                    value += load_lanes(paths[row], step, column)
                    factor, shift = _get_seasonal_adjustment(series, fits, index, origins.lengths[row] + step)
                    store_lanes(paths[row], step, column, value * factor + shift)
                state, coefs = step_state(state, coefs, value), advance_coefficients(coefs)
