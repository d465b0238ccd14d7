"""Select the family, and whether each covariate is additive or multiplicative, by the marginal likelihood."""

from dataclasses import replace

import numpy as np

from skedast.core.wrappers.covariate_effects.form_uncertainty import compute_form_weights
from skedast.distributions.families import GAMMA, NEGBIN, NORMAL, POISSON, STUDENT
from skedast.models.additive.bases import AdditiveInputs, build_design_columns, repeat_per_column
from skedast.models.additive.density import ADD, BASE, MULTIPLY, LinkFunction, PosteriorDensity, Priors
from skedast.models.additive.design_matrix import AdditiveDesign
from skedast.models.additive.laplace import PosteriorMode, find_mode
from skedast.numerics.arrays import FloatArray, IntArray
from skedast.stats.distribution_selection import MAX_COUNT_VALUE

MIN_COUNT_FOR_CONTINUOUS_FIT = 10  # from this count on, a density approximates a probability, so the two are comparable
MAX_POISSON_DISPERSION_RATIO, UNDERDISPERSION_RATIO = 1.3, 0.7  # variance over mean
MIN_COEFFICIENT_OF_VARIATION = 0.02  # below this, a log link is practically linear
EFFECT_TYPE_ROLES = {"add": ADD, "multiply": MULTIPLY}


def is_count_like(y: FloatArray) -> bool:
    """Return whether `y` is nonnegative and most of its nonzero values are integers."""
    return bool(y.min() >= 0 and y.max() < MAX_COUNT_VALUE and np.mean(y[y > 0] % 1 == 0) > 0.5)


class AdditiveModelSelector:
    """Selects the model for one series' observed values. `effect_types` holds those fixed by the formula."""

    def __init__(
        self,
        design: AdditiveDesign,
        inputs: AdditiveInputs,
        y: FloatArray,
        effect_types: dict[str, str],
        priors: Priors,
        is_ratio_scale: bool,
    ) -> None:
        self._design, self._y, self._effect_types, self._priors = design, y, effect_types, priors
        self._columns = (build_design_columns(design.mean, inputs), build_design_columns(design.dispersion, inputs))
        self._is_ratio_scale = is_ratio_scale and y.min() >= 0
        self._evidence: list[tuple[IntArray, float]] = []  # the roles and log evidence of every fit

    def get_form_weights(self, mode: PosteriorMode) -> dict[str, float]:
        """Return `compute_form_weights` of each covariate term, against the best fit that gave it the other role."""
        blocks, log_odds = self._design.mean, {}
        for block, column in zip(blocks, np.cumsum([block.column_count for block in blocks]) - 1, strict=True):
            others = [evidence for roles, evidence in self._evidence if roles[column] != mode.density.roles[column]]
            if others and block.kind == "line":
                log_odds[block.term] = max(mode.log_evidence - max(others), 0.0)
        return dict(zip(log_odds, compute_form_weights(np.array([*log_odds.values()])).tolist(), strict=True))

    def fit_best_family(self, needs_dispersion: bool) -> PosteriorMode:
        """Return the mode with the highest evidence. A family is fitted only if earlier fits make it plausible."""
        y, modes = self._y, []
        if self._is_ratio_scale and is_count_like(y):
            modes.append(self.fit_family(NEGBIN))
            ratio = np.mean((y - modes[0].likelihood.mean) ** 2 / modes[0].likelihood.mean)
            if ratio < MAX_POISSON_DISPERSION_RATIO and not needs_dispersion:
                modes.append(self.fit_family(POISSON))
            if y.min() < MIN_COUNT_FOR_CONTINUOUS_FIT and (ratio > UNDERDISPERSION_RATIO or np.mean(y == 0) > 0.1):
                return max(modes, key=lambda mode: mode.log_evidence)
        modes.append(normal := self.fit_family(NORMAL))
        squares = (normal.density.y - normal.likelihood.mean) ** 2 / normal.likelihood.dispersion
        excess_kurtosis = np.mean(squares**2) / max(np.mean(squares) ** 2, 1e-200) - 3
        low, median, high = np.quantile(y, [0.1, 0.5, 0.9])
        # The dispersion can absorb an outlier, so that the kurtosis misses it.
        has_outlier = high > low and np.abs(y - median).max() > 5 * (high - low)
        if excess_kurtosis > np.sqrt(24 / len(y)) or has_outlier:
            modes.append(self.fit_family(STUDENT))
        if self._is_ratio_scale and y.min() > 0 and np.std(y / y.mean()) > MIN_COEFFICIENT_OF_VARIATION:
            modes.append(self.fit_family(GAMMA))
        return max(modes, key=lambda mode: mode.log_evidence)

    def fit_family(self, family: int) -> PosteriorMode:
        """Fit `family` with the link's default role for each covariate, and then try the other role for each."""
        link, blocks = LinkFunction.from_values(family, self._y), self._design.mean
        default_role = MULTIPLY if link.is_log else ADD
        roles = [
            EFFECT_TYPE_ROLES.get(self._effect_types.get(block.term, ""), default_role) if block.source else BASE
            for block in blocks
        ]
        dispersion = () if family == POISSON else self._design.dispersion
        density = PosteriorDensity(
            link,
            (self._y - link.center) / link.scale,
            blocks,
            dispersion,
            self._columns[0],
            self._columns[1] if dispersion else self._columns[1][:0],
            repeat_per_column(blocks, roles).astype(np.int64),
            self._priors,
        )
        best = find_mode(density)
        self._evidence.append((density.roles, best.log_evidence))
        for term in dict.fromkeys(block.term for block in blocks if block.source and self._is_ratio_scale):
            if term not in self._effect_types:
                is_term = repeat_per_column(blocks, [block.term == term and bool(block.source) for block in blocks])
                flipped = np.where(is_term, ADD + MULTIPLY - default_role, best.density.roles)
                candidate = find_mode(replace(density, roles=flipped), best)
                self._evidence.append((flipped, candidate.log_evidence))
                best = candidate if candidate.log_evidence > best.log_evidence and candidate.is_converged else best
        return best
