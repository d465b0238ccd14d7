import pandas as pd
import polars as pl
import pytest

import skedast as sk


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("is_text", [False, True])
def test_forecast_in_blocks_keeps_input_offset(is_text, tmp_path):
    times = pd.date_range("2024-01-01", periods=48, freq="h", tz="+05:30")
    series = pd.DataFrame({"time": times.astype(str) if is_text else times, "value": range(48)})
    frame = pd.concat([series.assign(id=f"meter {index}") for index in range(30)])
    frame.to_parquet(path := tmp_path / "in.parquet", index=False)
    result = sk.forecast(path, 1, model="naive", engine="blocks", output=tmp_path / "out.csv")
    assert "in blocks" in repr(result)
    assert pl.read_csv(tmp_path / "out.csv")["time"].to_list() == ["2024-01-03T00:00:00+05:30"] * 30
