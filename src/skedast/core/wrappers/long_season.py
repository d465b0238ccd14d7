"""The smooth part of a long season, such as the annual wave of daily or weekly data, as a few Fourier terms.

A smoothing model takes such a wave for a trend, and extrapolates it. The terms are fitted to the changes between block
means, which is cheap and hides any shorter season, and the model then forecasts the adjusted series.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skedast.core.estimate import FitStatistics, OneStepForecast
from skedast.core.moment_estimate import ForecastMoments, MomentEstimate
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges, lengths_to_offsets
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats.harmonic_regression import FourierTerms, fit_harmonics

MAX_SHORT_PERIOD, MIN_CYCLES = 24, 2
BLOCKS_PER_CYCLE, MIN_BLOCKS_PER_CYCLE = 18, 12  # the block size is a multiple of the next shorter period
MIN_SMOOTH_FRACTION = 0.85  # of the variance of the terms, in the first two harmonics
HARMONICS, LAGS = np.arange(1, 5), np.array([1])


def fit_with_long_season(panel: Panel, fit_adjusted: Callable[[Panel], MomentEstimate]) -> MomentEstimate:
    """Remove the longest season from each series in which it is significant, and call `fit_adjusted` on the result."""
    shorter, period = (1, 1, *sorted(panel.seasons))[-2:]
    follows_clock = shorter == 1 and panel.calendar.can_shift_clock  # such a day or week is no fixed step count
    series = np.flatnonzero(panel.observed >= MIN_CYCLES * int(period))
    if period <= MAX_SHORT_PERIOD or period < MIN_BLOCKS_PER_CYCLE * shorter or follows_clock or not len(series):
        return fit_adjusted(panel)
    block_size = round(shorter) * max(round(period / shorter / BLOCKS_PER_CYCLE), 1)
    terms = FourierTerms(2 * np.pi * HARMONICS / period, *np.zeros((2, len(panel), len(HARMONICS))))
    is_multiplicative = np.zeros(len(panel), bool)
    terms.amplitudes[series], terms.phases[series], is_multiplicative[series] = _fit_block_means(
        panel, series, terms.frequencies, block_size
    )
    if shorter == 1:  # the model has this season too, and fits a peak such as Christmas better than a few harmonics do
        power = terms.amplitudes**2
        terms.amplitudes[power[:, :2].sum(axis=1) < MIN_SMOOTH_FRACTION * power.sum(axis=1)] = 0
    if not terms.amplitudes.any():
        return fit_adjusted(panel)
    return LongSeasonEstimate(fit_adjusted(_remove_season(terms, is_multiplicative, panel)), terms, is_multiplicative)


def _fit_block_means(
    panel: Panel, series: IntArray, frequencies: FloatArray, block_size: int
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the amplitudes and phases for `series`, and whether the terms fit their logarithms better."""
    block_counts, skipped = np.divmod(panel.lengths[series], block_size)
    values = panel.values[concatenate_ranges(panel.offsets[series] + skipped, block_counts * block_size)]
    blocks = Ragged(lengths_to_offsets(block_counts))
    by_block = Ragged(np.arange(0, len(values) + 1, block_size))
    means = np.where(2 * by_block.count(values) >= block_size, by_block.mean(values), np.nan)
    is_positive, block_frequencies = panel.is_positive[series], frequencies * block_size
    logs = np.log(np.where(blocks.repeat_per_value(is_positive), means, 1.0))
    # Both scales are relative to the size of the series, so that their variances are comparable.
    sizes = np.where(is_positive, np.exp(blocks.mean(logs)), np.sqrt(blocks.mean(means**2)) + 1e-300)

    def fit_changes(levels: FloatArray, is_used: BoolArray) -> tuple[FourierTerms, FloatArray]:
        changes = blocks.diff(levels)
        periods, counts = np.ones(len(HARMONICS)), len(HARMONICS) * is_used
        return fit_harmonics(
            blocks, changes, fill_nan_with_zero(changes), LAGS, block_frequencies, periods, counts, True
        )

    additive, additive_variance = fit_changes(means / blocks.repeat_per_value(sizes), np.ones(len(series), bool))
    multiplicative, multiplicative_variance = fit_changes(logs, is_positive)
    is_multiplicative = is_positive & (multiplicative_variance < additive_variance)
    harmonics = np.where(
        is_multiplicative[:, None],
        multiplicative.amplitudes * np.exp(1j * multiplicative.phases),
        additive.amplitudes * np.exp(1j * additive.phases) * sizes[:, None],
    )
    # Undo the frequency responses of the difference and of the block mean.
    harmonics /= 1 - np.exp(-1j * block_frequencies)
    harmonics /= np.exp(1j * np.outer(frequencies, np.arange(block_size))).mean(axis=1)
    harmonics *= np.exp(-1j * np.outer(skipped, frequencies))
    return np.abs(harmonics), np.angle(harmonics), is_multiplicative


