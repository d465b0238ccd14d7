"""`skedast evaluate`."""

import sys
from typing import Annotated, Any

import typer

from skedast.cli.display import print_message, print_table, print_written_paths
from skedast.cli.options import READ_OPTIONS, add_shared_options, make_option
from skedast.cli.progress import show_progress

EXAMPLES = """\b
Examples:
  skedast evaluate plan.xlsx sales.csv
  skedast evaluate plan.xlsx forecast.csv june.csv --history sales.csv --by brand --weighting volume
"""
COVARIATE_OPTIONS = ("known", "past", "signs", "holidays", "events", "stamp")

ForecastsArgument = Annotated[
    list[str], typer.Argument(metavar="FORECASTS...", help="Files with ids, times and a column per model; or wide.")
]
ActualsArgument = Annotated[str, typer.Argument(metavar="ACTUALS", help="A file of the actual values; - for a pipe.")]
HistoryOption = make_option(str, "FILE", "The values before the forecasts, for the scaled scores.")
SheetOption = make_option(str, "NAME", "The sheet of FORECASTS, by name or number.")
ModelsOption = make_option(str, "NAMES", "The models to score. Default: all.")
MetricOption = make_option(str, "NAME", "The ranking metric. Default: sql if every model has it, and otherwise wape.")


@add_shared_options(
    *("by", "weighting", "output", "report"),
    *(name for name in READ_OPTIONS if name not in COVARIATE_OPTIONS),
    "threads",
)
def run_command(
    forecasts: ForecastsArgument,
    actuals: ActualsArgument,
    history: HistoryOption = None,  # type: ignore[valid-type]
    forecast_sheet: SheetOption = None,  # type: ignore[valid-type]
    models: ModelsOption = None,  # type: ignore[valid-type]
    metric: MetricOption = None,  # type: ignore[valid-type]
    **options: Any,
) -> None:
    """Score forecasts from any source against the actual values.

    All models are scored on the rows that they share. A terminal gets the main scores; a pipe or --output
    gets all. The options for reading a file apply to ACTUALS and --history.
    """
    with show_progress(options.get("threads")):
        from skedast.api.evaluating import evaluate
        from skedast.evaluation.model_comparison import select_primary_columns

        result = evaluate(
            forecasts, actuals, history, models=models, metric=metric, forecast_sheet=forecast_sheet, **options
        )
    print_message(f"Read {result.panel.describe()}.", f"{result.describe()}.", *result.notes)
    if "output" not in options:
        table = result.to_polars()
        print_table(
            select_primary_columns(table, result.metric) if sys.stdout.isatty() else table, result.panel.calendar.zone
        )
    print_written_paths(options)
    print_message(result.explain())
