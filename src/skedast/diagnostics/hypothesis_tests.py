"""Hypothesis tests on one series or a panel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, get_season_indices
from skedast.diagnostics.result_table import (
    DiagnosticTable,
    build_diagnostic_status,
    run_diagnostic,
    to_nullable_boolean,
)
from skedast.errors import InputError
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.ragged import Ragged
from skedast.stats import noise_tests, unit_root, variance_tests
from skedast.stats.lag_regression import LaggedTerm, fit_lag_regression
from skedast.stats.prewhitening import prewhiten_series, standardize_covariates
from skedast.validation import validate_choice, validate_integer, validate_range

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIGNIFICANCE_LEVEL = 0.05
MAX_REGRESSION_LAGS, MAX_LAGS, MAX_WHITE_TEST_TERMS = 500, 10_000, 30
CONSTANT_VARIANCE_NULL = "the variance is constant"


class DiagnosticOptions(ReadOptions, total=False):
    threads: int | None


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest(DiagnosticTable):
    """The result of a hypothesis test. `null` states the null hypothesis."""

    null: str = field(kw_only=True)

    @property
    def statistic(self) -> Any:
        """The test statistic: a float for one series, or an array for several."""
        return self._get_scalar_or_array("statistic")

    @property
    def p_value(self) -> Any:
        """The p-value: a float for one series, or an array for several."""
        return self._get_scalar_or_array("p_value")

    def plot(self, *, ax: Any = None) -> Figure:
        """Plot the p-value of each series, or their histogram if there are many series.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with the plot.
        """
        from skedast.report.diagnostic_plots import plot_p_values

        return plot_p_values(self, ax)


def read_panel_and_threads(data: DataLike, options: DiagnosticOptions) -> tuple[Panel, int | None]:
    threads, read_options = options.pop("threads", None), dict(options)
    return read(data, **read_options), threads  # type: ignore[arg-type]


def _run_test(
    name: str,
    null: str,
    data: DataLike,
    options: DiagnosticOptions,
    test_block: Callable[[Panel, Ragged], ColumnArrays],
) -> HypothesisTest:
    panel, threads = read_panel_and_threads(data, options)
    columns = run_diagnostic(panel, test_block, threads)
    is_known = ~np.isnan(columns["p_value"])
    if "step" in columns:
        columns["break_at"] = panel.calendar.times(panel.starts + columns.pop("step")).scatter(
            np.flatnonzero(~is_known), None
        )
    columns |= {
        "rejected": to_nullable_boolean(columns["p_value"] < SIGNIFICANCE_LEVEL, is_known),
        **build_diagnostic_status(panel, ~is_known),
    }
    return HypothesisTest(f"{name} test. The null hypothesis: {null}.", panel, columns, null=null)


def _resolve_lags(lags: int | None, default: IntArray, max_lags: int) -> IntArray:
    return default if lags is None else np.full(len(default), validate_integer("lags", lags, 1, max_lags))


def adf(
    data: DataLike,
    trend: str = "constant",
    lags: int | None = None,
    criterion: str = "aic",
    **options: Unpack[DiagnosticOptions],
) -> HypothesisTest:
    """Run the augmented Dickey-Fuller test, whose null hypothesis is a unit root.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    trend : {"constant", "none", "linear"}, default "constant"
        The deterministic terms of the regression.
    lags : int, optional
        The number of lagged differences. By default, `criterion` selects it.
    criterion : {"aic", "bic"}, default "aic"
        The information criterion that selects `lags`.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).
        Also has `lags`, and the critical values `critical_1`, `critical_5` and `critical_10`.

    References
    ----------
    MacKinnon (1994) for the p-values, and MacKinnon (1996, 2010) for the critical values.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.adf(noise).p_value < 0.05, sk.adf(noise.cumsum()).p_value < 0.05
    (True, False)
    """
    trend = validate_choice("trend", trend, unit_root.MACKINNON_SURFACES)
    criterion = validate_choice("criterion", criterion, ("aic", "bic"))
    lags = None if lags is None else validate_integer("lags", lags, 0, MAX_REGRESSION_LAGS)
    return _run_test(
        "Dickey-Fuller" if lags == 0 else "Augmented Dickey-Fuller",
        "the series has a unit root, as a random walk does",
        data,
        options,
        lambda panel, ragged: unit_root.run_adf_test(ragged, panel.values, trend, lags, criterion),
    )


def dickey_fuller(data: DataLike, trend: str = "constant", **options: Unpack[DiagnosticOptions]) -> HypothesisTest:
    """Run the Dickey-Fuller test, which is `adf` with ``lags=0``.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    trend : {"constant", "none", "linear"}, default "constant"
        The deterministic terms of the regression.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.dickey_fuller(noise).p_value < 0.05
    True
    """
    return adf(data, trend, lags=0, **options)


def kpss(
    data: DataLike, trend: str = "constant", lags: int | None = None, **options: Unpack[DiagnosticOptions]
) -> HypothesisTest:
    """Run the KPSS test, whose null hypothesis is stationarity.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    trend : {"constant", "linear"}, default "constant"
        Whether to test level stationarity or trend stationarity.
    lags : int, optional
        The number of lags in the long-run variance. By default, it is selected from the data.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).
        The p-value is interpolated in a table, so it is clipped to the range 0.01 to 0.1.

    References
    ----------
    Kwiatkowski, Phillips, Schmidt and Shin (1992); Hobijn, Franses and Ooms (2004) for the default `lags`.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.kpss(noise.cumsum()).p_value < 0.05
    True
    """
    trend = validate_choice("trend", trend, unit_root.KPSS_CRITICAL_VALUES)
    lags = None if lags is None else validate_integer("lags", lags, 0, MAX_LAGS)
    null = f"the series is stationary about a {'line' if trend == 'linear' else 'constant'}"
    return _run_test(
        "KPSS", null, data, options, lambda panel, ragged: unit_root.run_kpss_test(ragged, panel.values, trend, lags)
    )


def variance_ratio(data: DataLike, lags: int = 2, **options: Unpack[DiagnosticOptions]) -> HypothesisTest:
    """Run the heteroskedasticity-robust variance ratio test, whose null hypothesis is a random walk.

    Parameters
    ----------
    data : DataLike
        The series in levels, such as log prices, in any form that `read` accepts.
    lags : int, default 2
        The number of steps in the changes that are compared with one-step changes.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).
        Also has `ratio`, which is below 1 for a mean-reverting series.

    References
    ----------
    Lo and MacKinlay (1988).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.variance_ratio(noise).to_frame()["ratio"][0] < 1
    True
    """
    lags = validate_integer("lags", lags, 2, MAX_LAGS)
    return _run_test(
        "Variance ratio",
        "the series is a random walk, with or without drift",
        data,
        options,
        lambda panel, ragged: unit_root.run_variance_ratio_test(ragged, panel.values, lags),
    )


def ljung_box(
    data: DataLike, lags: int | None = None, fitted: int = 0, **options: Unpack[DiagnosticOptions]
) -> HypothesisTest:
    """Run the Ljung-Box test, whose null hypothesis is no autocorrelation.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    lags : int, optional
        The number of autocorrelations. The default is max(10, 2 * period), limited to a fifth of the observations.
    fitted : int, default 0
        For model residuals, the number of ARMA coefficients, which is subtracted from the degrees of freedom.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).

    References
    ----------
    Ljung and Box (1978).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.ljung_box(noise.cumsum(), lags=10).p_value < 0.05
    True
    """
    fitted = validate_integer("fitted", fitted, 0, MAX_LAGS)
    if lags is not None and fitted >= validate_integer("lags", lags, 1, MAX_LAGS):
        raise InputError(f"`lags` must be greater than fitted, got lags={lags}, fitted={fitted}.")

    def test_block(panel: Panel, ragged: Ragged) -> ColumnArrays:
        lag_counts = _resolve_lags(lags, noise_tests.compute_default_lags(panel.observed, panel.period), MAX_LAGS)
        return noise_tests.run_ljung_box_test(ragged, panel.values, lag_counts, fitted)

    return _run_test("Ljung-Box", "the values are uncorrelated, as white noise is", data, options, test_block)


def jarque_bera(data: DataLike, **options: Unpack[DiagnosticOptions]) -> HypothesisTest:
    """Run the Jarque-Bera test, whose null hypothesis is normal skewness and kurtosis.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).
        Also has `skewness` and `kurtosis`.

    References
    ----------
    Jarque and Bera (1980).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.jarque_bera(np.exp(noise)).p_value < 0.05
    True
    """
    null = "the values have the skewness and kurtosis of a normal distribution"
    return _run_test(
        "Jarque-Bera", null, data, options, lambda panel, ragged: noise_tests.run_jarque_bera_test(ragged, panel.values)
    )


def _get_variance_regressors(panel: Panel, ragged: Ragged) -> list[FloatArray]:
    """Return the standardized covariates, or the time index if there are none."""
    return list(standardize_covariates(panel, ragged).values()) or [ragged.normalized_time]


def _compute_errors(
    panel: Panel, ragged: Ragged, whiten: bool, regressors: list[FloatArray] | None = None
) -> FloatArray:
    """Return the prewhitened errors if `whiten`, else the residuals on `regressors` if given, else the values."""
    if whiten:
        return prewhiten_series(panel, ragged, panel.values).errors
    if regressors is None:
        return panel.values
    fit = fit_lag_regression(
        ragged, ragged.standardize(panel.values), [LaggedTerm(x) for x in regressors], with_residuals=True
    )
    return fit.residuals * ragged.repeat_per_value(fit.rss > 0)


def breusch_pagan(
    data: DataLike, studentised: bool = True, whiten: bool = True, **options: Unpack[DiagnosticOptions]
) -> HypothesisTest:
    """Run the Breusch-Pagan test for a variance that depends on the covariates, or on time if there are none.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    studentised : bool, default True
        Use Koenker's statistic n R^2, which does not assume normal errors.
    whiten : bool, default True
        Test the residuals of a prewhitening regression on trend, season, lags and covariates.
        If False, test the residuals of a regression on the covariates or time only, as in the textbook test.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).

    References
    ----------
    Koenker (1981).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.breusch_pagan(noise * np.linspace(1, 4, 300)).p_value < 0.05
    True
    """

    def test_block(panel: Panel, ragged: Ragged) -> ColumnArrays:
        regressors = _get_variance_regressors(panel, ragged)
        return variance_tests.run_breusch_pagan_test(
            ragged, _compute_errors(panel, ragged, whiten, regressors), regressors, studentised
        )

    return _run_test("Breusch-Pagan", CONSTANT_VARIANCE_NULL, data, options, test_block)


def white(data: DataLike, whiten: bool = True, **options: Unpack[DiagnosticOptions]) -> HypothesisTest:
    """Run White's test, which is `breusch_pagan` on the regressors, their squares and their cross products.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    whiten : bool, default True
        Test the residuals of a prewhitening regression on trend, season, lags and covariates.
        If False, test the residuals of a regression on the covariates or time only, as in the textbook test.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).

    References
    ----------
    White (1980).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.white(noise * np.linspace(1, 4, 300)).p_value < 0.05
    True
    """

    def test_block(panel: Panel, ragged: Ragged) -> ColumnArrays:
        if len(regressors := _get_variance_regressors(panel, ragged)) > MAX_WHITE_TEST_TERMS:
            raise InputError(
                f"White's test accepts up to {MAX_WHITE_TEST_TERMS} terms, got {len(regressors)}. Use breusch_pagan."
            )
        return variance_tests.run_white_test(ragged, _compute_errors(panel, ragged, whiten, regressors), regressors)

    return _run_test("White", CONSTANT_VARIANCE_NULL, data, options, test_block)


def goldfeld_quandt(
    data: DataLike,
    drop: float = 0,
    alternative: str = "two-sided",
    whiten: bool = True,
    **options: Unpack[DiagnosticOptions],
) -> HypothesisTest:
    """Run the Goldfeld-Quandt test, which compares the error variance of the last rows with that of the first.

    Rows are sorted by the first covariate, or by time if there is none. Heavy tails alone can cause a rejection.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    drop : float, default 0
        The fraction of central rows to exclude, from 0 to 0.9.
    alternative : {"two-sided", "increasing", "decreasing"}, default "two-sided"
        The direction of the change in variance under the alternative hypothesis.
    whiten : bool, default True
        Test the residuals of a prewhitening regression on trend, season, lags and covariates.
        If False, regress each group of rows on the covariates or time, as in the textbook test.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).

    References
    ----------
    Goldfeld and Quandt (1965).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.goldfeld_quandt(noise * np.linspace(1, 4, 300), alternative="increasing").p_value < 0.05
    True
    """
    validate_range("drop", drop, 0, 0.9)
    alternative = validate_choice("alternative", alternative, ("two-sided", "increasing", "decreasing"))

    def test_block(panel: Panel, ragged: Ragged) -> ColumnArrays:
        regressors = _get_variance_regressors(panel, ragged)
        values = ragged.standardize(_compute_errors(panel, ragged, whiten))
        order = regressors[0] if panel.covariates else None
        return variance_tests.run_goldfeld_quandt_test(
            ragged, values, [] if whiten else regressors, order, drop, alternative
        )

    return _run_test("Goldfeld-Quandt", CONSTANT_VARIANCE_NULL, data, options, test_block)


def arch_lm(
    data: DataLike, lags: int | None = None, whiten: bool = True, **options: Unpack[DiagnosticOptions]
) -> HypothesisTest:
    """Run Engle's ARCH-LM test, whose null hypothesis is no autocorrelation in the squared errors.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    lags : int, optional
        The number of lagged squared errors. The default is 10, limited to a fifth of the observations.
    whiten : bool, default True
        Test the residuals of a prewhitening regression on trend, season, lags and covariates.
        If False, the values are the errors.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).

    References
    ----------
    Engle (1982).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.arch_lm(noise * np.repeat([1, 5, 1, 5, 1], 60)).p_value < 0.05
    True
    """

    def test_block(panel: Panel, ragged: Ragged) -> ColumnArrays:
        lag_counts = _resolve_lags(lags, noise_tests.compute_default_lags(panel.observed, 1), MAX_REGRESSION_LAGS)
        return variance_tests.run_arch_lm_test(ragged, _compute_errors(panel, ragged, whiten), lag_counts)

    return _run_test("ARCH-LM", "large errors do not follow large errors", data, options, test_block)


def variance_by_season(data: DataLike, whiten: bool = True, **options: Unpack[DiagnosticOptions]) -> HypothesisTest:
    """Run Levene's test for equal variance at every index of the shortest season. It is robust to heavy tails.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    whiten : bool, default True
        Test the residuals of a prewhitening regression on trend, season, lags and covariates.
        If False, the values are the errors.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.variance_by_season(noise * np.tile([1, 1, 1, 5], 75), season=4).p_value < 0.05
    True
    """

    def test_block(panel: Panel, ragged: Ragged) -> ColumnArrays:
        if panel.period == 1:
            raise InputError("variance_by_season requires a seasonal period, but the calendar has none. Set `season`.")
        scores = variance_tests.compute_scale_scores(ragged, _compute_errors(panel, ragged, whiten))
        return variance_tests.run_levene_test(ragged, scores, get_season_indices(panel, panel.period))

    return _run_test("Variance by season", "the variance is the same all through the season", data, options, test_block)


def variance_break(data: DataLike, whiten: bool = True, **options: Unpack[DiagnosticOptions]) -> HypothesisTest:
    """Run a CUSUM test for a structural break in the variance. It is robust to heavy tails.

    Parameters
    ----------
    data : DataLike
        The series, in any form that `read` accepts.
    whiten : bool, default True
        Test the residuals of a prewhitening regression on trend, season, lags and covariates.
        If False, the values are the errors.
    **options
        `threads` (the thread count) and the keyword arguments of `read`.

    Returns
    -------
    HypothesisTest
        One row per series, with `statistic`, `p_value` and `rejected` (at the 5% level).
        Also has `break_at`, the first time with the new variance.

    References
    ----------
    Inclan and Tiao (1994).

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=300)
    >>> sk.variance_break(noise * np.repeat([1, 4], 150)).p_value < 0.05
    True
    """

    def test_block(panel: Panel, ragged: Ragged) -> ColumnArrays:
        columns = variance_tests.run_cusum_test(
            ragged, variance_tests.compute_scale_scores(ragged, _compute_errors(panel, ragged, whiten))
        )
        return {name: columns[name] for name in ("statistic", "p_value", "step")}

    return _run_test("Variance break", CONSTANT_VARIANCE_NULL, data, options, test_block)
