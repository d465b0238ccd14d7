import os
import stat
import subprocess
import sys

import pytest

from skedast.numerics import cache
from skedast.numerics.jit import kernel

SCRIPT = """
import ast, sys
from skedast.numerics.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(ast.literal_eval(sys.argv[1])), "loaded" if double.stats.cache_hits else "compiled")
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")


def start_process(cache_directory, value="21"):
    environment = os.environ | {"SKEDAST_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, "-c", SCRIPT, value]
    return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE)


def run_process(cache_directory, value="21"):
    return start_process(cache_directory, value).communicate()[0].strip()


@pytest.fixture
def unwritable_cache(tmp_path, monkeypatch):
    """Return a cache directory that not even root can create, and the private directory that replaces it."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("SKEDAST_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(cache.tempfile, "tempdir", str(tmp_path))
    return tmp_path / "file" / "cache", tmp_path / f"skedast-{os.geteuid()}"


@pytest.mark.slow
def test_second_process_loads_cached_kernel(tmp_path):
    assert [run_process(tmp_path), run_process(tmp_path)] == ["42 compiled", "42 loaded"]


@pytest.mark.slow
def test_truncated_kernel_is_recompiled(tmp_path):
    assert run_process(tmp_path) == "42 compiled"
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:20])
    assert [run_process(tmp_path), run_process(tmp_path)] == ["42 compiled", "42 loaded"]


@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.5, 0.7])
def test_kernel_with_1_kb_zeroed_is_recompiled(tmp_path, monkeypatch, fraction):
    def double(x):
        return 2 * x

    monkeypatch.setenv("SKEDAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "find_writable_directory", lambda: tmp_path)
    kernel(double)(21)
    (path,) = tmp_path.iterdir()
    with path.open("r+b") as file:
        file.seek(int(fraction * path.stat().st_size))
        file.write(bytes(1024))
    recompiled, reloaded = kernel(double), kernel(double)
    assert (recompiled(21), reloaded(21)) == (42, 42)
    assert (len(recompiled.stats.cache_hits), len(reloaded.stats.cache_hits)) == (0, 1)


@pytest.mark.slow
def test_concurrent_processes_cache_every_signature(tmp_path):
    processes = [start_process(tmp_path, value) for value in ("21", "21", "0.25")]
    assert [process.communicate()[0].split()[0] for process in processes] == ["42", "42", "0.5"]
    assert [run_process(tmp_path, "21"), run_process(tmp_path, "0.25")] == ["42 loaded", "0.5 loaded"]


def test_kernel_is_loaded_from_read_only_directory(tmp_path, monkeypatch):
    def double(x):
        return 2 * x

    monkeypatch.setenv("SKEDAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "find_writable_directory", lambda: tmp_path)
    kernel(double)(21)
    monkeypatch.setattr(cache, "find_writable_directory", lambda: None)
    reloaded = kernel(double)
    assert reloaded(21) == 42
    assert reloaded.stats.cache_hits


@posix_only
@pytest.mark.slow
def test_private_directory_replaces_unwritable_cache(unwritable_cache):
    cache_directory, private_directory = unwritable_cache
    assert [run_process(cache_directory), run_process(cache_directory)] == ["42 compiled", "42 loaded"]
    assert stat.S_IMODE(private_directory.stat().st_mode) == 0o700


@posix_only
@pytest.mark.slow
def test_world_writable_directory_is_not_used(unwritable_cache):
    cache_directory, private_directory = unwritable_cache
    run_process(cache_directory)
    private_directory.chmod(0o777)
    modification_times = {file: file.stat().st_mtime_ns for file in private_directory.iterdir()}
    assert run_process(cache_directory) == "42 compiled"
    assert modification_times == {file: file.stat().st_mtime_ns for file in private_directory.iterdir()}


@posix_only
def test_symlink_is_rejected_as_private_directory(unwritable_cache, tmp_path):
    (tmp_path / "elsewhere").mkdir(mode=0o700)
    unwritable_cache[1].symlink_to(tmp_path / "elsewhere")
    assert cache.find_writable_directory.__wrapped__() is None


@posix_only
def test_directory_of_another_user_is_rejected(unwritable_cache, monkeypatch):
    other_uid = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other_uid)
    assert cache.find_writable_directory.__wrapped__() is None


def test_source_digest_depends_on_transitive_imports(tmp_path, monkeypatch):
    package = tmp_path / "skedast"
    package.mkdir()
    (package / "top.py").write_text("from skedast.middle import step\n")
    (package / "middle.py").write_text("from skedast.bottom import RATE\n")
    monkeypatch.setattr(cache, "SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(cache, "hash_sources", cache.hash_sources.__wrapped__)

    def compute_digest(rate):
        (package / "bottom.py").write_text(f"RATE = {rate}\n")
        return cache.hash_sources("skedast.top")

    assert compute_digest(1) == compute_digest(1) != compute_digest(2)
