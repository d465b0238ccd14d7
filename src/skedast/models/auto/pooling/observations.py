"""Dense arrays of values, times and covariate terms, and the scale on which they are modelled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.data.covariates import encode_covariates, get_term_signs
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

MAX_TERM_COUNT = 48
MAX_OFFSET_FRACTION = 0.5  # of the mean


class Observations(NamedTuple):
    """Arrays whose first axes are (row, time). Times ascend within a row, and padding has NaN values."""

    values: FloatArray
    positions: IntArray  # on the local clock
    terms: FloatArray  # (row, time, term)

    def take_cells(self, rows: IntArray, times: IntArray) -> Observations:
        cells = rows[:, None], times
        return Observations(self.values[cells], self.positions[cells], self.terms[cells])


def compute_nan_mean(values: FloatArray, axis: int | None = 1) -> FloatArray:
    """Return the mean of the values that are not NaN, or 0 if there are none."""
    return np.nansum(values, axis=axis) / np.maximum((~np.isnan(values)).sum(axis=axis), 1)


def to_local_positions(positions: IntArray, clock_shifts: IntArray) -> IntArray:
    return positions + clock_shifts.take(positions, mode="clip") if len(clock_shifts) else positions


def get_known_indices(panel: Panel) -> list[int]:
    return [index for index, covariate in enumerate(panel.covariates) if covariate.is_known]


def encode_known_covariates(panel: Panel, values: FloatArray) -> FloatArray:
    """Convert `values` (known covariate, ...) to regressors (..., term)."""
    terms = encode_covariates(tuple(panel.covariates[index] for index in get_known_indices(panel)), values)
    return np.stack(list(terms.values())[:MAX_TERM_COUNT], axis=-1) if terms else np.zeros((*values.shape[1:], 0))


def get_signs(panel: Panel) -> IntArray:
    """Return the sign constraint of each term of `encode_known_covariates`."""
    known = tuple(panel.covariates[index] for index in get_known_indices(panel))
    return get_term_signs(known, encode_covariates(known, np.zeros((len(known), 1))))[:MAX_TERM_COUNT]


def gather_observations(panel: Panel, series: IntArray, indices: IntArray, clock_shifts: IntArray) -> Observations:
    """Return the entries of `panel.values` at `indices` (row, time), where -1 is padding before the first entry."""
    is_padding, first_indices = indices < 0, panel.offsets[series, None]
    indices = np.where(is_padding, first_indices, indices)
    known = np.array(get_known_indices(panel), np.int64)
    covariates = panel.covariate_values[known[:, None, None], indices] if len(known) else np.zeros((0, *indices.shape))
    values = np.where(is_padding, np.nan, panel.values[indices])
    terms = np.where(np.isnan(values)[..., None], np.nan, encode_known_covariates(panel, covariates))
    positions = to_local_positions(panel.starts[series, None] + indices - first_indices, clock_shifts)
    return Observations(values, positions, terms)


@dataclass(frozen=True)
class ModelScale:
    """In a multiplicative model, logs of the values plus an offset, and of positive terms. Otherwise no transform."""

    is_multiplicative: bool
    has_true_zero: bool
    is_integer: bool  # whether the reference values are
    zero_fraction: float
    typical_mean: float
    is_log_term: BoolArray
    term_minima: FloatArray

    @staticmethod
    def from_observations(reference: Observations, is_multiplicative: bool, has_true_zero: bool) -> ModelScale:
        values = reference.values[~np.isnan(reference.values)]
        minima = np.fmin.reduce(reference.terms, axis=(0, 1))
        return ModelScale(
            is_multiplicative,
            has_true_zero,
            bool((values == np.rint(values)).mean() > 0.99),
            float((values == 0).mean()),
            float(np.median(compute_nan_mean(np.abs(reference.values)))),
            (minima > 0) & is_multiplicative,
            minima,
        )

    def compute_offsets(self, values: FloatArray) -> FloatArray:
        """Return each row's offset: a fraction of its mean that grows with the frequency of zeros; >= 1 for counts."""
        if not self.is_multiplicative:
            return np.zeros(len(values))
        zero_fractions = np.maximum(compute_nan_mean(1 - np.sign(values)), self.zero_fraction)
        means = compute_nan_mean(values)
        offsets = np.minimum(np.sqrt(zero_fractions), MAX_OFFSET_FRACTION) * np.where(
            means > 0, means, self.typical_mean
        )
        return np.maximum(offsets, self.is_integer)

    def transform_values(self, values: FloatArray, offsets: FloatArray) -> FloatArray:
        return np.log(values + offsets[:, None]) if self.is_multiplicative else values

    def transform_terms(self, terms: FloatArray) -> FloatArray:
        """Take logs of the positive terms. Below a tenth of the reference minimum, the log is constant."""
        terms, minima = terms.copy(), self.term_minima[self.is_log_term]
        terms[..., self.is_log_term] = np.log(np.maximum(terms[..., self.is_log_term], minima / 10))
        return terms
