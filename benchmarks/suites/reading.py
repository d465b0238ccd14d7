"""Reading a CSV file into a Panel"""

import numpy as np
import polars as pl

from environments import BUILD_DIRECTORY
from timing import print_row, run_benchmark

DAY_COUNT = 1_000


def make_skedast_job(small, large):
    import skedast as sk

    def run_job(is_warmup):
        sk.read(small if is_warmup else large)

    return run_job


def make_polars_job(small, large):
    def run_job(is_warmup):
        pl.read_csv(small if is_warmup else large, try_parse_dates=True)

    return run_job


def run_suite(options):
    row_count = 1_000_000 if options.quick else 10_000_000
    days = pl.Series(np.datetime64("2020-01-01") + np.arange(DAY_COUNT, dtype="m8[D]"))
    stores = pl.Series([f"store_{index}" for index in range(row_count // DAY_COUNT)])
    frame = pl.DataFrame(
        {
            "store": stores.gather(np.arange(row_count) // DAY_COUNT),
            "date": days.gather(np.arange(row_count) % DAY_COUNT),
            "sales": np.random.default_rng(0).gamma(9, 9, row_count).round(2),
        }
    )
    paths = BUILD_DIRECTORY / "reading_small.csv", BUILD_DIRECTORY / "reading.csv"
    frame.head(5 * DAY_COUNT).write_csv(paths[0])
    print_row(f"{row_count:,} rows", "sk.read, s", "polars.read_csv, s", "Ratio", "Peak MB", is_header=True)
    for name, sort_column in {"series by series": "store", "day by day": "date"}.items():
        frame.sort(sort_column, maintain_order=True).write_csv(paths[1])
        result, reference = run_benchmark(make_skedast_job, *paths), run_benchmark(make_polars_job, *paths)
        print_row(
            name, result.seconds, reference.seconds, result.seconds / reference.seconds, f"{result.peak_megabytes:.0f}"
        )
    for path in paths:
        path.unlink()
