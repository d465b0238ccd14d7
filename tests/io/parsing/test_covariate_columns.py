import polars as pl
import pytest

import skedast as sk


@pytest.mark.parametrize("marker", ["NA", "#N/A", ""])
@pytest.mark.parametrize("categories", [["sun", "rain"], ["yes", "no"]])
def test_read_na_marker_in_future_category_is_missing(marker, categories):
    history = pl.DataFrame({"t": [1, 2, 3, 4], "y": 1.5, "x": categories * 2})
    future = pl.DataFrame({"t": [5, 6, 7], "x": [categories[0], marker, categories[1]]})
    assert sk.tidy(history, future=future)["x"][4:].is_null().to_list() == [False, True, False]


def test_read_na_marker_in_history_stays_a_category():
    history = pl.DataFrame({"t": [1, 2, 3, 4], "y": 1.5, "x": ["NA", "EU"] * 2})
    assert sk.tidy(history, future=pl.DataFrame({"t": [5], "x": ["NA"]}))["x"][4] == "NA"
