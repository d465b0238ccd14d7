"""No result depends on the order of the series, or on which block they are fitted in."""

import hashlib

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import skedast as sk
from skedast.core import cross_series
from skedast.core.fit import Fit
from skedast.core.registry import apply_seed, build_model
from skedast.data.panel_subsets import select_series
from skedast.data.series_hash import hash_ids, sample_uniforms

from support import NEEDS_TORCH, make_shop_sales, to_float_matrix

SALES, FUTURE = make_shop_sales()
GLOBAL_MODELS = [
    ("auto",),
    ("trees",),
    ("ets+trees", "log"),
    ("theta+ets",),
    ("trees", None, "ewma"),
    ("auto", None, "regression"),
    (sk.Ensemble(["theta", "trees"], "learned", windows=1),),
    pytest.param(("lstm(epochs=2)",), marks=NEEDS_TORCH),
]


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(cross_series, "MAX_SAMPLE_SERIES", 12)


def test_id_hash_is_blake2b_of_id_text():
    expected = int.from_bytes(hashlib.blake2b(b"north\x1f7", digest_size=8).digest(), "little")
    for item in (7, "7"):
        assert hash_ids(pl.DataFrame({"shop": ["north"], "item": [item]})).tolist() == [expected]


def test_keyed_uniforms_are_uniform():
    draws = sample_uniforms(np.arange(200, dtype=np.uint64)[:, None], 0, np.arange(200))
    assert_allclose(np.histogram(draws, 10, (0, 1))[0], 4_000, rtol=0.06)  # 4 standard errors


def test_keyed_uniforms_are_uncorrelated():
    draws = sample_uniforms(np.arange(200, dtype=np.uint64)[:, None], 0, np.arange(200))
    for left, right in ((draws[1:], draws[:-1]), (draws[:, 1:], draws[:, :-1])):
        assert abs(np.corrcoef(left.ravel(), right.ravel())[0, 1]) < 0.02  # 4 standard errors


@pytest.mark.parametrize("seed", range(5))
def test_sample_of_block_samples_equals_panel_sample(seed):
    generator = np.random.default_rng(seed)
    ranks, lengths = generator.permutation(300).astype(np.uint64), generator.integers(1, 40, 300)
    expected = cross_series.select_sample(ranks, lengths, 30, 500)
    assert 0 < len(expected) <= 30
    assert lengths[expected].sum() <= 500
    blocks = np.array_split(generator.permutation(300), 2)
    candidates = np.concatenate(
        [block[cross_series.select_sample(ranks[block], lengths[block], 30, 10**9)] for block in blocks]
    )
    assert_array_equal(
        np.sort(candidates[cross_series.select_sample(ranks[candidates], lengths[candidates], 30, 500)]), expected
    )


@pytest.mark.parametrize("case", GLOBAL_MODELS, ids=str)
@pytest.mark.slow
def test_block_forecasts_equal_panel_forecasts(case, small_sample):
    model, panel = build_model(*case), sk.read(SALES, future=FUTURE)
    expected = to_float_matrix(model.fit(panel).forecast(6).to_frame()).reshape(len(panel), 6, -1)
    _, state = cross_series.fit_sample(
        model,
        select_series(panel, cross_series.select_sample(cross_series.compute_sampling_ranks(panel), panel.lengths)),
    )
    for series in (*np.arange(5)[:, None], np.arange(5, len(panel), 2)):
        block = select_series(panel, series)
        fit = Fit(model, block, cross_series.fit_block(model, block, state), 0 * series)
        assert_allclose(to_float_matrix(fit.forecast(6).to_frame()), np.vstack(expected[series]), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("model", ["auto", "ets+trees"])
@pytest.mark.slow
def test_series_order_does_not_change_forecasts(model):
    reversed_ids = pl.col("shop").cast(pl.Enum(SALES["shop"].unique().sort(descending=True)))
    expected = sk.forecast(SALES, 6, future=FUTURE, model=model).to_frame()
    actual = sk.forecast(SALES.with_columns(reversed_ids), 6, future=FUTURE, model=model).to_frame()
    assert actual["shop"][0] != expected["shop"][0]
    assert_frame_equal(actual.cast({"shop": pl.String}).sort("shop", "day"), expected, rel_tol=1e-8)


@pytest.mark.parametrize("model", ["auto", "trees"])
@pytest.mark.slow
def test_unsampled_series_does_not_affect_other_forecasts(model, small_sample):
    panel = sk.read(SALES, future=FUTURE)
    unsampled = panel.get_series_name(int(np.argsort(cross_series.compute_sampling_ranks(panel))[20]))
    expected, actual = (
        sk.forecast(sales, 6, future=FUTURE, model=model).to_frame().filter(pl.col("shop") != unsampled)
        for sales in (SALES, SALES.filter(pl.col("shop") != unsampled))
    )
    assert_frame_equal(expected, actual, rel_tol=1e-8)


def test_apply_seed_sets_only_default_seeds():
    model = sk.Ensemble([sk.Auto(), sk.BART(seed=3), sk.ETS().with_residuals(sk.Trees())])
    inner = apply_seed(model.with_transform(sk.Log()), 5).model.models
    assert (inner[0].seed, inner[1].seed, inner[2].second.seed) == (5, 3, 5)


@pytest.mark.slow
def test_seed_keyword_equals_model_seed():
    default, seeded, explicit = (
        sk.forecast(SALES, 2, target="sold", **options).to_frame()
        for options in ({}, {"seed": 5}, {"model": sk.Auto(seed=5)})
    )
    assert seeded.equals(explicit)
    assert not seeded.equals(default)
