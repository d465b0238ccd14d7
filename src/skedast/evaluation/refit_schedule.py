"""Schedule the fits of a backtest, so that none uses data after its origins."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skedast.core.cross_series import is_local_model
from skedast.core.estimate import Estimate
from skedast.core.missing_covariates import predict_with_imputation
from skedast.core.model import Model
from skedast.data.origins import Origins, compute_floors, make_origins
from skedast.data.panel import Panel
from skedast.distributions.marginals import Marginals
from skedast.evaluation.backtest_splits import MIN_HISTORY_LENGTH, BacktestSplits
from skedast.numerics.arrays import IntArray, concatenate_ranges, lengths_to_offsets

FIT_BATCH_SIZE = 1_000_000  # training values per fit, for a local model
FORECAST_BATCH_SIZE = 500_000
MIN_AUXILIARY_VALUES = 100_000  # minimum budget of values from other series in a global fit
MAX_FITS_PER_WINDOW = 4
# If one global fit per end time would exceed MAX_FITS_PER_WINDOW, origins share fits. A fit may then omit
# this fraction of a series' history. Forecasts still use the full history.
STALENESS_FRACTIONS = (0.0, 0.02, 0.05, 0.1, 0.2)


class RefitBatch(NamedTuple):
    """The training segments of one fit, and the origins that are forecast from it."""

    series: IntArray  # by segment, as are `starts` and `stops`
    starts: IntArray
    stops: IntArray
    origin_indices: IntArray  # into the origins of the splits
    segment_indices: IntArray  # by origin

    def build_training_panel(self, panel: Panel) -> Panel:
        return _take_segments(panel, self.series, self.starts, self.stops)

    def iter_forecasts(
        self, splits: BacktestSplits, history: Panel, estimate: Estimate
    ) -> Iterator[tuple[IntArray, Marginals]]:
        """Yield origin indices and their marginals, in batches."""
        horizon = splits.config.horizon
        panel, origins = self.extend_to_origins(splits, history)
        floors, batch_size = compute_floors(panel, origins), max(FORECAST_BATCH_SIZE // horizon, 1)
        for start in range(0, len(self.origin_indices), batch_size):
            batch = slice(start, start + batch_size)
            yield (
                self.origin_indices[batch],
                predict_with_imputation(estimate, panel, origins.take_rows(batch), horizon, floors[batch]),
            )

    def extend_to_origins(self, splits: BacktestSplits, history: Panel) -> tuple[Panel, Origins]:
        """Extend each segment to its last origin, followed by only the known covariates over the horizon."""
        lengths, stops, panel = splits.origins.lengths[self.origin_indices], self.stops.copy(), history
        np.maximum.at(stops, self.segment_indices, lengths)
        if history.covariates or (stops > self.stops).any():
            future_lengths = np.zeros_like(stops)
            future_lengths[self.segment_indices] = splits.config.horizon if history.covariates else 0
            source = splits.panel
            indices = [source.covariates.index(covariate) for covariate in history.covariates]
            panel = _take_segments(source, self.series, self.starts, stops + future_lengths)
            covariates, future = (
                panel.covariate_values[indices],
                concatenate_ranges(panel.offsets[1:] - future_lengths, future_lengths),
            )
            for values, covariate in zip(covariates, history.covariates, strict=True):
                values[future] = values[future] if covariate.is_known else np.nan
            panel.values[future] = np.nan
            panel = replace(panel, covariates=history.covariates, covariate_values=covariates)
        return panel, make_origins(panel, self.segment_indices, lengths - self.starts[self.segment_indices])


def iter_refit_batches(splits: BacktestSplits, model: Model) -> Iterator[RefitBatch]:
    series, lengths, _ = splits.origins
    is_fit = np.append(True, series[1:] != series[:-1]) | splits.config.refit
    fit_indices = np.cumsum(is_fit) - 1  # by origin
    return (_iter_local_batches if is_local_model(model) else _iter_global_batches)(
        splits, series[is_fit], lengths[is_fit], fit_indices
    )


def _iter_local_batches(
    splits: BacktestSplits, series: IntArray, stops: IntArray, fit_indices: IntArray
) -> Iterator[RefitBatch]:
    """Treat each window's history as a separate series, so that even one series' windows are fitted in a batch."""
    skipped = splits.config.count_skipped_steps(stops)
    blocks = np.cumsum((stops if splits.config.refit else splits.panel.lengths[series]) - skipped)
    for batch in np.split(np.arange(len(stops)), np.flatnonzero(np.diff(blocks // FIT_BATCH_SIZE)) + 1):
        rows = np.arange(*np.searchsorted(fit_indices, [batch[0], batch[-1] + 1]))
        yield RefitBatch(series[batch], skipped[batch], stops[batch], rows, fit_indices[rows] - batch[0])


def _iter_global_batches(
    splits: BacktestSplits, series: IntArray, stops: IntArray, fit_indices: IntArray
) -> Iterator[RefitBatch]:
    """Truncate all series of a fit at one calendar time, no later than any of its origins."""
    panel, config = splits.panel, splits.config
    times, max_fits = panel.starts[series] + stops, MAX_FITS_PER_WINDOW * np.bincount(series).max()
    for fraction in STALENESS_FRACTIONS:
        cutoffs = _find_minimal_cutoffs(
            times - (fraction * (stops - config.count_skipped_steps(stops))).astype(np.int64), times
        )
        if len(cutoffs) <= max_fits:
            break
    by_origin = (np.searchsorted(cutoffs, times, side="right") - 1)[fit_indices]
    order = np.argsort(by_origin, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(by_origin[order])) + 1):
        cutoff_lengths = cutoffs[by_origin[rows[0]]] - panel.starts
        skipped, ends = config.count_skipped_steps(cutoff_lengths), np.minimum(cutoff_lengths, panel.lengths)
        selected = _add_auxiliary_series(np.unique(splits.origins.series[rows]), ends - skipped)
        segments = np.searchsorted(selected, splits.origins.series[rows])
        yield RefitBatch(selected, skipped[selected], ends[selected], rows, segments)


def _find_minimal_cutoffs(earliest: IntArray, latest: IntArray) -> IntArray:
    """Return the fewest times, each as late as possible, such that every [earliest, latest] contains one."""
    ends, index = np.unique(latest, return_inverse=True)
    starts, cutoffs = np.full(len(ends), earliest.min()), [ends[0]]
    np.maximum.at(starts, index, earliest)
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if start > cutoffs[-1]:
            cutoffs.append(end)
    return np.array(cutoffs)


def _add_auxiliary_series(targets: IntArray, lengths: IntArray) -> IntArray:
    """Return `targets` plus other series with about as many values, so that the total cost stays linear."""
    others = np.setdiff1d(np.flatnonzero(lengths >= MIN_HISTORY_LENGTH), targets)
    stride = -(-int(lengths[others].sum()) // max(int(lengths[targets].sum()), MIN_AUXILIARY_VALUES))
    return np.union1d(targets, others[:: max(stride, 1)])


def _take_segments(panel: Panel, series: IntArray, starts: IntArray, stops: IntArray) -> Panel:
    """Return a panel with one series per segment. `series` may contain duplicates."""
    indices = concatenate_ranges(panel.offsets[series] + starts, stops - starts)
    return replace(
        panel,
        ids=panel.ids[series] if panel.ids.width else panel.ids,
        starts=panel.starts[series] + starts,
        offsets=lengths_to_offsets(stops - starts),
        values=panel.values[indices],
        covariate_values=panel.covariate_values[:, indices] if panel.covariates else np.zeros((0, len(indices))),
        future=None,
        static_values=panel.static_values[:, series] if panel.static else panel.static_values,
    )
