"""The `ceiling` option of `read`: an upper bound that replaces the inferred one."""

import math
from dataclasses import replace

from skedast.data.panel import Panel
from skedast.errors import InputError


def parse_ceiling(ceiling: float | str) -> float:
    """Return the upper bound, which is infinite for "none"."""
    try:
        value = math.inf if str(ceiling).lower() == "none" else float(ceiling)
    except TypeError, ValueError:
        value = math.nan
    if not value > -math.inf or isinstance(ceiling, bool):
        raise InputError(f'`ceiling` must be a number or "none", got {ceiling!r}.')
    return value


def apply_ceiling(panel: Panel, ceiling: float) -> Panel:
    if (is_exceeded := panel.maxima > ceiling).any():
        series = int(is_exceeded.argmax())
        raise InputError(
            f"`ceiling` must be at least the largest value, got {ceiling:g}, but series "
            f"{panel.get_series_name(series)!r} reaches {panel.maxima[series]:g}."
        )
    return replace(panel, ceiling=ceiling)
