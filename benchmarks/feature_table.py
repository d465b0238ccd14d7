"""The rows of the suite `features`: each model, transform, test and command, with its reference implementations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import reference_calls as references
from reference_calls import (
    build_trend_design,
    diagnostic,
    lags,
    map_grouped_array,
    map_series,
    map_series_to_column,
    scalers,
    sm,
    tsecon,
    wrap_scaler,
    wrap_statsforecast,
)

sk = references.LazyModule("skedast")


class Feature(NamedTuple):
    run_skedast: Callable  # (data, shape) -> a result with to_frame()
    references: dict[str, Callable]
    build_arguments: Callable | None = None  # shape -> CLI arguments, without the files and --season
    kind: str = "sales"  # input kind of simulate_frame; with "new rows", a saved fit precedes the data
    uses_lightgbm: bool = False
    is_global: bool = False  # whether the model is trained across series
    needs_regular_index: bool = True  # whether absent rows must be inserted for the references


def make_model_feature(name, implementations, kind="sales", uses_lightgbm=False, **options):
    options["model"] = name
    flags = [text for option, value in options.items() for text in (f"--{option}", value)]
    return Feature(
        lambda data, shape: sk.forecast(data, shape.horizon, season=shape.seasons, **options),
        implementations,
        lambda shape: ["forecast", "--horizon", str(shape.horizon), *flags],
        kind,
        uses_lightgbm,
        is_global=name.endswith(("auto", "trees", "lstm")),
    )


def make_function_feature(name, implementations, *arguments, kind="sales", command=None, **options):
    def run_skedast(data, shape):
        return getattr(sk, name)(data, *arguments, season=shape.seasons, **options)

    return Feature(run_skedast, implementations, command and (lambda _: command), kind)


def make_transform_feature(name, implementations, *arguments):
    return Feature(lambda data, shape: getattr(sk, name)(*arguments).fit(data, season=shape.seasons), implementations)


def wrap_tsecon(name, *arguments, **options):
    return {"tsecon": map_series(lambda y, _: getattr(tsecon, name)(y, *arguments, **options))}


def wrap_numpy(function):
    return {"NumPy": lambda frame, _: frame.assign(result=function(frame["y"].to_numpy()))}


def wrap_coreforecast(function):
    return {"coreforecast": function}


def wrap_trend_test(test):
    return {"tsecon": map_series(lambda y, _: tsecon.heteroskedasticity_test(y, build_trend_design(y), test))}


def _run_backtest(data, shape):
    return sk.backtest(data, "ets", shape.season // 2, windows=3, refit=True, season=shape.seasons)


def _make_regress_feature(covariance, se_type):
    def fit_ols(y, x, _):
        return tsecon.ols(y, np.column_stack([np.ones(len(x)), x]), se_type)

    return Feature(
        lambda data, _: sk.regress(data, "y", "x", covariance=covariance), {"tsecon": map_series(fit_ols)}, kind="spend"
    )


AUTO_ETS, THETA = wrap_statsforecast("AutoETS"), wrap_statsforecast("DynamicOptimizedTheta")
POINT_THETA = map_series(lambda y, shape: tsecon.theta_forecast(y, shape.horizon, shape.season))
AUTO_ARIMA = map_series(lambda y, shape: tsecon.auto_arima(y, shape.season, forecast_steps=shape.horizon))
CLASSICAL = map_series_to_column(lambda y, shape: sm.tsa.seasonal_decompose(y, period=shape.season).trend)
GOLDFELD_QUANDT = map_series(lambda y, _: diagnostic.het_goldfeldquandt(y, build_trend_design(y)))
MAX_LAG = 20

FEATURES = {
    "naive": make_model_feature("naive", wrap_statsforecast("Naive")),
    "seasonal-naive": make_model_feature("seasonal-naive", wrap_statsforecast("SeasonalNaive")),
    "drift": make_model_feature("drift", wrap_statsforecast("RandomWalkWithDrift")),
    "theta": make_model_feature("theta", THETA | {"tsecon": POINT_THETA}),
    "ets": make_model_feature("ets", AUTO_ETS),
    "arima": make_model_feature("arima", wrap_statsforecast("AutoARIMA") | {"tsecon": AUTO_ARIMA}),
    "stl": make_model_feature("stl", wrap_statsforecast("MSTL")),
    "regression": make_model_feature(
        "regression", {"statsmodels": map_series(references.forecast_seasonal_regression)}
    ),
    "ensemble": make_model_feature("ensemble", wrap_statsforecast("AutoETS", "DynamicOptimizedTheta")),
    "auto": make_model_feature("auto", AUTO_ETS),
    "garch": make_model_feature("garch", references.wrap_garch_libraries("garch"), "returns"),
    "gjr": make_model_feature("garch", references.wrap_garch_libraries("gjr"), "returns", variance="gjr"),
    "egarch": make_model_feature("garch", references.wrap_garch_libraries("egarch"), "returns", variance="egarch"),
    "ewma": make_model_feature("garch", {"arch": map_series(references.forecast_ewma)}, "returns", variance="ewma"),
    "ets-boxcox-garch": make_model_feature("ets", AUTO_ETS, transform="boxcox", variance="garch"),
    "ets-variance-regression": make_model_feature("ets", AUTO_ETS, variance="regression"),
    "trees": make_model_feature("trees", {"mlforecast": references.forecast_trees}, uses_lightgbm=True),
    "ets+trees": make_model_feature("ets+trees", {}),
    "arima+trees": make_model_feature("arima+trees", {}),
    "ets+lstm": make_model_feature("ets+lstm", {}),
    # The reference samplers for these three take minutes; the suite `effects` times them.
    "spline": make_model_feature("spline", {}),
    "bart": make_model_feature("bart", {}),
    "effects": make_function_feature(
        "effects", {}, target="y", known="x", kind="spend", command=["effects", "--target", "y", "--known", "x"]
    ),
    "backtest": Feature(
        _run_backtest,
        {"statsforecast": references.cross_validate_ets},
        lambda shape: ["backtest", "--model", "ets", "--windows", "3", "--horizon", str(shape.season // 2)],
    ),
    "update": Feature(
        lambda saved, rows, shape: sk.update(saved, rows, shape.horizon),
        {"statsforecast, refitting": THETA["statsforecast"]},
        lambda shape: ["update", "--horizon", str(shape.horizon)],
        "new rows",
    ),
    "diagnose": make_function_feature(
        "diagnose", {"tsecon": map_series(references.run_diagnostic_tests)}, command=["diagnose"]
    ),
    "tidy": Feature(
        lambda data, shape: sk.read(data, season=shape.seasons),
        {"utilsforecast": references.interpolate_missing},
        lambda _: ["tidy"],
    ),
    "log": make_transform_feature("Log", wrap_numpy(np.log)),
    "sqrt": make_transform_feature("Sqrt", wrap_numpy(np.sqrt)),
    "cbrt": make_transform_feature("Cbrt", wrap_numpy(np.cbrt)),
    "boxcox": make_transform_feature(
        "BoxCox", wrap_coreforecast(wrap_scaler(lambda _: scalers.LocalBoxCoxScaler("loglik"))), "likelihood"
    ),
    "guerrero": make_transform_feature(
        "BoxCox",
        wrap_coreforecast(wrap_scaler(lambda shape: scalers.LocalBoxCoxScaler("guerrero", shape.season))),
        "guerrero",
    ),
    "yeojohnson": make_transform_feature(
        "YeoJohnson", {"SciPy": map_series_to_column(lambda y, _: references.scipy_stats.yeojohnson(y)[0])}
    ),
    "volatility": make_transform_feature(
        "VolatilityScale", wrap_coreforecast(map_grouped_array(references.scale_by_rolling_window))
    ),
    "diff": make_transform_feature("Difference", wrap_coreforecast(wrap_scaler(lambda _: scalers.Difference(1)))),
    "seasonal-diff": make_transform_feature(
        "SeasonalDifference", wrap_coreforecast(wrap_scaler(lambda shape: scalers.Difference(shape.season)))
    ),
    "moving_average": make_function_feature(
        "moving_average", wrap_coreforecast(map_grouped_array(lambda y, _: lags.RollingMean(1, 12).transform(y))), 12
    ),
    "rolling_deviation": make_function_feature(
        "rolling_deviation", wrap_coreforecast(map_grouped_array(lambda y, _: lags.RollingStd(1, 12).transform(y))), 12
    ),
    "smooth": make_function_feature(
        "smooth",
        wrap_coreforecast(map_grouped_array(lambda y, _: lags.ExponentiallyWeightedMean(1, 0.3).transform(y))),
        0.3,
    ),
    "lag_features": make_function_feature(
        "lag_features",
        wrap_coreforecast(map_grouped_array(lambda y, _: [lags.Lag(lag).transform(y) for lag in (1, 2, 3)])),
        3,
    ),
    "detrend": make_function_feature("detrend", {"statsmodels": map_series_to_column(lambda y, _: sm.tsa.detrend(y))}),
    "impute": make_function_feature("impute", {"utilsforecast": references.interpolate_missing}),
    "resample": make_function_feature("resample", {"pandas groupby": references.sum_by_year}, "year", least_share=0),
    "decompose": make_function_feature("decompose", {"statsmodels": CLASSICAL}),
    "stl-decomposition": make_function_feature("stl", {"tsecon": map_series_to_column(references.compute_stl_trend)}),
    "robust-stl": make_function_feature(
        "stl",
        {"tsecon": map_series_to_column(lambda y, shape: references.compute_stl_trend(y, shape, True))},
        robust=True,
    ),
    "regress": _make_regress_feature("classical", "nonrobust"),
    "newey-west": _make_regress_feature("newey-west", "hac"),
    "acf": make_function_feature("acf", wrap_tsecon("acf", MAX_LAG), MAX_LAG),
    "pacf": make_function_feature("pacf", wrap_tsecon("pacf", MAX_LAG), MAX_LAG),
    "adf": make_function_feature("adf", wrap_tsecon("adf")),
    "kpss": make_function_feature("kpss", wrap_tsecon("kpss")),
    "variance_ratio": make_function_feature(
        "variance_ratio", {"arch": map_series(lambda y, _: references.unitroot.VarianceRatio(y).pvalue)}
    ),
    "ljung_box": make_function_feature("ljung_box", wrap_tsecon("ljung_box", 10), 10),
    "jarque_bera": make_function_feature("jarque_bera", wrap_tsecon("jarque_bera")),
    "white": make_function_feature("white", wrap_trend_test("white"), whiten=False),
    "breusch_pagan": make_function_feature("breusch_pagan", wrap_trend_test("breusch_pagan"), whiten=False),
    "goldfeld_quandt": make_function_feature("goldfeld_quandt", {"statsmodels": GOLDFELD_QUANDT}, whiten=False),
    "arch_lm": make_function_feature("arch_lm", wrap_tsecon("arch_lm", 4), 4, whiten=False, kind="returns"),
    "variance_by_season": make_function_feature("variance_by_season", {}),
    "variance_break": make_function_feature("variance_break", {}),
    "find_seasons": make_function_feature(
        "find_seasons",
        wrap_coreforecast(map_series(lambda y, _: references.seasonal.find_season_length(y, min(len(y) // 2, 200)))),
    ),
    "find_outliers": make_function_feature("find_outliers", {}),
    "find_level_shifts": make_function_feature("find_level_shifts", {}),
    "suggest_orders": make_function_feature("suggest_orders", {}),
}

# These references insert absent rows themselves, or their results do not depend on them.
for name in (
    *("tidy", "impute", "resample", "log", "sqrt", "cbrt", "boxcox", "yeojohnson"),
    *("jarque_bera", "regress", "newey-west"),
):
    FEATURES[name] = FEATURES[name]._replace(needs_regular_index=False)
