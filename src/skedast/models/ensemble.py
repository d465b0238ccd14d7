"""`Ensemble`: a weighted combination of forecast distributions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from numbers import Real

import numpy as np
import polars as pl

from skedast.core.covariate_support import CovariateSupport
from skedast.core.cross_series import SampleStatistics, is_local_model
from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast, compute_gaussian_likelihood
from skedast.core.model import Model
from skedast.core.registry import build_model
from skedast.core.wrappers.derived_panels import DerivedPanelCache
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_past_covariates
from skedast.data.shared_state import compute_shared_state, scope_shared_state
from skedast.distributions.marginals import QuantileAveragedMarginals, compute_weighted_sum
from skedast.distributions.mixture import MixtureMarginals
from skedast.errors import InputError, format_count
from skedast.evaluation.backtest_splits import BacktestConfig, build_splits
from skedast.evaluation.loss_aggregation import aggregate_losses
from skedast.evaluation.model_run import ModelRun
from skedast.evaluation.scores import LOSS_NAMES, MetricSet
from skedast.numerics.arrays import BoolArray, FloatArray
from skedast.validation import validate_choice

MAX_MEMBERS = 20
COMBINATIONS = {"quantiles": QuantileAveragedMarginals, "mixture": MixtureMarginals}
WEIGHT_EXPONENT = 4.0  # with many windows, a learned weight is loss ** -WEIGHT_EXPONENT
PRIOR_WINDOW_COUNT = 3  # the window count at which the exponent is halved
MIN_BACKTEST_HORIZON, MAX_BACKTEST_HORIZON = 6, 52  # steps; bounds on the default, which is the seasonal period


@dataclass(frozen=True)
class Ensemble(Model):
    """A weighted combination of the forecast distributions of several models.

    Parameters
    ----------
    models : sequence of Model or str, or str
        From 1 to 20 members, as instances, names or one comma-separated string.
    weights : {"equal", "learned"} or sequence of float
        One nonnegative number per member, or "learned" to weight the members separately for each series
        by their CRPS in a backtest within its history.
    combine : {"quantiles", "mixture"}
        Whether to average the members' quantiles or their probabilities.
    horizon : int, optional
        Horizon of the backtest for learned weights; by default, the seasonal period, clipped to 6 to 52 steps.
    windows : int
        Number of origins in that backtest.

    References
    ----------
    Lichtendahl, Grushka-Cockayne and Winkler (2013). Is it better to average probabilities or quantiles?

    Examples
    --------
    >>> import skedast as sk
    >>> model = sk.Ensemble(["naive", "drift"], weights=[1, 2])
    >>> model.fit([3.0, 5, 4, 8, 9, 8, 12]).forecast(2).mean()["mean"].round(1).to_list()
    [13.0, 14.0]
    """

    is_local = True
    covariate_support = "known"

    models: Sequence[Model | str] | str = ("ets", "theta")
    weights: str | Sequence[float] = "equal"
    combine: str = "quantiles"
    horizon: int | None = None
    windows: int = 3

    def __post_init__(self) -> None:
        specs = self.models.split(",") if isinstance(self.models, str) else self.models
        models = tuple(map(build_model, specs)) if isinstance(specs, Iterable) else ()
        if not 1 <= len(models) <= MAX_MEMBERS:
            raise InputError(f"models must be a list of 1 to {MAX_MEMBERS} models, got {self.models!r}.")
        object.__setattr__(self, "models", models)
        object.__setattr__(self, "weights", _validate_weights(self.weights, len(models)))
        object.__setattr__(self, "combine", validate_choice("combine", self.combine, COMBINATIONS))
        self._build_backtest_config(1)

    def _build_backtest_config(self, period: int) -> BacktestConfig:
        horizon = min(max(period, MIN_BACKTEST_HORIZON), MAX_BACKTEST_HORIZON) if self.horizon is None else self.horizon
        return BacktestConfig(horizon, self.windows, horizon)

    def get_covariate_support(self) -> CovariateSupport:
        return "all" if any(m.get_covariate_support() == "all" for m in self._select_members()) else "known"

    def get_holdout_fraction(self) -> float:
        return 0.0  # the intervals are not those of any one member

    def _get_prior_weights(self) -> FloatArray:
        return np.ones(len(self.models)) if isinstance(self.weights, str) else np.array(self.weights)

    def _select_members(self) -> list[Model]:
        return list(compress(self.get_children(), self._get_prior_weights()))

    def estimate(self, panel: Panel) -> EnsembleEstimate:
        models, priors, known = self._select_members(), self._get_prior_weights(), drop_past_covariates(panel)
        # A member that ignored the known covariates would dilute their effect, so it gets linear effects.
        wrapped = [
            model.with_covariates() if known.covariates and model.get_covariate_support() == "none" else model
            for model in models
        ]
        uses_past = tuple(known is panel or model.get_covariate_support() == "all" for model in wrapped)
        members = []
        for index, model in enumerate(wrapped):
            with scope_shared_state(f"member_{index}"):
                members.append(model.estimate(panel if uses_past[index] else known))
        weights = np.tile(priors[priors > 0, None], len(panel))
        if self.weights == "learned":
            fit_weights = _fit_weights if all(map(is_local_model, wrapped)) else _fit_weights_on_sample
            weights = fit_weights(wrapped, panel, self._build_backtest_config(panel.period))
        kinds = [type(model).__name__.lower() for model in models]
        names = (f"{kind}{i + 1}" if kinds.count(kind) > 1 else kind for i, kind in enumerate(kinds))
        return EnsembleEstimate(tuple(names), tuple(members), weights / weights.sum(axis=0), self.combine, uses_past)


def _validate_weights(weights: object, count: int) -> str | tuple[float, ...]:
    if isinstance(weights, str):
        return validate_choice("weights", weights, ("equal", "learned"))
    items = list(weights) if isinstance(weights, Iterable) else [weights]
    numbers = [float(item) for item in items if isinstance(item, Real) and 0 <= float(item) <= 1e100]
    if not len(numbers) == len(items) == count or not any(numbers):
        raise InputError(
            f"weights must be 'equal', 'learned', or {format_count(count, 'number')} of 0 or more that are not "
            f"all 0, got {weights!r}."
        )
    return tuple(numbers)


def _fit_weights(models: Sequence[Model], panel: Panel, config: BacktestConfig) -> FloatArray:
    """Return the weights, of shape (member, series). A series too short for a window gets equal weights."""
    if (splits := build_splits(panel, config)) is None:
        return np.ones((len(models), len(panel)))
    totals = aggregate_losses(splits, [ModelRun(splits, model) for model in models], MetricSet(()), "crps")
    losses = np.fmax(totals.compute_means("series")[:, LOSS_NAMES.index("crps")], 1e-300)
    windows = np.bincount(splits.origins.series, minlength=len(panel))
    ratios = np.maximum(losses.min(axis=0) / losses, 1e-12)
    return ratios ** (WEIGHT_EXPONENT * windows / (windows + PRIOR_WINDOW_COUNT))


def _fit_weights_on_sample(models: Sequence[Model], panel: Panel, config: BacktestConfig) -> FloatArray:
    """Return `_fit_weights` for the sample, which a global member needs; other series get its mean weights."""
    sample = compute_shared_state(
        "weights", lambda: SampleStatistics(panel.id_hashes, _fit_weights(models, panel, config).T)
    )
    return sample.align_to_panel(
        panel, (sample.statistics / sample.statistics.sum(axis=1, keepdims=True)).mean(axis=0)
    ).T


@dataclass(frozen=True)
class EnsembleEstimate(Estimate):
    names: tuple[str, ...]
    members: tuple[Estimate, ...]
    weights: FloatArray  # (member, series)
    combine: str
    uses_past_covariates: tuple[bool, ...]  # per member

    @cached_property
    def known_covariate_panels(self) -> DerivedPanelCache:
        return DerivedPanelCache(drop_past_covariates)

    def _list_members_with_panels(self, panel: Panel) -> list[tuple[Estimate, Panel]]:
        pairs = zip(self.members, self.uses_past_covariates, strict=True)
        return [(member, panel if uses_past else self.known_covariate_panels(panel)) for member, uses_past in pairs]

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        """Return the likelihood of the averaged one-step forecasts, with the members' mean parameter count."""
        results = [member.compute_statistics(inner) for member, inner in self._list_members_with_panels(panel)]
        log_likelihood, scored_counts = np.full(len(panel), np.nan), np.zeros(len(panel), np.int64)
        if has_likelihood := all(result.has_likelihood for result in results):
            _, log_likelihood, scored_counts = compute_gaussian_likelihood(panel, self.compute_fitted_values(panel))
        parameters = {f"weight_{name}": weights for name, weights in zip(self.names, self.weights, strict=True)}
        for member, result in zip(self.names, results, strict=True):
            parameters |= {f"{member}_{name}": values for name, values in result.parameters.items()}
        names = pl.concat_str([result.model_names for result in results], separator=" + ")
        return FitStatistics(
            model_names=pl.select(names).to_series(),
            parameters=parameters,
            log_likelihood=log_likelihood,
            parameter_counts=compute_weighted_sum([result.parameter_counts for result in results], self.weights),
            scored_counts=scored_counts,
            flags=np.bitwise_or.reduce([result.flags for result in results]),
            uses_static=any(result.uses_static for result in results),
            has_likelihood=has_likelihood,
        )

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        return self._combine_one_step(
            panel, [member.predict_one_step(inner) for member, inner in self._list_members_with_panels(panel)]
        )

    def compute_fitted_values(self, panel: Panel) -> OneStepForecast:
        return self._combine_one_step(
            panel, [member.compute_fitted_values(inner) for member, inner in self._list_members_with_panels(panel)]
        )

    def predict_one_step_fixed_scale(self, panel: Panel) -> OneStepForecast:
        forecasts = [
            member.predict_one_step_fixed_scale(inner) for member, inner in self._list_members_with_panels(panel)
        ]
        return self._combine_one_step(panel, forecasts)

    def update_state(self, panel: Panel, is_revised: BoolArray) -> EnsembleEstimate:
        members = tuple(
            member.update_state(inner, is_revised) for member, inner in self._list_members_with_panels(panel)
        )
        return replace(self, members=members)

    def remove_calibration(self) -> EnsembleEstimate:
        return replace(self, members=tuple(member.remove_calibration() for member in self.members))

    def _combine_one_step(self, panel: Panel, forecasts: list[OneStepForecast]) -> OneStepForecast:
        means, stds = zip(*forecasts, strict=True)
        weights = self.weights[:, panel.series_indices]
        mean = compute_weighted_sum(means, weights)
        if self.combine == "quantiles":
            return OneStepForecast(mean, compute_weighted_sum(stds, weights))
        squares = [(mu - mean) ** 2 + std**2 for mu, std in zip(means, stds, strict=True)]
        return OneStepForecast(mean, np.sqrt(compute_weighted_sum(squares, weights)))

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> QuantileAveragedMarginals:
        members = tuple(
            member.predict_marginals(inner, origins, horizon, floor)
            for member, inner in self._list_members_with_panels(panel)
        )
        return COMBINATIONS[self.combine](members, self.weights[:, origins.series])

    def simulate_paths(self, panel: Panel, origins: Origins, shocks: FloatArray) -> FloatArray:
        paths = [
            member.simulate_paths(inner, origins, shocks) for member, inner in self._list_members_with_panels(panel)
        ]
        return compute_weighted_sum(paths, self.weights[:, origins.series])

    def compute_effect_correlations(self, panel: Panel, origins: Origins, horizon: int) -> FloatArray | None:
        """Return the weighted mean over the members, whose errors come from the same data and so are taken as equal."""
        by_member = [
            (weights[origins.series, None, None], member.compute_effect_correlations(inner, origins, horizon))
            for weights, (member, inner) in zip(self.weights, self._list_members_with_panels(panel), strict=True)
        ]
        parts = [weights * correlations for weights, correlations in by_member if correlations is not None]
        if not parts:
            return None
        width = max(part.shape[2] for part in parts)
        return np.sum([np.pad(part, ((0, 0), (0, 0), (0, width - part.shape[2]))) for part in parts], axis=0)
