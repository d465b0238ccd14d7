"""Hashes of series ids, which are the same on any machine and in any release."""

from functools import reduce
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skedast.data.ids import format_ids
from skedast.numerics.arrays import FloatArray

type HashArray = NDArray[np.uint64]


def hash_ids(ids: pl.DataFrame) -> HashArray:
    """Return the BLAKE2b hash of each row as text, so that 7 and "7" agree. A single series with no id has 0."""
    if not ids.width:
        return np.zeros(1, np.uint64)
    texts = reduce(lambda left, right: left + "\x1f" + right, map(format_ids, ids))
    digests = b"".join([blake2b(text, digest_size=8).digest() for text in texts.cast(pl.Binary).to_list()])
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def sample_uniforms(keys: HashArray, *counters: Any) -> FloatArray:
    """Return counter-based uniform draws in [0, 1), each a function of only its key and `counters`.

    The mixing function is that of SplitMix64 (Steele, Lea and Flood, 2014).
    """
    state = keys
    for counter in counters:
        state = state + (np.atleast_1d(counter).astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return (state >> 11) * 2.0**-53
