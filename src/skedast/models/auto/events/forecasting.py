"""Forecast the events of a block of windows: the nonzero values of intermittent series, and spikes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skedast.models.auto.events.extraction import EventKind, compute_hurdle_weights, extract_demand, iter_events
from skedast.models.auto.events.launch import DEFAULT_LAUNCH_PROBABILITY, fit_launch_probability, mask_before_launch
from skedast.models.auto.events.observations import RateObservations
from skedast.models.auto.events.occurrence import forecast_occurrences
from skedast.models.auto.events.rate_model import RateModel, RatePrior
from skedast.models.auto.events.sizes import forecast_sizes, to_poisson_units
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.numerics.arrays import BoolArray, FloatArray, IntArray

PRIOR_SAMPLE_VALUES = 150_000


class EventForecast(NamedTuple):
    """The events of one kind. The first axis of each array is that of `rows`."""

    rows: IntArray
    weights: FloatArray
    probabilities: FloatArray  # this field and the next two are (row, step)
    size_means: FloatArray  # the size of integer demand is its excess over 1
    size_variances: FloatArray
    size_level_fractions: FloatArray
    dynamics: FloatArray
    is_integer: BoolArray
    is_relative: BoolArray  # whether sizes are fractions of the baseline

    @staticmethod
    def concatenate(blocks: Sequence[EventForecast]) -> EventForecast:
        return EventForecast(*map(np.concatenate, zip(*blocks, strict=True)))

    def take_rows(self, indices: slice | BoolArray) -> EventForecast:
        return EventForecast(*(array[indices] for array in self))  # type: ignore[arg-type]


type EventForecasts = dict[EventKind, EventForecast]


@dataclass(frozen=True)
class EventForecaster:
    """The panel's priors for intermittent demand. The rate priors are None if it had no such series."""

    launch_probability: float
    occurrence_prior: RatePrior | None
    size_prior: RatePrior | None

    @staticmethod
    def from_histories(preprocessor: AutoPreprocessor, histories: list[PreprocessedWindows]) -> EventForecaster:
        occurrence_blocks, size_blocks = [], []
        value_count = sum(len(history.values) for history in histories)
        value_count *= max(int(preprocessor.scaling.is_known.sum()) // 4, 1)
        for history in histories:
            if events := extract_demand(preprocessor, history):
                stride = int(value_count * len(events.rows) / len(history.windows) / PRIOR_SAMPLE_VALUES) + 1
                sample = slice(None, None, stride)
                occurrence_blocks.append(events.occurrences.take_windows(sample))
                size_blocks.append(to_poisson_units(events.sizes.take_windows(sample), events.is_integer[sample])[0])
        if not occurrence_blocks:
            return EventForecaster(DEFAULT_LAUNCH_PROBABILITY, None, None)
        occurrence_model, size_model = build_rate_models(preprocessor)
        occurrences = RateObservations.concatenate(occurrence_blocks)
        launch_probability = fit_launch_probability(occurrences)
        return EventForecaster(
            launch_probability,
            occurrence_model.fit_prior(mask_before_launch(occurrences, launch_probability)),
            size_model.fit_prior(RateObservations.concatenate(size_blocks)),
        )

    def get_priors(self, kind: EventKind) -> tuple[float, RatePrior | None, RatePrior | None]:
        """Return the fields for demand. Spikes share nothing across series."""
        if kind == "demand":
            return self.launch_probability, self.occurrence_prior, self.size_prior
        return 0.0, None, None

    def forecast_events(
        self, preprocessor: AutoPreprocessor, history: PreprocessedWindows, output_rows: IntArray, is_active: BoolArray
    ) -> EventForecasts:
        """Forecast the windows that have events, as rows `output_rows`. `is_active` is False at structural zeros."""
        (occurrence_model, size_model), result = build_rate_models(preprocessor), {}
        for kind, events in iter_events(preprocessor, history):
            rows, is_demand, steps = events.rows, kind == "demand", history.windows.steps[events.rows]
            launch_probability, occurrence_prior, size_prior = self.get_priors(kind)
            occurrences = mask_before_launch(events.occurrences, launch_probability)
            fit = occurrence_model.fit_rates(occurrences, occurrence_prior)
            occurrence = forecast_occurrences(fit, occurrences, steps)
            weights = compute_hurdle_weights(events, fit) if is_demand else np.ones(len(rows))
            if not len(used := np.flatnonzero(weights > 0)):
                continue
            is_integer = events.is_integer[used]
            size = forecast_sizes(size_model, events.sizes.take_windows(used), is_integer, size_prior, steps[used])
            result[kind] = EventForecast(
                output_rows[rows[used]],
                weights[used],
                occurrence.probabilities[used] * is_active[rows[used]],
                size.means,
                size.variances,
                size.level_fractions,
                occurrence.dynamics[used],
                is_integer,
                events.is_relative[used],
            )
        return result


def build_rate_models(preprocessor: AutoPreprocessor) -> tuple[RateModel, RateModel]:
    signs = preprocessor.scaling.signs[preprocessor.scaling.is_known]
    return RateModel(preprocessor.time_scales, signs, True), RateModel(preprocessor.time_scales, signs, False)
