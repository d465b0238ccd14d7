"""`GARCHFit`: the fitted variance recursion of each series, and its filtered and forecast variances.

A `level` is the value of the recursion: the variance of a scaled error, or its logarithm for EGARCH.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, log_ndtr

from skedast.core.estimate import map_origin_chunks
from skedast.core.variance.fitting import (
    HESSIAN,
    MIN_ERROR_COUNT,
    GARCHOptimizationResult,
    GARCHProblem,
    compute_sandwich_terms,
    maximize_likelihood,
)
from skedast.core.variance.recursion import (
    ALPHA,
    BETA,
    GAMMA,
    INVERSE_DF,
    KIND_EGARCH,
    KIND_EWMA,
    LOG_VARIANCE_CAP,
    MEAN,
    NORMAL_MEAN_ABS,
    OMEGA,
    PRESAMPLE,
    ROWS_PER_LAG,
    backpropagate_derivatives,
    filter_errors,
    simulate_recursion,
)
from skedast.core.variance.specification import GARCHSpec, compute_bounds, compute_starting_values
from skedast.data.origins import Origins
from skedast.distributions.families import STUDENT
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.lanes import pad_to_lane_count
from skedast.numerics.optimizer import OptimizerState, create_optimizer_state
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import map_chunks

VARIANCE_FIT_CHUNK_SIZE = 100_000  # values per chunk; a few hundredths of a second


class GARCH11Approximation(NamedTuple):
    """The GARCH(1,1) whose future variances have about the same dispersion."""

    reaction: FloatArray
    persistence: FloatArray


@dataclass(frozen=True)
class GARCHFit:
    """Methods take concatenated errors, with NaN for missing values. A series with too few has a variance of 1."""

    spec: GARCHSpec
    result: GARCHOptimizationResult

    @property
    def is_fitted(self) -> BoolArray:
        return self.result.scale > 0

    @property
    def scale(self) -> FloatArray:
        return np.where(self.is_fitted, self.result.scale, 1.0)

    @property
    def error_mean(self) -> FloatArray:
        """The mean of the errors, if `spec.has_mean`. Methods take errors with this mean removed."""
        return self.result.coefficients[:, MEAN] * self.result.scale

    @property
    def inverse_df(self) -> FloatArray:
        """1 / degrees of freedom; 0 for normal errors."""
        return self.result.coefficients[:, INVERSE_DF]

    @property
    def free_parameter_count(self) -> int:
        return int((np.diff(compute_bounds(self.spec)) > 0).sum())

    @property
    def garch11_approximation(self) -> GARCH11Approximation:
        alpha, gamma, beta = (
            self.result.coefficients[:, row::ROWS_PER_LAG].sum(axis=1) for row in (ALPHA, GAMMA, BETA)
        )
        if self.spec.kind == KIND_EGARCH:
            return GARCH11Approximation(np.sqrt((alpha**2 * (1 - NORMAL_MEAN_ABS**2) + gamma**2) / 2), beta)
        return GARCH11Approximation(alpha + gamma / 2, alpha + gamma / 2 + beta)

    def compute_variances(self, errors: FloatArray, offsets: IntArray) -> FloatArray:
        """Return each error's variance, conditional on the earlier errors."""
        levels = self._filter_recursion_values(self.scale_errors(errors, offsets), offsets)
        return self._to_variances(levels) * np.repeat(self.scale**2, np.diff(offsets))

    def scale_errors(self, errors: FloatArray, offsets: IntArray) -> FloatArray:
        return errors / np.repeat(self.scale, np.diff(offsets))

    def compute_states(
        self, scaled: FloatArray, offsets: IntArray, origins: Origins, levels: FloatArray | None = None
    ) -> FloatArray:
        states = np.empty((len(origins.series), self.spec.lag_count))
        arguments = self.result.coefficients, scaled, offsets

        def filter_rows(rows: slice) -> None:
            output = np.zeros(0) if levels is None else levels
            filter_errors(self.spec.create_recursion(), *arguments, origins.take_rows(rows), output, states[rows])

        map_origin_chunks(filter_rows, origins, 1)
        return states

    def simulate_variances(self, series: IntArray, states: FloatArray, shocks: FloatArray) -> FloatArray:
        """Return the variances, of shape (row, step, path), that the standardized `shocks` produce."""
        levels = self._simulate_recursion_values(series, states, shocks)
        return self._to_variances(levels) * self.scale[series, None, None] ** 2

    def forecast_variances(self, series: IntArray, states: FloatArray, horizon: int) -> FloatArray:
        """Return the expected variances, of shape (row, step).

        For EGARCH they are exact with normal errors; with Student's t errors the true expectation is infinite.
        """
        levels = self._simulate_recursion_values(series, states, np.full((len(series), horizon, 1), np.nan))[..., 0]
        if self.spec.kind == KIND_EGARCH:
            coefficients = self.result.coefficients[series].T[..., None]
            decay = coefficients[BETA] ** np.arange(horizon - 1)
            alpha, gamma = coefficients[ALPHA] * decay, coefficients[GAMMA] * decay
            positive, negative = (x**2 / 2 + log_ndtr(x) for x in (alpha + gamma, alpha - gamma))
            correction = np.logaddexp(positive, negative) + alpha * (
                _compute_mean_abs_shock(coefficients[INVERSE_DF]) - 2 * NORMAL_MEAN_ABS
            )
            # Single paths may reach the cap, but an expectation at the cap would be far too large.
            limit = np.maximum(coefficients[LOG_VARIANCE_CAP] - np.log(4), levels[:, :1])
            levels[:, 1:] = np.minimum(levels[:, 1:] + correction.cumsum(axis=1), limit)
        return self._to_variances(levels) * self.scale[series, None] ** 2

    def compute_error_derivatives(self, errors: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood's first and negated second derivative in each error; NaN where it is missing."""
        scaled, result = self.scale_errors(errors, offsets), np.full((2, len(errors)), np.nan)
        levels = self._filter_recursion_values(scaled, offsets)

        def backpropagate_chunk(start: int, stop: int) -> None:
            coefficients = self.result.coefficients[start:stop]
            backpropagate_derivatives(
                self.spec.create_recursion(), coefficients, scaled, offsets[start : stop + 1], levels, result
            )

        map_chunks(backpropagate_chunk, offsets)
        return self.scale_errors(result[0], offsets), self.scale_errors(self.scale_errors(result[1], offsets), offsets)

    def summarize_parameters(
        self, errors: FloatArray, offsets: IntArray, unit: FloatArray
    ) -> dict[str, tuple[FloatArray, FloatArray]]:
        """Return each parameter's values and standard errors, for errors that are multiplied by `unit`."""
        values, scale = self.result.coefficients, self.scale * unit
        covariance = self._compute_sandwich_covariance(errors, offsets)
        stds = np.sqrt(np.maximum(np.einsum("sii->si", covariance), 0))
        result = {name: (values[:, row], stds[:, row]) for name, row in self.spec.get_parameter_rows().items()}
        if self.spec.kind == KIND_EGARCH:
            shift = 2 * np.log(scale)
            variance = covariance[:, OMEGA, OMEGA] - 2 * shift * covariance[:, OMEGA, BETA]
            variance += shift**2 * covariance[:, BETA, BETA]
            result["omega"] = values[:, OMEGA] + (1 - values[:, BETA]) * shift, np.sqrt(np.maximum(variance, 0))
        elif self.spec.kind != KIND_EWMA:
            result["omega"] = values[:, OMEGA] * scale**2, stds[:, OMEGA] * scale**2
        if self.spec.family == STUDENT:
            df = 1 / np.where(self.inverse_df > 0, self.inverse_df, np.nan)
            result["nu"] = df, stds[:, INVERSE_DF] * df**2
        if self.spec.has_mean:
            result["mu"] = self.error_mean * unit, stds[:, MEAN] * scale
        return {
            name: (np.where(self.is_fitted, value, np.nan), np.where(error > 0, error, np.nan))
            for name, (value, error) in result.items()
        }

    def _compute_sandwich_covariance(self, errors: FloatArray, offsets: IntArray) -> FloatArray:
        """Return the covariance of Bollerslev and Wooldridge (1992). A parameter on a bound counts as fixed."""
        spec, points = self.spec, self.result.raw_parameters
        errors = errors + np.repeat(self.error_mean, np.diff(offsets))
        result = np.zeros((len(points), 3, spec.coefficient_count, spec.coefficient_count))
        if spec.has_closed_form:
            ragged, covariance = Ragged(offsets), result[:, 0]
            scores = self.scale_errors(errors, offsets) ** 2 - 1
            covariance[:, OMEGA, OMEGA] = ragged.mean(scores**2) / np.maximum(ragged.count(scores), 1)
            return covariance

        def compute_chunk(start: int, stop: int) -> None:
            problem, optimizer = _create_problem_and_optimizer(
                spec, errors, offsets[start : stop + 1], compute_starting_values(spec), 0
            )
            compute_sandwich_terms(spec.create_recursion(), problem, optimizer, points[start:stop], result[start:stop])

        map_chunks(compute_chunk, offsets, VARIANCE_FIT_CHUNK_SIZE)
        lower, upper = compute_bounds(spec).T
        is_inside = (lower < points) & (points < upper)
        hessian, scores, jacobian = np.moveaxis(np.nan_to_num(result, posinf=0, neginf=0), 1, 0)
        hessian = (hessian + hessian.mT) / 2 * (is_inside[:, :, None] & is_inside[:, None, :])
        scales = np.sqrt(np.abs(np.einsum("sii->si", hessian)))
        scales = np.where(scales > 0, scales, np.inf)[:, :, None]
        bread = jacobian @ (np.linalg.pinv(hessian / scales / scales.mT, hermitian=True) / scales / scales.mT)
        return bread @ scores @ bread.mT

    def _filter_recursion_values(self, scaled: FloatArray, offsets: IntArray) -> FloatArray:
        series, levels = np.arange(len(offsets) - 1), np.empty(len(scaled))
        self.compute_states(scaled, offsets, Origins(series, np.diff(offsets), 0 * series), levels)
        return levels

    def _simulate_recursion_values(self, series: IntArray, states: FloatArray, shocks: FloatArray) -> FloatArray:
        levels = pad_to_lane_count(shocks)
        simulate_recursion(self.spec.create_recursion(), self.result.coefficients[series], states, levels)
        return levels[..., : shocks.shape[2]]

    def _to_variances(self, levels: FloatArray) -> FloatArray:
        return np.exp(levels) if self.spec.kind == KIND_EGARCH else levels


def fit_garch(
    spec: GARCHSpec, errors: FloatArray, offsets: IntArray, max_iterations: int, previous: GARCHFit | None = None
) -> GARCHFit:
    """Fit from the default starting values, or warm-start from a `previous` fit to similar errors."""
    count, starts = len(offsets) - 1, compute_starting_values(spec)
    points = np.tile(starts[0, :, 3], (count, 1)) if previous is None else previous.result.raw_parameters.copy()
    result = GARCHOptimizationResult(
        points, np.zeros_like(points), np.zeros(count), np.full(count, np.nan), np.ones(count, bool)
    )
    result.coefficients[:, [OMEGA, PRESAMPLE]] = spec.kind != KIND_EGARCH, 1
    if spec.has_closed_form:
        counts, scale = Ragged(offsets).count(errors), np.sqrt(Ragged(offsets).mean(errors**2))
        scale = np.where((counts >= MIN_ERROR_COUNT) & (scale > 0), scale, np.nan)
        log_likelihood = -counts * np.log(np.sqrt(2 * np.pi * np.e) * scale)
        return GARCHFit(spec, result._replace(scale=np.nan_to_num(scale), log_likelihood=log_likelihood))

    def fit_chunk(start: int, stop: int) -> None:
        chunk_starts = starts if previous is None else starts[:0]
        problem, optimizer = _create_problem_and_optimizer(
            spec, errors, offsets[start : stop + 1], chunk_starts, max_iterations
        )
        chunk_result = GARCHOptimizationResult._make(values[start:stop] for values in result)
        maximize_likelihood(spec.create_recursion(), problem, optimizer, chunk_result)

    map_chunks(fit_chunk, offsets, VARIANCE_FIT_CHUNK_SIZE, "Fitting variances")
    return GARCHFit(spec, result)


def _create_problem_and_optimizer(
    spec: GARCHSpec, errors: FloatArray, offsets: IntArray, starts: FloatArray, max_iterations: int
) -> tuple[GARCHProblem, OptimizerState]:
    max_length, (lower, upper) = int(np.diff(offsets).max()), compute_bounds(spec).T
    optimizer = create_optimizer_state(spec.coefficient_count, int((lower < upper).sum()), max_length)
    optimizer.lower[:], optimizer.upper[:] = lower, upper
    lanes = len(optimizer.free_indices)
    workspace = np.zeros((HESSIAN + lanes, lanes))
    return GARCHProblem(errors, offsets, starts, max_iterations, np.empty(max_length), workspace), optimizer


def _compute_mean_abs_shock(inverse_df: FloatArray) -> FloatArray:
    """Return E|z| for Student's t with unit variance, or for the normal distribution where `inverse_df` is 0."""
    df = 1 / np.maximum(inverse_df, 1e-3)
    ratio = np.exp(gammaln((df - 1) / 2) - gammaln(df / 2))
    return np.where(inverse_df > 0, np.sqrt((df - 2) / np.pi) * ratio, NORMAL_MEAN_ABS)
