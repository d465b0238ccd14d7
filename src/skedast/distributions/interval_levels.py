"""Interval and risk levels, in percent: validation, column names and quantile probabilities."""

from collections.abc import Iterable

from skedast.errors import InputError
from skedast.io.read_options import parse_number_list

type LevelsLike = float | str | Iterable[float]

DEFAULT_LEVELS = (80.0, 95.0)
DEFAULT_RISK_LEVEL = 99.0


def validate_levels(levels: LevelsLike, keyword: str = "levels") -> tuple[float, ...]:
    parsed = parse_number_list(keyword, levels.replace("%", "") if isinstance(levels, str) else levels)
    for level in parsed:
        if 0 < level < 1:
            raise InputError(f"`{keyword}` is in percent: write {100 * level:g} instead of {level:g}.")
        if not 1 <= level < 100:
            raise InputError(f"A level in `{keyword}` must be at least 1 and below 100, such as 95, got {level:g}.")
    return tuple(dict.fromkeys(parsed))


def validate_risk_levels(levels: LevelsLike, keyword: str = "levels") -> tuple[float, ...]:
    parsed = validate_levels(levels, keyword)
    if not parsed or min(parsed) < 50:
        raise InputError(f"Risk levels in `{keyword}` must be at least 50 percent, such as 99, got {levels!r}.")
    return parsed


def get_interval_column_names(*levels: float) -> list[str]:
    """Return `lo_L` and `hi_L` for each level L."""
    return [f"{side}_{level:.15g}" for level in levels for side in ("lo", "hi")]


def levels_to_probabilities(*levels: float) -> list[float]:
    """Return the quantile probabilities of each level's lower and upper bound."""
    return [0.5 + sign * level / 200 for level in levels for sign in (-1, 1)]
