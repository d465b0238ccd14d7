import numpy as np
import polars as pl
import pytest

import skedast as sk
from skedast.distributed import job

from support import make_noise

PRICES = np.tile([2.0, 2.5, 3.0], 8)


def get_range_notes(history, future_by_series, **options):
    frame = pl.concat(
        pl.DataFrame({"unique_id": name, "ds": range(24), "y": 50 + make_noise(24), "x": history})
        for name in future_by_series
    )
    future = pl.concat(
        pl.DataFrame({"unique_id": name, "ds": [24, 25], "x": x}) for name, x in future_by_series.items()
    )
    forecast = sk.forecast(frame, 2, model="regression", future=future, **options)
    return [note for note in forecast.notes if "historical range" in note]


@pytest.mark.parametrize("engine", ["local", "blocks"])
def test_note_has_series_count_and_most_distant_value(engine, monkeypatch):
    monkeypatch.setattr(job, "MAX_BLOCK_VALUES", 1)
    (note,) = get_range_notes(PRICES, {"a": [2.0, 3.1], "b": [0.5, 2.0], "c": [2.0, 3.0]}, engine=engine)
    assert "'x' in 2 series (0.5 for 'b', whose history is 2 to 3)" in note


def test_values_within_range_have_no_note():
    assert not get_range_notes(PRICES, {"a": [2.0, 3.0]})


def test_continued_counter_has_no_note():
    assert not get_range_notes(np.arange(24.0), {"a": [24.0, 25.0]})


def test_counter_that_jumps_has_note():
    assert get_range_notes(np.arange(24.0), {"a": [24.0, 250.0]})


def test_price_that_only_rose_has_note():
    assert get_range_notes(np.sort(PRICES), {"a": [3.1, 3.1]})
