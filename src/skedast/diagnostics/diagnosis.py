"""The `Diagnosis` result class, and the functions that build it from series or from a fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from skedast.core.fit import Fit
from skedast.core.model import Model
from skedast.data.frames import Frame
from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays
from skedast.data.report_mixin import ReportMixin
from skedast.diagnostics import text_summary
from skedast.diagnostics.classification import classify_series, classify_with_detected_periods, select_transform
from skedast.diagnostics.heteroskedasticity import VARIANCE_PATTERNS, classify_heteroskedasticity, flatten_test_results
from skedast.diagnostics.hypothesis_tests import DiagnosticOptions, read_panel_and_threads
from skedast.diagnostics.recommendations import select_recommendations
from skedast.diagnostics.result_table import build_diagnostic_status, run_diagnostic, to_nullable_boolean
from skedast.diagnostics.stationarity import RANDOM_WALK, STATIONARITY_KINDS
from skedast.io.read_options import DataLike
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.numerics.ragged import Ragged
from skedast.stats import noise_tests

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_EXPLAINED_SERIES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(ReportMixin):
    """The result of `diagnose` or `Fit.diagnose`: a classification and a recommended remedy for each series.

    Attributes
    ----------
    panel : Panel
        The series that were diagnosed.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> table = sk.diagnose(noise * np.linspace(1, 4, 300)).to_frame()
    >>> table.select("heteroskedastic", "variance_pattern").row(0)
    (True, 'time')
    """

    panel: Panel
    columns: ColumnArrays  # the columns of `to_frame`
    details: ColumnArrays  # further statistics for `explain`
    errors: FloatArray | None = None  # standardized residuals, if a fit was diagnosed
    checks: str = ""  # summary of the backtests from `check`

    def to_polars(self) -> pl.DataFrame:
        """Return the table of `to_frame` as a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per series.
        """
        return self.panel.prepend_ids(self.columns)

    def to_frame(self) -> Frame:
        """Return the diagnosis as a table, in the dataframe library of the input.

        Returns
        -------
        Frame
            One row per series: the classification, `remedy` and `status`, then each test's statistic and p-value.
        """
        return self.panel.to_native_frame(self.to_polars())

    def explain(self, series: Any = None) -> str:
        """Describe the diagnosis in prose.

        Parameters
        ----------
        series : optional
            The id of the series to describe. By default, the first 10 series, after an overview if there are more.

        Returns
        -------
        str
            The description.
        """
        if series is not None:
            return self._explain_series(self.panel.find_series(series))
        paragraphs = [self._explain_series(index) for index in range(min(len(self.panel), MAX_EXPLAINED_SERIES))]
        if len(self.panel) > MAX_EXPLAINED_SERIES:
            paragraphs = [
                text_summary.format_overview(pl.DataFrame(self.columns)),
                f"The first {len(paragraphs)} series:",
                *paragraphs,
            ]
        return "\n\n".join(paragraphs + [self.checks] * bool(self.checks))

    def check(
        self, horizon: int, *, model: str | Model = "ets", windows: int | None = None, threads: int | None = None
    ) -> Diagnosis:
        """Backtest a model with and without the remedy recommended for each series.

        Parameters
        ----------
        horizon : int
            The number of steps to forecast in each backtest window.
        model : str or Model, default "ets"
            The model to backtest.
        windows : int, optional
            The number of backtest windows. The default is that of `backtest`.
        threads : int, optional
            The number of threads.

        Returns
        -------
        Diagnosis
            A copy of this diagnosis, with the scaled quantile loss (SQL) of both backtests.
        """
        from skedast.api.recommendation_backtest import backtest_recommendations

        return backtest_recommendations(self, horizon, model, windows, threads)

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the values and errors of one series, and the autocorrelations of both.

        Parameters
        ----------
        series : optional
            The id of the series to plot. The default is the first series.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with the plot.
        """
        from skedast.report.diagnostic_plots import plot_diagnosis

        return plot_diagnosis(self, series, ax)

    def _explain_series(self, index: int) -> str:
        row = {name: column[index] for name, column in (self.details | self.columns).items()}
        return text_summary.format_series_diagnosis(self.panel, index, row)

    def __repr__(self) -> str:
        return self.explain()


