"""The two direct members: a ridge regression and an ensemble of quantile networks, both global.

Each is fitted once per fold of time blocks, without that fold. Their out-of-sample forecasts weight and calibrate them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skedast.distributions.knots import KNOTS
from skedast.models.auto.direct.blending import estimate_spread_factors, scale_spread
from skedast.models.auto.direct.features import DirectFeatures, InputDescription
from skedast.models.auto.network.quantile_network import (
    Float32Array,
    QuantileNetwork,
    initialize_network,
)
from skedast.models.auto.network.training import NetworkTrainingConfig, TrainingExamples, train_network
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import map_chunks

FOLD_COUNT = 3
NO_FOLD = -1  # of a row that every fit is trained on
MAX_LINEAR_ROWS = 15_000
RECENCY_MEMORIES, MIN_RECENCY_WEIGHT = 60.0, 0.02
RIDGE_PENALTY = 0.004  # per unit of weight
HIDDEN_SIZES = (64, 32)
EPOCHS, BATCH_SIZE, LEARNING_RATE = 4, 256, 8e-3
# A longer history allows longer training and less regularization. The pairs below apply at these
# spans, in days of sub-daily data and weeks of daily data.
HISTORY_SPANS = (500, 1200)
STEP_LIMITS, WEIGHT_DECAYS = (420, 640), (0.4, 0.15)
DIRECTION_NOISE_FACTORS, IMPORTANCE_EXPONENTS = (1.0, 0.33), (0.0, 0.7)
MIN_INPUT_STD = 0.5
MIN_TARGET_SCALE = 1e-3
FINAL_FRACTIONS = (0.25, 0.4)  # of the step count and the learning rate, for the training on all folds
MAX_CALIBRATION_ROWS, MIN_EVENT_ROWS, SPREAD_FACTOR_BOUNDS = 12_000, 100, (0.5, 4.0)


class TrainingSet(NamedTuple):
    features: DirectFeatures
    targets: Float32Array  # on the arcsinh scale, like `floors`
    floors: Float32Array
    folds: IntArray
    ages: FloatArray  # of the targets, in units of the layout's `memory`
    importances: FloatArray  # the change in the value per unit of the target, relative to the series' typical one

    def take_rows(self, rows: IntArray | slice) -> TrainingSet:
        features = DirectFeatures._make(field[rows] for field in self.features)
        return TrainingSet._make([features, *(np.asarray(field)[rows] for field in self[1:])])

    @staticmethod
    def concatenate(parts: Sequence[TrainingSet]) -> TrainingSet:
        features, *fields = zip(*parts, strict=True)
        return TrainingSet(
            DirectFeatures(*map(np.concatenate, zip(*features, strict=True))), *map(np.concatenate, fields)
        )


@dataclass(frozen=True)
class LinearMember:
    """A robust ridge regression on the directions, whose coefficients vary with the step and the time of day."""

    coefficients: FloatArray  # (fold, modulator, direction)

    @staticmethod
    def from_training_set(training: TrainingSet, direction_count: int) -> LinearMember:
        recency = MIN_RECENCY_WEIGHT + np.exp(-training.ages / RECENCY_MEMORIES)
        probabilities = np.minimum(recency * MAX_LINEAR_ROWS / recency.sum(), 1)
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(probabilities)), prepend=0))  # systematic sampling
        training, row_weights = training.take_rows(rows), (recency / probabilities)[rows].astype(np.float32)
        features, targets = training.features, training.targets
        design = (features.modulators[:, :, None] * features.inputs[:, None, :direction_count]).reshape(
            len(targets), -1
        )
        errors = np.abs(targets)
        for _ in range(2):  # reweighting approximates the absolute loss
            weights = row_weights / np.maximum(errors, max(np.median(errors), 0.2 * errors.mean(), 1e-6))
            weighted = np.column_stack([design, targets]) * np.sqrt(weights / weights.sum())[:, None]
            parts = [weighted[training.folds == fold] for fold in (*range(FOLD_COUNT), NO_FOLD)]
            grams = np.array([part.T @ part for part in parts], float)
            grams = grams.sum(axis=0) - grams[:-1]
            penalty = RIDGE_PENALTY * np.eye(design.shape[1])
            coefficients = np.linalg.solve(grams[:, :-1, :-1] + penalty, grams[:, :-1, -1:])[..., 0]
            errors = np.abs(targets - design @ coefficients.mean(axis=0).astype(np.float32))
        return LinearMember(coefficients.reshape(FOLD_COUNT, -1, direction_count))

    def predict_medians(self, features: DirectFeatures, folds: IntArray | None = None) -> FloatArray:
        """Return the mean of all fits or, given `folds`, the fit without each row's fold."""
        directions = features.inputs[:, : self.coefficients.shape[-1]].astype(float)
        outputs = np.vecdot(directions @ self.coefficients.mT, features.modulators.astype(float))
        output = outputs.mean(axis=0) if folds is None else outputs[folds, np.arange(len(folds))]
        return features.restore_values(output[:, None])[:, 0]


