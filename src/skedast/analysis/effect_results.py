"""`Effects`: covariate effects, components and calibration of a fitted additive model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from skedast.data.covariates import encode_covariates
from skedast.data.frames import Frame, format_frame
from skedast.data.origins import compute_floors, get_latest_origins
from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays
from skedast.data.report_mixin import ReportMixin
from skedast.data.status import Flag, build_status_columns, format_status_messages
from skedast.distributions.families import FAMILIES
from skedast.distributions.interval_levels import (
    LevelsLike,
    get_interval_column_names,
    levels_to_probabilities,
    validate_levels,
)
from skedast.errors import MAX_LISTED_NAMES, InputError, format_names, make_unknown_name_error
from skedast.models.additive import components as summaries
from skedast.models.additive.bases import build_history_inputs, repeat_per_column
from skedast.models.additive.inference import AdditiveProblem, InferenceResult
from skedast.models.additive.model import AdditiveModel
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import limit_blas_threads
from skedast.validation import validate_integer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GRID_POINTS, MAX_CALIBRATION_PERIODS = 20, 1_000
INFLATION_NOTE_THRESHOLD = 1.1
type RowBatches = Iterator[tuple[ColumnArrays, IntArray | None]]  # columns, and the time step of each row


class SeriesInference(NamedTuple):
    inference: InferenceResult
    dropped_terms: dict[str, str]

    @staticmethod
    def from_problem(problem: AdditiveProblem, inference: InferenceResult) -> SeriesInference:
        return SeriesInference(inference, dict(problem.design.dropped_terms))


@dataclass(frozen=True, eq=False, repr=False)
class Effects(ReportMixin):
    """The result of `effects`.

    Tables start with the series ids, and use the DataFrame library of the input.

    Attributes
    ----------
    model : Spline or BART
        The model, with its settings.
    panel : Panel
        The data.
    levels : tuple of float
        Default interval levels, in percent.
    notes : tuple of str
        Messages about the data and the fit.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> import polars as pl
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> data = pl.DataFrame({"t": range(200), "x": x, "y": 3 * x + 0.1 * noise})
    >>> result = sk.effects(data, time="t", target="y", mean="x")
    >>> result.calibration(periods=2)["count"].to_list()
    [200, 100, 100]
    """

    model: AdditiveModel
    panel: Panel
    series_results: tuple[SeriesInference | None, ...]
    data_flags: IntArray
    levels: tuple[float, ...]

    def to_frame(self, levels: LevelsLike | None = None) -> Frame:
        """Return the average change in the mean per unit of each covariate term.

        Parameters
        ----------
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.

        Returns
        -------
        DataFrame
            A row per series and `term`, with `estimate`, interval bounds, `acts` and `status`.
        """
        return self.panel.to_native_frame(self.to_polars(levels))

    def to_polars(self, levels: LevelsLike | None = None) -> pl.DataFrame:
        """Return the table of `to_frame` in Polars.

        Parameters
        ----------
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.

        Returns
        -------
        polars.DataFrame
        """
        names, probabilities = self._resolve_bounds(levels)
        labels = list(dict.fromkeys(effect.label for fit in self._inferences.values() for effect in fit.effects))
        series_indices = np.repeat(np.arange(len(self.panel)), len(labels))
        statistics, role_labels = np.full((len(names) + 1, len(series_indices)), np.nan), [""] * len(series_indices)
        for series, fit in self._inferences.items():
            blocks = fit.posterior.mean_blocks
            roles = dict(
                zip(repeat_per_column(blocks, [block.label for block in blocks]), fit.posterior.roles, strict=True)
            )
            for effect in fit.effects:
                row = series * len(labels) + labels.index(effect.label)
                statistics[:, row] = np.append(effect.estimate, effect.compute_quantiles(probabilities))
                role_labels[row] = summaries.ROLE_LABELS[roles[effect.label]]
        columns: ColumnArrays = {"term": pl.Series(labels * len(self.panel), dtype=pl.String)}
        columns |= dict(zip(["estimate", *names], statistics, strict=True))
        columns |= {
            "acts": pl.Series(role_labels, dtype=pl.String),
            "status": build_status_columns(self.flags)["status"][series_indices],
        }
        return self.panel.prepend_ids(columns, series_indices)

    def summary(self) -> Frame:
        """Return the family, log-likelihood, sampler diagnostics and status of each fit.

        Returns
        -------
        DataFrame
            A row per series.
        """
        return self.panel.to_native_frame(self.build_summary_table())

    def build_summary_table(self) -> pl.DataFrame:
        """Return the table of `summary` in Polars.

        Returns
        -------
        polars.DataFrame
        """
        fits = [self._inferences.get(series) for series in range(len(self.panel))]
        columns: ColumnArrays = {"family": [fit and FAMILIES[fit.posterior.link.family] for fit in fits]}
        columns["log_likelihood"] = [fit and fit.log_likelihood for fit in fits]
        for name in dict.fromkeys(name for fit in self._inferences.values() for name in fit.statistics):
            columns[name] = [fit and fit.statistics.get(name) for fit in fits]
        columns["widening"] = [fit and _find_max_std_inflation(fit) for fit in fits]
        return self.panel.prepend_ids(columns | build_status_columns(self.flags))

    def components(self, levels: LevelsLike | None = None) -> Frame:
        """Return the posterior median and intervals of each component.

        Parameters
        ----------
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.

        Returns
        -------
        DataFrame
            A row per series, `component` and time. A component that `acts` by multiplying is a factor.
        """
        return self.panel.to_native_frame(self.build_component_table(levels))

    def build_component_table(self, levels: LevelsLike | None = None, series: int | None = None) -> pl.DataFrame:
        """Return the table of `components` in Polars.

        Parameters
        ----------
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.
        series : int, optional
            Index of one series. By default, all series.

        Returns
        -------
        polars.DataFrame
        """
        names, probabilities = self._resolve_bounds(levels)

        def build_rows(index: int, inference: InferenceResult) -> RowBatches:
            inputs, _ = build_history_inputs(self.panel, index)
            posterior = inference.posterior.sample_draws(seed=self.model.seed)
            quantiles = summaries.compute_component_quantiles(posterior, inputs, np.append(0.5, probabilities))
            for (name, role_label), values in quantiles.items():
                labels = {"component": [name] * len(inputs.steps), "acts": [role_label] * len(inputs.steps)}
                yield labels | dict(zip(["estimate", *names], values, strict=True)), inputs.steps

        return self._concat_series_rows(build_rows, series)

    def fitted(self, levels: LevelsLike | None = None) -> Frame:
        """Return the in-sample posterior predictive distribution.

        Parameters
        ----------
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.

        Returns
        -------
        DataFrame
            Each value with its `mean`, interval bounds and probability integral transform `pit`.
        """

        def build_rows(index: int, _: InferenceResult) -> RowBatches:
            columns = self.band(index, levels)
            yield (
                {self.panel.value_name: build_history_inputs(self.panel, index)[1]} | columns,
                np.arange(len(columns["pit"])),
            )

        return self.panel.to_native_frame(self._concat_series_rows(build_rows))

    def band(self, series: int, levels: LevelsLike | None = None) -> dict[str, FloatArray]:
        """Return the columns of `fitted` for one series.

        Parameters
        ----------
        series : int
            Index of the series.
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.

        Returns
        -------
        dict of str to ndarray
        """
        (names, probabilities), posterior = self._resolve_bounds(levels), self.get_inference(series).posterior
        mean, bounds, pit = summaries.compute_posterior_predictive(
            posterior, *build_history_inputs(self.panel, series), probabilities, self.model.seed
        )
        return {"mean": mean, **dict(zip(names, np.maximum(bounds, self._floors[series]), strict=True)), "pit": pit}

    def calibration(self, periods: int = 4, levels: LevelsLike | None = None) -> Frame:
        """Return the fraction of values outside each predictive interval.

        Parameters
        ----------
        periods : int
            Number of equal periods to divide the history into.
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.

        Returns
        -------
        DataFrame
            A row for the full history and one per period. Intervals for counts have integer bounds and so
            overcover; the `pit_outside` columns are free of that bias.
        """
        periods = validate_integer("periods", periods, 1, MAX_CALIBRATION_PERIODS)
        levels = self._resolve_levels(levels)

        def build_rows(index: int, _: InferenceResult) -> RowBatches:
            band, y = self.band(index, levels), build_history_inputs(self.panel, index)[1]
            steps = np.flatnonzero(~np.isnan(y))
            spans = [steps, *np.array_split(steps, min(periods, len(steps)))]
            columns: ColumnArrays = {"period": ["all", *map(str, range(1, len(spans)))]}
            for name, end in (("first", 0), ("last", -1)):
                columns[name] = self.panel.calendar.times(
                    self.panel.starts[index] + np.array([span[end] for span in spans])
                )
            columns["count"] = [len(span) for span in spans]
            for level in levels:
                lower, upper = get_interval_column_names(level)
                is_outside = (y < band[lower]) | (y > band[upper])
                for name, mask in (("outside", is_outside), ("pit_outside", np.abs(band["pit"] - 0.5) > level / 200)):
                    columns[f"{name}_{level:.15g}"] = [float(mask[span].mean()) for span in spans]
            yield columns, None

        return self.panel.to_native_frame(self._concat_series_rows(build_rows))

    def partial_dependence(self, covariate: str, levels: LevelsLike | None = None) -> Frame:
        """Return the posterior mean, averaged over the history, with a covariate held at each of several values.

        Parameters
        ----------
        covariate : str
            Name of the covariate.
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.

        Returns
        -------
        DataFrame
            A row per series and `value`, with `estimate` and interval bounds.
        """
        return self.panel.to_native_frame(self.build_dependence_table(covariate, levels))

    def build_dependence_table(
        self, covariate: str, levels: LevelsLike | None = None, series: int | None = None
    ) -> pl.DataFrame:
        """Return the table of `partial_dependence` in Polars.

        Parameters
        ----------
        covariate : str
            Name of the covariate.
        levels : float or sequence of float, optional
            Interval levels, in percent. By default, those passed to `effects`.
        series : int, optional
            Index of one series. By default, all series.

        Returns
        -------
        polars.DataFrame
        """
        indices = {column.name: i for i, column in enumerate(self.panel.covariates)}
        if covariate not in indices:
            raise make_unknown_name_error("covariate", covariate, indices, max_count=MAX_LISTED_NAMES)
        (names, probabilities), selected = self._resolve_bounds(levels), self.panel.covariates[indices[covariate]]

        def build_rows(index: int, inference: InferenceResult) -> RowBatches:
            values = self.panel.covariate_values[indices[covariate], slice(*self.panel.offsets[index : index + 2])]
            grid = np.unique(values[~np.isnan(values)])
            if not len(grid):
                grid = np.zeros(1)
            elif selected.kind == "numeric" and len(grid) > MAX_GRID_POINTS:
                grid = np.unique(np.quantile(grid, np.linspace(0, 1, MAX_GRID_POINTS), method="nearest"))
            terms = encode_covariates((selected,), grid[None])
            scenarios = [{name: column[i] for name, column in terms.items()} for i in range(len(grid))]
            posterior = inference.posterior.sample_draws(seed=self.model.seed)
            means = summaries.compute_partial_dependence(
                posterior, build_history_inputs(self.panel, index)[0], scenarios
            )
            bounds = dict(zip(names, np.quantile(means, probabilities, axis=1), strict=True))
            yield {"value": selected.decode(grid), "estimate": means.mean(axis=1)} | bounds, None

        return self._concat_series_rows(build_rows, series)

    def importances(self) -> Frame:
        """Return the permutation importance of each variable.

        Returns
        -------
        DataFrame
            Each `variable`'s fraction of the total change in the `mean` and in the `dispersion`.
        """
        sources = {
            covariate.name: tuple(encode_covariates((covariate,), np.zeros((1, 0))))
            for covariate in self.panel.covariates
        }

        def build_rows(index: int, inference: InferenceResult) -> RowBatches:
            posterior = inference.posterior.sample_draws(seed=self.model.seed)
            importances = summaries.compute_permutation_importances(
                posterior, build_history_inputs(self.panel, index)[0], sources, self.model.seed
            )
            changes = np.array([*importances.values()])
            fractions = changes / np.maximum(changes.sum(axis=0), 1e-20)
            yield {"variable": list(importances), "mean": fractions[:, 0], "dispersion": fractions[:, 1]}, None

        return self.panel.to_native_frame(self._concat_series_rows(build_rows))

    def to_arviz(self, series: Any = None) -> Any:
        """Export the MCMC chains of one series. Effect draws are not inflated for residual autocorrelation.

        Parameters
        ----------
        series : optional
            Id of the series. By default, the first that was fitted.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            Depending on the version of ArviZ.
        """
        inference = self.get_inference(self.resolve_series_index(series))
        if not inference.traces:
            raise InputError('The Laplace approximation has no chains. Fit with `method="nuts"`.')
        try:
            import arviz
        except ImportError:
            raise InputError('to_arviz requires ArviZ. Install it with: pip install "skedast[mcmc]".') from None
        groups: ColumnArrays = {"posterior": inference.traces}
        groups |= {} if inference.divergences is None else {"sample_stats": {"diverging": inference.divergences}}
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def plot(self, series: Any = None, *, ax: Any = None) -> Figure:
        """Plot one series with its predictive interval, and then each component.

        Parameters
        ----------
        series : optional
            Id of the series. By default, the first.
        ax : matplotlib.axes.Axes, optional
            Axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from skedast.report.effect_plots import plot_effects

        return plot_effects(self, series, ax)

    def get_spline_terms(self, series: int) -> dict[str, str]:
        """Return the covariates that enter the mean through a spline.

        Parameters
        ----------
        series : int
            Index of the series.

        Returns
        -------
        dict of str to str
            Covariate names by term.
        """
        blocks = self.get_inference(series).posterior.mean_blocks
        return {block.term: block.source for block in blocks if block.kind == "curve" and block.source}

    def resolve_series_index(self, series: Any) -> int:
        """Return the index of a series.

        Parameters
        ----------
        series : optional
            Id of the series. None selects the first that was fitted.

        Returns
        -------
        int
        """
        return next(iter(self._inferences)) if series is None else self.panel.find_series(series)

    @cached_property
    def flags(self) -> IntArray:
        """Status flags of each series."""
        fit_flags = np.array([result.inference.flags if result else 0 for result in self.series_results])
        return self.data_flags & ~int(Flag.ENDS_EARLY) | fit_flags

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about the data, the model, inflated intervals, dropped terms and series status."""
        fits = self._inferences.values()
        families = dict.fromkeys(FAMILIES[fit.posterior.link.family] for fit in fits)
        notes = [*self.panel.notes, f"Model {self.model.name}, family {', '.join(families)}."]
        if diagnostics := [fit.statistics for fit in fits if "r_hat" in fit.statistics]:
            max_r_hat, min_ess = (
                max(row["r_hat"] for row in diagnostics),
                min(row["effective_size"] for row in diagnostics),
            )
            notes.append(f"Chains: R-hat at most {max_r_hat:.3f}, at least {min_ess:,.0f} effective draws.")
            if count := sum(row.get("divergences", 0) for row in diagnostics):
                notes.append(f"Divergent draws: {count:,.0f}.")
        if (inflation := max(map(_find_max_std_inflation, fits))) > INFLATION_NOTE_THRESHOLD:
            notes.append(f"Intervals are up to {inflation:.1f} times as wide, for autocorrelated or excess residuals.")
        if dropped := {
            f"{label} {reason}": 0
            for result in self.series_results
            if result
            for label, reason in result.dropped_terms.items()
        }:
            notes.append(f"No effect can be estimated where {format_names(dropped, 5)}.")
        if curves := {name: 0 for series in self._inferences for name in self.get_spline_terms(series).values()}:
            notes.append(
                f"The estimate of a curve ({format_names(curves)}) is only its average slope. "
                "`report` and partial_dependence() show its shape."
            )
        is_observed = ~np.isnan(self.panel.values)
        values = zip(self.panel.covariates, self.panel.covariate_values, strict=False)
        if imputed := [covariate.name for covariate, column in values if np.isnan(column[is_observed]).any()]:
            notes.append(f"Imputed missing values in {format_names(imputed)} with the series' mean.")
        if not self.panel.covariates:
            notes.append("There are no covariates, so no effects. Name some in `mean` or `known`.")
        if self.panel.static:
            notes.append(
                f"Ignored {format_names(column.name for column in self.panel.static)}: each series is fitted alone."
            )
        return (*notes, *format_status_messages(self.panel, self.flags))

    @cached_property
    def _inferences(self) -> dict[int, InferenceResult]:
        return {series: result.inference for series, result in enumerate(self.series_results) if result is not None}

    @cached_property
    def _floors(self) -> FloatArray:
        return compute_floors(self.panel, get_latest_origins(self.panel))

    def get_inference(self, series: int) -> InferenceResult:
        """Return the posterior and effects of one series, or raise InputError if it was not fitted.

        Parameters
        ----------
        series : int
            Index of the series.

        Returns
        -------
        InferenceResult
        """
        if series not in self._inferences:
            raise InputError(
                f"The series {self.panel.get_series_name(series)!r} has no fit; summary() gives the reason."
            )
        return self._inferences[series]

    def _resolve_levels(self, levels: LevelsLike | None) -> tuple[float, ...]:
        return self.levels if levels is None else validate_levels(levels)

    def _resolve_bounds(self, levels: LevelsLike | None) -> tuple[list[str], FloatArray]:
        levels = self._resolve_levels(levels)
        return get_interval_column_names(*levels), np.array(levels_to_probabilities(*levels))

    def _concat_series_rows(
        self, build_rows: Callable[[int, InferenceResult], RowBatches], series_index: int | None = None
    ) -> pl.DataFrame:
        frames = []
        with limit_blas_threads():
            for series in self._inferences if series_index is None else [series_index]:
                for columns, steps in build_rows(series, self.get_inference(series)):
                    series_indices = np.full(len(next(iter(columns.values()))), series)
                    positions = None if steps is None else self.panel.starts[series] + steps
                    frames.append(self.panel.prepend_ids(columns, series_indices, positions))
        return pl.concat(frames)

    def __repr__(self) -> str:
        return "\n".join([f"Effects in {self.panel.describe()}", *self.notes, format_frame(self.to_polars())])


def _find_max_std_inflation(inference: InferenceResult) -> float:
    return max((float(effect.std_inflation) for effect in inference.effects), default=1.0)