def diagnose_series(data: DataLike, **options: Unpack[DiagnosticOptions]) -> Diagnosis:
    panel, threads = read_panel_and_threads(data, options)
    results = run_diagnostic(
        panel,
        classify_with_detected_periods if panel.needs_period_detection else classify_series,
        threads,
        "Diagnosing",
    )
    is_known = ~np.isnan(results["variance_p_value"]) | results["is_exact"]
    is_varying = is_known & (panel.minima < panel.maxima)
    kind, is_seasonal = results["kind"], results["is_seasonal"]
    names = [
        *STATIONARITY_KINDS,
        "seasonal",
        "seasonal",
        *(f"seasonal, {name}" for name in STATIONARITY_KINDS[RANDOM_WALK:]),
    ]
    columns = _build_variance_columns(panel, results, is_known) | {
        "kind": _mask_unknown(is_varying, pl.Series(names).gather(kind + len(STATIONARITY_KINDS) * is_seasonal)),
        "period": _mask_unknown(is_varying & is_seasonal, pl.Series(results["period"])),
    }
    for name in ("differences", "seasonal_differences", "outliers", "level_shifts"):
        columns[name] = _mask_unknown(is_varying, pl.Series(results[name]))
    columns |= {name: results[name] for name in ("trend_strength", "season_strength")}
    return _build_diagnosis(panel, columns, results | {"kind_index": kind})


def diagnose_fit(fit: Fit) -> Diagnosis:
    """Test the standardized residuals of `fit` for autocorrelation, normality and heteroskedasticity."""
    errors = fit.one_step_forecast.standardize_errors(fit.panel.values)

    def diagnose_block(block: Panel, ragged: Ragged, residuals: FloatArray, fitted: FloatArray) -> ColumnArrays:
        lags = noise_tests.compute_default_lags(ragged.count(residuals), block.period)
        tests = {
            "ljung_box": noise_tests.run_ljung_box_test(ragged, residuals, lags, is_robust=True),
            "jarque_bera": noise_tests.run_jarque_bera_test(ragged, residuals),
        }
        variance = classify_heteroskedasticity(block, ragged, ragged.center(residuals), fitted)
        constants = {"period": np.full(len(block), block.period), "is_exact": np.zeros(len(block), bool)}
        return {"transform": select_transform(block, variance), **constants, **variance, **flatten_test_results(tests)}

    results = run_diagnostic(
        fit.panel, diagnose_block, fit.threads, "Diagnosing", extra_arrays=(errors, fit.one_step_forecast.mean)
    )
    is_known = ~np.isnan(results["variance_p_value"])
    columns = {"white": to_nullable_boolean(results["ljung_box_p_value"] >= 0.05, is_known)}
    columns |= _build_variance_columns(fit.panel, results, is_known, fit.model)
    return _build_diagnosis(fit.panel, columns, results, errors)


def _build_diagnosis(
    panel: Panel, columns: ColumnArrays, results: ColumnArrays, errors: FloatArray | None = None
) -> Diagnosis:
    tests = {name: column for name, column in results.items() if name.endswith(("_statistic", "_p_value"))}
    reason = _append_undefined_tests(columns["reason"], columns["status"], tests)
    return Diagnosis(panel, columns | {"reason": reason} | tests, results, errors)


def _build_variance_columns(
    panel: Panel, results: ColumnArrays, is_known: BoolArray, model: object = None
) -> ColumnArrays:
    pattern = results["pattern"]
    return {
        "heteroskedastic": to_nullable_boolean(pattern > 0, is_known),
        "variance_pattern": _mask_unknown(is_known, pl.Series(VARIANCE_PATTERNS).gather(pattern)),
        "remedy": select_recommendations(pattern, results["transform"], model),
        **build_diagnostic_status(panel, ~is_known),
    }


def _append_undefined_tests(reason: pl.Series, status: pl.Series, tests: ColumnArrays) -> pl.Series:
    """Append to `reason` the tests that are undefined for a series whose status is "ok"."""
    names = [name.removesuffix("_statistic") for name in tests if name.endswith("_statistic")]
    is_undefined = np.array([np.isnan(tests[f"{name}_p_value"]) for name in names]) & (status == "ok").to_numpy()
    bitmasks, index = np.unique(2 ** np.arange(len(names)) @ is_undefined, return_inverse=True)
    test_lists = [", ".join(name for bit, name in enumerate(names) if bits >> bit & 1) for bits in bitmasks.tolist()]
    notes = pl.Series([text and f"no season, cycles or variation to test for {text}" for text in test_lists])
    return (reason + "; " + notes.gather(index)).str.strip_chars("; ")


def _mask_unknown(is_known: BoolArray, column: pl.Series) -> pl.Series:
    return column.scatter(np.flatnonzero(~is_known), None)