@dataclass(frozen=True)
class NetworkMember:
    networks: tuple[QuantileNetwork, ...]  # by fold
    input_means: Float32Array
    input_stds: Float32Array
    target_scale: float
    spread_factors: FloatArray  # (ordinary or event row, knot): corrects the overconfidence that held-out rows show

    @staticmethod
    def from_training_set(training: TrainingSet, description: InputDescription, seed: int) -> NetworkMember:
        inputs, count = training.features.inputs, description.direction_count
        means, stds = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), MIN_INPUT_STD)
        means[:count], stds[:count] = 0, 1
        generator = np.random.default_rng(seed)
        networks = [
            initialize_network(len(means), count, HIDDEN_SIZES, generator, has_skip=False) for _ in range(FOLD_COUNT)
        ]
        target_scale = max(float(np.abs(training.targets).mean()), MIN_TARGET_SCALE)
        member = NetworkMember(tuple(networks), means, stds, target_scale, np.ones((2, len(KNOTS))))
        member = member._train_networks(training, training.folds, description, (1.0, 1.0), seed)
        is_held_out = training.folds != NO_FOLD
        ordinary = member._estimate_spread_factors(training, np.flatnonzero(is_held_out))
        # The networks memorize the few occurrences of a holiday, so they are more overconfident on them.
        events = np.flatnonzero(is_held_out & training.features.is_event)
        on_events = member._estimate_spread_factors(training, events) if len(events) >= MIN_EVENT_ROWS else ordinary
        return replace(member, spread_factors=np.array([ordinary, np.maximum(on_events, ordinary)]))

    def _estimate_spread_factors(self, training: TrainingSet, rows: IntArray) -> FloatArray:
        held_out = training.take_rows(rows[:: len(rows) // MAX_CALIBRATION_ROWS + 1])
        outputs = self._predict_outputs(held_out.features, held_out.folds)
        # A forecast whose median is censored at a target on the floor covers it at any spread.
        errors = outputs - held_out.targets[:, None]
        errors[(held_out.targets <= held_out.floors) & (errors[:, len(KNOTS) // 2] < 0)] = 0
        return estimate_spread_factors(errors, SPREAD_FACTOR_BOUNDS)

    def train_on_all_folds(self, training: TrainingSet, description: InputDescription, seed: int) -> NetworkMember:
        """Continue the training briefly, so that every network sees the latest values."""
        return self._train_networks(training, np.full_like(training.folds, NO_FOLD), description, FINAL_FRACTIONS, seed)

    def _train_networks(
        self,
        training: TrainingSet,
        folds: IntArray,
        description: InputDescription,
        fractions: tuple[float, float],
        seed: int,
    ) -> NetworkMember:
        """Train each network without its fold, for `fractions` of the full step count and learning rate."""
        inputs = (training.features.inputs - self.input_means) / self.input_stds
        targets, floors = training.targets / self.target_scale, training.floors / self.target_scale
        step_limit, decay, noise_factor, exponent = (
            float(np.interp(training.ages.max(), HISTORY_SPANS, bounds))
            for bounds in (STEP_LIMITS, WEIGHT_DECAYS, DIRECTION_NOISE_FACTORS, IMPORTANCE_EXPONENTS)
        )
        noise_stds = description.noise_stds.copy()
        noise_stds[: description.direction_count] *= noise_factor
        step_count = int(fractions[0] * min(EPOCHS * len(inputs) / BATCH_SIZE / STEP_LIMITS[0], 1) * step_limit)
        config = NetworkTrainingConfig(step_count, BATCH_SIZE, fractions[1] * LEARNING_RATE, decay, noise_stds, True)
        weights = (training.importances**exponent).astype(np.float32)
        weights /= weights.mean()

        def train_without_fold(fold: int, _: int) -> QuantileNetwork:
            rows = np.flatnonzero(folds != fold)
            examples = TrainingExamples(inputs[rows], targets[rows], floors[rows], weights[rows])
            return train_network(self.networks[fold], examples, config, np.random.default_rng([seed, fold]))

        return replace(self, networks=tuple(map_chunks(train_without_fold, np.arange(FOLD_COUNT + 1), 1, "Training")))

    def predict_quantiles(self, features: DirectFeatures, folds: IntArray | None = None) -> FloatArray:
        """Return `(row, knot)` quantiles: the mean of all networks or, given `folds`, that without each row's fold."""
        factors = self.spread_factors[features.is_event.astype(np.int64)]
        return features.restore_values(scale_spread(self._predict_outputs(features, folds), factors))

    def _predict_outputs(self, features: DirectFeatures, folds: IntArray | None) -> FloatArray:
        # Use float64, because the rounding of a float32 matrix product depends on the row's position.
        inputs = (features.inputs.astype(float) - self.input_means) / self.input_stds
        if folds is None:
            return self.target_scale * np.mean([network.predict_quantiles(inputs) for network in self.networks], axis=0)
        outputs = np.empty((len(inputs), len(KNOTS)))
        for fold, network in enumerate(self.networks):
            outputs[folds == fold] = network.predict_quantiles(inputs[folds == fold])
        return self.target_scale * outputs
