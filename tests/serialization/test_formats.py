"""Saved fits of every format version load. tools/save_fixtures.py wrote them."""

import json
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import skedast as sk
from skedast.serialization.migrations import FORMAT_VERSION, MIGRATIONS, load_renames
from skedast.serialization.type_registry import get_saved_fields, get_type_name, import_saved_type, list_type_names

from support import MODELS, NEEDS_CHRONOS, NEEDS_TORCH, to_float_matrix

DIRECTORIES = {version: Path(__file__).parent / f"format_{version}" for version in range(1, FORMAT_VERSION + 1)}
FILES = [path for directory in DIRECTORIES.values() for path in sorted(directory.glob("*.skedast"))]
QUICK = {"naive", "ets", "theta", "arima", "auto", "events", "updated", "resampled"}  # the others are marked slow
HINT = 'See "Changing a saved type" in docs/architecture.md.'


def load_fields(version):
    return json.loads((DIRECTORIES[version] / "fields.json").read_text())


def test_saved_fields_match_current_format():
    stored = load_fields(FORMAT_VERSION)
    current = {name: sorted(get_saved_fields(import_saved_type(name))) for name in list_type_names()}
    changed = {
        name: set(stored.get(name, ["(new)"])) ^ set(current.get(name, ["(removed)"])) for name in stored | current
    }
    changed = {name: fields for name, fields in changed.items() if fields}
    assert not changed, f"These fields differ from those of format {FORMAT_VERSION}: {changed}. {HINT}"


def test_changed_fields_have_migration():
    for version in range(1, FORMAT_VERSION):
        old, new = load_fields(version), load_fields(version + 1)
        unmigrated = set()
        for name in old.keys() - MIGRATIONS[version].keys():
            renames = load_renames(version).get(name, {"type": name, "fields": {}})
            if sorted(renames["fields"].get(field, field) for field in old[name]) != new.get(renames["type"]):
                unmigrated.add(name)
        assert not unmigrated, f"Format {version} needs a migration for {unmigrated}. {HINT}"


def test_type_names_round_trip():
    assert all(get_type_name(import_saved_type(name)) == name for name in list_type_names())


def test_current_format_files_include_every_model():
    assert set(MODELS) <= {path.stem for path in DIRECTORIES[FORMAT_VERSION].glob("*.skedast")}


def test_current_format_files_include_every_type():
    paths = DIRECTORIES[FORMAT_VERSION].glob("*.skedast")
    actual = {name.decode() for path in paths for name in re.findall(rb'"type":"([\w-]+)"', path.read_bytes())}
    assert set(list_type_names()) - actual == set()


FOR_EACH_FILE = pytest.mark.parametrize(
    "path",
    [
        pytest.param(
            path,
            marks=[NEEDS_TORCH] * ("lstm" in path.stem)
            + [NEEDS_CHRONOS] * ("chronos" in path.stem)
            + [pytest.mark.slow] * (path.stem not in QUICK),
        )
        for path in FILES
    ],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)


@FOR_EACH_FILE
def test_saved_fit_forecasts_as_when_saved(path):
    expected = pl.read_csv(path.parent / "forecasts.csv", schema_overrides={"day": pl.String}).filter(fit=path.stem)
    actual = sk.load(path).forecast(3).to_frame()
    assert actual["day"].cast(pl.String).to_list() == expected["day"].to_list()
    # Rounding differs between processors, and LSTM networks and boosted trees compute in float32.
    assert_allclose(to_float_matrix(actual), to_float_matrix(expected), rtol=1e-5, atol=1e-9)


@FOR_EACH_FILE
def test_saved_fit_can_be_updated(path):
    fit = sk.load(path)
    rows = fit.forecast(3).to_frame().select(*fit.panel.ids.columns, "day", sold=40.0)
    last_day = rows["day"].max()
    if fit.panel.ids.width:
        rows = pl.concat([rows, rows.head(3).with_columns(shop=pl.lit("another"), promo=False)], how="diagonal")
    future = pl.DataFrame({"day": [last_day + timedelta(1)], "promo": True})
    result = fit.update(rows, future=future if fit.panel.future else None).forecast(1).to_frame()
    assert result["day"].min() > last_day
    assert np.isfinite(to_float_matrix(result)).all()
