"""Shrinkage and sign constraints for the linear covariate terms of an additive model."""

from dataclasses import replace

import numpy as np

from skedast.core.linear_effects import compute_local_level_std_errors
from skedast.models.additive.bases import AdditiveInputs, repeat_per_column
from skedast.models.additive.contrasts import compute_autocorrelation_inflation
from skedast.models.additive.laplace import PosteriorMode, find_mode
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.stats.effect_regularization import (
    FEW_CHANGES,
    build_coefficient_priors,
    compute_relative_precisions,
    regularize_coefficients,
)

FIXED_PRECISION = 1e12  # relative to the posterior precision; holds a coefficient at 0


def _find_linear_columns(mode: PosteriorMode) -> IntArray:
    """Return the indices of the mean's columns that are linear in a covariate."""
    blocks = mode.density.mean_blocks
    is_linear = [bool(block.source) and block.kind in ("line", "switch") for block in blocks]
    return np.flatnonzero(repeat_per_column(blocks, is_linear))


def shrink_effects(mode: PosteriorMode, inputs: AdditiveInputs, y: FloatArray) -> tuple[PosteriorMode, FloatArray]:
    """Refit with a narrower prior for each poorly identified linear term.

    Also return the factor by which autocorrelated errors or a random-walk level inflate each parameter's std.
    """
    density, columns, inflation = mode.density, _find_linear_columns(mode), np.ones(len(mode.covariance))
    if not len(columns):
        return mode, inflation
    block_indices = repeat_per_column(density.mean_blocks, range(len(density.mean_blocks)))[columns]
    blocks = [density.mean_blocks[index] for index in block_indices]
    terms = [inputs.covariates[block.source] for block in blocks]
    slopes = mode.likelihood.slopes * (mode.likelihood.mean if density.link.is_log else 1.0)
    # The mean effect of one unit of each covariate, per unit of its coefficient.
    units = density.link.scale * np.abs(slopes.mean(axis=1))[density.roles[columns]] / [block.scale for block in blocks]
    priors = build_coefficient_priors(Ragged(np.array([0, len(y)])), terms, y)
    stds = np.sqrt(np.diag(mode.covariance))[columns]
    inflation[columns] = compute_autocorrelation_inflation(mode, inputs, np.eye(len(density.roles))[columns])
    if (is_step := priors.change_counts[0] <= FEW_CHANGES).any():
        # The smooth trend omits abrupt changes of the level, with which a rare change of a covariate is confounded.
        ratios = compute_local_level_std_errors(terms, y) / (units * stds)
        inflation[columns] = np.fmax(inflation[columns], ratios * is_step)
    precisions = compute_relative_precisions(
        mode.likelihood.parameters[columns], stds * inflation[columns], priors._replace(stds=priors.stds / units)
    )[0]
    return _refit_with_precisions(mode, columns, precisions / stds**2) if precisions.any() else mode, inflation


def constrain_signs(mode: PosteriorMode, signs_by_name: dict[str, int]) -> PosteriorMode:
    """Refit with each coefficient that is against its sign held at 0. Its variance is kept, for the intervals."""
    blocks, variances = mode.density.mean_blocks, np.diag(mode.covariance)
    signs, is_fixed = np.zeros(len(variances), np.int64), np.zeros(len(variances), bool)
    signs[mode.density.mean_slice] = repeat_per_column(blocks, [signs_by_name.get(block.source, 0) for block in blocks])
    while (signs * mode.likelihood.parameters < 0)[~is_fixed].any():
        parameters = mode.likelihood.parameters[None]
        projected = regularize_coefficients(parameters, mode.covariance[None], np.ones(1), None, signs * ~is_fixed)
        columns = np.flatnonzero((projected.coefficients[0] == 0) & (signs != 0) & ~is_fixed)
        mode, is_fixed[columns] = _refit_with_precisions(mode, columns, FIXED_PRECISION / variances[columns]), True
    if not is_fixed.any():
        return mode
    likelihood = mode.density.evaluate_likelihood(np.where(is_fixed, 0.0, mode.likelihood.parameters))
    density = replace(mode.density, added_precisions=mode.density.added_precisions * ~is_fixed)
    return mode._replace(
        density=density, likelihood=likelihood, covariance=mode.covariance + np.diag(variances * is_fixed)
    )


def _refit_with_precisions(mode: PosteriorMode, columns: IntArray, precisions: FloatArray) -> PosteriorMode:
    added = np.zeros(len(mode.covariance)) + mode.density.added_precisions
    added[columns] += precisions
    return find_mode(replace(mode.density, added_precisions=added))
