import numpy as np
import polars as pl
from numpy.testing import assert_allclose

import skedast as sk
from skedast.data.origins import get_latest_origins
from skedast.data.panel_subsets import get_clock_shifts
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.models.auto.time_scales import TimeScales

from support import make_long_frame, make_noise

LENGTH, HORIZON = 120, 4


def test_window_with_level_shift_in_block_equals_window_alone():
    prices = np.array([make_noise(LENGTH, seed) for seed in range(3)])
    values = 100 - 3 * prices + [make_noise(LENGTH, seed) for seed in range(3, 6)]
    values[1, 70:] += 80
    panel = sk.read(
        make_long_frame(dict(zip("abc", values, strict=True))).with_columns(price=pl.Series(prices.ravel())),
        known=["price"],
    )
    latest, clock_shifts = get_latest_origins(panel), get_clock_shifts(panel)
    preprocessor = AutoPreprocessor.from_sample(panel, latest, TimeScales(()), clock_shifts)
    origins = latest._replace(lengths=latest.lengths - HORIZON)
    block, alone = (
        preprocessor.preprocess(panel, origins.take_rows(rows), clock_shifts, HORIZON)
        for rows in (slice(None), slice(1, 2))
    )
    assert np.flatnonzero(block.cleaned.is_shift).tolist() == [LENGTH - HORIZON + 70]
    assert_allclose(block.targets.reshape(3, -1)[1], alone.targets, rtol=1e-9)
    assert_allclose(np.array(block.effects)[:, 1:2], alone.effects, rtol=1e-9, atol=1e-9)
