"""Build the basis blocks of the formulas that one series has enough data for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skedast.data.covariates import MAX_CATEGORIES, encode_covariates
from skedast.data.panel import Panel
from skedast.errors import MAX_LISTED_NAMES, InputError, format_count, format_names, make_unknown_name_error
from skedast.io.alignment.reindexing import MAX_VALUE_COUNT
from skedast.models.additive.bases import AdditiveInputs, BasisBlock, build_design_columns, repeat_per_column
from skedast.models.additive.formula import AdditiveTerm, parse_formula
from skedast.models.regression.model import DEFAULT_HARMONICS, MIN_CYCLES
from skedast.numerics.arrays import FloatArray

INTERCEPT_BLOCK = BasisBlock("constant", "level")
MIN_OBSERVATIONS_PER_SEGMENT, TREND_SEGMENTS, CURVE_SEGMENTS = 8, 24, 8
DISPERSION_HARMONICS = 6
# By default the dispersion has a trend from this many observations, and a season from this many cycles.
MIN_OBSERVATIONS_FOR_DISPERSION, MIN_CYCLES_FOR_DISPERSION = 60, 12
MIN_BINARY_SCALE = 0.25  # of the range; scaling by a rare event's std would make its prior far too wide
COLLINEARITY_TOLERANCE = 1e-9  # the fraction of a column's variance that the others do not explain
MAX_COLUMNS = 2_000


class ResolvedFormulas(NamedTuple):
    mean: tuple[AdditiveTerm, ...]
    dispersion: tuple[AdditiveTerm, ...] | None  # None selects the terms by each series' length
    sources: dict[str, tuple[str, ...]]  # the names of each covariate's encoded columns


class AdditiveDesign(NamedTuple):
    mean: tuple[BasisBlock, ...]
    dispersion: tuple[BasisBlock, ...]
    dropped_terms: tuple[tuple[str, str], ...] = ()  # (covariate term, reason)
    is_season_dropped: bool = False


def resolve_formulas(
    panel: Panel, mean: str | None, dispersion: str | None, uses_splines: bool = False
) -> ResolvedFormulas:
    """Parse the formulas. Other covariates are added to the mean, unless `mean` is set and `dispersion` has them."""
    covariates = {covariate.name.casefold(): covariate for covariate in panel.covariates}

    def resolve_terms(text: str, predictor: str) -> tuple[AdditiveTerm, ...]:
        terms = []
        for term in parse_formula(text, predictor):
            if term.kind == "season" and not term.period:
                terms += [replace(term, period=period) for period in panel.seasons]
                continue
            if term.column:
                if (covariate := covariates.get(term.column.casefold())) is None:
                    error = make_unknown_name_error(
                        "covariate",
                        term.column,
                        [column.name for column in panel.covariates],
                        max_count=MAX_LISTED_NAMES,
                    )
                    raise InputError(f"In the {predictor} formula: {error} Name the column with `known`.")
                if term.kind == "spline" and covariate.kind != "numeric":
                    raise InputError(f"spline() needs numbers, but {covariate.name!r} is not numeric. Remove spline().")
                kind = term.kind if covariate.kind == "numeric" else "covariate"
                term = replace(term, kind=kind, column=covariate.name)
            terms.append(term)
        return tuple(sorted(terms, key=lambda term: (bool(term.column), term.period)))

    mean_terms = resolve_terms("trend + season" if mean is None else mean, "mean")
    dispersion_terms = None if dispersion is None else resolve_terms(dispersion, "dispersion")
    formula_columns = {term.column for term in mean_terms + (dispersion_terms or ()) * (mean is not None)}
    kind = "spline" if uses_splines else "covariate"  # a term with two values gets no curve
    mean_terms += tuple(
        AdditiveTerm(kind, column.name) for column in panel.covariates if column.name not in formula_columns
    )
    sources = {column.name: tuple(encode_covariates((column,), np.zeros((1, 0)))) for column in panel.covariates}
    return ResolvedFormulas(mean_terms, dispersion_terms, sources)


def build_design(formulas: ResolvedFormulas, inputs: AdditiveInputs) -> AdditiveDesign:
    """Build the blocks for `inputs`, which must hold only the observed steps."""
    count, terms = len(inputs.steps), formulas.dispersion
    if terms is None:
        seasons = [term for term in formulas.mean if 0 < MIN_CYCLES_FOR_DISPERSION * term.period <= count]
        terms = (AdditiveTerm("trend"), *(replace(term, basis_size=None) for term in seasons[:1]))
        terms = terms if count >= MIN_OBSERVATIONS_FOR_DISPERSION else ()
    mean = _BasisBlockBuilder(formulas.mean, formulas.sources, inputs, TREND_SEGMENTS, DEFAULT_HARMONICS)
    dispersion = _BasisBlockBuilder(terms, formulas.sources, inputs, CURVE_SEGMENTS, DISPERSION_HARMONICS)
    return AdditiveDesign(
        tuple(mean.blocks),
        tuple(dispersion.blocks),
        tuple((dispersion.dropped_terms | mean.dropped_terms).items()),
        mean.is_season_dropped or dispersion.is_season_dropped,
    )


class _BasisBlockBuilder:
    def __init__(
        self,
        terms: tuple[AdditiveTerm, ...],
        sources: dict[str, tuple[str, ...]],
        inputs: AdditiveInputs,
        segment_count: int,
        harmonics: int,
    ) -> None:
        self._inputs, self.blocks, self.is_season_dropped = inputs, [INTERCEPT_BLOCK], False
        self.dropped_terms: dict[str, str] = {}
        for term in terms:
            if term.kind == "trend":
                self._add_trend(
                    term.basis_size or min(len(inputs.steps) // MIN_OBSERVATIONS_PER_SEGMENT, segment_count)
                )
            elif term.kind == "season":
                self._add_season(term, term.basis_size or harmonics)
            for source in sources.get(term.column, ()):
                self._add_covariate(term, source)
        width = sum(block.column_count for block in self.blocks)
        if width > MAX_COLUMNS or width * len(inputs.steps) > MAX_VALUE_COUNT:
            raise InputError(
                f"{format_count(width, 'coefficient')} for {format_count(len(inputs.steps), 'value')} are too many; "
                f"the limits are {MAX_COLUMNS:,}, and {MAX_VALUE_COUNT:,} for their product. Use fewer terms."
            )
        if any(block.source for block in self.blocks):
            self._drop_collinear_terms()

    def _add_trend(self, segment_count: int) -> None:
        steps = self._inputs.steps
        line = BasisBlock(
            "line", "trend", "", 1, float(steps.mean()), float(steps.std()), int(steps[0]), int(steps[-1])
        )
        self.blocks += (
            [line, replace(line, kind="curve", column_count=segment_count + 1)] if segment_count > 1 else [line]
        )

    def _add_season(self, term: AdditiveTerm, max_harmonics: int) -> None:
        if np.ptp(self._inputs.steps) + 1 < MIN_CYCLES * term.period:
            self.is_season_dropped = True
            return
        used_frequencies = {round(k / block.scale, 12) for block in self.blocks for k in block.harmonics}
        candidates = range(1, min(int(term.period // 2), max_harmonics + len(used_frequencies)) + 1)
        if harmonics := tuple(k for k in candidates if round(k / term.period, 12) not in used_frequencies)[
            :max_harmonics
        ]:
            width = 2 * len(harmonics) - (2 * harmonics[-1] == term.period)  # that sine is always zero
            self.blocks.append(
                BasisBlock("season", term.name, column_count=width, scale=term.period, harmonics=harmonics)
            )

    def _add_covariate(self, term: AdditiveTerm, source: str) -> None:
        values: FloatArray = self._inputs.covariates[source]
        values = values[~np.isnan(values)]
        if len(levels := np.unique(values)) < 2:
            self.dropped_terms[source] = "is constant"
            return
        low, high, mean = float(levels[0]), float(levels[-1]), float(values.mean())
        if term.kind == "category":
            if len(levels) > MAX_CATEGORIES:
                raise InputError(
                    f"{source!r} has {len(levels):,} values; category() takes at most {MAX_CATEGORIES}. Group them."
                )
            self.blocks += [
                BasisBlock("level", term.name, source, 1, low, float(level), fill_value=low) for level in levels[1:]
            ]
            return
        scale = (high - low) * float(np.std((values - low) / (high - low)))
        scale = max(scale, MIN_BINARY_SCALE * (high - low)) if len(levels) == 2 else scale
        kind = "switch" if levels.tolist() == [0, 1] else "line"
        line = BasisBlock(kind, term.name, source, 1, mean if low else 0.0, scale, low, high, mean)
        self.blocks.append(line)
        segment_count = term.basis_size or min(len(values) // MIN_OBSERVATIONS_PER_SEGMENT, CURVE_SEGMENTS)
        if term.kind == "spline" and len(levels) > 2 and segment_count:
            self.blocks.append(replace(line, kind="curve", column_count=segment_count + 1))

    def _drop_collinear_terms(self) -> None:
        """Drop each covariate that earlier columns reproduce.

        Seasons count only if there are at least two observations per column.
        """
        blocks = tuple(block for block in self.blocks[1:] if block.kind != "curve")
        if 2 * sum(block.column_count for block in blocks) > len(self._inputs.steps):
            blocks = tuple(block for block in blocks if block.kind != "season")
        columns = build_design_columns(blocks, self._inputs)
        columns -= columns.mean(axis=1, keepdims=True)
        columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-9)
        gram, block_indices = columns @ columns.T, repeat_per_column(blocks, range(len(blocks))).astype(int)
        retained: list[int] = []
        for index, block in enumerate(blocks[block_index] for block_index in block_indices):
            if block.source and retained:
                coefficients = np.linalg.solve(
                    gram[np.ix_(retained, retained)] + 1e-12 * np.eye(len(retained)), gram[retained, index]
                )
                if 1 - coefficients @ gram[retained, index] < COLLINEARITY_TOLERANCE:
                    others = (
                        blocks[block_indices[retained[i]]].term for i in np.flatnonzero(np.abs(coefficients) > 1e-3)
                    )
                    self.dropped_terms[block.label] = f"is collinear with {format_names(dict.fromkeys(others))}"
                    self.blocks = [other for other in self.blocks if other.label != block.label or not other.source]
                    continue
            retained.append(index)
