"""The default forecaster compared with statsforecast's models, on the rdatasets panels"""

from environments import REFERENCE_ENV
from forecasters import make_statsforecast_job
from panels import LEVELS_WITH_DECILES, compute_scaled_quantile_loss, write_split
from rdatasets_panels import RDATASETS_PANELS, load_rdatasets_panel
from suites.auto import make_auto_job
from timing import print_row, run_benchmark

MODELS = ("SeasonalNaive", "DynamicOptimizedTheta", "AutoETS", "AutoARIMA")
MAX_ARIMA_PERIOD = 4  # AutoARIMA takes hours on these panels with longer periods


def run_suite(options):
    print_row("Panel", "auto", *MODELS, is_header=True)
    for name in RDATASETS_PANELS:
        split = write_split(name, *load_rdatasets_panel(name), options)
        results = [run_benchmark(make_auto_job, split, None)]
        for model in MODELS[: None if split.season <= MAX_ARIMA_PERIOD else -1]:
            results.append(
                run_benchmark(make_statsforecast_job, split, model, LEVELS_WITH_DECILES, environment=REFERENCE_ENV)
            )
        losses = [compute_scaled_quantile_loss(split, result.frame) for result in results]
        print_row(name, *losses, *[""] * (1 + len(MODELS) - len(losses)))
