"""The saved sample of series that short series are pooled with. Its model is fitted when a forecast first needs it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skedast.core.cross_series import SampleStatistics, select_sample
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel, TableLayout
from skedast.data.panel_subsets import drop_past_covariates, get_clock_shifts, take_series
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.models.auto.pooling.attribute_regression import SeriesCodes
from skedast.models.auto.pooling.attributes import Attribute, build_attribute_columns
from skedast.models.auto.pooling.calibration import ErrorCalibration, calibrate_errors
from skedast.models.auto.pooling.observations import ModelScale, gather_observations, get_signs
from skedast.models.auto.pooling.prior import PanelPrior, fit_prior
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray

MAX_SERIES_COUNT, MAX_VALUE_COUNT = 1_000, 200_000
MIN_SERIES_LENGTH, MIN_VALUE_COUNT = 3, 20
WINDOW_CYCLES, WINDOW_HORIZONS = 2.2, 4  # of the longest season; default horizons
HANDOVER_HORIZONS, COVARIATE_HANDOVER_HORIZONS = 1.5, 3.0  # covariate effects need a longer history
NEGLIGIBLE_WEIGHT = 0.02  # subtracted, so that the model is not fitted for a series that would hardly use it


class PooledModel(NamedTuple):
    attributes: list[Attribute]
    series: IntArray  # the reference series that it is fitted to
    prior: PanelPrior
    errors: ErrorCalibration


@dataclass(frozen=True)
class ReferenceSample:
    panel: Panel
    time_scales: TimeScales
    _models: dict[bool, PooledModel] = field(default_factory=dict, init=False, repr=False, compare=False)

    @staticmethod
    def from_panel(panel: Panel, time_scales: TimeScales) -> ReferenceSample | None:
        """Return the latest values of a sample of the non-constant series, or None if there are too few."""
        horizon = time_scales.default_horizon
        window = int(max(WINDOW_CYCLES * time_scales.long_period, WINDOW_HORIZONS * horizon))
        series = np.flatnonzero((panel.observed >= MIN_SERIES_LENGTH) & (panel.minima < panel.maxima))
        # Short series serve only if they have most of the values.
        is_long = panel.observed[series] > HANDOVER_HORIZONS * horizon
        if 4 * panel.observed[series[is_long]].sum() > panel.observed[series].sum():
            series = series[is_long]
        if not len(series):
            return None
        costs = np.minimum(panel.lengths[series], window) * (1 + len(panel.covariates) // 8)
        series = series[select_sample(panel.id_hashes[series], costs, MAX_SERIES_COUNT, MAX_VALUE_COUNT)]
        layout = TableLayout("", panel.layout.id, panel.layout.time, panel.layout.target)
        bare = replace(panel, layout=layout, future=None, prices=None, baseline_covariates=None, notes=())
        sample = drop_past_covariates(take_series(bare, series))
        stops = sample.lengths - get_latest_origins(sample).trailing_missing
        sample = sample.window(np.maximum(stops - window, 0), np.minimum(stops, window))
        is_usable = (sample.observed >= MIN_SERIES_LENGTH) & (sample.minima < sample.maxima)
        if sample.observed[is_usable].sum() < MIN_VALUE_COUNT:
            return None
        return ReferenceSample(take_series(sample, np.flatnonzero(is_usable)), time_scales)

    @cached_property
    def is_signed(self) -> bool:
        """Whether most series can be negative."""
        return not self.panel.is_ratio_scale or bool((self.panel.minima < 0).mean() > 0.5)

    def find_indices(self, panel: Panel, series: IntArray) -> IntArray:
        """Return the index in the sample of each of `series`, or -1."""
        return SampleStatistics(self.panel.id_hashes, np.zeros(0)).find_indices(panel.id_hashes[series])

    def compute_weights(self, panel: Panel, series: IntArray, counts: IntArray) -> FloatArray:
        """Return the weight of the pooled forecast for `series` with `counts` values.

        It is 1 up to MAX_SHORT_SERIES_LENGTH values, and falls smoothly to 0 at HANDOVER_HORIZONS default horizons,
        or at the typical length of the reference series if that is less.
        """
        lengths = self.panel.observed
        horizons = COVARIATE_HANDOVER_HORIZONS if self.panel.covariates else HANDOVER_HORIZONS
        limit = min(horizons * self.time_scales.default_horizon, float(lengths @ lengths / lengths.sum()))
        fractions = np.clip((counts - MAX_SHORT_SERIES_LENGTH) / max(limit - MAX_SHORT_SERIES_LENGTH, 1), 0, 1)
        weights = np.maximum((1 - fractions) ** 2 * (1 + 2 * fractions) - NEGLIGIBLE_WEIGHT, 0) / (
            1 - NEGLIGIBLE_WEIGHT
        )
        return weights * (self.find_indices(panel, series) < 0) if len(self.panel) == 1 else weights

    def get_model(self, is_multiplicative: bool) -> PooledModel:
        if is_multiplicative not in self._models:
            self._models[is_multiplicative] = self._fit_model(is_multiplicative)
        return self._models[is_multiplicative]

    def encode_series(self, model: PooledModel, panel: Panel, series: IntArray) -> SeriesCodes:
        indices = np.full(len(self.panel) + 1, -1)
        indices[model.series] = np.arange(len(model.series))
        return SeriesCodes(
            _encode_attributes(model.attributes, panel, series), indices[self.find_indices(panel, series)]
        )

    def _fit_model(self, is_multiplicative: bool) -> PooledModel:
        panel = self.panel
        series = np.flatnonzero((panel.minima >= 0) | (not is_multiplicative))
        indices = panel.offsets[series + 1, None] + np.arange(-panel.lengths[series].max(), 0)
        indices[indices < panel.offsets[series, None]] = -1
        reference = gather_observations(panel, series, indices, get_clock_shifts(panel))
        attributes = list(map(Attribute.from_column, build_attribute_columns(panel, series)))
        codes, scale = (
            _encode_attributes(attributes, panel, series),
            ModelScale.from_observations(reference, is_multiplicative, panel.is_ratio_scale),
        )
        prior = fit_prior(reference, attributes, codes, scale, self.time_scales, get_signs(panel))
        return PooledModel(attributes, series, prior, calibrate_errors(prior, reference, codes))


def _encode_attributes(attributes: list[Attribute], panel: Panel, series: IntArray) -> IntArray:
    pairs = zip(attributes, build_attribute_columns(panel, series), strict=False)
    return np.array([attribute.encode(column) for attribute, column in pairs], np.int64).reshape(-1, len(series))
