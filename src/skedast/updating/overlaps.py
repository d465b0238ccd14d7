"""New rows for times whose values are already aggregates, such as a day's total of transactions.

A late row and a corrected total are indistinguishable, so the caller says which with `overlap`.
"""

import hashlib
from dataclasses import replace

import numpy as np
import polars as pl

from skedast.data.ids import match_ids, normalize_id_text
from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.io.reader import read_value_matrix
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.updating.update_reader import UpdateBatch, has_transaction_rows
from skedast.validation import validate_choice

OVERLAP_RULES = ("add", "replace")
AGGREGATING_RULES = ("sum", "mean")  # the other `duplicates` rules keep one row, so a new row is a correction
SUMMATION_TOLERANCE = 1e-12  # relative; the same rows in another order round differently


def record_aggregation(panel: Panel, duplicates: str | None) -> Panel:
    """Return `panel` with an update's `duplicates` rule recorded, if it aggregates rows. "sum" is permanent."""
    settings = panel.layout.read_settings
    if duplicates not in AGGREGATING_RULES or settings.update_aggregation == "sum":
        return panel
    settings = replace(settings, update_aggregation=duplicates)
    return replace(panel, layout=replace(panel.layout, read_settings=settings))


def get_aggregation(panel: Panel) -> str | None:
    """Return the rule that combines several rows into one value of `panel`, if any."""
    settings = panel.layout.read_settings
    if settings.resampling:
        return settings.resampling.how
    return settings.duplicates if settings.duplicates in AGGREGATING_RULES else settings.update_aggregation


def accepts_late_rows(panel: Panel) -> bool:
    """Return whether a row at a stored time of a resampled `panel` may be a late row, and not a correction."""
    settings = panel.layout.read_settings
    return has_transaction_rows(panel) or "sum" in (settings.duplicates, settings.update_aggregation)


def validate_overlap(overlap: str | None, aggregation: str | None) -> str | None:
    overlap = None if overlap is None else validate_choice("overlap", overlap, OVERLAP_RULES)
    if overlap == "add" and aggregation != "sum":
        raise InputError(
            '`overlap="add"` requires values that are sums, as with `duplicates="sum"`. Give all rows of '
            'each time, with `overlap="replace"`.'
        )
    return overlap


def compute_batch_digest(panel: Panel, new: UpdateBatch) -> str:
    """Hash an update's rows, in any order. Unused columns are included: an order number distinguishes equal sales."""
    frame = new.table.frame
    targets = [name for name in new.targets if name in frame]
    parsed_names = {*targets, *(covariate.name for covariate in panel.covariates)}
    columns = [pl.Series(values) for values in read_value_matrix(new.table, targets, panel.covariates)[0]]
    columns += [
        normalize_id_text(frame[name])
        for name in sorted(set(frame.columns) - parsed_names)
        if not frame[name].dtype.is_nested()
    ]
    rows = pl.DataFrame({str(index): column for index, column in enumerate(columns)}).sort(pl.all())
    return hashlib.blake2b(repr(targets).encode() + rows.write_csv().encode(), digest_size=16).hexdigest()


def resolve_overlaps(panel: Panel, new: UpdateBatch, aggregation: str, overlap: str | None) -> UpdateBatch:
    """Return `new` with the values that should replace the stored ones."""
    if overlap == "replace":
        return new
    rows = new.rows
    series = match_ids(new.ids, panel.ids)[rows.groups]
    stored, values = get_stored_values(panel, series, rows.positions), rows.values.copy()
    # With a stored zero, adding and replacing agree; under `absent="zero"` it means that there were no rows.
    is_empty = (stored[0] == 0) & (aggregation == "sum" or panel.layout.read_settings.absent == "zero")
    is_overlap = ~np.isnan(stored[0]) & ~np.isnan(values[0]) & ~is_empty
    if overlap == "add":
        values[0, is_overlap] += stored[0, is_overlap]
        # The stored covariates summarize the earlier rows, which a late row should not outweigh.
        values[1:] = np.where(is_overlap & ~np.isnan(stored[1:]), stored[1:], values[1:])
        return new._replace(rows=replace(rows, values=values))

    is_equal = np.isclose(values[0], stored[0], rtol=SUMMATION_TOLERANCE, atol=0)
    if len(conflicts := np.flatnonzero(is_overlap & ~is_equal)):
        index = conflicts[0]
        others = f" ({len(conflicts):,} values differ in all)" * (len(conflicts) > 1)
        advice = 'Pass `overlap="add"` if they are late rows, or' if aggregation == "sum" else "Pass"
        raise new.table.make_error(
            f"series {panel.get_series_name(int(series[index]))!r} already has a {aggregation} of "
            f"{stored[0, index]:.12g} at {panel.calendar.format_position(rows.positions[index])}, and the new rows "
            f'give {values[0, index]:.12g}{others}. {advice} `overlap="replace"` if they are all the rows of '
            "that time.",
            row=rows.source_indices[index],
        )
    values[0, is_overlap] = stored[0, is_overlap]
    return new._replace(rows=replace(rows, values=values))


def get_stored_values(panel: Panel, series: IntArray, positions: IntArray) -> FloatArray:
    """Return the target and the covariates, as (column, row); NaN outside the history and for series -1."""
    is_stored = (series >= 0) & (positions >= panel.starts[series]) & (positions < panel.ends[series])
    indices = np.where(is_stored, panel.offsets[series] + positions - panel.starts[series], 0)
    columns = (panel.values, *panel.covariate_values[: len(panel.covariates)])
    return np.where(is_stored, [column[indices] for column in columns], np.nan)
