"""`Transform` and `TransformFit`: invertible transforms, fitted on training data only."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol, Unpack

import numpy as np
import polars as pl

from skedast.data.frames import Frame
from skedast.data.ids import find_ids, format_ids
from skedast.data.panel import Panel
from skedast.data.panel_subsets import BLOCK_VALUE_COUNT
from skedast.data.status import (
    FAILURE_FLAGS,
    build_status_columns,
    compute_data_flags,
    format_status_messages,
    mask_invalid_series,
)
from skedast.errors import InputError
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.numerics.arrays import FloatArray, IntArray, sum_by_series
from skedast.numerics.threads import map_chunks, use_threads


class TransformMapping(Protocol):
    """The fitted parameters of a transform for each series. `series` broadcasts against `values`."""

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> dict[str, FloatArray]: ...

    @property
    def parameter_counts(self) -> IntArray:
        """The number of estimated parameters of each series, for information criteria."""

    @property
    def flags(self) -> IntArray: ...

    @property
    def preserves_ratio_scale(self) -> bool:
        """Whether ratios of transformed values are independent of the original units."""

    def forward(self, values: FloatArray, series: IntArray) -> FloatArray: ...

    def inverse(self, values: FloatArray, series: IntArray) -> FloatArray: ...

    def compute_log_jacobian(self, values: FloatArray, series: IntArray) -> FloatArray:
        """Return the log-Jacobian of `forward` at each value."""


class Transform(ABC):
    """The base class of invertible transforms.

    Use a transform on its own through `fit`, or with a model through `Model.with_transform`.

    Examples
    --------
    >>> import skedast as sk
    >>> isinstance(sk.Log(), sk.Transform)
    True
    """

    @abstractmethod
    def estimate(self, panel: Panel) -> TransformMapping:
        """Estimate the parameters of the transform. Subclasses implement this method.

        Parameters
        ----------
        panel : Panel
            The training data.

        Returns
        -------
        TransformMapping
            The forward and inverse mappings of every series.
        """

    def fit(self, data: DataLike, *, threads: int | None = None, **options: Unpack[ReadOptions]) -> TransformFit:
        """Fit the transform to every series.

        Parameters
        ----------
        data : DataLike
            The series, in any form that `read` accepts.
        threads : int, optional
            The number of threads.
        **options
            The keyword arguments of `read`.

        Returns
        -------
        TransformFit
            The fitted transform.
        """
        panel = read(data, **options)
        with use_threads(threads):
            return TransformFit(panel, self.estimate(mask_invalid_series(panel)))


@dataclass(frozen=True, eq=False, repr=False)
class TransformFit:
    """A fitted transform, as returned by `Transform.fit`.

    Attributes
    ----------
    panel : Panel
        The training data.

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.Sqrt().fit([0, 1, 4, 9, 16, 25])
    >>> fit.inverse([6, 7]).values.round(6).tolist()
    [36.0, 49.0]
    """

    panel: Panel
    mapping: TransformMapping

    def forward(self, data: DataLike = None, **options: Unpack[ReadOptions]) -> Panel:
        """Apply the transform, with the parameters estimated on the training data.

        Parameters
        ----------
        data : DataLike, optional
            New values of the same series. The default is the training data.
        **options
            The keyword arguments of `read`.

        Returns
        -------
        Panel
            The transformed values.
        """
        panel = self.panel if data is None else read(data, **options)
        fitted, offsets, result = self._match_series(panel), panel.offsets, np.empty(len(panel.values))

        def transform_chunk(start: int, stop: int) -> None:
            rows = slice(offsets[start], offsets[stop])
            series = np.repeat(fitted[start:stop], panel.lengths[start:stop])
            result[rows] = self.mapping.forward(panel.values[rows], series)

        map_chunks(transform_chunk, offsets, BLOCK_VALUE_COUNT)
        return panel.with_values(result, self.mapping.preserves_ratio_scale)

    def inverse(self, data: DataLike, **options: Unpack[ReadOptions]) -> Panel:
        """Apply the inverse transform.

        Parameters
        ----------
        data : DataLike
            Transformed values of the same series.
        **options
            The keyword arguments of `read`.

        Returns
        -------
        Panel
            The values in the original units.
        """
        panel = read(data, **options)
        restored = panel.with_values(self.mapping.inverse(panel.values, self._match_series_per_value(panel)))
        return replace(restored, is_ratio_scale=self.panel.is_ratio_scale)

    def to_frame(self) -> Frame:
        """Return the transformed training data.

        Returns
        -------
        Frame
            One row per series and time.
        """
        return self.forward().to_frame()

    def summary(self) -> Frame:
        """Return the estimated parameters.

        Returns
        -------
        Frame
            One row per series: the parameters, the `log_jacobian` of the training data, `status` and `reason`.
        """
        log_slopes = self.mapping.compute_log_jacobian(self.panel.values, self._match_series_per_value(self.panel))
        columns = {**self.mapping.parameters, "log_jacobian": sum_by_series(log_slopes, self.panel.offsets)}
        return self.panel.to_native_frame(self.panel.prepend_ids({**columns, **build_status_columns(self._flags)}))

    @property
    def _flags(self) -> IntArray:
        return compute_data_flags(self.panel) & FAILURE_FLAGS | self.mapping.flags

    def _match_series_per_value(self, panel: Panel) -> IntArray:
        return panel.repeat_per_value(self._match_series(panel))

    def _match_series(self, panel: Panel) -> IntArray:
        """Return, for each series of `panel`, the index of the training series with the same id."""
        if panel.ids is self.panel.ids:
            return np.arange(len(panel))
        ids, fitted = (pl.DataFrame([*map(format_ids, source.ids)] or None) for source in (panel, self.panel))
        if len(panel) == len(self.panel) == 1 and not (ids.width and fitted.width):
            return np.zeros(1, np.int64)
        indices = find_ids(ids, fitted) if ids.width == fitted.width else np.full(len(panel), -1)
        if (indices < 0).any():
            raise InputError(
                f"The transform was not fitted to series {panel.format_series_names(indices < 0)}. Use the same ids."
            )
        return indices

    def __repr__(self) -> str:
        notes = format_status_messages(self.panel, self._flags)
        return "\n".join([f"Fit of {self.mapping.name} to {self.panel.describe()}", *notes])
