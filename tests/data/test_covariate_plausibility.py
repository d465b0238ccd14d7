import numpy as np
import polars as pl
import pytest

import skedast as sk
from skedast.distributed import job

from support import make_noise

WAVE = np.sin(np.arange(60) / 5)
HISTORIES = {
    "temperature": 15 + 10 * WAVE,
    "temp_k": 288 + 10 * WAVE,
    "price": 2.5 + 0.3 * WAVE,
    "budget": np.maximum(1000 * WAVE, 0),
    "growth": 2 + WAVE,
}


def make_frame(name, later_values):
    """Return 60 rows of history and a row for each of `later_values`, where y is 100 plus the scaled covariate."""
    covariate = np.append(HISTORIES[name], later_values)
    target = 100 + covariate / HISTORIES[name].std() + 0.01 * make_noise(len(covariate))
    return pl.DataFrame({"store": "a", "ds": range(len(covariate)), "y": target, name: covariate})


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", -888), ("temperature", 290), ("temp_k", 15), ("price", 250), ("price", -1), ("budget", 50_000)],
)
def test_implausible_future_value_raises_with_location(name, value):
    frame = make_frame(name, [HISTORIES[name][-1], value])
    with pytest.raises(sk.InputError, match=f"'{name}' is {value} for series 'a' at 61.*missing=\"none\""):
        sk.Regression().fit(frame[:60], known=name).forecast(2, future=frame[60:].drop("y"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("temperature", [45, -20]),
        ("budget", [10_000, 0]),
        ("price", [0, 28]),
        ("growth", [-9.1, 2]),
        ("price", 3 * 1.5 ** np.arange(12)),
    ],
)
def test_legitimate_extrapolation_follows_true_effect(name, values):
    frame = make_frame(name, values)
    forecast = sk.forecast(frame[:60], len(values), model="regression", future=frame[60:].drop("y"))
    assert forecast.to_polars()["mean"].to_numpy() == pytest.approx(frame["y"][60:].to_numpy(), rel=0.01)


def test_implausible_future_value_raises_in_blocks(monkeypatch):
    monkeypatch.setattr(job, "MAX_BLOCK_VALUES", 1)
    frame = pl.concat([make_frame("price", [2.5]), make_frame("price", [250]).with_columns(store=pl.lit("b"))])
    with pytest.raises(sk.InputError, match="is 250 for series 'b'"):
        sk.forecast(frame.filter(pl.col("ds") < 60), 1, future=frame.filter(ds=60).drop("y"), engine="blocks")


def test_new_rows_in_other_units_raise():
    frame = make_frame("temperature", [290, 291])
    with pytest.raises(sk.InputError, match="is 290 for series 'a' at 60"):
        sk.Regression().fit(frame[:60], known="temperature").update(frame[60:])


@pytest.mark.parametrize(("name", "value"), [("temperature", -200), ("price", -888), ("budget", 8_888_888)])
def test_missing_value_code_in_history_raises(name, value):
    with pytest.raises(sk.InputError, match=f"is {value} for series 'a' at 60.*missing={value}"):
        sk.Regression().fit(make_frame(name, [value, value]), known=name)


def test_missing_none_accepts_any_value():
    frame = make_frame("price", [250])
    forecast = sk.forecast(frame[:60], 1, model="regression", future=frame[60:].drop("y"), missing="none")
    assert forecast.to_polars()["mean"][0] == pytest.approx(frame["y"][60], rel=0.01)


def test_future_sentinel_is_reported_in_status_and_notes():
    frame = make_frame("temperature", [-999, 10])
    forecast = sk.Regression().fit(frame[:60], known="temperature").forecast(2, future=frame[60:].drop("y"))
    assert forecast.summary()["status"][0] == "flagged"
    assert "Took 1 value of -999 in 'temperature' as missing" in " ".join(forecast.notes)
