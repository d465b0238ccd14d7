"""Rolling-origin forecasts as one `Forecast`. No fit uses data after its origins."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from skedast.core.cross_series import fit_estimate, is_local_model
from skedast.core.fit import Fit, fit_panel, validate_forecast_size, validate_series
from skedast.core.model import Model
from skedast.data.frames import Frame
from skedast.data.origins import Origins, make_rolling_origins, truncate_at_first_origin
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.status import compute_data_flags, format_status_messages, mask_invalid_series
from skedast.distributions.forecast import Forecast
from skedast.distributions.interleaved import InterleavedJoint
from skedast.distributions.shocks import ConstantKind, Dependence
from skedast.errors import InputError
from skedast.evaluation.backtest_splits import BacktestConfig, BacktestSplits
from skedast.evaluation.refit_schedule import RefitBatch, iter_refit_batches
from skedast.numerics.arrays import FloatArray
from skedast.numerics.threads import use_threads


def compute_rolling_forecast(
    model: Model, panel: Panel, horizon: int, windows: int, step: int, threads: int | None
) -> Forecast:
    """Forecast from one fit, or from several if `model` is global and the first origins differ in time."""
    origins = make_rolling_origins(panel, horizon, windows, step)
    history, config = truncate_at_first_origin(panel, origins), BacktestConfig(horizon, windows, step, refit=False)
    if is_local_model(model) or np.ptp(history.ends) == 0:
        return fit_panel(model, history, threads).forecast_from(panel, origins, horizon)
    validate_forecast_size(panel, origins, horizon)
    validate_series(history)
    splits = BacktestSplits(panel, config, origins, np.ones(len(origins.series)), np.zeros_like(origins.series))
    batches, fits = tuple(iter_refit_batches(splits, model)), []
    for batch in batches:
        training = select_series(panel, batch.series).window(batch.starts, batch.stops)
        flags, training = compute_data_flags(training), mask_invalid_series(training)
        with use_threads(threads):
            fits.append(Fit(model, training, fit_estimate(model, training), flags, threads))
    return _RollingFits(panel, batches, tuple(fits)).forecast(Fit.forecast_from, panel, origins, horizon)


@dataclass(frozen=True)
class _RollingFits:
    """One fit per batch. Each reports on the series that it forecasts, and not on its auxiliary series."""

    panel: Panel
    batches: tuple[RefitBatch, ...]
    fits: tuple[Fit, ...]

    def forecast(
        self, method: Callable[[Fit, Panel, Origins, int], Forecast], panel: Panel, origins: Origins, horizon: int
    ) -> Forecast:
        joints, dependences = [], dict[int, Dependence]()
        for batch, fit in zip(self.batches, self.fits, strict=True):
            batch_origins = origins.take_rows(batch.origin_indices)._replace(series=batch.segment_indices)
            part = method(fit, select_series(panel, batch.series), batch_origins, horizon)
            assert part.dependence is not None
            joints.append(part.joint)
            dependences |= dict.fromkeys(part.panel.id_hashes[batch.segment_indices].tolist(), part.dependence)
        joint = InterleavedJoint(tuple(joints), tuple(batch.origin_indices for batch in self.batches), horizon)
        dependence = _DependenceByFit(dependences)
        return Forecast(panel, origins, horizon, joint, self, threads=self.fits[0].threads, dependence=dependence)

    def baseline(self, panel: Panel, origins: Origins, horizon: int, retained: Collection[str] = ()) -> Forecast:
        return self.forecast(partial(Fit.baseline, retained=retained), panel, origins, horizon)

    def anomalies(self) -> Frame:
        raise InputError("These series' first origins differ, so they have no single fit. Call anomalies() on a fit.")

    def summary(self) -> Frame:
        frames, series = [], []
        for batch, fit in zip(self.batches, self.fits, strict=True):
            targets = np.unique(batch.segment_indices)
            frames.append(fit.build_summary_table()[targets])
            series.append(batch.series[targets])
        names = max((frame.columns for frame in frames), key=len)
        joined = pl.concat(frames, how="diagonal_relaxed").select(*names, pl.exclude(names))
        return self.panel.to_native_frame(joined[np.argsort(np.concatenate(series))])

    @property
    def notes(self) -> tuple[str, ...]:
        flags = np.zeros(len(self.panel), np.int64)
        for batch, fit in zip(self.batches, self.fits, strict=True):
            flags[batch.series[batch.segment_indices]] = fit.flags[batch.segment_indices]
        return self.panel.notes + format_status_messages(self.panel, flags)


@dataclass(frozen=True)
class _DependenceByFit:
    """Each series takes the dependence of its own fit, because another fit may have read values after its origins."""

    by_id_hash: dict[int, Dependence]

    def correlate_shocks(self, shocks: FloatArray, panel: Panel, origins: Origins, first_path: int, seed: int) -> None:
        dependence = self.by_id_hash[int(panel.id_hashes[origins.series[0]])]  # the rows of a call are of one fit
        dependence.correlate_shocks(shocks, panel, origins, first_path, seed)

    def correlate_constants(
        self, scores: FloatArray, kind: ConstantKind, panel: Panel, origin: Origins, seed: int
    ) -> None:
        dependence = self.by_id_hash[int(panel.id_hashes[origin.series[0]])]
        dependence.correlate_constants(scores, kind, panel, origin, seed)
