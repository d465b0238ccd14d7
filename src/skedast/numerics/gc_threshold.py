"""Reduce garbage collection overhead during imports and compilation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

GC_ALLOCATION_THRESHOLD = 100_000  # allocations between collections


@contextmanager
def increase_gc_threshold() -> Iterator[None]:
    """Collect less often in a block that creates many long-lived objects, which each collection would traverse."""
    previous = gc.get_threshold()
    gc.set_threshold(previous[0] and max(previous[0], GC_ALLOCATION_THRESHOLD))  # 0 disables collection
    try:
        yield
    finally:
        gc.set_threshold(*previous)
