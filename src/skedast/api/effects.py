"""`effects`: estimate the effect of each covariate."""

from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any, Unpack

from skedast.analysis.effect_results import Effects, SeriesInference
from skedast.core.model import Model
from skedast.core.registry import build_model
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH, compute_data_flags, mask_invalid_series
from skedast.distributions.interval_levels import DEFAULT_LEVELS, LevelsLike, validate_levels
from skedast.errors import InputError
from skedast.io.files.writing import PathLike, get_input_paths, validate_output_paths, write_tables
from skedast.io.holidays import EVENT_COLUMN, HOLIDAY_COLUMN
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.models.additive.density import Priors
from skedast.models.additive.formula import parse_formula
from skedast.models.additive.model import AdditiveModel
from skedast.numerics.threads import use_threads


def effects(
    data: DataLike,
    *,
    mean: str | None = None,
    dispersion: str | None = None,
    model: str | Model = "spline",
    family: str | None = None,
    method: str | None = None,
    priors: Priors | dict[str, float] | str | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    levels: LevelsLike = DEFAULT_LEVELS,
    output: PathLike | None = None,
    report: PathLike | None = None,
    components: PathLike | None = None,
    summary: PathLike | None = None,
    threads: int | None = None,
    seed: int | None = None,
    **options: Unpack[ReadOptions],
) -> Effects:
    """Estimate the effect of each covariate on each series' mean, with a model of the dispersion.

    Parameters
    ----------
    data : path, DataFrame, array or Panel
        The series, in any form that `read` accepts.
    mean, dispersion : str, optional
        Formulas such as "trend + season(7) + spend". Columns that they name are read as covariates.
    model : {"spline", "bart"}, Spline or BART
        The model. The formulas, `seed` and the next six arguments override its settings.
    family : {"normal", "student", "poisson", "negbin", "gamma"}, optional
        Distribution of the values. By default, selected per series.
    method : {"laplace", "nuts"}, optional
        Inference method of the spline model.
    priors : Priors, dict or str, optional
        Prior scales.
    chains, warmup, draws : int, optional
        Number of MCMC chains, and of warm-up iterations and draws per chain.
    levels : float or sequence of float
        Interval levels, in percent.
    output, components, summary : path, optional
        .csv, .parquet or .xlsx files for the effects, the components and the fit summary.
    report : path, optional
        An .html file for the report.
    threads : int, optional
        Number of threads. By default, all cores.
    seed : int, optional
        Random seed.
    **options
        Options of `read`.

    Returns
    -------
    Effects
        Effects, components and calibration.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> import polars as pl
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> data = pl.DataFrame({"t": range(200), "x": x, "y": 3 * x + 0.1 * noise})
    >>> round(sk.effects(data, time="t", target="y", mean="x").to_polars()["estimate"][0], 1)
    3.0
    """
    settings = {"mean": mean, "dispersion": dispersion, "family": family, "method": method, "priors": priors}
    sampler_settings = {"chains": chains, "warmup": warmup, "draws": draws, "seed": seed}
    instance, levels = _configure_model(model, settings | sampler_settings), validate_levels(levels)
    validate_output_paths([output, components, summary], inputs=get_input_paths(data, options), report=report)
    panel = _read_with_formula_columns(data, instance, options)
    with use_threads(threads):
        results = instance.fit_each_series(mask_invalid_series(panel), SeriesInference.from_problem, is_forecast=False)
    _validate_series_results(panel, results)
    result = Effects(instance, mask_invalid_series(panel), tuple(results), compute_data_flags(panel), levels)
    write_tables(
        (output, result.to_polars),
        (components, result.build_component_table),
        (summary, result.build_summary_table),
        zone=panel.calendar.zone,
    )
    if report is not None:
        result.report(report)
    return result


def _configure_model(model: str | Model, settings: dict[str, Any]) -> AdditiveModel:
    instance = build_model(model)
    if not isinstance(instance, AdditiveModel):
        raise InputError(f"`model` must be spline or bart, got {model!r}.")
    overrides = {name: value for name, value in settings.items() if value is not None}
    if unsupported := overrides.keys() - {field.name for field in fields(instance)}:
        raise InputError(f"The model {instance.name} has no setting {unsupported.pop()!r}. Remove it.")
    return replace(instance, **overrides)


def _read_with_formula_columns(data: DataLike, model: AdditiveModel, options: ReadOptions) -> Panel:
    """Read `data`, with the columns in the formulas of `model` as known covariates."""
    formula_columns = [
        term.column for text in (model.mean, model.dispersion) if text for term in parse_formula(text) if term.column
    ]
    if isinstance(data, Panel) or not formula_columns:
        return read(data, **options)
    by_role = {role: _parse_column_names(options.get(role)) for role in ("known", "past", "target")}
    if targets := [name for name in formula_columns if name.casefold() in map(str.casefold, by_role["target"])]:
        raise InputError(f"{targets[0]!r} is the target, so it cannot be a term of a formula. Remove it.")
    declared = {name.casefold() for name in by_role["known"] + by_role["past"]}
    declared |= {
        name for name, role in ((HOLIDAY_COLUMN, "holidays"), (EVENT_COLUMN, "events")) if options.get(role) is not None
    }
    added = {name.casefold(): name for name in formula_columns if name.casefold() not in declared}
    options["known"] = [*by_role["known"], *added.values()]
    try:
        return read(data, **options)
    except InputError as error:
        for name in formula_columns:
            if f"Unknown column {name!r}" in str(error) and (matches := get_close_matches(name, ["trend", "season"])):
                raise InputError(f"{error} Did you mean {matches[0]!r}?") from None
        raise


def _parse_column_names(names: Any) -> list[str]:
    items = [] if names is None else names.split(",") if isinstance(names, str) else names
    return [str(name).strip() for name in (items if hasattr(items, "__iter__") else [items]) if str(name).strip()]


def _validate_series_results(panel: Panel, results: list[SeriesInference | None]) -> None:
    """Raise InputError for a problem that affects every series. Other problems are reported as a status."""
    fitted = [result for result in results if result is not None]
    if not fitted:
        raise InputError(
            f"In {panel.layout.source}: effects require more than {MAX_SHORT_SERIES_LENGTH} values that are not all "
            "equal, with a magnitude between 1e-100 and 1e100. Check `target`."
        )
    columns = {covariate.name for covariate in panel.covariates if not covariate.events}
    for label, reason in fitted[0].dropped_terms.items():
        is_named = label in columns or (label.partition("=")[0] in columns and "collinear" in reason)
        if is_named and all(label in result.dropped_terms for result in fitted):
            raise InputError(
                f"The covariate {label!r} {reason}{' in every series' * (len(panel) > 1)}, so its effect "
                "cannot be estimated. Remove it from the formulas and from `known`."
            )
