import io

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot

import skedast as sk

MATHTEXT_NAME = r"$\frac{ cost$ 5"


@pytest.fixture(scope="module")
def frame():
    values = 50 + np.random.default_rng(0).normal(size=(6, 40)).cumsum(axis=1)
    names = [MATHTEXT_NAME, *"bcdef"]
    times = pl.date_range(pl.date(2020, 1, 1), pl.date(2023, 4, 1), "1mo", eager=True)
    return pl.DataFrame({"date": times, **dict(zip(names, values, strict=True))})


def test_fan_chart_is_drawn_on_given_axes(frame):
    forecast, ax = sk.forecast(frame, 6, model="drift"), pyplot.subplots()[1]
    assert forecast.plot("c", levels=90, ax=ax) is ax.figure
    table = forecast.to_frame(90).filter(series="c")
    history, median = ax.lines
    assert list(history.get_ydata()) == frame["c"].to_list()
    assert list(median.get_ydata()) == table["median"].to_list()
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (table["lo_90"].min(), table["hi_90"].max())


def test_fit_plot_shows_residuals(frame):
    fit = sk.Naive().fit(frame)
    residuals = fit.plot("b").axes[1].lines[0].get_ydata()
    np.testing.assert_allclose(residuals[1:], np.diff(frame["b"]))


@pytest.mark.parametrize(
    "make_result",
    [
        lambda frame: sk.forecast(frame, 1, model="naive"),
        lambda frame: sk.forecast(frame, 6, model="naive").total(),
        lambda frame: sk.Naive().rolling_forecast(frame, 4, windows=3),
        lambda frame: sk.Naive().fit(frame),
    ],
)
@pytest.mark.slow
def test_series_names_are_not_parsed_as_mathtext(frame, make_result):
    figure = make_result(frame).plot()
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_title("left") == MATHTEXT_NAME


def test_plot_with_unknown_series_raises_input_error(frame):
    with pytest.raises(sk.InputError, match="Unknown series 'z'"):
        sk.Naive().fit(frame).plot("z")


def test_total_plot_shows_historical_totals():
    ax = sk.forecast(np.arange(1.0, 24), 5, model="drift").total().plot().axes[0]
    times, totals = ax.lines[0].get_data()
    assert (list(times), list(totals)) == ([7, 12, 17, 22], [30, 55, 80, 105])
