"""Accumulate the members' errors by forecast step, and combine the members into the base forecast.

Weights are proportional to the mean absolute error to the power -16. An error is counted only from the origin at which
its target is observed. A step bucket with few errors is shrunk toward the previous bucket.
"""

import math
from typing import NamedTuple

import numpy as np

from skedast.models.auto.members.kernel_support import ForecastGrid, abs_lanes
from skedast.models.auto.time_scales import BUCKET_COUNT, TimeScales
from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import jit_internal, kernel
from skedast.numerics.lanes import (
    LANE_COUNT,
    allocate_lanes,
    broadcast_lanes,
    load_lanes,
    min_lanes,
    store_lanes,
    sum_lanes,
)

# Error sums and relative errors have one column per member, followed by these columns.
BASE_ERROR, SQRT_ERROR, BIAS, SCALE, COUNT = range(-5, 0)
EXTRA_COLUMN_COUNT = 5
ERROR_WINDOW_HORIZONS = 2.5
FULL_WEIGHT_LENGTH = 100  # history length, in values, from which an origin's errors have full weight
NORMAL_MEAN_SQRT_ERROR = 0.92  # E[sqrt(|e|)] for a normal error e with E[|e|] = 1
WEIGHT_PRIOR, RATIO_PRIOR, DEFAULT_GROWTH_EXPONENT = 30.0, 8.0, 0.35
MAX_BASE_ERROR_RATIO = 12.0  # cap on the base error, as a multiple of its expected value
MAX_MEMBER_ERROR_RATIO = 4.0  # cap on a member's error, as a multiple of the base error plus its expected value
# Rows of the workspace array, whose columns are those of the error sums. The first three have one row per bucket.
SUM_ROWS, RELATIVE_ERROR_ROWS, WEIGHT_ROWS, IS_MEMBER_ROW = range(0, 4 * BUCKET_COUNT, BUCKET_COUNT)
ENTRY_ROW, FIRST_FORECAST_ROW = IS_MEMBER_ROW + 1, IS_MEMBER_ROW + 2  # then one row per step


class BacktestTargets(NamedTuple):
    """`(origin, step)` arrays that describe the targets of the backtest forecasts."""

    values: FloatArray  # NaN where missing or beyond the history
    scale_factors: FloatArray  # level and seasonal factors of the error scale
    scales: FloatArray  # one-step error scale at the target's time
    bucket_positions: FloatArray  # fractional index into the step buckets


class MemberCombination(NamedTuple):
    base: FloatArray  # (origin, step)
    # (origin, bucket, column): member errors relative to the base error, and the base error relative to the scale.
    relative_errors: FloatArray
    error_sums: FloatArray  # (window, bucket, column), at the last origin


class ErrorWeighting(NamedTuple):
    growth: FloatArray  # per bucket: prior ratio of its error to that of the previous bucket
    discounts: FloatArray  # per origin: the factor applied to the sums carried over from the previous origin
    origin_weights: FloatArray  # per origin: the weight of its errors


def combine_members(
    forecasts: FloatArray,
    grid: ForecastGrid,
    targets: BacktestTargets,
    time_scales: TimeScales,
    error_sums: FloatArray | None,
) -> MemberCombination:
    """Return the base forecast and error statistics, starting from `error_sums`, or from zero if that is None."""
    shape = (BUCKET_COUNT, len(forecasts) + EXTRA_COLUMN_COUNT)
    sums = np.zeros((len(grid.origin_offsets) - 1, *shape)) if error_sums is None else error_sums.astype(float)
    result = MemberCombination(np.empty(grid.steps.shape), np.empty((len(grid.lengths), *shape)), sums)
    growth = np.append(1, (time_scales.bucket_steps[1:] / time_scales.bucket_steps[:-1]) ** DEFAULT_GROWTH_EXPONENT)
    pending = allocate_lanes(np.diff(grid.origin_offsets).max() * BUCKET_COUNT, shape[1])
    workspace = allocate_lanes(FIRST_FORECAST_ROW + grid.steps.shape[1], shape[1])
    workspace[IS_MEMBER_ROW, : len(forecasts)] = 1
    ages = np.diff(grid.lengths, prepend=0).clip(0) / (ERROR_WINDOW_HORIZONS * time_scales.default_horizon)
    ages[grid.origin_offsets[:-1]] = 0
    # Downweight origins with a short history, whose errors are not representative of later ones.
    weights = np.clip(grid.lengths / min(3 * time_scales.short_period + 10, FULL_WEIGHT_LENGTH), 0.2, 1) ** 2
    _fill_combination(
        forecasts, grid, targets, ErrorWeighting(growth, np.exp(-ages), weights), pending, workspace, result
    )
    return result


