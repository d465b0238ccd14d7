"""`backtest`: rank models by rolling-origin evaluation."""

from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from skedast.analysis.returns import apply_returns_option
from skedast.api.candidate_models import ModelsLike, build_candidates, select_default_models
from skedast.core.registry import TransformsLike, apply_seed
from skedast.core.variance.model import Variance
from skedast.data.covariate_plausibility import validate_covariate_history
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.series_hash import sample_uniforms
from skedast.distributions.forecast import DEFAULT_SEED, validate_seed
from skedast.distributions.interval_levels import DEFAULT_LEVELS, LevelsLike, validate_levels, validate_risk_levels
from skedast.errors import InputError
from skedast.evaluation.backtest import Backtest, run_backtest
from skedast.evaluation.backtest_splits import WEIGHTINGS, BacktestConfig
from skedast.evaluation.hierarchy import HierarchyLike, parse_hierarchy
from skedast.evaluation.model_comparison import resolve_grouping
from skedast.evaluation.risk import validate_one_step_horizon
from skedast.evaluation.scores import LOSS_NAMES, MetricSet
from skedast.io.files.writing import PathLike, get_input_paths, validate_output_paths, write_tables
from skedast.io.read_options import ColumnNamesLike, DataLike, ReadOptions
from skedast.io.reader import read
from skedast.validation import validate_choice, validate_integer

DEFAULT_WINDOWS = 5
# The default comparison fits about 12 models, so it samples series up to this many values in total.
TARGET_SAMPLE_VALUES, MIN_SAMPLE_SERIES = 200_000, 50


