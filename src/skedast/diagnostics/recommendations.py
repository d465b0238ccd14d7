"""The recommended remedy for each variance pattern."""

import numpy as np
import polars as pl

from skedast.core.model import Model
from skedast.core.variance.model import EGARCH, EWMA, GARCH, VarianceRegression
from skedast.core.wrappers.transformed import Transformed
from skedast.core.wrappers.variance_insertion import get_variance_model
from skedast.diagnostics.classification import LOG, SQRT
from skedast.diagnostics.heteroskedasticity import VARIANCE_PATTERNS
from skedast.numerics.arrays import IntArray

NO_RECOMMENDATION = "--transform none"
PATTERN_RECOMMENDATIONS = {
    "none": NO_RECOMMENDATION,
    "level": "--variance regression",
    "time": "--variance ewma",
    "season": "--variance regression",
    "clustered": "--variance garch",
    "covariate": "--variance regression",
}
TRANSFORM_RECOMMENDATIONS = {SQRT: "--transform sqrt", LOG: "--transform log"}


def select_recommendations(pattern: IntArray, transform: IntArray, model: object = None) -> pl.Series:
    """Return the remedy for each series, excluding remedies that `model` already applies."""
    applied = _get_applied_recommendations(model) if isinstance(model, Model) else set()
    remedies = pl.Series(
        [
            NO_RECOMMENDATION if PATTERN_RECOMMENDATIONS[name] in applied else PATTERN_RECOMMENDATIONS[name]
            for name in VARIANCE_PATTERNS
        ]
    )
    result = remedies.gather(pattern)
    for code, remedy in TRANSFORM_RECOMMENDATIONS.items():
        if remedy not in applied:
            result.scatter(np.flatnonzero(transform == code), remedy)
    return result


def _get_applied_recommendations(model: Model) -> set[str]:
    """Return the remedies that `model` applies, including those that it generalizes or makes redundant."""
    applied = set(TRANSFORM_RECOMMENDATIONS.values() if isinstance(model, Transformed) else ())
    variance = get_variance_model(model)
    if isinstance(variance, GARCH | EGARCH):
        applied.add(PATTERN_RECOMMENDATIONS["clustered"])
    if isinstance(variance, GARCH | EGARCH | EWMA):
        applied.add(PATTERN_RECOMMENDATIONS["time"])
    if isinstance(variance, VarianceRegression):
        applied.add(PATTERN_RECOMMENDATIONS["level"])
    return applied
