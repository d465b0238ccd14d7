"""The events' part of `Auto`'s one-step forecasts of the history."""

import numpy as np

from skedast.models.auto.events.extraction import compute_hurdle_weights, iter_events
from skedast.models.auto.events.forecasting import EventForecaster, build_rate_models
from skedast.models.auto.events.launch import mask_before_launch
from skedast.models.auto.events.sizes import to_poisson_units
from skedast.models.auto.preprocessing.pipeline import PreprocessedWindows
from skedast.models.auto.preprocessing.preprocessor import AutoPreprocessor
from skedast.numerics.arrays import FloatArray, IntArray


def add_event_moments(
    forecaster: EventForecaster,
    preprocessor: AutoPreprocessor,
    history: PreprocessedWindows,
    index: tuple[IntArray, IntArray],
    moments: FloatArray,
) -> None:
    """Add the events, in place, to the mean and variance in `moments` of the values at the `(window, time)` `index`."""
    occurrence_model, size_model = build_rate_models(preprocessor)
    for kind, events in iter_events(preprocessor, history):
        launch_probability, occurrence_prior, size_prior = forecaster.get_priors(kind)
        occurrence = occurrence_model.fit_rates(
            mask_before_launch(events.occurrences, launch_probability), occurrence_prior
        )
        scaled, units = to_poisson_units(events.sizes, events.is_integer)
        size, counts = size_model.fit_rates(scaled, size_prior), scaled.is_observed.sum(axis=1)
        size_variances = ((scaled.values - size.filters.fitted) ** 2).sum(axis=1) / counts * units[:, 0] ** 2
        # The level of the sizes is that of the latest event, or of the first one.
        first_times = scaled.is_observed.argmax(axis=1, keepdims=True)
        latest = np.maximum.accumulate(np.where(scaled.is_observed, np.arange(size.factors.shape[1]), first_times), 1)
        sizes = np.take_along_axis(size.filters.fitted / size.factors, latest, axis=1) * size.factors * units

        cells = np.flatnonzero(np.isin(index[0], events.rows))
        rows, times = np.searchsorted(events.rows, index[0][cells]), index[1][cells]
        (means, variances), probabilities = moments[:, cells], occurrence.filters.fitted[rows, times]
        multipliers = np.where(events.is_relative[rows], means, 1.0)
        sizes = multipliers * sizes[rows, times] + events.is_integer[rows]
        effects = probabilities * sizes * (-1 if kind == "downward" else 1)
        effect_variances = probabilities * (sizes**2 + multipliers**2 * size_variances[rows]) - effects**2
        weights = retained = np.ones(len(cells))
        if kind == "demand":
            weights = compute_hurdle_weights(events, occurrence)[rows] * (probabilities > 0)
            retained = 1 - weights
        moments[:, cells] = retained * means + weights * effects, retained * variances + weights * effect_variances
