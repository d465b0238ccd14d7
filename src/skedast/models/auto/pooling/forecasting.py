"""Blend the pooled forecast of short series into `Auto`'s quantiles, and correlate its errors across steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skedast.data.origins import Origins, compute_floors, compute_origin_keys, count_observed_values
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.models.auto.pooling.observations import (
    Observations,
    compute_nan_mean,
    encode_known_covariates,
    gather_observations,
    get_known_indices,
    to_local_positions,
)
from skedast.models.auto.pooling.posterior import PooledMoments, predict_moments
from skedast.models.auto.pooling.reference_sample import PooledModel, ReferenceSample
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import limit_blas_threads

MAX_COUNT_MEAN = 50
CELLS_PER_BATCH = 30_000  # rows x (history + horizon)
MIN_WIDTH = 8  # of the padded histories
BISECTION_COUNT = 6
MAX_SCALED_RANGE = 1e30  # of the quantiles, which are stored as float32
MIN_RUN_PROBABILITY = 1e-4
MAX_LEVEL_FRACTION = 0.999


@dataclass(frozen=True)
class PooledForecaster:
    """The pooled forecasts from `origins`. Its arrays have one entry per origin."""

    reference: ReferenceSample
    panel: Panel
    origins: Origins
    is_excluded: BoolArray

    @cached_property
    def counts(self) -> IntArray:
        return count_observed_values(self.panel, self.origins)

    @cached_property
    def weights(self) -> FloatArray:
        weights = self.reference.compute_weights(self.panel, self.origins.series, self.counts) * ~self.is_excluded
        if len(rows := np.flatnonzero(weights * (self.counts > 1))):
            # A constant stays constant, unless it may be a random run, as of small counts.
            indices = self._find_observed(rows, int(self.counts[rows].max()))
            values = np.where(indices < 0, np.nan, self.panel.values[indices])
            is_common = (np.diff(self.reference.panel.values) == 0).mean() ** (
                self.counts[rows] - 1
            ) > MIN_RUN_PROBABILITY
            weights[rows] *= is_common | (np.nanmin(values, axis=1) < np.nanmax(values, axis=1))
        return weights

    def blend_marginals(self, marginals: PiecewiseLinearMarginals) -> PiecewiseLinearMarginals:
        """Average the quantiles of `marginals`, in place, with the pooled ones, and return them with their floors."""
        floor = marginals.floor.copy()
        for rows, model, history, moments in self._iter_moments(marginals.center.shape[1], has_covariates=True):
            if self.reference.is_signed:  # a few nonnegative values are no evidence of a bound
                floor[rows] = -np.inf
            values = model.errors.compute_quantiles(moments, self.counts[rows])
            is_integer = (np.nan_to_num(history.values) % 1 == 0).all(axis=1) & model.prior.scale.is_integer
            means = np.where(
                self.counts[rows], compute_nan_mean(np.abs(history.values)), model.prior.scale.typical_mean
            )
            is_integer &= (means <= MAX_COUNT_MEAN) & (floor[rows] == 0)
            weights = self.weights[rows]
            is_integer = np.where(weights < 1, marginals.is_integer[rows], is_integer)
            values += _compute_rounding_shifts(_to_marginals(values, floor[rows], is_integer))[..., None]
            own = marginals.center[rows, :, None] + marginals.scale[rows, :, None] * marginals.quantiles[rows]
            values += np.where(weights[:, None, None] < 1, (1 - weights[:, None, None]) * (own - values), 0)
            blended = _to_marginals(values, floor[rows], is_integer)
            for name in ("center", "scale", "quantiles", "is_integer"):
                getattr(marginals, name)[rows] = getattr(blended, name)
        return replace(marginals, floor=floor)

    def add_level_errors(
        self, propagate: Callable[[Origins, FloatArray], FloatArray], origins: Origins, shocks: FloatArray
    ) -> FloatArray:
        """Return `propagate(origins, shocks)` plus the error of the level, which all steps share.

        The mean error over the steps is scaled up by the level's variance, so that no other shock is needed.
        """
        errors = propagate(origins, shocks)
        indices = np.searchsorted(compute_origin_keys(self.origins), compute_origin_keys(origins))
        fractions = self._level_fractions.take(indices, mode="clip")
        if not len(rows := np.flatnonzero(fractions)):
            return errors
        origins, horizon = origins.take_rows(rows), shocks.shape[1]
        stds = np.sqrt(np.cumsum(propagate(origins, np.tile(np.eye(horizon, 1), (len(rows), 1, 1))) ** 2, axis=1))
        # The transpose of a convolution is the convolution in reverse time.
        mean_variances = (propagate(origins, 1 / stds[:, ::-1]) ** 2).sum(axis=1, keepdims=True) / horizon**2
        level_variances = (fractions[rows] / (1 - fractions[rows]))[:, None, None]
        gains = np.sqrt(1 + level_variances / mean_variances) - 1
        errors[rows] += stds * gains * (errors[rows] / stds).mean(axis=1, keepdims=True)
        errors[rows] /= np.sqrt(1 + level_variances)
        return errors

    @cached_property
    def _level_fractions(self) -> FloatArray:
        fractions = np.zeros(len(self.counts))
        for rows, _, _, moments in self._iter_moments(1, has_covariates=False):
            fractions[rows] = self.weights[rows] * np.minimum(moments.level_fraction, MAX_LEVEL_FRACTION)
        return fractions

    def _iter_moments(
        self, horizon: int, has_covariates: bool
    ) -> Iterator[tuple[IntArray, PooledModel, Observations, PooledMoments]]:
        """Yield batches of the origins that have weight. Without `has_covariates`, future covariates are unknown."""
        if not len(pooled := np.flatnonzero(self.weights)):
            return
        panel, clock_shifts = self.panel, get_clock_shifts(self.panel, horizon)
        is_additive = np.isinf(compute_floors(panel, self.origins.take_rows(pooled))) | self.reference.is_signed
        # A row's padding depends only on its own count, so that other rows cannot change its rounding errors.
        widths = 2 ** np.ceil(np.log2(np.maximum(self.counts[pooled], MIN_WIDTH))).astype(np.int64)
        for additive, width in np.unique([is_additive, widths], axis=1).T.tolist():
            selected = pooled[(is_additive == additive) & (widths == width)]
            batch_size = max(CELLS_PER_BATCH // (width + horizon), 1)
            for start in range(0, len(selected), batch_size):
                series, lengths, _ = self.origins.take_rows(rows := selected[start : start + batch_size])
                history = gather_observations(panel, series, self._find_observed(rows, width), clock_shifts)
                positions = to_local_positions(
                    (panel.starts[series] + lengths)[:, None] + np.arange(horizon), clock_shifts
                )
                covariates = np.full((len(get_known_indices(panel)), *positions.shape), np.nan)
                if has_covariates and len(covariates):
                    covariates = panel.get_future_covariates(series, lengths, horizon)
                future = Observations(
                    np.full(positions.shape, np.nan), positions, encode_known_covariates(panel, covariates)
                )
                with limit_blas_threads():
                    model = self.reference.get_model(not additive)
                    codes = self.reference.encode_series(model, panel, series)
                    moments = predict_moments(model.prior, codes, history, future)
                yield rows, model, history, moments

    @cached_property
    def _observed_indices(self) -> IntArray:
        return np.append(np.flatnonzero(~np.isnan(self.panel.values)), len(self.panel.values))

    def _find_observed(self, rows: IntArray, width: int) -> IntArray:
        """Return the (row, time) indices in `panel.values` of the observed values, padded on the left with -1."""
        counts, observed = self.counts[rows, None], self._observed_indices
        ranks = counts + np.arange(-width, 0)
        first = np.searchsorted(observed, self.panel.offsets[self.origins.series[rows], None])
        return np.where(ranks < 0, -1, observed[first + np.maximum(ranks, 0)])


def _to_marginals(values: FloatArray, floor: FloatArray, is_integer: BoolArray) -> PiecewiseLinearMarginals:
    center, scale = values[..., len(KNOTS) // 2], (values[..., -2] - values[..., 1]) / 4
    scale = np.maximum(scale, (values[..., -1] - values[..., 0]) / MAX_SCALED_RANGE)
    quantiles = (values - center[..., None]) / np.where(scale > 0, scale, np.inf)[..., None]
    return PiecewiseLinearMarginals(center, scale, quantiles.astype(np.float32), floor, is_integer)


def _compute_rounding_shifts(marginals: PiecewiseLinearMarginals) -> FloatArray:
    """Return the (row, step) shifts after which rounding preserves the mean of a sparse count."""
    shifts = np.zeros_like(marginals.center)
    rows, steps = np.nonzero(marginals.is_integer[:, None] & (marginals.center < 1))
    if not len(rows):
        return shifts
    index, floor = (rows, steps, None), np.zeros(len(rows))
    cells = PiecewiseLinearMarginals(
        marginals.center[index], marginals.scale[index], marginals.quantiles[index], floor, np.ones(len(rows), bool)
    )
    target, shift = replace(cells, is_integer=~cells.is_integer).mean(slice(None)), np.zeros_like(cells.center)
    for iteration in range(BISECTION_COUNT):
        is_low = replace(cells, center=cells.center + shift).mean(slice(None)) < target
        shift += np.where(is_low, 0.25, -0.25) / 2**iteration
    shifts[rows, steps] = shift[:, 0]
    return shifts
