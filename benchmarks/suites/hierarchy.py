"""Aggregates compared with hierarchicalforecast, their coverage with promotions, and their memory"""

import numpy as np
import polars as pl

from environments import REFERENCE_ENV
from timing import print_row, run_benchmark

HORIZON, WINDOW_COUNT = 12, 3
PROBABILITIES = np.r_[np.arange(1, 100) / 100, 0.025, 0.975]
LEVELS = [
    [*geography, *purpose]
    for purpose in ([], ["purpose"])
    for geography in ([], ["state"], ["state", "zone"], ["state", "zone", "region"])
]
JUICE_HORIZON = 8
SERIES_COUNT, SERIES_LENGTH, GROUP_COUNT, SCALE_HORIZON = 100_000, 100, 100, 2


def _split_tourism(path, window):
    """Return the history and the test rows of the `window`th year from the end."""
    frame = pl.read_parquet(path)
    times = frame["ds"].unique().sort()[-window * HORIZON :][:HORIZON]
    return frame.filter(pl.col("ds") < times[0]), frame.filter(pl.col("ds").is_in(times.implode()))


def _build_series_names(level):
    """Return an expression for the series' names, as hierarchicalforecast writes them."""
    return pl.concat_str(pl.lit("all"), *level, separator="/").alias("unique_id")


def _load_history(path, window, is_warmup):
    history = _split_tourism(path, window)[0]
    return history.filter(pl.col("zone") == "AA", pl.col("ds").dt.year() > 2008) if is_warmup else history


def make_skedast_job(path, window, is_reconciled):
    import skedast as sk

    histories = {is_warmup: _load_history(path, window, is_warmup) for is_warmup in (True, False)}

    def run_job(is_warmup):
        forecast = sk.forecast(histories[is_warmup], HORIZON, static=LEVELS[-1], threads=1)
        forecast = forecast.reconcile() if is_reconciled else forecast
        frames = [forecast.aggregate(level).quantile(PROBABILITIES) for level in LEVELS[:-1]]
        keys = histories[is_warmup].select("unique_id", *LEVELS[-1]).unique()
        frames.append(forecast.quantile(PROBABILITIES).join(keys, on="unique_id"))
        return pl.concat(
            frame.select(_build_series_names(level), "ds", "^q_.*$")
            for frame, level in zip(frames, LEVELS, strict=True)
        ).to_pandas()

    return run_job


def make_hierarchicalforecast_job(path, window):
    from hierarchicalforecast.core import HierarchicalReconciliation
    from hierarchicalforecast.methods import MinTrace
    from hierarchicalforecast.utils import aggregate
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    histories = {
        is_warmup: _load_history(path, window, is_warmup).drop("unique_id").with_columns(top=pl.lit("all")).to_pandas()
        for is_warmup in (True, False)
    }
    percents = np.round(100 * (2 * PROBABILITIES - 1)).astype(int)
    suffixes = [f"-{'hi' if percent > 0 else 'lo'}-{abs(percent)}" * bool(percent) for percent in percents]

    def run_job(is_warmup):
        sums, summing, tags = aggregate(histories[is_warmup], [["top", *level] for level in LEVELS])
        model = StatsForecast([AutoETS(season_length=12)], freq="MS")
        base = model.forecast(df=sums, h=HORIZON, fitted=True)
        result = HierarchicalReconciliation([MinTrace("mint_shrink")]).reconcile(
            Y_hat_df=base,
            Y_df=model.forecast_fitted_values(),
            S_df=summing,
            tags=tags,
            level=sorted({int(percent) for percent in percents if percent > 0}),
            intervals_method="bootstrap",
        )
        name = "AutoETS/MinTrace_method-mint_shrink"
        names = {name + suffix: f"q_{value:g}" for suffix, value in zip(suffixes, PROBABILITIES, strict=True)}
        return result[["unique_id", "ds", *names]].rename(columns=names)

    return run_job


def _score_levels(forecasts, test):
    """Return each level's CRPS over the level's total, and the coverage of its 95% intervals."""
    scores = []
    for level in LEVELS:
        rows = test.group_by(_build_series_names(level), "ds").agg(pl.col("y").sum())
        rows = rows.join(forecasts.cast({"ds": rows.schema["ds"]}), on=["unique_id", "ds"], how="left")
        errors = rows["y"].to_numpy()[:, None] - rows.select(f"q_{value:g}" for value in PROBABILITIES).to_numpy()
        losses = 2 * np.maximum(PROBABILITIES * errors, (PROBABILITIES - 1) * errors)[:, :-2].mean(axis=1)
        scores.append([losses.sum() / rows["y"].sum(), ((errors[:, -2] >= 0) & (errors[:, -1] <= 0)).mean()])
    return scores


