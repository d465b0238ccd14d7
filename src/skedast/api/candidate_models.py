"""Build the models that a backtest compares, from the caller's list or by default."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from skedast.catalog import TRANSFORMS
from skedast.core.model import Model
from skedast.core.registry import OUTSIDE_PARENTHESES_PATTERN, build_model
from skedast.data.panel import Panel
from skedast.errors import InputError, make_unknown_name_error
from skedast.evaluation.backtest import CandidateModel

type ModelsLike = str | Model | Iterable[str | Model] | Mapping[str, str | Model]

BASELINE_MODELS = ("naive", "seasonal-naive")
MODEL_OPTIONS = ("transform", "variance", "family")
MAX_MODEL_COUNT = 100
MAX_PERIOD_WITHOUT_STL = 24
MIN_SERIES_FOR_TREES = 20


def build_candidates(models: ModelsLike, model_options: Mapping[str, Any]) -> list[CandidateModel]:
    """Build `models` with `model_options` (transform, variance, family), and add the baselines without them."""
    if isinstance(models, Mapping):
        candidates = [
            _build_candidate(model, model_options)._replace(label=str(label)) for label, model in models.items()
        ]
    else:
        entries = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        flattened = (
            item for model in entries for item in (_split_model_names(model) if isinstance(model, str) else [model])
        )
        candidates = [_build_candidate(model, model_options) for model in flattened]
    if not 0 < len(candidates) <= MAX_MODEL_COUNT:
        raise InputError(f"`models` must hold 1 to {MAX_MODEL_COUNT} models, got {len(candidates)}.")
    for baseline in (_build_candidate(name, {}) for name in BASELINE_MODELS):
        if all(candidate.model != baseline.model for candidate in candidates):
            candidates.append(baseline)
    by_label: dict[str, CandidateModel] = {}
    for number, candidate in enumerate(candidates, start=1):
        if by_label.setdefault(candidate.label, candidate).model != candidate.model:
            label = f"{candidate.label} #{number}"
            by_label[label] = candidate._replace(label=label)
    return list(by_label.values())


def select_default_models(panel: Panel, with_remedies: bool, are_returns: bool = False) -> list[str]:
    """Return the model families that suit `panel` and, if `with_remedies`, variants for changing variance."""
    if are_returns and not panel.covariates:
        student_models = [f"{name} --family student" for name in ("garch", "gjr", "egarch")]
        return ["garch", "ewma", *student_models] if with_remedies else ["garch"]
    power_transform = "boxcox" if (panel.minima >= 0).any() else "yeojohnson"
    models, remedies = ["auto", "ets", "theta", "arima"], [f"ets --transform {power_transform}"]
    remedies = ["ets --transform log", *remedies] if panel.is_positive.any() else remedies
    remedies += ["ets --transform volatility", "ets --variance garch", "arima --variance regression"]
    if len(panel.seasons) > 1 or panel.period > MAX_PERIOD_WITHOUT_STL:
        models += ["stl"]
    if panel.covariates or panel.static or len(panel) >= MIN_SERIES_FOR_TREES:
        models += ["trees", "ets+trees"] if panel.covariates else ["trees"]
        remedies += ["trees --transform volatility"]
    return models + remedies * with_remedies


def _split_model_names(text: str) -> list[str]:
    """Split `text` at commas, except those inside parentheses or between one model's transforms."""
    names: list[str] = []
    for name in filter(None, map(str.strip, re.split("," + OUTSIDE_PARENTHESES_PATTERN, text))):
        is_transform = re.split(r"[( ]", name.lower())[0] in TRANSFORMS
        if is_transform and names and names[-1].rpartition(" --")[2].startswith("transform"):
            names[-1] += f",{name}"
        else:
            names.append(name)
    return names


def _build_candidate(model: str | Model, shared_options: Mapping[str, Any]) -> CandidateModel:
    model_options = {name: value for name, value in shared_options.items() if value is not None}
    if isinstance(model, str):
        model, *flags = re.split(r"\s+--" + OUTSIDE_PARENTHESES_PATTERN, model.strip())
        for flag in flags:
            name, _, value = re.sub(r"^(\w+)=", r"\1 ", flag).partition(" ")
            if name not in MODEL_OPTIONS:
                raise make_unknown_name_error("model option", name, MODEL_OPTIONS)
            model_options[name] = value.strip(" '\"")
    instance = build_model(model, **model_options)
    if not all(isinstance(value, str) for value in (model, *model_options.values())):
        return CandidateModel(_format_compact_repr(instance), instance)
    label = " ".join([str(model), *(f"--{name} {value}" for name, value in model_options.items())])
    command_line = " ".join(
        f"--{name} {shlex.quote(value)}" for name, value in {"model": model, **model_options}.items()
    )
    return CandidateModel(label, instance, command_line)


def _format_compact_repr(value: Any) -> str:
    """Return a repr of `value` that omits fields at their defaults."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_compact_repr, value))})"
    if not is_dataclass(value):
        return repr(value)
    settings = ((field, getattr(value, field.name)) for field in fields(value))
    texts = (
        _format_compact_repr(item) if is_dataclass(item) else f"{field.name}={_format_compact_repr(item)}"
        for field, item in settings
        if repr(item) != repr(field.default)
    )
    return f"{type(value).__name__}({', '.join(texts)})"
