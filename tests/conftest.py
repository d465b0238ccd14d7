import os
import sys

import numpy as np
import pandas as pd
import pytest

os.environ["MPLBACKEND"] = "Agg"
# The test workers use every core, so idle OpenMP and BLAS threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def skedast(monkeypatch, capfd):
    """Runs the command in this process, and returns its exit status, output and messages."""
    from skedast.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["skedast", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capfd.readouterr()

    return run


@pytest.fixture
def csv(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def write(content, name="sales.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def at_times(csv):
    """Writes a file with a `date` column of these texts, and the values 10.5, 11.5, ..."""
    return lambda times: csv("date,sales\n" + "".join(f'"{t}",{10.5 + i}\n' for i, t in enumerate(times)))


@pytest.fixture
def sales():
    """Stores a and b, from 1 to 12 January 2024, with sales of 0.5, 1.5, ... 23.5."""
    days = pd.date_range("2024-01-01", periods=12)
    return pd.DataFrame({"store": np.repeat(["a", "b"], 12), "date": np.tile(days, 2), "sales": np.arange(24) + 0.5})
