"""Fitted ETS models: one form or a weighted average of forms for each series."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from skedast.core.estimate import FitStatistics, OneStepForecast, map_origin_chunks
from skedast.core.moment_estimate import ForecastMoments, MomentEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.marginals import MomentMarginals
from skedast.models.ets.forecasting import ETSFilterRuns, fill_sample_paths, filter_states, forecast_moments
from skedast.models.ets.recursion import ALPHA, BETA, SEASONAL
from skedast.models.ets.specifications import FORM_NAMES, FORMS, build_parameter_mask
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.kernel_panel import KernelPanel
from skedast.numerics.lanes import LANE_COUNT, pad_to_lane_count

PARAMETER_NAMES = ("alpha", "beta", "gamma", "phi", "level", "slope")
EMPTY_ARRAY = np.zeros(0)


class ETSMembers(NamedTuple):
    """One entry per series and selected form. The forms of a series are sorted by AICc."""

    series: IntArray
    form_indices: IntArray  # indices into FORMS
    weights: FloatArray
    parameters: FloatArray
    sigma: FloatArray
    log_likelihood: FloatArray
    converged: BoolArray


@dataclass(frozen=True)
class ETSEstimate(MomentEstimate):
    members: ETSMembers
    offsets: IntArray  # of each series' members
    is_naive: BoolArray  # by member: the naive fallback for a series that supports no form
    parameter_counts: IntArray  # by member: parameters of the mean
    std_inflation: FloatArray  # by member
    forecast_smoothing: FloatArray  # by member: the alpha and beta that propagate future errors
    scored_counts: IntArray
    flags: IntArray

    @property
    def period(self) -> int:
        return self.members.parameters.shape[1] - SEASONAL

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        members, best = self.members, self.offsets[:-1]
        forms, is_naive = members.form_indices[best], self.is_naive[best]
        is_present = build_parameter_mask(1)[forms, :SEASONAL] & ~is_naive[:, None]
        values = np.where(is_present, members.parameters[best, :SEASONAL], np.nan)
        parameters = {"weight": members.weights[best], **dict(zip(PARAMETER_NAMES, values.T, strict=True))}
        return FitStatistics(
            model_names=pl.Series([*FORM_NAMES, "naive"]).gather(np.where(is_naive, len(FORM_NAMES), forms)),
            parameters=parameters | {"sigma": members.sigma[best]},
            log_likelihood=members.log_likelihood[best],
            parameter_counts=self.parameter_counts[best].astype(float) + 1,
            scored_counts=self.scored_counts,
            flags=self.flags,
        )

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        result, series = OneStepForecast(*np.zeros((2, len(panel.values)))), panel.to_kernel_panel()
        origins = Origins(np.arange(len(panel)), panel.lengths, np.zeros(len(panel), np.int64))

        def process_chunk(rows: slice) -> None:
            runs, _, members = self._build_runs(origins.take_rows(rows))
            filter_states(series, runs, self.members.weights[members], *result)

        map_origin_chunks(process_chunk, origins, self.period)
        result.mean[panel.offsets[self.members.series[self.is_naive]]] = np.nan
        return result

    def predict_moments(self, panel: Panel, origins: Origins, horizon: int) -> ForecastMoments:
        series = panel.to_kernel_panel(horizon)
        center, std, skew, noise_std = np.empty((4, len(origins.series), horizon))

        def process_chunk(rows: slice) -> None:
            runs, run_rows, members = self._filter_to_origins(series, origins.take_rows(rows))
            moments = np.empty((4, len(members), horizon))
            inflated_runs = runs._replace(sigma=runs.sigma * self.std_inflation[members])
            forecast_moments(series, inflated_runs, np.empty((self.period, 3)), moments)
            moments[2, self.is_naive[members]] = 0  # no censoring correction for a naive forecast
            # Estimation error adds variance but no third moment, so it must not lower the median.
            moments[3] /= self.std_inflation[members, None] ** 4
            order = np.argsort(run_rows, kind="stable")
            means, variances, noise_variances, skews = moments[:, order]
            weights, offsets = self.members.weights[members[order], None], lengths_to_offsets(np.bincount(run_rows))
            combined = MomentMarginals.from_weighted_average(
                means, np.sqrt(variances), skews, weights, offsets, np.full(len(offsets) - 1, -np.inf)
            )
            noise_std[rows] = np.sqrt(np.add.reduceat(weights * noise_variances, offsets[:-1]))
            skew[rows] = combined.skew
            center[rows], std[rows] = combined.center, combined.std

        map_origin_chunks(process_chunk, origins, 4 * horizon + self.period)
        return ForecastMoments(center, std, skew if skew.any() else None, noise_std, noise_std)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        series, padded = panel.to_kernel_panel(shocks.shape[1]), pad_to_lane_count(shocks)
        runs, rows, members = self._filter_to_origins(series, origins)
        paths = np.zeros_like(padded)
        fill_sample_paths(
            series, runs, rows, self.members.weights[members], np.empty((self.period, LANE_COUNT)), padded, paths
        )
        return paths[..., : shocks.shape[2]]

    def _filter_to_origins(self, series: KernelPanel, origins: Origins) -> tuple[ETSFilterRuns, IntArray, IntArray]:
        runs, rows, members = self._build_runs(origins)
        filter_states(series, runs, EMPTY_ARRAY, EMPTY_ARRAY, EMPTY_ARRAY)
        runs.states[:, [ALPHA, BETA]] = self.forecast_smoothing[members]
        return runs, rows, members

    def _build_runs(self, origins: Origins) -> tuple[ETSFilterRuns, IntArray, IntArray]:
        """Return one filter run per origin and member, with the row in `origins` and the member index of each."""
        starts = self.offsets[origins.series]
        counts = self.offsets[origins.series + 1] - starts
        members = concatenate_ranges(starts, counts)
        order = np.argsort(members, kind="stable")
        members, rows = members[order], np.repeat(np.arange(len(counts)), counts)[order]
        runs = ETSFilterRuns(
            series=origins.series[rows],
            ends=(origins.lengths - origins.trailing_missing)[rows],
            trailing_missing=origins.trailing_missing[rows],
            is_continued=np.append(False, members[1:] == members[:-1]),
            forms=FORMS[self.members.form_indices[members]],
            sigma=self.members.sigma[members],
            states=self.members.parameters[members],
        )
        return runs, rows, members
