"""`BasisBlock`: design matrix columns, scaled so that their coefficients share one prior standard deviation.

Curves are P-splines (Eilers and Marx, 1996): cubic B-splines whose coefficients have independent second
differences. Seasons are Fourier series, with smaller prior amplitudes for higher harmonics.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from skedast.data.covariates import encode_covariates
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_local_time_steps
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.stats.seasonal_terms import MAX_DUMMY_PERIOD, SeasonalBasis

CUBIC_BSPLINE_MATRIX = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6  # (spline, power)


class AdditiveInputs(NamedTuple):
    """The predictors' inputs at some time steps of one series."""

    steps: IntArray  # since the start of the series
    local_steps: IntArray  # in local time
    covariates: dict[str, FloatArray]  # numerically encoded, by term

    def take_rows(self, rows: BoolArray | IntArray | slice) -> AdditiveInputs:
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return AdditiveInputs(self.steps[rows], self.local_steps[rows], covariates)


def build_inputs(
    panel: Panel, series: int, steps: IntArray, covariates: FloatArray, horizon: int = 0
) -> AdditiveInputs:
    local_steps = get_local_time_steps(panel, np.array([series]), steps, horizon)
    return AdditiveInputs(steps, local_steps, encode_covariates(panel.covariates, covariates))


def build_history_inputs(panel: Panel, series: int) -> tuple[AdditiveInputs, FloatArray]:
    rows = slice(panel.offsets[series], panel.offsets[series + 1])
    covariates = panel.covariate_values[: len(panel.covariates), rows]
    return build_inputs(panel, series, np.arange(panel.lengths[series]), covariates), panel.values[rows]


@dataclass(frozen=True)
class BasisBlock:
    kind: str  # constant, season, line, curve, switch (a binary covariate) or level (an indicator of one value)
    term: str  # the formula term that it belongs to
    source: str = ""  # an encoded covariate's name; empty for time
    column_count: int = 1
    reference: float = 0.0  # where a line or a curve is zero; the reference category of a level
    scale: float = 1.0  # the unit of a line, the period of a season or the value of a level
    low: float = 0.0
    high: float = 0.0
    fill_value: float = 0.0  # replaces a missing covariate value
    harmonics: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.source}={self.scale:.15g}" if self.kind == "level" else self.source

    @property
    def is_penalized(self) -> bool:
        return self.kind in ("season", "curve")

    def get_input_values(self, inputs: AdditiveInputs, trend_horizon: float = 0.0) -> FloatArray:
        """Return the covariate, or time. After the history, time is damped and saturates at `trend_horizon` steps."""
        if self.source:
            values = inputs.covariates[self.source]
            return np.where(np.isnan(values), self.fill_value, values)
        clipped = np.clip(inputs.steps, self.low, self.high)
        return clipped + (
            trend_horizon * np.tanh(np.maximum(inputs.steps - self.high, 0) / trend_horizon) if trend_horizon else 0.0
        )

    def build_columns(self, inputs: AdditiveInputs, trend_horizon: float = 0.0) -> FloatArray:
        """Return the columns, of shape (column, step)."""
        if self.kind == "constant":
            return np.ones((1, len(inputs.steps)))
        if self.kind == "season":
            harmonics = np.array(self.harmonics)
            amplitudes = harmonics ** (-1.0 if self.scale <= MAX_DUMMY_PERIOD else -1.5)
            fourier_terms = SeasonalBasis(self.scale, self.harmonics[-1]).build_columns(inputs.local_steps)
            rows = (2 * harmonics[:, None] - [2, 1]).ravel()
            return (fourier_terms[rows] * np.repeat(amplitudes / np.linalg.norm(amplitudes), 2)[:, None])[
                : self.column_count
            ]
        values = self.get_input_values(inputs, trend_horizon)
        if self.kind == "level":
            return (values == self.scale)[None].astype(float)
        if self.kind != "curve":
            return (values[None] - self.reference) / self.scale
        curves = _evaluate_spline_basis(
            (np.append(values, self.reference) - self.low) / (self.high - self.low), self.column_count - 1
        )
        return curves[:, :-1] - curves[:, -1:] * bool(self.source)


def build_design_columns(
    blocks: tuple[BasisBlock, ...], inputs: AdditiveInputs, trend_horizon: float = 0.0
) -> FloatArray:
    return np.concatenate(
        [block.build_columns(inputs, trend_horizon) for block in blocks] or [np.zeros((0, len(inputs.steps)))]
    )


def repeat_per_column(blocks: tuple[BasisBlock, ...], by_block: object) -> Any:
    return np.repeat(np.asarray(by_block), [block.column_count for block in blocks])


def _evaluate_spline_basis(positions: FloatArray, segment_count: int) -> FloatArray:
    """Return the nonlinear part of a spline basis on [0, 1], extrapolated linearly outside it."""
    clipped = np.clip(positions, 0, 1) * segment_count
    segment = np.minimum(clipped.astype(np.intp), segment_count - 1)
    x, overshoot = clipped - segment, positions * segment_count - clipped
    powers = np.array([np.ones_like(x), x + overshoot, x * (x + 2 * overshoot), x * x * (x + 3 * overshoot)])
    splines = np.zeros((segment_count + 3, len(x)))
    splines[segment + np.arange(4)[:, None], np.arange(len(x))] = CUBIC_BSPLINE_MATRIX @ powers
    return _build_prior_transform(segment_count) @ splines


@cache
def _build_prior_transform(segment_count: int) -> FloatArray:
    """Return the matrix that maps independent standard normals to B-spline coefficients with mean square 1."""
    _, singular_values, right_vectors = np.linalg.svd(
        np.diff(np.eye(segment_count + 3), 2, axis=0), full_matrices=False
    )
    transform = right_vectors / singular_values[:, None] * np.sign(right_vectors[:, :1])
    return transform / np.sqrt((transform**2).sum(axis=0).mean())
