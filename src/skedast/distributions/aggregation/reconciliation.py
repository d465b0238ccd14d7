"""Reconcile the forecasts of series with direct forecasts of their sums, by weighted least squares."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array, diags_array, vstack
from scipy.sparse.linalg import spsolve

from skedast.data.frames import Frame
from skedast.data.origins import Origins, compute_floors
from skedast.data.panel import Panel
from skedast.data.panel_subsets import concatenate_panels
from skedast.distributions.aggregation.aggregate import aggregate_forecast, compute_means
from skedast.distributions.aggregation.joint import AggregateJoint
from skedast.distributions.aggregation.request import AggregateRequest, GroupingLike, parse_aggregate_request
from skedast.distributions.horizon_total import HorizonTotal
from skedast.distributions.joint import JointDistribution
from skedast.distributions.sampled import SampledJoint
from skedast.distributions.shocks import ShockSource
from skedast.errors import InputError
from skedast.io.series_keys import build_key_frame
from skedast.numerics.arrays import FloatArray

if TYPE_CHECKING:
    from skedast.distributions.forecast import Forecast

VARIANCE_PATH_COUNT = 100  # enough for one variance ratio per level
MIN_VARIANCE_FACTOR = 0.5
START_QUANTILE = 0.75


@dataclass(frozen=True)
class AdjustedJoint(SampledJoint):
    """`scales * inner + shifts`. Probabilities of exceedance are estimated from paths; the rest is exact."""

    inner: JointDistribution
    scales: FloatArray  # (row, step), nonnegative
    shifts: FloatArray
    seed: int
    path_count: int = 2_000

    @property
    def step_count(self) -> int:
        return self.inner.step_count

    @property
    def values_per_row(self) -> int:
        return self.step_count * self.path_count

    def mean(self, rows: slice) -> FloatArray:
        return self.scales[rows] * self.inner.mean(rows) + self.shifts[rows]

    def quantiles(self, rows: slice, probabilities: FloatArray) -> FloatArray:
        return self.scales[rows, :, None] * self.inner.quantiles(rows, probabilities) + self.shifts[rows, :, None]

    def sample_paths(self, rows: slice, count: int, source: ShockSource) -> FloatArray:
        return self.scales[rows, :, None] * self.inner.sample_paths(rows, count, source) + self.shifts[rows, :, None]

    def std(self, rows: slice) -> FloatArray:
        return self.scales[rows] * self.inner.std(rows)

    def compute_tail_mean(self, rows: slice, probability: float) -> FloatArray:
        return self.scales[rows] * self.inner.compute_tail_mean(rows, probability) + self.shifts[rows]


@dataclass(frozen=True)
class ReconciledSource:
    """The `fit` of a reconciled forecast."""

    fit: Any  # a `Fit`, which is in a higher layer
    joint: AdjustedJoint
    note: str

    def summary(self) -> Frame:
        return self.fit.summary()

    def anomalies(self) -> Frame:
        return self.fit.anomalies()

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.fit.notes, self.note)

    def baseline(self, panel: Panel, origins: Origins, horizon: int, retained: Collection[str] = ()) -> Forecast:
        forecast: Forecast = self.fit.baseline(panel, origins, horizon, retained)
        return replace(forecast, joint=replace(self.joint, inner=forecast.joint))


def reconcile_forecast(forecast: Forecast, by: str | Iterable[GroupingLike] | None) -> Forecast:
    model, panel, origins = getattr(forecast.fit, "model", None), forecast.panel, forecast.origins
    if (
        model is None
        or isinstance(forecast.joint, HorizonTotal)
        or (origins.lengths < panel.lengths[origins.series]).any()
    ):
        raise InputError(
            "reconcile() requires the forecast of a fit from the end of its history. Call it once on fit.forecast(), "
            "before aggregate() and total()."
        )
    # A series that starts later would look like growth of the sums, so it is left out of them and stays unchanged.
    start = int(np.quantile(panel.starts[panel.observed > 0], START_QUANTILE, method="higher"))
    weights = ((panel.starts <= start) & (panel.observed > 0)).astype(np.float64)
    requests = [replace(request, weights=weights) for request in _select_levels(panel, by)]
    levels = [aggregate_forecast(forecast, request, VARIANCE_PATH_COUNT) for request in requests]
    direct = model.fit(_concatenate_histories(levels, start), threads=forecast.threads).forecast(forecast.horizon)
    direct_means, direct_stds = compute_means(direct), _compute_stds(direct)
    matrices, factors = [], list[FloatArray]()
    for level in levels:
        assert isinstance(level.joint, AggregateJoint)
        targets, offset = level.joint.membership.targets, sum(map(len, factors))
        members = np.flatnonzero(targets >= 0)
        matrices.append(
            csr_array((np.ones(len(members)), (targets[members], members)), (len(level.panel), len(targets)))
        )
        # Both forecasts share the unpredictable part of the error, so their own parts differ more than their variances.
        ratio = np.nansum(direct_stds[offset : offset + len(level.panel)]) / max(_compute_stds(level).sum(), 1e-100)
        factors.append(np.full(len(level.panel), max(min(ratio, 1e6) ** 4, MIN_VARIANCE_FACTOR)))
    means, is_scaled = np.nan_to_num(compute_means(forecast)), compute_floors(panel, origins)[:, None] == 0
    sizes = means if is_scaled.all() else np.where(is_scaled, means, np.nan_to_num(_compute_stds(forecast)))
    changes = solve_reconciliation(vstack(matrices).tocsr(), means, sizes, direct_means, np.concatenate(factors))
    scales = np.maximum(1 + np.divide(changes, means, out=np.zeros(means.shape), where=is_scaled & (means > 0)), 0)
    joint = AdjustedJoint(forecast.joint, scales, np.where(is_scaled, 0, changes), forecast.seed)
    names = "; ".join(", ".join(level.panel.ids.columns) or "all series" for level in levels)
    note = f"Reconciled with direct forecasts of the sums by level: {names}."
    return replace(forecast, joint=joint, fit=ReconciledSource(forecast.fit, joint, note))


def solve_reconciliation(
    summing: csr_array, means: FloatArray, sizes: FloatArray, direct_means: FloatArray, factors: FloatArray
) -> FloatArray:
    """Return the changes to `means` (series, step) that give the weighted least squares fit to all forecasts.

    The error variance of a series is taken to be its entry of `sizes`, and that of a row of `direct_means` the sum of
    its series' sizes times its entry of `factors`. That is MinT with structural scaling by volume.
    """
    differences, changes = np.nan_to_num(direct_means - summing @ means), np.empty(means.shape)
    for step, size in enumerate(sizes.T):
        totals = summing @ size
        covariance = summing @ diags_array(size) @ summing.T + diags_array(np.where(totals > 0, factors * totals, 1))
        changes[:, step] = size * (summing.T @ np.atleast_1d(spsolve(covariance.tocsc(), differences[:, step])))
    return changes


def _select_levels(panel: Panel, by: str | Iterable[GroupingLike] | None) -> list[AggregateRequest]:
    """Return the distinct levels, of which the first is the sum of all series."""
    if by is None:
        # A sum of few series is about as noisy as they are, so its forecast adds an error and little information.
        by = [column.name for column in build_key_frame(panel) if 1 < column.n_unique() <= len(panel) ** 0.5]
    groupings = by if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    requests = [parse_aggregate_request(grouping, None, "by") for grouping in [None, *groupings]]
    return list({frozenset(request.select_keys(panel).columns): request for request in requests}.values())


def _concatenate_histories(levels: list[Forecast], start: int) -> Panel:
    """Return the sums of all levels from position `start` as one panel, from which a global model learns."""
    parts = []
    for index, level in enumerate(levels):
        names = [f"level {index}, group {group}" for group in range(len(level.panel))]
        layout = replace(level.panel.layout, id=("aggregate",))
        parts.append(replace(level.panel, ids=pl.DataFrame({"aggregate": names}), layout=layout))
    panel = concatenate_panels(parts)
    skipped = np.minimum(start - panel.starts, panel.lengths - 1)
    return panel.window(skipped, panel.lengths - skipped)


def _compute_stds(forecast: Forecast) -> FloatArray:
    return forecast.evaluate_in_chunks(lambda rows: forecast.joint.std(rows)[..., None], 1)[0]
