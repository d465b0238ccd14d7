"""`skedast tidy`."""

from typing import Any

from skedast.cli.display import print_message, print_table, print_written_paths
from skedast.cli.options import READ_OPTIONS, FileArgument, add_shared_options
from skedast.cli.progress import show_progress

EXAMPLES = """\b
Examples:
  skedast tidy export.xlsx --sheet Sales --output sales.csv
  skedast tidy meter.csv --timezone Europe/Berlin --impute linear --resample day --how sum
  cat sales.csv.gz | skedast tidy -
"""


@add_shared_options("impute", "output", "future", *READ_OPTIONS, "threads")
def run_command(file: FileArgument, **options: Any) -> None:
    """Write a file as it was parsed: series, time, value, then covariates.

    There is a row for every step of each series, with an empty cell for a missing value. What was skipped or
    assumed is reported on standard error.
    """
    with show_progress(options.get("threads")):
        from skedast.api.tidying import read_and_tidy

        panel, frame = read_and_tidy(file, **options)
    print_message(f"Tidied {panel.describe()}.", *panel.notes)
    print_written_paths(options)
    if "output" not in options:
        print_table(frame, panel.calendar.zone)
