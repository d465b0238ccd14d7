"""Each of the 18 ETS forms, compared with a reference recursion and tested on series simulated from it."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import skedast as sk

from support import compute_forecast_columns, get_summary_row, make_long_frame, preserve_trailing_nan, replace_values

FORMS = ["".join(parts) for parts in product("AM", ["N", "A", "Ad"], "NAM")]
PERIOD = 4


def get_true_parameters(form):
    parameters = {"alpha": 0.3, "level": 500.0}
    parameters |= {"beta": 0.02, "slope": 2.0} if form[1] == "A" else {}
    parameters |= {"phi": 0.92} if "d" in form else {}
    seasonal = {"A": (40, -10, -50, 20), "M": (1.2, 0.9, 0.8, 1.1)}.get(form[-1])
    return parameters | ({"gamma": 0.15, "seasonal": seasonal} if seasonal else {})


def run_reference_recursion(form, length, observe):
    """Return the values and one-step means, with time on the last axis (Hyndman et al., 2008, table 2.2)."""
    parameters = {"beta": 0, "slope": 0, "phi": 1, "gamma": 0, "seasonal": [0] * PERIOD} | get_true_parameters(form)
    level, slope, seasonal = parameters["level"], parameters["slope"], list(parameters["seasonal"])
    values, means = [], []
    for t in range(length):
        trend, factor = level + parameters["phi"] * slope, seasonal[t % PERIOD]
        means.append(trend * factor if form[-1] == "M" else trend + factor)
        values.append(observe(t, means[-1]))
        error = np.nan_to_num(values[-1] - means[-1])
        level_divisor, seasonal_divisor = (factor, trend) if form[-1] == "M" else (1, 1)
        level = trend + parameters["alpha"] * error / level_divisor
        slope = parameters["phi"] * slope + parameters["beta"] * error / level_divisor
        seasonal[t % PERIOD] = factor + parameters["gamma"] * error / seasonal_divisor
    return np.array(values).T, np.array(np.broadcast_arrays(*means)).T


def simulate_form(form, count, length):
    shocks = np.random.default_rng(FORMS.index(form)).standard_normal((length, count))
    return run_reference_recursion(
        form, length, lambda t, mean: mean + shocks[t] * (0.001 * mean if form[0] == "M" else 3)
    )[0]


@pytest.mark.parametrize("form", FORMS)
def test_filter_matches_reference_recursion(form):
    y = replace_values(simulate_form(form, 1, 300)[0], [7, 100, 101, 299], np.nan)
    means = run_reference_recursion(form, 310, lambda t, _: y[t] if t < 300 else np.nan)[1]
    scale = means[:300] if form[0] == "M" else 1
    sigma = np.sqrt(np.nanmean(((y - means[:300]) / scale) ** 2))
    model = sk.ETS(form, **get_true_parameters(form))
    summary = get_summary_row(y, model, PERIOD)
    assert summary["sigma"] == pytest.approx(sigma)
    assert summary["log_likelihood"] == pytest.approx(np.nansum(stats.norm.logpdf(y, means[:300], sigma * scale)))
    assert_allclose(model.fit(preserve_trailing_nan(y), season=PERIOD).one_step_forecast.mean[:300], means[:300])
    assert_allclose(compute_forecast_columns(y, 10, model, PERIOD)["mean"], means[300:])


@pytest.mark.parametrize("form", [form for form in FORMS if form[0] == "A" and form[-1] != "M"])
def test_additive_forecast_variance_matches_closed_form(form):
    """Hyndman et al. (2008), equation 6.1."""
    parameters, lags = {"beta": 0, "phi": 1, "gamma": 0} | get_true_parameters(form), np.arange(1, 30)
    psi = parameters["alpha"] + parameters["beta"] * np.cumsum(parameters["phi"] ** lags)
    psi += parameters["gamma"] * (lags % PERIOD == 0)
    y, model = simulate_form(form, 1, 80)[0], sk.ETS(form, **get_true_parameters(form))
    result = compute_forecast_columns(y, 30, model, PERIOD)
    stds = get_summary_row(y, model, PERIOD)["sigma"] * np.sqrt(np.cumsum([1, *psi**2]))
    assert_allclose(result["hi_95"] - result["mean"], stats.t.ppf(0.975, 80) * stds)


@pytest.mark.parametrize(
    "form", [pytest.param(form, marks=() if form in ("ANN", "MAdM") else pytest.mark.slow) for form in FORMS]
)
def test_quantiles_match_reference_sample_paths(form):
    """Check steps and totals, with enough noise for multiplicative errors to skew the distribution."""
    rng, count, horizon = np.random.default_rng(0), 30_000, 24

    def draw_value(mean, sigma, size=None):
        return mean + sigma * rng.standard_normal(size) * (mean if form[0] == "M" else 1)

    y = run_reference_recursion(form, 40, lambda _, mean: draw_value(mean, 0.08 if form[0] == "M" else 15))[0]
    model = sk.ETS(form, **get_true_parameters(form))
    sigma = get_summary_row(y, model, PERIOD)["sigma"] * stats.t.ppf(0.975, 40) / stats.norm.ppf(0.975)
    paths = run_reference_recursion(
        form, 40 + horizon, lambda t, mean: np.full(count, y[t]) if t < 40 else draw_value(mean, sigma, count)
    )
    future_paths, result = paths[0][:, 40:], sk.forecast(y, horizon, model=model, season=PERIOD)
    for values, forecast in [(future_paths, result), (future_paths.sum(axis=1, keepdims=True), result.total(count))]:
        columns = forecast.columns()
        for name, probability in {"lo_95": 0.025, "lo_80": 0.1, "median": 0.5, "hi_80": 0.9, "hi_95": 0.975}.items():
            # 5 Monte Carlo standard errors for a step's median. The measured difference is up to 0.010.
            assert_allclose((values < columns[name]).mean(axis=0), probability, atol=0.015)


def assert_nominal_coverage(forecast, actual, step):
    columns = forecast.columns()
    for level in (80, 95):
        is_covered = (columns[f"lo_{level}"][:, step] < actual) & (actual < columns[f"hi_{level}"][:, step])
        standard_error = np.sqrt(level * (100 - level) / len(actual))
        assert 100 * is_covered.mean() == pytest.approx(level, abs=4 * standard_error)


@pytest.mark.parametrize(
    ("form", "length", "known"),
    [pytest.param(form, 100, ("alpha", "beta", "gamma", "phi"), id=f"known smoothing-{form}") for form in FORMS]
    # Every second form includes each pair of error, trend and season types.
    + [pytest.param(form, 500, (), id=f"long history-{form}") for form in FORMS[::2]],
)
@pytest.mark.slow
def test_multi_step_intervals_have_nominal_coverage(form, length, known):
    """Known smoothing parameters give the textbook intervals, and estimated ones give calibrated intervals."""
    y, smoothing = (
        simulate_form(form, 1_000, length + 16),
        {name: get_true_parameters(form).get(name) for name in known},
    )
    result = sk.forecast(make_long_frame(y[:, :length]), 16, model=sk.ETS(form, **smoothing), season=PERIOD)
    assert form[0] == "A" or y.min() > 0
    assert_nominal_coverage(result, y[:, length], 0)
    assert_nominal_coverage(result, y[:, -1], -1)
    assert_nominal_coverage(result.total(400), y[:, length:].sum(axis=1), 0)


@pytest.mark.parametrize("form", FORMS)
def test_one_step_intervals_have_nominal_coverage_with_100_observations(form):
    y = simulate_form(form, 1_000, 101)
    assert_nominal_coverage(
        sk.forecast(make_long_frame(y[:, :100]), 1, model=sk.ETS(form, calibrate=False), season=PERIOD), y[:, 100], 0
    )
