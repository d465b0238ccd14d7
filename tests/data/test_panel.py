import numpy as np
import polars as pl
import pytest

import skedast as sk
from skedast.data.origins import compute_floors, get_latest_origins, make_rolling_origins, truncate_at_first_origin
from skedast.data.status import Flag, build_status_columns, compute_data_flags, mask_invalid_series


def make_panel(**series):
    rows = [(name, t, value) for name, values in series.items() for t, value in enumerate(values)]
    return sk.read(pl.DataFrame(rows, {"id": pl.String, "t": pl.Int64, "y": pl.Float64}, orient="row"))


def test_describe_lists_extent_calendar_and_roles(sales):
    assert sk.read(sales).describe() == (
        "2 series, daily, 2024-01-01 to 2024-01-12, season 7 and 365.25 (id 'store'; time 'date'; target 'sales')"
    )


def test_find_series_with_several_targets_takes_id_and_target(sales):
    panel = sk.read(sales.assign(cost=-sales["sales"]))
    assert panel.values[panel.offsets[panel.find_series(("b", "cost"))]] == -12.5


def test_find_series_with_unknown_id_suggests_closest(sales):
    with pytest.raises(sk.InputError, match="Did you mean 'b, cost'"):
        sk.read(sales.assign(cost=-sales["sales"])).find_series(("b", "costs"))


def test_result_column_named_like_id_gets_suffix(sales):
    frame = sk.forecast(sales.rename(columns={"store": "mean"}), 1, model="naive").to_frame()
    assert frame["mean"].tolist() == ["a", "b"]
    assert "mean_" in frame


def test_rolling_origins_omit_origins_without_training_values():
    origins = make_rolling_origins(make_panel(a=range(10), b=range(5), c=range(2)), horizon=2, windows=3, step=2)
    assert (origins.series.tolist(), origins.lengths.tolist()) == ([0, 0, 0, 1, 1], [4, 6, 8, 1, 3])


def test_truncate_at_first_origin_keeps_at_least_one_value():
    panel = make_panel(a=range(10), b=range(5), c=range(2))
    origins = make_rolling_origins(panel, horizon=2, windows=3, step=2)
    assert truncate_at_first_origin(panel, origins).values.tolist() == [0, 1, 2, 3, 0, 0]


def test_rolling_origins_with_horizon_of_series_length_raises():
    with pytest.raises(sk.InputError, match="No series is longer than the horizon"):
        make_rolling_origins(make_panel(a=range(10), b=range(5)), horizon=10, windows=1, step=1)


def test_origins_count_trailing_missing_values():
    assert get_latest_origins(make_panel(a=[1, 2, None, None], b=[1, None, 3, 4])).trailing_missing.tolist() == [2, 0]


def test_floors_depend_only_on_values_before_origin():
    panel = make_panel(a=[1, 0, -1, 2, 2])
    assert compute_floors(panel, make_rolling_origins(panel, 1, 3, 1)).tolist() == [0, -np.inf, -np.inf]


@pytest.mark.parametrize(
    ("values", "flags", "status"),
    [
        (range(8), Flag(0), "ok"),
        ([5] * 8, Flag.CONSTANT, "constant"),
        (range(7), Flag.ENDS_EARLY, "flagged"),
        (range(3), Flag.SHORT | Flag.ENDS_EARLY, "short"),
        ([None] * 8, Flag.NO_VALUES, "failed"),
        ([1e200] * 8, Flag.OUT_OF_RANGE, "failed"),
    ],
)
def test_data_flags_set_status_of_affected_series_only(values, flags, status):
    panel = make_panel(a=values, b=range(8))
    assert compute_data_flags(panel).tolist() == [flags, 0]
    assert build_status_columns(compute_data_flags(panel))["status"].to_list() == [status, "ok"]
    assert (mask_invalid_series(panel).observed > 0).tolist() == [status != "failed", True]
