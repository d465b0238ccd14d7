"""Impute missing values, and compare imputation methods."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from skedast.data.components import Components, add_data_flags
from skedast.data.panel import Panel
from skedast.data.panel_subsets import map_blocks
from skedast.data.status import Flag, mask_invalid_series, mask_to_flags
from skedast.errors import format_count, make_unknown_name_error, rename_keywords
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.numerics.arrays import FloatArray
from skedast.numerics.ragged import Ragged
from skedast.numerics.threads import use_threads
from skedast.stats.classical_decomposition import MIN_CYCLES
from skedast.stats.imputation import IMPUTATION_METHODS, impute_missing

HOLDOUT_FRACTION, FIRST_HOLDOUT_STEP = 0.1, 5
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples modulo 1 are equidistributed over the season indices of any period


def impute(
    data: DataLike, method: str = "linear", *, threads: int | None = None, **options: Unpack[ReadOptions]
) -> Panel:
    """Impute the missing values of each series.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    method : {"linear", "seasonal", "forward", "mean", "zero"}
        Imputation method.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Panel
        The imputed series.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.impute([1.0, float("nan"), 3.0]).values.tolist()
    [1.0, 2.0, 3.0]
    """
    with rename_keywords(methods="method"):
        result = compare_imputations(data, [method], threads=threads, **options)
    panel = result.to_panel(method)
    imputed_count = int(panel.observed.sum() - result.panel.observed.sum())
    note = f"Imputed {format_count(imputed_count, 'missing value')} by the method {method!r}."
    return replace(panel, notes=(*panel.notes, note))


def compare_imputations(
    data: DataLike,
    methods: str | Iterable[str] = IMPUTATION_METHODS,
    *,
    threads: int | None = None,
    **options: Unpack[ReadOptions],
) -> Components:
    """Impute each series by several methods, and score them on held-out values.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    methods : str or sequence of str
        Methods of `impute`. By default, all.
    threads : int, optional
        Number of threads. By default, all cores.
    **options
        Options of `read`.

    Returns
    -------
    Components
        A column per method. `summary()` gives each method's mean absolute error on a held-out 10% of the values.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.compare_imputations([float(t) for t in range(40)], ["mean", "linear"]).summary()["best"].to_list()
    ['linear']
    """
    names = [name.strip() for name in methods.split(",")] if isinstance(methods, str) else list(methods)
    for name in names or [""]:
        if name not in IMPUTATION_METHODS:
            raise make_unknown_name_error("imputation method", name, IMPUTATION_METHODS, "methods")
    raw_panel = read(data, **options)
    panel = mask_invalid_series(raw_panel)

    def impute_all(source: Panel) -> dict[str, FloatArray]:
        with use_threads(threads):
            return map_blocks(
                source,
                lambda block: {name: impute_missing(block.to_kernel_panel(), name, block.period) for name in names},
            )

    def score_methods() -> dict[str, Any]:
        ragged = Ragged(panel.offsets)
        is_held_out = (ragged.step_indices >= FIRST_HOLDOUT_STEP) & (
            ragged.step_indices * GOLDEN_RATIO % 1 < HOLDOUT_FRACTION
        )
        actual = np.where(is_held_out, panel.values, np.nan)
        imputed = impute_all(replace(panel, values=np.where(is_held_out, np.nan, panel.values)))
        errors = np.array([ragged.sum(np.abs(values - actual)) / ragged.count(actual) for values in imputed.values()])
        best = pl.Series([*imputed, None]).gather(np.where(np.isnan(errors[0]), -1, errors.argmin(axis=0)))
        return {"best": best} | {f"mae_{name}": row for name, row in zip(imputed, errors, strict=True)}

    is_linear = (panel.period == 1) | (panel.observed < MIN_CYCLES * panel.period)
    flags = mask_to_flags(Flag.SEASON_DROPPED, is_linear & (panel.observed < panel.lengths) & ("seasonal" in names))
    if len(names) > 1:
        flags |= mask_to_flags(Flag.INSUFFICIENT_DATA, panel.lengths <= FIRST_HOLDOUT_STEP)
    flags = add_data_flags(raw_panel, flags)
    return Components("Imputation", panel, impute_all(panel), flags, "fillings", None, score_methods, tuple(names))
