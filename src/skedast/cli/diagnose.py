"""`skedast diagnose`."""

import sys
from typing import Annotated, Any

import typer

from skedast.cli.display import escape_control_characters, print_message, print_table, print_written_paths
from skedast.cli.options import READ_OPTIONS, FileArgument, add_shared_options, make_option
from skedast.cli.progress import show_progress

EXAMPLES = """\b
Examples:
  skedast diagnose sales.csv
  skedast diagnose sales.csv --target sales --known price --output diagnosis.csv
  skedast diagnose sales.csv --check --horizon 28
  skedast diagnose prices.csv --returns log
"""
CheckOption = Annotated[bool, typer.Option("--check", help="Backtest ETS with and without each remedy.")]
CheckHorizonOption = make_option(int, "STEPS", "How many steps the check forecasts.")


@add_shared_options("returns", "windows", "output", "report", *READ_OPTIONS, "threads")
def run_command(
    file: FileArgument,
    check: CheckOption = False,
    horizon: CheckHorizonOption = None,  # type: ignore[valid-type]
    **options: Any,
) -> None:
    """Classify each series' mean and variance, and recommend a transform or variance model.

    A terminal gets a text summary. A pipe or --output gets a row per series, with every test's
    statistics, and the summary goes to standard error.
    """
    with show_progress(options.get("threads")):
        from skedast.api.diagnostics import diagnose

        result = diagnose(file, check=check, horizon=horizon, **options)
    print_message(f"Read {result.panel.describe()}.", *result.panel.notes, "")
    if sys.stdout.isatty():
        print(escape_control_characters(result.explain()))
    else:
        print_message(result.explain())
        if "output" not in options:
            print_table(result.to_polars(), result.panel.calendar.zone)
    print_written_paths(options)
