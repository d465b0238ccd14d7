import numpy as np
import pytest

import skedast as sk
from skedast.models.auto.preprocessing.spikes import MIN_SPIKE_SCORE, find_spikes
from skedast.models.auto.time_scales import TimeScales

from support import make_noise

INDICES = [17, 60, 61, 133, 170, 299]


def find_spike_indices(values, season=1):
    panel, time_scales = sk.read(values, season=season), TimeScales.from_seasons((season,))
    return find_spikes(panel, time_scales, np.zeros(1, bool), MIN_SPIKE_SCORE).indices.tolist()


def add_spikes(indices, size):
    return 100 + 0.1 * np.arange(300) + make_noise(300) + size * np.isin(np.arange(300), indices)


@pytest.mark.parametrize("size", [-30, 12, 5000])
def test_recurring_deviations_are_spikes(size):
    assert find_spike_indices(add_spikes(INDICES, size)) == INDICES


@pytest.mark.parametrize(
    ("indices", "season"), [([40, 200], 1), (range(100, 108), 1), (range(297, 300), 1), (range(5, 300, 100), 100)]
)
def test_few_consecutive_or_seasonal_deviations_are_not_spikes(indices, season):
    assert find_spike_indices(add_spikes(indices, 50), season) == []


def test_corrupt_value_among_spikes_is_not_a_spike():
    values = add_spikes(INDICES, 50)
    values[220] = 1e6
    assert find_spike_indices(values) == INDICES


def test_student_noise_has_no_spikes():
    assert find_spike_indices(np.random.default_rng(0).standard_t(3, 1000)) == []
