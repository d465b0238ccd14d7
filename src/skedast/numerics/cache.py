"""The on-disk cache of compiled kernels."""

import hashlib
import os
import re
import secrets
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

SOURCE_ROOT = Path(__file__).parents[2]
INTERNAL_IMPORT = re.compile(rb"^from (skedast[\w.]+) import", re.MULTILINE)
CHECKSUM_SIZE = hashlib.sha256().digest_size


class KernelCache(NullCache):  # type: ignore[misc]
    """Replaces numba's cache of one function, with one checksummed file for each signature.

    numba's cache misses a change to a callee or a constant in another file, and loads corrupt machine
    code. Two processes that save at once can swap entries in its index. It raises on a full disk, and
    initializes the compiler before it loads anything.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._source_digest = hash_sources(function.__module__)  # the files may change during the run

    def load_overload(self, signature: Any, context: Any) -> Any:
        for directory in (get_cache_directory(), find_writable_directory()):
            with suppress(Exception):  # recompiling replaces any unusable file
                if directory:
                    content = (directory / self._get_file_name(signature, context)).read_bytes()
                    checksum, payload = content[:CHECKSUM_SIZE], content[CHECKSUM_SIZE:]
                    if hashlib.sha256(payload).digest() != checksum:
                        continue
                    saved_signature, state = serialize.loads(payload)
                    if saved_signature == signature:  # two tuple classes can have the same repr
                        rtsys.initialize(context)
                        return CompileResult._rebuild(context, *state)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if (directory := find_writable_directory()) and not result.library.has_dynamic_globals:
            payload = serialize.dumps((signature, result._reduce()))
            temporary_path = directory / f".{secrets.token_hex(8)}.partial"
            with suppress(OSError):
                try:
                    temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                    temporary_path.replace(directory / self._get_file_name(signature, result.target_context))
                finally:
                    temporary_path.unlink(missing_ok=True)

    def _get_file_name(self, signature: Any, context: Any) -> str:
        processor = context.codegen().magic_tuple()
        key = (self._source_digest, signature, processor, sys.implementation.cache_tag, numba.__version__)
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.kernel"


def get_cache_directory() -> Path:
    """Return the configured directory. It is read even if it is read-only, as in a container image."""
    return Path(os.environ.get("SKEDAST_CACHE_DIR") or platformdirs.user_cache_dir("skedast", appauthor=False))


@cache
def find_writable_directory() -> Path | None:
    """Return the configured directory if it is writable, else a private temporary one, else None."""
    for create_directory in (_create_cache_directory, _create_private_directory):
        with suppress(OSError):
            directory = create_directory()
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


def _create_cache_directory() -> Path:
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    return get_cache_directory()


def _create_private_directory() -> Path:
    """Create a per-user directory. Cached files are executed, so raise if another user owns or can access it."""
    if not hasattr(os, "geteuid"):
        raise PermissionError("directory ownership cannot be checked on this platform")
    directory = Path(tempfile.gettempdir(), f"skedast-{os.geteuid()}")
    directory.mkdir(mode=stat.S_IRWXU, exist_ok=True)
    status = directory.lstat()
    is_shared = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    if is_shared or status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"{directory} is not private")
    return directory


@cache
def hash_sources(module: str) -> str:
    """Hash the source of `module` and of every skedast module that it imports, transitively."""
    path = SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_bytes() if path.is_file() else b""
    import_digests = (hash_sources(name.decode()) for name in INTERNAL_IMPORT.findall(source))
    return hashlib.sha256(source + " ".join(import_digests).encode()).hexdigest()
