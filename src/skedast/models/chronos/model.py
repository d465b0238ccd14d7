"""`Chronos`: zero-shot forecasts from Chronos-2.

Origins with the same number of input patches form batches. Each runs on one thread, because float32 rounding depends on
the thread count.
"""

import hashlib
import math
import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import ndtri

from skedast.core.covariate_support import reject_signs
from skedast.core.estimate import Estimate, FitStatistics, OneStepForecast
from skedast.core.model import Model
from skedast.data.origins import Origins
from skedast.data.panel import Panel
from skedast.data.status import MAX_SHORT_SERIES_LENGTH
from skedast.distributions.knots import PiecewiseLinearMarginals
from skedast.errors import InputError
from skedast.models.chronos.loading import load_pipeline
from skedast.models.global_models.lstm import limit_torch_threads
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.numerics.threads import map_chunks
from skedast.validation import validate_integer

BATCH_TOKEN_COUNT = 768  # enough for efficient matrix products; a token is a patch of one target or covariate


@dataclass(frozen=True)
class Chronos(Model):
    """Chronos-2, a pretrained transformer that forecasts each series from its history and covariates.

    Nothing is trained. Requires `pip install "skedast[pretrained]"`.

    Parameters
    ----------
    path : str or path-like, default "amazon/chronos-2"
        A directory with config.json and model.safetensors, or the name of a Chronos-2 model on the Hugging Face
        Hub, which is downloaded on first use.
    residual_window : int, default 100
        Number of values at the end of each fitted series that have a one-step forecast. Each costs as much as a
        forecast, and is computed only on demand, as for residuals or a variance model.

    References
    ----------
    Ansari, A. F., et al. (2025). Chronos-2: From univariate to universal forecasting. arXiv:2510.15821.

    Examples
    --------
    >>> import skedast as sk
    >>> model = sk.Ensemble([sk.Chronos(), "auto"])
    >>> model.fit([3.0, 5, 4, 8, 9, 8, 12]).forecast(3).to_frame().height  # doctest: +SKIP
    3
    """

    is_local = True
    covariate_support = "all"

    path: str | os.PathLike[str] = field(default="amazon/chronos-2", metadata={"is_verbatim": True})
    residual_window: int = 100

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not self.path:
            raise InputError(f"path must be a directory or a model name such as 'amazon/chronos-2', got {self.path!r}.")
        object.__setattr__(self, "path", os.fspath(self.path))
        validate_integer("residual_window", self.residual_window, 1, 10**9)

    def estimate(self, panel: Panel) -> ChronosEstimate:
        reject_signs(panel, "Chronos")
        directory = Path(self.path).expanduser()
        path = str(directory.absolute() if directory.is_dir() else self.path)
        load_pipeline(path)  # raise at the fit, not at the first forecast
        return ChronosEstimate(path, panel.ends - self.residual_window)


