"""Options that several commands share. Each is passed to the Python call as a keyword of the same name."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from skedast.catalog import MODELS, TRANSFORMS, VARIANCES
from skedast.errors import ENGINE_UNSUPPORTED_MESSAGE, InputError

Command = Callable[..., None]


def make_option(kind: Any, metavar: str, help_text: str, *names: str) -> Any:
    return Annotated[kind | None, typer.Option(*names, metavar=metavar, help=help_text, show_default=False)]


FileArgument = Annotated[
    str, typer.Argument(metavar="FILE", help="CSV, Excel, JSON Lines, Parquet or a Parquet directory; - for a pipe.")
]
HorizonOption = Annotated[int, typer.Option(metavar="STEPS", help="How many steps to forecast.")]

OPTIONS = {
    "model": make_option(
        str,
        "NAME",
        f"{', '.join(MODELS)}; or a hybrid such as ets+trees. Default: auto. "
        'Settings go in brackets: "ets(form=MAdM)".',
    ),
    "transform": make_option(str, "NAMES", f"{', '.join(TRANSFORMS)} or none; several, in order, with commas."),
    "variance": make_option(
        str,
        "NAME",
        f'A model of the errors\' variance: {", ".join(VARIANCES)}. Settings go in brackets: "garch(season=true)".',
    ),
    "family": make_option(str, "NAME", "normal or student; for spline and bart also poisson, negbin or gamma."),
    "mean": make_option(str, "FORMULA", 'Such as "trend + season(7) + x". Default: trend, seasons, covariates.'),
    "dispersion": make_option(str, "FORMULA", "The formula for the dispersion; 1 for a constant."),
    "method": make_option(str, "NAME", "For spline: laplace (the default), or nuts for exact draws."),
    "priors": make_option(str, "effect=2", "Prior standard deviations of effect, trend, season, curve or dispersion."),
    "chains": make_option(int, "COUNT", "How many chains to sample. Default: 4."),
    "warmup": make_option(int, "COUNT", "Draws that each chain discards first."),
    "draws": make_option(int, "COUNT", "Draws that each chain keeps."),
    "components": make_option(str, "FILE", "A file for the trend, seasons, covariates' parts and dispersion."),
    "returns": make_option(str, "KIND", "The values are prices: use their log or simple returns."),
    "levels": make_option(str, "80,95", "Interval levels, in percent."),
    "total": make_option(bool, "", "A row per series, for the sum over the horizon.", "--total"),
    "split": make_option(bool, "", "Add the mean's baseline, and the known covariates' effect.", "--split"),
    "total_steps": make_option(
        str, "STEPS", "A row per series, for the sum over the first steps: a number, or a file of ids and lead times."
    ),
    "quantiles": make_option(str, "0.5,0.95", "Add a column q_P for each probability, such as a service level."),
    "split_by": make_option(str, "covariate", "Add the mean's baseline, and the effect of each known covariate."),
    "aggregate": make_option(  # a list, since a repeated str option would silently keep its last value
        list[str], "COLUMNS", "Forecast the sum of each group of series, by id columns or static covariates; or all."
    ),
    "weights": make_option(str, "FILE", "Forecast a weighted sum, such as a portfolio: a file of ids and weights."),
    "reconcile": make_option(bool, "", "Adjust the series toward direct forecasts of their sums.", "--reconcile"),
    "risk": make_option(str, "99", "Levels, in percent, of value at risk and expected shortfall."),
    "output": make_option(
        str,
        "FILE",
        "A .csv, .parquet or .xlsx file. Without it: a table on a terminal, CSV in a pipe.",
        "--output",
        "-o",
    ),
    "report": make_option(str, "FILE", "An .html file for a self-contained page: the summary, charts and tables."),
    "summary": make_option(str, "FILE", "A file for each series' model, parameters and status."),
    "anomalies": make_option(str, "FILE", "A file for the dates that auto treats as outliers or level shifts."),
    "save": make_option(str, "FILE", "A file for the fit, which `skedast update` and sk.load read."),
    "outside": make_option(str, "FILE", "A file for the new values that fell outside their widest interval."),
    "drift": make_option(str, "FILE", "A file for whether each series has drifted enough to refit."),
    "revisions": make_option(str, "FILE", "A file for the earlier values that the new rows changed."),
    "changes": make_option(str, "FILE", "A file for each forecast's change, from new data and from future covariates."),
    "windows": make_option(int, "COUNT", "How many past origins to forecast from. Default: 5."),
    "step": make_option(int, "STEPS", "The distance between origins. Default: the horizon."),
    "sliding": make_option(int, "STEPS", "Fit on only this many of the latest steps. Default: all."),
    "metric": make_option(
        str, "NAME", "The ranking metric: sql (the default), wape, mase, msis, mae, rmse, mape, smape or crps."
    ),
    "sample": make_option(int, "COUNT", "Use only this many series, taken at random."),
    "by": make_option(
        str,
        "GROUPS",
        "Score by series, window, step, regime, or id or static columns.",
    ),
    "weighting": make_option(str, "RULE", "The weight of each series in the scores: equal (the default) or volume."),
    "forecasts": make_option(str, "FILE", "A file for the best model's forecasts, beside the actual values."),
    "id": make_option(str, "COLUMNS", "The columns that identify a series."),
    "time": make_option(str, "COLUMN", "The column of times."),
    "target": make_option(str, "COLUMNS", "The values. With several columns, each is a series."),
    "known": make_option(str, "COLUMNS", "Covariates that are known ahead."),
    "past": make_option(str, "COLUMNS", "Covariates that are known only for the past."),
    "future": make_option(str, "FILE", "Covariates over the horizon. Its columns count as --known."),
    "signs": make_option(str, "price=negative", "The direction of known covariates' effects: negative or positive."),
    "static": make_option(str, "COLUMNS", "Covariates with one value for each series, for pooled models."),
    "holidays": make_option(str, "REGION", "Holidays of a country or region, such as US or DE-BY, as covariates."),
    "events": make_option(str, "FILE", "Your own days, past and future, with optional names, as covariates."),
    "out_of_stock": make_option(str, "COLUMN", "A flag that is 1, true or yes where sales were limited by a stockout."),
    "in_stock": make_option(str, "COLUMN", "The opposite flag, or the stock level: 0, false or no marks a stockout."),
    "stockouts": make_option(str, "FILE", "Out-of-stock periods: the id columns, and a date or a start and an end."),
    "stamp": make_option(str, "SIDE", "Whether a week's or a quarter's date marks its start or its end."),
    "season": make_option(str, "7,365.25", "Seasonal periods in steps, or 1 for none. Default: the calendar's."),
    "ceiling": make_option(str, "NUMBER", "An upper bound of the forecasts, or none. Default: inferred by series."),
    "duplicates": make_option(str, "RULE", "Merge rows with the same time by sum, mean, first or last."),
    "overlap": make_option(str, "RULE", "For a time that already has a sum or a mean: add the rows, or replace it."),
    "absent": make_option(str, "RULE", "What a time with no row means: missing or zero."),
    "missing": make_option(str, "CODES", "Sentinel numbers for a missing value, or none. Default: detected."),
    "timezone": make_option(
        str, "ZONE", "The zone of the file's clock times, such as Europe/Berlin or +05:30; UTC,Asia/Tokyo converts."
    ),
    "time_format": make_option(str, "FORMAT", "How times are written, such as %d/%m/%Y, excel or number."),
    "decimal": make_option(str, "MARK", "The decimal mark, point or comma, where 1,204 could be read either way."),
    "dash": make_option(str, "RULE", "What a dash in place of a number means: missing (the default) or zero."),
    "sheet": make_option(str, "NAME", "A workbook's sheet, by name or number. Default: the first full one."),
    "encoding": make_option(str, "NAME", "The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252."),
    "separator": make_option(str, "MARK", "What separates a text file's columns: a character, tab or space."),
    "resample": make_option(
        str, "PERIOD", "Aggregate rows by hour, day, week, month, quarter, year, 15min, or a number of steps."
    ),
    "how": make_option(str, "RULE", "How --resample aggregates: sum (the default), mean, min, max, first or last."),
    "impute": make_option(
        str, "METHOD", "Fill missing values, before any resampling: linear, seasonal, forward, mean or zero."
    ),
    "threads": make_option(int, "COUNT", "Default: all cores. Results do not depend on it."),
    "engine": make_option(
        str, "NAME", "ray, here or at RAY_ADDRESS; or local, to fit in one piece. Default: here, in blocks."
    ),
    "seed": make_option(int, "NUMBER", "The seed of any sampling. Default: 0."),
}
FORECAST_OUTPUT_OPTIONS = (
    "levels",
    "quantiles",
    "aggregate",
    "weights",
    "reconcile",
    "total",
    "total_steps",
    "risk",
    "split",
    "split_by",
    "output",
    "report",
    "summary",
    "anomalies",
)
READ_OPTIONS = [
    "id",
    "time",
    "target",
    "known",
    "past",
    "static",
    "signs",
    "holidays",
    "events",
    "out_of_stock",
    "in_stock",
    "stockouts",
    "stamp",
    "season",
    "ceiling",
    "duplicates",
    "absent",
    "resample",
    "how",
    "missing",
    "timezone",
    "time_format",
    "decimal",
    "dash",
    "sheet",
    "encoding",
    "separator",
]


def add_shared_options(*names: str) -> Callable[[Command], Command]:
    """Declare shared options in place of a command's **options, which receives those that were set."""

    def decorate(command: Command) -> Command:
        def run_with_options(**values: Any) -> None:
            if "engine" not in names and str(values.pop("engine") or "local").lower() != "local":
                raise InputError(f"{ENGINE_UNSUPPORTED_MESSAGE} Omit --engine.")
            command(**{name: value for name, value in values.items() if value is not None})

        *own_parameters, _ = inspect.signature(command).parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        shared_parameters = [inspect.Parameter(name, kind, default=None, annotation=OPTIONS[name]) for name in names]
        if "engine" not in names:  # accept it, to raise a specific error
            hidden = Annotated[str | None, typer.Option(hidden=True)]
            shared_parameters.append(inspect.Parameter("engine", kind, default=None, annotation=hidden))
        run_with_options.__doc__ = command.__doc__
        run_with_options.__annotations__ = {
            parameter.name: parameter.annotation for parameter in own_parameters + shared_parameters
        }
        run_with_options.__signature__ = inspect.Signature(own_parameters + shared_parameters)  # type: ignore[attr-defined]
        return run_with_options

    return decorate
