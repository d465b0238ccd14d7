"""Convert prices to returns."""

from typing import Unpack

from skedast.data.panel import Panel
from skedast.errors import InputError
from skedast.io.partition_consensus import reduce_across_partitions
from skedast.io.price_returns import convert_to_returns
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.validation import validate_choice

RETURN_KINDS = ("log", "simple")


def returns(data: DataLike, kind: str = "log", *, percent: bool = False, **options: Unpack[ReadOptions]) -> Panel:
    """Convert prices to returns.

    A missing price, as on a holiday, gives a missing return, and the next return spans it. A price that is not
    positive counts as missing.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    kind : {"log", "simple"}
        log(p[t] / p[t - 1]), or p[t] / p[t - 1] - 1.
    percent : bool
        Multiply the returns by 100.
    **options
        Options of `read`.

    Returns
    -------
    Panel
        The returns.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.returns([100.0, 110.0, 99.0], "simple").values.round(6).tolist()
    [0.1, -0.1]
    """
    return _convert_to_returns(read(data, **options), "kind", kind, percent)


def apply_returns_option(panel: Panel, returns: str | None) -> Panel:
    """Return `panel`, converted to returns if `returns` names a kind."""
    return panel if returns is None else _convert_to_returns(panel, "returns", returns)


def _convert_to_returns(panel: Panel, keyword: str, kind: str, percent: bool = False) -> Panel:
    kind = validate_choice(keyword, kind, RETURN_KINDS, "return kind")
    if reduce_across_partitions("all series have negative values", lambda: bool((panel.minima < 0).all()), all):
        raise InputError(
            f"In {panel.layout.source}: prices must be positive, but {panel.format_series_names(panel.minima < 0)} has "
            "negative values. If they are returns already, use them as they are."
        )
    result = convert_to_returns(panel, kind, percent)
    if not reduce_across_partitions("any return", lambda: bool(result.observed.any()), any):
        raise InputError(f"In {panel.layout.source}: a return needs two positive prices, and no series has them.")
    return result
