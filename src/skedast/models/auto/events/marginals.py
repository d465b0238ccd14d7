"""Splice the forecasts of events into the network's marginals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals, add_normal_error
from skedast.distributions.marginals import QUADRATURE_SCORES, QUADRATURE_WEIGHTS, Marginals
from skedast.distributions.spliced import SplicedMarginals, to_upper_scores
from skedast.models.auto.events.extraction import EventKind
from skedast.models.auto.events.forecasting import EventForecast, EventForecasts
from skedast.models.auto.events.level_filters import MAX_PROBABILITY
from skedast.models.auto.events.sizes import compute_gamma_quantiles
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import map_chunks

CELLS_PER_BATCH = 20_000
MIN_SIZE_FRACTION = 0.1  # of the mean size; a smaller continuous value from the network is no event
BASE_SCORES = np.array([KNOTS[0], -1.0, 1.0, KNOTS[-1]])
RELATIVE_SIZE_DECIMALS = 9  # so that a fall by the whole baseline gives exactly 0
TINY = 1e-300


@dataclass(frozen=True)
class EventMarginals(SplicedMarginals):
    """Adds what paths need, with one row for each of `rows`."""

    kind: EventKind
    weights: FloatArray
    dynamics: FloatArray
    size_level_fractions: FloatArray

    def adjust_events(self, gain: FloatArray, shift: FloatArray, spread: FloatArray, is_excluded: BoolArray) -> None:
        """Map the mean to `gain * mean + shift` in place, and scale the errors of demand by `spread`.

        The arguments are `(row of base, step)`. Cells that are `is_excluded` are left to `base`.
        """
        gain, shift, spread, is_excluded = gain[self.rows], shift[self.rows], spread[self.rows], is_excluded[self.rows]
        if self.kind == "demand":
            index = np.nonzero(((gain != 1) | (shift != 0)) & (self.probabilities > 0))
            self._adjust_demand(index, gain[index], shift[index], spread[index])
        else:
            cutoffs = gain * self.cutoffs + shift
            self.cutoffs[:] = np.where(self.excess.is_integer[:, None], np.rint(cutoffs), cutoffs)
            self.excess.scale[:] *= gain
        self.probabilities[is_excluded], self.cutoffs[is_excluded] = 0, self.sign * np.finfo(float).max

    def _adjust_demand(
        self, index: tuple[IntArray, ...], gain: FloatArray, shift: FloatArray, spread: FloatArray
    ) -> None:
        """Change both the probability and the size, as a change in the rate of a compound Poisson process does."""
        excess, minima, probabilities = self.excess, self.cutoffs[index], self.probabilities[index]
        cells = excess.take_cells(*index)
        sizes = minima + cells.mean(slice(None))[:, 0]
        values = minima[:, None] + cells.evaluate_at_scores(QUADRATURE_SCORES, slice(None))[:, 0]
        means = np.maximum(gain * probabilities * sizes + shift, 0)
        variances = spread**2 * probabilities * (np.vecdot(values**2, QUADRATURE_WEIGHTS) - probabilities * sizes**2)
        probabilities = -np.expm1(np.log1p(-probabilities) * means / (probabilities * sizes + TINY)) + TINY
        sizes = np.maximum(means / probabilities, minima)
        quantiles = compute_gamma_quantiles(
            sizes - minima, np.maximum((variances + means**2) / probabilities - sizes**2, 0)
        )
        excess.scale[index], excess.quantiles[index] = quantiles[:, -1], quantiles / (quantiles[:, -1:] + TINY)
        sizes = minima + excess.take_cells(*index).mean(slice(None))[:, 0]
        self.probabilities[index] = np.minimum(means / (sizes + TINY), MAX_PROBABILITY)


def splice_events(
    base: PiecewiseLinearMarginals, blocks: Sequence[EventForecasts], own_weights: FloatArray
) -> PiecewiseLinearMarginals | EventMarginals:
    """Return `base`, which is modified, with the events of `blocks`, whose weights are multiplied by `own_weights`."""
    result: PiecewiseLinearMarginals | EventMarginals = base
    kinds: tuple[EventKind, ...] = "demand", "upward", "downward"
    for kind in kinds:
        if forecasts := [block[kind] for block in blocks if kind in block]:
            events = EventForecast.concatenate(forecasts)
            events = events._replace(weights=events.weights * own_weights[events.rows])
            if len((events := events.take_rows(events.weights > 0)).rows):
                result = _splice_kind(result, base, kind, events)
    return result


def _splice_kind(
    inner: Marginals, base: PiecewiseLinearMarginals, kind: EventKind, events: EventForecast
) -> EventMarginals:
    shape, sign = events.probabilities.shape, -1 if kind == "downward" else 1
    quantiles = np.empty((*shape, len(KNOTS)), np.float32)
    excess = PiecewiseLinearMarginals(
        np.zeros(shape), np.empty(shape), quantiles, np.zeros(shape[0]), base.is_integer[events.rows]
    )
    result = EventMarginals(
        inner,
        events.rows,
        sign,
        np.empty(shape),
        np.empty(shape),
        excess,
        base.floor,
        kind,
        events.weights,
        events.dynamics,
        events.size_level_fractions,
    )

    def fill_rows(start: int, stop: int) -> None:
        span, batch = slice(start, stop), events.take_rows(slice(start, stop))
        if kind == "demand":
            result.cutoffs[span], values, means = _blend_demand(base.take_rows(batch.rows), batch)
            base.center[batch.rows] = base.scale[batch.rows] = origins = np.zeros(means.shape)
        else:
            result.cutoffs[span], values, means, origins = _locate_spikes(inner, base, batch, sign)
        excess.scale[span] = scales = np.abs(values).max(axis=-1)
        excess.quantiles[span] = values / (scales[..., None] + TINY)
        # Rounding and censoring change the mean size a little, which the probability compensates for.
        sizes = sign * (result.cutoffs[span] - origins) + excess.mean(span)
        result.probabilities[span] = np.clip(means / np.where(sizes > 0, sizes, np.inf), 0, MAX_PROBABILITY)

    map_chunks(fill_rows, np.arange(shape[0] + 1) * shape[1], CELLS_PER_BATCH)
    return result


def _blend_demand(
    network: PiecewiseLinearMarginals, events: EventForecast
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the least size, the quantiles of the excess over it, and the mean, each averaged with `network`."""
    minima, weights = np.broadcast_to(events.is_integer[:, None] * 1.0, network.center.shape), events.weights[:, None]
    quantiles = compute_gamma_quantiles(events.size_means, events.size_variances)
    means = weights * events.probabilities * (minima + events.size_means)
    if len(rows := np.flatnonzero(events.weights < 1)):
        network, weights = network.take_rows(rows), weights[rows]
        thresholds = np.where(minima[rows] > 0, 0.5, MIN_SIZE_FRACTION * events.size_means[rows])
        probabilities = network.compute_survival(thresholds)
        scores = to_upper_scores(probabilities[..., None] * ndtr(-KNOTS))
        others = replace(network, is_integer=np.zeros(len(rows), bool)).evaluate_at_scores(scores, slice(None))
        masses = (1 - weights) * probabilities
        fractions = masses / (masses + weights * events.probabilities[rows] + TINY)
        quantiles[rows] += fractions[..., None] * (others - minima[rows, :, None] - quantiles[rows])
        means[rows] += (1 - weights) * network.mean(slice(None))
    return minima, quantiles, means


