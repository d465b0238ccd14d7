"""Posterior summaries: components, predictive intervals, partial dependence and importances."""

from collections.abc import Iterator

import numpy as np

from skedast.distributions.families import GAMMA, POISSON, STUDENT, compute_family_quantile, compute_family_variance
from skedast.distributions.parametric import compute_dispersion, compute_family_cdf
from skedast.models.additive.bases import AdditiveInputs, build_design_columns, repeat_per_column
from skedast.models.additive.contrasts import compute_average_means, replace_covariates
from skedast.models.additive.density import ADD, BASE, MAX_LOG_VALUE, MULTIPLY
from skedast.models.additive.posterior import AdditivePosterior
from skedast.numerics.arrays import FloatArray

ROLE_LABELS = {ADD: "adds", MULTIPLY: "multiplies"}
MAX_SAMPLED_ROWS = 500  # for partial dependence and importances


def compute_component_quantiles(
    posterior: AdditivePosterior, inputs: AdditiveInputs, probabilities: FloatArray
) -> dict[tuple[str, str], FloatArray]:
    """Return quantiles of shape (probability, step) by component name and role label. `posterior` needs draws."""
    quantiles: dict[tuple[str, str], list[FloatArray]] = {}
    for chunk in posterior.iter_input_chunks(inputs):
        for name, role_label, draws in _iter_component_draws(posterior, chunk):
            quantiles.setdefault((name, role_label), []).append(np.quantile(draws, probabilities, axis=0))
    return {key: np.concatenate(chunks, axis=1) for key, chunks in quantiles.items()}


def _iter_component_draws(
    posterior: AdditivePosterior, inputs: AdditiveInputs
) -> Iterator[tuple[str, str, FloatArray]]:
    assert posterior.draws is not None
    link, blocks = posterior.link, posterior.mean_blocks
    columns, is_trend = build_design_columns(blocks, inputs, posterior.trend_horizon), posterior.is_trend
    draws, terms = (posterior.draws[:, : len(columns)], repeat_per_column(blocks, [block.term for block in blocks]))

    def to_data_scale(predictor: FloatArray, role: int) -> tuple[str, FloatArray]:
        if role == MULTIPLY or (role == BASE and link.is_log):
            return ROLE_LABELS[MULTIPLY], np.exp(np.minimum(predictor / max(abs(link.shift), 1), MAX_LOG_VALUE))
        return ROLE_LABELS[ADD], link.scale * link.level * predictor

    trend = to_data_scale(draws[:, is_trend] @ columns[is_trend], BASE)[1]
    yield "trend", "", link.scale * link.level * trend if link.is_log else link.center + trend
    for term in dict.fromkeys(terms[~is_trend].tolist()):
        is_term = (terms == term) & ~is_trend
        yield term, *to_data_scale(draws[:, is_term] @ columns[is_term], posterior.roles[is_term][0])
    for forest in posterior.forests[:1]:
        yield "trees", *to_data_scale(forest.predict_draws(inputs), BASE)
    mean, dispersion = posterior.compute_mean_dispersion_draws(inputs)
    yield "mean", "", link.center + link.scale * mean
    if link.family != POISSON:
        yield "dispersion", "", dispersion * (link.scale**2 if link.family <= STUDENT else 1)
    yield "deviation", "", link.scale * np.sqrt(compute_family_variance(link.family, mean, dispersion))


def compute_posterior_predictive(
    posterior: AdditivePosterior, inputs: AdditiveInputs, y: FloatArray, probabilities: FloatArray, seed: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean, quantiles of shape (probability, step), and the probability integral transform of `y`.

    The transform is randomized for counts, which makes it uniform.
    """
    (mean, noise_std, mean_std), family = posterior.predict_moments(inputs), posterior.predictive_family
    parameters = mean, compute_dispersion(family, mean, np.hypot(noise_std, mean_std)), posterior.df
    pit = compute_family_cdf(family, y, *parameters)
    if STUDENT < family < GAMMA:
        pit -= np.random.default_rng(seed).random(len(y)) * (pit - compute_family_cdf(family, y - 1, *parameters))
    return mean, compute_family_quantile(family, probabilities[:, None], *parameters), pit


def compute_partial_dependence(
    posterior: AdditivePosterior, inputs: AdditiveInputs, term_values: list[dict[str, float]]
) -> FloatArray:
    """Return the average mean, of shape (scenario, draw), with covariates fixed at each of `term_values`."""
    inputs = _subsample_rows(inputs)
    scenarios = ({name: np.full(len(inputs.steps), value) for name, value in values.items()} for values in term_values)
    means = np.array([compute_average_means(posterior, replace_covariates(inputs, scenario)) for scenario in scenarios])
    return posterior.link.center + posterior.link.scale * means


def compute_permutation_importances(
    posterior: AdditivePosterior, inputs: AdditiveInputs, sources: dict[str, tuple[str, ...]], seed: int
) -> dict[str, FloatArray]:
    """Return the mean squared change in the mean and in the log dispersion when each variable is permuted."""
    inputs = _subsample_rows(inputs)
    shuffled = inputs.take_rows(np.random.default_rng(seed).permutation(len(inputs.steps)))
    scenarios = {
        "trend": inputs._replace(steps=shuffled.steps),
        "season": inputs._replace(local_steps=shuffled.local_steps),
    }
    for name, terms in sources.items():
        scenarios[name] = replace_covariates(inputs, {term: shuffled.covariates[term] for term in terms})

    def compute_posterior_means(scenario: AdditiveInputs) -> FloatArray:
        mean, dispersion = posterior.compute_mean_dispersion_draws(scenario)
        return np.array([mean.mean(axis=0), np.log(dispersion).mean(axis=0)])

    baseline = compute_posterior_means(inputs)
    return {
        name: ((compute_posterior_means(scenario) - baseline) ** 2).mean(axis=1) for name, scenario in scenarios.items()
    }


def _subsample_rows(inputs: AdditiveInputs) -> AdditiveInputs:
    """Sample rows at random, since a fixed stride could select only one weekday."""
    return inputs.take_rows(np.sort(np.random.default_rng(0).permutation(len(inputs.steps))[:MAX_SAMPLED_ROWS]))
