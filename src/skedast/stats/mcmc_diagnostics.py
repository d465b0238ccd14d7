"""MCMC convergence diagnostics: rank-normalized split R-hat and bulk effective sample size.

See Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021). `draws` has shape (chain, draw, quantity).
"""

import numpy as np
from scipy.special import ndtri

from skedast.numerics.arrays import FloatArray


def compute_r_hat(draws: FloatArray) -> FloatArray:
    """Return the maximum of the bulk R-hat and the folded R-hat."""
    halves = _split_chains(draws)
    folded = np.abs(halves - np.median(halves, (0, 1)))
    return np.maximum(*(_compute_scale_reduction(_rank_normalize(chains)) for chains in (halves, folded)))


def compute_bulk_ess(draws: FloatArray) -> FloatArray:
    """Return the effective sample size, by the initial monotone sequence estimator (Geyer, 1992)."""
    scores = _rank_normalize(_split_chains(draws))
    chain_count, length = scores.shape[:2]
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    covariances = np.fft.irfft(spectrum, axis=1)[:, :length].mean(axis=0) / length
    pooled = covariances[0] + scores.mean(axis=1).var(axis=0, ddof=1)
    correlations = 1 - (covariances[0] * length / (length - 1) - covariances) / pooled
    correlations[0] = 1
    pairs = correlations[: length - 1 : 2] + correlations[1::2]
    autocorrelation_time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(axis=0) - 1
    return chain_count * length / np.maximum(autocorrelation_time, 1 / np.log10(chain_count * length))


def _split_chains(draws: FloatArray) -> FloatArray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _rank_normalize(draws: FloatArray) -> FloatArray:
    flat = draws.reshape(-1, draws.shape[-1])
    ranks = flat.argsort(axis=0, kind="stable").argsort(axis=0) + 1
    return ndtri((ranks - 0.375) / (len(flat) + 0.25)).reshape(draws.shape)


def _compute_scale_reduction(draws: FloatArray) -> FloatArray:
    between, within = draws.mean(axis=1).var(axis=0, ddof=1), draws.var(axis=1, ddof=1).mean(axis=0)
    return np.sqrt(1 - 1 / draws.shape[1] + between / within)
