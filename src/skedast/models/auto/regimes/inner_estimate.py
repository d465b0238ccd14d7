"""Access to the `AutoEstimate` inside other wrappers."""

from dataclasses import replace

import numpy as np

from skedast.core.estimate import Estimate
from skedast.core.wrappers.wrapper_estimate import WrapperEstimate
from skedast.models.auto.combination.member_weight_updates import STALE_LENGTH, MemberErrorStatistics
from skedast.models.auto.estimate import AutoEstimate


def get_auto_estimate(estimate: Estimate) -> AutoEstimate:
    if isinstance(estimate, WrapperEstimate):
        return get_auto_estimate(estimate.estimate)
    assert isinstance(estimate, AutoEstimate)
    return estimate


def detach_from_history(estimate: Estimate) -> Estimate:
    """Return an estimate for other histories than that of the fit, which backtests its members before each origin.

    It does not pool, since fitting the pooled model for a few masked histories would cost more than the forecast.
    """
    if isinstance(estimate, WrapperEstimate):
        return replace(estimate, estimate=detach_from_history(estimate.estimate))
    assert isinstance(estimate, AutoEstimate)
    sums, lengths, _ = estimate.member_errors
    errors = MemberErrorStatistics(sums, np.full_like(lengths, STALE_LENGTH), 0 * lengths)
    return replace(estimate, member_errors=errors, reference=None)
