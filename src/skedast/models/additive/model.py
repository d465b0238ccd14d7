"""`Spline`: a distributional additive model (Rigby and Stasinopoulos, 2005) of each series."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from skedast.core.constant_mean import ConstantMean
from skedast.core.covariate_support import reject_signs
from skedast.core.estimate import compute_small_sample_inflation, get_estimable_mask
from skedast.core.model import Model
from skedast.data.panel import Panel
from skedast.data.panel_subsets import drop_covariates
from skedast.data.shared_state import is_block
from skedast.data.status import Flag
from skedast.distributions.families import FAMILIES, GAMMA, NORMAL, POISSON, STUDENT
from skedast.distributions.forecast import DEFAULT_SEED, validate_seed
from skedast.errors import InputError
from skedast.models.additive.bases import build_history_inputs
from skedast.models.additive.density import Priors
from skedast.models.additive.design_matrix import ResolvedFormulas, build_design, resolve_formulas
from skedast.models.additive.effect_regularization import constrain_signs, shrink_effects
from skedast.models.additive.estimate import AdditiveEstimate, AdditiveSeriesFit, compute_standardized_residuals
from skedast.models.additive.formula import parse_formula
from skedast.models.additive.inference import (
    AdditiveProblem,
    InferenceResult,
    run_laplace_inference,
    run_nuts_inference,
)
from skedast.models.additive.model_selection import AdditiveModelSelector
from skedast.models.additive.nuts import SamplerConfig
from skedast.models.additive.residual_state_space import ResidualStateSpace
from skedast.numerics.arrays import BoolArray
from skedast.numerics.threads import FIT_CHUNK_SIZE, limit_blas_threads, map_chunks
from skedast.stats.distribution_selection import MAX_COUNT_VALUE
from skedast.validation import validate_choice, validate_integer

INFERENCE_METHODS = ("laplace", "nuts")
DEFAULT_PRIORS = Priors()
MAX_CHAINS, MIN_DRAWS, MAX_DRAWS = 64, 8, 100_000


@dataclass(frozen=True)
class AdditiveModel(Model):
    """Base class of `Spline` and `BART`. docs/methods/effects.md describes the formulas."""

    is_local = True
    covariate_support = "known"
    has_family = True
    name: ClassVar[str]
    uses_splines_by_default: ClassVar[bool] = False  # whether a covariate that no formula names is a spline

    mean: str | None = None
    dispersion: str | None = None
    family: str | None = None
    priors: Priors = DEFAULT_PRIORS
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None  # per chain, after warm-up
    seed: int = DEFAULT_SEED

    def __post_init__(self) -> None:
        for predictor in ("mean", "dispersion"):
            if getattr(self, predictor) == 1:  # as the registry reads "spline(dispersion=1)"
                object.__setattr__(self, predictor, "1")
            if getattr(self, predictor) is not None:
                parse_formula(getattr(self, predictor), predictor)
        if self.family is not None:
            object.__setattr__(self, "family", validate_choice("family", self.family, FAMILIES))
        if self.family == "poisson" and self.dispersion is not None and parse_formula(self.dispersion):
            raise InputError('The Poisson family has no dispersion. Remove `dispersion`, or use `family="negbin"`.')
        object.__setattr__(self, "priors", Priors.from_value(self.priors))
        limits = {"chains": (1, MAX_CHAINS), "warmup": (MIN_DRAWS, MAX_DRAWS), "draws": (MIN_DRAWS, MAX_DRAWS)}
        for name, (minimum, maximum) in limits.items():
            if getattr(self, name) is not None:
                validate_integer(name, getattr(self, name), minimum, maximum)
        validate_seed(self.seed)

    @abstractmethod
    def run_inference(self, problem: AdditiveProblem, is_forecast: bool) -> InferenceResult:
        """Compute the posterior of one series.

        Parameters
        ----------
        problem : AdditiveProblem
            The data, design and posterior mode.
        is_forecast : bool
            Whether the fit is for forecasts rather than effects.

        Returns
        -------
        InferenceResult
        """

    def get_training_slice(self, is_forecast: bool) -> slice:
        """Select the observed values to fit.

        Parameters
        ----------
        is_forecast : bool
            Whether the fit is for forecasts rather than effects.

        Returns
        -------
        slice
        """
        return slice(None)

    def build_sampler_config(self, chains: int, warmup: int, draws: int) -> SamplerConfig:
        """Return the sampler settings.

        Parameters
        ----------
        chains, warmup, draws : int
            Defaults for the model's fields that are None.

        Returns
        -------
        SamplerConfig
        """
        return SamplerConfig(self.chains or chains, self.warmup or warmup, self.draws or draws, self.seed)

    def estimate(self, panel: Panel) -> AdditiveEstimate:
        results = self.fit_each_series(
            panel, lambda *arguments: (_build_series_fit(*arguments), arguments[1].flags), is_forecast=True
        )
        fits = tuple(result and result[0] for result in results)
        flags = np.array([result[1] if result else 0 for result in results], np.int64)
        return AdditiveEstimate(self.name, fits, ConstantMean().estimate(drop_covariates(panel)), flags)

    def fit_each_series[ResultT](
        self, panel: Panel, summarize: Callable[[AdditiveProblem, InferenceResult], ResultT], is_forecast: bool
    ) -> list[ResultT | None]:
        """Fit each series separately.

        Parameters
        ----------
        panel : Panel
            The series.
        summarize : callable
            Reduces the problem and the inference of a series to the result to keep.
        is_forecast : bool
            Whether the fit is for forecasts rather than effects.

        Returns
        -------
        list
            A result per series, or None for one that is too short or constant.
        """
        formulas = resolve_formulas(panel, self.mean, self.dispersion, self.uses_splines_by_default)
        self._validate_signs(panel, formulas)
        is_estimable, signs = get_estimable_mask(panel), {column.name: column.sign for column in panel.covariates}
        effect_types = {term.name: term.effect_type for term in formulas.mean if term.effect_type}
        exclusive_terms = {
            column.name: formulas.sources[column.name] for column in panel.covariates if not column.events
        }
        family = None if self.family is None else FAMILIES.index(self.family)
        is_supported = self._check_family_support(panel, family, is_estimable)

        def fit_series(series: int) -> ResultT:
            inputs, y = build_history_inputs(panel, series)
            rows = np.flatnonzero(~np.isnan(y))
            training_rows = rows[self.get_training_slice(is_forecast)]
            if np.ptp(y[training_rows]):  # a constant window cannot be fitted, so all rows are used instead
                rows = training_rows
            inputs, y = inputs.take_rows(rows), y[rows]
            design = build_design(formulas, inputs)
            selector = AdditiveModelSelector(design, inputs, y, effect_types, self.priors, panel.is_ratio_scale)
            if family is not None and is_supported[series]:
                mode = selector.fit_family(family)
            else:
                mode = selector.fit_best_family(needs_dispersion=bool(formulas.dispersion))
            form_weights, inflation = selector.get_form_weights(mode), np.ones(len(mode.covariance))
            if is_forecast and self.priors.effect == DEFAULT_PRIORS.effect:
                mode, inflation = shrink_effects(mode, inputs, y)
            mode = constrain_signs(mode, signs)
            flags = Flag.SEASON_DROPPED * design.is_season_dropped | Flag.COVARIATE_DROPPED * bool(design.dropped_terms)
            flags |= Flag.FALLBACK_MODEL * (not is_supported[series]) | Flag.NOT_CONVERGED * (not mode.is_converged)
            problem = AdditiveProblem(
                inputs, y, design, mode, exclusive_terms, int(flags), signs, inflation, form_weights
            )
            return summarize(problem, self.run_inference(problem, is_forecast))

        def fit_chunk(start: int, stop: int) -> list[ResultT | None]:
            return [fit_series(series) if is_estimable[series] else None for series in range(start, stop)]

        with limit_blas_threads():
            chunks = map_chunks(fit_chunk, panel.offsets, FIT_CHUNK_SIZE // 4, f"Fitting {self.name}")
        return [result for chunk in chunks for result in chunk]

    def _validate_signs(self, panel: Panel, formulas: ResolvedFormulas) -> None:
        """Raise InputError if a sign constraint cannot be enforced, as by default: a sampler is unconstrained."""
        reject_signs(panel, f"The model {self.name}", "Set `model` to spline")

    def _check_family_support(self, panel: Panel, family: int | None, is_estimable: BoolArray) -> BoolArray:
        """Return a mask of the series within the support of `family`. The others get a selected family."""
        if family is None or family <= STUDENT:
            return np.ones(len(panel), bool)
        is_invalid = panel.values <= 0 if family == GAMMA else (panel.values < 0) | (panel.values > MAX_COUNT_VALUE)
        is_supported = ~np.logical_or.reduceat(is_invalid, panel.offsets[:-1])
        if is_estimable.any() and not (is_supported & is_estimable).any() and not is_block():
            index = int(np.argmax(is_invalid))
            series = int(panel.series_indices[index])
            time = panel.calendar.format_position(panel.starts[series] + index - panel.offsets[series])
            kind = (
                "positive values"
                if family == GAMMA
                else f"counts, which are never negative nor over {MAX_COUNT_VALUE:g}"
            )
            raise InputError(
                f"The family {self.family} is for {kind}, but {panel.get_series_name(series)!r} is "
                f"{panel.values[index]:g} at {time}. Correct it, or use the family normal or student."
            )
        return is_supported


@dataclass(frozen=True)
class Spline(AdditiveModel):
    """A Bayesian additive model of the mean and the dispersion, with penalized splines and Fourier seasons.

    The smoothness of each term is estimated from the data.

    Parameters
    ----------
    mean, dispersion : str, optional
        Formulas such as "trend + season(7) + spend". By default, the mean has a trend, the seasons and the
        covariates, and the dispersion has a trend and a season if the series is long enough.
    family : {"normal", "student", "poisson", "negbin", "gamma"}, optional
        Distribution of the values. By default, selected per series by the marginal likelihood.
    priors : Priors, dict or str
        Prior scales.
    chains, warmup, draws : int, optional
        For NUTS, the number of chains, and of warm-up iterations and draws per chain. By default, 4, 300 and 500.
    seed : int
        Random seed.
    method : {"laplace", "nuts"}
        The Laplace approximation, or MCMC by the No-U-Turn Sampler, which requires the extra `mcmc`.

    References
    ----------
    Rigby and Stasinopoulos (2005). Generalized additive models for location, scale and shape. Applied
    Statistics 54(3).

    Eilers and Marx (1996). Flexible smoothing with B-splines and penalties. Statistical Science 11(2).

    Examples
    --------
    >>> import skedast as sk
    >>> data = sk.simulate_white_noise(200, mean=10, seed=0)
    >>> round(sk.Spline(mean="1").fit(data).forecast(1).to_polars()["mean"][0])
    10
    """

    name = "spline"

    method: str = "laplace"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "method", validate_choice("method", self.method, INFERENCE_METHODS))
        if self.method != "nuts" and (self.chains, self.warmup, self.draws) != (None, None, None):
            raise InputError('The Laplace approximation has no chains, warmup or draws. Pass `method="nuts"`.')

    def _validate_signs(self, panel: Panel, formulas: ResolvedFormulas) -> None:
        if self.method == "nuts":
            reject_signs(panel, "The method nuts", 'Pass `method="laplace"`')
        nonlinear = {term.column for term in formulas.mean if term.kind in ("spline", "category")}
        covariates = tuple(covariate for covariate in panel.covariates if covariate.name in nonlinear)
        reject_signs(replace(panel, covariates=covariates), "A spline() or category() term", "Make it linear in `mean`")

    def run_inference(self, problem: AdditiveProblem, is_forecast: bool) -> InferenceResult:
        if self.method == "nuts":
            return run_nuts_inference(problem, self.build_sampler_config(chains=4, warmup=300, draws=500))
        return run_laplace_inference(problem)


def _build_series_fit(problem: AdditiveProblem, inference: InferenceResult) -> AdditiveSeriesFit:
    inputs, y, mode = problem.inputs, problem.y, problem.mode
    posterior, effective_dfs = inference.posterior.reduce_for_forecasting(), mode.effective_dfs
    inflation = problem.std_inflation
    posterior = replace(posterior, covariance=posterior.covariance * np.outer(inflation, inflation))
    residuals = np.full(inputs.steps[-1] + 1, np.nan)
    moments = posterior.predict_moments(inputs)
    residuals[inputs.steps] = compute_standardized_residuals(posterior, y, moments)
    residual_model = ResidualStateSpace.from_residuals(
        residuals, float(effective_dfs[mode.density.mean_slice] @ posterior.is_trend)
    )
    errors = (y - moments.mean) / moments.noise_std - residual_model.forecast_moments(residuals, inputs.steps, 1)[
        0, :, 0
    ]
    df_ratio = (len(y) - effective_dfs[mode.density.mean_slice].sum()) / max(
        effective_dfs[mode.density.dispersion_slice].sum(), 1
    )
    family = posterior.link.family
    return AdditiveSeriesFit(
        posterior,
        residual_model,
        int(inputs.steps[0]),
        inference.log_likelihood,
        float(effective_dfs.sum()),
        1.0
        if family == POISSON
        else float(compute_small_sample_inflation(np.array([max(df_ratio, 2.0)]), np.zeros(1))[0]),
        max(float(np.sqrt(np.mean(errors**2))), 1e-6),
        bool(family == NORMAL and y.min() == 0),
        inference.statistics | {f"effect_{effect.label}": effect.estimate for effect in inference.effects},
        has_effect_correlations=True,
        form_weights=problem.form_weights,
    )
