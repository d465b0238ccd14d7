"""Report the episodes before each series' end, as status flags and as a list of values."""

import numpy as np

from skedast.core.estimate import Estimate
from skedast.data.anomalies import AnomalyList
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel
from skedast.data.status import Flag
from skedast.models.auto.regimes.assessment import MIN_PROBABILITY, Assessment
from skedast.models.auto.regimes.episodes import Kind
from skedast.models.auto.regimes.verification import forecast_history
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges

MIN_FLAG_PROBABILITY = 0.5
SHIFT_TOLERANCE = 4  # steps by which preprocessing may date a shift differently
LASTING_KINDS = np.array(["level_shift", "level_shift", "zero_run", "launch"])  # by `Kind`
LASTING_FLAGS = np.array([Flag.LEVEL_SHIFT, Flag.LEVEL_SHIFT, Flag.ZERO_RUN, Flag.LAUNCH])


def compute_regime_flags(assessment: Assessment, panel: Panel) -> IntArray:
    episodes, (lasting, temporary) = assessment.episodes, _split_probabilities(assessment, panel)
    by_episode = np.where(assessment.is_partial, Flag.PARTIAL_PERIOD, Flag.OUTLIERS)
    by_episode = np.where(lasting > temporary, LASTING_FLAGS[episodes.kinds], by_episode)
    flags = np.zeros(len(panel), np.int64)
    np.bitwise_or.at(flags, episodes.rows, by_episode * (episodes.probabilities > MIN_FLAG_PROBABILITY))
    return flags


def count_anomalies(assessment: Assessment, panel: Panel) -> dict[str, FloatArray]:
    """Return the summary columns."""
    episodes, (lasting, temporary) = assessment.episodes, _split_probabilities(assessment, panel)
    outliers, shifts = (temporary > MIN_FLAG_PROBABILITY) * episodes.durations, lasting > MIN_FLAG_PROBABILITY
    return {
        "outliers": np.bincount(episodes.rows, outliers, len(panel)).astype(float),
        "level_shifts": np.bincount(episodes.rows, shifts, len(panel)).astype(float),
    }


def list_anomalies(estimate: Estimate, assessment: Assessment, panel: Panel, cleaned: AnomalyList) -> AnomalyList:
    """Return the first value of each lasting episode, all values of the others, and the rest of `cleaned`."""
    episodes, (lasting, temporary) = assessment.episodes, _split_probabilities(assessment, panel)
    starts = panel.offsets[episodes.rows] + episodes.starts
    first_expected = np.where(episodes.kinds == Kind.LAUNCH, 0.0, assessment.expected.medians[:, 0])
    changes = AnomalyList(starts, LASTING_KINDS[episodes.kinds], first_expected, lasting)

    # The values of an open episode are listed only if it is a single one, or is probably temporary.
    is_listed = (temporary > MIN_PROBABILITY) & (~episodes.is_open | (episodes.durations == 1) | (temporary > lasting))
    listed, counts = episodes.take(is_listed), episodes.durations[is_listed]
    medians = forecast_history(estimate, panel, listed.rows, listed.starts, counts, counts.max(initial=0)).medians
    kinds = np.select([assessment.is_partial, episodes.kinds == Kind.ZEROS], ["partial_period", "outage"], "outlier")
    values = AnomalyList(
        concatenate_ranges(starts[is_listed], counts),
        np.repeat(kinds[is_listed], counts),
        medians[np.arange(medians.shape[1]) < counts[:, None]],
        np.repeat(temporary[is_listed], counts),
    )
    own = AnomalyList.concatenate([changes.take(lasting > MIN_PROBABILITY), values])

    # Preprocessing sees no episode that a probable regime has removed.
    is_probable = episodes.probabilities > MIN_FLAG_PROBABILITY
    lengths = np.where(episodes.is_open, np.minimum(episodes.durations, SHIFT_TOLERANCE), episodes.durations + 1)
    lengths = np.minimum(lengths, panel.lengths[episodes.rows] - episodes.starts)
    cleaned = cleaned.take(~np.isin(cleaned.indices, concatenate_ranges(starts[is_probable], lengths[is_probable])))
    own = own.take(~np.isnan(panel.values[own.indices]) & ~np.isin(own.indices, cleaned.indices))
    return AnomalyList.concatenate([own, cleaned])


def _split_probabilities(assessment: Assessment, panel: Panel) -> tuple[FloatArray, FloatArray]:
    """Return the probability that each episode is real and continues at the next step, and that it is real but not."""
    probabilities = assessment.episodes.probabilities
    persistence = assessment.compute_persistence(np.arange(len(probabilities)), get_latest_origins(panel), 1)[:, 0]
    return probabilities * persistence, probabilities * (1 - persistence)
