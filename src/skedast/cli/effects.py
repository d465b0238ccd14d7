"""`skedast effects`."""

from typing import Any

from skedast.cli.display import print_message, print_table, print_written_paths
from skedast.cli.options import READ_OPTIONS, FileArgument, add_shared_options, make_option
from skedast.cli.progress import show_progress

EXAMPLES = """\b
Examples:
  skedast effects sales.csv --target sales --known spend
  skedast effects sales.csv --target sales --mean "trend + season(7) + add(spend)" --dispersion trend
  skedast effects sales.csv --target sales --known spend --method nuts --components parts.csv
  skedast effects sales.csv --target sales --known spend,price --model bart
"""
ModelOption = make_option(str, "NAME", 'spline (the default) or bart. Settings go in brackets: "bart(trees=50)".')


@add_shared_options(
    "mean",
    "dispersion",
    "family",
    "method",
    "priors",
    "chains",
    "warmup",
    "draws",
    "levels",
    "output",
    "report",
    "components",
    "summary",
    *READ_OPTIONS,
    "threads",
    "seed",
)
def run_command(file: FileArgument, model: ModelOption = None, **options: Any) -> None:  # type: ignore[valid-type]
    """Estimate each covariate's effect on the mean, per unit, with credible intervals.

    The family, and whether each effect is additive or multiplicative, are inferred unless options set them.
    """
    with show_progress(options.get("threads")):
        from skedast.api.effects import effects

        result = effects(file, model=model or "spline", **options)
    print_message(f"Read {result.panel.describe()}.", *result.notes)
    print_written_paths(options)
    if "output" not in options:
        print_table(result.to_polars(), result.panel.calendar.zone)
