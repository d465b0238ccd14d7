"""`update`: advance a saved fit on new rows and forecast again."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Unpack

from skedast.api.forecast_output import ForecastOutputPaths, forecast_and_write, validate_request
from skedast.core.fit import Fit
from skedast.distributions.aggregation.request import GroupingLike, WeightsLike
from skedast.distributions.forecast import DEFAULT_SEED, Forecast
from skedast.distributions.interval_levels import DEFAULT_LEVELS, LevelsLike
from skedast.distributions.lead_times import StepsLike
from skedast.distributions.output_options import ProbabilitiesLike
from skedast.io.files.writing import PathLike, TableOutput, get_input_paths, validate_output_paths
from skedast.io.read_options import DataLike
from skedast.serialization.locking import check_unchanged, lock_file
from skedast.serialization.saving import check_model_and_save_path, check_save_path, load
from skedast.updating.fit_update import UpdateOptions, update_fit


def update(
    saved: PathLike | Fit,
    new_rows: DataLike,
    horizon: int,
    *,
    levels: LevelsLike = DEFAULT_LEVELS,
    total: bool = False,
    risk: LevelsLike | None = None,
    split: bool = False,
    total_steps: StepsLike | None = None,
    quantiles: ProbabilitiesLike | None = None,
    split_by: str | None = None,
    aggregate: GroupingLike | None = None,
    weights: WeightsLike | None = None,
    reconcile: bool = False,
    save: PathLike | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    summary: PathLike | None = None,
    anomalies: PathLike | None = None,
    outside: PathLike | None = None,
    drift: PathLike | None = None,
    revisions: PathLike | None = None,
    changes: PathLike | None = None,
    threads: int | None = None,
    seed: int = DEFAULT_SEED,
    **options: Unpack[UpdateOptions],
) -> Forecast:
    """Advance a saved fit on new rows without refitting, and forecast again.

    Parameters
    ----------
    saved : path or Fit
        A file written by `forecast` or `Fit.save`, or a fit.
    new_rows : path or DataFrame
        New observations, in the layout of the fitted data.
    horizon : int
        Number of steps to forecast.
    levels : float or sequence of float
        Interval levels, in percent. New values are checked against the widest.
    total, risk, split, total_steps, quantiles, split_by, aggregate, weights, reconcile : optional
        As in `forecast`.
    save : path, optional
        A file for the updated fit, which may be `saved`. It is locked from loading to saving, so concurrent
        updates of one file run sequentially.
    output, summary : path, optional
        .csv, .parquet or .xlsx files for the forecast and for the fit summary.
    anomalies : path, optional
        A file for the table of `Fit.anomalies`.
    report : path, optional
        An .html file for the report.
    outside, drift, revisions : path, optional
        Files for the updated fit's tables of those names.
    changes : path, optional
        A file for the table of `UpdatedFit.explain_changes`.
    threads : int, optional
        Number of threads. By default, all cores.
    seed : int
        Random seed.
    **options
        Options of `Fit.update`. After a fit with `duplicates="sum"` or `"mean"`, `overlap` says whether rows
        for a time that already has another value "add" to it or "replace" it.

    Returns
    -------
    Forecast
        Its `fit` is the updated fit.

    Examples
    --------
    >>> import skedast as sk
    >>> import polars as pl
    >>> data = pl.DataFrame({"ds": range(8), "y": [3.0, 5.0, 4.0, 6.0, 5.0, 7.0, 6.0, 8.0]})
    >>> sk.update(sk.Naive().fit(data[:6]), data[6:], 1).to_polars()["mean"].round(1).to_list()
    [8.0]
    """
    request = validate_request(
        horizon,
        levels,
        seed,
        total,
        risk,
        split,
        total_steps,
        quantiles,
        split_by,
        aggregate=aggregate,
        weights=weights,
        reconcile=reconcile,
    )
    inputs = [*get_input_paths(new_rows, options), total_steps, weights]
    validate_output_paths(
        [output, summary, anomalies, outside, drift, revisions, changes], inputs=[saved, *inputs], report=report
    )
    save_path = None if save is None else check_save_path(save, inputs)
    with nullcontext() if save_path is None else lock_file(save_path):
        previous = saved if isinstance(saved, Fit) else load(saved)
        if save_path is not None:  # before any output is written
            check_unchanged(previous, check_model_and_save_path(previous.model, save_path))
        fit = update_fit(previous if threads is None else replace(previous, threads=threads), new_rows, **options)
        fit = replace(fit, interval_level=max(request.levels, default=fit.interval_level))
        monitoring_tables: list[TableOutput] = [
            (outside, fit.build_violation_table),
            (drift, fit.build_drift_table),
            (revisions, fit.build_revision_table),
            (changes, partial(fit.build_change_table, request.horizon)),
        ]
        return forecast_and_write(
            fit, request, ForecastOutputPaths(output, summary, report, save, anomalies), monitoring_tables
        )
