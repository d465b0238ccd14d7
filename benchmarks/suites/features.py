"""Every model, transform, test and command on five input shapes, compared with its fastest reference"""

from contextlib import closing

from environments import REFERENCE_ENV, SKEDAST_ENV
from feature_table import FEATURES
from subsample_timing import SKEDAST_INTERFACES, Worker
from suites.trees import write_lightgbm_settings
from synthetic_panels import SHAPES
from timing import print_row

MIN_REFERENCE_SECONDS, PANEL_SPEEDUP, SINGLE_SERIES_SPEEDUP, MAX_OVERHEAD = 0.005, 2, 1, 0.2
SLOW_SECONDS = 1.5  # above this, the interface's cost is negligible, so only pandas is timed
LEGEND = """\
A cell has skedast's CPU milliseconds from pandas / from Polars / on the command line (CSV to CSV, without
interpreter start-up), then its speedup from pandas over the fastest reference. `~`: extrapolated from the
fraction of the series (or of a single series' length) in brackets. `>`: the reference timed out on its
smallest sample. All libraries start from the same frame. No reference accepts absent rows, so where row spacing
matters, its time on the ragged panel includes utilsforecast's fill_gaps and an interpolation. tsecon's
Theta fits only alpha and returns no intervals.
"""


TARGETS = f"""
Below target. Where the reference takes over {1e3 * MIN_REFERENCE_SECONDS:g} ms, the target is
{PANEL_SPEEDUP}x on a panel and {SINGLE_SERIES_SPEEDUP}x on a single series. Where both use LightGBM, it is
under {MAX_OVERHEAD:.0%} of the time outside LightGBM.
"""


def _format_number(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _format_fraction(*timings):
    fraction = min(timing.fraction for timing in timings)
    return f" [1/{1 / fraction:,.0f}]" * (fraction < 1)


def _format_milliseconds(timing):
    if timing.seconds is None:
        return "failed"
    return (">" if timing.is_timed_out else "~" * (timing.fraction < 1)) + _format_number(1e3 * timing.seconds)


def _format_cell(feature, shape, skedast_timings, reference_timings):
    """Return the cell's text, and a description of its shortfall if it is below target."""
    text = " / ".join(map(_format_milliseconds, skedast_timings)) + _format_fraction(*skedast_timings)
    baseline = skedast_timings[0]
    finished = {name: timing for name, timing in reference_timings.items() if timing.seconds is not None}
    if baseline.seconds is None or not finished:
        return text + "".join(f"; {name} failed" for name in reference_timings if name not in finished), None
    name = min(finished, key=lambda library: finished[library].seconds)
    fastest, ratio = finished[name], finished[name].seconds / baseline.seconds
    text += f"; **{'>' * fastest.is_timed_out}{_format_number(ratio)}x**"
    text += f" {name}" * (len(reference_timings) > 1) + _format_fraction(fastest)
    if feature.uses_lightgbm:
        return text, f"{baseline.overhead_fraction:.0%} outside LightGBM" * (baseline.overhead_fraction > MAX_OVERHEAD)
    target = PANEL_SPEEDUP if shape.series_count > 1 else SINGLE_SERIES_SPEEDUP
    is_below_target = fastest.seconds > MIN_REFERENCE_SECONDS and ratio < target
    return text, f"{ratio:.2g}x" * is_below_target


def _select_features_and_shapes(only):
    names = set(filter(None, only.split(",")))
    if unknown := names - {*FEATURES, *SHAPES}:
        raise SystemExit(f"Unknown --only value {unknown.pop()!r}. Valid values: {', '.join([*SHAPES, *FEATURES])}")
    return [{name: table[name] for name in table if name in names} or table for table in (FEATURES, SHAPES)]


def run_suite(options):
    features, shapes = _select_features_and_shapes(options.only or "short" * options.quick)
    write_lightgbm_settings()
    print(LEGEND)
    print_row("Feature", "References", *(f"{name}: {shape}" for name, shape in shapes.items()), is_header=True)
    shortfalls, failures = {}, {}
    with closing(Worker(SKEDAST_ENV)) as skedast_worker, closing(Worker(REFERENCE_ENV)) as reference_worker:
        for row, feature in features.items():
            cells = []
            for column, shape in shapes.items():
                skedast_timings = {"pandas": (baseline := skedast_worker.time_feature(row, "pandas", column))}
                for interface in (
                    SKEDAST_INTERFACES[1 : 3 if feature.build_arguments else 2]
                    if 0 < baseline.sample_seconds < SLOW_SECONDS
                    else ()
                ):
                    skedast_timings[interface] = skedast_worker.time_feature(row, interface, column, baseline=baseline)
                reference_timings = {
                    name: reference_worker.time_feature(row, name, column) for name in feature.references
                }
                text, shortfall = _format_cell(feature, shape, list(skedast_timings.values()), reference_timings)
                cells.append(text)
                if shortfall:
                    shortfalls.setdefault(row, []).append(f"{column} {shortfall}")
                for interface, timing in (skedast_timings | reference_timings).items():
                    if timing.error:
                        failures.setdefault(
                            f"{row}, {'skedast' if interface in skedast_timings else interface}", timing.error
                        )
            print_row(row, ", ".join(feature.references), *cells)
    print("\nFailed:\n" * bool(failures), *(f"- {label}: {error}" for label, error in failures.items()), sep="\n")
    print(TARGETS)
    print("\n".join(f"- {row}: {', '.join(cells)}" for row, cells in shortfalls.items()) or "- none")