def compute_member_weights(relative_errors: FloatArray) -> FloatArray:
    """Return the weights of the base forecast. The last axis of `relative_errors` has only the member columns."""
    weights = np.clip(relative_errors, 0.01, 100) ** -16
    return weights / weights.sum(axis=-1, keepdims=True)


@jit_internal
def _fill_errors_and_weights(
    workspace: FloatArray, growth: FloatArray, origin_weight: float, relative_errors: FloatArray
) -> None:
    """Fill `relative_errors` and WEIGHT_ROWS from SUM_ROWS."""
    column_count, ratio = relative_errors.shape[1], 1.0
    for bucket in range(BUCKET_COUNT):
        sums, totals = workspace[SUM_ROWS + bucket, :column_count], broadcast_lanes(0.0)
        count, relative_row, weight_row = sums[COUNT], RELATIVE_ERROR_ROWS + bucket, WEIGHT_ROWS + bucket
        effective_count = count / origin_weight
        fraction = effective_count / (effective_count + WEIGHT_PRIOR) if sums[BASE_ERROR] > 0 else 0.0
        gain = fraction / sums[BASE_ERROR] if fraction else 0.0
        for column in range(0, column_count, LANE_COUNT):
            prior = load_lanes(workspace, relative_row - 1, column) if bucket else broadcast_lanes(1.0)
            relative = gain * load_lanes(workspace, SUM_ROWS + bucket, column) + (1 - fraction) * prior
            store_lanes(workspace, relative_row, column, relative)
            is_member = load_lanes(workspace, IS_MEMBER_ROW, column)
            relative *= is_member
            for _ in range(3):
                relative *= relative
            weights = is_member / (relative * relative + 1e-200)
            store_lanes(workspace, weight_row, column, weights)
            totals += weights
        inverse_total = 1 / sum_lanes(totals)
        for column in range(0, column_count, LANE_COUNT):
            store_lanes(workspace, weight_row, column, load_lanes(workspace, weight_row, column) * inverse_total)
        for column in range(column_count):
            relative_errors[bucket, column] = workspace[relative_row, column]
        fraction = effective_count / (effective_count + RATIO_PRIOR)
        gain = fraction / count if count else 0.0
        ratio = gain * sums[BASE_ERROR] + (1 - fraction) * ratio * growth[bucket]
        relative_errors[bucket, BASE_ERROR], relative_errors[bucket, COUNT] = ratio, effective_count
        relative_errors[bucket, SQRT_ERROR] = (
            gain * sums[SQRT_ERROR] / math.sqrt(ratio) + (1 - fraction) * NORMAL_MEAN_SQRT_ERROR
        )
        relative_errors[bucket, BIAS] = gain * sums[BIAS] / ratio
        relative_errors[bucket, SCALE] = sums[SCALE] / count if count else 0.0


