"""The fitted state of `Auto`, and forecasting from it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast, compute_gaussian_likelihood
from skedast.core.status_statistics import is_status_only
from skedast.data.anomalies import AnomalyList
from skedast.data.origins import Origins, count_observed_values, get_latest_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, drop_covariates, get_clock_shifts
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.distributions.joint import GaussianCopula
from skedast.distributions.knots import KNOTS, PiecewiseLinearMarginals
from skedast.distributions.marginals import Marginals
from skedast.models.auto.causal_filter import CausalFilter
from skedast.models.auto.cleaned_values import list_cleaned_values
from skedast.models.auto.combination.member_weight_updates import MemberErrorStatistics
from skedast.models.auto.covariate_responses import measure_covariate_responses
from skedast.models.auto.direct.forecasting import DirectForecaster
from skedast.models.auto.direct.layout import TargetRows
from skedast.models.auto.direct.response_curves import ResponseCurves
from skedast.models.auto.events.forecasting import EventForecaster, EventForecasts
from skedast.models.auto.events.marginals import EventMarginals, splice_events
from skedast.models.auto.events.paths import add_event_dependence
from skedast.models.auto.fitted_values import compute_fitted_values
from skedast.models.auto.history_cache import get_history_cache
from skedast.models.auto.homoskedastic import HomoskedasticEstimate
from skedast.models.auto.network.features import FeatureMatrix, build_feature_matrix
from skedast.models.auto.network.quantile_network import Float32Array, QuantileNetwork
from skedast.models.auto.pooling.forecasting import PooledForecaster
from skedast.models.auto.pooling.reference_sample import ReferenceSample
from skedast.models.auto.postprocessing.error_correlation import apply_impulse_response
from skedast.models.auto.postprocessing.quantile_corrections import (
    compute_sparse_count_correction,
    enforce_positive_quantiles,
)
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.preprocessing.preprocessor import BLOCK_SIZE, AutoPreprocessor
from skedast.models.auto.preprocessing.windows import ContextWindows, extract_windows
from skedast.models.auto.summary_columns import format_top_members
from skedast.models.naive import estimate_random_walk
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import limit_blas_threads, map_chunks

ONE_STD_SCORES = np.array([-1.0, 0.0, 1.0])
SHORT_HISTORY_HORIZONS = 3  # a longer history gets proportionally less of `tail_inflation`


@dataclass(frozen=True)
class AutoEstimate(Estimate):
    preprocessor: AutoPreprocessor
    common_factor: CommonFactor
    network: QuantileNetwork
    count_bias: float
    member_errors: MemberErrorStatistics  # this field and the arrays below are per series
    response_parameters: FloatArray
    columns: ColumnArrays
    flags: IntArray
    is_empty: BoolArray
    causal_filter: CausalFilter | None  # fitted on first use, since a plain forecast does not need it
    member: str | None
    reference: ReferenceSample | None
    direct: DirectForecaster | None
    response_curves: ResponseCurves | None  # per series, for `direct`
    events: EventForecaster | None
    tail_inflation: float  # the relative widening at a normal score of 1

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Return the statistics, with the likelihood of the fitted values. There is no parameter count, so no AIC."""
        names = format_top_members(self.columns) if self.member is None else pl.Series([self.member] * len(panel))
        if self.reference is not None:
            names = names.scatter(np.flatnonzero(self.columns["pooled_weight"] == 1), "auto(pooled)")
        unknown, zeros = np.full(len(panel), np.nan), np.zeros(len(panel), np.int64)
        statistics = FitStatistics(names, self.columns, unknown, unknown, zeros, self.flags, True, has_likelihood=False)
        if is_status_only():
            return statistics
        _, log_likelihood, scored_counts = compute_gaussian_likelihood(panel, self.compute_fitted_values(panel))
        return replace(
            statistics,
            parameters=self.columns | measure_covariate_responses(self, panel, self.preprocessor.time_scales),
            log_likelihood=log_likelihood,
            scored_counts=scored_counts,
            has_likelihood=True,
        )

    def compute_fitted_values(self, panel: Panel) -> OneStepForecast:
        return compute_fitted_values(self, panel)

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        return self._get_causal_filter(panel).predict_one_step(panel)

    def predict_one_step_fixed_scale(self, panel: Panel) -> OneStepForecast:
        return self._get_causal_filter(panel).predict_one_step(panel, is_fixed_scale=True)

    def _get_causal_filter(self, panel: Panel) -> CausalFilter:
        """Return the stored filter, or fit one to the part of `panel` that this estimate was fitted to."""
        if self.causal_filter is not None:
            return self.causal_filter
        lengths = np.minimum(self.member_errors.fitted_lengths, panel.lengths)
        return CausalFilter.from_panel(panel.window(0 * lengths, lengths), self.preprocessor.time_scales)

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> PiecewiseLinearMarginals | EventMarginals:
        return splice_events(*self._predict_components(panel, origins, horizon, floor))

    def _predict_components(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> tuple[PiecewiseLinearMarginals, list[EventForecasts], FloatArray]:
        """Return the marginals without events, the events by block, and the weight of each row's own history."""
        events: list[EventForecasts] = []
        shape, clock_shifts = (len(floor), horizon), get_clock_shifts(panel, horizon)
        quantiles = np.empty((*shape, len(KNOTS)), np.float32)
        result = PiecewiseLinearMarginals(
            np.full(shape, np.nan), np.full(shape, np.nan), quantiles, floor, np.zeros(len(floor), bool)
        )
        is_short = count_observed_values(panel, origins) <= MAX_SHORT_SERIES_LENGTH
        quantiles[is_short] = KNOTS
        if (short_rows := np.flatnonzero(is_short & (origins.trailing_missing < origins.lengths))).size:
            windows = extract_windows(
                drop_covariates(panel), origins.take_rows(short_rows), int(panel.lengths.max()), clock_shifts, horizon
            )
            result.center[short_rows], result.scale[short_rows] = _forecast_naive(windows)
        if (rows := np.flatnonzero(~is_short)).size:
            error_sums = self.member_errors.compute_at_origins(
                panel, *origins.take_rows(rows)[:2], self.preprocessor, self.common_factor
            ).sums

            def forecast_rows(start: int, stop: int) -> EventForecasts:
                return self._forecast_block(
                    panel, origins, rows[start:stop], error_sums[start:stop], clock_shifts, result
                )

            with limit_blas_threads():
                events = map_chunks(
                    forecast_rows,
                    self.preprocessor.compute_cost_offsets(origins.take_rows(rows), horizon),
                    BLOCK_SIZE,
                    "Forecasting",
                )
        result.center[self.is_empty[origins.series]] = np.nan
        if pooled := self._build_pooled_forecaster(panel, origins):
            result = pooled.blend_marginals(result)
        return result, events, 1 - pooled.weights if pooled else np.ones(len(floor))

    def _build_pooled_forecaster(self, panel: Panel, origins: Origins) -> PooledForecaster | None:
        if self.reference is None:
            return None
        return PooledForecaster(self.reference, panel, origins, self.is_empty[origins.series])

    def _forecast_block(
        self,
        panel: Panel,
        origins: Origins,
        rows: IntArray,
        error_sums: FloatArray,
        clock_shifts: IntArray,
        out: PiecewiseLinearMarginals,
    ) -> EventForecasts:
        horizon = out.center.shape[1]
        block_origins = origins.take_rows(rows)
        cache = get_history_cache(panel, self, block_origins, horizon)
        history = self.preprocessor.preprocess(panel, block_origins, clock_shifts, horizon, cache)
        windows, backtest = history.windows, cache.run_members(history, self.common_factor, error_sums)
        features = build_feature_matrix(
            panel, self.preprocessor, backtest, *np.divmod(np.arange(len(rows) * horizon), horizon), self.member
        )
        network = self.network if self.member is None else self.network.with_zero_weights()
        quantiles = features.predict_quantiles(network).reshape(len(rows), horizon, -1)
        median = quantiles[..., len(KNOTS) // 2, None]
        inflation = (
            np.minimum(SHORT_HISTORY_HORIZONS * history.time_scales.default_horizon / windows.panel.lengths, 1)
            * ~history.is_count
        )
        quantiles = quantiles + inflation[:, None, None] * (self.tail_inflation * KNOTS**2) * (quantiles - median)

        phases = (windows.panel.lengths[:, None] + windows.steps - 1) % history.is_structural_zero.shape[1]
        is_active = ~np.take_along_axis(history.is_structural_zero, phases, axis=1)
        is_variable = (windows.panel.minima < windows.panel.maxima) & (history.is_count | (history.raw.scale > 0))
        bias = self.count_bias * (history.is_count & is_variable)[:, None]
        out.center[rows] = (features.base.reshape(-1, horizon) - bias) * is_active
        out.scale[rows] = features.scale.reshape(-1, horizon) * is_active * is_variable[:, None]
        if history.effect_stds is not None:
            quantiles = history.effect_stds.widen_quantiles(quantiles, out.center[rows], out.scale[rows])
        indices = np.repeat(np.arange(len(rows)), horizon)
        targets = TargetRows(indices, windows.panel.lengths[indices], windows.steps.ravel())
        quantiles = self.blend_direct_members(panel, history, targets, features, quantiles)
        minima = windows.panel.minima * ~history.is_count * (panel.is_ratio_scale and self.member is None)
        out.quantiles[rows] = enforce_positive_quantiles(quantiles, out.center[rows], out.scale[rows], minima)
        if history.is_count.any():
            floor, is_integer = np.full(len(rows), -np.inf), np.zeros(len(rows), bool)
            counts = PiecewiseLinearMarginals(out.center[rows], out.scale[rows], out.quantiles[rows], floor, is_integer)
            out.center[rows] -= compute_sparse_count_correction(history, backtest.grid, counts)
        out.is_integer[rows] = history.is_count
        return self.events.forecast_events(self.preprocessor, history, rows, is_active) if self.events else {}

    def blend_direct_members(
        self,
        panel: Panel,
        history: PreprocessedWindows,
        rows: TargetRows,
        features: FeatureMatrix,
        quantiles: FloatArray,
    ) -> Float32Array:
        """Return `quantiles` blended with the direct members. Both are in the standardized units of `features`."""
        if self.direct is None or self.response_curves is None:
            return quantiles
        base, scale = features.base[:, None], features.scale[:, None]
        values = base + scale * quantiles.reshape(len(base), -1)
        changes = self.direct.blend_forecasts(panel, history, self.response_curves, rows, values) - values
        return quantiles + (changes / np.where(scale > 0, scale, np.inf)).clip(-1e30, 1e30).reshape(quantiles.shape)

    def update_state(self, panel: Panel, is_revised: BoolArray) -> AutoEstimate:
        return replace(
            self,
            causal_filter=self._get_causal_filter(panel),
            member_errors=self.member_errors.advance_to_end(panel, is_revised, self.preprocessor, self.common_factor),
        )

    def find_anomalies(self, panel: Panel) -> AnomalyList:
        return list_cleaned_values(self, panel)

    def make_homoskedastic(self, panel: Panel) -> HomoskedasticEstimate:
        return HomoskedasticEstimate.from_estimate(replace(self, causal_filter=self._get_causal_filter(panel)), panel)

    def build_copula(self, marginals: Marginals, panel: Panel, origins: Origins, horizon: int) -> GaussianCopula:
        pooled = self._build_pooled_forecaster(panel, origins)
        simulate = partial(pooled.add_level_errors, self.propagate_shocks) if pooled else self.propagate_shocks
        return add_event_dependence(GaussianCopula(marginals, simulate, panel, origins, horizon))

    def propagate_shocks(self, origins: Origins, shocks: FloatArray) -> FloatArray:
        return apply_impulse_response(shocks, self.response_parameters[origins.series])

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        row_count, horizon, _ = shocks.shape
        marginals = self._predict_components(panel, origins, horizon, np.full(row_count, -np.inf))[0]
        marginals.is_integer[:] = False
        low, median, high = np.split(marginals.evaluate_at_scores(ONE_STD_SCORES, slice(None)), 3, axis=-1)
        impulse = np.tile(np.eye(horizon, 1), (row_count, 1, 1))
        stds = np.sqrt(np.cumsum(self.propagate_shocks(origins, impulse) ** 2, axis=1))
        return median + (high - low) / 2 * self.propagate_shocks(origins, shocks) / stds


def _forecast_naive(windows: ContextWindows) -> tuple[FloatArray, FloatArray]:
    """Return random walk means and standard deviations, for windows with too few values to backtest."""
    panel, max_step = windows.panel, int(windows.steps.max())
    marginals = estimate_random_walk(panel).predict_marginals(
        panel, get_latest_origins(panel), max_step, np.zeros(len(panel))
    )
    center, std = (np.take_along_axis(moment, windows.steps - 1, 1) for moment in (marginals.center, marginals.std))
    return center, std
