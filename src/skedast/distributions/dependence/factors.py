"""Factor loadings with eigenvalue shrinkage, from errors with missing values."""

import numpy as np
from scipy.linalg import eigh

from skedast.distributions.dependence.errors import SERIES_CHUNK_SIZE, ErrorMatrix
from skedast.numerics.arrays import FloatArray, IntArray

MAX_FACTOR_COUNT = 32
MAX_ITERATION_COUNT, VARIANCE_TOLERANCE, MIN_SPECIFIC_VARIANCE = 8, 0.1, 0.005
PRIOR_SAMPLE_SIZE = 2.0  # of the mean correlation, to which that of two series with little overlap is shrunk


def estimate_loadings(
    errors: ErrorMatrix, is_observed: ErrorMatrix, weights: FloatArray, landmarks: IntArray, sample_size: float
) -> FloatArray:
    """Return (series, factor) loadings. `errors` is 0 where `is_observed` is, and `weights` by time sum to 1.

    The factors are those of the series `landmarks`. Every series' loadings follow from its correlations with
    those (the Nyström extension), so the cost is linear in the number of series.
    """
    if len(landmarks) < 2:
        return np.zeros((len(errors), 0))
    time_weights, landmark_errors = weights.astype(np.float32), errors[landmarks]
    products, squares = landmark_errors * time_weights, landmark_errors**2 * time_weights
    masks = is_observed[landmarks] * time_weights

    def correlate_with_landmarks(series: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the correlation of each pair over the times that both have, and its sample size."""
        rows, row_masks = errors[series], is_observed[series]
        scales = np.sqrt((rows**2 @ masks.T) * (row_masks @ squares.T), dtype=float)
        return rows @ products.T / np.maximum(scales, 1e-12), sample_size * (row_masks @ masks.T).astype(float)

    correlations, sizes = correlate_with_landmarks(landmarks)
    np.fill_diagonal(sizes, 0)
    mean = (correlations * sizes).sum() / max(sizes.sum(), 1e-12)
    noise_ratio = (sizes / (sizes + PRIOR_SAMPLE_SIZE) ** 2).sum() / (len(landmarks) - 1)

    def shrink_correlations(series: IntArray) -> FloatArray:
        correlations, sizes = correlate_with_landmarks(series)
        shrunk = mean + (correlations - mean) * sizes / (sizes + PRIOR_SAMPLE_SIZE)
        return np.where(series[:, None] == landmarks, 1.0, shrunk)

    projection = _fit_projection(shrink_correlations(landmarks), noise_ratio)
    chunks = np.split(np.arange(len(errors)), range(SERIES_CHUNK_SIZE, len(errors), SERIES_CHUNK_SIZE))
    return np.concatenate([shrink_correlations(chunk) @ projection for chunk in chunks])


def _fit_projection(correlations: FloatArray, noise_ratio: float) -> FloatArray:
    """Return the matrix that maps a row of `correlations` to loadings, by iterated factor analysis.

    `noise_ratio` is the number of series over the sample size.
    """
    count = len(correlations)
    specific, first_index = np.ones(count), count - min(MAX_FACTOR_COUNT, count - 1)
    for _ in range(MAX_ITERATION_COUNT):
        scales = specific**-0.5
        values, vectors = eigh(scales[:, None] * correlations * scales, subset_by_index=(first_index, count - 1))
        variances = _shrink_eigenvalues(values[::-1], (scales**2).sum(), count, noise_ratio)
        values, vectors = values[::-1][: len(variances)], vectors[:, ::-1][:, : len(variances)]
        vectors = vectors * np.copysign(1, np.sqrt(np.arange(1, count + 1)) @ vectors)  # LAPACK's sign is arbitrary
        projection = scales[:, None] * vectors * np.sqrt(variances) / values
        previous = specific
        specific = np.maximum(1 - ((correlations @ projection) ** 2).sum(axis=1), MIN_SPECIFIC_VARIANCE)
        if np.abs(specific / previous - 1).max() < VARIANCE_TOLERANCE:
            break
    return projection


def _shrink_eigenvalues(values: FloatArray, trace: float, count: int, noise_ratio: float) -> FloatArray:
    """Return the factor variance of each of the descending `values` that exceeds the Marchenko-Pastur edge.

    The shrinkage minimizes the Frobenius loss in a spiked covariance model.
    """
    ranks = np.arange(1, len(values) + 1)
    # Each removed factor takes one degree of freedom from the remainder.
    remaining = (count - ranks) * np.maximum(1 - ranks * noise_ratio / count, 1e-3)
    noise_variances = np.maximum((trace - values.cumsum()) / remaining, 1e-6)
    rank = np.cumprod(values > noise_variances * (1 + np.sqrt(noise_ratio)) ** 2).sum()
    ratios = values[:rank] / noise_variances[rank - 1]
    midpoints = (ratios + 1 - noise_ratio) / 2
    spikes = midpoints + np.sqrt(np.maximum(midpoints**2 - ratios, 0)) - 1
    return noise_variances[rank - 1] * np.maximum(spikes**2 - noise_ratio, 0) / np.maximum(spikes + noise_ratio, 1e-12)