@kernel
def _fill_combination(
    forecasts: FloatArray,
    grid: ForecastGrid,
    targets: BacktestTargets,
    weighting: ErrorWeighting,
    pending: FloatArray,
    workspace: FloatArray,
    result: MemberCombination,
) -> None:
    """Fill `result`. `pending` holds the errors that become known at each later origin of a window."""
    member_count, column_count, zero = len(forecasts), result.error_sums.shape[2], broadcast_lanes(0.0)
    entry = workspace[ENTRY_ROW, :column_count]
    for window in range(len(grid.origin_offsets) - 1):
        start, error_sums = grid.origin_offsets[window], result.error_sums[window]
        for bucket in range(BUCKET_COUNT):
            for column in range(column_count):
                workspace[SUM_ROWS + bucket, column] = error_sums[bucket, column]
        for origin in range(start, grid.origin_offsets[window + 1]):
            end, relative_errors = grid.lengths[origin], result.relative_errors[origin]
            due_origin, discount, origin_weight = origin, weighting.discounts[origin], weighting.origin_weights[origin]
            predictions = workspace[FIRST_FORECAST_ROW:]
            for member in range(member_count):
                member_forecasts = forecasts[member, origin]
                for step_index in range(len(member_forecasts)):
                    predictions[step_index, member] = member_forecasts[step_index]
            for bucket in range(BUCKET_COUNT):
                row = (origin - start) * BUCKET_COUNT + bucket
                for column in range(0, column_count, LANE_COUNT):
                    sums = discount * load_lanes(workspace, SUM_ROWS + bucket, column)
                    store_lanes(workspace, SUM_ROWS + bucket, column, sums + load_lanes(pending, row, column))
                    store_lanes(pending, row, column, zero)
            _fill_errors_and_weights(workspace, weighting.growth, origin_weight, relative_errors)
            for step_index in range(grid.steps.shape[1]):
                bucket, row = int(targets.bucket_positions[origin, step_index]), FIRST_FORECAST_ROW + step_index
                fraction, first, offsets = (
                    targets.bucket_positions[origin, step_index] - bucket,
                    workspace[row, 0],
                    zero,
                )
                for column in range(0, member_count, LANE_COUNT):
                    lower = load_lanes(workspace, WEIGHT_ROWS + bucket, column)
                    weights = lower + fraction * (load_lanes(workspace, WEIGHT_ROWS + bucket + 1, column) - lower)
                    offsets += weights * (load_lanes(workspace, row, column) - first)
                base = first + sum_lanes(offsets)
                result.base[origin, step_index], value = base, targets.values[origin, step_index]
                if math.isnan(value):
                    continue
                scale, expected_error = targets.scales[origin, step_index], relative_errors[bucket + 1, BASE_ERROR]
                inverse_scale = 1 / max(
                    targets.scale_factors[origin, step_index] * scale,
                    abs(value - base) / (MAX_BASE_ERROR_RATIO * expected_error),
                )
                error = (value - base) * inverse_scale
                max_error = MAX_MEMBER_ERROR_RATIO * (abs(error) + expected_error)
                for column in range(0, member_count, LANE_COUNT):
                    errors = abs_lanes(value - load_lanes(workspace, row, column)) * inverse_scale
                    store_lanes(workspace, ENTRY_ROW, column, min_lanes(errors, max_error))
                entry[BASE_ERROR], entry[SQRT_ERROR], entry[BIAS] = abs(error), math.sqrt(abs(error)), error
                entry[SCALE], entry[COUNT] = scale, 1.0
                while grid.lengths[due_origin] < end + grid.steps[origin, step_index]:
                    due_origin += 1
                row = (due_origin - start) * BUCKET_COUNT + bucket
                for column in range(0, column_count, LANE_COUNT):
                    errors = origin_weight * load_lanes(workspace, ENTRY_ROW, column)
                    store_lanes(pending, row, column, load_lanes(pending, row, column) + (1 - fraction) * errors)
                    store_lanes(pending, row + 1, column, load_lanes(pending, row + 1, column) + fraction * errors)
        for bucket in range(BUCKET_COUNT):
            for column in range(column_count):
                error_sums[bucket, column] = workspace[SUM_ROWS + bucket, column]
