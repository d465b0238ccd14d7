"""The plot of a least-squares regression."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skedast.analysis.least_squares import LeastSquares
from skedast.errors import MAX_LISTED_NAMES, make_unknown_name_error
from skedast.io.parsing.covariate_columns import encode_covariate
from skedast.report.plot_style import BLUE, DARK_GRAY, add_legend, create_axes, set_labels

MAX_PLOTTED_POINTS = 5_000


def plot_least_squares(result: LeastSquares, series: Any, ax: Any) -> Figure:
    """Plot one series against its covariate if there is a single numeric one, or else against the fitted mean."""
    data = result.data
    names = [", ".join(map(str, row)) for row in data.ids.rows()] or [""]
    name = names[0] if series is None else ", ".join(map(str, series if isinstance(series, tuple) else [series]))
    if name not in names:
        raise make_unknown_name_error("series", name, filter(None, names), max_count=MAX_LISTED_NAMES)
    # Select the last columns by index, because they are renamed if a key column has the same name.
    mean, _, low, high = result.build_prediction_table(data.table, 95)[:, -4:].to_numpy().T
    standardized = result.build_residual_table()[:, -1].to_numpy()
    x, title, covariates = mean, "fitted", {term.covariate for term in result.specification.mean_design.terms}
    if len(covariates) == 1 and (covariate := covariates.pop()).kind == "numeric":
        x, title = encode_covariate(data.table, covariate), covariate.name
    rows = np.flatnonzero((data.series == names.index(name)) & ~np.isnan(mean))
    rows = rows[np.argsort(x[rows], kind="stable")][:: 1 + len(rows) // MAX_PLOTTED_POINTS]
    x, values = x[rows], result.to_table_order(result.problem.columns[-1])[rows]

    figure, (upper, lower) = create_axes(ax, 2, sharex=True, height_ratios=[2, 1], figsize=(9, 6))
    upper.fill_between(x, low[rows], high[rows], color=BLUE, alpha=0.15, lw=0, label="95% prediction")
    upper.plot(x, mean[rows], color=BLUE, label="mean")
    upper.plot(x, values, ".", color=DARK_GRAY, markersize=4)
    set_labels(upper, name, y=data.target.name)
    add_legend(upper)
    lower.axhline(0, color=BLUE, linewidth=1)
    lower.plot(x, standardized[rows], ".", color=DARK_GRAY, markersize=4)
    set_labels(lower, x=title, y="standardised residual")
    return figure
