"""Fit the candidate ETS forms to each series in a chunk."""

import math
from typing import Any, NamedTuple

import numpy as np

from skedast.models.ets.likelihood import ETSProblem, evaluate_losses, unpack_smoothing_parameters
from skedast.models.ets.recursion import ALPHA, BETA, DAMPED, GAMMA, LEVEL, MULTIPLICATIVE, NONE, PHI, SEASONAL, SLOPE
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.kernel_panel import KernelPanel, compute_series_statistics, fill_season_indices, get_series_values
from skedast.numerics.lanes import LANE_COUNT, broadcast_lanes, extract_lane, load_lanes, store_lanes
from skedast.numerics.optimizer import (
    EXACT_FIT_MSE,
    TOLERANCE,
    OptimizerState,
    start_optimizer,
    step_optimizer,
    update_tolerance,
)
from skedast.stats.seasonal import compute_centered_average, compute_seasonal_factors, fit_deseasonalized_line

SMOOTHING_BOUNDS = np.array([[1e-4, 0.9999], [1e-4, 0.9999], [1e-4, 0.9999], [0.8, 0.98]])
# For longer periods, the seasonal states come from a classical decomposition and are not optimized.
MAX_OPTIMIZED_PERIOD = 24
# A form whose AICc exceeds the minimum by this much has an Akaike weight below 1%, and is pruned.
MAX_AICC_DIFFERENCE = 10.0
# With a larger relative error, a tenth of a positive series would be negative. Such optima are caused by a spike,
# which the fit accommodates with one-step means far above the observations.
MAX_RELATIVE_SIGMA = 0.8
# In a short series, the likelihood often peaks where the slope tracks the last few changes, which forecasts poorly.
# An automatically selected trend therefore has beta / alpha <= max(observation count / 100, 0.2).
MIN_OBSERVATIONS_FOR_FULL_BETA, MIN_BETA_LIMIT = 100, 0.2

# Starting points, as (attempt, row, lane). Each attempt optimizes from its best lane. The first four rows are alpha,
# beta and gamma as fractions of their upper bounds, and phi. The last two are 1 where the trend or the season adapts
# slowly and is initialized from the full history, and 0 where it is initialized from the first observations.
FULL_HISTORY_TREND, FULL_HISTORY_SEASON = 4, 5
STARTING_POINTS = np.array(
    [
        [
            [0.01, 0.1, 0.2, 0.2, 0.4, 0.4, 0.7, 0.95],
            [0.01, 0.05, 0.05, 0.05, 0.05, 0.3, 0.1, 0.2],
            [0.01, 0.01, 0.01, 0.3, 0.2, 0.4, 0.3, 0.1],
            [0.97, 0.97, 0.97, 0.97, 0.95, 0.9, 0.9, 0.9],
            [1, 0, 0, 0, 0, 0, 0, 0],
            [1, 1, 1, 0, 0, 0, 0, 1],
        ],
        [  # a slow level with a fast slope and season, which loses above because its initial states are rough
            [0.15, 0.15, 0.15, 0.15, 0.25, 0.25, 0.25, 0.25],
            [0.2, 0.2, 0.6, 0.6, 0.2, 0.2, 0.6, 0.6],
            [0.5, 0.9, 0.5, 0.9, 0.5, 0.9, 0.5, 0.9],
            [0.9, 0.9, 0.85, 0.85, 0.9, 0.9, 0.85, 0.85],
            [0, 0, 0, 0, 0, 0, 0, 0],
            [0, 0, 0, 0, 0, 0, 0, 0],
        ],
        [  # a fast level and slope
            [0.6, 0.6, 0.6, 0.6, 0.9, 0.9, 0.9, 0.9],
            [0.5, 0.5, 0.9, 0.9, 0.5, 0.5, 0.9, 0.9],
            [0.4, 0.9, 0.4, 0.9, 0.4, 0.9, 0.4, 0.9],
            [0.85, 0.85, 0.85, 0.85, 0.85, 0.85, 0.85, 0.85],
            [0, 0, 0, 0, 0, 0, 0, 0],
            [0, 0, 0, 0, 0, 0, 0, 0],
        ],
        [  # a fixed level and slope, which a faster start beats above when the trend is curved
            [0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01],
            [0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01],
            [0.01, 0.01, 0.2, 0.2, 0.4, 0.4, 0.7, 0.7],
            [0.98, 0.9, 0.98, 0.9, 0.98, 0.9, 0.98, 0.9],
            [1, 1, 1, 1, 1, 1, 1, 1],
            [1, 1, 0, 0, 0, 0, 0, 0],
        ],
    ]
)
# A search over trends or seasons uses only this many attempts, since its forms also start from each other's optima.
SEARCH_ATTEMPT_COUNT = 2
WARM_START_LANE = 5
RESTART_TOLERANCE = 0.3  # the least gain in -2 log-likelihood for which a restart replaces a fit
INITIAL_POINT_COUNT, INITIAL_CYCLE_COUNT = 10, 3


