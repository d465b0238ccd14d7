"""The `signs` option of `read`: constraints on the direction of known covariates' effects."""

from collections.abc import Mapping
from dataclasses import replace

from skedast.data.covariates import SIGNS
from skedast.data.panel import Panel
from skedast.errors import InputError, make_unknown_name_error
from skedast.validation import validate_choice


def parse_signs(signs: Mapping[str, str] | str) -> dict[str, int]:
    """Return -1 or 1 by covariate name, from a mapping or from text such as "price=negative,promo=positive"."""
    if isinstance(signs, Mapping):
        pairs = list(signs.items())
    elif isinstance(signs, str) and all("=" in part for part in signs.split(",")):
        pairs = [(name, sign) for name, _, sign in (part.rpartition("=") for part in signs.split(","))]
    else:
        raise InputError(
            f"`signs` must give each covariate a sign, as in price=negative,promo=positive, got {signs!r}."
        )
    parsed: dict[str, int] = {}
    for name, word in pairs:
        sign = SIGNS[validate_choice("signs", str(word).strip(), SIGNS, "sign")]
        if parsed.setdefault(str(name).strip(), sign) != sign:
            raise InputError(f"`signs` lists {name!r} as both negative and positive. Keep one.")
    return parsed


def apply_signs(panel: Panel, signs: dict[str, int]) -> Panel:
    """Return `panel` with `Covariate.sign` set. A name matches exactly, or else case-insensitively."""
    covariates = list(panel.covariates)
    indices = {covariate.name: index for index, covariate in enumerate(covariates) if covariate.is_known}
    casefold_indices = {name.casefold(): index for name, index in indices.items()}
    for name, sign in signs.items():
        index = indices.get(name, casefold_indices.get(name.casefold()))
        if index is None:
            if name.casefold() in (covariate.name.casefold() for covariate in covariates) or not indices:
                raise InputError(f"`signs` names {name!r}, which is not a known covariate. Add it to `known`.")
            raise make_unknown_name_error("known covariate", name, indices, "signs")
        if covariates[index].kind == "categorical":
            raise InputError(
                f"`signs` names {name!r}, which is categorical. Only a numeric or boolean covariate can have a sign."
            )
        covariates[index] = replace(covariates[index], sign=sign)
    return replace(panel, covariates=tuple(covariates))
