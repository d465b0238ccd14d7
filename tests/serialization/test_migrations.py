"""Column types in format 1: the first release saved a naive fit of each of these frames."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import skedast as sk

DIRECTORY = Path(__file__).parent / "frames_in_format_1"
TIMES = pd.date_range("2024-03-29", periods=4, tz="Europe/Berlin")
VALUES = [1.5, 2.5, 3.5, 4.5]
FRAMES = {
    "polars": pl.DataFrame({"when": TIMES, "sold": VALUES}).select(
        pl.lit("b", pl.Enum(["z", "b"])).alias("enum"),
        pl.lit(Decimal("1.5"), pl.Decimal(5, 1)).alias("decimal"),
        pl.lit(b"ab").alias("binary"),
        pl.lit(date(2024, 1, 1)).alias("date"),
        pl.all(),
    ),
    "pandas": pd.DataFrame(
        {
            "category": pd.Categorical([3] * 4, [3, 2], ordered=True),
            "text": "a",
            "arrow": pd.array([7] * 4, "int32[pyarrow]"),
            "when": TIMES,
            "sold": VALUES,
        }
    ),
    "arrow": pa.table(
        {
            "dictionary": pa.array(["a"] * 4).dictionary_encode(),
            "uuid": [UUID(int=1)] * 4,
            "decimal": [Decimal("1.5")] * 4,
            "timestamp": [datetime(2024, 1, 1)] * 4,
            "when": TIMES,
            "sold": VALUES,
        }
    ),
}


@pytest.mark.parametrize("library", FRAMES)
def test_load_of_format_1_returns_the_fitted_frame(library):
    actual, expected = sk.load(DIRECTORY / f"{library}.skedast").panel.to_frame(), FRAMES[library]
    assert actual.equals(expected)
    assert library != "polars" or actual.schema == expected.schema
