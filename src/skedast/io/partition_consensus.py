"""Table-wide decisions, such as the calendar, for a table that is read in partitions.

The reader makes each such decision through `reduce_across_partitions`. A partition makes a provisional decision from
its own statistics and records them. `run_until_consensus` then decides from the merged statistics, and reads the
partitions again only if a provisional decision differs. Decisions are keyed by name, not by call order.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Protocol, SupportsInt

from skedast.errors import InputError

type DecisionKey = tuple[str, int]  # the name, and the number of earlier calls with that name
type Decisions = dict[DecisionKey, Any]


class OtherPartitionError(InputError):
    """An input error whose row is in another partition, which can report its location."""


class PartitionedDataset(Protocol):
    def map[Result](self, function: Callable[[Any], Result]) -> Iterable[Result]: ...


class _PendingDecision(NamedTuple):
    statistics: Any
    merge: Callable[[list[Any]], Any]
    decide: Callable[[Any], Any]
    local_decision: Any
    is_binding: bool  # False if only a note depends on the decision


class _PartitionAttempt(NamedTuple):
    pending_decisions: dict[DecisionKey, _PendingDecision]
    result: Any
    error: InputError | None


class _PartitionState(NamedTuple):
    decisions: Decisions
    pending_decisions: dict[DecisionKey, _PendingDecision]
    call_counts: Counter[str]


_partition_state: ContextVar[_PartitionState | None] = ContextVar("partition_state", default=None)


def _return_unchanged(statistics: Any) -> Any:
    return statistics


def reduce_across_partitions(
    name: str,
    compute_statistics: Callable[[], Any],
    merge: Callable[[list[Any]], Any],
    decide: Callable[[Any], Any] = _return_unchanged,
    is_binding: bool = True,
) -> Any:
    """Return `decide` of the statistics of all partitions, combined by `merge`.

    The decision must support ==, and `decide` must not raise. Each repeat of `name`, as in a loop over columns, is a
    separate decision.
    """
    if (state := _partition_state.get()) is None:
        return decide(compute_statistics())
    key = name, state.call_counts[name]
    state.call_counts[name] += 1
    if key in state.decisions:
        return state.decisions[key]
    state.pending_decisions[key] = _PendingDecision(
        statistics := compute_statistics(), merge, decide, decide(statistics), is_binding
    )
    return state.pending_decisions[key].local_decision


def sum_across_partitions(name: str, count: SupportsInt) -> int:
    """Return the sum of `count` over all partitions, for use in a note."""
    return reduce_across_partitions(name, lambda: int(count), sum, is_binding=False)


def is_partition() -> bool:
    return _partition_state.get() is not None


@contextmanager
def apply_decisions(decisions: Decisions) -> Iterator[dict[DecisionKey, _PendingDecision]]:
    """Apply `decisions` while a partition is read, and yield the pending decisions that they do not cover."""
    token = _partition_state.set(state := _PartitionState(decisions, {}, Counter()))
    try:
        yield state.pending_decisions
    finally:
        _partition_state.reset(token)


@contextmanager
def outside_partition() -> Iterator[None]:
    """Decide from this partition alone, in code that other partitions may not run."""
    token = _partition_state.set(None)
    try:
        yield
    finally:
        _partition_state.reset(token)


def run_until_consensus[Result](
    dataset: PartitionedDataset, function: Callable[[Any], Result]
) -> tuple[Decisions, list[Result]]:
    """Return every decision that `function` requires, and its result for each partition under the binding ones."""
    decisions: Decisions = {}
    while True:
        attempts = list(dataset.map(partial(_try_partition, dict(decisions), function)))
        if _resolve_decisions(attempts, decisions):
            break
    if errors := [attempt.error for attempt in attempts if attempt.error]:
        raise next((error for error in errors if not isinstance(error, OtherPartitionError)), errors[0])
    return decisions, [attempt.result for attempt in attempts]


def _try_partition(decisions: Decisions, function: Callable[[Any], Any], partition: Any) -> _PartitionAttempt:
    with apply_decisions(decisions) as pending_decisions:
        try:
            return _PartitionAttempt(pending_decisions, function(partition), None)
        except InputError as error:  # may result from a wrong provisional decision
            return _PartitionAttempt(pending_decisions, None, type(error)(str(error)))


def _resolve_decisions(attempts: list[_PartitionAttempt], decisions: Decisions) -> bool:
    """Add the pending decisions to `decisions`; return False at the first that a partition made differently."""
    for key in dict.fromkeys(key for attempt in attempts for key in attempt.pending_decisions):
        if any(attempt.error and key not in attempt.pending_decisions for attempt in attempts):  # a genuine error
            return True
        requests = [attempt.pending_decisions[key] for attempt in attempts if key in attempt.pending_decisions]
        first = requests[0]
        decisions[key] = first.decide(first.merge([pending.statistics for pending in requests]))
        if first.is_binding and any(pending.local_decision != decisions[key] for pending in requests):
            return False
    return True
