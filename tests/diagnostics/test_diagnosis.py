import io
import re
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import signal

import skedast as sk

from support import AIR_PASSENGERS_PATH, make_long_frame, make_noise, make_seasonal_series, replace_values

SALES_PATH = Path(__file__).parents[2] / "examples" / "sales.csv"
# A rate over 400 series has a standard error of 0.011 at 5%, and at most 0.025. Bounds on detection rates are minimum
# requirements on power, not tolerances.
SHAPE, DAY = (400, 400), np.arange(400)
TREND_AND_SEASON = 100 + 0.1 * DAY + 3 * make_noise((400, 7), 9)[:, DAY % 7]


def simulate_garch(shocks):
    errors, variance = shocks.copy(), 1.0
    for column in errors.T:
        column *= np.sqrt(variance)
        variance = 0.05 + 0.25 * column**2 + 0.7 * variance
    return errors


def diagnose_daily(values, **options):
    days = pl.lit(date(2024, 1, 1)) + pl.col("ds") * timedelta(days=1)
    return sk.diagnose(make_long_frame(values).with_columns(ds=days), **options).to_frame()


def diagnose_residuals(frame):
    return sk.Naive().fit(frame).diagnose()


def draw_student_noise():
    return np.random.default_rng(0).standard_t(5, SHAPE)


@pytest.mark.parametrize(
    ("make_values", "kind"),
    [
        (lambda: signal.lfilter([1], [1, -0.9], make_noise(SHAPE)), "stationary"),
        (lambda: make_noise(SHAPE).cumsum(axis=1), "random walk"),
        (lambda: (0.3 + make_noise(SHAPE)).cumsum(axis=1), "trending"),
        (lambda: TREND_AND_SEASON + make_noise(SHAPE), "seasonal, trending"),
        (draw_student_noise, "white noise"),
        (lambda: np.random.default_rng(0).poisson(0.5, SHAPE), "white noise"),
        (lambda: make_noise(SHAPE) + 1e4 * (DAY == 77) + 9 * (DAY > 250), "white noise"),
    ],
)
def test_homoskedastic_series_is_classified_with_few_false_positives(make_values, kind):
    table = diagnose_daily(make_values())
    assert table["heteroskedastic"].mean() <= 0.08  # 5% plus 3 standard errors
    assert (table["kind"] == kind).mean() >= 0.85


@pytest.mark.parametrize("mean", [100, TREND_AND_SEASON], ids=["flat", "trend and season"])
@pytest.mark.parametrize(
    ("make_values", "pattern"),
    [
        (lambda: make_noise(SHAPE) * np.linspace(1, 2.5, 400), "time"),
        (lambda: make_noise(SHAPE) * np.where(DAY > 280, 0.4, 1), "time"),
        (lambda: make_noise(SHAPE) * np.where(DAY[:, None] % 7 == DAY % 7, 2.5, 1), "season"),
        (lambda: simulate_garch(make_noise(SHAPE)), "clustered"),
    ],
)
def test_heteroskedastic_series_gets_true_pattern(mean, make_values, pattern):
    table = diagnose_daily(mean + make_values())
    assert table["heteroskedastic"].mean() >= 0.85
    assert (table.filter("heteroskedastic")["variance_pattern"] == pattern).mean() >= 0.8


@pytest.mark.parametrize(("power", "remedy"), [(1, "--transform log"), (0.5, "--transform sqrt")])
def test_recommended_transform_matches_level_power(power, remedy):
    level = np.linspace(1, 8, 400)
    assert (diagnose_daily(100 * level + 4 * level**power * make_noise(SHAPE))["remedy"] == remedy).mean() >= 0.8


def test_covariate_pattern_names_covariate():
    promotion = make_noise(400, 1) > 0.8
    frame = pl.DataFrame({"t": DAY, "y": 5 * promotion + make_noise(400) * (1 + 2 * promotion), "promotion": promotion})
    diagnosis = sk.diagnose(frame, known="promotion")
    assert diagnosis.to_frame()["variance_pattern"][0] == "covariate"
    assert "with promotion" in diagnosis.explain()


def test_air_passengers_diagnosis_recommends_log_transform():
    diagnosis = sk.diagnose(AIR_PASSENGERS_PATH)
    row = diagnosis.to_frame().select("kind", "remedy", "differences", "seasonal_differences").row(0)
    assert row == ("seasonal, trending", "--transform log", 1, 1)
    assert "variance grows with level" in diagnosis.explain()
    assert "Take logs" in diagnosis.explain()


@pytest.mark.parametrize("order", range(3))
def test_differences_equal_order_of_integration(order):
    values = make_noise((50, 300))
    for _ in range(order):
        values = values.cumsum(axis=1)
    assert (diagnose_daily(values)["differences"] == order).mean() >= 0.85  # 95% minus 3 standard errors


def test_period_is_detected_for_integer_times():
    series = [
        make_seasonal_series(200, 12),
        make_noise(200),
        make_seasonal_series(200, 5),
        make_seasonal_series(150, 12),
    ]
    assert sk.diagnose(make_long_frame(series)).to_frame()["period"].to_list() == [12, None, 5, 12]


