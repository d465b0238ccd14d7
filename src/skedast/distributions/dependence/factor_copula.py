"""`FactorCopula`: the parameters of the dependence across series, and their estimation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct

from skedast.data.panel import Panel
from skedast.data.series_hash import HashArray
from skedast.distributions.dependence.attenuation import compute_loading_scales
from skedast.distributions.dependence.backtest_errors import MIN_SERIES_COUNT, estimate_excess_correlation
from skedast.distributions.dependence.errors import (
    SERIES_CHUNK_SIZE,
    ErrorMatrix,
    SeriesErrors,
    standardize_rows,
)
from skedast.distributions.dependence.factors import estimate_loadings
from skedast.distributions.dependence.groups import (
    build_groupings,
    count_shared_pairs,
    estimate_group_correlations,
    predict_from_groups,
)
from skedast.distributions.dependence.regimes import compute_regime_loadings
from skedast.distributions.dependence.tails import estimate_copula_df
from skedast.distributions.dependence.weighting import (
    compute_band_gains,
    compute_memory_probabilities,
    compute_time_weights,
    get_band_slices,
)
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import limit_blas_threads

MAX_LANDMARK_COUNT = 400
MAX_WEIGHT_QUANTILE = 0.9
GROUP_PRIOR_ERROR_COUNT = 10  # the weight of a series' groups in its loadings


@dataclass(frozen=True)
class Band:
    """The loadings of one frequency band. A series' squared loadings sum to at most 1."""

    factor_loadings: ErrorMatrix  # (series, factor)
    group_loadings: ErrorMatrix  # (series, grouping), on one factor for each group


@dataclass(frozen=True)
class FactorCopula:
    keys: HashArray  # the id hashes, ascending; the order of every other array
    cutoff: int  # the first position whose error was not read
    groupings: IntArray  # (grouping, series)
    bands: tuple[Band, ...]  # one for each of `get_band_slices`, or one for all frequencies
    df: float  # of the common scale; infinity if there is none
    has_common_scale: BoolArray
    regime_loadings: ErrorMatrix  # (series, factor), from `compute_regime_loadings`


class _ErrorStructure(NamedTuple):
    """The correlations of one band's errors."""

    loadings: FloatArray  # (series, factor)
    group_correlations: FloatArray  # by grouping


def estimate_factor_copula(panel: Panel, statistics: SeriesErrors, cutoff: int, horizon: int) -> FactorCopula:
    """Estimate the copula from the one-step errors before `cutoff`.

    Only the ids and static covariates of `panel` are read. The result does not depend on the order of the series.
    """
    order = np.argsort(panel.id_hashes)
    errors, backtest_errors, is_signed, attenuations = SeriesErrors._make(array[order] for array in statistics)
    for start in range(0, len(order), SERIES_CHUNK_SIZE):
        chunk = slice(start, start + SERIES_CHUNK_SIZE)
        errors[chunk] = standardize_rows(errors[chunk])
    counts, groupings = np.count_nonzero(~np.isnan(errors), axis=1), build_groupings(panel, order)
    # The longest series come first. Rounding keeps a few missing values from selecting one kind of series.
    by_count = np.argsort(-np.ceil(4 * counts / max(counts.max(), 1)), kind="stable")[: np.count_nonzero(counts)]
    regime_loadings = compute_regime_loadings(errors)
    with limit_blas_threads():
        df = estimate_copula_df(errors[by_count[is_signed[by_count]][:MAX_LANDMARK_COUNT]])
        structures = _estimate_structures(errors, groupings, by_count[:MAX_LANDMARK_COUNT], horizon)
    if structures and (excess := _estimate_common_excess(structures[0], groupings, backtest_errors)):
        structures = structures if len(structures) > 1 else structures * len(get_band_slices(horizon))
        loadings, correlations = structures[0]
        structures[0] = _ErrorStructure(loadings, correlations + excess * (np.arange(len(groupings)) == 0))
    bands = tuple(_build_band(structure, attenuations) for structure in structures)
    return FactorCopula(
        panel.id_hashes[order], cutoff, groupings, bands, df, is_signed & np.isfinite(df), regime_loadings
    )


