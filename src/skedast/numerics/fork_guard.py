"""Raise in a forked child process that would otherwise deadlock.

A child inherits the thread pools of Polars and OpenMP without their threads, and waits on them forever.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

_has_started_threads = False
_is_unsafe_child = False


def check_fork_safety() -> None:
    """Raise if this process was forked after thread pools started. Call it before any use of them."""
    global _has_started_threads
    if _is_unsafe_child:
        raise RuntimeError(
            "skedast cannot run in a process that was forked after its parent used skedast or Polars: it "
            'would deadlock. Start workers with multiprocessing.get_context("spawn") or "forkserver".'
        )
    _has_started_threads = True


def _detect_polars_threads() -> None:
    """Record whether the caller has started Polars' thread pool. Only Linux lists thread names."""
    global _has_started_threads
    # A worker names itself when it first runs, so match any of them.
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has exited
            _has_started_threads |= bool(re.match(rb"polars-\d", path.read_bytes()))


def _mark_child() -> None:
    global _is_unsafe_child
    _is_unsafe_child = _has_started_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_detect_polars_threads, after_in_child=_mark_child)
