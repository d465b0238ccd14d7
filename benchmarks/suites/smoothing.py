"""ETS, Theta and the default forecaster compared with statsforecast"""

from forecasters import compare_models
from panels import generate_splits


def run_suite(options):
    compare_models(
        generate_splits(options), [("ets", "AutoETS"), ("auto", "AutoETS"), ("theta", "DynamicOptimizedTheta")]
    )
