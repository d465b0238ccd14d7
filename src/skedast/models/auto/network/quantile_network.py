"""A small network that maps input features to quantiles, and the gradient of its pinball loss.

The median is a sum of direction features, each multiplied by a gate that the network outputs. The other quantiles are
cumulative positive spacings from the median, so they cannot cross.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from skedast.distributions.knots import KNOTS
from skedast.numerics.jit import kernel

Float32Array = NDArray[Any]  # single precision, which trains twice as fast

MEDIAN_INDEX = len(KNOTS) // 2
# The output columns after the gates, as negative indices.
SHIFT_OUTPUT, SCALE_OUTPUT, FIRST_SHAPE_OUTPUT = range(-len(KNOTS) - 1, -len(KNOTS) + 2)
OUTPUT_GAIN = 0.25
MIN_SPACING, MAX_SPACING, GRADIENT_SPACING_BOUNDS = 0.01, 50.0, (0.3, 3.0)
PROBABILITIES = ndtr(KNOTS).astype(np.float32)
# Tail quantiles have small losses, so they need larger weights to be learned.
KNOT_WEIGHTS = np.maximum(np.exp(KNOTS**2 / 4) / 1.5, 1).astype(np.float32)
_SPACING_INDICES, _KNOT_INDICES = np.arange(len(KNOTS) - 1)[:, None], np.arange(len(KNOTS))
# (spacing, knot). Zero outputs give the quantiles of a normal error with a mean absolute value of 1.
SPACING_TO_QUANTILE_MATRIX = (
    (
        1.0 * ((_SPACING_INDICES >= MEDIAN_INDEX) & (_SPACING_INDICES < _KNOT_INDICES))
        - 1.0 * ((_SPACING_INDICES < MEDIAN_INDEX) & (_SPACING_INDICES >= _KNOT_INDICES))
    )
    * np.diff(KNOTS)[:, None]
    * np.sqrt(np.pi / 2)
).astype(np.float32)
# (scale and shape outputs, spacing). A matrix product is faster than broadcasting over such short rows.
_OUTPUT_TO_LOG_SPACING_MATRIX = OUTPUT_GAIN * np.vstack(
    [np.ones(len(KNOTS) - 1), np.eye(len(KNOTS) - 1)], dtype=np.float32
)


class QuantileNetwork(NamedTuple):
    """Two ReLU hidden layers, and a linear skip connection to the outputs from the first `len(skip_weights)` inputs."""

    hidden1_weights: Float32Array
    hidden1_bias: Float32Array
    hidden2_weights: Float32Array
    hidden2_bias: Float32Array
    output_weights: Float32Array
    skip_weights: Float32Array
    output_bias: Float32Array

    @property
    def direction_count(self) -> int:
        """The number of gates. The first inputs are their directions."""
        return len(self.output_bias) + SHIFT_OUTPUT

    def pad_inputs(self, count: int) -> QuantileNetwork:
        """Return the network extended to `count` inputs. The added inputs have zero weights."""
        padding = ((0, count - len(self.hidden1_weights)), (0, 0))
        return self._replace(
            hidden1_weights=np.pad(self.hidden1_weights, padding), skip_weights=np.pad(self.skip_weights, padding)
        )

    def with_zero_weights(self) -> QuantileNetwork:
        """Return a network that predicts normal errors around the base forecast."""
        return QuantileNetwork(*map(np.zeros_like, self))

    def predict_quantiles(self, inputs: Float32Array) -> Float32Array:
        """Return `(sample, knot)` quantiles."""
        return self._run_forward_pass(inputs, inputs[:, : self.direction_count])[-1]

    def compute_activations(self, inputs: Float32Array) -> tuple[Float32Array, Float32Array, Float32Array]:
        hidden1 = _apply_relu_layer(inputs, self.hidden1_weights, self.hidden1_bias)
        hidden2 = _apply_relu_layer(hidden1, self.hidden2_weights, self.hidden2_bias)
        outputs = hidden2 @ self.output_weights
        if len(self.skip_weights):
            outputs += inputs[:, : len(self.skip_weights)] @ self.skip_weights
        outputs += self.output_bias
        return hidden1, hidden2, outputs

    def _run_forward_pass(
        self, inputs: Float32Array, directions: Float32Array
    ) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
        hidden1, hidden2, outputs = self.compute_activations(inputs)
        median = OUTPUT_GAIN * (np.vecdot(outputs[:, :SHIFT_OUTPUT], directions) + outputs[:, SHIFT_OUTPUT])
        spacings = outputs[:, SCALE_OUTPUT:] @ _OUTPUT_TO_LOG_SPACING_MATRIX
        np.exp(np.minimum(spacings, math.log(2 * MAX_SPACING), out=spacings), out=spacings)
        return hidden1, hidden2, spacings, median[:, None] + spacings @ SPACING_TO_QUANTILE_MATRIX

    def compute_gradient(
        self,
        inputs: Float32Array,
        directions: Float32Array,
        targets: Float32Array,
        floors: Float32Array,
        weights: Float32Array,
        out: QuantileNetwork,
    ) -> None:
        """Write the gradient of the weighted pinball loss to `out`.

        Quantiles are censored at `floors`, so one below its floor has no gradient if the target is at the floor.
        """
        hidden1, hidden2, spacings, quantiles = self._run_forward_pass(inputs, directions)
        d_quantile = np.empty_like(quantiles)
        _fill_quantile_gradient(quantiles, targets, floors, weights, d_quantile)
        d_output = np.empty((len(inputs), len(self.output_bias)), np.float32)
        _fill_output_gradient(d_quantile, d_quantile @ SPACING_TO_QUANTILE_MATRIX.T, spacings, directions, d_output)
        d_hidden2 = _backpropagate_layer(d_output, self.output_weights, hidden2)
        d_hidden1 = _backpropagate_layer(d_hidden2, self.hidden2_weights, hidden1)
        ones = np.ones(len(inputs), np.float32)
        factors: list[tuple[Float32Array, Float32Array]] = [
            (inputs.T, d_hidden1),
            (ones, d_hidden1),
            (hidden1.T, d_hidden2),
            (ones, d_hidden2),
        ]
        factors += [(hidden2.T, d_output), (inputs.T[: len(self.skip_weights)], d_output), (ones, d_output)]
        for (left, right), gradient in zip(factors, out, strict=True):
            np.matmul(left, right, out=gradient)


def _apply_relu_layer(inputs: Float32Array, weights: Float32Array, bias: Float32Array) -> Float32Array:
    outputs = inputs @ weights
    _add_bias_and_rectify(outputs, bias)
    return outputs


def _backpropagate_layer(d_outputs: Float32Array, weights: Float32Array, activations: Float32Array) -> Float32Array:
    """Return the gradient before the ReLU that produced `activations`, the inputs of the layer with `weights`."""
    gradient = d_outputs @ weights.T.copy()  # BLAS has a faster path for small untransposed matrices
    _mask_inactive_units(gradient.ravel(), activations.ravel())
    return gradient


@kernel
def _add_bias_and_rectify(values: Float32Array, bias: Float32Array) -> None:
    for row in range(len(values)):
        for unit in range(len(bias)):
            value = values[row, unit] + bias[unit]
            values[row, unit] = np.float32(0) if value < 0 else value


@kernel
def _mask_inactive_units(gradient: Float32Array, activations: Float32Array) -> None:
    for index in range(len(gradient)):
        gradient[index] *= np.float32(activations[index] > 0)


@kernel
def _fill_quantile_gradient(
    quantiles: Float32Array, targets: Float32Array, floors: Float32Array, weights: Float32Array, out: Float32Array
) -> None:
    for row in range(len(quantiles)):
        target, floor, weight = targets[row], floors[row], weights[row]
        for knot in range(len(PROBABILITIES)):
            quantile = quantiles[row, knot]
            slope = np.float32(quantile > target) - PROBABILITIES[knot]
            out[row, knot] = slope * np.float32((quantile > floor) | (target > floor)) * weight * KNOT_WEIGHTS[knot]


@kernel
def _fill_output_gradient(
    d_quantile: Float32Array,
    d_spacing: Float32Array,
    spacings: Float32Array,
    directions: Float32Array,
    out: Float32Array,
) -> None:
    low, high = GRADIENT_SPACING_BOUNDS
    for row in range(len(out)):
        d_shift = d_scale = 0.0
        for knot in range(len(PROBABILITIES)):
            d_shift += OUTPUT_GAIN * d_quantile[row, knot]
        for gate in range(directions.shape[1]):
            out[row, gate] = np.float32(d_shift) * directions[row, gate]
        for index in range(-FIRST_SHAPE_OUTPUT):
            slope, spacing = d_spacing[row, index], spacings[row, index]
            # Clipping keeps the gradient of a small spacing from vanishing; the mask keeps spacings in bounds.
            is_free = ((slope < 0) & (spacing < MAX_SPACING)) | ((slope > 0) & (spacing > MIN_SPACING))
            d_shape = OUTPUT_GAIN * slope * min(max(spacing, low), high) * is_free
            out[row, FIRST_SHAPE_OUTPUT + index] = d_shape
            d_scale += d_shape
        out[row, SHIFT_OUTPUT], out[row, SCALE_OUTPUT] = d_shift, d_scale


def initialize_network(
    input_count: int,
    direction_count: int,
    hidden: tuple[int, int],
    generator: np.random.Generator,
    has_skip: bool = True,
) -> QuantileNetwork:
    """Return a random network whose initial output is the base forecast with normal errors."""
    first, second = (
        generator.normal(0, np.sqrt(1.5 / rows), (rows, columns))
        for rows, columns in zip((input_count, hidden[0]), hidden, strict=True)
    )
    count = direction_count - SHIFT_OUTPUT
    zeros = [np.zeros(shape) for shape in ((hidden[1], count), (input_count * has_skip, count), count)]
    return QuantileNetwork(
        *(array.astype(np.float32) for array in (first, np.zeros(hidden[0]), second, np.zeros(hidden[1]), *zeros))
    )
