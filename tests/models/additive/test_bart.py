"""BART's sampler against an exact posterior, and its estimates on simulated data."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import skedast as sk
from skedast.distributions.families import FAMILIES, POISSON, sample_family
from skedast.models.additive.bart.moves import LEAF, MAX_NODES, SUM_ROW_COUNT, UNUSED, BARTTrees, BARTWorkspace
from skedast.models.additive.bart.state import FACTOR, MEAN, STATE_WIDTH, BARTLikelihood
from skedast.models.additive.bart.sweeps import LEAF_PRIOR_DF, BARTLinearPart, run_sweep

from support import make_growing_sales, make_noise, make_seasonal_series

COUNTS = np.array([[0, 1, 0, 2, 1], [2, 1, 3, 1, 2], [4, 1, 3, 5, 2]], float)  # (bin, observation)
SCALE = 0.5


def compute_exact_posterior():
    """Return the leaf count's distribution and the first bin's mean, for one tree and a standard normal intercept."""
    constants, stds, scores = np.ix_(np.linspace(-4, 4, 81), np.geomspace(0.05, 12, 50), np.linspace(-6, 6, 301))
    variance_prior = stats.invgamma(LEAF_PRIOR_DF / 2, scale=LEAF_PRIOR_DF * SCALE**2 / 2)
    prior = (stats.norm.pdf(constants) * variance_prior.pdf(stds**2) * stds**2)[..., 0]
    means, weights = (np.exp(constants + stds * scores), stats.norm.pdf(scores) / stats.norm.pdf(scores).sum())

    def compute_leaf_evidence(bins, power=0):
        return (np.exp((COUNTS[bins].sum() + power) * np.log(means) - 5 * len(bins) * means) * weights).sum(axis=2)

    root, child, grandchild = 0.95, 0.95 / 4, 0.95 / 9  # each rule has probability 1/2
    pair, triple = root / 2 * (1 - child) ** 2, 2 * root / 2 * (1 - child) * child / 2 * (1 - grandchild) ** 2
    structures = [(1 - root, [[0, 1, 2]]), (pair, [[0], [1, 2]]), (pair, [[0, 1], [2]]), (triple, [[0], [1], [2]])]
    probabilities, moments = (
        np.array(
            [
                odds
                * (
                    prior
                    * compute_leaf_evidence(first_leaf, power)
                    * np.prod([*map(compute_leaf_evidence, other_leaves)], axis=0)
                ).sum()
                for odds, (first_leaf, *other_leaves) in structures
            ]
        )
        for power in (0, 1)
    )
    return np.bincount([0, 1, 1, 2], probabilities) / probabilities.sum(), moments.sum() / probabilities.sum()


@pytest.mark.slow
def test_chain_matches_exact_posterior():
    features, state = np.full((1, MAX_NODES), UNUSED), np.zeros((15, STATE_WIDTH))
    features[0, 1], state[:, [MEAN, FACTOR]] = LEAF, 1
    bins, leaves = np.repeat(np.arange(3, dtype=np.uint8), 5)[None], np.ones((1, 15), np.uint8)
    trees = BARTTrees(MEAN, bins, np.array([2]), features, 0 * features, np.zeros((1, MAX_NODES)), leaves)
    linear = BARTLinearPart(
        np.ones((15, 1)), np.zeros(1, np.int64), np.ones(1), np.full((1, 1), 0.2), np.zeros(1), np.zeros((4, 1))
    )
    workspace = BARTWorkspace(
        state, state.copy(), np.zeros((SUM_ROW_COUNT, MAX_NODES)), np.zeros(MAX_NODES + 1, np.int64)
    )
    likelihood, visits = BARTLikelihood(POISSON, np.inf, 1.0, 0.0, 1e-7, COUNTS.ravel()), []
    for seed in range(40_000):
        run_sweep(likelihood, trees, linear, SCALE, workspace, seed)
        visits.append((np.count_nonzero(features == LEAF), state[0, MEAN]))
    (counts, means), (probabilities, mean) = np.transpose(visits), compute_exact_posterior()
    # Monte Carlo error of 40,000 correlated sweeps. The measured errors are 0.003 and 0.007.
    assert_allclose(np.bincount(counts.astype(int))[1:] / len(counts), probabilities, atol=0.01)
    assert means.mean() == pytest.approx(mean, abs=0.015)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_bart_fits_interaction_better_than_spline(family):
    a, b, irrelevant = np.random.default_rng(0).uniform(-1, 1, (3, 500))
    mean = 4 + 6 * ((a > 0) & (b > 0))
    y = sample_family(FAMILIES.index(family), np.random.default_rng(1), 1.0 * mean, np.full(500, 0.1), 5.0)
    frame = pl.DataFrame({"ds": range(500), "y": y, "a": a, "b": b, "idle": irrelevant})
    models = "spline", "bart(chains=1, warmup=150, draws=100)"
    spline, bart = (sk.effects(frame, known="a,b,idle", model=model, family=family) for model in models)
    spline_error, bart_error = (np.std(result.fitted()["mean"].to_numpy() - mean) for result in (spline, bart))
    assert bart_error < 0.6 * spline_error
    assert set(bart.importances().sort("mean")["variable"][-2:]) == {"a", "b"}
    curve = bart.partial_dependence("a")["estimate"]
    # The true step is about 3. The measured error is up to 0.3.
    assert curve[-5] - curve[4] == pytest.approx(6 * np.mean(b > 0), abs=0.8)


DISPERSION_X = make_noise(800, 1)
NOISE_STD = np.where(np.abs(DISPERSION_X) > 1, 3.0, 1.0)
DISPERSION_FRAME = pl.DataFrame({"ds": range(800), "y": NOISE_STD * make_noise(800), "x": DISPERSION_X})


@pytest.mark.slow
def test_bart_recovers_dispersion_without_formula():
    result = sk.effects(DISPERSION_FRAME, known="x", model="bart", family="normal", chains=2, draws=100)
    actual = result.components().filter(component="deviation")["estimate"].to_numpy()
    assert np.median(np.abs(actual / NOISE_STD - 1)) < 0.15  # measured: 0.06
    assert result.importances().filter(variable="x")["dispersion"][0] > 0.9


def test_bart_with_constant_dispersion_formula_has_constant_std():
    result = sk.effects(DISPERSION_FRAME, known="x", model="bart", family="normal", dispersion="1", chains=1, draws=20)
    assert result.components().filter(component="deviation")["estimate"].n_unique() == 1


@cache
def fit_spend_effect(**options):
    return sk.effects(make_growing_sales(300)[0], target="sales", known="spend", season=7, model="bart", **options)


@pytest.mark.slow
def test_bart_interval_covers_true_effect():
    expected, row = make_growing_sales(300)[1], fit_spend_effect().to_frame().row(0, named=True)
    assert row["lo_95"] < expected < row["hi_95"] < 2 * expected
    assert row["status"] == "ok"


@pytest.mark.slow
def test_bart_plot_includes_tree_component():
    assert "trees multiplies" in [ax.get_title("left") for ax in fit_spend_effect().plot().axes]


def test_bart_is_independent_of_thread_count():
    expected, actual = (fit_spend_effect(warmup=8, draws=10, threads=count).to_frame() for count in (1, 3))
    assert actual.equals(expected)


def test_bart_status_is_not_mixed_with_10_draws():
    assert fit_spend_effect(warmup=8, draws=10, threads=1).to_frame()["status"][0] == "not mixed"


def test_bart_forecast_is_fitted_on_latest_window():
    y = make_seasonal_series(300) + 50 * (np.arange(300) < 200)
    fit = sk.BART(window=100).fit(y, season=12)
    # 4 standard errors for 8 cycles of unit noise.
    assert_allclose(fit.forecast(12).columns()["mean"][0], 100 + 10 * np.sin(np.arange(12) * np.pi / 6), atol=1.5)
    assert fit.fitted()["fitted"].null_count() == 200


@pytest.mark.slow
def test_bart_arviz_draws_match_reported_effect():
    pytest.importorskip("arviz")
    result = sk.effects(make_growing_sales(100)[0], target="sales", known="spend", model="bart", draws=20)
    draws, row = result.to_arviz().posterior["effect_spend"].to_numpy(), result.to_frame().row(0, named=True)
    assert draws.shape == (4, 20)
    assert draws.mean() == pytest.approx(row["estimate"])
    expected_width = result.summary()["widening"][0] * np.ptp(np.quantile(draws, [0.025, 0.975]))
    assert row["hi_95"] - row["lo_95"] == pytest.approx(expected_width)
