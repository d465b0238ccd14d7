"""`LeastSquares`: the result of `regress`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import fdtrc, stdtr, stdtrit

from skedast.analysis.design_matrix import LeastSquaresDesign
from skedast.analysis.regression_table import LeastSquaresData, read_regression_table, resolve_row_values
from skedast.data.frames import Frame, format_frame
from skedast.data.ids import find_ids, normalize_id_frames
from skedast.data.status import Flag, build_status_columns, mask_to_flags
from skedast.distributions.interval_levels import DEFAULT_LEVELS, LevelsLike, get_interval_column_names, validate_levels
from skedast.errors import InputError, format_count, format_names
from skedast.io.read_options import DataLike
from skedast.io.table import Table
from skedast.numerics.arrays import FloatArray, IntArray, sum_by_series
from skedast.stats.feasible_gls import SkedasticFunction
from skedast.stats.weighted_least_squares import WLSFit, WLSProblem, predict_linear_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INTERCEPT_TERM, LEVEL_TERM = "intercept", "level"


@dataclass(frozen=True)
class LeastSquaresSpec:
    mean_design: LeastSquaresDesign
    has_intercept: bool
    variance_design: LeastSquaresDesign
    has_level: bool
    has_weights: bool
    weight_term: str | None  # None if the weights are an array
    covariance_type: str

    def build_mean_columns(self, table: Table) -> dict[str, FloatArray]:
        return (
            {INTERCEPT_TERM: np.ones(len(table.frame))} if self.has_intercept else {}
        ) | self.mean_design.build_columns(table)

    def build_variance_columns(self, table: Table) -> FloatArray:
        return np.reshape([*self.variance_design.build_columns(table).values()], (-1, len(table.frame)))


def validate_weights(table: Table, weights: Any) -> FloatArray:
    values = resolve_row_values(table, weights, "weights")
    if (values < 0).any():
        row = int(np.argmax(values < 0))
        raise table.make_error(f"the weight is {values[row]:g}. Weights are inverse variances, so at least 0.", row=row)
    return values


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares:
    """The result of `regress`.

    Arrays with an entry per row are in the row order of the input table.

    Attributes
    ----------
    terms : tuple of str
        Names of the columns of the design matrix.
    coefficients, standard_errors : ndarray
        Shape (term,), or (series, term) with `id`.
    sample_weight : ndarray
        Inverse variance of each row.

    Examples
    --------
    >>> import skedast as sk
    >>> result = sk.regress([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0])
    >>> result.terms
    ('intercept', 'x1')
    >>> round(result.predict([10.0])["mean"].to_list()[0], 6)
    21.0
    """

    data: LeastSquaresData
    specification: LeastSquaresSpec
    terms: tuple[str, ...]
    problem: WLSProblem
    fit: WLSFit
    skedastic: SkedasticFunction | None

    @property
    def coefficients(self) -> FloatArray:
        """Coefficients, of shape (term,), or (series, term) with `id`. NaN for a collinear term."""
        return self._estimates[0] if self.data.id else self._estimates[0][0]

    @property
    def standard_errors(self) -> FloatArray:
        """Standard errors of `coefficients`, with the same shape."""
        return self._estimates[1] if self.data.id else self._estimates[1][0]

    @property
    def sample_weight(self) -> FloatArray:
        """Each row's inverse variance, scaled to mean 1, for scikit-learn. 0 for an excluded row."""
        variance = self.fit.residual_variance
        median_variance = np.median(variance[variance > 0]) if (variance > 0).any() else 1.0
        weights = (
            self._weights * (median_variance / np.where(variance > 0, variance, median_variance))[self.data.series]
        )
        return weights / weights[weights > 0].mean()

    def to_frame(self, levels: LevelsLike = 95) -> Frame:
        """Return the coefficient table.

        Parameters
        ----------
        levels : float or sequence of float
            Interval levels, in percent.

        Returns
        -------
        DataFrame
            A row per series and term: the estimate, standard error, t test and confidence intervals.
        """
        return self.data.table.frame_schema.to_native_frame(self.to_polars(levels))

    def to_polars(self, levels: LevelsLike = 95) -> pl.DataFrame:
        """Return the table of `to_frame` in Polars.

        Parameters
        ----------
        levels : float or sequence of float
            Interval levels, in percent.

        Returns
        -------
        polars.DataFrame
        """
        series = np.arange(self.fit.coefficients.size) // len(self.terms)
        estimate, error = (values.ravel() for values in self._estimates)
        t = estimate / np.where(error > 0, error, np.nan)
        columns = {"term": [*self.terms] * len(self.fit.row_counts), "estimate": estimate, "standard_error": error}
        columns |= {"t": t, "p_value": 2 * stdtr(self.fit.residual_df[series], -np.abs(t))}
        return _prepend_key_columns(
            self._get_id_columns(series), columns | self._compute_intervals(estimate, error, series, levels)
        )

    def summary(self) -> Frame:
        """Return the fit statistics.

        Returns
        -------
        DataFrame
            A row per series, including the slopes of any log-variance model and the status.
        """
        return self.data.table.frame_schema.to_native_frame(self._summary)

    def predict(self, data: DataLike = None, *, levels: LevelsLike = DEFAULT_LEVELS, weights: Any = None) -> Frame:
        """Predict the target.

        Parameters
        ----------
        data : path, DataFrame or array, optional
            New rows. By default, the fitted rows.
        levels : float or sequence of float
            Interval levels, in percent.
        weights : str or array, optional
            Inverse variances of the rows. Required for new rows if the fit had an array of weights.

        Returns
        -------
        DataFrame
            The mean, its standard error and prediction intervals for each row.
        """
        table = self.data.table if data is None else read_regression_table(data, "the new rows")
        return table.frame_schema.to_native_frame(self.build_prediction_table(table, levels, weights))

    def residuals(self) -> Frame:
        """Return the fitted values and residuals.

        Returns
        -------
        DataFrame
            `fitted`, `residual` and `standardised`, which is the residual over its row's standard deviation.
        """
        return self.data.table.frame_schema.to_native_frame(self.build_residual_table())

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot the values with their 95% prediction intervals, above the standardized residuals.

        Parameters
        ----------
        series : optional
            Id of the series. By default, the first.
        ax : matplotlib.axes.Axes, optional
            Axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from skedast.report.regression_plots import plot_least_squares

        return plot_least_squares(self, series, ax)

    def build_prediction_table(self, table: Table, levels: LevelsLike, weights: Any = None) -> pl.DataFrame:
        """Return the table of `predict` in Polars.

        Parameters
        ----------
        table : Table
            The parsed rows.
        levels, weights
            As in `predict`.

        Returns
        -------
        polars.DataFrame
        """
        series, terms = (self._match_series(table), np.array([*self.specification.build_mean_columns(table).values()]))
        mean, mean_variance = self._predict_mean(terms, series), np.zeros(len(series))
        for index, term in enumerate(terms):
            mean_variance += term * predict_linear_mean(terms, self._covariance[:, index], series)
        mean_variance, weights = np.maximum(mean_variance, 0), self._resolve_weights(table, weights, mean, series)
        std = np.sqrt(mean_variance + self.fit.residual_variance[series] / np.where(weights > 0, weights, np.nan))
        columns = {"mean": mean, "standard_error": np.sqrt(mean_variance)}
        return _prepend_key_columns(
            self._get_key_columns(table), columns | self._compute_intervals(mean, std, series, levels)
        )

    def build_residual_table(self) -> pl.DataFrame:
        """Return the table of `residuals` in Polars.

        Returns
        -------
        polars.DataFrame
        """
        columns, series = self.to_table_order(self.problem.columns), self.data.series
        mean, precision = self._predict_mean(columns, series), self._weights / self._residual_variance[series]
        standardized = (columns[-1] - mean) * np.sqrt(np.where(precision > 0, precision, np.nan))
        result_columns = {"fitted": mean, "residual": columns[-1] - mean, "standardised": standardized}
        return _prepend_key_columns(self._get_key_columns(self.data.table), result_columns)

    def to_table_order(self, values: FloatArray) -> FloatArray:
        """Reorder values from the order of the fit (by series, then time) to that of the input table.

        Parameters
        ----------
        values : ndarray
            Shape (..., row).

        Returns
        -------
        ndarray
        """
        result = np.empty_like(values)
        result[..., self.data.order] = values
        return result

    @cached_property
    def _weights(self) -> FloatArray:
        return self.to_table_order(self.problem.weights)

    @cached_property
    def _residual_variance(self) -> FloatArray:
        return np.where(self.fit.rss > 0, self.fit.residual_variance, np.nan)

    @cached_property
    def _covariance(self) -> FloatArray:
        return np.where(self.fit.residual_df[:, None, None] > 0, self.fit.covariance, np.nan)

    @cached_property
    def _estimates(self) -> tuple[FloatArray, FloatArray]:
        errors = np.sqrt(np.maximum(np.diagonal(self._covariance, axis1=1, axis2=2), 0))
        return np.where(self.fit.is_used, self.fit.coefficients, np.nan), np.where(self.fit.is_used, errors, np.nan)

    @cached_property
    def _summary(self) -> pl.DataFrame:
        fit, problem, intercept_count = self.fit, self.problem, int(self.specification.has_intercept)
        n, rank = np.where(fit.row_counts > 0, fit.row_counts, np.nan), fit.row_counts - fit.residual_df
        explained = (fit.effects[:, intercept_count:] ** 2).sum(axis=1)
        total = np.where(explained + fit.rss > 0, explained + fit.rss, np.nan)
        f = explained / np.where(rank > intercept_count, rank - intercept_count, np.nan) / self._residual_variance
        log_weights = sum_by_series(np.log(np.where(problem.weights > 0, problem.weights, 1.0)), problem.offsets)
        log_likelihood = (
            log_weights - n * np.log(2 * np.pi * np.e * self._residual_variance * fit.residual_df / n)
        ) / 2
        columns: dict[str, Any] = {"sigma": np.sqrt(fit.residual_variance), "r_squared": explained / total}
        columns["adjusted_r_squared"] = 1 - fit.residual_variance * (n - intercept_count) / total
        columns |= {"f": f, "f_p_value": fdtrc(rank - intercept_count, fit.residual_df, f)}
        flags = mask_to_flags(Flag.INSUFFICIENT_DATA, fit.residual_df < 1)
        flags |= mask_to_flags(Flag.COVARIATE_DROPPED, rank < len(self.terms))
        parameter_count = rank + 1
        if skedastic := self.skedastic:
            names = [
                *self.specification.variance_design.build_columns(self.data.table),
                *[LEVEL_TERM] * self.specification.has_level,
            ]
            for name, slope, error in zip(names, skedastic.slopes.T, skedastic.standard_errors.T, strict=False):
                columns[f"variance_{name}"] = np.where(np.isnan(error), np.nan, slope)
                columns[f"variance_{name}_error"] = error
            parameter_count += np.count_nonzero(skedastic.slopes, axis=1)
            flags |= mask_to_flags(Flag.NOT_CONVERGED, ~skedastic.converged)
            flags |= mask_to_flags(Flag.INSUFFICIENT_DATA, ~skedastic.is_fitted & (fit.rss > 0))
        columns |= {"log_likelihood": log_likelihood, "aic": 2 * parameter_count - 2 * log_likelihood}
        columns |= {"bic": np.log(n) * parameter_count - 2 * log_likelihood}
        columns |= {"observed": fit.row_counts, "missing": np.diff(problem.offsets) - fit.row_counts}
        flags = np.where(fit.row_counts > 0, flags, Flag.NO_VALUES)
        return _prepend_key_columns(list(self.data.ids), columns | build_status_columns(flags))

    def _predict_mean(self, terms: FloatArray, series: IntArray) -> FloatArray:
        return np.where(
            self.fit.row_counts[series] > 0, predict_linear_mean(terms, self.fit.coefficients, series), np.nan
        )

    def _compute_intervals(
        self, center: FloatArray, std: FloatArray, series: IntArray, levels: LevelsLike
    ) -> dict[str, FloatArray]:
        distinct_df = np.unique(self.fit.residual_df)
        df_indices = np.searchsorted(distinct_df, self.fit.residual_df)
        columns: dict[str, FloatArray] = {}
        for level in validate_levels(levels):
            half_width = stdtrit(distinct_df, 0.5 + level / 200)[df_indices[series]] * std
            columns |= dict(
                zip(get_interval_column_names(level), (center - half_width, center + half_width), strict=True)
            )
        return columns

    def _resolve_weights(self, table: Table, requested: Any, mean: FloatArray, series: IntArray) -> FloatArray:
        specification = self.specification
        if requested is None and table is self.data.table:
            return self._weights
        requested = specification.weight_term if requested is None else requested
        if requested is None and specification.has_weights:
            raise InputError("The fit used an array of weights, so intervals require `weights` for the new rows.")
        weights = np.ones(len(series)) if requested is None else validate_weights(table, requested)
        if self.skedastic:
            return weights * self.skedastic.compute_weights(specification.build_variance_columns(table), mean, series)
        return weights

    def _match_series(self, table: Table) -> IntArray:
        if table is self.data.table:
            return self.data.series
        if not self.data.id:
            return np.zeros(len(table.frame), np.int64)
        keys = table.select_columns([table.resolve_column(name) for name in self.data.id])
        series = find_ids(*normalize_id_frames(keys, self.data.ids))
        if (series < 0).any():
            row = int(np.argmax(series < 0))
            raise table.make_error(f"series {format_names(keys.row(row))} was not fitted. Remove its rows.", row=row)
        return series

    def _get_id_columns(self, series: IntArray) -> list[pl.Series]:
        return list(self.data.ids[series]) if self.data.id else []

    def _get_key_columns(self, table: Table) -> list[pl.Series]:
        return [column for column in table.frame if column.name in (*self.data.id, self.data.time)]

    def __repr__(self) -> str:
        summary, data = self._summary, self.data
        weighted = "Weighted" if self.specification.has_weights else "Ordinary"
        title = f"{'Feasible generalised' if self.skedastic else weighted} least squares of {data.target.name!r}"
        parts = [title, format_count(int(self.fit.row_counts.sum()), "row")]
        parts += [f"{excluded_count:,} left out"] if (excluded_count := int(summary["missing"].sum())) else []
        parts += [format_count(len(summary), "series")] * bool(data.id)
        lines = [", ".join([*parts, f"{self.specification.covariance_type} standard errors"])]
        rounded = self.to_polars().with_columns(pl.col(pl.Float64).round_sig_figs(5))
        lines.append(format_frame(rounded, tbl_cols=12, tbl_rows=30))
        if not data.id:
            statistics = summary.select("sigma", "r_squared", "aic", "^variance_.*$").row(0, named=True)
            lines.append(", ".join(f"{name} {value:.5g}" for name, value in statistics.items() if value is not None))
        for status, reason, count in summary.group_by("status", "reason").len().sort("status", "reason").rows():
            lines += [f"{format_count(count, 'series')} {status}: {reason}."] * bool(reason)
        return "\n".join(lines)


def _prepend_key_columns(keys: list[pl.Series], columns: dict[str, Any]) -> pl.DataFrame:
    key_names = {key.name for key in keys}
    return pl.DataFrame(
        keys
        + [pl.Series(name + "_" * (name in key_names), values, nan_to_null=True) for name, values in columns.items()]
    )
