"""The log-density shared by the Laplace approximation, NUTS and the linear part of BART.

    mean       = link^-1(level + trend + seasons) * exp(multiplicative covariates) + additive covariates
    dispersion = exp(dispersion predictor)

Each coefficient has a zero-mean normal prior. Those of one curve or season share a standard deviation, which
has a half-normal prior. The parameter vector holds the coefficients of the mean, those of the dispersion and,
for Student's t, the log of the excess degrees of freedom.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skedast.distributions.families import GAMMA, STUDENT, LikelihoodTerms, evaluate_likelihood_terms
from skedast.errors import InputError
from skedast.models.additive.bases import BasisBlock, repeat_per_column
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.validation import validate_choice, validate_range

BASE, MULTIPLY, ADD = range(3)  # the roles of the mean's columns
MIN_MEAN_FRACTION = 1e-3  # additive covariates cannot reduce a positive mean below this fraction of the rest
MAX_LOG_VALUE = 100.0
MIN_DF, PRIOR_EXCESS_DF, LOG_DF_PRIOR_STD = 2.1, 6.0, 1.2
INTERCEPT_PRIOR_STD, LOG_DF_STEP = 5.0, 1e-4


@dataclass(frozen=True)
class Priors:
    """Prior standard deviations for `Spline` and `BART`.

    They are on the log scale for multiplicative terms. For additive terms they are in standard deviations of
    the target, or relative to its mean under a log link.

    Parameters
    ----------
    effect : float
        For the effect of one standard deviation of a covariate.
    trend : float
        For the nonlinear part of the trend. Its slope gets twice this value.
    season : float
        For each seasonal pattern.
    curve : float
        For the nonlinear part of each `spline(x)` term.
    dispersion : float
        For each term of the log dispersion.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.Spline(priors=sk.Priors(effect=0.5)).priors.effect
    0.5
    """

    effect: float = 2.0
    trend: float = 1.0
    season: float = 1.0
    curve: float = 1.0
    dispersion: float = 1.0

    def __post_init__(self) -> None:
        for field in fields(self):
            validate_range(f"The prior {field.name!r}", getattr(self, field.name) or 0, 1e-6, 1e3)

    @staticmethod
    def from_value(specification: object) -> Priors:
        """Parse priors.

        Parameters
        ----------
        specification : Priors, dict or str
            Text has the form "effect=0.5, trend=2".

        Returns
        -------
        Priors
        """
        if isinstance(specification, Priors):
            return specification
        try:
            if isinstance(specification, str):
                specification = {
                    name: float(value) for name, value in (item.split("=") for item in specification.split(","))
                }
            settings = {str(name).strip(): value for name, value in specification.items()}  # type: ignore[attr-defined]
        except AttributeError, ValueError:
            raise InputError(f'`priors` must have the form "effect=0.5,trend=2", got {specification!r}.') from None
        names = [field.name for field in fields(Priors)]
        return Priors(**{validate_choice("priors", name, names, "prior"): value for name, value in settings.items()})

    def get_prior_std(self, block: BasisBlock, is_mean: bool) -> float:
        """Return the prior standard deviation of a block's coefficients.

        Parameters
        ----------
        block : BasisBlock
            The columns.
        is_mean : bool
            Whether they belong to the mean rather than the dispersion.

        Returns
        -------
        float
        """
        if block.kind == "constant":
            return INTERCEPT_PRIOR_STD
        if not is_mean:
            return self.dispersion
        if block.is_penalized:
            return self.season if block.kind == "season" else self.curve if block.source else self.trend
        return self.effect if block.source else 2 * self.trend


class LinkFunction(NamedTuple):
    """Maps predictors to the mean and dispersion of a family, for the standardized values (y - center) / scale."""

    family: int
    center: float
    scale: float
    level: float  # the mean where a log link's predictors are zero

    @staticmethod
    def from_values(family: int, y: FloatArray) -> LinkFunction:
        if family > STUDENT:
            mean = float(y.mean())
            return LinkFunction(family, 0.0, mean, 1.0) if family == GAMMA else LinkFunction(family, 0.0, 1.0, mean)
        low, center, high = np.quantile(y, [0.1, 0.5, 0.9]).tolist()
        is_robust = family == STUDENT and high > low
        return LinkFunction(family, center, (high - low) / 2.5 if is_robust else float(np.std(y - center)), 1.0)

    @property
    def is_log(self) -> bool:
        return self.family > STUDENT

    @property
    def shift(self) -> float:
        """The distance from zero to the center, in standardized units."""
        return self.center / self.scale

    @property
    def min_dispersion(self) -> float:
        """A lower bound that keeps the density of an exact fit finite."""
        return 1e-7 if self.is_log else 1e-10

    def compute_mean(self, predictors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean, and its derivative with respect to each of the three `predictors`."""
        unit, slopes = max(abs(self.shift), 1.0), np.empty_like(predictors)
        base = (
            self.level * np.exp(np.clip(predictors[BASE], -MAX_LOG_VALUE, MAX_LOG_VALUE))
            if self.is_log
            else predictors[BASE]
        )
        exponent = np.clip(predictors[MULTIPLY] / unit, -MAX_LOG_VALUE, MAX_LOG_VALUE)
        factor = np.exp(exponent)
        product = base * factor + self.shift * np.expm1(exponent)
        mean = product + self.level * predictors[ADD]
        slopes[BASE], slopes[ADD] = product if self.is_log else factor, self.level
        slopes[MULTIPLY] = (product + self.shift) / unit
        if self.is_log and (is_clipped := mean < MIN_MEAN_FRACTION * product).any():
            mean = np.where(is_clipped, MIN_MEAN_FRACTION * product, mean)
            slopes[:ADD, is_clipped], slopes[ADD, is_clipped] = mean[is_clipped], 0.0
        return mean, slopes

    def compute_dispersion(self, predictor: FloatArray, df: FloatArray | float) -> FloatArray:
        """Return the dispersion. Student's t models the squared scale, which depends less on df than the variance."""
        squared_scale = self.min_dispersion + np.exp(np.clip(predictor, -MAX_LOG_VALUE, MAX_LOG_VALUE))
        return squared_scale / (1 - 2 / df)

    def compute_df(self, parameters: FloatArray) -> FloatArray:
        if self.family != STUDENT:
            return np.full(parameters.shape[:-1], np.inf)
        return MIN_DF + PRIOR_EXCESS_DF * np.exp(np.clip(parameters[..., -1], -10, 10))


