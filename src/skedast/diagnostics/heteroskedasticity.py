"""Detection of heteroskedasticity, and classification of the variance pattern."""

import numpy as np

from skedast.data.panel import Panel
from skedast.data.panel_subsets import ColumnArrays, get_season_indices
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray
from skedast.numerics.ragged import Ragged, fill_nan_with_zero
from skedast.stats import variance_tests
from skedast.stats.lag_regression import fit_lag_regression
from skedast.stats.noise_tests import compute_default_lags
from skedast.stats.prewhitening import standardize_covariates

VARIANCE_PATTERNS = ("none", "level", "time", "season", "clustered", "covariate")
LEVEL_PATTERN = VARIANCE_PATTERNS.index("level")
FAMILYWISE_ALPHA = 0.05
MIN_ERROR_COUNT = 24
WHITE_TEST_TERM_COUNT = 5  # maximum number of covariates in White's test
# Patterns are ranked by n R^2 minus a penalty per parameter. The time of a break counts as 2 parameters.
PARAMETER_PENALTY, BREAK_PARAMETER_COUNT = 3.0, 3
# Level and time are often collinear. Level is preferred if a power of the level fits nearly as well.
LEVEL_TIME_SCORE_RATIO, LEVEL_POWER_BOUNDS = 0.6, (0.2, 1.7)
COVARIATE_LEVEL_SCORE_RATIO = 0.85


def classify_heteroskedasticity(panel: Panel, ragged: Ragged, errors: FloatArray, fitted: FloatArray) -> ColumnArrays:
    """Combine the robust tests with a Bonferroni correction, and select the pattern with the best penalized fit."""
    scores, count = variance_tests.compute_scale_scores(ragged, errors), ragged.count(errors)
    level = ragged.standardize(fitted)
    terms = {name: fill_nan_with_zero(x) for name, x in standardize_covariates(panel, ragged).items()}
    covariates, season_indices = list(terms.values()), get_season_indices(panel, panel.period)
    tests = {
        "level": variance_tests.run_regressor_test(ragged, scores, [np.clip(level, -3, 3)]),
        "time": variance_tests.run_regressor_test(ragged, scores, [ragged.normalized_time]),
        "break": variance_tests.run_cusum_test(ragged, scores),
        "season": variance_tests.run_levene_test(ragged, scores, season_indices),
        "clustered": variance_tests.run_clustering_test(ragged, scores),
    }
    if covariates:
        tests["covariate"] = variance_tests.run_regressor_test(ragged, scores, [np.clip(x, -3, 3) for x in covariates])
    p_values = np.array([test["p_value"] for test in tests.values()])
    p_value = np.minimum(np.fmin.reduce(p_values) * (~np.isnan(p_values)).sum(axis=0), 1)
    p_value = np.where(count >= MIN_ERROR_COUNT, p_value, np.nan)

    evidence = _compute_penalized_scores(tests, count)
    power = _estimate_level_power(ragged, errors, fitted)
    is_power = (LEVEL_POWER_BOUNDS[0] < power) & (power < LEVEL_POWER_BOUNDS[1]) & (panel.minima >= 0)
    time_score = np.maximum(evidence["time"], evidence["break"])
    is_level = np.where(
        is_power,
        evidence["level"] > LEVEL_TIME_SCORE_RATIO * time_score,
        LEVEL_TIME_SCORE_RATIO * evidence["level"] > time_score,
    )
    is_break = evidence["break"] > evidence["time"]
    evidence["level"] = np.where(is_level, np.maximum(evidence["level"], time_score), -np.inf)
    evidence["time"] = time_score
    if covariates:  # a covariate of the mean is correlated with the level, and is the more direct cause
        is_direct = evidence["covariate"] > COVARIATE_LEVEL_SCORE_RATIO * evidence["level"]
        evidence["level"] = np.where(is_direct, -np.inf, evidence["level"])
    best = np.argmax(
        [evidence.get(pattern, np.full(len(ragged), -np.inf)) for pattern in VARIANCE_PATTERNS[1:]], axis=0
    )

    regressors = covariates or [ragged.normalized_time]
    classical_tests = {
        "white": variance_tests.run_white_test(ragged, errors, regressors[:WHITE_TEST_TERM_COUNT]),
        "breusch_pagan": variance_tests.run_breusch_pagan_test(ragged, errors, regressors, is_studentized=True),
        "goldfeld_quandt": variance_tests.run_goldfeld_quandt_test(
            ragged, ragged.normalize_rms(errors), [], None, 0, "two-sided"
        ),
        "arch_lm": variance_tests.run_arch_lm_test(ragged, errors, compute_default_lags(count, 1)),
    }
    return {
        "pattern": np.where(p_value < FAMILYWISE_ALPHA, best + 1, 0),
        "variance_p_value": p_value,
        "power": power,
        "grows_with_level": tests["level"]["slope"] > 0,
        "max_variance_position": panel.starts
        + ragged.find_max(_compute_seasonal_means(ragged, scores, season_indices))[1],
        "strongest_covariate": np.array(list(terms) or [""], object)[
            np.argmax([np.abs(ragged.mean(scores * x)) for x in regressors], axis=0)
        ],
        "is_break": is_break,
        "break_step": tests["break"]["step"],
        "growth": _compute_error_growth(ragged, errors, tests["break"]["step"], is_break),
        **flatten_test_results({f"variance_{name}": test for name, test in tests.items()} | classical_tests),
    }


def flatten_test_results(tests: dict[str, ColumnArrays]) -> ColumnArrays:
    return {f"{name}_{key}": test[key] for name, test in tests.items() for key in ("statistic", "p_value")}


def _compute_penalized_scores(tests: dict[str, ColumnArrays], count: IntArray) -> dict[str, FloatArray]:
    season = tests["season"]
    between = season["statistic"] * season["freedom"]
    evidence = {name: test["statistic"] - PARAMETER_PENALTY * test.get("freedom", 0) for name, test in tests.items()}
    evidence["break"] = tests["break"]["explained"] - PARAMETER_PENALTY * BREAK_PARAMETER_COUNT
    evidence["season"] = between / (1 + between / count) - season["freedom"] - 2 * np.sqrt(season["freedom"])
    evidence["clustered"] = tests["clustered"]["explained"] - PARAMETER_PENALTY
    return {name: np.nan_to_num(score, nan=-np.inf) for name, score in evidence.items()}


def _estimate_level_power(ragged: Ragged, errors: FloatArray, fitted: FloatArray) -> FloatArray:
    """Estimate p in std ~ level^p, by comparing the rows above and below the mean fitted value."""
    is_high = ragged.center(fitted) > 0
    sizes, levels = (
        np.log(ragged.mean(np.where(is_high, x, np.nan)) / ragged.mean(np.where(is_high, np.nan, x)))
        for x in (np.abs(errors), fitted + 0 * errors)
    )
    return sizes / levels


def _compute_seasonal_means(ragged: Ragged, values: FloatArray, season_indices: IntArray) -> FloatArray:
    return values - fit_lag_regression(ragged, values, [], season_indices, with_residuals=True).residuals


def _compute_error_growth(ragged: Ragged, errors: FloatArray, step: IntArray, is_break: BoolArray) -> FloatArray:
    """Return the ratio of mean absolute errors after and before the break, or else in the last and first thirds."""
    late, early = (ragged.repeat_per_value(np.where(is_break, step, ragged.lengths * thirds / 3)) for thirds in (2, 1))
    after, before = (
        np.where(mask, np.abs(errors), np.nan) for mask in (ragged.step_indices >= late, ragged.step_indices < early)
    )
    return ragged.mean(after) / ragged.mean(before)
