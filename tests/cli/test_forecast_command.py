import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import skedast as sk

SALES = Path(__file__).parents[2] / "examples" / "sales.csv"
COMMAND = [sys.executable, "-m", "skedast"]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")


@pytest.mark.slow
def test_piped_csv_equals_python_result(skedast):
    status, output, messages = skedast("forecast", SALES, "--horizon", 3)
    assert status == 0
    assert output.startswith("store,date,mean,median,lo_80,hi_80,lo_95,hi_95\n")
    expected = sk.forecast(SALES, 3).to_frame()
    assert_frame_equal(pl.read_csv(io.StringIO(output), try_parse_dates=True), expected, check_exact=True)
    assert "3 series, daily" in messages


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.slow
def test_output_option_writes_only_that_file(skedast, tmp_path, name):
    status, output, _ = skedast("forecast", SALES, "--horizon", 3, "--levels", 50, "--output", tmp_path / name)
    written = (pl.read_csv if name.endswith("csv") else pl.read_parquet)(tmp_path / name)
    assert (status, output, len(written), written.columns[-2:]) == (0, "", 9, ["lo_50", "hi_50"])
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--horizon", "0"], "horizon"),
        (["--horizon", "x"], "--horizon"),
        (["--levels", "0.95"], "write 95"),
        (["--levels", "120"], "120"),
        (["--model", "etz"], "Did you mean 'ets'"),
        (["--model", "ets(alfa=1)"], "alpha"),
        (["--transform", "lg"], "log"),
        (["--target", "sale"], "'sales'"),
        (["--threads", "0"], "threads"),
        (["--output", "out.txt"], "out.txt"),
        (["--output", SALES], "also reads"),
        (["--future", "absent.csv"], "absent.csv"),
    ],
)
def test_invalid_option_exits_2_with_cause(skedast, options, expected_text):
    status, output, messages = skedast("forecast", SALES, "--horizon", 3, *options)
    assert (status, output) == (2, "")
    assert expected_text in messages
    assert "Traceback" not in messages


def test_invalid_cell_error_preserves_existing_output(skedast, tmp_path):
    (tmp_path / "in.csv").write_text("date,sales\n2024-01-01,1\n2024-01-02,lots\n2024-01-03,3\n")
    (tmp_path / "out.csv").write_text("earlier")
    status, _, messages = skedast("forecast", tmp_path / "in.csv", "--horizon", 1, "-o", tmp_path / "out.csv")
    assert status == 2
    assert "in.csv, column 'sales', line 3" in messages
    assert (tmp_path / "out.csv").read_text() == "earlier"


@pytest.mark.slow
def test_help_imports_no_numerical_library():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "forecast", "--help"], capture_output=True, text=True
    )
    assert "skedast forecast sales.csv --horizon 28" in run.stdout
    assert [name for name in ("numpy", "numba", "polars", "matplotlib") if name in run.stderr] == []


def test_terminal_table_escapes_control_characters(skedast, tmp_path, monkeypatch):
    (tmp_path / "in.csv").write_text("t,[red]a\x1b[2J,b\n1,1000,2\n2,2000,3\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, output, messages = skedast("forecast", tmp_path / "in.csv", "--horizon", 1, "--model", "naive")
    assert len({len(line) for line in output.splitlines()}) == 1
    assert "[red]a" in output
    assert "2,000.0" in output
    assert "\x1b" not in output + messages


@pytest.mark.slow
def test_closed_pipe_prints_no_error():
    arguments = [*COMMAND, "forecast", SALES, "--horizon", "5000", "--model", "naive"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


@requires_posix
@pytest.mark.slow
def test_sigint_during_progress_bar_exits_130_without_output(tmp_path):
    import pty

    sk.forecast(SALES, 1, model="ets")  # so that the interruption meets fitting, not compiling
    values = np.random.default_rng(0).uniform(1, 2, (20_000, 200))
    series, times = np.indices(values.shape).reshape(2, -1)
    pl.DataFrame({"unique_id": series, "ds": times, "y": values.ravel()}).write_parquet(tmp_path / "in.parquet")
    options = ["--horizon", "3", "--model", "ets", "--season", "24", "--threads", "1", "-o", "out.csv"]
    reader, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "forecast", "in.parquet", *options],
        stderr=terminal,
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        os.close(terminal)
        terminal_output = b""
        while b"Fitting ETS" not in terminal_output:
            terminal_output += os.read(reader, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    os.close(reader)
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]
