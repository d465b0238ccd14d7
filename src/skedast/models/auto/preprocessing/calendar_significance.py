"""An F test of the calendar effects that is valid for autocorrelated errors and for correlated series.

Each window is regressed on its own lags, a trend, the season, the covariate terms and the calendar terms. The lags
absorb the autocorrelation, up to a unit root, that would otherwise resemble a monthly cycle.
"""

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc

from skedast.data.panel import Panel
from skedast.models.auto.preprocessing.calendar_effects import HARMONICS, count_calendar_terms
from skedast.models.auto.preprocessing.covariate_regression import WindowRegressions
from skedast.models.auto.preprocessing.detrending import MIN_CYCLES
from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged
from skedast.stats.imputation import fill_forward

MAX_LAG_COUNT, VALUES_PER_LAG, MIN_RESIDUAL_DF = 3, 100, 5
SIGNIFICANCE_LEVEL = 0.002  # of each group of terms: the day of the month, and Easter
MIN_P_VALUE = 1e-100
RELATIVE_PENALTY, MIN_RELATIVE_PIVOT = 1e-12, 1e-9  # to the largest sum of squares of a term


def has_significant_calendar_effects(windows: Panel, regressions: WindowRegressions) -> bool:
    """Return whether the day of the month or Easter is significant in `windows` as a whole."""
    term_count, period = regressions.terms.shape[1], regressions.term_profiles.shape[-1]
    first_harmonic = term_count - count_calendar_terms(windows.calendar)
    groups = np.split(np.arange(first_harmonic, term_count), [2 * len(HARMONICS)])
    values, is_log = windows.values.copy(), windows.repeat_per_value(regressions.is_multiplicative)
    values[is_log] = np.log((values + windows.repeat_per_value(regressions.log_offset))[is_log])
    ragged = Ragged(windows.offsets)
    values = ragged.standardize(values)
    filled = fill_forward(ragged, values)
    lags = np.array([ragged.shift(filled, lag) for lag in range(1, MAX_LAG_COUNT + 1)])
    is_scored = np.isfinite(values + lags.sum(axis=0))
    residuals = np.zeros((len(windows), int(windows.lengths.max())))
    chi_squares, degrees = np.zeros((2, len(groups)))
    for window, (start, stop) in enumerate(zip(windows.offsets[:-1], windows.offsets[1:], strict=True)):
        steps = np.flatnonzero(is_scored[start:stop])
        phases = np.arange(period if stop - start >= MIN_CYCLES * period else 1)
        controls = [steps / (stop - start), *(steps % len(phases) == phases[:, None])]
        design = np.vstack([regressions.terms[window][:, steps], *controls])
        lagged = lags[: 1 + len(steps) // VALUES_PER_LAG, start + steps]
        errors, rank, coefficients = _solve_least_squares(np.vstack([lagged, design]), values[start + steps])
        if (residual_df := len(steps) - rank) < MIN_RESIDUAL_DF:
            continue
        squares = float(errors @ errors) + MIN_P_VALUE
        residuals[window, steps + len(residuals.T) - (stop - start)] = errors / np.sqrt(squares)
        # The lags keep their coefficients, because a refit would imitate the cycle that is tested.
        whitened = values[start + steps] - coefficients[: len(lagged)] @ lagged
        for index, group in enumerate(groups):
            reduced, reduced_rank, _ = _solve_least_squares(np.delete(design, group, axis=0), whitened)
            if (df := min(rank - reduced_rank, int(design[group].any(axis=1).sum()))) > 0:
                statistic = max(float(reduced @ reduced) / squares - 1, 0) * residual_df / df
                chi_squares[index] += chdtri(df, max(fdtrc(df, residual_df, statistic), MIN_P_VALUE))
                degrees[index] += df
    # Correlated windows repeat each other's evidence (Brown, 1975).
    redundancy = max(float(((residuals @ residuals.T) ** 2).sum()) / max(int(residuals.any(axis=1).sum()), 1), 1)
    return bool((chdtrc(degrees / redundancy, chi_squares / redundancy)[degrees > 0] < SIGNIFICANCE_LEVEL).any())


def _solve_least_squares(design: FloatArray, target: FloatArray) -> tuple[FloatArray, int, FloatArray]:
    """Return the residuals of `target` on the `(term, time)` `design`, the rank of `design`, and the coefficients."""
    # The normal equations are several times faster than an SVD. A dependent term's pivot is about the penalty.
    gram = design @ design.T
    scale = gram.diagonal().max() + 1
    gram += RELATIVE_PENALTY * scale * np.eye(len(gram))
    rank = int((np.linalg.cholesky(gram).diagonal() ** 2 > MIN_RELATIVE_PIVOT * scale).sum())
    coefficients = np.asarray(np.linalg.solve(gram, design @ target), float)
    return target - coefficients @ design, rank, coefficients
