"""`tidy`: the parsed data as a table in long format."""

from dataclasses import replace
from typing import Unpack

import polars as pl

from skedast.analysis import imputation
from skedast.data.frames import DEFAULT_TIME_NAME, DEFAULT_VALUE_NAME, Frame, FrameSchema
from skedast.data.panel import Panel
from skedast.errors import rename_keywords
from skedast.io.alignment.resampling import parse_resampling, resample_panel
from skedast.io.files.writing import PathLike, get_input_paths, validate_output_paths, write_frame
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read_panel
from skedast.numerics.arrays import concatenate_ranges
from skedast.numerics.threads import use_threads

SERIES_COLUMN = "series"


def tidy(  # type: ignore[misc]  # repeats keys of ReadOptions
    data: DataLike,
    *,
    resample: str | int | None = None,
    how: str | None = None,
    impute: str | None = None,
    output: PathLike | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Frame:
    """Return the data in long format, with a row for each series and time, missing values included.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    resample : str or int, optional
        A coarser period, such as "week", or a number of steps.
    how : {"sum", "mean", "min", "max", "first", "last"}, optional
        Aggregation for `resample`. By default, "sum".
    impute : str, optional
        A method of `impute`. Regular times are imputed before they are resampled.
    output : path, optional
        A .csv, .parquet or .xlsx file for the table.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    DataFrame
        The columns `series`, `time` and `value`, then the covariates.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.tidy([1.0, 2.0, 3.0, 4.0], resample=2)["value"].to_list()
    [3.0, 7.0]
    """
    panel, frame = read_and_tidy(
        data, resample=resample, how=how, impute=impute, output=output, threads=threads, **options
    )
    schema, time = panel.layout.frame_schema, panel.layout.time
    dtypes = {DEFAULT_TIME_NAME: schema.dtypes[time]} if time in schema.dtypes else {}
    return FrameSchema(schema.library, dtypes).to_native_frame(frame, panel.calendar.zone)


def read_and_tidy(
    data: DataLike,
    *,
    impute: str | None = None,
    output: PathLike | None = None,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> tuple[Panel, pl.DataFrame]:
    """Return the panel, which holds the notes, and the table of `tidy`."""
    validate_output_paths([output], inputs=get_input_paths(data, options))
    panel = read_panel(data, options, defers_resampling=True)
    if impute is not None:
        with rename_keywords(method="impute"):
            panel = _merge_notes(panel, imputation.impute(panel, impute, threads=threads))
    with use_threads(threads):
        panel = resample_panel(panel, parse_resampling(options.get("resample"), options.get("how")))
    frame = _build_tidy_table(panel)
    if output is not None:
        write_frame(frame, output, panel.calendar.zone)
    return panel, frame


def _merge_notes(before: Panel, after: Panel) -> Panel:
    return replace(after, notes=tuple(dict.fromkeys((*before.notes, *after.notes))))


def _build_tidy_table(panel: Panel) -> pl.DataFrame:
    """Return each series' history followed by its future covariates, so that `read` recovers both."""
    series, positions = panel.series_indices, concatenate_ranges(panel.starts, panel.lengths)
    columns = {"series": series, "position": positions, "value": panel.values}
    rows = pl.DataFrame(columns | {str(index): row for index, row in enumerate(panel.covariate_values)})
    if (future := panel.future) is not None:
        known = [str(index) for index, covariate in enumerate(panel.covariates) if covariate.is_known]
        future_rows = pl.DataFrame(
            {"series": future.series, "position": future.positions} | dict(zip(known, future.values, strict=True))
        ).filter(future.positions >= panel.ends[future.series])
        rows = pl.concat([rows, future_rows], how="diagonal_relaxed").sort("series", "position")
        series, positions = rows["series"].to_numpy(), rows["position"].to_numpy()

    names = pl.Series(SERIES_COLUMN, [panel.get_series_name(index) for index in range(len(panel))])
    covariates = [covariate.decode(rows[str(index)].to_numpy()) for index, covariate in enumerate(panel.covariates)]
    covariates += [
        covariate.decode(row[series]) for covariate, row in zip(panel.static, panel.static_values, strict=True)
    ]
    return pl.DataFrame(
        [
            names.gather(series),
            panel.calendar.times(positions).alias(DEFAULT_TIME_NAME),
            rows["value"].fill_nan(None).alias(DEFAULT_VALUE_NAME),
            *(
                column.alias(
                    column.name + "_" * (column.name in (SERIES_COLUMN, DEFAULT_TIME_NAME, DEFAULT_VALUE_NAME))
                )
                for column in covariates
            ),
        ]
    )
