"""Empty rows between the last value and the table of future covariates."""

import numpy as np
import polars as pl
import pytest

import skedast as sk

PROMO = (np.arange(66) % 5 == 0) * 1.0
SALES = pl.DataFrame(
    {"t": range(66), "y": 20 + 10 * PROMO + np.random.default_rng(0).normal(0, 0.1, 66), "promo": PROMO}
)
HISTORY, FUTURE = SALES[:64].with_columns(y=pl.when(pl.col("t") < 50).then("y")), SALES[64:].drop("y")


@pytest.mark.parametrize(
    "make_forecast",
    [
        lambda: sk.forecast(HISTORY, 2, model="ets", future=FUTURE),
        lambda: sk.ETS().fit(HISTORY, known="promo").forecast(2, future=FUTURE),
        lambda: sk.update(sk.ETS().fit(HISTORY[:45], known="promo"), HISTORY[45:], 2, future=FUTURE),
    ],
    ids=["forecast", "fit", "update"],
)
def test_forecast_of_single_series_starts_at_future_table(make_forecast):
    means = make_forecast().mean()
    assert means["t"].to_list() == [64, 65]
    np.testing.assert_allclose(means["mean"], [20, 30], atol=0.5)


def test_gap_with_no_rows_before_future_table_is_rejected():
    with pytest.raises(sk.InputError, match="'promo' has no value for series 'y' at 50"):
        sk.forecast(HISTORY[:55], 2, model="ets", future=FUTURE)
