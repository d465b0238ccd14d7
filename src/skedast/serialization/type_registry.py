"""The allowlist of types that a saved file may contain.

A file names a type by its key here, never by its module. So a class may be moved or renamed, and no file can
make skedast import or call anything else.
"""

from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any

from skedast.catalog import MEAN_MODELS, MODEL_MODULES

# Module, then saved type name, then class name. Modules are imported when a file first needs them.
TYPES_BY_MODULE: dict[str, dict[str, str]] = {
    "data.panel": {
        "panel": "Panel",
        "table-layout": "TableLayout",
        "read-settings": "ReadSettings",
        "price-history": "PriceHistory",
        "resampling-config": "ResamplingConfig",
        "stockout-settings": "StockoutSettings",
    },
    "data.calendar": {"calendar": "Calendar"},
    "data.grids": {
        "fixed-frequency": "FixedFrequency",
        "business-frequency": "BusinessFrequency",
        "monthly-frequency": "MonthlyFrequency",
        "fiscal-frequency": "FiscalFrequency",
    },
    "data.covariates": {"covariate": "Covariate", "future-covariates": "FutureCovariates"},
    "data.events": {"event-schedule": "EventSchedule"},
    "stats.log_variance": {"log-variance-fit": "LogVarianceFit"},
    "stats.season_forecast": {"stl-seasonal-fit": "STLSeasonalFit", "stl-series-group": "STLSeriesGroup"},
    "stats.stl": {"stl-config": "STLConfig"},
    "transforms.power_functions": {
        "box-cox-function": "BoxCoxFunction",
        "yeo-johnson-function": "YeoJohnsonFunction",
        "root-function": "RootFunction",
    },
    "transforms.difference": {"diff": "Difference", "seasonal-diff": "SeasonalDifference"},
    "transforms.power": {
        "log": "Log",
        "sqrt": "Sqrt",
        "cbrt": "Cbrt",
        "boxcox": "BoxCox",
        "yeojohnson": "YeoJohnson",
        "power-mapping": "PowerMapping",
    },
    "transforms.volatility": {"volatility": "VolatilityScale"},
    "core.fit": {"fit": "Fit"},
    "core.cross_series": {"sample-statistics": "SampleStatistics"},
    "core.effect_uncertainty": {"effect-uncertainty": "EffectUncertainty"},
    "core.linear_effects": {"linear-effects": "LinearEffects"},
    "core.constant_mean": {"constant-mean": "ConstantMean", "constant-estimate": "ConstantEstimate"},
    "models.naive": {"random-walk-estimate": "RandomWalkEstimate"},
    "models.theta.fitting": {"theta-fit-results": "ThetaFitResults"},
    "models.ets.estimate": {"ets-estimate": "ETSEstimate", "ets-members": "ETSMembers"},
    "models.arima.estimate": {"arima-estimate": "ARIMAEstimate"},
    "stats.harmonic_regression": {"arima-fourier-terms": "FourierTerms"},
    "core.wrappers.long_season": {"long-season-estimate": "LongSeasonEstimate"},
    "models.arima.mean_regression": {"arima-mean-regression": "ARIMAMeanRegression"},
    "models.arima.search": {"arima-fit-results": "ARIMAFitResults"},
    "models.regression.estimate": {"regression-estimate": "RegressionEstimate"},
    "models.regression.ar_errors": {"ar-error-model": "ARErrorModel"},
    "models.regression.design_matrix": {"regression-design": "RegressionDesign"},
    "stats.seasonal_terms": {"seasonal-basis": "SeasonalBasis"},
    "models.additive.bases": {"basis-block": "BasisBlock"},
    "models.additive.density": {"additive-priors": "Priors", "link-function": "LinkFunction"},
    "models.additive.residual_state_space": {"residual-state-space": "ResidualStateSpace"},
    "models.additive.estimate": {"additive-estimate": "AdditiveEstimate", "additive-series-fit": "AdditiveSeriesFit"},
    "models.additive.forest": {"forest-draws": "ForestDraws", "binned-feature": "BinnedFeature"},
    "models.additive.posterior": {"additive-posterior": "AdditivePosterior"},
    "core.variance.model": {
        "constant-variance": "ConstantVariance",
        "ewma": "EWMA",
        "arch": "ARCH",
        "garch": "GARCH",
        "gjr": "GJR",
        "egarch": "EGARCH",
        "variance-regression": "VarianceRegression",
    },
    "core.variance.variance_regression": {
        "variance-regression-fit": "VarianceRegressionFit",
        "variance-regressors": "VarianceRegressors",
        "variance-term-scaling": "VarianceTermScaling",
    },
    "core.variance.dynamics": {"garch-fit": "GARCHFit"},
    "core.variance.estimate": {"variance-estimate": "VarianceEstimate"},
    "core.variance.specification": {"garch-spec": "GARCHSpec"},
    "core.variance.fitting": {"garch-optimization-result": "GARCHOptimizationResult"},
    "core.wrappers.covariate_effects.model": {
        "with-covariates": "WithCovariates",
        "covariate-estimate": "CovariateEstimate",
    },
    "core.wrappers.covariate_effects.effects": {"covariate-effects": "CovariateEffects"},
    "core.wrappers.covariate_effects.backfitting": {"pooled-effects": "PooledEffects"},
    "core.wrappers.covariate_effects.form_uncertainty": {"form-uncertainty": "FormUncertainty"},
    "core.wrappers.covariate_effects.pooling": {"effect-prior": "EffectPrior"},
    "core.wrappers.calibrated.estimate": {"calibrated-estimate": "CalibratedEstimate"},
    "core.wrappers.calibrated.error_statistics": {"error-statistics": "ErrorStatistics"},
    "core.wrappers.differenced": {"differenced": "Differenced", "differenced-estimate": "DifferencedEstimate"},
    "models.auto.homoskedastic": {"homoskedastic-estimate": "HomoskedasticEstimate"},
    "core.wrappers.hybrid": {"hybrid": "Hybrid", "residual-estimate": "ResidualEstimate"},
    "core.wrappers.transformed": {"transformed": "Transformed", "transformed-estimate": "TransformedEstimate"},
    "core.wrappers.window_scaled": {"window-scaled": "WindowScaled", "window-scaled-estimate": "WindowScaledEstimate"},
    "core.wrappers.conditional_variance": {
        "with-variance": "WithVariance",
        "conditional-variance-estimate": "ConditionalVarianceEstimate",
    },
    "models.global_models.lstm": {"lstm-network": "LSTMNetwork"},
    "models.global_models.regressor_backends": {"lightgbm-trees": "LightGBMTrees", "xgboost-trees": "XGBoostTrees"},
    "models.global_models.estimate": {"global-estimate": "GlobalEstimate", "learner-correction": "LearnerCorrection"},
    "models.global_models.target_scaling": {"target-scaling": "TargetScaling"},
    "models.global_models.interval_calibration": {"interval-calibration": "IntervalCalibration"},
    "models.auto.model": {"auto-shared-state": "AutoSharedState"},
    "models.auto.preprocessing.covariate_regression": {"coefficient-prior": "CoefficientPrior"},
    "models.auto.bounds.reflection": {"reflected-estimate": "ReflectedEstimate"},
    "models.auto.bounds.running_totals": {"running-total-estimate": "RunningTotalEstimate"},
    "models.auto.estimate": {"auto-estimate": "AutoEstimate"},
    "models.auto.causal_filter": {"causal-filter": "CausalFilter"},
    "models.auto.pooling.reference_sample": {"reference-sample": "ReferenceSample"},
    "models.auto.preprocessing.common_factor": {"common-factor": "CommonFactor"},
    "models.auto.network.quantile_network": {"quantile-network": "QuantileNetwork"},
    "models.auto.preprocessing.preprocessor": {"auto-preprocessor": "AutoPreprocessor"},
    "models.auto.combination.member_weight_updates": {"member-error-statistics": "MemberErrorStatistics"},
    "models.auto.recurring_dates.date_effects": {"date-effects": "DateEffects"},
    "models.auto.recurring_dates.estimate": {"date-adjusted-estimate": "DateAdjustedEstimate"},
    "models.auto.recurring_dates.fitting": {"shared-date-prior": "SharedDatePrior"},
    "models.auto.regimes.estimate": {"regime-estimate": "RegimeEstimate"},
    "models.auto.regimes.durations": {"panel-episodes": "PanelEpisodes"},
    "models.auto.direct.forecasting": {"direct-forecaster": "DirectForecaster"},
    "models.auto.direct.peers": {"peer-history": "PeerHistory"},
    "models.auto.direct.reliability": {"typical-lifts": "TypicalLifts"},
    "models.auto.direct.layout": {"direct-layout": "DirectLayout"},
    "models.auto.direct.members": {"linear-member": "LinearMember", "network-member": "NetworkMember"},
    "models.auto.direct.blending": {"blend-weights": "BlendWeights"},
    "models.auto.direct.response_curves": {"response-curves": "ResponseCurves"},
    "models.auto.events.forecasting": {"event-forecaster": "EventForecaster"},
    "models.auto.events.rate_model": {"rate-prior": "RatePrior"},
    "models.auto.time_scales": {"time-scales": "TimeScales"},
    "models.auto.preprocessing.design_matrix": {"covariate-scaling": "CovariateScaling"},
    "updating.interval_violations": {"first-step-interval": "FirstStepInterval"},
    "updating.updated_fit": {
        "updated-fit": "UpdatedFit",
        "training-snapshot": "TrainingSnapshot",
        "refitted-series": "RefittedSeries",
    },
}

