"""Encode a figure as embeddable SVG images, for wide and for narrow screens."""

import base64
import io
import re
import textwrap
import warnings
from collections.abc import Callable

from matplotlib import dates, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

NARROW_WIDTH, NARROW_TITLE_LENGTH, NARROW_TICK_LABEL_LENGTH = 4.6, 42, 22  # inches; characters; characters
MAX_VECTOR_POINTS, MAX_VECTOR_MARKERS, RASTER_DPI = 3_000, 400, 130
# Text stays text, so that the browser's fonts draw names in any script.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "skedast", "agg.path.chunksize": 10_000}
INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render_chart_images(draw: Callable[[Figure], object]) -> tuple[str, ...]:
    """Return the data URIs of the wide and the narrow image."""
    with style.context(["default", SVG_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        warnings.filterwarnings("ignore", "constrained_layout not applied")
        figure = Figure(layout="constrained")
        draw(figure)
        for ax in figure.axes:
            _rasterize_dense_artists(ax)
        wide = _to_data_uri(figure)
        figure.set_figwidth(NARROW_WIDTH)
        for ax in figure.axes:
            _apply_narrow_layout(ax)
        return wide, _to_data_uri(figure)


def _rasterize_dense_artists(ax: Axes) -> None:
    """Rasterize artists with many points, so that the image size does not grow with the series length."""
    for line in ax.lines:
        line.set_rasterized(
            len(line.get_path()) > (MAX_VECTOR_MARKERS if line.get_linestyle() == "None" else MAX_VECTOR_POINTS)
        )
    for collection in ax.collections:
        collection.set_rasterized(sum(map(len, collection.get_paths())) > 2 * MAX_VECTOR_MARKERS)


def _apply_narrow_layout(ax: Axes) -> None:
    """Wrap the title and long tick labels, and move the title above the legend."""
    title, padding = textwrap.fill(ax.get_title("left"), NARROW_TITLE_LENGTH), 20 if ax.get_legend() else 6
    ax.set_title(title, loc="left", fontsize=10, pad=padding, parse_math=False)
    ax.tick_params(labelsize=9)
    if isinstance(locator := ax.xaxis.get_major_locator(), dates.AutoDateLocator):
        locator.minticks, locator.maxticks = 3, dict.fromkeys(locator.maxticks, 7)
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    if any(len(name) > NARROW_TICK_LABEL_LENGTH for name in names):
        wrapped = [textwrap.fill(name, NARROW_TICK_LABEL_LENGTH) for name in names]
        ax.set_yticks(ax.get_yticks(), wrapped, parse_math=False, fontsize=8, linespacing=0.9)


def _to_data_uri(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", dpi=RASTER_DPI, metadata={"Date": None})
    content = INVALID_XML_CHARACTERS.sub(" ", text.getvalue()).encode(errors="replace")
    return "data:image/svg+xml;base64," + base64.b64encode(content).decode()
