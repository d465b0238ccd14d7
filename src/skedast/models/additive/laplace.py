"""The Laplace approximation, with the smoothness at the mode of its own approximate posterior.

Coefficients are updated by Fisher scoring, and the smoothness by MacKay's (1992) fixed-point iteration. The
dispersion is fitted with the mean's coefficients integrated out, as in REML (Smyth, 2002): a joint mode would
underestimate it, because the mean overfits.
"""

from typing import NamedTuple

import numpy as np

from skedast.distributions.families import GAMMA, NEGBIN, POISSON, STUDENT
from skedast.models.additive.density import BASE, LikelihoodEvaluation, PosteriorDensity
from skedast.numerics.arrays import FloatArray

MAX_ITERATIONS, MAX_STEP_HALVINGS, SMOOTHNESS_ITERATIONS = 150, 12, 2
GAIN_TOLERANCE, SMOOTHNESS_TOLERANCE = 2e-3, 0.03  # in twice the log-density, and in log prior std
MAX_STEP_SIZE = 3.0  # on a log scale
INITIAL_SMOOTHNESS, JITTER = -1.5, 1e-13


class PosteriorMode(NamedTuple):
    density: PosteriorDensity
    likelihood: LikelihoodEvaluation
    smoothness: FloatArray
    information: FloatArray  # of the likelihood
    covariance: FloatArray
    log_evidence: float  # in the data's units, so that families can be compared
    is_converged: bool

    @property
    def effective_dfs(self) -> FloatArray:
        """Each parameter's effective degrees of freedom, from 0 (set by the prior) to 1 (set by the data)."""
        return 1 - np.diag(self.covariance) / self.density.compute_prior_stds(self.smoothness) ** 2


def find_mode(density: PosteriorDensity, warm_start: PosteriorMode | None = None) -> PosteriorMode:
    """Find the posterior mode. `warm_start` is a mode of the same family with other covariate roles."""
    if warm_start is None:
        smoothness = np.full(len(density.penalty_membership), INITIAL_SMOOTHNESS)
        evaluation = density.evaluate_likelihood(_compute_initial_parameters(density, smoothness))
    else:
        smoothness, start = warm_start.smoothness, warm_start.likelihood.parameters.copy()
        start[density.mean_slice] *= density.roles == warm_start.density.roles
        evaluation = density.evaluate_likelihood(start)
    is_converged = False
    for _ in range(MAX_ITERATIONS):
        information, score, reml_score = _compute_information_and_score(
            density, evaluation, density.compute_prior_stds(smoothness)
        )
        previous, target = smoothness, score + information @ evaluation.parameters
        for _ in range(SMOOTHNESS_ITERATIONS):
            smoothness = _update_smoothness(density, information, target, smoothness)
        precisions = density.compute_prior_stds(smoothness) ** -2
        covariance, gradient = (
            compute_posterior_covariance(information, precisions),
            score - precisions * evaluation.parameters,
        )
        step = covariance @ gradient
        is_stable = np.abs(smoothness - previous).max(initial=0) < SMOOTHNESS_TOLERANCE
        accepted = _run_line_search(density, evaluation, step, precisions, reml_score)
        evaluation = accepted or evaluation
        if is_stable and (accepted is None or step @ gradient < GAIN_TOLERANCE):
            is_converged = bool(step @ gradient < 1)
            break
    evidence = evaluation.log_likelihood + density.compute_log_prior(evaluation.parameters, smoothness)
    evidence += 0.5 * np.linalg.slogdet(covariance)[1] - len(density.y) * np.log(density.link.scale)
    return PosteriorMode(density, evaluation, smoothness, information, covariance, float(evidence), is_converged)


