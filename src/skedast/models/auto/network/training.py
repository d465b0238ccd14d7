"""Train a network on backtests, with Adam (Kingma and Ba, 2015)."""

from typing import NamedTuple

import numpy as np

from skedast.models.auto.network.quantile_network import Float32Array, QuantileNetwork
from skedast.numerics.jit import kernel

ADAM_BETA1, ADAM_BETA2 = 0.9, 0.99
ADAM_EPSILON = 1e-3
WARMUP_FRACTION = 0.1  # of the steps


class TrainingExamples(NamedTuple):
    """Targets and floors are in the standardized units of `FeatureMatrix`."""

    inputs: Float32Array
    targets: Float32Array
    floors: Float32Array
    weights: Float32Array

    @staticmethod
    def concatenate(parts: list[TrainingExamples]) -> TrainingExamples:
        return TrainingExamples(*map(np.concatenate, zip(*parts, strict=True)))


class NetworkTrainingConfig(NamedTuple):
    step_count: int
    batch_size: int
    learning_rate: float
    prior_decay: float = 0.0  # weight decay toward the initial weights, per unit of learning rate
    # Input noise keeps the network from memorizing individual series. A float applies to all inputs but the directions,
    # and an array has a value for each input. The gates always multiply the directions without noise.
    input_noise_std: float | Float32Array = 0.0
    decays_to_zero: bool = False  # instead of the initial weights


def _unflatten_weights(flat: Float32Array, template: QuantileNetwork) -> QuantileNetwork:
    parts = np.split(flat, np.cumsum([array.size for array in template])[:-1])
    return QuantileNetwork(*(part.reshape(array.shape) for part, array in zip(parts, template, strict=True)))


def train_network(
    initial: QuantileNetwork, examples: TrainingExamples, config: NetworkTrainingConfig, generator: np.random.Generator
) -> QuantileNetwork:
    """Train from `initial`, with a linear warmup of the learning rate and then a linear decay to 0."""
    initial_flat = np.concatenate([array.ravel() for array in initial])
    flat, (flat_gradient, mean, squares) = initial_flat.copy(), np.zeros((3, len(initial_flat)), np.float32)
    network, gradient = _unflatten_weights(flat, initial), _unflatten_weights(flat_gradient, initial)
    count, decay_target = len(examples.targets), initial_flat * np.float32(not config.decays_to_zero)
    batch_size, order = min(config.batch_size, count), np.zeros(0, np.int64)
    noise = config.input_noise_std * generator.standard_normal(
        (2 * batch_size, len(initial.hidden1_weights)), np.float32
    )
    noise[:, : initial.direction_count] *= np.ndim(config.input_noise_std)
    for step in range(1, config.step_count + 1):
        if len(order) < batch_size:
            order = generator.permutation(count)
        rows, order = order[:batch_size], order[batch_size:]
        inputs, targets, floors, weights = (array.take(rows, axis=0) for array in examples)
        directions = inputs[:, : initial.direction_count].copy()
        inputs += noise[generator.integers(batch_size) :][:batch_size]
        network.compute_gradient(inputs, directions, targets, floors, weights, out=gradient)
        progress = step / (config.step_count + 1)
        rate = config.learning_rate * min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
        terms, square_terms = ((1 - beta**step) / (1 - beta) for beta in (ADAM_BETA1, ADAM_BETA2))
        step_size, decay = rate * square_terms**0.5 / terms, rate * config.prior_decay
        _apply_adam_step(flat, decay_target, flat_gradient, mean, squares, step_size, decay)
    return network


@kernel
def _apply_adam_step(
    weights: Float32Array,
    initial: Float32Array,
    gradient: Float32Array,
    mean: Float32Array,
    squares: Float32Array,
    step_size: float,
    decay: float,
) -> None:
    """Update `weights` and the discounted sums `mean` and `squares` in place, and decay `weights` toward `initial`."""
    for index in range(len(weights)):
        slope = gradient[index]
        total = np.float32(ADAM_BETA1) * mean[index] + slope
        # The constant avoids slow subnormal numbers.
        square = np.float32(ADAM_BETA2) * squares[index] + (slope * slope + np.float32(ADAM_EPSILON**4))
        weight = weights[index] - np.float32(step_size) * total / (np.sqrt(square) + np.float32(ADAM_EPSILON))
        mean[index], squares[index] = total, square
        weights[index] = weight - np.float32(decay) * (weight - initial[index])
