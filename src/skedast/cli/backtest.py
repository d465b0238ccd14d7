"""`skedast backtest`."""

import sys
from typing import Annotated, Any

import typer

from skedast.cli.cache_warmup import spawn_cache_warmup
from skedast.cli.display import print_message, print_table, print_written_paths
from skedast.cli.options import READ_OPTIONS, FileArgument, HorizonOption, add_shared_options, make_option
from skedast.cli.progress import show_progress

EXAMPLES = """\b
Examples:
  skedast backtest sales.csv --horizon 28
  skedast backtest sales.csv --horizon 28 --model "ets,theta(2),ets --transform log" --by step
  skedast backtest sales.csv --horizon 7 --model arima --windows 20 --sliding 365 --no-refit
  skedast backtest prices.csv --horizon 1 --returns log --windows 1000 --no-refit --risk 99
"""
ModelsOption = make_option(
    str,
    "NAMES",
    'Comma-separated models, each with any settings and remedy: "ets(form=MAdM),arima --transform log". '
    "Default: the models and remedies that suit the data.",
)
AggregateOption = make_option(
    list[str], "COLUMNS", "Also score the sums by these id or static columns, or of all. Repeat it for each level."
)
RefitOption = Annotated[
    bool, typer.Option("--refit/--no-refit", help="Fit at every origin; or at the first, and then only update.")
]


@add_shared_options(
    *("transform", "variance", "family", "returns", "windows", "step", "sliding", "metric", "weighting"),
    *("sample", "levels", "risk", "by", "output", "report", "forecasts", "future", *READ_OPTIONS, "threads", "seed"),
)
def run_command(
    file: FileArgument,
    horizon: HorizonOption,
    model: ModelsOption = None,  # type: ignore[valid-type]
    aggregate: AggregateOption = None,  # type: ignore[valid-type]
    refit: RefitOption = True,
    **options: Any,
) -> None:
    """Rank models and remedies by their forecasts from past origins.

    Naive and seasonal naive are always included. A terminal gets the main scores; a pipe or --output
    gets all. The best model, and the options that reproduce it, go to standard error.
    """
    with show_progress(options.get("threads"), while_compiling=spawn_cache_warmup(model, options)):
        from skedast.api.backtesting import backtest
        from skedast.evaluation.model_comparison import select_primary_columns

        result = backtest(file, model, horizon, aggregate=aggregate or None, refit=refit, **options)
    print_message(f"Read {result.panel.describe()}.", f"{result.describe()}.", *result.notes)
    if "output" not in options and "risk" in options:
        print_table(result.build_risk_table(), result.panel.calendar.zone)
    elif "output" not in options:
        table = result.to_polars(options.get("by", "model"))
        print_table(
            select_primary_columns(table, result.metric) if sys.stdout.isatty() else table, result.panel.calendar.zone
        )
    print_written_paths(options)
    print_message(result.explain())
