"""GARCH compared with arch and scivol"""

import json
import warnings

import numpy as np
from scipy import signal

from environments import REFERENCE_ENV
from timing import print_row, run_benchmark

LENGTH, HORIZON, PERIOD = 2_000, 10, 12
PARAMETERS = ["mu", "omega", "alpha", "beta"]
TEST_DAYS, REFIT_DAYS = 1_000, 250


def _simulate_returns(count, length=LENGTH):
    """Return percent returns and their variances, each of shape (series, time), with random parameters per series."""
    generator = np.random.default_rng(0)
    alpha = generator.uniform(0.05, 0.2, count)
    beta = generator.uniform(0.9, 0.99, count) - alpha
    errors, variances = generator.standard_normal((length, count)), np.ones((length, count))
    for t in range(1, length):
        variances[t] = 1 - alpha - beta + alpha * errors[t - 1] ** 2 + beta * variances[t - 1]
        errors[t] *= np.sqrt(variances[t])
    return errors.T, variances.T


def _to_long_frame(values):
    import pandas as pd

    series, steps = np.indices(values.shape).reshape(2, -1)
    return pd.DataFrame({"unique_id": series, "ds": steps, "y": values.ravel()})


def _build_inputs(count, is_array):
    values = _simulate_returns(count)[0]
    return {True: _to_long_frame(values[:1]), False: values[0] if is_array else _to_long_frame(values)}


def make_skedast_job(count, is_array):
    import skedast as sk

    inputs = _build_inputs(count, is_array)

    def run_job(is_warmup):
        result = sk.forecast(inputs[is_warmup], HORIZON, model="garch", threads=1).volatility()
        return None if is_array else result

    return run_job


def make_reference_job(name, count, is_array):
    import pandas as pd

    warnings.simplefilter("ignore")
    inputs = _build_inputs(count, is_array)

    def fit_arch(y):
        from arch import arch_model

        fit = arch_model(y).fit(disp="off")
        return fit.forecast(horizon=HORIZON).variance.to_numpy()[-1], fit.params.to_numpy()

    def fit_scivol(y):
        from scivol import GARCH, Normal

        fit = (GARCH(1, 1) + Normal()).fit(y - y.mean())  # scivol has no constant mean
        return fit.forecast(HORIZON).variance, [y.mean(), *fit.params]

    def run_job(is_warmup):
        data, fit = inputs[is_warmup], fit_arch if name == "arch" else fit_scivol
        if isinstance(data, np.ndarray):
            fit(data)
            return None
        variances, parameters = zip(*(fit(y.to_numpy()) for _, y in data.groupby("unique_id")["y"]), strict=True)
        frame = pd.DataFrame(np.repeat(parameters, HORIZON, axis=0), columns=PARAMETERS)
        return frame.assign(volatility=np.sqrt(np.concatenate(variances)))

    return run_job


def _compute_log_likelihood(y, mu, omega, alpha, beta):
    squares = (y - mu) ** 2
    arch_terms = omega + alpha * np.append(squares.mean(), squares[:-1])
    variances = signal.lfilter([1], [1, -beta], arch_terms, zi=[beta * squares.mean()])[0]
    return -0.5 * (np.log(2 * np.pi * variances) + squares / variances).sum()


def _compare_speed(count):
    import skedast as sk

    names = (
        "Input",
        "Reference",
        "skedast, ms",
        "Reference, ms",
        "Ratio",
        "Median volatility difference",
        "Higher likelihood in reference",
    )
    print_row(*names, is_header=True)
    for size, is_array in ((count, False), (1, False), (1, True)):
        result, values = run_benchmark(make_skedast_job, size, is_array), _simulate_returns(size)[0]
        log_likelihoods = sk.GARCH().fit(_to_long_frame(values)).summary()["log_likelihood"].to_numpy()
        for name in ("arch", "scivol"):
            reference = run_benchmark(make_reference_job, name, size, is_array, environment=REFERENCE_ENV)
            agreement = ["", ""]
            if not is_array:
                differences = (result.frame["volatility"] / reference.frame["volatility"] - 1).abs()
                estimates = reference.frame[::HORIZON].select(PARAMETERS).rows()
                reference_values = np.array(
                    [_compute_log_likelihood(y, *estimate) for y, estimate in zip(values, estimates, strict=True)]
                )
                agreement = [
                    f"{differences.median():.2%}",
                    f"{(reference_values > log_likelihoods + 1e-6).sum()} of {size}",
                ]
            times = (f"{1e3 * timing.seconds:,.1f}" for timing in (result, reference))
            label = f"{size:,} x {LENGTH:,}, {'array' if is_array else 'frame'}"
            print_row(label, name, *times, f"{reference.seconds / result.seconds:.1f}x", *agreement)


