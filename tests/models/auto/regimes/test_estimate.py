"""Forecasts and anomalies of series with a known change, from one fit to their history before it."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk

LENGTH, FIT_LENGTH, HORIZON = 200, 130, 28
AGES = LENGTH - np.arange(LENGTH)  # 1 at the last value
FIRST_DAY = np.datetime64("2023-01-02")


def simulate_series():
    generator = np.random.default_rng(0)

    def draw_level():
        return 100 + 4 * generator.standard_normal(LENGTH)

    is_burst = np.isin(AGES // 4, [10, 22, 31, 41]) | (AGES <= 2)
    return (
        {f"launch {age}": draw_level() * (age >= AGES) for age in (2, 10, 20)}
        | {f"step {age}": draw_level() + 50 * (age >= AGES) for age in (1, 2, 4, 30)}
        | {f"zeros {age}": generator.poisson(20, LENGTH) * (age < AGES) * 1.0 for age in (5, 20, 60)}
        | {
            "moderate": draw_level() - 20 * (AGES <= 10),
            "outage": draw_level() * ((AGES <= 3) | (AGES > 13)),
            "corrupt": np.where((AGES > 7) & (AGES <= 13), 5000, draw_level()),
            "bursts": draw_level() + 80 * is_burst,
            "ordinary": draw_level(),
        }
    )


def make_frame(series, start=0, stop=LENGTH):
    days = FIRST_DAY + np.arange(start, stop)
    return pl.concat(pl.DataFrame({"id": name, "day": days, "y": y[start:stop]}) for name, y in series.items())


SERIES = simulate_series()
ESTABLISHED = {name: values for name, values in SERIES.items() if not name.startswith("launch")}


@pytest.fixture(scope="module")
def fit():
    return sk.Auto().fit(make_frame(SERIES))


@pytest.fixture(scope="module")
def early_fit():
    return sk.Auto().fit(make_frame(ESTABLISHED, stop=FIT_LENGTH))


@pytest.fixture(scope="module")
def updated_fit(early_fit):
    return early_fit.update(make_frame(ESTABLISHED, FIT_LENGTH))


@pytest.fixture(scope="module")
def forecast(fit):
    return fit.forecast(HORIZON)


@pytest.fixture(scope="module")
def steps(forecast):
    return {name: frame for (name,), frame in forecast.to_frame().group_by("id")}


@pytest.fixture(scope="module")
def totals(forecast):
    return {row["id"]: row for row in forecast.total(500).to_frame().iter_rows(named=True)}


@pytest.fixture(scope="module")
def anomalies(forecast):
    return forecast.anomalies()


@pytest.mark.parametrize("age", [2, 10, 20])
def test_launch_is_forecast_at_its_level(steps, age):
    assert_allclose(steps[f"launch {age}"].select("mean", "median"), 100, rtol=0.15)


@pytest.mark.parametrize("age", [2, 4, 30])
def test_step_moves_the_mean_to_the_new_level(steps, age):
    assert steps[f"step {age}"]["mean"].mean() == pytest.approx(150, rel=0.1)


@pytest.mark.parametrize("age", [2, 4])
def test_total_after_recent_step_includes_both_levels(totals, age):
    assert totals[f"step {age}"]["lo_95"] < 115 * HORIZON < 150 * HORIZON < totals[f"step {age}"]["hi_95"]


def test_single_high_last_value_keeps_the_median(steps):
    assert_allclose(steps["step 1"]["median"], 100, atol=4)  # 1 noise std


def test_single_high_last_value_may_be_a_shift(steps):
    assert steps["step 1"]["hi_95"].min() > 140


def test_moderate_shift_is_forecast_at_the_new_level(steps):
    assert_allclose(steps["moderate"]["median"], 80, atol=4)  # 1 noise std


@pytest.mark.parametrize("age", [5, 20, 60])
def test_total_after_run_of_zeros_includes_zero_and_recovery(totals, age):
    assert totals[f"zeros {age}"]["lo_80"] == 0 < totals[f"zeros {age}"]["hi_95"]


def test_burst_is_expected_to_end_like_the_earlier_ones(steps):
    assert steps["bursts"]["median"][-1] == pytest.approx(100, abs=12)  # the burst is at 180


@pytest.mark.parametrize("name", ["outage", "corrupt"])
def test_episode_that_ended_in_an_update_is_ignored(updated_fit, name):
    frame = updated_fit.forecast(7).to_frame().filter(id=name)
    assert_allclose(frame["mean"], 100, atol=4)  # 1 noise std
    assert (frame["hi_95"] - frame["lo_95"]).mean() == pytest.approx(4 * 3.92, rel=0.4)


def test_rolling_forecast_equals_that_of_saved_updates(early_fit, tmp_path):
    stop, panel = LENGTH - 5, sk.read(make_frame(ESTABLISHED))
    early_fit.update(make_frame(ESTABLISHED, FIT_LENGTH, stop - 1)).save(tmp_path / "fit.skedast")
    expected = sk.load(tmp_path / "fit.skedast").update(make_frame(ESTABLISHED, stop - 1, stop)).forecast(5).columns()
    series = np.repeat(np.arange(len(panel)), 2)
    origins = sk.Origins(series, np.tile([stop - 3, stop], len(panel)), 0 * series)
    for name, actual in early_fit.forecast_from(panel, origins, 5).columns().items():
        assert_allclose(actual[1::2], expected[name], rtol=1e-6, atol=1e-6)


def test_anomalies_have_the_dates_and_kinds_of_the_changes(anomalies):
    first_rows = anomalies.filter(pl.col("probability") > 0.5, pl.col("id") != "bursts").unique("id", keep="first")
    ages = LENGTH - (first_rows["day"].to_numpy() - FIRST_DAY).astype(int)
    expected = (
        {f"launch {age}": ("launch", age) for age in (2, 10, 20)}
        | {f"step {age}": ("level_shift", age) for age in (2, 4, 30)}
        | {f"zeros {age}": ("zero_run", age) for age in (5, 20, 60)}
        | {
            "step 1": ("outlier", 1),
            "moderate": ("level_shift", 10),
            "outage": ("outage", 13),
            "corrupt": ("outlier", 13),
        }
    )
    assert dict(zip(first_rows["id"], zip(first_rows["kind"], ages.tolist(), strict=True), strict=True)) == expected


def test_anomalies_of_an_update_have_the_expected_values(updated_fit):
    rows = updated_fit.anomalies().filter(id="corrupt")
    assert rows["value"].to_list() == [5000] * 6
    assert_allclose(rows["expected"], 100, atol=4)  # 1 noise std


def test_anomalies_of_another_model_raise_before_any_output(tmp_path):
    with pytest.raises(sk.InputError, match="has no `anomalies`"):
        sk.forecast([1.0, 2, 4], 1, model="naive", output=tmp_path / "out.csv", anomalies=tmp_path / "anomalies.csv")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def anomalies_path(tmp_path_factory):
    return tmp_path_factory.mktemp("regimes") / "anomalies.parquet"


@pytest.fixture(scope="module")
def partial_month_forecast(anomalies_path):
    return sk.forecast(Path(__file__).with_name("last_month_partial.csv"), 3, anomalies=anomalies_path)


def test_anomalies_option_writes_the_table(partial_month_forecast, anomalies_path):
    rows = pl.read_parquet(anomalies_path).filter(pl.col("probability") > 0.5)
    assert rows.select("kind", "value").rows() == [("partial_period", 186)]


def test_partial_last_month_is_ignored(partial_month_forecast):
    assert_allclose(partial_month_forecast.columns()["mean"][0], [1000, 1050, 1087], rtol=0.04)


def test_partial_last_month_has_a_note(partial_month_forecast):
    assert "looks like a partial period" in " ".join(partial_month_forecast.notes)
