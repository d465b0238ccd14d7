import numpy as np
import pandas as pd
import pytest

import skedast as sk


@pytest.mark.parametrize("order", ["series", "time", "time, with the series shuffled"])
@pytest.mark.parametrize("dropped_count", [0, 1, 7, 60])
def test_read_gives_same_panel_for_any_row_order(order, dropped_count):
    rng = np.random.default_rng(dropped_count)
    names = [f"shop {number}" for number in rng.permutation(60)]
    times = pd.date_range("2020-01-01", periods=100)
    frame = pd.MultiIndex.from_product([times, names], names=["ds", "unique_id"]).to_frame(index=False)
    frame = frame.assign(y=rng.normal(size=len(frame))).head(len(frame) - dropped_count)
    reordered = {
        "series": frame.sort_values("unique_id", kind="stable"),
        "time": frame,
        "time, with the series shuffled": frame.sample(frac=1, random_state=0).sort_values("ds"),
    }[order]
    expected = frame.sort_values(["unique_id", "ds"], ignore_index=True)[["unique_id", "ds", "y"]]
    pd.testing.assert_frame_equal(sk.read(reordered).to_frame(), expected)
