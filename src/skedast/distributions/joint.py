"""Joint distributions over the steps of a forecast."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.imputed import ImputedMarginals
from skedast.distributions.marginals import Marginals, clip_quadrature_scores, compute_normal_pdf, evaluate_paths
from skedast.distributions.shocks import ShockSource, create_keyed_generator
from skedast.numerics.arrays import FloatArray, IntArray

IMPULSE_SIZE = 1e-4  # small enough for the response to be linear
IMPULSE_BATCH_SIZE = 256
MAX_PATH_BATCH_VALUES = 4_000_000
MAX_NORMAL_SCORE, BISECTION_COUNT = 8.5, 40
STD_QUADRATURE_SCORES, TAIL_NODE_COUNT = np.linspace(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE, 49), 32

# Maps origins and standardized shocks (row, step, path) to the model's paths.
type PathSimulator = Callable[[Origins, FloatArray], FloatArray]


class TransformDraws(NamedTuple):
    """The random draws of a `ScoreTransform`. Indices are into the rows of its scores."""

    create_generator: Callable[[int], np.random.Generator]
    # Takes further shocks (index, step, path), their indices and a name, and correlates them across series in place.
    correlate_shocks: Callable[[FloatArray, IntArray, str], None]


type ScoreTransform = Callable[[FloatArray, slice, TransformDraws], None]  # takes scores and their rows


class JointDistribution(Protocol):
    """Each method evaluates a slice of rows, and returns an array whose first axes are (row, step)."""

    @property
    def step_count(self) -> int: ...

    @property
    def values_per_row(self) -> int:
        """Number of values in memory per row while one quantile is computed."""

    def mean(self, rows: slice) -> FloatArray: ...

    def quantiles(self, rows: slice, probabilities: FloatArray) -> FloatArray: ...

    def sf(self, rows: slice, threshold: float) -> FloatArray: ...

    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray: ...

    def std(self, rows: slice) -> FloatArray: ...

    def compute_tail_mean(self, rows: slice, probability: float) -> FloatArray:
        """Return the mean of the values below the quantile at `probability`."""


def integrate_tail_mean(marginals: Marginals, rows: slice, probability: float) -> FloatArray:
    nodes, weights = np.polynomial.legendre.leggauss(TAIL_NODE_COUNT)
    scores = -MAX_NORMAL_SCORE + (nodes + 1) / 2 * (ndtri(probability) + MAX_NORMAL_SCORE)
    weights *= compute_normal_pdf(scores)
    return (marginals.evaluate_at_scores(scores, rows) * weights).sum(axis=-1) / weights.sum()


@dataclass(frozen=True)
class GaussianCopula:
    """Marginals joined by the correlations that the model's impulse responses imply.

    Paths are the marginals evaluated at correlated normal scores, so they match the quantiles exactly.
    For a linear model they equal the model's simulated paths.
    """

    marginals: Marginals
    simulate_paths: PathSimulator
    panel: Panel
    origins: Origins
    step_count: int
    # `Estimate.compute_effect_correlations`, as a function of the origins and the horizon.
    compute_effect_correlations: Callable[[Origins, int], FloatArray | None] | None = field(default=None, kw_only=True)
    # Changes the dependence of the scores (row, step, path) of some rows in place. They must stay standard normal.
    transform_scores: ScoreTransform | None = field(default=None, kw_only=True)

    @property
    def values_per_row(self) -> int:
        return self.step_count

    def mean(self, rows: slice) -> FloatArray:
        return self.marginals.mean(rows)

    def quantiles(self, rows: slice, probabilities: FloatArray) -> FloatArray:
        return self.marginals.evaluate_at_scores(ndtri(probabilities), rows)

    def sf(self, rows: slice, threshold: float) -> FloatArray:
        minimum, maximum = np.moveaxis(
            self.marginals.evaluate_at_scores(np.array([-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE]), rows), -1, 0
        )
        scores = np.zeros((*minimum.shape, 1))
        for iteration in range(1, BISECTION_COUNT):
            scores += (
                np.where(self.marginals.evaluate_at_scores(scores, rows) > threshold, -1, 1)
                * MAX_NORMAL_SCORE
                / 2**iteration
            )
        conditions = [np.isnan(minimum), minimum > threshold, maximum <= threshold]
        return np.select(conditions, [np.nan, 1.0, 0.0], ndtr(-scores[..., 0]))

    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray:
        origins = self.origins.take_rows(rows)
        scores = np.zeros((len(origins.series), self.step_count, count))
        # Shocks at trailing missing values are also unknown, and affect every step.
        for missing_steps in np.unique(origins.trailing_missing[origins.trailing_missing < origins.lengths]).tolist():
            indices = np.flatnonzero((origins.trailing_missing == missing_steps) & (origins.lengths > missing_steps))
            last_observed = Origins(
                origins.series[indices], origins.lengths[indices] - missing_steps, np.zeros_like(indices)
            )
            scores[indices] = self._sample_scores(last_observed, missing_steps, count, source)
        if (is_empty := origins.trailing_missing == origins.lengths).any():  # a model may forecast these from others
            is_empty &= ~np.isnan(self.marginals.evaluate_at_scores(np.zeros(1), rows)[:, 0, 0])
            if len(indices := np.flatnonzero(is_empty)):
                scores[indices] = self._sample_scores(origins.take_rows(indices), 0, count, source)
        self._add_effect_errors(scores, origins, source)
        if isinstance(self.marginals, ImputedMarginals):
            for index, row in enumerate(range(len(self.origins.series))[rows]):
                generator = self._create_generator(origins.series[index], origins.lengths[index], source)
                self.marginals.add_imputation_noise(scores[index], row, generator.spawn(1)[0])
        if self.transform_scores is not None:
            draws = TransformDraws(  # the first two child generators are taken
                lambda i: self._create_generator(origins.series[i], origins.lengths[i], source).spawn(3)[2],
                lambda shocks, indices, name: source.derive_source(name).correlate_shocks(
                    shocks, self.panel, origins.take_rows(indices), 0
                ),
            )
            self.transform_scores(scores, rows, draws)

        def draw_regime_scores(index: int) -> FloatArray:
            generator = self._create_generator(origins.series[index], origins.lengths[index], source)
            draws, origin = generator.spawn(4)[3].standard_normal((count, 2)).T, origins.take_rows(np.array([index]))
            source.correlate_constants(draws[:1], "regime", self.panel, origin)
            source.derive_source("level").correlate_constants(draws[1:], "parameter", self.panel, origin)
            return draws

        return evaluate_paths(self.marginals, scores, rows, draw_regime_scores)

    def std(self, rows: slice) -> FloatArray:
        values = self.marginals.evaluate_at_scores(clip_quadrature_scores(self.marginals, STD_QUADRATURE_SCORES), rows)
        weights = compute_normal_pdf(STD_QUADRATURE_SCORES) / compute_normal_pdf(STD_QUADRATURE_SCORES).sum()
        values = values - values[..., len(weights) // 2, None]
        mean = (values * weights).sum(axis=-1, keepdims=True)
        return np.sqrt(((values - mean) ** 2 * weights).sum(axis=-1))

    def compute_tail_mean(self, rows: slice, probability: float) -> FloatArray:
        return integrate_tail_mean(self.marginals, rows, probability)

    def _add_effect_errors(self, scores: FloatArray, origins: Origins, source: ShockSource) -> None:
        """Mix the estimation errors of covariate effects into `scores` (row, step, path), in place."""
        compute = self.compute_effect_correlations
        if compute is None or (correlations := compute(origins, self.step_count)) is None:
            return
        for row, padded in enumerate(np.nan_to_num(correlations)):
            loadings = padded[:, padded.any(axis=0)]  # so that the draws do not depend on other series' terms
            # The first child generator is that of the imputations.
            generator = self._create_generator(origins.series[row], origins.lengths[row], source).spawn(2)[1]
            scores[row] *= np.sqrt(np.maximum(1 - (loadings**2).sum(axis=1, keepdims=True), 0))
            errors = generator.standard_normal((scores.shape[2], loadings.shape[1])).T
            source.correlate_constants(errors, "parameter", self.panel, origins.take_rows(slice(row, row + 1)))
            scores[row] += loadings @ errors

    def _sample_scores(self, origins: Origins, missing_steps: int, count: int, source: ShockSource) -> FloatArray:
        rows, steps = len(origins.series), missing_steps + self.step_count
        baseline = self.simulate_paths(origins, np.zeros((rows, steps, 1)))

        def compute_response(shocks: FloatArray) -> FloatArray:
            return (self.simulate_paths(origins, IMPULSE_SIZE * shocks) - baseline)[:, missing_steps:]

        squares = np.zeros((rows, self.step_count, 1))
        for start in range(0, steps, IMPULSE_BATCH_SIZE):
            impulses = np.eye(steps, min(IMPULSE_BATCH_SIZE, steps - start), -start)
            squares += (compute_response(np.tile(impulses, (rows, 1, 1))) ** 2).sum(axis=-1, keepdims=True)
        generators = [
            self._create_generator(*origin, source) for origin in zip(origins.series, origins.lengths, strict=True)
        ]
        batches = []
        batch_size = max(MAX_PATH_BATCH_VALUES // (rows * steps), 1)
        for start in range(0, count, batch_size):
            shape = (min(batch_size, count - start), steps)
            shocks = np.array([generator.standard_normal(shape).T for generator in generators], order="C")
            source.correlate_shocks(shocks, self.panel, origins, start)
            batches.append(
                np.divide(compute_response(shocks), np.sqrt(squares), out=shocks[:, missing_steps:], where=squares > 0)
            )
        return np.concatenate(batches, axis=-1)

    def _create_generator(self, series: int, length: int, source: ShockSource) -> np.random.Generator:
        """Return a generator seeded by the series' name, so that its draws do not depend on the other series."""
        return create_keyed_generator(source.seed, length, self.panel.get_series_name(series))
