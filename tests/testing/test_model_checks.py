import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import skedast as sk


@dataclass(frozen=True)
class Mean(sk.Model, sk.Estimate):
    """The mean of the history, with an optional `defect`."""

    is_local = True

    defect: str | None = None

    def estimate(self, panel):
        return None if self.defect == "no_estimate" else self

    def predict_marginals(self, panel, origins, horizon, floor):
        starts = panel.offsets[origins.series]
        stops = panel.offsets[origins.series + 1] if self.defect == "lookahead" else starts + origins.lengths
        means = [np.nanmean(panel.values[start:stop]) for start, stop in zip(starts, stops, strict=True)]
        mean = np.tile(np.array(means)[:, None], horizon)
        std = {"units": 1 + 0 * mean, "crossing": -mean, "pooling": mean * len(panel)}.get(self.defect, abs(mean))
        if self.defect == "one_dimension":
            mean = mean[:, 0]
        return sk.MomentMarginals(mean, std / 100, floor)


@pytest.mark.slow
def test_check_model_accepts_correct_model():
    sk.testing.check_model(Mean())


@pytest.mark.parametrize(
    ("defect", "check"),
    [
        ("no_estimate", "check_types_and_shapes"),
        ("one_dimension", "check_types_and_shapes"),
        ("lookahead", "check_no_lookahead"),
        ("units", "check_scale_equivariance"),
        ("crossing", "check_quantiles"),
        ("pooling", "check_series_independence"),
    ],
)
def test_check_model_names_failed_check(defect, check):
    with pytest.raises(AssertionError, match=f"failed {check}"):
        sk.testing.check_model(Mean(defect))


def test_check_model_rejects_class():
    with pytest.raises(sk.InputError, match="must be an instance of"):
        sk.testing.check_model(sk.Naive)


@pytest.mark.slow
def test_testing_package_does_not_import_pytest():
    subprocess.run(
        [sys.executable, "-c", "import sys, skedast.testing; assert 'pytest' not in sys.modules"], check=True
    )
