"""Sample paths and aggregates of a panel that is forecast in blocks, equal to those of the complete panel.

One pass over the blocks collects the statistics from which the driver estimates the copula. Later passes send it to
the blocks, and collect their paths or their partial sums.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from skedast.data.frames import FrameSchema
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel, PanelExtent
from skedast.data.panel_subsets import concatenate_panels, drop_covariates, select_series
from skedast.data.series_hash import HashArray
from skedast.distributions.aggregation.aggregate import build_aggregate, compute_means
from skedast.distributions.aggregation.request import AggregateRequest
from skedast.distributions.dependence.errors import SeriesErrors, select_window_length
from skedast.distributions.dependence.panel_dependence import PanelDependence
from skedast.distributions.forecast import Forecast, ForecastSource
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import use_threads

if TYPE_CHECKING:  # a forecast without paths skips the import of the copula's SciPy modules
    from skedast.distributions.dependence.factor_copula import FactorCopula

ForecastQuery = Callable[[Forecast], Any]


class QueryRunner(Protocol):
    def __call__(self, query: ForecastQuery, keys: HashArray | None = None) -> Iterable[Any]:
        """Run `query` on each block's forecast, in order. `keys` selects series by their id hashes."""


class BlockStatistics(NamedTuple):
    history: Panel  # the latest values
    means: FloatArray
    statistics: SeriesErrors


def select_keyed_series(panels: Iterable[Panel], keys: HashArray | None) -> Iterable[Panel]:
    for panel in panels:
        if keys is None:
            yield panel
        elif len(series := np.flatnonzero(np.isin(panel.id_hashes, keys))):
            yield select_series(panel, series)


def collect_block_statistics(extent: PanelExtent, forecast: Forecast) -> BlockStatistics:
    dependence = forecast.dependence
    assert isinstance(dependence, PanelDependence)
    panel, length = forecast.panel, select_window_length(extent.series_count, extent.end - extent.start)
    # At least one value, so that a series that ended earlier keeps its end.
    lengths = np.clip(panel.ends - (extent.end - length), 1, panel.lengths)
    history = drop_covariates(panel).window(panel.lengths - lengths, lengths)
    if history.prices is not None:  # only its presence is read
        history = replace(history, prices=history.prices._replace(panel=select_series(history, np.zeros(1, np.int64))))
    means = compute_means(replace(forecast, joint=dependence.joint))
    return BlockStatistics(history, means, dependence.compute_statistics(extent.end, extent.series_count, length))


@dataclass(frozen=True, eq=False)
class JointBlocks:
    run_query: QueryRunner
    history: Panel
    means: FloatArray
    copula: "FactorCopula"  # noqa: UP037 (not imported)

    @staticmethod
    def from_statistics(run_query: QueryRunner, blocks: Sequence[BlockStatistics]) -> JointBlocks:
        from skedast.distributions.dependence.factor_copula import estimate_factor_copula

        history = concatenate_panels([block.history for block in blocks])
        means = np.concatenate([block.means for block in blocks])
        statistics = SeriesErrors(*map(np.concatenate, zip(*(block.statistics for block in blocks), strict=True)))
        copula = estimate_factor_copula(history, statistics, int(history.ends.max()), means.shape[1])
        return JointBlocks(run_query, history, means, copula)

    def aggregate(
        self,
        example: Forecast,
        source: ForecastSource,
        frame_schema: FrameSchema,
        request: AggregateRequest,
        path_count: int | None,
    ) -> Forecast:
        """Return the aggregate, with the output settings of `example`, and the summary and notes of `source`."""
        history = replace(self.history, layout=replace(self.history.layout, frame_schema=frame_schema))
        template = replace(example, panel=history, origins=get_latest_origins(history))
        return build_aggregate(template, source, self.means, self._sum_paths, request, path_count)

    def _sum_paths(self, targets: IntArray, weights: FloatArray, count: int, seed: int) -> FloatArray:
        members = np.flatnonzero(targets >= 0)
        members = members[np.argsort(self.history.id_hashes[members])]
        keys, sums = self.history.id_hashes[members], np.zeros((targets.max() + 1, self.means.shape[1], count))
        query = partial(_sum_block_paths, self.copula, keys, targets[members], weights[members], count, seed)
        for block_targets, block_sums in self.run_query(query, keys):
            sums[block_targets] += block_sums
        return sums


def attach_copula(copula: FactorCopula, forecast: Forecast) -> Forecast:
    from skedast.distributions.dependence.sampling import FactorDependence

    return replace(forecast, dependence=FactorDependence(lambda _: copula, forecast.horizon))


def _sum_block_paths(
    copula: FactorCopula,
    keys: HashArray,
    targets: IntArray,
    weights: FloatArray,
    count: int,
    seed: int,
    forecast: Forecast,
) -> tuple[IntArray, FloatArray]:
    indices = keys.searchsorted(forecast.panel.id_hashes)
    block_targets, local_targets = np.unique(targets[indices], return_inverse=True)
    with use_threads(forecast.threads):
        summer = attach_copula(copula, forecast).path_summer
        return block_targets, summer.sum_paths(local_targets, weights[indices], count, seed)
