"""Fine-tune the pretrained network on a panel's backtests."""

import numpy as np

from skedast.models.auto.network.quantile_network import QuantileNetwork
from skedast.models.auto.network.training import NetworkTrainingConfig, TrainingExamples, train_network

EPOCHS, MAX_STEPS, BATCH_SIZE, LEARNING_RATE, PRIOR_DECAY, INPUT_NOISE_STD = 2, 225, 256, 3e-3, 7.0, 0.15
UPDATE_FRACTION = 0.66  # of the weight change; the rest would overfit shocks that are common to the series
HALF_UPDATE_COUNT = 200  # independent errors at which that fraction is halved


def fine_tune_network(
    prior: QuantileNetwork, examples: TrainingExamples, independent_count: float, seed: int
) -> QuantileNetwork:
    """Train for a number of steps proportional to the example count, with weight decay toward `prior`.

    Overlapping backtests of a persistent series repeat a few errors, so `independent_count` limits the change.
    """
    config = NetworkTrainingConfig(
        min(EPOCHS * len(examples.targets) // BATCH_SIZE, MAX_STEPS),
        BATCH_SIZE,
        LEARNING_RATE,
        PRIOR_DECAY,
        INPUT_NOISE_STD,
    )
    initial = prior.pad_inputs(examples.inputs.shape[1])
    trained = train_network(initial, examples, config, np.random.default_rng(seed))
    fraction = UPDATE_FRACTION * independent_count / (independent_count + HALF_UPDATE_COUNT)
    return QuantileNetwork(
        *(before + fraction * (after - before) for before, after in zip(initial, trained, strict=True))
    )
