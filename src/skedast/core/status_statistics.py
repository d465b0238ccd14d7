"""A context in which `Estimate.compute_statistics` may omit what only `Fit.summary` reports.

Every forecast reads the status flags. A context variable is visible to an estimate inside any wrapper or custom model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_status_only = ContextVar("is_status_only", default=False)


def is_status_only() -> bool:
    """Return whether the caller of `compute_statistics` needs neither the parameters nor the likelihood."""
    return _is_status_only.get()


@contextmanager
def request_status_only() -> Iterator[None]:
    token = _is_status_only.set(True)
    try:
        yield
    finally:
        _is_status_only.reset(token)
