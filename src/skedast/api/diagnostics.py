"""`diagnose`: test series for trend, seasonality and changing variance."""

from typing import Unpack

from skedast.analysis.returns import apply_returns_option
from skedast.diagnostics.diagnosis import Diagnosis, diagnose_series
from skedast.diagnostics.hypothesis_tests import DiagnosticOptions, read_panel_and_threads
from skedast.errors import InputError
from skedast.io.files.writing import PathLike, get_input_paths, validate_output_paths, write_frame
from skedast.io.read_options import DataLike


def diagnose(
    data: DataLike,
    *,
    returns: str | None = None,
    check: bool = False,
    horizon: int | None = None,
    windows: int | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    **options: Unpack[DiagnosticOptions],
) -> Diagnosis:
    """Classify each series, test whether its variance changes and with what, and recommend a remedy.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    returns : {"log", "simple"}, optional
        Treat the data as prices, and use their returns.
    check : bool
        Backtest each recommended remedy. Requires `horizon`.
    horizon, windows : int, optional
        Number of steps and number of origins of that backtest. Both require `check`.
    output : path, optional
        A .csv, .parquet or .xlsx file for the table.
    report : path, optional
        An .html file for the report.
    **options
        `threads`, and the options of `read`.

    Returns
    -------
    Diagnosis
        Test statistics, a classification and a remedy per series.

    Examples
    --------
    >>> import skedast as sk
    >>> data = sk.simulate_garch(2000, alpha=0.2, beta=0.75, seed=0)
    >>> sk.diagnose(data).to_polars()["remedy"][0]
    '--variance garch'
    """
    if bool(check) != (horizon is not None) or (windows is not None and not check):
        raise InputError("Pass both `check` and `horizon` to backtest the remedies, or neither of them nor `windows`.")
    validate_output_paths([output], inputs=get_input_paths(data, options), report=report)
    panel, threads = read_panel_and_threads(data, options)
    result = diagnose_series(apply_returns_option(panel, returns), threads=threads)
    if horizon is not None:
        result = result.check(horizon, windows=windows, threads=threads)
    if output is not None:
        write_frame(result.to_polars(), output, result.panel.calendar.zone)
    if report is not None:
        result.report(report)
    return result
