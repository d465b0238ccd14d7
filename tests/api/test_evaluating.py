import io
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.signal import lfilter
from scipy.stats import norm

import skedast as sk
from skedast.report.backtest_page import build_backtest_page

from support import make_long_frame, make_seasonal_series

MONTHS = [date(2024, month, 1) for month in (1, 2, 3)]
ACTUALS = pl.DataFrame(
    {"sku": np.repeat(["a", "b"], 3), "date": MONTHS * 2, "sales": [1000.0, 2000, 3000, 10, 0, 30]}
).with_columns(brand=pl.col("sku").str.to_uppercase())
PLAN = ACTUALS.select("sku", "date", plan=pl.Series([1100.0, 1800, 3000, 20, 5, 30]))
PLAN_WAPE = 100 * (100 + 200 + 10 + 5) / 6040
FRAME = make_long_frame([make_seasonal_series(60, seed=seed, slope=seed) for seed in range(4)])


def get_scores(forecasts, actuals=ACTUALS, **options):
    return sk.evaluate(forecasts, actuals, **options).to_polars().row(0, named=True)


def test_point_scores_match_definitions():
    scores = get_scores(PLAN)
    assert (scores["model"], scores["points"], scores["mase"], scores["crps"]) == ("plan", 6, None, None)
    expected = [PLAN_WAPE, -85 / 6, 100 * -85 / 6040, 315 / 6]
    assert [scores[name] for name in ("wape", "bias", "bias_pct", "mae")] == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        'Demand plan\n\nItem,Jan-24,Feb-24,Mar-24,Total\na,"1,100.0","1,800","3,000","5,900"\nb,20,5,30,55\n'
        'Total,"1,120","1,805","3,030","5,955"\n',
        "Month;a;b;Total\n31.01.2024;1100,0;20,0;1120\n29.02.2024;1800,0;5,0;1805\n31.03.2024;3000,0;30,0;3030\n",
        "SKU,Year,Month,Sales\na,2024,1,1100\na,2024,2,1800\na,2024,3,3000\nb,2024,1,20\nb,2024,2,5\nb,2024,3,30\n",
        "sku,Version,2024-01,2024-02,2024-03\na,Actual,1,2,3\na,plan,1100,1800,3000\nb,plan,20,5,30\n",
        "Product,Period,Forecast\na,01/01/2024,1100\na,01/02/2024,1800\na,01/03/2024,3000\nSubtotal,,5900\n"
        "b,01/01/2024,20\nb,01/02/2024,5\nb,01/03/2024,30\nb,01/03/2024,30\n",
    ],
    ids=["months_across", "series_across", "time_parts", "version_rows", "subtotal_and_repeat"],
)
def test_spreadsheet_layout_gives_same_scores(csv, text):
    scores = get_scores(csv(text, "plan.csv"))
    assert (scores["model"], scores["points"], scores["wape"]) == ("plan", 6, pytest.approx(PLAN_WAPE))


@pytest.mark.parametrize("by", ["model", "series", "window", "step", "regime"])
def test_rolling_forecast_scores_match_backtest(by):
    models = {"theta": sk.Theta(), "naive": sk.Naive(), "seasonal-naive": sk.SeasonalNaive()}
    forecasts = {name: model.rolling_forecast(FRAME, 4, windows=3, season=12) for name, model in models.items()}
    expected = sk.backtest(FRAME, "theta", 4, windows=3, refit=False, season=12).to_frame(by)
    actual = sk.evaluate(forecasts, FRAME, by=by, season=12).to_frame()
    assert_frame_equal(actual, expected.drop("seconds", strict=False), rel_tol=1e-6)


