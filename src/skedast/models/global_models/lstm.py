"""One recurrent network for the whole panel, after Smyl's ES-RNN (2020).

The input is the latest values minus their seasonality and level. The final state and the sample's features give a
correction and a scale, trained jointly on the Laplace loss |error| / scale + log(scale).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from skedast.core.covariate_support import reject_signs
from skedast.core.model import Model
from skedast.core.wrappers.covariate_effects.backfitting import PooledEffects
from skedast.data.panel import Panel
from skedast.models.global_models.estimate import GlobalEstimate, Learner
from skedast.models.global_models.features import (
    Float32Matrix,
    LearnerFeatures,
    LearnerInputs,
    LearnerTrainingSet,
    quantize_values,
)
from skedast.models.global_models.model import MAX_LAG_COUNT, GlobalModel
from skedast.models.global_models.regressor_backends import import_backend
from skedast.numerics.arrays import FloatArray, IntArray, concatenate_ranges
from skedast.validation import validate_integer

INSTALL_COMMAND = 'pip install "skedast[neural]"'
CHANNEL_COUNT, HEAD_WIDTH, TRAINING_BATCH_SIZE, PREDICTION_BATCH_SIZE = 3, 64, 128, 2_048
LEARNING_RATE, WEIGHT_DECAY, MAX_ABS_INPUT, MAX_ABS_LOG_SCALE = 5e-3, 0.05, 5.0, 3.0


@dataclass(frozen=True)
class LSTM(GlobalModel):
    """A recurrent network, shared by all series, that predicts the error and scale of a base forecast.

    `sk.ETS().with_residuals(sk.LSTM())` is the model "ets+lstm". Requires `pip install "skedast[neural]"`.

    Parameters
    ----------
    lags : int, default 24
        Number of recent values in the input sequence.
    hidden : int, default 24
        Number of hidden units.
    epochs : int, default 8
        Number of passes over the training samples.
    log : bool, optional
        Whether to model positive series on the log scale. By default, this is selected per series.
    reach : int, default 64
        Longest forecast step to train on. Later steps reuse its correction.
    sample : int, default 100000
        Maximum number of training samples.
    seed : int, default 0
        Seed for sampling and for the initial weights.
    volatility : VolatilityScale, optional
        Scaling of each window by its standard deviation. Set it with `with_transform`.

    References
    ----------
    Smyl, S. (2020). A hybrid method of exponential smoothing and recurrent neural networks for time series
    forecasting. International Journal of Forecasting, 36(1), 75-85.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> y = 100 + np.random.default_rng(0).normal(size=200)
    >>> model = sk.ETS().with_residuals(sk.LSTM(lags=12, epochs=2))
    >>> model.fit(y).forecast(3).to_frame().height  # doctest: +SKIP
    3
    """

    lags: int = 24
    hidden: int = 24
    epochs: int = 8
    sample: int | None = field(default=100_000, kw_only=True)

    steps_per_origin: ClassVar[int] = 3
    has_importances: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("lags", self.lags, 1, MAX_LAG_COUNT)
        validate_integer("hidden", self.hidden, 1, 1_024)
        validate_integer("epochs", self.epochs, 1, 10_000)

    @property
    def name(self) -> str:
        return "LSTM"

    def resolve_lags(self) -> tuple[int, ...]:
        return (1, 2, 3)

    def fit_correction(
        self, first: Model | None, panel: Panel, effects: PooledEffects | None, weights: FloatArray | None = None
    ) -> GlobalEstimate:
        reject_signs(panel, "An LSTM")
        if find_spec("torch") is None:  # raise even if the panel is too small to train on
            import_backend("torch", INSTALL_COMMAND)
        return super().fit_correction(first, panel, effects, weights)

    def train_learner(self, training_set: LearnerTrainingSet, rows: IntArray, previous: Learner | None) -> Learner:
        """Train from scratch, or continue from the `previous` network for half as many epochs."""
        generator, matrix = np.random.default_rng(self.seed), training_set.features.matrix[rows]
        initial = previous if isinstance(previous, LSTMNetwork) else _initialize_network(matrix, self, generator)
        windows, starts, counts = initial.build_windows(training_set.inputs.take_rows(rows))
        epochs = self.epochs if previous is None else -(-self.epochs // 2)
        batches = -(-len(windows) // TRAINING_BATCH_SIZE)
        with limit_torch_threads() as torch:
            layers, feature_rows = initial.build_layers(torch), torch.from_numpy(initial.standardize_features(matrix))
            targets, weights = (
                torch.from_numpy(array[rows].astype(np.float32))
                for array in (training_set.clipped_targets, training_set.weights)
            )
            optimizer = torch.optim.AdamW(layers.parameters(), weight_decay=WEIGHT_DECAY)
            for epoch in range(epochs):
                for batch, origins in enumerate(np.array_split(generator.permutation(len(windows)), batches)):
                    optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - (epoch + batch / batches) / epochs)
                    samples = torch.from_numpy(concatenate_ranges(starts[origins], counts[origins]))
                    center, log_scale = _run_forward_pass(
                        torch, layers, windows[origins], counts[origins], feature_rows[samples]
                    )
                    # Smooth the absolute error at zero, so that training is insensitive to rounding error.
                    losses = torch.sqrt((targets[samples] - center) ** 2 + 0.01) * torch.exp(-log_scale) + log_scale
                    optimizer.zero_grad()
                    (weights[samples] * losses).mean().backward()
                    torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
                    optimizer.step()
            trained = tuple(array.detach().numpy().astype(float) for array in layers.parameters())
        return LSTMNetwork(self.lags, initial.feature_means, initial.feature_stds, trained)


@dataclass(frozen=True)
class LSTMNetwork:
    lags: int
    feature_means: FloatArray
    feature_stds: FloatArray
    weights: tuple[FloatArray, ...]  # in the order of the layers' parameters
    predicts_scale = True

    @property
    def importances(self) -> FloatArray:
        """Zeros, because the network has no feature importances."""
        return np.zeros(len(self.feature_means))

    def predict(self, inputs: LearnerInputs, features: LearnerFeatures) -> tuple[FloatArray, FloatArray]:
        windows, starts, counts = self.build_windows(inputs)
        feature_rows, result = self.standardize_features(features.matrix), np.empty((2, len(features.matrix)))
        with limit_torch_threads() as torch, torch.no_grad():
            layers = self.build_layers(torch).double()  # float64 makes the results independent of the batch
            for start in range(0, len(windows), PREDICTION_BATCH_SIZE):
                origins = slice(start, start + PREDICTION_BATCH_SIZE)
                samples = slice(starts[start], starts[start] + counts[origins].sum())
                rows = torch.from_numpy(feature_rows[samples]).double()
                result[:, samples] = [
                    x.numpy() for x in _run_forward_pass(torch, layers, windows[origins], counts[origins], rows)
                ]
        return result[0], result[1]

    def standardize_features(self, matrix: Float32Matrix) -> Float32Matrix:
        scores = np.nan_to_num((np.arcsinh(matrix) - self.feature_means) / self.feature_stds)
        return np.clip(scores, -MAX_ABS_INPUT, MAX_ABS_INPUT).astype(np.float32, order="C")

    def build_windows(self, inputs: LearnerInputs) -> tuple[Float32Matrix, IntArray, IntArray]:
        """Return `(origin, lag, channel)` inputs, oldest first, and each origin's sample offset and count."""
        _, starts, counts = np.unique(inputs.samples.origin_indices, return_index=True, return_counts=True)
        states, lags = inputs.history.states, np.arange(self.lags)[::-1]
        last_indices, unit = inputs.last_value_indices[starts, None], inputs.base.one_step_scale[starts, None]
        is_in_history = lags < inputs.samples.lengths[starts, None]
        values, errors = (state.take(last_indices - lags, mode="clip") for state in (states.adjusted, states.error))
        channels = [(values - states.level[last_indices]) / unit, errors / unit, ~np.isnan(errors)]
        windows = np.nan_to_num(quantize_values(np.stack(channels, axis=-1))) * is_in_history[..., None]
        return np.arcsinh(windows).astype(np.float32), starts, counts

    def build_layers(self, torch: Any) -> Any:
        nn, hidden = torch.nn, self.weights[1].shape[1]
        shapes = [(hidden + len(self.feature_means), HEAD_WIDTH), (HEAD_WIDTH, HEAD_WIDTH), (HEAD_WIDTH, 2)]
        # The meta device skips initialization, which would advance the caller's random state.
        linear = [nn.Linear(*shape, device="meta") for shape in shapes]
        layers = nn.ModuleList([nn.LSTM(CHANNEL_COUNT, hidden, batch_first=True, device="meta"), *linear])
        tensors = (torch.from_numpy(array.astype(np.float32)) for array in self.weights)
        layers.load_state_dict(dict(zip(layers.state_dict(), tensors, strict=True)), assign=True)
        return layers