def compute_predictors_by_role(coefficients: FloatArray, roles: IntArray, columns: FloatArray) -> FloatArray:
    """Return the predictors, of shape (role, step) or (role, draw, step)."""
    has_role = roles == np.arange(3).reshape(3, *[1] * coefficients.ndim)
    return (coefficients * has_role) @ columns


class LikelihoodEvaluation(NamedTuple):
    """The likelihood and its intermediate values at `parameters`."""

    parameters: FloatArray
    mean: FloatArray
    dispersion: FloatArray
    slopes: FloatArray  # (role, observation): derivatives of the mean, or of its log under a log link
    dispersion_predictor: FloatArray
    free_dispersion_fraction: FloatArray  # the fraction of the dispersion above min_dispersion
    pointwise: LikelihoodTerms
    log_likelihood: float


@dataclass(frozen=True)
class PosteriorDensity:
    link: LinkFunction
    y: FloatArray  # standardized
    mean_blocks: tuple[BasisBlock, ...]
    dispersion_blocks: tuple[BasisBlock, ...]
    mean_columns: FloatArray
    dispersion_columns: FloatArray
    roles: IntArray
    priors: Priors
    added_precisions: FloatArray | float = 0.0  # by parameter, on top of those of `priors`

    @cached_property
    def mean_slice(self) -> slice:
        return slice(0, len(self.mean_columns))

    @cached_property
    def dispersion_slice(self) -> slice:
        return slice(len(self.mean_columns), len(self.mean_columns) + len(self.dispersion_columns))

    @cached_property
    def prior_scales(self) -> FloatArray:
        """Each parameter's prior standard deviation or, if that is estimated, the scale of its hyperprior."""
        blocks, count = self.mean_blocks + self.dispersion_blocks, len(self.mean_blocks)
        scales = repeat_per_column(
            blocks, [self.priors.get_prior_std(block, index < count) for index, block in enumerate(blocks)]
        )
        scales = np.append(scales, [LOG_DF_PRIOR_STD] * (self.link.family == STUDENT))
        return scales / np.sqrt(1 + self.added_precisions * scales**2)

    @cached_property
    def penalty_membership(self) -> FloatArray:
        """Indicators of shape (penalized block, parameter)."""
        blocks = self.mean_blocks + self.dispersion_blocks
        block_indices = np.append(repeat_per_column(blocks, range(len(blocks))), [-1] * (self.link.family == STUDENT))
        return (np.flatnonzero([block.is_penalized for block in blocks])[:, None] == block_indices).astype(float)

    def compute_prior_stds(self, smoothness: FloatArray) -> FloatArray:
        """Return each parameter's prior std. `smoothness` is log(std / hyperprior scale) by penalized block."""
        return self.prior_scales * np.exp(smoothness @ self.penalty_membership)

    def evaluate_likelihood(self, parameters: FloatArray) -> LikelihoodEvaluation:
        link, df = self.link, self.link.compute_df(parameters)
        mean, slopes = link.compute_mean(
            compute_predictors_by_role(parameters[self.mean_slice], self.roles, self.mean_columns)
        )
        predictor = parameters[self.dispersion_slice] @ self.dispersion_columns
        dispersion = link.compute_dispersion(predictor, df)
        pointwise = evaluate_likelihood_terms(link.family, self.y, mean, dispersion, df)
        free_fraction = 1 - link.min_dispersion / (dispersion * (1 - 2 / df))
        slopes = slopes / mean if link.is_log else slopes
        return LikelihoodEvaluation(
            parameters, mean, dispersion, slopes, predictor, free_fraction, pointwise, pointwise.log_density.sum()
        )

    def compute_score(self, evaluation: LikelihoodEvaluation) -> FloatArray:
        """Return the gradient of the log-likelihood, with zero for the degrees of freedom."""
        by_role = self.mean_columns @ (evaluation.slopes * evaluation.pointwise.mean_score).T
        dispersion_score = self.dispersion_columns @ (
            evaluation.pointwise.dispersion_score * evaluation.free_dispersion_fraction
        )
        df_score = [0.0] * (self.link.family == STUDENT)
        return np.concatenate([by_role[np.arange(len(by_role)), self.roles], dispersion_score, df_score])

    def compute_df_scores(self, evaluation: LikelihoodEvaluation) -> FloatArray:
        """Return each observation's score for the degrees-of-freedom parameter, by a finite difference."""
        df = self.link.compute_df(evaluation.parameters + LOG_DF_STEP)
        perturbed = evaluate_likelihood_terms(
            STUDENT, self.y, evaluation.mean, self.link.compute_dispersion(evaluation.dispersion_predictor, df), df
        )
        return (perturbed.log_density - evaluation.pointwise.log_density) / LOG_DF_STEP

    def compute_log_prior(self, parameters: FloatArray, smoothness: FloatArray) -> float:
        """Return the log prior density, without the normal densities' factors of 2 pi."""
        stds = self.compute_prior_stds(smoothness)
        hyperprior = smoothness - 0.5 * np.exp(2 * smoothness) + 0.5 * math.log(2 / math.pi)
        return float(hyperprior.sum() - (0.5 * (parameters / stds) ** 2 + np.log(stds)).sum())

    def compute_log_posterior(
        self, parameters: FloatArray, smoothness: FloatArray
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the log posterior, and its gradients with respect to `parameters` and `smoothness`."""
        evaluation, precisions = self.evaluate_likelihood(parameters), self.compute_prior_stds(smoothness) ** -2
        gradient = self.compute_score(evaluation) - parameters * precisions
        if self.link.family == STUDENT:
            gradient[-1] += self.compute_df_scores(evaluation).sum()
        smoothness_gradient = self.penalty_membership @ (parameters**2 * precisions - 1) + 1 - np.exp(2 * smoothness)
        return evaluation.log_likelihood + self.compute_log_prior(parameters, smoothness), gradient, smoothness_gradient

    def compute_weighted_jacobian(self, evaluation: LikelihoodEvaluation) -> FloatArray:
        """Return J, of shape (coefficient, observation), such that J J' is the information of the mean."""
        return self.mean_columns * (evaluation.slopes * np.sqrt(evaluation.pointwise.mean_information))[self.roles]
