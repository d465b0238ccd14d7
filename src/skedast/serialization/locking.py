"""Keep concurrent writers of a saved fit from losing each other's updates."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skedast.core.fit import Fit
from skedast.errors import InputError
from skedast.serialization.container import read_checksum

MAX_LOCK_STEM_LENGTH = 50  # characters, so that the lock's name fits in 255 bytes


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Wait for exclusive access to `path`. The lock is reentrant, and is released when its process exits."""
    from filelock import FileLock  # deferred, to keep the import out of start-up time

    target = path.resolve()
    lock_path = target.with_name(f".{target.name[:MAX_LOCK_STEM_LENGTH]}.lock")
    lock = FileLock(lock_path, is_singleton=True)
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write {path}: cannot lock {lock_path}: {error.strerror or error}.") from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:  # filelock retries if the file that it locked has been unlinked
            with suppress(OSError):
                lock_path.unlink()
        lock.release()


def record_checksum(fit: Fit, path: Path, checksum: bytes) -> None:
    fit.file_checksums.update(dict.fromkeys(_get_aliases(path), checksum))


def check_unchanged(fit: Fit, path: Path) -> None:
    """Raise if `fit` was loaded from or saved to `path`, and the file has changed since.

    The checksums of the fits that `fit` was updated from are accepted too, since it contains all their rows.
    """
    if not any(alias in fit.file_checksums for alias in _get_aliases(path)) or not path.exists():
        return
    known = {checksum for checksums in fit.file_checksums.maps for checksum in checksums.values()}
    try:
        with path.open("rb") as file:
            current = read_checksum(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    if current not in known:
        raise InputError(
            f"Cannot write {path}: it has changed since this fit was loaded from it or saved to it, and that "
            "change would be lost. Load it again and repeat the update, or save to another path."
        )


def _get_aliases(path: Path) -> tuple[Path, Path]:
    """Return `path` with and without its final symbolic link resolved, since a link may be retargeted."""
    return path.parent.resolve() / path.name, path.resolve()
