"""The variance and tail weight of each forecast step, from the variances of the future errors.

With R[h, k] the mean model's response at step h to the shock at step k, and v[k] that shock's expected
variance, step h has variance sum(R^2 v) (Baillie and Bollerslev, 1992). Because the variances are
random, it has heavy tails even if the errors are normal. Its kurtosis is that of a sum of GARCH(1,1)
errors, and its distribution is approximated by Student's t with about that kurtosis.
"""

from typing import NamedTuple

from skedast.numerics.arrays import FloatArray
from skedast.numerics.jit import kernel

# For a longer horizon, each impulse response also approximates those of the steps up to the next impulse.
MAX_IMPULSES = 31
MAX_LAGS = 1_000  # earlier shocks are assumed to have the mean variance of these, which keeps the cost linear
MAX_MAGNITUDE = 1e100


class ShockVarianceForecast(NamedTuple):
    """`factors` and `variances` have shape (row, step), and the other fields (row,)."""

    factors: FloatArray
    variances: FloatArray
    reaction: FloatArray
    persistence: FloatArray
    inverse_df: FloatArray


@kernel
def compute_multistep_variance(
    responses: FloatArray, stride: int, forecast: ShockVarianceForecast, moments: FloatArray, result: FloatArray
) -> None:
    """Fill `result` (2, row, step) with the ratio to the mean model's variance, and 1 / degrees of freedom.

    `responses` has shape (row, step, impulse). `moments` is a workspace for E[h^2] at each step.
    """
    for row in range(len(responses)):
        factors, variances = forecast.factors[row], forecast.variances[row]
        reaction, persistence, eta = forecast.reaction[row], forecast.persistence[row], forecast.inverse_df[row]
        z2_variance = 2 + 6 * eta / max(1 - 4 * eta, 0.5)  # capped where it is infinite; eta is 1 / df
        h_variance = 0.0  # of the conditional variance h
        for step in range(len(variances)):
            moments[step] = h_variance + variances[step] * variances[step]
            h_variance = persistence * persistence * h_variance + reaction * reaction * z2_variance * moments[step]
            h_variance = min(h_variance, MAX_MAGNITUDE)
            unscaled = total = diagonal = cross_terms = propagated = 0.0
            impulse, offset = step // stride, step % stride
            unit = max(abs(responses[row, step - offset, impulse]), 1e-200)  # keeps fourth powers in range
            for shock in range(step, max(step - MAX_LAGS, -1), -1):
                response = responses[row, step - offset, impulse] / unit
                weight = response * response * factors[shock]
                unscaled, total = unscaled + response * response, total + weight * variances[shock]
                diagonal += weight * weight * variances[shock] * variances[shock]
                cross_terms += moments[shock] * propagated * (6 * weight + 3 * propagated)
                propagated = reaction * weight + persistence * propagated
                impulse, offset = (impulse, offset - 1) if offset else (impulse - 1, stride - 1)
            if not (0 < total < MAX_MAGNITUDE and 0 < unscaled < MAX_MAGNITUDE):
                result[0, row, step], result[1, row, step] = factors[step] * variances[step], eta
                continue
            kurtosis, error_inverse_df = z2_variance * cross_terms / (total * total), eta * diagonal / (total * total)
            result[0, row, step] = total / unscaled
            result[1, row, step] = error_inverse_df + max(1 - 2.5 * error_inverse_df, 0.0) * kurtosis / (
                4 * kurtosis + 6
            )
