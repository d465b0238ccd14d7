import numpy as np
import polars as pl

import skedast as sk

from support import make_long_frame


def explain_errors(**errors):
    """Return the summary of models with the given error on each of 6 series."""
    actuals = make_long_frame(np.full((6, 1), 100.0))
    forecasts = actuals.with_columns(pl.Series(name, 100 + np.array(values)) for name, values in errors.items())
    return sk.evaluate(forecasts, actuals).explain()


def test_erratic_model_with_much_larger_error_is_no_tie():
    summary = explain_errors(best=[1.0] * 6, steady=[1.5] * 6, erratic=[1.0] * 5 + [10])
    assert "Not clearly worse" not in summary
    assert "too erratic for significance: 'erratic' (2.5)" in summary


def test_tie_excludes_models_ranked_below_significantly_worse_one():
    summary = explain_errors(best=[1.0] * 6, close=[0.5, 1.55] * 3, steady=[1.05] * 6, erratic=[0.5, 1.7] * 3)
    assert "Not clearly worse, at 95%: 'close'." in summary
