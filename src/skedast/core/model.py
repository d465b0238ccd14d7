"""`Model`: the base class of frozen model settings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from skedast.core.covariate_support import CovariateSupport
from skedast.core.estimate import Estimate
from skedast.core.fit import Fit, fit_panel, validate_horizon
from skedast.data.panel import Panel
from skedast.data.shared_state import SharedState
from skedast.distributions.forecast import Forecast
from skedast.io.alignment.new_series import resolve_new_series
from skedast.io.read_options import DataLike, ReadOptions
from skedast.io.reader import read
from skedast.transforms.transform import Transform

if TYPE_CHECKING:
    from skedast.core.variance.model import Variance


class Model(ABC):
    """The settings of a forecasting model. A subclass is a frozen dataclass that implements `estimate`.

    Attributes
    ----------
    is_local : bool
        True if the fit of a series does not depend on other series, child models aside. Backtests fit
        a local model in blocks, and hide every series' later values from any other model.
    covariate_support : {"none", "known", "all"}
        Which covariates `estimate` accepts: none, those with known future values, or also past ones.

    Examples
    --------
    >>> import skedast as sk
    >>> model = sk.ETS().with_variance(sk.GARCH()).with_transform(sk.Log())
    >>> isinstance(model, sk.Model)
    True
    """

    is_local: ClassVar[bool] = False
    covariate_support: ClassVar[CovariateSupport] = "none"
    has_family: ClassVar[bool] = False  # whether the keyword `family` sets a field of this model

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(settings)})"

    @abstractmethod
    def estimate(self, panel: Panel) -> Estimate:
        """Fit the parameters of every series.

        Parameters
        ----------
        panel : Panel
            The series. Each can be short, constant or all NaN.

        Returns
        -------
        Estimate
            The fitted parameters.
        """

    def fit(self, data: DataLike, *, threads: int | None = None, **options: Unpack[ReadOptions]) -> Fit:
        """Read `data`, and fit every series.

        Parameters
        ----------
        data : path, data frame, array or Panel
            Any input that `read` accepts.
        threads : int, optional
            Number of threads; by default, one per available core.
        **options
            Keywords of `read`.

        Returns
        -------
        Fit
            The fitted parameters with the history.
        """
        panel, _ = resolve_new_series(read(data, **options), self.can_forecast_new_series({}))
        return fit_panel(self, panel, threads)

    def rolling_forecast(
        self,
        data: DataLike,
        horizon: int,
        *,
        windows: int = 5,
        step: int | None = None,
        threads: int | None = None,
        **options: Unpack[ReadOptions],
    ) -> Forecast:
        """Forecast from several past origins, in one pass.

        Parameters are fitted on the history before the earliest origin; later values update only the states.
        A global model is fitted on no series' values after that origin.

        Parameters
        ----------
        data : path, data frame, array or Panel
            Any input that `read` accepts.
        horizon : int
            Number of steps in each forecast.
        windows : int
            Number of origins per series.
        step : int, optional
            Number of steps between origins; by default, `horizon`.
        threads : int, optional
            Number of threads; by default, one per available core.
        **options
            Keywords of `read`.

        Returns
        -------
        Forecast
            The distribution of each origin and step.
        """
        from skedast.evaluation.rolling import compute_rolling_forecast

        panel, horizon = read(data, **options), validate_horizon(horizon)
        return compute_rolling_forecast(self, panel, horizon, windows, horizon if step is None else step, threads)

    def with_transform(self, *transforms: Transform) -> Model:
        """Fit this model to transformed values, and transform its forecasts back.

        Parameters
        ----------
        *transforms : Transform
            Transforms, in the order that they are applied to the data.

        Returns
        -------
        Model
            The composed model.
        """
        from skedast.core.wrappers.transformed import apply_transforms

        return apply_transforms(self, transforms)

    def with_covariates(self) -> Model:
        """Estimate linear effects of the known covariates, and fit this model to the remainder.

        Returns
        -------
        Model
            The composed model.
        """
        from skedast.core.wrappers.covariate_effects.model import WithCovariates

        return WithCovariates(self)

    def with_residuals(self, second: Model) -> Model:
        """Add a second model of this model's errors. Effects of known covariates are backfitted.

        Parameters
        ----------
        second : Model
            The model of the errors.

        Returns
        -------
        Model
            The hybrid model.
        """
        from skedast.core.wrappers.hybrid import Hybrid

        return Hybrid(self, second)

    def with_variance(self, variance: Variance) -> Model:
        """Add a variance model of this model's one-step errors, inside any transforms.

        Parameters
        ----------
        variance : Variance
            The variance model. It replaces any existing one.

        Returns
        -------
        Model
            The composed model.
        """
        from skedast.core.wrappers.variance_insertion import insert_variance_model

        return insert_variance_model(self, variance)

    def get_children(self) -> list[Model]:
        """Return the models among this model's settings.

        Returns
        -------
        list of Model
            The direct children, including those in tuples.
        """
        settings = self._get_child_settings().values()
        return [child for value in settings for child in (value if isinstance(value, tuple) else (value,))]

    def map_children(self, function: Callable[[Model], Model]) -> Model:
        """Replace each child model by `function(child)`.

        Parameters
        ----------
        function : callable
            Maps a model to a model.

        Returns
        -------
        Model
            This model with the new children.
        """
        changes = {
            name: tuple(map(function, value)) if isinstance(value, tuple) else function(value)
            for name, value in self._get_child_settings().items()
        }
        return replace(self, **changes) if changes and is_dataclass(self) else self

    def _get_child_settings(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, Model) or (isinstance(value, tuple) and value and isinstance(value[0], Model))
        }

    def get_covariate_support(self) -> CovariateSupport:
        """Return `covariate_support`. A wrapper overrides this to take account of its children.

        Returns
        -------
        {"none", "known", "all"}
            The covariates that `estimate` accepts.
        """
        return self.covariate_support

    def can_forecast_new_series(self, shared_state: SharedState) -> bool:
        """Return whether the estimate forecasts the series in `Panel.is_new`. If not, a note reports them.

        Parameters
        ----------
        shared_state : dict
            The fit's values of `compute_shared_state`; empty before the fit.

        Returns
        -------
        bool
            False by default.
        """
        return False

    def get_holdout_fraction(self) -> float:
        """Return the final fraction of each series that the intervals are calibrated on.

        Returns
        -------
        float
            0 if the model holds out no values.
        """
        return max((child.get_holdout_fraction() for child in self.get_children()), default=0.0)

    def absorb_transform(self, transform: Transform) -> Model | None:
        """Apply a stateful transform inside this model, if it supports that.

        Parameters
        ----------
        transform : Transform
            A difference or a volatility scale.

        Returns
        -------
        Model or None
            The new model, or None if the transform needs a wrapper.
        """
        return None
