"""`ARIMA`: parameter validation and the fitting pipeline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skedast.core.estimate import Estimate, get_estimable_mask
from skedast.core.linear_effects import LinearEffects, count_covariate_terms, estimate_effects
from skedast.core.model import Model
from skedast.core.wrappers.calibrated.estimate import calibrate_estimate
from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.errors import InputError
from skedast.models.arima.effect_regularization import regularize_effects
from skedast.models.arima.estimate import ARIMAEstimate
from skedast.models.arima.fitting import allocate_fit_results, fit_all_series, interpolate_missing
from skedast.models.arima.fourier import MIN_CYCLES, estimate_fourier_terms
from skedast.models.arima.likelihood import CONDITIONAL_LOSS, EXACT_LOSS
from skedast.models.arima.local_time import build_local_time_index, reindex_to_local_time
from skedast.models.arima.mean_regression import ARIMAMeanRegression
from skedast.models.arima.order_bounds import ARIMAOrderBounds, compute_series_order_bounds
from skedast.models.arima.polynomials import (
    ARMA_PART_COUNT,
    CONSTANT,
    DIFFERENCES,
    PERIOD,
    compute_degrees,
    compute_state_sizes,
)
from skedast.models.arima.search import ARIMASearchConfig
from skedast.models.arima.stepwise import CRITERIA
from skedast.models.naive import estimate_random_walk
from skedast.numerics.arrays import lengths_to_offsets
from skedast.numerics.ragged import Ragged
from skedast.stats.harmonic_regression import FourierTerms
from skedast.validation import validate_boolean, validate_choice, validate_integer

type OrderSpec = Sequence[int | None] | None

MAX_SEARCHED_ORDERS = {"order": (5, 2, 5), "seasonal": (2, 1, 2)}
MAX_SPECIFIED_ORDERS = {"order": (30, 2, 30), "seasonal": (5, 2, 5)}
MAX_SEASONAL_LAG_PERIOD = 24  # unless `seasonal` is specified
MAX_STATE_SIZE, MAX_COVARIATE_TERMS = 800, 200
# With a larger fraction of missing values, imputation would bias the order search. Such a series is searched with the
# exact likelihood if it is short enough.
MAX_MISSING_FRACTION, MAX_EXACT_SEARCH_LENGTH = 0.1, 1_000
SELECTION_COST = 8.0  # the order search adds this over the error count to the relative forecast variance


@dataclass(frozen=True)
class ARIMA(Model):
    """Regression with seasonal ARIMA errors, fitted by exact maximum likelihood.

    The model is::

        y[t] = mean or drift t + covariate effects + Fourier terms + u[t]
        (1 - ar(B)) (1 - sar(B^m)) (1 - B)^d (1 - B^m)^D u[t] = (1 + ma(B)) (1 + sma(B^m)) e[t]

    An order that is None is selected for each series: differences by the KPSS test and the seasonal strength, and
    the others by stepwise search. If all of `order` is given, the model has no seasonal part, drift or Fourier
    terms unless they are requested.

    Parameters
    ----------
    order : sequence of (int or None), optional
        (p, d, q), with p and q at most 30 and d at most 2.
    seasonal : sequence of (int or None), optional
        (P, D, Q), with P and Q at most 5 and D at most 2. The period m is the shortest season of the data.
    constant : bool, optional
        Include the mean or, after one difference, the drift. By default, a mean is included and a drift is selected.
    criterion : {"aicc", "aic", "bic"}, default "aicc"
        The information criterion that selects the orders.
    fourier : bool, optional
        Use Fourier terms for seasons without seasonal orders. By default, they are used for second seasons and for
        periods longer than 24 steps.
    calibrate : bool, optional
        Calibrate the intervals on each series' past errors. The default is True, unless all of `order` is given.

    References
    ----------
    Box and Jenkins (1970). Time Series Analysis: Forecasting and Control.

    Hyndman and Khandakar (2008). Automatic time series forecasting: the forecast package for R.

    Examples
    --------
    >>> import numpy as np
    >>> import skedast as sk
    >>> y = 100 + np.random.default_rng(0).normal(1.0, size=60).cumsum()
    >>> fit = sk.ARIMA((0, 1, 1), constant=True).fit(y)
    >>> fit.summary()["model"][0]
    'ARIMA(0,1,1) with drift'
    >>> fit.forecast(3).to_frame().height
    3
    """

    is_local = True
    covariate_support = "known"

    order: OrderSpec = None
    seasonal: OrderSpec = None
    constant: bool | None = None
    criterion: str = "aicc"
    fourier: bool | None = None
    calibrate: bool | None = None

    def __post_init__(self) -> None:
        for name in MAX_SPECIFIED_ORDERS:
            object.__setattr__(self, name, _validate_orders(name, getattr(self, name)))
        object.__setattr__(self, "criterion", validate_choice("criterion", self.criterion, CRITERIA))
        for name in ("constant", "fourier", "calibrate"):
            if getattr(self, name) is not None:
                validate_boolean(name, getattr(self, name))
        if self.constant and sum(orders[1] or 0 for orders in (self.order, self.seasonal) if orders) > 1:
            raise InputError(
                f"constant=True requires d + D <= 1, got order={self.order}, seasonal={self.seasonal}. "
                "Two differences remove both a mean and a drift: omit constant, or difference once."
            )

    @property
    def _has_fixed_order(self) -> bool:
        return self.order is not None and None not in self.order

    def _build_order_bounds(self, panel: Panel) -> ARIMAOrderBounds:
        is_requested = any(self.seasonal or ())
        if is_requested and panel.period == 1:
            raise InputError(f"{self} is seasonal, but the seasonal period is 1. Set it with `season`.")
        is_searched = 1 < panel.period <= MAX_SEASONAL_LAG_PERIOD and (bool(self.seasonal) or not self._has_fixed_order)
        order = self.order or (None,) * 3
        seasonal = (self.seasonal or (None,) * 3) if is_requested or is_searched else (0,) * 3
        period = panel.period if seasonal != (0, 0, 0) else 1
        # In the layout of an order vector: autoregressive, moving average, differences.
        parts = [
            (fixed[index], MAX_SEARCHED_ORDERS[name][index])
            for index in (0, 2, 1)
            for name, fixed in (("order", order), ("seasonal", seasonal))
        ]
        parts.append((self.constant, 1))
        lower = np.array([*(fixed or 0 for fixed, _ in parts), period])
        upper = np.array([*(limit if fixed is None else fixed for fixed, limit in parts), period])
        if self.constant and lower[DIFFERENCES]:
            upper[DIFFERENCES + 1] = 0
        if (size := int(compute_state_sizes(upper))) > MAX_STATE_SIZE:
            raise InputError(
                f"{self} has a maximum lag of {size:,} steps with a period of {period:,}; the limit is "
                f"{MAX_STATE_SIZE}. Lower the seasonal orders, or omit them to use Fourier terms."
            )
        return ARIMAOrderBounds(lower, upper)

    def _select_fourier_periods(self, panel: Panel, period: int) -> list[float]:
        if not (not self._has_fixed_order if self.fourier is None else self.fourier):
            return []
        seasons = sorted(panel.seasons)
        skips_shortest = period > 1 or (not self.fourier and panel.period <= MAX_SEASONAL_LAG_PERIOD)
        return seasons[1:] if skips_shortest else seasons

    def estimate(self, panel: Panel) -> Estimate:
        estimate, is_searched = self._estimate_parameters(panel), not self._has_fixed_order
        is_calibrated = is_searched if self.calibrate is None else self.calibrate
        return calibrate_estimate(estimate, panel, SELECTION_COST * is_searched) if is_calibrated else estimate

    def _estimate_parameters(self, panel: Panel) -> ARIMAEstimate:
        requested = self._build_order_bounds(panel)
        period = int(requested.upper[PERIOD])
        seasons = self._select_fourier_periods(panel, period)
        is_seasonal = period > 1 or bool(seasons)
        time_index, effects = build_local_time_index(panel, is_seasonal), _estimate_initial_effects(panel)

        local = reindex_to_local_time(panel, time_index, np.arange(len(panel)))
        ragged, values = Ragged(local.offsets), local.values
        if panel.covariates:
            values = values - effects.compute_in_sample(panel)[local.source_indices]
        level = ragged.mean(values)
        values = values - ragged.repeat_per_value(level)
        fourier_terms = FourierTerms(np.zeros(0), *np.zeros((2, len(panel), 0)))
        if seasons:
            filled = interpolate_missing(values, ragged.offsets, period)
            fourier_terms = estimate_fourier_terms(ragged, values, filled, seasons, period, self.criterion == "bic")
            values = values - fourier_terms.evaluate_at_steps(local.series, local.steps)
        residuals = replace(panel, values=values, offsets=ragged.offsets, covariates=(), is_ratio_scale=False)
        (lower, upper), flags = compute_series_order_bounds(residuals, requested, self._has_fixed_order)
        if seasons and period == 1 and round(seasons[0]) == panel.period:
            flags |= mask_to_flags(Flag.SEASON_DROPPED, residuals.observed < MIN_CYCLES * int(seasons[0]))

        diff_degree = compute_degrees(upper, DIFFERENCES)
        mean = ARIMAMeanRegression(
            level,
            np.zeros(len(panel)),
            effects,
            fourier_terms,
            diff_degree > 0,
            (diff_degree == 0) & (upper[:, CONSTANT] == 0),
        )
        mean = mean.add_to_coefficients(np.full((len(panel), 1 + len(effects.names)), np.nan))
        scored_counts = np.maximum(residuals.observed - diff_degree, 0) * get_estimable_mask(panel)
        is_sparse = (residuals.observed < (1 - MAX_MISSING_FRACTION) * residuals.lengths) & (
            residuals.lengths <= MAX_EXACT_SEARCH_LENGTH
        )
        config = ARIMASearchConfig(
            lower,
            upper,
            scored_counts,
            2 * fourier_terms.harmonic_counts,
            np.where(is_sparse, EXACT_LOSS, CONDITIONAL_LOSS),
        )
        parameter_offsets = lengths_to_offsets(requested.upper[:ARMA_PART_COUNT])
        fits = allocate_fit_results(lower, np.zeros((len(panel), parameter_offsets[-1])), 1 + len(effects.names))
        fit_all_series(
            panel,
            time_index,
            mean,
            config,
            parameter_offsets,
            fits,
            criterion=CRITERIA.index(self.criterion),
            period=period,
        )
        mean = mean.add_to_coefficients(fits.parameters[:, parameter_offsets[-1] :])
        is_naive = np.isnan(fits.log_likelihood)
        estimate = ARIMAEstimate(
            fits, parameter_offsets, mean, is_seasonal, is_naive, panel.minima == 0, scored_counts, flags
        )
        return regularize_effects(_apply_naive_fallback(estimate, panel) if is_naive.any() else estimate, panel)


def _validate_orders(name: str, orders: Any) -> OrderSpec:
    if orders is None:
        return None
    parts = orders.split(",") if isinstance(orders, str) else list(orders) if isinstance(orders, Iterable) else []
    if len(parts) != 3:
        raise InputError(
            f"{name} must be three orders, such as (0, 1, 1), got {orders!r}."
            + " Set the seasonal period with `season`." * (name == "seasonal")
        )
    validated: list[int | None] = []
    letters = "pdq" if name == "order" else "PDQ"
    for letter, part, limit in zip(letters, parts, MAX_SPECIFIED_ORDERS[name], strict=True):
        if isinstance(part, str):
            text = part.strip().lower()
            part = None if text in ("auto", "none") else int(text) if text.isdecimal() else text
        validated.append(None if part is None else validate_integer(f"{letter} in {name}", part, 0, limit))
    return tuple(validated)


def _estimate_initial_effects(panel: Panel) -> LinearEffects:
    """Estimate covariate effects that are valid for any differencing order, so that the residuals can be tested."""
    if not panel.covariates:
        return LinearEffects((), *np.zeros((2, len(panel), 0)))
    if (term_count := count_covariate_terms(panel)) > MAX_COVARIATE_TERMS:
        raise InputError(
            f"The covariates encode to {term_count:,} terms, one per category; the limit for ARIMA is "
            f"{MAX_COVARIATE_TERMS}. Remove some covariates, or merge rare categories."
        )
    return estimate_effects(panel)


def _apply_naive_fallback(estimate: ARIMAEstimate, panel: Panel) -> ARIMAEstimate:
    """Use ARIMA(0,1,0), the naive forecast, for the series to which no model could be fitted."""
    fits, mean, mask, random_walk = estimate.fits, estimate.mean, estimate.is_naive, estimate_random_walk(panel)
    fits.orders[mask, :PERIOD] = np.arange(PERIOD) == DIFFERENCES
    fits.sigma[mask], fits.log_likelihood[mask] = random_walk.sigma[mask], random_walk.log_likelihood[mask]
    mean.level[mask], mean.fourier_terms.amplitudes[mask], mean.effects.coefficients[mask] = 0, 0, np.nan
    mean.is_differenced[mask], mean.is_through_origin[mask] = True, False
    flags = estimate.flags | mask_to_flags(Flag.FALLBACK_MODEL, mask & get_estimable_mask(panel))
    return replace(
        estimate, scored_counts=np.where(mask, random_walk.scored_counts, estimate.scored_counts), flags=flags
    )
