import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from scipy.signal import lfilter

import skedast as sk
from skedast.distributed import job

LENGTH, HORIZON = 150, 10
MISSING_STEPS, OBSERVED_STEPS = [2, 3, 4, 7], [0, 1, 5, 6, 8, 9]
IS_MISSING = (pl.col("ds") - LENGTH).is_in(MISSING_STEPS)


def simulate_panel(series_count, kind="independent"):
    """Return the history, the future table and the future values of y = 100 + 3 x + N(0, 1)."""
    generator = np.random.default_rng(1)
    shocks = generator.normal(size=(series_count, LENGTH + HORIZON))
    codes = np.digitize(shocks, [-0.5, 0.8])
    x, column = {
        "independent": (5 * shocks, None),
        "autocorrelated": (lfilter([1], [1, -0.9], 2 * shocks), None),
        "seasonal": (shocks + 10 * np.sin(np.arange(LENGTH + HORIZON) * 2 * np.pi / 7), None),
        "boolean": (7 * (shocks > 0.5), shocks > 0.5),
        "categorical": (7 * codes, np.array(["a", "b", "c"])[codes]),
    }[kind]
    y = 100 + 3 * x + generator.normal(size=x.shape)
    ids, times = np.indices(x.shape).reshape(2, -1)
    column = x if column is None else column
    frame = pl.DataFrame({"unique_id": ids, "ds": times, "y": y.ravel(), "x": column.ravel()})
    return frame.filter(times < LENGTH), frame.filter(times >= LENGTH).drop("y"), y[:, LENGTH:]


def mask_cells(frame, is_missing=IS_MISSING):
    return frame.with_columns(x=pl.when(~is_missing).then("x"))


def compute_coverage(forecast, actual, level=95):
    columns = forecast.columns([level])
    return (columns[f"lo_{level}"] <= actual) & (actual <= columns[f"hi_{level}"])


def compute_widths(forecast):
    columns = forecast.columns([95])
    return columns["hi_95"] - columns["lo_95"]


@pytest.mark.parametrize("kind", ["independent", "autocorrelated", "seasonal", "boolean", "categorical"])
# With 400 series of 4 missing steps, each tolerance is about 4 binomial standard errors.
@pytest.mark.parametrize(("level", "tolerance"), [(80, 0.04), (95, 0.02)])
@pytest.mark.slow
def test_intervals_at_missing_steps_have_nominal_coverage(kind, level, tolerance):
    history, future, actual = simulate_panel(400, kind)
    season = 7 if kind == "seasonal" else None
    forecast = sk.forecast(history, HORIZON, model="regression", future=mask_cells(future), season=season)
    coverage = compute_coverage(forecast, actual, level)[:, MISSING_STEPS].mean()
    assert coverage == pytest.approx(level / 100, abs=tolerance)


@pytest.mark.parametrize(
    "options",
    [
        *({"model": name} for name in ("auto", "ets", "theta", "arima", "trees", "ets+trees", "spline")),
        {"model": "stl", "season": 7},
        {"model": "ets", "transform": "log"},
        {"model": "ets", "transform": "diff"},
        {"model": "regression", "variance": "garch"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_paths_of_any_model_include_covariate_variance(options):
    history, future, _ = simulate_panel(8)
    forecast = sk.forecast(history, HORIZON, future=mask_cells(future), **options)
    stds = forecast.sample(500).std(axis=-1).mean(axis=0)
    # Without the covariate's variance, the std would be 1 instead of 15. The measured error is up to 3.3%.
    assert_allclose(stds[MISSING_STEPS], np.hypot(3 * 5, 1), rtol=0.1)


@pytest.mark.slow
def test_total_deviation_includes_covariate_variance():
    history, future, _ = simulate_panel(40)
    total = sk.forecast(history, HORIZON, model="regression", future=mask_cells(future)).total()
    expected = np.sqrt(len(MISSING_STEPS) * 15**2 + HORIZON)
    # The variance of x is estimated, and the imputations are finite in number. The measured error is 1.5%.
    assert total.volatility()["volatility"].mean() == pytest.approx(expected, rel=0.1)


def test_collinear_covariates_are_imputed_jointly():
    history, future, _ = simulate_panel(20)
    offset = pl.Series(np.random.default_rng(2).normal(size=len(history)))
    history = history.with_columns(z=pl.col("x") + offset, y=pl.col("y") - 3 * (pl.col("x") + offset))
    forecast = sk.forecast(history, HORIZON, model="regression", future=mask_cells(future).with_columns(z="x"))
    # Independent imputation would give an interval about 7 times as wide. The measured error is 1.3%.
    assert compute_widths(forecast)[:, MISSING_STEPS].mean() == pytest.approx(3.92 * np.hypot(3, 1), rel=0.1)


def test_other_steps_and_series_are_unchanged():
    history, future, _ = simulate_panel(3)
    complete = sk.forecast(history, HORIZON, model="ets", future=future)
    partial = complete.fit.forecast(HORIZON, future=mask_cells(future, IS_MISSING & (pl.col("unique_id") == 1)))
    is_other = ~(future.select(IS_MISSING).to_series() & (future["unique_id"] == 1))
    assert_frame_equal(partial.to_frame().filter(is_other), complete.to_frame().filter(is_other))


def test_absent_row_equals_null_cell():
    history, future, _ = simulate_panel(2)
    expected = sk.forecast(history, HORIZON, model="ets", future=mask_cells(future))
    actual = expected.fit.forecast(HORIZON, future=future.filter(~IS_MISSING))
    assert_frame_equal(actual.to_frame(), expected.to_frame(), check_exact=True)


def test_note_names_covariate_count_and_first_time():
    history, future, _ = simulate_panel(2)
    notes = sk.forecast(history, HORIZON, model="ets", future=mask_cells(future)).notes
    assert "Imputed 8 missing values of 'x' in the horizon, first at 152" in notes[-1]


def test_covariate_with_no_future_value_raises():
    history, future, _ = simulate_panel(2)
    with pytest.raises(sk.InputError, match="'x' has no value at 150"):
        sk.forecast(history, HORIZON, model="ets", future=mask_cells(future, pl.lit(True)))


def test_update_imputes_absent_first_row_of_saved_future():
    history, future, actual = simulate_panel(1)
    fit = sk.forecast(history, HORIZON, model="regression", future=future.filter(~IS_MISSING)).fit
    widths = compute_widths(fit.update(future[:2].with_columns(y=actual[0, :2])).forecast(4))[0]
    assert_array_equal(widths > 30, [True, True, True, False])


@pytest.mark.slow
def test_backtest_intervals_cover_missing_steps():
    history, _, _ = simulate_panel(200)
    history = mask_cells(history, pl.col("ds").is_between(LENGTH - 6, LENGTH - 1))
    result = sk.backtest(history, "regression", horizon=6, known="x", windows=1)
    # 4 binomial standard errors for 1,200 forecasts.
    assert result.to_frame().filter(model="regression")["cover_95"].item() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("total", [False, True])
def test_blocks_engine_matches_single_run(monkeypatch, total):
    history, future, _ = simulate_panel(6, "autocorrelated")
    future = mask_cells(future, (IS_MISSING & (pl.col("unique_id") > 2)) | (pl.col("unique_id") == 1))
    expected = sk.forecast(history, HORIZON, model="ets", future=future, total=total)
    monkeypatch.setattr(job, "MAX_BLOCK_VALUES", 100)
    actual = sk.forecast(history, HORIZON, model="ets", future=future, total=total, engine="blocks")
    assert_frame_equal(actual.to_frame(), expected.to_frame(), check_exact=True)
    assert actual.notes == expected.notes
