"""Forecasts, as whole distributions, for time series whose variance changes."""

import lazy_loader

from skedast.numerics import fork_guard as _fork_guard  # noqa: F401 (registers its handlers before any fork)

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that `skedast --help` need not wait for numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
