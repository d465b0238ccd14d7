import base64
import html
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import skedast as sk

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ["<b>R&D</b> $x^$", "東京 \x07 </td> {{ 1 }}"]
KINDS = ["forecast", "diagnose", "backtest", "effects"]
CHROMIUM = shutil.which("chromium")


def make_sales_frame(names, length=120):
    """Return sales with a slope of 3 on spend, and a noise scale that rises from 1 to 6 halfway."""
    rng, steps = np.random.default_rng(0), np.tile(np.arange(length), len(names))
    spend = rng.gamma(2, 3, len(steps))
    sales = 200 + 3 * spend + rng.normal(size=len(steps)) * np.where(steps < length // 2, 1, 6)
    days = np.datetime64("2024-01-01") + steps.astype("m8[D]")
    return pl.DataFrame({"shop": np.repeat(names, length), "day": days, "sales": sales, "spend": spend})


def extract_chart_texts(page):
    images = re.findall(r"data:image/svg\+xml;base64,([\w+/=]+)", page)
    return {text for image in images for text in ElementTree.fromstring(base64.b64decode(image)).itertext()}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    directory, data = tmp_path_factory.mktemp("pages"), make_sales_frame(NAMES)
    univariate, paths = (
        data.with_columns(pl.col("sales") - 3 * pl.col("spend")).drop("spend"),
        {kind: directory / f"{kind}.html" for kind in KINDS},
    )
    results = {
        "forecast": sk.forecast(univariate, 7, model="naive", report=paths["forecast"]),
        "diagnose": sk.diagnose(univariate, report=paths["diagnose"]),
        "backtest": sk.backtest(univariate, "drift", 7, report=paths["backtest"]),
        "effects": sk.effects(data, target="sales", known="spend", report=paths["effects"]),
    }
    return {kind: (results[kind], paths[kind]) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_series_names_are_escaped(reports, kind):
    result, path = reports[kind]
    page, notebook_html = path.read_text(), result._repr_html_()
    assert html.escape(NAMES[0]) in page
    assert "<b>" not in page + notebook_html
    assert "<script" not in notebook_html
    assert "<table>" in notebook_html
    assert any(NAMES[0] in text for text in extract_chart_texts(page))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_page_draws_all_charts(reports, kind):
    assert "Not drawn" not in reports[kind][1].read_text()


@pytest.mark.parametrize(
    ("kind", "summary", "charts"),
    [
        ("forecast", "Over the next 7 steps", ["Forecast", "Residuals and volatility"]),
        ("diagnose", "changes in 2 of 2", ["Before and after the remedy", "Decomposition", "ACF and PACF"]),
        ("backtest", "Best by SQL", ["Ranking", "Coverage by step and regime"]),
        ("effects", "spend is clearly positive in 2 of 2", ["Effects", "Components"]),
    ],
)
@pytest.mark.slow
def test_summary_precedes_charts(reports, kind, summary, charts):
    page = reports[kind][1].read_text()
    assert page.index(summary) < min(page.index(f"<h3>{title}</h3>") for title in charts)


@pytest.mark.slow
def test_forecast_summary_compares_with_recent_average(tmp_path):
    forecast = sk.forecast(np.arange(1.0, 41), 4, model="naive", levels=[])
    forecast.report(tmp_path / "page.html")
    assert "average 40 over the next 4 steps, against 38.5 recently (+3.9%)" in (tmp_path / "page.html").read_text()


@pytest.mark.filterwarnings("ignore::skedast.errors.SeriesWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_page_renders_with_degenerate_series(kind, tmp_path):
    shop, sales = pl.col("shop"), pl.col("sales")
    data = make_sales_frame(["empty", "flat", "short", "regular"], 40).drop("spend")
    data = data.with_columns(sales=pl.when(shop == "flat").then(5.0).when(shop != "empty").then(sales))
    data = data.filter((shop != "short") | (pl.col("day").dt.ordinal_day() > 38))
    options = {"model": "naive", "horizon": 1} if kind in ("forecast", "backtest") else {}
    getattr(sk, kind)(data, report=tmp_path / "page.html", **options)
    page = (tmp_path / "page.html").read_text()
    assert "<td>empty</td>" in page
    assert any("regular" in text for text in extract_chart_texts(page))


@pytest.mark.slow
def test_page_renders_for_total_or_residual_diagnosis(tmp_path):
    forecast = sk.forecast(EXAMPLES / "air_passengers.csv", 12, model="naive")
    for result, expected in ((forecast.total(), "The total lies"), (forecast.fit.diagnose(), "Ljung-Box")):
        result.report(tmp_path / "page.html")
        assert expected in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_page_with_12000_series_charts_outlier_within_size_limit(tmp_path):
    data = make_sales_frame([f"shop {number}" for number in range(12_000)], 30).drop("spend")
    is_outlier = (pl.col("shop") == "shop 11500") & (pl.col("day").dt.day() == 30)
    data = data.with_columns(sales=pl.col("sales") + 1_000 * is_outlier)
    sk.forecast(data, 7, model="naive", report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert (tmp_path / "page.html").stat().st_size < 10_000_000
    assert "shop 11500" in extract_chart_texts(page)
    assert "of 12,000 rows" in page


@pytest.mark.parametrize("kind", KINDS)
def test_invalid_report_path_fails_before_reading_data(skedast, kind, tmp_path):
    horizon = ["--horizon", 3] * (kind in ("forecast", "backtest"))
    for name, reason in (("page.pdf", "must end in .html"), ("absent/page.html", "does not exist")):
        status, _, messages = skedast(kind, tmp_path / "absent.csv", *horizon, "--report", tmp_path / name)
        assert status == 2
        assert reason in messages


@pytest.mark.slow
def test_write_failure_preserves_existing_page(reports, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    (path := tmp_path / "page.html").write_text("earlier")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(sk.InputError, match="No space"):
        reports["forecast"][0].report(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("No chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(params=[1280, 375])
def tab(browser, request, reports, kind):
    """The loaded report. Teardown checks that it logged no errors and requested no other URL."""
    page_url, requests, errors = reports[kind][1].as_uri(), [], []
    tab = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True)
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.goto(page_url)
    yield tab
    tab.close()
    assert [url for url in requests if not url.startswith("data:")] == [page_url]
    assert errors == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_page_renders_offline_within_viewport_in_chromium(tab):
    assert tab.evaluate("document.images.length && [...document.images].every(i => i.naturalWidth > 0)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"]
    assert tab.get_by_role("cell", name=NAMES[0], exact=True).count()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_heading_click_sorts_table_in_chromium(tab):
    heading = tab.locator("#table-1 th.number").first
    column = f"#table-1 td:nth-child({heading.evaluate('cell => cell.cellIndex') + 1})"
    for is_descending in (False, True):
        heading.get_by_role("button").click()
        values = [float(text.replace(",", "")) for text in tab.locator(column).all_inner_texts()]
        assert len(values) > 1
        assert values == sorted(values, reverse=is_descending)
