"""`skedast update`."""

from typing import Annotated, Any

import typer

from skedast.cli.display import describe_input, print_message, print_table, print_written_paths
from skedast.cli.options import FORECAST_OUTPUT_OPTIONS, HorizonOption, add_shared_options
from skedast.cli.progress import show_progress

EXAMPLES = """\b
Examples:
  skedast forecast sales.csv --horizon 28 --save sales.skedast
  skedast update sales.skedast yesterday.csv --horizon 28 --save sales.skedast
  skedast update sales.skedast yesterday.csv --horizon 28 --outside alerts.csv --drift drift.csv
"""

SavedFitArgument = Annotated[str, typer.Argument(metavar="SAVED", help="A fit that --save wrote.")]
NewRowsArgument = Annotated[
    str, typer.Argument(metavar="NEW_ROWS", help="A file with the columns of the fitted data; - for a pipe.")
]


@add_shared_options(
    "save",
    *FORECAST_OUTPUT_OPTIONS,
    "outside",
    "drift",
    "revisions",
    "changes",
    "future",
    "out_of_stock",
    "in_stock",
    "stockouts",
    "duplicates",
    "overlap",
    "missing",
    "decimal",
    "dash",
    "sheet",
    "encoding",
    "separator",
    "threads",
    "seed",
)
def run_command(saved: SavedFitArgument, new_rows: NewRowsArgument, horizon: HorizonOption, **options: Any) -> None:
    """Update a saved fit with new rows, and forecast again.

    Parameters stay as they were fitted. Standard error names the new values that fell outside their
    intervals, and the series that have drifted enough to refit. SAVED changes only if --save names it.
    """
    with show_progress(options.get("threads")):
        from skedast.api.updating import update

        result = update(saved, new_rows, horizon, **options)
        frame, notes = None if "output" in options else result.to_polars(), result.notes
    print_message(f"Updated to {describe_input(result)}.", *notes)
    print_written_paths(options)
    if frame is not None:
        print_table(frame, result.panel.calendar.zone)
