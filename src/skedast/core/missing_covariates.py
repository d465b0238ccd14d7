"""Forecasts whose known covariates have missing values, by multiple imputation around any estimate."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from skedast.core.estimate import Estimate
from skedast.data.ceilings import compute_ceilings
from skedast.data.covariate_imputation import CONTEXT_LENGTH, IMPUTATION_COUNT, impute_covariates
from skedast.data.covariates import ImputedCovariates
from skedast.data.future_checks import find_missing_covariates
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.bounded import apply_ceilings
from skedast.distributions.imputed import ImputedMarginals, PooledCells, pool_imputations
from skedast.distributions.knots import KNOTS
from skedast.distributions.marginals import Marginals
from skedast.numerics.arrays import FloatArray, IntArray

VALUES_PER_BATCH = 8_000_000
# A later step, as under a lagged effect, is pooled if a quantile varies by this fraction of the 99% interval.
MIN_QUANTILE_CHANGE = 0.01


def predict_with_imputation(
    estimate: Estimate, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
) -> Marginals:
    """Return `estimate.predict_marginals`, below any ceiling, with the uncertainty of missing known covariates."""
    ceilings = compute_ceilings(panel, origins)
    base = apply_ceilings(estimate.predict_marginals(panel, origins, horizon, floor), ceilings)
    is_missing = find_missing_covariates(panel, origins, horizon)
    if not is_missing.any():
        return base
    rows = np.flatnonzero(is_missing.any(axis=(0, 2)))
    row_size = IMPUTATION_COUNT * (horizon * len(KNOTS) + len(is_missing) * (horizon + CONTEXT_LENGTH // 2))
    batches = np.array_split(rows, min(-(-len(rows) * row_size // VALUES_PER_BATCH), len(rows)))
    cells = [_pool_rows(estimate, panel, origins.take_rows(batch), horizon, floor[batch], batch) for batch in batches]
    return ImputedMarginals(base, PooledCells(*map(np.concatenate, zip(*cells, strict=True))), floor, ceilings.values)


def _pool_rows(
    estimate: Estimate, panel: Panel, origins: Origins, horizon: int, floor: FloatArray, rows: IntArray
) -> PooledCells:
    values = panel.get_future_covariates(origins.series, origins.lengths, horizon)
    imputations = impute_covariates(panel, origins, values)
    positions = panel.starts[origins.series] + origins.lengths
    means = np.empty((len(rows), horizon, IMPUTATION_COUNT))
    quantiles = np.empty((*means.shape, len(KNOTS)))
    cache: dict[Hashable, Any] = {}
    for index in range(IMPUTATION_COUNT):
        imputed = ImputedCovariates(origins.series, positions, imputations[..., index], cache)
        marginals = estimate.predict_marginals(replace(panel, imputed=imputed), origins, horizon, floor)
        means[:, :, index] = marginals.mean(slice(None))
        quantiles[:, :, index] = marginals.evaluate_at_scores(KNOTS, slice(None))
    with np.errstate(invalid="ignore"):  # a failed series has no finite forecast
        width = (quantiles[..., -1] - quantiles[..., 0]).min(axis=-1)
        is_pooled = np.ptp(quantiles, axis=2).max(axis=-1) > MIN_QUANTILE_CHANGE * width
    imputed_counts = (np.isnan(values) & ~np.isnan(imputations[..., 0])).sum(axis=0)
    is_pooled |= imputed_counts > 0
    is_pooled &= np.isfinite(quantiles).all(axis=(2, 3)) & np.isfinite(means).all(axis=2)
    indices, steps = np.nonzero(is_pooled)
    return pool_imputations(
        rows[indices], steps, means[is_pooled], quantiles[is_pooled], imputed_counts[is_pooled] == 1
    )