def _estimate_common_excess(structure: _ErrorStructure, groupings: IntArray, backtest_errors: FloatArray) -> float:
    """Return the mean correlation of `backtest_errors` that `structure`, the lowest band's, does not explain."""
    is_sampled = ~np.isnan(backtest_errors).all(axis=(1, 2))
    if is_sampled.sum() < MIN_SERIES_COUNT:
        return 0.0
    errors, scales = np.moveaxis(backtest_errors[is_sampled], -1, 0)
    # Large series dominate a total, and are more correlated than small ones. The limit keeps a few from deciding.
    weights = np.nanmedian(scales, axis=1)
    weights = np.minimum(weights / np.quantile(weights, MAX_WEIGHT_QUANTILE), 1)
    loadings = weights[:, None] * structure.loadings[is_sampled]
    pair_weights = np.array([(np.bincount(codes[is_sampled], weights) ** 2).sum() for codes in groupings])
    pair_weights -= weights @ weights
    total = (loadings.sum(axis=0) ** 2).sum() - (loadings**2).sum() + pair_weights @ structure.group_correlations
    return estimate_excess_correlation(errors / scales, weights, total / pair_weights[0])


def _build_band(structure: _ErrorStructure, attenuations: FloatArray) -> Band:
    loadings, correlations = structure
    scales = compute_loading_scales((loadings**2).sum(axis=1) + correlations.sum(), attenuations)[:, None]
    return Band((scales * loadings).astype(np.float32), (scales * np.sqrt(correlations)).astype(np.float32))


def _estimate_structures(
    errors: ErrorMatrix, groupings: IntArray, landmarks: IntArray, horizon: int
) -> list[_ErrorStructure]:
    if len(landmarks) < 2:
        return []
    is_observed, length = (~np.isnan(errors)).astype(np.float32), errors.shape[1]
    errors[np.isnan(errors)] = 0
    counts, sizes = is_observed.sum(axis=1, dtype=float), is_observed.sum(axis=0, dtype=float)
    sums, squares = errors.sum(axis=0, dtype=float), np.einsum("it,it->t", errors, errors, dtype=float)
    memory_probabilities = compute_memory_probabilities(
        (sums**2 - squares) / np.where((sizes > 1) & (squares > 0), (sizes - 1) * squares, np.nan)
    )
    reliability = counts / (counts + GROUP_PRIOR_ERROR_COUNT)
    reliability = np.minimum(reliability / np.median(reliability[landmarks]), 1)
    coefficients = dct(errors, norm="ortho", overwrite_x=True)
    spectrum = np.einsum("it,it->t", coefficients, coefficients, dtype=float)
    pair_counts, structures = count_shared_pairs(groupings, counts / length), []
    for gains in compute_band_gains(horizon, dct(sums, norm="ortho") ** 2, spectrum):
        filtered = idct(coefficients * np.sqrt(gains, dtype=np.float32), norm="ortho", overwrite_x=True)
        filtered *= is_observed
        weights = compute_time_weights(memory_probabilities, length, (gains**2).mean())
        time_weights = weights.astype(np.float32)
        coverage, mean_squares = is_observed @ time_weights, np.einsum("it,it,t->i", filtered, filtered, time_weights)
        filtered *= np.sqrt(coverage / np.maximum(mean_squares, 1e-30))[:, None]
        sample_size = _compute_sample_size(filtered[landmarks], weights, gains * spectrum)
        loadings = estimate_loadings(filtered, is_observed, weights, landmarks, sample_size)
        predicted = predict_from_groups(groupings, loadings, reliability**2)
        loadings = predicted + reliability[:, None] * (loadings - predicted)
        correlations = estimate_group_correlations(
            groupings, pair_counts, filtered, is_observed, weights, loadings, sample_size
        )
        structures.append(_ErrorStructure(loadings, correlations))
    return structures


def _compute_sample_size(errors: ErrorMatrix, weights: FloatArray, spectrum: FloatArray) -> float:
    """Return the number of independent times that would give a correlation the same sampling error.

    Unequal weights, a common volatility and autocorrelation (Bartlett's formula) each reduce it.
    """
    count, squares = len(errors), errors.astype(float) ** 2
    pair_products = (squares.sum(axis=0) ** 2 - (squares**2).sum(axis=0)) @ weights**2
    observed = (squares > 0).sum(axis=0)
    volatility_factor = pair_products / max(observed * (observed - 1) @ weights**2, 1e-300)
    correlation_time = (spectrum**2).mean() / spectrum.mean() ** 2 / (1 + 2 / count)
    return float(1 / (weights @ weights * max(volatility_factor, 1) * max(correlation_time, 1)))
