"""Map a function over chunks of series on a thread pool.

Results do not depend on the thread count: chunk boundaries depend only on size, and results keep their order.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from skedast.numerics.arrays import IntArray
from skedast.numerics.fork_guard import check_fork_safety
from skedast.validation import validate_integer

ProgressCallback = Callable[[str, int, int], None]  # (label, completed series, total series)

MAX_THREAD_COUNT = 1024
# Values per chunk: tens of milliseconds of work, which balances the threads and keeps Ctrl-C responsive.
FIT_CHUNK_SIZE = 4_000
FILTER_CHUNK_SIZE = 100_000

_thread_count: ContextVar[int | None] = ContextVar("threads", default=None)
_progress_callback: ContextVar[ProgressCallback | None] = ContextVar("progress", default=None)


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads within the block. None keeps the current setting, which defaults to all cores."""
    check_fork_safety()
    thread_count = _thread_count.get() if count is None else validate_integer("threads", count, 1, MAX_THREAD_COUNT)
    token = _thread_count.set(thread_count)
    try:
        yield
    finally:
        _thread_count.reset(token)


@contextmanager
def report_progress(progress: ProgressCallback) -> Iterator[None]:
    token = _progress_callback.set(progress)
    try:
        yield
    finally:
        _progress_callback.reset(token)


def get_thread_count() -> int:
    return _thread_count.get() or os.process_cpu_count() or 1


def map_chunks[Result](
    function: Callable[[int, int], Result], offsets: IntArray, size: int = FILTER_CHUNK_SIZE, label: str = ""
) -> list[Result]:
    """Call function(start, stop) on consecutive ranges of items with about `size` values each."""
    total = len(offsets) - 1
    if offsets[-1] - offsets[0] <= size:
        return [function(0, total)]
    boundaries = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], size))
    bounds = list(pairwise(np.unique(np.append(boundaries, total)).tolist()))
    progress = _progress_callback.get() if label else None
    pool = ThreadPoolExecutor(min(get_thread_count(), len(bounds)), initializer=_thread_count.set, initargs=(1,))
    try:
        map_function = map if get_thread_count() == 1 else pool.map
        results = []
        for (_, stop), result in zip(bounds, map_function(lambda pair: function(*pair), bounds), strict=True):
            results.append(result)
            if progress:
                progress(label, stop, total)
        return results
    finally:
        pool.shutdown(cancel_futures=True)


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread: the matrices are small, and rounding must not depend on the thread count."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
