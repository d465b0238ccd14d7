"""Insertion of a variance model into a model's wrappers."""

from dataclasses import replace

from skedast.core.model import Model
from skedast.core.variance.model import ConstantVariance, Variance
from skedast.core.wrappers.conditional_variance import WithVariance
from skedast.core.wrappers.transformed import Transformed
from skedast.errors import InputError


def insert_variance_model(model: Model, variance: Variance) -> Model:
    """Return `model` with `variance` inside any transforms, replacing any existing variance model."""
    if not isinstance(variance, Variance):
        raise InputError(f"`variance` must be a variance model such as sk.GARCH(), got {variance!r}.")
    if isinstance(model, Transformed):
        return replace(model, model=insert_variance_model(model.model, variance))
    if isinstance(model, Variance):
        return variance
    mean = model.model if isinstance(model, WithVariance) else model
    return mean if variance == ConstantVariance() else WithVariance(mean, variance)


def get_variance_model(model: Model) -> Variance:
    while isinstance(model, Transformed):
        model = model.model
    if isinstance(model, WithVariance):
        return model.variance
    return model if isinstance(model, Variance) else ConstantVariance()
