"""One gradient-boosted tree model for the whole panel."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from skedast.core.covariate_support import reject_signs
from skedast.errors import InputError
from skedast.models.global_models.estimate import Learner
from skedast.models.global_models.features import LearnerTrainingSet
from skedast.models.global_models.model import MAX_LAG, MAX_LAG_COUNT, GlobalModel
from skedast.models.global_models.regressor_backends import BACKEND_TRAINERS, BoostingConfig, train_regressor
from skedast.numerics.arrays import IntArray
from skedast.validation import validate_choice, validate_integer, validate_range

MIN_HOLDOUT_FIT_ROWS, HOLDOUT_FIT_FRACTION = 4_000, 1 / 3


@dataclass(frozen=True)
class Trees(GlobalModel):
    """Gradient-boosted trees on lags, running statistics, calendar fields and covariates, shared by all series.

    The trees predict the error of a base forecast that has a level, slope and seasonality, so a trend can leave the
    range of the training data. One model serves all steps. Intervals are calibrated on held-out errors.

    Parameters
    ----------
    lags : int or sequence of int, default 6
        Number of recent values to use as features, or the lags themselves. Seasonal lags are always added.
    learner : {"lightgbm", "xgboost"} or scikit-learn regressor, default "lightgbm"
        The regression backend. A fit with a scikit-learn regressor cannot be saved.
    rounds : int, default 100
        Number of boosting rounds, for LightGBM and XGBoost.
    learning_rate : float, default 0.1
        Learning rate, for LightGBM and XGBoost.
    leaves : int, default 31
        Maximum number of leaves per tree, for LightGBM and XGBoost.
    log : bool, optional
        Whether to model positive series on the log scale. By default, this is selected per series.
    reach : int, default 64
        Longest forecast step to train on. Later steps reuse its correction.
    sample : int, optional
        Maximum number of training samples. Defaults to half the panel's values, between 12,000 and 60,000.
    seed : int, default 0
        Seed for sampling and for the learner.
    volatility : VolatilityScale, optional
        Scaling of each window by its standard deviation. Set it with `with_transform`.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> y = 100 + np.tile([10.0, 0.0, -10.0, 0.0], 30) + np.random.default_rng(0).normal(0, 1, 120)
    >>> forecast = sk.Trees(lags=4).fit(y, season=4).forecast(4)
    >>> forecast.to_frame()["mean"].to_numpy().round(-1).tolist()
    [110.0, 100.0, 90.0, 100.0]
    """

    lags: int | Sequence[int] = 6
    learner: Any = "lightgbm"
    rounds: int = 100
    learning_rate: float = 0.1
    leaves: int = 31

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.lags, list | range | np.ndarray):
            object.__setattr__(self, "lags", tuple(self.lags))
        self.resolve_lags()
        if isinstance(self.learner, str):
            object.__setattr__(self, "learner", validate_choice("learner", self.learner, BACKEND_TRAINERS))
        elif isinstance(self.learner, type) or not all(hasattr(self.learner, x) for x in ("fit", "predict")):
            raise InputError(
                f"learner must be 'lightgbm', 'xgboost' or a scikit-learn regressor instance, such as "
                f"RandomForestRegressor(), got {self.learner!r}."
            )
        validate_integer("rounds", self.rounds, 1, 100_000)
        validate_integer("leaves", self.leaves, 2, 4_096)
        validate_range("learning_rate", "none" if self.learning_rate is None else self.learning_rate, 1e-4, 1)

    @property
    def name(self) -> str:
        return "trees"

    def resolve_lags(self) -> tuple[int, ...]:
        if isinstance(self.lags, Integral) or not isinstance(self.lags, tuple):
            return tuple(range(1, validate_integer("lags", self.lags, 1, MAX_LAG_COUNT) + 1))
        validate_integer("len(lags)", len(self.lags), 1, MAX_LAG_COUNT)
        return tuple(sorted({validate_integer(f"lags[{i}]", lag, 1, MAX_LAG) for i, lag in enumerate(self.lags)}))

    def train_learner(self, training_set: LearnerTrainingSet, rows: IntArray, previous: Learner | None) -> Learner:
        # Subsample the holdout fit, which is much cheaper and makes its errors slightly conservative.
        if previous is None:
            fraction = max(HOLDOUT_FIT_FRACTION, MIN_HOLDOUT_FIT_ROWS / len(rows))
            rows = rows[np.random.default_rng(self.seed).random(len(rows)) < fraction]
        data = training_set.features.take_rows(rows), training_set.clipped_targets[rows], training_set.weights[rows]
        if not isinstance(self.learner, str):
            panel = training_set.inputs.history.panel
            reject_signs(panel, f"learner={self.learner!r}", "Use the learner lightgbm or xgboost")
            return train_regressor(self.learner, *data, self.seed)
        return BACKEND_TRAINERS[self.learner](
            *data, BoostingConfig(self.rounds, self.learning_rate, self.leaves, self.seed)
        )
