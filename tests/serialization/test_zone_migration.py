from pathlib import Path

import pandas as pd

import skedast as sk

# Saved in format 1 from a pandas frame of the values 0 to 47, hourly from 2024-01-01T00:00:00+05:30.
SAVED_FIT = Path(__file__).parent / "offset_in_format_1" / "fixed_offset.skedast"


def test_format_1_fit_on_fixed_offset_aligns_utc_update_rows():
    rows = pd.DataFrame({"time": pd.to_datetime(["2024-01-02 18:30Z"]), "value": [48.0]})
    result = sk.update(SAVED_FIT, rows, 1)
    assert result.panel.values.tolist() == list(range(49))
    assert result.to_frame()["time"][0].isoformat() == "2024-01-03T01:00:00+05:30"
