"""`AdditivePosterior`: the posterior of one series' mean and dispersion, evaluated at any inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skedast.core.wrappers.covariate_effects.form_uncertainty import compute_form_difference
from skedast.distributions.families import NEGBIN, POISSON, compute_family_variance
from skedast.models.additive.bases import AdditiveInputs, BasisBlock, build_design_columns, repeat_per_column
from skedast.models.additive.density import BASE, MULTIPLY, LinkFunction, compute_predictors_by_role
from skedast.models.additive.forest import ForestDraws
from skedast.models.additive.laplace import PosteriorMode
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.stats.effect_regularization import factorize_covariance

MAX_LOG_DRIFT = 1.5  # of a log link's trend, after the history
BAND_DRAWS, FORECAST_DRAWS = 400, 60
PREDICTION_CHUNK_SIZE = 500_000


class MeanDispersionDraws(NamedTuple):
    """Arrays of shape (draw, step), in standardized units."""

    mean: FloatArray
    dispersion: FloatArray


class PredictiveMoments(NamedTuple):
    """By step, in the data's units."""

    mean: FloatArray
    noise_std: FloatArray  # of an observation about its mean
    mean_std: FloatArray  # posterior std of the mean


@dataclass(frozen=True)
class AdditivePosterior:
    link: LinkFunction
    mean_blocks: tuple[BasisBlock, ...]
    dispersion_blocks: tuple[BasisBlock, ...]
    roles: IntArray
    point_estimate: FloatArray  # the parameters' mode, or the mean of their draws
    covariance: FloatArray
    trend_horizon: float  # the number of steps at which the extrapolated trend saturates
    draws: FloatArray | None = None  # (draw, parameter), with the chains concatenated
    forests: tuple[ForestDraws, ...] = ()  # BART's trees for the mean and for any dispersion

    @staticmethod
    def from_mode(mode: PosteriorMode) -> AdditivePosterior:
        density = mode.density
        blocks = density.mean_blocks, density.dispersion_blocks
        posterior = AdditivePosterior(
            density.link, *blocks, density.roles, mode.likelihood.parameters, mode.covariance, 0.0
        )
        trend = next((block for block in density.mean_blocks if block.term == "trend" and not block.source), None)
        if trend is None:
            return posterior
        last_steps = AdditiveInputs(int(trend.high) - np.array([1, 0]), np.zeros(2, np.int64), {})
        trend_blocks = tuple(block for block in density.mean_blocks if _is_trend_block(block))
        slope = np.diff(
            posterior.point_estimate[: len(posterior.roles)][posterior.is_trend]
            @ build_design_columns(trend_blocks, last_steps)
        )[0]
        drift_rate = abs(float(slope)) * density.link.is_log / MAX_LOG_DRIFT
        return replace(posterior, trend_horizon=1 / max(drift_rate, 1 / (trend.high - trend.low)))

    def with_draws(self, draws: FloatArray) -> AdditivePosterior:
        draws = draws.reshape(-1, len(self.point_estimate))
        return replace(
            self,
            point_estimate=draws.mean(axis=0),
            covariance=np.cov(draws.T).reshape(self.covariance.shape),
            draws=draws,
        )

    def sample_draws(self, count: int = BAND_DRAWS, seed: int = 0) -> AdditivePosterior:
        """Return a copy with at most `count` draws: thinned MCMC draws, or antithetic normal draws."""
        if self.draws is not None:
            indices = np.linspace(0, len(self.draws) - 1, min(count, len(self.draws))).astype(np.int64)
            return replace(
                self, draws=self.draws[indices], forests=tuple(forest.take_draws(indices) for forest in self.forests)
            )
        shocks = np.random.default_rng(seed).standard_normal((-(-count // 2), len(self.point_estimate)))
        stds = np.sqrt(np.diag(self.covariance))
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariance / np.outer(stds, stds))
        offsets = (shocks * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T * stds
        return replace(self, draws=self.point_estimate + np.concatenate([offsets, -offsets])[:count])

    def reduce_for_forecasting(self) -> AdditivePosterior:
        return self.sample_draws(FORECAST_DRAWS) if self.forests else replace(self, draws=None)

    @property
    def is_trend(self) -> BoolArray:
        return repeat_per_column(self.mean_blocks, [_is_trend_block(block) for block in self.mean_blocks])

    @property
    def df(self) -> float:
        return float(self.link.compute_df(self.point_estimate))

    @property
    def predictive_family(self) -> int:
        return NEGBIN if self.link.family == POISSON else self.link.family

    def compute_mean_and_gradient(self, inputs: AdditiveInputs) -> tuple[FloatArray, FloatArray]:
        """Return the standardized mean at `point_estimate`, and its gradient of shape (coefficient, step)."""
        columns = build_design_columns(self.mean_blocks, inputs, self.trend_horizon)
        mean, slopes = self.link.compute_mean(
            compute_predictors_by_role(self.point_estimate[: len(columns)], self.roles, columns)
        )
        return mean, columns * slopes[self.roles]

    def compute_mean_draws(self, inputs: AdditiveInputs) -> FloatArray:
        """Return draws of the standardized mean, of shape (draw, step)."""
        assert self.draws is not None
        columns = build_design_columns(self.mean_blocks, inputs, self.trend_horizon)
        predictors = compute_predictors_by_role(self.draws[:, : len(columns)], self.roles, columns)
        if self.forests:
            predictors[BASE] += self.forests[0].predict_draws(inputs)
        return self.link.compute_mean(predictors)[0]

    def compute_mean_dispersion_draws(self, inputs: AdditiveInputs) -> MeanDispersionDraws:
        assert self.draws is not None
        columns, start = build_design_columns(self.dispersion_blocks, inputs), len(self.roles)
        predictor = self.draws[:, start : start + len(columns)] @ columns
        for forest in self.forests[1:]:
            predictor += forest.predict_draws(inputs)
        return MeanDispersionDraws(
            self.compute_mean_draws(inputs),
            self.link.compute_dispersion(predictor, self.link.compute_df(self.draws)[:, None]),
        )

    def iter_input_chunks(self, inputs: AdditiveInputs) -> Iterator[AdditiveInputs]:
        """Yield `inputs` in chunks of steps, to bound the memory use."""
        size = max(
            PREDICTION_CHUNK_SIZE // max(len(self.point_estimate), 0 if self.draws is None else len(self.draws)), 1
        )
        return (inputs.take_rows(slice(start, start + size)) for start in range(0, max(len(inputs.steps), 1), size))

    def predict_moments(self, inputs: AdditiveInputs, has_trend_variance: bool = True) -> PredictiveMoments:
        chunks = [self._compute_chunk_moments(chunk, has_trend_variance) for chunk in self.iter_input_chunks(inputs)]
        mean, noise_variance, mean_variance = np.concatenate(chunks, axis=1)
        link = self.link
        return PredictiveMoments(
            link.center + link.scale * mean, link.scale * np.sqrt(noise_variance), link.scale * np.sqrt(mean_variance)
        )

    def compute_effect_loadings(self, inputs: AdditiveInputs) -> FloatArray:
        """Return the mean's change per independent error in the covariates' coefficients, of shape (step, error)."""
        columns = np.flatnonzero(
            repeat_per_column(self.mean_blocks, [bool(block.source) for block in self.mean_blocks])
        )
        factor = factorize_covariance(self.covariance[np.ix_(columns, columns)][None])[0]
        gradients = [self.compute_mean_and_gradient(chunk)[1][columns] for chunk in self.iter_input_chunks(inputs)]
        return self.link.scale * np.concatenate(gradients, axis=1).T @ factor

    def compute_form_loadings(self, inputs: AdditiveInputs, weights: dict[str, float]) -> FloatArray:
        """Return the mean's error (step, term) from extrapolating a term in the wrong form, as in `FormUncertainty`."""
        loadings, starts = [], np.cumsum([0, *(block.column_count for block in self.mean_blocks)])
        for block, start in zip(self.mean_blocks, starts, strict=False):
            if block.kind != "line" or not block.source or not weights.get(block.term):
                continue
            values = block.get_input_values(inputs)
            if ((values < block.low) | (values > block.high)).any():
                means = np.array(
                    [
                        self.predict_moments(inputs._replace(covariates=inputs.covariates | {block.source: x})).mean
                        for x in (
                            values,
                            np.clip(values, block.low, block.high),
                            np.full_like(values, block.fill_value),
                        )
                    ]
                )
                is_multiplicative, level = self.roles[start] == MULTIPLY, np.where(means[2] > 0, means[2], np.nan)
                ratios = means[:2] / level
                effects = np.log(np.maximum(ratios, 1e-9)) if is_multiplicative else ratios - 1
                outside, inside = compute_form_difference(effects, is_multiplicative)
                change = means[0] * np.expm1(outside - inside) if is_multiplicative else level * (outside - inside)
                loadings.append(weights[block.term] * np.nan_to_num(change))
        return np.reshape(loadings, (len(loadings), len(inputs.steps))).T

    def _compute_chunk_moments(self, inputs: AdditiveInputs, has_trend_variance: bool) -> FloatArray:
        if self.forests:
            means, dispersions = self.compute_mean_dispersion_draws(inputs)
            noise_variance = compute_family_variance(self.link.family, means, dispersions)
            return np.array([means.mean(axis=0), noise_variance.mean(axis=0), means.var(axis=0)])
        (mean, gradient), columns = (
            self.compute_mean_and_gradient(inputs),
            build_design_columns(self.dispersion_blocks, inputs),
        )
        count = len(gradient)
        if not has_trend_variance:
            gradient[self.is_trend] = 0
        mean_variance = np.einsum("ij,ij->j", self.covariance[:count, :count] @ gradient, gradient)
        dispersion = self.link.compute_dispersion(self.point_estimate[count : count + len(columns)] @ columns, self.df)
        return np.array(
            [mean, compute_family_variance(self.link.family, mean, dispersion), np.maximum(mean_variance, 0)]
        )


def _is_trend_block(block: BasisBlock) -> bool:
    return block.kind != "season" and not block.source
