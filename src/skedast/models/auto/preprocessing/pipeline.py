"""Preprocess windows for the members: remove effects, anomalies and missing values, then standardize."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.series_hash import sample_uniforms
from skedast.models.auto.preprocessing.calendar_effects import can_fit_calendar_effects, count_calendar_terms
from skedast.models.auto.preprocessing.calendar_significance import has_significant_calendar_effects
from skedast.models.auto.preprocessing.cleaning import (
    CleaningResult,
    clean_windows,
    expand_structural_zeros,
    fill_structural_zeros,
    find_extreme_values,
    find_structural_zeros,
    impute_from_past,
)
from skedast.models.auto.preprocessing.covariate_regression import (
    CoefficientPosterior,
    CoefficientPrior,
    WindowEffects,
    WindowRegressions,
    build_window_regressions,
)
from skedast.models.auto.preprocessing.design_matrix import CovariateScaling, build_base_terms
from skedast.models.auto.preprocessing.detrending import get_detrend_window
from skedast.models.auto.preprocessing.effect_uncertainty import EffectStds, compute_effect_stds
from skedast.models.auto.preprocessing.extrapolation import CovariateRanges, extrapolate_effects
from skedast.models.auto.preprocessing.spikes import Spikes, find_spikes, restore_sparse_events
from skedast.models.auto.preprocessing.windows import ContextWindows
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, count_by_series
from skedast.numerics.ragged import Ragged

MAX_SMALL_COUNT_MEAN = 50.0
JITTER = 0.75
# Calendar effects are kept if they reduce the held-out squared error, in noise variances, by this constant plus this
# fraction of the total observation weight.
MIN_CALENDAR_IMPROVEMENT, MIN_CALENDAR_IMPROVEMENT_FRACTION = 6.0, 0.05
MIN_MEAN_FRACTION = 0.01  # lower bound on a value relative to the mean, which bounds its logarithm
DEFAULT_LOG_SCALE = 0.2  # typical scale of logs; used in the common factor for a series without logs


class StandardizedValues(NamedTuple):
    """Standardized values, log-transformed in the windows where `log_offset` is not NaN."""

    values: FloatArray
    log_offset: FloatArray  # this field and those below are per window
    center: FloatArray
    scale: FloatArray
    maximum: FloatArray  # of the standardized values


@dataclass(frozen=True)
class PreprocessedWindows:
    windows: ContextWindows
    time_scales: TimeScales
    cleaned: CleaningResult  # may contain NaN
    values: FloatArray  # with NaN imputed
    targets: FloatArray  # the values that backtests are scored on
    is_count: BoolArray  # per window
    is_structural_zero: BoolArray  # (window, phase)
    terms: FloatArray  # (term, window, time); future values of known terms are clipped to the window's range
    effects: WindowEffects | None
    effect_stds: EffectStds | None  # None without forecast steps
    spikes: Spikes  # these are NaN in `cleaned`

    @cached_property
    def ragged(self) -> Ragged:
        return Ragged(self.windows.panel.offsets)

    @cached_property
    def log_offset(self) -> FloatArray:
        return compute_log_offsets(self.windows.panel.with_values(self.values, has_true_zero=True), self.is_count)

    @cached_property
    def raw(self) -> StandardizedValues:
        return self._standardize_values(self.values, np.full(len(self.windows), np.nan))

    @cached_property
    def logs(self) -> StandardizedValues:
        offset = self.ragged.repeat_per_value(self.log_offset)
        return self._standardize_values(
            np.log(self.values + offset, out=self.values.copy(), where=offset == offset), self.log_offset
        )

    @cached_property
    def log_scale(self) -> FloatArray:
        """Per window, the factor that converts `logs.values` to the units of the common factor."""
        return np.where(np.isnan(self.log_offset) | (self.logs.scale == 0), DEFAULT_LOG_SCALE, self.logs.scale)

    def compute_log_changes(self) -> FloatArray:
        """Return the change in logs at each value, which is NaN at the start of a window."""
        return self.ragged.diff(self.logs.values) * self.ragged.repeat_per_value(self.log_scale)

    def _standardize_values(self, values: FloatArray, offset: FloatArray) -> StandardizedValues:
        ragged = self.ragged
        minimum = np.minimum.reduceat(values, ragged.offsets[:-1])
        center = minimum + ragged.mean(values - ragged.repeat_per_value(minimum))
        centered = values - ragged.repeat_per_value(center)
        scale = ragged.mean(np.abs(centered))
        scaled = centered / ragged.repeat_per_value(np.where(scale > 0, scale, 1.0))
        return StandardizedValues(scaled, offset, center, scale, np.maximum.reduceat(scaled, ragged.offsets[:-1]))


def compute_log_offsets(windows: Panel, is_count: BoolArray) -> FloatArray:
    """Return each window's offset to add before taking logs, or NaN if it has a negative value.

    The offset is small or 0 for positive values, half the mean if zeros are frequent, and at least 1 for counts.
    """
    ragged = Ragged(windows.offsets)
    mean = ragged.mean(windows.values)
    min_offset = np.maximum(MIN_MEAN_FRACTION * mean - windows.minima, 0)
    has_zeros = count_by_series(windows.values == 0, ragged.offsets) > MIN_MEAN_FRACTION * windows.lengths
    offset = np.maximum(np.where(has_zeros, mean / 2, min_offset), is_count)
    return np.where((windows.minima >= 0) & (mean > 0) & windows.is_ratio_scale, offset, np.nan)


def is_small_count_series(windows: Panel) -> BoolArray:
    ragged = Ragged(windows.offsets)
    is_integer = count_by_series(windows.values % 1 > 0, ragged.offsets) == 0
    return (
        is_integer
        & (windows.minima >= 0)
        & (ragged.mean(np.where(find_extreme_values(windows), np.nan, windows.values)) <= MAX_SMALL_COUNT_MEAN)
        & windows.is_ratio_scale
    )


def compute_count_jitter(windows: ContextWindows, is_count: BoolArray) -> FloatArray:
    """Return noise per value that makes the quantiles of counts continuous. JITTER < 1, so rounding removes it."""
    ragged = Ragged(windows.panel.offsets)
    phases = ragged.repeat_per_value(sample_uniforms(windows.keys))
    return JITTER * ragged.repeat_per_value(is_count) * ((ragged.step_indices * np.sqrt(2) + phases) % 1 - 0.5)


class EffectFit(NamedTuple):
    """The regression on the history, and the history without its effects."""

    regressions: WindowRegressions
    posterior: CoefficientPosterior
    cleaned: CleaningResult
    target_offsets: FloatArray  # the backtest targets minus the cleaned values


@dataclass(frozen=True)
class _MaskedWindows:
    """Windows with their structural zeros replaced by NaN."""

    panel: Panel
    is_structural_zero: BoolArray
    is_count: BoolArray
    jitter: FloatArray
    terms: FloatArray
    ranges: CovariateRanges
    time_scales: TimeScales
    scaling: CovariateScaling

    @staticmethod
    def from_windows(windows: ContextWindows, time_scales: TimeScales, scaling: CovariateScaling) -> _MaskedWindows:
        panel, is_structural_zero = windows.panel, find_structural_zeros(windows.panel, time_scales.frequent_period)
        if is_structural_zero.any():
            mask = expand_structural_zeros(panel, is_structural_zero)
            panel = panel.with_values(np.where(mask, np.nan, panel.values), has_true_zero=True)
        terms = build_base_terms(windows, scaling)
        ranges, is_count = CovariateRanges.from_terms(terms, scaling, panel), is_small_count_series(panel)
        return _MaskedWindows(
            panel,
            is_structural_zero,
            is_count,
            compute_count_jitter(windows, is_count),
            ranges.clip_future(terms, scaling, panel),
            ranges,
            time_scales,
            scaling,
        )

    def build_regressions(self, has_calendar_effects: bool, is_shift: BoolArray | None = None) -> WindowRegressions:
        """Build the regressions, masking the values before each level shift, whose local means it would bias."""
        panel, offset = self.panel, compute_log_offsets(self.panel, self.is_count)
        if is_shift is not None:
            shifts, values = np.flatnonzero(is_shift), panel.values.copy()
            lengths = np.minimum(Ragged(panel.offsets).step_indices[shifts], get_detrend_window(self.time_scales) // 2)
            values[concatenate_ranges(shifts - lengths, lengths)] = np.nan
            panel = panel.with_values(values, has_true_zero=True)
        return build_window_regressions(panel, self.terms, self.scaling, self.time_scales, offset, has_calendar_effects)

    def fit_effects(self, regressions: WindowRegressions, prior: CoefficientPrior) -> tuple[EffectFit, WindowEffects]:
        """Fit and remove the effects. Windows with a level shift are refitted, and overwritten in `regressions`."""
        fit, effects = self._remove_effects(regressions, prior)
        rows = np.flatnonzero(count_by_series(fit.cleaned.is_shift, self.panel.offsets))
        if len(rows):
            indices = concatenate_ranges(self.panel.offsets[rows], self.panel.lengths[rows])
            subset = self._select_windows(rows, indices)
            refit, refit_effects = subset._remove_effects(
                subset.build_regressions(prior.has_calendar_effects, fit.cleaned.is_shift[indices]), prior
            )
            regressions.assign_windows(rows, refit.regressions)
            fit = fit._replace(regressions=regressions.rebuild_design(self.terms, self.scaling))
            for target, source in zip((*fit.posterior, *effects), (*refit.posterior, *refit_effects), strict=True):
                target[rows] = source
            fit.cleaned.outlier_counts[rows] = refit.cleaned.outlier_counts
            fit.cleaned.values[indices], fit.cleaned.is_shift[indices] = refit.cleaned.values, refit.cleaned.is_shift
            fit.target_offsets[indices] = refit.target_offsets
        return fit, effects

    def _select_windows(self, rows: IntArray, value_indices: IntArray) -> _MaskedWindows:
        return replace(
            self,
            panel=select_series(self.panel, rows),
            is_structural_zero=self.is_structural_zero[rows],
            is_count=self.is_count[rows],
            jitter=self.jitter[value_indices],
            terms=self.terms[:, rows],
            ranges=CovariateRanges(*(bounds[:, rows] for bounds in self.ranges)),
        )

    def _remove_effects(
        self, regressions: WindowRegressions, prior: CoefficientPrior
    ) -> tuple[EffectFit, WindowEffects]:
        panel, posterior = self.panel, regressions.compute_posterior(prior)
        effects = regressions.compute_effects(posterior)
        is_inside = np.arange(effects.gain.shape[1]) < panel.lengths[:, None]
        gain, shift, held_out_gain, held_out_shift = (
            array[is_inside] for array in (effects.gain, effects.shift, effects.held_out_gain, effects.held_out_shift)
        )
        adjusted = _subtract_effects(panel, gain, shift)
        target_offsets = (panel.values + self.jitter - held_out_shift) / held_out_gain - adjusted.values
        cleaned = clean_windows(adjusted, self.time_scales, self.is_count)
        return EffectFit(regressions, posterior, cleaned, target_offsets), effects


def _subtract_effects(panel: Panel, gain: FloatArray, shift: FloatArray) -> Panel:
    """Return `panel` without the effects, which do not take a nonnegative series below zero."""
    floor = panel.repeat_per_value(np.where((panel.minima >= 0) & panel.is_ratio_scale, 0, -np.inf))
    return panel.with_values(np.maximum((panel.values - shift) / gain, floor), has_true_zero=True)


def fit_coefficient_prior(
    windows: ContextWindows, time_scales: TimeScales, scaling: CovariateScaling
) -> CoefficientPrior | None:
    """Return the prior, or None if there are no known covariates and calendar effects explain too little."""
    masked, prior = _MaskedWindows.from_windows(windows, time_scales, scaling), None
    if can_fit_calendar_effects(windows.panel):
        regressions = masked.build_regressions(True)
        prior = regressions.fit_prior()
        improvement = regressions.compute_held_out_improvement(prior, count_calendar_terms(windows.panel.calendar))
        threshold = MIN_CALENDAR_IMPROVEMENT + MIN_CALENDAR_IMPROVEMENT_FRACTION * regressions.total_weight
        if improvement < threshold or not has_significant_calendar_effects(masked.panel, regressions):
            prior = None
    if prior is None:
        if not scaling.is_known.any():
            return None
        regressions = masked.build_regressions(False)
        prior = regressions.fit_prior()
    # Refit if a level shift remains after the effects are removed.
    if not clean_windows(masked.panel, time_scales, masked.is_count).is_shift.any():
        return prior
    is_shift = masked.fit_effects(regressions, prior)[0].cleaned.is_shift
    return masked.build_regressions(prior.has_calendar_effects, is_shift).fit_prior()


@dataclass
class EffectFitCache:
    """Shares an `EffectFit` among forecasts from the same windows that differ only in their future covariates."""

    fit: EffectFit | None = None


def preprocess_windows(
    windows: ContextWindows,
    time_scales: TimeScales,
    scaling: CovariateScaling,
    prior: CoefficientPrior | None,
    cache: EffectFitCache | None = None,
    min_spike_score: float = np.inf,
) -> PreprocessedWindows:
    masked = _MaskedWindows.from_windows(windows, time_scales, scaling)
    panel, ragged, is_count = masked.panel, Ragged(masked.panel.offsets), masked.is_count
    effects, effect_stds, cache = None, None, cache or EffectFitCache()
    if prior is None:
        adjusted, spikes = panel, find_spikes(panel, time_scales, is_count, min_spike_score)
        cleaned, target_offsets = clean_windows(spikes.mask_values(panel), time_scales, is_count), masked.jitter
    else:
        if cache.fit and (regressions := cache.fit.regressions.with_future_terms(masked.terms, scaling)):
            fit, effects = cache.fit._replace(regressions=regressions), regressions.compute_effects(cache.fit.posterior)
        else:
            fit, effects = masked.fit_effects(masked.build_regressions(prior.has_calendar_effects), prior)
        regressions, posterior, cleaned, target_offsets = cache.fit = fit
        is_inside = np.arange(effects.gain.shape[1]) < panel.lengths[:, None]
        gain, shift = effects.gain[is_inside], effects.shift[is_inside]
        adjusted = _subtract_effects(panel, gain, shift)
        if len((spikes := find_spikes(adjusted, time_scales, is_count, min_spike_score)).indices):
            cleaned = clean_windows(spikes.mask_values(adjusted), time_scales, is_count)
            sizes = spikes.sizes * gain[spikes.indices]
            spikes = Spikes(spikes.indices, sizes, panel.values[spikes.indices] - sizes)
        if windows.steps.size:
            effects, extrapolations = extrapolate_effects(
                windows, scaling, masked.ranges, regressions, posterior, effects
            )
            effect_stds = compute_effect_stds(
                windows, regressions, posterior, extrapolations, is_count, prior.uncertainty_weight
            )
    if min_spike_score < np.inf:
        cleaned = restore_sparse_events(spikes.mask_values(adjusted), cleaned)
    values = fill_structural_zeros(panel.with_values(cleaned.values), masked.is_structural_zero, time_scales)
    values = impute_from_past(values, ragged.offsets, time_scales.frequent_period)
    return PreprocessedWindows(
        windows,
        time_scales,
        cleaned,
        values,
        cleaned.values + target_offsets,
        is_count,
        masked.is_structural_zero,
        masked.terms,
        effects,
        effect_stds,
        spikes,
    )
