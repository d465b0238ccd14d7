"""Write the saved fits that later releases must load, with their forecasts and the fields of their types.

    python tools/save_fixtures.py [PREFIX]

The output directory is tests/serialization/format_N, for the current format. Once a format is released, its
directory never changes. With PREFIX, such as auto, only the fits whose names start with it are written again.
Requires the extras test, mcmc, neural and pretrained.
"""

import json
import sys
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import skedast as sk
from skedast.catalog import MODELS, TRANSFORMS, VARIANCES
from skedast.core.registry import build_model
from skedast.serialization.migrations import FORMAT_VERSION
from skedast.serialization.saving import save_fit_with_forecast
from skedast.serialization.type_registry import get_saved_fields, import_saved_type, list_type_names

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "tests" / "serialization" / f"format_{FORMAT_VERSION}"
LENGTH, HORIZON, START = 63, 3, date(2024, 1, 1)


def make_sales():
    generator, steps = np.random.default_rng(0), np.arange(LENGTH + 2 * HORIZON)
    promo, days = steps % 9 == 4, [START + timedelta(int(step)) for step in steps]
    frames = []
    for name, level in (("north", 60), ("south", 25), ("new", 40)):
        noise = generator.normal(0, 0.05, len(steps))
        sold = level * np.exp(0.2 * np.sin(2 * np.pi * steps / 7) + 0.3 * promo + noise)
        frames.append(pl.DataFrame({"shop": name, "day": days, "sold": sold.round(2), "promo": promo}))
    return pl.concat(frames)


def fit_direct_members():
    """Fit two series whose promotion lift depends on the weekday, so that auto keeps its direct members."""
    generator, steps, frames = np.random.default_rng(0), np.arange(-700, HORIZON), []
    for name in ("north", "south"):
        promo, days = generator.random(len(steps)) < 0.4, np.datetime64(START) + steps.astype("m8[D]")
        sold = 50 + promo * np.where(steps % 7 < 3, 40, -10) + generator.normal(0, 2, len(steps))
        frames.append(pl.DataFrame({"shop": name, "day": days, "sold": sold.round(2), "promo": promo}))
    frame, is_past = pl.concat(frames), pl.col("day") < START
    return sk.Auto().fit(frame.filter(is_past), future=frame.filter(~is_past).drop("sold"))


def make_bounded_series():
    """Return a share near its ceiling of 1, a running total and intermittent demand."""
    generator, days = np.random.default_rng(0), [START + timedelta(step) for step in range(LENGTH)]
    values_by_name = {
        "share": generator.beta(60, 2, LENGTH),
        "total": generator.gamma(4, 5, LENGTH).cumsum(),
        "intermittent": (generator.random(LENGTH) < 0.1) * generator.gamma(20, 5, LENGTH),
    }
    return {name: pl.DataFrame({"day": days, "sold": values.round(3)}) for name, values in values_by_name.items()}


def make_annual_wave():
    generator, steps = np.random.default_rng(0), np.arange(-800, 0)
    sold = 100 + 40 * np.sin(2 * np.pi * steps / 365.25) + generator.normal(0, 2, len(steps))
    return pl.DataFrame({"day": np.datetime64(START) + steps.astype("m8[D]"), "sold": sold.round(2)})