def backtest(
    data: DataLike,
    models: ModelsLike | None = None,
    horizon: int | None = None,
    *,
    model: ModelsLike | None = None,
    transform: TransformsLike = None,
    variance: str | Variance | None = None,
    family: str | None = None,
    returns: str | None = None,
    windows: int = DEFAULT_WINDOWS,
    step: int | None = None,
    sliding: int | None = None,
    refit: bool = True,
    metric: str = "sql",
    weighting: str = "equal",
    aggregate: HierarchyLike | None = None,
    sample: int | None = None,
    levels: LevelsLike = DEFAULT_LEVELS,
    risk: LevelsLike | None = None,
    by: ColumnNamesLike = "model",
    output: PathLike | None = None,
    report: PathLike | None = None,
    forecasts: PathLike | None = None,
    threads: int | None = None,
    seed: int = DEFAULT_SEED,
    **options: Unpack[ReadOptions],
) -> Backtest:
    """Rank models by their forecasts from past origins.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    models : str, Model, or a list or dict of them, optional
        Models to compare; dict keys are labels. The naive baselines are always added. By default, a set of
        models and variance remedies that suit the data.
    horizon : int
        Number of steps to forecast from each origin. Required.
    model : optional
        Another name for `models`.
    transform, variance, family : optional
        As in `forecast`. Applied to every model except the baselines.
    returns : {"log", "simple"}, optional
        Treat the data as prices, and use their returns.
    windows : int
        Number of origins.
    step : int, optional
        Number of steps between origins. By default, `horizon`.
    sliding : int, optional
        Length of a sliding training window, in steps. By default, the window expands.
    refit : bool
        Refit at every origin. If False, fit only at the first.
    metric : str
        Loss that ranks the models. "sql" is the scaled quantile loss.
    weighting : {"equal", "volume"}
        The weight of a series in an average over series. Its volume is the sum of its scored absolute values.
    aggregate : str or list of str, optional
        Levels of a hierarchy whose sums are scored too. Each is "all", or names id columns or static covariates, with
        commas if it crosses several: ["all", "brand", "brand,region"].
    sample : int, optional
        Number of series to sample at random. By default, all series, or about 200,000 values without `models`
        and `aggregate`.
    levels : float or sequence of float
        Interval levels, in percent.
    risk : float or sequence of float, optional
        Value-at-risk levels, in percent. `output` then receives the table of `Backtest.risk`. Requires `horizon=1`.
    by : str or list of str
        Grouping of the table in `output`: "model", "series", "window", "step", "regime", or the names of id columns
        or static covariates.
    output, forecasts : path, optional
        .csv, .parquet or .xlsx files for the losses and for the best model's forecasts.
    report : path, optional
        An .html file for the report.
    threads : int, optional
        Number of threads. By default, all cores.
    seed : int
        Random seed.
    **options
        Options of `read`.

    Returns
    -------
    Backtest
        The ranking, losses and forecasts.

    Examples
    --------
    >>> import skedast as sk
    >>> data = sk.simulate_random_walk(60, drift=5, seed=0)
    >>> sk.backtest(data, ["drift"], horizon=3).to_polars()["model"][0]
    'drift'
    """
    if horizon is None:
        raise InputError("`horizon` is required. Pass the number of steps to forecast, such as `horizon=28`.")
    if models is not None and model is not None:
        raise InputError("`model` is another name for `models`. Pass only one of them.")
    config = BacktestConfig(horizon, windows, horizon if step is None else step, sliding, refit)
    metrics, seed = MetricSet(validate_levels(levels)), validate_seed(seed)
    metric = validate_choice("metric", metric, LOSS_NAMES)
    weighting = validate_choice("weighting", weighting, WEIGHTINGS)
    if risk is not None:
        risk = validate_risk_levels(risk, "risk")
        validate_one_step_horizon(config)
    requested = model if models is None else models
    model_options = {"transform": transform, "variance": variance, "family": family}
    candidates = [] if requested is None else build_candidates(requested, model_options)
    validate_output_paths([output, forecasts], inputs=get_input_paths(data, options), report=report)
    full_panel = apply_returns_option(read(data, **options), returns)
    validate_covariate_history(full_panel)
    resolve_grouping(full_panel, by)  # to raise before any fit
    if sample is None and requested is None and aggregate is None:
        sample = max(TARGET_SAMPLE_VALUES * len(full_panel) // len(full_panel.values), MIN_SAMPLE_SERIES)
    panel = (
        full_panel
        if sample is None
        else _sample_series(full_panel, validate_integer("sample", sample, 1, 10**12), seed)
    )
    hierarchy = [] if aggregate is None else parse_hierarchy(panel, aggregate)
    with_remedies = all(value is None for value in model_options.values())
    are_returns = returns is not None or risk is not None
    candidates = candidates or build_candidates(
        select_default_models(panel, with_remedies=with_remedies, are_returns=are_returns), model_options
    )
    candidates = [candidate._replace(model=apply_seed(candidate.model, seed)) for candidate in candidates]
    if returns is not None:  # otherwise the printed options would forecast the prices
        candidates = [c._replace(options=c.options and f"{c.options} --returns {returns}") for c in candidates]

    result = replace(
        run_backtest(panel, candidates, config, metrics, metric, threads, weighting, hierarchy, seed), by=by
    )
    for run, losses in zip(result.runs, result.losses.models, strict=True):
        if requested is not None and isinstance(run.error, InputError) and losses.has_failed.all():
            raise run.error  # every series failed, so the model's settings are invalid
    if len(panel) < len(full_panel):
        note = f"Sampled {len(panel):,} of {len(full_panel):,} series at random; `sample` sets the number."
        result = replace(result, extra_notes=(note, *result.extra_notes))
    if risk is not None:
        result = replace(result, risk_table=result.build_risk_table(risk))
    build_table = partial(result.to_polars, by) if risk is None else result.build_risk_table
    write_tables((output, build_table), (forecasts, result.build_forecast_table), zone=result.panel.calendar.zone)
    if report is not None:
        result.report(report)
    return result


def _sample_series(panel: Panel, count: int, seed: int) -> Panel:
    return select_series(panel, np.sort(np.argsort(sample_uniforms(panel.id_hashes, seed))[:count]))
