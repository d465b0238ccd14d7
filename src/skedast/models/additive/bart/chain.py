"""One BART chain, initialized at the spline model's posterior mode with all trees at zero."""

from typing import NamedTuple

import numpy as np

from skedast.models.additive.bart.moves import LEAF, MAX_NODES, SUM_ROW_COUNT, UNUSED, BARTTrees, BARTWorkspace
from skedast.models.additive.bart.state import (
    DISPERSION,
    FACTOR,
    INFORMATION,
    MEAN,
    OFFSET,
    STATE_WIDTH,
    BARTLikelihood,
)
from skedast.models.additive.bart.sweeps import BARTLinearPart, run_sweep
from skedast.models.additive.density import ADD, BASE, MULTIPLY, compute_predictors_by_role
from skedast.models.additive.forest import LEAF_RULE, MAX_BINS, BinnedFeature, ForestDraws, UInt8Array
from skedast.models.additive.laplace import PosteriorMode, compute_posterior_covariance
from skedast.models.additive.nuts import SamplerConfig
from skedast.numerics.arrays import FloatArray, IntArray

LEAF_SCALE = 0.15  # prior std of the sum of trees, in residual stds for the mean and in log units for the dispersion
TUNING_INTERVAL, DRAW_BATCH_SIZE = 20, 50
INFORMATION_UPDATE_RATE = 0.05  # weight of the latest sweep in the information used for linear proposals


class ForestSpec(NamedTuple):
    """The number of trees of one predictor, and their features."""

    tree_count: int
    features: tuple[BinnedFeature, ...]
    bins: UInt8Array


class BARTChain(NamedTuple):
    parameters: FloatArray  # (draw, parameter)
    forests: tuple[list[ForestDraws], ...]  # by predictor, in batches of draws
    traces: FloatArray  # (draw, 3): average mean, last mean and average log dispersion


def run_chain(mode: PosteriorMode, specs: tuple[ForestSpec, ...], config: SamplerConfig, chain_index: int) -> BARTChain:
    density, parameters = mode.density, mode.likelihood.parameters.copy()
    link, generator = density.link, np.random.default_rng([config.seed, chain_index])
    likelihood = BARTLikelihood(
        link.family, float(link.compute_df(parameters)), link.level, link.shift, link.min_dispersion, density.y
    )
    workspace, predictors = _create_workspace(mode), (MEAN, DISPERSION) if density.dispersion_blocks else (MEAN,)
    samplers = [_PredictorSampler(mode, predictor, specs[predictor], parameters) for predictor in predictors]
    draws, traces = np.empty((config.draws, len(parameters))), np.empty((config.draws, 3))
    seeds, state = generator.integers(2**32, size=(config.warmup + config.draws, 2)).tolist(), workspace.state
    for draw, seed_pair in enumerate(seeds, -config.warmup):
        for sampler, seed in zip(samplers, seed_pair, strict=False):
            run_sweep(likelihood, sampler.trees, sampler.linear, sampler.leaf_scale, workspace, seed)
            if draw >= 0:
                sampler.record_draw(is_last=draw == config.draws - 1)
            else:  # the linear part's conditional posterior narrows as the trees fit the data
                sampler.information += INFORMATION_UPDATE_RATE * (state[:, INFORMATION] - sampler.information)
                if (draw + 1) % TUNING_INTERVAL == 0:
                    sampler.tune_proposal()
        if draw >= 0:
            mean, draws[draw] = state[:, MEAN] * state[:, FACTOR] + state[:, OFFSET], parameters
            traces[draw] = mean.sum() / len(mean), mean[-1], np.log(state[:, DISPERSION]).sum() / len(mean)
    return BARTChain(draws, tuple(sampler.forests for sampler in samplers), traces)


