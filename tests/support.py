"""Series and frames for the tests."""

import io
import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skedast as sk
from skedast import catalog
from skedast.serialization.container import deserialize_file, serialize_to_chunks
from skedast.testing.datasets import make_varied_series as make_varied_series

AIR_PASSENGERS_PATH = Path(__file__).parent / "reference" / "air_passengers.csv"
EXAMPLES = Path(__file__).parents[1] / "examples"
make_growing_sales = runpy.run_path(EXAMPLES / "make_growing_sales.py")["simulate_growing_sales"]
# chronos and lstm need an extra, and garch stands for the other variance models.
MODELS = [*(name for name in catalog.MEAN_MODELS if name not in ("chronos", "lstm")), "garch"]
NEEDS_CHRONOS = pytest.mark.skipif(find_spec("chronos") is None, reason="needs the extra `pretrained`")
NEEDS_TORCH = pytest.mark.skipif(find_spec("torch") is None, reason="needs the extra `neural`")


def load_air_passengers():
    return pl.read_csv(AIR_PASSENGERS_PATH)["passengers"].to_numpy().astype(float)


def make_noise(length, seed=0):
    return np.random.default_rng(seed).standard_normal(length)


def make_seasonal_series(length=96, period=12, seed=0, *, swing=10.0, slope=0.0):
    """Return a sine wave around 100, with standard normal noise."""
    t = np.arange(length)
    return 100 + slope * t + swing * np.sin(2 * np.pi * t / period) + make_noise(length, seed)


def replace_values(values, index, value):
    values = np.array(values, float)
    values[index] = value
    return values


def make_long_frame(series):
    """Convert a dict or sequence of arrays to columns unique_id, ds and y. Every series ends at time 0."""
    named = series if isinstance(series, dict) else {f"s{i:05}": y for i, y in enumerate(series)}
    lengths = [len(y) for y in named.values()]
    return pl.DataFrame(
        {
            "unique_id": pl.Series(list(named)).gather(np.repeat(np.arange(len(named)), lengths)),
            "ds": np.concatenate([np.arange(1 - length, 1) for length in lengths]),
            "y": np.concatenate(list(named.values()), dtype=float),
        }
    )


def make_shop_sales(shops=30, days=120, horizon=6):
    """Return daily sales of varied scale and length with three covariates, and the future covariates."""
    generator, frames = np.random.default_rng(0), []
    for shop in range(shops):
        t = np.arange(days - 3 if shop == 1 else generator.integers(40), days + horizon)
        promo, price = generator.random(len(t)) < 0.15, 5 + generator.random(len(t)).round(1)
        display = generator.choice(["none", "end", "door"][: 2 + (shop > 20)], len(t))
        mean = (2 if shop % 3 else 300) * (1 + 0.3 * np.sin(t * 2 * np.pi / 7)) * (1 + 0.5 * promo) * 5 / price
        sold = generator.poisson(mean) - 400.0 * (shop == 3)
        sold[(generator.random(len(t)) < 0.02) | (t >= days)] = np.nan
        columns = {
            "shop": f"shop {shop:02}",
            "day": np.datetime64("2024-01-01") + t.astype("m8[D]"),
            "sold": sold * (shop != 2),
        }
        frames.append(pl.DataFrame(columns | {"promo": promo, "price": price, "display": display}))
    rows = pl.concat(frames)
    is_past = pl.col("day") < pl.lit(np.datetime64("2024-01-01") + np.timedelta64(days, "D"))
    return rows.filter(is_past).fill_nan(None), rows.filter(~is_past).drop("sold")


def preserve_trailing_nan(values):
    """Empty rows after every series' last value are the future, so a second series has to mark the end."""
    values = np.asarray(values, float)
    return make_long_frame([values, [1.0]]) if np.isnan(values[-1]) else values


def compute_forecast_columns(values, horizon, model, season=1, **options):
    """Return the mean, median and default intervals of one series, as arrays by step."""
    columns = sk.forecast(preserve_trailing_nan(values), horizon, model=model, season=season, **options).columns()
    return {name: column[0] for name, column in columns.items()}


def get_summary_row(values, model, season=1, **options):
    """Return the summary of one series as a dict."""
    fit = sk.forecast(preserve_trailing_nan(values), 1, model=model, season=season, **options).fit
    return fit.build_summary_table().row(0, named=True)


def to_float_matrix(frame):
    """Return the float columns of `frame`, with shape (row, column)."""
    floats = frame.select(pl.col(pl.Float64))
    return floats.to_numpy() if floats.width else np.empty((0, 0))


def dumps(value):
    """Serialize a registered object, or plain values and arrays, to the bytes of a saved file."""
    return b"".join(serialize_to_chunks(value))


def loads(content):
    return deserialize_file(io.BytesIO(content), len(content), "The content")
