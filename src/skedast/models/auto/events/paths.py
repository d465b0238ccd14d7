"""Sample paths with events, as a change of the copula's normal scores that preserves their distribution."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtr

from skedast.data.origins import Origins, compute_origin_keys
from skedast.distributions.joint import GaussianCopula, TransformDraws
from skedast.distributions.marginals import Marginals
from skedast.distributions.spliced import to_upper_scores
from skedast.models.auto.events.marginals import EventMarginals
from skedast.models.auto.events.occurrence import simulate_occurrences
from skedast.numerics.arrays import FloatArray

MIN_HURDLE_WEIGHT = 0.7  # with less, demand keeps the correlations of the backtest errors


def add_event_dependence(copula: GaussianCopula) -> GaussianCopula:
    """Return `copula` with the dependence between steps of the events in its marginals, if there are any."""
    if not (layers := list(_iter_event_marginals(copula.marginals))):
        return copula
    rows = layers[0].rows[(layers[0].weights >= MIN_HURDLE_WEIGHT) & (layers[0].kind == "demand")]
    hurdle_keys = compute_origin_keys(copula.origins)[rows]

    def simulate_paths(origins: Origins, shocks: FloatArray) -> FloatArray:
        """Leave the steps of a hurdle row independent, as `simulate_occurrences` requires."""
        is_hurdle = np.isin(compute_origin_keys(origins), hurdle_keys)
        return np.where(is_hurdle[:, None, None], shocks, copula.simulate_paths(origins, shocks))

    return replace(copula, simulate_paths=simulate_paths, transform_scores=partial(_transform_scores, layers))


def _iter_event_marginals(marginals: Marginals) -> Iterator[EventMarginals]:
    """Yield the event marginals inside `marginals`, innermost first. A wrapper has a field `base` or `inner`."""
    if (wrapped := getattr(marginals, "base", getattr(marginals, "inner", None))) is not None:
        yield from _iter_event_marginals(wrapped)
    if isinstance(marginals, EventMarginals):
        yield marginals


def _transform_scores(layers: list[EventMarginals], scores: FloatArray, rows: slice, draws: TransformDraws) -> None:
    """Change the `(row, step, path)` scores of `rows` in place.

    The scores of demand decide its occurrence, which keeps their dependence across series. Spikes have their own
    shocks with that dependence, and the scores remain those of the baseline.
    """
    _, step_count, path_count = scores.shape
    for layer in layers:
        span, indices = layer.locate_rows(rows)
        is_used = (layer.weights[span] >= MIN_HURDLE_WEIGHT) | (layer.kind != "demand")
        if not len(indices := indices[is_used]):
            continue
        is_demand, tails = layer.kind == "demand", ndtr(-layer.sign * scores[indices])
        generators = [draws.create_generator(index).spawn(3)[0 if is_demand else layer.sign] for index in indices]
        shape = path_count, 1 if is_demand else 1 + step_count
        normals = np.array([generator.standard_normal(shape).T for generator in generators])
        if not is_demand:
            normals[:, 1:] *= -layer.sign  # a spike is in the lower tail of its uniform, and has the sign of its shock
            draws.correlate_shocks(normals[:, 1:], indices, layer.kind)
            normals[:, 1:] *= -layer.sign
        uniforms = tails if is_demand else ndtr(normals[:, 1:])
        probabilities = layer.probabilities[span][is_used]
        conditional = simulate_occurrences(probabilities, layer.dynamics[span][is_used], uniforms)
        is_event, probabilities = uniforms < conditional, probabilities[..., None]
        if is_demand:
            tails = (uniforms - conditional) / np.where(is_event, 1, 1 - conditional + 1e-300)
        tails = probabilities + (1 - probabilities) * tails
        events, _, paths = index = np.nonzero(is_event)
        fractions = layer.size_level_fractions[span][is_used][events]
        size_scores = to_upper_scores(uniforms[index] / conditional[index])
        size_scores = np.sqrt(1 - fractions) * size_scores + np.sqrt(fractions) * normals[events, 0, paths]
        tails[index] = probabilities[..., 0][index[:2]] * ndtr(-size_scores)
        scores[indices] = layer.sign * to_upper_scores(tails)
