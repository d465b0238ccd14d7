"""Volatility scaling by rolling z-scores: z[t] = (y[t] - m[t - 1]) / s[t - 1].

m and s are the mean and standard deviation of the trailing `window` values, so the transform is causal and invertible.
"""

import math
from dataclasses import dataclass

import numpy as np

from skedast.data.panel import Panel
from skedast.data.status import Flag, mask_to_flags
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.jit import kernel
from skedast.numerics.ragged import Ragged
from skedast.transforms.stateful import StatefulMapping, StatefulTransform, series_indices_to_ragged
from skedast.validation import validate_integer

DEFAULT_WINDOW, MAX_WINDOW = 12, 1_000
MIN_STD_FRACTION = 0.1  # of the mean standard deviation so far, since a constant window underestimates the volatility


@dataclass(frozen=True)
class VolatilityScale(StatefulTransform):
    """Standardize each value by the mean and standard deviation of the preceding window.

    Parameters
    ----------
    window : int, optional
        The window size, from 2 to 1,000. The default is the smallest multiple of the period that is at least 12.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.VolatilityScale(3).fit([1, 2, 3, 5]).forward().values.round(2).tolist()
    [nan, nan, nan, 3.0]
    """

    window: int | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            validate_integer("window", self.window, 2, MAX_WINDOW)

    def resolve_window(self, panel: Panel) -> int:
        """Return the window size, applying the default if `window` is None.

        Parameters
        ----------
        panel : Panel
            The series, whose seasonal period determines the default.

        Returns
        -------
        int
            The window size, in observations.
        """
        return int(self.window or min(-(-DEFAULT_WINDOW // panel.period) * panel.period, MAX_WINDOW))

    def estimate(self, panel: Panel) -> VolatilityMapping:
        window = self.resolve_window(panel)
        is_empty = (panel.observed <= get_warmup_length(window)) | (panel.minima == panel.maxima)
        flags = mask_to_flags(Flag.INSUFFICIENT_DATA, is_empty & (panel.observed > 0))
        return VolatilityMapping("volatility", panel.values, flags, np.zeros(len(panel), np.int64), window)


@dataclass(frozen=True)
class VolatilityMapping(StatefulMapping):
    window: int

    @property
    def lookback_length(self) -> int:
        """Unbounded, because the floor on the standard deviation depends on every earlier window."""
        return np.iinfo(np.int64).max

    def forward(self, values: FloatArray, series: IntArray) -> FloatArray:
        return compute_rolling_z_scores(series_indices_to_ragged(series).offsets, values, self.window)

    def inverse(self, values: FloatArray, series: IntArray) -> FloatArray:
        return _compute_rolling_moments(
            series_indices_to_ragged(series).offsets, self.original_values, self.window, values
        )[0]

    def compute_log_jacobian(self, values: FloatArray, series: IntArray) -> FloatArray:
        ragged = series_indices_to_ragged(series)
        log_slopes = -np.log(ragged.shift(_compute_rolling_moments(ragged.offsets, values, self.window)[2]))
        return np.where(np.isnan(values), np.nan, log_slopes)


def get_warmup_length(window: int) -> int:
    """Return the number of observations before the first z-score."""
    return max(window // 2, min(window, 3))


def compute_rolling_z_scores(offsets: IntArray, values: FloatArray, window: int) -> FloatArray:
    mean, std = map(Ragged(offsets).shift, _compute_rolling_moments(offsets, values, window)[1:])
    return (values - mean) / std


def compute_window_statistics(panel: Panel, window: int) -> FloatArray:
    """Return the mean and standard deviation of the last `window` observed values, at each value."""
    return _compute_rolling_moments(panel.offsets, panel.values, window)[1:]


def _compute_rolling_moments(
    offsets: IntArray, values: FloatArray, window: int, scores: FloatArray | None = None
) -> FloatArray:
    result = np.full((3, len(values)), np.nan)
    result[0] = values
    z = np.zeros(0) if scores is None else np.array(scores, float)
    _fill_rolling_moments(offsets, z, get_warmup_length(window), np.empty(window), result)
    return result


@kernel
def _fill_rolling_moments(
    offsets: IntArray, scores: FloatArray, min_count: int, ring: FloatArray, result: FloatArray
) -> None:
    """Fill the rows of `result`: values, means and standard deviations. If given, `scores` determine the values."""
    for index in range(len(offsets) - 1):
        observed, total, mean, std = 0, 0.0, math.nan, math.nan
        for t in range(offsets[index], offsets[index + 1]):
            if len(scores) and not math.isnan(scores[t] + std):
                result[0, t] = mean + std * scores[t]
            value = result[0, t]
            if not math.isnan(value):
                ring[observed % len(ring)] = value
                observed += 1
                count, shift, squares = min(observed, len(ring)), 0.0, 0.0
                for k in range(count):  # centered on the latest value, so that a constant window gives exactly 0
                    shift += ring[k] - value
                    squares += (ring[k] - value) ** 2
                window_std = math.sqrt(max(squares - shift * shift / count, 0.0) / max(count - 1, 1))
                total += window_std
                if observed >= min_count and total > 0:
                    mean, std = value + shift / count, max(window_std, MIN_STD_FRACTION * total / observed)
            result[1, t], result[2, t] = mean, std