class ETSFitResults(NamedTuple):
    """Results with leading dimensions (series, form)."""

    parameters: FloatArray  # in the series' units
    log_likelihood: FloatArray  # NaN if the form was not fitted
    sigma: FloatArray  # maximum likelihood estimate
    converged: BoolArray


class ETSWorkspace(NamedTuple):
    y: FloatArray
    season_indices: IntArray
    trend: FloatArray
    seasonals: FloatArray  # (season index, lane)
    season_counts: FloatArray  # by season index
    seasonal_factors: FloatArray  # (season type, full or early history, season index)
    trend_lines: FloatArray  # (season type, full or early history, mean or level or slope)
    scores: FloatArray  # by form
    group_optima: FloatArray  # (season type and presence of a trend, parameter); NaN until a form is fitted


def create_workspace(max_length: int, period: int, form_count: int) -> ETSWorkspace:
    return ETSWorkspace(
        y=np.zeros(max_length),
        season_indices=np.zeros(max_length, np.int64),
        trend=np.zeros(max_length),
        seasonals=np.zeros((period, LANE_COUNT)),
        season_counts=np.zeros(period),
        seasonal_factors=np.zeros((3, 2, period)),
        trend_lines=np.zeros((3, 2, 3)),
        scores=np.zeros(form_count),
        group_optima=np.zeros((6, SEASONAL + period)),
    )


