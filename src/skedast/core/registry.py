"""Models and transforms by name, with optional settings: "ets(form=MAdM, alpha=0.3)"."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import reduce
from typing import Any

from skedast.catalog import MODELS, TRANSFORMS, VARIANCES, load_class
from skedast.core.model import Model
from skedast.core.variance.model import Variance
from skedast.core.wrappers.variance_insertion import get_variance_model
from skedast.errors import InputError, make_unknown_name_error, rename_keywords
from skedast.transforms.transform import Transform

OUTSIDE_PARENTHESES_PATTERN = r"(?![^()]*\))"

type TransformsLike = str | Transform | Iterable[str | Transform] | None


def build_model(
    model: str | Model,
    transform: TransformsLike = None,
    variance: str | Variance | None = None,
    family: str | None = None,
) -> Model:
    """Return the composed model. `variance` replaces any variance model, and `family` its error distribution."""
    if isinstance(model, str):
        names = re.split(r"\+" + OUTSIDE_PARENTHESES_PATTERN, model)  # a+b fits b to the errors of a
        model = reduce(Model.with_residuals, (_build_from_spec("model", name, MODELS) for name in names))
    if not isinstance(model, Model):
        raise InputError(f"`model` must be a name such as 'ets' or an instance such as sk.ETS(), got {model!r}.")
    if family is not None and variance is None and model.has_family:
        model, family = _replace_settings(model, family=family), None
    if variance is not None:
        model = model.with_variance(
            _build_from_spec("variance", variance, VARIANCES) if isinstance(variance, str) else variance
        )
    if family is not None:
        with rename_keywords(errors="family"):
            model = model.with_variance(replace(get_variance_model(model), errors=family))
    return model.with_transform(*build_transforms(transform))


def apply_seed(model: Model, seed: int) -> Model:
    """Return `model` with `seed` set on itself and on every descendant whose own `seed` is 0."""
    if not seed:
        return model
    model = model.map_children(lambda child: apply_seed(child, seed))
    if is_dataclass(model) and getattr(model, "seed", None) == 0:
        return _replace_settings(model, seed=seed % 2**31)  # LightGBM's seeds are 32-bit
    return model


def _replace_settings(model: Any, **settings: Any) -> Model:
    return replace(model, **settings)


def build_transforms(transform: TransformsLike) -> list[Transform]:
    if isinstance(transform, str):
        names = [
            name for name in re.split("," + OUTSIDE_PARENTHESES_PATTERN, transform) if name.strip().lower() != "none"
        ]
        return [_build_from_spec("transform", name, TRANSFORMS) for name in names]
    if isinstance(transform, Iterable):
        return [instance for item in transform for instance in build_transforms(item)]
    return [] if transform is None else [transform]


def _build_from_spec(kind: str, text: str, registry: Mapping[str, str]) -> Any:
    match = re.fullmatch(r"\s*([^()]*?)\s*(?:\(([^()]*)\))?\s*", text)
    class_paths = {_normalize_name(name): cls for name, cls in registry.items()}
    if not match or _normalize_name(match[1]) not in class_paths:
        raise make_unknown_name_error(None, text, registry, kind)
    cls = load_class(class_paths[_normalize_name(match[1])])
    names, settings = [field.name for field in sorted(fields(cls), key=lambda field: field.kw_only is True)], {}
    # A value runs up to the next "name=", so it may hold commas, as ets(M,Ad,M) does.
    for setting in filter(None, re.split(r",\s*(?=\w+\s*=)", (match[2] or "").strip())):
        name, _, value = setting.rpartition("=")
        name = name.strip().lower() or "".join(names[:1])
        if name not in names:
            raise make_unknown_name_error(f"{match[1]} setting", name or value, names)
        is_verbatim = cls.__dataclass_fields__[name].metadata.get("is_verbatim")
        settings[name] = value.strip().strip("'\"") if is_verbatim else _parse_setting_value(value.strip())
    with rename_keywords(**dict.fromkeys(names)):
        return cls(**settings)


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _parse_setting_value(text: str) -> Any:
    try:
        numbers = [int(part) if part.strip().isdigit() else float(part) for part in text.split(",")]
    except ValueError:
        return {"true": True, "false": False, "none": None}.get(text.lower(), text.strip("'\"").lower())
    return numbers if len(numbers) > 1 else numbers[0]
