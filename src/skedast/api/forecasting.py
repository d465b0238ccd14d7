"""`forecast`: read, fit and forecast in one call."""

from functools import partial
from typing import Any, Unpack

from skedast.analysis.returns import apply_returns_option
from skedast.api.forecast_output import ForecastOutputPaths, forecast_and_write, validate_request
from skedast.core.fit import fit_panel, validate_forecast_size
from skedast.core.model import Model
from skedast.core.registry import TransformsLike, apply_seed, build_model
from skedast.core.variance.model import Variance
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel
from skedast.distributed.engines import resolve_engine
from skedast.distributed.job import ForecastJob
from skedast.distributions.aggregation.request import GroupingLike, WeightsLike
from skedast.distributions.forecast import DEFAULT_SEED, Forecast
from skedast.distributions.interval_levels import DEFAULT_LEVELS, LevelsLike
from skedast.distributions.lead_times import StepsLike
from skedast.distributions.output_options import ProbabilitiesLike
from skedast.io.alignment.new_series import resolve_new_series
from skedast.io.files.writing import PathLike, get_input_paths, validate_output_paths
from skedast.io.read_options import DataLike, ReadOptions, validate_option_names
from skedast.io.reader import read
from skedast.serialization.saving import check_model_and_save_path


def forecast(
    data: DataLike,
    horizon: int,
    *,
    model: str | Model = "auto",
    transform: TransformsLike = None,
    variance: str | Variance | None = None,
    family: str | None = None,
    returns: str | None = None,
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
    output: PathLike | None = None,
    report: PathLike | None = None,
    summary: PathLike | None = None,
    anomalies: PathLike | None = None,
    save: PathLike | None = None,
    threads: int | None = None,
    seed: int = DEFAULT_SEED,
    engine: str | None = None,
    **options: Unpack[ReadOptions],
) -> Forecast | Any:
    """Forecast every series from its own last observation.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    horizon : int
        Number of steps to forecast.
    model : str or Model
        The model, or its name.
    transform : str, Transform or a sequence of them, optional
        Transforms to apply before fitting, and to invert on the forecast.
    variance : str or Variance, optional
        Model of the error variance.
    family : str, optional
        "normal" or "student"; for spline and bart, also "poisson", "negbin" or "gamma".
    returns : {"log", "simple"}, optional
        Treat the data as prices, and use their returns.
    levels : float or sequence of float
        Interval levels, in percent.
    total : bool
        Forecast the sum over the horizon.
    risk : float or sequence of float, optional
        Add the volatility, and the value at risk and expected shortfall at these levels, in percent.
    split : bool
        Add the baseline and the effect of the known covariates.
    total_steps : int, dict, DataFrame or path, optional
        Forecast the sum over this many first steps, such as a lead time. A dict or a table gives each series its own.
    quantiles : float or sequence of float, optional
        Add a column `q_P` for each of these probabilities.
    split_by : {"covariate"}, optional
        Add the baseline, and the effect of each known covariate.
    aggregate : str or list of str, optional
        Forecast the sum of each group of series, as `Forecast.aggregate` does: id columns or static covariates,
        or "all". `total`, `risk` and the other output options then apply to the sums.
    weights : dict, DataFrame or path, optional
        Forecast a weighted sum, such as a portfolio. Series that are not listed have weight 0.
    reconcile : bool
        Adjust the series toward direct forecasts of their sums, as `Forecast.reconcile` does, before any `aggregate`.
    output, summary : path, optional
        .csv, .parquet or .xlsx files for the forecast and for the fit summary.
    anomalies : path, optional
        A file for the table of `Fit.anomalies`.
    report : path, optional
        An .html file for the report.
    save : path, optional
        A file for the fit, which `load` and `update` read.
    threads : int, optional
        Number of threads. By default, all cores.
    seed : int
        Random seed.
    engine : {"local", "blocks", "ray"}, optional
        "blocks" bounds the memory use, and is the default for a large panel with `output`. A Spark DataFrame
        is forecast on Spark.
    **options
        Options of `read`.

    Returns
    -------
    Forecast, BlockForecast or Spark DataFrame
        The "blocks" and "ray" engines return a `BlockForecast`, which has the tables of a `Forecast`. With
        `aggregate` or `weights`, they return a `Forecast`.

    Examples
    --------
    >>> import skedast as sk
    >>> result = sk.forecast([3.0, 5.0, 4.0, 6.0, 5.0, 7.0], 2, model="naive")
    >>> result.to_polars()["mean"].round(1).to_list()
    [7.0, 7.0]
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
    instance = apply_seed(build_model(model, transform, variance, family), request.seed)
    validate_option_names(options)
    paths, inputs = (
        ForecastOutputPaths(output, summary, report, save, anomalies),
        [*get_input_paths(data, options), total_steps, weights],
    )
    engine = resolve_engine(
        engine, data, paths._asdict() | {"split": split or None, "split_by": split_by, "reconcile": reconcile or None}
    )
    validate_output_paths([output, summary, anomalies], inputs=inputs, report=report)
    if save is not None:
        check_model_and_save_path(instance, save, inputs)
    preprocess = partial(_prepare_panel, returns, instance.can_forecast_new_series({}))
    if engine == "local":
        panel = preprocess(read(data, **options))
    else:
        from skedast.distributed.dispatch import dispatch_forecast

        job = ForecastJob(instance, request.horizon, request.levels, request.seed, threads, request.output_options)
        panel = dispatch_forecast(engine, job, request.aggregation, data, options, preprocess, output, summary)
        if not isinstance(panel, Panel):
            return panel
    validate_forecast_size(panel, get_latest_origins(panel), request.horizon)
    request.validate_series(panel)
    return forecast_and_write(fit_panel(instance, panel, threads), request, paths)


def _prepare_panel(returns: str | None, allows_new: bool, panel: Panel) -> Panel:
    return resolve_new_series(apply_returns_option(panel, returns=returns), allows_new)[0]
