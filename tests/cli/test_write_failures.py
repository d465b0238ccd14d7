"""A failed write gives a one-line error and a nonzero status, and leaves no partial file."""

import os
import subprocess
import sys

import pytest

import skedast as sk

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "skedast"]
FORECAST = ["forecast", "sales.csv", "--horizon", "400", "--model", "naive"]
TIDY = ["tidy", "sales.csv"]


@pytest.fixture
def run(csv, tmp_path):
    path = csv("t,y\n" + "".join(f"{step},{step**0.5}\n" for step in range(1, 400)))
    sk.forecast(path, 400, model="naive")  # fills the kernel cache

    def run_command(arguments, size_limit=resource.RLIM_INFINITY, stdout=subprocess.DEVNULL, unbuffered=""):
        return subprocess.run(
            [*COMMAND, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": str(tmp_path)},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )

    return run_command


def assert_write_error(result, cause):
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: Cannot write")
    assert cause in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_standard_output_short_write_is_error(run, tmp_path, unbuffered):
    with (tmp_path / "out.csv").open("wb") as file:
        assert_write_error(run(TIDY, 1000, file, unbuffered), "standard output: File too large")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [FORECAST, ["--version"], ["tidy", "--help"]])
def test_standard_output_full_disk_is_error(run, arguments):
    with open("/dev/full", "wb") as file:  # noqa: PTH123
        assert_write_error(run(arguments, stdout=file), "standard output: No space left")


def test_workbook_failure_while_zipping_is_error(run, csv):
    csv("t,y\n1,5\n2,6\n", "small.csv")
    assert_write_error(run(["tidy", "small.csv", "--output", "out.xlsx"], 2000), "File too large")


def test_standard_output_closed_pipe_prints_no_error(run):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "wb") as pipe:
        assert [line.split()[0] for line in run(TIDY, stdout=pipe).stderr.splitlines()] == ["Tidied"]


@pytest.mark.parametrize(
    "arguments",
    [
        *([*TIDY, "--output", f"out.{suffix}"] for suffix in ("csv", "parquet", "xlsx")),
        [*FORECAST, "--save", "out.skedast"],
        [*FORECAST, "--report", "out.html"],
    ],
    ids=lambda arguments: arguments[-1],
)
def test_output_file_over_size_limit_leaves_no_file(run, tmp_path, arguments):
    assert_write_error(run(arguments, 1000), "File too large")
    assert [path.name for path in tmp_path.iterdir()] == ["sales.csv"]