def _compare_on_tourism(path, window_count):
    names = [", ".join(level[-2:] if "purpose" in level else level[-1:]) or "all" for level in LEVELS]
    print_row("Method", "CPU seconds a window", "Scaled CRPS", *(f"Coverage: {name}" for name in names), is_header=True)
    runs = {
        "aggregate": lambda window: run_benchmark(make_skedast_job, path, window, False),
        "reconcile, aggregate": lambda window: run_benchmark(make_skedast_job, path, window, True),
        "hierarchicalforecast": lambda window: run_benchmark(
            make_hierarchicalforecast_job, path, window, environment=REFERENCE_ENV
        ),
    }
    for name, run in runs.items():
        results = {window: run(window) for window in range(1, window_count + 1)}
        scores = np.mean([_score_levels(results[key].frame, _split_tourism(path, key)[1]) for key in results], axis=0)
        seconds = np.mean([result.cpu_seconds for result in results.values()])
        print_row(name, f"{seconds:.1f}", f"{scores[:, 0].mean():.4f}", *scores[:, 1])


def _measure_brand_coverage(path, window_count):
    import skedast as sk

    frame = pl.read_parquet(path).with_columns(brand=pl.col("unique_id").str.split("_").list.last())
    print_row("Orange juice, window from the end", "Series", "95% coverage of brand totals", is_header=True)
    for window in range(1, window_count + 1):
        times = frame["ds"].unique().sort()[-window * JUICE_HORIZON - 1 :][: JUICE_HORIZON + 1]
        is_recent = pl.col("ds").is_in(times.implode()) & pl.col("y").is_not_null()
        rows = frame.filter(pl.col("ds") <= times[-1], is_recent.sum().over("unique_id") == len(times))
        history, test = rows.filter(pl.col("ds") <= times[0]), rows.filter(pl.col("ds") > times[0])
        forecast = sk.forecast(history, JUICE_HORIZON, static="brand", future=test.drop("y", "brand"))
        totals = test.group_by("brand", "ds").agg(pl.col("y").sum())
        totals = totals.join(forecast.aggregate("brand").to_frame(), on=["brand", "ds"])
        print_row(window, len(forecast.panel), totals.select(pl.col("y").is_between("lo_95", "hi_95").mean()).item())


def make_scale_job(count, engine):
    import skedast as sk

    generator, groups = np.random.default_rng(0), np.arange(count) % GROUP_COUNT
    values = generator.normal(size=(count, SERIES_LENGTH))
    values += 0.3 * generator.normal(size=(GROUP_COUNT, SERIES_LENGTH))[groups]
    frame = pl.DataFrame(
        {
            "unique_id": np.repeat(np.arange(count), SERIES_LENGTH),
            "ds": np.tile(np.arange(SERIES_LENGTH), count),
            "y": 100 + values.cumsum(axis=1).ravel(),
            "group": np.repeat(groups, SERIES_LENGTH),
        }
    )
    del values
    options = {"model": "naive", "season": 1, "static": "group", "aggregate": "group", "engine": engine}
    return lambda is_warmup: (
        sk.forecast(frame.head(2 * SERIES_LENGTH) if is_warmup else frame, SCALE_HORIZON, **options)
        .to_frame()
        .to_pandas()
    )


def _measure_scale(count):
    print_row(f"{count:,} series in {GROUP_COUNT} groups", "CPU seconds", "Peak MB", "Mean upper bound", is_header=True)
    for engine in ("local", "blocks"):
        result = run_benchmark(make_scale_job, count, engine)
        print_row(engine, round(result.cpu_seconds), round(result.peak_megabytes), result.frame["hi_95"].mean())


def run_suite(options):
    parts = options.only.split(",") if options.only else ["tourism", "juice", "scale"]
    files = {
        "tourism": ("tasks/tourism_large.parquet", _compare_on_tourism),
        "juice": ("panels/orange_juice.parquet", _measure_brand_coverage),
    }
    for part, (name, run_part) in files.items():
        if part in parts and options.data and (path := options.data.parent / name).is_file():
            run_part(path, 1 if options.quick else WINDOW_COUNT)
        elif part in parts:
            print(f"Skipped: requires --data, with {name} in its parent directory.")
        print()
    if "scale" in parts:
        _measure_scale(SERIES_COUNT // (10 if options.quick else 1))