def _create_workspace(mode: PosteriorMode) -> BARTWorkspace:
    density, evaluation = mode.density, mode.likelihood
    link, count = density.link, len(density.y)
    predictors = compute_predictors_by_role(
        evaluation.parameters[density.mean_slice], density.roles, density.mean_columns
    )
    state, exponent = np.zeros((count, STATE_WIDTH)), predictors[MULTIPLY] / max(abs(link.shift), 1)
    state[:, MEAN] = link.level * np.exp(predictors[BASE]) if link.is_log else predictors[BASE]
    state[:, DISPERSION], state[:, FACTOR] = np.exp(evaluation.dispersion_predictor), np.exp(exponent)
    state[:, OFFSET] = link.shift * np.expm1(exponent) + link.level * predictors[ADD]
    return BARTWorkspace(
        state, state.copy(), np.zeros((SUM_ROW_COUNT, MAX_NODES)), np.zeros(max(count, MAX_NODES) + 1, np.int64)
    )


class _PredictorSampler:
    """The sampler of one predictor. Sweeps update its slice of `parameters` in place."""

    def __init__(self, mode: PosteriorMode, predictor: int, spec: ForestSpec, parameters: FloatArray) -> None:
        density, evaluation, unit = mode.density, mode.likelihood, 1.0
        if predictor == MEAN:
            parameter_slice, columns, roles = density.mean_slice, density.mean_columns, density.roles
            self.information = evaluation.slopes[BASE] ** 2 * evaluation.pointwise.mean_information
            self._slopes = (evaluation.slopes / evaluation.slopes[BASE])[roles]
            unit = min(float(np.median(self.information)) ** -0.5, 1.0)
        else:
            parameter_slice, columns = density.dispersion_slice, density.dispersion_columns
            self.information, roles = (evaluation.pointwise.dispersion_information.copy(), np.full(len(columns), BASE))
            self._slopes = np.ones((1, 1))
        coefficients, precisions = (
            parameters[parameter_slice],
            density.compute_prior_stds(mode.smoothness)[parameter_slice] ** -2,
        )
        self._features, shape, width = spec.features, (spec.tree_count, MAX_NODES), len(columns)
        cut_counts = np.array([len(feature.edges) for feature in spec.features], np.int64)
        features, leaves = np.full(shape, UNUSED), np.ones((spec.tree_count, columns.shape[1]), np.uint8)
        features[:, 1] = LEAF
        self.trees = BARTTrees(
            predictor, spec.bins, cut_counts, features, np.zeros(shape, np.int64), np.zeros(shape), leaves
        )
        arrays = np.zeros((width, width)), coefficients, np.zeros((4, width))
        self.linear = BARTLinearPart(np.ascontiguousarray(columns.T), roles, precisions, *arrays)
        self.leaf_scale = LEAF_SCALE * unit / max(spec.tree_count, 1) ** 0.5
        self.forests: list[ForestDraws] = []
        self._buffered_draws: list[tuple[IntArray, IntArray, FloatArray]] = []
        self.tune_proposal()

    def tune_proposal(self) -> None:
        slopes = self.linear.columns.T * self._slopes * np.sqrt(self.information)
        self.linear.covariance_factor[:] = np.linalg.cholesky(
            compute_posterior_covariance(slopes @ slopes.T, self.linear.precisions)
        )

    def record_draw(self, is_last: bool) -> None:
        used = np.flatnonzero(self.trees.features != UNUSED)
        rules = self.trees.features.take(used) * MAX_BINS + self.trees.cuts.take(used)
        self._buffered_draws.append(
            (used + len(self._buffered_draws) * self.trees.features.size, rules, self.trees.values.take(used))
        )
        if is_last or len(self._buffered_draws) == DRAW_BATCH_SIZE:
            used, rules, values = map(np.concatenate, zip(*self._buffered_draws, strict=True))
            node_counts = np.bincount(used // MAX_NODES).reshape(len(self._buffered_draws), len(self.trees.features))
            left_offsets = np.searchsorted(used, used + used % MAX_NODES) - np.arange(len(used))
            rules = np.maximum(rules, LEAF_RULE).astype(np.int32)
            self.forests.append(
                ForestDraws(self._features, node_counts, rules, np.where(rules == LEAF_RULE, values, left_offsets))
            )
            self._buffered_draws = []
