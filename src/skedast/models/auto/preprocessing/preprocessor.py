"""The preprocessing state that is fitted once per panel, and applied at any origins."""

from dataclasses import dataclass, replace

import numpy as np

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.models.auto.preprocessing.calendar_effects import supports_calendar_effects
from skedast.models.auto.preprocessing.covariate_regression import CoefficientPrior
from skedast.models.auto.preprocessing.covariate_screening import rank_covariates
from skedast.models.auto.preprocessing.design_matrix import CovariateScaling
from skedast.models.auto.preprocessing.pipeline import (
    EffectFitCache,
    PreprocessedWindows,
    fit_coefficient_prior,
    preprocess_windows,
)
from skedast.models.auto.preprocessing.spikes import MIN_SPIKE_SCORE
from skedast.models.auto.preprocessing.windows import extract_windows
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import IntArray, lengths_to_offsets
from skedast.numerics.threads import map_chunks

PRIOR_SAMPLE_VALUES, PRIOR_SAMPLE_WINDOWS = 100_000, 250
BLOCK_SIZE, WINDOW_COST, STEP_COST = 60_000, 300, 5  # in values


@dataclass(frozen=True)
class AutoPreprocessor:
    time_scales: TimeScales
    scaling: CovariateScaling
    static_scaling: CovariateScaling
    coefficient_prior: CoefficientPrior | None
    min_spike_score: float = np.inf  # in robust standard deviations
    averages_static_forecasts: bool = True  # with the base forecast

    @staticmethod
    def from_sample(panel: Panel, sample: Origins, time_scales: TimeScales, clock_shifts: IntArray) -> AutoPreprocessor:
        scaling, prior = CovariateScaling.from_covariates(panel.covariates, panel.covariate_values), None
        if scaling.is_known.any() or supports_calendar_effects(panel.calendar):
            value_count = np.minimum(sample.lengths, time_scales.context_length).sum() * max(len(scaling.names) / 8, 1)
            stride = int(value_count // PRIOR_SAMPLE_VALUES) + 1
            if scaling.is_known.any():  # each window then also costs matrix inversions
                stride = max(stride, len(sample.series) // PRIOR_SAMPLE_WINDOWS + 1)
            windows = extract_windows(
                panel, sample.take_rows(slice(None, None, stride)), time_scales.context_length, clock_shifts
            )
            scaling = replace(scaling, importance_ranks=rank_covariates(windows, scaling, time_scales))
            prior = fit_coefficient_prior(windows, time_scales, scaling)
        return AutoPreprocessor(
            time_scales, scaling, CovariateScaling.from_covariates(panel.static, panel.static_values), prior
        )

    def preprocess(
        self,
        panel: Panel,
        origins: Origins,
        clock_shifts: IntArray,
        horizon: int = 0,
        cache: EffectFitCache | None = None,
    ) -> PreprocessedWindows:
        windows = extract_windows(panel, origins, self.time_scales.context_length, clock_shifts, horizon)
        return preprocess_windows(
            windows, self.time_scales, self.scaling, self.coefficient_prior, cache, self.min_spike_score
        )

    def compute_cost_offsets(self, origins: Origins, horizon: int = 0) -> IntArray:
        """Return the cumulative cost of `origins`, in values, for splitting them into blocks."""
        lengths = np.minimum(origins.lengths, self.time_scales.context_length) + origins.trailing_missing + horizon
        return lengths_to_offsets(lengths * (1 + len(self.scaling.names) // 4) + WINDOW_COST + STEP_COST * horizon)


def preprocess_sample(
    panel: Panel, sample: Origins, time_scales: TimeScales, min_spike_score: float = MIN_SPIKE_SCORE
) -> tuple[AutoPreprocessor, list[PreprocessedWindows]]:
    """Fit the preprocessing state to `sample`, and return it with one history per block of series."""
    clock_shifts = get_clock_shifts(panel)
    preprocessor = AutoPreprocessor.from_sample(panel, sample, time_scales, clock_shifts)
    preprocessor = replace(preprocessor, min_spike_score=min_spike_score)

    def preprocess_block(start: int, stop: int) -> PreprocessedWindows:
        return preprocessor.preprocess(panel, sample.take_rows(slice(start, stop)), clock_shifts)

    return preprocessor, map_chunks(preprocess_block, preprocessor.compute_cost_offsets(sample), BLOCK_SIZE)