def _compute_initial_parameters(density: PosteriorDensity, smoothness: FloatArray) -> FloatArray:
    """Return ridge estimates on the link scale, and a constant dispersion from their residuals."""
    link, y, parameters = density.link, density.y, np.zeros(len(density.prior_scales))
    if link.is_log:
        target = np.log((y + (link.family != GAMMA) * min(0.5, link.level)) / link.level)
    else:
        target = np.clip(y, -5, 5) if link.family == STUDENT else y
    columns = density.mean_columns * (density.roles == BASE)[:, None]
    precisions = density.compute_prior_stds(smoothness)[density.mean_slice] ** -2
    parameters[density.mean_slice] = compute_posterior_covariance(columns @ columns.T, 0.1 * precisions) @ (
        columns @ target
    )
    if link.family != POISSON:
        squares = (target - parameters[density.mean_slice] @ columns) ** 2
        dispersion = 2 * np.median(squares) if link.family == STUDENT else squares.mean()
        parameters[density.dispersion_slice.start] = np.log(dispersion + 1e-6)
    return parameters


def _compute_information_and_score(
    density: PosteriorDensity, evaluation: LikelihoodEvaluation, prior_stds: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the information, the score, and the REML term that the mean's leverages add to the score."""
    mean, dispersion, count = density.mean_slice, density.dispersion_slice, len(prior_stds)
    information, reml_score, slopes = (
        np.zeros((count, count)),
        np.zeros(count),
        density.compute_weighted_jacobian(evaluation),
    )
    information[mean, mean] = slopes @ slopes.T
    score, family = density.compute_score(evaluation), density.link.family
    if family != POISSON:
        leverages = np.einsum(
            "ij,ij->j", compute_posterior_covariance(information[mean, mean], prior_stds[mean] ** -2) @ slopes, slopes
        )
        if family == NEGBIN:  # the dispersion accounts for only part of its variance
            leverages *= 1 - 1 / (1 + evaluation.dispersion * evaluation.mean)
        reml_score[dispersion] = density.dispersion_columns @ (0.5 * leverages * evaluation.free_dispersion_fraction)
        columns = density.dispersion_columns * np.sqrt(
            evaluation.pointwise.dispersion_information * evaluation.free_dispersion_fraction
        )
        information[dispersion, dispersion] = columns @ columns.T
    if family == STUDENT:
        scores = density.compute_df_scores(evaluation)
        score[-1], information[-1, -1] = scores.sum(), scores @ scores
    return information, score + reml_score, reml_score


def _update_smoothness(
    density: PosteriorDensity, information: FloatArray, target: FloatArray, smoothness: FloatArray
) -> FloatArray:
    precisions = density.compute_prior_stds(smoothness) ** -2
    covariance = compute_posterior_covariance(information, precisions)
    squares = density.penalty_membership @ ((covariance @ target) ** 2 * precisions)
    effective_df = np.maximum(density.penalty_membership @ (1 - np.diag(covariance) * precisions), 0)
    return smoothness + np.clip(0.5 * np.log((squares + 1) / (effective_df + np.exp(2 * smoothness))), -1, 1)


def _run_line_search(
    density: PosteriorDensity,
    evaluation: LikelihoodEvaluation,
    step: FloatArray,
    precisions: FloatArray,
    reml_score: FloatArray,
) -> LikelihoodEvaluation | None:
    def compute_objective(candidate: LikelihoodEvaluation) -> float:
        return float(
            candidate.log_likelihood + (reml_score - 0.5 * precisions * candidate.parameters) @ candidate.parameters
        )

    max_change = np.abs(step[density.dispersion_slice] @ density.dispersion_columns).max()
    step_size, baseline = MAX_STEP_SIZE / max(max_change, MAX_STEP_SIZE), compute_objective(evaluation)
    for halving in range(MAX_STEP_HALVINGS):
        if (
            compute_objective(
                trial := density.evaluate_likelihood(evaluation.parameters + step_size / 2**halving * step)
            )
            >= baseline
        ):
            return trial
    return None


def compute_posterior_covariance(information: FloatArray, precisions: FloatArray) -> FloatArray:
    """Return the inverse of `information` + diag(`precisions`), equilibrated for numerical stability."""
    diagonal = np.diag(information) + precisions
    scaling = np.outer(diagonal**-0.5, diagonal**-0.5)
    scaled = information * scaling
    np.fill_diagonal(scaled, 1 + JITTER * len(scaled))
    return np.linalg.inv(scaled) * scaling
