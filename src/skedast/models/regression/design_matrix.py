"""`RegressionDesign`: the design matrix of a regression, at any steps of any series."""

from dataclasses import dataclass

import numpy as np

from skedast.data.covariates import encode_covariates
from skedast.data.panel import Panel
from skedast.data.panel_subsets import get_local_time_steps
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.stats.seasonal_terms import SeasonalBasis

INTERCEPT, TREND, FIRST_SEASONAL = 0, 1, 2


@dataclass(frozen=True)
class RegressionDesign:
    """The columns, in order: intercept, trend, seasonal terms and covariates."""

    seasons: tuple[SeasonalBasis, ...]
    covariate_names: tuple[str, ...]
    centers: FloatArray  # (series, covariate): the training mean, which also replaces missing values
    target_offsets: FloatArray  # by series: subtracted from the target to avoid loss of precision

    @property
    def first_covariate_index(self) -> int:
        return FIRST_SEASONAL + sum(season.column_count for season in self.seasons)

    @property
    def column_count(self) -> int:
        return self.first_covariate_index + len(self.covariate_names)

    def get_season_slices(self) -> list[tuple[SeasonalBasis, slice]]:
        ends = FIRST_SEASONAL + np.cumsum([season.column_count for season in self.seasons], dtype=int)
        return [(season, slice(end - season.column_count, end)) for season, end in zip(self.seasons, ends, strict=True)]

    def build_columns(
        self, panel: Panel, series: IntArray, steps: IntArray, covariates: FloatArray, horizon: int = 0
    ) -> FloatArray:
        """Return an array of shape (column_count + 1, len(steps)), whose last row is reserved for the target.

        `steps` count from the start of each series.
        """
        columns = np.empty((self.column_count + 1, len(steps)))
        local_steps = get_local_time_steps(panel, series, steps, horizon)
        columns[INTERCEPT], columns[TREND] = 1.0, steps
        for season, rows in self.get_season_slices():
            columns[rows] = season.build_columns(local_steps)
        for index, values in enumerate(encode_covariates(panel.covariates, covariates).values()):
            columns[self.first_covariate_index + index] = np.nan_to_num(values - self.centers[series, index])
        return columns
