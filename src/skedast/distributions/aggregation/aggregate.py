"""Build the `Forecast` of weighted sums of series."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from skedast.data.frames import Frame
from skedast.distributions.aggregation.joint import AggregateJoint, PathSumFunction, select_path_count
from skedast.distributions.aggregation.membership import Membership, build_membership
from skedast.distributions.aggregation.request import AggregateRequest
from skedast.distributions.horizon_total import HorizonTotal
from skedast.errors import InputError, format_count
from skedast.numerics.arrays import FloatArray
from skedast.numerics.threads import get_thread_count, use_threads

if TYPE_CHECKING:
    from skedast.distributions.forecast import Forecast, ForecastSource


@dataclass(frozen=True)
class AggregateSource:
    """The `fit` of an aggregate forecast."""

    membership: Membership
    series_forecast: Forecast | ForecastSource  # by step; not a `Forecast` if the series were fitted in blocks
    exclusion_notes: tuple[str, ...]

    def summary(self) -> Frame:
        return self.series_forecast.summary()

    def anomalies(self) -> Frame:
        return self.series_forecast.anomalies()

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.series_forecast.notes, *self.exclusion_notes)


def aggregate_forecast(forecast: Forecast, request: AggregateRequest, path_count: int | None) -> Forecast:
    total = forecast.joint
    by_step = replace(forecast, joint=total.step_distribution) if isinstance(total, HorizonTotal) else forecast
    sum_paths = forecast.path_summer.sum_paths
    return build_aggregate(forecast, by_step, compute_means(by_step), sum_paths, request, path_count)


def compute_means(forecast: Forecast) -> FloatArray:
    return forecast.evaluate_in_chunks(lambda rows: forecast.joint.mean(rows)[..., None], 1, 2 * forecast.horizon)[0]


def build_aggregate(
    template: Forecast,
    series_forecast: ForecastSource,
    means: FloatArray,
    sum_paths: PathSumFunction,
    request: AggregateRequest,
    path_count: int | None,
) -> Forecast:
    """Return the aggregate of the series and origins of `template`, with its output settings.

    `means` (row, step) and `sum_paths` give their distribution.
    """
    panel, origins, is_failed = template.panel, template.origins, np.isnan(means).all(axis=1)
    membership = build_membership(panel, origins, request, is_failed)
    is_member, notes = membership.targets >= 0, []
    if len(excluded := np.unique(origins.series[is_failed & (membership.weights != 0)])):
        names = panel.format_series_names(np.isin(np.arange(len(panel)), excluded))
        notes.append(f"The sums leave out {format_count(len(excluded), 'series')} with no forecast ({names}).")
    with use_threads(template.threads):
        count = path_count or select_path_count(int(is_member.sum()) * template.horizon)
        joint = AggregateJoint(
            membership, membership.sum_rows(means), sum_paths, count, template.seed, get_thread_count()
        )
    result = replace(
        template,
        panel=membership.panel,
        origins=membership.origins,
        joint=joint,
        fit=AggregateSource(membership, series_forecast, tuple(notes)),
        dependence=None,
    )
    if not isinstance(total := template.joint, HorizonTotal):
        return result
    summed_steps = np.zeros(len(membership.origins.series), np.int64)
    summed_steps[membership.targets[is_member]] = total.summed_steps[is_member]
    if (summed_steps[membership.targets] != total.summed_steps)[is_member].any():
        raise InputError("Cannot sum totals over different numbers of `steps`. Call aggregate() before total().")
    return replace(result, joint=HorizonTotal(joint, summed_steps, path_count or total.path_count, total.seed))