@kernel
def fit_forms(
    series: KernelPanel,
    start: int,
    forms: Any,
    fixed: FloatArray,
    penalties: FloatArray,
    is_auto_trend: bool,
    starts: FloatArray,
    optimizer: OptimizerState,
    workspace: ETSWorkspace,
    fits: ETSFitResults,
) -> None:
    """Fit each form whose entry in `penalties` (series, form) is finite, in order of its initial AICc.

    The penalty of a form that is rejected for exceeding MAX_RELATIVE_SIGMA is set to infinity.
    """
    period = len(workspace.season_counts)
    first_lane: Any = np.int64(0)  # a literal 0 would compile `evaluate_losses` twice
    chord = 2 * math.sin(math.pi / period)
    for row in range(len(penalties)):
        raw = get_series_values(series, start + row)
        observed, _, scale, minimum = compute_series_statistics(raw)
        if not scale > 0:
            continue
        y, log_mean = workspace.y[: len(raw)], 0.0
        for t in range(len(y)):
            y[t] = raw[t] / scale
            if minimum > 0 and y[t] > 0:
                log_mean += math.log(y[t]) / observed
        fill_season_indices(series, start + row, period, len(y), workspace.season_indices)
        problem = ETSProblem(y, workspace.season_indices, observed, log_mean, fixed, chord * chord, workspace.seasonals)
        _estimate_initial_states(y, workspace)

        # The first pass scores each form at its starting points. The second optimizes the forms, best first.
        best = math.inf
        for group in range(len(workspace.group_optima)):
            workspace.group_optima[group, ALPHA] = math.nan
        for iteration in range(2 * len(forms)):
            is_screening = iteration < len(forms)
            index = iteration if is_screening else _find_min_score_index(workspace.scores)
            workspace.scores[index] = math.inf
            form, penalty = forms[index], penalties[row, index]
            if penalty == math.inf or not math.isnan(fits.log_likelihood[row, index]):
                continue
            # Forms with the same states have similar optima. The first searches, and the others start from its result.
            group = 2 * form.season + (form.trend != NONE)
            optimum = workspace.group_optima[group]
            has_warm_start = not math.isnan(optimum[ALPHA])
            cutoff, loss, converged = math.exp((best + MAX_AICC_DIFFERENCE - penalty) / observed), math.inf, False
            for attempt in range(1 if is_screening or has_warm_start or group == 0 else len(starts)):
                _set_bounds_and_starts(optimizer, form, fixed, scale, starts[attempt], workspace)
                for parameter in range(len(optimum) if has_warm_start else 0):
                    optimizer.trials[parameter, WARM_START_LANE] = optimum[parameter]
                if is_auto_trend and optimizer.lower[BETA] < optimizer.upper[BETA]:
                    limit = max(observed / MIN_OBSERVATIONS_FOR_FULL_BETA, MIN_BETA_LIMIT)
                    optimizer.upper[BETA] = min(optimizer.upper[BETA], limit)
                target = loss * (1 - RESTART_TOLERANCE / observed)
                _run_optimizer(optimizer, form, problem, cutoff, target, is_screening)
                if optimizer.progress[0].loss < target:
                    loss, converged = optimizer.progress[0].loss, optimizer.progress[0].converged != 0
                    for parameter in range(0 if is_screening else len(optimum)):
                        optimum[parameter] = optimizer.parameters[parameter]
                if math.inf > observed * math.log(loss) + penalty > best:  # restart only the leading form
                    break
            loss = max(loss, EXACT_FIT_MSE * observed)
            score = observed * math.log(loss) + penalty
            if is_screening:
                workspace.scores[index] = score
            elif score < math.inf:
                for parameter in range(len(optimum)):
                    store_lanes(optimizer.trials, parameter, 0, broadcast_lanes(optimum[parameter]))
                evaluate_losses(optimizer, first_lane, form, problem)
                std = math.sqrt(loss / observed) * scale
                is_relative = form.error == MULTIPLICATIVE
                sigma = std / (optimizer.weights[0, 0] * scale if is_relative else 1.0)
                if is_relative and sigma > MAX_RELATIVE_SIGMA and _has_additive_candidate(forms, penalties[row]):
                    penalties[row, index] = math.inf
                    continue
                best, fits.sigma[row, index] = min(best, score), sigma
                fits.log_likelihood[row, index] = -observed * math.log(math.sqrt(2 * math.pi * math.e) * std)
                fits.converged[row, index] = converged
                _write_parameters(optimizer, form, problem, scale, fits.parameters[row, index])


@jit_internal
def _run_optimizer(
    optimizer: OptimizerState, form: Any, problem: ETSProblem, cutoff: float, target: float, is_screening: bool
) -> None:
    """Optimize from `optimizer.trials`, coarsely until the loss is below `target`. Screening takes no step."""
    trial_count = start_optimizer(optimizer, problem.observation_count, min(cutoff, target))
    while trial_count:
        for column in range(0, trial_count, LANE_COUNT):
            evaluate_losses(optimizer, column, form, problem)
        update_tolerance(optimizer, target, TOLERANCE, RESTART_TOLERANCE)
        trial_count = step_optimizer(optimizer)
        if is_screening:
            break


@jit_internal
def _has_additive_candidate(forms: Any, penalties: FloatArray) -> bool:
    for index in range(len(forms)):  # noqa: SIM110 (numba cannot compile a generator in any())
        if forms[index].error != MULTIPLICATIVE and penalties[index] < math.inf:
            return True
    return False


@jit_internal
def _find_min_score_index(scores: FloatArray) -> int:
    best = 0
    for index in range(len(scores)):
        if scores[index] < scores[best]:
            best = index
    return best