# A registered model needs no line above, nor does the class <Model>Estimate if its module defines one.
TYPE_LOCATIONS = {
    name + name_suffix: (f"skedast.{MODEL_MODULES[class_name]}", class_name + class_suffix)
    for name, class_name in MEAN_MODELS.items()
    for name_suffix, class_suffix in (("", ""), ("-estimate", "Estimate"))
} | {
    name: (f"skedast.{module}", class_name)
    for module, class_names in TYPES_BY_MODULE.items()
    for name, class_name in class_names.items()
}
_TYPE_NAMES = {location: name for name, location in TYPE_LOCATIONS.items()}


@cache
def import_saved_type(name: str) -> type:
    module, class_name = TYPE_LOCATIONS[name]
    return getattr(import_module(module), class_name)


def list_type_names() -> list[str]:
    """Return the name of every type that can be saved. This imports all of their modules."""
    return sorted(key for key, (module, name) in TYPE_LOCATIONS.items() if hasattr(import_module(module), name))


def get_type_name(saved_type: type) -> str | None:
    """Return the name of `saved_type` in a file, or None if it is not registered. Subclasses are not included."""
    return _TYPE_NAMES.get((saved_type.__module__, saved_type.__qualname__))


@cache
def get_saved_fields(saved_type: Any) -> tuple[str, ...]:
    """Return the names of the constructor's fields, except those whose metadata has is_saved=False."""
    if not is_dataclass(saved_type):
        return saved_type._fields
    return tuple(field.name for field in fields(saved_type) if field.init and field.metadata.get("is_saved", True))
