"""`regress`: least squares on a table, or on each series in it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from skedast.analysis.design_matrix import LeastSquaresDesign, parse_design, parse_term_names
from skedast.analysis.least_squares import INTERCEPT_TERM, LEVEL_TERM, LeastSquares, LeastSquaresSpec, validate_weights
from skedast.analysis.regression_table import LeastSquaresData, read_regression_data
from skedast.data.status import MAX_VALUE_MAGNITUDE
from skedast.errors import InputError, format_count
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.io.read_options import ColumnNamesLike, DataLike
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, count_by_series
from skedast.numerics.threads import use_threads
from skedast.stats.feasible_gls import fit_feasible_gls
from skedast.stats.weighted_least_squares import COVARIANCE_TYPES, WLSProblem, fit_wls
from skedast.validation import validate_choice, validate_integer

MAX_TERMS = 2_000


def regress(
    data: DataLike,
    target: Any = None,
    terms: ColumnNamesLike | None = None,
    *,
    weights: Any = None,
    variance: ColumnNamesLike | bool | None = None,
    covariance: str = "classical",
    lags: int | None = None,
    intercept: bool = True,
    id: ColumnNamesLike | None = None,
    time: str | None = None,
    threads: int | None = None,
) -> LeastSquares:
    """Fit a linear regression by ordinary, weighted or feasible generalized least squares.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The rows. The columns of an array are named x1, x2, ...
    target : str or array, optional
        The response: a term, or a value per row. By default, the column "y".
    terms : str or sequence of str, optional
        Regressors, such as "x + x^2 + log(z)". By default, every other column.
    weights : str or array, optional
        Inverse variances: a term, or a value per row.
    variance : str, sequence of str or bool, optional
        Terms of a log-variance model, which estimates the weights by feasible GLS. "level" is the fitted mean,
        and True means `terms`.
    covariance : {"classical", "hc0", "hc1", "hc2", "hc3", "newey-west"}
        Estimator of the coefficients' covariance.
    lags : int, optional
        Maximum lag for "newey-west". By default, 4 (n / 100)^(2/9), rounded down.
    intercept : bool
        Include an intercept.
    id : str or sequence of str, optional
        Columns that identify series. Each series has its own regression.
    time : str, optional
        Column that orders the rows for "newey-west".
    threads : int, optional
        Number of threads. By default, all cores.

    Returns
    -------
    LeastSquares
        Coefficients, fit statistics and predictions.

    References
    ----------
    Newey and West (1994). Automatic lag selection in covariance matrix estimation. Review of Economic Studies 61(4).

    Examples
    --------
    >>> import skedast as sk
    >>> sk.regress([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0]).coefficients.round(6).tolist()
    [1.0, 2.0]
    """
    covariance = validate_choice("covariance", str(covariance).replace("_", "-"), COVARIANCE_TYPES)
    if lags is not None and covariance != "newey-west":
        raise InputError(f'lags={lags!r} requires covariance="newey-west", not {covariance!r}.')
    dataset = read_regression_data(data, target, id, time)
    specification = _build_specification(dataset, terms, weights, variance, covariance, bool(intercept))
    table, order = dataset.table, dataset.order
    mean_columns = specification.build_mean_columns(table)
    columns = np.array([*mean_columns.values(), *dataset.target.build_columns(table).values()])[:, order]
    variance_columns = specification.build_variance_columns(table)[:, order]
    row_weights = np.ones(len(dataset.series)) if weights is None else validate_weights(table, weights)[order]
    is_included = (row_weights > 0) & _find_valid_rows(columns) & _find_valid_rows(variance_columns)
    if not is_included.any():
        raise table.make_error(
            f"no row has a value for the target and every term, below {MAX_VALUE_MAGNITUDE:g} in magnitude, and a "
            "weight above 0. Use fewer terms."
        )
    problem = WLSProblem(columns, np.where(is_included, row_weights, 0.0), dataset.offsets, bool(intercept))
    max_lags = (
        _resolve_newey_west_lags(lags, count_by_series(is_included, dataset.offsets))
        if covariance == "newey-west"
        else None
    )
    skedastic = None
    with use_threads(threads):
        if len(variance_columns) or specification.has_level:
            skedastic, gls_weights = fit_feasible_gls(problem, variance_columns, specification.has_level)
            problem = problem._replace(weights=gls_weights)
        fit = fit_wls(problem, covariance, max_lags)
    return LeastSquares(dataset, specification, tuple(mean_columns), problem, fit, skedastic)


def _build_specification(
    dataset: LeastSquaresData, terms: Any, weights: Any, variance: Any, covariance: str, intercept: bool
) -> LeastSquaresSpec:
    table, weight_term = dataset.table, weights if isinstance(weights, str) else None
    if terms is None:
        weight_name = weight_term or getattr(weights, "name", None)
        terms = [name for name in dataset.candidate_columns if name != weight_name]
    mean_design = parse_design(table, parse_term_names(table, terms), "terms")
    if dataset.target in mean_design.terms:
        raise table.make_error("it is both the target and a term. Remove it from terms.", dataset.target.name)
    if not (mean_design.terms or intercept):
        raise InputError("There are no regressors. Pass terms, or intercept=True.")
    variance_design, has_level = mean_design if variance is True else LeastSquaresDesign(), False
    if isinstance(variance, str | Iterable):
        names = parse_term_names(table, variance)
        has_level = LEVEL_TERM in names and LEVEL_TERM not in table.frame.columns
        variance_design = parse_design(
            table, [name for name in names if not (has_level and name == LEVEL_TERM)], "variance"
        )
    elif variance not in (None, True, False):
        raise InputError(f'`variance` must be terms, "level" or True, got {variance!r}.')
    if intercept and any(term.name == INTERCEPT_TERM for term in mean_design.terms):
        raise table.make_error(
            "an intercept is already added. Remove the term, or pass intercept=False.", INTERCEPT_TERM
        )

    term_count, row_count = mean_design.column_count + variance_design.column_count, len(dataset.series)
    width, series_count = term_count + 2, len(dataset.offsets) - 1
    if width > MAX_TERMS or width * max(row_count, series_count * width) > MAX_VALUE_COUNT:
        raise table.make_error(
            f"{format_count(term_count, 'term')} for {format_count(row_count, 'row')} are too many; the "
            f"limits are {MAX_TERMS:,} terms and {MAX_VALUE_COUNT:,} values. Use fewer terms."
        )
    return LeastSquaresSpec(
        mean_design, intercept, variance_design, has_level, weights is not None, weight_term, covariance
    )


def _find_valid_rows(columns: FloatArray) -> BoolArray:
    is_valid = np.ones(columns.shape[1], bool)
    for column in columns:
        is_valid &= np.abs(column) <= MAX_VALUE_MAGNITUDE
    return is_valid


def _resolve_newey_west_lags(lags: int | None, row_counts: IntArray) -> IntArray:
    """Return the maximum lag per series: `lags`, or by default the rule of Newey and West (1994)."""
    if lags is None:
        return (4 * (row_counts / 100) ** (2 / 9)).astype(np.int64)
    return np.full(len(row_counts), validate_integer("lags", lags, 0, int(row_counts.max()) - 1))
