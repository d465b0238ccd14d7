import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import skedast as sk
from skedast.data.panel_subsets import select_series


@pytest.fixture
def stores(sales):
    return sales.assign(region=np.repeat(["south", "north"], 12), area=np.repeat([300, 120], 12))


@pytest.mark.parametrize("as_file", [False, True])
def test_static_columns_are_stored_by_series(stores, csv, as_file):
    shuffled = stores.sample(frac=1, random_state=0)
    panel = sk.read(csv(shuffled.to_csv(index=False)) if as_file else shuffled, static="region,area")
    assert (panel.layout.id, panel.layout.target, panel.notes) == (("store",), ("sales",), ())
    assert panel.static_values.tolist() == [[1, 0], [300, 120]]
    assert list(panel.to_frame()["region"]) == list(stores["region"])
    assert select_series(panel, np.array([1])).static_values.tolist() == [[0], [120]]


def test_static_value_on_one_row_applies_to_series(stores):
    stores["area"] = [np.nan, 300] + [np.nan] * 22
    assert_array_equal(sk.read(stores, static="area").static_values, [[300, np.nan]])


def test_varying_static_column_raises_error_naming_series(stores):
    stores.loc[15, "region"] = "east"
    with pytest.raises(sk.InputError, match="series 'b' has 'north' on row 13 but 'east' on row 16"):
        sk.read(stores, static="region", target="sales")


def test_static_values_are_repeated_for_each_target(stores):
    panel = sk.read(stores.assign(returns=1.5), id="store", static="store,area", target="sales,returns")
    assert panel.static_values.tolist() == [[0, 1, 0, 1], [300, 120, 300, 120]]
    assert list(panel.to_frame()) == ["store", "series", "date", "value", "area"]


def test_static_column_in_future_table_is_ignored(stores):
    future = pd.DataFrame({"date": ["2024-01-13"], "area": 300, "price": 2.0})
    panel = sk.read(stores.assign(price=1.5), static="area", future=future)
    assert [covariate.name for covariate in panel.covariates] == ["price"]


def test_local_model_ignores_static_covariates_with_note(sales, stores):
    result = sk.forecast(stores, 2, model="naive", static="region,area")
    assert result.to_frame().equals(sk.forecast(sales, 2, model="naive").to_frame())
    assert "Ignored 'region', 'area'" in result.notes[-1]
