"""`Fit`: a model's estimate, together with the history that it forecasts from."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import polars as pl

from skedast.core.cross_series import fit_with_shared_state
from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.missing_covariates import predict_with_imputation
from skedast.core.status_statistics import request_status_only
from skedast.data.anomalies import AnomalyList
from skedast.data.covariate_plausibility import validate_covariate_history, validate_future_covariates
from skedast.data.frames import Frame
from skedast.data.future_checks import count_missing_covariates, flag_missing_covariates, validate_future
from skedast.data.origins import Origins, compute_floors, get_latest_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.shared_state import SharedState
from skedast.data.status import (
    FAILURE_FLAGS,
    Flag,
    build_status_columns,
    compute_data_flags,
    format_status_messages,
    mask_invalid_series,
    mask_to_flags,
    merge_flags,
    report_failures,
)
from skedast.distributions.dependence.panel_dependence import PanelDependence
from skedast.distributions.forecast import Forecast
from skedast.errors import InputError, format_count, format_names
from skedast.io.files.writing import PathLike
from skedast.io.read_options import DataLike
from skedast.io.reader import read
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import use_threads
from skedast.validation import validate_integer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from skedast.core.model import Model
    from skedast.diagnostics.diagnosis import Diagnosis
    from skedast.updating.fit_update import UpdateOptions
    from skedast.updating.updated_fit import UpdatedFit

MAX_HORIZON = 100_000
MAX_FORECAST_ROWS = 100_000_000  # origins x steps


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model with its history, as returned by `Model.fit` and `load`.

    Attributes
    ----------
    model : Model
        The settings.
    panel : Panel
        The series that forecasts start from.
    estimate : Estimate
        The fitted parameters.

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.Drift().fit([3.0, 5, 4, 8, 9, 8, 12])
    >>> fit.forecast(2).mean()["mean"].round(1).to_list()
    [13.5, 15.0]
    """

    model: "Model"  # noqa: UP037 (inspect.signature evaluates an unquoted name, which is not imported)
    panel: Panel
    estimate: Estimate
    data_flags: IntArray
    threads: int | None = field(default=None, metadata={"is_saved": False})
    shared_state: SharedState = field(default_factory=dict)  # for series that an update adds
    # By path, the checksum at the latest load or save: one map for this fit, and one for each ancestor.
    file_checksums: ChainMap[Path, bytes] = field(default_factory=ChainMap, kw_only=True, metadata={"is_saved": False})

    def forecast(self, horizon: int, *, future: DataLike = None) -> Forecast:
        """Forecast each series from its own end.

        Parameters
        ----------
        horizon : int
            Number of steps.
        future : path or data frame, optional
            Future values of the known covariates, which replace those read with the history. The default model also
            forecasts the series that only this table has.

        Returns
        -------
        Forecast
            The distribution of each series and step.
        """
        panel = self.panel if future is None else read(self.panel, future=future)
        if panel.new_series is not None:
            from skedast.updating.fit_update import add_new_series

            return add_new_series(replace(self, panel=panel)).forecast(horizon)
        origins, horizon = get_latest_origins(panel), validate_horizon(horizon)
        validate_forecast_size(panel, origins, horizon)
        validate_future(panel, count_missing_covariates(panel, origins, horizon))
        validate_future_covariates(panel, horizon)
        return self.forecast_from(panel, origins, horizon)

    def forecast_from(self, panel: Panel, origins: Origins, horizon: int) -> Forecast:
        """Forecast from arbitrary origins, with the fitted parameters.

        Parameters
        ----------
        panel : Panel
            The fitted series, optionally extended by later values.
        origins : Origins
            The series index and history length of each forecast.
        horizon : int
            Number of steps.

        Returns
        -------
        Forecast
            The distribution of each origin and step.
        """
        validate_forecast_size(panel, origins, horizon)
        fit = self
        if panel.values is not self.panel.values:
            panel = mask_invalid_series(panel)
            is_violated = self.panel.is_positive & ~panel.is_positive
            fit = replace(self, data_flags=self.data_flags | mask_to_flags(Flag.NONPOSITIVE_AFTER_FIT, is_violated))
        fit = fit._flag_missing_covariates(panel, origins, horizon)
        with use_threads(self.threads):
            marginals = predict_with_imputation(self.estimate, panel, origins, horizon, compute_floors(panel, origins))
        joint = self.estimate.build_copula(marginals, panel, origins, horizon)
        joint = replace(joint, compute_effect_correlations=partial(self.estimate.compute_effect_correlations, panel))
        dependence = PanelDependence(panel, origins, joint, self._compute_standardized_errors, self.forecast_from)
        return Forecast(panel, origins, horizon, joint, fit, threads=self.threads, dependence=dependence)

    def _compute_standardized_errors(self, panel: Panel) -> FloatArray:
        with use_threads(self.threads):
            return self.estimate.predict_one_step(panel).standardize_errors(panel.values)

    def _flag_missing_covariates(self, panel: Panel, origins: Origins, horizon: int) -> Self:
        flags = flag_missing_covariates(self.data_flags, panel, origins, horizon)
        return self if np.array_equal(flags, self.data_flags) else replace(self, data_flags=flags)

    def update(self, new_rows: DataLike, **options: Unpack[UpdateOptions]) -> UpdatedFit:
        """Add rows to the history without refitting the parameters.

        Parameters
        ----------
        new_rows : path or data frame
            Rows with the columns of the fitted data.
        **options
            `future`, `out_of_stock`, `in_stock`, `stockouts`, `duplicates`, `overlap`, `missing`, `decimal`, `dash`,
            `sheet`, `encoding` and `separator`, as in `read`.
            Each defaults to the value that the fit was read with.

        Returns
        -------
        UpdatedFit
            A new fit; this one is unchanged.
        """
        from skedast.updating.fit_update import update_fit

        return update_fit(self, new_rows, **options)

    def save(self, path: PathLike) -> None:
        """Write the fit to one file, which `load` reads.

        Parameters
        ----------
        path : str or Path
            The output file. An existing file is replaced atomically.

        Raises
        ------
        InputError
            If this fit was loaded from or saved to `path`, and the file has changed since.
        """
        from skedast.serialization.saving import save_fit

        save_fit(self, path)

    def summary(self) -> Frame:
        """Summarize the fit of each series.

        Returns
        -------
        data frame
            One row per series: model, parameters, log-likelihood, AIC, AICc, BIC, status and reason.
        """
        return self.panel.to_native_frame(self.build_summary_table())

    def build_summary_table(self) -> pl.DataFrame:
        """Build the table of `summary`, regardless of the input's data frame library.

        Returns
        -------
        polars.DataFrame
            One row per series.
        """
        statistics, has_failed = self._statistics, self.flags & FAILURE_FLAGS > 0
        count, scored_counts = statistics.parameter_counts, statistics.scored_counts
        aic = 2 * count - 2 * statistics.log_likelihood
        residual_df = np.where(scored_counts > count + 1, scored_counts - count - 1, np.nan)
        numeric_columns = statistics.parameters | {
            "log_likelihood": statistics.log_likelihood,
            "aic": aic,
            "aicc": aic + 2 * count * (count + 1) / residual_df,
            "bic": aic + count * (np.log(np.maximum(scored_counts, 1)) - 2),
        }
        columns: dict[str, Any] = {"model": self.model_names}
        columns |= {name: np.where(has_failed, np.nan, values) for name, values in numeric_columns.items()}
        columns |= {"observed": self.panel.observed, "missing": self.panel.lengths - self.panel.observed}
        return self.panel.prepend_ids(columns | build_status_columns(self.flags))

    def fitted(self) -> Frame:
        """Return the one-step forecasts of the history.

        Returns
        -------
        data frame
            Each value and its forecast, `fitted`, which is null during the model's warm-up.
        """
        return self.panel.to_history_frame(
            {self.panel.value_name: self.panel.values, "fitted": self.one_step_forecast.mean}
        )

    def residuals(self) -> Frame:
        """Return the one-step errors of the history.

        Returns
        -------
        data frame
            Each error in the series' units (`residual`) and in standard deviations (`standardised`).
        """
        values, one_step = self.panel.values, self.one_step_forecast
        columns = {"residual": values - one_step.mean, "standardised": one_step.standardize_errors(values)}
        return self.panel.to_history_frame(columns)

    def volatility(self) -> Frame:
        """Return the conditional standard deviations of the history.

        Returns
        -------
        data frame
            The standard deviation of each value given the earlier values, as `volatility`.
        """
        return self.panel.to_history_frame({"volatility": self.one_step_forecast.std})

    def anomalies(self) -> Frame:
        """Return the values that the forecast treats as outliers or as changes of regime.

        Returns
        -------
        data frame
            The ids, the time, `kind`, `value`, `expected` and `probability`. `kind` is "outlier", "outage" or
            "partial_period" for a value that is treated as missing, and "level_shift", "launch" or "zero_run" for the
            first value of a new regime.

        Raises
        ------
        InputError
            If the model is not auto, and so looks for no anomalies.
        """
        return self.panel.to_native_frame(self.build_anomaly_table())

    def build_anomaly_table(self) -> pl.DataFrame:
        """Build the table of `anomalies`, regardless of the input's data frame library.

        Returns
        -------
        polars.DataFrame
            One row per value and kind.
        """
        parts = []
        for series, estimate in self._iter_cohorts():
            panel = select_series(self.panel, series)
            with use_threads(self.threads):
                anomalies = estimate.find_anomalies(panel)
            if anomalies is None:
                raise InputError(
                    'This model treats no value as an outlier or a shift, so it has no `anomalies`. Use `model="auto"`.'
                )
            parts.append(anomalies.move_to_panel(panel, self.panel, series))
        return AnomalyList.concatenate(parts).build_table(self.panel)

    def _iter_cohorts(self) -> Iterator[tuple[IntArray, Estimate]]:
        """Yield each estimate with the indices of its series."""
        yield np.arange(len(self.panel)), self.estimate

    def _compute_origin_flags(self) -> IntArray:
        flags = np.zeros(len(self.panel), np.int64)
        with use_threads(self.threads):
            for series, estimate in self._iter_cohorts():
                flags[series] = estimate.compute_origin_flags(select_series(self.panel, series))
        return flags

    def importances(self) -> Frame:
        """Return the feature importances of a model with trees.

        Returns
        -------
        data frame
            Each `feature` and its fraction of what the trees and covariates explain, as `importance`.
        """
        importances = self._statistics.importances
        if importances is None:
            raise InputError("This model has no importances. Set `model` to one with trees, such as ets+trees.")
        total = sum(importances.values()) or 1.0
        schema = {"feature": pl.String, "importance": pl.Float64}
        frame = pl.DataFrame(
            [list(importances), [value / total for value in importances.values()]], schema, orient="col"
        )
        return self.panel.to_native_frame(frame.sort("importance", descending=True, maintain_order=True))

    def baseline(self, panel: Panel, origins: Origins, horizon: int, retained: Collection[str] = ()) -> Forecast:
        """Forecast with the known covariates at their baseline values, such as no promotion.

        Parameters
        ----------
        panel, origins, horizon
            As in `forecast_from`.
        retained : collection of str, optional
            The names of the covariates that keep their values.

        Returns
        -------
        Forecast
            The distribution of each origin and step.
        """
        baseline = self.panel.compute_baseline_covariates()
        baseline_panel = replace(panel, baseline_covariates=baseline, retained_covariates=frozenset(retained))
        return self.forecast_from(baseline_panel, origins, horizon)

    def diagnose(self) -> Diagnosis:
        """Test the standardized residuals for autocorrelation and non-constant variance.

        Returns
        -------
        Diagnosis
            The test results for each series.
        """
        from skedast.diagnostics.diagnosis import diagnose_fit

        return diagnose_fit(self)

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the values, fitted values and residuals.

        Parameters
        ----------
        series : id or list of ids, optional
            The series to plot; by default, the first few.
        ax : matplotlib axes, optional
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the axes.
        """
        from skedast.report.forecast_plots import plot_fit

        return plot_fit(self, series, ax)

    @cached_property
    def one_step_forecast(self) -> OneStepForecast:
        """The one-step forecast of each entry of `panel.values`."""
        with use_threads(self.threads):
            return self.estimate.compute_fitted_values(self.panel)

    @cached_property
    def flags(self) -> IntArray:
        """The status bit flags of each series, from both the data and the estimate."""
        return merge_flags(self.data_flags, self.estimate_flags | self._compute_origin_flags())

    @property
    def estimate_flags(self) -> IntArray:
        """The status bit flags of each series, from the estimate only."""
        return self._status_statistics.flags

    @property
    def model_names(self) -> pl.Series:
        """The name of each series' fitted model; null for a series that failed."""
        return self._status_statistics.model_names.clone().scatter(np.flatnonzero(self.flags & FAILURE_FLAGS), None)

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about what reading and fitting merged, dropped or flagged."""
        notes = self.panel.notes + format_status_messages(self.panel, self.flags)
        if self.panel.static and not self._status_statistics.uses_static:
            names = format_names(covariate.name for covariate in self.panel.static)
            return (
                *notes,
                f"Ignored {names} in the fit: a model that fits each series separately uses no static covariates.",
            )
        return notes

    @cached_property
    def _statistics(self) -> FitStatistics:
        return self._compute_statistics()

    @cached_property
    def _status_statistics(self) -> FitStatistics:
        """The statistics, possibly without the parameters and the likelihood."""
        with request_status_only():
            return vars(self).get("_statistics") or self._compute_statistics()

    def _compute_statistics(self) -> FitStatistics:
        with use_threads(self.threads):
            return self.estimate.compute_statistics(self.panel)

    def __repr__(self) -> str:
        return "\n".join([f"Fit of {self.model!r} to {self.panel.describe()}", *self.notes])


def fit_panel(model: Model, panel: Panel, threads: int | None) -> Fit:
    validate_series(panel, model)
    validate_covariate_history(panel)
    masked = mask_invalid_series(panel)
    with use_threads(threads):
        estimate, shared_state = fit_with_shared_state(model, masked)
    flags = compute_data_flags(panel, allows_new=model.can_forecast_new_series(shared_state))
    return Fit(model, masked, estimate, flags, threads, shared_state)


def validate_series(panel: Panel, model: Model | None = None) -> IntArray:
    """Return the status flags of the data, and warn or raise if a series cannot be forecast."""
    flags = compute_data_flags(panel, allows_new=model is not None and model.can_forecast_new_series({}))
    if problems := format_status_messages(panel, flags & FAILURE_FLAGS):
        report_failures(problems, panel.layout.source, bool((flags & (FAILURE_FLAGS | Flag.NEW)).all()), stacklevel=4)
    return flags


def validate_horizon(horizon: int) -> int:
    return validate_integer("horizon", horizon, 1, MAX_HORIZON)


def validate_forecast_size(panel: Panel, origins: Origins, horizon: int) -> None:
    """Raise InputError if the forecast exceeds MAX_FORECAST_ROWS rows or the range of the calendar."""
    if (size := len(origins.series) * horizon) > MAX_FORECAST_ROWS:
        raise InputError(
            f"{format_count(len(origins.series), 'forecast')} of {format_count(horizon, 'step')} are {size:,} rows; "
            f"the limit is {MAX_FORECAST_ROWS:,}. Reduce `horizon`, or forecast the series in batches."
        )
    panel.calendar.validate_position(int((panel.starts[origins.series] + origins.lengths).max()) + horizon - 1)
