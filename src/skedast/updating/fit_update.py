"""Update a fit with new rows.

An estimate holds parameters but no states, and filters whatever history it is given. So the updated fit is the
same estimate with a longer history, and does not depend on how the rows were split among updates.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np

from skedast.core.cross_series import fit_block
from skedast.core.fit import Fit
from skedast.data.covariate_plausibility import validate_appended_covariates
from skedast.data.frames import is_frame
from skedast.data.panel import Panel
from skedast.data.panel_subsets import select_series
from skedast.data.status import Flag, compute_data_flags, mask_invalid_series, mask_to_flags
from skedast.errors import EmptyTableError, InputError, make_unknown_name_error
from skedast.io.alignment.future_covariates import attach_future_covariates
from skedast.io.alignment.new_series import resolve_new_series
from skedast.io.alignment.resampling import get_source_covariates, mark_resampled
from skedast.io.alignment.row_sorting import DUPLICATE_RULES
from skedast.io.price_returns import convert_to_returns, restore_prices
from skedast.io.read_options import DataLike, parse_sentinels
from skedast.io.stockouts import add_flag_covariate
from skedast.io.table_readers import FileOptions, read_future_table
from skedast.numerics.arrays import BoolArray, IntArray
from skedast.numerics.threads import use_threads
from skedast.updating.merging import (
    PanelMergeResult,
    make_unchanged_result,
    merge_new_rows,
    merge_saved_future_covariates,
)
from skedast.updating.overlaps import (
    accepts_late_rows,
    compute_batch_digest,
    get_aggregation,
    record_aggregation,
    resolve_overlaps,
    validate_overlap,
)
from skedast.updating.period_aggregation import aggregate_new_rows
from skedast.updating.stockouts import merge_with_stockouts, update_stockout_settings
from skedast.updating.update_reader import UpdateBatch, read_update_batch
from skedast.updating.updated_fit import RefittedSeries, UpdatedFit, UpdateRecord, to_updated_fit
from skedast.validation import validate_choice


class UpdateOptions(TypedDict, total=False):
    """The options of an update. Each defaults to that of the fit."""

    future: DataLike
    out_of_stock: str | None
    in_stock: str | None
    stockouts: DataLike
    duplicates: str | None
    overlap: str | None
    missing: float | str | Iterable[float] | None
    decimal: str | None
    dash: str | None
    sheet: str | int | None
    encoding: str | None
    separator: str | None


def update_fit(fit: Fit, new_rows: DataLike, **options: Unpack[UpdateOptions]) -> UpdatedFit:
    for name in options:
        if name not in UpdateOptions.__annotations__:
            raise make_unknown_name_error("update option", name, UpdateOptions.__annotations__)
    previous = replace(to_updated_fit(fit), last_update=None)
    snapshot, old = previous.snapshot, previous.panel
    is_fitted = np.zeros(len(old), bool)
    is_fitted[snapshot.series] = snapshot.is_estimable
    digests = list(previous.batch_digests)
    panel, indices, is_revised, revisions = _read_and_merge_rows(old, new_rows, is_fitted, digests, options)
    if parse_sentinels(options.get("missing")) != []:
        validate_appended_covariates(old, panel, indices)
    if allows_new := fit.model.can_forecast_new_series(fit.shared_state):
        panel = _move_new_series_to_end(panel, indices[old.is_new])
    if (future := read_future_table(options.get("future"), options)) is not None:
        panel = merge_saved_future_covariates(panel, attach_future_covariates(panel, future))

    needs_refit = np.ones(len(panel), bool)
    needs_refit[indices] = ~is_fitted & (is_revised[indices] | (panel.lengths[indices] != old.lengths))
    needs_refit[indices] |= allows_new & (old.is_new | panel.is_new[indices])
    if previous.refitted is not None:
        needs_refit[indices[previous.refitted.series]] = True
    snapshot, flags = (
        snapshot._replace(series=indices[snapshot.series]),
        compute_data_flags(panel, allows_new=allows_new),
    )
    is_nonpositive = snapshot.is_positive & ~panel.is_positive[snapshot.series] & ~needs_refit[snapshot.series]
    flags[snapshot.series] |= mask_to_flags(Flag.NONPOSITIVE_AFTER_FIT, is_nonpositive)
    panel, series = mask_invalid_series(panel), np.flatnonzero(needs_refit)
    with use_threads(fit.threads):
        estimate = previous.estimate.update_state(select_series(panel, snapshot.series), is_revised[snapshot.series])
        refitted = None
        if len(series):
            refitted = RefittedSeries(series, fit_block(fit.model, select_series(panel, series), fit.shared_state))
    record = UpdateRecord(previous, indices, revisions)
    updated = replace(
        previous,
        panel=panel,
        estimate=estimate,
        data_flags=flags,
        snapshot=snapshot,
        refitted=refitted,
        first_step_interval=None,
        last_update=record,
        batch_digests=tuple(digests),
        file_checksums=fit.file_checksums.new_child(),
    )
    return add_new_series(updated)


def add_new_series[AnyFit: Fit](fit: AnyFit) -> AnyFit | UpdatedFit:
    """Return `fit` with the series in `fit.panel.new_series`, or with a note if its model cannot forecast them."""
    if fit.panel.new_series is None:
        return fit
    panel, indices = resolve_new_series(fit.panel, fit.model.can_forecast_new_series(fit.shared_state))
    if len(panel) == len(fit.panel):
        return replace(fit, panel=panel)
    old = to_updated_fit(fit)
    flags, needs_refit = np.full(len(panel), int(Flag.NEW)), np.ones(len(panel), bool)
    flags[indices], needs_refit[indices] = old.data_flags, False
    if old.refitted is not None:
        needs_refit[indices[old.refitted.series]] = True
    series, record = np.flatnonzero(needs_refit), old.last_update
    with use_threads(fit.threads):
        estimate = fit_block(fit.model, select_series(panel, series), fit.shared_state)
    return replace(
        old,
        panel=panel,
        data_flags=flags,
        snapshot=old.snapshot._replace(series=indices[old.snapshot.series]),
        refitted=RefittedSeries(series, estimate),
        first_step_interval=None,
        last_update=record and record._replace(series_indices=indices[record.series_indices]),
    )


def _move_new_series_to_end(panel: Panel, series: IntArray) -> Panel:
    """Move those of `series` that still have no value to the end of the history, where their forecasts start."""
    series, starts = series[panel.observed[series] == 0], panel.starts.copy()
    starts[series] += panel.ends.max() - panel.ends[series]
    return replace(panel, starts=starts) if len(series) else panel


def _read_and_merge_rows(
    old: Panel, data: DataLike, is_fitted: BoolArray, digests: list[str], options: UpdateOptions
) -> PanelMergeResult:
    """Merge `data` into `old`. If `old` holds returns, `data` is prices, unless it is a Panel of only returns.

    If the values are aggregates, the digest of the rows is appended to `digests`.
    """
    file_options = FileOptions.from_options(options)
    rule = options.get("duplicates")
    rule = rule and validate_choice("duplicates", rule, DUPLICATE_RULES)
    aggregation = get_aggregation(record_aggregation(old, rule))
    overlap = validate_overlap(options.get("overlap"), aggregation)

    def read_rows(panel: Panel, rows: DataLike) -> tuple[Panel, UpdateBatch | None]:
        """Return `panel` with its new resampling state, and the rows; or with a note, and None if there are none."""
        resampling, layout = panel.layout.read_settings.resampling, panel.layout
        source = replace(panel, covariates=get_source_covariates(panel))
        if resampling and isinstance(rows, Panel) and rows.calendar.frequency.step == panel.calendar.frequency.step:
            resampling, source = None, mark_resampled(panel, None)  # the rows are periods already
        try:
            new = read_update_batch(source, rows, file_options, rule, parse_sentinels(options.get("missing")))
        except EmptyTableError:
            return replace(panel, notes=("There are no new rows.",)), None
        if aggregation is not None:
            if (digest := compute_batch_digest(source, new)) not in digests:
                digests.append(digest)
            elif overlap != "replace":
                note = "Skipped the new rows: an earlier update had exactly the same ones."
                return replace(panel, notes=(note,)), None
            if resampling:
                new, resampling = aggregate_new_rows(panel, new, overlap)
                settings = replace(layout.read_settings, resampling=resampling)
                panel = replace(panel, layout=replace(layout, read_settings=settings))
            is_correction = resampling and not accepts_late_rows(panel)
            new = resolve_overlaps(panel, new, aggregation, overlap or ("replace" if is_correction else None))
        return panel, new

    def merge_rows(panel: Panel, rows: DataLike) -> PanelMergeResult:
        def merge(panel: Panel, new: UpdateBatch | None) -> PanelMergeResult:
            return (
                make_unchanged_result(panel) if new is None else merge_new_rows(panel, new, is_fitted, is_frame(rows))
            )

        panel = add_flag_covariate(update_stockout_settings(record_aggregation(panel, rule), options))
        return merge_with_stockouts(*read_rows(panel, rows), merge)

    if old.prices is None:
        return merge_rows(old, data)
    prices = restore_prices(old)
    rows = restore_prices(data) if isinstance(data, Panel) and data.prices else data
    if isinstance(data, Panel) and (prices is None or rows is None or not (data.is_ratio_scale or data.prices)):
        return merge_rows(old, data)
    if prices is None:
        raise InputError(
            "The fitted returns no longer follow from their prices, so new prices cannot be joined to them. "
            "Prepare the new rows as the fitted ones were, and pass that Panel."
        )
    result = merge_rows(prices, rows)
    starts = result.panel.starts.copy()
    starts[result.series_indices[is_fitted]] = old.starts[is_fitted]
    return result._replace(panel=convert_to_returns(result.panel, old.prices.kind, old.prices.percent, starts))
