"""Fit one model on the splits of a backtest."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from skedast.core.covariate_support import drop_unsupported_covariates
from skedast.core.cross_series import fit_estimate
from skedast.core.estimate import Estimate
from skedast.core.model import Model
from skedast.data.panel import Panel
from skedast.evaluation.refit_schedule import iter_refit_batches
from skedast.evaluation.scored_run import ScoredRun
from skedast.evaluation.scores import ScoredMarginals
from skedast.numerics.arrays import IntArray


@dataclass
class ModelRun(ScoredRun):
    model: Model
    unused_covariates: tuple[str, ...] = ()  # those that the model does not support
    error: Exception | None = None  # the first raised by a fit or a forecast

    def iter_forecasts(self) -> Iterator[tuple[IntArray, ScoredMarginals]]:
        """Yield origin indices and their marginals in batches, skipping batches whose fit or forecast fails."""
        for batch in iter_refit_batches(self.splits, self.model):
            with self._record_failure():
                yield from batch.iter_forecasts(
                    self.splits, *self._fit_with_covariate_fallback(batch.build_training_panel(self.splits.panel))
                )

    @contextmanager
    def _record_failure(self) -> Generator[None]:
        try:
            yield
        except (ValueError, ArithmeticError) as error:
            self.error = self.error or error.with_traceback(None)

    def _fit_with_covariate_fallback(self, history: Panel) -> tuple[Panel, Estimate]:
        supported = drop_unsupported_covariates(self.model, history)
        self.unused_covariates = tuple(c.name for c in history.covariates if c not in supported.covariates)
        return supported, fit_estimate(self.model, supported)
