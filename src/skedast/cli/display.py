"""Print results to standard output, and messages to standard error."""

import math
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from skedast.cli.flag_names import translate_keywords

if TYPE_CHECKING:
    import polars as pl

MAX_DISPLAYED_ROWS = 500
SIGNIFICANT_DIGITS = 4
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a name from a file cannot control the terminal."""
    return CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def print_message(*lines: str) -> None:
    for line in lines:
        print(escape_control_characters(translate_keywords(line)), file=sys.stderr)


def print_written_paths(options: Mapping[str, Any]) -> None:
    names = (
        "output",
        "summary",
        "anomalies",
        "forecasts",
        "components",
        "outside",
        "drift",
        "revisions",
        "changes",
        "report",
        "save",
    )
    print_message(*(f"Wrote {options[name]}." for name in names if name in options))


def print_table(frame: pl.DataFrame, zone: str | None = None) -> None:
    """Print an aligned table on a terminal, and otherwise CSV at full precision."""
    from skedast.io.files.writing import format_times_and_ids

    print_table_chunks([format_times_and_ids(frame, zone)], len(frame))


def print_table_chunks(frames: Iterable[pl.DataFrame], row_count: int) -> None:
    """Print `frames`, whose times are already formatted, as one table of `row_count` rows."""
    if not sys.stdout.isatty():
        from skedast.io.files.writing import write_csv

        write_csv(frames, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    remaining_frames = iter(frames)
    displayed = next(remaining_frames)
    while len(displayed) < min(row_count, MAX_DISPLAYED_ROWS):
        displayed = displayed.vstack(next(remaining_frames))
    print("\n".join(_format_aligned_rows(displayed.head(MAX_DISPLAYED_ROWS))))
    if row_count > MAX_DISPLAYED_ROWS:
        print_message(
            f"These are the first {MAX_DISPLAYED_ROWS} of {row_count:,} rows. For all, use --output or a pipe."
        )


def _format_aligned_rows(frame: pl.DataFrame) -> list[str]:
    from rich.cells import cell_len

    columns = []
    for column in frame:
        cells = _format_float_column(column) if column.dtype.is_float() else column.cast(str).fill_null("").to_list()
        cells = [escape_control_characters(re.sub(r"\s", " ", cell)) for cell in (column.name, *cells)]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        paddings = (" " * (width - cell_len(cell)) for cell in cells)
        is_right_aligned = column.dtype.is_numeric()
        columns.append(
            [
                padding + cell if is_right_aligned else cell + padding
                for padding, cell in zip(paddings, cells, strict=True)
            ]
        )
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _format_float_column(column: pl.Series) -> list[str]:
    """Format every value with the decimals that give the first decile SIGNIFICANT_DIGITS digits."""
    magnitudes = column.filter(column.is_finite() & (column != 0)).abs()
    first_decile = magnitudes.quantile(0.1) or 1.0
    decimals = max(SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(first_decile)), 0)
    is_extreme = decimals > 8 or (magnitudes > 1e15).any()
    format_spec = f".{SIGNIFICANT_DIGITS}g" if is_extreme else f",.{decimals}f"
    return ["" if value is None else format(value, format_spec) for value in column]


def describe_input(result: Any) -> str:
    """Describe the series that were read for a forecast, which may be an aggregate or in blocks."""
    from skedast.distributions.aggregation.aggregate import AggregateSource
    from skedast.distributions.forecast import Forecast

    if isinstance(result, Forecast) and isinstance(result.fit, AggregateSource):
        return describe_input(result.fit.series_forecast)
    return str((result.panel if isinstance(result, Forecast) else result).describe())
