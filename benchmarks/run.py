"""Print skedast's speed, memory and accuracy, compared with reference libraries.

    python benchmarks/run.py                                 every suite
    python benchmarks/run.py smoothing --quick               one suite, on a tenth of the series
    python benchmarks/run.py --data DIRECTORY                include the panels in DIRECTORY
    python benchmarks/run.py features --only ets,kpss,long   selected features and shapes
    python benchmarks/run.py fev_bench --data DIRECTORY      the fev-bench tasks in DIRECTORY

The first run installs skedast and the reference libraries in separate environments under build/.
"""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

from environments import (
    BUILD_DIRECTORY,
    NO_INSTALL_VARIABLE,
    REFERENCE_ENV,
    SKEDAST_ENV,
    get_python_path,
    install_environment,
)

SUITES = sorted(path.stem for path in Path(__file__).with_name("suites").glob("[a-z]*.py"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", help=", ".join(SUITES))
    parser.add_argument("--quick", action="store_true", help="use a tenth of the series")
    parser.add_argument("--data", type=Path, help="a directory of NAME.parquet files, with panels.json or tasks.json")
    parser.add_argument(
        "--only",
        default="",
        help="features and shapes (features), tasks (fev_bench), processes (calibration), parts (hierarchy), "
        "or a group of panels (auto)",
    )
    parser.add_argument("--no-install", action="store_true", help="run every library in the current environment")
    parser.add_argument("--peer-windows", type=int, metavar="N", help="fev_bench: run Chronos-2 on the last N windows")
    parser.add_argument(
        "--peer-stride", type=int, default=1, metavar="N", help="auto: run Chronos-2 on every Nth series"
    )
    parser.add_argument("--bundled-prior", action="store_true", help="auto: do not train priors without M3 and Tourism")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"Unknown suite {unknown.pop()!r}. Valid values: {', '.join(SUITES)}")
    index_name = "tasks.json" if options.suites == ["fev_bench"] else "panels.json"
    if options.data and not (options.data / index_name).is_file():
        parser.error(f"--data {options.data} has no {index_name}")
    if (options.peer_windows or 0) < 0:
        parser.error(f"--peer-windows must be at least 0, got {options.peer_windows}")
    if options.peer_stride < 1:
        parser.error(f"--peer-stride must be at least 1, got {options.peer_stride}")
    if options.no_install:
        os.environ[NO_INSTALL_VARIABLE] = "1"
        BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
    elif Path(sys.prefix) != SKEDAST_ENV:
        install_environment(SKEDAST_ENV)
        install_environment(REFERENCE_ENV)
        sys.exit(subprocess.run([get_python_path(SKEDAST_ENV), __file__, *sys.argv[1:]], check=False).returncode)
    for name in options.suites or SUITES:
        suite = importlib.import_module(f"suites.{name}")
        print(f"\n## {suite.__doc__.splitlines()[0]}\n", flush=True)
        suite.run_suite(options)


if __name__ == "__main__":
    main()
