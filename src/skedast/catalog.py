"""The names of the built-in models, variance models and transforms, each with its exported class name.

This module imports no class until `load_class` is called, so that `skedast --help` can use it.
"""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

_STUB_SOURCE = Path(__file__).with_name("__init__.pyi").read_text(encoding="utf-8")
_NON_MODEL_EXPORTS = {"Priors"}

# A model is registered by its line in __init__.pyi, which type checkers need in any case.
MODEL_MODULES = {
    class_name: module
    for module, class_name in re.findall(r"^from \.(models\.[\w.]+) import \W*(\w+)", _STUB_SOURCE, re.MULTILINE)
    if class_name not in _NON_MODEL_EXPORTS
}
VARIANCES = {
    "constant": "ConstantVariance",
    "ewma": "EWMA",
    "arch": "ARCH",
    "garch": "GARCH",
    "gjr": "GJR",
    "egarch": "EGARCH",
    "regression": "VarianceRegression",
}
TRANSFORMS = {
    "log": "Log",
    "sqrt": "Sqrt",
    "cbrt": "Cbrt",
    "boxcox": "BoxCox",
    "yeojohnson": "YeoJohnson",
    "volatility": "VolatilityScale",
    "diff": "Difference",
    "seasonal-diff": "SeasonalDifference",
}
MEAN_MODELS = dict(sorted((re.sub("(?<=[a-z])(?=[A-Z])", "-", name).lower(), name) for name in MODEL_MODULES))
# These variance models also stand alone, on a constant mean.
MODELS = MEAN_MODELS | {name: VARIANCES[name] for name in ("ewma", "arch", "garch", "gjr", "egarch")}


def load_class(class_name: str) -> Any:
    return getattr(import_module("skedast"), class_name)
