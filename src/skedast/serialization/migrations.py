"""Migrations of saved fields from each earlier file format to the next."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from skedast.core.cross_series import SampleStatistics
from skedast.core.wrappers.covariate_effects.effects import CovariateEffects
from skedast.data.time_zones import format_offset, get_native_zone, get_polars_label
from skedast.serialization.dtype_codec import EncodedTuple, encode_arrow_type, encode_frame, encode_polars_type
from skedast.serialization.shared_state_migration import migrate_fit

FORMAT_VERSION = 2

type Fields = dict[str, Any]

# Format 1 described frames and column types as tuples; format 2 stores them as Arrow IPC bytes.
FORMAT_1_POLARS_TYPES: dict[str, Any] = {
    dtype.__name__: dtype
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
        *(pl.Float32, pl.Float64, pl.Decimal, pl.Boolean, pl.Date, pl.Time, pl.Datetime, pl.Duration),
        *(pl.String, pl.Categorical, pl.Enum, pl.Binary),
    )
}


def _parse_polars_type(name: str, *parameters: Any) -> pl.DataType:
    return FORMAT_1_POLARS_TYPES[name](*parameters)


def _parse_frame(columns: EncodedTuple) -> pl.DataFrame:
    parsed = []
    for name, type_parts, values in columns:
        dtype = _parse_polars_type(*type_parts)
        column = pl.Series(name, values, pl.String if isinstance(values, tuple) else None)
        parsed.append(column.str.decode("hex") if dtype == pl.Binary else column.cast(dtype))
    return pl.DataFrame(parsed or None)


def _parse_arrow_type(kind: str, *parts: Any) -> Any:
    import pyarrow

    if kind == "dictionary":
        return pyarrow.dictionary(_parse_arrow_type(*parts[0]), _parse_arrow_type(*parts[1]), parts[2])
    if parts == ("extension<arrow.uuid>",):
        return pyarrow.uuid()
    factories = {"timestamp": pyarrow.timestamp, "decimal": pyarrow.decimal128}
    return factories.get(kind, pyarrow.type_for_alias)(*parts)


def _migrate_pandas_type(kind: str, *parts: Any) -> EncodedTuple:
    if kind == "zoned" and not isinstance(parts[1], str):  # seconds ahead of UTC
        return kind, parts[0], format_offset(int(parts[1])) if parts[1] else "UTC"
    if kind == "category":
        return kind, encode_frame(_parse_frame(parts[:1])), _migrate_pandas_type(*parts[1]), parts[2]
    return (kind, encode_arrow_type(_parse_arrow_type(*parts))) if kind == "arrow" else (kind, *parts)


def _migrate_style(library: str, dtypes: dict[str, EncodedTuple]) -> EncodedTuple:
    if not find_spec("pyarrow"):
        return "polars", {}
    if library == "pandas":
        return library, {name: _migrate_pandas_type(*parts) for name, parts in dtypes.items()}
    return library, {name: encode_arrow_type(_parse_arrow_type(*parts)) for name, parts in dtypes.items()}


def _migrate_auto_shared_state(values: Fields) -> Fields:
    from skedast.models.auto.network.prior import read_prior  # other models' fits do not need this import

    columns = dict(values["columns"])
    del columns["coherence"]  # a copy of the field of that name
    added = dict.fromkeys(["reference", "direct", "events"]) | FORMAT_1_TAILS
    # Format 1 stored error correlations, not response parameters, so any series that is estimated again is backtested.
    added |= {
        "total_network": read_prior(None).totals,
        "coherence": SampleStatistics(np.zeros(0, np.uint64), np.zeros((0, 3))),
    }
    return values | {"error_sums": columns.pop("records"), "columns": columns} | added


def _migrate_auto_network(values: Fields) -> Fields:
    """Give zero weights to the 3 directions and 23 other inputs that format 2 added to the 32 and 69 of format 1."""
    inputs, gates = [32] * 3 + [32 + 69] * 23, [32] * 3
    return values | {
        "first": np.insert(values["first"], inputs, 0, axis=0),
        "last": np.insert(values["last"], gates, 0, axis=1),
        "direct": np.insert(np.insert(values["direct"], inputs, 0, axis=0), gates, 0, axis=1),
        "last_bias": np.insert(values["last_bias"], gates, 0),
    }


def _migrate_covariate_scaling(values: Fields) -> Fields:
    """Format 1 gave every covariate the same terms, and evaluated them at any future value."""
    count = len(values["names"])
    return values | {
        "has_raw_term": np.zeros(count, bool),
        "importance_ranks": np.zeros(count, np.int64),
        "range_margin": np.inf,
        "linear_form_margin": np.inf,
    }


def _migrate_panel_zone(fields: Fields) -> Fields:
    """Format 1 kept times with a fixed offset as clock times; only the caller's dtype had the offset."""
    calendar, layout = fields["calendar"], fields["layout"]
    zone = get_native_zone(layout.frame_schema.dtypes.get(layout.time))
    if zone is None or calendar.zone or not isinstance(calendar.dtype, pl.Datetime):
        return fields
    dtype = pl.Datetime(calendar.dtype.time_unit, get_polars_label(zone))
    return fields | {"calendar": replace(calendar, dtype=dtype, zone=zone)}


