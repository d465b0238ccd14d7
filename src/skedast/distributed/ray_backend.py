"""Run blocks as Ray tasks. Ray retries a task whose worker dies, with the same result."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from skedast.data.panel import Panel
from skedast.distributed.job import STEP_COST, ForecastJob, PreparedJob
from skedast.distributed.joint_paths import ForecastQuery
from skedast.errors import InputError
from skedast.numerics.threads import get_thread_count, use_threads

MAX_RETRIES = 8
BLOCKS_PER_CORE, MAX_PENDING_TASKS_PER_CORE = 4, 2
OBJECT_STORE_BYTES_PER_CORE = 256 * 2**20  # beyond that, Ray spills blocks to disk
LOOPBACK_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this holds everywhere: Ray binds to loopback, and looks up no external address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("The engine 'ray' needs Ray. Install it with: pip install 'skedast[ray]'") from None
    return ray


def connect_ray(cores: int | None = None) -> Any:
    """Return the `ray` module, connected to the caller's instance, else RAY_ADDRESS, else a new local one."""
    ray = import_ray()
    if ray.is_initialized():
        return ray
    logging_settings = {"logging_level": "error", "log_to_driver": False}
    if (address := os.environ.get("RAY_ADDRESS") or "local") == "local":
        with use_threads(cores):
            _start_local_ray(ray, get_thread_count(), logging_settings)
        return ray
    try:
        ray.init(address=address, **logging_settings)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join Ray at {address}: {error} Correct RAY_ADDRESS, or unset it to run on this machine."
        ) from None
    return ray


def _start_local_ray(ray: Any, cores: int, settings: dict[str, Any]) -> None:
    """Start a local instance that uses only the loopback interface.

    Even with the dashboard and usage reports disabled, the dashboard process starts and queries cloud
    metadata services. Ray has no public setting for that, hence the overrides and its upper version bound.
    """
    from ray._private import node, ray_constants

    overrides = ((ray_constants, "ENABLE_RAY_CLUSTER", False), (node.Node, "start_api_server", lambda *_, **__: None))
    with ExitStack() as stack:
        for owner, name, override in overrides:
            stack.callback(setattr, owner, name, getattr(owner, name))  # raises if Ray has dropped the name
            setattr(owner, name, override)
        for name, value in LOOPBACK_ENVIRONMENT.items():
            if name in os.environ:
                stack.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                stack.callback(os.environ.pop, name)
            os.environ[name] = value
        ray.init(
            address="local",
            num_cpus=cores,
            num_gpus=0,
            resources={"TPU": 0},  # otherwise Ray queries a metadata service for TPUs
            object_store_memory=OBJECT_STORE_BYTES_PER_CORE * min(cores, 16),
            include_dashboard=False,
            **settings,
        )


def run_on_ray(prepared: PreparedJob, panels: Iterable[Panel], query: ForecastQuery) -> Iterator[Any]:
    """Yield each block's result in order, with at most MAX_PENDING_TASKS_PER_CORE tasks pending per core."""
    ray = connect_ray(prepared.job.threads)

    def count_cores() -> int:  # a cluster may grow
        return max(int(ray.cluster_resources().get("CPU", 1)), 1)

    task, job = ray.remote(max_retries=MAX_RETRIES)(_forecast_block), ray.put(replace(prepared.job, threads=1))
    query_reference = ray.put(query)  # it may hold the loadings of every series
    cost = prepared.value_count + STEP_COST * prepared.job.horizon * prepared.extent.series_count
    block_size, pending_tasks = -(-cost // (BLOCKS_PER_CORE * count_cores())), deque[Any]()
    try:
        for block in (block for panel in panels for block in prepared.job.iter_blocks(panel, block_size)):
            pending_tasks.append(task.remote(job, query_reference, block))
            if len(pending_tasks) > MAX_PENDING_TASKS_PER_CORE * count_cores():
                yield ray.get(pending_tasks.popleft())
        while pending_tasks:
            yield ray.get(pending_tasks.popleft())
    except ray.exceptions.RayError as error:
        raise _translate_ray_error(error) from error
    finally:
        for pending_task in pending_tasks:
            ray.cancel(pending_task)


def _forecast_block(job: ForecastJob, query: ForecastQuery, block: Panel) -> Any:
    return query(job.forecast(block))


def _translate_ray_error(error: Exception) -> BaseException:
    if isinstance(cause := getattr(error, "cause", None), Exception) and not isinstance(cause, ImportError):
        return cause
    return InputError(
        f"Ray could not finish a block: {str(error).strip().splitlines()[-1]} Every node needs this release "
        "of skedast and its extras, and 1 GB of memory for each core."
    )