def _locate_spikes(
    inner: Marginals, base: PiecewiseLinearMarginals, events: EventForecast, sign: int
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the cutoffs, the quantiles of the excess over them, the spikes' mean effect, and the mean of `inner`."""
    spans = [slice(run[0], run[-1] + 1) for run in np.split(events.rows, np.flatnonzero(np.diff(events.rows) > 1) + 1)]
    baselines = np.concatenate([inner.mean(span) for span in spans])
    lowest, low, high, highest = np.moveaxis(
        np.concatenate([inner.evaluate_at_scores(BASE_SCORES, span) for span in spans]), -1, 0
    )
    is_relative, floor = events.is_relative[:, None], base.floor[events.rows, None]
    means = np.where(is_relative, np.round(events.size_means, RELATIVE_SIZE_DECIMALS), events.size_means)
    units = np.where(is_relative, np.maximum(baselines, 0), 1.0)
    stds = (high - low) / 2 * np.abs(1 + sign * means * is_relative)
    sizes = add_normal_error(compute_gamma_quantiles(means, events.size_variances) * units[..., None], stds[..., None])
    limits = baselines - floor if sign < 0 else np.full(baselines.shape, np.inf)
    sizes = np.minimum(sizes, limits[..., None])
    distances = np.maximum(sizes[..., 0], highest - baselines if sign > 0 else baselines - lowest)
    cutoffs = baselines + sign * distances
    cutoffs = np.where(base.is_integer[events.rows, None], np.rint(cutoffs), cutoffs)
    effects = events.weights[:, None] * events.probabilities * np.minimum(means * units, limits)
    return cutoffs, sizes - sign * (cutoffs - baselines)[..., None], effects, baselines
