"""The options of `forecast` and `update` that determine the rows and columns of the output."""

from collections.abc import Iterable
from typing import NamedTuple

from skedast.data.panel import Panel
from skedast.distributions.interval_levels import LevelsLike, validate_risk_levels
from skedast.distributions.lead_times import LeadTimes, StepsLike, parse_lead_times
from skedast.errors import InputError
from skedast.io.read_options import parse_number_list, validate_optional_choice

type ProbabilitiesLike = float | str | Iterable[float]

SPLIT_KINDS = ("covariate",)


class OutputOptions(NamedTuple):
    """Validated arguments of `Forecast.showing`."""

    total: bool = False
    risk: tuple[float, ...] | None = None
    split: bool = False
    total_steps: LeadTimes | None = None
    quantiles: tuple[float, ...] | None = None
    split_by: str | None = None

    def validate_series(self, panel: Panel, horizon: int) -> None:
        """Raise InputError if `total_steps` lacks a valid value for a series, before the cost of a fit."""
        if self.total_steps is not None:
            self.total_steps.match_series(panel, horizon)


def validate_output_options(
    horizon: int,
    total: bool,
    risk: LevelsLike | None,
    split: bool,
    total_steps: StepsLike | None,
    quantiles: ProbabilitiesLike | None,
    split_by: str | None,
) -> OutputOptions:
    """Return the parsed options. `total_steps` implies `total`, and `split_by` implies `split`."""
    return OutputOptions(
        bool(total) or total_steps is not None,
        None if risk is None else validate_risk_levels(risk, "risk"),
        bool(split) or split_by is not None,
        None if total_steps is None else parse_lead_times(total_steps, "total_steps", horizon),
        None if quantiles is None else validate_probabilities(quantiles, "quantiles"),
        validate_optional_choice("split_by", split_by, SPLIT_KINDS),
    )


def validate_probabilities(probabilities: ProbabilitiesLike, keyword: str) -> tuple[float, ...]:
    parsed = tuple(dict.fromkeys(parse_number_list(keyword, probabilities)))
    if not parsed or not all(0 < probability < 1 for probability in parsed):
        raise InputError(f"`{keyword}` must be between 0 and 1, exclusive, such as 0.95, got {probabilities!r}.")
    return parsed


def get_quantile_column_names(probabilities: Iterable[float]) -> list[str]:
    return [f"q_{probability:.15g}" for probability in probabilities]
