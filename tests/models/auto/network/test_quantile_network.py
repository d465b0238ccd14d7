import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from skedast.models.auto.network.features import DIRECTION_COUNT, INPUT_COUNT
from skedast.models.auto.network.quantile_network import KNOT_WEIGHTS, KNOTS, QuantileNetwork, initialize_network
from skedast.models.auto.network.training import NetworkTrainingConfig, TrainingExamples, train_network


def test_gradient_matches_finite_difference_of_pinball_loss():
    generator = np.random.default_rng(0)
    network = QuantileNetwork(
        *(
            array + generator.normal(0, 0.03, array.shape)
            for array in initialize_network(INPUT_COUNT, DIRECTION_COUNT, (6, 5), generator)
        )
    )
    inputs = generator.normal(0, 0.5, (40, INPUT_COUNT))
    targets = generator.normal(size=40)
    weights = generator.random(40)
    gradient = QuantileNetwork(*map(np.zeros_like, network))
    network.compute_gradient(inputs, inputs[:, :DIRECTION_COUNT], targets, np.full(40, -np.inf), weights, gradient)

    def compute_loss(candidate):
        errors = targets[:, None] - candidate.predict_quantiles(inputs)
        return weights @ np.maximum(ndtr(KNOTS) * errors, (ndtr(KNOTS) - 1) * errors) @ KNOT_WEIGHTS

    for name, derivative in gradient._asdict().items():
        perturbation = 1e-7 * generator.standard_normal(derivative.shape)
        change = compute_loss(network._replace(**{name: getattr(network, name) + perturbation})) - compute_loss(network)
        # The gradient is computed in float32. The measured relative error is at most 6e-7.
        assert change == pytest.approx((derivative * perturbation).sum(), rel=1e-4)


@pytest.mark.slow
def test_training_recovers_conditional_quantiles():
    generator = np.random.default_rng(0)
    inputs = np.zeros((20_000, INPUT_COUNT), np.float32)
    inputs[:, [0, -1]] = generator.uniform(-1, 1, (len(inputs), 2))
    center, std = 0.6 * inputs[:, 0], np.exp(0.5 * inputs[:, -1])
    targets, ones = generator.normal(center, std).astype(np.float32), np.ones(len(inputs), np.float32)
    examples = TrainingExamples(inputs, targets, -1e6 * ones, ones)
    network = train_network(
        initialize_network(INPUT_COUNT, DIRECTION_COUNT, (16, 16), generator),
        examples,
        NetworkTrainingConfig(500, 256, 1e-2),
        generator,
    )
    errors = network.predict_quantiles(inputs) - (center[:, None] + std[:, None] * KNOTS)
    # 5% of the noise std. A network that ignores the inputs has a mean error above 0.3.
    assert np.abs(errors[:, np.abs(KNOTS) <= ndtri(0.9)]).mean() < 0.05
