"""`UpdatedFit`: a fit whose history has grown since its parameters were estimated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast, get_estimable_mask
from skedast.core.fit import Fit, validate_forecast_size
from skedast.core.status_statistics import request_status_only
from skedast.data.frames import Frame
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.status import merge_flags
from skedast.distributions.dependence.panel_dependence import PanelDependence
from skedast.distributions.forecast import Forecast
from skedast.distributions.interleaved import InterleavedJoint
from skedast.distributions.interval_levels import LevelsLike, validate_levels
from skedast.errors import InputError, format_count
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges
from skedast.numerics.threads import use_threads
from skedast.updating.constant_runs import ConstantRuns, find_ended_runs, find_ongoing_runs
from skedast.updating.drift import DriftStatistics, detect_drift
from skedast.updating.forecast_changes import compute_change_table
from skedast.updating.interval_violations import FirstStepInterval, IntervalViolations, find_interval_violations
from skedast.updating.merging import make_unchanged_result

DEFAULT_INTERVAL_LEVEL = 95.0


class TrainingSnapshot(NamedTuple):
    """The state of the series at the time that the estimate was fitted to them."""

    series: IntArray  # their indices in the current panel, ascending
    lengths: IntArray
    is_estimable: BoolArray  # whether it had enough distinct values to estimate parameters
    is_positive: BoolArray
    flags: IntArray | None  # those of the estimate, if already computed


class RefittedSeries(NamedTuple):
    """The series that were added after the fit, or were not estimable then. Each update refits them."""

    series: IntArray
    estimate: Estimate


class UpdateRecord(NamedTuple):
    """What the latest update changed."""

    previous_fit: UpdatedFit
    series_indices: IntArray  # of that fit's series in the current panel
    revisions: pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UpdatedFit(Fit):
    """The result of `Fit.update`: a `Fit` that also reports interval violations, drift and revisions."""

    snapshot: TrainingSnapshot
    refitted: RefittedSeries | None = None
    first_step_interval: FirstStepInterval | None = None
    batch_digests: tuple[str, ...] = ()  # of the updates applied to aggregated values
    last_update: UpdateRecord | None = field(default=None, metadata={"is_saved": False})
    interval_level: float = field(default=DEFAULT_INTERVAL_LEVEL, metadata={"is_saved": False})

    def outside(self, level: LevelsLike | None = None) -> Frame:
        """Return the values of the latest update that fell outside the previous fit's prediction intervals.

        Parameters
        ----------
        level : float, optional
            The interval's coverage in percent. By default 95, or the widest of the `levels` passed to `sk.update`.

        Returns
        -------
        DataFrame
            One row per value, the furthest first: the ids, the time, the value, `median` and both bounds.
        """
        return self.panel.to_native_frame(self.build_violation_table(level))

    def build_violation_table(self, level: LevelsLike | None = None) -> pl.DataFrame:
        levels = (self.interval_level,) if level is None else validate_levels(level, "level")
        if len(levels) != 1:
            raise InputError(f"`level` must be a single number, such as 95, got {level!r}.")
        violations = self._violations if levels[0] == self.interval_level else self._find_violations(levels[0])
        return violations.build_table(self.panel)

    def drift(self) -> Frame:
        """Test whether each series' one-step errors have changed enough since the fit to warrant a refit.

        A series that ends in an improbable run of zeros, or of another constant, is reported too.

        Returns
        -------
        DataFrame
            One row per series: the ids, `refit`, `reason`, `bias`, `spread_ratio`, `errors`, `run_start` and
            `run_length`.
        """
        return self.panel.to_native_frame(self.build_drift_table())

    def build_drift_table(self) -> pl.DataFrame:
        return self.panel.prepend_ids(self._drift.build_columns(self.panel, self._ongoing_runs))

    def revisions(self) -> Frame:
        """Return the stored values that the latest update changed or filled in.

        Returns
        -------
        DataFrame
            One row per value: the ids, the time, `before` and `after`.
        """
        return self.panel.to_native_frame(self.build_revision_table())

    def build_revision_table(self) -> pl.DataFrame:
        return (self.last_update or make_unchanged_result(self.panel)).revisions

    def explain_changes(self, horizon: int) -> Frame:
        """Attribute the change of each mean forecast in the latest update to new data and to future covariates.

        Parameters
        ----------
        horizon : int
            Number of steps after the updated history.

        Returns
        -------
        DataFrame
            One row per series and step: `previous_mean`, `mean`, and `change_from_data` and
            `change_from_covariates`, which sum to their difference. All but `mean` are null where the previous fit
            lacks the series or its future covariates.
        """
        return self.panel.to_native_frame(self.build_change_table(horizon))

    def build_change_table(self, horizon: int) -> pl.DataFrame:
        if self.last_update is None:
            raise InputError("A saved fit does not store its previous forecast. Use the fit that `update` returns.")
        return compute_change_table(self.last_update.previous_fit, self, self.last_update.series_indices, horizon)

    def forecast_from(self, panel: Panel, origins: Origins, horizon: int) -> Forecast:
        if self.refitted is None:
            return super().forecast_from(panel, origins, horizon)
        validate_forecast_size(panel, origins, horizon)
        is_refitted, joints, row_indices = np.isin(origins.series, self.refitted.series), [], []
        for (series, estimate), mask in zip(self._iter_cohorts(), (~is_refitted, is_refitted), strict=True):
            if mask.any():
                rows, part = np.flatnonzero(mask), select_series(panel, series)
                subset = origins.take_rows(rows)._replace(series=np.searchsorted(series, origins.series[rows]))
                part_fit = Fit(self.model, part, estimate, self.data_flags[series], self.threads)
                joints.append(part_fit.forecast_from(part, subset, horizon).joint)
                row_indices.append(rows)
        joint = InterleavedJoint(tuple(joints), tuple(row_indices), horizon)
        fit = self._flag_missing_covariates(panel, origins, horizon)
        dependence = PanelDependence(panel, origins, joint, self._compute_standardized_errors, self.forecast_from)
        return Forecast(panel, origins, horizon, joint, fit, threads=self.threads, dependence=dependence)

    def _compute_standardized_errors(self, panel: Panel) -> FloatArray:
        one_step = self._predict_by_cohort(panel, lambda estimate, part: estimate.predict_one_step(part))
        return one_step.standardize_errors(panel.values)

    @cached_property
    def one_step_forecast(self) -> OneStepForecast:
        return self._predict_by_cohort(self.panel, lambda estimate, panel: estimate.compute_fitted_values(panel))

    def _predict_by_cohort(
        self, panel: Panel, predict: Callable[[Estimate, Panel], OneStepForecast]
    ) -> OneStepForecast:
        with use_threads(self.threads):
            if self.refitted is None:
                return predict(self.estimate, panel)
            result = np.empty((2, len(panel.values)))
            for series, estimate in self._iter_cohorts():
                indices = concatenate_ranges(panel.offsets[series], panel.lengths[series])
                result[:, indices] = predict(estimate, select_series(panel, series))
        return OneStepForecast(*result)

    @property
    def estimate_flags(self) -> IntArray:
        if self.snapshot.flags is not None:
            return self.snapshot.flags
        return self._status_statistics.flags[self.snapshot.series]

    @cached_property
    def flags(self) -> IntArray:
        flags = np.zeros(len(self.panel), np.int64)
        flags[self.snapshot.series] = self.estimate_flags
        if self.refitted is not None:
            with request_status_only():
                flags[self.refitted.series] = self._compute_refitted_statistics().flags
        return merge_flags(self.data_flags, flags | self._compute_origin_flags())

    @property
    def notes(self) -> tuple[str, ...]:
        notes = super().notes
        if self.last_update is None:
            return notes
        if self.refitted is not None and len(series := self.refitted.series[~self.panel.is_new[self.refitted.series]]):
            count = format_count(len(series), "series")
            names = self.panel.format_series_names(np.isin(np.arange(len(self.panel)), series))
            notes += (f"Fitted {count} ({names}) from scratch: new since the fit, or too short or constant then.",)
        return (*notes, *self.monitoring_notes)

    @cached_property
    def monitoring_notes(self) -> list[str]:
        """The notes that summarize `outside` and `drift`."""
        panel = self.panel
        notes = self._violations.format_notes(panel) + self._drift.format_notes(panel, self._ongoing_runs)
        if self.last_update is None:
            return notes
        lengths = np.zeros(len(panel), np.int64)
        lengths[self.last_update.series_indices] = self.last_update.previous_fit.panel.lengths
        return notes + find_ended_runs(panel, np.where(lengths, lengths, panel.lengths)).format_notes(panel, "ended")

    def _compute_statistics(self) -> FitStatistics:
        """Return the statistics of the fitted values, without the rows that updates added."""
        statistics = self._compute_snapshot_statistics()
        if self.refitted is None:
            return statistics
        return _merge_statistics(
            len(self.panel), self.snapshot.series, statistics, self.refitted.series, self._compute_refitted_statistics()
        )

    def _compute_snapshot_statistics(self) -> FitStatistics:
        panel, lengths = select_series(self.panel, self.snapshot.series), self.snapshot.lengths
        with use_threads(self.threads):
            return self.estimate.compute_statistics(panel.window(0 * lengths, lengths))

    def _compute_refitted_statistics(self) -> FitStatistics:
        assert self.refitted is not None
        with use_threads(self.threads):
            return self.refitted.estimate.compute_statistics(select_series(self.panel, self.refitted.series))

    @cached_property
    def _drift(self) -> DriftStatistics:
        lengths = self.panel.lengths.copy()
        lengths[self.snapshot.series] = self.snapshot.lengths
        if self.refitted is not None:
            lengths[self.refitted.series] = self.panel.lengths[self.refitted.series]
        return detect_drift(self.panel, lengths, lambda: self._fixed_scale_one_step)

    @cached_property
    def _ongoing_runs(self) -> ConstantRuns:
        lengths = np.zeros(len(self.panel), np.int64)
        lengths[self.snapshot.series] = self.snapshot.lengths
        return find_ongoing_runs(self.panel, lengths)

    @cached_property
    def _fixed_scale_one_step(self) -> OneStepForecast:
        return self._predict_by_cohort(self.panel, lambda estimate, panel: estimate.predict_one_step_fixed_scale(panel))

    @cached_property
    def _violations(self) -> IntervalViolations:
        return self._find_violations(self.interval_level)

    def _find_violations(self, level: float) -> IntervalViolations:
        if self.last_update is None:
            return find_interval_violations(self, None, self.panel, np.arange(len(self.panel)), level)
        previous = self.last_update.previous_fit
        return find_interval_violations(
            previous, previous.first_step_interval, self.panel, self.last_update.series_indices, level
        )

    def _iter_cohorts(self) -> Iterator[tuple[IntArray, Estimate]]:
        yield self.snapshot.series, self.estimate
        if self.refitted is not None:
            yield self.refitted


def to_updated_fit(fit: Fit) -> UpdatedFit:
    if isinstance(fit, UpdatedFit):
        return fit
    panel = fit.panel
    snapshot = TrainingSnapshot(
        np.arange(len(panel)), panel.lengths, get_estimable_mask(panel), panel.is_positive, None
    )
    return UpdatedFit(**{item.name: getattr(fit, item.name) for item in fields(Fit)}, snapshot=snapshot)


def _merge_statistics(
    count: int, series: IntArray, statistics: FitStatistics, other_series: IntArray, other: FitStatistics
) -> FitStatistics:
    def interleave(first: FloatArray | IntArray | float, second: FloatArray | IntArray | float) -> Any:
        result = np.empty(count, np.result_type(first, second))
        result[series], result[other_series] = first, second
        return result

    rows = interleave(np.arange(len(series)), len(series) + np.arange(len(other_series)))
    return replace(
        statistics,
        model_names=pl.concat([statistics.model_names, other.model_names]).gather(rows),
        parameters={
            name: interleave(statistics.parameters.get(name, np.nan), other.parameters.get(name, np.nan))
            for name in statistics.parameters | other.parameters
        },
        **{
            name: interleave(getattr(statistics, name), getattr(other, name))
            for name in ("log_likelihood", "parameter_counts", "scored_counts", "flags")
        },
    )
