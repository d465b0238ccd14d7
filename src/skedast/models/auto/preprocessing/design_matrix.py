"""Encode covariates as regression terms and network inputs for `Auto`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skedast.data.covariates import Covariate, encode_covariates, get_term_signs
from skedast.data.panel import Panel
from skedast.models.auto.preprocessing.windows import ContextWindows
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

MAX_ABS_INPUT = 8.0  # standard deviations
HINGE_KNOTS = (-0.7, 0.3, 1.2)  # in per-series standard deviations
MIN_RELATIVE_STD = 0.1  # lower bound on a numeric term's std within a series, as a fraction of its std in the panel
MAX_SEPARATE_INDICATORS = 20  # up to this many indicators get separate lead and lag terms
EVENT_WINDOW_DAYS = 3
MAX_TERMS_FOR_INTERACTIONS = 6  # up to this many terms get pairwise products
HINGE_SCALE, INTERACTION_SCALE = 0.5, 0.25  # a smaller scale increases the ridge shrinkage
SEGMENT_EDGES = (-np.inf, -0.6, 0.6, np.inf)  # in per-series standard deviations
MIN_LOG_STD = 0.25  # of a logged term; below it, hinges approximate an effect that is linear in the raw value
# Only this many numeric terms, by importance, get hinges and lags, and trailing means. This bounds the term count.
MAX_HINGED_TERMS, MAX_SMOOTHED_TERMS = 16, 6
LINEAR_FORM_MARGIN = 4.0
IDENTITY_FILTER, LAG_FILTER, SHORT_MEAN_FILTER, DAILY_MEAN_FILTER = FILTERS = range(4)
NO_FILTER = NO_GROUP = -1

type Basis = Callable[[FloatArray], list[FloatArray]]


@dataclass(frozen=True)
class CovariateScaling:
    """The standardization of each base term. Binary terms are unchanged, and skewed positive terms are logged."""

    covariates: tuple[Covariate, ...]
    names: tuple[str, ...]
    is_known: BoolArray
    is_binary: BoolArray
    log_minima: FloatArray  # minimum of each logged term; NaN for the others
    centers: FloatArray
    stds: FloatArray
    has_raw_term: BoolArray  # whether a logged term also enters the regression without logs
    importance_ranks: IntArray  # of the known numeric terms, from 0
    range_margin: float  # the distance beyond a window's range, in `stds`, at which extrapolation starts
    linear_form_margin: float  # the log likelihood ratio at which linear additive effects replace multiplicative ones

    @property
    def signs(self) -> IntArray:
        return get_term_signs(self.covariates, self.names)

    @staticmethod
    def from_covariates(covariates: tuple[Covariate, ...], values: FloatArray) -> CovariateScaling:
        names, is_known, statistics = [], [], []
        for covariate, row in zip(covariates, values, strict=False):
            for name, term in encode_covariates((covariate,), row[None]).items():
                present = np.append(term[~np.isnan(term)], [] if (~np.isnan(term)).any() else [0.0])
                is_binary = bool(((present == 0) | (present == 1)).all())
                minimum = present.min() if present.min() > 0 and not is_binary and _is_skewed(present) else np.nan
                scaled = np.log(present) if minimum > 0 else present
                std = scaled.std() if np.ptp(scaled) > 0 else np.inf
                names.append(name)
                is_known.append(covariate.is_known)
                statistics.append((is_binary, minimum, *((0, 1) if is_binary else (scaled.mean(), std))))
        flags, minima, centers, stds = np.array(statistics, float).reshape(-1, 4).T
        has_raw_term, ranks = (minima > 0) & (stds > MIN_LOG_STD) & (stds < np.inf), np.zeros(len(names), np.int64)
        return CovariateScaling(
            covariates,
            tuple(names),
            np.array(is_known, bool),
            flags > 0,
            minima,
            centers,
            stds,
            has_raw_term,
            ranks,
            range_margin=0.0,
            linear_form_margin=LINEAR_FORM_MARGIN,
        )

    def without_logs(self) -> CovariateScaling:
        """Return a scaling that divides each logged term by its geometric mean instead, and so has no lower bound."""
        is_logged = self.log_minima > 0
        stds = np.exp(self.centers, out=self.stds.copy(), where=is_logged)
        return replace(self, log_minima=np.full(len(stds), np.nan), centers=self.centers * ~is_logged, stds=stds)

    def standardize(self, values: FloatArray) -> FloatArray:
        """Map `(covariate, ...)` values to standardized `(term, ...)` values. NaN is preserved."""
        if not self.names:
            return np.zeros((0, *values.shape[1:]))
        terms = np.array(list(encode_covariates(self.covariates, values).values()), float)
        for term, minimum, center, std in zip(terms, self.log_minima, self.centers, self.stds, strict=True):
            term[:] = ((np.log(np.maximum(term, minimum / 2)) if minimum > 0 else term) - center) / std
        return np.clip(terms, -1e6, 1e6)


def _is_skewed(values: FloatArray) -> bool:
    """Return whether a log transform reduces the absolute skewness of `values`."""
    raw, logs = (
        abs((centered**3).mean()) / (centered.std() ** 3 + 1e-300)
        for centered in (x - x.mean() for x in (values / values.max(), np.log(values)))
    )
    return bool(logs < raw)


def build_base_terms(windows: ContextWindows, scaling: CovariateScaling) -> FloatArray:
    """Return `(term, window, time)` terms. A missing indicator is 0; numeric terms are forward-, then back-filled."""
    terms = scaling.standardize(windows.covariates)
    terms[scaling.is_binary] = np.nan_to_num(terms[scaling.is_binary])
    is_present = ~np.isnan(terms)
    sources = np.where(is_present, np.arange(terms.shape[-1]), is_present.argmax(axis=-1)[..., None])
    return np.nan_to_num(np.take_along_axis(terms, np.maximum.accumulate(sources, axis=-1), axis=-1))


class TermMoments(NamedTuple):
    """The `(term, window, 1)` means and standard deviations that normalize known terms within each window."""

    means: FloatArray
    stds: FloatArray

    @staticmethod
    def from_terms(terms: FloatArray, is_binary: BoolArray, is_observed: BoolArray) -> TermMoments:
        is_numeric = ~is_binary[:, None, None]
        means = compute_observed_mean(terms, is_observed) * is_numeric
        variances = compute_observed_mean((terms - means) ** 2, is_observed) + MIN_RELATIVE_STD**2
        return TermMoments(means, np.where(is_numeric, np.sqrt(variances), 1.0))

    def normalize(self, terms: FloatArray) -> FloatArray:
        return (terms - self.means) / self.stds


def compute_observed_mean(values: FloatArray, is_observed: BoolArray) -> FloatArray:
    """Return the `(..., window, 1)` means of `(..., window, time)` values."""
    return (np.vecdot(values, is_observed * 1.0) / is_observed.sum(axis=1))[..., None]


class DesignMatrix:
    """The regression terms of the known covariates, with the base terms first.

    Numeric terms get hinges and lags, and a few terms get interactions. Indicators get leads and lags, and a term that
    makes their day resemble the most atypical weekday of `profile`, the `(window, phase)` weekly pattern. A covariate
    with a sign gets only terms that increase with it.
    """

    def __init__(
        self,
        base_terms: FloatArray,
        scaling: CovariateScaling,
        time_scales: TimeScales,
        is_observed: BoolArray,
        profile: FloatArray,
    ) -> None:
        self.time_scales, self.is_observed, self.profile = time_scales, is_observed, profile
        self.signs, is_binary = scaling.signs[scaling.is_known], scaling.is_binary[scaling.is_known]
        self.moments = TermMoments.from_terms(base_terms[scaling.is_known], is_binary, is_observed)
        self.known = known = self.moments.normalize(base_terms[scaling.is_known])
        self._blocks: list[FloatArray] = []
        self._bases: list[tuple[int, IntArray, Basis]] = []
        # Per term: the index of its known base term, and the filter of that term which it is a function of.
        self.groups: IntArray = np.zeros(0, np.int64)
        self.filters: IntArray = np.zeros(0, np.int64)

        self.is_curved: BoolArray = np.zeros(0, bool)  # True for hinges and interactions

        ranks, is_free = scaling.importance_ranks[scaling.is_known], self.signs == 0
        hinged = np.flatnonzero(~is_binary & (ranks < MAX_HINGED_TERMS))
        self._add_response(np.arange(len(known)), IDENTITY_FILTER)
        self._add_response(hinged, LAG_FILTER)
        self._add_response(hinged, IDENTITY_FILTER, self._make_hinge_basis)
        if len(known) <= MAX_TERMS_FOR_INTERACTIONS:
            first, second = (np.flatnonzero(is_free)[side] for side in np.triu_indices(is_free.sum(), 1))
            self._add_terms(INTERACTION_SCALE * known[first] * known[second], NO_GROUP, is_curved=True)
        if time_scales.steps_per_day > 1:
            self._add_trailing_means(np.flatnonzero(~is_binary & (ranks < MAX_SMOOTHED_TERMS)))
        self._add_event_terms(np.flatnonzero(is_binary & is_free), profile)
        # No lead: it would make the adjusted history, and so the forecast, fall as a future indicator rises.
        signed = np.flatnonzero(is_binary & ~is_free)
        self._add_terms(shift_terms(known[signed], time_scales.steps_per_day, 0), signed)
        logged = np.flatnonzero(scaling.has_raw_term[scaling.is_known] & (ranks < MAX_HINGED_TERMS))
        log_stds = scaling.stds[scaling.is_known][logged, None, None] * self.moments.stds[logged]
        self._add_response(logged, IDENTITY_FILTER, partial(self._make_raw_basis, log_stds))

    def pop_terms(self, *extra_blocks: FloatArray) -> FloatArray:
        """Return the `(window, term, time)` matrix, followed by `(term, window, time)` blocks that have no group."""
        for block in extra_blocks:
            self._add_terms(block, NO_GROUP)
        terms = np.empty((self.known.shape[1], len(self.groups), self.known.shape[2]))
        np.concatenate(self._blocks, out=terms.transpose(1, 0, 2))
        self._blocks.clear()
        return terms

    def evaluate_responses(self, values: FloatArray) -> FloatArray:
        """Return `(window, term, point)` terms for constant `(known term, window, point)` values of the base terms.

        Terms with NO_FILTER are 0.
        """
        values = self.moments.normalize(values)
        terms = np.zeros((len(self.groups), *values.shape[1:]))
        for start, indices, basis in self._bases:
            block = np.concatenate(basis(values[indices]))
            terms[start : start + len(block)] = block
        return terms.transpose(1, 0, 2)

    def _add_terms(
        self, block: FloatArray, groups: IntArray | int, filter_index: int = NO_FILTER, *, is_curved: bool = False
    ) -> None:
        self.is_curved = np.append(self.is_curved, np.full(len(block), is_curved))
        self._blocks.append(block)
        self.groups = np.append(self.groups, np.resize(groups, len(block)))
        self.filters = np.append(self.filters, np.full(len(block), filter_index))

    def _add_response(
        self, indices: IntArray, filter_index: int, make_basis: Callable[[IntArray, FloatArray], Basis] | None = None
    ) -> FloatArray:
        """Add and return the terms of a basis, by default linear, of the filtered known terms `indices`."""
        values = apply_filter(self.known[indices], filter_index, self.time_scales)
        basis: Basis = (lambda points: [points]) if make_basis is None else make_basis(indices, values)
        self._bases.append((len(self.groups), indices, basis))
        self._add_terms(
            np.concatenate(basis(values)), indices, filter_index, is_curved=make_basis == self._make_hinge_basis
        )
        return self._blocks[-1]

    def _make_hinge_basis(self, indices: IntArray, values: FloatArray) -> Basis:
        std, signed = np.sqrt(compute_observed_mean(values**2, self.is_observed)), np.flatnonzero(self.signs[indices])

        def build_hinges(points: FloatArray) -> list[FloatArray]:
            hinges = [np.maximum(points * np.sign(knot) - abs(knot) * std, 0) for knot in HINGE_KNOTS]
            # Segments span every monotone response with coefficients of one sign; hinges do not.
            for hinge, (low, high) in zip(hinges, pairwise(SEGMENT_EDGES), strict=True):
                width = std[signed] + 1e-300
                hinge[signed] = np.clip(points[signed], low * width, high * width) - np.clip(0, low, high) * width
            return [HINGE_SCALE * hinge for hinge in hinges]

        return build_hinges

    def _make_raw_basis(self, log_stds: FloatArray, indices: IntArray, values: FloatArray) -> Basis:
        def invert_logs(points: FloatArray) -> FloatArray:
            return np.expm1(np.minimum(log_stds * points, 100)) / log_stds

        std = np.sqrt(np.maximum(compute_observed_mean(invert_logs(values) ** 2, self.is_observed), 1))
        return lambda points: [HINGE_SCALE * invert_logs(points) / std]

    def _add_trailing_means(self, indices: IntArray) -> None:
        self._add_response(indices, DAILY_MEAN_FILTER)
        self._add_response(indices, DAILY_MEAN_FILTER, self._make_hinge_basis)
        curves = np.concatenate(
            [self._add_response(indices, SHORT_MEAN_FILTER, basis) for basis in (None, self._make_hinge_basis)]
        )
        groups = np.resize(indices, len(curves))
        is_free = self.signs[groups] == 0
        angles = 2 * np.pi * np.arange(curves.shape[-1]) / self.time_scales.steps_per_day
        for wave in (np.sin(angles), np.cos(angles)):
            self._add_terms(curves[is_free] * wave, groups[is_free], is_curved=True)

    def _add_event_terms(self, groups: IntArray, profile: FloatArray) -> None:
        indicators, steps_per_day = self.known[groups], self.time_scales.steps_per_day
        if len(indicators) > 1:
            # The union of the indicators is a group of its own.
            count = MAX_SEPARATE_INDICATORS * (len(indicators) <= MAX_SEPARATE_INDICATORS)
            indicators = np.concatenate([indicators[:count], indicators.max(axis=0, keepdims=True)])
            groups = np.append(groups[:count], len(self.known))
            self._add_terms(indicators[-1:], groups[-1:])
        for lag in (steps_per_day, -steps_per_day):
            self._add_terms(shift_terms(indicators, lag, 0), groups)
        if len(indicators) and self.time_scales.long_period > self.time_scales.short_period:
            days = profile.reshape(len(profile), -1, steps_per_day)
            atypical_day = np.abs(days - np.median(days, axis=1, keepdims=True)).sum(axis=2).argmax(axis=1)
            change = (days[np.arange(len(days)), atypical_day][:, None] - days).reshape(profile.shape)
            change /= np.sqrt((change**2).mean(axis=1, keepdims=True)) + 1e-300
            selected = slice(None if len(indicators) <= EVENT_WINDOW_DAYS else -1, None)
            phases = np.arange(indicators.shape[-1]) % profile.shape[1]
            self._add_terms(indicators[selected] * change[:, phases], groups[selected])
            for sign in (-1, 1):
                shifted = (
                    shift_terms(indicators[-1:], sign * steps_per_day * days, 0)
                    for days in range(2, EVENT_WINDOW_DAYS + 1)
                )
                self._add_terms(np.array(list(shifted), float).max(axis=0), groups[-1:])


def apply_filter(terms: FloatArray, filter_index: int, time_scales: TimeScales) -> FloatArray:
    if filter_index == IDENTITY_FILTER:
        return terms
    if filter_index == LAG_FILTER:
        return shift_terms(terms, 1)
    day_length = time_scales.steps_per_day
    return compute_trailing_mean(terms, day_length if filter_index == DAILY_MEAN_FILTER else day_length // 6 + 1)


def compute_trailing_mean(terms: FloatArray, count: int) -> FloatArray:
    totals = np.cumsum(terms, axis=-1)
    return (totals - shift_terms(totals, count, 0)) / np.minimum(np.arange(1, terms.shape[-1] + 1), count)


def shift_terms(terms: FloatArray, lag: int, fill: float | None = None) -> FloatArray:
    """Return `terms` lagged by `lag` steps, padded with `fill` or, if that is None, with the edge value."""
    if lag < 0:
        return shift_terms(terms[..., ::-1], -lag, fill)[..., ::-1]
    shifted = np.empty_like(terms)
    shifted[..., :lag] = terms[..., :1] if fill is None else fill
    shifted[..., lag:] = terms[..., : max(terms.shape[-1] - lag, 0)]
    return shifted


def build_static_inputs(panel: Panel, scaling: CovariateScaling, series: IntArray) -> FloatArray:
    """Return the standardized static covariates as `(series, term)`."""
    if not scaling.names:
        return np.zeros((len(series), 0))
    return np.nan_to_num(np.clip(scaling.standardize(panel.static_values[:, series]), -MAX_ABS_INPUT, MAX_ABS_INPUT)).T
