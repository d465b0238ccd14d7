"""MCMC by nutpie's NUTS, in coordinates whitened by the Laplace approximation."""

from typing import Any, NamedTuple

import numpy as np

from skedast.errors import InputError
from skedast.models.additive.laplace import PosteriorMode
from skedast.numerics.arrays import BoolArray, FloatArray

SMOOTHNESS_SCALE, TARGET_ACCEPTANCE = 0.4, 0.9


class SamplerConfig(NamedTuple):
    chains: int
    warmup: int
    draws: int
    seed: int


def import_nutpie() -> Any:
    try:
        import nutpie.compiled_pyfunc
    except ImportError:
        raise InputError(
            'NUTS needs nutpie. Install it with: pip install "skedast[mcmc]"; or use `method="laplace"`.'
        ) from None
    return nutpie


class WhitenedLogDensity:
    """The log posterior of a position: the whitened parameters, then the scaled offsets of the smoothness.

    Parameters are whitened by the normal approximation at the position's own smoothness. Using the mode's
    smoothness would leave a funnel between each curve and its prior std, in which chains diverge.
    """

    def __init__(self, mode: PosteriorMode) -> None:
        self._mode, self._parameter_count = mode, len(mode.covariance)
        self.dimension = self._parameter_count + len(mode.smoothness)
        precisions = mode.density.compute_prior_stds(mode.smoothness) ** -2
        self._information_vector = (mode.information + np.diag(precisions)) @ mode.likelihood.parameters

    def unwhiten_position(self, position: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the parameters, the smoothness, and the inverse Cholesky factor of the precision."""
        from scipy.linalg.lapack import dpotrf, dtrtri

        smoothness = self._mode.smoothness + SMOOTHNESS_SCALE * position[self._parameter_count :]
        precision = self._mode.information + np.diag(self._mode.density.compute_prior_stds(smoothness) ** -2)
        factor, has_failed = dpotrf(precision, lower=True)
        root = dtrtri(factor, lower=True)[0] * (np.nan if has_failed else 1.0)
        return (root @ self._information_vector + position[: self._parameter_count]) @ root, smoothness, root

    def __call__(self, position: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-density and its gradient. The Cholesky factor's derivative follows Murray (2016)."""
        density, whitened = self._mode.density, position[: self._parameter_count]
        with np.errstate(all="ignore"):  # nutpie treats a non-finite value as a divergence
            parameters, smoothness, root = self.unwhiten_position(position)
            value, gradient, smoothness_gradient = density.compute_log_posterior(parameters, smoothness)
            whitened_gradient = root @ gradient
            terms = root * whitened_gradient[:, None]
            factor_term = whitened @ (root * (terms.cumsum(axis=0) - terms / 2))
            center_term = (whitened_gradient @ root) * (root @ self._information_vector @ root)
            precision_gradient = -(center_term + factor_term + (root * root).sum(axis=0) / 2)
            smoothness_gradient -= (
                2 * density.penalty_membership @ (precision_gradient * density.compute_prior_stds(smoothness) ** -2)
            )
            value += np.log(np.diag(root)).sum()
        return float(value), np.append(whitened_gradient, SMOOTHNESS_SCALE * smoothness_gradient)


def sample_nuts(mode: PosteriorMode, config: SamplerConfig) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the parameters, the smoothness and the divergences, each of shape (chain, draw, ...)."""
    nutpie, log_density = import_nutpie(), WhitenedLogDensity(mode)
    dimension = log_density.dimension
    model = nutpie.compiled_pyfunc.from_pyfunc(
        dimension,
        lambda: log_density,
        lambda *_: lambda position: {"position": np.array(position)},
        [np.dtype(float)],
        [(dimension,)],
        ["position"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-2, 2, dimension),
    )
    trace = nutpie.sample(
        model,
        chains=config.chains,
        tune=config.warmup,
        draws=config.draws,
        seed=config.seed,
        target_accept=TARGET_ACCEPTANCE,
        cores=1,  # the density holds the GIL
        save_warmup=False,
        progress_bar=False,
    )
    positions = trace.posterior["position"].to_numpy()
    unwhitened = np.apply_along_axis(
        lambda position: np.append(*log_density.unwhiten_position(position)[:2]), 2, positions
    )
    parameters, smoothness = np.split(unwhitened, [len(mode.covariance)], axis=2)
    return parameters, smoothness, trace.sample_stats["diverging"].to_numpy()
