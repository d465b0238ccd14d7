"""Validation of a panel's covariates against the kinds that a model supports."""

from typing import TYPE_CHECKING, Literal

from skedast.catalog import MEAN_MODELS, load_class
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates, drop_past_covariates
from skedast.errors import InputError, format_names

if TYPE_CHECKING:
    from skedast.core.model import Model

type CovariateSupport = Literal["none", "known", "all"]


def drop_unsupported_covariates(model: Model, panel: Panel) -> Panel:
    if (support := model.get_covariate_support()) == "all":
        return panel
    return drop_past_covariates(panel) if support == "known" else drop_covariates(panel)


def validate_covariates(model: Model, panel: Panel) -> None:
    support, past = model.get_covariate_support(), [c.name for c in panel.covariates if not c.is_known]
    if support == "none" and panel.covariates:
        raise InputError(
            f"{model!r} cannot use covariates ({format_names(c.name for c in panel.covariates)}). Set `model` to "
            f"one of {_list_models('known', 'all')}; omit `known`, `past`, `future`, `holidays` "
            "and `events`; or, in Python, call the model's with_covariates()."
        )
    if support == "known" and past:
        raise InputError(
            f"This model cannot use covariates that are known only for the past ({format_names(past)}). Set "
            f"`model` to one of {_list_models('all')}; omit `past`; or pass their values in `future`."
        )


def reject_signs(
    panel: Panel, subject: str, alternative: str = "Set `model` to ets, arima, regression or trees"
) -> None:
    """Raise InputError if a covariate has a sign constraint, which `subject` cannot enforce."""
    if names := [covariate.name for covariate in panel.covariates if covariate.sign]:
        raise InputError(
            f"{subject} cannot constrain the effect of {format_names(names)}. {alternative}, or omit `signs`."
        )


def _list_models(*supports: CovariateSupport) -> str:
    return ", ".join(name for name, cls in MEAN_MODELS.items() if load_class(cls).covariate_support in supports)
