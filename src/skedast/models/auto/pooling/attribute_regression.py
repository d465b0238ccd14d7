"""Predict a vector of series parameters from attributes, by forward stagewise kernel regression.

Each stage adds the attribute and the shrinkage that most reduce the leave-one-out error of the reference series.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.models.auto.pooling.attributes import MISSING_CODE, Attribute
from skedast.numerics.arrays import FloatArray, IntArray

SHRINKAGE_GRID = (0.05, 0.5, 2.0, 8.0, 32.0)  # in series
MAX_STAGE_COUNT = 6
MIN_GAIN, SPURIOUS_GAIN = 0.01, 3.0  # a stage must cut the loss by the fraction MIN_GAIN + SPURIOUS_GAIN / series count


class SeriesCodes(NamedTuple):
    codes: IntArray  # (attribute, series)
    reference_indices: IntArray  # of each series among the reference series, or -1


class _RegressionStage(NamedTuple):
    attribute_index: int
    attribute: Attribute
    codes: IntArray  # of the reference series
    targets: FloatArray  # (reference series, 1 + output): ones, then the residuals of the earlier stages
    sums: FloatArray  # of `targets`, by code
    shrinkage: float = 0.0
    loss_reduction: float = 0.0
    mean_support: float = 1.0

    def sum_other_series(self, series: SeriesCodes) -> FloatArray:
        codes, indices = series.codes[self.attribute_index], series.reference_indices
        own_weights = self.attribute.compute_similarity(codes, np.where(indices < 0, MISSING_CODE, self.codes[indices]))
        return self.sums[codes] - own_weights[:, None] * self.targets[indices]


@dataclass(frozen=True)
class AttributeRegression:
    mean: FloatArray
    stages: tuple[_RegressionStage, ...]
    residuals: FloatArray  # (reference series, output), leave-one-out

    @staticmethod
    def fit(attributes: Sequence[Attribute], codes: IntArray, outputs: FloatArray) -> AttributeRegression:
        count, mean = len(outputs), outputs.mean(axis=0)
        series, residuals, stages = SeriesCodes(codes, np.arange(count)), outputs - mean, list[_RegressionStage]()
        remaining = [index for index, attribute in enumerate(attributes) if attribute.code_count > 1]
        remaining = [
            index for index in remaining if attributes[index].is_ordered or attributes[index].code_count < count
        ]
        while remaining and len(stages) < MAX_STAGE_COUNT:
            targets, loss = np.column_stack([np.ones(count), residuals]), float((residuals**2).sum())
            best_loss, best = loss * (1 - MIN_GAIN - SPURIOUS_GAIN / count), None
            for index in remaining:
                attribute = attributes[index]
                sums = attribute.sum_similar(codes[index], targets)
                stage = _RegressionStage(index, attribute, codes[index], targets, sums)
                others = stage.sum_other_series(series)
                products, squares = (others[:, 1:] * residuals).sum(axis=1), (others[:, 1:] ** 2).sum(axis=1)
                for shrinkage in SHRINKAGE_GRID:
                    factors = 1 / (others[:, 0] + shrinkage)
                    if 0 <= (new_loss := float(loss - 2 * factors @ products + factors**2 @ squares)) < best_loss:
                        support = float((others[:, 0] * factors).mean())
                        best_loss = new_loss
                        best = stage._replace(shrinkage=shrinkage, loss_reduction=loss - new_loss, mean_support=support)
            if best is None:
                break
            others = best.sum_other_series(series)
            residuals = residuals - others[:, 1:] / (others[:, :1] + best.shrinkage)
            stages.append(best)
            remaining.remove(best.attribute_index)
        return AttributeRegression(mean, tuple(stages), residuals)

    def predict(self, series: SeriesCodes) -> tuple[FloatArray, FloatArray]:
        """Return the outputs, and the variance, summed over them, that a rare or unseen attribute value adds."""
        count = len(series.reference_indices)
        outputs, unexplained = np.tile(self.mean, (count, 1)), np.zeros(count)
        for stage in self.stages:
            others = stage.sum_other_series(series)
            others /= others[:, :1] + stage.shrinkage
            outputs += others[:, 1:]
            unexplained += stage.loss_reduction * np.maximum(1 - others[:, 0] / stage.mean_support, 0)
        return outputs, unexplained / len(self.residuals)

    def compute_residuals(self, outputs: FloatArray) -> FloatArray:
        """Return the leave-one-out residuals of other `outputs` of the reference series, under the same stages."""
        residuals = outputs - outputs.mean(axis=0)
        for stage in self.stages:
            own_weights = (stage.codes != MISSING_CODE)[:, None]
            sums = stage.attribute.sum_similar(stage.codes, residuals)[stage.codes] - own_weights * residuals
            residuals = residuals - sums / (stage.sums[stage.codes, :1] - own_weights + stage.shrinkage)
        return residuals

    def estimate_covariance(self, prior_variances: FloatArray | float, prior_count: float) -> FloatArray:
        """Return the residual covariance, shrunk to `prior_variances` with the weight of `prior_count` series."""
        count, width = self.residuals.shape
        prior = prior_count * np.eye(width) * prior_variances
        return (self.residuals.T @ self.residuals + prior) / (count - 1 + prior_count)
