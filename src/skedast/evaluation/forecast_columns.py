"""Assign the numeric columns of a table of forecasts to models, by their names."""

import re
from collections.abc import Sequence

MEAN = -1.0  # the key of a model's mean, beside the probabilities of its quantiles
PROBABILITY_DECIMALS = 12
# skedast writes mean, median, lo_95 and q_0.9. The Nixtla libraries write Model, Model-lo-95 and Model-ql0.9.
STATISTIC_PATTERN = re.compile(
    r"(?i)(?:(?P<model>.+?)[-_ ])?(?:(?P<center>mean|median)"
    r"|(?P<side>lo|low|lower|hi|high|upper)(?:[-_ ]?(?P<level>\d\d?(?:\.\d+)?)%?)?"
    r"|(?:q[-_l]?(?P<probability>0\.\d+))|(?:p|q-)(?P<percent>\d\d?(?:\.\d+)?))"
)
OTHER_OUTPUT_PATTERN = re.compile(r"baseline|effect(_.*)?|volatility|(value_at_risk|expected_shortfall)_.*")

type ModelColumns = dict[float, str]  # column names by probability, or by MEAN


def assign_model_columns(names: Sequence[str]) -> dict[str, ModelColumns]:
    """Return the columns of each model that has a point forecast. The model of skedast's own columns is ""."""
    if {"mean", "median"} & set(names):
        names = [name for name in names if not OTHER_OUTPUT_PATTERN.fullmatch(name)]
    matches = {name: STATISTIC_PATTERN.fullmatch(name) for name in names}
    prefixes = [match["model"] or "" for match in matches.values() if match]
    models: dict[str, ModelColumns] = {}
    for name, match in matches.items():
        prefix = (match["model"] or "") if match else name
        # A lone name such as rolling_mean or plan_high is a model's.
        if match is None or (prefix and prefix not in names and prefixes.count(prefix) == 1):
            models.setdefault(name, {})[MEAN] = name
        elif (key := _parse_statistic(match)) is not None:
            models.setdefault(prefix, {})[key] = name
    with_points = {label: columns for label, columns in models.items() if {MEAN, 0.5} & columns.keys()}
    if len(with_points) == 1 and "" in models and "" not in with_points:  # as in forecast, lo_80, hi_80
        return {label: columns | models[""] for label, columns in with_points.items()}
    return with_points


def is_statistic_name(name: str) -> bool:
    """Return whether column `name` denotes a mean or a quantile, which another column may repeat."""
    return (match := STATISTIC_PATTERN.fullmatch(name)) is not None and _parse_statistic(match) is not None


def _parse_statistic(match: re.Match[str]) -> float | None:
    """Return MEAN or the probability that `match` denotes, or None for a bound with no level."""
    if match["center"]:
        return MEAN if match["center"].lower() == "mean" else 0.5
    if match["side"]:
        sign = -1 if match["side"].lower().startswith("lo") else 1
        probability = 0.5 + sign * float(match["level"] or 0) / 200
        return round(probability, PROBABILITY_DECIMALS) if probability != 0.5 else None
    return round(float(match["probability"] or float(match["percent"]) / 100), PROBABILITY_DECIMALS) or None
