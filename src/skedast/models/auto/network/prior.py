"""The pretrained networks, and their file."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from skedast.errors import InputError
from skedast.models.auto.network.features import INPUT_COUNT
from skedast.models.auto.network.quantile_network import QuantileNetwork

DEFAULT_PRIOR_PATH = Path(__file__).with_name("prior.npz")


class Prior(NamedTuple):
    steps: QuantileNetwork  # predicts the error at one step
    totals: QuantileNetwork  # predicts the sum of the standardized errors up to a step


def write_prior(prior: Prior, path: Path) -> None:
    arrays = {
        f"{name}_{field}": array.astype(np.float16)
        for name, network in prior._asdict().items()
        for field, array in network._asdict().items()
    }
    np.savez_compressed(path, allow_pickle=False, **arrays)


def read_prior(path: str | Path | None) -> Prior:
    """Load the networks from `path`, or the bundled ones if `path` is None."""
    try:
        with np.load(str(path or DEFAULT_PRIOR_PATH)) as arrays:
            prior = Prior._make(
                QuantileNetwork._make(arrays[f"{name}_{field}"].astype(np.float32) for field in QuantileNetwork._fields)
                for name in Prior._fields
            )
        if len(prior.steps.hidden1_weights) == INPUT_COUNT:
            return prior
        reason = f"it has {len(prior.steps.hidden1_weights)} inputs, expected {INPUT_COUNT}"
    except (OSError, ValueError, KeyError, TypeError, BadZipFile) as error:
        reason = str(error)
    raise InputError(f"Cannot load prior={str(path)!r}: {reason}. Create one with tools/train_prior.py, or omit prior.")
