"""An error names the parameter as the caller typed it, and its value."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import skedast as sk
from skedast.cli.flag_names import translate_keywords
from skedast.models.auto.model import MEMBER_NAMES

DATA = pd.DataFrame({"ds": pd.date_range("2024-01-01", periods=60), "y": np.arange(60.0) + 1, "x": np.arange(60) % 7})
CALLS = {
    "read": partial(sk.read, DATA, target="y"),
    "tidy": partial(sk.tidy, DATA, target="y"),
    "forecast": partial(sk.forecast, DATA, 1, model="naive", target="y"),
    "backtest": partial(sk.backtest, DATA, "naive", 1, target="y"),
    "effects": partial(sk.effects, DATA, target="y"),
    "impute": partial(sk.impute, DATA, target="y"),
    "resample": partial(sk.resample, DATA, target="y"),
    "split": partial(sk.split, DATA, target="y"),
    "regress": partial(sk.regress, DATA, "y", "x"),
    "GARCH": sk.GARCH,
}
COMMAND_CASES = [
    *(("read", keyword, "bad") for keyword in ("target", "id", "time", "known", "timezone", "resample", "dash")),
    *(("forecast", keyword, "bad") for keyword in ("model", "returns", "family", "levels")),
    ("read", "future", 3),
    ("read", "events", 3),
    ("tidy", "impute", "bad"),
    ("forecast", "levels", 120),
    ("forecast", "risk", 200),
    ("forecast", "threads", -7),
    ("forecast", "seed", -7),
    ("backtest", "windows", -7),
    ("backtest", "sliding", -7),
    ("backtest", "by", "bad"),
    ("effects", "draws", -7),
]
PYTHON_CASES = [
    ("impute", "method", "bad"),
    ("resample", "every", "bad"),
    ("resample", "every", "hour"),
    ("split", "count", 1000),
    ("regress", "weights", "bad"),
    ("GARCH", "errors", "bad"),
]


@pytest.mark.parametrize(("call", "keyword", "value"), COMMAND_CASES + PYTHON_CASES)
def test_error_of_invalid_argument_names_keyword_and_value(call, keyword, value):
    with pytest.raises(sk.InputError, match=f"`{keyword}[`=]") as error:
        CALLS[call](**{keyword: value})
    assert str(value) in str(error.value)
    if (call, keyword, value) in COMMAND_CASES:
        assert f"--{keyword}" in translate_keywords(str(error.value))


@pytest.mark.parametrize("model", ["trees(sample=1)", "auto(seed=-1)", "spline(method=bad)"])
def test_error_of_model_setting_names_no_flag(model):
    with pytest.raises(sk.InputError, match=r"sample|seed|method") as error:
        CALLS["forecast"](model=model)
    assert "--" not in translate_keywords(str(error.value))


def test_error_of_unknown_choice_lists_all_valid_values():
    with pytest.raises(sk.InputError) as error:
        sk.Auto(member="bad")
    assert all(repr(name) in str(error.value) for name in MEMBER_NAMES)


def test_model_repr_without_dataclass_shows_settings():
    class Plain(sk.Model):
        def __init__(self, window):
            self.window = window

        def estimate(self, panel):
            raise NotImplementedError

    assert repr(Plain(3)) == "Plain(window=3)"
