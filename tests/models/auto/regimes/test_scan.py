import numpy as np
import pytest

import skedast as sk
from skedast.data.origins import get_latest_origins
from skedast.models.auto.regimes.discounts import discount_episodes
from skedast.models.auto.regimes.episodes import Kind
from skedast.models.auto.regimes.scan import scan_origins
from skedast.models.auto.time_scales import TimeScales

from support import make_long_frame, make_noise

TIMES = np.arange(300)
ORDINARY_PROCESSES = {
    "white noise": lambda generator: 100 + generator.standard_normal(300),
    "heavy tails": lambda generator: 100 + generator.standard_t(3, 300),
    "random walk": lambda generator: 100 + generator.standard_normal(300).cumsum(),
    "growth": lambda generator: np.exp(0.02 * TIMES + 0.1 * generator.standard_normal(300)),
    "weekly peak": lambda generator: 100 + 80 * (generator.integers(7) == TIMES % 7) + generator.standard_normal(300),
    "variance step": lambda generator: 100 + np.where(TIMES < 240, 1, 3) * generator.standard_normal(300),
    "counts": lambda generator: generator.poisson(generator.uniform(0.05, 5), 300),
    "closed weekday": lambda generator: generator.poisson(20, 300) * (TIMES % 7 != 5),
    "spikes": lambda generator: 10 + generator.standard_normal(300) + 200 * (generator.random(300) < 0.04),
}


def find_episodes(series, season=7):
    panel = sk.read(make_long_frame(series), season=season)
    origins, time_scales = get_latest_origins(panel), TimeScales.from_seasons(panel.seasons)
    episodes = discount_episodes(scan_origins(panel, origins, time_scales), panel, origins, time_scales, 0.0)
    return episodes.take(episodes.probabilities > 0)


@pytest.mark.parametrize("name", ORDINARY_PROCESSES)
def test_ordinary_series_rarely_have_an_episode(name):
    generator = np.random.default_rng(0)
    assert find_episodes([ORDINARY_PROCESSES[name](generator) for _ in range(100)]).probabilities.sum() < 6


@pytest.mark.parametrize("age", [1, 3, 40])
@pytest.mark.parametrize("size", [-15, 15])
def test_shift_is_an_open_episode_from_its_first_value(age, size):
    episodes = find_episodes([100 + make_noise(300) + size * (300 - age <= TIMES)])
    assert (episodes.starts.tolist(), episodes.is_open.tolist()) == ([300 - age], [True])


@pytest.mark.parametrize("value", [0, 60, 1e6])
def test_corrupt_run_is_an_ended_episode(value):
    episodes = find_episodes([np.where((TIMES >= 250) & (TIMES < 262), value, 100 + make_noise(300))])
    assert (episodes.starts.tolist(), episodes.stops.tolist()) == ([250], [262])


def test_shift_probability_grows_smoothly_with_size():
    episodes = find_episodes([100 + make_noise(300) + size * (TIMES >= 297) for size in np.arange(0, 8, 0.1)])
    probabilities = np.bincount(episodes.rows, episodes.probabilities)
    assert probabilities[[0, -1]].tolist() == [0, 1]
    assert np.abs(np.diff(probabilities)).max() < 0.15


def test_launch_starts_at_the_first_nonzero_value():
    episodes = find_episodes([(100 + make_noise(300)) * (TIMES >= 295)])
    assert (episodes.kinds.tolist(), episodes.starts.tolist()) == ([Kind.LAUNCH], [295])


def test_peak_that_recurs_after_the_long_season_is_no_episode():
    values = 100 + make_noise(400) + 50 * np.isin(np.arange(400) % 365, [32, 33, 34])
    assert not len(find_episodes([values], season=[7, 365.25]).rows)
