"""Empirical Bayes for the prior probabilities of a finite set of candidate models."""

import numpy as np
from scipy.special import softmax

from skedast.numerics.arrays import FloatArray

DEFAULT_WEIGHT_COUNT = 3.0  # in series
EM_ITERATION_COUNT = 20


def fit_candidate_weights(log_likelihoods: FloatArray, default_weights: FloatArray) -> FloatArray:
    """Return the mixture weights that best explain `(series, candidate)` likelihoods, shrunk to `default_weights`."""
    series_count, weights = len(log_likelihoods), default_weights
    # A series must not supply its own prior, so a lone one gets `default_weights`.
    fraction = (series_count - 1) / (series_count - 1 + DEFAULT_WEIGHT_COUNT)
    for _ in range(EM_ITERATION_COUNT):
        posterior = softmax(log_likelihoods + np.log(weights), axis=1).mean(axis=0)
        weights = fraction * posterior + (1 - fraction) * default_weights
    return weights
