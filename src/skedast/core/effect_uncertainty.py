"""`EffectUncertainty`: the forecast error that is due to estimating linear covariate effects."""

import math
from dataclasses import dataclass

import numpy as np

from skedast.core.linear_effects import LinearEffects, encode_known_covariates, get_known_covariate_indices
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.jit import kernel


@dataclass(frozen=True)
class EffectUncertainty:
    """The coefficients' error is `factors` @ z, for standard normal z.

    A model's level absorbs that error at the covariates' recent values. So only the distance of a future value from
    their exponentially weighted mean adds forecast error.
    """

    factors: FloatArray  # (series, term, term)
    smoothing_rates: FloatArray  # of each series' level, from 0 to 1

    def compute_loadings(self, effects: LinearEffects, panel: Panel, origins: Origins, horizon: int) -> FloatArray:
        """Return the change in the summed effect per unit of z, of shape (origin, step, term)."""
        future = panel.get_future_covariates(origins.series, origins.lengths, horizon)
        terms = np.stack(list(encode_known_covariates(panel, future).values()), axis=-1)
        distances = terms - effects.centers[origins.series, None]
        distances[np.isnan(distances)] = 0.0  # a missing value is imputed by its center
        distances -= self._compute_recent_means(effects, panel, origins)[:, None]
        return distances @ self.factors[origins.series]

    def _compute_recent_means(self, effects: LinearEffects, panel: Panel, origins: Origins) -> FloatArray:
        series, inverse = np.unique(origins.series, return_inverse=True)
        lengths = panel.lengths[series]
        indices = concatenate_ranges(panel.offsets[series], lengths)
        history = panel.covariate_values.take(indices, axis=1)[get_known_covariate_indices(panel)]
        terms = np.array(list(encode_known_covariates(panel, history).values()), float)
        starts, centers = lengths_to_offsets(lengths)[inverse], np.ascontiguousarray(effects.centers[origins.series])
        decays, means = 1 - self.smoothing_rates[origins.series], np.zeros_like(centers)
        _fill_weighted_means(terms, centers, panel.values[indices], starts, starts + origins.lengths, decays, means)
        return means


@kernel
def _fill_weighted_means(
    terms: FloatArray,
    centers: FloatArray,
    target: FloatArray,
    starts: IntArray,
    ends: IntArray,
    decays: FloatArray,
    means: FloatArray,
) -> None:
    """Average `terms` (term, value) minus `centers` (origin, term) over the values where `target` is observed."""
    total_weight = 0.0
    for row in range(len(starts)):
        start = starts[row]
        if row and starts[row - 1] == start and ends[row - 1] <= ends[row]:
            start = ends[row - 1]  # continue from the previous origin
            for term in range(len(terms)):
                means[row, term] = means[row - 1, term]
        else:
            total_weight = 0.0
        for t in range(start, ends[row]):
            if not math.isnan(target[t]):
                total_weight = decays[row] * total_weight + 1
                gain = 1 / total_weight
                for term in range(len(terms)):
                    value = terms[term, t] - centers[row, term]
                    means[row, term] += gain * ((0.0 if math.isnan(value) else value) - means[row, term])
