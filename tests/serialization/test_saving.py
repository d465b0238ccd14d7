import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import dataclass
from datetime import date, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.serialization import container, migrations
from skedast.serialization.container import HEADER, MAGIC

from support import dumps, loads, make_long_frame, make_noise, make_seasonal_series

FRAME = make_long_frame([make_seasonal_series(48), make_seasonal_series(40, seed=1)])


@pytest.fixture
def path(tmp_path):
    sk.ETS().fit(FRAME, season=12).save(tmp_path / "fit.skedast")
    return tmp_path / "fit.skedast"


def save_and_load(fit, directory):
    fit.save(directory / "again.skedast")
    return sk.load(directory / "again.skedast")


def read_sections(path):
    """Return the JSON tree and the array bytes, read as docs/reference/file-format.md specifies."""
    content = path.read_bytes()
    magic, version, text, arrays = HEADER.unpack(content[:32])
    assert (magic, version, len(content)) == (b"\x89SKEDAST", migrations.FORMAT_VERSION, 64 + text + arrays)
    assert content[-32:] == hashlib.sha256(content[:-32]).digest()
    return json.loads(content[32 : 32 + text]), content[32 + text : -32]


def rewrite_content(path, change):
    tree, arrays = read_sections(path)
    change(tree["content"])
    text = json.dumps(tree).encode()
    content = HEADER.pack(MAGIC, migrations.FORMAT_VERSION, len(text), len(arrays)) + text + arrays
    path.write_bytes(content + hashlib.sha256(content).digest())


def test_file_is_readable_with_json_and_numpy(path):
    tree, arrays = read_sections(path)
    node = tree["content"]["fields"]["panel"]["fields"]["values"]
    assert np.array_equal(np.frombuffer(arrays, node["dtype"], node["shape"][0], node["at"]), FRAME["y"])


def test_file_names_no_module(path):
    assert "skedast." not in json.dumps(read_sections(path)[0])


def test_round_trip_of_builtin_and_numpy_scalars_keeps_types():
    expected = (None, True, 2**70, -0.0, np.inf, "é" * 5000, [1, (2,)], {"type": 1}, np.float32(0.1), np.True_)
    assert repr(loads(dumps(expected))) == repr(expected)


def test_round_trip_of_arrays_keeps_dtype_shape_and_order():
    expected = np.asfortranarray(make_noise(6).reshape(2, 3).astype(np.float32))
    actual, empty = loads(dumps((expected, np.zeros((0, 4), bool))))
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.flags.f_contiguous
    assert actual.flags.writeable
    assert empty.shape == (0, 4)


def test_load_of_truncated_file_raises(path):
    content = path.read_bytes()
    for size in (1, 7, 8, 31, 32, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(sk.InputError, match=r"fit\.skedast is truncated"):
            sk.load(path)


def test_load_with_flipped_bit_raises(path):
    content = path.read_bytes()
    for index in [*range(40), *range(40, len(content), 97), len(content) - 1]:
        changed = bytearray(content)
        changed[index] ^= 1 << index % 8
        with pytest.raises(sk.InputError):
            loads(bytes(changed))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"unique_id,ds,y\n" * 9, "is not a saved skedast fit"),
        (pickle.dumps({"a": 1}), "is not a saved skedast fit"),
        (HEADER.pack(MAGIC, migrations.FORMAT_VERSION + 1, 0, 0), "from a newer skedast"),
        (HEADER.pack(MAGIC, 1, 2, 2**60) + b"{}", "the limit is 64 GB"),
        (HEADER.pack(MAGIC, 1, 2, 10**10) + b"{}", "should have 10,000,000,066"),
        (dumps((1, 2)), "holds no complete fit"),
    ],
    ids=["empty", "csv", "pickle", "newer_format", "oversized", "truncated", "tuple"],
)
def test_load_of_invalid_file_names_cause(tmp_path, content, message):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(sk.InputError, match=message):
        sk.load(tmp_path / "other")


def test_load_of_missing_file_or_directory_names_cause(tmp_path):
    for name, message in ((tmp_path / "none", "does not exist"), (tmp_path, "not a regular file")):
        with pytest.raises(sk.InputError, match=message):
            sk.load(name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fit: fit["fields"]["model"].update(type="collections.Counter"), "unknown type"),
        (lambda fit: fit["fields"]["model"]["fields"].update(more=1), "differ from this version's in more"),
        (lambda fit: fit["fields"]["data_flags"].update(shape=[10**12]), "larger than the file"),
        (lambda fit: fit["fields"]["data_flags"].update(dtype="|O"), "not a numeric dtype"),
        (lambda fit: fit["fields"]["panel"]["fields"]["values"].update(shape=[3]), "no complete fit"),
        (lambda fit: fit.pop("fields"), "'fields' is missing"),
    ],
    ids=["unknown_type", "extra_field", "oversized_array", "object_dtype", "wrong_shape", "missing_fields"],
)
def test_load_of_invalid_content_with_valid_checksum_raises(path, change, message):
    rewrite_content(path, change)
    with pytest.raises(sk.InputError, match=message):
        sk.load(path)


def test_load_of_older_format_applies_migration(path, monkeypatch):
    expected = sk.load(path).model
    rewrite_content(path, lambda fit: fit["fields"]["model"]["fields"].pop("average"))
    monkeypatch.setitem(migrations.MIGRATIONS, migrations.FORMAT_VERSION, {"ets": lambda old: old | {"average": True}})
    monkeypatch.setattr(migrations, "load_renames", lambda version: {})
    for module in (migrations, container):
        monkeypatch.setattr(module, "FORMAT_VERSION", module.FORMAT_VERSION + 1)
    assert sk.load(path).model == expected


