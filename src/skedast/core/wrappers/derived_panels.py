"""Caching and alignment of the panel that a wrapper passes to its inner model."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from skedast.core.estimate import OneStepForecast
from skedast.data.origins import Origins, make_origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges


class DerivedPanelCache:
    """Derives each panel once, since paths are simulated a few series at a time."""

    def __init__(self, derive: Callable[[Panel], Panel]) -> None:
        self._derive = derive
        self._cache: WeakKeyDictionary[Panel, Panel] = WeakKeyDictionary()

    def __call__(self, panel: Panel) -> Panel:
        if (inner := self._cache.get(panel)) is None:
            inner = self._derive(panel)
            if inner is not panel:  # a value that is its own weak key would never be freed
                self._cache[panel] = inner
        return inner


def to_inner_origins(inner: Panel, origins: Origins, skipped: IntArray) -> Origins:
    """Return `origins` relative to `inner`, which lacks each series' first `skipped` values."""
    return make_origins(inner, origins.series, np.maximum(origins.lengths - skipped[origins.series], 1))


def align_one_step(panel: Panel, inner_panel: Panel, inner: OneStepForecast) -> FloatArray:
    """Return `inner` (2, value) aligned with `panel`, whose series start earlier than in `inner_panel`."""
    result = np.full((2, len(panel.values)), np.nan)
    result[:, concatenate_ranges(panel.offsets[1:] - inner_panel.lengths, inner_panel.lengths)] = inner
    return result