def _print_coverage(count, windows=500):
    import skedast as sk

    errors, variances = _simulate_returns(count, 3 * windows)
    seasonality = 10 * np.sin(2 * np.pi * np.arange(3 * windows) / PERIOD)
    values = 1_000 + seasonality + errors + 0.2 * (errors.cumsum(axis=1) - errors)
    actual, variances = values[:, -windows:], variances[:, -windows:]
    low, high = np.quantile(variances, [1 / 3, 2 / 3], axis=1, keepdims=True)
    print_row("95% intervals, one step ahead", "Lowest variance tercile", "Highest variance tercile", is_header=True)
    models = {"ETS, uncalibrated": sk.ETS(calibrate=False), "ETS with GARCH": sk.ETS().with_variance(sk.GARCH())}
    for name, model in models.items():
        bounds = model.rolling_forecast(_to_long_frame(values), 1, windows=windows, season=PERIOD).columns(95)
        lower, upper = (bounds[side].reshape(actual.shape) for side in ("lo_95", "hi_95"))
        is_covered = (lower <= actual) & (actual <= upper)
        print_row(name, *(f"{is_covered[tercile].mean():.1%}" for tercile in (variances < low, variances > high)))


def _compare_published(returns, reference):
    import skedast as sk

    summary, published = sk.GARCH().fit(returns).summary().row(0, named=True), reference["fcp_garch11"]
    print_row("DEM/GBP", "skedast", "Published", "Robust standard error", "Published", is_header=True)
    for name, value, error in zip(PARAMETERS, published["coef"], published["se_qmle"], strict=True):
        print_row(name, *(f"{number:.6g}" for number in (summary[name], value, summary[f"{name}_se"], error)))
    print_row("log-likelihood", f"{summary['log_likelihood']:.6f}", f"{published['loglik']:.6f}", "", "")


def _print_var_violations(prices, max_series):
    """Refit both libraries every REFIT_DAYS on an expanding window, and count one-day value-at-risk violations."""
    from arch import arch_model

    import skedast as sk

    panel = sk.returns(prices, percent=True)
    series = [y[~np.isnan(y)] for y in np.split(panel.values, panel.offsets[1:-1])]
    series = [y for y in series if len(y) >= TEST_DAYS + 2 * REFIT_DAYS][:max_series]
    histories = [y[: len(y) - offset] for y in series for offset in range(0, TEST_DAYS, REFIT_DAYS)]
    losses = -np.array([y[-REFIT_DAYS:] for y in histories])
    print_row(f"Violations of 99% value at risk, {len(series)} stocks", "skedast", "arch", "Expected", is_header=True)
    for errors, distribution in (("normal", "normal"), ("student", "t")):
        skedast_var, arch_var = [], []
        for y in histories:
            forecast = sk.GARCH(errors=errors).rolling_forecast(y, 1, windows=REFIT_DAYS)
            skedast_var.append(forecast.value_at_risk(99)["value_at_risk_99"])
            model = arch_model(y, dist=distribution, rescale=False)
            fit = model.fit(last_obs=len(y) - REFIT_DAYS, disp="off", show_warning=False)
            variances = fit.forecast(start=len(y) - REFIT_DAYS - 1).variance.to_numpy()[:-1, 0]
            quantile = model.distribution.ppf(0.01, fit.params.to_numpy()[len(PARAMETERS) :])
            arch_var.append(-fit.params["mu"] - quantile * np.sqrt(variances))
        counts = [(losses > np.array(limits)).sum() for limits in (skedast_var, arch_var)] + [losses.size // 100]
        print_row(f"{errors} errors", *(f"{count} ({count / losses.size:.2%})" for count in counts))


def run_suite(options):
    _compare_speed(50 if options.quick else 500)
    print()
    _print_coverage(10 if options.quick else 100)
    if not options.data:
        return
    # These directories are siblings of --data.
    finance, reference = options.data.parent / "finance", options.data.parent / "reference" / "certified.json"
    if (finance / "dem2gbp.csv").is_file() and reference.is_file():
        print()
        _compare_published(finance / "dem2gbp.csv", json.loads(reference.read_text()))
    if (finance / "stocks_daily.parquet").is_file():
        print()
        _print_var_violations(finance / "stocks_daily.parquet", 2 if options.quick else None)