@dataclass(frozen=True)
class MyModel(sk.Naive):
    def estimate(self, panel):
        raise AssertionError("it must be rejected before the fit")


class MyTransform(sk.Log):
    pass


class MyLearner:
    fit = predict = None


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (sk.Ensemble([MyModel(), "ets"]), "MyModel"),
        (sk.ETS().with_transform(MyTransform()), "MyTransform"),
        (sk.Trees(learner=MyLearner()), "MyLearner"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_save_of_user_defined_type_raises_before_fit(tmp_path, model, name):
    with pytest.raises(sk.InputError, match=f"{name} is not one of skedast's own"):
        sk.forecast(FRAME, 3, model=model, save=tmp_path / "fit.skedast")
    assert not list(tmp_path.iterdir())


def test_save_of_user_defined_type_keeps_existing_file(path):
    content = path.read_bytes()
    with pytest.raises(sk.InputError, match="MyTransform"):
        sk.Naive().with_transform(MyTransform()).fit(FRAME).save(path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


def test_save_of_undecodable_fit_keeps_existing_file(path):
    content, fit = path.read_bytes(), sk.load(path)
    object.__setattr__(fit.model, "alpha", 7.0)  # which the constructor rejects on loading
    with pytest.raises(sk.InputError, match="could not be loaded"):
        fit.save(path)
    assert path.read_bytes() == content


def test_save_to_invalid_path_raises(tmp_path):
    FRAME.write_csv(data := tmp_path / "sales.txt")
    for name, message in ((data, "also reads"), (tmp_path / "a.csv", "for tables"), (data / "a", "not exist")):
        with pytest.raises(sk.InputError, match=message):
            sk.forecast(data, 3, model="naive", save=name)


BLOCKING_SAVE_SCRIPT = """
import os, sys, time
import skedast as sk

def block_before_rename(descriptor):
    print("writing", flush=True)
    time.sleep(100)

fit = sk.Naive().fit([1.0, 2.0, 3.0])
os.fsync = block_before_rename
fit.save(sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.slow
def test_process_killed_during_save_keeps_existing_file(path):
    content = path.read_bytes()
    with subprocess.Popen([sys.executable, "-c", BLOCKING_SAVE_SCRIPT, path], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"writing\n"
        child.send_signal(signal.SIGKILL)
    assert len(list(path.parent.glob(".*.partial"))) == 1
    assert path.read_bytes() == content
    assert len(sk.load(path).summary()) == 2


def make_two_series(ids, times):
    return {"store": [ids[0]] * len(times) + [ids[1]] * len(times), "when": [*times, *times]} | {
        "sold": 9 + make_noise(2 * len(times))
    }


DAYS = [date(2024, 3, 20) + timedelta(day) for day in range(10)]


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        (["007", "7"], pl.String),
        ([7, 200], pl.UInt8),
        ([2**63, 1], pl.UInt64),
        ([1.0, 2.5], pl.Float32),
        ([True, False], pl.Boolean),
        (["b", "a"], pl.Categorical),
        (["b", "a"], pl.Enum(["z", "b", "a"])),
        (DAYS[:2], pl.Date),
        ([Decimal("1.5"), Decimal("2.0")], pl.Decimal(5, 1)),
    ],
    ids=str,
)
def test_round_trip_keeps_polars_id_types(tmp_path, ids, dtype):
    frame = pl.DataFrame(make_two_series(ids, DAYS), schema_overrides={"store": dtype})
    fit = sk.Drift().fit(frame, id="store", time="when")
    assert_frame_equal(save_and_load(fit, tmp_path).forecast(3).to_frame(), fit.forecast(3).to_frame())


@pytest.mark.parametrize(
    ("ids", "dtype", "times"),
    [
        (["b", "a"], "category", pd.date_range("2024-03-25", periods=9, tz="Europe/Berlin")),
        ([3, 1], pd.CategoricalDtype([3, 2, 1], ordered=True), pd.period_range("2024-01", periods=9, freq="M")),
        (["b", "a"], "string", pd.date_range("2024-01-01", periods=9, freq="h", tz="UTC", unit="s")),
        (["b", "a"], object, pd.date_range("2024-01-01", periods=9, tz=timezone(timedelta(hours=-3.5)))),
        (["b", "a"], str, pd.period_range("2024Q1", periods=9, freq="Q")),
        ([3, 1], "Int16", DAYS),
        ([3, 1], "int32[pyarrow]", pd.bdate_range("2024-01-01", periods=15, unit="ns")),
    ],
    ids=["category_zoned", "ordered_months", "string_utc", "object_offset", "str_quarters", "nullable", "arrow"],
)
def test_round_trip_keeps_pandas_id_and_time_types(tmp_path, ids, dtype, times):
    frame = pd.DataFrame(make_two_series(ids, times)).astype({"store": dtype})
    fit = sk.Drift().fit(frame, id="store")
    pd.testing.assert_frame_equal(save_and_load(fit, tmp_path).forecast(9).to_frame(), fit.forecast(9).to_frame())


def test_round_trip_keeps_arrow_types(tmp_path):
    table = pa.table(make_two_series("ab", pd.date_range("2024-03-25", periods=9, tz="Europe/Berlin")))
    fit = sk.Drift().fit(table.set_column(0, "store", table["store"].dictionary_encode()))
    assert save_and_load(fit, tmp_path).forecast(3).to_frame().equals(fit.forecast(3).to_frame())


@pytest.mark.slow
def test_load_before_pandas_import_returns_pandas_frames(tmp_path):
    sk.Naive().fit(FRAME.to_pandas()).save(path := tmp_path / "fit.skedast")
    code = "import sys, skedast as sk; print(type(sk.load(sys.argv[1]).summary()).__module__)"
    assert subprocess.check_output([sys.executable, "-c", code, path]).startswith(b"pandas")
