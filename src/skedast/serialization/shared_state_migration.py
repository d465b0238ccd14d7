"""Keys for the shared state of file format 1, which was a tuple in the order of computation."""

from collections import deque
from typing import Any

import numpy as np

from skedast.core.cross_series import compute_sampling_ranks, fit_block, fit_with_shared_state, is_local_model
from skedast.core.model import Model
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.shared_state import SharedState

NAMES_ADDED_IN_FORMAT_2 = (
    "recurring_dates",
    "running_totals",
    "regimes",
)


class _PositionalState(dict[str, Any]):
    """Gives each new key the next of `remaining`, or None for state that format 1 did not have."""

    def __init__(self, remaining: deque[Any]) -> None:
        super().__init__()
        self.remaining = remaining

    def __missing__(self, key: str) -> Any:
        self[key] = None if key.rpartition("/")[2] in NAMES_ADDED_IN_FORMAT_2 else self.remaining.popleft()
        return self[key]


def migrate_fit(fields: dict[str, Any]) -> dict[str, Any]:
    fields = dict(fields)
    values, panel = fields.pop("lessons"), fields["panel"]
    if values and (basis := fields.get("basis")):
        panel = select_series(panel, basis.series).window(np.zeros_like(basis.lengths), basis.lengths)
    return fields | {"shared_state": _assign_keys(values, fields["model"], panel) if values else {}}


def _assign_keys(values: tuple[Any, ...], model: Model, panel: Panel) -> SharedState:
    """Fit one series of the fitted `panel`, and give each key that `model` requests the next of `values`."""
    if not all(covariate.is_known for covariate in panel.covariates) and _has_retried_member(model):
        return fit_with_shared_state(model, panel)[1]
    remaining = deque(values)
    state = _PositionalState(remaining)
    fit_block(model, select_series(panel, np.argmin(compute_sampling_ranks(panel), keepdims=True)), state)
    if remaining:
        raise ValueError(f"{len(remaining)} values of its shared state do not belong to its model")
    return dict(state)


def _has_retried_member(model: Model) -> bool:
    """Return whether `values` may include those of a fit that was abandoned because of past covariates."""
    is_retried = model.get_covariate_support() == "known" and not is_local_model(model)
    return is_retried or any(map(_has_retried_member, model.get_children()))
