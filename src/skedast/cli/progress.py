"""The progress bar, the compilation notice and the thread limits of a command."""

import atexit
import gc
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from skedast.cli.display import print_message
from skedast.errors import SeriesWarning
from skedast.numerics.gc_threshold import increase_gc_threshold

PROGRESS_DELAY_SECONDS = 0.5


@contextmanager
def show_progress(threads: int | None, while_compiling: AbstractContextManager[None] | None = None) -> Iterator[None]:
    """Limit the libraries' threads, and show progress. Enter it before they are imported.

    `while_compiling` is entered if a kernel has to be compiled, and left when the work ends.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # parallelism is across series
    if threads is not None and threads > 0:
        os.environ["POLARS_MAX_THREADS"] = str(min(threads, os.cpu_count() or 1))
    atexit.register(_skip_final_collection)

    with increase_gc_threshold(), ExitStack() as stack:
        from skedast.numerics.threads import report_progress

        def start_compilation() -> None:
            print_message(_format_compilation_notice())
            stack.enter_context(while_compiling or nullcontext())

        stack.enter_context(warnings.catch_warnings(action="ignore", category=SeriesWarning))  # the notes repeat it
        stack.enter_context(_install_compilation_listener(start_compilation))
        if sys.stderr.isatty():
            stack.enter_context(report_progress(_ProgressBar(stack).update))
        yield


def _format_compilation_notice() -> str:
    from skedast.numerics.cache import find_writable_directory, get_cache_directory

    notice = "Compiling for this machine. That {}, and can take half a minute."
    configured, writable = get_cache_directory(), find_writable_directory()
    if writable == configured:
        return notice.format("is done once")
    notice = notice.format(f"is cached in {writable}" if writable else "is done in every run")
    return f"{notice} {configured} is not writable; SKEDAST_CACHE_DIR sets another directory."


def _install_compilation_listener(callback: Callable[[], None]) -> Any:
    from numba.core import event

    class Listener(event.Listener):  # type: ignore[misc]
        has_called = False

        def on_start(self, _: object) -> None:
            if not self.has_called:
                self.has_called = True
                callback()

        def on_end(self, _: object) -> None:
            pass

    return event.install_listener("numba:compile", Listener())


class _ProgressBar:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._start_time = stack, time.monotonic()
        self._progress: Any = None

    def update(self, label: str, completed: int, total: int) -> None:
        if self._progress is None:
            if time.monotonic() - self._start_time < PROGRESS_DELAY_SECONDS:
                return
            from rich.console import Console
            from rich.progress import Progress

            progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._progress = self._stack.enter_context(progress)
            self._progress.add_task(label)
        task = self._progress.tasks[0]
        if task.description != label or completed < task.completed:
            self._progress.reset(task.id, description=label)
        self._progress.update(task.id, completed=completed, total=total)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # PyTorch can import it, and it prints every uncollected object as a leak
        gc.freeze()