def test_degenerate_series_get_status_with_reason():
    with_missing = replace_values(make_noise(200), slice(3, None, 8), np.nan)
    series = [
        np.full(90, 0.1),
        [1.0],
        make_noise(15),
        [np.nan] * 4,
        np.arange(90.0),
        with_missing,
        make_noise(30) * 1e200,
    ]
    diagnosis = sk.diagnose(make_long_frame(series))
    table = diagnosis.to_frame()
    assert table["status"].to_list() == ["constant", "short", "short", "failed", "ok", "ok", "failed"]
    assert table["heteroskedastic"].to_list() == [False, None, None, None, False, False, None]
    assert table["reason"].str.len_chars().min() > 0
    assert "too short to tell" in diagnosis.explain("s00002")


@pytest.mark.slow
def test_diagnosis_is_independent_of_thread_count():
    values = TREND_AND_SEASON + simulate_garch(make_noise(SHAPE))
    assert_frame_equal(diagnose_daily(values, threads=2), diagnose_daily(values, threads=1), check_exact=True)


@pytest.mark.parametrize("factor", [1e-9, 1e12])
def test_diagnosis_of_rescaled_subset_is_unchanged(factor):
    values = TREND_AND_SEASON + simulate_garch(make_noise(SHAPE))
    assert_frame_equal(diagnose_daily(values[:9] * factor), diagnose_daily(values, threads=1)[:9])


def test_residuals_of_correct_model_pass_tests():
    table = diagnose_residuals(make_long_frame(make_noise((100, 400)).cumsum(axis=1))).to_frame()
    # Both tests have size 5%, with a standard error of 0.022 over 100 series.
    assert table["white"].mean() >= 0.88
    assert table["heteroskedastic"].mean() <= 0.1


def test_garch_residuals_are_white_with_clustered_variance():
    table = diagnose_residuals(make_long_frame(simulate_garch(make_noise((100, 400))).cumsum(axis=1))).to_frame()
    assert table["white"].mean() >= 0.88  # 95% minus 3 standard errors
    assert (table["variance_pattern"] == "clustered").mean() >= 0.85


def test_residuals_of_misspecified_model_are_not_white():
    assert not diagnose_residuals(make_long_frame(make_noise((100, 400)))).to_frame()["white"].any()


def test_fit_with_garch_variance_is_not_recommended_garch():
    fit = sk.Naive().fit(make_long_frame(simulate_garch(make_noise((20, 400))).cumsum(axis=1)))
    baseline = fit.diagnose().to_frame()
    assert "--variance garch" in baseline["remedy"]
    # The same residuals, attributed to a model with GJR variance.
    diagnosis = replace(fit, model=fit.model.with_variance(sk.GJR())).diagnose()
    table = diagnosis.to_frame()
    assert table["variance_pattern"].equals(baseline["variance_pattern"])
    assert set(table.filter(variance_pattern="clustered")["remedy"]) == {"--transform none"}
    assert "has the standard remedy already" in diagnosis.explain()


def test_fit_with_log_transform_is_not_recommended_log():
    level = np.exp(DAY / 80)
    fit = sk.Naive().fit(make_long_frame(level * (1 + 0.1 * make_noise((20, 400)))))
    assert "--transform log" in fit.diagnose().to_frame()["remedy"]
    table = replace(fit, model=fit.model.with_transform(sk.Log())).diagnose().to_frame()
    assert set(table.filter(variance_pattern="level")["remedy"]) == {"--variance regression"}


def test_diagnose_command_recovers_patterns_of_example_file(skedast):
    status, output, messages = skedast("diagnose", SALES_PATH)
    table = pl.read_csv(io.StringIO(output))
    assert (status, table.columns[:5]) == (0, ["store", "heteroskedastic", "variance_pattern", "remedy", "status"])
    assert table["variance_pattern"].to_list() == ["level", "clustered", "season"]
    assert "largest on Saturdays" in messages


SPIKE = replace_values(make_seasonal_series(), 40, 500)
SERIES_NAME = r"$\frac{"  # invalid mathtext, which Matplotlib must not parse
# Each function, and a regular expression for the repr of its result on SPIKE.
REPR_PATTERNS = {
    sk.diagnose: r"variance is constant.*It has 1 outlier",
    sk.acf: r"^ACF, with 95% bands\n.*lag.*acf.*band",
    sk.pacf: r"^PACF, with 95% bands\n.*lag.*pacf.*band",
    sk.suggest_orders: r"^Suggested ARIMA orders\n.*arima\(",
    sk.find_seasons: r"^Seasonal periods, in steps\n.*period.*share",
    sk.find_outliers: r"^Outliers\n.*size.*score.*500",
    sk.kpss: r"^KPSS test.*stationary about a constant.*p_value",
    diagnose_residuals: r"residuals are white.*Ljung-Box.*not normal",
}


@pytest.mark.slow
@pytest.mark.parametrize("function", REPR_PATTERNS)
@pytest.mark.parametrize("values", [SPIKE, [2.0, 2.0]], ids=["spike", "constant"])
def test_result_plot_renders_png(function, values):
    buffer = io.BytesIO()
    function(make_long_frame({SERIES_NAME: values})).plot().savefig(buffer, dpi=20)
    assert buffer.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize("function", REPR_PATTERNS)
def test_result_repr_reports_findings(function):
    assert re.search(REPR_PATTERNS[function], repr(function(make_long_frame({SERIES_NAME: SPIKE}))), re.DOTALL)


@pytest.mark.parametrize("function", REPR_PATTERNS)
def test_result_repr_of_constant_series_reports_status(function):
    expected = r"^Outliers\n" if function is sk.find_outliers else r"every.*value.*is.*the.*same"  # cells wrap
    assert re.search(expected, repr(function(make_long_frame({SERIES_NAME: [2.0, 2.0]}))), re.DOTALL)