def generate_fits(history, future):
    """Yield a name and a fitting function for each built-in model, and for other fits that cover every saved type."""
    sampler_options = {"chains": 1, "warmup": 20, "draws": 20}
    trees = sk.Trees(rounds=3, leaves=4)
    small_models = {"trees": trees, "bart": sk.BART(trees=3, dispersion_trees=2, **sampler_options)}
    models = {name: small_models.get(name) or build_model(name) for name in MODELS}
    models |= {f"naive_{name}": build_model("naive", name) for name in TRANSFORMS}
    models |= {f"theta_{name}": build_model("theta", variance=name) for name in VARIANCES}
    models |= {
        "nuts": sk.Spline(method="nuts", **sampler_options),
        "xgboost": sk.Trees(learner="xgboost", rounds=3, leaves=4),
        "ets_lstm": sk.ETS().with_residuals(sk.LSTM(lags=3, hidden=2, epochs=1)),
        "garch_diff": sk.GARCH().with_transform(sk.Difference()),
        "constant_variance": sk.ConstantVariance(),
    }
    targets = history.drop("promo")
    for name, model in models.items():
        yield name, partial(model.fit, targets)
    covariate_models = {
        "auto_regression": sk.Auto().with_variance(sk.VarianceRegression()),
        "theta_future": sk.Theta().with_covariates(),
        "ets_trees": sk.ETS().with_residuals(trees),
        "arima_trees": sk.ARIMA().with_residuals(trees),
        "theta_ets": sk.Theta().with_residuals(sk.ETS()),
    }
    for name, model in covariate_models.items():
        yield name, partial(model.fit, history, future=future)
    events = pl.DataFrame({"day": future.filter("promo")["day"].unique().sort()})
    yield "events", partial(sk.Regression().fit, targets, events=events)
    yield "returns", partial(sk.GARCH().fit, sk.returns(targets))
    yield "weekdays", partial(sk.Naive().fit, targets.filter(pl.col("day").dt.weekday() < 6))
    days = pl.date_range(START, START + timedelta(150), eager=True)
    sold = 50 + 100 * (days.dt.day() == 1).to_numpy() + np.random.default_rng(0).normal(0, 2, len(days)).round(2)
    yield "auto_dates", partial(sk.Auto().fit, pl.DataFrame({"day": days, "sold": sold}))
    yield "auto_direct", fit_direct_members
    bounded = make_bounded_series()
    yield "auto_share", partial(sk.Auto().fit, bounded["share"], ceiling=1)
    yield "auto_running_total", partial(sk.Auto().fit, bounded["total"])
    yield "auto_intermittent", partial(sk.Auto().fit, bounded["intermittent"])
    yield "stl_long_season", partial(sk.STL().fit, make_annual_wave())
    stockouts = pl.DataFrame({"shop": "south", "start": START + timedelta(20), "end": START + timedelta(24)})
    yield "stockouts", partial(sk.Naive().fit, targets, stockouts=stockouts)
    months = pl.date_range(START, date(2025, 12, 1), "1mo", eager=True)
    yield "months", partial(sk.Naive().fit, pl.DataFrame({"day": months, "sold": targets["sold"][:24]}))
    period_ends = [date(2022, 1, 29) + timedelta(weeks=int(weeks)) for weeks in np.cumsum([4, 4, 5] * 8)]
    yield "fiscal", partial(sk.Naive().fit, pl.DataFrame({"day": period_ends, "sold": targets["sold"][:24]}))
    yield "fixed_offset", partial(sk.Naive().fit, targets.cast({"day": pl.Datetime}), timezone="+05:30")
    is_new = pl.col("day") >= START + timedelta(LENGTH - 7)
    resampled = sk.Naive().fit(targets.filter(~is_new), resample="day")
    yield "resampled", partial(resampled.update, targets.filter(is_new), duplicates="sum")  # records a batch digest


def main(prefix=""):
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    sales, end = make_sales(), START + timedelta(LENGTH)
    history = sales.filter(pl.col("day") < end, pl.col("shop") != "new")
    rows = sales.filter(pl.col("day").is_between(end - timedelta(14), end + timedelta(HORIZON - 1)))
    forecasts = {}
    for name, fit_model in generate_fits(history, sales.drop("sold")):
        if name.startswith(prefix):
            fit = fit_model()
            fit.save(OUTPUT_DIRECTORY / f"{name}.skedast")
            forecasts[name] = fit.forecast(HORIZON)
    if "updated".startswith(prefix):
        updated = sk.ETS().fit(history.drop("promo")).update(rows)
        forecasts["updated"] = updated.forecast(HORIZON)
        save_fit_with_forecast(forecasts["updated"], updated, OUTPUT_DIRECTORY / "updated.skedast")

    frames = [
        forecast.to_polars().select(pl.lit(name).alias("fit"), pl.exclude("shop")).cast({"day": pl.String})
        for name, forecast in forecasts.items()
    ]
    forecasts_path = OUTPUT_DIRECTORY / "forecasts.csv"
    if prefix:
        stored = pl.read_csv(forecasts_path, schema_overrides={"day": pl.String})
        frames.append(stored.filter(~pl.col("fit").str.starts_with(prefix)))
    pl.concat(frames).sort("fit", maintain_order=True).write_csv(forecasts_path)
    lines = (
        f"{json.dumps(name)}: {json.dumps(sorted(get_saved_fields(import_saved_type(name))))}"
        for name in list_type_names()
    )
    (OUTPUT_DIRECTORY / "fields.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