def _initialize_network(matrix: Float32Matrix, settings: LSTM, generator: np.random.Generator) -> LSTMNetwork:
    values, hidden = np.nan_to_num(np.arcsinh(matrix.astype(float))), settings.hidden
    shapes: list[tuple[int, ...]] = [(4 * hidden, CHANNEL_COUNT), (4 * hidden, hidden), (4 * hidden,), (4 * hidden,)]
    shapes += [(HEAD_WIDTH, hidden + values.shape[1]), (HEAD_WIDTH,), (HEAD_WIDTH, HEAD_WIDTH), (HEAD_WIDTH,)]
    weights = [generator.uniform(-1, 1, shape) / np.sqrt(max(shape[-1], hidden)) for shape in shapes]
    stds = values.std(axis=0)
    output_layer = np.zeros((2, HEAD_WIDTH)), np.zeros(2)  # so that training starts from the base forecast
    return LSTMNetwork(
        settings.lags, values.mean(axis=0), np.where(stds > 1e-6, stds, np.inf), (*weights, *output_layer)
    )


def _run_forward_pass(
    torch: Any, layers: Any, windows: Float32Matrix, counts: IntArray, feature_rows: Any
) -> tuple[Any, Any]:
    lstm, *hidden, output_layer = layers
    states = lstm(torch.from_numpy(windows).to(feature_rows.dtype))[0][:, -1]
    values = torch.cat([states.repeat_interleave(torch.from_numpy(counts), dim=0), feature_rows], dim=1)
    for layer in hidden:
        values = torch.nn.functional.silu(layer(values))
    center, log_scale = output_layer(values).unbind(dim=1)
    return center, MAX_ABS_LOG_SCALE * torch.tanh(log_scale / MAX_ABS_LOG_SCALE)


@contextmanager
def limit_torch_threads() -> Iterator[Any]:
    """Yield the torch module, limited to one thread, because its summation order depends on the thread count."""
    torch = import_backend("torch", INSTALL_COMMAND)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield torch
    finally:
        torch.set_num_threads(threads)
