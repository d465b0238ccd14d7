"""Decide whether a panel gains from direct members, and fit them to a sample of its series."""

import numpy as np

from skedast.core.cross_series import select_sample
from skedast.data.panel import Panel
from skedast.models.auto.direct.blending import ValidationSet, compute_linear_loss_ratio, fit_blend_weights
from skedast.models.auto.direct.forecasting import DirectForecaster, get_step_positions
from skedast.models.auto.direct.layout import DirectLayout, count_steps_per_year
from skedast.models.auto.direct.members import FOLD_COUNT, LinearMember, NetworkMember
from skedast.models.auto.direct.peers import PeerHistory
from skedast.models.auto.direct.reliability import TypicalLifts
from skedast.models.auto.direct.training_sets import build_training_data, estimate_fold_optimism
from skedast.models.auto.direct.validation import collect_backtests
from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training_samples import TrainingSamples
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.numerics.arrays import IntArray

MIN_LENGTH, MIN_HORIZONS = 70, 1.4  # of a series, in steps and in default horizons
# The network was pretrained on monthly and coarser series. Without covariates, direct members add nothing to it there.
MAX_COARSE_PERIOD, MIN_COARSE_LENGTH = 12, 500
MIN_VALUE_COUNT, MIN_ROW_COUNT = 300, 100
MAX_YEARS, MIN_YEARS_FOR_DATES, MAX_HISTORY_LENGTH = 4.2, 1.5, 120_000
MAX_VALUE_COUNT, MIN_SAMPLE_SERIES = 400_000, 16  # histories are shortened so that this many series fit
MAX_SMALL_PANEL_SERIES = 16
# Independent errors in one `memory` of a series' backtests. The count grows with the square root of the series count.
ERRORS_PER_BLOCK = 2.0
# The required reduction in the validation loss, as a fraction and as a log likelihood.
MIN_GAIN, MIN_LOG_LIKELIHOOD_GAIN = 0.002, 1.5
# Without a gain from the linear member, the networks are still tried if the history is this many context windows long,
# or if the panel is large and the linear member's loss is not far behind.
MIN_LONG_HISTORY_RATIO, MIN_LARGE_PANEL_VALUES, MAX_LINEAR_LOSS_RATIO = 1.5, 100_000, 1.06


def fit_direct_forecaster(
    panel: Panel,
    preprocessor: AutoPreprocessor,
    samples: list[TrainingSamples],
    prior: QuantileNetwork,
    independent_count: float,
    seed: int,
) -> DirectForecaster | None:
    """Return the fitted members, or None if there is too little history or they do not reduce the backtests' loss."""
    time_scales, scaling = preprocessor.time_scales, preprocessor.scaling
    # A history has few cycles of weekly data's only season, so without covariates there is little to learn.
    if not time_scales.has_many_cycles and not scaling.names:
        return None
    is_coarse = time_scales.long_period <= MAX_COARSE_PERIOD and not scaling.names
    min_length = max(MIN_COARSE_LENGTH if is_coarse else MIN_LENGTH, MIN_HORIZONS * time_scales.default_horizon)
    series = np.unique(np.concatenate([block.series for block in samples]))
    series = series[panel.observed[series] >= min_length]
    # The members are not monotone in a covariate, so they could violate a sign.
    if panel.observed[series].sum() < MIN_VALUE_COUNT or scaling.signs.any():
        return None
    layout, series = _build_layout(panel, preprocessor, series)
    peers = PeerHistory.from_panel(panel, layout)
    training, held_out, backtests, description, curves = build_training_data(
        panel, layout, peers, series, collect_backtests(samples, prior, series), seed
    )
    # After a recent launch, every usable row can be in one fold.
    row_counts = [int((training.folds != fold).sum()) for fold in range(FOLD_COUNT)]
    if min(*row_counts, len(held_out.targets)) < MIN_ROW_COUNT:
        return None

    linear, units = LinearMember.from_training_set(training, description.direction_count), backtests.units[:, None]
    blocks = (panel.ends[backtests.series] - backtests.origin_ages + backtests.steps) // layout.memory
    validation = ValidationSet(
        backtests.errors / units,
        (linear.predict_medians(held_out.features, held_out.folds) - backtests.observed) / backtests.units,
        None,
        get_step_positions(time_scales, backtests.steps),
        ERRORS_PER_BLOCK * len(np.unique(blocks)) * np.sqrt(len(np.unique(backtests.series))),
        estimate_fold_optimism(layout, panel.observed[series], independent_count, backtests.steps),
    )
    min_gain, counts = max(MIN_GAIN, MIN_LOG_LIKELIHOOD_GAIN / validation.effective_count), panel.observed[series]
    is_long = np.median(counts) > MIN_LONG_HISTORY_RATIO * time_scales.context_length
    is_close = counts.sum() >= MIN_LARGE_PANEL_VALUES and compute_linear_loss_ratio(validation) < MAX_LINEAR_LOSS_RATIO
    linear_weights = fit_blend_weights(validation)
    if not (is_long or is_close or linear_weights.gain >= min_gain):
        return None

    member = NetworkMember.from_training_set(training, description, seed)
    floors = held_out.features.restore_values(held_out.floors[:, None])
    quantiles = np.maximum(member.predict_quantiles(held_out.features, held_out.folds), floors)
    weights = fit_blend_weights(validation._replace(network=(quantiles - backtests.observed[:, None]) / units))
    # Rare covariate values, such as holidays, may occur only before the context window, where no backtest shows them.
    if weights.gain < min_gain and not (is_long and scaling.is_known.any()):
        if linear_weights.gain < min_gain:
            return None
        weights = linear_weights  # the networks' prior weight can cancel a gain that is limited to a few steps
    member = member.train_on_all_folds(training, description, seed)
    return DirectForecaster(layout, peers, linear, member, weights, TypicalLifts.from_curves(curves))


def _build_layout(panel: Panel, preprocessor: AutoPreprocessor, series: IntArray) -> tuple[DirectLayout, IntArray]:
    """Return the layout, and the subset of `series` to train on."""
    time_scales = preprocessor.time_scales
    year_length = count_steps_per_year(panel.calendar, time_scales)
    limit = min(MAX_YEARS * year_length, MAX_HISTORY_LENGTH, MAX_VALUE_COUNT / min(len(series), MIN_SAMPLE_SERIES))
    length = max(int(limit), time_scales.context_length)
    lengths = np.minimum(panel.lengths[series], length)
    sample = select_sample(panel.id_hashes[series], lengths, max_values=MAX_VALUE_COUNT)
    layout = DirectLayout(
        time_scales,
        preprocessor.scaling,
        preprocessor.static_scaling,
        length,
        year_length if lengths[sample].max() > MIN_YEARS_FOR_DATES * year_length else np.inf,
        np.sort(panel.id_hashes[series])[: None if 1 < len(series) <= MAX_SMALL_PANEL_SERIES else 0],
    )
    return layout, series[sample]
