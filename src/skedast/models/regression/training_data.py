"""`RegressionTrainingData`: the design matrix of a chunk of series, and its Kalman innovations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skedast.data.panel import Panel
from skedast.models.regression.ar_errors import ARErrorModel, ARFilterResult, filter_columns
from skedast.models.regression.design_matrix import RegressionDesign
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges
from skedast.numerics.ragged import Ragged
from skedast.stats.weighted_least_squares import WLSProblem

DESIGN_CHUNK_SIZE = 200_000  # design matrix entries per chunk


@dataclass(frozen=True, eq=False)
class RegressionTrainingData:
    columns: FloatArray  # (column, value): the terms, then the target
    ragged: Ragged
    error_model: ARErrorModel

    @cached_property
    def filter_result(self) -> ARFilterResult:
        return filter_columns(self.columns, self.ragged.offsets, self.error_model)

    @cached_property
    def series_indices(self) -> IntArray:
        """The index, within the chunk, of each value's series."""
        return self.ragged.repeat_per_value(np.arange(len(self.ragged)))

    @cached_property
    def innovations(self) -> FloatArray:
        """Each column minus its one-step prediction."""
        if not self.error_model.phi.any():
            return self.columns
        return self.columns - self.filter_result.predicted.take(self._filter_indices, axis=1)

    @property
    def predicted_target(self) -> FloatArray:
        return self.filter_result.predicted[-1, self._filter_indices]

    @cached_property
    def variances(self) -> FloatArray:
        """The innovation variances, in units of sigma^2."""
        return self.filter_result.variance[self._filter_indices] + 1 - self.error_model.ar_fraction[self.series_indices]

    def build_wls_problem(self, weights: FloatArray | None = None) -> WLSProblem:
        weights = 1 / self.variances if weights is None else weights
        return WLSProblem(
            self.innovations, np.where(np.isnan(self.columns[-1]), 0.0, weights), self.ragged.offsets, False
        )

    @cached_property
    def _filter_indices(self) -> IntArray:
        return np.arange(len(self.series_indices)) + self.series_indices


def build_training_columns(design: RegressionDesign, panel: Panel, series: IntArray, lengths: IntArray) -> FloatArray:
    """Return the design matrix and target for the first `lengths` values of `series`."""
    indices, series_indices = concatenate_ranges(panel.offsets[series], lengths), np.repeat(series, lengths)
    covariates = panel.covariate_values[:, indices] if panel.covariates else np.zeros((0, 0))
    columns = design.build_columns(panel, series_indices, indices - panel.offsets[series_indices], covariates)
    columns[-1] = panel.values[indices] - design.target_offsets[series_indices]
    return columns
