"""Reuse a block's regression and member forecasts across the imputations of its missing future covariates."""

from dataclasses import dataclass, replace

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.models.auto.combination.member_backtest import MemberBacktest, build_forecast_grid, run_members
from skedast.models.auto.preprocessing.common_factor import CommonFactor
from skedast.models.auto.preprocessing.pipeline import EffectFitCache, PreprocessedWindows
from skedast.numerics.arrays import FloatArray

MAX_CACHED_BLOCKS = 16  # bounds the memory; later blocks are recomputed


@dataclass
class HistoryCache(EffectFitCache):
    backtest: MemberBacktest | None = None

    def run_members(self, history: PreprocessedWindows, factor: CommonFactor, error_sums: FloatArray) -> MemberBacktest:
        """Return the members' forecasts, which are recomputed only if the cleaned history was."""
        if self.backtest is None or self.backtest.preprocessed.cleaned is not history.cleaned:
            levels = factor.align_to_windows(history.windows, history.time_scales)
            self.backtest = run_members(history, build_forecast_grid(history), levels, error_sums)
        return replace(self.backtest, preprocessed=history)


def get_history_cache(panel: Panel, estimate: object, origins: Origins, horizon: int) -> HistoryCache:
    """Return the cache that the imputations of `panel` share for these arguments, or else an empty one."""
    if panel.imputed is None:
        return HistoryCache()
    cache, key = panel.imputed.cache, (id(estimate), origins.series.tobytes(), origins.lengths.tobytes(), horizon)
    # The entry holds `estimate`, so that no other object can get its id.
    entry = cache.get(key, (estimate, HistoryCache()))
    if len(cache) < MAX_CACHED_BLOCKS:
        cache[key] = entry
    return entry[1]
