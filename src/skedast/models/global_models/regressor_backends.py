"""A common interface to LightGBM, XGBoost and scikit-learn, which are imported lazily."""

import copy
import importlib
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skedast.errors import InputError
from skedast.models.global_models.estimate import Learner
from skedast.models.global_models.features import LearnerFeatures, LearnerInputs
from skedast.numerics.arrays import FloatArray
from skedast.numerics.threads import get_thread_count

MAX_BINS, BINNING_SAMPLE_SIZE, MIN_LEAF_SIZE, L2_PENALTY = 63, 10_000, 30, 10.0
HUBER_DELTA = 2.0  # in mean absolute errors; the loss is linear beyond it
ROWS_PER_THREAD = 100_000  # with fewer rows, OpenMP threads save little time and stall on a busy machine
PERMUTATION_SAMPLE_SIZE = 1_000


class BoostingConfig(NamedTuple):
    rounds: int
    learning_rate: float
    leaves: int
    seed: int


def import_backend(name: str, install_command: str) -> Any:
    """Import the module `name`, or raise InputError with the command that installs it or its OpenMP runtime."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"This model requires {name}, which is not installed. Run: {install_command}") from error
    except (OSError, ValueError) as error:  # XGBoost's error for a missing library is a ValueError
        if not any(runtime in str(error) for runtime in ("libgomp", "libomp")):
            raise
        raise InputError(
            f"{name} requires the OpenMP runtime, libgomp, which is not installed. Run `apt-get install "
            "libgomp1` or `dnf install libgomp`; on macOS, `brew install libomp`."
        ) from error


def _select_thread_count(row_count: int) -> int:
    return max(min(get_thread_count(), row_count // ROWS_PER_THREAD), 1)


def _normalize_importances(gains: Any) -> FloatArray:
    gains = np.asarray(gains, float)
    return gains / gains.sum() if gains.any() else gains


@dataclass(frozen=True)
class LightGBMTrees:
    serialized_model: str
    importances: FloatArray
    predicts_scale = False

    @cached_property
    def _booster(self) -> Any:
        return import_backend("lightgbm", "pip install lightgbm").Booster(model_str=self.serialized_model)

    def predict(self, inputs: LearnerInputs, features: LearnerFeatures) -> tuple[FloatArray, FloatArray]:
        rows = np.ascontiguousarray(features.matrix)
        return self._booster.predict(rows, num_threads=_select_thread_count(len(rows))), np.zeros(len(rows))


def build_lightgbm_parameters(boosting: BoostingConfig) -> dict[str, Any]:
    return {
        "objective": "huber",
        "alpha": HUBER_DELTA,
        "learning_rate": boosting.learning_rate,
        "num_leaves": boosting.leaves,
        "min_data_in_leaf": MIN_LEAF_SIZE,
        "lambda_l2": L2_PENALTY,
        "max_bin": MAX_BINS,
        "bin_construct_sample_cnt": BINNING_SAMPLE_SIZE,
        "seed": boosting.seed,
        # Each feature's histogram is summed by one thread, so results do not depend on the thread count.
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


def _train_lightgbm(
    features: LearnerFeatures, targets: FloatArray, weights: FloatArray, boosting: BoostingConfig
) -> Learner:
    lightgbm = import_backend("lightgbm", "pip install lightgbm")
    settings = build_lightgbm_parameters(boosting) | {"num_threads": _select_thread_count(len(targets))}
    settings |= {"monotone_constraints": features.signs} if any(features.signs) else {}
    rows = lightgbm.Dataset(features.matrix, targets, weight=weights, categorical_feature=features.categorical_indices)
    booster = lightgbm.train(settings, rows, boosting.rounds, keep_training_booster=True)
    return LightGBMTrees(booster.model_to_string(), _normalize_importances(booster.feature_importance("gain")))


@dataclass(frozen=True)
class XGBoostTrees:
    serialized_model: str  # JSON
    importances: FloatArray
    predicts_scale = False

    @cached_property
    def _booster(self) -> Any:
        # Later versions write the intercept as a list, which XGBoost 3.0 silently reads as 0.5. All accept a scalar.
        text = re.sub(r'("base_score":")\[([^]]*)]', r"\1\2", self.serialized_model)
        return import_backend("xgboost", "pip install xgboost").Booster(
            {"nthread": 1}, model_file=bytearray(text, "utf-8")
        )

    def predict(self, inputs: LearnerInputs, features: LearnerFeatures) -> tuple[FloatArray, FloatArray]:
        rows = np.ascontiguousarray(features.matrix)
        return self._booster.inplace_predict(rows).astype(float), np.zeros(len(rows))


def _train_xgboost(
    features: LearnerFeatures, targets: FloatArray, weights: FloatArray, boosting: BoostingConfig
) -> Learner:
    xgboost = import_backend("xgboost", "pip install xgboost")
    settings: dict[str, Any] = {
        "eta": boosting.learning_rate,
        "max_leaves": boosting.leaves,
        "max_depth": 0,
        "grow_policy": "lossguide",
        "min_child_weight": MIN_LEAF_SIZE,
        "lambda": L2_PENALTY,
        "max_bin": MAX_BINS,
        "seed": boosting.seed,
        "nthread": 1,  # its sums depend on how rows are partitioned among threads
    }
    settings |= {"monotone_constraints": tuple(features.signs)} if any(features.signs) else {}
    rows = xgboost.DMatrix(features.matrix, targets, weight=weights, nthread=1)
    booster = xgboost.train(settings, rows, boosting.rounds)
    gains = booster.get_score(importance_type="total_gain")
    importances = _normalize_importances([gains.get(f"f{index}", 0.0) for index in range(len(features.names))])
    return XGBoostTrees(booster.save_raw("json").decode(), importances)


@dataclass(frozen=True)
class SklearnLearner:
    """A fitted scikit-learn regressor. It is an arbitrary object, so a fit that contains one cannot be saved."""

    regressor: Any
    importances: FloatArray
    predicts_scale = False

    def predict(self, inputs: LearnerInputs, features: LearnerFeatures) -> tuple[FloatArray, FloatArray]:
        predictions = self.regressor.predict(_fill_missing_features(features))
        return np.ravel(predictions).astype(float), np.zeros(len(features.matrix))


def train_regressor(
    learner: Any, features: LearnerFeatures, targets: FloatArray, weights: FloatArray, seed: int
) -> Learner:
    """Fit a copy of `learner`, with `seed` for each unset random state, and compute permutation importances."""
    regressor, rows, options = copy.deepcopy(learner), _fill_missing_features(features), {}
    for name, value in regressor.get_params().items() if hasattr(regressor, "get_params") else ():
        if name.endswith("random_state") and value is None:
            regressor.set_params(**{name: seed})
    if (weights != 1).any():
        if "sample_weight" not in inspect.signature(regressor.fit).parameters:
            raise InputError(
                f"learner={learner!r} does not accept sample weights. Omit `variance`, or choose another learner."
            )
        options["sample_weight"] = weights
    regressor.fit(rows, targets, **options)
    subset = np.random.default_rng(seed).permutation(rows[:: -(-len(rows) // PERMUTATION_SAMPLE_SIZE)])
    baseline, gains = regressor.predict(subset), []
    for index in range(subset.shape[1]):
        shuffled = np.where(np.arange(subset.shape[1]) == index, np.roll(subset, 1, axis=0), subset)
        gains.append(np.mean((regressor.predict(shuffled) - baseline) ** 2))
    return SklearnLearner(regressor, _normalize_importances(gains))


def _fill_missing_features(features: LearnerFeatures) -> FloatArray:
    """Replace NaN, which most regressors reject, with 0: the value of a lag that equals the level."""
    return np.nan_to_num(features.matrix.astype(float))


BACKEND_TRAINERS: dict[str, Callable[[LearnerFeatures, FloatArray, FloatArray, BoostingConfig], Learner]] = {
    "lightgbm": _train_lightgbm,
    "xgboost": _train_xgboost,
}
