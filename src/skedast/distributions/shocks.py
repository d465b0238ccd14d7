"""`ShockSource`: the seed of sample paths, and the dependence between the shocks of different series."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.numerics.arrays import FloatArray

# A draw that is constant along a path: the estimation error of a parameter, or the selector of a regime.
type ConstantKind = Literal["parameter", "regime"]


class Dependence(Protocol):
    def correlate_shocks(self, shocks: FloatArray, panel: Panel, origins: Origins, first_path: int, seed: int) -> None:
        """Make the independent standard normal `shocks` (origin, step, path) depend on each other across series.

        Each row remains independent standard normal. `first_path` is the index of the first of these paths.
        """

    def correlate_constants(
        self, scores: FloatArray, kind: ConstantKind, panel: Panel, origin: Origins, seed: int
    ) -> None:
        """Do the same for the `scores` (draw, path) of the single `origin`, which have no step axis."""


@dataclass(frozen=True)
class ShockSource:
    seed: int
    dependence: Dependence | None = None  # None for statistics of one series, which it would not change

    def correlate_shocks(self, shocks: FloatArray, panel: Panel, origins: Origins, first_path: int) -> None:
        """Apply the dependence across series to `shocks` (origin, step, path), in place."""
        if self.dependence is not None:
            self.dependence.correlate_shocks(shocks, panel, origins, first_path, self.seed)

    def correlate_constants(self, scores: FloatArray, kind: ConstantKind, panel: Panel, origin: Origins) -> None:
        """Apply the dependence across series to the `scores` (draw, path) of the single `origin`, in place."""
        if self.dependence is not None:
            self.dependence.correlate_constants(scores, kind, panel, origin, self.seed)

    def derive_source(self, name: str) -> ShockSource:
        """Return a source with the same dependence, whose common draws are independent of this one's."""
        return replace(self, seed=int(create_keyed_generator(self.seed, name).integers(2**63)))


def create_keyed_generator(*parts: object) -> np.random.Generator:
    """Return a generator whose draws depend only on the text of `parts`."""
    key = hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=16)
    return np.random.default_rng(int.from_bytes(key.digest()))
