"""Effect estimation compared with PyMC (nutpie), pymc-bart and stochtree"""

import runpy
import tempfile
from pathlib import Path

import numpy as np

from environments import BUILD_DIRECTORY, ROOT, SAMPLERS_ENV, SKEDAST_ENV, install_environment
from timing import print_row, run_benchmark

TEST_ROW_COUNT, CHAINS, WARMUP, DRAWS = 500, 2, 300, 200
SALES_OPTIONS = {"target": "sales", "known": "spend"}
FIXED_MODEL_OPTIONS = SALES_OPTIONS | {"mean": "trend + season + add(spend)", "family": "negbin"}


def _simulate_sales(*arguments):
    return runpy.run_path(ROOT / "examples" / "make_growing_sales.py")["simulate_growing_sales"](*arguments)


def make_spline_job(day_count, options):
    import skedast as sk

    frame = _simulate_sales(day_count)[0].to_pandas()
    return lambda _: sk.effects(frame, **options).to_frame()


def make_pymc_spline_job(path):
    """Return a job with skedast's design and priors, non-centered, at nutpie's default draws. It excludes compiling."""
    import nutpie
    import pandas as pd
    import pymc as pm

    arrays = dict(np.load(path))
    count, level = len(arrays["mean"]), arrays["y"].mean()
    with pm.Model() as model:
        smoothness = pm.HalfNormal("smoothness", shape=len(arrays["penalty_membership"]))
        prior_stds = arrays["prior_scales"] * pm.math.exp(pm.math.log(smoothness) @ arrays["penalty_membership"])
        weights = pm.Normal("scores", shape=len(arrays["prior_scales"])) * prior_stds
        pm.Deterministic("effect", level * weights[count - 1] / arrays["unit"])
        base = pm.math.exp(weights[: count - 1] @ arrays["mean"][:-1])
        mean = level * pm.math.maximum(base + weights[count - 1] * arrays["mean"][-1], 1e-3 * base)
        pm.NegativeBinomial(
            "y", mu=mean, alpha=pm.math.exp(-weights[count:] @ arrays["dispersion"]), observed=arrays["y"]
        )
    compiled = nutpie.compile_pymc_model(model)

    def run_job(is_warmup):
        length = {"tune": 10, "draws": 10} if is_warmup else {}
        trace = nutpie.sample(compiled, chains=2, cores=1, seed=0, progress_bar=False, **length)
        return pd.DataFrame({"effect": trace.posterior["effect"].to_numpy().ravel()})

    return run_job


def _compare_splines(day_count):
    import skedast as sk

    model = sk.Spline(FIXED_MODEL_OPTIONS["mean"], family="negbin")
    panel = sk.read(_simulate_sales(day_count)[0], **SALES_OPTIONS)
    density = model.fit_each_series(panel, lambda problem, _: problem.mode.density, is_forecast=False)[0]
    with tempfile.TemporaryDirectory(dir=BUILD_DIRECTORY) as directory:
        arrays = {name: getattr(density, name) for name in ("y", "prior_scales", "penalty_membership")}
        arrays |= {"mean": density.mean_columns, "dispersion": density.dispersion_columns}
        np.savez(path := Path(directory, "model.npz"), unit=density.mean_blocks[-1].scale, **arrays)
        reference = run_benchmark(make_pymc_spline_job, path, environment=SAMPLERS_ENV)
    draws = reference.frame["effect"].to_numpy()
    print_row(f"Spline, {day_count:,} days", "Seconds", "Speedup over PyMC", "Effect", "95% interval", is_header=True)
    variants = {"The same model": FIXED_MODEL_OPTIONS, "With family and effect type inferred": SALES_OPTIONS}
    for name, options in variants.items():
        result = run_benchmark(make_spline_job, day_count, options)
        estimate, lower, upper = result.frame.select("estimate", "lo_95", "hi_95").row(0)
        print_row(
            name,
            result.seconds,
            f"{reference.seconds / result.seconds:.0f}x",
            f"{estimate:.4f}",
            f"{lower:.4f} to {upper:.4f}",
        )
    interval = "{:.4f} to {:.4f}".format(*np.quantile(draws, [0.025, 0.975]))
    print_row("PyMC with nutpie, 2 chains", reference.seconds, "", f"{draws.mean():.4f}", interval)


