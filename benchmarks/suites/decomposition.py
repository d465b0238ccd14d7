"""The model stl compared with statsforecast's MSTL, on the panels in --data"""

from forecasters import compare_models
from panels import generate_splits


def run_suite(options):
    if options.data:
        high_frequency = (
            split for split in generate_splits(options) if split.frequency[0] in "hDW" and not split.known
        )
        compare_models(high_frequency, [("stl", "MSTL")])
