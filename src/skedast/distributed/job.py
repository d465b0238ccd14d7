"""`ForecastJob`: the settings and shared state that give a block the same forecasts as the complete panel."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from skedast.core.cross_series import compute_sampling_ranks, fit_block, fit_sample, is_local_model, select_sample
from skedast.core.fit import Fit, validate_forecast_size
from skedast.core.model import Model
from skedast.data.covariate_plausibility import validate_covariate_history, validate_future_covariates
from skedast.data.covariate_ranges import (
    RangeViolations,
    describe_range_violations,
    find_range_violations,
    merge_range_violations,
)
from skedast.data.future_checks import (
    MissingCounts,
    count_missing_covariates,
    describe_expired_holidays,
    describe_missing_covariates,
    validate_future,
)
from skedast.data.origins import get_latest_origins
from skedast.data.panel import Panel, PanelExtent
from skedast.data.panel_subsets import argsort_ids, concatenate_panels, select_series, take_series
from skedast.data.series_hash import HashArray
from skedast.data.shared_state import SharedState
from skedast.data.status import (
    FAILURE_FLAGS,
    Flag,
    FlaggedSeries,
    compute_data_flags,
    format_flag_summaries,
    format_status_messages,
    mask_invalid_series,
    report_failures,
    summarize_flags,
)
from skedast.distributions.forecast import Forecast
from skedast.distributions.output_options import OutputOptions
from skedast.errors import InputError
from skedast.io.partition_consensus import Decisions, PartitionedDataset, apply_decisions, run_until_consensus
from skedast.numerics.arrays import IntArray, lengths_to_offsets
from skedast.numerics.threads import use_threads

MAX_BLOCK_VALUES = 2_000_000  # with each step of a forecast counted as STEP_COST values
STEP_COST = 2
LOCAL_MODEL_SAMPLE_SIZE = 200  # series that a local model is tried on before its settings are rejected

PartitionLoader = Callable[[Any], Panel]


@dataclass(frozen=True)
class ForecastJob:
    model: Model
    horizon: int
    levels: tuple[float, ...]
    seed: int
    threads: int | None
    output_options: OutputOptions = field(default_factory=OutputOptions)
    shared_state: SharedState = field(default_factory=dict)
    panel_end: int = 0  # the last position of the complete panel, plus 1

    def forecast(self, block: Panel) -> Forecast:
        flags = compute_data_flags(block, self.panel_end, self.model.can_forecast_new_series(self.shared_state))
        block = mask_invalid_series(block)
        with use_threads(self.threads):
            fit = Fit(self.model, block, fit_block(self.model, block, self.shared_state), flags, self.threads)
        # Not `fit.forecast`, which would reject a covariate that is missing throughout this block only.
        forecast = fit.forecast_from(block, get_latest_origins(block), self.horizon)
        forecast = replace(forecast, levels=self.levels, seed=self.seed)
        return forecast.showing(**self.output_options._asdict())

    def iter_blocks(self, panel: Panel, max_values: int | None = None) -> Iterator[Panel]:
        """Yield blocks of consecutive series that each cost about `max_values` values."""
        costs = lengths_to_offsets(panel.lengths * (1 + len(panel.covariates) // 4) + STEP_COST * self.horizon)
        block_count = -(-int(costs[-1]) // min(max_values or MAX_BLOCK_VALUES, MAX_BLOCK_VALUES))
        boundaries = np.unique(np.searchsorted(costs, np.linspace(0, costs[-1], block_count + 1)))
        return (select_series(panel, np.arange(start, stop)) for start, stop in pairwise(boundaries))


class PartitionSummary(NamedTuple):
    extent: PanelExtent
    value_count: int
    failed_series: dict[Flag, FlaggedSeries]
    ranks: HashArray  # of the series that could be in the sample
    lengths: IntArray
    missing_covariates: MissingCounts
    range_violations: RangeViolations


class PreparedJob(NamedTuple):
    job: ForecastJob
    load: PartitionLoader
    extent: PanelExtent
    value_count: int
    example_forecast: Forecast  # of one series
    notes: tuple[str, ...]  # on the reading and the model
    failure_notes: tuple[str, ...]


def prepare_job(job: ForecastJob, partitions: PartitionedDataset, load: PartitionLoader) -> PreparedJob:
    """Validate every partition and fit the shared state. Only the sample is loaded into this process."""
    decisions, summaries = run_until_consensus(partitions, partial(_summarize_partition, job, load))
    load = partial(_load_with_consensus, decisions, load)
    series_counts, starts, ends, missing = np.array([summary.extent for summary in summaries]).T
    extent = PanelExtent(int(series_counts.sum()), int(starts.min()), int(ends.max()), int(missing.sum()))
    ranks = np.concatenate([summary.ranks for summary in summaries])
    lengths = np.concatenate([summary.lengths for summary in summaries])
    max_rank = ranks[
        select_sample(ranks, lengths, LOCAL_MODEL_SAMPLE_SIZE if is_local_model(job.model) else None)
    ].max()
    samples = (panel for panel in partitions.map(partial(_load_sample_series, max_rank, load)) if panel is not None)
    first_sample = next(samples)
    missing_covariates = MissingCounts.merge([summary.missing_covariates for summary in summaries])
    validate_future(first_sample, missing_covariates)

    if failures := format_flag_summaries([summary.failed_series for summary in summaries]):
        failed = sum(flagged.series_count for summary in summaries for flagged in summary.failed_series.values())
        report_failures(failures, first_sample.layout.source, failed == extent.series_count, stacklevel=5)
    single_series = select_series(first_sample, np.argmin(compute_sampling_ranks(first_sample), keepdims=True))
    with use_threads(job.threads):
        job = replace(
            job,
            shared_state=_fit_shared_state(job.model, single_series, chain([first_sample], samples)),
            panel_end=extent.end,
        )
    # The sample has no future covariates, so the example uses their baseline values.
    example = job.forecast(replace(single_series, baseline_covariates=single_series.compute_baseline_covariates()))
    assert isinstance(example.fit, Fit)
    status_notes = format_status_messages(example.panel, example.fit.flags)
    notes = tuple(note for note in example.fit.notes if note not in status_notes)
    notes += describe_missing_covariates(first_sample, missing_covariates)
    notes += describe_range_violations(merge_range_violations(summary.range_violations for summary in summaries))
    notes += describe_expired_holidays(first_sample, extent.end - 1, extent.end + job.horizon - 1)
    return PreparedJob(job, load, extent, sum(summary.value_count for summary in summaries), example, notes, failures)


def _fit_shared_state(model: Model, single_series: Panel, samples: Iterable[Panel]) -> SharedState:
    """Fit the shared state. Settings that suit no series raise here, since a block never rejects them."""
    if is_local_model(model) and single_series.observed.all():
        with suppress(InputError):
            return fit_sample(model, single_series)[1]
    sample = concatenate_panels(list(samples))
    return fit_sample(model, take_series(sample, argsort_ids(sample.ids)))[1]


def _summarize_partition(job: ForecastJob, load: PartitionLoader, partition: Any) -> PartitionSummary:
    panel, missing, violations = load(partition), [], []
    job.output_options.validate_series(panel, job.horizon)
    for block in job.iter_blocks(panel):
        validate_forecast_size(block, origins := get_latest_origins(block), job.horizon)
        validate_covariate_history(block)
        validate_future_covariates(block, job.horizon)
        missing.append(count_missing_covariates(block, origins, job.horizon))
        violations.append(find_range_violations(block, origins, job.horizon))
    ranks = compute_sampling_ranks(mask_invalid_series(panel))
    flags = compute_data_flags(panel, allows_new=job.model.can_forecast_new_series({}))
    failed = summarize_flags(panel, flags & FAILURE_FLAGS)
    # Ignore lengths: the value limit applies after partitions are merged.
    indices = select_sample(ranks, 0 * panel.lengths)
    return PartitionSummary(
        panel.compute_extent(),
        len(panel.values),
        failed,
        ranks[indices],
        panel.lengths[indices],
        MissingCounts.merge(missing),
        merge_range_violations(violations),
    )


def _load_with_consensus(decisions: Decisions, load: PartitionLoader, partition: Any) -> Panel:
    with apply_decisions(decisions) as undecided:
        panel = load(partition)
    if undecided:
        raise InputError(f"{panel.layout.source} changed while it was read. Save a copy, and read the copy.")
    return panel


def _load_sample_series(rank: np.uint64, load: PartitionLoader, partition: Any) -> Panel | None:
    panel = mask_invalid_series(load(partition))
    indices = np.flatnonzero(compute_sampling_ranks(panel) <= rank)
    # A copy, since a view would keep the entire partition in memory.
    return deepcopy(replace(take_series(panel, indices), future=None)) if len(indices) else None
