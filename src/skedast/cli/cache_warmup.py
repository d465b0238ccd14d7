"""Warm the kernel cache in a subprocess, which runs a backtest's models on a short series in reverse order.

numba compiles on one thread. The command starts from the first model, so by the time it gets to the
later ones their kernels are in the cache. It never waits for this process, and needs nothing from it.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from skedast.errors import InputError

WARMUP_LENGTH, WARMUP_PERIODS, WARMUP_HORIZON = 200, (7, 30.5), 2  # a long period uses other kernels


@contextmanager
def spawn_cache_warmup(models: str | None, options: Mapping[str, Any]) -> Iterator[None]:
    """Run the subprocess until the context exits, if there is a second core and a writable cache."""
    from skedast.api.candidate_models import MODEL_OPTIONS
    from skedast.numerics.cache import find_writable_directory
    from skedast.numerics.threads import get_thread_count

    with ExitStack() as stack:
        if options.get("threads") != 1 and get_thread_count() > 1 and find_writable_directory():
            arguments = json.dumps([models, {name: options.get(name) for name in MODEL_OPTIONS}])
            # -P keeps files in the working directory from being imported.
            command, devnull = [sys.executable, "-P", "-m", __name__, arguments], subprocess.DEVNULL
            with suppress(OSError):
                process = subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull)
                stack.callback(process.wait)
                stack.callback(process.kill)
        yield


def warm_cache(models: str | None, model_options: Mapping[str, str | None]) -> None:
    import numpy as np

    from skedast.api.candidate_models import build_candidates, select_default_models
    from skedast.api.forecasting import forecast
    from skedast.io.reader import read

    panel = read(np.random.default_rng(0).uniform(10, 20, WARMUP_LENGTH), season=WARMUP_PERIODS)
    _, *later_candidates = build_candidates(
        models or select_default_models(panel, with_remedies=not any(model_options.values())), model_options
    )
    for candidate in reversed(later_candidates):
        with suppress(InputError):  # such as a model that needs covariates
            forecast(panel, WARMUP_HORIZON, model=candidate.model, threads=1).to_polars()


if __name__ == "__main__":
    warm_cache(*json.loads(sys.argv[1]))
