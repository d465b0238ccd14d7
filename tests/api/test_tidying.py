import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import skedast as sk

EXPORT = "Bericht\n\nDatum;Nord;Süd\n13.01.2024;1.200,5;2\n15.01.2024;3;4\n16.01.2024;0;0\nSumme;1.203,5;6\n"
DAYS = pd.Series(np.arange(14.0), pd.date_range("2024-01-01", periods=14), name="sales")


@pytest.mark.slow
def test_tidy_command_parses_piped_gzip_export():
    command = [sys.executable, "-m", "skedast", "tidy", "-"]
    process = subprocess.run(command, input=gzip.compress(EXPORT.encode("cp1252")), capture_output=True, check=True)
    assert process.stdout.decode().splitlines() == [
        "series,time,value",
        *("Nord,2024-01-13,1200.5", "Nord,2024-01-14,", "Nord,2024-01-15,3.0", "Nord,2024-01-16,0.0"),
        *("Süd,2024-01-13,2.0", "Süd,2024-01-14,", "Süd,2024-01-15,4.0", "Süd,2024-01-16,0.0"),
    ]
    assert b"Skipped line 1" in process.stderr
    assert b"Skipped line 7" in process.stderr


def test_tidy_imputes_before_resampling():
    frame = sk.tidy(DAYS.drop(DAYS.index[3]), impute="linear", resample="week")
    assert frame.values.tolist() == [["sales", DAYS.index[0], 21], ["sales", DAYS.index[7], 70]]


def test_tidy_resamples_by_step_count():
    assert sk.tidy(DAYS, resample="7", how="max")["value"].tolist() == [6, 13]


def test_tidy_how_without_resample_raises():
    with pytest.raises(sk.InputError, match="resample"):
        sk.tidy(DAYS, how="mean")


def test_tidy_includes_static_and_future_covariates():
    frame = pd.DataFrame(
        {"shop": "a", "item": list("xxxyyy"), "t": [1, 2, 3] * 2, "y": [5, 6, None, 7, 8, None]}
    ).assign(value=list("pqpqqp"), size=[1, 1, 1, 2, 2, 2])
    result = sk.tidy(frame, id="shop,item", known="value", static="size")
    assert list(result) == ["series", "time", "value", "value_", "size"]
    assert result["series"].tolist() == ["a, x"] * 3 + ["a, y"] * 3
    assert (result["value_"].tolist(), result["size"].tolist()) == (list("pqpqqp"), frame["size"].tolist())
    np.testing.assert_array_equal(result["value"], frame["y"])
