"""`ETS`: parameter validation, and the selection or averaging of forms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skedast.core.estimate import Estimate, compute_small_sample_inflation, get_estimable_mask
from skedast.core.model import Model
from skedast.core.wrappers.calibrated.estimate import calibrate_estimate
from skedast.core.wrappers.long_season import fit_with_long_season
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.errors import InputError
from skedast.models.ets.estimate import ETSEstimate, ETSMembers
from skedast.models.ets.fitting import (
    MAX_AICC_DIFFERENCE,
    MAX_OPTIMIZED_PERIOD,
    SEARCH_ATTEMPT_COUNT,
    STARTING_POINTS,
    ETSFitResults,
    create_workspace,
    fit_forms,
)
from skedast.models.ets.recursion import ALPHA, BETA, LEVEL, MULTIPLICATIVE, PHI, SEASONAL, SLOPE
from skedast.models.ets.specifications import (
    FORMS,
    SIMPLEST_FORM_INDEX,
    build_parameter_mask,
    build_requested_form_masks,
    count_parameters,
    parse_form,
    select_candidates,
)
from skedast.models.naive import estimate_random_walk
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray, lengths_to_offsets
from skedast.numerics.optimizer import create_optimizer_state
from skedast.numerics.threads import FIT_CHUNK_SIZE, map_chunks
from skedast.validation import validate_boolean, validate_range

# With n observations, an alpha below this factor / n, or a beta below its square, barely affects the likelihood.
SMOOTHING_FLOOR_FACTOR = 5.0


@dataclass(frozen=True)
class ETS(Model):
    """Exponential smoothing in state space form, fitted by maximum likelihood.

    A smoothing parameter or initial state is fixed if it is given, and estimated if it is None.

    Parameters
    ----------
    form : str, default "ZZZ"
        The error (A, M), trend (N, A, Ad) and season (N, A, M), with Z for a component to select automatically;
        or "simple", "holt", "damped", "holt-winters" or "holt-winters-multiplicative".
    average : bool, default True
        Average the matching forms by Akaike weight. If False, use only the form with the lowest AICc.
    alpha, beta, gamma : float, optional
        Smoothing parameters of the level, slope and season, with 0 <= beta <= alpha <= 1 - gamma <= 1.
    phi : float, optional
        Damping parameter of the slope, from 0.01 to 1.
    level, slope : float, optional
        States before the first observation.
    seasonal : sequence of float, optional
        Seasonal states of the first cycle, in time order. The season in `form` must be A or M.
    calibrate : bool, optional
        Calibrate the intervals on each series' past errors. The default is True, unless `alpha`, `beta` or `gamma`
        is fixed.

    References
    ----------
    Hyndman, Koehler, Ord and Snyder (2008). Forecasting with Exponential Smoothing: The State Space Approach.

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.ETS("holt").fit([10.0 + 2 * t for t in range(20)])
    >>> fit.summary()["model"][0]
    'ETS(A,A,N)'
    >>> fit.forecast(3).to_frame()["mean"].round(1).to_list()
    [50.0, 52.0, 54.0]
    """

    is_local = True
    covariate_support = "known"

    form: str = "ZZZ"
    average: bool = True
    alpha: float | None = None
    beta: float | None = None
    gamma: float | None = None
    phi: float | None = None
    level: float | None = None
    slope: float | None = None
    seasonal: Sequence[float] | None = None
    calibrate: bool | None = None

    def __post_init__(self) -> None:
        for name in ("alpha", "beta", "gamma"):
            validate_range(name, getattr(self, name), 0, 1)
        validate_range("phi", self.phi, 0.01, 1)
        validate_boolean("average", self.average)
        if self.calibrate is not None:
            validate_boolean("calibrate", self.calibrate)
        if self.seasonal is not None:
            object.__setattr__(self, "seasonal", tuple(np.atleast_1d(self.seasonal).tolist()))
            if parse_form(self.form)["season"] not in "AM":
                raise InputError(
                    f"seasonal requires a form whose season is A or M, such as 'AAA', got form={self.form!r}."
                )
        seasonal_states = {f"seasonal[{index}]": state for index, state in enumerate(self.seasonal or ())}
        for name, state in {"level": self.level, "slope": self.slope, **seasonal_states}.items():
            validate_range(name, state, -1e100, 1e100)
        min_alpha, max_alpha = self.beta or 0, 1 - (self.gamma or 0) + 1e-12
        if not min_alpha <= (min_alpha if self.alpha is None else self.alpha) <= max_alpha:
            raise InputError(
                f"ETS requires beta <= alpha <= 1 - gamma, got alpha={self.alpha}, beta={self.beta}, "
                f"gamma={self.gamma}. To convert Holt-Winters smoothing parameters, pass beta=alpha * beta and "
                "gamma=(1 - alpha) * gamma."
            )
        build_requested_form_masks(self.form, self._build_fixed_parameters(len(self.seasonal or [0])))

    def _build_fixed_parameters(self, period: int) -> FloatArray:
        seasonal = [None] * period if self.seasonal is None else self.seasonal
        if len(seasonal) != period:
            raise InputError(f"seasonal must have one state per step of the period ({period}), got {len(seasonal)}.")
        return np.array([self.alpha, self.beta, self.gamma, self.phi, self.level, self.slope, *seasonal], float)

    def estimate(self, panel: Panel) -> Estimate:
        if panel.covariates:
            return self.with_covariates().estimate(panel)
        has_free_smoothing = (self.alpha, self.beta, self.gamma) == (None, None, None)
        selects_season = has_free_smoothing and parse_form(self.form)["season"] == "Z"
        estimate = fit_with_long_season(panel, self.estimate_forms) if selects_season else self.estimate_forms(panel)
        is_calibrated = has_free_smoothing if self.calibrate is None else self.calibrate
        return calibrate_estimate(estimate, panel) if is_calibrated else estimate

    def estimate_forms(self, panel: Panel) -> ETSEstimate:
        """Fit the candidate forms to each series, ignoring covariates.

        Parameters
        ----------
        panel : Panel
            The training series.

        Returns
        -------
        ETSEstimate
            The selected forms of each series, with their weights and parameters.
        """
        if panel.period == 1 and (parse_form(self.form)["season"] in "AM" or self.gamma is not None):
            raise InputError(f"{self} is seasonal, but the seasonal period is 1. Set it with `season`.")
        # Allocate no seasonal states if no series is longer than the period.
        spans_period = self.seasonal is not None or panel.lengths.max() > panel.period
        fixed = self._build_fixed_parameters(panel.period)
        penalties, flags = select_candidates(panel, self.form, fixed)
        fixed = fixed if spans_period else fixed[: SEASONAL + 1]
        period, series = len(fixed) - SEASONAL, panel.to_kernel_panel()
        max_free_count = SEASONAL + (period - 1 if period <= MAX_OPTIMIZED_PERIOD else 0)
        is_auto_trend, is_auto_season = (parse_form(self.form)[part] == "Z" for part in ("trend", "season"))
        starts = STARTING_POINTS[: SEARCH_ATTEMPT_COUNT if is_auto_trend or is_auto_season else None]

        def process_chunk(start: int, stop: int) -> ETSMembers:
            max_length, shape = int(panel.lengths[start:stop].max()), (stop - start, len(FORMS))
            fits = ETSFitResults(
                np.zeros((*shape, len(fixed))), np.full(shape, np.nan), np.zeros(shape), np.ones(shape, bool)
            )
            optimizer = create_optimizer_state(len(fixed), max_free_count, max_length)
            workspace = create_workspace(max_length, period, len(FORMS))
            fit_forms(
                series, start, FORMS, fixed, penalties[start:stop], is_auto_trend, starts, optimizer, workspace, fits
            )
            return _select_members(start, fits, penalties[start:stop], self.average)

        chunks = map_chunks(process_chunk, panel.offsets, FIT_CHUNK_SIZE, "Fitting ETS")
        members = ETSMembers(*map(np.concatenate, zip(*chunks, strict=True)))
        if np.isnan(fixed[LEVEL:]).all():
            _normalize_seasonal_states(members)
        parameter_counts = count_parameters(fixed)[members.form_indices] - 1
        scored_counts = panel.observed.copy()
        is_naive = np.isnan(members.log_likelihood)
        if is_naive.any():
            random_walk, naive_series = estimate_random_walk(panel), members.series[is_naive]
            _apply_naive_fallback(members, is_naive, panel.minima, random_walk.sigma, random_walk.log_likelihood)
            parameter_counts[is_naive], scored_counts[naive_series] = 0, random_walk.scored_counts[naive_series]
            flags[naive_series] |= mask_to_flags(Flag.FALLBACK_MODEL, get_estimable_mask(panel)[naive_series])
        offsets = lengths_to_offsets(np.bincount(members.series))
        flags |= mask_to_flags(Flag.NOT_CONVERGED, ~members.converged[offsets[:-1]])
        inflation = compute_small_sample_inflation(scored_counts[members.series], parameter_counts)
        smoothing = _compute_forecast_smoothing(members, fixed, scored_counts)
        return ETSEstimate(members, offsets, is_naive, parameter_counts, inflation, smoothing, scored_counts, flags)


def _compute_forecast_smoothing(members: ETSMembers, fixed: FloatArray, scored_counts: IntArray) -> FloatArray:
    """Return alpha and beta, with estimates raised to the smallest value distinguishable from zero.

    The likelihood often peaks at zero when they are small, and intervals would then not widen with the horizon.
    """
    floor = np.minimum(SMOOTHING_FLOOR_FACTOR / np.maximum(scored_counts[members.series, None], 1), 1) ** np.array(
        [1, 2]
    )
    is_free = (build_parameter_mask(1)[members.form_indices][:, [ALPHA, BETA]]) & np.isnan(fixed[[ALPHA, BETA]])
    return np.maximum(members.parameters[:, [ALPHA, BETA]], floor * is_free)


def _select_members(start: int, fits: ETSFitResults, penalties: FloatArray, is_averaged: bool) -> ETSMembers:
    """Return the forms with positive weight, sorted by AICc. A series with no fitted form gets the simplest."""
    aicc = np.where(np.isnan(fits.log_likelihood), np.inf, penalties - 2 * fits.log_likelihood)
    aicc[np.isinf(aicc).all(axis=1), SIMPLEST_FORM_INDEX] = 0
    order = np.argsort(aicc, axis=1, kind="stable")[:, : len(FORMS) if is_averaged else 1]
    ranked = np.take_along_axis(aicc, order, axis=1)
    # Shift the weights to be 0 at MAX_AICC_DIFFERENCE, so that the average is continuous in the AICc.
    weights = np.maximum(np.exp((ranked[:, :1] - ranked) / 2) - np.exp(-MAX_AICC_DIFFERENCE / 2), 0)
    rows, ranks = np.nonzero(weights)
    selected = (rows, order[rows, ranks])
    return ETSMembers(
        series=start + rows,
        form_indices=selected[1],
        weights=(weights / weights.sum(axis=1, keepdims=True))[rows, ranks],
        parameters=fits.parameters[selected],
        sigma=fits.sigma[selected],
        log_likelihood=fits.log_likelihood[selected],
        converged=fits.converged[selected],
    )


def _normalize_seasonal_states(members: ETSMembers) -> None:
    """Move the mean seasonal state into the level, which leaves the forecasts unchanged."""
    parameters = members.parameters
    mean = parameters[:, SEASONAL:].mean(axis=1, keepdims=True)
    is_multiplicative = (FORMS["season"][members.form_indices] == MULTIPLICATIVE)[:, None]
    factor, shift = np.where(is_multiplicative, mean, 1), np.where(is_multiplicative, 0, mean)
    parameters[:, SEASONAL:] = (parameters[:, SEASONAL:] - shift) / factor
    parameters[:, [LEVEL]] = (parameters[:, [LEVEL]] + shift) * factor
    parameters[:, [SLOPE]] *= factor


def _apply_naive_fallback(
    members: ETSMembers, is_naive: BoolArray, level: FloatArray, sigma: FloatArray, log_likelihood: FloatArray
) -> None:
    """Set the `is_naive` members to simple smoothing with alpha=1. The last three arguments are by series."""
    series = members.series[is_naive]
    members.parameters[is_naive, ALPHA] = members.parameters[is_naive, PHI] = 1
    members.parameters[is_naive, LEVEL] = level[series]
    members.sigma[is_naive], members.log_likelihood[is_naive] = sigma[series], log_likelihood[series]
