"""`Forecast`: the predictive distribution of each series and step."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import polars as pl

from skedast.data.covariate_ranges import describe_range_violations, find_range_violations
from skedast.data.frames import Frame, format_frame
from skedast.data.future_checks import count_missing_covariates, describe_expired_holidays, describe_missing_covariates
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.report_mixin import ReportMixin
from skedast.distributions.aggregation.aggregate import aggregate_forecast
from skedast.distributions.aggregation.path_sums import PathSummer
from skedast.distributions.aggregation.request import GroupingLike, WeightsLike, parse_aggregate_request
from skedast.distributions.covariate_split import compute_split_columns
from skedast.distributions.horizon_total import HorizonTotal, count_covered_steps, format_step_range
from skedast.distributions.interval_levels import (
    DEFAULT_LEVELS,
    DEFAULT_RISK_LEVEL,
    LevelsLike,
    get_interval_column_names,
    levels_to_probabilities,
    validate_levels,
    validate_risk_levels,
)
from skedast.distributions.joint import JointDistribution
from skedast.distributions.lead_times import StepsLike, parse_lead_times
from skedast.distributions.output_options import (
    SPLIT_KINDS,
    ProbabilitiesLike,
    get_quantile_column_names,
    validate_output_options,
    validate_probabilities,
)
from skedast.distributions.shocks import Dependence, ShockSource
from skedast.errors import InputError
from skedast.io.read_options import parse_number_list, validate_optional_choice
from skedast.numerics.arrays import FloatArray
from skedast.numerics.threads import map_chunks, use_threads
from skedast.validation import validate_integer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_SEED = 0
TOTAL_PATH_COUNT, RISK_PATH_COUNT = 2_000, 20_000
MAX_RESULT_SIZE = 1_000_000_000  # float64 values, or 8 GB
MAX_PATH_COUNT = 10_000_000
FORECAST_CHUNK_SIZE = 100_000


class ForecastSource(Protocol):
    """The fit that produced a forecast."""

    def summary(self) -> Frame: ...

    def anomalies(self) -> Frame: ...

    @property
    def notes(self) -> tuple[str, ...]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(ReportMixin):
    """A probabilistic forecast, with mutually consistent means, quantiles and sample paths.

    Returned by `forecast`, `Fit.forecast` and `Model.rolling_forecast`. Its frames have one row per series and
    step, and use the input's DataFrame library and column names. Rolling forecasts add an `origin` column.

    Attributes
    ----------
    panel : Panel
        The input series.
    horizon : int
        Number of steps.
    fit : Fit
        The fit that produced the forecast.
    levels : tuple of float
        Default interval levels, in percent.
    seed : int
        Default seed for sample paths.
    threads : int or None
        Maximum number of threads.
    risk : tuple of float
        Levels, in percent, at which `to_frame` adds risk measures.
    is_split : bool
        Whether `to_frame` adds the columns of `split`.
    split_by : str or None
        The argument `by` of `split` for those columns.
    probabilities : tuple of float
        Probabilities at which `to_frame` adds quantiles.

    Examples
    --------
    >>> import skedast as sk
    >>> forecast = sk.forecast([10.0, 12.0, 11.0, 13.0, 12.0, 14.0], horizon=3, model="naive")
    >>> forecast.median()["median"].round(1).to_list()
    [14.0, 14.0, 14.0]
    >>> forecast.to_frame(levels=90).columns[-4:]
    ['mean', 'median', 'lo_90', 'hi_90']
    >>> forecast.sample(100).shape
    (1, 3, 100)
    """

    panel: Panel
    origins: Origins
    horizon: int
    joint: JointDistribution
    fit: ForecastSource
    levels: tuple[float, ...] = DEFAULT_LEVELS
    seed: int = DEFAULT_SEED
    threads: int | None = None
    risk: tuple[float, ...] = ()
    is_split: bool = False
    split_by: str | None = None
    probabilities: tuple[float, ...] = ()
    dependence: Dependence | None = None

    def to_frame(self, levels: LevelsLike | None = None) -> Frame:
        """Return the point forecasts and prediction intervals.

        Parameters
        ----------
        levels : float, str or iterable of float, optional
            Interval levels in percent. Defaults to `self.levels`.

        Returns
        -------
        DataFrame
            Columns `mean` and `median`, then `lo_L` and `hi_L` for each level L.
        """
        return self.panel.to_native_frame(self.to_polars(levels))

    def to_polars(self, levels: LevelsLike | None = None) -> pl.DataFrame:
        """Return `to_frame` as a Polars frame, whatever the input's library.

        Parameters
        ----------
        levels : float, str or iterable of float, optional
            Interval levels in percent. Defaults to `self.levels`.

        Returns
        -------
        polars.DataFrame
        """
        columns = self._compute_quantile_columns(levels, self.probabilities)
        if self.risk:
            columns |= (
                self._compute_volatility()
                | self._compute_value_at_risk(self.risk)
                | self._compute_expected_shortfall(self.risk)
            )
        if self.is_split:
            columns |= compute_split_columns(self, self.split_by is not None)
        return self._prepend_ids_and_times(columns)

    def showing(
        self,
        total: bool = False,
        risk: LevelsLike | None = None,
        split: bool = False,
        *,
        total_steps: StepsLike | None = None,
        quantiles: ProbabilitiesLike | None = None,
        split_by: str | None = None,
    ) -> Forecast:
        """Return a copy whose `to_frame` applies these output options of `forecast`.

        Parameters
        ----------
        total : bool, default False
            Sum each series over the horizon.
        risk : float, str or iterable of float, optional
            Add volatility, and value at risk and expected shortfall at these levels, in percent.
        split : bool, default False
            Add the `baseline` and `effect` columns.
        total_steps : int, dict, DataFrame or path, optional
            Sum each series over its first steps, as `total(steps=...)` does.
        quantiles : float, str or iterable of float, optional
            Add a column `q_P` for each of these probabilities.
        split_by : {"covariate"}, optional
            Add `baseline`, and `effect_NAME` for each known covariate.

        Returns
        -------
        Forecast
        """
        options = validate_output_options(self.horizon, total, risk, split, total_steps, quantiles, split_by)
        result = replace(
            self,
            risk=options.risk or (),
            is_split=options.split,
            split_by=options.split_by,
            probabilities=options.quantiles or (),
        )
        path_count = RISK_PATH_COUNT if options.risk else TOTAL_PATH_COUNT
        return result.total(path_count, steps=options.total_steps) if options.total else result

    def columns(self, levels: LevelsLike | None = None, rows: slice | None = None) -> dict[str, FloatArray]:
        """Return the point forecasts and prediction intervals as arrays.

        Parameters
        ----------
        levels : float, str or iterable of float, optional
            Interval levels in percent. Defaults to `self.levels`.
        rows : slice, optional
            The origins to evaluate. Defaults to all.

        Returns
        -------
        dict of str to ndarray
            An `(origin, step)` array for each of `mean`, `median`, `lo_L` and `hi_L`.
        """
        return self._compute_quantile_columns(levels, (), rows)

    def _compute_quantile_columns(
        self, levels: LevelsLike | None, extra_probabilities: tuple[float, ...], rows: slice | None = None
    ) -> dict[str, FloatArray]:
        levels = self.levels if levels is None else validate_levels(levels)
        names = ["mean", "median", *get_interval_column_names(*levels), *get_quantile_column_names(extra_probabilities)]
        probabilities = np.array([0.5, *levels_to_probabilities(*levels), *extra_probabilities])

        def compute_chunk(rows: slice) -> FloatArray:
            return np.dstack([self.joint.mean(rows), self.joint.quantiles(rows, probabilities)])

        values = (
            self.evaluate_in_chunks(compute_chunk, len(names))
            if rows is None
            else np.moveaxis(compute_chunk(rows), -1, 0)
        )
        return dict(zip(names, values, strict=True))

    def mean(self) -> Frame:
        """Return the predictive means.

        Returns
        -------
        DataFrame
            Column `mean`.
        """
        return self._compute_frame(["mean"], lambda rows: self.joint.mean(rows)[..., None])

    def median(self) -> Frame:
        """Return the predictive medians.

        Returns
        -------
        DataFrame
            Column `median`.
        """
        return self._compute_frame(["median"], lambda rows: self.joint.quantiles(rows, np.array([0.5])))

    def quantile(self, probabilities: float | Iterable[float]) -> Frame:
        """Return predictive quantiles.

        Parameters
        ----------
        probabilities : float or iterable of float
            Each between 0 and 1, exclusive.

        Returns
        -------
        DataFrame
            Column `q_P` for each probability P.
        """
        parsed = validate_probabilities(probabilities, "probabilities")
        names = get_quantile_column_names(parsed)
        return self._compute_frame(names, lambda rows: self.joint.quantiles(rows, np.array(parsed)))

    def prob_above(self, threshold: float) -> Frame:
        """Return the probability that each value is greater than `threshold`.

        Parameters
        ----------
        threshold : float
            In the units of the series.

        Returns
        -------
        DataFrame
            Column `probability`.
        """
        limit = _parse_scalar("threshold", threshold)
        return self._compute_frame(["probability"], lambda rows: self.joint.sf(rows, limit)[..., None])

    def prob_below(self, threshold: float) -> Frame:
        """Return the probability that each value is less than or equal to `threshold`.

        Parameters
        ----------
        threshold : float
            In the units of the series.

        Returns
        -------
        DataFrame
            Column `probability`.
        """
        limit = _parse_scalar("threshold", threshold)
        return self._compute_frame(["probability"], lambda rows: 1 - self.joint.sf(rows, limit)[..., None])

    def volatility(self) -> Frame:
        """Return the predictive standard deviations.

        Returns
        -------
        DataFrame
            Column `volatility`.
        """
        return self._to_native_frame(self._compute_volatility())

    def _compute_volatility(self) -> dict[str, FloatArray]:
        return self._compute_columns(["volatility"], lambda rows: self.joint.std(rows)[..., None])

    def value_at_risk(self, levels: LevelsLike = DEFAULT_RISK_LEVEL) -> Frame:
        """Return quantiles of the loss. The loss is the negated value, so for returns these are positive.

        Parameters
        ----------
        levels : float, str or iterable of float, default 99
            Confidence levels in percent, at least 50 and below 100.

        Returns
        -------
        DataFrame
            Column `value_at_risk_L` for each level L.
        """
        return self._to_native_frame(self._compute_value_at_risk(validate_risk_levels(levels)))

    def _compute_value_at_risk(self, levels: tuple[float, ...]) -> dict[str, FloatArray]:
        names = [f"value_at_risk_{level:.15g}" for level in levels]
        return self._compute_columns(names, lambda rows: -self.joint.quantiles(rows, 1 - np.array(levels) / 100))

    def expected_shortfall(self, levels: LevelsLike = DEFAULT_RISK_LEVEL) -> Frame:
        """Return the mean loss beyond the value at risk.

        Parameters
        ----------
        levels : float, str or iterable of float, default 99
            Confidence levels in percent, at least 50 and below 100.

        Returns
        -------
        DataFrame
            Column `expected_shortfall_L` for each level L.
        """
        return self._to_native_frame(self._compute_expected_shortfall(validate_risk_levels(levels)))

    def _compute_expected_shortfall(self, levels: tuple[float, ...]) -> dict[str, FloatArray]:
        names = [f"expected_shortfall_{level:.15g}" for level in levels]
        return self._compute_columns(
            names, lambda rows: -np.dstack([self.joint.compute_tail_mean(rows, 1 - level / 100) for level in levels])
        )

    def sample(self, paths: int = 1_000, *, seed: int | None = None) -> FloatArray:
        """Draw sample paths from the joint distribution of the series and steps.

        Parameters
        ----------
        paths : int, default 1000
            Number of paths per series.
        seed : int, optional
            Random seed. Defaults to `self.seed`.

        Returns
        -------
        ndarray
            Shape `(series, step, path)`, with the series in the order of `to_frame`.
        """
        count = validate_integer("paths", paths, 1, MAX_PATH_COUNT)
        source = ShockSource(self.seed if seed is None else validate_seed(seed), self.dependence)
        values = self.evaluate_in_chunks(
            lambda rows: self.joint.sample_paths(rows, count, source), count, self.horizon * count
        )
        return np.moveaxis(values, 0, -1)

    def total(self, paths: int = TOTAL_PATH_COUNT, *, steps: StepsLike | None = None) -> Forecast:
        """Return the forecast of each series' sum over the horizon, or over its first steps.

        Parameters
        ----------
        paths : int, default 2000
            Number of sample paths from which quantiles are estimated. The mean is exact.
        steps : int, dict, DataFrame or path, optional
            Number of steps to sum, such as a lead time; by default, the horizon. To vary it by series, pass a dict
            by id (a tuple for several id columns), or a table of id columns or static covariates and step counts.

        Returns
        -------
        Forecast
            One row per series, dated at the last step of its sum.
        """
        count = validate_path_count(paths, self.horizon)
        if steps is None and isinstance(self.joint, HorizonTotal):
            return replace(self, joint=replace(self.joint, path_count=count))
        lead_times = parse_lead_times(self.horizon if steps is None else steps, "steps", self.horizon)
        summed_steps = lead_times.match_series(self.panel, self.horizon)[self.origins.series]
        joint = self.joint.step_distribution if isinstance(self.joint, HorizonTotal) else self.joint
        return replace(self, joint=HorizonTotal(joint, summed_steps, count, self.seed))

    def aggregate(
        self, by: GroupingLike | None = None, weights: WeightsLike | None = None, *, paths: int | None = None
    ) -> Forecast:
        """Return the forecast of the sum of each group of series, or of a weighted sum such as a portfolio.

        Its means are the sums of this forecast's means. Its other statistics come from summed sample paths, which
        include the dependence between series.

        Parameters
        ----------
        by : str or list of str, optional
            Id columns or static covariates whose values define the groups. By default, all series are one group.
        weights : dict, DataFrame or path, optional
            A weight by series id (a tuple for several id columns), or a table of ids and weights. Series that are
            not listed have weight 0. By default, every weight is 1.
        paths : int, optional
            Number of sample paths. By default 1,000 to 50,000, with more for fewer series and steps.

        Returns
        -------
        Forecast
            One series per group, sorted by `by`, whose history is the sum of the group's histories.
        """
        count = None if paths is None else validate_path_count(paths, self.horizon)
        return aggregate_forecast(self, parse_aggregate_request(by, weights, "by"), count)

    def reconcile(self, by: str | Iterable[GroupingLike] | None = None) -> Forecast:
        """Return this forecast adjusted toward direct forecasts of the sums of its series.

        The model is fitted to the history of each sum, where a common trend is clearer than in a noisy series.
        Every aggregate of the result adds up with the result, and not with this forecast.

        Parameters
        ----------
        by : str or list, optional
            The levels to forecast besides the sum of all series. Each is a `by` of `aggregate`. By default, each id
            column or static covariate whose number of groups is at most the square root of the number of series.

        Returns
        -------
        Forecast
            The same series and steps.
        """
        from skedast.distributions.aggregation.reconciliation import reconcile_forecast

        return reconcile_forecast(self, by)

    @cached_property
    def path_summer(self) -> PathSummer:
        """The source of the paths of every aggregate of this forecast."""
        joint = self.joint
        return PathSummer(joint.step_distribution if isinstance(joint, HorizonTotal) else joint, self.dependence)

    def split(self, by: str | None = None) -> Frame:
        """Decompose the mean into a baseline and the effect of the known covariates.

        The baseline has no promotions or holidays, and holds a covariate that is never 0 at its mean.

        Parameters
        ----------
        by : {"covariate"}, optional
            Give each known covariate its own effect. Interactions are shared by Shapley values.

        Returns
        -------
        DataFrame
            Columns `mean` and `baseline`, then `effect`, or `effect_NAME` for each covariate. `mean` is the sum
            of the others.
        """
        is_by_covariate = validate_optional_choice("by", by, SPLIT_KINDS) is not None
        return self._to_native_frame(compute_split_columns(self, is_by_covariate))

    def summary(self) -> Frame:
        """Return the summary of the fit.

        Returns
        -------
        DataFrame
            One row per series, with its model, parameters and status.
        """
        return self.fit.summary()

    def anomalies(self) -> Frame:
        """Return the values of the fit's history that are treated as outliers or as changes of regime.

        Returns
        -------
        DataFrame
            The ids, the time, `kind`, `value`, `expected` and `probability`. `kind` is "outlier", "outage" or
            "partial_period" for a value that is treated as missing, and "level_shift", "launch" or "zero_run" for the
            first value of a new regime.

        Raises
        ------
        InputError
            If the model is not auto, and so looks for no anomalies.
        """
        return self.fit.anomalies()

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about merged, excluded or flagged data, and about missing or out-of-range covariate values."""
        panel, origins = self.panel, self.origins
        missing = count_missing_covariates(panel, origins, self.horizon)
        last_position = int((panel.starts[origins.series] + origins.lengths).max()) + self.horizon - 1
        return (
            *dict.fromkeys([*self.fit.notes, *panel.notes]),  # the panel's differ after `Fit.forecast(future=)`
            *describe_missing_covariates(panel, missing),
            *describe_range_violations(find_range_violations(panel, origins, self.horizon)),
            *describe_expired_holidays(panel, int(panel.ends.max()) - 1, last_position),
        )

    def plot(self, series: Any = None, *, levels: LevelsLike | None = None, ax: Any = None) -> Figure:
        """Plot the recent history, the median and the prediction intervals.

        Parameters
        ----------
        series : id or list of ids, optional
            The series to plot. Defaults to the first four, or one per element of `ax`.
        levels : float, str or iterable of float, optional
            Interval levels in percent. Defaults to `self.levels`.
        ax : Axes or array of Axes, optional
            One per series. Defaults to a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from skedast.report.forecast_plots import plot_forecast

        return plot_forecast(self, series, levels, ax)

    def _compute_frame(self, names: list[str], compute: Callable[[slice], FloatArray]) -> Frame:
        return self._to_native_frame(self._compute_columns(names, compute))

    def _to_native_frame(self, columns: dict[str, FloatArray]) -> Frame:
        return self.panel.to_native_frame(self._prepend_ids_and_times(columns))

    def _compute_columns(self, names: list[str], compute: Callable[[slice], FloatArray]) -> dict[str, FloatArray]:
        return dict(zip(names, self.evaluate_in_chunks(compute, len(names)), strict=True))

    def evaluate_in_chunks(self, compute: Callable[[slice], FloatArray], width: int, cost: int = 0) -> FloatArray:
        """Evaluate a function on chunks of origins, to bound working memory.

        Parameters
        ----------
        compute : callable
            Maps a slice of origins to an `(origin, step, column)` array.
        width : int
            Number of columns.
        cost : int, optional
            Values in memory per origin, which determines the chunk size. Derived from `width` by default.

        Returns
        -------
        ndarray
            Shape `(column, origin, step)`.
        """
        row_count = len(self.origins.series)
        validate_result_size(row_count * self.joint.step_count * width)
        result = np.empty((width, row_count, self.joint.step_count))

        def fill_chunk(start: int, stop: int) -> None:
            result[:, start:stop] = np.moveaxis(compute(slice(start, stop)), -1, 0)

        cost = cost or self.joint.values_per_row + self.joint.step_count * width
        with use_threads(self.threads):
            map_chunks(fill_chunk, np.arange(row_count + 1) * cost, FORECAST_CHUNK_SIZE, "Forecasting")
        return result

    def _prepend_ids_and_times(self, columns: dict[str, FloatArray]) -> pl.DataFrame:
        steps, origins = self.joint.step_count, self.origins
        starts = self.panel.starts[origins.series] + origins.lengths
        flat: dict[str, Any] = {name: values.ravel() for name, values in columns.items()}
        if (origins.lengths < self.panel.lengths[origins.series]).any():
            flat = {"origin": self.panel.calendar.times(np.repeat(starts - 1, steps)), **flat}
        positions = ((starts + count_covered_steps(self))[:, None] + np.arange(-steps, 0)).ravel()
        return self.panel.prepend_ids(flat, np.repeat(origins.series, steps), positions)

    def __repr__(self) -> str:
        kind = "Total" if isinstance(self.joint, HorizonTotal) else "Forecast"
        heading = f"{kind} over {format_step_range(count_covered_steps(self))} of {self.panel.describe()}"
        head = replace(self, origins=self.origins.take_rows(slice(0, 3))).to_polars().head(10)
        return "\n".join(
            [heading, *self.notes, f"The first rows of to_frame():\n{format_frame(head, self.panel.calendar.zone)}"]
        )


def validate_result_size(size: int) -> None:
    if size > MAX_RESULT_SIZE:
        raise InputError(
            f"The result would have {size:,} values; the limit is {MAX_RESULT_SIZE:,}. Request fewer "
            "series, steps or paths. total() and quantile() do not store paths."
        )


def validate_path_count(paths: int, horizon: int) -> int:
    return validate_integer("paths", paths, 1, min(MAX_PATH_COUNT, MAX_RESULT_SIZE // horizon))


def validate_seed(seed: int) -> int:
    return validate_integer("seed", seed, 0, 2**63 - 1)


def _parse_scalar(name: str, value: float) -> float:
    numbers = parse_number_list(name, value)
    if len(numbers) != 1:
        raise InputError(f"{name} must be a single number, got {value!r}.")
    return numbers[0]
