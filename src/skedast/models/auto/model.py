"""`Auto`: the default forecaster.

It runs six stages. Each is a package, and imports only from the stages before it.

1. preprocessing   remove covariate effects, structural zeros, outliers, level shifts and missing values
2. members         forecast from many past origins in one pass, with cheap methods
3. combination     weight the members by their backtest errors at each step
4. network         map the combined forecast to quantiles; pretrained, then fine-tuned on the backtests
5. direct          blend in global members that are trained on the long history, if they improve the backtests
6. postprocessing  correct the quantiles, and model the error correlation between steps

The package `pooling` then blends in a forecast from similar series, for a series with little or no history.

The package `events` then adds intermittent demand and spikes, whose occurrence and size it models separately.

The package bounds replaces a running total by its increments, and a share by its distance from the ceiling.

The package recurring_dates first removes the effects of dates such as 24 December, and restores them in the forecast.

The package `regimes` mixes the forecasts from histories with and without a launch, a level shift or an outage.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skedast.core.cross_series import SampleStatistics, select_sample
from skedast.core.estimate import Estimate, get_estimable_mask
from skedast.core.model import Model
from skedast.data.origins import Origins, get_latest_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, get_clock_shifts, select_series
from skedast.data.shared_state import SharedState, compute_shared_state
from skedast.data.status import Flag, mask_to_flags
from skedast.models.auto.backtesting import BacktestStatistics, backtest_block, backtest_sample
from skedast.models.auto.bounds.reflection import estimate_with_reflection
from skedast.models.auto.bounds.running_totals import estimate_with_running_totals
from skedast.models.auto.combination.member_weight_updates import MemberErrorStatistics
from skedast.models.auto.covariate_responses import find_constant_terms
from skedast.models.auto.direct.fitting import fit_direct_forecaster
from skedast.models.auto.direct.forecasting import DirectForecaster
from skedast.models.auto.direct.response_curves import fit_series_curves
from skedast.models.auto.estimate import AutoEstimate
from skedast.models.auto.events.forecasting import EventForecaster
from skedast.models.auto.members.registry import MEMBER_NAMES
from skedast.models.auto.network.fine_tuning import fine_tune_network
from skedast.models.auto.network.prior import read_prior
from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training_samples import join_examples
from skedast.models.auto.pooling.forecasting import PooledForecaster
from skedast.models.auto.pooling.reference_sample import ReferenceSample
from skedast.models.auto.postprocessing.quantile_corrections import estimate_count_bias
from skedast.models.auto.preprocessing.calendar_effects import supports_calendar_effects
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.preprocessor import BLOCK_SIZE, AutoPreprocessor, preprocess_sample
from skedast.models.auto.preprocessing.spikes import MIN_SPIKE_SCORE
from skedast.models.auto.recurring_dates.estimate import estimate_with_recurring_dates
from skedast.models.auto.regimes.estimate import add_regimes
from skedast.models.auto.regimes.training_panel import mask_episodes
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import limit_blas_threads, map_chunks
from skedast.stats.period_detection import find_periods
from skedast.validation import validate_choice, validate_integer

MAX_TRAINING_VALUES = 1_500_000
UNSAMPLED_BACKTEST_QUOTA = 30  # backtest forecasts that measure the coverage of a series outside the sample
PERIOD_DETECTION_SAMPLE_SIZE = 200  # series
# Backtest errors understate future errors: the network was fine-tuned on them, and they contain no new kind of
# structural change. The effect is largest in the tails.
TAIL_INFLATION = 0.006


@dataclass(frozen=True)
class AutoSharedState:
    """The state that all series share, and the backtest statistics of the series that it was fitted on."""

    preprocessor: AutoPreprocessor
    common_factor: CommonFactor
    network: QuantileNetwork
    count_bias: float
    total_network: QuantileNetwork
    response_parameters: SampleStatistics
    error_sums: FloatArray
    columns: ColumnArrays
    reference: ReferenceSample | None
    direct: DirectForecaster | None
    events: EventForecaster | None
    tail_inflation: float

    def get_statistics(self, indices: IntArray) -> BacktestStatistics:
        columns = {name: column[indices] for name, column in self.columns.items()}
        return BacktestStatistics(self.error_sums[indices], self.response_parameters.statistics[indices], columns)


@dataclass(frozen=True)
class Auto(Model):
    """The default forecaster: an ensemble of fast methods, combined by a quantile network.

    The members are weighted by their backtest errors. A pretrained network, fine-tuned on the panel's backtests, maps
    the combined forecast to quantiles. Seasonality, covariates, holidays, outliers and small counts need no settings.
    This is a global model: a series' forecast depends on the other series in the panel.

    Parameters
    ----------
    member : str, optional
        Name of one member, such as "log_ar", to forecast alone, with normal errors scaled by its backtest errors.
    seed : int, default 0
        Seed for sampling the backtest forecasts and for fine-tuning the network on them.
    prior : str or Path, optional
        Pretrained network written by tools/train_prior.py. Defaults to the bundled one.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> y = 100 + np.tile([10.0, 0.0, -10.0, 0.0], 30) + np.random.default_rng(0).normal(0, 1, 120)
    >>> forecast = sk.Auto().fit(y, season=4).forecast(4)
    >>> forecast.to_frame()["mean"].to_numpy().round(-1).tolist()
    [110.0, 100.0, 90.0, 100.0]
    """

    covariate_support = "all"

    member: str | None = None
    seed: int = 0
    prior: str | Path | None = None

    def __post_init__(self) -> None:
        if self.member is not None:
            object.__setattr__(self, "member", validate_choice("member", self.member, MEMBER_NAMES))
        validate_integer("seed", self.seed, 0, 2**63 - 1)

    def can_forecast_new_series(self, shared_state: SharedState) -> bool:
        return self.member is None and (not shared_state or shared_state["auto"].reference is not None)

    def estimate(self, panel: Panel) -> Estimate:
        return estimate_with_running_totals(
            panel, lambda inner: estimate_with_reflection(inner, self._estimate_unbounded)
        )

    def _estimate_unbounded(self, panel: Panel) -> Estimate:
        estimate = estimate_with_recurring_dates(panel, self._estimate_ordinary_days)
        return add_regimes(panel, estimate) if self.member is None else estimate

    def _estimate_ordinary_days(self, panel: Panel) -> AutoEstimate:
        is_active = get_estimable_mask(panel)
        with limit_blas_threads():
            shared = compute_shared_state("auto", lambda: self._fit_shared_state(panel))
            indices = shared.response_parameters.find_indices(panel.id_hashes)
            sample, unsampled = np.flatnonzero(indices >= 0), np.flatnonzero(is_active & (indices < 0))
            blocks = [shared.get_statistics(indices[sample])]
            blocks += self._backtest_unsampled(panel, get_latest_origins(panel).take_rows(unsampled), shared)
        statistics = BacktestStatistics.concatenate(blocks)
        order, time_scales = np.append(sample, unsampled), shared.preprocessor.time_scales

        def scatter_rows(column: FloatArray, fill: float) -> FloatArray:
            result = np.full((len(panel), *column.shape[1:]), fill, column.dtype)
            result[order[is_active[order]]] = column[is_active[order]]
            return result

        columns = {name: scatter_rows(column, np.nan) for name, column in statistics.columns.items()}
        if panel.needs_period_detection:
            columns["season"] = np.full(len(panel), float(time_scales.short_period))
        if supports_calendar_effects(panel.calendar):
            prior = shared.preprocessor.coefficient_prior
            columns["almanac"] = np.full(len(panel), float(prior is not None and prior.has_calendar_effects))
        if shared.direct is not None:
            weights = shared.direct.weights
            columns["direct_weight"] = np.full(len(panel), np.mean(weights.linear + weights.network))
        flags = _compute_flags(panel, time_scales, columns)
        is_empty = (panel.observed == 0) & ~panel.is_new
        if shared.reference is not None:
            columns["pooled_weight"] = PooledForecaster(
                shared.reference, panel, get_latest_origins(panel), is_empty
            ).weights
            flags[columns["pooled_weight"] > 0.5] &= ~int(Flag.SEASON_DROPPED | Flag.COVARIATE_DROPPED)
        return AutoEstimate(
            shared.preprocessor,
            shared.common_factor,
            shared.network,
            shared.count_bias,
            MemberErrorStatistics(scatter_rows(statistics.error_sums, 0), panel.lengths, panel.lengths),
            scatter_rows(statistics.response_parameters, 0),
            columns,
            flags,
            is_empty,
            None,
            self.member,
            shared.reference,
            shared.direct,
            None if shared.direct is None else fit_series_curves(panel, shared.direct.layout),
            shared.events,
            shared.tail_inflation,
        )

    def _fit_shared_state(self, panel: Panel) -> AutoSharedState:
        time_scales, prior = _detect_time_scales(panel), read_prior(self.prior)
        panel = mask_episodes(panel, time_scales) if self.member is None else panel
        # If all series are too short, backtest one anyway, so that every field of the estimate is defined.
        is_active = get_estimable_mask(panel)
        active = np.flatnonzero(is_active) if is_active.any() else np.flatnonzero(panel.observed)[:1]
        lengths = np.minimum(panel.lengths[active], time_scales.context_length)
        sample = active[select_sample(panel.id_hashes[active], lengths, max_values=MAX_TRAINING_VALUES)]
        # 1. Preprocessing
        origins, min_spike_score = (
            get_latest_origins(panel).take_rows(sample),
            np.inf if self.member else MIN_SPIKE_SCORE,
        )
        preprocessor, histories = preprocess_sample(panel, origins, time_scales, min_spike_score)
        events = None if self.member else EventForecaster.from_histories(preprocessor, histories)
        common_factor = CommonFactor.from_windows(histories)
        # 2. Members, and 3. their combination
        blocks = backtest_sample(panel, preprocessor, histories, common_factor, prior.totals, self.seed)
        del histories  # large, and not needed while the network trains
        # 4. Network
        samples = [block.samples for block in blocks]
        independent_count = sum(block.independent_error_count for block in blocks)
        network = fine_tune_network(prior.steps, join_examples(samples), independent_count, self.seed)
        # 5. Direct members
        direct = (
            fit_direct_forecaster(panel, preprocessor, samples, prior.steps, independent_count, self.seed)
            if self.member is None
            else None
        )
        # 6. Postprocessing
        count_bias = estimate_count_bias(samples, network)
        statistics = BacktestStatistics.concatenate([block.compute_statistics(network) for block in blocks])
        responses = SampleStatistics(panel.id_hashes[sample], statistics.response_parameters)
        reference = ReferenceSample.from_panel(panel, time_scales) if self.member is None else None
        return AutoSharedState(
            preprocessor,
            common_factor,
            network,
            count_bias,
            prior.totals,
            responses,
            statistics.error_sums,
            statistics.columns,
            reference,
            direct,
            events,
            TAIL_INFLATION,
        )

    def _backtest_unsampled(self, panel: Panel, origins: Origins, shared: AutoSharedState) -> list[BacktestStatistics]:
        preprocessor, clock_shifts = shared.preprocessor, get_clock_shifts(panel)

        def backtest_rows(start: int, stop: int) -> BacktestStatistics:
            history = preprocessor.preprocess(panel, origins.take_rows(slice(start, stop)), clock_shifts)
            block = backtest_block(
                panel,
                preprocessor,
                history,
                shared.common_factor,
                shared.total_network,
                UNSAMPLED_BACKTEST_QUOTA,
                self.seed,
            )
            return block.compute_statistics(shared.network)

        if not len(origins.series):
            return []
        return map_chunks(backtest_rows, preprocessor.compute_cost_offsets(origins), BLOCK_SIZE, "Backtesting")


def _detect_time_scales(panel: Panel) -> TimeScales:
    """Use the calendar's seasons or, if it has none, the periods detected in over a third of the series."""
    if not panel.needs_period_detection or not get_estimable_mask(panel).any():
        return TimeScales.from_seasons(panel.seasons)
    active = np.flatnonzero(get_estimable_mask(panel))
    sample = select_series(
        panel, active[select_sample(panel.id_hashes[active], panel.lengths[active], PERIOD_DETECTION_SAMPLE_SIZE)]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        detected = find_periods(Ragged(sample.offsets), sample.values)[0]
    periods, counts = np.unique(detected[~np.isnan(detected)], return_counts=True)
    common = sorted(periods[counts > len(sample) / 3].tolist())
    return TimeScales.from_seasons(tuple(period for period in common if period % common[0] == 0))


def _compute_flags(panel: Panel, time_scales: TimeScales, columns: ColumnArrays) -> IntArray:
    flags = mask_to_flags(Flag.OUTLIERS, columns["outliers"] > 0)
    flags |= mask_to_flags(Flag.LEVEL_SHIFT, columns["level_shifts"] > 0)
    period = time_scales.short_period
    flags |= mask_to_flags(Flag.SEASON_DROPPED, (panel.lengths < period) & (period > 1))
    for is_constant in find_constant_terms(panel).values():
        flags |= mask_to_flags(Flag.COVARIATE_DROPPED, is_constant)
    return flags
