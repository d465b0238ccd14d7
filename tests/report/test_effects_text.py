import re

import numpy as np
import polars as pl
import pytest

import skedast as sk

pytestmark = pytest.mark.slow


def test_negative_effect_is_described_with_positive_interval(tmp_path):
    rng = np.random.default_rng(0)
    price, is_wet = rng.normal(size=120), rng.random(120) < 0.5
    sales = rng.normal(size=120) - 3 * price - 5 * is_wet
    frame = pl.DataFrame({"t": range(120), "y": sales, "price": price, "sky": np.where(is_wet, "wet", "dry")})
    sk.effects(frame, mean="price + sky", family="normal", report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for subject, truth in (("A unit of price", 3), ("Against the first category, sky=wet", 5)):
        sentence = rf"{subject} goes with (\S+) less y \(95% interval (\S+) to (\S+)\)"
        size, low, high = map(float, re.search(sentence, page).groups())
        assert truth - 1 < low < size < high < truth + 1  # over 5 standard errors


@pytest.fixture(scope="module")
def spline_report(tmp_path_factory):
    """The result, its page and the spline's covariate."""
    path = tmp_path_factory.mktemp("effects") / "page.html"
    rng = np.random.default_rng(0)
    heat, price = rng.uniform(0, 40, 300), rng.uniform(0.02, 0.06, 300)
    demand = 500 + (heat - 15) ** 2 - 2000 * price + rng.normal(size=300)
    frame = pl.DataFrame({"t": range(300), "y": demand, "heat": heat, "price": price})
    result = sk.effects(frame, mean="add(spline(heat)) + add(price)", family="normal", report=path)
    return result, path.read_text(), heat


def test_spline_description_locates_minimum(spline_report):
    _, page, _ = spline_report
    # The curve is evaluated on a grid; 2 is 5% of the covariate's range.
    assert abs(float(re.search(r"heat acts through a curve: mean y runs from \S+ at (\S+)", page)[1]) - 15) < 2


def test_effect_of_small_range_covariate_uses_small_increment(spline_report):
    _, page, _ = spline_report
    # The standard error is 0.05 with an exact spline; the rest allows for its approximation error.
    assert abs(float(re.search(r"A rise of 0.01 in price goes with (\S+) less", page)[1]) - 20) < 1


def test_spline_is_plotted_against_its_covariate(spline_report):
    result, _, heat = spline_report
    x, y = next(ax for ax in result.plot().axes if ax.get_xlabel() == "heat").lines[0].get_data()
    assert (x == np.sort(heat)).all()
    assert np.ptp(y - (x - 15) ** 2) < 10  # under 2% of the curve's range