FORMAT_1_TAILS = {"tail_inflation": 0.016}
NO_EFFECT_UNCERTAINTY: Fields = {"effect_uncertainty": None, "form_uncertainty": None}


def _migrate_covariate_estimate(values: Fields) -> Fields:
    effects = CovariateEffects(**vars(values["effects"]), is_multiplicative=values["multiplies"])
    return {"estimate": values["estimate"], "effects": effects} | NO_EFFECT_UNCERTAINTY


# By format and type name: a function from the fields in that format to the fields in the next.
# Renames are applied after it.
MIGRATIONS: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    1: {
        "frame": lambda old: {"value": encode_frame(_parse_frame(old["value"]))},
        "dtype": lambda old: {"value": encode_polars_type(_parse_polars_type(*old["value"]))},
        "covariate": lambda old: old | {"sign": 0},
        "calendar": lambda old: old | {"zone": None},
        "reading-rules": lambda old: old | {"resampling": None, "update_aggregation": None, "stockouts": None},
        "panel": lambda old: _migrate_panel_zone(old) | {"ceiling": np.inf},
        "style": lambda old: {"value": _migrate_style(*old["value"])},
        "fit": migrate_fit,
        "covariate-estimate": _migrate_covariate_estimate,
        "auto-scaling": _migrate_covariate_scaling,
        "auto-pooled": lambda old: old | {"mixture_weights": np.zeros((0, 3)), "uncertainty_weight": 0.0},
        "auto-estimate": lambda old: (
            old | dict.fromkeys(["reference", "direct", "response_curves", "events"]) | FORMAT_1_TAILS
        ),
        "auto-network": _migrate_auto_network,
        "auto-reader": lambda old: old | {"min_spike_score": np.inf, "averages_static_forecasts": False},
        "lifted-estimate": lambda old: {"estimate": old["estimate"], "effects": old["effects"]} | NO_EFFECT_UNCERTAINTY,
        "learned-scale": lambda old: old | dict.fromkeys(["outlier_threshold", "max_log_error"], np.inf),
        "lifts-prior": lambda old: old | {"mean_variance": 0 * old["mean"]},
        "regression-estimate": lambda old: old | {"shrinks_effects": False},
        "additive-series": lambda old: old | {"has_effect_correlations": False, "form_weights": {}},
        **dict.fromkeys(["ets", "theta", "arima", "stl"], lambda old: old | {"calibrate": False}),
        "arima-estimate": lambda old: old | {"effect_uncertainty": None},
        "auto-learned": _migrate_auto_shared_state,
        "running-fit": lambda old: migrate_fit(old) | {"batch_digests": ()},
    }
}


@cache
def load_renames(version: int) -> dict[str, Any]:
    """Return, by type name in format `version`, its `type` and renamed `fields` in the next format."""
    return json.loads(Path(__file__).with_name(f"format_{version}_renames.json").read_bytes())


def migrate_object(name: str, values: Fields, version: int) -> tuple[str, Fields]:
    """Return the current type name and fields of an object that was saved in format `version`."""
    for step in range(version, FORMAT_VERSION):
        if migration := MIGRATIONS[step].get(name):
            values = migration(values)
        if renames := load_renames(step).get(name):
            name = renames["type"]
            values = {renames["fields"].get(key, key): value for key, value in values.items()}
    return name, values
