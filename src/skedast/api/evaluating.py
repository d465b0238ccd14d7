"""`evaluate`: score given forecasts against actual values."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any, Unpack

import numpy as np
import polars as pl

from skedast.catalog import MODELS
from skedast.core.fit import Fit
from skedast.data.panel import Panel
from skedast.distributions.forecast import Forecast
from skedast.errors import InputError, make_unknown_name_error, rename_keywords
from skedast.evaluation.actual_values import join_history
from skedast.evaluation.backtest_splits import WEIGHTINGS
from skedast.evaluation.evaluation import Evaluation, run_evaluation
from skedast.evaluation.forecast_tables import ModelForecasts, read_forecast_table
from skedast.evaluation.loss_aggregation import GROUPINGS
from skedast.evaluation.model_comparison import resolve_grouping
from skedast.evaluation.scores import LOSS_NAMES, PROBABILITIES
from skedast.evaluation.table_run import list_interval_levels
from skedast.io.files.writing import PathLike, validate_output_paths, write_tables
from skedast.io.read_options import ColumnNamesLike, DataLike, ReadOptions, parse_column_names, validate_option_names
from skedast.io.reader import read
from skedast.io.table_readers import FileOptions, read_table
from skedast.numerics.threads import use_threads
from skedast.validation import validate_choice

type ForecastsLike = Forecast | DataLike

GENERIC_NAMES = ("value", "forecast", "y")  # of a column; the file's name is a better label


def evaluate(
    forecasts: ForecastsLike | Iterable[ForecastsLike] | Mapping[str, ForecastsLike],
    actuals: DataLike,
    history: DataLike = None,
    by: ColumnNamesLike | None = None,
    *,
    models: ColumnNamesLike | None = None,
    metric: str | None = None,
    weighting: str = "equal",
    forecast_sheet: str | int | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Evaluation:
    """Score forecasts from any source against the actual values, on the rows that all of them have.

    Parameters
    ----------
    forecasts : Forecast, path or DataFrame, or a list or dict of them
        A table has ids, times and a numeric column per model, or is wide. Intervals are columns such as `lo_95` or
        `Model-lo-95`, and origins a column `origin` or `cutoff`. Dict keys are labels.
    actuals : path, DataFrame or Panel
        The actual values, in any form that `read` accepts.
    history : path, DataFrame or Panel, optional
        The values before the forecasts, which the scaled scores need, unless `actuals` includes them.
    by : str or list of str, optional
        Score by "series", "window", "step" or "regime", or by these columns of `actuals` or `history`.
    models : str or list of str, optional
        The models to score. By default, all.
    metric : str, optional
        Loss that ranks the models. By default "sql" if every model has it, and otherwise "wape".
    weighting : {"equal", "volume"}
        The weight of a series in an average over series. Its volume is the sum of its scored absolute values.
    forecast_sheet : str or int, optional
        The sheet of the forecasts in a workbook.
    output : path, optional
        A .csv, .parquet or .xlsx file for the scores.
    report : path, optional
        An .html file for the report.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`, for `actuals` and `history`. `decimal`, `dash` and `time_format` apply to `forecasts` too.

    Returns
    -------
    Evaluation
        Its `to_frame` has a row per model, or per model and group.

    Examples
    --------
    >>> import skedast as sk
    >>> values = [2.0 * t + t % 2 for t in range(40)]
    >>> forecasts = {model: sk.forecast(values[:35], 5, model=model) for model in ("naive", "drift")}
    >>> sk.evaluate(forecasts, values[35:], history=values[:35]).best
    'drift'
    """
    validate_option_names(options)
    metric = None if metric is None else validate_choice("metric", metric, LOSS_NAMES)
    weighting, by = validate_choice("weighting", weighting, WEIGHTINGS), "model" if by is None else by
    sources = _list_sources(forecasts)
    validate_output_paths([output], inputs=[actuals, history, *(source for _, source in sources)], report=report)
    layouts = [source.panel.layout for _, source in sources if isinstance(source, Forecast)]
    actual_panel = _read_values(actuals, "actuals", by, options, layouts[0].target if layouts else ())
    history_panel = (
        None if history is None else _read_values(history, "history", by, options, actual_panel.layout.target)
    )
    if history_panel is not None and isinstance(actuals, np.ndarray | list | tuple | pl.Series):
        actual_panel = _assign_dates_after_history(actual_panel, history_panel)
    absent_rules = [item.layout.read_settings.absent for item in (actual_panel, history_panel) if item is not None]
    panel, is_actual = join_history(actual_panel, history_panel, "zero" in absent_rules)
    resolve_grouping(panel, by)  # to raise before any work

    file_options = FileOptions(forecast_sheet, decimal=options.get("decimal"), dash=options.get("dash"))
    labeled: dict[str, ModelForecasts] = {}
    notes, levels = [], set[float]()
    for index, (key, source) in enumerate(sources):
        name = "the forecasts" if len(sources) == 1 else f"the forecasts {index + 1 if key is None else key!r}"
        with rename_keywords(sheet="forecast_sheet"):
            table = read_table(_build_forecast_frame(source), name, file_options, "forecasts")
        table_models, table_notes = read_forecast_table(table, panel, is_actual)
        notes += table_notes
        for model in table_models:
            label = _derive_label(key, source, model.name, len(table_models), panel)
            labeled[f"{label} ({key or index + 1})" if label in labeled else label] = model
            levels.update(source.levels if isinstance(source, Forecast) else list_interval_levels(list(model.values)))
    with use_threads(threads):
        result = run_evaluation(panel, _select_models(labeled, models), sorted(levels), metric, weighting)
    result = replace(result, extra_notes=(*notes, *result.extra_notes), by=by)
    write_tables((output, result.to_polars), zone=panel.calendar.zone)
    if report is not None:
        result.report(report)
    return result


def _list_sources(forecasts: Any) -> list[tuple[str | None, ForecastsLike]]:
    """Return each table or `Forecast`, with its dict key if it has one."""
    sources: list[tuple[str | None, ForecastsLike]] = [(None, forecasts)]
    if isinstance(forecasts, Mapping):
        sources = [(str(key), source) for key, source in forecasts.items()]
    elif isinstance(forecasts, list | tuple):
        sources = [(None, source) for source in forecasts]
    if not sources:
        raise InputError(f"`forecasts` must have at least one table or Forecast, got {forecasts!r}.")
    return sources


def _read_values(
    data: DataLike, keyword: str, by: ColumnNamesLike, options: ReadOptions, default_targets: Iterable[str]
) -> Panel:
    """Read `data`, with the columns that `by` names as static covariates unless they are ids."""
    if isinstance(data, Panel):
        return read(data, season=options.get("season"), resample=options.get("resample"), how=options.get("how"))
    table = read_table(data, f"the {keyword}", FileOptions.from_options(options), keyword)
    targets = list(default_targets)
    if options.get("target") is None and len(targets) == 1 and table.find_column(targets[0]):
        options = options | ReadOptions(target=targets)
    static = [name for name in parse_column_names(table, options.get("static")) or () if table.find_column(name)]
    panel = read(table, **options | ReadOptions(static=static))
    names = [table.find_column(name) for name in parse_column_names(table, by) or () if name not in GROUPINGS]
    if added := [name for name in names if name and name not in (*panel.layout.id, panel.layout.time, *static)]:
        return read(table, **options | ReadOptions(static=[*static, *added]))
    return panel


def _assign_dates_after_history(actuals: Panel, history: Panel) -> Panel:
    """Return `actuals`, which have no times, dated after `history`, unless they start by repeating it."""
    is_repeated = np.array_equal(actuals.values[: len(history.values)], history.values, equal_nan=True)
    starts = history.starts[:1] if is_repeated else history.ends[:1] + actuals.starts
    return replace(actuals, calendar=history.calendar, starts=starts)


def _build_forecast_frame(source: ForecastsLike) -> DataLike:
    """Return a `Forecast` as a table with every quantile that the scores need, and any other source unchanged."""
    if not isinstance(source, Forecast):
        return source
    if source.joint.step_count < source.horizon:
        raise InputError("`forecasts` has a total over several steps. Pass the forecast of each step.")
    return replace(source, risk=(), is_split=False, probabilities=tuple(PROBABILITIES.tolist())).to_polars()


def _derive_label(key: str | None, source: ForecastsLike, name: str, model_count: int, panel: Panel) -> str:
    """Return the label of the model `name`, which is one of `model_count` in `source`, whose dict key is `key`."""
    if name and model_count > 1:
        return name
    if key is not None:
        return key
    if name and name.casefold() not in (*GENERIC_NAMES, *map(str.casefold, panel.layout.target)):
        return name
    if isinstance(source, Forecast):
        class_name = type(source.fit.model).__name__ if isinstance(source.fit, Fit) else None
        return next((model for model in MODELS if MODELS[model] == class_name), "skedast")
    return PurePath(source).stem if isinstance(source, str | os.PathLike) and source != "-" else name or "forecast"


def _select_models(models: Mapping[str, ModelForecasts], names: ColumnNamesLike | None) -> Mapping[str, ModelForecasts]:
    if names is None:
        return models
    if isinstance(names, str):
        names = [names] if names in models else [name.strip() for name in names.split(",")]
    for name in (names := list(names)) or [""]:
        if name not in models:
            raise make_unknown_name_error("model", name, models, "models")
    return {name: models[name] for name in names}