def test_statsforecast_columns_match_normal_scores():
    history, actuals = FRAME.filter(pl.col("ds") <= -4), FRAME.filter(pl.col("ds") > -4)
    errors = np.linspace(-3, 3, len(actuals))
    table = actuals.with_columns(cutoff=-4, ETS=pl.col("y") + errors, Naive=pl.col("y") + 5).with_columns(
        (pl.col("ETS") + sign * norm.ppf(0.975)).alias(f"ETS-{side}-95") for side, sign in (("lo", -1), ("hi", 1))
    )
    ets, naive = sk.evaluate(table.to_pandas(), actuals, history, season=12).to_polars().to_dicts()
    crps = errors * (2 * norm.cdf(errors) - 1) + 2 * norm.pdf(errors) - np.pi**-0.5
    scales = history.group_by("unique_id", maintain_order=True).agg(pl.col("y").diff(12).abs().mean())["y"]
    assert (ets["crps"], ets["cover_95"]) == pytest.approx((crps.mean(), (np.abs(errors) < 1.96).mean()))
    assert (naive["model"], naive["sql"], naive["cover_95"]) == ("Naive", None, None)
    assert naive["mase"] == pytest.approx((5 / scales).mean())


def test_models_are_scored_on_common_rows():
    result = sk.evaluate({"full": PLAN, "part": PLAN[:2]}, ACTUALS)
    assert result.to_polars().select("points", "wape").rows() == [(2, pytest.approx(10))] * 2
    assert "Left out 4 forecasts of 'full' that another model lacks." in result.notes


def test_unmatched_rows_are_noted():
    extra = pl.DataFrame({"sku": ["z", "a"], "date": [MONTHS[0], date(2024, 4, 1)], "plan": 1.0})
    notes = " ".join(sk.evaluate(pl.concat([PLAN, extra]), ACTUALS).notes)
    assert "1 forecast of 1 series ('z')" in notes
    assert "no actual value, such as 'a' at 2024-04-01" in notes


def test_undeclared_column_groups_scores():
    table = sk.evaluate(PLAN, ACTUALS, by="brand").to_frame()
    assert dict(table.select("brand", "wape").rows()) == pytest.approx({"A": 5, "B": 37.5})


def test_volume_weighting_weights_series_by_actual_total():
    assert get_scores(PLAN, weighting="volume")["mae"] == pytest.approx((6000 * 100 + 40 * 5) / 6040)


def test_wape_standard_error_matches_ratio_estimator():
    generator = np.random.default_rng(0)
    values, errors = generator.poisson(1.0, (30, 1)).astype(float), generator.normal(size=(2, 30)) * [[1], [3]]
    actuals = make_long_frame(values)
    row = sk.evaluate(actuals.with_columns(a=pl.col("y") + errors[0], b=pl.col("y") + errors[1]), actuals).to_frame()[1]
    differences, shares = 100 * (np.abs(errors[1]) - np.abs(errors[0])), values[:, 0] / values.sum()
    residuals = differences / values.sum() - shares * differences.sum() / values.sum()
    assert row["gap"].item() == pytest.approx(differences.sum() / values.sum())
    assert row["gap_se"].item() == pytest.approx(np.sqrt((residuals**2).sum() / (1 - (shares**2).sum())))


def test_absent_zero_scores_series_with_no_sales():
    history = ACTUALS.with_columns(pl.col("date").dt.offset_by("-3mo"))
    scores = get_scores(PLAN, ACTUALS[:3], history=history, absent="zero")
    assert scores["wape"] == pytest.approx(100 * (300 + 55) / 6000)


def test_array_of_actual_values_follows_history():
    history = [3.0, 5, 4, 6, 5, 7]
    scores = get_scores(sk.forecast(history, 2, model="naive"), [8.0, 10], history=history)
    assert scores["mase"] == pytest.approx(2 / 1.6)


DAILY = pl.DataFrame({"sku": "a", "date": pl.date_range(MONTHS[0], date(2024, 3, 31), eager=True), "sales": 2.5})


