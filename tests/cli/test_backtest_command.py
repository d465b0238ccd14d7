import io
import shlex

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk

from support import load_air_passengers, make_long_frame, make_noise, to_float_matrix

FRAME = make_long_frame([load_air_passengers()])
COLUMNS = ["model", "mase", "sql", "msis", "cover_80", "cover_95", "seconds", "gap", "gap_se"]


@pytest.fixture
def run(skedast, tmp_path):
    def run_command(frame, command, *options):
        frame.write_csv(tmp_path / "data.csv")
        status, output, messages = skedast(command, tmp_path / "data.csv", "--season", 12, *options)
        assert status == 0, messages
        return pl.read_csv(io.StringIO(output)), messages

    return run_command


@pytest.mark.parametrize("models", [[], ["--model", "theta(2),ets(form=AAA, average=false) --transform log"]])
@pytest.mark.slow
def test_printed_options_reproduce_best_model(run, tmp_path, models):
    table, messages = run(FRAME, "backtest", "--horizon", 12, "--forecasts", tmp_path / "past.csv", *models)
    assert table.columns[:9] == COLUMNS
    assert table["sql"].is_sorted()
    assert not table["failed"].sum()
    assert {"naive", "seasonal-naive"} < set(table["model"])
    assert len(table) >= (4 if models else 10)
    options = shlex.split(messages.rpartition("To forecast with it: ")[2])
    actual, _ = run(FRAME[:-12], "forecast", "--horizon", 12, *options)
    past = pl.read_csv(tmp_path / "past.csv").filter(origin=-12).drop("actual")
    assert_allclose(to_float_matrix(actual), to_float_matrix(past), rtol=1e-9)


def test_backtest_flags_match_python_keywords(run):
    options = {"model": "theta", "horizon": 6, "windows": 3, "step": 2, "sliding": 50, "transform": "log"}
    arguments = [argument for name, value in options.items() for argument in (f"--{name}", value)]
    table, _ = run(FRAME, "backtest", *arguments, "--no-refit", "--by", "step")
    expected = sk.backtest(FRAME, season=12, refit=False, **options).to_frame("step")
    assert_allclose(table["sql"], expected["sql"])


@pytest.mark.slow
def test_diagnose_check_matches_backtest_of_remedy(run):
    stds = np.repeat([8, 1], 150)
    frame = make_long_frame({"calmed": 100 + stds * make_noise(300), "steady": 100 + make_noise(300, 1)})
    table, messages = run(frame, "diagnose", "--check", "--horizon", 12)
    calmed, steady = table.to_dicts()
    assert calmed["sql_remedied"] < calmed["sql_plain"] - 3 * calmed["sql_gap_se"]
    assert steady["sql_plain"] is None
    assert "it helps" in messages
    expected = sk.backtest(frame.filter(unique_id="calmed"), f"ets {calmed['remedy']}", 12, season=12)
    assert expected.to_frame()["sql"][0] == pytest.approx(calmed["sql_remedied"])


def test_check_without_horizon_raises():
    with pytest.raises(sk.InputError, match=r"check.*horizon"):
        sk.diagnose(FRAME, check=True)


def test_check_reports_series_shorter_than_horizon():
    assert "too short to check" in sk.diagnose(FRAME, season=12).check(140).explain()
