"""`to_history_frame` returns the same rows and dtypes as converting every row with `to_native_frame`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import skedast as sk
from skedast.numerics.arrays import concatenate_ranges

DAYS = pd.date_range("2024-03-20", periods=40)
TIMES = {
    "numbers": pd.Index(np.arange(40, dtype=np.int32)),
    "seconds": DAYS.as_unit("s"),
    "nanoseconds": DAYS.as_unit("ns"),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "dates": pd.Index(DAYS.date),
    "periods": DAYS.to_period("D"),
}
IDS = [
    pd.Series(["b", "a"]),
    pd.Series(["b", "a"], dtype=object),
    pd.Series(["b", "a"], dtype=pd.CategoricalDtype(["z", "b", "a"])),
    pd.Series(["b", "a"], dtype=pd.ArrowDtype(pa.string())),
    pd.Series([7, 3], dtype="Int16"),
    pd.Series([7, 3], dtype=np.uint8),
    pd.Series([True, False]),
]
STEPS = {"aligned": (range(20), range(20)), "ragged": (range(20), range(5, 30)), "apart": (range(9), range(30, 40))}


def make_frame(ids, times, steps):
    rows = np.concatenate(steps)
    y = np.where(rows == 7, np.nan, rows + 0.5)
    ids = ids.repeat([*map(len, steps)]).reset_index(drop=True).astype(ids.dtype)
    return pd.DataFrame({"shop": ids, "when": times[rows], "y": y, "x": 2 * y})


def convert_both_ways(data, target):
    panel = sk.read(data, id="shop", time="when", target=target)
    columns = {"when": panel.values}
    rows = panel.prepend_ids(columns, panel.series_indices, concatenate_ranges(panel.starts, panel.lengths))
    return panel.to_history_frame(columns), panel.to_native_frame(rows)


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("times", TIMES)
def test_history_frame_in_pandas_keeps_input_dtypes(times, steps):
    for ids in IDS:
        frame = make_frame(ids, TIMES[times], STEPS[steps])
        for target in ("y", "y,x"):
            actual, expected = convert_both_ways(frame, target)
            pd.testing.assert_frame_equal(actual, expected)
            assert actual["shop"].dtype == ids.dtype


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("times", ["numbers", "nanoseconds", "zoned", "dates"])
def test_history_frame_in_polars_or_arrow_has_nulls_for_missing_values(times, steps):
    frame = pl.from_pandas(make_frame(IDS[0], TIMES[times], STEPS[steps]))
    for data in (frame, frame.to_arrow()):
        actual, expected = convert_both_ways(data, "y")
        assert actual.equals(expected)
        assert actual.schema == expected.schema
        assert pl.DataFrame(actual)["when_"].has_nulls()


def test_modifying_history_frame_leaves_panel_unchanged():
    panel = sk.read(make_frame(IDS[0], DAYS, STEPS["aligned"]), target="y")
    frame = panel.to_frame()
    frame.loc[0, ["y", "when"]] = -1.0, DAYS[-1]
    assert panel.values[0] == 0.5
    assert panel.to_frame()["when"][0] == DAYS[0]
