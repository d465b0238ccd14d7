"""State that all series share: computed once on a sample, then reused for any block of series."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

type SharedState = dict[str, Any]  # by key, such as "member_0/correction"


class _SharedStateContext(NamedTuple):
    state: SharedState | None = None
    is_block: bool = False  # whether `state` is read; otherwise it is written
    prefix: str = ""


_context: ContextVar[_SharedStateContext | None] = ContextVar("shared_state", default=None)


def compute_shared_state[Value](name: str, compute: Callable[[], Value]) -> Value:
    """Return a value that depends on all series. Call this in `Model.estimate`.

    `compute` runs once, on a sample of the panel. A block of a distributed panel, or a series that
    `Fit.update` adds, gets the stored value, so a model must request the same names for any series.

    Parameters
    ----------
    name : str
        The key of the value, unique within the current `scope_shared_state`.
    compute : callable
        Computes the value from the panel that `estimate` was given.

    Returns
    -------
    object
        The result of `compute` on the sample.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.compute_shared_state("mean", lambda: 2.5)
    2.5
    """
    state, is_block, prefix = _context.get() or _SharedStateContext()
    if state is None:
        return compute()
    key = prefix + name
    if not is_block:
        if key in state:
            raise RuntimeError(f"Shared state {key!r} was computed twice. Use another name or scope.")
        with _set_context(_SharedStateContext()):  # a block never calls `compute`, so nested values are not stored
            state[key] = compute()
    return state[key]


def scope_shared_state(name: str) -> AbstractContextManager[None]:
    """Prefix the keys of shared state with `name`. Use a distinct scope for each fit of a child model.

    Parameters
    ----------
    name : str
        The prefix. Scopes nest.

    Returns
    -------
    context manager

    Examples
    --------
    >>> import skedast as sk
    >>> with sk.scope_shared_state("first"):
    ...     sk.compute_shared_state("mean", lambda: 2.5)
    2.5
    """
    context = _context.get() or _SharedStateContext()
    return _set_context(context._replace(prefix=f"{context.prefix}{name}/"))


def record_shared_state(state: SharedState) -> AbstractContextManager[None]:
    return _set_context(_SharedStateContext(state))


def reuse_shared_state(state: SharedState) -> AbstractContextManager[None]:
    return _set_context(_SharedStateContext(state, is_block=True))


def is_block() -> bool:
    """Return whether the panel is only a block, in which case a setting may apply to none of its series."""
    return (_context.get() or _SharedStateContext()).is_block


@contextmanager
def _set_context(context: _SharedStateContext) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)
