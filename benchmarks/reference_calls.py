"""Reference implementations for the suite `features`. Each maps a pandas frame and its Shape to a frame."""

import importlib
from itertools import pairwise

import numpy as np
import pandas as pd

from panels import LEVELS


class LazyModule:
    """A module imported on first use, since no environment has both skedast and the reference libraries."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        setattr(self, name, getattr(importlib.import_module(self._module), name))
        return getattr(self, name)


arch = LazyModule("arch.univariate")
scivol = LazyModule("scivol")
tsecon = LazyModule("tsecon")
scipy_stats = LazyModule("scipy.stats")
sm = LazyModule("statsmodels.api")
diagnostic = LazyModule("statsmodels.stats.diagnostic")
unitroot = LazyModule("arch.unitroot")
scalers, lags, seasonal = (LazyModule(f"coreforecast.{name}") for name in ("scalers", "lag_transforms", "seasonal"))


def _to_arrays(frame, shape):
    """Return an array of shape (row, y and covariates) and the series offsets, computed as in mlforecast."""
    if shape.series_count == 1:
        return frame.iloc[:, 2:].to_numpy(), np.array([0, len(frame)], np.int32)
    from utilsforecast.processing import process_df

    result = process_df(frame, "unique_id", "ds", "y")
    return result.data, result.indptr.astype(np.int32)


def map_series(function, returns_column=False):
    """Wrap `function(y, shape)` or `function(y, x, shape)`, which returns statistics or a column for one series."""

    def run_reference(frame, shape):
        values, offsets = _to_arrays(frame, shape)
        columns = np.ascontiguousarray(values.T)
        results = [function(*columns[:, start:stop], shape) for start, stop in pairwise(offsets)]
        return frame.assign(result=np.concatenate(results)) if returns_column else pd.Series(results).to_frame()

    return run_reference


def map_series_to_column(function):
    return map_series(function, returns_column=True)


def map_grouped_array(function):
    """Wrap `function(grouped_array, shape)`, which returns one or several columns computed by coreforecast."""

    def run_reference(frame, shape):
        from coreforecast.grouped_array import GroupedArray

        values, offsets = _to_arrays(frame, shape)
        result = function(GroupedArray(np.ascontiguousarray(values[:, 0]), offsets), shape)
        columns = result if isinstance(result, list) else [result]
        return frame.assign(**{f"result_{index}": column for index, column in enumerate(columns)})

    return run_reference


def wrap_scaler(scaler):
    return map_grouped_array(lambda series, shape: scaler(shape).fit_transform(series))


def _build_forecaster(shape, names):
    from statsforecast import StatsForecast, models

    def build_model(name):
        seasons = list(shape.seasons) if name == "MSTL" else shape.season
        is_nonseasonal = name in ("Naive", "RandomWalkWithDrift")
        return getattr(models, name)(**{} if is_nonseasonal else {"season_length": seasons})

    return StatsForecast([*map(build_model, names)], freq=shape.frequency, n_jobs=1)


def wrap_statsforecast(*names):
    def run_reference(frame, shape):
        return _build_forecaster(shape, names).forecast(df=frame, h=shape.horizon, level=LEVELS)

    return {"statsforecast": run_reference}


def cross_validate_ets(frame, shape):
    options = {"h": shape.season // 2, "step_size": shape.season // 2, "n_windows": 3, "level": LEVELS}
    return _build_forecaster(shape, ["AutoETS"]).cross_validation(df=frame, **options)


def forecast_trees(frame, shape):
    from suites.trees import forecast_with_mlforecast

    return forecast_with_mlforecast(frame, None, shape.horizon, shape.season, shape.frequency, LEVELS)


def wrap_garch_libraries(kind):
    """Return GARCH forecasters by library. EGARCH forecasts one step, the analytic limit of tsecon and arch."""

    def forecast_arch(y, shape):
        options = {"garch": {}, "gjr": {"o": 1}, "egarch": {"vol": "EGARCH", "o": 1}}[kind]
        return arch.arch_model(y, **options).fit(disp="off").forecast(horizon=get_horizon(shape)).variance

    def forecast_scivol(y, shape):
        model = {"garch": scivol.GARCH, "gjr": scivol.GJRGARCH, "egarch": scivol.EGARCH}[kind](1, 1)
        return (model + scivol.Normal()).fit(y - y.mean()).forecast(get_horizon(shape)).variance

    def forecast_tsecon(y, shape):
        return tsecon.garch_fit(y, kind, "constant", forecast_horizon=get_horizon(shape))

    def get_horizon(shape):
        return 1 if kind == "egarch" else shape.horizon

    return {
        "scivol": map_series(forecast_scivol),
        "tsecon": map_series(forecast_tsecon),
        "arch": map_series(forecast_arch),
    }


def forecast_ewma(y, shape):
    model = arch.ConstantMean(y, volatility=arch.EWMAVariance())
    return model.fit(disp="off").forecast(horizon=shape.horizon).variance


def build_trend_design(y):
    return np.column_stack([np.ones(len(y)), np.arange(len(y))])


def forecast_seasonal_regression(y, shape):
    steps = np.arange(len(y) + shape.horizon)
    terms = [steps, steps[:, None] % shape.season == np.arange(shape.season)]
    for period in shape.seasons[1:]:  # skedast's candidate Fourier pairs
        angles = np.outer(steps, [k for k in range(1, 13) if k * shape.season % period]) * 2 * np.pi / period
        terms += [np.sin(angles), np.cos(angles)]
    design = np.column_stack(terms)
    prediction = sm.OLS(y, design[: len(y)]).fit().get_prediction(design[len(y) :])
    return [prediction.conf_int(True, 1 - level / 100) for level in LEVELS]


def compute_stl_trend(y, shape, robust=False):
    if len(shape.seasons) > 1:
        return tsecon.mstl(y, list(shape.seasons), robust=robust)["trend"]
    return tsecon.stl(y, shape.season, robust=robust)["trend"]


def run_diagnostic_tests(y, shape):
    """Run the tests of `diagnose` that tsecon implements, and STL for the seasonal strength."""
    tests = [test(y) for test in (tsecon.adf, tsecon.kpss, tsecon.ljung_box, tsecon.jarque_bera, tsecon.arch_lm)]
    tests += [tsecon.heteroskedasticity_test(y, build_trend_design(y), name) for name in ("white", "breusch_pagan")]
    return [*tests, tsecon.seasonal_strength(y, shape.season)]


def scale_by_rolling_window(series, shape):
    mean, std = (window(1, shape.season).transform(series) for window in (lags.RollingMean, lags.RollingStd))
    return (series.data - mean) / std


def interpolate_missing(frame, shape):
    """Insert absent rows and interpolate. One pass suffices, since every series starts and ends with a value."""
    from utilsforecast.preprocessing import fill_gaps

    reindexed = fill_gaps(frame, shape.frequency, start="per_serie", end="per_serie")
    return reindexed.assign(y=reindexed["y"].interpolate())


def sum_by_year(frame, _):
    return frame.groupby(["unique_id", frame["ds"].dt.to_period("Y")])["y"].sum().reset_index()
