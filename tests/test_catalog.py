import subprocess
import sys
from pathlib import Path
from shutil import copytree, ignore_patterns

import pytest

import skedast as sk
from skedast import catalog

NEW_MODULE = """
from dataclasses import dataclass
import numpy as np
import skedast as sk

@dataclass(frozen=True)
class FirstValue(sk.Model):
    def estimate(self, panel):
        return FirstValueEstimate(panel.values[panel.offsets[:-1]])

@dataclass(frozen=True)
class FirstValueEstimate(sk.Estimate):
    first: np.ndarray

    def predict_marginals(self, panel, origins, horizon, floor):
        mean = np.tile(self.first[origins.series, None], horizon)
        return sk.MomentMarginals(mean, mean / 100, floor)
"""
PROGRAM = """
import skedast as sk
from skedast.cli.options import OPTIONS
sk.forecast([7.0, 8, 9, 8, 9, 10], 1, model="first-value", save="fit.skedast")
fit = sk.load("fit.skedast")
assert fit.model == sk.FirstValue() and fit.forecast(1).columns()["median"].item() == 7
assert "first-value" in OPTIONS["model"].__metadata__[0].help
"""


@pytest.mark.parametrize("name", catalog.MODELS)
def test_registered_class_is_model(name):
    assert issubclass(catalog.load_class(catalog.MODELS[name]), sk.Model)


def test_new_model_needs_one_module_and_one_line(tmp_path):
    package = copytree(Path(sk.__file__).parent, tmp_path / "skedast", ignore=ignore_patterns("__pycache__"))
    (package / "models" / "first_value.py").write_text(NEW_MODULE)
    with (package / "__init__.pyi").open("a") as stub:
        stub.write("from .models.first_value import FirstValue as FirstValue\n")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
