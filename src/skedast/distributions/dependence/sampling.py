"""Apply a `FactorCopula` to the shocks of sample paths."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
from scipy.fft import idct

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.distributions.dependence.factor_copula import Band, FactorCopula
from skedast.distributions.dependence.tails import apply_common_scale
from skedast.distributions.dependence.weighting import get_band_slices
from skedast.distributions.shocks import ConstantKind, create_keyed_generator
from skedast.numerics.arrays import FloatArray, IntArray

PATH_BLOCK_SIZE = 4_096  # paths per generator, so that common draws do not depend on how paths are batched
MAX_CACHED_VALUES, MAX_CACHED_ARRAYS = 20_000_000, 512


@dataclass(frozen=True, eq=False)
class FactorDependence:
    """Implements `Dependence`. A series' shocks depend only on the copula, so any block gives the same paths.

    Time is divided into periods of `horizon` steps from the copula's cutoff. A series that is forecast from an
    earlier date takes the shocks of the periods that it overlaps.
    """

    get_copula: Callable[[int], FactorCopula]  # by the position of a forecast's first step
    horizon: int
    _draws: dict[Hashable, FloatArray] = field(default_factory=dict, init=False)

    def correlate_shocks(self, shocks: FloatArray, panel: Panel, origins: Origins, first_path: int, seed: int) -> None:
        horizon, (_, steps, count) = self.horizon, shocks.shape
        for row, (series, length) in enumerate(zip(origins.series.tolist(), origins.lengths.tolist(), strict=True)):
            start = int(panel.starts[series]) + length
            copula = self.get_copula(start + steps - horizon)
            index = int(copula.keys.searchsorted(panel.id_hashes[series]))
            for period in range(start - (start - copula.cutoff) % horizon, start + steps, horizon):
                first, last = max(period, start), min(period + horizon, start + steps)
                for block in range(first_path - first_path % PATH_BLOCK_SIZE, first_path + count, PATH_BLOCK_SIZE):
                    low, high = max(block, first_path), min(block + PATH_BLOCK_SIZE, first_path + count)
                    key, paths = (seed, copula.cutoff, period, block), slice(low - block, high - block)
                    draw = partial(self._draw, key, horizon, paths)
                    own = specific = shocks[row, first - start : last - start, low - first_path : high - first_path]
                    if len(own) < horizon:
                        specific = draw(f"padding {copula.keys[index]}").copy()
                        specific[: len(own)] = own
                    own[:] = _mix_shocks(copula, index, specific, draw)[first - period : last - period]

    def correlate_constants(
        self, scores: FloatArray, kind: ConstantKind, panel: Panel, origin: Origins, seed: int
    ) -> None:
        """An estimation error is an average of past errors, so it has the correlation of the lowest band."""
        copula = self.get_copula(int(panel.starts[origin.series[0]] + origin.lengths[0]))
        index = int(copula.keys.searchsorted(panel.id_hashes[origin.series[0]]))
        if kind == "regime":
            band = Band(copula.regime_loadings, copula.regime_loadings[:, :0])
        elif copula.bands:
            band = copula.bands[0]
        else:
            return
        for row, block in product(range(len(scores)), range(0, scores.shape[1], PATH_BLOCK_SIZE)):
            own = scores[row : row + 1, block : block + PATH_BLOCK_SIZE]
            draw = partial(self._draw, (seed, copula.cutoff, kind, row, block), 1, slice(0, own.shape[1]))
            _add_factors(own, band, index, copula.groupings, draw, slice(None), band.factor_loadings.shape[1])

    def _draw(
        self, key: tuple[int | str, ...], steps: int, paths: slice, name: str, count: int = 0, df: float = 0
    ) -> FloatArray:
        """Return cached (step, path) standard normal draws, or a stack of `count`, or chi-squares with `df`."""
        if (draws := self._draws.get(cache_key := (key, paths.stop, name, count))) is None:
            generator, shape = create_keyed_generator(*key, name), (paths.stop, steps, max(count, 1))
            draws = np.ascontiguousarray((generator.chisquare(df, shape) if df else generator.standard_normal(shape)).T)
            if (
                sum(array.size for array in list(self._draws.values())) > MAX_CACHED_VALUES
                or len(self._draws) > MAX_CACHED_ARRAYS
            ):
                self._draws.clear()
            self._draws[cache_key] = draws
        return (draws if count else draws[0])[..., paths]


def _mix_shocks(copula: FactorCopula, index: int, specific: FloatArray, draw: Callable[..., FloatArray]) -> FloatArray:
    """Return the (step, path) shocks of series `index`, whose own independent draws are `specific`.

    The factors are added to the cosine coefficients of the shocks. Each coefficient keeps variance 1, and the
    transform is orthogonal, so the shocks of a series remain independent standard normal.
    """
    mixed, rank = np.array(specific), max((band.factor_loadings.shape[1] for band in copula.bands), default=0)
    slices = get_band_slices(len(specific)) if len(copula.bands) > 1 else [slice(None)] * len(copula.bands)
    for band, frequencies in zip(copula.bands, slices, strict=True):
        _add_factors(mixed[frequencies], band, index, copula.groupings, draw, frequencies, rank)
    if len(copula.bands) > 1:
        mixed = idct(mixed, axis=0, norm="ortho", overwrite_x=True)
    if copula.has_common_scale[index]:
        mixed = apply_common_scale(mixed, draw("scale", df=copula.df), copula.df)
    return mixed


def _add_factors(
    scores: FloatArray,
    band: Band,
    index: int,
    groupings: IntArray,
    draw: Callable[..., FloatArray],
    rows: slice,
    rank: int,
) -> None:
    """Mix the `rows` of the common draws into the `scores` of series `index`, in place. `rank` factors are drawn."""
    loadings, group_loadings = band.factor_loadings[index].astype(float), band.group_loadings[index].astype(float)
    scores *= np.sqrt(max(1 - loadings @ loadings - group_loadings @ group_loadings, 0))
    if len(loadings):
        scores += np.einsum("f,fsp->sp", loadings, draw("factors", rank)[: len(loadings), rows])
    for grouping in np.flatnonzero(group_loadings).tolist():
        scores += group_loadings[grouping] * draw(f"group {grouping} {groupings[grouping, index]}")[rows]