@dataclass(frozen=True)
class ChronosEstimate(Estimate):
    path: str  # an absolute directory, or a model name on the hub
    # By series, the position of the first one-step forecast. It is fixed at the fit, so later rows cannot change it.
    residual_starts: IntArray

    @cached_property
    def _quantile_cache(self) -> dict[bytes, NDArray[np.float32]]:
        """Network outputs by digest of the inputs. Sample paths and variance models repeat the same forecasts."""
        return {}

    def compute_statistics(self, panel: Panel) -> FitStatistics:
        names, zeros = pl.repeat("Chronos", len(panel), eager=True), np.zeros(len(panel), np.int64)
        log_likelihood = np.full(len(panel), np.nan)
        return FitStatistics(names, {}, log_likelihood, np.zeros(len(panel)), zeros, zeros, has_likelihood=False)

    def predict_one_step(self, panel: Panel) -> OneStepForecast:
        return self._predict_one_step_from(panel, self.residual_starts - panel.starts)

    def predict_marginals(
        self, panel: Panel, origins: Origins, horizon: int, floor: FloatArray
    ) -> PiecewiseLinearMarginals:
        pipeline, row_count = load_pipeline(self.path), len(origins.series)
        knots, context_length = ndtri(pipeline.quantiles), pipeline.model_context_length
        center, scale = np.full((2, row_count, horizon), np.nan)
        quantiles = np.tile(knots.astype(np.float32), (row_count, horizon, 1))
        future = np.empty((0, row_count, horizon))
        if panel.covariates:
            future = panel.get_future_covariates(origins.series, origins.lengths, horizon)

        patch_size = pipeline.model.chronos_config.input_patch_size
        contexts: defaultdict[tuple[int, int], list[tuple[int, slice]]] = defaultdict(list)
        for row in np.flatnonzero(origins.trailing_missing < origins.lengths).tolist():
            first, trailing_missing = panel.offsets[origins.series[row]], origins.trailing_missing[row]
            # If the whole context is missing, forecast from the last observed value.
            skipped = int(trailing_missing) if trailing_missing >= context_length else 0
            stop = first + origins.lengths[row] - skipped
            context = slice(max(first, stop - context_length), stop)
            mean, std = _compute_moments(panel.values[context])
            center[row], scale[row] = mean, std
            if std > 0:
                contexts[math.ceil((stop - context.start) / patch_size), skipped].append((row, context))
            elif np.isfinite(panel.values[context]).sum() <= MAX_SHORT_SERIES_LENGTH:
                scale[row] = abs(mean) / 2 or 1.0  # too few values to conclude that the series is constant

        batches = []
        for (patch_count, skipped), items in contexts.items():
            token_count = (patch_count + 1 + (skipped + horizon) / patch_size) * (1 + len(panel.covariates))
            batch_count = math.ceil(len(items) * token_count / BATCH_TOKEN_COUNT)
            for batch in batched(items, math.ceil(len(items) / batch_count), strict=False):
                batches.append((batch, patch_count * patch_size, skipped))

        def predict_batches(start: int, stop: int) -> None:
            for batch, padded_length, skipped in batches[start:stop]:
                inputs = [_build_inputs(panel, context, skipped, future[:, row]) for row, context in batch]
                outputs = self._predict_quantiles(pipeline, inputs, padded_length, skipped + horizon)
                quantiles[[row for row, _ in batch]] = outputs[:, skipped:]

        with limit_torch_threads():
            map_chunks(predict_batches, np.arange(len(batches) + 1), 1)
        return PiecewiseLinearMarginals(center, scale, quantiles, floor, np.zeros(row_count, bool), knots)

    def _predict_quantiles(
        self, pipeline: Any, inputs: list[dict[str, Any]], padded_length: int, horizon: int
    ) -> NDArray[np.float32]:
        """Return the quantiles, of shape (origin, step, level). They are sorted, since the network's can cross."""
        keys, cache = [_compute_digest(item, horizon) for item in inputs], self._quantile_cache
        if uncached := {key: item for key, item in zip(keys, inputs, strict=True) if key not in cache}:
            batch = [_encode_inputs(item, padded_length, horizon) for item in uncached.values()]
            outputs = pipeline.predict(batch, horizon, batch_size=sum(len(item["context"]) for item in batch))
            cache.update({key: np.sort(output[0].numpy().T) for key, output in zip(uncached, outputs, strict=True)})
        return np.array([cache[key] for key in keys])


def _compute_digest(inputs: dict[str, Any], horizon: int) -> bytes:
    digest = hashlib.blake2b(f"{horizon} {len(inputs['target'])}".encode())
    for array in (inputs["target"], *inputs["past_covariates"].values(), *inputs["future_covariates"].values()):
        digest.update(array.tobytes())
    return digest.digest()


def _encode_inputs(inputs: dict[str, Any], padded_length: int, horizon: int) -> dict[str, Any]:
    """Return one origin's tensors, with the context left-padded to `padded_length`, whatever else is in the batch."""
    from chronos.chronos2.preprocess import from_list_of_dicts
    from torch.nn.functional import pad

    [encoded] = from_list_of_dicts([inputs], horizon)
    return {**encoded, "context": pad(encoded["context"], (padded_length - len(inputs["target"]), 0), value=np.nan)}


def _compute_moments(values: FloatArray) -> tuple[float, float]:
    """Return the mean and standard deviation of the observed values. The latter is exactly 0 if none differ."""
    observed = values[~np.isnan(values)]
    if not observed.size or observed.min() == observed.max():
        return (observed[0] if observed.size else 0.0), 0.0
    return observed.mean(), observed.std()


def _standardize_values(values: FloatArray, context_length: int) -> FloatArray:
    """Standardize by the moments of the first `context_length` values. If those are constant, return zeros.

    The network does the same in float32, which overflows on large values and loses small differences.
    """
    mean, std = _compute_moments(values[:context_length])
    return (values - mean) / (std or np.inf)


def _build_inputs(panel: Panel, context: slice, skipped: int, future: FloatArray) -> dict[str, Any]:
    """Return the pipeline's inputs for one origin. `future` (known covariate, step) starts `skipped` steps later."""
    length, future_rows = context.stop - context.start, iter(future)
    past_covariates, future_covariates = {}, {}
    for covariate, column in zip(panel.covariates, panel.covariate_values, strict=False):
        values = column[context]
        if covariate.is_known:
            values = np.concatenate([column[context.start : context.stop + skipped], next(future_rows)])
        is_categorical = covariate.kind == "categorical" and _compute_moments(column[context])[1] > 0
        # The package target-encodes text.
        encoded = values.astype(str) if is_categorical else _standardize_values(values, length)
        past_covariates[covariate.name] = encoded[:length]
        if covariate.is_known:
            future_covariates[covariate.name] = encoded[length:]
    target = _standardize_values(panel.values[context], length)
    return {"target": target, "past_covariates": past_covariates, "future_covariates": future_covariates}
