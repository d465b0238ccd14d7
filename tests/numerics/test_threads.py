import threading

import numpy as np
import pytest

import skedast as sk
from skedast.numerics.arrays import lengths_to_offsets
from skedast.numerics.threads import map_chunks, report_progress, use_threads

OFFSETS = lengths_to_offsets(np.array([3, 50, 1, 1, 9, 20, 2]))


@pytest.mark.parametrize("threads", [1, 4])
def test_chunks_cover_items_in_order_for_any_thread_count(threads):
    reports = []
    with use_threads(threads), report_progress(lambda *report: reports.append(report)):
        bounds = map_chunks(lambda *pair: pair, OFFSETS, 30, "Work")
    assert bounds == [(0, 2), (2, 5), (5, 7)]
    assert reports == [("Work", 2, 7), ("Work", 5, 7), ("Work", 7, 7)]


def test_chunks_run_concurrently():
    barrier = threading.Barrier(3, timeout=20)
    with use_threads(3):
        assert sorted(map_chunks(lambda *_: barrier.wait(), OFFSETS, 30)) == [0, 1, 2]


def test_worker_exception_propagates_to_caller():
    with use_threads(2), pytest.raises(ZeroDivisionError):
        map_chunks(lambda start, _: 1 / (start - 2), OFFSETS, 30)


def test_zero_threads_raises():
    with pytest.raises(sk.InputError, match="threads"), use_threads(0):
        pass
