"""Each series' response to its known covariates and weekly season, from a ridge regression on its long history."""

from dataclasses import dataclass

import numpy as np

from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_clock_shifts
from skedast.models.auto.direct.layout import BLOCK_SIZE, DirectLayout, DirectWindows, build_direct_windows
from skedast.models.auto.preprocessing.design_matrix import (
    TermMoments,
    compute_observed_mean,
    compute_trailing_mean,
    shift_terms,
)
from skedast.models.auto.preprocessing.detrending import remove_trend_and_season
from skedast.models.auto.preprocessing.windows import extract_windows
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.threads import limit_blas_threads, map_chunks

HINGE_KNOTS = (-1.2, -0.4, 0.4, 1.2)  # in standard deviations
MAX_CURVED_TERMS, MAX_MODULATED_TERMS = 6, 3  # numeric terms with hinges; terms whose effect depends on the time of day
RIDGE_PENALTY = 10.0  # in observations
INDICATOR_SCALE = 3.0  # reduces the shrinkage of rare events
HUBER_THRESHOLD = 1.5  # in mean absolute errors
FOLD_COUNT = 5
RECENCY_MEMORIES, MIN_RECENCY_WEIGHT = 100.0, 0.1


@dataclass(frozen=True)
class ResponseCurves:
    """The first axis of every array is the series."""

    means: FloatArray  # (series, term), like `stds`; they normalize the terms
    stds: FloatArray
    minima: FloatArray  # (series, term), of the normalized terms
    maxima: FloatArray
    coefficients: FloatArray  # (series, basis function)
    profiles: FloatArray  # (series, season index); index 0 is calendar position 0
    lifts: FloatArray  # (series, indicator), relative to the mean magnitude of the series
    lift_variances: FloatArray  # infinite for an indicator that is constant

    @staticmethod
    def from_layout(layout: DirectLayout, panel: Panel) -> ResponseCurves:
        """Return curves that are zero, and have no range in which they are reliable."""
        shape, widths = (len(panel), len(layout.scaling.names)), (0, 0)
        if layout.scaling.is_known.any():
            basis = _build_basis(layout, np.zeros((shape[1], 1, 1)), np.zeros(1, np.int64))
            widths = basis.shape[1], layout.time_scales.frequent_period
        statistics = (np.full(shape, value) for value in (0.0, 1.0, np.inf, -np.inf))
        lifts = np.zeros((len(panel), len(layout.build_indicators(np.zeros((shape[1], 1, 1))))))
        return ResponseCurves(
            *[*statistics, *(np.zeros((len(panel), width)) for width in widths), lifts, lifts + np.inf]
        )

    @staticmethod
    def concatenate(parts: list[ResponseCurves]) -> ResponseCurves:
        return ResponseCurves(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def take_series(self, series: IntArray) -> ResponseCurves:
        return ResponseCurves(*(array[series] for array in vars(self).values()))

    def normalize_terms(self, terms: FloatArray) -> FloatArray:
        return TermMoments(self.means.T[..., None], self.stds.T[..., None]).normalize(terms)

    def evaluate(self, layout: DirectLayout, windows: DirectWindows) -> FloatArray:
        """Return the `(window, time)` responses, with one window per series."""
        if not self.coefficients.size:
            return np.zeros(windows.values.shape)
        return _add_profiles(
            np.vecmat(self.coefficients, _build_basis(layout, windows.terms, windows.starts)), self.profiles, windows
        )


def fit_series_curves(panel: Panel, layout: DirectLayout) -> ResponseCurves:
    """Return the response curves of every series. Those of a series without values are zero, with an empty range."""
    series, result = np.flatnonzero(panel.observed), ResponseCurves.from_layout(layout, panel)
    if not layout.scaling.names or not len(series):
        return result
    origins, clock_shifts = get_latest_origins(panel).take_rows(series), get_clock_shifts(panel)

    def fit_block(start: int, stop: int) -> None:
        windows = extract_windows(panel, origins.take_rows(slice(start, stop)), layout.history_length, clock_shifts)
        curves, _, _ = fit_response_curves(layout, build_direct_windows(panel, layout, windows))
        for name, array in vars(curves).items():
            getattr(result, name)[windows.series] = array

    with limit_blas_threads():
        map_chunks(fit_block, layout.compute_cost_offsets(origins.lengths), BLOCK_SIZE)
    return result


def fit_response_curves(
    layout: DirectLayout, windows: DirectWindows
) -> tuple[ResponseCurves, DirectWindows, FloatArray]:
    """Fit `windows`, whose terms are not yet normalized.

    Also return the windows with normalized terms, and `(window, time)` responses that were fitted without the block of
    time that they are in, so that the members do not learn to trust an in-sample fit.
    """
    is_observed, time_scales = ~np.isnan(windows.values), layout.time_scales
    moments = TermMoments.from_terms(windows.terms, layout.scaling.is_binary, is_observed)
    windows = windows._replace(terms=moments.normalize(windows.terms))
    statistics = [
        moments.means[..., 0].T,
        moments.stds[..., 0].T,
        windows.terms.min(axis=-1, where=is_observed, initial=np.inf).T,
        windows.terms.max(axis=-1, where=is_observed, initial=-np.inf).T,
    ]
    if not layout.scaling.is_known.any():
        empty = np.zeros((len(is_observed), 0))
        return ResponseCurves(*[*statistics, empty, empty, empty, empty]), windows, np.zeros(is_observed.shape)
    basis = _build_basis(layout, windows.terms, windows.starts)
    detrended, basis_profiles = remove_trend_and_season(basis, is_observed, time_scales)
    target, profiles = remove_trend_and_season(np.nan_to_num(windows.values)[:, None], is_observed, time_scales)
    block_length = max(time_scales.frequent_period * time_scales.has_many_cycles, layout.memory)
    folds = np.arange(basis.shape[-1]) // block_length % FOLD_COUNT
    ages = np.cumsum(is_observed[:, ::-1], axis=1)[:, ::-1]
    solutions = _solve_robust_ridge(detrended, target[:, 0], is_observed, folds, ages / layout.memory)
    coefficients, period = solutions[:, -1], time_scales.frequent_period
    profiles = profiles[:, 0] - np.vecmat(coefficients, basis_profiles)
    profiles = np.take_along_axis(profiles, (np.arange(period) - windows.starts[:, None]) % period, axis=1)
    changes = ((solutions[:, :-1] - solutions[:, -1:]) @ detrended)[:, folds, np.arange(len(folds))]
    held_out = _add_profiles(np.vecmat(coefficients, basis) + changes, profiles, windows)
    lifts = _estimate_lifts(layout, windows, target[:, 0], target[:, 0] - np.vecmat(coefficients, detrended))
    return ResponseCurves(*[*statistics, coefficients, profiles, *lifts]), windows, held_out


def _estimate_lifts(
    layout: DirectLayout, windows: DirectWindows, target: FloatArray, residuals: FloatArray
) -> FloatArray:
    """Return the `(window, indicator)` slopes of the detrended `target` on each indicator, and their variances."""
    is_observed = ~np.isnan(windows.values)
    indicators = np.reshape(layout.build_indicators(windows.terms), (-1, *target.shape)).swapaxes(0, 1)
    terms, _ = remove_trend_and_season(indicators, is_observed, layout.time_scales)
    level = compute_observed_mean(np.abs(np.nan_to_num(windows.values)), is_observed) + 1e-300
    squares = np.vecdot(terms, terms)
    noise = compute_observed_mean((residuals / level) ** 2, is_observed)
    variances = np.divide(noise, squares, out=np.full(squares.shape, np.inf), where=squares > 1e-6)
    return np.array([np.matvec(terms, target / level) / np.maximum(squares, 1e-6), variances])


def _add_profiles(responses: FloatArray, profiles: FloatArray, windows: DirectWindows) -> FloatArray:
    phases = (windows.starts[:, None] + np.arange(responses.shape[1])) % profiles.shape[1]
    return responses + np.take_along_axis(profiles, phases, axis=1)


def _solve_robust_ridge(
    basis: FloatArray, target: FloatArray, is_observed: BoolArray, folds: IntArray, ages: FloatArray
) -> FloatArray:
    """Return `(window, fold, term)` coefficients, fitted without each fold in turn and then on all folds."""
    penalty = RIDGE_PENALTY * np.eye(basis.shape[1])
    initial = np.linalg.solve(basis @ basis.mT + penalty, basis @ target[..., None])[..., 0]
    errors = np.abs(target - np.vecmat(initial, basis))
    threshold = HUBER_THRESHOLD * compute_observed_mean(errors, is_observed) + 1e-300
    recency = MIN_RECENCY_WEIGHT + np.exp(-ages / RECENCY_MEMORIES)
    roots = np.sqrt(recency / compute_observed_mean(recency, is_observed) * threshold / np.maximum(errors, threshold))
    # The last entry of the first axis is for all folds.
    grams, moments = (np.empty((FOLD_COUNT + 1, *initial.shape, width)) for width in (len(penalty), 1))
    for fold in range(FOLD_COUNT):
        times = np.flatnonzero(folds == fold)
        weighted = basis.take(times, axis=-1)
        weighted *= roots[:, None, times]
        np.matmul(weighted, weighted.mT, out=grams[fold])
        np.matmul(weighted, (target * roots)[:, times, None], out=moments[fold])
    for sums, constant in ((grams, penalty), (moments, 0.0)):
        sums[-1] = sums[:-1].sum(axis=0) + constant
        np.subtract(sums[-1], sums[:-1], out=sums[:-1])
    return np.asarray(np.linalg.solve(grams, moments), float)[..., 0].swapaxes(0, 1)


def _build_basis(layout: DirectLayout, terms: FloatArray, starts: IntArray) -> FloatArray:
    """Return the `(window, basis function, time)` regression terms."""
    scaling, time_scales = layout.scaling, layout.time_scales
    positions, day_length = starts[:, None] + np.arange(terms.shape[-1]), time_scales.steps_per_day
    angles = 2 * np.pi * np.arange(day_length) / day_length
    harmonics = [
        f(order * angles)[positions % day_length] for order in (1, 2) for f in (np.sin, np.cos) if day_length > 1
    ]

    def build_hinges(values: FloatArray) -> list[FloatArray]:
        return [np.maximum((values - knot) * np.sign(knot), 0) for knot in HINGE_KNOTS]

    basis = [
        terms[index] * (INDICATOR_SCALE if scaling.is_binary[index] else 1)
        for index in np.flatnonzero(scaling.is_known)
    ]
    for rank, term in enumerate(terms[layout.select_numeric_terms(MAX_CURVED_TERMS)]):
        basis += build_hinges(term)
        if rank < MAX_MODULATED_TERMS:
            recent, slow = (compute_trailing_mean(term, count) for count in (max(layout.memory // 4, 2), layout.memory))
            basis += [recent, *build_hinges(recent), slow, *build_hinges(slow)]
            curves = (term, recent, *build_hinges(recent)) if harmonics else ()
            basis += [curve * harmonic for curve in curves for harmonic in harmonics]
    day_count = time_scales.frequent_period // day_length if time_scales.long_period > time_scales.short_period else 0
    for indicator in layout.build_indicators(terms)[:MAX_MODULATED_TERMS]:
        basis += [INDICATOR_SCALE * shift_terms(indicator, lag * day_length, 0) for lag in (-1, 0, 1)]
        basis += [indicator * harmonic for harmonic in harmonics]
        basis += [indicator * (positions // day_length % day_count == day) for day in range(day_count)]
    return np.stack(basis, axis=1)
