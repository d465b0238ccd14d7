"""The ETS forms, their names, and the candidates for each series."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np

from skedast.core.estimate import MIN_RESIDUAL_DF
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, Flag, mask_to_flags
from skedast.errors import InputError, format_names
from skedast.models.ets.recursion import (
    ADDITIVE,
    BETA,
    DAMPED,
    FORM_DTYPE,
    GAMMA,
    LEVEL,
    MULTIPLICATIVE,
    NONE,
    PHI,
    SEASONAL,
    SLOPE,
)
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

COMPONENT_CODES = {NONE: "N", ADDITIVE: "A", MULTIPLICATIVE: "M", DAMPED: "Ad"}
FORMS = np.array(
    list(product((ADDITIVE, MULTIPLICATIVE), (NONE, ADDITIVE, DAMPED), (NONE, ADDITIVE, MULTIPLICATIVE))), FORM_DTYPE
)
FORM_NAMES = [f"ETS({','.join(COMPONENT_CODES[part] for part in form)})" for form in FORMS.tolist()]
SIMPLEST_FORM_INDEX = 0
HAS_TREND, HAS_SEASON = FORMS["trend"] != NONE, FORMS["season"] != NONE
NEEDS_POSITIVE = (FORMS["error"] == MULTIPLICATIVE) | (FORMS["season"] == MULTIPLICATIVE)
# Additive errors with a multiplicative season can have infinite variance, so such forms are fitted only on request.
IS_UNSTABLE = (FORMS["error"] == ADDITIVE) & (FORMS["season"] == MULTIPLICATIVE)
FORM_ALIASES = {
    "simple": "ANN",
    "holt": "AAN",
    "damped": "AAdN",
    "holt-winters": "AAA",
    "holt-winters-additive": "AAA",
    "holt-winters-multiplicative": "MAM",
}


class ETSCandidates(NamedTuple):
    penalties: FloatArray  # (series, form): the AICc penalty term; infinite for an excluded form
    flags: IntArray


def parse_form(form: str) -> dict[str, str]:
    """Return the codes of the error, trend and season components. Z means automatic selection."""
    text = re.sub(r"^ETS|[\s,()]", "", FORM_ALIASES.get(str(form).lower(), str(form)).upper())
    if not (match := re.fullmatch(r"([AMZ])(AD|[NAZ])([NAMZ])", text)):
        raise InputError(
            f"Unknown ETS form={form!r}. Valid values: an error (A, M), trend (N, A, Ad) and season (N, A, M), as in "
            f"'MAdM', with Z to select a component automatically; or one of {format_names(FORM_ALIASES)}."
        )
    return dict(zip(("error", "trend", "season"), (part.capitalize() for part in match.groups()), strict=True))


def build_parameter_mask(period: int) -> BoolArray:
    """Return a mask of shape (form, parameter) of the parameters that each form has."""
    is_present = np.ones((len(FORMS), SEASONAL + period), bool)
    is_present[:, BETA] = is_present[:, SLOPE] = HAS_TREND
    is_present[:, PHI] = FORMS["trend"] == DAMPED
    is_present[:, GAMMA] = HAS_SEASON
    is_present[:, SEASONAL:] = HAS_SEASON[:, None]
    return is_present


def count_parameters(fixed: FloatArray) -> IntArray:
    """Count the free parameters of each form, including the variance and excluding a redundant seasonal state."""
    is_free = build_parameter_mask(len(fixed) - SEASONAL) & np.isnan(fixed)
    return is_free.sum(axis=1) + 1 - (is_free[:, SEASONAL] & is_free[:, LEVEL])


def build_requested_form_masks(form: str, fixed: FloatArray) -> list[BoolArray]:
    """Return the constraints of `form` and `fixed` as masks over FORMS, in order of priority."""
    codes = parse_form(form)
    masks = [
        np.array([codes[component] in ("Z", COMPONENT_CODES[value]) for value in FORMS[component].tolist()])
        for component in ("season", "error", "trend")
    ]
    masks.append(np.all(build_parameter_mask(len(fixed) - SEASONAL)[:, ~np.isnan(fixed)], axis=1))
    if not np.all(masks, axis=0).any():
        raise InputError(
            f"ETS form={form!r} does not have every parameter that is fixed. beta and slope require a trend, "
            "phi a damped trend, and gamma and seasonal a season."
        )
    return [*masks, ~IS_UNSTABLE]


def select_candidates(panel: Panel, form: str, fixed: FloatArray) -> ETSCandidates:
    """Select the requested forms that each series supports, or else the closest supported forms."""
    period, count, observed = len(fixed) - SEASONAL, count_parameters(fixed), panel.observed[:, None]
    has_cycles = (panel.observed > 2 * period) & (period > 1) | ~np.isnan(fixed[SEASONAL])
    is_allowed = (observed >= count + MIN_RESIDUAL_DF) & ((observed > MAX_SHORT_SERIES_LENGTH) | (count == 1))
    is_allowed &= (has_cycles[:, None] | ~HAS_SEASON) & (panel.is_positive[:, None] | ~NEEDS_POSITIVE)
    lacks_season = ~is_allowed[:, HAS_SEASON].any(axis=1)

    masks = build_requested_form_masks(form, fixed)
    is_requested = np.all(masks[:-1], axis=0)
    needs_fallback = ~is_allowed[:, is_requested].any(axis=1)
    for mask in masks:
        is_allowed &= mask | ~is_allowed[:, mask].any(axis=1, keepdims=True)
    if not np.isnan(fixed[LEVEL:]).all():  # initial states are specific to the requested form
        is_allowed[needs_fallback] = False

    df = np.maximum(observed - count - 1, 1)
    penalties = np.where(is_allowed, 2 * count + 2 * count * (count + 1) / df, np.inf)
    requests_season = period > 1 and is_requested[HAS_SEASON].any()
    flags = mask_to_flags(Flag.FALLBACK_MODEL, needs_fallback & (panel.observed > MAX_SHORT_SERIES_LENGTH))
    return ETSCandidates(penalties, flags | mask_to_flags(Flag.SEASON_DROPPED, lacks_season & requests_season))