@jit_internal
def _estimate_initial_states(y: FloatArray, workspace: ETSWorkspace) -> None:
    """Compute initial seasonal factors and trend lines for each season type."""
    period = len(workspace.season_counts)
    compute_centered_average(y, period, workspace.trend)
    for season in range(3 if period > 1 else 1):
        is_multiplicative = season == MULTIPLICATIVE
        for is_early in range(2):
            factors = workspace.seasonal_factors[season, is_early]
            if season != NONE:
                window = y[: INITIAL_CYCLE_COUNT * period + period // 2] if is_early else y
                compute_seasonal_factors(
                    window,
                    workspace.trend,
                    workspace.season_indices,
                    is_multiplicative,
                    factors,
                    workspace.season_counts,
                )
            max_count = INITIAL_POINT_COUNT if is_early else len(y)
            line = fit_deseasonalized_line(y, workspace.season_indices, factors, is_multiplicative, max_count)
            for i in range(3):
                workspace.trend_lines[season, is_early, i] = line[i]


@jit_internal
def _set_bounds_and_starts(
    optimizer: OptimizerState, form: Any, fixed: FloatArray, scale: float, starts: FloatArray, workspace: ETSWorkspace
) -> None:
    """Set the bounds of `form` and one starting point per lane."""
    trials, lower, upper = optimizer.trials, optimizer.lower, optimizer.upper
    lines, factors = workspace.trend_lines[form.season], workspace.seasonal_factors[form.season]
    for parameter in range(len(lower)):
        value = fixed[parameter]
        if parameter < LEVEL:
            start = load_lanes(starts, parameter, 0)
            lower[parameter], upper[parameter] = SMOOTHING_BOUNDS[parameter, 0], SMOOTHING_BOUNDS[parameter, 1]
        else:
            if parameter < SEASONAL:
                entry = 0 if form.trend == NONE else 1 + parameter - LEVEL
                full, early, mask = lines[0, entry], lines[1, entry], load_lanes(starts, FULL_HISTORY_TREND, 0)
            else:
                season_index = parameter - SEASONAL
                full = factors[0, season_index]
                early = factors[1, season_index]
                mask = load_lanes(starts, FULL_HISTORY_SEASON, 0)
            start = early + mask * (full - early)
            lower[parameter], upper[parameter] = -math.inf, math.inf
            value /= _get_parameter_scale(parameter, form, scale)
            is_long_period = parameter >= SEASONAL and len(workspace.season_counts) > MAX_OPTIMIZED_PERIOD
            # Fix one seasonal state, which is not identified if the level is free.
            if math.isnan(value) and (is_long_period or (parameter == SEASONAL and math.isnan(fixed[LEVEL]))):
                value = full
        if _is_parameter_absent(parameter, form):
            value = 1.0 if parameter == PHI else 0.0
        if not math.isnan(value):
            lower[parameter] = upper[parameter] = value
        store_lanes(trials, parameter, 0, start)
    if math.isnan(fixed[ALPHA]):
        if form.trend != NONE and fixed[BETA] > lower[ALPHA]:
            lower[ALPHA] = fixed[BETA]
        if form.season != NONE and 1 - fixed[GAMMA] < upper[ALPHA]:
            upper[ALPHA] = 1 - fixed[GAMMA]


@jit_internal
def _is_parameter_absent(parameter: int, form: Any) -> bool:
    if parameter == PHI:
        return form.trend != DAMPED
    if parameter in (BETA, SLOPE):
        return form.trend == NONE
    return form.season == NONE and (parameter == GAMMA or parameter >= SEASONAL)


@jit_internal
def _get_parameter_scale(parameter: int, form: Any, scale: float) -> float:
    is_ratio = parameter < LEVEL or (parameter >= SEASONAL and form.season == MULTIPLICATIVE)
    return 1.0 if is_ratio else scale


@jit_internal
def _write_parameters(
    optimizer: OptimizerState, form: Any, problem: ETSProblem, scale: float, parameters: FloatArray
) -> None:
    for parameter in range(len(parameters)):
        parameters[parameter] = optimizer.trials[parameter, 0] * _get_parameter_scale(parameter, form, scale)
    smoothing = unpack_smoothing_parameters(optimizer.trials, 0, form, problem)
    parameters[BETA], parameters[GAMMA] = extract_lane(smoothing.beta, 0), extract_lane(smoothing.gamma, 0)
