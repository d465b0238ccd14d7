"""`DirectForecaster`: the fitted direct members, which adjust the network's quantiles."""

from dataclasses import dataclass

import numpy as np

from skedast.data.panel import Panel
from skedast.distributions.knots import add_normal_error
from skedast.models.auto.direct.anomalies import compute_level_reliability, mask_extreme_outliers
from skedast.models.auto.direct.blending import BlendWeights, blend_quantiles, scale_spread
from skedast.models.auto.direct.features import build_direct_features
from skedast.models.auto.direct.layout import DirectLayout, TargetRows, build_direct_windows
from skedast.models.auto.direct.members import LinearMember, NetworkMember
from skedast.models.auto.direct.peers import PeerHistory, compute_peer_signals
from skedast.models.auto.direct.reliability import TypicalLifts, compute_novelty, compute_reliability
from skedast.models.auto.direct.response_curves import ResponseCurves
from skedast.models.auto.network.quantile_network import MEDIAN_INDEX
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.time_scales import TimeScales
from skedast.numerics.arrays import FloatArray, IntArray

NOVEL_EFFECT_RELATIVE_STD = 0.2
MIN_RELATIVE_SCALE = 1e-3  # of the network's 99% interval; a constant history has no scale


@dataclass(frozen=True)
class DirectForecaster:
    layout: DirectLayout
    peers: PeerHistory | None
    linear: LinearMember
    network: NetworkMember
    weights: BlendWeights
    typical_lifts: TypicalLifts

    def blend_forecasts(
        self,
        panel: Panel,
        history: PreprocessedWindows,
        curves: ResponseCurves,
        rows: TargetRows,
        quantiles: FloatArray,
    ) -> FloatArray:
        """Return the blend with the `(row, knot)` quantiles of the network, in the series' units."""
        layout, curves = self.layout, curves.take_series(history.windows.series)
        windows = build_direct_windows(panel, layout, mask_extreme_outliers(history))
        windows = windows._replace(terms=curves.normalize_terms(windows.terms))
        signals = compute_peer_signals(self.peers, panel, layout, windows, rows)
        features, _ = build_direct_features(layout, windows, curves.evaluate(layout, windows), signals, rows)

        reliability = compute_reliability(layout, self.typical_lifts, curves, windows, rows)
        reliability *= compute_level_reliability(history, windows, rows)
        reliability *= features.scale > MIN_RELATIVE_SCALE * np.abs(quantiles[:, -1] - quantiles[:, 0])
        linear_weight, network_weight = self.weights.interpolate(get_step_positions(layout.time_scales, rows.steps))
        total = linear_weight + network_weight
        # The rest of the weight moves to the members where only they have seen such covariate values.
        novelty = compute_novelty(layout, curves, windows, rows)
        factor = reliability * (total + novelty * (1 - total))
        factor /= np.maximum(total, 1e-300)
        medians, others = self.linear.predict_medians(features), self.network.predict_quantiles(features)
        blended = blend_quantiles(quantiles, medians, others, factor * linear_weight, factor * network_weight)
        blended = scale_spread(blended, 1 + reliability[:, None] * (self.weights.spread_factors - 1))
        # Few training rows jump to such values from the recent ones, so the size of the effect is less certain.
        median = blended[:, MEDIAN_INDEX, None]
        stds = NOVEL_EFFECT_RELATIVE_STD * (reliability * novelty)[:, None] * (median - features.baseline[:, None])
        return add_normal_error(blended, stds)


def get_step_positions(time_scales: TimeScales, steps: IntArray) -> FloatArray:
    return np.minimum(np.log(steps) / np.log(time_scales.default_horizon), 1)