def _compute_gain_and_shift(
    terms: FourierTerms, is_multiplicative: BoolArray, series: IntArray, steps: IntArray
) -> tuple[FloatArray, FloatArray]:
    season, mask = terms.evaluate_at_steps(series, steps), is_multiplicative[series]
    return np.exp(season * mask), season * ~mask


def _remove_season(terms: FourierTerms, is_multiplicative: BoolArray, panel: Panel) -> Panel:
    gain, shift = _compute_gain_and_shift(
        terms, is_multiplicative, panel.series_indices, Ragged(panel.offsets).step_indices
    )
    return replace(panel, values=(panel.values - shift) / gain)


@dataclass(frozen=True)
class LongSeasonEstimate(WrapperEstimate, MomentEstimate):
    estimate: MomentEstimate
    terms: FourierTerms
    is_multiplicative: BoolArray

    def derive_panel(self, panel: Panel) -> Panel:
        return _remove_season(self.terms, self.is_multiplicative, panel)

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        statistics, term_counts = super().compute_statistics(panel), 2 * self.terms.harmonic_counts
        log_gains = np.where(np.isnan(panel.values), 0.0, np.log(self._compute_in_sample(panel)[0]))
        names = statistics.model_names + " with " + pl.Series(term_counts).cast(pl.String) + " Fourier terms"
        return replace(
            statistics,
            model_names=names.zip_with(pl.Series(term_counts > 0), statistics.model_names),
            log_likelihood=statistics.log_likelihood - Ragged(panel.offsets).sum(log_gains),
            parameter_counts=statistics.parameter_counts + term_counts,
        )

    def restore_one_step(self, panel: Panel, inner: OneStepForecast) -> OneStepForecast:
        gain, shift = self._compute_in_sample(panel)
        return OneStepForecast(gain * inner.mean + shift, gain * inner.std)

    def predict_moments(self, panel: Panel, origins: Origins, horizon: int) -> ForecastMoments:
        gain, shift = self._compute_out_of_sample(origins, horizon)
        center, std, skew, noise_std, censored_std = self.estimate.predict_moments(
            self.get_inner_panel(panel), origins, horizon
        )
        return ForecastMoments(gain * center + shift, gain * std, skew, gain * noise_std, gain * censored_std)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        gain, shift = self._compute_out_of_sample(origins, shocks.shape[1])
        paths = self.estimate.simulate_paths(self.get_inner_panel(panel), origins, shocks)
        return gain[..., None] * paths + shift[..., None]

    def _compute_in_sample(self, panel: Panel) -> tuple[FloatArray, FloatArray]:
        steps = Ragged(panel.offsets).step_indices
        return _compute_gain_and_shift(self.terms, self.is_multiplicative, panel.series_indices, steps)

    def _compute_out_of_sample(self, origins: Origins, horizon: int) -> tuple[FloatArray, FloatArray]:
        steps = origins.lengths[:, None] + np.arange(horizon)
        return _compute_gain_and_shift(self.terms, self.is_multiplicative, origins.series[:, None], steps)