@pytest.mark.parametrize(
    ("forecasts", "actuals", "options", "message"),
    [
        (
            pl.concat([PLAN, PLAN[:1].with_columns(plan=7.0)]),
            ACTUALS,
            {},
            "row 7.*'a' has another.*2024-01-01 on row 1",
        ),
        (PLAN.with_columns(pl.col("sku") + "x"), ACTUALS, {}, "no forecast has an actual value.*'ax'.*have 'a', 'b'"),
        (PLAN.drop("sku"), ACTUALS, {}, "no column says which 'sku'"),
        (PLAN.drop("plan"), ACTUALS, {}, "holds point forecasts"),
        (PLAN, DAILY, {}, 'at least 29 steps apart.*resample="month"'),
        (DAILY, ACTUALS, {}, "2024-01-02 is not on the calendar"),
        (PLAN, ACTUALS, {"history": DAILY}, "not on the calendar of `history`"),
        (PLAN, ACTUALS, {"metric": "mase"}, "needs `history`"),
        (PLAN, ACTUALS, {"metric": "crps"}, "needs interval columns.*'plan'"),
        (PLAN, ACTUALS, {"models": "plam"}, "Did you mean 'plan'"),
        (PLAN, ACTUALS, {"by": "region"}, "Unknown `by` 'region'"),
        ([PLAN[:1], PLAN[1:]], ACTUALS, {}, "shares no series, time and origin"),
    ],
)
def test_invalid_input_raises(forecasts, actuals, options, message):
    with pytest.raises(sk.InputError, match=message):
        sk.evaluate(forecasts, actuals, **options)


def test_command_scores_own_output_beside_plan(skedast, tmp_path):
    paths = {name: tmp_path / f"{name}.csv" for name in ("history", "actuals", "plan", "naive")}
    FRAME.filter(pl.col("ds") <= -4).write_csv(paths["history"])
    (actuals := FRAME.filter(pl.col("ds") > -4)).write_csv(paths["actuals"])
    actuals.with_columns(pl.col("y") * 1.01).write_csv(paths["plan"])
    sk.forecast(paths["history"], 4, model="naive", output=paths["naive"])
    arguments = paths["plan"], paths["naive"], paths["actuals"], "--history", paths["history"]
    status, output, messages = skedast("evaluate", *arguments, "--by", "unique_id")
    table = pl.read_csv(io.StringIO(output))
    assert (status, table["model"].to_list()) == (0, ["plan"] * 4 + ["naive"] * 4)
    assert table["wape"][:4].to_list() == pytest.approx([1] * 4)
    assert "Best by WAPE: plan." in messages


def test_report_has_table_by_group():
    tables = build_backtest_page(sk.evaluate(PLAN, ACTUALS, by="brand")).tables
    assert next(table.frame for table in tables if table.title == "By group")["brand"].to_list() == ["A", "B"]


def test_plan_of_sums_gets_advice_that_scores_it():
    plan = PLAN.group_by("date").agg(pl.col("plan").sum())
    with pytest.raises(sk.InputError, match='`duplicates="sum"`'):
        sk.evaluate(plan, ACTUALS)
    assert get_scores(plan, id="", duplicates="sum")["wape"] == pytest.approx(100 * (110 + 195) / 6040)


@pytest.mark.parametrize("metric", ["mae", "wape"])
def test_standard_error_of_single_origin_allows_for_autocorrelation(metric):
    count, coefficient = 4_000, 0.6
    noise = lfilter([1], [1, -coefficient], np.random.default_rng(0).normal(size=count))
    actuals = pl.DataFrame({"t": np.arange(count), "y": 200.0})
    plans = actuals.select("t", steady=210.0, noisy=220 + noise)
    scores = sk.evaluate(plans, actuals, metric=metric, time="t").to_polars()
    expected = {"mae": 1, "wape": 0.5}[metric] / (1 - coefficient) / count**0.5
    assert scores["gap_se"][1] == pytest.approx(expected, rel=0.2)
