"""`STL`: seasonal components by STL, plus exponential smoothing of the seasonally adjusted series.

Each value contributes to its own seasonal component, so in-sample adjustment understates the errors.
ETS is therefore fitted to a held-out adjustment, whose seasonal values come from the other cycles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.model import Model
from skedast.core.moment_estimate import ForecastMoments, MomentEstimate
from skedast.core.wrappers.calibrated.estimate import calibrate_estimate
from skedast.core.wrappers.derived_panels import DerivedPanelCache
from skedast.core.wrappers.long_season import fit_with_long_season
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.errors import InputError
from skedast.models.ets.estimate import ETSEstimate
from skedast.models.ets.model import ETS
from skedast.models.ets.specifications import parse_form
from skedast.numerics.arrays import FloatArray, concatenate_ranges
from skedast.stats.season_forecast import STLSeasonalFit, fit_seasons
from skedast.stats.stl import STLConfig
from skedast.validation import validate_boolean, validate_integer

MIN_SEASONAL_WINDOW, MAX_SEASONAL_WINDOW = 7, 101  # cycles
ROBUST_PASSES = 5


@dataclass(frozen=True)
class STL(Model):
    """Seasonal decomposition by STL, with exponential smoothing of the seasonally adjusted series.

    Every seasonal period of which a series has more than two cycles gets a component.

    Parameters
    ----------
    form : str
        The ETS form of the adjusted series. Its seasonal component must be N.
    seasonal_window : int or sequence of int
        Window of the seasonal smoother, an odd number of cycles from 7 to 101, for all periods or for each.
        A wider window makes the seasonality change more slowly.
    robust : bool
        Whether to downweight outliers in the seasonal components.
    calibrate : bool
        Whether to calibrate the intervals on each series' past errors.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> y = np.tile([10.0, 20, 30, 40], 12) + np.random.default_rng(0).normal(0, 0.1, 48)
    >>> sk.STL().fit(y, season=4).forecast(4).mean()["mean"].round().to_list()
    [10.0, 20.0, 30.0, 40.0]
    """

    is_local = True
    covariate_support = "known"

    form: str = "ZZN"
    seasonal_window: int | Sequence[int] = 11
    robust: bool = False
    calibrate: bool = True

    def __post_init__(self) -> None:
        if parse_form(self.form)["season"] != "N":
            raise InputError(f"form must end in N, since STL models the seasonality; got {self.form!r}.")
        validate_boolean("robust", self.robust)
        validate_boolean("calibrate", self.calibrate)
        if isinstance(self.seasonal_window, list | np.ndarray):
            object.__setattr__(self, "seasonal_window", tuple(self.seasonal_window))
        self._build_config()

    def _build_config(self) -> STLConfig:
        sizes = self.seasonal_window if isinstance(self.seasonal_window, tuple) else (self.seasonal_window,)
        windows = tuple(
            validate_integer("seasonal_window", size, MIN_SEASONAL_WINDOW, MAX_SEASONAL_WINDOW) for size in sizes
        )
        return STLConfig(
            self.robust, windows, widen_initial_windows=True, inner_passes=2, outer_passes=ROBUST_PASSES * self.robust
        )

    def estimate(self, panel: Panel) -> Estimate:
        if panel.covariates:
            return self.with_covariates().estimate(panel)
        estimate = fit_with_long_season(panel, self._estimate_components)
        return calibrate_estimate(estimate, panel) if self.calibrate else estimate

    def _estimate_components(self, panel: Panel) -> STLEstimate:
        periods = tuple(sorted({round(season) for season in panel.seasons}))
        seasons = fit_seasons(panel, periods, self._build_config())
        estimate = ETS(self.form).estimate_forms(_subtract_seasons(panel, seasons.held_out))
        return STLEstimate(periods, seasons, estimate)


def _subtract_seasons(panel: Panel, seasons: FloatArray) -> Panel:
    return replace(panel, values=panel.values - seasons, seasons=())


def _deseasonalize_panel(seasons: STLSeasonalFit, panel: Panel) -> Panel:
    return _subtract_seasons(panel, seasons.compute_seasonal_values(panel))


@dataclass(frozen=True)
class STLEstimate(MomentEstimate):
    periods: tuple[int, ...]
    seasons: STLSeasonalFit
    estimate: ETSEstimate

    @cached_property
    def adjusted_panels(self) -> DerivedPanelCache:
        return DerivedPanelCache(partial(_deseasonalize_panel, self.seasons))

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Count only two shrinkage factors per period as parameters, since the seasonal values are held out."""
        statistics = self.estimate.compute_statistics(self.adjusted_panels(panel))
        prefixes = pl.repeat("", len(panel), eager=True)
        shrinkage = np.full((len(panel), 2, len(self.periods)), np.nan)
        for group in self.seasons.groups:
            shrinkage[group.series, : len(group.settings), : len(group.periods)] = group.shrinkage_factors
            prefixes = prefixes.scatter(group.series, f"STL({','.join(map(str, group.periods))}) + ")
        parameters = {
            f"{name}_{period}": shrinkage[:, kind, index]
            for index, period in enumerate(self.periods)
            for kind, name in enumerate(("share", "drift"))
        }
        return replace(
            statistics,
            model_names=prefixes + statistics.model_names,
            parameters=parameters | statistics.parameters,
            parameter_counts=statistics.parameter_counts + np.isfinite(shrinkage).sum(axis=(1, 2)),
            flags=statistics.flags | mask_to_flags(Flag.SEASON_DROPPED, np.isnan(shrinkage[:, 0]).any(axis=1)),
        )

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        lengths, held_out = self.seasons.lengths, self.seasons.held_out
        mean, std = self.estimate.predict_one_step(_subtract_seasons(panel.window(0 * lengths, lengths), held_out))
        if len(held_out) == len(panel.values):
            return OneStepForecast(mean + held_out, std)
        result = self.estimate.predict_one_step(self.adjusted_panels(panel))
        fitted = concatenate_ranges(panel.offsets[:-1], lengths)
        result.mean[:] += self.seasons.compute_seasonal_values(panel)
        result.mean[fitted], result.std[fitted] = mean + held_out, std
        return result

    def predict_moments(self, panel: Panel, origins: Origins, horizon: int) -> ForecastMoments:
        adjusted = self.estimate.predict_moments(self.adjusted_panels(panel), origins, horizon)
        seasons = self.seasons.forecast(panel, origins.series, origins.lengths, horizon)
        is_last_value = self.estimate.is_naive[self.estimate.offsets[origins.series], None]
        censored_std = np.broadcast_to(np.where(is_last_value, 0.0, adjusted.std[:, :1]), seasons.shape)
        return adjusted._replace(center=adjusted.center + seasons, censored_std=censored_std)

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        seasons = self.seasons.forecast(panel, origins.series, origins.lengths, shocks.shape[1])
        return self.estimate.simulate_paths(self.adjusted_panels(panel), origins, shocks) + seasons[..., None]
