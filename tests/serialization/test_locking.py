"""Writers of one saved fit never lose each other's rows."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import polars as pl
import pytest

import skedast as sk
from skedast.serialization.locking import lock_file

HISTORY = [1.0, 2.0, 3.0]
CHANGED = "has changed since this fit was loaded"
TIMEOUT_SECONDS = 300
NEEDS_POSIX = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


def create_rows(step, value):
    return pl.DataFrame({"time": [step], "value": [float(value)]})


def load_values(path):
    return sk.load(path).panel.values.tolist()


def start_command(stack, *arguments):
    command = [sys.executable, "-m", "skedast", *map(str, arguments), "--horizon", "1"]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(process.kill)
    return process


@pytest.fixture
def path(tmp_path):
    sk.Naive().fit(HISTORY).save(tmp_path / "fit.skedast")
    return tmp_path / "fit.skedast"


def test_save_over_a_changed_file_keeps_the_file(path):
    first, second = sk.load(path), sk.load(path)
    first.update(create_rows(3, 4)).save(path)
    with pytest.raises(sk.InputError, match=CHANGED):
        second.update(create_rows(4, 5)).save(path)
    assert load_values(path) == [*HISTORY, 4]


def test_save_of_a_second_update_of_one_fit_raises(path):
    fit = sk.load(path)
    fit.update(create_rows(3, 4)).save(path)
    with pytest.raises(sk.InputError, match=CHANGED):
        fit.update(create_rows(4, 5)).save(path)


def test_save_of_a_fit_over_its_own_update_raises(path):
    fit = sk.load(path)
    fit.update(create_rows(3, 4)).save(path)
    with pytest.raises(sk.InputError, match=CHANGED):
        fit.save(path)


def test_save_over_a_file_changed_since_the_last_save_raises(path):
    (fit := sk.Naive().fit(HISTORY)).save(path)
    sk.update(path, create_rows(3, 4), 1, save=path)
    with pytest.raises(sk.InputError, match=CHANGED):
        fit.save(path)


def test_save_of_successive_updates_keeps_all_rows(path):
    first = sk.load(path).update(create_rows(3, 4))
    second = first.update(create_rows(4, 5))
    for fit in (first, first, second):
        fit.save(path)
    assert load_values(path) == [*HISTORY, 4, 5]


def test_save_of_the_fit_that_update_returns_succeeds(path):
    sk.update(path, create_rows(3, 4), 1, save=path).fit.update(create_rows(4, 5)).save(path)
    assert load_values(path) == [*HISTORY, 4, 5]


def test_save_of_a_stale_fit_to_another_path_succeeds(path):
    stale = sk.load(path)
    sk.update(path, create_rows(3, 4), 1, save=path)
    stale.save(other := path.with_name("other.skedast"))
    assert load_values(other) == HISTORY


def test_save_after_the_file_is_deleted_succeeds(path):
    fit = sk.load(path)
    path.unlink()
    fit.save(path)
    assert load_values(path) == HISTORY


def test_save_leaves_no_lock_file(path):
    assert list(path.parent.iterdir()) == [path]


def test_save_detects_a_change_after_loading_by_relative_path(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    stale = sk.load(path.name)
    monkeypatch.chdir(path.parent.parent)
    sk.update(path, create_rows(3, 4), 1, save=path)
    with pytest.raises(sk.InputError, match=CHANGED):
        stale.save(path)


@NEEDS_POSIX
def test_save_through_a_symlink_detects_a_change(path):
    (link := path.with_name("link.skedast")).symlink_to(path)
    stale = sk.load(path)
    sk.update(link, create_rows(3, 4), 1, save=link)
    with pytest.raises(sk.InputError, match=CHANGED):
        stale.save(link)


@NEEDS_POSIX
def test_save_through_a_retargeted_symlink_raises(path):
    (link := path.with_name("link.skedast")).symlink_to(path)
    stale = sk.load(link)
    sk.update(link, create_rows(3, 4), 1, save=(newer := path.with_name("newer.skedast")))
    link.unlink()
    link.symlink_to(newer)
    with pytest.raises(sk.InputError, match=CHANGED):
        stale.save(link)


def test_update_of_a_stale_fit_writes_no_output(path):
    stale, output = sk.load(path), path.with_name("forecast.csv")
    sk.update(path, create_rows(3, 4), 1, save=path)
    with pytest.raises(sk.InputError, match=CHANGED):
        sk.update(stale, create_rows(4, 5), 1, save=path, output=output)
    assert not output.exists()


def test_updates_in_threads_keep_all_rows(path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda step: sk.update(path, create_rows(step, step + 1), 1, save=path), range(3, 19)))
    assert load_values(path) == [*range(1, 20)]


@pytest.mark.slow
def test_save_of_a_new_fit_waits_for_the_lock(path):
    fit = sk.Naive().fit([7.0, 8.0, 9.0])
    with ThreadPoolExecutor(1) as pool, lock_file(path), pytest.raises(TimeoutError):
        pool.submit(fit.save, path).result(timeout=0.5)
    assert load_values(path) == [7, 8, 9]


@NEEDS_POSIX
@pytest.mark.slow
def test_updates_in_processes_keep_all_rows(path):
    (link := path.with_name("link.skedast")).symlink_to(path)
    with ExitStack() as stack:
        processes = []
        for step, name in enumerate((path, link, path), 3):
            create_rows(step, step + 1).write_csv(rows := path.with_name(f"{step}.csv"))
            processes.append(start_command(stack, "update", name, rows, "--save", name))
        assert [process.wait(TIMEOUT_SECONDS) for process in processes] == [0, 0, 0]
    assert load_values(path) == [1, 2, 3, 4, 5, 6]


LOCK_HOLDER_SCRIPT = """
import pathlib, sys
from skedast.serialization.locking import lock_file

with lock_file(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_update_proceeds_once_the_lock_holder_is_killed(path):
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, path]
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline().strip() == b"locked"
        update = pool.submit(sk.update, path, create_rows(3, 4), 1, save=path)
        with pytest.raises(TimeoutError):
            update.result(timeout=0.5)
        holder.kill()
        update.result(TIMEOUT_SECONDS)
    assert load_values(path) == [*HISTORY, 4]
