"""`skedast forecast`."""

from typing import Any

from skedast.cli.display import describe_input, print_message, print_table, print_table_chunks, print_written_paths
from skedast.cli.options import FORECAST_OUTPUT_OPTIONS, READ_OPTIONS, FileArgument, HorizonOption, add_shared_options
from skedast.cli.progress import show_progress

EXAMPLES = """\b
Examples:
  skedast forecast sales.csv --horizon 28
  skedast forecast sales.csv --horizon 28 --model ets --transform log --levels 50,90
  skedast forecast sales.csv --horizon 28 --total-steps lead_times.csv --quantiles 0.95
  skedast forecast sales.csv --horizon 28 --aggregate store
  skedast forecast prices.csv --horizon 10 --returns log --model gjr --family student --risk 99
  skedast forecast sales.csv --horizon 28 --future plan.csv --output forecast.parquet
"""


@add_shared_options(
    "model",
    "transform",
    "variance",
    "family",
    "returns",
    *FORECAST_OUTPUT_OPTIONS,
    "save",
    "future",
    *READ_OPTIONS,
    "threads",
    "seed",
    "engine",
)
def run_command(file: FileArgument, horizon: HorizonOption, **options: Any) -> None:
    """Forecast every series in a file, with intervals.

    Columns, calendar and seasons are inferred unless options give them, and are reported on
    standard error.
    """
    with show_progress(options.get("threads")):
        from skedast.api.forecasting import forecast
        from skedast.distributions.forecast import Forecast

        if not {"save", "report", "anomalies", "split", "split_by", "reconcile"} & set(options):
            options.setdefault("engine", "blocks")
        result: Any = forecast(file, horizon, **options)
        is_in_memory = isinstance(result, Forecast)
        frame = result.to_polars() if is_in_memory and "output" not in options else None
    print_message(f"Read {describe_input(result)}.", *result.notes)
    print_written_paths(options)
    if frame is not None:
        print_table(frame, result.panel.calendar.zone)
    elif "output" not in options:
        print_table_chunks(result.table.iter_text_frames(result.zone), result.table.row_count)
