import pytest

from skedast.core import cross_series
from skedast.distributed import blocks, job, partitioned_reader


@pytest.fixture
def small_limits(monkeypatch):
    """Lower the limits, so that 30 short series exceed one sample, one block and one partition."""
    monkeypatch.setattr(cross_series, "MAX_SAMPLE_SERIES", 12)
    monkeypatch.setattr(blocks, "LARGE_INPUT_THRESHOLD", 10)
    monkeypatch.setattr(job, "MAX_BLOCK_VALUES", 900)
    monkeypatch.setattr(partitioned_reader, "ROWS_PER_PARTITION", 700)
