"""Run the ARIMA order search on a panel, in chunks of series."""

import numpy as np

from skedast.data.panel import Panel
from skedast.models.arima.likelihood import DIFFERENCED_ROW, FIRST_TERM_ROW, SHIFT_ROW, SQRT_WEIGHT_ROW, VALUE_ROW
from skedast.models.arima.local_time import LocalTimeIndex, reindex_to_local_time
from skedast.models.arima.mean_regression import ARIMAMeanRegression
from skedast.models.arima.polynomials import create_kalman_workspace
from skedast.models.arima.preprocessing import create_workspace
from skedast.models.arima.search import ARIMAFitResults, ARIMASearchConfig, fit_series
from skedast.models.arima.stepwise import allocate_candidates
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.kernel_panel import KernelPanel
from skedast.numerics.optimizer import create_optimizer_state
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.numerics.threads import FIT_CHUNK_SIZE, map_chunks
from skedast.stats.imputation import interpolate_seasonal


def interpolate_missing(values: FloatArray, offsets: IntArray, period: int) -> FloatArray:
    """Impute missing values for the approximate stages. The exact likelihood never uses them."""
    if not np.isnan(values).any():
        return values
    series = KernelPanel(values, offsets, np.zeros(0, np.int64), np.zeros(len(offsets) - 1, np.int64))
    return fill_nan_with_zero(interpolate_seasonal(series, period))


def allocate_fit_results(orders: IntArray, partials: FloatArray, term_count: int) -> ARIMAFitResults:
    shape = (len(orders), partials.shape[1] + term_count)
    return ARIMAFitResults(
        orders.copy(),
        partials.copy(),
        np.full(shape, np.nan),
        np.full(shape, np.nan),
        np.full(len(orders), np.nan),
        np.full(len(orders), np.nan),
        np.ones(len(orders), bool),
    )


def fit_all_series(
    panel: Panel,
    time_index: LocalTimeIndex,
    mean: ARIMAMeanRegression,
    config: ARIMASearchConfig,
    parameter_offsets: IntArray,
    fits: ARIMAFitResults,
    *,
    criterion: int = 0,
    period: int = 1,
    weighting: tuple[FloatArray, FloatArray] | None = None,
) -> None:
    """Fit every series and write to `fits`. `weighting` is the (weights, shifts) of a refit, by value."""
    parameter_count = fits.parameters.shape[1]

    def process_chunk(start: int, stop: int) -> None:
        local = reindex_to_local_time(panel, time_index, np.arange(start, stop))
        terms, offsets = mean.build_regressors(panel, local), local.offsets
        rows = np.zeros((FIRST_TERM_ROW + len(terms), offsets[-1]))
        rows[VALUE_ROW], rows[FIRST_TERM_ROW:] = local.values - mean.compute_mean(panel, local), terms
        rows[DIFFERENCED_ROW] = interpolate_missing(rows[VALUE_ROW], offsets, period)
        if weighting:
            rows[SQRT_WEIGHT_ROW] = np.sqrt(weighting[0][local.source_indices])
            rows[SHIFT_ROW] = weighting[1][local.source_indices]
        chunk_config = ARIMASearchConfig(*(field[start:stop] for field in config))
        max_length = int(Ragged(offsets).lengths.max())
        fit_series(
            rows,
            offsets,
            chunk_config,
            criterion,
            create_optimizer_state(parameter_count, parameter_count, max_length),
            create_kalman_workspace(chunk_config.max_orders, parameter_offsets),
            create_workspace(max_length, len(terms)),
            allocate_candidates(parameter_count),
            ARIMAFitResults._make(field[start:stop] for field in fits),
        )

    map_chunks(process_chunk, panel.offsets, FIT_CHUNK_SIZE, "Fitting ARIMA")