def _simulate_friedman(count, family):
    """Simulate Friedman's (1991) function of five of six covariates. The last TEST_ROW_COUNT rows are the test set."""
    generator = np.random.default_rng(0)
    x = generator.random((count + TEST_ROW_COUNT, 6))
    mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    if family == "normal":
        return x, generator.normal(mean, 2 * np.exp(x[:, 0] - 0.5))
    return x, generator.negative_binomial(20, 20 / (20 + 2 * mean)).astype(float)


def _stack_draws(means, dispersions):
    """Return a frame with one row per chain and draw, from two arrays of shape (chain, draw, test row)."""
    import pandas as pd

    return pd.DataFrame(np.hstack([values.reshape(-1, TEST_ROW_COUNT) for values in (means, dispersions)])).rename(
        columns=str
    )


def make_bart_job(count, family):
    """Return a BART job with no trend or seasonality, since the rows are not a time series."""
    import polars as pl

    import skedast as sk
    from skedast.models.additive.bases import AdditiveInputs

    x, y = _simulate_friedman(count, family)
    covariates = {f"x{index}": column for index, column in enumerate(x.T)}
    frame, steps = pl.DataFrame({"ds": range(len(y)), "y": y} | covariates)[:count], np.arange(len(y))

    def run_job(is_warmup):
        lengths = {"warmup": 10, "draws": 10} if is_warmup else {"warmup": WARMUP, "draws": DRAWS}
        result = sk.effects(
            frame, mean="1", known=list(covariates), model="bart", family=family, chains=CHAINS, **lengths
        )
        posterior = result.get_inference(0).posterior
        mean, dispersion = posterior.compute_mean_dispersion_draws(
            AdditiveInputs(steps, steps, covariates).take_rows(slice(count, None))
        )
        return _stack_draws(posterior.link.center + posterior.link.scale * mean, posterior.link.scale**2 * dispersion)

    return run_job


def make_pymc_bart_job(count, family):
    """Return a job that builds and samples a forest for the mean and, for normal data, one for the log scale."""
    import logging

    import pymc as pm
    import pymc_bart as pmb
    from pymc_bart.utils import _sample_posterior

    logging.getLogger("pymc").setLevel(logging.ERROR)
    x, y = _simulate_friedman(count, family)

    def sample_chain(seed, warmup, draws):
        with pm.Model():
            if family == "normal":
                forests = [pmb.BART("mean", x[:count], y[:count], m=30)]
                forests.append(pmb.BART("log_std", x[:count], np.log(y[:count].std() / 2) + x[:count, 5] - 0.5, m=6))
                pm.Normal("y", forests[0], pm.math.exp(forests[1]), observed=y[:count])
            else:
                forests = [pmb.BART("log_mean", x[:count], np.log(y[:count] + 0.5), m=30)]
                size = pm.Exponential("size", 0.05)
                pm.NegativeBinomial("y", mu=pm.math.exp(forests[0]), alpha=size, observed=y[:count])
            trace = pm.sample(
                draws, tune=warmup, chains=1, random_seed=seed, progressbar=False, compute_convergence_checks=False
            )
        generator = np.random.default_rng(0)
        mean_draws, *log_std_draws = (
            np.array([_sample_posterior([trees], x[count:], generator).ravel() for trees in forest.owner.op.all_trees])
            for forest in forests
        )
        if log_std_draws:
            return mean_draws, np.exp(2 * log_std_draws[0])
        return np.exp(mean_draws), 1 / trace.posterior["size"].to_numpy().T + 0 * mean_draws

    def run_job(is_warmup):
        chains = [sample_chain(0, 5, 5)] if is_warmup else [sample_chain(seed, WARMUP, DRAWS) for seed in range(CHAINS)]
        return _stack_draws(*map(np.array, zip(*chains, strict=True)))

    return run_job


