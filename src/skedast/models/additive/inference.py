"""Posterior inference for one series: covariate effects and convergence diagnostics."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from skedast.data.status import Flag
from skedast.distributions.families import POISSON, STUDENT
from skedast.models.additive.bases import AdditiveInputs
from skedast.models.additive.contrasts import (
    CONTRAST_STEP,
    build_contrasts,
    compute_autocorrelation_inflation,
    compute_effect_and_gradient,
    compute_effect_draws,
)
from skedast.models.additive.design_matrix import AdditiveDesign
from skedast.models.additive.laplace import PosteriorMode
from skedast.models.additive.nuts import SamplerConfig, sample_nuts
from skedast.models.additive.posterior import AdditivePosterior
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.stats.mcmc_diagnostics import compute_bulk_ess, compute_r_hat

MAX_DIVERGENT_FRACTION = 0.01


class MixingThresholds(NamedTuple):
    max_r_hat: float = 1.05
    min_ess: float = 100


class AdditiveProblem(NamedTuple):
    """One series' observed values, and the spline model selected for them."""

    inputs: AdditiveInputs
    y: FloatArray
    design: AdditiveDesign
    mode: PosteriorMode
    exclusive_terms: dict[str, tuple[str, ...]]
    flags: int
    signs: dict[str, int]  # by covariate
    std_inflation: FloatArray  # by parameter, for forecasts
    form_weights: dict[str, float]  # by term; see `compute_form_weights`


class PosteriorEffect(NamedTuple):
    label: str
    estimate: float
    std: float  # from the Laplace approximation, before inflation
    std_inflation: float
    df: float  # of Student's t, which accounts for a dispersion estimated from few observations
    draws: FloatArray | None = None  # (chain, draw)
    sign: int = 0  # a constraint, which truncates the quantiles

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        if self.draws is None:
            quantiles = self.estimate + self.std_inflation * self.std * stdtrit(self.df, probabilities)
            return np.where(self.sign * quantiles < 0, 0.0, quantiles)
        return self.estimate + self.std_inflation * (np.quantile(self.draws, probabilities) - self.estimate)


@dataclass(frozen=True)
class InferenceResult:
    posterior: AdditivePosterior
    effects: tuple[PosteriorEffect, ...]
    log_likelihood: float
    flags: int
    statistics: dict[str, float]
    traces: dict[str, FloatArray] = field(default_factory=dict)  # (chain, draw, ...)
    divergences: BoolArray | None = None


def run_laplace_inference(problem: AdditiveProblem) -> InferenceResult:
    """Return the Laplace approximation, with effect intervals by the delta method."""
    mode, effects = problem.mode, []
    posterior, mean_slice = AdditivePosterior.from_mode(mode), mode.density.mean_slice
    if contrasts := build_contrasts(posterior.mean_blocks, problem.inputs, problem.exclusive_terms):
        estimates, gradients = zip(
            *(compute_effect_and_gradient(posterior, problem.inputs, contrast) for contrast in contrasts), strict=True
        )
        norms = np.maximum(np.abs(gradients).max(axis=1), 1e-300)  # squares of the data's units can overflow
        unit_gradients = np.array(gradients) / norms[:, None]
        stds = norms * np.sqrt((unit_gradients @ mode.covariance[mean_slice, mean_slice] * unit_gradients).sum(axis=1))
        columns = (
            [contrast.label for contrast in contrasts],
            estimates,
            stds,
            compute_autocorrelation_inflation(mode, problem.inputs, unit_gradients),
        )
        residual_df = (
            np.inf
            if posterior.link.family == POISSON
            else max(len(problem.y) - mode.effective_dfs[mean_slice].sum(), 1)
        )
        effects = [
            PosteriorEffect(*row, df=residual_df, sign=problem.signs.get(row[0], 0))
            for row in zip(*columns, strict=True)
        ]
    statistics = {"effective_parameters": float(mode.effective_dfs.sum())}
    statistics |= {"student_freedom": posterior.df} if posterior.link.family == STUDENT else {}
    log_likelihood = mode.likelihood.log_likelihood - len(problem.y) * np.log(posterior.link.scale)
    return InferenceResult(posterior, tuple(effects), float(log_likelihood), problem.flags, statistics)


def run_nuts_inference(problem: AdditiveProblem, config: SamplerConfig) -> InferenceResult:
    laplace = run_laplace_inference(problem)
    parameters, smoothness, divergences = sample_nuts(problem.mode, config)
    traces = {"coefficients": parameters} | ({"log_smoothness": smoothness} if smoothness.size else {})
    result = summarize_draws(
        problem, laplace, laplace.posterior.with_draws(parameters), traces, CONTRAST_STEP, MixingThresholds()
    )
    return replace(
        result,
        flags=result.flags | Flag.NOT_MIXED * bool(divergences.mean() > MAX_DIVERGENT_FRACTION),
        statistics=result.statistics | {"divergences": float(divergences.sum())},
        divergences=divergences,
    )


def summarize_draws(
    problem: AdditiveProblem,
    laplace: InferenceResult,
    posterior: AdditivePosterior,
    traces: dict[str, FloatArray],
    contrast_step: float,
    thresholds: MixingThresholds,
) -> InferenceResult:
    """Compute the effects from the draws, and check the mixing of the effects and `traces`."""
    shape, effects = next(iter(traces.values())).shape[:2], []
    contrasts = build_contrasts(posterior.mean_blocks, problem.inputs, problem.exclusive_terms, contrast_step)
    for contrast, approximate in zip(contrasts, laplace.effects, strict=True):
        draws = compute_effect_draws(posterior, problem.inputs, contrast).reshape(shape)
        effects.append(approximate._replace(estimate=float(draws.mean()), draws=draws))
        traces = traces | {f"effect_{contrast.label}": draws}
    monitored = np.concatenate([trace.reshape(*shape, -1) for trace in traces.values()], axis=2)
    max_r_hat, min_ess = float(compute_r_hat(monitored).max()), float(compute_bulk_ess(monitored).min())
    has_mixed = max_r_hat <= thresholds.max_r_hat and min_ess >= thresholds.min_ess
    flags = problem.flags & ~int(Flag.NOT_CONVERGED) | Flag.NOT_MIXED * (not has_mixed)
    statistics = laplace.statistics | {"r_hat": max_r_hat, "effective_size": min_ess}
    return InferenceResult(posterior, tuple(effects), laplace.log_likelihood, int(flags), statistics, traces)
