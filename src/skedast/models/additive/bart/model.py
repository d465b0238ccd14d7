"""`BART`: the spline model, with a sum of trees added to each of its two predictors."""

from dataclasses import dataclass, replace

import numpy as np

from skedast.data.status import Flag
from skedast.distributions.families import POISSON, evaluate_likelihood_terms
from skedast.models.additive.bart.chain import ForestSpec, run_chain
from skedast.models.additive.bases import BasisBlock
from skedast.models.additive.forest import ForestDraws, bin_inputs, build_binned_features
from skedast.models.additive.inference import (
    AdditiveProblem,
    InferenceResult,
    MixingThresholds,
    run_laplace_inference,
    summarize_draws,
)
from skedast.models.additive.model import AdditiveModel
from skedast.models.additive.nuts import SamplerConfig
from skedast.numerics.threads import map_chunks
from skedast.validation import validate_integer

MAX_TREES, MAX_TREE_DRAWS = 1_000, 50_000_000
DEFAULT_WINDOW, LIKELIHOOD_DRAWS = 1_100, 10
EFFECT_SAMPLER_DEFAULTS, FORECAST_SAMPLER_DEFAULTS = (4, 200, 500), (2, 40, 60)  # chains, warmup, draws
EFFECT_TREE_COUNTS, FORECAST_TREE_COUNTS = (30, 6), (12, 3)  # of the mean, and of the dispersion
RETRY_DRAWS = 400
TREE_CONTRAST_STEP = 0.5  # in standard deviations of the covariate, each way, since trees are piecewise constant
FORECAST_MIXING_THRESHOLDS = MixingThresholds(max_r_hat=1.2, min_ess=20)  # noise dominates the MCMC error


@dataclass(frozen=True)
class BART(AdditiveModel):
    """Bayesian additive regression trees for the mean and the dispersion.

    Trees cannot extrapolate a trend, so they are added to the terms of the spline model. They split on time, on
    the season indices and on the covariates.

    Parameters
    ----------
    mean, dispersion, family, priors
        As in `Spline`.
    chains, warmup, draws : int, optional
        Number of chains, and of warm-up iterations and draws per chain. By default, 4, 200 and 500 for effects,
        and 2, 40 and 60 for forecasts.
    seed : int
        Random seed.
    trees, dispersion_trees : int, optional
        Number of trees for the mean and for the dispersion. By default, 30 and 6 for effects, and 12 and 3 for
        forecasts.
    window : int
        Number of most recent observations that a forecast is fitted on.

    References
    ----------
    Chipman, George and McCulloch (2010). BART: Bayesian additive regression trees. Annals of Applied Statistics 4(1).

    Linero (2022). Generalized Bayesian additive regression trees models: beyond conditional conjugacy.
    arXiv 2202.09924.

    Examples
    --------
    >>> import skedast as sk
    >>> model = sk.BART(trees=5, chains=1, draws=20)
    >>> model.fit(sk.simulate_ar(60, seed=0)).forecast(3).to_polars().height
    3
    """

    name = "bart"
    uses_splines_by_default = True

    trees: int | None = None
    dispersion_trees: int | None = None
    window: int = DEFAULT_WINDOW

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, minimum in (("trees", 1), ("dispersion_trees", 0)):
            if getattr(self, name) is not None:
                validate_integer(name, getattr(self, name), minimum, MAX_TREES)
        validate_integer("window", self.window, 10, 10**9)
        chains, _, draws, _ = self.build_sampler_config(*EFFECT_SAMPLER_DEFAULTS)
        validate_integer(
            "chains x draws x trees", chains * draws * sum(self._get_tree_counts(False)), 1, MAX_TREE_DRAWS
        )

    def _get_tree_counts(self, is_forecast: bool) -> tuple[int, int]:
        mean_count, dispersion_count = FORECAST_TREE_COUNTS if is_forecast else EFFECT_TREE_COUNTS
        return (self.trees or mean_count, dispersion_count if self.dispersion_trees is None else self.dispersion_trees)

    def get_training_slice(self, is_forecast: bool) -> slice:
        return slice(-self.window if is_forecast else None, None)

    def run_inference(self, problem: AdditiveProblem, is_forecast: bool) -> InferenceResult:
        # Forecast chains are short, so by default they are rerun with RETRY_DRAWS if they have not mixed.
        config = self.build_sampler_config(*(FORECAST_SAMPLER_DEFAULTS if is_forecast else EFFECT_SAMPLER_DEFAULTS))
        result = self._run_chains(problem, config, is_forecast)
        if is_forecast and self.draws is None and result.flags & Flag.NOT_MIXED:
            return self._run_chains(problem, config._replace(draws=RETRY_DRAWS), is_forecast)
        return result

    def _run_chains(self, problem: AdditiveProblem, config: SamplerConfig, is_forecast: bool) -> InferenceResult:
        laplace, design = run_laplace_inference(problem), problem.design
        # Without a formula, a dispersion with enough data for a trend may split on every feature of the mean.
        uses_mean_features = self.dispersion is None and len(design.dispersion) > 1
        blocks = design.mean, design.mean if uses_mean_features else design.dispersion
        specs = tuple(
            _build_forest_spec(problem, *arguments)
            for arguments in zip(blocks, self._get_tree_counts(is_forecast), strict=True)
        )
        chunks = map_chunks(
            lambda start, stop: [run_chain(problem.mode, specs, config, i) for i in range(start, stop)],
            np.arange(config.chains + 1),
            size=1,
        )
        chains = [chain for chunk in chunks for chain in chunk]
        forests = tuple(
            _concatenate_forests([forest for batches in by_chain for forest in batches])
            for by_chain in zip(*(chain.forests for chain in chains), strict=True)
        )
        posterior = replace(
            laplace.posterior.with_draws(np.array([chain.parameters for chain in chains])), forests=forests
        )

        link = posterior.link
        mean, last, dispersion = np.array([chain.traces for chain in chains]).transpose(2, 0, 1)
        traces = {
            "last_mean" if is_forecast else "average_mean": link.center + link.scale * (last if is_forecast else mean)
        }
        traces |= {} if link.family == POISSON else {"average_log_dispersion": dispersion}
        result = summarize_draws(
            problem,
            laplace,
            posterior,
            traces,
            TREE_CONTRAST_STEP,
            FORECAST_MIXING_THRESHOLDS if is_forecast else MixingThresholds(),
        )
        draws = posterior.sample_draws(LIKELIHOOD_DRAWS).compute_mean_dispersion_draws(problem.inputs)
        log_likelihood = evaluate_likelihood_terms(
            link.family, problem.mode.density.y, *draws, posterior.df
        ).log_density.sum(axis=1)
        return replace(
            result,
            posterior=posterior.sample_draws(),
            log_likelihood=float(log_likelihood.mean() - len(problem.y) * np.log(link.scale)),
        )


def _build_forest_spec(problem: AdditiveProblem, blocks: tuple[BasisBlock, ...], tree_count: int) -> ForestSpec:
    features = build_binned_features(blocks, problem.inputs)
    return ForestSpec(tree_count if features else 0, features, bin_inputs(features, problem.inputs))


def _concatenate_forests(forests: list[ForestDraws]) -> ForestDraws:
    arrays = zip(*((forest.node_counts, forest.rules, forest.values) for forest in forests), strict=True)
    return ForestDraws(forests[0].features, *map(np.concatenate, arrays))
