"""Save a fit to a file, and load it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from skedast.core.fit import Fit
from skedast.data.panel import Panel
from skedast.distributions.forecast import Forecast
from skedast.errors import InputError
from skedast.io.files.writing import OUTPUT_SUFFIXES, PAGE_SUFFIXES, PathLike, open_atomic, validate_output_path
from skedast.numerics.fork_guard import check_fork_safety
from skedast.serialization.codec import Encoder
from skedast.serialization.container import RECOVERY_HINT, deserialize_file, read_checksum, serialize_to_chunks
from skedast.serialization.locking import check_unchanged, lock_file, record_checksum
from skedast.updating.interval_violations import compute_first_step_interval
from skedast.updating.updated_fit import DEFAULT_INTERVAL_LEVEL, to_updated_fit


def save_fit(fit: Fit, path: PathLike) -> None:
    target = check_model_and_save_path(fit.model, path)
    chunks = serialize_to_chunks(fit)
    with lock_file(target):
        check_unchanged(fit, target)
        with open_atomic(target) as file:
            file.writelines(chunks)
        record_checksum(fit, target, chunks[-1])


def save_fit_with_forecast(forecast: Forecast, fit: Fit, path: PathLike) -> None:
    """Save the fit with the first step of its forecast, against which the next update checks its values."""
    updated, level = to_updated_fit(fit), max(forecast.levels, default=DEFAULT_INTERVAL_LEVEL)
    save_fit(
        replace(
            updated,
            snapshot=updated.snapshot._replace(flags=fit.estimate_flags),
            first_step_interval=compute_first_step_interval(forecast, level),
        ),
        path,
    )


def check_model_and_save_path(model: object, path: PathLike, other_paths: Iterable[object] = ()) -> Path:
    """Return `path` as a Path, or raise InputError if `model` cannot be saved or `path` cannot be written."""
    Encoder().encode(model)
    return check_save_path(path, other_paths)


def check_save_path(path: PathLike, other_paths: Iterable[object]) -> Path:
    target = _parse_path(path)
    if target.suffix.lower() in (*OUTPUT_SUFFIXES, *PAGE_SUFFIXES):
        raise InputError(f"Cannot write {target}: that suffix is for tables and reports. Use .skedast for a fit.")
    validate_output_path(target, [_parse_path(other) for other in other_paths if isinstance(other, str | os.PathLike)])
    return target


def load(path: PathLike, *, threads: int | None = None) -> Fit:
    """Load a saved fit. Its forecasts equal those of the fit that was saved.

    Parameters
    ----------
    path : str or path-like
        A file written by `Fit.save`, or by the `save` option of `forecast` or `update`.
    threads : int, optional
        The maximum number of threads that the fit uses. By default, one per available core.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import skedast as sk
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     sk.Naive().fit([1.0, 3.0, 2.0]).save(f"{directory}/fit.skedast")
    ...     fit = sk.load(f"{directory}/fit.skedast")
    >>> fit.forecast(2).median()["median"].round(6).to_list()
    [2.0, 2.0]
    """
    check_fork_safety()
    source = _parse_path(path)
    if not source.is_file():
        problem = "is not a regular file" if source.exists() else "does not exist"
        raise InputError(f"{source} {problem}. Pass a file written by `save` or fit.save().")
    try:
        with source.open("rb") as file:
            fit = deserialize_file(file, os.fstat(file.fileno()).st_size, str(source))
            checksum = read_checksum(file)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from None
    if not (isinstance(fit, Fit) and _is_valid_panel(fit.panel)):
        raise InputError(f"{source} is not a valid skedast file: it holds no complete fit. {RECOVERY_HINT}")
    record_checksum(fit, source, checksum)
    return replace(fit, threads=threads)


def _parse_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path of a saved fit must be a str or path-like, got {type(path).__name__}.")
    return Path(path).expanduser()


def _is_valid_panel(panel: object) -> bool:
    """Return whether `panel.offsets` divides `panel.values` into one nonempty series per start."""
    if not isinstance(panel, Panel) or np.shape(panel.offsets) != (np.size(panel.starts) + 1,):
        return False
    return bool(panel.offsets[0] == 0 and (panel.lengths > 0).all() and panel.offsets[-1] == np.size(panel.values))