def make_stochtree_job(count, family):
    from stochtree import BARTModel

    x, y = _simulate_friedman(count, family)

    def run_job(is_warmup):
        model = BARTModel()
        general_options = {"num_chains": CHAINS, "num_threads": 1, "random_seed": 0, "sample_sigma2_global": False}
        forests = {"mean_forest_params": {"num_trees": 30}, "variance_forest_params": {"num_trees": 6}}
        lengths = {"num_burnin": 5, "num_mcmc": 5} if is_warmup else {"num_burnin": WARMUP, "num_mcmc": DRAWS}
        model.sample(x[:count], y[:count], X_test=x[count:], general_params=general_options, **forests, **lengths)
        return _stack_draws(model.y_hat_test.T, model.sigma2_x_test.T)

    return run_job


def _compare_bart(count):
    from scipy.special import logsumexp

    from skedast.distributions.families import FAMILIES, evaluate_likelihood_terms
    from skedast.stats.mcmc_diagnostics import compute_bulk_ess

    header = (
        "Seconds",
        "Median effective draws of a held-out mean",
        "Per second",
        "Held-out log score (higher is better)",
    )
    print_row(f"BART, {count:,} rows of Friedman's function", *header, is_header=True)
    job_factories = {"skedast": make_bart_job, "pymc-bart": make_pymc_bart_job, "stochtree": make_stochtree_job}
    for family in ("normal", "negbin"):
        for name, job_factory in list(job_factories.items())[: 3 if family == "normal" else 2]:
            result = run_benchmark(
                job_factory, count, family, environment=SKEDAST_ENV if job_factory is make_bart_job else SAMPLERS_ENV
            )
            means, dispersions = np.hsplit(result.frame.to_numpy(), 2)
            densities = evaluate_likelihood_terms(
                FAMILIES.index(family), _simulate_friedman(count, family)[1][count:], means, dispersions
            ).log_density
            score = float(np.mean(logsumexp(densities, axis=0)) - np.log(len(means)))
            ess = float(np.median(compute_bulk_ess(means.reshape(CHAINS, -1, TEST_ROW_COUNT))))
            print_row(f"{name}, {family}", result.seconds, f"{ess:.0f}", ess / result.seconds, score)


def _print_coverage(run_count):
    import skedast as sk

    header = "Runs", "95% coverage", "Bias", "Width ratio"
    print_row("Simulated sales, 730 days", *header, is_header=True)
    for autocorrelation in (0, 0.8):
        for effect_type in ("adds", "multiplies"):
            ratios = []
            for frame, truth in (_simulate_sales(730, seed, effect_type, autocorrelation) for seed in range(run_count)):
                table = sk.effects(frame, **SALES_OPTIONS).to_frame()
                ratios.append(np.divide(table.select("estimate", "lo_95", "hi_95").row(0), truth))
            estimate, lower, upper = np.transpose(ratios)
            percentages = f"{np.mean((lower < 1) & (upper > 1)):.1%}", f"{estimate.mean() - 1:+.1%}"
            width = np.mean(upper - lower) / (3.92 * estimate.std(ddof=1))
            print_row(
                f"Spend {effect_type}" + ", autocorrelated" * (autocorrelation > 0),
                run_count,
                *percentages,
                f"{width:.2f}",
            )


def run_suite(options):
    install_environment(SAMPLERS_ENV)
    _compare_splines(600 if options.quick else 1_825)
    print()
    _compare_bart(200 if options.quick else 500)
    print()
    _print_coverage(20 if options.quick else 200)
